//! A group that the last release adopted, upgraded as `CHANGELOG.md` says.

use std::{path::Path, process::Command};

use serde_json::json;

use crate::{
    installed::Installed,
    shop::{self, CRD, GROUP, NOTES, OWNERS},
    support::{ControlPlane, Output, Postgres, Process, SERVER_USER, binary, eventually},
};

#[test]
#[ignore = "needs a control plane and PostgreSQL; use tests/run"]
fn what_the_last_release_adopted_is_sealed_once_the_manifests_are_applied_again() {
    let previous =
        std::env::var_os("PREVIOUS_RELEASE").expect("PREVIOUS_RELEASE is not set; use tests/run");
    let plane = ControlPlane::start();
    let admin = &plane.admin;
    shop::open(&plane);
    let before = shop::notes(&plane, &["resourceVersion"]);
    let is_sealed = || admin.get(CRD).ok()["status"]["acceptedNames"]["listKind"].is_null();
    let apply_manifests = |program: &Path| {
        let flags = [
            "--adopt",
            GROUP,
            "--adopt-drain-time=1s",
            "--register",
            "--store=postgres",
            "--name",
            SERVER_USER,
        ];
        let yaml = Output::of(Command::new(program).arg("manifests").args(flags)).ok();
        plane
            .kubectl("admin")
            .run_with(&["apply", "--server-side", "-f-"], yaml)
            .ok();
    };

    apply_manifests(previous.as_ref());
    let secret = json!({"metadata": {"name": "kube-delegate-store"}, "stringData": {"url": Postgres::shared().new_database()}});
    admin
        .post(
            &format!("/api/v1/namespaces/{SERVER_USER}/secrets"),
            &secret,
        )
        .ok();
    let installed = Installed::new(&plane, SERVER_USER);
    let old_pod = Process::spawn(&mut installed.command_of(previous.as_ref(), installed.port));
    eventually("the last release has adopted it", || {
        old_pod.log().contains("has been adopted")
    });
    assert!(!is_sealed());
    let spec = admin.get(CRD).ok()["spec"].take();
    drop(old_pod);

    let refusal = Output::of(&mut installed.command(installed.port)).err();
    assert!(
        refusal.contains("lacks the right to") && refusal.contains("`manifests`"),
        "{refusal}"
    );
    assert!(!is_sealed());

    apply_manifests(&binary());
    let mut pod = Process::spawn(&mut installed.command(installed.port));
    pod.wait_until(|| is_sealed() && admin.code(NOTES) == 200);
    assert_eq!(shop::notes(&plane, &["resourceVersion"]), before);
    let _collector = plane.controllers_as_themselves("garbagecollector", &[]);
    shop::collects(&plane, OWNERS[0]);
    eventually("the CRD is as it was", || {
        admin.get(CRD).ok()["spec"] == spec
    });
    assert!(is_sealed() && !pod.log().contains("ERROR"), "{}", pod.log());
}
