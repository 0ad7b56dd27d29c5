//! The ways to deliver a version. A pass does what can be done now, and never waits.

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use crate::{
    api::{Policy, ReconfigurationSpec},
    pods::{VERSION, has_settled, is_labelled, is_ready},
    workload::{Setback, Workload},
};

const PODS_AT_ONCE: usize = 16;

pub(crate) struct Pass<'a> {
    pub workload: &'a Workload,
    pub spec: &'a ReconfigurationSpec,
    pub version: &'a str,
}

impl Pass<'_> {
    /// `Ok` once every Pod is done. `updated` is how many were as the pass began.
    pub(crate) async fn run(&self, updated: &mut usize) -> Result<(), Setback> {
        let Workload { pods, replicas, .. } = self.workload;
        let pending: Vec<_> = pods.iter().filter(|pod| !self.is_done(pod)).collect();
        *updated = pods.len() - pending.len();
        let awaited = match self.spec.policy {
            Policy::Restart => self
                .workload
                .restart(self.version)
                .await
                .map(|()| pending)?,
            Policy::Parallel => self.deliver(pending.clone()).await.map(|()| pending)?,
            Policy::Online => {
                self.deliver(
                    pending
                        .iter()
                        .copied()
                        .filter(|pod| is_ready(pod))
                        .collect(),
                )
                .await?;
                pending
            }
            Policy::Rolling => self.roll(pending).await?,
        };
        match awaited.first() {
            Some(pod) => Err(Setback::Wait(format!("waiting for {}", pod.name_any()))),
            None if pods.len() < *replicas && self.spec.policy != Policy::Parallel => {
                Err(self.miscount())
            }
            None => Ok(()),
        }
    }

    fn is_done(&self, pod: &Pod) -> bool {
        match self.spec.policy {
            Policy::Restart => {
                pod.annotations()
                    .get(VERSION)
                    .is_some_and(|it| it == self.version)
                    && is_ready(pod)
            }
            Policy::Parallel | Policy::Online => is_labelled(pod, self.version),
            Policy::Rolling => {
                is_labelled(pod, self.version) && has_settled(pod, self.workload.settle_time)
            }
        }
    }

    /// Restarts the Pods in the window, and gives them.
    async fn roll<'p>(&self, mut pending: Vec<&'p Pod>) -> Result<Vec<&'p Pod>, Setback> {
        let Workload {
            pods,
            replicas,
            strategy,
            ..
        } = self.workload;
        if pods.len() < *replicas || strategy.needs_exact_count && pods.len() != *replicas {
            return Err(self.miscount());
        }
        // A restart can change roles, and so the order. A Pod that is under way keeps its place in the window.
        pending.sort_by_key(|pod| !is_labelled(pod, self.version));
        let beyond = pending.split_off(pending.len().min(self.spec.window(*replicas).unwrap_or(1)));
        if let Some(pod) = beyond.iter().find(|pod| !is_ready(pod)) {
            return Err(Setback::Wait(format!("{} is not Ready", pod.name_any())));
        }
        self.deliver(pending.clone()).await.map(|()| pending)
    }

    /// Calls the sidecar of each Pod that lacks the label. One that fails does not hold up the others.
    async fn deliver(&self, mut pods: Vec<&Pod>) -> Result<(), Setback> {
        pods.retain(|pod| !is_labelled(pod, self.version));
        let calls: Vec<_> = pods.into_iter().map(|pod| self.deliver_to(pod)).collect();
        futures::stream::iter(calls)
            .buffered(PODS_AT_ONCE)
            .collect::<Vec<_>>()
            .await
            .into_iter()
            .collect()
    }

    async fn deliver_to(&self, pod: &Pod) -> Result<(), Setback> {
        match self.spec.policy {
            Policy::Online => {
                self.workload
                    .update(pod, &self.spec.parameters, self.version)
                    .await
            }
            _ => {
                self.workload
                    .restart_containers(pod, &self.spec.containers, self.version)
                    .await
            }
        }
    }

    fn miscount(&self) -> Setback {
        Setback::Wait(format!(
            "there are {} Pods for {} replicas",
            self.workload.pods.len(),
            self.workload.replicas
        ))
    }
}
