//! A Task's status, read off its Pod.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::{
    api::core::v1::{ContainerState, ContainerStatus, Pod, PodStatus},
    apimachinery::pkg::apis::meta::v1::Time,
};

use crate::api::{Container, Outcome, State, TaskStatus};

pub(crate) fn of(pod: &Pod) -> TaskStatus {
    let status = &pod.status.clone().unwrap_or_default();
    let ending = match status.phase.as_deref() {
        Some("Succeeded") => Some(Outcome::Succeeded),
        Some("Failed") => Some(Outcome::Failed),
        _ => None,
    };
    let state = match ending {
        Some(_) => State::Terminated,
        None if pod.metadata.deletion_timestamp.is_some() => State::Killing,
        None if status.phase.as_deref() == Some("Running") => State::Running,
        None => State::Starting,
    };
    let (reason, message) = reason(status).unzip();
    TaskStatus {
        state,
        result: if containers(status).any(ran_out_of_memory) {
            Some(Outcome::Failed)
        } else {
            ending
        },
        reason,
        message: message.flatten(),
        node: pod.spec.as_ref().and_then(|spec| spec.node_name.clone()),
        running_at: running_at(status).map(Time),
        finished_at: ending.and_then(|_| finished_at(pod, status)).map(Time),
        containers: containers(status).map(summary).collect(),
    }
}

fn containers(status: &PodStatus) -> impl Iterator<Item = &ContainerStatus> {
    status
        .init_container_statuses
        .iter()
        .chain(&status.container_statuses)
        .flatten()
}

fn states(status: &PodStatus) -> impl Iterator<Item = &ContainerState> {
    containers(status).filter_map(|container| container.state.as_ref())
}

/// A Pod can succeed although a process in it was killed.
fn ran_out_of_memory(container: &ContainerStatus) -> bool {
    let mut ends = container
        .state
        .iter()
        .chain(&container.last_state)
        .filter_map(|state| state.terminated.as_ref());
    ends.any(|end| end.reason.as_deref() == Some("OOMKilled"))
}

/// The first reason that there is, with its message.
fn reason(status: &PodStatus) -> Option<(String, Option<String>)> {
    let failed = ["PodScheduled", "Initialized"]
        .into_iter()
        .filter_map(|kind| {
            status
                .conditions
                .iter()
                .flatten()
                .find(|condition| condition.type_ == kind && condition.status == "False")
        });
    let waiting = states(status).filter_map(|state| state.waiting.as_ref());
    let terminated = states(status).filter_map(|state| state.terminated.as_ref());
    std::iter::once((&status.reason, &status.message))
        .chain(failed.map(|it| (&it.reason, &it.message)))
        .chain(waiting.map(|it| (&it.reason, &it.message)))
        .chain(terminated.map(|it| (&it.reason, &it.message)))
        .find_map(|(reason, message)| Some((reason.clone()?, message.clone())))
}

/// Init containers do not count: the task itself has not begun while they run.
fn running_at(status: &PodStatus) -> Option<Timestamp> {
    let states = status
        .container_statuses
        .iter()
        .flatten()
        .filter_map(|container| container.state.as_ref());
    let start = |state: &ContainerState| match &state.running {
        Some(running) => known(&running.started_at),
        None => known(&state.terminated.as_ref()?.started_at),
    };
    states.filter_map(start).max()
}

fn finished_at(pod: &Pod, status: &PodStatus) -> Option<Timestamp> {
    let started = known(&status.start_time);
    let deadline = || {
        let seconds = pod.spec.as_ref()?.active_deadline_seconds?;
        let exceeded = status.reason.as_deref() == Some("DeadlineExceeded");
        started
            .filter(|_| exceeded)?
            .checked_add(SignedDuration::from_secs(seconds))
            .ok()
    };
    let last = states(status)
        .filter_map(|state| known(&state.terminated.as_ref()?.finished_at))
        .max();
    last.or_else(deadline)
        .or(started)
        .or_else(|| known(&pod.metadata.creation_timestamp))
}

/// Container runtimes report the epoch for what never happened.
fn known(time: &Option<Time>) -> Option<Timestamp> {
    time.as_ref()
        .map(|time| time.0)
        .filter(|time| *time > Timestamp::UNIX_EPOCH)
}

fn summary(container: &ContainerStatus) -> Container {
    let ContainerState {
        terminated,
        waiting,
        ..
    } = container.state.clone().unwrap_or_default();
    Container {
        name: container.name.clone(),
        restarts: container.restart_count,
        exit_code: terminated.as_ref().map(|end| end.exit_code),
        reason: terminated
            .and_then(|end| end.reason)
            .or(waiting.and_then(|wait| wait.reason)),
    }
}
