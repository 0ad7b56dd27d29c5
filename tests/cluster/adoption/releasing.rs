//! What `release` refuses, what it keeps, and what happens when it is killed.

use serde_json::json;

use crate::{
    shop::{self, CRD, GROUP, MAPS, NOTES, api_service, note},
    site::Site,
    support::{Process, eventually},
};

const RELEASE: [&str; 3] = ["release", GROUP, "--accept-new-uids"];

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn what_would_go_wrong_is_named_before_anything_is_paused() {
    let site = Site::adopted();
    let admin = &site.plane.admin;
    let route = admin.get(&api_service("v1")).ok();
    assert!(
        site.run(&["release", GROUP])
            .err()
            .contains("--accept-new-uids")
    );
    let rehearsal = site.run(&["release", GROUP, "--dry-run"]).ok();
    assert!(
        rehearsal.contains("1 objects") && rehearsal.contains("1 dependents"),
        "{rehearsal}"
    );

    // The second is too large only as Go writes it.
    for (name, text) in [
        ("long", "x".repeat(1_600_000)),
        ("markup", "<".repeat(300_000)),
    ] {
        let mut large = note(json!({"name": name}));
        large["spec"]["text"] = text.into();
        admin.post(NOTES, &large).ok();
    }
    let namespace = site.plane.namespace();
    admin
        .post(
            &NOTES.replace("default", &namespace),
            &note(json!({"name": "stranded"})),
        )
        .ok();
    admin
        .delete(&format!("/api/v1/namespaces/{namespace}"))
        .ok();
    let refusal = site.run(&RELEASE).err();
    for named in [
        "default/long is too large",
        "default/markup is too large",
        "stranded is in a namespace that",
    ] {
        assert!(refusal.contains(named), "{refusal}");
    }
    assert_eq!(
        admin.get(&api_service("v1")).ok()["metadata"]["annotations"],
        route["metadata"]["annotations"]
    );
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn the_server_takes_the_group_back_from_a_release_that_is_killed() {
    let mut site = Site::adopted();
    let _collector = site.collector();
    let path = format!("{NOTES}/a");
    let (before, owners) = (site.plane.admin.get(&path).ok(), site.owners_of("a"));
    let mut release = Process::spawn(&mut site.administer(&RELEASE));
    release.wait_until(|| site.plane.objects_in_etcd(GROUP) > 0);
    release.kill();
    assert_eq!(site.plane.admin.code(&path), 503);

    site.wait_for(&path, 200);
    shop::wait_until_adopted(&site.plane);
    assert_eq!(site.plane.admin.get(&path).ok(), before);
    assert_eq!(site.owners_of("a"), owners);
    assert!(site.is_sealed());
    assert_eq!(
        site.plane.admin.code(&format!(
            "/apis/rbac.authorization.k8s.io/v1/clusterroles/kube-delegate:releasing:{GROUP}"
        )),
        404
    );
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn the_server_finishes_a_release_that_is_killed_once_etcd_is_the_truth() {
    let mut site = Site::adopted();
    let _collector = site.collector();
    let (admin, path) = (site.plane.admin.clone(), format!("{NOTES}/a"));
    let before = admin.get(&path).ok()["metadata"].take();
    let mut release = Process::spawn(&mut site.administer(&RELEASE));
    let mut changes = admin.watch(&format!(
        "{}?watch=true&fieldSelector=metadata.name=v1.{GROUP}",
        crate::support::API_SERVICES
    ));
    while changes.event()["object"]["metadata"]["annotations"]["delegate.example.com/release"]
        != "done"
    {}
    release.kill();

    site.wait_for(&path, 200);
    let after = admin.get(&path).ok()["metadata"].take();
    assert_ne!(after["uid"], before["uid"]);
    assert_eq!(
        after["annotations"]["delegate.example.com/uid-before-release"],
        before["uid"]
    );
    assert_eq!(
        after["annotations"]["delegate.example.com/creation-timestamp-before-release"],
        before["creationTimestamp"]
    );
    assert_eq!(site.owners_of("a")[0]["uid"], after["uid"]);
    eventually("the CRD is as it was", || {
        admin.get(CRD).ok()["metadata"]["finalizers"].is_null() && !site.is_sealed()
    });

    site.run(&RELEASE).ok();
    admin.delete(&path).ok();
    eventually("the dependent is collected", || {
        admin.code(&format!("{MAPS}/a")) == 404
    });
}
