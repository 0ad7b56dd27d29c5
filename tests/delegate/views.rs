//! Which objects a request is shown: by caller, and by selectors in any version.

use std::sync::{Arc, Mutex};

use kube::ResourceExt;
use kube_delegate::{
    Context, Definition, Delegate, Encoded, List, ListOptions, Result, Server, Storage, Store, User,
};
use serde_json::{Value, json};

use crate::{
    fixtures::{NOTES, Naive, Note, Running, names, next, note},
    support::note_crd,
};

fn is_owner(user: &User, note: &Note) -> bool {
    note.labels().get("owner") == Some(&user.name)
}

#[test]
fn a_hidden_object_exists_for_no_verb_but_keeps_its_name() {
    let builder = Server::builder;
    let built_in = builder().resource(Storage::memory().delegate::<Note>().visible_to(is_owner));
    let naive = builder().resource(Delegate::new(Naive::default()).visible_to(is_owner));
    for running in [built_in, naive].map(Running::start) {
        let (alice, bob) = (running.client("alice"), running.client("bob"));
        let mut events = bob.watch(&format!("{NOTES}?watch=true"));
        let secret = alice
            .post(NOTES, &note("a", json!({"owner": "alice"})))
            .ok();
        bob.post(NOTES, &note("b", json!({"owner": "bob"}))).ok();
        assert_eq!(next(&mut events, 1), ["ADDED b"]);

        let path = format!("{NOTES}/a");
        let at_version = format!(
            "{path}?resourceVersion={}",
            secret["metadata"]["resourceVersion"].as_str().unwrap()
        );
        let replies = [
            bob.get(&path),
            bob.get(&at_version),
            bob.patch(&path, &json!({})),
            bob.delete(&path),
        ];
        assert_eq!(replies.map(|reply| reply.code), [404; 4]);
        let rival = note("a", json!({"owner": "bob"}));
        for reply in [
            bob.post(NOTES, &rival),
            bob.apply(&format!("{path}?fieldManager=m"), &rival),
        ] {
            assert_eq!(reply.json()["reason"], "AlreadyExists");
        }
        assert_eq!(
            names(
                &running
                    .client("system:kube-controller-manager")
                    .get(NOTES)
                    .ok()
            ),
            ["a", "b"]
        );
        assert_eq!(names(&bob.delete(NOTES).ok()), ["b"]);
        assert_eq!(alice.get(NOTES).ok()["items"], json!([secret]));
    }
}

#[test]
fn an_object_that_changes_hands_leaves_one_watch_and_enters_another() {
    let notes = Storage::memory().delegate::<Note>().visible_to(is_owner);
    let running = Running::start(Server::builder().resource(notes));
    let [mut alice, mut bob] =
        ["alice", "bob"].map(|user| running.client(user).watch(&format!("{NOTES}?watch=true")));
    running
        .admin
        .post(NOTES, &note("a", json!({"owner": "alice"})))
        .ok();
    let handover = json!({"metadata": {"labels": {"owner": "bob"}}, "spec": {"text": "for bob"}});
    running.admin.patch(&format!("{NOTES}/a"), &handover).ok();
    assert_eq!(next(&mut alice, 1), ["ADDED a"]);
    let left = alice.event();
    assert_eq!(
        [&left["type"], &left["object"]["spec"]["text"]],
        ["DELETED", "hello"]
    );
    assert_eq!(next(&mut bob, 1), ["ADDED a"]);
}

/// Notes the selectors that it is given, and applies none.
#[derive(Default)]
struct Recorder(Mutex<String>);

impl Store<Encoded> for Recorder {
    async fn list(&self, _: &Context, options: &ListOptions) -> Result<List<Encoded>> {
        *self.0.lock().unwrap() =
            format!("{};{}", options.label_selector(), options.field_selector());
        let stored = |name: &str| {
            let mut stored = note(name, json!({"tier": name}));
            stored["metadata"]["namespace"] = "default".into();
            stored["spec"]["text"] = name.into();
            Encoded::new(&stored)
        };
        Ok(List::from_results(["a", "b"].map(stored)))
    }
}

/// `v1` has `spec.text`, which `v1beta1` calls `spec.words`.
fn two_versions() -> Definition {
    let version = |name: &str, field: &str| {
        let spec = json!({"type": "object", "properties": {field: {"type": "string"}}});
        let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}});
        let selectable = json!([{"jsonPath": format!(".spec.{field}")}]);
        json!({"name": name, "served": true, "storage": name == "v1", "schema": schema, "selectableFields": selectable})
    };
    let mut crd = note_crd("test.example.com");
    crd["spec"]["versions"] = json!([version("v1", "text"), version("v1beta1", "words")]);
    Definition::from_crd(&serde_json::from_value(crd).unwrap()).unwrap()
}

#[test]
fn a_store_is_given_selectors_only_in_the_terms_of_its_own_version() {
    let store = Arc::new(Recorder::default());
    let delegate = Delegate::with_definition(two_versions(), store.clone())
        .convert(|mut object: Value, _| {
            object["spec"]["words"] = object["spec"]["text"].take();
            object["metadata"]["labels"] = json!({"level": object["metadata"]["labels"]["tier"]});
            Ok(object)
        })
        .field_selector("mentions")
        .convert_field_selector(|_, field, value| {
            Ok((field.replace("contains", "mentions"), value.to_uppercase()))
        });
    let Running { admin, .. } = &Running::of(delegate);
    for (version, query, given, expected) in [
        (
            "v1",
            "labelSelector=tier=a&fieldSelector=spec.text=a,mentions=x",
            "tier=a;spec.text=a,mentions=x",
            "a",
        ),
        (
            "v1beta1",
            "fieldSelector=spec.words=b,metadata.name!=c",
            ";metadata.name!=c",
            "b",
        ),
        (
            "v1beta1",
            "labelSelector=level=b&fieldSelector=contains!=x",
            ";mentions!=X",
            "b",
        ),
    ] {
        assert_eq!(
            names(
                &admin
                    .get(&format!("{}?{query}", NOTES.replace("v1", version)))
                    .ok()
            ),
            [expected]
        );
        assert_eq!(*store.0.lock().unwrap(), given);
    }
    assert_eq!(
        admin.code(&format!("{NOTES}?fieldSelector=contains=x")),
        400
    );
}

#[test]
fn selectors_can_be_arguments_but_a_name_is_always_enforced() {
    let store = Arc::new(Recorder::default());
    let Running { admin, .. } = &Running::of(
        Delegate::with_definition(two_versions(), store.clone()).store_owns_selectors(),
    );
    assert_eq!(
        names(
            &admin
                .get(&format!(
                    "{NOTES}?labelSelector=cluster=east&fieldSelector=since=1h"
                ))
                .ok()
        ),
        ["a", "b"]
    );
    assert_eq!(*store.0.lock().unwrap(), "cluster=east;since=1h");
    assert_eq!(
        names(
            &admin
                .get(&format!("{NOTES}?fieldSelector=metadata.name=b"))
                .ok()
        ),
        ["b"]
    );
}
