//! An installation with `--crd` cannot be deleted by accident, and can be on purpose.

use std::process::Command;

use serde_json::json;

use crate::{
    installed::Installed,
    shop::{self, GROUP, NOTES, api_service},
    support::{ControlPlane, Output, Postgres, Process, SERVER_USER, binary, eventually, scratch},
};

#[test]
#[ignore = "needs a control plane and PostgreSQL; use tests/run"]
fn its_parts_are_refused_deletion_until_the_manual_is_followed() {
    let plane = ControlPlane::start();
    let admin = &plane.admin;
    let crd = scratch().write("crd.json", shop::crd().to_string());
    let flags = [
        "manifests",
        "--store=postgres",
        "--store-secret=database",
        "--crd",
    ];
    let yaml = Output::of(Command::new(binary()).args(flags).arg(crd)).ok();
    plane
        .kubectl("admin")
        .run_with(&["apply", "--server-side", "-f-"], yaml)
        .ok();
    let namespace = format!("/api/v1/namespaces/{SERVER_USER}");
    for name in ["database", "unrelated"] {
        let secret = json!({"metadata": {"name": name}, "stringData": {"url": Postgres::shared().new_database()}});
        admin.post(&format!("{namespace}/secrets"), &secret).ok();
    }
    let installed = Installed::new(&plane, SERVER_USER);
    let mut pod = Process::spawn(&mut installed.command(installed.port));
    installed.route(&format!("v1.{GROUP}"));
    pod.wait_until(|| admin.code(NOTES) == 200);

    eventually("the policy applies", || {
        admin.delete(&format!("{namespace}?dryRun=All")).code == 403
    });
    for part in [
        api_service("v1"),
        format!("{namespace}/secrets/database"),
        format!("{namespace}/services/{SERVER_USER}"),
        format!("/apis/apps/v1/namespaces/{SERVER_USER}/deployments/{SERVER_USER}"),
        format!(
            "/apis/coordination.k8s.io/v1/namespaces/{SERVER_USER}/leases/{SERVER_USER}-database"
        ),
    ] {
        let refusal = admin.delete(&part);
        assert!(
            refusal.code == 403 && refusal.text().contains("Uninstall"),
            "{part}: {}",
            refusal.text()
        );
    }
    admin.delete(&format!("{namespace}/secrets/unrelated")).ok();

    // There is no kubelet to stop it.
    drop(pod);
    let _controller = plane.controllers_as_themselves("namespace", &[]);
    shop::follow(
        &plane,
        scratch().path(),
        include_str!("../../../docs/guides/deploying.md"),
        "Uninstall",
    )
    .ok();
    assert_eq!(
        [admin.code(&api_service("v1")), admin.code(&namespace)],
        [404, 404]
    );
}
