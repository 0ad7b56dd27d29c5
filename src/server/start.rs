//! From a builder and its flags to a server that is listening.

use std::{
    io::ErrorKind,
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    sync::Arc,
};

use futures::{FutureExt, future::BoxFuture};
use tokio::{net::TcpListener, task::JoinSet};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    Mode, ServeOptions, Server, ServerBuilder, ServerConfig, Standalone, config::CommonOptions,
    election::Election, expiry, presence::Presence,
};
use crate::{
    api::{admission::Admission, auth::Authorizers, definition::Definition},
    audit::Auditor,
    base::{
        error::ServerError,
        tls::{self, Authority, ServingCertificate},
    },
    catalogue::Catalogue,
    cluster::{
        self, Authentication, AuthorizationOptions, ClusterAdmission, ClusterVersion,
        DelegatedAuthorizer, Namespaces,
    },
    http::{self, Access, Handler, Health, Limits, LogLevel, Metrics},
    install::AdoptOptions,
    storage::{NamespaceUids, Storage},
};

/// What depends on whether there is a cluster.
struct Surroundings {
    address: SocketAddr,
    certificate: ServingCertificate,
    tls: tls::Acceptor,
    access: Access,
    admission: Option<Arc<dyn Admission>>,
    election: Option<Election>,
}

/// What the parts of a server add to as it is put together.
struct Parts {
    definitions: Vec<Definition>,
    readiness: Health,
    background: JoinSet<Result<(), ServerError>>,
    presence: Option<Presence>,
    cluster_version: ClusterVersion,
}

impl ServerBuilder {
    /// Starts serving, for a program with a command line and logging of its own.
    pub async fn start(self, config: ServerConfig) -> Result<Server, ServerError> {
        self.starting(config).await
    }

    /// Unless it is boxed here, an `async fn` and all that it awaits is compiled again in every program.
    #[inline(never)]
    fn starting(self, config: ServerConfig) -> BoxFuture<'static, Result<Server, ServerError>> {
        Box::pin(self.assemble(config))
    }

    async fn assemble(mut self, config: ServerConfig) -> Result<Server, ServerError> {
        if let Mode::Delegated(options) = &config.mode {
            options.check()?;
            self.prepare_to_adopt(&options.adoption)?;
        }
        let auditor = Auditor::start(&config.common.audit).await?;
        let mut registrations = self.take_resources()?;
        let client = matches!(config.mode, Mode::Delegated(_)).then(|| self.client());
        for registration in &mut registrations {
            cluster::use_conversion_webhook(&mut registration.endpoint, client.as_ref());
            registration.share_definition();
        }
        let definitions = registrations
            .iter()
            .map(|it| it.endpoint.definition.clone())
            .collect();
        let databases = self.databases(&registrations);
        let extra_routes = self.take_routes(&registrations)?;
        let shutdown = CancellationToken::new();
        let catalogue = Arc::new(Catalogue::new(shutdown.clone())?);
        self.choose_storage(&config.common)?;
        let retention = &config.common.retention;
        let keeps_anything =
            retention.keeps_anything() || registrations.iter().any(|it| it.keep.has_any());
        let entries = registrations
            .into_iter()
            .map(|it| retention.entry_of(it).map(Arc::new));
        catalogue.replace(entries.collect::<Result<_, _>>()?)?;
        let adopted = match &config.mode {
            Mode::Delegated(options) => Some(options.adoption.clone()),
            Mode::Standalone(_) => None,
        };
        let check_flags = |removed: &[String]| {
            expiry::check(
                &catalogue.current().resources,
                retention,
                &Vec::from_iter(adopted.iter().flat_map(AdoptOptions::groups)),
                removed,
            )
        };
        check_flags(&[])?;
        let mut parts = Parts {
            definitions,
            readiness: Health::new("readyz"),
            background: JoinSet::new(),
            presence: None,
            cluster_version: ClusterVersion::default(),
        };
        let Surroundings {
            address,
            certificate,
            tls,
            access,
            admission,
            election,
        } = match config.mode {
            Mode::Delegated(options) => self.behind_cluster(*options, &mut parts).await?,
            Mode::Standalone(standalone) => self.alone(standalone).await?,
        };
        let Parts {
            definitions,
            mut readiness,
            mut background,
            mut presence,
            cluster_version,
        } = parts;

        let storages: Vec<_> = databases
            .iter()
            .map(|database| database.storage.clone())
            .collect();
        if let Some(presence) = presence.as_ref().filter(|_| keeps_anything) {
            let namespaces =
                Namespaces::follow(&presence.cluster.client, "or keep no history".into());
            let namespaces: Arc<dyn NamespaceUids> = Arc::new(namespaces);
            storages
                .iter()
                .for_each(|it| it.set_namespaces(&namespaces));
        }
        for storage in &storages {
            storage.set_max_object_bytes(config.common.limits.object_size.max_object_size);
            if let Some(file) = &config.common.encryption_provider_config {
                storage.encrypt_as(file)?;
            }
            storage.open().await?;
        }
        #[cfg(feature = "database")]
        let mut protection = super::protection::Protection::default();
        #[cfg(feature = "database")]
        if let Some(presence) = &presence {
            protection
                .check(presence, &databases, &mut background)
                .await?;
            if self.jobs.has_hooks_or_gates() {
                protection.until_trusted().await;
            }
        }
        self.jobs.run_hooks().await?;
        if let Some(presence) = &mut presence {
            presence.read_crds(&catalogue, &definitions).await;
        }
        #[cfg(feature = "database")]
        check_flags(&protection.publish(&catalogue, retention).await?)?;
        let (checked, counted) = (storages.clone(), storages.clone());
        if !storages.is_empty() {
            readiness.add("storage", move || {
                checked.iter().try_for_each(Storage::health)
            });
        }
        let metrics = Metrics::new(certificate, move || {
            counted.iter().flat_map(Storage::counts).collect()
        });
        #[cfg(feature = "database")]
        let metrics =
            metrics.with(protection.show_status(presence.as_ref(), &databases, &mut background));
        let metrics = Arc::new(metrics);
        let stopping = CancellationToken::new();
        let stopped = stopping.clone();
        readiness.add("shutdown", move || {
            if stopped.is_cancelled() {
                Err("shutting down".into())
            } else {
                Ok(())
            }
        });

        let own_metrics = self.jobs.metrics.clone();
        let limit = config.common.readiness_timeout;
        let periodic = self.jobs.start(
            limit,
            election,
            &mut readiness,
            &mut background,
            stopping.clone(),
        );
        let debug = self.log_level.map(LogLevel::router).unwrap_or_default();

        let handler = Arc::new(Handler {
            auditor,
            access,
            admission,
            cluster_version,
            catalogue: catalogue.clone(),
            storages,
            extra_routes,
            router: http::router(catalogue, readiness, metrics.clone(), own_metrics).merge(debug),
            limits: Limits::new(config.common.limits),
            metrics,
            shutdown,
            abort: CancellationToken::new(),
            tasks: TaskTracker::new(),
            stalls: Default::default(),
        });
        let (listener, address) = listen(address)?;
        background.spawn(http::serve(listener, tls, handler.clone()).map(Ok));
        background.spawn(expiry::run(handler.clone()).map(Ok));
        if let Some(presence) = &mut presence {
            presence.start(&mut background);
        }
        #[cfg(feature = "database")]
        protection.start(&mut background);
        // Tracked, so that a shutdown waits for the Lease to be released.
        handler.tasks.spawn(periodic);
        let named = definitions.iter().filter(|it| !it.stands_for_routes());
        let names: Vec<_> = named.map(Definition::name).collect();
        tracing::info!(%address, resources = names.join(","), "serving");
        Ok(Server {
            address,
            handler,
            #[cfg(feature = "database")]
            protection,
            background,
            stopping,
            shutdown_delay: config.common.shutdown_delay_duration,
        })
    }

    async fn behind_cluster(
        &mut self,
        options: ServeOptions,
        parts: &mut Parts,
    ) -> Result<Surroundings, ServerError> {
        let connect = async |file: &Option<PathBuf>| {
            let delegated = options.authorization.authorization_kubeconfig.as_ref();
            cluster::client(
                cluster::connect(
                    file.as_ref()
                        .or(options.kubeconfig.as_ref())
                        .or(delegated)
                        .map(PathBuf::as_path),
                )
                .await?,
            )
        };
        let client = connect(&None).await?;
        self.client.bind(&client);
        // With connections of its own, so that a busy Store cannot cost the Lease.
        let election = if self.jobs.has_tasks() {
            Election::new(&options.election, connect(&None).await?)?
        } else {
            None
        };
        let certificate = follow_certificate(client, &options, parts).await?;
        let tls = tls::Acceptor::new(&certificate, &options.tls_min_version)?;

        // Reviews have connections of their own, so that they never queue behind a Store's calls.
        let reviewer = connect(&options.authentication.authentication_kubeconfig).await?;
        let custom = std::mem::take(&mut self.authenticators);
        let authentication =
            Authentication::start(options.authentication.clone(), Some(reviewer), custom).await?;
        let reviewer = connect(&options.authorization.authorization_kubeconfig).await?;
        let delegated = DelegatedAuthorizer::new(reviewer, &options.authorization);
        if self.authorizer.is_none() {
            delegated.check_rights().await?;
        }
        let authorizers = Arc::new(Authorizers {
            own: self.authorizer.take(),
            cluster: Arc::new(delegated),
        });
        parts.background.spawn(
            parts
                .cluster_version
                .follow(connect(&None).await?)
                .await
                .map(Ok),
        );
        let admission = start_admission(connect(&None).await?, &options, parts)?;
        let address = (options.bind_address, options.secure_port).into();
        Ok(Surroundings {
            address,
            certificate,
            tls,
            access: Access {
                authentication,
                authorizers,
                options: options.authorization,
                unrestricted: false,
            },
            election,
            admission,
        })
    }

    async fn alone(&mut self, standalone: Standalone) -> Result<Surroundings, ServerError> {
        let certificate =
            ServingCertificate::from_pem(&standalone.serving.cert, &standalone.serving.key)?;
        let (address, standalone) = (
            (Ipv4Addr::LOCALHOST, standalone.port).into(),
            Arc::new(standalone),
        );
        let custom = std::mem::take(&mut self.authenticators);
        let access = Access {
            unrestricted: self.authorizer.is_none(),
            authentication: Authentication::standalone(standalone, custom).await?,
            authorizers: Arc::new(Authorizers::without_cluster(self.authorizer.take())),
            options: AuthorizationOptions::default(),
        };
        Ok(Surroundings {
            address,
            tls: tls::Acceptor::new(&certificate, "VersionTLS12")?,
            certificate,
            access,
            admission: None,
            election: None,
        })
    }

    fn choose_storage(&self, options: &CommonOptions) -> Result<(), ServerError> {
        // A bad --store is refused even if nothing uses it.
        let own = self
            .storage
            .get()
            .cloned()
            .unwrap_or_else(Storage::without_location);
        if options.store.is_some() || self.storage.get().is_some() {
            own.set_location(
                &options
                    .store
                    .clone()
                    .unwrap_or_else(|| default_store(Path::new(""))),
            )?;
        }
        if let Some(bytes) = options.storage_cache_size {
            own.set_cache_size(bytes);
        }
        Ok(())
    }
}

async fn follow_certificate(
    client: kube::Client,
    options: &ServeOptions,
    parts: &mut Parts,
) -> Result<ServingCertificate, ServerError> {
    let (presence, registered) = Presence::prepare(client, options, &parts.definitions).await?;
    parts.presence = Some(presence);
    let certificate = registered.map_or_else(|| serving_certificate(options), Ok)?;
    parts
        .background
        .spawn(certificate.clone().follow_files().map(Ok));
    Ok(certificate)
}

fn start_admission(
    client: kube::Client,
    options: &ServeOptions,
    parts: &mut Parts,
) -> Result<Option<Arc<dyn Admission>>, ServerError> {
    let served = parts.definitions.clone();
    let Some((admission, following)) = ClusterAdmission::start(client, &options.admission, served)?
    else {
        return Ok(None);
    };
    parts.background.spawn(following.map(Ok));
    let checked = admission.clone();
    parts.readiness.add("admission", move || checked.health());
    Ok(Some(admission))
}

/// Never memory, even in a build without SQLite: losing data has to be asked for.
pub(crate) fn default_store(folder: &Path) -> String {
    format!("sqlite:{}", folder.join("kube-delegate.db").display())
}

fn serving_certificate(options: &ServeOptions) -> Result<ServingCertificate, ServerError> {
    let in_folder = options
        .cert_dir
        .iter()
        .flat_map(|folder| ["apiserver", "tls"].map(|name| folder.join(name)));
    let found = in_folder
        .map(|stem| (stem.with_extension("crt"), stem.with_extension("key")))
        .find(|(cert, _)| cert.exists());
    if let Some((cert, key)) = options
        .tls_cert_file
        .clone()
        .zip(options.tls_private_key_file.clone())
        .or(found)
    {
        return ServingCertificate::from_files(cert, key);
    }
    tracing::warn!(
        "serving a self-signed certificate, which no caBundle matches; pass --tls-cert-file or --register"
    );
    let pair = Authority::generate("kube-delegate")?.issue_serving(&["localhost", "127.0.0.1"])?;
    ServingCertificate::from_pem(pair.cert, pair.key)
}

/// Gives the address as it was asked for, with the port that was chosen.
fn listen(address: SocketAddr) -> Result<(TcpListener, SocketAddr), ServerError> {
    let bound =
        http::listen(address).and_then(|listener| Ok((listener.local_addr()?.port(), listener)));
    bound
        .map(|(port, listener)| (listener, SocketAddr::new(address.ip(), port)))
        .map_err(|error| {
            let cure = match error.kind() {
                ErrorKind::AddrInUse => {
                    "stop what is using the port, or choose another with --secure-port"
                }
                ErrorKind::PermissionDenied => "choose a port above 1023 with --secure-port",
                _ => "check --bind-address",
            };
            ServerError::new(format!("cannot listen on {address}: {error}; {cure}"))
                .with_source(error)
        })
}
