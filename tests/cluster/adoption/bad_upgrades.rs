//! Upgrades that go wrong, and users who change their minds.

use std::process::Command;

use serde_json::{Value, json};

use super::mistakes::serve;
use crate::{
    shop::{self, CRD, CRDS, GROUP, HOLD, MAPS, NOTES, OWNERS, api_service, note},
    support::{
        ControlPlane, Output, Process, SERVER_USER, binary, eventually, example, free_port, scratch,
    },
};

const POLICIES: &str = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies";
const BINDINGS: &str = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings";

/// kube-apiserver takes this pattern, and we do not.
fn spoil(crd: &mut Value) {
    for version in crd["spec"]["versions"].as_array_mut().unwrap() {
        version["schema"]["openAPIV3Schema"]["properties"]["odd"] =
            json!({"type": "string", "pattern": "(?ii)a"});
    }
}

fn release(plane: &ControlPlane) -> Command {
    let mut command = Command::new(binary());
    command
        .args(["release", GROUP, "--accept-new-uids", "--kubeconfig"])
        .arg(plane.kubeconfig("admin"));
    command
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn a_crd_that_cannot_be_served_is_released_whole_and_adopted_again() {
    let plane = ControlPlane::start();
    let admin = &plane.admin;
    shop::open(&plane);
    let contents = || {
        Vec::from_iter(
            shop::notes(&plane, &[])
                .into_values()
                .map(|it| json!([it["spec"], it["status"]])),
        )
    };
    let before = contents();
    let port = free_port();
    let mut command = serve(&plane, GROUP, &scratch().join("store.db"), port, port);
    let server = Process::spawn(&mut command);
    shop::wait_until_adopted(&plane);

    let mut spoilt = shop::crd();
    spoil(&mut spoilt);
    shop::apply_crd(&plane, &spoilt);
    eventually("it is refused", || {
        admin.get(NOTES).text().contains("cannot be served")
    });
    a_dependent_that_cannot_be_edited_stops_a_release_at_once(&plane);

    let mut releasing = Process::spawn(&mut release(&plane));
    releasing.wait_until(|| admin.get(&api_service("v1")).json()["spec"]["service"].is_null());
    let child = format!("{NOTES}/child-of-{}", OWNERS[0]);
    let owners = || admin.get(&child).json()["metadata"]["ownerReferences"].take();
    eventually(
        "a dependent inside the group has the temporary owner",
        || owners()[1]["kind"] == "ClusterRole",
    );
    assert!(releasing.wait().success(), "{}", releasing.log());
    assert_eq!(owners().as_array().unwrap().len(), 1);
    assert_eq!(contents(), before);

    drop(server);
    shop::apply_crd(&plane, &shop::crd());
    admin.delete(&format!("{NOTES}/{}", OWNERS[1])).ok();
    let released = shop::notes(&plane, &["resourceVersion"]);
    let unmark = json!({"metadata": {"annotations": {"delegate.example.com/release": null}}});
    admin.patch(&api_service("v1"), &unmark).ok();
    let _server = Process::spawn(&mut command);
    shop::wait_until_adopted(&plane);
    assert_eq!(shop::notes(&plane, &["resourceVersion"]), released);
}

fn a_dependent_that_cannot_be_edited_stops_a_release_at_once(plane: &ControlPlane) {
    let admin = &plane.admin;
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["configmaps"]});
    let policy = json!({
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": "object.metadata.namespace != 'default'", "message": "frozen"}],
    });
    admin
        .post(
            POLICIES,
            &json!({"metadata": {"name": "frozen"}, "spec": policy}),
        )
        .ok();
    let binding = json!({"policyName": "frozen", "validationActions": ["Deny"]});
    admin
        .post(
            BINDINGS,
            &json!({"metadata": {"name": "frozen"}, "spec": binding}),
        )
        .ok();
    let is_editable = || {
        admin
            .patch(&format!("{MAPS}/{}?dryRun=All", OWNERS[0]), &json!({}))
            .code
            == 200
    };
    eventually("the policy applies", || !is_editable());

    assert!(Output::of(&mut release(plane)).err().contains("frozen"));
    assert!(admin.get(&api_service("v1")).ok()["metadata"]["annotations"]["delegate.example.com/release"].is_null());
    admin.delete(&format!("{BINDINGS}/frozen")).ok();
    eventually("the policy is lifted", is_editable);
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn a_library_program_outlasts_a_bad_upgrade_and_an_uninstall_in_mid_move() {
    let plane = ControlPlane::start();
    let admin = &plane.admin;
    shop::apply_crd(&plane, &shop::crd());
    let held = note(json!({"name": "held", "finalizers": [HOLD]}));
    eventually("the CRD is served", || admin.post(NOTES, &held).code == 201);
    let port = free_port();
    let usual = serve(&plane, GROUP, &scratch().join("store.db"), port, port);
    let flags = usual
        .get_args()
        .filter(|flag| !flag.to_string_lossy().starts_with("--adopt-drain-time"));
    let mut program = Command::new(example("hello"));
    program
        .args(flags)
        .args(["--adopt-drain-time=1h", "--service-name", SERVER_USER]);
    let mut server = Process::spawn(&mut program);
    server.wait_until(|| admin.get(CRD).ok()["metadata"]["finalizers"].is_array());
    eventually("its own resource is served", || {
        admin.code("/apis/demo.example.com/v1/greetings/world") == 200
    });

    // The upgrade gives Notes a version, which comes with a new CRD that cannot be moved.
    let mut memos = shop::crd();
    memos["metadata"]["name"] = format!("memos.{GROUP}").into();
    memos["spec"]["names"] = json!({"kind": "Memo", "plural": "memos"});
    memos["spec"]["versions"][0]["name"] = "v2".into();
    let mut upgraded = shop::crd();
    upgraded["spec"]["versions"] = json!([
        upgraded["spec"]["versions"][0],
        memos["spec"]["versions"][0]
    ]);
    upgraded["spec"]["versions"][1]["storage"] = false.into();
    spoil(&mut memos);
    shop::apply_crd(&plane, &memos);
    eventually("the server has seen it", || {
        server.log().contains("cannot be served")
    });
    shop::apply_crd(&plane, &upgraded);
    eventually("Notes have left etcd in the new version", || {
        admin.get(&api_service("v2")).json()["spec"]["service"].is_object()
            && admin.code(&format!("{NOTES}/held").replace("/v1/", "/v2/")) == 200
    });

    let mut saved = shop::crd();
    saved["metadata"]["finalizers"] = admin.get(CRD).ok()["metadata"]["finalizers"].take();
    admin
        .patch(&format!("{NOTES}/held"), &json!({"spec": {"count": 1}}))
        .ok();
    admin.delete(CRD).ok();
    admin.delete(&format!("{CRDS}/memos.{GROUP}")).ok();
    let path = format!("{NOTES}/held");
    eventually("the Note is being deleted", || {
        admin.get(&path).json()["metadata"]["deletionTimestamp"].is_string()
    });
    admin
        .patch(&path, &json!({"metadata": {"finalizers": null}}))
        .ok();
    eventually("the CRD is gone", || admin.code(CRD) == 404);
    eventually("the APIServices are given up", || {
        ["v1", "v2"]
            .iter()
            .all(|it| admin.code(&api_service(it)) == 404)
    });

    shop::apply_crd(&plane, &saved);
    server.wait_until(|| admin.get(&api_service("v1")).json()["spec"]["service"].is_object());
    server.wait_until(|| admin.post(NOTES, &held).code == 201);
}
