//! kube-apiserver never serves an adopted CRD from the empty etcd.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::Duration,
};

use serde_json::json;

use crate::{
    shop::{self, CRD, GROUP, NOTES, api_service},
    site::{Site, for_a_while},
    support::{PATIENCE, eventually},
};

const ADMISSION: &str = "/apis/admissionregistration.k8s.io/v1";

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn a_starting_kube_apiserver_never_says_that_an_object_is_missing() {
    let mut site = Site::adopted();
    let (client, note) = (site.plane.admin.clone(), format!("{NOTES}/a"));
    let has_ended = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            let began = std::time::Instant::now();
            while !has_ended.load(Relaxed) && began.elapsed() < 2 * PATIENCE {
                assert_ne!(client.code(&note), 404);
                thread::sleep(Duration::from_millis(2));
            }
        });
        for _ in 0..3 {
            site.plane.restart();
            site.wait_for(&note, 200);
        }
        has_ended.store(true, Relaxed);
    });
    assert!(site.is_sealed());
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn versions_that_lose_or_never_had_an_api_service_are_refused_while_the_server_is_down() {
    let mut site = Site::adopted();
    site.kill();
    let admin = site.plane.admin.clone();
    let mut crd = shop::crd();
    crd["spec"]["versions"] = json!([crd["spec"]["versions"][0], crd["spec"]["versions"][0]]);
    crd["spec"]["versions"][1]["name"] = "v2".into();
    crd["spec"]["versions"][1]["storage"] = false.into();
    shop::apply_crd(&site.plane, &crd);
    admin
        .patch(
            &api_service("v1"),
            &json!({"metadata": {"finalizers": null}}),
        )
        .ok();
    admin.delete(&api_service("v1")).ok();

    let notes = ["v1", "v2"].map(|version| format!("{NOTES}/a").replace("v1", version));
    eventually("kube-apiserver has both", || {
        notes.iter().all(|note| admin.code(note) == 500)
    });
    site.start();
    for note in &notes {
        site.wait_for(note, 200);
    }
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn a_seal_that_is_broken_is_mended() {
    let site = Site::adopted();
    let admin = &site.plane.admin;
    let policy = [
        "validatingadmissionpolicies",
        "validatingadmissionpolicybindings",
    ]
    .map(|resource| format!("{ADMISSION}/{resource}/kube-delegate-seals.{GROUP}"));
    for path in &policy {
        admin.delete(path).ok();
    }
    // This has the naming controller try again.
    admin
        .patch(CRD, &json!({"metadata": {"labels": {"touched": "true"}}}))
        .ok();
    for_a_while(|| assert!(site.is_sealed()));

    for path in &policy {
        admin
            .patch(path, &json!({"metadata": {"finalizers": null}}))
            .ok();
    }
    admin
        .patch(
            &format!("{CRD}/status"),
            &json!({"status": {"acceptedNames": {"listKind": "NoteList"}}}),
        )
        .ok();
    eventually("it is sealed again", || {
        site.is_sealed() && policy.iter().all(|path| admin.code(path) == 200)
    });
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn a_sealed_crd_takes_new_names_and_stays_sealed() {
    let site = Site::adopted();
    let mut crd = shop::crd();
    crd["spec"]["names"]["shortNames"] = json!(["nt"]);
    crd["spec"]["names"]["categories"] = json!(["stationery"]);
    site.plane
        .kubectl("admin")
        .run_with(&["replace", "-f-"], crd)
        .ok();
    for name in ["nt", "stationery"] {
        eventually(name, || {
            site.plane
                .kubectl("admin")
                .run(&["get", name, "-oname"])
                .stdout
                .contains("/a")
        });
    }
    assert_eq!(site.plane.admin.get(NOTES).ok()["kind"], "NoteList");
    site.plane
        .kubectl("admin")
        .run(&["wait", "crd", "--all", "--for=condition=NamesAccepted"])
        .ok();
    assert!(site.is_sealed());
}
