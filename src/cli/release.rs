use std::path::PathBuf;

use kube::config::Kubeconfig;

use super::logging::LoggingOptions;
use crate::{ServerError, adopt, cluster, install::parse_group};

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Release")]
pub(super) struct ReleaseCommand {
    /// The API group that was given to --adopt
    #[arg(id = "release-group", value_name = "GROUP", value_parser = parse_group)]
    group: String,

    /// The cluster, with an administrator's rights [default: the one that kubectl would use]
    #[arg(id = "release-kubeconfig", long = "kubeconfig", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context [default: its current one]
    #[arg(id = "release-context", long = "context", value_name = "NAME")]
    context: Option<String>,

    #[command(flatten)]
    logging: LoggingOptions,
}

impl ReleaseCommand {
    pub(super) async fn run(self) -> Result<(), ServerError> {
        self.logging.install()?;
        let config = self.config().await?;
        tracing::info!("releasing {} in {}", self.group, config.cluster_url);
        adopt::release(cluster::client(config)?, &self.group).await
    }

    async fn config(&self) -> Result<kube::Config, ServerError> {
        let file = match &self.kubeconfig {
            Some(path) => Kubeconfig::read_from(path),
            None => Kubeconfig::read(),
        };
        let mut file = match file {
            Ok(file) => file,
            Err(_) if self.kubeconfig.is_none() && std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() => {
                return cluster::connect(None).await;
            }
            Err(error) => return Err(ServerError::caused_by("cannot read the kubeconfig; check --kubeconfig", error)),
        };
        file.current_context = self.context.clone().or(file.current_context);
        cluster::current_context(file).map_err(|error| ServerError::caused_by("cannot use the kubeconfig", error))
    }
}
