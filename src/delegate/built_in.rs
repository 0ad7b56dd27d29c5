//! The built-in storage as a Delegate, and as a Store to build on.

use std::{fmt, marker::PhantomData, sync::Arc};

use futures::FutureExt;
use kube::CustomResourceExt;

use super::{
    Delegate,
    erased::{Erased, is_typed},
    wrapped::{Handle, Wrapped},
};
use crate::{
    api::{
        context::Context,
        definition::Definition,
        store::{Capability, List, ListOptions, Store, Verb, WatchOptions},
        watch::Watch,
    },
    base::{
        error::{Error, Result, ServerError},
        object::{Encoded, Object},
    },
    rest::Endpoint,
    storage::{RawStore, Storage},
};

/// What the built-in storage guarantees of any type that is kept in it.
const GUARANTEES: [Capability; 4] =
    [Capability::Atomic, Capability::CancelSafe, Capability::Versioned, Capability::DeletesAtOnce];

impl Storage {
    /// Serves `T` from this storage, with every verb.
    pub fn delegate<T: Object + CustomResourceExt>(&self) -> Delegate<T> {
        self.delegate_of(Definition::of::<T>())
    }

    /// Serves any definition from this storage, with every verb. `T` is the type that hooks see:
    /// that of the storage version, or [`Encoded`].
    pub fn delegate_with_definition<T: Object>(&self, definition: Definition) -> Delegate<T> {
        self.delegate_of(Ok(definition))
    }

    fn delegate_of<T: Object>(&self, definition: Result<Definition, ServerError>) -> Delegate<T> {
        let delegate = Delegate::around(definition.map(|definition| self.endpoint(definition)), Some(self.clone()));
        // What does not fit `T` is never stored, so that it cannot break those who read it as one.
        if is_typed::<T>() { delegate.validate(|_, _, _| std::future::ready(Ok(()))) } else { delegate }
    }

    pub(crate) fn endpoint(&self, definition: Definition) -> Endpoint {
        let raw = self.raw(&definition.name()).serving(definition.storage.clone(), conformer(&definition));
        let backend = Box::new(Erased::new(raw, &definition));
        let mut endpoint = Endpoint::new(definition, backend, Verb::ALL.into_iter().collect());
        endpoint.capabilities = [&GUARANTEES[..], &[Capability::KeepsOldSchemas]].concat();
        // As for a CRD, a PUT does not create and an apply does.
        endpoint.create_on_update = false;
        endpoint.create_on_apply = Some(true);
        endpoint
    }

    /// This storage's objects of type `T`, as a [`Store`] that a hand-written one can forward to.
    pub fn store<T: Object + CustomResourceExt>(&self) -> Stored<T> {
        Stored { raw: self.raw(T::crd_name()), note: Wrapped::note::<T>(self, Handle::Stored), object: PhantomData }
    }
}

/// Shows an object of the storage version as a get would, for the storage's own use.
fn conformer(definition: &Definition) -> impl Fn(Encoded) -> Result<Encoded> + use<> {
    // It reads nothing, and a real handle would keep the storage open for ever.
    let nowhere = Box::new(Erased::new(Storage::deferred().raw(""), definition));
    let mut endpoint = Endpoint::new(definition.clone(), nowhere, Verb::ALL.into_iter().collect());
    endpoint.capabilities = vec![Capability::KeepsOldSchemas];
    move |stored| {
        let presented = endpoint.present(stored, &endpoint.definition.storage).now_or_never();
        presented.unwrap_or_else(|| Err(Error::internal("an object waited for a converter that there is not")))
    }
}

/// The built-in storage as a [`Store`] of `T`: atomic, versioned and watchable. It stores what it
/// is given, and leaves the rest to the Delegate in front of it.
///
/// That includes cutting pages, so for `limit` to work, return its [`List`] through `filter` or `map`,
/// and do not collect it into another.
///
/// The server finds it inside your Store: its storage is opened, closed and counted in readiness, and
/// its objects are exported and imported.
///
/// ```
/// use kube_delegate::{Context, List, ListOptions, Result, Store, Stored};
/// # #[derive(kube::CustomResource, Clone, Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
/// # #[kube(group = "demo.example.com", version = "v1", kind = "Note")]
/// # struct NoteSpec { text: String }
///
/// struct LoudNotes(Stored<Note>);
///
/// impl Store<Note> for LoudNotes {
///     async fn list(&self, ctx: &Context, options: &ListOptions) -> Result<List<Note>> {
///         Ok(self.0.list(ctx, options).await?.map(|mut note| {
///             note.spec.text.make_ascii_uppercase();
///             note
///         }))
///     }
/// }
/// ```
///
/// To hide objects from some users, use [`Delegate::visible_to`], which keeps them from the wrong users but
/// not from the garbage collector.
pub struct Stored<T> {
    raw: RawStore,
    note: Arc<Wrapped>,
    object: PhantomData<fn() -> T>,
}

impl<T: Object> Store<T> for Stored<T> {
    async fn get(&self, ctx: &Context, name: &str) -> Result<T> {
        self.raw.get(ctx, name).await?.into_object()
    }

    async fn list(&self, ctx: &Context, options: &ListOptions) -> Result<List<T>> {
        Ok(self.raw.list(ctx, options).await?.try_map(Encoded::into_object))
    }

    async fn create(&self, ctx: &Context, object: T) -> Result<T> {
        self.raw.create(ctx, Encoded::from_object(object)?).await?.into_object()
    }

    async fn update(&self, ctx: &Context, object: T) -> Result<T> {
        self.raw.update(ctx, Encoded::from_object(object)?).await?.into_object()
    }

    async fn delete(&self, ctx: &Context, object: T) -> Result<T> {
        self.raw.delete(ctx, Encoded::from_object(object)?).await?.into_object()
    }

    async fn watch(&self, ctx: &Context, options: &WatchOptions) -> Result<Watch<T>> {
        Ok(self.raw.watch(ctx, options).await?.try_map(Encoded::into_object))
    }

    fn capabilities(&self) -> &[Capability] {
        &GUARANTEES
    }
}

impl<T> Clone for Stored<T> {
    fn clone(&self) -> Self {
        Self { raw: self.raw.clone(), note: self.note.clone(), object: PhantomData }
    }
}

impl<T> fmt::Debug for Stored<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stored").finish_non_exhaustive()
    }
}
