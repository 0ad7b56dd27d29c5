//! `Collection` and `Stored` see a resource as its server does, and the server knows of them.

use std::{path::Path, process::Command};

use futures::StreamExt;
use kube::CustomResource;
use kube_delegate::{
    Context, Definition, Delegate, ListOptions, Result, Server, ServerCommand, Storage, Store,
    Stored, User, WatchOptions, clap, watch::Event,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    fixtures::{NOTES, Note, NoteSpec, Running, note},
    support::{Output, scratch},
};

mod old {
    use super::*;

    /// `words` is called `text` in v1.
    #[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
    #[kube(
        group = "test.example.com",
        version = "v1beta1",
        kind = "Note",
        namespaced
    )]
    pub(super) struct NoteSpec {
        pub words: String,
    }
}

fn both_versions() -> Definition {
    use kube::CustomResourceExt;
    Definition::from_crd(
        &kube::core::crd::merge_crds(vec![old::Note::crd(), Note::crd()], "v1").unwrap(),
    )
    .unwrap()
}

fn rename(mut object: Value, api_version: &str) -> Result<Value> {
    let (from, to) = if api_version.ends_with("/v1") {
        ("words", "text")
    } else {
        ("text", "words")
    };
    object["spec"][to] = object["spec"][from].take();
    Ok(object)
}

async fn with_an_old_note() -> Storage {
    let storage = Storage::memory();
    let old_note = old::Note::new(
        "a",
        old::NoteSpec {
            words: "kept".into(),
        },
    );
    storage
        .collection::<old::Note>()
        .in_namespace("default")
        .create(&old_note)
        .await
        .unwrap();
    storage
}

fn add_a_star(note: &mut Note) -> Result<()> {
    note.spec.stars = Some(1);
    Ok(())
}

fn ctx() -> Context {
    Context::new(User::new("test")).in_namespace("default")
}

/// Forwards reads.
struct Wrapper(Stored<Note>);

impl Store<Note> for Wrapper {
    async fn get(&self, ctx: &Context, name: &str) -> Result<Note> {
        self.0.get(ctx, name).await
    }
}

#[tokio::test]
async fn a_collection_converts_an_object_of_an_earlier_storage_version() {
    let storage = with_an_old_note().await;
    let notes = storage.collection::<Note>().in_namespace("default");
    let _served = storage
        .delegate_with_definition::<Note>(both_versions())
        .convert(rename);
    notes.modify("a", add_a_star).await.unwrap();
    assert_eq!(notes.get("a").await.unwrap().spec.text, "kept");
    let as_old = storage
        .collection::<old::Note>()
        .in_namespace("default")
        .get("a")
        .await;
    assert_eq!(as_old.unwrap().spec.words, "kept");
}

#[tokio::test]
async fn a_wrapped_store_converts_an_object_of_an_earlier_storage_version() {
    let storage = with_an_old_note().await;
    let stored = storage.store::<Note>();
    let _served = Delegate::with_definition(both_versions(), Wrapper(stored.clone()))
        .convert(rename)
        .backed_by(&storage);
    assert_eq!(stored.get(&ctx(), "a").await.unwrap().spec.text, "kept");
    let listed = stored
        .list(&ctx(), &ListOptions::default())
        .await
        .unwrap()
        .try_collect()
        .await
        .unwrap();
    assert_eq!(listed[0].spec.text, "kept");
}

#[tokio::test]
async fn a_wrapped_store_keeps_the_fields_that_it_does_not_serve() {
    mod private {
        use super::*;

        #[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
        #[kube(
            group = "test.example.com",
            version = "v1beta1",
            kind = "Note",
            root = "Old",
            namespaced
        )]
        pub(super) struct OldSpec {
            pub words: String,
            pub secret: u32,
        }

        #[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
        #[kube(
            group = "test.example.com",
            version = "v1",
            kind = "Note",
            root = "Current",
            namespaced
        )]
        pub(super) struct CurrentSpec {
            pub text: String,
            pub secret: Option<u32>,
        }
    }

    let storage = Storage::memory();
    let old_note = private::Old::new(
        "a",
        private::OldSpec {
            words: "kept".into(),
            secret: 7,
        },
    );
    storage
        .collection()
        .in_namespace("default")
        .create(&old_note)
        .await
        .unwrap();
    let _served = Delegate::with_definition(both_versions(), Wrapper(storage.store()))
        .convert(rename)
        .backed_by(&storage);

    let stored = storage.store::<private::Current>();
    let mut changes = stored
        .watch(&ctx(), &WatchOptions::default())
        .await
        .unwrap();
    let converted = stored.get(&ctx(), "a").await.unwrap();
    stored.update(&ctx(), converted).await.unwrap();
    let Some(Ok(Event::Changed { old, new, .. })) = changes.next().await else {
        panic!("the update was not reported")
    };
    let read_again = storage
        .collection()
        .in_namespace("default")
        .get("a")
        .await
        .unwrap();
    for note in [old, new, read_again] {
        assert_eq!((&*note.spec.text, note.spec.secret), ("kept", Some(7)));
    }
}

#[tokio::test]
async fn with_no_converter_a_renamed_field_is_an_error_and_is_not_erased() {
    let storage = with_an_old_note().await;
    let notes = storage.collection::<Note>().in_namespace("default");
    let refusal = notes.modify("a", add_a_star).await.unwrap_err();
    assert!(format!("{refusal:?}").contains("spec.words"), "{refusal:?}");
    assert!(storage.store::<Note>().get(&ctx(), "a").await.is_err());
}

#[test]
fn modify_keeps_the_fields_that_only_the_served_schema_has() {
    use kube::CustomResourceExt;
    let mut crd = json!(Note::crd());
    let fields = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties";
    crd.pointer_mut(fields).unwrap()["color"] = json!({"type": "string"});
    let definition = Definition::from_crd(&serde_json::from_value(crd).unwrap()).unwrap();
    let storage = Storage::memory();
    let running =
        Running::of(storage.delegate_with_definition::<kube_delegate::Encoded>(definition));
    let mut red = note("a", json!({}));
    red["spec"]["color"] = "red".into();
    running.admin.post(NOTES, &red).ok();

    let notes = storage.collection::<Note>().in_namespace("default");
    running
        .runtime
        .block_on(notes.modify("a", add_a_star))
        .unwrap();
    let spec = running.admin.get(&format!("{NOTES}/a")).ok()["spec"].take();
    assert_eq!(spec, json!({"text": "hello", "color": "red", "stars": 1}));
}

fn command(line: &[&str]) -> ServerCommand {
    use clap::{FromArgMatches, Subcommand};
    let parser =
        ServerCommand::augment_subcommands(clap::Command::new("program").no_binary_name(true));
    ServerCommand::from_arg_matches(&parser.get_matches_from(line)).unwrap()
}

/// A command takes every storage in its process, so it must not meet those of other tests.
fn in_a_process_of_its_own(test: &str, body: impl AsyncFnOnce()) {
    if std::env::var_os("IS_ALONE").is_some() {
        return tokio::runtime::Runtime::new().unwrap().block_on(body());
    }
    let mut alone = Command::new(std::env::current_exe().unwrap());
    let report = Output::of(
        alone
            .args(["--exact", &format!("handles::{test}")])
            .env("IS_ALONE", "1"),
    )
    .ok();
    assert!(report.contains("1 passed"), "{report}");
}

#[test]
fn export_has_a_resource_whose_handle_another_task_made() {
    in_a_process_of_its_own(
        "export_has_a_resource_whose_handle_another_task_made",
        async || {
            let folder = scratch();
            let (database, export) = (folder.join("notes.db"), folder.join("export.yaml"));
            let earlier = Storage::sqlite(&database);
            earlier
                .collection::<Note>()
                .in_namespace("default")
                .create(&Note::new("saved", NoteSpec::default()))
                .await
                .unwrap();
            earlier.close().await;
            drop(earlier);

            let stored = tokio::spawn(async { Storage::sqlite(database).store() })
                .await
                .unwrap();
            let server = Server::builder().resource(Delegate::new(Wrapper(stored)));
            server
                .run_command(command(&["export", "--to-file", export.to_str().unwrap()]))
                .await
                .unwrap();
            assert!(
                std::fs::read_to_string(export)
                    .unwrap()
                    .contains("name: saved")
            );
        },
    );
}

#[test]
fn export_fails_if_the_database_has_a_resource_that_the_program_does_not_know() {
    in_a_process_of_its_own(
        "export_fails_if_the_database_has_a_resource_that_the_program_does_not_know",
        async || {
            #[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
            #[kube(group = "test.example.com", version = "v1", kind = "Forgotten")]
            struct ForgottenSpec {}

            let folder = scratch();
            let earlier = Storage::sqlite(folder.join("notes.db"));
            earlier
                .collection::<Forgotten>()
                .create(&Forgotten::new("a", ForgottenSpec {}))
                .await
                .unwrap();
            earlier.close().await;

            let server = Server::builder();
            let notes = server.storage().delegate::<Note>();
            let failure = server
                .resource(notes)
                .run_command(command(&["export", "--store", &earlier.to_string()]))
                .await;
            assert!(
                failure
                    .unwrap_err()
                    .to_string()
                    .contains("forgottens.test.example.com")
            );
        },
    );
}

/// A database with one Note of the earlier version.
async fn database_with_an_old_note(path: &Path) {
    let storage = Storage::sqlite(path);
    let note = old::Note::new(
        "a",
        old::NoteSpec {
            words: "kept".into(),
        },
    );
    storage
        .collection()
        .in_namespace("default")
        .create(&note)
        .await
        .unwrap();
    storage.close().await;
}

#[test]
fn export_fails_rather_than_drop_a_field_of_a_kind_that_is_not_served() {
    in_a_process_of_its_own(
        "export_fails_rather_than_drop_a_field_of_a_kind_that_is_not_served",
        async || {
            let folder = scratch();
            database_with_an_old_note(&folder.join("notes.db")).await;
            let _notes = Storage::sqlite(folder.join("notes.db")).collection::<Note>();
            let export = folder.join("export.yaml");
            let failure = Server::builder()
                .run_command(command(&["export", "--to-file", export.to_str().unwrap()]))
                .await;
            assert!(format!("{failure:?}").contains("spec.words"), "{failure:?}");
            assert!(!export.exists());
        },
    );
}

#[test]
fn export_fails_if_it_would_pass_over_the_servers_own_database() {
    in_a_process_of_its_own(
        "export_fails_if_it_would_pass_over_the_servers_own_database",
        async || {
            let folder = scratch();
            let (own, other) = (folder.join("own.db"), folder.join("other.db"));
            database_with_an_old_note(&own).await;
            database_with_an_old_note(&other).await;
            let server = Server::builder().resource(Storage::sqlite(other).delegate::<old::Note>());
            let failure = server
                .run_command(command(&[
                    "export",
                    "--store",
                    &format!("sqlite:{}", own.display()),
                ]))
                .await;
            assert!(
                format!("{failure:?}").contains("not exported"),
                "{failure:?}"
            );
        },
    );
}
