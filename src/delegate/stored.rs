use std::{fmt, marker::PhantomData, sync::Arc};

use futures::TryStreamExt;
use kube::CustomResourceExt;

use super::{
    built_in::GUARANTEES,
    handle::{Handle, TypeView},
};
use crate::{
    api::{
        context::Context,
        store::{Capability, List, ListOptions, Store, WatchOptions},
        watch::{Event, Watch},
    },
    base::{
        error::Result,
        object::{Encoded, Object},
    },
    storage::{RawStore, Storage},
};

impl Storage {
    /// This storage's objects of type `T`, as a [`Store`] that a hand-written one can forward to.
    pub fn store<T: Object + CustomResourceExt>(&self) -> Stored<T> {
        Stored {
            raw: self.raw(T::crd_name()),
            handle: Handle::new::<T>(self),
            object: PhantomData,
        }
    }
}

/// The built-in storage as a [`Store`] of `T`: atomic, versioned and watchable. It stores what it
/// is given, and leaves the rest to the Delegate in front of it.
///
/// That includes cutting pages, so for `limit` to work, return its [`List`] through `filter` or `map`,
/// and do not collect it into another.
///
/// Objects that were written in another version of the resource are converted to `T`'s as they are read.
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
/// To hide objects from some users, use [`visible_to`](crate::Delegate::visible_to), which keeps them from the wrong users but
/// not from the garbage collector.
pub struct Stored<T> {
    raw: RawStore,
    handle: Arc<Handle>,
    object: PhantomData<fn() -> T>,
}

impl<T: Object> Store<T> for Stored<T> {
    async fn get(&self, ctx: &Context, name: &str) -> Result<T> {
        let stored = self.raw.get(ctx, name).await?;
        self.handle.view()?.present(stored).await?.into_object()
    }

    async fn list(&self, ctx: &Context, options: &ListOptions) -> Result<List<T>> {
        let (List { items, meta }, view) =
            (self.raw.list(ctx, options).await?, self.handle.view()?);
        let objects = items.and_then(move |stored| {
            let view = view.clone();
            async move { view.present(stored).await?.into_object() }
        });
        Ok(List {
            meta,
            ..List::from_stream(objects)
        })
    }

    async fn create(&self, ctx: &Context, object: T) -> Result<T> {
        self.raw
            .create(ctx, Encoded::from_object(object)?)
            .await?
            .into_object()
    }

    async fn update(&self, ctx: &Context, object: T) -> Result<T> {
        self.raw
            .update(ctx, Encoded::from_object(object)?)
            .await?
            .into_object()
    }

    async fn delete(&self, ctx: &Context, object: T) -> Result<T> {
        let last = self.raw.delete(ctx, Encoded::from_object(object)?).await?;
        self.handle.view()?.present(last).await?.into_object()
    }

    async fn watch(&self, ctx: &Context, options: &WatchOptions) -> Result<Watch<T>> {
        let view = self.handle.view()?;
        let mut changes = self.raw.watch(ctx, options).await?;
        // A bookmark must not overtake an event that waits for a webhook.
        let progress = changes.progress.take().filter(|_| !view.may_call_webhook());
        let knows_old = changes.knows_old;
        let mut watch =
            Watch::from_stream(changes.and_then(move |event| present_event(view.clone(), event)));
        (watch.knows_old, watch.progress) = (knows_old, progress);
        Ok(watch)
    }

    fn capabilities(&self) -> &[Capability] {
        &GUARANTEES
    }
}

async fn present_event<T: Object>(view: Arc<TypeView>, event: Event<Encoded>) -> Result<Event<T>> {
    let view = &*view;
    let present = |stored| async move { view.present(stored).await?.into_object() };
    Ok(match event {
        Event::Added(object) => Event::Added(present(object).await?),
        Event::Modified(object) => Event::Modified(present(object).await?),
        Event::Changed { old, new } => Event::changed(present(old).await?, present(new).await?),
        Event::Deleted(object) => Event::Deleted(present(object).await?),
        Event::Bookmark(version) => Event::Bookmark(version),
    })
}

impl<T> Clone for Stored<T> {
    fn clone(&self) -> Self {
        Self {
            raw: self.raw.clone(),
            handle: self.handle.clone(),
            object: PhantomData,
        }
    }
}

impl<T> fmt::Debug for Stored<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stored").finish_non_exhaustive()
    }
}
