//! The trait that holds the data, and what it is given and returns.

mod capability;
mod continue_token;
mod list;
mod options;
mod unreadable;
mod verbs;

use std::{marker::PhantomData, pin::Pin, sync::Arc, task};

pub use capability::Capability;
pub(crate) use continue_token::{ContinueToken, from_token, to_token};
pub(crate) use list::Items;
pub use list::{IntoList, List};
pub use options::{ListOptions, WatchOptions};
pub(crate) use unreadable::Unreadable;
pub use verbs::Verb;
pub(crate) use verbs::Verbs;

use crate::{
    api::{context::Context, watch::Watch},
    base::error::{Error, Result},
};

/// Holds the objects of one resource. Write an `async fn` for each verb that it has: discovery
/// lists those, and the rest get 405. `patch` follows from `get` and `update`, and
/// `deletecollection` from `list` and `delete`.
///
/// ```
/// use kube_delegate::{Context, Result, Store};
/// # #[derive(kube::CustomResource, Clone, Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
/// # #[kube(group = "demo.example.com", version = "v1", kind = "Greeting")]
/// # struct GreetingSpec { text: String }
///
/// struct Greeter;
///
/// impl Store<Greeting> for Greeter {
///     async fn get(&self, ctx: &Context, name: &str) -> Result<Greeting> {
///         Ok(Greeting::new(name, GreetingSpec { text: format!("hello, {}", ctx.user().name) }))
///     }
/// }
/// ```
///
/// # What the Delegate does for a Store
///
/// A Store holds data, and the [`Delegate`](crate::Delegate) knows Kubernetes. It:
///
/// - authenticates and authorizes before every call;
/// - prunes, defaults, validates and admits an object before a write method sees it;
/// - never passes a dry run to a write method;
/// - filters lists and watches again by namespace and selectors, so a Store may ignore them;
/// - checks the caller's uid and resourceVersion against `get`, lets one write to a name run at a
///   time, and refuses to create what `get` finds;
/// - builds a watch's initial events and its end-of-list bookmark from `list`;
/// - stamps uid, creation time, generation and a generated name, and runs finalizers, unless told
///   that [the Store owns its metadata](crate::Delegate::store_owns_metadata);
/// - passes resourceVersions and continue tokens through as they are, and keeps a Store's 409 and
///   410;
/// - makes up a resourceVersion from the content for an object or a list that has none, so that a
///   stale write still gets 409, and a watch that may have missed something gets 410;
/// - returns what `create` returned, caches nothing and logs no bodies;
/// - [creates on a PUT](crate::Delegate::create_on_update) of a missing object, if the Store can
///   create and the caller may;
/// - turns a panic into a 500.
///
/// [`testing::check_store`](crate::testing::check_store) tests a Store against the rest, which is
/// stated on each method.
///
/// # If it does not compile
///
/// `list` returns the trait's second parameter, which is [`List<T>`] unless you name another. To
/// return a `Vec`, implement `Store<Note, Vec<Note>>`, or else `collect` it into a `List`:
///
/// ```compile_fail,E0271
/// # use kube_delegate::{Context, Encoded as Note, ListOptions, Result, Store};
/// # struct Notes;
/// impl Store<Note> for Notes {
///     async fn list(&self, _: &Context, _: &ListOptions) -> Result<Vec<Note>> {
///         Ok(Vec::new())
///     }
/// }
/// ```
///
/// Each method's future must be `Send`, so let go of a `std` lock before an `await`:
///
/// ```compile_fail
/// # use kube_delegate::{Context, Encoded as Note, Result, Store};
/// struct Notes(std::sync::Mutex<Vec<Note>>);
///
/// impl Store<Note> for Notes {
///     async fn create(&self, _: &Context, note: Note) -> Result<Note> {
///         let mut notes = self.0.lock().unwrap();
///         tokio::task::yield_now().await;
///         notes.push(note.clone());
///         Ok(note)
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a `Store`",
    label = "this needs `impl Store<YourKind>`",
    note = "pass the Store itself or an `Arc` of it, and not a reference or a `Box`"
)]
pub trait Store<T, TList = List<T>>: Send + Sync + 'static {
    /// The object called `name` in [`Context::namespace`], or [`Error::not_found`].
    fn get(&self, ctx: &Context, name: &str) -> impl Future<Output = Result<T>> + Send {
        let _ = (ctx, name);
        Unsupported(PhantomData)
    }

    /// At least the objects that `options` select in [`Context::namespace`]. A Store that ignores
    /// the limit answers in one page.
    fn list(
        &self,
        ctx: &Context,
        options: &ListOptions,
    ) -> impl Future<Output = Result<TList>> + Send {
        let _ = (ctx, options);
        Unsupported(PhantomData)
    }

    /// Stores a new object and returns it, with its resourceVersion if the Store keeps versions.
    /// If the name is taken, returns [`Error::already_exists`].
    fn create(&self, ctx: &Context, object: T) -> impl Future<Output = Result<T>> + Send {
        let _ = (ctx, object);
        Unsupported(PhantomData)
    }

    /// Replaces an object and returns it. `object` carries the uid and resourceVersion that `get`
    /// gave. A Store that others also write to compares them, and returns [`Error::stale`] if they
    /// have changed; the Delegate then reads again where that is safe.
    fn update(&self, ctx: &Context, object: T) -> impl Future<Output = Result<T>> + Send {
        let _ = (ctx, object);
        Unsupported(PhantomData)
    }

    /// Removes an object and returns its last state. `object` is a precondition, as for `update`.
    /// Returning it with a `deletionTimestamp` says that it has begun to go, but is not gone.
    fn delete(&self, ctx: &Context, object: T) -> impl Future<Output = Result<T>> + Send {
        let _ = (ctx, object);
        Unsupported(PhantomData)
    }

    /// The changes after [`WatchOptions::resource_version`], in order, with none left out, and
    /// without the objects that exist already. If that version is forgotten, returns [`Error::expired`].
    /// A Store whose lists carry no version is only ever asked for the changes from now on.
    fn watch(
        &self,
        ctx: &Context,
        options: &WatchOptions,
    ) -> impl Future<Output = Result<Watch<T>>> + Send {
        let _ = (ctx, options);
        Unsupported(PhantomData)
    }

    /// What this Store guarantees beyond the above. It is asked once, when the Delegate is made.
    ///
    /// ```
    /// use kube_delegate::{Capability, Store, Stored};
    /// # use kube_delegate::Encoded as Note;
    ///
    /// struct Audited(Stored<Note>);
    ///
    /// impl Store<Note> for Audited {
    ///     // Not `CancelSafe`: a write here has a second step.
    ///     fn capabilities(&self) -> &[Capability] {
    ///         &[Capability::Atomic, Capability::Versioned]
    ///     }
    /// }
    /// ```
    fn capabilities(&self) -> &[Capability] {
        &[]
    }
}

/// The future of every default method. [`Verbs::of`] recognizes a missing verb by this type.
struct Unsupported<T>(PhantomData<fn() -> T>);

impl<T> Future for Unsupported<T> {
    type Output = Result<T>;

    fn poll(self: Pin<&mut Self>, _: &mut task::Context<'_>) -> task::Poll<Result<T>> {
        task::Poll::Ready(Err(Error::method_not_allowed()))
    }
}

/// Forwards the inner futures themselves, so the Store keeps exactly its own verbs.
impl<T, TList, S: Store<T, TList>> Store<T, TList> for Arc<S> {
    fn get(&self, ctx: &Context, name: &str) -> impl Future<Output = Result<T>> + Send {
        S::get(self, ctx, name)
    }

    fn list(
        &self,
        ctx: &Context,
        options: &ListOptions,
    ) -> impl Future<Output = Result<TList>> + Send {
        S::list(self, ctx, options)
    }

    fn create(&self, ctx: &Context, object: T) -> impl Future<Output = Result<T>> + Send {
        S::create(self, ctx, object)
    }

    fn update(&self, ctx: &Context, object: T) -> impl Future<Output = Result<T>> + Send {
        S::update(self, ctx, object)
    }

    fn delete(&self, ctx: &Context, object: T) -> impl Future<Output = Result<T>> + Send {
        S::delete(self, ctx, object)
    }

    fn watch(
        &self,
        ctx: &Context,
        options: &WatchOptions,
    ) -> impl Future<Output = Result<Watch<T>>> + Send {
        S::watch(self, ctx, options)
    }

    fn capabilities(&self) -> &[Capability] {
        S::capabilities(self)
    }
}
