//! Hooks, computed columns, actions and in-process access.

use kube_delegate::{
    Column, Delegate, Error, ListOptions, Server, Storage, Store, testing::TestServer,
};
use serde_json::{Value, json};

use crate::fixtures::{NOTES, Note, NoteSpec, NoteStatus, Running, note};

#[test]
fn hooks_see_the_old_object_and_dry_runs() {
    let delegate = Storage::memory()
        .delegate::<Note>()
        .mutate(|ctx, old, mut new| async move {
            new.status = old.and_then(|old| old.status).or(Some(NoteStatus {
                author: ctx.user().name.clone(),
            }));
            Ok(new)
        })
        .validate(|ctx, old, new| async move {
            ctx.warn("be \"careful\"");
            match old {
                Some(old) if new.spec.stars < old.spec.stars => {
                    Err(Error::invalid("spec.stars", "cannot fall"))
                }
                _ => Ok(()),
            }
        });
    let server = Running::of(delegate);
    let created = server.client("alice").post(NOTES, &note("a", json!({})));
    assert_eq!(created.header("warning"), r#"299 - "be \"careful\"""#);
    let rate = |query: &str, stars: Value| {
        server.admin.patch(
            &format!("{NOTES}/a{query}"),
            &json!({"spec": {"stars": stars}}),
        )
    };
    assert_eq!(rate("", json!(3)).ok()["status"]["author"], "alice");
    assert_eq!(
        rate("?dryRun=All", json!(2)).json()["message"],
        r#"Note.test.example.com "a" is invalid: spec.stars: Invalid value: cannot fall"#
    );
    assert_eq!(
        rate("", json!("many")).json()["details"]["causes"][0]["field"],
        "spec.stars"
    );
}

#[test]
fn what_does_not_fit_the_type_is_never_stored() {
    let server = Running::of(Storage::memory().delegate::<Note>());
    let mut bare = note("a", json!({}));
    bare["spec"]["stars"] = json!(256);
    assert!(matches!(server.admin.post(NOTES, &bare).code, 400 | 422));
    assert_eq!(server.admin.get(NOTES).ok()["items"], json!([]));
}

#[test]
fn tables_have_name_computed_columns_and_created_at() {
    let delegate = Storage::memory()
        .delegate::<Note>()
        .column(Column::integer("Length"), |note| note.spec.text.len());
    let server = Running::of(delegate);
    let created = server.admin.post(NOTES, &note("a", json!({}))).ok();
    let tables = server
        .admin
        .with_header("accept", "application/json;as=Table;v=v1;g=meta.k8s.io");
    let watched = tables.watch(&format!("{NOTES}?watch=true")).event()["object"].take();
    for table in [
        tables.get(NOTES).ok(),
        tables.get(&format!("{NOTES}/a")).ok(),
        watched,
    ] {
        let columns: Vec<_> = table["columnDefinitions"]
            .as_array()
            .unwrap()
            .iter()
            .map(|column| &column["name"])
            .collect();
        assert_eq!(columns, ["Name", "Length", "Created At"]);
        assert_eq!(
            table["rows"][0]["cells"],
            json!(["a", 5, created["metadata"]["creationTimestamp"]])
        );
        assert_eq!(table["rows"][0]["object"]["kind"], "PartialObjectMetadata");
    }
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Append {
    text: String,
}

#[test]
fn an_action_is_a_post_to_a_subresource() {
    let storage = Storage::memory();
    let notes = storage.collection::<Note>().in_namespace("default");
    let delegate =
        storage
            .delegate::<Note>()
            .action("append", move |ctx, _, request: Append| async move {
                let append = |note: &mut Note| {
                    note.spec.text += &request.text;
                    Ok(())
                };
                notes.modify(ctx.request().name(), append).await
            });
    let Running { admin, .. } = &Running::of(delegate);
    let (path, request) = (format!("{NOTES}/a/append"), json!({"text": "!"}));
    assert_eq!(admin.post(&path, &request).code, 404);
    admin.post(NOTES, &note("a", json!({}))).ok();
    let refused = [
        admin.post(&format!("{path}?dryRun=All"), &request),
        admin.post(&path, &json!({})),
        admin.get(&path),
    ];
    assert_eq!(refused.map(|reply| reply.code), [400, 400, 405]);
    let appended = admin.post(&path, &request).ok();
    assert_eq!(
        (
            &appended["spec"]["text"],
            &appended["metadata"]["generation"]
        ),
        (&json!("hello!"), &json!(2))
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn modify_retries_a_lost_race_and_replace_does_not() {
    let storage = Storage::memory();
    let notes = || storage.collection::<Note>().in_namespace("default");
    let first = notes()
        .create(&Note::new("a", NoteSpec::default()))
        .await
        .unwrap();
    // Each has a Collection of its own, as two replicas would.
    let rivals = (0..4).map(|_| notes()).map(|notes| {
        tokio::spawn(async move {
            for _ in 0..25 {
                let star = |note: &mut Note| {
                    *note.spec.stars.get_or_insert(0) += 1;
                    Ok(())
                };
                notes.modify("a", star).await.unwrap();
            }
        })
    });
    futures::future::try_join_all(rivals).await.unwrap();
    assert_eq!(
        notes().list(&ListOptions::default()).await.unwrap()[0]
            .spec
            .stars,
        Some(100)
    );
    assert!(notes().replace(&first).await.unwrap_err().is_conflict());
    assert!(notes().delete(&first).await.unwrap_err().is_conflict());

    let mut calls = 0;
    let refuse = |_: &mut Note| {
        calls += 1;
        Err(Error::stale())
    };
    assert!(notes().modify("a", refuse).await.unwrap_err().is_conflict());
    assert_eq!(calls, 1);
}

struct Empty;

impl Store<Note> for Empty {}

#[tokio::test]
async fn what_cannot_be_served_is_refused_at_start() {
    let storage = Storage::memory();
    let with_actions = |names: &[&str]| {
        let add = |notes: Delegate<Note>, name: &&str| {
            notes.action(name, |_, note, _: Value| async { Ok(note) })
        };
        Server::builder().resource(names.iter().fold(storage.delegate(), add))
    };
    for (builder, cause) in [
        (Server::builder(), "nothing to serve"),
        (Server::builder().resource(Delegate::new(Empty)), "no verbs"),
        (with_actions(&["status"]), r#"the action "status""#),
        (with_actions(&["a", "a"]), r#"the action "a""#),
        (with_actions(&["a/b"]), r#"the action "a/b""#),
        (with_actions(&[""]), r#"the action """#),
        (
            Server::builder()
                .resource(storage.delegate::<Note>())
                .resource(storage.delegate::<Note>()),
            "notes",
        ),
    ] {
        let refusal = TestServer::start(builder).await.unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
}
