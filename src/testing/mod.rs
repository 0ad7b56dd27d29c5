//! For testing a [`Store`] with no cluster: a server in this process, and a check of the contracts.
//!
//! ```
//! use kube_delegate::{Storage, testing};
//! # #[derive(kube::CustomResource, Clone, Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
//! # #[kube(group = "demo.example.com", version = "v1", kind = "Note", namespaced)]
//! # struct NoteSpec { text: String }
//!
//! # #[tokio::main] async fn main() -> Result<(), testing::Violation> {
//! let store = Storage::memory().store::<Note>();
//! testing::check_store(store, Note::new("sample", NoteSpec { text: "hello".into() })).await?;
//! # Ok(()) }
//! ```

mod atomicity;
mod capabilities;
mod contracts;
mod controllers;
mod lag;
mod paging;
mod server;
mod subject;
mod users;

use std::{fmt, time::Duration};

use kube::CustomResourceExt;
pub use server::TestServer;

use crate::{Capability, Delegate, IntoList, Object, Store};

/// Serves `store` and checks, as a client, every contract that applies to the verbs that it has.
/// Each [`Capability`] that it declares is tested too.
///
/// `sample` is an object that the Store accepts. Copies of it are created under other names, in
/// the namespaces `conformance-a` and `conformance-b`, have their labels changed, and are deleted again.
/// The Store may choose other names.
///
/// The client is an administrator, and at times one of Kubernetes' controllers, from which nothing may be hidden.
/// Two ordinary users then try each other's objects. One watch is left unread through up to 5,000 updates.
pub async fn check_store<T, TList>(store: impl Store<T, TList>, sample: T) -> Result<(), Violation>
where
    T: Object + CustomResourceExt,
    TList: IntoList<T>,
{
    check_delegate(Delegate::new(store), sample).await
}

/// As [`check_store`], for a Store with its hooks and settings, or with a definition of its own.
pub async fn check_delegate<T: Object, TList: IntoList<T>>(
    delegate: Delegate<T, TList>,
    sample: T,
) -> Result<(), Violation> {
    contracts::check(delegate, &sample, None).await
}

/// As [`check_store`], for a Store whose data others write to as well, such as other replicas. It
/// must then check preconditions itself, and atomically. It needs `get`, `create`, `update` and `delete`.
pub async fn check_shared_store<T, TList>(
    store: impl Store<T, TList>,
    sample: T,
) -> Result<(), Violation>
where
    T: Object + CustomResourceExt,
    TList: IntoList<T>,
{
    contracts::check(Delegate::new(store), &sample, Some(Capability::Atomic)).await
}

/// The first contract that a Store was seen to break. `Debug` prints the message, so a test can return it.
pub struct Violation(String);

impl Violation {
    fn unless(holds: bool, contract: &str, seen: impl fmt::Debug) -> Result<(), Self> {
        if holds {
            Ok(())
        } else {
            Err(Self(format!("{contract}, but saw {seen:?}")))
        }
    }

    /// For a step that must succeed.
    fn during<E: fmt::Display>(step: &str) -> impl FnOnce(E) -> Self {
        move |error| Self(format!("{step} failed: {error}"))
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Debug for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Violation {}

/// How long an event may take to arrive. Only a Store that loses one waits this long.
const PATIENCE: Duration = Duration::from_secs(10);
const NAMESPACES: [&str; 2] = ["conformance-a", "conformance-b"];

/// A name that nothing in the Store has yet.
fn fresh_name() -> String {
    format!("conformance-{:08x}", fastrand::u32(..))
}
