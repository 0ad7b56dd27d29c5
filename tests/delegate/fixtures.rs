//! A kind, the simplest Store of it that could be written, and a server in this process.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use kube::{CustomResource, ResourceExt};
use kube_delegate::{
    Context, Delegate, Error, IntoList, ListOptions, Object, Result, Server, ServerBuilder, Store,
    User, Watch, WatchOptions,
    testing::TestServer,
    watch::{self, Event, Sender},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::support::{Client, Events};

pub(crate) const NOTES: &str = "/apis/test.example.com/v1/namespaces/default/notes";

#[derive(CustomResource, Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "test.example.com",
    version = "v1",
    kind = "Note",
    namespaced,
    status = "NoteStatus"
)]
#[kube(selectable = ".spec.text")]
pub(crate) struct NoteSpec {
    pub text: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stars: Option<u8>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub(crate) struct NoteStatus {
    pub author: String,
}

pub(crate) fn note(name: &str, labels: Value) -> Value {
    json!({"apiVersion": "test.example.com/v1", "kind": "Note", "metadata": {"name": name, "labels": labels}, "spec": {"text": "hello"}})
}

pub(crate) fn names(list: &Value) -> Vec<&str> {
    list["items"]
        .as_array()
        .unwrap()
        .iter()
        .map(|item| item["metadata"]["name"].as_str().unwrap())
        .collect()
}

/// The next events, as `TYPE name`.
pub(crate) fn next(events: &mut Events, count: usize) -> Vec<String> {
    let describe = |event: Value| {
        format!(
            "{} {}",
            event["type"].as_str().unwrap(),
            event["object"]["metadata"]["name"]
                .as_str()
                .unwrap_or_default()
        )
    };
    events.take(count).map(describe).collect()
}

/// It keeps no versions, checks nothing, ignores every option, and lists every namespace at once.
#[derive(Default)]
pub(crate) struct Naive {
    pub notes: Mutex<HashMap<(Option<String>, String), Note>>,
    pub watchers: Mutex<Vec<Sender<Note>>>,
}

impl Naive {
    async fn put(&self, note: Note, event: fn(Note) -> Event<Note>) -> Result<Note> {
        // Gives a rival every chance to slip in between the Delegate's read and this write.
        tokio::task::yield_now().await;
        self.notes
            .lock()
            .unwrap()
            .insert((note.namespace(), note.name_any()), note.clone());
        Ok(self.announce(note, event))
    }

    fn announce(&self, note: Note, event: fn(Note) -> Event<Note>) -> Note {
        self.watchers
            .lock()
            .unwrap()
            .retain(|watcher| watcher.try_send(event(note.clone())).is_ok());
        note
    }
}

impl Store<Note, Vec<Note>> for Naive {
    async fn get(&self, ctx: &Context, name: &str) -> Result<Note> {
        self.notes
            .lock()
            .unwrap()
            .get(&(ctx.namespace().map(Into::into), name.into()))
            .cloned()
            .ok_or_else(Error::not_found)
    }

    async fn list(&self, _: &Context, _: &ListOptions) -> Result<Vec<Note>> {
        Ok(self.notes.lock().unwrap().values().cloned().collect())
    }

    async fn create(&self, _: &Context, note: Note) -> Result<Note> {
        self.put(note, Event::Added).await
    }

    async fn update(&self, _: &Context, note: Note) -> Result<Note> {
        self.put(note, Event::Modified).await
    }

    async fn delete(&self, _: &Context, note: Note) -> Result<Note> {
        self.notes
            .lock()
            .unwrap()
            .remove(&(note.namespace(), note.name_any()));
        Ok(self.announce(note, Event::Deleted))
    }

    async fn watch(&self, _: &Context, _: &WatchOptions) -> Result<Watch<Note>> {
        let (sender, watch) = watch::channel(256);
        self.watchers.lock().unwrap().push(sender);
        Ok(watch)
    }
}

pub(crate) fn naive() -> (Arc<Naive>, Running) {
    let store = Arc::new(Naive::default());
    (store.clone(), Running::of(Delegate::new(store)))
}

pub(crate) struct Running {
    pub admin: Client,
    pub server: TestServer,
    pub runtime: Runtime,
}

impl Running {
    pub(crate) fn of<T: Object, TList: IntoList<T>>(delegate: Delegate<T, TList>) -> Self {
        Self::start(Server::builder().resource(delegate))
    }

    pub(crate) fn start(builder: ServerBuilder) -> Self {
        Self::on(Runtime::new().unwrap(), builder)
    }

    pub(crate) fn on(runtime: Runtime, builder: ServerBuilder) -> Self {
        let server = runtime.block_on(TestServer::start(builder)).unwrap();
        Self {
            admin: client(&server, User::new("admin").with_group("system:masters")),
            server,
            runtime,
        }
    }

    pub(crate) fn client(&self, user: &str) -> Client {
        client(&self.server, User::new(user))
    }
}

fn client(server: &TestServer, user: User) -> Client {
    Client::of_kubeconfig(&server.kubeconfig(user).unwrap())
}
