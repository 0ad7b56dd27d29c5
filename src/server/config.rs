//! The flags that say how a server runs. Those that kube-apiserver has too have its names.

use std::{ffi::OsString, fmt, net::IpAddr, path::PathBuf, time::Duration};

use clap::Parser;

use super::{Standalone, election::ElectionOptions};
use crate::{
    audit::AuditOptions,
    base::{duration, error::ServerError, flags, quantity, tls},
    cluster::{AdmissionOptions, AuthenticationOptions, AuthorizationOptions},
    delegate::RetentionOptions,
    http::LimitOptions,
    install::{AdoptOptions, RegisterOptions},
};

/// How to run, for a program that starts the server itself with [`ServerBuilder::start`](crate::ServerBuilder::start).
///
/// ```no_run
/// use kube_delegate::{Server, ServerConfig};
///
/// # async fn example(server: kube_delegate::ServerBuilder) -> Result<(), kube_delegate::ServerError> {
/// let config = ServerConfig::from_flags(["--secure-port=8443", "--tls-cert-file=tls.crt", "--tls-private-key-file=tls.key"])?;
/// let server = server.start(config).await?;
/// server.serve_until(async { tokio::signal::ctrl_c().await.unwrap_or_default() }).await
/// # }
/// ```
pub struct ServerConfig {
    pub(crate) mode: Mode,
    pub(crate) common: CommonOptions,
}

pub(crate) enum Mode {
    /// Behind a cluster, which says who may call.
    Delegated(Box<ServeOptions>),
    /// On loopback, with credentials of its own.
    Standalone(Standalone),
}

impl ServerConfig {
    /// From the flags of the `serve` command, other than those for logging, `--crd` and `--tokens`.
    pub fn from_flags(
        flags: impl IntoIterator<Item = impl Into<OsString> + Clone>,
    ) -> Result<Self, ServerError> {
        #[derive(Parser)]
        #[command(no_binary_name = true)]
        struct Flags {
            #[command(flatten)]
            serve: ServeOptions,
            #[command(flatten)]
            common: CommonOptions,
        }
        let Flags { serve, common } = Flags::try_parse_from(flags).map_err(ServerError::usage)?;
        Ok(Self {
            mode: Mode::Delegated(Box::new(serve)),
            common,
        })
    }
}

impl CommonOptions {
    /// The defaults, with objects in memory whatever the environment says.
    pub(crate) fn in_memory() -> Result<Self, ServerError> {
        flags::parse(&["--store=memory"]).map_err(ServerError::usage)
    }
}

impl fmt::Debug for ServerConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerConfig").finish_non_exhaustive()
    }
}

/// Not `Debug`, since the store's URL may hold a password.
#[derive(clap::Args, Clone)]
pub(crate) struct CommonOptions {
    /// Where objects are kept: memory, sqlite:PATH, postgres://…, or url-file:PATH for a file that holds one of those; for `manifests`, just sqlite or postgres will do [default: sqlite:kube-delegate.db, under dev in --dir]
    #[arg(
        long,
        value_name = "URL",
        env = "KUBE_DELEGATE_STORE",
        hide_env_values = true,
        help_heading = "Storage"
    )]
    pub store: Option<String>,

    /// Memory for stored objects and recent changes; what does not fit is read from the database [default: 256Mi]
    #[arg(long, value_name = "QUANTITY", value_parser = quantity::parse_bytes, help_heading = "Storage")]
    pub storage_cache_size: Option<usize>,
    /// Encrypt objects at rest as this EncryptionConfiguration says; reloaded when it changes
    #[arg(long, value_name = "FILE", help_heading = "Storage")]
    pub encryption_provider_config: Option<PathBuf>,

    /// How long to go on serving after SIGTERM, with /readyz failing
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = duration::parse, help_heading = "Serving")]
    pub shutdown_delay_duration: Duration,

    /// How long a readiness gate may stay closed before the server gives up
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = duration::parse, help_heading = "Serving")]
    pub readiness_timeout: Duration,

    #[command(flatten)]
    pub limits: LimitOptions,

    #[command(flatten)]
    pub retention: RetentionOptions,
    #[command(flatten)]
    pub audit: AuditOptions,
}

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Serving")]
pub(crate) struct ServeOptions {
    /// The cluster to serve behind [default: the one whose pod this is]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// The address to listen on
    #[arg(long, value_name = "IP", default_value = "0.0.0.0")]
    pub bind_address: IpAddr,

    /// The port to listen on
    #[arg(long, value_name = "PORT", default_value_t = 443)]
    pub secure_port: u16,

    /// The serving certificate and its chain, as PEM; reloaded when it changes [default: a self-signed one]
    #[arg(long, value_name = "FILE", requires = "tls_private_key_file")]
    pub tls_cert_file: Option<PathBuf>,

    /// The serving certificate's key, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    pub tls_private_key_file: Option<PathBuf>,

    /// A folder with apiserver.crt and apiserver.key, or tls.crt and tls.key, used without --tls-cert-file
    #[arg(long, value_name = "DIR")]
    pub cert_dir: Option<PathBuf>,

    /// The oldest version of TLS to accept: VersionTLS12 or VersionTLS13
    #[arg(long, value_name = "VERSION", default_value = "VersionTLS12")]
    pub tls_min_version: String,

    #[command(flatten)]
    pub registration: RegisterOptions,

    #[command(flatten)]
    pub adoption: AdoptOptions,

    #[command(flatten)]
    pub authentication: AuthenticationOptions,

    #[command(flatten)]
    pub authorization: AuthorizationOptions,

    #[command(flatten)]
    pub admission: AdmissionOptions,

    #[command(flatten)]
    pub election: ElectionOptions,
}

impl ServeOptions {
    /// What the parser lets through, and yet no cluster could make right. `manifests` checks this too.
    pub(crate) fn check(&self) -> Result<(), ServerError> {
        if !self.adoption.groups().is_empty() && !self.registration.register {
            return Err(ServerError::new(
                "--adopt needs --register, and so cannot be given certificate files",
            ));
        }
        tls::versions_from(&self.tls_min_version)?;
        self.authentication.check()?;
        self.admission.check()
    }
}

impl ServerError {
    /// clap's message on one line, without its usage text.
    pub(crate) fn usage(error: clap::Error) -> Self {
        let text = error.to_string();
        let lines = text
            .lines()
            .map(str::trim)
            .take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
        let line = lines
            .filter(|line| !line.is_empty())
            .collect::<Vec<_>>()
            .join(" ")
            .replace(" tip:", ";");
        Self::new(format!(
            "{}; see --help",
            line.trim_start_matches("error: ")
        ))
    }
}
