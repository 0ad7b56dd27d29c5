//! From a Store to a Kubernetes API: the generic shell over [`Endpoint`].

mod bodies;
mod built_in;
mod collection;
mod erased;
mod feed;
mod handle;
mod lookup;
mod retention;
mod routes;
mod shared;
mod stored;
mod unedited;

use std::{fmt, marker::PhantomData, sync::Arc, time::Duration};

pub use collection::Collection;
pub(crate) use erased::from_caller;
pub use feed::{Feed, FeedWriter};
use futures::{FutureExt, future::BoxFuture};
pub(crate) use handle::refuse_if_lossy;
use k8s_openapi::api::rbac::v1::PolicyRule;
use kube::CustomResourceExt;
pub use lookup::Lookup;
use parking_lot::Mutex;
pub(crate) use retention::RetentionOptions;
pub(crate) use routes::{erase_route, groups_of_routes};
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
pub use stored::Stored;

use self::erased::{Erased, fit};
use crate::{
    api::{
        auth::User,
        context::Context,
        definition::{Definition, DefinitionBuilder},
        route::{Request, Response, Route},
        store::{IntoList, List, Store, Verb, Verbs},
        table::{Column, Computed},
    },
    base::{
        error::{BoxError, Error, Result, ServerError},
        object::{Encoded, Object},
    },
    rest::{Endpoint, Hook, Reveal},
    storage::{Keep, Storage},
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
    pub computed: Option<Computed>,
    /// Where the objects are, if they are known to be in the built-in storage.
    pub storage: Option<Storage>,
    pub dependency: Option<Dependency>,
    pub keep: Keep,
    /// What the definition was made from, if it may be given further versions.
    builder: Option<DefinitionBuilder>,
}

impl Registration {
    pub(crate) fn of(endpoint: Endpoint) -> Self {
        Self {
            endpoint,
            computed: None,
            storage: None,
            dependency: None,
            keep: Keep::default(),
            builder: None,
        }
    }

    /// Notes that the objects are in `storage`, where an apply creates as it does for a CRD.
    pub(crate) fn set_storage(&mut self, storage: &Storage) {
        self.storage = Some(storage.clone());
        self.endpoint.create_on_apply.get_or_insert(true);
        self.share_definition();
    }

    /// Call it whenever the converter has changed.
    pub(crate) fn share_definition(&self) {
        if let Some(storage) = &self.storage {
            storage.share_definition(&self.endpoint);
        }
    }
}

/// What a Store over another resource asks of its server.
pub(crate) struct Dependency {
    pub rule: PolicyRule,
    /// The only namespace in which the right is needed.
    pub namespace: Option<String>,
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
            let definition = definition.held_as::<T>();
            let capabilities = store.capabilities().to_vec();
            let erased = Box::new(erase(store, &definition));
            let mut endpoint = Endpoint::new(definition, erased, verbs);
            endpoint.capabilities = capabilities;
            endpoint
        });
        Self::around(endpoint)
    }

    /// Over a Store of encoded objects that fit `T`.
    pub(crate) fn dependent(
        definition: Definition,
        store: impl Store<Encoded>,
        dependency: Dependency,
    ) -> Self {
        let registration = Delegate::with_definition(definition.held_as::<T>(), store).registration;
        Self {
            registration,
            columns: Vec::new(),
            list: PhantomData,
        }
        .configure(|it| it.dependency = Some(dependency))
    }

    /// One that stops the server from starting.
    pub(crate) fn refused(error: ServerError) -> Self {
        Self::around(Err(error))
    }

    fn around(endpoint: Result<Endpoint, ServerError>) -> Self {
        Self {
            registration: endpoint.map(Registration::of),
            columns: Vec::new(),
            list: PhantomData,
        }
    }

    /// Serves only those of the Store's verbs that are among `verbs`.
    pub fn verbs(self, verbs: impl IntoIterator<Item = Verb>) -> Self {
        self.configure(|it| {
            it.endpoint.verbs = verbs
                .into_iter()
                .filter(|verb| it.endpoint.verbs.contains(*verb))
                .collect()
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
    /// The server works this out by itself if the Store holds a [`Stored`] or a [`Collection`] of the resource, and
    /// either the storage is the [server's own](crate::ServerBuilder::storage) or the program calls
    /// [`run`](crate::ServerBuilder::run).
    pub fn backed_by(self, storage: &Storage) -> Self {
        self.configure(|it| it.set_storage(storage))
    }

    /// Keeps each state of an object, with who made it, for this long after it is replaced, as `--keep-revisions`
    /// does. They are served as the subresource `history`. The objects must be in SQLite or PostgreSQL.
    ///
    /// ```
    /// # fn example(runs: kube_delegate::Delegate<kube_delegate::Encoded>) {
    /// let week = std::time::Duration::from_hours(7 * 24);
    /// let runs = runs.keep_revisions(week).keep_deleted(13 * week).expire("status.phase=Done,Age>=30d");
    /// # }
    /// ```
    ///
    /// A Store of your own is not asked about the past, and may hide something. So its history and deleted objects
    /// are served only to those who [may see everything](crate::Context::may_see_everything).
    pub fn keep_revisions(self, time: Duration) -> Self {
        self.configure(|it| it.keep.revisions = Some(time))
    }

    /// Keeps the last state of each deleted object for this long, as `--keep-deleted` does. Those of `notes` are
    /// served as `deletednotes`. See [`keep_revisions`](Self::keep_revisions).
    pub fn keep_deleted(self, time: Duration) -> Self {
        self.configure(|it| it.keep.deleted = Some(time))
    }

    /// Deletes the objects that match a field selector, as `--expire` does. The selector must have a bound on age,
    /// and is checked when the server starts. Each call adds a further selector.
    pub fn expire(mut self, selector: &str) -> Self {
        self.registration = self.registration.and_then(|mut registration| {
            let refusal =
                |error| ServerError::caused_by(format!("cannot expire by {selector:?}"), error);
            registration
                .endpoint
                .expiry
                .push(selector.parse().map_err(refusal)?);
            Ok(registration)
        });
        self
    }

    /// Accepts `field` in field selectors and leaves its meaning to the Store, which must apply it in
    /// both `list` and `watch`. For a plain field of the object, `#[kube(selectable = "…")]` needs no code.
    pub fn field_selector(self, field: &str) -> Self {
        self.configure(|it| it.endpoint.store_fields.push(field.into()))
    }

    /// Shows each caller only the objects that `is_visible` accepts. To every verb the others do not exist,
    /// though their names are taken.
    ///
    /// Those who [may see everything](crate::Context::may_see_everything) are not asked about. That includes the
    /// garbage collector, which deletes whatever an object owns if it is told that the object is gone.
    ///
    /// An update that hides an object is a deletion to those who watch it. If the Store gives continue tokens of
    /// its own, the others get their objects in one page, since a token could name a hidden one.
    ///
    /// ```
    /// # #[derive(kube::CustomResource, Clone, Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
    /// # #[kube(group = "demo.example.com", version = "v1", kind = "Note", namespaced)]
    /// # struct NoteSpec { owner: Option<String> }
    /// let notes = kube_delegate::Storage::memory()
    ///     .delegate::<Note>()
    ///     .mutate(|ctx, old, mut note| async move {
    ///         note.spec.owner = old.map_or(Some(ctx.user().name.clone()), |old| old.spec.owner);
    ///         Ok(note)
    ///     })
    ///     .visible_to(|user, note| note.spec.owner.as_ref() == Some(&user.name));
    /// ```
    pub fn visible_to(
        self,
        is_visible: impl Fn(&User, &T) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.configure(|it| {
            // A second test narrows the first, and must not replace it.
            let earlier = it.endpoint.visibility.take();
            it.endpoint.visibility = Some(Arc::new(move |user: &User, object: Encoded| {
                let passes_earlier = earlier
                    .as_ref()
                    .map_or(Ok(true), |earlier| earlier(user, object.clone()))?;
                Ok(passes_earlier && is_visible(user, &object.into_object()?))
            }));
        })
    }

    /// Makes selectors arguments: the Store is given any label or field, and what it returns is not tested
    /// against them. It must then apply them in `list` and `watch`, or refuse them, since `deletecollection`
    /// deletes all that `list` returns.
    ///
    /// The namespace, `metadata.name` and the definition's selectable fields are still enforced.
    ///
    /// ```
    /// # fn example(pods: kube_delegate::Delegate<kube_delegate::Encoded>) {
    /// // `kubectl get pods -l search.example.com/cluster=east`, although no Pod has that label.
    /// let pods = pods.store_owns_selectors();
    /// # }
    /// ```
    pub fn store_owns_selectors(self) -> Self {
        self.configure(|it| it.endpoint.store_owns_selectors = true)
    }

    /// Restates the field selectors that the Store [evaluates itself](Self::field_selector), for a request in
    /// another version than the Store's. `convert` is given the request's apiVersion, a field and its value,
    /// and returns the field and the value for the Store. Selectable fields need no conversion.
    ///
    /// ```
    /// # fn example(notes: kube_delegate::Delegate<kube_delegate::Encoded>) {
    /// let notes = notes.field_selector("mentions").convert_field_selector(|_api_version, field, value| {
    ///     let field = if field == "contains" { "mentions" } else { field };
    ///     Ok((field.into(), value.into()))
    /// });
    /// # }
    /// ```
    pub fn convert_field_selector(
        self,
        convert: impl Fn(&str, &str, &str) -> Result<(String, String)> + Send + Sync + 'static,
    ) -> Self {
        self.configure(|it| it.endpoint.selector_converter = Some(Box::new(convert)))
    }

    /// Adds a table column that is computed for every request. Columns that are a field of the
    /// object are declared with `#[kube(printcolumn = …)]` instead.
    pub fn column<V: Into<Value>>(
        mut self,
        column: Column,
        cell: impl Fn(&T) -> V + Send + Sync + 'static,
    ) -> Self {
        self.columns
            .push((column, Box::new(move |object| cell(object).into())));
        self
    }

    /// Changes an object on its way in. The hook is given the old object (`None` for a create) and
    /// the new one, after mutating admission and before validation. It may set the status. It also
    /// runs on dry runs and on retries, so it should have no side effects.
    pub fn mutate<F>(
        self,
        hook: impl FnOnce(Context, Option<T>, T) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let hook = erase_hook(hook, |object| {
            serde_json::to_value(object).map_err(Error::internal)
        });
        self.configure(|it| it.endpoint.mutators.push(hook))
    }

    /// Refuses an object, usually with [`Error::invalid`]. The hook is given what [`mutate`](Self::mutate)
    /// is, after the schema has accepted the object and before validating admission.
    pub fn validate<F>(
        self,
        hook: impl FnOnce(Context, Option<T>, T) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        self.configure(|it| it.endpoint.validators.push(erase_hook(hook, Ok)))
    }

    /// Refuses a delete, usually with [`Error::conflict`]. The hook is given the object before any
    /// finalizer runs, and the delete goes ahead only if the object is still as the hook saw it. It
    /// runs on dry runs and retries too, so cleaning up belongs in [`Store::delete`].
    pub fn validate_delete<F>(
        self,
        hook: impl FnOnce(Context, T) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let hook = erase_hook(|ctx, _, object| hook(ctx, object), Ok);
        self.configure(|it| it.endpoint.delete_validators.push(hook))
    }

    /// Puts something in the reply to a create that is never stored, such as a secret that is shown once.
    ///
    /// The hook is given the new object after all validation and admission, and is not called for a dry run. It
    /// returns the object to store, under the same name, and a function that edits the reply once that is stored.
    ///
    /// ```
    /// # #[derive(kube::CustomResource, Clone, Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
    /// # #[kube(group = "demo.example.com", version = "v1", kind = "Key", status = "KeyStatus")]
    /// # struct KeySpec {}
    /// # #[derive(Clone, Debug, Default, serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
    /// # struct KeyStatus { hash: String, secret: Option<String> }
    /// # fn new_secret() -> String { uuid::Uuid::new_v4().to_string() }
    /// # fn hash(secret: &str) -> String { format!("{:?}", aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, secret.as_bytes())) }
    /// let keys = kube_delegate::Storage::memory().delegate::<Key>().reply_to_create(|_ctx, mut key| async move {
    ///     let secret = new_secret();
    ///     key.status = Some(KeyStatus { hash: hash(&secret), secret: None });
    ///     Ok((key, |reply: &mut Key| reply.status.get_or_insert_default().secret = Some(secret)))
    /// });
    /// ```
    pub fn reply_to_create<F, Edit>(
        self,
        hook: impl FnOnce(Context, T) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<(T, Edit)>> + Send + 'static,
        Edit: FnOnce(&mut T) + Send + 'static,
    {
        let erased = move |ctx: &Context, object: Encoded| {
            let running = from_caller(object).map(|object| hook.clone()(ctx.clone(), object));
            async move {
                let (object, edit) = running?.await?;
                let reveal: Reveal = Box::new(|created| {
                    let mut reply = created.into_object()?;
                    edit(&mut reply);
                    Encoded::from_object(reply)
                });
                Ok((Encoded::from_object(object)?, reveal))
            }
            .boxed()
        };
        self.configure(|it| it.endpoint.create_hooks.push(Box::new(erased)))
    }

    /// Converts between the versions of the [`Definition`]. `convert` is given an object and the
    /// apiVersion wanted. It takes the place of the CRD's conversion webhook. With neither, only
    /// `apiVersion` changes and unknown fields are pruned.
    pub fn convert(
        self,
        convert: impl Fn(Value, &str) -> Result<Value> + Send + Sync + 'static,
    ) -> Self {
        let convert_each = move |objects: Vec<Value>, api_version: &str| {
            let converted: Result<Vec<_>> = objects
                .into_iter()
                .map(|object| convert(object, api_version))
                .collect();
            std::future::ready(converted).boxed()
        };
        self.configure(|it| {
            it.endpoint.definition.conversion_webhook = None;
            it.endpoint.converter = Some(Arc::new(convert_each));
            it.share_definition();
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
    pub fn action<Body, Answer, F>(
        self,
        name: &str,
        handler: impl FnOnce(Context, T, Body) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        Body: DeserializeOwned + JsonSchema,
        Answer: Serialize + JsonSchema,
        F: Future<Output = Result<Answer>> + Send + 'static,
    {
        self.configure(|it| it.endpoint.routes.push(routes::erase_action(name, handler)))
    }

    /// Adds a subresource of any shape at `RESOURCE/NAME/ROUTE`. For a POST of JSON that is answered with JSON, an
    /// [`action`](Self::action) is shorter. See [`route`](crate::route) for the limits.
    ///
    /// The caller needs the method's verb on `RESOURCE/ROUTE`, and no right on the object itself. Admission sees a
    /// `CONNECT` whose object is the query. The handler is given the object as the Store has it, and is not called if
    /// there is none.
    ///
    /// ```
    /// use kube_delegate::{Storage, route::{Request, Response, Route}};
    /// # #[derive(kube::CustomResource, Clone, Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
    /// # #[kube(group = "demo.example.com", version = "v1", kind = "Note")]
    /// # struct NoteSpec { text: String }
    ///
    /// let notes = Storage::memory().delegate::<Note>().subresource(
    ///     Route::get("text"),
    ///     |_ctx, note, _request: Request| async move { Ok(Response::text(note.spec.text)) },
    /// );
    /// ```
    pub fn subresource<Q, F>(
        mut self,
        route: Route,
        handler: impl FnOnce(Context, T, Request<Q>) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        Q: DeserializeOwned + JsonSchema,
        F: Future<Output = Result<Response>> + Send + 'static,
    {
        let erased = erase_route(route, |ctx, object: Encoded, request| {
            Ok(handler(ctx, object.into_object()?, request))
        });
        self.registration = self.registration.and_then(|mut registration| {
            registration.endpoint.routes.push(erased?);
            Ok(registration)
        });
        self
    }

    fn configure(mut self, change: impl FnOnce(&mut Registration)) -> Self {
        if let Ok(registration) = &mut self.registration {
            change(registration);
        }
        self
    }

    pub(crate) fn into_registration(self) -> Result<Registration, ServerError> {
        let registration = self.registration?;
        let refuse = |why| {
            ServerError::new(format!(
                "cannot serve {}: {why}",
                registration.endpoint.definition.name()
            ))
        };
        registration.endpoint.check().map_err(refuse)?;
        let (columns, cells): (Vec<_>, Vec<_>) = self.columns.into_iter().unzip();
        let cells = move |object: &Encoded| {
            let object: T = object.clone().into_object()?;
            Ok(cells.iter().map(|cell| cell(&object)).collect())
        };
        Ok(Registration {
            computed: (!columns.is_empty()).then(|| Computed {
                columns,
                cells: Arc::new(cells),
            }),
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
        let running =
            old.and_then(|old| Ok(hook.clone()(ctx.clone(), old, fit(T::deserialize(new))?)));
        async move { finish(running?.await?) }.boxed()
    })
}

impl<T, TList> fmt::Debug for Delegate<T, TList> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Delegate")
            .field(
                &self
                    .registration
                    .as_ref()
                    .map(|it| it.endpoint.definition.name()),
            )
            .finish()
    }
}
