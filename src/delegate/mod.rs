//! From a Store to a Kubernetes API: the generic shell over [`Endpoint`].

mod bodies;
mod built_in;
mod collection;
mod copies;
mod erased;
mod lookup;
mod routes;
mod shared;
mod views;
mod wrapped;

use std::{fmt, marker::PhantomData, sync::Arc};

pub use built_in::Stored;
pub use collection::Collection;
pub(crate) use erased::from_caller;
use futures::{FutureExt, future::BoxFuture};
use k8s_openapi::api::rbac::v1::PolicyRule;
use kube::CustomResourceExt;
pub use lookup::Lookup;
use parking_lot::Mutex;
pub(crate) use routes::erase_route;
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
pub(crate) use wrapped::Wrapped;

use self::erased::{Erased, fit};
use crate::{
    api::{
        context::Context,
        definition::Definition,
        store::{IntoList, List, Store, Verb, Verbs},
        table::{Column, Computed},
    },
    base::{
        error::{BoxError, Error, Result, ServerError},
        object::{Encoded, Object},
    },
    catalogue::Entry,
    describe::discovery,
    rest::{Action, Endpoint, Hook},
    storage::Storage,
};

/// Serves a [`Store`] as a Kubernetes API. Give it to [`ServerBuilder::resource`](crate::ServerBuilder::resource).
///
/// Hooks and actions are closures that return a future. Each is cloned for every call, so
/// `move |…| async move { … }` can use whatever it captured. Put what is not `Clone` in an `Arc`.
///
/// ```
/// use kube_delegate::{Column, Error, Storage};
/// # #[derive(kube::CustomResource, Clone, Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
/// # #[kube(group = "demo.example.com", version = "v1", kind = "Note", namespaced)]
/// # struct NoteSpec { text: String }
///
/// let notes = Storage::memory()
///     .delegate::<Note>()
///     .column(Column::integer("Length"), |note| note.spec.text.len())
///     .validate(|_ctx, old, new| async move {
///         match old {
///             Some(old) if !new.spec.text.starts_with(&old.spec.text) => Err(Error::invalid("spec.text", "can only grow")),
///             _ => Ok(()),
///         }
///     });
/// ```
#[must_use]
pub struct Delegate<T, TList = List<T>> {
    /// A bad definition is reported when the server starts, so that building never panics.
    registration: Result<Registration, ServerError>,
    columns: Vec<(Column, Cell<T>)>,
    list: PhantomData<fn() -> TList>,
}

type Cell<T> = Box<dyn Fn(&T) -> Value + Send + Sync>;

/// A Delegate with its types erased.
pub(crate) struct Registration {
    pub endpoint: Endpoint,
    pub actions: Vec<discovery::ActionSchema>,
    pub computed: Option<Computed>,
    /// Where the objects are, if the Store is the built-in storage or has said that it wraps it.
    pub storage: Option<Storage>,
    /// What else of the built-in storage the Store was found to hold.
    pub wrapped: Vec<Arc<Wrapped>>,
    pub dependency: Option<Dependency>,
}

impl Registration {
    /// Lets an apply create, as it does for a CRD, where objects end up in the built-in storage. This
    /// takes all of a server's resources, since one may have been given another's [`Wrapped`].
    pub(crate) fn default_create_on_apply(all: &mut [Self]) {
        let wrapped: Vec<_> = all.iter().flat_map(|it| &it.wrapped).map(|wrapped| wrapped.name).collect();
        for it in all {
            if it.storage.is_some() || wrapped.contains(&it.endpoint.definition.name().as_str()) {
                it.endpoint.create_on_apply.get_or_insert(true);
            }
        }
    }

    /// What the server must open before it serves this, check for readiness, and close.
    pub(crate) fn storages(&self) -> impl Iterator<Item = &Storage> {
        self.storage.iter().chain(self.wrapped.iter().map(|wrapped| &wrapped.storage))
    }

    pub(crate) fn into_entry(self) -> Entry {
        let in_open_api = self.endpoint.lookup.is_none();
        Entry { endpoint: Arc::new(self.endpoint), actions: self.actions, computed: self.computed, in_open_api }
    }
}

/// What a Store over another resource asks of its server.
pub(crate) struct Dependency {
    pub rule: PolicyRule,
    /// A readiness gate. The lock only makes it `Sync`.
    pub synced: Mutex<BoxFuture<'static, Result<(), BoxError>>>,
}

impl<T: Object, TList: IntoList<T>> Delegate<T, TList> {
    /// Serves a type that derives `CustomResource`. Each read encodes what the Store returns, so for
    /// objects that are kept in memory, [`shared`](Delegate::shared) is faster.
    pub fn new(store: impl Store<T, TList>) -> Self
    where
        T: CustomResourceExt,
    {
        Self::over(Definition::of::<T>(), store, Erased::new)
    }

    /// Serves any type under `definition`. The Store holds the storage version.
    pub fn with_definition(definition: Definition, store: impl Store<T, TList>) -> Self {
        Self::over(Ok(definition), store, Erased::new)
    }

    /// The Store holds `U`, which is `T` or an `Arc` of it.
    fn over<S: Store<U, UList>, U: Object, UList: IntoList<U>>(
        definition: Result<Definition, ServerError>,
        store: S,
        erase: impl FnOnce(S, &Definition) -> Erased<S, U, UList>,
    ) -> Self {
        let verbs = Verbs::of::<U, UList, S>();
        let endpoint = definition.map(|definition| {
            let capabilities = store.capabilities().to_vec();
            let backend = Box::new(erase(store, &definition));
            let mut endpoint = Endpoint::new(definition, backend, verbs);
            endpoint.capabilities = capabilities;
            endpoint
        });
        Self::around(endpoint, None).configure(|it| it.wrapped = Wrapped::take_for(&it.endpoint.definition.name()))
    }

    /// Over a Store of encoded objects that fit `T`.
    pub(crate) fn dependent(definition: Definition, store: impl Store<Encoded>, dependency: Dependency) -> Self {
        let registration = Delegate::with_definition(definition, store).registration;
        Self { registration, columns: Vec::new(), list: PhantomData }.configure(|it| it.dependency = Some(dependency))
    }

    /// One that stops the server from starting.
    pub(crate) fn refused(error: ServerError) -> Self {
        Self::around(Err(error), None)
    }

    fn around(endpoint: Result<Endpoint, ServerError>, storage: Option<Storage>) -> Self {
        let registration = endpoint.map(|endpoint| Registration {
            endpoint,
            actions: Vec::new(),
            computed: None,
            storage,
            wrapped: Vec::new(),
            dependency: None,
        });
        Self { registration, columns: Vec::new(), list: PhantomData }
    }

    /// Serves only those of the Store's verbs that are among `verbs`.
    pub fn verbs(self, verbs: impl IntoIterator<Item = Verb>) -> Self {
        self.configure(|it| {
            it.endpoint.verbs = verbs.into_iter().filter(|verb| it.endpoint.verbs.contains(*verb)).collect()
        })
    }

    /// Whether a PUT of a missing object creates it, if the caller may create. This is on for a
    /// hand-written Store, and off for the built-in storage, as it is for a CRD.
    ///
    /// Turning it off also keeps [server-side apply](Self::create_on_apply) from creating, unless the objects
    /// are kept in the built-in storage or a projection's source.
    pub fn create_on_update(self, enabled: bool) -> Self {
        self.configure(|it| it.endpoint.create_on_update = enabled)
    }

    /// Whether a server-side apply of a missing object creates it, if the caller may create.
    ///
    /// This is on where objects are kept in the built-in storage or a projection's source, as it is for a CRD.
    /// For any other Store it follows [`create_on_update`](Self::create_on_update).
    ///
    /// ```
    /// # fn example(notes: kube_delegate::Delegate<kube_delegate::Encoded>) {
    /// // As a CRD behaves.
    /// let notes = notes.create_on_update(false).create_on_apply(true);
    /// # }
    /// ```
    pub fn create_on_apply(self, enabled: bool) -> Self {
        self.configure(|it| it.endpoint.create_on_apply = Some(enabled))
    }

    /// Leaves uid, creation time, generation and finalizers to the Store, which may also name the
    /// objects that it creates. This suits a Store whose objects live somewhere else.
    pub fn store_owns_metadata(self) -> Self {
        self.configure(|it| it.endpoint.store_owns_metadata = true)
    }

    /// Says that the Store keeps this resource's objects in `storage`. The server then opens and closes
    /// it and counts it in readiness, and `export` and `import` copy the objects.
    ///
    /// A Store that holds a [`Stored`] or a [`Collection`] needs this only if another task made it, or
    /// another Delegate has a clone of it. One that holds the `Storage` itself always does.
    pub fn backed_by(self, storage: &Storage) -> Self {
        self.configure(|it| it.storage = Some(storage.clone()))
    }

    /// Accepts `field` in field selectors and leaves its meaning to the Store, which must apply it in
    /// both `list` and `watch`. For a plain field of the object, `#[kube(selectable = "…")]` needs no code.
    pub fn field_selector(self, field: &str) -> Self {
        self.configure(|it| it.endpoint.store_fields.push(field.into()))
    }

    /// Adds a table column that is computed for every request. Columns that are a field of the
    /// object are declared with `#[kube(printcolumn = …)]` instead.
    pub fn column<V: Into<Value>>(mut self, column: Column, cell: impl Fn(&T) -> V + Send + Sync + 'static) -> Self {
        self.columns.push((column, Box::new(move |object| cell(object).into())));
        self
    }

    /// Changes an object on its way in. The hook is given the old object (`None` for a create) and
    /// the new one, after mutating admission and before validation. It may set the status. It also
    /// runs on dry runs and on retries, so it should have no side effects.
    pub fn mutate<F>(self, hook: impl FnOnce(Context, Option<T>, T) -> F + Clone + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let hook = erase_hook(hook, |object| serde_json::to_value(object).map_err(Error::internal));
        self.configure(|it| it.endpoint.mutators.push(hook))
    }

    /// Refuses an object, usually with [`Error::invalid`]. The hook is given what [`mutate`](Self::mutate)
    /// is, after the schema has accepted the object and before validating admission.
    pub fn validate<F>(self, hook: impl FnOnce(Context, Option<T>, T) -> F + Clone + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        self.configure(|it| it.endpoint.validators.push(erase_hook(hook, Ok)))
    }

    /// Refuses a delete, usually with [`Error::conflict`]. The hook is given the object before any
    /// finalizer runs, and the delete goes ahead only if the object is still as the hook saw it. It
    /// runs on dry runs and retries too, so cleaning up belongs in [`Store::delete`].
    pub fn validate_delete<F>(self, hook: impl FnOnce(Context, T) -> F + Clone + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let hook = erase_hook(|ctx, _, object| hook(ctx, object), Ok);
        self.configure(|it| it.endpoint.delete_validators.push(hook))
    }

    /// Converts between the versions of the [`Definition`]. `convert` is given an object and the
    /// apiVersion wanted. It takes the place of the CRD's conversion webhook. With neither, only
    /// `apiVersion` changes and unknown fields are pruned.
    pub fn convert(self, convert: impl Fn(Value, &str) -> Result<Value> + Send + Sync + 'static) -> Self {
        let convert_each = move |objects: Vec<Value>, api_version: &str| {
            let converted: Result<Vec<_>> = objects.into_iter().map(|object| convert(object, api_version)).collect();
            std::future::ready(converted).boxed()
        };
        self.configure(|it| {
            it.endpoint.definition.conversion_webhook = None;
            it.endpoint.converter = Some(Box::new(convert_each));
        })
    }

    /// Adds an action: a POST to `RESOURCE/NAME/ACTION`, authorized as `create` on that subresource.
    ///
    /// The handler is given the object as the Store has it, and the request's body, for which an
    /// empty one counts as `{}`. It runs to its end even if the client goes, within the request
    /// timeout. A dry run is refused. As the request or the response, `()` stands for `{}`.
    ///
    /// ```
    /// # #[derive(kube::CustomResource, Clone, Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
    /// # #[kube(group = "demo.example.com", version = "v1", kind = "Note")]
    /// # struct NoteSpec { text: String }
    /// #[derive(serde::Deserialize, schemars::JsonSchema)]
    /// struct Append { text: String }
    ///
    /// let storage = kube_delegate::Storage::memory();
    /// let notes = storage.collection::<Note>();
    /// let delegate = storage.delegate::<Note>().action("append", move |ctx, _note, request: Append| async move {
    ///     notes.modify(ctx.request().name(), |note| Ok(note.spec.text += &request.text)).await
    /// });
    /// ```
    pub fn action<Request, Response, F>(
        self,
        name: &str,
        handler: impl FnOnce(Context, T, Request) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        Request: DeserializeOwned + JsonSchema,
        Response: Serialize + JsonSchema,
        F: Future<Output = Result<Response>> + Send + 'static,
    {
        let handler = move |ctx: &Context, object: Encoded, request: Value| {
            let acting = bodies::decode(request)
                .and_then(|request| Ok(handler.clone()(ctx.clone(), object.into_object()?, request)));
            async { bodies::encode(acting?.await?) }.boxed()
        };
        self.configure(|it| {
            it.endpoint.actions.push(Action { name: name.into(), handler: Box::new(handler) });
            it.actions.push(discovery::ActionSchema {
                name: name.into(),
                request: bodies::schema::<Request>(),
                response: bodies::schema::<Response>(),
            });
        })
    }

    fn configure(mut self, change: impl FnOnce(&mut Registration)) -> Self {
        if let Ok(registration) = &mut self.registration {
            change(registration);
        }
        self
    }

    pub(crate) fn into_registration(self) -> Result<Registration, ServerError> {
        let registration = self.registration?;
        let refuse = |why| ServerError::new(format!("cannot serve {}: {why}", registration.endpoint.definition.name()));
        registration.endpoint.check().map_err(refuse)?;
        let (columns, cells): (Vec<_>, Vec<_>) = self.columns.into_iter().unzip();
        let cells = move |object: &Encoded| {
            let object: T = object.clone().into_object()?;
            Ok(cells.iter().map(|cell| cell(&object)).collect())
        };
        Ok(Registration {
            computed: (!columns.is_empty()).then(|| Computed { columns, cells: Arc::new(cells) }),
            ..registration
        })
    }
}

fn erase_hook<T: Object, A: 'static, B: 'static, F>(
    hook: impl FnOnce(Context, Option<T>, T) -> F + Clone + Send + Sync + 'static,
    finish: fn(A) -> Result<B>,
) -> Hook<B>
where
    F: Future<Output = Result<A>> + Send + 'static,
{
    Box::new(move |ctx, old, new| {
        let old = old.map(|old| Encoded::new(old)?.into_object()).transpose();
        let running = old.and_then(|old| Ok(hook.clone()(ctx.clone(), old, fit(T::deserialize(new))?)));
        async move { finish(running?.await?) }.boxed()
    })
}

impl<T, TList> fmt::Debug for Delegate<T, TList> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Delegate").field(&self.registration.as_ref().map(|it| it.endpoint.definition.name())).finish()
    }
}
