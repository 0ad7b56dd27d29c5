//! Stores, Delegates and projections, served in this process.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use kube::{
    Api, CustomResourceExt, ResourceExt,
    api::{ApiResource, DynamicObject, ListParams, Patch, PatchParams},
};
use kube_delegate::{
    Context, Definition, Delegate, Encoded, Error, List, ListOptions, Projection, Result, Server, ServerBuilder,
    Storage, Store, Stored, User, Verb, WatchOptions,
    testing::{self, TestServer},
    watch::Event,
};
use serde_json::json;

use crate::{
    Checked,
    notes::{Door, Memo, MemoSpec, Note, Shelf, note},
    routes::{code, eventually},
};

pub(crate) async fn check() -> Checked {
    the_conformance_kit().await?;
    built_in_storage().await?;
    a_wrapped_store().await?;
    settings_of_a_delegate().await?;
    conversion().await?;
    projections().await
}

fn api<K>(server: &TestServer) -> Api<K>
where
    K: kube::Resource<DynamicType = (), Scope = kube::core::NamespaceResourceScope>,
{
    Api::namespaced(server.client(), "default")
}

async fn the_conformance_kit() -> Checked {
    let sample = note("sample", "hello");
    testing::check_store(Shelf::default(), sample.clone()).await?;
    testing::check_shared_store(Storage::memory().store::<Note>(), sample.clone()).await?;
    testing::check_delegate(Storage::memory().delegate::<Note>(), sample.clone()).await?;
    assert!(testing::check_shared_store(Shelf::default(), sample).await.is_err(), "a Shelf checks no preconditions");
    Ok(())
}

async fn built_in_storage() -> Checked {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("notes.db");
    let storage = Storage::sqlite(&path);
    storage.open().await?;
    let notes = storage.collection::<Note>().in_namespace("default");
    let first = notes.create(&note("a", "one")).await?;
    let second = notes.modify("a", |note| Ok(note.spec.text += " two")).await?;
    assert!(notes.replace(&first).await.unwrap_err().is_conflict());
    assert_eq!(notes.replace(&second).await?.spec.text, "one two");
    notes.delete(&notes.create(&note("b", "")).await?).await?;
    assert!(notes.get_opt("b").await?.is_none());
    storage.close().await;

    let storage: Storage = format!("sqlite:{}", path.display()).parse()?;
    storage.open().await?;
    let notes = storage.collection::<Note>();
    assert_eq!(notes.in_namespace("default").get("a").await?.spec.text, "one two");
    assert_eq!(notes.list(&ListOptions::default()).await?.len(), 1);
    storage.close().await;

    let postgres = Storage::postgres("postgres://alice:hunter2@127.0.0.1/notes");
    assert!(!format!("{postgres} {postgres:?}").contains("hunter2"));

    let store = Storage::memory().store::<Note>();
    let ctx = Context::new(User::new("alice")).in_namespace("default");
    let mut object = note("a", "one");
    object.metadata.namespace = Some("default".into());
    let mut object = store.create(&ctx, object).await?;
    let mut changes = store.watch(&ctx, &WatchOptions::default().after(object.resource_version().unwrap())).await?;
    object.spec.text = "two".into();
    store.update(&ctx, object).await?;
    assert_eq!(store.list(&ctx, &ListOptions::default()).await?.into_vec()?.len(), 1);
    store.delete(&ctx, store.get(&ctx, "a").await?).await?;
    assert_eq!(changes.try_next().await?.unwrap().object().unwrap().spec.text, "two");
    assert!(matches!(changes.next().await, Some(Ok(Event::Deleted(_)))));
    Ok(())
}

async fn a_wrapped_store() -> Checked {
    /// Each user sees the notes whose text is that user's name.
    struct Own(Stored<Note>);
    impl Store<Note> for Own {
        async fn list(&self, ctx: &Context, options: &ListOptions) -> Result<List<Note>> {
            let user = ctx.user().name.clone();
            Ok(self.0.list(ctx, options).await?.filter(move |note| note.spec.text == user))
        }

        async fn create(&self, ctx: &Context, note: Note) -> Result<Note> {
            self.0.create(ctx, note).await
        }
    }

    let builder: ServerBuilder = Server::builder().authorizer(Door);
    let without_a_cluster = builder.client();
    let own = Delegate::new(Arc::new(Own(builder.storage().store())));
    let server = TestServer::start(builder.resource(own)).await?;
    assert!(without_a_cluster.apiserver_version().await.is_err());
    assert!(server.kubeconfig(User::new("bob"))?.contains("https://127.0.0.1:"));

    let alice = Api::<Note>::namespaced(server.client_as(User::new("alice")).await?, "default");
    for (name, text) in [("a", "bob"), ("b", "alice"), ("c", "alice")] {
        alice.create(&Default::default(), &note(name, text)).await?;
    }
    let page = alice.list(&ListParams::default().limit(1)).await?;
    assert_eq!(page.items[0].name_any(), "b");
    let page = alice.list(&ListParams::default().limit(1).continue_token(&page.metadata.continue_.unwrap())).await?;
    assert_eq!(page.items[0].name_any(), "c");
    assert_eq!(code(alice.get("b").await), 405);
    assert_eq!(code(alice.delete("b", &Default::default()).await), 403);
    Ok(())
}

async fn settings_of_a_delegate() -> Checked {
    let serve =
        async |delegate: Delegate<Note, Vec<Note>>| TestServer::start(Server::builder().resource(delegate)).await;

    let server = serve(Delegate::new(Shelf::default())).await?;
    let created = api::<Note>(&server).replace("a", &Default::default(), &note("a", "")).await?;
    assert!(created.uid().is_some());
    assert_eq!(code(api::<Note>(&server).list(&ListParams::default().fields("mood=good")).await), 400);

    let delegate = Delegate::with_definition(Definition::of::<Note>()?, Shelf::default())
        .verbs([Verb::Get, Verb::List, Verb::Create, Verb::Update])
        .create_on_update(false)
        .store_owns_metadata()
        .field_selector("mood");
    let server = serve(delegate).await?;
    let notes = api::<Note>(&server);
    assert_eq!(code(notes.replace("a", &Default::default(), &note("a", "")).await), 404);
    assert!(notes.create(&Default::default(), &note("a", "")).await?.uid().is_none());
    assert_eq!(notes.list(&ListParams::default().fields("mood=good")).await?.items.len(), 1);
    assert_eq!(code(notes.delete("a", &Default::default()).await), 405);
    Ok(())
}

async fn conversion() -> Checked {
    let mut crd = Memo::crd();
    let mut loud = crd.spec.versions[0].clone();
    loud.name = "v2".into();
    loud.storage = false;
    crd.spec.versions.push(loud);
    let delegate = Storage::memory().delegate_with_definition::<Encoded>(Definition::from_crd(&crd)?);
    let delegate = delegate.convert(|mut memo, wanted| {
        let body = memo["spec"]["body"].as_str().unwrap_or_default();
        memo["spec"]["body"] = json!(if wanted.ends_with("/v2") { body.to_uppercase() } else { body.to_lowercase() });
        memo["apiVersion"] = json!(wanted);
        Ok(memo)
    });
    let server = TestServer::start(Server::builder().resource(delegate)).await?;
    api::<Memo>(&server).create(&Default::default(), &Memo::new("a", MemoSpec { body: "quiet".into() })).await?;

    let mut v2 = ApiResource::erase::<Memo>(&());
    v2.api_version = "released.example.com/v2".into();
    v2.version = "v2".into();
    let loud = Api::<DynamicObject>::namespaced_with(server.client(), "default", &v2);
    assert_eq!(loud.get("a").await?.data["spec"]["body"], "QUIET");
    Ok(())
}

/// Memos that are a view of another server's Notes.
async fn projections() -> Checked {
    let behind = TestServer::start(Server::builder().resource(Storage::memory().delegate::<Note>())).await?;
    let project =
        || Projection::new(behind.client(), |note: Note| Some(Memo::new("", MemoSpec { body: note.spec.text })));
    let _: Delegate<Memo> = project().delegate_with_definition(Definition::of::<Memo>()?);
    let projection = project()
        .labelled("memo")
        .create(|_ctx, memo| async move {
            let mut source = note(&memo.name_any(), &memo.spec.body);
            source.labels_mut().insert("memo".into(), "yes".into());
            Ok(source)
        })
        .update(|_ctx, memo, mut source| async move {
            source.spec.text = memo.spec.body;
            Ok(source)
        })
        .delete()
        .field_selector("longerThan", |value| {
            let length: usize = value.parse().map_err(|_| Error::bad_request("not a number"))?;
            Ok(move |memo: &Memo| memo.spec.body.len() > length)
        });
    let front = TestServer::start(Server::builder().resource(projection.delegate())).await?;
    let notes = api::<Note>(&behind);
    let memos = api::<Memo>(&front);

    notes.create(&Default::default(), &note("unlabelled", "a long text")).await?;
    memos.create(&Default::default(), &Memo::new("a", MemoSpec { body: "one".into() })).await?;
    memos.patch("a", &PatchParams::default(), &Patch::Merge(json!({"spec": {"body": "three"}}))).await?;
    assert_eq!(notes.get("a").await?.spec.text, "three");
    let long = ListParams::default().fields("longerThan=4");
    eventually("the memo is listed", async || memos.list(&long).await.is_ok_and(|list| list.items.len() == 1)).await;
    memos.delete("a", &Default::default()).await?;
    assert!(notes.get_opt("a").await?.is_none());
    Ok(())
}
