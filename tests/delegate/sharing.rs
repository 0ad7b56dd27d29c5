//! What a read of a typed Store costs: how often an object is encoded, and how long its copies live.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use kube::ResourceExt;
use kube_delegate::{
    testing::check_delegate,
    watch::{Event, Sender},
    *,
};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::json;

use crate::fixtures::{NOTES, Note, NoteSpec, Running, names, next, note};

/// A namespace and a name.
type Key = (Option<String>, String);

#[derive(Default)]
struct Shared {
    notes: Mutex<BTreeMap<Key, Arc<Note>>>,
    watchers: Mutex<Vec<Sender<Arc<Note>>>>,
}

impl Shared {
    fn change(
        &self,
        note: Arc<Note>,
        event: fn(Arc<Note>) -> Event<Arc<Note>>,
    ) -> Result<Arc<Note>> {
        let key = (note.namespace(), note.name_any());
        let mut notes = self.notes.lock().unwrap();
        let event = event(note.clone());
        match event {
            Event::Deleted(_) => notes.remove(&key),
            _ => notes.insert(key, note.clone()),
        };
        self.watchers
            .lock()
            .unwrap()
            .retain(|watcher| watcher.try_send(event.clone()).is_ok());
        Ok(note)
    }
}

impl Store<Arc<Note>> for Shared {
    async fn get(&self, ctx: &Context, name: &str) -> Result<Arc<Note>> {
        let key = (ctx.namespace().map(Into::into), name.into());
        self.notes
            .lock()
            .unwrap()
            .get(&key)
            .cloned()
            .ok_or_else(Error::not_found)
    }

    async fn list(&self, _: &Context, _: &ListOptions) -> Result<List<Arc<Note>>> {
        Ok(self.notes.lock().unwrap().values().cloned().collect())
    }

    async fn create(&self, _: &Context, note: Arc<Note>) -> Result<Arc<Note>> {
        self.change(note, Event::Added)
    }

    async fn update(&self, _: &Context, note: Arc<Note>) -> Result<Arc<Note>> {
        self.change(note, Event::Modified)
    }

    async fn delete(&self, _: &Context, note: Arc<Note>) -> Result<Arc<Note>> {
        self.change(note, Event::Deleted)
    }

    async fn watch(&self, _: &Context, _: &WatchOptions) -> Result<Watch<Arc<Note>>> {
        let (sender, watch) = watch::channel(256);
        self.watchers.lock().unwrap().push(sender);
        Ok(watch)
    }
}

#[tokio::test]
async fn a_store_of_arcs_keeps_every_contract() {
    check_delegate(
        Delegate::shared(Shared::default()),
        Note::new("sample", NoteSpec::default()),
    )
    .await
    .unwrap();
}

#[test]
fn an_object_that_the_store_edits_is_served_anew() {
    let store = Arc::new(Shared::default());
    let running = Running::of(Delegate::shared(store.clone()));
    let before = running.admin.post(NOTES, &note("a", json!({}))).ok();
    let path = format!("{NOTES}/a");
    assert_eq!(running.admin.get(&path).ok(), before);

    for note in store.notes.lock().unwrap().values_mut() {
        Arc::make_mut(note).spec.text = "edited".into();
    }
    let after = running.admin.get(&path).ok();
    assert_eq!(after["spec"]["text"], "edited");
    assert_ne!(
        after["metadata"]["resourceVersion"],
        before["metadata"]["resourceVersion"]
    );
    assert_eq!(running.admin.get(NOTES).ok()["items"], json!([after]));
}

/// Counts how often it is encoded. Its copies can be counted too, as the holders of that counter.
#[derive(Clone, Deserialize)]
#[serde(from = "Note")]
struct Counted(Note, Arc<AtomicUsize>);

impl From<Note> for Counted {
    fn from(note: Note) -> Self {
        Self(note, Arc::default())
    }
}

impl Serialize for Counted {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.1.fetch_add(1, SeqCst);
        self.0.serialize(serializer)
    }
}

/// More than a connection buffers.
const COUNT: usize = 500;

fn counted(counter: &Arc<AtomicUsize>) -> impl Iterator<Item = Counted> {
    (0..COUNT).map(|n| {
        let mut note = Note::new(
            &format!("note-{n:03}"),
            NoteSpec {
                text: "-".repeat(20_000),
                stars: None,
            },
        );
        note.metadata.namespace = Some("default".into());
        note.metadata.resource_version = Some("1".into());
        Counted(note, counter.clone())
    })
}

struct Fixed<T>(Vec<T>);

impl<T: Object + Clone> Store<T> for Fixed<T> {
    async fn list(&self, _: &Context, _: &ListOptions) -> Result<List<T>> {
        Ok(List::new(self.0.clone()).with_resource_version("1"))
    }

    async fn watch(&self, _: &Context, _: &WatchOptions) -> Result<Watch<T>> {
        Ok(Watch::from_stream(futures::stream::iter([Ok(
            Event::Modified(self.0[0].clone()),
        )])))
    }
}

#[test]
fn every_reader_of_a_shared_object_gets_the_one_encoding() {
    let encodings = Arc::default();
    let store = Fixed(counted(&encodings).map(Arc::new).collect());
    let running = Running::of(Delegate::shared_with_definition(
        Definition::of::<Note>().unwrap(),
        store,
    ));
    let as_table = running
        .admin
        .with_header("accept", "application/json;as=Table;v=v1;g=meta.k8s.io");
    for _ in 0..2 {
        assert_eq!(names(&running.admin.get(NOTES).ok()).len(), COUNT);
        assert_eq!(as_table.get(NOTES).ok()["rows"][1]["cells"][0], "note-001");
        let mut events = running
            .admin
            .watch(&format!("{NOTES}?watch=true&resourceVersion=1"));
        assert_eq!(next(&mut events, 1), ["MODIFIED note-000"]);
    }
    assert_eq!(encodings.load(SeqCst), COUNT);
}

#[test]
fn a_client_that_does_not_read_holds_no_structs() {
    let holders = Arc::default();
    let store = Fixed(counted(&holders).collect());
    let running = Running::of(Delegate::with_definition(
        Definition::of::<Note>().unwrap(),
        store,
    ));
    let at_rest = Arc::strong_count(&holders);
    let list = || {
        running
            .runtime
            .block_on(
                running
                    .admin
                    .open("GET", NOTES, "", <_>::default())
                    .unwrap(),
            )
            .unwrap()
    };
    let unread = [list(), list(), list()];
    assert!(unread.iter().all(|response| response.status() == 200));
    assert_eq!(Arc::strong_count(&holders), at_rest);
}
