//! kube-rs's `watcher`, in both of its modes.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use futures::{StreamExt, stream::BoxStream};
use kube::{
    Api, ResourceExt,
    runtime::watcher::{self, Config, Event, watcher},
};
use kube_delegate::{
    Context, Delegate, Error, List, ListOptions, Result, Server, Storage, Store, Stored, Watch,
    WatchOptions, testing::TestServer,
};

use crate::{
    fixtures::{Note, NoteSpec},
    support::PATIENCE,
};

/// The built-in storage, whose watch can be made to expire at its next event.
struct Expiring {
    notes: Stored<Note>,
    expires: Arc<AtomicBool>,
}

impl Store<Note> for Expiring {
    async fn list(&self, ctx: &Context, options: &ListOptions) -> Result<List<Note>> {
        self.notes.list(ctx, options).await
    }

    async fn watch(&self, ctx: &Context, options: &WatchOptions) -> Result<Watch<Note>> {
        let expires = self.expires.clone();
        let events = self.notes.watch(ctx, options).await?;
        let events = StreamExt::map(events, move |event| {
            if expires.swap(false, SeqCst) {
                Err(Error::expired("too old resource version"))
            } else {
                event
            }
        });
        Ok(Watch::from_stream(events))
    }
}

async fn next(events: &mut BoxStream<'_, watcher::Result<Event<Note>>>) -> String {
    match tokio::time::timeout(PATIENCE, events.next())
        .await
        .unwrap()
        .unwrap()
    {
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
    let storage = Storage::memory();
    let expires = Arc::new(AtomicBool::new(false));
    let notes = storage.collection::<Note>().in_namespace("default");
    let create = async |name: &str| {
        notes
            .create(&Note::new(
                name,
                NoteSpec {
                    text: "x".into(),
                    stars: None,
                },
            ))
            .await
            .unwrap()
    };
    let delegate = Delegate::new(Expiring {
        notes: storage.store(),
        expires: expires.clone(),
    });
    let server = TestServer::start(Server::builder().resource(delegate))
        .await
        .unwrap();
    let (a, _) = (create("a").await, create("b").await);

    let mut events = watcher(Api::<Note>::all(server.client()), config).boxed();
    assert_eq!(listed(&mut events).await, ["have a", "have b", "done"]);
    create("c").await;
    assert_eq!(next(&mut events).await, "apply c");

    expires.store(true, SeqCst);
    notes.delete(&a).await.unwrap();
    assert_eq!(next(&mut events).await, "error 410");
    assert_eq!(listed(&mut events).await, ["have b", "have c", "done"]);
    create("d").await;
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
