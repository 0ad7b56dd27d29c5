//! A resource that is a view of another one in the cluster.

mod fields;
mod reflector;
mod source;
mod store;
mod view;

use std::{any::TypeId, fmt, marker::PhantomData, sync::Arc};

use futures::FutureExt;
use kube::{CustomResourceExt, Resource, core::NamespaceResourceScope};

use self::{
    fields::Fields,
    reflector::Reflector,
    source::{Scope, Source},
    store::Projected,
    view::View,
};
use crate::{
    api::{context::Context, definition::Definition, store::Verb},
    base::{
        error::{Error, Result, ServerError},
        names,
        object::{Encoded, Object},
    },
    delegate::{Delegate, Dependency, from_caller},
    server::policy_rule,
};

/// Serves objects of the cluster's resource `S` as objects of type `T`, which are stored nowhere.
///
/// Lists and watches come from a cache that follows the source, and the server is not ready before
/// that is filled. Gets and writes go to the cluster with the client's rights, not the caller's.
/// A projection is read-only until it is told how to [`create`](Self::create),
/// [`update`](Self::update) or [`delete`](Self::delete).
///
/// ```no_run
/// use kube_delegate::{Projection, Server, ServerError, k8s_openapi::api::core::v1::ConfigMap};
/// # #[derive(kube::CustomResource, Clone, Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
/// # #[kube(group = "demo.example.com", version = "v1", kind = "Note", namespaced)]
/// # struct NoteSpec { text: String }
///
/// fn note(source: ConfigMap) -> Option<Note> {
///     Some(Note::new("", NoteSpec { text: source.data?.remove("text")? }))
/// }
///
/// #[tokio::main]
/// async fn main() -> Result<(), ServerError> {
///     let server = Server::builder();
///     let notes = Projection::new(server.client(), note).labelled("demo.example.com/note").delete();
///     server.resource(notes.delegate()).run().await
/// }
/// ```
#[must_use]
pub struct Projection<S, T> {
    client: kube::Client,
    project: view::Project,
    labels: String,
    namespace: Option<String>,
    create: Option<store::Create>,
    update: Option<store::Update>,
    delete: bool,
    fields: Fields,
    types: PhantomData<fn(S) -> T>,
}

impl<S: Object + Resource<DynamicType = (), Scope: 'static>, T: Object> Projection<S, T> {
    /// `project` gives the object that stands for a source object, or `None` to leave that unclaimed:
    /// it then cannot be seen, changed or deleted. Its answer must depend on the source alone.
    ///
    /// Of the metadata that it returns, only labels and annotations count. The name, namespace,
    /// resourceVersion, generation and timestamps are the source's, and the uid is derived from the source's.
    /// If only `T` is namespaced, `project` must give the namespace too.
    pub fn new(
        client: kube::Client,
        project: impl Fn(S) -> Option<T> + Send + Sync + 'static,
    ) -> Self {
        let project = move |source: &Encoded| {
            project(source.decode()?)
                .map(|object| serde_json::to_value(object).map_err(Error::internal))
                .transpose()
        };
        Self {
            client,
            project: Box::new(project),
            labels: String::new(),
            namespace: None,
            create: None,
            update: None,
            delete: false,
            fields: Fields::default(),
            types: PhantomData,
        }
    }

    /// Claims only the source objects that this label selector selects. The cluster sends no others.
    pub fn labelled(self, selector: impl Into<String>) -> Self {
        Self {
            labels: selector.into(),
            ..self
        }
    }

    /// Claims only the source objects of one namespace, and needs rights only there. `T` may then be cluster-scoped.
    pub fn in_namespace(self, namespace: &str) -> Self {
        Self {
            namespace: Some(namespace.into()),
            ..self
        }
    }

    /// Allows creating. `make` is given the caller's object, and returns the source object to create,
    /// which the projection must claim. That goes in the request's namespace, or [the only one](Self::in_namespace),
    /// and takes the caller's name for it unless it has a name already.
    pub fn create<F>(
        self,
        make: impl FnOnce(Context, T) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<S>> + Send + 'static,
    {
        let create = move |ctx: Context, object: Encoded, namespace: Option<String>| {
            let (make, name) = (
                make.clone(),
                Some(object.name().to_owned()).filter(|name| !name.is_empty()),
            );
            async move {
                let mut source = make(ctx, from_caller(object)?).await?;
                let metadata = source.meta_mut();
                (metadata.name, metadata.namespace) = (metadata.name.take().or(name), namespace);
                Encoded::from_object(source)
            }
            .boxed()
        };
        Self {
            create: Some(Box::new(create)),
            ..self
        }
    }

    /// Allows updating and patching. `change` is given the caller's object and the source object as it
    /// is now, and returns the source as it should be. If someone else writes first, it may run again.
    pub fn update<F>(
        self,
        change: impl FnOnce(Context, T, S) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<S>> + Send + 'static,
    {
        let update = move |ctx: Context, object: Encoded, source: Encoded| {
            let change = change.clone();
            async move {
                Encoded::from_object(
                    change(ctx, from_caller(object)?, source.into_object()?).await?,
                )
            }
            .boxed()
        };
        Self {
            update: Some(Box::new(update)),
            ..self
        }
    }

    /// Allows deleting, which deletes the source object with the caller's grace period and propagation policy.
    pub fn delete(self) -> Self {
        Self {
            delete: true,
            ..self
        }
    }

    /// Adds a field selector with a meaning of its own. For each request, `parse` turns the value into
    /// a test of an object, or refuses it, usually with [`Error::bad_request`]. `!=` inverts the test.
    ///
    /// ```
    /// # use kube_delegate::{Error, Projection, k8s_openapi::api::core::v1::ConfigMap};
    /// # #[derive(serde::Deserialize, serde::Serialize)] struct Note { text: String }
    /// # fn example(notes: Projection<ConfigMap, Note>) {
    /// let notes = notes.field_selector("longerThan", |value| {
    ///     let length: usize = value.parse().map_err(|_| Error::bad_request("longerThan must be a number"))?;
    ///     Ok(move |note: &Note| note.text.len() > length)
    /// });
    /// # }
    /// ```
    pub fn field_selector<Test>(
        mut self,
        field: &str,
        parse: impl Fn(String) -> Result<Test> + Send + Sync + 'static,
    ) -> Self
    where
        Test: Fn(&T) -> bool + Send + Sync + 'static,
    {
        self.fields.add(field, parse);
        self
    }

    /// Serves it under the definition that `T` derives.
    pub fn delegate(self) -> Delegate<T>
    where
        T: CustomResourceExt,
    {
        Definition::of::<T>().map_or_else(Delegate::refused, |definition| {
            self.delegate_with_definition(definition)
        })
    }

    /// Serves it under any definition. `T` is the storage version.
    pub fn delegate_with_definition(self, definition: Definition) -> Delegate<T> {
        let refuse = |why| {
            Delegate::refused(ServerError::new(format!(
                "cannot serve {}: {why}",
                definition.name()
            )))
        };
        let is_namespaced = TypeId::of::<S::Scope>() == TypeId::of::<NamespaceResourceScope>();
        let plural = S::plural(&());
        let scope = match (&self.namespace, is_namespaced) {
            (None, false) => Scope::Cluster,
            (None, true) if definition.namespaced => Scope::AllNamespaces,
            (None, true) => {
                return refuse(format!(
                    "it is cluster-scoped and {plural} are not, so choose their namespace with `in_namespace`"
                ));
            }
            (Some(_), false) => return refuse(format!("{plural} have no namespace")),
            (Some(name), true) if !names::dns_label(name).is_empty() => {
                return refuse(format!("{name:?} is not the name of a namespace"));
            }
            (Some(name), true) => Scope::Namespace(name.clone()),
        };
        let labels = match self.labels.parse() {
            Ok(labels) => labels,
            Err(error) => return refuse(format!("its label selector is malformed: {error}")),
        };
        let writes = [
            (self.create.is_some(), Verb::Create, "create"),
            (self.update.is_some(), Verb::Update, "update"),
            (self.update.is_some(), Verb::Patch, "update"),
            (self.delete, Verb::Delete, "delete"),
            (self.delete, Verb::DeleteCollection, "delete"),
        ];
        let reads = [
            (Verb::Get, "get"),
            (Verb::List, "list"),
            (Verb::Watch, "watch"),
        ];
        let writes = writes
            .into_iter()
            .filter_map(|(allowed, verb, right)| allowed.then_some((verb, right)));
        let (verbs, mut rights): (Vec<_>, Vec<_>) = reads.into_iter().chain(writes).unzip();
        rights.dedup();

        let source = Source::of::<S>(self.client, scope, self.labels);
        let rule = policy_rule::<S>(&rights);
        let view = Arc::new(View::new(source, definition.clone(), labels, self.project));
        let (reflector, synced) = Reflector::new(view.clone());
        let fields = self.fields.names();
        let store = Projected {
            view,
            reflector,
            create: self.create,
            update: self.update,
            fields: self.fields,
        };
        let delegate = Delegate::dependent(
            definition,
            store,
            Dependency {
                rule,
                namespace: self.namespace,
                synced: synced.boxed().into(),
            },
        );
        let delegate = delegate
            .verbs(verbs)
            .store_owns_metadata()
            .create_on_update(false)
            .create_on_apply(true);
        fields
            .iter()
            .fold(delegate, |delegate, field| delegate.field_selector(field))
    }
}

impl<S, T> fmt::Debug for Projection<S, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Projection")
            .field("labels", &self.labels)
            .finish_non_exhaustive()
    }
}
