//! What a hand-written Store can declare, wrap and wait for.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use futures::{StreamExt, stream};
use kube::ResourceExt;
use kube_delegate::{
    Capability, Context, Delegate, List, ListOptions, Result, Server, Storage, Store, Watch,
    WatchOptions,
    testing::{TestServer, check_store},
};
use serde_json::json;

use crate::{
    fixtures::{NOTES, Naive, Note, NoteSpec, Running, names, next, note},
    support::scratch,
};

/// Forwards to another Store, counts its reads, and declares what it is told to.
struct Declares<S> {
    inner: S,
    capabilities: Vec<Capability>,
    reads: Arc<AtomicUsize>,
}

fn declares<S>(inner: S, capabilities: &[Capability]) -> Declares<S> {
    Declares {
        inner,
        capabilities: capabilities.into(),
        reads: Arc::default(),
    }
}

impl<S: Store<Note, L>, L> Store<Note, L> for Declares<S> {
    async fn get(&self, ctx: &Context, name: &str) -> Result<Note> {
        self.reads.fetch_add(1, SeqCst);
        self.inner.get(ctx, name).await
    }

    async fn list(&self, ctx: &Context, options: &ListOptions) -> Result<L> {
        self.reads.fetch_add(1, SeqCst);
        self.inner.list(ctx, options).await
    }

    async fn create(&self, ctx: &Context, note: Note) -> Result<Note> {
        self.inner.create(ctx, note).await
    }

    async fn update(&self, ctx: &Context, note: Note) -> Result<Note> {
        self.inner.update(ctx, note).await
    }

    async fn delete(&self, ctx: &Context, note: Note) -> Result<Note> {
        self.inner.delete(ctx, note).await
    }

    async fn watch(&self, ctx: &Context, options: &WatchOptions) -> Result<Watch<Note>> {
        self.inner.watch(ctx, options).await
    }

    fn capabilities(&self) -> &[Capability] {
        &self.capabilities
    }
}

/// It stores a note and announces it in two steps, and a delete only marks it.
#[derive(Default)]
struct TwoSteps(Naive);

impl Store<Note, Vec<Note>> for TwoSteps {
    async fn get(&self, ctx: &Context, name: &str) -> Result<Note> {
        self.0.get(ctx, name).await
    }

    async fn create(&self, ctx: &Context, note: Note) -> Result<Note> {
        self.0
            .notes
            .lock()
            .unwrap()
            .insert((note.namespace(), note.name_any()), note.clone());
        self.0.create(ctx, note).await
    }

    async fn delete(&self, _: &Context, note: Note) -> Result<Note> {
        Ok(note)
    }

    async fn watch(&self, ctx: &Context, options: &WatchOptions) -> Result<Watch<Note>> {
        self.0.watch(ctx, options).await
    }
}

fn sample() -> Note {
    Note::new("sample", NoteSpec::default())
}

#[tokio::test]
async fn the_kit_catches_each_guarantee_that_is_declared_and_not_given() {
    for (capability, contract) in [
        (Capability::Atomic, "must get already_exists"),
        (Capability::Versioned, "must carry a decimal"),
    ] {
        let violation = check_store(declares(Naive::default(), &[capability]), sample())
            .await
            .unwrap_err();
        assert!(violation.to_string().contains(contract), "{violation}");
    }
    let violation = check_store(
        declares(TwoSteps::default(), &[Capability::DeletesAtOnce]),
        sample(),
    )
    .await;
    assert!(violation.unwrap_err().to_string().contains("must be gone"));
}

#[tokio::test]
async fn the_kit_catches_a_write_that_can_be_dropped_halfway() {
    struct ClaimsTooMuch(TwoSteps);
    impl Store<Note, Vec<Note>> for ClaimsTooMuch {
        async fn get(&self, ctx: &Context, name: &str) -> Result<Note> {
            self.0.get(ctx, name).await
        }
        async fn create(&self, ctx: &Context, note: Note) -> Result<Note> {
            self.0.create(ctx, note).await
        }
        async fn watch(&self, ctx: &Context, options: &WatchOptions) -> Result<Watch<Note>> {
            self.0.watch(ctx, options).await
        }
        fn capabilities(&self) -> &[Capability] {
            &[Capability::CancelSafe]
        }
    }
    let violation = check_store(ClaimsTooMuch(TwoSteps::default()), sample())
        .await
        .unwrap_err();
    assert!(
        violation.to_string().contains("everywhere or nowhere"),
        "{violation}"
    );
}

#[test]
fn a_store_gets_the_short_cuts_that_it_declares() {
    let reads_for = |capabilities: &[Capability]| {
        let store = declares(Storage::memory().store::<Note>(), capabilities);
        let reads = store.reads.clone();
        let Running { admin, .. } = &Running::of(Delegate::new(store));
        let created = admin.post(NOTES, &note("a", json!({}))).ok();
        let to_create = reads.swap(0, SeqCst);
        let resume = format!(
            "{NOTES}?watch=true&resourceVersion={}",
            created["metadata"]["resourceVersion"].as_str().unwrap()
        );
        let watches = [admin.watch(&resume), admin.watch(&resume)];
        let to_resume_twice = reads.load(SeqCst);
        admin.post(NOTES, &note("b", json!({}))).ok();
        for mut events in watches {
            assert_eq!(next(&mut events, 1), ["ADDED b"]);
        }
        [to_create, to_resume_twice]
    };
    // Undeclared, it takes one list to learn that the Store keeps versions.
    assert_eq!(reads_for(&[]), [1, 1]);
    assert_eq!(
        reads_for(&[Capability::Atomic, Capability::Versioned]),
        [0, 0]
    );
}

#[tokio::test]
async fn a_wrapped_storage_is_opened_checked_and_closed() {
    let wrapping = |storage: &Storage| {
        Server::builder()
            .resource(Delegate::new(declares(storage.store::<Note>(), &[])).backed_by(storage))
    };
    let folder = scratch();
    let unopenable = Storage::sqlite(folder.write("not-a-database", "x".repeat(4096)));
    let error = TestServer::start(wrapping(&unopenable)).await.unwrap_err();
    assert!(error.to_string().contains("not-a-database"), "{error}");

    let storage = Storage::sqlite(folder.join("notes.db"));
    let server = TestServer::start(wrapping(&storage)).await.unwrap();
    assert!(folder.join("notes.db").exists());
    let readiness = async || {
        let request = http::Request::get("/readyz?verbose")
            .body(Vec::new())
            .unwrap();
        server.client().request_text(request).await
    };
    assert!(readiness().await.unwrap().contains("[+]storage ok"));
    storage.close().await;
    assert!(readiness().await.is_err());
}

/// Each of its notes has to be waited for.
struct Slow(usize);

impl Store<Note> for Slow {
    async fn list(&self, _: &Context, _: &ListOptions) -> Result<List<Note>> {
        let notes = stream::iter(0..self.0).then(|n| async move {
            if n % 500 == 0 {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
            let mut note = Note::new(
                &format!("note-{n:04}"),
                NoteSpec {
                    text: "x".repeat(100),
                    stars: None,
                },
            );
            note.metadata.namespace = Some("default".into());
            note.labels_mut()
                .insert("even".into(), (n % 2 == 0).to_string());
            Ok(note)
        });
        Ok(List::from_stream(notes).with_resource_version("7"))
    }

    async fn watch(&self, _: &Context, _: &WatchOptions) -> Result<Watch<Note>> {
        Ok(Watch::from_stream(stream::pending()))
    }
}

#[test]
fn a_list_can_be_a_stream() {
    let running = Running::of(Delegate::new(Slow(3000)));
    let listed = running
        .admin
        .get(&format!("{NOTES}?labelSelector=even"))
        .ok();
    assert_eq!(names(&listed).len(), 3000);
    let mut events = running
        .admin
        .watch(&format!("{NOTES}?watch=true&labelSelector=even%3Dfalse"));
    assert_eq!(next(&mut events, 2), ["ADDED note-0001", "ADDED note-0003"]);
}
