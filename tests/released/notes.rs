//! The program's resources, and a Store written by hand.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use kube::{CustomResource, ResourceExt};
use kube_delegate::{
    Attributes, Authenticator, Authorizer, Context, Credentials, Decision, Error, ListOptions, Result, Store, User,
    Watch, WatchOptions,
    watch::{self, Event, Sender},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(group = "released.example.com", version = "v1", kind = "Note", namespaced, status = "NoteStatus")]
#[kube(scale(spec_replicas_path = ".spec.copies", status_replicas_path = ".status.copies"))]
pub(crate) struct NoteSpec {
    pub text: String,
    pub copies: i32,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub(crate) struct NoteStatus {
    pub copies: i32,
}

#[derive(CustomResource, Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[kube(group = "released.example.com", version = "v1", kind = "Memo", namespaced)]
pub(crate) struct MemoSpec {
    pub body: String,
}

pub(crate) fn note(name: &str, text: &str) -> Note {
    Note::new(name, NoteSpec { text: text.into(), copies: 1 })
}

/// Every verb over a map, with no versions and no selectors.
#[derive(Clone, Default)]
pub(crate) struct Shelf {
    notes: Arc<Mutex<BTreeMap<(String, String), Note>>>,
    watchers: Arc<Mutex<Vec<(Option<String>, Sender<Note>)>>>,
}

impl Shelf {
    fn announce(&self, ctx: &Context, event: Event<Note>) {
        for (namespace, sender) in self.watchers.lock().unwrap().iter() {
            if namespace.is_none() || namespace.as_deref() == ctx.namespace() {
                let _ = sender.try_send(event.clone());
            }
        }
    }
}

fn key(ctx: &Context, name: &str) -> (String, String) {
    (ctx.namespace().unwrap_or_default().into(), name.into())
}

impl Store<Note, Vec<Note>> for Shelf {
    async fn get(&self, ctx: &Context, name: &str) -> Result<Note> {
        self.notes.lock().unwrap().get(&key(ctx, name)).cloned().ok_or_else(Error::not_found)
    }

    async fn list(&self, ctx: &Context, _: &ListOptions) -> Result<Vec<Note>> {
        let in_scope = |note: &&Note| ctx.namespace().is_none() || ctx.namespace() == note.namespace().as_deref();
        Ok(self.notes.lock().unwrap().values().filter(in_scope).cloned().collect())
    }

    async fn create(&self, ctx: &Context, note: Note) -> Result<Note> {
        let mut notes = self.notes.lock().unwrap();
        if notes.contains_key(&key(ctx, &note.name_any())) {
            return Err(Error::already_exists());
        }
        notes.insert(key(ctx, &note.name_any()), note.clone());
        self.announce(ctx, Event::Added(note.clone()));
        Ok(note)
    }

    async fn update(&self, ctx: &Context, note: Note) -> Result<Note> {
        let mut notes = self.notes.lock().unwrap();
        let kept = notes.get_mut(&key(ctx, &note.name_any())).ok_or_else(Error::not_found)?;
        self.announce(ctx, Event::changed(std::mem::replace(kept, note.clone()), note.clone()));
        Ok(note)
    }

    async fn delete(&self, ctx: &Context, note: Note) -> Result<Note> {
        let mut notes = self.notes.lock().unwrap();
        let gone = notes.remove(&key(ctx, &note.name_any())).ok_or_else(Error::not_found)?;
        self.announce(ctx, Event::Deleted(gone.clone()));
        Ok(gone)
    }

    async fn watch(&self, ctx: &Context, _: &WatchOptions) -> Result<Watch<Note>> {
        let (sender, watch) = watch::channel(256);
        self.watchers.lock().unwrap().push((ctx.namespace().map(Into::into), sender));
        Ok(watch)
    }
}

/// Knows the bearer of `guest-token`, who may do anything but delete.
pub(crate) struct Door;

impl Authenticator for Door {
    async fn authenticate(&self, credentials: &Credentials<'_>) -> Result<Option<User>> {
        let name = credentials.header("x-guest").unwrap_or("guest");
        Ok((credentials.bearer_token() == Some("guest-token")).then(|| User::new(name)))
    }
}

impl Authorizer for Door {
    async fn authorize(&self, _: &User, attributes: &Attributes) -> Result<Decision> {
        Ok(if attributes.verb() == "delete" { Decision::deny("guests keep things") } else { Decision::allow() })
    }
}
