//! What a Pod says about its progress.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodCondition};
use kube::ResourceExt;

/// As a label: the version that the Pod's sidecar has been given. As an annotation: the one that the Pod was made for.
pub(crate) const VERSION: &str = "reconfigure.example.com/version";
/// An annotation: the IDs of the containers that were stopped for that version.
pub(crate) const STOPPED: &str = "reconfigure.example.com/stopped";

pub(crate) fn is_labelled(pod: &Pod, version: &str) -> bool {
    pod.labels()
        .get(VERSION)
        .is_some_and(|label| label == version)
}

pub(crate) fn is_ready(pod: &Pod) -> bool {
    ready_condition(pod).is_some()
}

/// Whether the Pod has come back from its restart, and stayed Ready for `time`. Ready alone proves
/// nothing, since the kubelet may not have noticed the restart yet.
pub(crate) fn has_settled(pod: &Pod, time: Duration) -> bool {
    let Some(ready) = ready_condition(pod) else {
        return false;
    };
    let stopped: Vec<_> = pod
        .annotations()
        .get(STOPPED)
        .into_iter()
        .flat_map(|ids| ids.split(','))
        .collect();
    let is_new = |container: &ContainerStatus| {
        container
            .container_id
            .as_deref()
            .is_some_and(|id| !stopped.contains(&id))
    };
    let starts = containers(pod).filter_map(|container| {
        container
            .state
            .as_ref()?
            .running
            .as_ref()?
            .started_at
            .as_ref()
    });
    let since = starts
        .chain(&ready.last_transition_time)
        .map(|time| time.0)
        .max();
    containers(pod).all(is_new)
        && since.is_some_and(|since| {
            Timestamp::now().duration_since(since).as_secs_f64() >= time.as_secs_f64()
        })
}

/// The IDs of the containers called `names`, or of them all if there are no names.
pub(crate) fn container_ids(pod: &Pod, names: &[String]) -> Result<Vec<String>, String> {
    let all = pod
        .spec
        .iter()
        .flat_map(|spec| &spec.containers)
        .map(|container| &container.name);
    let names: Vec<_> = if names.is_empty() {
        all.collect()
    } else {
        names.iter().collect()
    };
    let id = |name: &String| {
        containers(pod)
            .find(|container| container.name == *name)?
            .container_id
            .clone()
    };
    names
        .into_iter()
        .map(|name| id(name).ok_or_else(|| format!("its container {name:?} has no ID")))
        .collect()
}

fn containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    pod.status
        .iter()
        .flat_map(|status| &status.container_statuses)
        .flatten()
}

fn ready_condition(pod: &Pod) -> Option<&PodCondition> {
    pod.status
        .as_ref()?
        .conditions
        .as_ref()?
        .iter()
        .find(|it| it.type_ == "Ready" && it.status == "True")
}
