use std::{
    collections::BTreeMap,
    fmt,
    path::Path,
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures::FutureExt;
use k8s_openapi::api::rbac::v1::PolicyRule;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use super::{
    background::{Jobs, Task, catching_panics},
    election::Election,
    late_client::LateClient,
    readiness::Check,
};
use crate::{
    api::{
        auth::{Authenticator, Authorizer, DynAuthenticator, DynAuthorizer},
        context::Context,
        route::{Request, Response, Route, handler::RouteHandler},
        store::IntoList,
    },
    base::{
        error::{BoxError, Result, ServerError},
        object::Object,
    },
    cluster,
    delegate::{Delegate, Dependency, Lookup, Registration, erase_route, groups_of_routes},
    http::{ExtraRoutes, LogLevel},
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
    pub(crate) jobs: Jobs,
    /// Empty if the program does its own logging.
    pub(crate) log_level: Option<LogLevel>,
    /// RBAC rules that `manifests` adds, for the whole cluster, for the server's namespace and for others.
    pub(crate) cluster_rules: Vec<PolicyRule>,
    pub(crate) namespace_rules: Vec<PolicyRule>,
    pub(crate) rules_by_namespace: BTreeMap<String, Vec<PolicyRule>>,
    /// Its name and version.
    pub(crate) program: Option<(String, String)>,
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
            jobs: Jobs::default(),
            log_level: None,
            cluster_rules: Vec::new(),
            namespace_rules: Vec::new(),
            rules_by_namespace: BTreeMap::new(),
            program: None,
            own_flags: OnceLock::new(),
            is_embedded: false,
        }
    }

    /// Serves one more resource, in any group and version.
    pub fn resource<T: Object, TList: IntoList<T>>(mut self, delegate: Delegate<T, TList>) -> Self {
        let mut registration = delegate.into_registration();
        if let Ok(Registration {
            endpoint,
            dependency,
            ..
        }) = &mut registration
            && let Some(Dependency {
                rule,
                namespace,
                synced,
            }) = dependency.take()
        {
            self = match namespace {
                Some(namespace) => self.needs_in_namespace(&namespace, rule),
                None => self.needs(rule),
            };
            self = self.ready_when(endpoint.definition.name(), synced.into_inner());
        }
        self.resources.push(registration);
        self
    }

    /// Adds an authenticator. They are asked in order, after client certificates and before the cluster.
    pub fn authenticator(mut self, authenticator: impl Authenticator) -> Self {
        self.authenticators.push(Arc::new(authenticator));
        self
    }

    /// Decides what callers may do, before the cluster is asked. For the server to stay available it must not
    /// deny `system:authenticated` the discovery and OpenAPI paths.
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

    /// As [`needs`](Self::needs), but only in one namespace, which must exist when the manifests are applied.
    pub fn needs_in_namespace(mut self, namespace: &str, rule: PolicyRule) -> Self {
        let rules = self.rules_by_namespace.entry(namespace.into());
        rules.or_default().push(rule);
        self
    }

    /// Gives the program's own name and version, for `--version`. Call it before [`flags`](Self::flags).
    ///
    /// ```
    /// let server = kube_delegate::Server::builder().program(env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION"));
    /// ```
    pub fn program(mut self, name: impl Into<String>, version: impl Into<String>) -> Self {
        self.program = Some((name.into(), version.into()));
        self
    }

    /// Serves a [`Lookup`]. A group version can have one, beside any number of resources.
    pub fn lookup(mut self, lookup: Lookup) -> Self {
        self.resources.push(lookup.into_registration());
        self
    }

    /// Serves a path that belongs to no object, behind the same TLS and authentication as the rest. See
    /// [`route`](crate::route) for the limits. Admission does not see it.
    ///
    /// | Path | Reached | The caller needs |
    /// |---|---|---|
    /// | `/queue` | Directly, since the aggregator sends us only our groups | `nonResourceURLs`, with the method as the verb |
    /// | `/apis/GROUP/VERSION/NAME` | Through the aggregator too | A verb on the resource `NAME`: `list` for a GET |
    /// | `/apis/GROUP/VERSION/namespaces/{namespace}/NAME` | The same | The same, in [that namespace](Context::namespace) |
    ///
    /// A path in a group is in discovery and OpenAPI, and the group needs nothing else to be served.
    ///
    /// ```
    /// use kube_delegate::{Server, route::{Request, Response, Route}};
    ///
    /// let server = Server::builder().route(Route::get("/hello"), |ctx, _request: Request| async move {
    ///     Ok(Response::text(format!("hello {}\n", ctx.user().name)))
    /// });
    /// ```
    pub fn route<Q, F>(
        mut self,
        route: Route,
        handler: impl FnOnce(Context, Request<Q>) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        Q: DeserializeOwned + JsonSchema,
        F: Future<Output = Result<Response>> + Send + 'static,
    {
        self.routes.push(erase_route(route, |ctx, (), request| {
            Ok(handler(ctx, request))
        }));
        self
    }

    /// Adds a start-up hook. Hooks run on every replica, in the order they were added, once
    /// [`client`](Self::client) and [`storage`](Self::storage) work and before the server listens.
    /// If one fails, the server does not start.
    ///
    /// ```no_run
    /// let server = kube_delegate::Server::builder();
    /// let client = server.client();
    /// let server = server.on_start("reach-cluster", async move {
    ///     client.apiserver_version().await?;
    ///     Ok(())
    /// });
    /// ```
    pub fn on_start(
        mut self,
        name: impl Into<String>,
        hook: impl Future<Output = Result<(), BoxError>> + Send + 'static,
    ) -> Self {
        self.jobs
            .hooks
            .push((name.into(), catching_panics(hook).into()));
        self
    }

    /// Adds a readiness gate: `/readyz` fails, and no periodic task runs, until `gate` completes.
    /// Gates start together, after the hooks. The server stops with an error if one fails, or is
    /// still closed after `--readiness-timeout`.
    ///
    /// ```
    /// let (primed, is_primed) = tokio::sync::oneshot::channel::<()>();
    /// let server = kube_delegate::Server::builder().ready_when("prices", async { Ok(is_primed.await?) });
    /// ```
    pub fn ready_when(
        mut self,
        name: impl Into<String>,
        gate: impl Future<Output = Result<(), BoxError>> + Send + 'static,
    ) -> Self {
        self.jobs
            .gates
            .push((name.into(), catching_panics(gate).into()));
        self
    }

    /// Adds a readiness check: `/readyz` fails unless the last run of `check` succeeded.
    ///
    /// It runs a second after it last ended, however often `/readyz` is asked. A run that panics or takes
    /// more than 5 s has failed. Unlike a [gate](Self::ready_when), it never stops the server.
    ///
    /// ```
    /// let server = kube_delegate::Server::builder().ready_while("spool", || async {
    ///     tokio::fs::metadata("/var/spool/notes").await?;
    ///     Ok(())
    /// });
    /// ```
    pub fn ready_while<Fut>(
        mut self,
        name: impl Into<String>,
        check: impl FnOnce() -> Fut + Clone + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        let run = move || {
            let check = check.clone();
            catching_panics(async move { check().await })
        };
        self.jobs.checks.push(Check {
            name: name.into(),
            run: Box::new(run),
        });
        self
    }

    /// Adds a periodic task, which runs on the one replica that holds the server's Lease: at once on
    /// becoming the leader, and then every `period`. Each run calls a clone of `task`.
    ///
    /// Runs never overlap, and an error or a panic is only logged. On shutdown or lost leadership a
    /// run is dropped at its next `await`, so write it such that the next run can finish the job.
    ///
    /// ```no_run
    /// # use std::time::Duration;
    /// let server = kube_delegate::Server::builder();
    /// let client = server.client();
    /// let server = server.every("report", Duration::from_secs(300), || async move {
    ///     println!("{}", client.apiserver_version().await?.git_version);
    ///     Ok(())
    /// });
    /// ```
    pub fn every<Fut>(
        mut self,
        name: impl Into<String>,
        period: Duration,
        task: impl FnOnce() -> Fut + Clone + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        if self.jobs.tasks.is_empty() {
            self.namespace_rules.push(Election::rule());
        }
        let run = move || {
            let task = task.clone();
            catching_panics(async move { task().await })
        };
        self.jobs.tasks.push(Task {
            name: name.into(),
            period,
            run: Arc::new(run),
        });
        self
    }

    /// Adds the program's own metrics to `/metrics`. `encode` gives them in Prometheus' text format or as
    /// OpenMetrics. It is called for every scrape and must not block. If it fails, they are left out.
    ///
    /// ```
    /// let started = std::time::Instant::now();
    /// let server = kube_delegate::Server::builder()
    ///     .metrics(move || Ok(format!("notes_uptime_seconds {}", started.elapsed().as_secs())));
    /// ```
    pub fn metrics(
        mut self,
        encode: impl Fn() -> Result<String, BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.jobs.metrics.add(encode);
        self
    }

    /// Runs `work` for as long as the server serves, whether or not this replica leads.
    pub(crate) fn on_every_replica(
        mut self,
        work: impl Future<Output = ()> + Send + 'static,
    ) -> Self {
        self.jobs.loops.push(work.boxed().into());
        self
    }

    /// Gives [`client`](Self::client) a cluster, for a server that does not run behind one.
    pub(crate) async fn connect_client(&self, kubeconfig: &Path) -> Result<(), ServerError> {
        self.client
            .bind(&cluster::client(cluster::connect(Some(kubeconfig)).await?)?);
        Ok(())
    }

    /// Every route, or the first one's fault.
    pub(crate) fn take_routes(
        &mut self,
        resources: &[Registration],
    ) -> Result<ExtraRoutes, ServerError> {
        let handlers: Result<_, _> = std::mem::take(&mut self.routes).into_iter().collect();
        let served: Vec<_> = resources
            .iter()
            .map(|resource| &resource.endpoint.definition)
            .collect();
        ExtraRoutes::new(handlers?, &served)
    }

    /// Serves these groups' installed CRDs too, which are known only once there is a cluster to ask.
    pub(crate) fn prepare_to_adopt(&mut self, options: &AdoptOptions) -> Result<(), ServerError> {
        self.adopts = !options.groups().is_empty();
        if self.adopts && !cfg!(feature = "database") {
            return Err(ServerError::new(
                "--adopt needs a database: turn on the feature `sqlite` or `postgres`",
            ));
        }
        if self.adopts {
            self.storage();
        }
        self.resources
            .iter()
            .flatten()
            .try_for_each(|own| options.check(&own.endpoint.definition))
    }

    /// Every resource, or the first one's fault.
    pub(crate) fn take_resources(&mut self) -> Result<Vec<Registration>, ServerError> {
        let groups = groups_of_routes(self.routes.iter().flatten());
        self.resources.extend(groups);
        if self.resources.is_empty() && !self.adopts {
            return Err(ServerError::new(
                "there is nothing to serve: pass --crd, --adopt or --tokens",
            ));
        }
        self.take_registrations()
    }

    pub(crate) fn take_registrations(&mut self) -> Result<Vec<Registration>, ServerError> {
        let mut resources = std::mem::take(&mut self.resources)
            .into_iter()
            .collect::<Result<Vec<_>, _>>()?;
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
