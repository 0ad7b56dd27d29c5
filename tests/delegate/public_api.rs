//! What users' code relies on, and could lose without any change to a signature.

use std::fmt::Debug;

use kube::{
    Api, ResourceExt,
    api::{ListParams, ObjectList},
};
use kube_delegate::{
    testing::{self, TestServer, Violation},
    watch::{Closed, Event, Sender},
    *,
};
use serde_json::json;

use crate::fixtures::{NOTES, Naive, Note, NoteSpec, Running, names, note};

/// Checked by the compiler.
const _: fn() = || {
    fn sent<T: Debug + Send + Unpin + 'static>() {}
    fn shared<T: Debug + Send + Sync + Unpin + 'static>() {}
    fn cloned<T: Clone + Debug + Send + Sync + Unpin + 'static>() {}
    fn error<T: std::error::Error + Send + Sync + 'static>() {}
    fn unwinds<T: std::panic::UnwindSafe + std::panic::RefUnwindSafe>() {}

    unwinds::<(Definition, Encoded)>();
    sent::<(List<Note>, Watch<Note>)>();
    shared::<(
        Delegate<Note>,
        Projection<Note, Note>,
        ServerBuilder,
        ServerConfig,
        Server,
        TestServer,
    )>();
    cloned::<(
        Attributes,
        Context,
        Credentials<'static>,
        Decision,
        User,
        Verb,
        Error,
    )>();
    cloned::<(
        Collection<Note>,
        Column,
        Definition,
        Encoded,
        Storage,
        Stored<Note>,
        Event<Note>,
        Sender<Note>,
    )>();
    cloned::<(
        ListOptions,
        WatchOptions,
        FieldSelector,
        FieldRequirement,
        LabelSelector,
        LabelRequirement,
    )>();
    let _ = (
        error::<Error>,
        error::<ServerError>,
        error::<Violation>,
        error::<Closed>,
    );
};

/// An `async fn` is `Send` only for as long as everything in its body is.
const _: fn(ServerConfig, Server, TestServer, Context, Storage, Sender<Note>, Note) =
    |config, server, test_server, ctx, storage, sender, note| {
        fn spawnable(_: impl Future + Send) {}

        spawnable(Server::builder().run());
        spawnable(Server::builder().start(config));
        spawnable(server.serve_until(async {}));
        spawnable(TestServer::start(Server::builder()));
        spawnable(test_server.client_as(User::new("alice")));
        spawnable(testing::check_shared_store(Naive::default(), note.clone()));
        spawnable(ctx.require(ctx.request()));
        spawnable(async { (storage.open().await, storage.close().await) });
        spawnable(async {
            (
                sender.send(Event::Added(note.clone())).await,
                sender.fail(Error::stale()).await,
            )
        });
        spawnable(sender.closed());
        let notes = storage.collection::<Note>();
        spawnable(async {
            (
                notes.get_opt("a").await,
                notes.list(&ListOptions::default()).await,
            )
        });
        spawnable(async {
            (
                notes.create(&note).await,
                notes.replace(&note).await,
                notes.delete(&note).await,
            )
        });
        spawnable(notes.modify("a", |_| Ok(())));
    };

#[test]
fn list_options_can_be_passed_on_to_another_server() {
    struct Remote(Api<Note>);
    impl Store<Note, ObjectList<Note>> for Remote {
        async fn list(&self, _: &Context, options: &ListOptions) -> Result<ObjectList<Note>> {
            self.0
                .list(&options.to_list_params())
                .await
                .map_err(Error::from_cluster)
        }
    }
    let behind = Running::of(Storage::memory().delegate::<Note>());
    let created =
        [("a", "gold"), ("b", "tin"), ("c", "gold"), ("d", "gold")].map(|(name, tier)| {
            behind
                .admin
                .post(NOTES, &note(name, json!({"tier": tier})))
                .ok()
        });
    let front = Running::of(Delegate::new(Remote(Api::all(behind.server.client()))));
    let list = |query: &str| front.admin.get(&format!("{NOTES}?{query}")).ok();

    // The pages are full only if the server behind has applied the selectors.
    let query = "labelSelector=tier%3Dgold&fieldSelector=metadata.name!%3Da&limit=1";
    let first = list(query);
    assert_eq!(names(&first), ["c"]);
    assert_eq!(
        names(&list(&format!(
            "{query}&continue={}",
            first["metadata"]["continue"].as_str().unwrap()
        ))),
        ["d"]
    );

    let version = created[1]["metadata"]["resourceVersion"].as_str().unwrap();
    let matching = |how| {
        list(&format!(
            "limit=9&resourceVersion={version}&resourceVersionMatch={how}"
        ))
    };
    assert_eq!(names(&matching("Exact")), ["a", "b"]);
    assert_eq!(names(&matching("NotOlderThan")), ["a", "b", "c", "d"]);
}

#[test]
fn a_list_that_fails_part_way_is_never_taken_for_the_whole() {
    struct FailsAt(usize);
    impl Store<Note> for FailsAt {
        async fn list(&self, _: &Context, _: &ListOptions) -> Result<List<Note>> {
            let notes = (0..self.0).map(|n| {
                let mut note = Note::new(
                    &format!("n{n}"),
                    NoteSpec {
                        text: "x".repeat(1000),
                        stars: None,
                    },
                );
                note.metadata.namespace = Some("default".into());
                Ok(note)
            });
            Ok(
                List::from_results(notes.chain([Err(Error::unavailable("gone"))]))
                    .with_resource_version("1"),
            )
        }
    }
    assert_eq!(
        Running::of(Delegate::new(FailsAt(1))).admin.code(NOTES),
        503
    );

    let running = Running::of(Delegate::new(FailsAt(500)));
    let notes = Api::<Note>::namespaced(running.server.client(), "default");
    let listed = running.runtime.block_on(notes.list(&ListParams::default()));
    assert!(
        listed.is_err_and(|error| !matches!(error, kube::Error::Api(_))),
        "the reply must break off"
    );
}

#[tokio::test]
async fn a_store_can_be_called_with_no_server() -> Result<()> {
    let store = Storage::memory().store::<Note>();
    let ctx = Context::new(User::new("alice"))
        .with_request(Attributes::of::<Note>("create").in_namespace("default"));
    let mut versions = Vec::new();
    for name in ["a", "b"] {
        let mut note = Note::new(name, NoteSpec::default());
        note.metadata.namespace = ctx.namespace().map(Into::into);
        versions.extend(store.create(&ctx, note).await?.resource_version());
    }
    let options = ListOptions::default();
    assert_eq!(
        store
            .list(&ctx, &options.clone().exactly_at(&versions[0]))
            .await?
            .try_collect()
            .await?
            .len(),
        1
    );
    assert_eq!(
        store
            .list(&ctx, &options.not_older_than(&versions[0]))
            .await?
            .try_collect()
            .await?
            .len(),
        2
    );
    Ok(())
}

#[test]
fn a_question_mark_never_passes_on_a_404_or_quotes_json() {
    let from_cluster = |code| {
        let status = kube::core::Status::failure("", "NotFound").with_code(code);
        Error::from(kube::Error::Api(status.into())).code()
    };
    assert_eq!(
        [401, 403, 404, 429, 503].map(from_cluster),
        [500, 500, 500, 503, 503]
    );
    let error = Error::from(serde_json::from_str::<u8>(r#""hunter2""#).unwrap_err());
    assert_eq!(error.code(), 500);
    assert!(!format!("{error:?}").contains("hunter2"));
}
