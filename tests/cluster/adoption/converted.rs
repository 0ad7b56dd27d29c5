//! A CRD whose versions a webhook converts, with objects in etcd in both of them.

use std::process::Command;

use base64::{Engine, prelude::BASE64_STANDARD};
use rustls::version::TLS13;
use serde_json::{Value, json};

use super::mistakes::serve;
use crate::{
    admission::raw_webhook::{listen, response},
    shop::{self, CRD, GROUP, NOTES},
    support::{ControlPlane, Output, Process, binary, eventually, free_port, scratch},
};

/// Calls the field `count` in v1 and `total` in v2. Like a real one, it knows no other version.
fn convert(review: &Value) -> Value {
    let request = &review["request"];
    let wanted = request["desiredAPIVersion"].as_str().unwrap();
    let (from, to) = match wanted.rsplit('/').next() {
        Some("v1") => ("total", "count"),
        Some("v2") => ("count", "total"),
        _ => return Value::Null,
    };
    let mut objects = request["objects"].as_array().unwrap().clone();
    for object in &mut objects {
        let number = object["spec"][from].take();
        object["apiVersion"] = wanted.into();
        object["spec"] = json!({to: number});
    }
    let answer = json!({"uid": request["uid"], "result": {"status": "Success"}, "convertedObjects": objects});
    json!({"apiVersion": review["apiVersion"], "kind": "ConversionReview", "response": answer})
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn every_object_reads_the_same_in_every_version_after_each_move() {
    let plane = ControlPlane::start();
    let admin = &plane.admin;
    let webhook_port = listen(&plane.serving.cert, &plane.serving.key, &TLS13, |call| {
        response(
            200,
            "Content-Type: application/json\r\n",
            convert(&call.review).to_string(),
        )
    });
    let client = json!({
        "url": format!("https://127.0.0.1:{webhook_port}/"),
        "caBundle": BASE64_STANDARD.encode(&plane.serving_ca.cert),
    });
    let mut crd = shop::crd();
    let version = crd["spec"]["versions"][0].take();
    crd["spec"]["versions"] = json!([version, version]);
    crd["spec"]["versions"][1]["name"] = "v2".into();
    crd["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": {"clientConfig": client, "conversionReviewVersions": ["v1"]}});
    for (stored, name) in ["first", "second"].into_iter().enumerate() {
        crd["spec"]["versions"][stored]["storage"] = true.into();
        crd["spec"]["versions"][1 - stored]["storage"] = false.into();
        shop::apply_crd(&plane, &crd);
        let mut note = shop::note(json!({"name": name}));
        note["spec"]["count"] = (stored + 1).into();
        eventually("the Note is created", || {
            admin.post(NOTES, &note).code == 201
        });
    }
    let spec = admin.get(CRD).ok()["spec"].take();
    let check = || {
        for (version, field) in [("/v1/", "count"), ("/v2/", "total")] {
            let notes = NOTES.replace("/v1/", version);
            eventually("the version is served", || admin.code(&notes) == 200);
            let list = admin.get(&notes).ok();
            assert_eq!(list["items"][0]["spec"], json!({field: 1}));
            assert_eq!(list["items"][1]["spec"], json!({field: 2}));
        }
        assert_eq!(admin.get(CRD).ok()["spec"], spec);
    };
    check();

    let port = free_port();
    let _server = Process::spawn(&mut serve(
        &plane,
        GROUP,
        &scratch().join("store.db"),
        port,
        port,
    ));
    shop::wait_until_adopted(&plane);
    check();
    let applied = admin.apply(
        &format!("{NOTES}/new?fieldManager=helm&dryRun=All"),
        &shop::note(json!({"name": "new"})),
    );
    assert_eq!(applied.code, 201, "{}", applied.text());
    // The webhook's settings are still Helm's to change.
    crd["spec"]["conversion"]["webhook"]["conversionReviewVersions"] = json!(["v1", "v1beta1"]);
    admin
        .apply(&format!("{CRD}?fieldManager=helm&dryRun=All"), &crd)
        .ok();

    Output::of(
        Command::new(binary())
            .args(["release", GROUP, "--accept-new-uids", "--kubeconfig"])
            .arg(plane.kubeconfig("admin")),
    )
    .ok();
    assert_eq!(plane.objects_in_etcd(GROUP), 2);
    check();
}
