//! What others may do between the switch and the removal of the copies in etcd.

use serde_json::json;

use crate::{
    shop::{self, CRD, GROUP, HOLD, NOTES, api_service, note},
    site::{Site, for_a_while, version_of},
    support::eventually,
};

fn wait_for_the_drain(site: &mut Site) {
    site.wait_for_log("for requests from before the switch");
    site.wait_for(NOTES, 200);
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn nobody_else_can_write_through_the_movers_version() {
    let mut site = Site::adopting("1s");
    shop::open(&site.plane);
    site.plane.grant(
        "alice",
        None,
        json!([{"apiGroups": [GROUP], "resources": ["*"], "verbs": ["*"]}]),
    );
    let alice = site.plane.client("alice");
    let mut smuggled = note(json!({"name": "smuggled"}));
    smuggled["apiVersion"] = format!("{GROUP}/v0etcd").into();

    site.start();
    let mut codes = Vec::new();
    while !site.log().contains("has been adopted") {
        codes.push(alice.post(&NOTES.replace("v1", "v0etcd"), &smuggled).code);
        assert!(codes.len() < 10_000, "it was never adopted");
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    assert!(codes.contains(&403) && !codes.contains(&201), "{codes:?}");
    assert_eq!(alice.code(&format!("{NOTES}/smuggled")), 404);
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn the_copies_cannot_be_read_if_the_server_stops_in_the_drain() {
    let mut site = Site::adopting("1h");
    site.own("stale");
    site.start();
    wait_for_the_drain(&mut site);
    let collector = site.plane.admin.with_header(
        "accept",
        "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1",
    );
    let missing = format!("{NOTES}/perhaps-in-etcd");
    assert_eq!(
        [site.plane.admin.code(&missing), collector.code(&missing)],
        [404, 503]
    );

    site.kill();
    assert!(site.is_sealed());
    assert_eq!(
        site.plane.admin.get(CRD).ok()["spec"]["versions"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
    assert_eq!(site.plane.admin.code(&api_service("v0etcd")), 404);
    site.plane.kubectl("admin").run(&["get", "notes"]).err();
}

/// Gives a new namespace's path, and that of a Note in it which has a finalizer in etcd, and none in the store.
fn switch_with_a_finalizer_left_in_etcd(site: &mut Site) -> (String, String) {
    let namespace = site.plane.namespace();
    let notes = NOTES.replace("default", &namespace);
    site.plane
        .admin
        .post(&notes, &note(json!({"name": "a", "finalizers": [HOLD]})))
        .ok();
    site.start();
    wait_for_the_drain(site);
    site.plane
        .admin
        .patch(
            &format!("{notes}/a"),
            &json!({"metadata": {"finalizers": null}}),
        )
        .ok();
    (
        format!("/api/v1/namespaces/{namespace}"),
        format!("{notes}/a"),
    )
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn a_namespace_that_is_deleted_waits_for_its_copies_to_be_removed() {
    let mut site = Site::adopting("1h");
    let _controller = site.plane.controllers_as_themselves("namespace", &[]);
    let (namespace, note) = switch_with_a_finalizer_left_in_etcd(&mut site);
    site.plane.admin.delete(&namespace).ok();
    site.wait_for(&note, 404);
    for_a_while(|| assert_eq!(site.plane.admin.code(&namespace), 200));

    site.flags[1] = "--adopt-drain-time=0s".into();
    site.start();
    site.wait_until_adopted();
    assert_eq!(site.plane.objects_in_etcd(GROUP), 0);
    site.wait_for(&namespace, 404);
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn a_namespace_that_is_removed_by_force_does_not_stop_the_adoption() {
    let mut site = Site::adopting("10s");
    let (namespace, note) = switch_with_a_finalizer_left_in_etcd(&mut site);
    let admin = &site.plane.admin;
    admin.delete(&note).ok();
    let mut terminating = admin.delete(&namespace).ok();
    terminating["spec"]["finalizers"] = json!([]);
    admin
        .put(&format!("{namespace}/finalize"), &terminating)
        .ok();
    eventually("the namespace is gone", || admin.code(&namespace) == 404);

    site.wait_until_adopted();
    assert!(site.is_sealed() && site.log().contains("whose namespace is gone"));
    assert_eq!(admin.code(&note), 404);
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn versions_do_not_go_backwards_where_etcd_counts_nanoseconds() {
    // Just below a round number, which etcd passes while the server waits to switch.
    const START: u64 = 1_799_999_999_999_999_900;
    let mut site = Site::adopting("1s");
    site.plane.set_revision_of_etcd(START);
    site.own("a");
    let port = std::mem::replace(&mut site.port, crate::support::free_port());
    let mut unreachable = crate::support::Process::spawn(&mut site.command(port));
    unreachable.wait_until(|| site.plane.admin.code(&api_service("v0probe")) == 200);
    unreachable.kill();

    let path = format!("{NOTES}/a");
    let write = |site: &Site, count: u32| {
        site.plane
            .admin
            .patch(&path, &json!({"spec": {"count": count}}))
            .ok()
    };
    let in_etcd = (1..200)
        .map(|count| version_of(&write(&site, count)))
        .max()
        .unwrap();
    assert!(in_etcd > START + 100);
    site.start();
    site.wait_until_adopted();
    assert!(version_of(&site.plane.admin.get(&path).ok()) > in_etcd);
    let of_etcd_now = version_of(&site.plane.admin.get(CRD).ok());
    assert!(version_of(&site.plane.admin.get(NOTES).ok()) > of_etcd_now);
    assert!(version_of(&write(&site, 0)) > of_etcd_now);
}
