use std::{
    fmt,
    sync::{Arc, OnceLock},
};

use k8s_openapi::api::rbac::v1::PolicyRule;

use super::{background::Work, late_client::LateClient};
use crate::{
    api::{
        auth::{Authenticator, Authorizer, DynAuthenticator, DynAuthorizer},
        route::handler::RouteHandler,
        store::IntoList,
    },
    base::{error::ServerError, object::Object},
    delegate::{Delegate, Dependency, Registration},
    http::LogLevel,
    install::AdoptOptions,
    storage::Storage,
};

/// Says what a server serves. [`run`](Self::run) then gives the program its commands and flags.
///
/// Nothing is connected or opened before the server starts, so `--help` and `manifests` work anywhere.
///
/// ```no_run
/// use kube_delegate::{Server, ServerError};
/// # #[derive(kube::CustomResource, Clone, Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
/// # #[kube(group = "demo.example.com", version = "v1", kind = "Note", namespaced)]
/// # struct NoteSpec { text: String }
///
/// #[tokio::main]
/// async fn main() -> Result<(), ServerError> {
///     let server = Server::builder();
///     let notes = server.storage().delegate::<Note>();
///     server.resource(notes).run().await
/// }
/// ```
#[must_use]
pub struct ServerBuilder {
    pub(crate) resources: Vec<Result<Registration, ServerError>>,
    pub(super) routes: Vec<Result<RouteHandler<()>, ServerError>>,
    /// Whether `--adopt` brings further resources.
    pub(super) adopts: bool,
    pub(super) authenticators: Vec<Arc<dyn DynAuthenticator>>,
    pub(super) authorizer: Option<Arc<dyn DynAuthorizer>>,
    /// Empty if nobody asked for it, and then no database is opened.
    pub(crate) storage: OnceLock<Storage>,
    /// Whether it runs as the program's command, and so may take every storage in the process for its own.
    pub(crate) owns_process: bool,
    /// Those storages, if a hand-written Store may wrap one.
    pub(super) other_storages: Vec<Storage>,
    pub(super) client: LateClient,
    pub(crate) work: Work,
    /// Empty if the program does its own logging.
    pub(crate) log_level: Option<LogLevel>,
    /// RBAC rules that `manifests` adds, for the whole cluster and for the server's namespace.
    pub(crate) cluster_rules: Vec<PolicyRule>,
    pub(crate) namespace_rules: Vec<PolicyRule>,
    /// The program's own flags, as added to each command.
    pub(crate) own_flags: OnceLock<fn(clap::Command) -> clap::Command>,
    /// Whether the program parses its own command line, and so may have flags that are not known here.
    pub(crate) is_embedded: bool,
}

impl ServerBuilder {
    pub(super) fn new() -> Self {
        Self {
            resources: Vec::new(),
            routes: Vec::new(),
            adopts: false,
            authenticators: Vec::new(),
            authorizer: None,
            storage: OnceLock::new(),
            owns_process: false,
            other_storages: Vec::new(),
            client: LateClient::default(),
            work: Work::default(),
            log_level: None,
            cluster_rules: Vec::new(),
            namespace_rules: Vec::new(),
            own_flags: OnceLock::new(),
            is_embedded: false,
        }
    }

    /// Serves one more resource, in any group and version.
    pub fn resource<T: Object, TList: IntoList<T>>(mut self, delegate: Delegate<T, TList>) -> Self {
        let mut registration = delegate.into_registration();
        if let Ok(Registration { endpoint, dependency, .. }) = &mut registration
            && let Some(Dependency { rule, synced }) = dependency.take()
        {
            self = self.needs(rule).ready_when(endpoint.definition.name(), synced.into_inner());
        }
        self.resources.push(registration);
        self
    }

    /// Adds an authenticator. They are asked in order, after client certificates and before the cluster.
    pub fn authenticator(mut self, authenticator: impl Authenticator) -> Self {
        self.authenticators.push(Arc::new(authenticator));
        self
    }

    /// Decides what callers may do, instead of the cluster. For the server to stay available it must
    /// let `system:authenticated` get the discovery and OpenAPI paths.
    pub fn authorizer(mut self, authorizer: impl Authorizer) -> Self {
        self.authorizer = Some(Arc::new(authorizer));
        self
    }

    /// The storage that `--store` names. It can be used once the server has started.
    pub fn storage(&self) -> Storage {
        self.storage.get_or_init(Storage::without_location).clone()
    }

    /// A client for the cluster, with the server's own rights. It can be used once the server has
    /// started under `serve`; under `dev` every call fails unless `--kubeconfig` names a cluster. Its
    /// default namespace is `default`, wherever the server runs.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime, as making any `kube::Client` does.
    pub fn client(&self) -> kube::Client {
        self.client.handle()
    }

    /// Declares a right that the program's own calls to the cluster need, so that `manifests` grants it.
    ///
    /// ```
    /// use kube_delegate::{Server, k8s_openapi::api::core::v1::Pod, policy_rule};
    ///
    /// let server = Server::builder().needs(policy_rule::<Pod>(&["list", "watch"]));
    /// ```
    pub fn needs(mut self, rule: PolicyRule) -> Self {
        self.cluster_rules.push(rule);
        self
    }

    /// As [`needs`](Self::needs), but only in the namespace where the server is installed.
    pub fn needs_in_own_namespace(mut self, rule: PolicyRule) -> Self {
        self.namespace_rules.push(rule);
        self
    }

    /// Serves these groups' installed CRDs too, which are known only once there is a cluster to ask.
    pub(crate) fn prepare_to_adopt(&mut self, options: &AdoptOptions) -> Result<(), ServerError> {
        self.adopts = !options.groups().is_empty();
        if self.adopts && !cfg!(feature = "database") {
            return Err(ServerError::new("--adopt needs a database: turn on the feature `sqlite` or `postgres`"));
        }
        if self.adopts {
            self.storage();
        }
        self.resources.iter().flatten().try_for_each(|own| options.check(&own.endpoint.definition))
    }

    /// Every resource, or the first one's fault.
    pub(crate) fn take_resources(&mut self) -> Result<Vec<Registration>, ServerError> {
        if self.resources.is_empty() && !self.adopts {
            return Err(ServerError::new("there is nothing to serve: pass --crd, --adopt or --tokens"));
        }
        self.take_registrations()
    }

    pub(crate) fn take_registrations(&mut self) -> Result<Vec<Registration>, ServerError> {
        let mut resources = std::mem::take(&mut self.resources).into_iter().collect::<Result<Vec<_>, _>>()?;
        self.find_storages(&mut resources);
        Ok(resources)
    }
}

/// The RBAC rule that allows `verbs` on every object of type `K`, for [`ServerBuilder::needs`].
pub fn policy_rule<K: kube::Resource<DynamicType = ()>>(verbs: &[&str]) -> PolicyRule {
    PolicyRule {
        api_groups: Some(vec![K::group(&()).into()]),
        resources: Some(vec![K::plural(&()).into()]),
        verbs: verbs.iter().map(|&verb| verb.into()).collect(),
        ..PolicyRule::default()
    }
}

impl fmt::Debug for ServerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerBuilder").finish_non_exhaustive()
    }
}
