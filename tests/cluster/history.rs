//! Revisions, deleted objects and expiry, among Kubernetes' own controllers.

use serde_json::{Value, json};

use crate::{
    shop::{GROUP, MAPS, NOTES, note, owned_by},
    site::{Site, for_a_while, sqlite},
    support::eventually,
};

const GUIDE: &str = include_str!("../../docs/guides/history.md");
const ALL_DELETED: &str = "/apis/shop.example.com/v1/deletednotes";

fn keeping(mut site: Site) -> Site {
    site.flags
        .extend(["--keep-revisions=*=7d", "--keep-deleted=*=7d"].map(String::from));
    site
}

fn count(list: Value) -> usize {
    list["items"].as_array().unwrap().len()
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn no_controller_notices_and_a_later_namespace_sees_nothing() {
    let mut site = keeping(Site::with_crd());
    site.flags.push("-v=3".into());
    site.serve();
    let (plane, admin) = (&site.plane, &site.plane.admin);
    let _collector = site.collector();
    let _others = plane.controllers_as_themselves("namespace,resourcequota", &[]);

    // The copy of an owner keeps no dependent, and the copy of a dependent is not collected.
    let owner = site.own("owner");
    admin.post(NOTES, &note(owned_by("child", &owner))).ok();
    admin.delete(&format!("{NOTES}/owner")).ok();
    eventually("the dependents are collected", || {
        [format!("{MAPS}/owner"), format!("{NOTES}/child")]
            .iter()
            .all(|path| admin.code(path) == 404)
    });
    let copies = count(admin.get(ALL_DELETED).ok());
    assert_eq!(copies, 3, "the canary, the owner and the child");

    let namespace = plane.namespace();
    let (notes, deleted) = (
        NOTES.replace("default", &namespace),
        ALL_DELETED.replace("v1/", &format!("v1/namespaces/{namespace}/")),
    );
    let (quotas, counted) = (
        format!("/api/v1/namespaces/{namespace}/resourcequotas"),
        format!("count/notes.{GROUP}"),
    );
    admin
        .post(
            &quotas,
            &json!({"metadata": {"name": "one"}, "spec": {"hard": {&counted: "1"}}}),
        )
        .ok();
    for name in ["a", "b", "private"] {
        eventually("the quota is unused", || {
            admin.get(&format!("{quotas}/one")).ok()["status"]["used"][&counted] == "0"
        });
        eventually("there is room", || {
            admin.post(&notes, &note(json!({"name": name}))).code == 201
        });
        if name != "private" {
            admin.delete(&format!("{notes}/{name}")).ok();
        }
    }
    let reader =
        json!([{"apiGroups": [GROUP], "resources": ["*"], "verbs": ["get", "list", "delete"]}]);
    plane.grant("alice", Some(&namespace), reader.clone());
    assert_eq!(count(plane.client("alice").get(&deleted).ok()), 2);

    let path = format!("/api/v1/namespaces/{namespace}");
    admin.delete(&path).ok();
    eventually("the namespace is gone", || admin.code(&path) == 404);
    admin
        .post(
            "/api/v1/namespaces",
            &json!({"metadata": {"name": namespace}}),
        )
        .ok();
    plane.grant("bob", Some(&namespace), reader);
    let (bob, history) = (plane.client("bob"), format!("{notes}/private/history"));
    let old_copy = admin.get(&deleted).ok()["items"][0]["metadata"]["name"].take();
    assert_eq!(
        bob.code(&format!("{deleted}/{}", old_copy.as_str().unwrap())),
        404
    );
    assert_eq!(count(bob.get(&deleted).ok()), 0);
    assert_eq!([bob.code(&history), bob.delete(&history).code], [404, 404]);
    admin.post(&notes, &note(json!({"name": "private"}))).ok();
    assert_eq!(
        [
            count(bob.get(&history).ok()),
            count(admin.get(&history).ok())
        ],
        [1, 3]
    );
    assert_eq!(count(admin.get(ALL_DELETED).ok()), copies + 3);

    let log = site.log();
    let by_controllers = Vec::from_iter(log.lines().filter(|line| {
        line.contains("system:serviceaccount:kube-system")
            || line.contains("kube-controller-manager")
    }));
    assert!(by_controllers.iter().any(|line| line.contains("notes")));
    assert!(
        !by_controllers
            .iter()
            .any(|line| line.contains("deletednotes") || line.contains("history"))
    );
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn the_manual_brings_an_adopted_object_back_and_a_release_says_what_stays() {
    let mut site = keeping(Site::adopting("1s"));
    let before = site.own("bolt");
    site.start();
    site.wait_until_adopted();
    let (admin, bolt) = (&site.plane.admin, format!("{NOTES}/bolt"));
    admin.patch(&bolt, &json!({"spec": {"count": 7}})).ok();
    let guide = GUIDE.replace("widget", "note").replace("Widget", "Note");
    let table = site.follow(&guide, "Who changed it").ok();
    assert!(
        table.contains("admin") && table.contains("spec.count"),
        "{table}"
    );
    site.plane.grant(
        "alice",
        Some("default"),
        json!([{"apiGroups": [GROUP], "resources": ["notes/history"], "verbs": ["get"]}]),
    );
    assert_eq!(
        count(
            site.plane
                .client("alice")
                .get(&format!("{bolt}/history"))
                .ok()
        ),
        2,
        "the state from etcd too"
    );
    site.follow(&guide, "Undo a change").ok();
    assert_eq!(admin.get(&bolt).ok()["spec"], before["spec"]);

    admin.delete(&bolt).ok();
    eventually("kubectl knows the resource", || {
        site.plane
            .kubectl("admin")
            .run(&["get", "deletednotes"])
            .success
    });
    assert!(
        site.follow(&guide, "Find a deleted object")
            .ok()
            .contains("bolt-")
    );
    site.follow(&guide, "Bring it back").ok();
    let back = admin.get(&bolt).ok();
    assert_eq!(
        (&back["spec"], &back["metadata"]["annotations"]),
        (&before["spec"], &Value::Null)
    );

    site.follow(&guide, "Erase a mistake").ok();
    assert_eq!(
        [
            count(admin.get(ALL_DELETED).ok()),
            count(admin.get(&format!("{bolt}/history")).ok())
        ],
        [0, 1]
    );
    assert!(
        site.run(&["release", GROUP, "--dry-run"])
            .ok()
            .contains("stay behind")
    );
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn nothing_expires_while_the_server_is_held() {
    let mut site = Site::with_crd();
    site.serve();
    site.own("old");
    site.stop();
    let (backup, store) = (sqlite(), site.store.clone());
    std::fs::copy(&store["sqlite:".len()..], &backup["sqlite:".len()..]).unwrap();
    site.serve();
    site.wait_until_marked(&site.own("lost"));
    site.stop();

    site.store = backup;
    site.flags.push(format!("--expire=notes.{GROUP}=Age>=1s"));
    site.start();
    site.wait_for_log("kube-delegate resume");
    // Longer than the pause between two passes.
    (0..3).for_each(|_| for_a_while(|| assert!(!site.log().contains("expired"))));
    site.store = store;
    site.start();
    site.wait_for_log("deleted an object that has expired");
}
