//! Where the numbers come from: annotations, which stand in for a monitoring system.

use std::{collections::BTreeSet, fmt::Debug, sync::Arc};

use futures::StreamExt;
use k8s_openapi::{
    apimachinery::pkg::{api::resource::Quantity, apis::meta::v1::Time},
    jiff::Timestamp,
};
use kube::{
    Api, Resource, ResourceExt,
    runtime::{WatchStreamExt, reflector, watcher},
};
use kube_delegate::{Object, ServerBuilder, policy_rule};

const PREFIX: &str = "metrics.example.com/";

/// The cluster's objects of one kind, kept up to date.
#[derive(Clone)]
pub(crate) struct Readings<K: Resource<DynamicType = ()> + 'static>(reflector::Store<K>);

impl<K: Resource<DynamicType = ()> + Object + Clone + Debug> Readings<K> {
    /// The server is not ready until they have been listed.
    pub(crate) fn follow(server: ServerBuilder) -> (ServerBuilder, Self) {
        let (cache, writer) = reflector::store();
        let events = watcher(Api::<K>::all(server.client()), Default::default())
            .default_backoff()
            .reflect(writer);
        let readings = Self(cache.clone());
        let server = server
            .needs(policy_rule::<K>(&["list", "watch"]))
            .ready_when(K::plural(&()), async move {
                tokio::spawn(events.for_each(|_| async {}));
                Ok(cache.wait_until_ready().await?)
            });
        (server, readings)
    }

    pub(crate) fn object(&self, namespace: Option<&str>, name: &str) -> Option<Arc<K>> {
        let mut key = reflector::ObjectRef::new(name);
        key.namespace = namespace.map(Into::into);
        self.0.get(&key)
    }

    pub(crate) fn objects(&self) -> Vec<Arc<K>> {
        self.0.state()
    }

    /// Every metric that some object has just now.
    pub(crate) fn names(&self) -> BTreeSet<String> {
        let objects = self.objects();
        let keys = objects
            .iter()
            .flat_map(|object| object.annotations().keys());
        keys.filter_map(|key| key.strip_prefix(PREFIX))
            .map(String::from)
            .collect()
    }
}

/// A whole number, with or without a unit. Anything else is ignored, since clients would refuse the whole reply.
pub(crate) fn reading(object: &impl Resource, metric: &str) -> Option<Quantity> {
    let text = object.annotations().get(&format!("{PREFIX}{metric}"))?;
    let number = ["m", "k", "M", "G", "Ki", "Mi", "Gi"]
        .iter()
        .find_map(|unit| text.strip_suffix(unit));
    number
        .unwrap_or(text)
        .parse::<u32>()
        .ok()
        .map(|_| Quantity(text.clone()))
}

pub(crate) fn now() -> Time {
    Time(Timestamp::now())
}
