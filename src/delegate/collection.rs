use std::{fmt, marker::PhantomData, sync::Arc};

use kube::CustomResourceExt;
use parking_lot::Mutex;
use serde_json::Value;

use super::{
    handle::{Handle, TypeView},
    unedited::keep_unedited,
};
use crate::{
    api::{
        auth::User,
        context::{Context, FieldValidation},
        store::ListOptions,
    },
    base::{
        error::{Error, Result},
        object::{Encoded, Object},
    },
    rest::{Body, Call, Outcome, Part, Syntax, UpdateKind},
    storage::Storage,
};

/// The field manager of the server's own writes.
const MANAGER: &str = "kube-delegate";

impl Storage {
    /// Typed access to this storage's objects of type `T`, for the server's own code.
    pub fn collection<T: Object + CustomResourceExt>(&self) -> Collection<T> {
        let mut ctx = Context::new(User::new(MANAGER));
        (ctx.options.field_manager, ctx.options.field_validation) =
            (MANAGER.into(), FieldValidation::Ignore);
        Collection {
            handle: Handle::new::<T>(self),
            ctx,
            object: PhantomData,
        }
    }
}

/// Reads and writes the built-in storage from inside the server: in actions, hooks and background tasks.
///
/// Writes are stamped, validated against the schema and seen by watchers, as any other is. They
/// pass no authorization, admission or hooks, and can change the spec and the status at once.
///
/// If the resource is served in several versions, objects are converted to and from `T`'s, as they are for a client.
///
/// ```
/// # #[derive(kube::CustomResource, Clone, Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
/// # #[kube(group = "demo.example.com", version = "v1", kind = "Counter", namespaced)]
/// # struct CounterSpec { count: i64 }
/// # #[tokio::main] async fn main() -> kube_delegate::Result<()> {
/// let counters = kube_delegate::Storage::memory().collection::<Counter>().in_namespace("default");
/// counters.create(&Counter::new("hits", CounterSpec { count: 0 })).await?;
/// let counter = counters.modify("hits", |counter| Ok(counter.spec.count += 1)).await?;
/// assert_eq!(counter.spec.count, 1);
/// # Ok(()) }
/// ```
pub struct Collection<T> {
    handle: Arc<Handle>,
    ctx: Context,
    object: PhantomData<fn() -> T>,
}

impl<T: Object> Collection<T> {
    /// The objects of one namespace. Without one, a namespaced kind can only be listed.
    #[must_use]
    pub fn in_namespace(&self, namespace: &str) -> Self {
        Self {
            ctx: self.ctx.clone().in_namespace(namespace),
            ..self.clone()
        }
    }

    /// The object, or [`Error::not_found`].
    pub async fn get(&self, name: &str) -> Result<T> {
        let view = self.handle.view()?;
        let call = self.call_on_one(&view)?;
        call.get(name, None)
            .await
            .map_err(|error| call.about(name, error))?
            .into_object()
    }

    /// The object, if it exists.
    pub async fn get_opt(&self, name: &str) -> Result<Option<T>> {
        match self.get(name).await {
            Err(error) if error.is_not_found() => Ok(None),
            found => found.map(Some),
        }
    }

    /// The objects that `options` select, ordered by namespace and name. A limit gives the first so many.
    pub async fn list(&self, options: &ListOptions) -> Result<Vec<T>> {
        let view = self.handle.view()?;
        let objects = self
            .call(&view)?
            .list(options)
            .await?
            .collect_objects()
            .await?;
        objects.into_iter().map(Encoded::into_object).collect()
    }

    /// Creates an object, or returns [`Error::already_exists`].
    pub async fn create(&self, object: &T) -> Result<T> {
        let view = self.handle.view()?;
        self.call_on_one(&view)?
            .create(&body(&Encoded::new(object)?), Part::Whole)
            .await?
            .into_object()
            .into_object()
    }

    /// Replaces an object, on condition that it still has the resourceVersion and uid in `object`.
    /// If it does not, the result is a conflict, and nothing is retried.
    pub async fn replace(&self, object: &T) -> Result<T> {
        let view = self.handle.view()?;
        let (call, object) = (self.call_on_one(&view)?, Encoded::new(object)?);
        written(
            call,
            object.name(),
            call.update(
                object.name(),
                Part::Whole,
                UpdateKind::Replace,
                &body(&object),
            )
            .await,
        )
    }

    /// Reads an object, edits it and writes it back. If someone else writes in between, `edit` is
    /// run again on the new state, a bounded number of times. An error from `edit` is returned at
    /// once, so that is the place to check a precondition.
    pub async fn modify(
        &self,
        name: &str,
        edit: impl FnMut(&mut T) -> Result<()> + Send,
    ) -> Result<T> {
        let view = self.handle.view()?;
        let (call, edit) = (self.call_on_one(&view)?, Mutex::new(edit));
        let edit = |current: Encoded| {
            let as_stored: Value = current.decode()?;
            let mut object: T = current.into_object()?;
            let before = serde_json::to_value(&object).map_err(Error::internal)?;
            edit.lock()(&mut object)?;
            let mut after = serde_json::to_value(object).map_err(Error::internal)?;
            keep_unedited(&as_stored, &before, &mut after)?;
            Ok(after)
        };
        written(call, name, call.modify(name, &edit).await)
    }

    /// Deletes an object, on condition that it still has whichever of a uid and a resourceVersion
    /// `object` has. One with finalizers is only marked.
    pub async fn delete(&self, object: &T) -> Result<T> {
        let view = self.handle.view()?;
        let (object, mut ctx) = (Encoded::new(object)?, self.ctx.clone());
        ctx.options.precondition_uid = object.uid().map(Into::into);
        ctx.options.precondition_resource_version = object.resource_version().map(Into::into);
        Call {
            ctx: &ctx,
            ..self.call_on_one(&view)?
        }
        .delete(object.name())
        .await?
        .into_object()
        .into_object()
    }

    fn call<'a>(&'a self, view: &'a TypeView) -> Result<Call<'a>> {
        let definition = &view.endpoint.definition;
        if !definition.namespaced && self.ctx.namespace().is_some() {
            return Err(Error::internal(format!(
                "{} has no namespaces",
                definition.name()
            )));
        }
        Ok(Call {
            endpoint: &view.endpoint,
            version: &view.version,
            ctx: &self.ctx,
            admission: None,
            kubernetes: Default::default(),
            max_object_bytes: self.handle.storage.max_object_bytes(),
            memory: None,
        })
    }

    fn call_on_one<'a>(&'a self, view: &'a TypeView) -> Result<Call<'a>> {
        let call = self.call(view)?;
        if call.endpoint.definition.namespaced && self.ctx.namespace().is_none() {
            return Err(Error::internal(format!(
                "{} is namespaced: call `in_namespace` first",
                call.endpoint.definition.name()
            )));
        }
        Ok(call)
    }
}

fn body(object: &Encoded) -> Body {
    Body {
        bytes: bytes::Bytes::from_owner(object.clone()),
        syntax: Syntax::Json,
    }
}

fn written<T: Object>(call: Call<'_>, name: &str, outcome: Result<Outcome>) -> Result<T> {
    outcome
        .map_err(|error| call.about(name, error))?
        .into_object()
        .into_object()
}

impl<T> Clone for Collection<T> {
    fn clone(&self) -> Self {
        Self {
            handle: self.handle.clone(),
            ctx: self.ctx.clone(),
            object: PhantomData,
        }
    }
}

impl<T> fmt::Debug for Collection<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Collection")
            .field("namespace", &self.ctx.namespace())
            .finish_non_exhaustive()
    }
}
