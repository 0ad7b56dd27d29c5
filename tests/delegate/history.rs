//! Who is shown an object's past, in which version, and what `--expire` deletes.

use std::{process::Command, time::Duration};

use kube::ResourceExt;
use kube_delegate::{Definition, Delegate, Encoded, Storage, User};
use serde_json::{Value, json};

use crate::{
    fixtures::{NOTES, Note, Running, names, note},
    support::{
        Client, Output, Server, binary, check_each, eventually, free_port, note_crd, scratch,
    },
};

const DELETED: &str = "/apis/test.example.com/v1/namespaces/default/deletednotes";
const DAY: Duration = Duration::from_hours(24);
const WIDGETS: &str = concat!(
    "--crd=",
    env!("CARGO_MANIFEST_DIR"),
    "/examples/widgets.yaml"
);

fn storage() -> Storage {
    Storage::sqlite(scratch().join("store.db"))
}

/// One field of each item of a list.
fn column(client: &Client, path: &str, pointer: &str) -> Value {
    let list = client.get(path).ok();
    list["items"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it.pointer(pointer).cloned())
        .collect::<Vec<_>>()
        .into()
}

#[test]
fn visible_to_applies_to_each_state() {
    let is_owner = |user: &User, note: &Note| note.labels().get("owner") == Some(&user.name);
    let running = Running::of(
        storage()
            .delegate::<Note>()
            .visible_to(is_owner)
            .keep_revisions(DAY)
            .keep_deleted(DAY),
    );
    let (admin, alice, bob) = (
        &running.admin,
        running.client("alice"),
        running.client("bob"),
    );
    let (path, history) = (format!("{NOTES}/a"), format!("{NOTES}/a/history"));
    admin
        .post(NOTES, &note("a", json!({"owner": "alice"})))
        .ok();
    assert_eq!([bob.code(&history), bob.delete(&history).code], [404, 404]);
    admin
        .patch(
            &path,
            &json!({"metadata": {"labels": {"owner": "bob"}}, "spec": {"text": "bob's"}}),
        )
        .ok();
    admin.delete(&path).ok();

    assert_eq!(
        column(&alice, &history, "/object/spec/text"),
        json!(["hello"])
    );
    assert_eq!(column(&bob, &history, "/verb"), json!(["delete", "patch"]));
    assert_eq!(column(&bob, &history, "/changed"), json!([[], []]));
    assert_eq!(
        column(admin, &history, "/changed/1"),
        json!([null, "spec.text", null])
    );

    let copies = bob.get(DELETED).ok();
    let copy = format!("{DELETED}/{}", names(&copies)[0]);
    assert_eq!([bob.code(&copy), alice.code(&copy)], [200, 404]);
    for query in [
        "",
        "?fieldSelector=@sort=Deleted",
        "?fieldSelector=@count=spec.text",
    ] {
        assert!(
            !alice
                .get(&format!("{DELETED}{query}"))
                .ok()
                .to_string()
                .contains("bob's")
        );
    }
    alice.delete(&history);
    assert_eq!(column(&bob, &history, "/verb"), json!(["delete", "patch"]));
    assert_eq!(bob.code(&copy), 200);
}

#[test]
fn the_past_of_a_hand_written_store_is_for_those_who_may_see_everything() {
    let storage = storage();
    let notes = Delegate::new(storage.store::<Note>()).backed_by(&storage);
    let running = Running::of(notes.keep_revisions(DAY).keep_deleted(DAY));
    let alice = running.client("alice");
    alice.post(NOTES, &note("a", json!({}))).ok();
    alice.delete(&format!("{NOTES}/a")).ok();
    for path in [DELETED, &format!("{NOTES}/a/history")] {
        assert_eq!(alice.code(path), 403);
        assert!(running.admin.get(path).ok().to_string().contains("alice"));
    }
}

#[test]
fn the_value_of_a_token_is_never_kept() {
    let server = Server::dev(binary(), &["--keep-revisions=*=1d", "--keep-deleted=*=1d"]);
    let tokens = "/apis/delegate.example.com/v1/tokens";
    let token = json!({"apiVersion": "delegate.example.com/v1", "kind": "Token", "metadata": {"name": "a"}, "spec": {}});
    let issued = server.admin.post(tokens, &token).ok();
    let value = issued["status"]["value"].as_str().unwrap();
    server.admin.put(&format!("{tokens}/a"), &issued);
    server.admin.delete(&format!("{tokens}/a")).ok();
    for path in [
        format!("{tokens}/a/history"),
        tokens.replace("tokens", "deletedtokens"),
    ] {
        let kept = server.admin.get(&path).ok().to_string();
        assert!(
            kept.contains(issued["metadata"]["uid"].as_str().unwrap()) && !kept.contains(value)
        );
    }
    assert_eq!(server.anonymous.with_token(value).code(tokens), 401);
}

#[test]
fn it_is_served_in_the_version_that_is_asked_for_after_the_crd_has_changed() {
    let file = scratch().join("store.db");
    let version = |name: &str, is_stored: bool, spec: Value| {
        let schema = json!({"type": "object", "properties": {"spec": {"type": "object", "properties": spec}}});
        json!({"name": name, "served": true, "storage": is_stored, "schema": {"openAPIV3Schema": schema}})
    };
    let serve = |storage: &Storage, versions: Value| {
        let mut crd = note_crd("test.example.com");
        crd["spec"]["versions"] = versions;
        let definition = Definition::from_crd(&serde_json::from_value(crd).unwrap()).unwrap();
        let notes = storage.delegate_with_definition::<Encoded>(definition);
        Running::of(
            notes
                .keep_revisions(DAY)
                .keep_deleted(DAY)
                .convert(|mut note, wanted| {
                    assert_eq!(
                        (&note["kind"], &note["metadata"]["name"]),
                        (&json!("Note"), &json!("a"))
                    );
                    let (from, to) = if wanted.ends_with("v2") {
                        ("text", "words")
                    } else {
                        ("words", "text")
                    };
                    note["spec"][to] = note["spec"][from].take();
                    Ok(note)
                }),
        )
    };
    let text = json!({"text": {"type": "string"}});
    let storage = Storage::sqlite(&file);
    let running = serve(&storage, json!([version("v1", true, text.clone())]));
    running.admin.post(NOTES, &note("a", json!({}))).ok();
    running.admin.delete(&format!("{NOTES}/a")).ok();
    running.runtime.block_on(storage.close());

    let words = json!({"words": {"type": "string"}});
    let mut text = text;
    text["stars"] = json!({"type": "integer", "default": 3});
    let running = serve(
        &Storage::sqlite(&file),
        json!([version("v1", false, text), version("v2", true, words)]),
    );
    for (version, spec) in [
        ("v1", json!({"text": "hello", "stars": 3})),
        ("v2", json!({"words": "hello"})),
    ] {
        let [history, deleted] =
            [&format!("{NOTES}/a/history"), DELETED].map(|it| it.replace("v1", version));
        assert_eq!(
            column(&running.admin, &history, "/object/spec"),
            json!([spec, spec])
        );
        assert_eq!(column(&running.admin, &deleted, "/spec"), json!([spec]));
        assert_eq!(
            column(&running.admin, &deleted, "/kind"),
            json!(["DeletedNote"])
        );
    }
}

#[test]
fn a_deletion_that_finalizers_held_up_is_put_down_to_who_asked_for_it() {
    let running = Running::of(storage().delegate::<Note>().keep_deleted(DAY));
    let mut held = note("a", json!({}));
    held["metadata"]["finalizers"] = json!(["example.com/hold"]);
    running.admin.post(NOTES, &held).ok();
    running.client("alice").delete(&format!("{NOTES}/a")).ok();
    running
        .client("operator")
        .patch(
            &format!("{NOTES}/a"),
            &json!({"metadata": {"finalizers": null}}),
        )
        .ok();
    let deleted_by = "/metadata/annotations/delegate.example.com~1deleted-by";
    assert_eq!(
        column(&running.admin, DELETED, deleted_by),
        json!(["alice"])
    );
    for (method, query) in [("GET", "?watch=true"), ("POST", ""), ("DELETE", "")] {
        assert_eq!(
            running
                .admin
                .send(
                    method,
                    &format!("{DELETED}{query}"),
                    "application/json",
                    "{}"
                )
                .code,
            405
        );
    }
}

#[test]
fn expiry_deletes_what_its_selector_lists_as_any_client_would() {
    let selector = "spec.text=done,Age>=1s";
    let notes = storage()
        .delegate::<Note>()
        .keep_deleted(DAY)
        .expire(selector);
    let running = Running::of(notes.validate_delete(|_, note| async move {
        match note.name_any().as_str() {
            "guarded" => Err(kube_delegate::Error::forbidden("it is in use")),
            _ => Ok(()),
        }
    }));
    for (name, text) in [("guarded", "done"), ("old", "done"), ("running", "busy")] {
        let mut object = note(name, json!({}));
        object["spec"]["text"] = json!(text);
        running.admin.post(NOTES, &object).ok();
    }
    eventually("one expires", || {
        running.admin.code(&format!("{NOTES}/old")) == 404
    });
    assert_eq!(
        names(&running.admin.get(NOTES).ok()),
        ["guarded", "running"]
    );
    assert!(
        running
            .admin
            .get(DELETED)
            .text()
            .contains("system:kube-delegate:expire")
    );
    eventually("both are counted", || {
        let count = |name: &str| {
            running.admin.metric(&format!(
                "kube_delegate_{name}_total{{resource=\"notes.test.example.com\"}}"
            ))
        };
        count("expired_objects") == Some(1.0) && count("expiry_failures") >= Some(1.0)
    });
}

#[test]
fn a_flag_that_could_surprise_stops_the_start() {
    let cases: [(&[&str], &str); 13] = [
        (
            &["--expire=widgets.demo.example.com=spec.size!=larg,Age>=7d"],
            "one of: small, large",
        ),
        (
            &["--expire=widgets.demo.example.com=SIZE!=larg,Age>=7d"],
            "one of: small, large",
        ),
        (
            &["--expire=widgets.demo.example.com=metadata.managedFields[*].time>=7d"],
            "bound on age",
        ),
        (
            &["--expire=widgets.demo.example.com=Size=small"],
            "bound on age",
        ),
        (
            &["--expire=widgets.demo.example.com=Age<=7d"],
            "bound on age",
        ),
        (&["--expire=widgets.demo.example.com=Age!=7d"], "Age"),
        (
            &["--expire=widgets.demo.example.com=spec.sise!=large,Age>=7d"],
            "spec.sise",
        ),
        (
            &["--expire=widgets.demo.example.com=Age>=7d,@top=5"],
            "only filters",
        ),
        (
            &["--expire=widget.demo.example.com=Age>=7d"],
            "there are: widgets.demo.example.com",
        ),
        (&["--keep-deleted=widgets=7d"], "a resource and its group"),
        (&["--keep-revisions=*=7"], "is not a duration"),
        (
            &["--keep-revisions=*=7d", "--keep-revisions=*=1d"],
            "two durations",
        ),
        (
            &["--keep-deleted=*=7d", "--store=memory"],
            "needs a database",
        ),
    ];
    check_each(cases, |(flags, cause)| {
        let mut command = Command::new(binary());
        command
            .args(["dev", WIDGETS, &format!("--secure-port={}", free_port())])
            .args(flags);
        let refusal = Output::of(command.current_dir(scratch().path())).err();
        assert!(refusal.contains(cause), "{flags:?}: {refusal}");
    });
}

#[test]
fn a_time_that_go_has_not_set_has_no_age() {
    let crd = scratch().write("crd.json", note_crd("test.example.com").to_string());
    let server = Server::dev(binary(), &["--crd", crd.to_str().unwrap()]);
    for (name, done) in [
        ("old", "2001-01-01T00:00:00Z"),
        ("unset", "0001-01-01T00:00:00Z"),
    ] {
        let mut object = note(name, json!({}));
        object["spec"]["done"] = json!(done);
        server.admin.post(NOTES, &object).ok();
    }
    assert_eq!(
        names(
            &server
                .admin
                .get(&format!("{NOTES}?fieldSelector=spec.done%3E%3D30d"))
                .ok()
        ),
        ["old"]
    );
}
