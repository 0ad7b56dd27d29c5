//! Watches the cluster for what a group's replica must react to.

use std::{collections::HashSet, sync::Arc};

use futures::{FutureExt, StreamExt};
use k8s_openapi::{
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    kube_aggregator::pkg::apis::apiregistration::v1::APIService,
};
use kube::{
    Api, ResourceExt,
    core::PartialObjectMeta,
    runtime::{
        WatchStreamExt,
        watcher::{Config, Event, watcher},
    },
};
use tokio::sync::Notify;

use super::{Group, crd, etcd_version, probe};

/// Each has one listener, and is remembered until that listens.
#[derive(Default)]
pub(super) struct Signals {
    /// A CRD of the group has been written, perhaps only by us.
    pub crd_written: Notify,
    /// There may be work, once the present work is done.
    pub woken: Notify,
    /// There is work that cannot wait for the present work.
    pub interrupted: Notify,
}

impl Signals {
    pub(super) fn wake(&self) {
        self.woken.notify_one();
    }

    pub(super) fn interrupt(&self) {
        self.interrupted.notify_one();
        self.wake();
    }

    /// For one who is about to look at everything anyway.
    pub(super) fn clear(&self) {
        self.woken.notified().now_or_never();
        self.interrupted.notified().now_or_never();
    }
}

pub(super) async fn watch_crds(group: Arc<Group>, signals: Arc<Signals>) {
    let api = Api::<PartialObjectMeta<CustomResourceDefinition>>::all(group.cluster.client.clone());
    let mut events = watcher(api, Config::default()).default_backoff().boxed();
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Apply(crd) | Event::Delete(crd))
                if crd::is_in(&group.name, &crd.name_any()) =>
            {
                signals.crd_written.notify_one();
            }
            Ok(Event::InitDone) => signals.crd_written.notify_one(),
            Ok(_) => {}
            Err(error) => tracing::warn!("cannot watch CustomResourceDefinitions: {error}"),
        }
    }
}

pub(super) async fn watch_api_services(group: Arc<Group>, signals: Arc<Signals>) {
    let api = Api::<APIService>::all(group.cluster.client.clone());
    let mut events = watcher(api, Config::default()).default_backoff().boxed();
    // The versions that lead to a Service. One that stops doing so shows the cluster an empty etcd.
    let mut routed = HashSet::new();
    while let Some(event) = events.next().await {
        let exists = !matches!(event, Ok(Event::Delete(_)));
        let api_service = match event {
            Ok(
                Event::Apply(api_service)
                | Event::InitApply(api_service)
                | Event::Delete(api_service),
            ) => api_service,
            Ok(Event::Init | Event::InitDone) => continue,
            Err(error) => {
                tracing::warn!("cannot watch APIServices: {error}");
                continue;
            }
        };
        let spec = api_service.spec.unwrap_or_default();
        let version = spec.version.unwrap_or_default();
        if spec.group.as_ref() != Some(&group.name)
            || [etcd_version::NAME, probe::VERSION].contains(&version.as_str())
        {
            continue;
        }
        if exists && spec.service.is_some() {
            routed.insert(version);
        } else if routed.remove(&version) {
            signals.interrupt();
        }
        signals.wake();
    }
}
