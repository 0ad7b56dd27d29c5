//! kube-rs's `watcher`, in both of its modes.

use std::sync::Arc;

use futures::{StreamExt, stream::BoxStream};
use kube::{
    Api, ResourceExt,
    runtime::watcher::{self, Config, Event, watcher},
};
use kube_delegate::{
    Context, Delegate, List, ListOptions, Result, Server, Storage, Store, Stored, Watch, WatchOptions,
    testing::TestServer,
};
use tokio::sync::Semaphore;

use crate::{
    fixtures::{Note, NoteSpec},
    support::PATIENCE,
};

/// The built-in storage, whose watches are held up for as long as the test keeps the gate.
struct Gated {
    notes: Stored<Note>,
    gate: Arc<Semaphore>,
}

impl Store<Note> for Gated {
    async fn list(&self, ctx: &Context, options: &ListOptions) -> Result<List<Note>> {
        self.notes.list(ctx, options).await
    }

    async fn watch(&self, ctx: &Context, options: &WatchOptions) -> Result<Watch<Note>> {
        let gate = self.gate.clone();
        let events = self.notes.watch(ctx, options).await?.then(move |event| {
            let gate = gate.clone();
            async move { gate.acquire().await.map(|_| event).unwrap() }
        });
        Ok(Watch::from_stream(events))
    }
}

async fn next(events: &mut BoxStream<'_, watcher::Result<Event<Note>>>) -> String {
    match tokio::time::timeout(PATIENCE, events.next()).await.unwrap().unwrap() {
        Ok(Event::Init) => "init".into(),
        Ok(Event::InitApply(note)) => format!("have {}", note.name_any()),
        Ok(Event::InitDone) => "done".into(),
        Ok(Event::Apply(note)) => format!("apply {}", note.name_any()),
        Ok(Event::Delete(note)) => format!("delete {}", note.name_any()),
        Err(watcher::Error::WatchError(status)) => format!("error {}", status.code),
        Err(error) => panic!("{error}"),
    }
}

async fn listed(events: &mut BoxStream<'_, watcher::Result<Event<Note>>>) -> Vec<String> {
    let mut seen = Vec::new();
    while seen.last().is_none_or(|last| last != "done") {
        seen.extend(Some(next(events).await).filter(|event| event != "init"));
    }
    seen
}

async fn follows_and_recovers(config: Config) {
    let (storage, gate) = (Storage::memory(), Arc::new(Semaphore::new(1)));
    let notes = storage.collection::<Note>().in_namespace("default");
    let create = async |name: &str, size| {
        notes.create(&Note::new(name, NoteSpec { text: "x".repeat(size), stars: None })).await.unwrap()
    };
    let delegate = Delegate::new(Gated { notes: storage.store(), gate: gate.clone() });
    let server = TestServer::start(Server::builder().resource(delegate)).await.unwrap();
    let (a, _) = (create("a", 1).await, create("b", 1).await);

    let mut events = watcher(Api::<Note>::all(server.client()), config).boxed();
    assert_eq!(listed(&mut events).await, ["have a", "have b", "done"]);
    create("c", 1).await;
    assert_eq!(next(&mut events).await, "apply c");

    // More history than is kept goes by while the watch cannot move.
    let held = gate.acquire().await.unwrap();
    for _ in 0..24 {
        notes.delete(&create("big", 2 << 20).await).await.unwrap();
    }
    notes.delete(&a).await.unwrap();
    drop(held);
    while next(&mut events).await != "error 410" {}
    assert_eq!(listed(&mut events).await, ["have b", "have c", "done"]);
    create("d", 1).await;
    assert_eq!(next(&mut events).await, "apply d");
}

#[tokio::test(flavor = "multi_thread")]
async fn list_then_watch() {
    follows_and_recovers(Config::default().page_size(1)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn streaming_lists() {
    follows_and_recovers(Config::default().streaming_lists()).await;
}
