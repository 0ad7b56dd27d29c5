//! Mistakes that a Store's author makes easily. The Delegate absorbs them, or else the conformance kit catches them.

use std::sync::atomic::{AtomicU64, Ordering};

use futures::StreamExt;
use kube::{
    Api, ResourceExt,
    runtime::watcher::{self, Config, watcher},
};
use kube_delegate::{
    Context, Delegate, Error, List, ListOptions, Result, Server, Storage, Store, Stored, Watch,
    WatchOptions,
    testing::{TestServer, check_delegate, check_shared_store, check_store},
};
use serde_json::{Value, json};

use crate::fixtures::{NOTES, Naive, Note, NoteSpec, Running, names, next, note};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Quirk {
    /// Each compares the caller with the owner, who is `admin`.
    HidesInGet,
    HidesInList,
    HidesInWatch,
    RefusesOthersUpdates,
    /// As those, but not from whoever may see everything.
    HidesSafely,
    /// Its watch does not know the versions of its pages.
    ForgetsPageVersions,
    /// Each page has the version of the moment.
    PagesThroughLiveData,
    /// It reports its own writer as every field's manager.
    RenamesManagers,
    /// Its versions are hashes, written as decimals.
    HashesVersions,
    NamesObjects,
    RefusesNames,
    NamesByContent,
}

/// The built-in storage, with one thing done in its own way.
struct Quirky(Quirk, Stored<Note>);

fn quirky(quirk: Quirk) -> Quirky {
    Quirky(quirk, Storage::memory().store())
}

impl Quirky {
    async fn hides(&self, ctx: &Context, here: Quirk) -> Result<bool> {
        let is_stranger = ctx.user().name != "admin";
        Ok(is_stranger
            && (self.0 == here
                || self.0 == Quirk::HidesSafely && !ctx.may_see_everything().await?))
    }

    fn shown(&self, mut note: Note) -> Note {
        if self.0 == Quirk::RenamesManagers {
            note.managed_fields_mut()
                .iter_mut()
                .for_each(|entry| entry.manager = Some("backend".into()));
        }
        self.scrambled(note)
    }

    /// Doing this twice undoes it.
    fn scrambled(&self, mut note: Note) -> Note {
        if self.0 == Quirk::HashesVersions {
            let version: u64 = note.resource_version().unwrap().parse().unwrap();
            note.metadata.resource_version = Some((version ^ 0xFFFF).to_string());
        }
        note
    }
}

impl Store<Note> for Quirky {
    async fn get(&self, ctx: &Context, name: &str) -> Result<Note> {
        if self.hides(ctx, Quirk::HidesInGet).await? {
            return Err(Error::not_found());
        }
        Ok(self.shown(self.1.get(ctx, name).await?))
    }

    async fn list(&self, ctx: &Context, options: &ListOptions) -> Result<List<Note>> {
        if matches!(
            self.0,
            Quirk::ForgetsPageVersions | Quirk::PagesThroughLiveData
        ) {
            let all = self.1.list(ctx, &ListOptions::default()).await?;
            let is_forgotten = self.0 == Quirk::ForgetsPageVersions && options.limit().is_some();
            let version = if is_forgotten {
                "page"
            } else {
                all.resource_version().unwrap()
            }
            .to_owned();
            return Ok(page_of(all.try_collect().await?, options).with_resource_version(version));
        }
        let hides = self.hides(ctx, Quirk::HidesInList).await?;
        Ok(self.1.list(ctx, options).await?.filter(move |_| !hides))
    }

    async fn create(&self, ctx: &Context, mut note: Note) -> Result<Note> {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let is_named = note.metadata.name.is_some() && note.metadata.generate_name.is_none();
        match self.0 {
            Quirk::RefusesNames if is_named => {
                return Err(Error::invalid("metadata.name", "is chosen by the server"));
            }
            Quirk::NamesObjects => {
                note.metadata.name = Some(format!("n{}", NEXT.fetch_add(1, Ordering::Relaxed)))
            }
            Quirk::NamesByContent => {
                note.metadata.name = Some(format!("of-{}", note.spec.text.len()))
            }
            _ => {}
        }
        Ok(self.shown(self.1.create(ctx, note).await?))
    }

    async fn update(&self, ctx: &Context, note: Note) -> Result<Note> {
        if self.hides(ctx, Quirk::RefusesOthersUpdates).await? {
            return Err(Error::forbidden("it is not yours"));
        }
        Ok(self.shown(self.1.update(ctx, self.scrambled(note)).await?))
    }

    async fn delete(&self, ctx: &Context, note: Note) -> Result<Note> {
        self.1.delete(ctx, self.scrambled(note)).await
    }

    async fn watch(&self, ctx: &Context, options: &WatchOptions) -> Result<Watch<Note>> {
        if options.resource_version() == Some("page") {
            return Err(Error::expired("no such version"));
        }
        if self.hides(ctx, Quirk::HidesInWatch).await? {
            return Ok(Watch::from_stream(futures::stream::empty()));
        }
        self.1.watch(ctx, options).await
    }
}

/// The token is the last key sent.
fn page_of(mut notes: Vec<Note>, options: &ListOptions) -> List<Note> {
    let key = |note: &Note| format!("{}.{}", note.namespace().unwrap(), note.name_any());
    notes.retain(|note| Some(key(note).as_str()) > options.continue_token());
    notes.sort_by_key(key);
    match options.limit().filter(|limit| *limit < notes.len()) {
        Some(limit) => {
            List::new(notes[..limit].to_vec()).with_continue_token(key(&notes[limit - 1]))
        }
        None => List::new(notes),
    }
}

fn sample() -> Note {
    Note::new("sample", NoteSpec::default())
}

#[tokio::test]
async fn the_kit_fails_a_store_with_a_mistake() {
    let traps = [
        (Quirk::HidesInGet, "or it deletes what the object owns"),
        (Quirk::HidesInList, "or the object outlives its namespace"),
        (
            Quirk::HidesInWatch,
            "the garbage collector must be told of every object",
        ),
        (
            Quirk::RefusesOthersUpdates,
            "the garbage collector's patch failed",
        ),
        (Quirk::ForgetsPageVersions, "controllers list for ever"),
        (Quirk::PagesThroughLiveData, "misses a change between pages"),
        (
            Quirk::RenamesManagers,
            "must keep managedFields as they are",
        ),
        (Quirk::HashesVersions, "decimals must increase"),
    ];
    let checks = traps.map(async |(quirk, contract)| {
        let violation = check_store(quirky(quirk), sample())
            .await
            .expect_err(contract);
        assert!(
            violation.to_string().contains(contract),
            "{quirk:?}: {violation}"
        );
    });
    futures::future::join_all(checks).await;
}

#[tokio::test]
async fn the_kit_passes_a_store_that_is_only_unusual() {
    for quirk in [
        Quirk::HidesSafely,
        Quirk::NamesObjects,
        Quirk::RefusesNames,
        Quirk::NamesByContent,
    ] {
        check_store(quirky(quirk), sample())
            .await
            .unwrap_or_else(|violation| panic!("{quirk:?}: {violation}"));
    }
    check_shared_store(quirky(Quirk::NamesObjects), sample())
        .await
        .unwrap();
    check_store(Table::default(), sample()).await.unwrap();
    check_delegate(
        Storage::memory()
            .delegate::<Note>()
            .visible_to(|_, _| false),
        sample(),
    )
    .await
    .unwrap();
}

/// Like most SQL tables, it pages, and has neither versions nor a place for managedFields.
#[derive(Default)]
struct Table(Naive);

fn row(mut note: Note) -> Note {
    note.metadata.managed_fields = None;
    note
}

impl Store<Note> for Table {
    async fn get(&self, ctx: &Context, name: &str) -> Result<Note> {
        self.0.get(ctx, name).await
    }

    async fn list(&self, ctx: &Context, options: &ListOptions) -> Result<List<Note>> {
        Ok(page_of(self.0.list(ctx, options).await?, options))
    }

    async fn create(&self, ctx: &Context, note: Note) -> Result<Note> {
        self.0.create(ctx, row(note)).await
    }

    async fn update(&self, ctx: &Context, note: Note) -> Result<Note> {
        self.0.update(ctx, row(note)).await
    }

    async fn delete(&self, ctx: &Context, note: Note) -> Result<Note> {
        self.0.delete(ctx, note).await
    }

    async fn watch(&self, ctx: &Context, options: &WatchOptions) -> Result<Watch<Note>> {
        self.0.watch(ctx, options).await
    }
}

fn watch_from(page: &Value) -> String {
    format!(
        "{NOTES}?watch=true&resourceVersion={}",
        page["metadata"]["resourceVersion"].as_str().unwrap()
    )
}

#[tokio::test(flavor = "multi_thread")]
async fn a_controller_lists_an_unversioned_table_once() {
    let server = TestServer::start(Server::builder().resource(Delegate::new(Table::default())))
        .await
        .unwrap();
    let notes = Api::<Note>::namespaced(server.client(), "default");
    let create = async |name| {
        notes
            .create(&Default::default(), &Note::new(name, NoteSpec::default()))
            .await
            .unwrap()
    };
    for name in ["a", "b", "c", "d", "e"] {
        create(name).await;
    }
    // A change before the watch has begun would rightly expire it.
    let (answered, mut is_answered) = tokio::sync::watch::channel(false);
    let client = server.client();
    let observed = tower::service_fn(move |request: http::Request<kube::client::Body>| {
        let (client, answered) = (client.clone(), answered.clone());
        async move {
            let is_watch = request.uri().to_string().contains("watch=true");
            client
                .send(request)
                .await
                .inspect(|_| _ = answered.send(is_watch))
        }
    });
    let events = watcher(
        Api::<Note>::all(kube::Client::new(observed, "default")),
        Config::default().page_size(2),
    );
    // `Init`, five objects and `InitDone` come first.
    let following = tokio::spawn(async move { events.skip(7).boxed().next().await });
    is_answered.wait_for(|is_watch| *is_watch).await.unwrap();
    create("f").await;
    let event = following.await.unwrap().unwrap().unwrap();
    assert!(
        matches!(&event, watcher::Event::Apply(note) if note.name_any() == "f"),
        "{event:?}"
    );
}

#[test]
fn a_change_between_unversioned_pages_expires_the_watch_only_if_the_client_missed_it() {
    let Running { admin, .. } = &Running::of(Delegate::new(Table::default()));
    for name in ["a", "b", "c"] {
        admin.post(NOTES, &note(name, json!({}))).ok();
    }
    assert_eq!(
        names(
            &admin
                .get(&format!("{NOTES}?limit=2&resourceVersion=0"))
                .ok()
        ),
        ["a", "b", "c"]
    );
    let pages_around = |changed: &str| {
        let first = admin.get(&format!("{NOTES}?limit=2")).ok();
        admin
            .patch(
                &format!("{NOTES}/{changed}"),
                &json!({"spec": {"text": "changed"}}),
            )
            .ok();
        let last = admin.get(&format!(
            "{NOTES}?limit=2&continue={}",
            first["metadata"]["continue"].as_str().unwrap()
        ));
        [first, last.ok()].map(|page| admin.watch(&watch_from(&page)))
    };
    for mut watch in pages_around("a") {
        assert_eq!(watch.event()["object"]["code"], 410);
    }
    let [mut from_first, mut from_last] = pages_around("c");
    assert_eq!(from_first.event()["object"]["code"], 410);
    admin.delete(&format!("{NOTES}/b")).ok();
    assert_eq!(next(&mut from_last, 1), ["DELETED b"]);
}

#[test]
fn a_second_apply_needs_no_managed_fields_and_versions_are_not_decimals() {
    let Running { admin, .. } = &Running::of(Delegate::new(Table::default()));
    for (tier, code) in [("tin", 201), ("gold", 200)] {
        let applied = admin.apply(
            &format!("{NOTES}/a?fieldManager=kubectl"),
            &note("a", json!({"tier": tier})),
        );
        assert_eq!(applied.code, code);
        assert_eq!(applied.json()["metadata"]["labels"]["tier"], tier);
        assert!(
            applied.json()["metadata"]["resourceVersion"]
                .as_str()
                .unwrap()
                .starts_with("h-")
        );
    }
}

#[test]
fn an_object_on_a_later_page_is_found_without_get() {
    /// It ignores the selector, and pages unasked.
    struct Pages(Stored<Note>);
    impl Store<Note> for Pages {
        async fn list(&self, ctx: &Context, options: &ListOptions) -> Result<List<Note>> {
            let all = self
                .0
                .list(ctx, &ListOptions::default())
                .await?
                .try_collect()
                .await?;
            Ok(page_of(
                all,
                &options
                    .clone()
                    .with_page(1, options.continue_token().map(Into::into)),
            ))
        }
        async fn create(&self, ctx: &Context, note: Note) -> Result<Note> {
            self.0.create(ctx, note).await
        }
        async fn delete(&self, ctx: &Context, note: Note) -> Result<Note> {
            self.0.delete(ctx, note).await
        }
    }
    let Running { admin, .. } = &Running::of(Delegate::new(Pages(Storage::memory().store())));
    for name in ["a", "b"] {
        admin.post(NOTES, &note(name, json!({}))).ok();
    }
    let path = format!("{NOTES}/b");
    assert_eq!(
        [admin.delete(&path).code, admin.delete(&path).code],
        [200, 404]
    );
}

#[test]
fn apply_creates_unless_a_store_of_your_own_says_not_to() {
    let storage = Storage::memory;
    let delegates = [
        (Delegate::new(Table::default()), 201),
        (Delegate::new(Table::default()).create_on_update(false), 404),
        (
            Delegate::new(Table::default())
                .create_on_apply(true)
                .create_on_update(false),
            201,
        ),
        (storage().delegate::<Note>(), 201),
        (storage().delegate::<Note>().create_on_update(false), 201),
        (storage().delegate::<Note>().create_on_apply(false), 404),
        (
            Delegate::new(quirky(Quirk::HidesSafely))
                .create_on_update(false)
                .backed_by(&storage()),
            201,
        ),
    ];
    for (n, (delegate, code)) in delegates.into_iter().enumerate() {
        let running = Running::of(delegate);
        assert_eq!(
            running
                .admin
                .apply(&format!("{NOTES}/a?fieldManager=m"), &note("a", json!({})))
                .code,
            code,
            "{n}"
        );
    }
}
