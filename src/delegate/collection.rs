use std::{fmt, marker::PhantomData, sync::Arc};

use kube::CustomResourceExt;
use parking_lot::Mutex;

use super::wrapped::{Handle, Wrapped};
use crate::{
    api::{
        auth::User,
        context::{Context, FieldValidation},
        definition::Definition,
        store::ListOptions,
    },
    base::{
        error::{Error, Result},
        object::{Encoded, Object},
    },
    rest::{Body, Call, Change, Endpoint, Outcome, Part, Syntax},
    storage::Storage,
};

/// The field manager of the server's own writes.
const MANAGER: &str = "kube-delegate";

impl Storage {
    /// Typed access to this storage's objects of type `T`, for the server's own code.
    pub fn collection<T: Object + CustomResourceExt>(&self) -> Collection<T> {
        let endpoint =
            Definition::of::<T>().map(|definition| Arc::new(self.endpoint(definition))).map_err(Error::internal);
        let mut ctx = Context::new(User::new(MANAGER));
        (ctx.options.field_manager, ctx.options.field_validation) = (MANAGER.into(), FieldValidation::Ignore);
        Collection { endpoint, ctx, note: Wrapped::note::<T>(self, Handle::Collection), object: PhantomData }
    }
}

/// Reads and writes the built-in storage from inside the server: in actions, hooks and background tasks.
///
/// Writes are stamped, validated against the schema and seen by watchers, as any other is. They
/// pass no authorization, admission or hooks, and can change the spec and the status at once.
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
    endpoint: Result<Arc<Endpoint>>,
    ctx: Context,
    note: Arc<Wrapped>,
    object: PhantomData<fn() -> T>,
}

impl<T: Object> Collection<T> {
    /// The objects of one namespace. Without one, a namespaced kind can only be listed.
    #[must_use]
    pub fn in_namespace(&self, namespace: &str) -> Self {
        Self { ctx: self.ctx.clone().in_namespace(namespace), ..self.clone() }
    }

    /// The object, or [`Error::not_found`].
    pub async fn get(&self, name: &str) -> Result<T> {
        let call = self.call_on_one()?;
        call.get(name, None).await.map_err(|error| call.about(name, error))?.into_object()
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
        let objects = self.call()?.list(options).await?.collect_objects().await?;
        objects.into_iter().map(Encoded::into_object).collect()
    }

    /// Creates an object, or returns [`Error::already_exists`].
    pub async fn create(&self, object: &T) -> Result<T> {
        self.call_on_one()?.create(&body(&Encoded::new(object)?), Part::Whole).await?.into_object().into_object()
    }

    /// Replaces an object, on condition that it still has the resourceVersion and uid in `object`.
    /// If it does not, the result is a conflict, and nothing is retried.
    pub async fn replace(&self, object: &T) -> Result<T> {
        let (call, object) = (self.call_on_one()?, Encoded::new(object)?);
        written(call, object.name(), call.update(object.name(), Part::Whole, Change::Replace, &body(&object)).await)
    }

    /// Reads an object, edits it and writes it back. If someone else writes in between, `edit` is
    /// run again on the new state, a bounded number of times. An error from `edit` is returned at
    /// once, so that is the place to check a precondition.
    pub async fn modify(&self, name: &str, edit: impl FnMut(&mut T) -> Result<()> + Send) -> Result<T> {
        let (call, edit) = (self.call_on_one()?, Mutex::new(edit));
        let edit = |current: Encoded| {
            let mut object = current.into_object()?;
            edit.lock()(&mut object)?;
            serde_json::to_value(object).map_err(Error::internal)
        };
        written(call, name, call.modify(name, &edit).await)
    }

    /// Deletes an object, on condition that it still has whichever of a uid and a resourceVersion
    /// `object` has. One with finalizers is only marked.
    pub async fn delete(&self, object: &T) -> Result<T> {
        let (object, mut ctx) = (Encoded::new(object)?, self.ctx.clone());
        ctx.options.precondition_uid = object.uid().map(Into::into);
        ctx.options.precondition_resource_version = object.resource_version().map(Into::into);
        Call { ctx: &ctx, ..self.call_on_one()? }.delete(object.name()).await?.into_object().into_object()
    }

    fn call(&self) -> Result<Call<'_>> {
        let endpoint = self.endpoint.as_ref().map_err(Error::clone)?;
        if !endpoint.definition.namespaced && self.ctx.namespace().is_some() {
            return Err(Error::internal(format!("{} has no namespaces", endpoint.definition.name())));
        }
        Ok(Call {
            endpoint,
            version: &endpoint.definition.storage,
            ctx: &self.ctx,
            admission: None,
            kubernetes: Default::default(),
        })
    }

    fn call_on_one(&self) -> Result<Call<'_>> {
        let call = self.call()?;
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
    Body { bytes: bytes::Bytes::from_owner(object.clone()), syntax: Syntax::Json }
}

fn written<T: Object>(call: Call<'_>, name: &str, outcome: Result<Outcome>) -> Result<T> {
    outcome.map_err(|error| call.about(name, error))?.into_object().into_object()
}

impl<T> Clone for Collection<T> {
    fn clone(&self) -> Self {
        Self { endpoint: self.endpoint.clone(), ctx: self.ctx.clone(), note: self.note.clone(), object: PhantomData }
    }
}

impl<T> fmt::Debug for Collection<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Collection").field("namespace", &self.ctx.namespace()).finish_non_exhaustive()
    }
}
