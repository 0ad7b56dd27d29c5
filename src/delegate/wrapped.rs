//! Finds the built-in storage inside a hand-written Store.
//!
//! A Store does not have to say what it wraps, and nothing can look inside it. So every
//! [`Stored`](super::Stored) and [`Collection`](super::Collection) is noted when it is made, and a
//! new Delegate takes those that its own task made before it.

use std::{
    sync::{Arc, Weak},
    thread::{self, ThreadId},
};

use kube::CustomResourceExt;
use parking_lot::Mutex;

use crate::{api::definition::Definition, base::error::ServerError, storage::Storage};

/// The handles that are alive, and that no Delegate has taken.
static UNTAKEN: Mutex<Vec<Weak<Wrapped>>> = Mutex::new(Vec::new());

/// One resource of a storage, which a program holds a handle to.
pub(crate) struct Wrapped {
    pub storage: Storage,
    pub name: &'static str,
    pub definition: fn() -> Result<Definition, ServerError>,
    handle: Handle,
    maker: Maker,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Handle {
    /// It is of no use but in a Store.
    Stored,
    /// Hooks, actions and tasks have these too.
    Collection,
}

/// Keeps apart the servers that one process builds at the same time, as its tests do.
#[derive(PartialEq)]
enum Maker {
    Task(tokio::task::Id),
    Thread(ThreadId),
}

impl Maker {
    fn current() -> Self {
        tokio::task::try_id().map_or_else(|| Self::Thread(thread::current().id()), Self::Task)
    }
}

impl Wrapped {
    /// The note lasts for as long as the handle keeps what this returns.
    pub(super) fn note<T: CustomResourceExt>(storage: &Storage, handle: Handle) -> Arc<Self> {
        let wrapped = Arc::new(Self {
            storage: storage.clone(),
            name: T::crd_name(),
            definition: Definition::of::<T>,
            handle,
            maker: Maker::current(),
        });
        let mut untaken = UNTAKEN.lock();
        untaken.retain(|other| other.strong_count() > 0);
        untaken.push(Arc::downgrade(&wrapped));
        wrapped
    }

    /// What the Store of `resource` wraps: handles to that resource, and every `Stored` that no other Store has.
    pub(super) fn take_for(resource: &str) -> Vec<Arc<Self>> {
        let maker = Maker::current();
        let mut taken = Vec::new();
        UNTAKEN.lock().retain(|note| {
            let Some(wrapped) = note.upgrade() else { return false };
            let is_ours = wrapped.maker == maker && (wrapped.name == resource || wrapped.handle == Handle::Stored);
            taken.extend(is_ours.then_some(wrapped));
            !is_ours
        });
        taken
    }
}
