//! A Store that knows nothing of Kubernetes still behaves as Kubernetes does.

use std::sync::Mutex;

use kube_delegate::{
    Attributes, Authorizer, Context, Decision, Delegate, Error, Result, Server, Store, User, Verb,
};
use serde_json::{Value, json};

use crate::fixtures::{NOTES, Naive, Note, Running, naive, names, next, note};

const ELSEWHERE: &str = "/apis/test.example.com/v1/namespaces/other/notes";

#[test]
fn selectors_and_namespaces_hold_even_for_deletecollection() {
    let (store, Running { admin, .. }) = &naive();
    for (path, name, tier) in [
        (NOTES, "c", "gold"),
        (NOTES, "a", "gold"),
        (NOTES, "b", "tin"),
        (ELSEWHERE, "d", "gold"),
    ] {
        admin.post(path, &note(name, json!({"tier": tier}))).ok();
    }
    admin
        .patch(&format!("{NOTES}/b"), &json!({"spec": {"text": "bye"}}))
        .ok();
    assert_eq!(names(&admin.get(NOTES).ok()), ["a", "b", "c"]);
    assert_eq!(
        names(
            &admin
                .get(&format!("{NOTES}?fieldSelector=spec.text%3Dbye"))
                .ok()
        ),
        ["b"]
    );
    assert_eq!(
        admin.code(&format!("{NOTES}?fieldSelector=spec.moons%3D1")),
        400
    );
    assert_eq!(
        names(
            &admin
                .delete(&format!("{NOTES}?labelSelector=tier%3Dgold"))
                .ok()
        ),
        ["a", "c"]
    );
    assert_eq!(store.notes.lock().unwrap().len(), 2);
}

#[test]
fn stale_writes_and_second_creates_are_refused() {
    let (_, Running { admin, .. }) = &naive();
    let path = format!("{NOTES}/a");
    let mut first = admin.post(NOTES, &note("a", json!({}))).ok();
    assert_eq!(
        admin.post(NOTES, &note("a", json!({}))).json()["message"],
        r#"notes.test.example.com "a" already exists"#
    );
    first["spec"]["text"] = json!("second");
    let second = admin.put(&path, &first).ok();
    assert_eq!(
        (
            &second["metadata"]["generation"],
            &second["metadata"]["uid"]
        ),
        (&json!(2), &first["metadata"]["uid"])
    );
    assert_eq!(admin.put(&path, &first).code, 409);
    assert_eq!(admin.put(&path, &second).ok(), second);
    let precondition =
        json!({"preconditions": {"resourceVersion": first["metadata"]["resourceVersion"]}});
    assert_eq!(
        admin
            .send(
                "DELETE",
                &path,
                "application/json",
                precondition.to_string()
            )
            .code,
        409
    );
}

#[test]
fn concurrent_patches_all_land() {
    let (_, Running { admin, .. }) = &naive();
    admin.post(NOTES, &note("a", json!({}))).ok();
    std::thread::scope(|scope| {
        for n in 0..24 {
            scope.spawn(move || {
                admin
                    .patch(
                        &format!("{NOTES}/a"),
                        &json!({"metadata": {"labels": {format!("k{n}"): "v"}}}),
                    )
                    .ok()
            });
        }
    });
    assert_eq!(
        admin.get(&format!("{NOTES}/a")).ok()["metadata"]["labels"]
            .as_object()
            .unwrap()
            .len(),
        24
    );
}

#[test]
fn finalizers_status_and_apply_need_no_code() {
    let (store, Running { admin, .. }) = &naive();
    let (path, mut held) = (format!("{NOTES}/a"), note("a", json!({"tier": "gold"})));
    held["metadata"]["finalizers"] = json!(["example.com/hold"]);
    assert_eq!(
        admin.apply(&format!("{path}?fieldManager=one"), &held).code,
        201
    );
    held["spec"]["text"] = json!("mine");
    assert_eq!(
        admin
            .apply(&format!("{path}?fieldManager=two"), &held)
            .json()["details"]["causes"][0]["field"],
        ".spec.text"
    );
    let status = admin
        .patch(
            &format!("{path}/status"),
            &json!({"spec": {"text": "ignored"}, "status": {"author": "a"}}),
        )
        .ok();
    assert_eq!(
        (&status["spec"]["text"], &status["status"]["author"]),
        (&json!("hello"), &json!("a"))
    );

    assert!(admin.delete(&path).ok()["metadata"]["deletionTimestamp"].is_string());
    assert_eq!(store.notes.lock().unwrap().len(), 1);
    admin
        .patch(&path, &json!({"metadata": {"finalizers": null}}))
        .ok();
    assert!(store.notes.lock().unwrap().is_empty());
}

#[test]
fn a_watch_gets_initial_events_its_bookmark_and_selector_transitions() {
    let (_, Running { admin, .. }) = &naive();
    admin.post(NOTES, &note("a", json!({"tier": "gold"}))).ok();
    admin.post(NOTES, &note("b", json!({}))).ok();
    let streaming =
        "sendInitialEvents=true&allowWatchBookmarks=true&resourceVersionMatch=NotOlderThan";
    let mut events = admin.watch(&format!(
        "{NOTES}?watch=true&labelSelector=tier%3Dgold&{streaming}"
    ));
    assert_eq!(next(&mut events, 1), ["ADDED a"]);
    assert_eq!(
        events.event()["object"]["metadata"]["annotations"]["k8s.io/initial-events-end"],
        "true"
    );

    admin
        .post(ELSEWHERE, &note("c", json!({"tier": "gold"})))
        .ok();
    for (name, tier) in [("b", "tin"), ("b", "gold"), ("a", "tin"), ("a", "lead")] {
        admin
            .patch(
                &format!("{NOTES}/{name}"),
                &json!({"metadata": {"labels": {"tier": tier}}}),
            )
            .ok();
    }
    admin.delete(&format!("{NOTES}/a")).ok();
    admin.delete(&format!("{NOTES}/b")).ok();
    assert_eq!(next(&mut events, 1), ["ADDED b"]);
    let left = events.event();
    assert_eq!(
        (&left["type"], &left["object"]["metadata"]["labels"]["tier"]),
        (&json!("DELETED"), &json!("gold"))
    );
    assert_eq!(next(&mut events, 1), ["DELETED b"]);
}

#[test]
fn a_watch_that_would_miss_a_change_is_told_to_list_again() {
    let (_, Running { admin, .. }) = &naive();
    let from = |list: &Value| {
        format!(
            "{NOTES}?watch=true&resourceVersion={}",
            list["metadata"]["resourceVersion"].as_str().unwrap()
        )
    };
    let empty = admin.get(NOTES).ok();
    let mut in_time = admin.watch(&from(&empty));
    admin.post(NOTES, &note("a", json!({}))).ok();
    assert_eq!(next(&mut in_time, 1), ["ADDED a"]);
    let too_late: Vec<_> = admin.watch(&from(&empty)).collect();
    assert_eq!(
        (
            too_late.len(),
            &too_late[0]["type"],
            &too_late[0]["object"]["code"]
        ),
        (1, &json!("ERROR"), &json!(410))
    );
}

/// Holds one object, whatever the namespace.
#[derive(Default)]
struct Blind(Mutex<Option<Note>>);

impl Store<Note> for Blind {
    async fn get(&self, _: &Context, _: &str) -> Result<Note> {
        self.0.lock().unwrap().clone().ok_or_else(Error::not_found)
    }

    async fn create(&self, _: &Context, note: Note) -> Result<Note> {
        Ok(self.0.lock().unwrap().insert(note).clone())
    }
}

#[test]
fn a_store_that_ignores_namespaces_leaks_nothing_and_has_only_its_own_verbs() {
    let Running { admin, .. } = &Running::of(Delegate::new(Blind::default()));
    admin.post(NOTES, &note("a", json!({}))).ok();
    assert_eq!(admin.code(&format!("{ELSEWHERE}/a")), 404);
    assert_eq!(admin.post(ELSEWHERE, &note("a", json!({}))).code, 409);

    let resources = admin.get("/apis/test.example.com/v1").ok()["resources"].take();
    assert_eq!(
        (&resources[0]["verbs"], &resources[1]["verbs"]),
        (&json!(["get", "create"]), &json!(["get"]))
    );
    let path = format!("{NOTES}/a");
    for reply in [
        admin.get(NOTES),
        admin.delete(&path),
        admin.patch(&path, &json!({})),
        admin.get(&format!("{NOTES}?watch=1")),
    ] {
        assert_eq!(
            (reply.code, &reply.json()["reason"]),
            (405, &json!("MethodNotAllowed"))
        );
    }
}

#[test]
fn verbs_can_be_narrowed() {
    let Running { admin, .. } =
        &Running::of(Delegate::new(Naive::default()).verbs([Verb::List, Verb::Patch]));
    assert_eq!(
        admin.get("/apis/test.example.com/v1").ok()["resources"][0]["verbs"],
        json!(["list", "patch"])
    );
    assert_eq!(admin.post(NOTES, &note("a", json!({}))).code, 405);
    assert_eq!(
        admin
            .apply(&format!("{NOTES}/a?fieldManager=m"), &note("a", json!({})))
            .code,
        404
    );
}

/// A user's name lists the verbs that they may use. `broken` cannot be asked about.
struct NamedVerbs;

impl Authorizer for NamedVerbs {
    async fn authorize(&self, user: &User, attributes: &Attributes) -> Result<Decision> {
        match &*user.name {
            "broken" => Err(Error::internal("no answer")),
            name if name.split('+').any(|verb| verb == attributes.verb()) => Ok(Decision::allow()),
            _ => Ok(Decision::deny("not that verb")),
        }
    }
}

#[test]
fn a_put_creates_only_for_those_who_may_create_and_only_if_switched_on() {
    let serve = |enabled| {
        Running::start(
            Server::builder()
                .authorizer(NamedVerbs)
                .resource(Delegate::new(Naive::default()).create_on_update(enabled)),
        )
    };
    let put = |server: &Running, user| {
        server
            .client(user)
            .put(&format!("{NOTES}/a"), &note("a", json!({})))
            .code
    };
    assert_eq!(put(&serve(false), "update+create"), 404);
    let server = serve(true);
    assert_eq!(
        ["create", "update", "broken", "update+create"].map(|user| put(&server, user)),
        [403, 403, 500, 201]
    );
}
