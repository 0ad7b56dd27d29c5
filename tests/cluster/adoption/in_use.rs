//! The guide's two commands, on the rights that `manifests` grants: two replicas, PostgreSQL, and two
//! kube-apiservers with their watch caches on.

use std::{process::Command, thread, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::writers::while_writing;
use crate::{
    admission::webhook_server::WebhookServer,
    installed::Installed,
    shop::{self, CRD, CRDS, GROUP, HOLD, MAPS, NOTES, OWNERS, api_service, note},
    support::{
        Client, ControlPlane, Postgres, Process, SERVER_USER, binary, eventually, free_port,
        scratch,
    },
};

const WEBHOOK: &str =
    "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/operator";
const WATCHED: &str = "example.com/watched";

#[test]
#[ignore = "needs a control plane and PostgreSQL; use tests/run"]
fn a_group_is_adopted_follows_its_crds_and_is_released_while_in_use() {
    let plane = ControlPlane::start_with(&["--watch-cache=true"]);
    let (_apiserver, second) = plane.second_apiserver();
    shop::open(&plane);
    let operator = operators_webhook(&plane);
    let _collector = plane.controllers("garbagecollector");
    shop::collects(&plane, OWNERS[0]);

    let _pods = adopt(&plane, &second, &operator);
    shop::collects(&plane, OWNERS[1]);
    a_new_version_and_schema_apply(&plane);
    a_crd_comes_and_takes_its_objects_with_it(&plane);
    a_release_that_etcd_refuses_is_undone(&plane);
    release(&plane, &second, &operator);
    shop::collects(&plane, OWNERS[2]);
}

fn adopt(plane: &ControlPlane, second: &Client, operator: &WebhookServer) -> [Process; 2] {
    let before = shop::notes(plane, &["resourceVersion"]);
    let crd = plane.admin.get(CRD).ok();
    let webhooks = plane.admin.get(WEBHOOK).ok()["webhooks"].take();
    eventually("the second watch cache has filled", || {
        second.code(&format!("{NOTES}?resourceVersion=0")) == 200
    });
    let watch = format!(
        "{NOTES}?watch=true&resourceVersion={}",
        version_of_list(&plane.admin)
    );
    let watchers = [plane.admin.watch(&watch), second.watch(&watch)];

    let folder = scratch();
    folder.write("postgres-url", Postgres::shared().new_database());
    shop::follow_guide(plane, folder.path(), "Adopt").ok();
    let installed = Installed::new(plane, SERVER_USER);
    let mut pods = None;
    while_writing(&[&plane.admin, second], true, || {
        let start = |port| Process::spawn(installed.command(port).arg("--adopt-drain-time=3s"));
        let replicas = pods.insert([installed.port, free_port()].map(start));
        eventually("the copy has begun", || {
            replicas
                .iter()
                .any(|pod| pod.log().contains("copied from etcd"))
        });
        a_write_outlasts_the_switch(plane, second);
        shop::wait_until_adopted(plane);
    });

    assert_eq!(shop::notes(plane, &["resourceVersion"]), before);
    for event in watchers
        .into_iter()
        .flatten()
        .filter(|event| event["type"] == "DELETED")
    {
        assert!(
            event["object"]["metadata"]["name"]
                .as_str()
                .unwrap()
                .starts_with("live-"),
            "{event}"
        );
    }
    assert_eq!(plane.admin.watch(&watch).event()["object"]["code"], 410);
    assert!(
        operator
            .take_calls()
            .iter()
            .all(|call| call["review"]["request"]["operation"] == "CREATE")
    );
    assert_eq!(plane.admin.code(&format!("{NOTES}/live-slow")), 200);
    assert_eq!(plane.admin.get(WEBHOOK).ok()["webhooks"], webhooks);
    let adopted = plane.admin.get(CRD).ok();
    assert_eq!(adopted["spec"], crd["spec"]);
    assert_eq!(adopted["metadata"]["uid"], crd["metadata"]["uid"]);
    assert!(
        plane
            .admin
            .get("/openapi/v2")
            .text()
            .contains(&format!("/apis/{GROUP}/v1/notes"))
    );
    pods.unwrap()
}

/// The webhook holds a create on the other kube-apiserver until a second one has come through the server.
fn a_write_outlasts_the_switch(plane: &ControlPlane, second: &Client) {
    let held = |name: &str| {
        let mut note = note(json!({"name": name, "labels": {WATCHED: "true"}}));
        note["spec"]["operator"] = json!({"meet": true});
        note
    };
    thread::scope(|scope| {
        scope.spawn(|| second.post(NOTES, &held("live-slow")).ok());
        eventually("the CRD is marked", || {
            plane.admin.get(CRD).ok()["metadata"]["finalizers"].is_array()
        });
        plane.admin.post(NOTES, &held("live-prompt")).ok();
    });
}

fn a_new_version_and_schema_apply(plane: &ControlPlane) {
    let mut crd = shop::crd();
    let mut version = crd["spec"]["versions"][0].clone();
    version["schema"]["openAPIV3Schema"]["properties"]["color"] =
        json!({"type": "string", "default": "red"});
    crd["spec"]["versions"] = json!([version, version]);
    crd["spec"]["versions"][1]["name"] = "v1beta1".into();
    crd["spec"]["versions"][1]["storage"] = false.into();
    shop::apply_crd(plane, &crd);

    let path = format!("{NOTES}/old-0-0").replace("/v1/", "/v1beta1/");
    eventually("the new version has the new default", || {
        plane.admin.get(&path).text().contains(r#""color":"red""#)
    });
    assert!(plane.admin.get(&api_service("v1beta1")).ok()["spec"]["service"].is_object());
}

fn a_crd_comes_and_takes_its_objects_with_it(plane: &ControlPlane) {
    let admin = &plane.admin;
    let mut crd = shop::crd();
    crd["metadata"]["name"] = format!("memos.{GROUP}").into();
    crd["spec"]["names"] = json!({"kind": "Memo", "plural": "memos"});
    shop::apply_crd(plane, &crd);
    let memos = NOTES.replace("notes", "memos");
    let mut memo = note(json!({"name": "held", "finalizers": [HOLD]}));
    memo["kind"] = "Memo".into();
    eventually("kubectl knows Memos", || {
        plane
            .kubectl("admin")
            .run_with(&["create", "-f-"], &memo)
            .success
    });

    let crd = format!("{CRDS}/memos.{GROUP}");
    let held = format!("{memos}/held");
    admin.delete(&crd).ok();
    eventually("the Memo is being deleted", || {
        admin.get(&held).ok()["metadata"]["deletionTimestamp"].is_string()
    });
    memo["metadata"]["name"] = "late".into();
    assert_eq!(admin.post(&memos, &memo).code, 403);
    assert_eq!(admin.code(&crd), 200);
    admin
        .patch(&held, &json!({"metadata": {"finalizers": null}}))
        .ok();
    eventually("the CRD is gone", || {
        admin.code(&crd) == 404 && admin.code(&memos) == 404
    });
}

fn a_release_that_etcd_refuses_is_undone(plane: &ControlPlane) {
    let namespace = plane.namespace();
    let notes = NOTES.replace("default", &namespace);
    plane
        .admin
        .post(&notes, &note(json!({"name": "stranded"})))
        .ok();
    // The quota has no room for a second copy.
    let full = json!({format!("count/notes.{GROUP}"): "1"});
    let quotas = format!("/api/v1/namespaces/{namespace}/resourcequotas");
    plane
        .admin
        .post(
            &quotas,
            &json!({"metadata": {"name": "full"}, "spec": {"hard": full}}),
        )
        .ok();
    plane
        .admin
        .patch(
            &format!("{quotas}/full/status"),
            &json!({"status": {"hard": full, "used": full}}),
        )
        .ok();

    let refusal = shop::follow_guide(plane, scratch().path(), "Release").err();
    assert!(
        refusal.contains("exceeded quota") && refusal.contains("stays adopted"),
        "{refusal}"
    );
    shop::wait_until_adopted(plane);
    eventually("it is served again", || {
        plane.admin.delete(&format!("{notes}/stranded")).code == 200
    });
}

fn release(plane: &ControlPlane, second: &Client, operator: &WebhookServer) {
    let admin = &plane.admin;
    let renewed = [
        "uid",
        "resourceVersion",
        "creationTimestamp",
        "deletionTimestamp",
        "generation",
    ];
    let without_uids = || {
        let mut notes = shop::notes(plane, &renewed);
        notes.values_mut().for_each(|note| {
            drop(
                note["metadata"]
                    .as_object_mut()
                    .unwrap()
                    .remove("annotations"),
            )
        });
        for (_, note) in notes
            .iter_mut()
            .filter(|(name, _)| name.starts_with("child-"))
        {
            note["metadata"]["ownerReferences"][0]["uid"].take();
            note["metadata"]["managedFields"].take();
        }
        notes
    };
    let before = without_uids();
    let spec = admin.get(CRD).ok()["spec"].take();
    let watch = format!(
        "{NOTES}?watch=true&resourceVersion={}",
        version_of_list(admin)
    );
    let stale = admin.get(&format!("{MAPS}/{}", OWNERS[3])).ok();
    let dependent = format!("{MAPS}/{}", OWNERS[3]);
    operator.take_calls();

    while_writing(&[admin, second], false, || {
        let mut command = Command::new(binary());
        let mut first = Process::spawn(
            command
                .args(["release", GROUP, "--accept-new-uids", "--kubeconfig"])
                .arg(plane.kubeconfig("admin")),
        );
        let references = || admin.get(&dependent).ok()["metadata"]["ownerReferences"].take();
        first.wait_until(|| references()[2]["kind"] == "ClusterRole");
        first.kill();
        assert_eq!(admin.code(&format!("{NOTES}/{}", OWNERS[3])), 503);
        assert_eq!(admin.watch(&watch).event()["object"]["code"], 410);

        let mut again = Process::spawn(&mut command);
        again.wait_until(|| admin.get(&api_service("v1")).json()["spec"]["service"].is_null());
        // An operator whose cache is from before.
        let temporary_owner = references()
            .as_array()
            .unwrap()
            .iter()
            .find(|owner| owner["kind"] == "ClusterRole")
            .cloned();
        let reverted = json!([
            stale["metadata"]["ownerReferences"][0],
            temporary_owner.unwrap()
        ]);
        admin
            .patch(
                &dependent,
                &json!({"metadata": {"ownerReferences": reverted}}),
            )
            .ok();
        assert!(again.wait().success(), "{}", again.log());
    });

    assert_eq!(without_uids(), before);
    assert!(
        admin.get(&format!("{NOTES}/old-0-1")).ok()["metadata"]["deletionTimestamp"].is_string()
    );
    assert_eq!(admin.code(&dependent), 200);
    let owner = admin.get(&format!("{NOTES}/{}", OWNERS[2])).ok();
    let references =
        admin.get(&format!("{MAPS}/{}", OWNERS[2])).ok()["metadata"]["ownerReferences"].take();
    assert_eq!(references, shop::owned_by("", &owner)["ownerReferences"]);
    assert_eq!(operator.take_calls(), Vec::<Value>::new());
    let crd = admin.get(CRD).ok();
    assert_eq!(crd["spec"], spec);
    assert_eq!(
        [
            &crd["metadata"]["finalizers"],
            &crd["metadata"]["annotations"]
        ],
        [&Value::Null; 2]
    );
    assert!(plane.objects_in_etcd(GROUP) >= before.len() as u64);
    assert_eq!(admin.code("/openapi/v2"), 200);
    let uninstall = format!("/apis/apps/v1/namespaces/{SERVER_USER}/deployments/{SERVER_USER}");
    admin.delete(&uninstall).ok();
    // The servers are still running with --adopt.
    assert!(admin.get(&api_service("v1")).ok()["spec"]["service"].is_null());
}

/// A webhook that sees every write of a labelled Note. One that nobody writes gets the label.
fn operators_webhook(plane: &ControlPlane) -> WebhookServer {
    let server = WebhookServer::start(&plane.serving);
    let watched = format!("{NOTES}/old-1-1");
    plane
        .admin
        .patch(
            &watched,
            &json!({"metadata": {"labels": {WATCHED: "true"}}}),
        )
        .ok();
    let webhook = json!({
        "name": "operator.example.com",
        "admissionReviewVersions": ["v1"],
        "timeoutSeconds": 30,
        "sideEffects": "NoneOnDryRun",
        "clientConfig": {
            "url": format!("https://127.0.0.1:{}/operator", server.port),
            "caBundle": BASE64_STANDARD.encode(&plane.serving_ca.cert),
        },
        "objectSelector": {"matchLabels": {WATCHED: "true"}},
        "rules": [{"operations": ["*"], "apiGroups": [GROUP], "apiVersions": ["v1"], "resources": ["notes"]}],
    });
    let configuration = json!({"metadata": {"name": "operator"}, "webhooks": [webhook]});
    plane
        .admin
        .post(WEBHOOK.trim_end_matches("/operator"), &configuration)
        .ok();
    eventually("the webhook is called", || {
        plane.admin.delete(&format!("{watched}?dryRun=All")).ok();
        thread::sleep(Duration::from_millis(50));
        !server.take_calls().is_empty()
    });
    server
}

fn version_of_list(client: &Client) -> String {
    client.get(&format!("{NOTES}?limit=1")).ok()["metadata"]["resourceVersion"]
        .as_str()
        .unwrap()
        .into()
}
