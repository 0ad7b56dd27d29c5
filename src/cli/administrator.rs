//! The commands that act on a cluster with the user's own rights: `release` and `resume`.

use std::path::PathBuf;

use kube::config::Kubeconfig;

use super::logging::LoggingOptions;
use crate::{
    ServerError,
    adopt::{self, ReleaseOptions},
    cluster,
    protect::{self, ResumeOptions},
};

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Release")]
pub(super) struct ReleaseCommand {
    #[command(flatten)]
    options: ReleaseOptions,
    #[command(flatten)]
    cluster: ClusterOptions,
    #[command(flatten)]
    logging: LoggingOptions,
}

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Resume")]
pub(super) struct ResumeCommand {
    #[command(flatten)]
    options: ResumeOptions,
    #[command(flatten)]
    cluster: ClusterOptions,
    #[command(flatten)]
    logging: LoggingOptions,
}

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "The cluster")]
pub(super) struct ClusterOptions {
    /// The cluster, with an administrator's rights [default: the one that kubectl would use]
    #[arg(id = "release-kubeconfig", long = "kubeconfig", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context [default: its current one]
    #[arg(id = "release-context", long = "context", value_name = "NAME")]
    context: Option<String>,
}

impl ReleaseCommand {
    pub(super) async fn run(self) -> Result<(), ServerError> {
        self.options.check()?;
        self.logging.install()?;
        adopt::release(self.cluster.connect().await?, &self.options).await
    }
}

impl ResumeCommand {
    pub(super) async fn run(self) -> Result<(), ServerError> {
        self.logging.install()?;
        protect::resume(self.cluster.connect().await?, &self.options).await
    }
}

impl ClusterOptions {
    async fn connect(&self) -> Result<kube::Client, ServerError> {
        let config = self.config().await?;
        tracing::info!("using the cluster at {}", config.cluster_url);
        cluster::client(config)
    }

    pub(super) async fn config(&self) -> Result<kube::Config, ServerError> {
        let file = match &self.kubeconfig {
            Some(path) => Kubeconfig::read_from(path),
            None => Kubeconfig::read(),
        };
        let mut file = match file {
            Ok(file) => file,
            Err(_)
                if self.kubeconfig.is_none()
                    && std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() =>
            {
                return cluster::connect(None).await;
            }
            Err(error) => {
                return Err(ServerError::caused_by(
                    "cannot read the kubeconfig; check --kubeconfig",
                    error,
                ));
            }
        };
        file.current_context = self.context.clone().or(file.current_context);
        cluster::current_context(file)
            .map_err(|error| ServerError::caused_by("cannot use the kubeconfig", error))
    }
}
