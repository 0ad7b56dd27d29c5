//! The cluster's version of Kubernetes, followed through upgrades.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use k8s_openapi::apimachinery::pkg::version::Info;
use tokio::time::{sleep, timeout};

use super::static_manifests;
use crate::{base::error::chain, semantics::version::KubernetesVersion};

/// `/version` cannot be watched.
const PERIOD: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(5);

/// The version whose rules one server applies. Without a cluster to follow, that is the baseline.
pub(crate) struct ClusterVersion(Arc<AtomicU32>);

impl Default for ClusterVersion {
    fn default() -> Self {
        Self(Arc::new(KubernetesVersion::BASELINE.0.into()))
    }
}

impl ClusterVersion {
    pub(crate) fn get(&self) -> KubernetesVersion {
        KubernetesVersion(self.0.load(Relaxed))
    }

    /// Asks the cluster once, and gives the task that goes on asking. While there is no answer, the last one holds.
    pub(crate) async fn follow(&self, client: kube::Client) -> impl Future<Output = ()> + use<> {
        let mut answer = cluster_version(&client).await;
        if let Err(why) = &answer {
            tracing::warn!(
                "cannot read the cluster's /version, so the strictest checks apply until then: {why}"
            );
        }
        let shared = self.0.clone();
        shared.store(
            answer.as_ref().unwrap_or(&KubernetesVersion::STRICTEST).0,
            Relaxed,
        );
        async move {
            let mut newest = None;
            loop {
                if let Ok(version) = answer {
                    shared.store(version.0, Relaxed);
                    // During an upgrade, kube-apiservers of two versions answer in turn.
                    if Some(version) > newest {
                        newest = Some(version);
                        tracing::info!("the cluster runs Kubernetes 1.{}", version.0);
                        static_manifests::report(&client, version).await;
                    }
                }
                sleep(PERIOD).await;
                answer = cluster_version(&client).await;
            }
        }
    }
}

pub(crate) async fn cluster_version(client: &kube::Client) -> Result<KubernetesVersion, String> {
    let answer = timeout(TIMEOUT, client.apiserver_version())
        .await
        .map_err(|_| "there was no answer in time")?;
    let info = answer.map_err(|error| chain(&error))?;
    parse(&info).ok_or_else(|| format!("{:?} is no version of Kubernetes 1", info.git_version))
}

/// These fields give the binary's version, and `emulationMinor` the emulated one:
/// <https://github.com/kubernetes/apimachinery/blob/v0.34.3/pkg/version/types.go>.
///
/// Vendors add suffixes, as in `36+`, and some builds fill in only `gitVersion`.
fn parse(info: &Info) -> Option<KubernetesVersion> {
    let number = |text: &str| {
        text.split(|c: char| !c.is_ascii_digit())
            .next()?
            .parse::<u32>()
            .ok()
    };
    let version = |(major, minor): (&str, &str)| {
        number(minor)
            .filter(|_| number(major) == Some(1))
            .map(KubernetesVersion)
    };
    version((&info.major, &info.minor))
        .or_else(|| version(info.git_version.trim_start_matches('v').split_once('.')?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn vendors_spell_versions_in_many_ways() {
        for (major, minor, git_version, expected) in [
            ("1", "34", "v1.34.3", Some(34)),
            ("1", "36+", "v1.36.1-eks-4096722", Some(36)),
            ("1", "37", "v0.0.0-master+$Format:%H$", Some(37)),
            ("", "", "v1.37.0+k3s1", Some(37)),
            ("", "", "v0.0.0-master", None),
            ("", "", "", None),
        ] {
            let [major, minor, git_version] = [major, minor, git_version].map(String::from);
            let info = Info {
                major,
                minor,
                git_version,
                ..Info::default()
            };
            assert_eq!(parse(&info), expected.map(KubernetesVersion), "{info:?}");
        }
    }
}
