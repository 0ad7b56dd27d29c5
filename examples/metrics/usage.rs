//! `metrics.k8s.io`: the CPU and memory of Nodes and Pods.

use k8s_openapi::{
    api::core::v1::{Node, Pod},
    apimachinery::pkg::{api::resource::Quantity, apis::meta::v1::Time},
};
use kube::{Resource, api::ObjectMeta};
use kube_delegate::{Context, Error, List, ListOptions, Result, Store};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::readings::{Readings, now, reading};

const WINDOW: &str = "30s";

#[derive(Deserialize, Serialize, JsonSchema)]
pub(crate) struct NodeMetrics {
    metadata: ObjectMeta,
    timestamp: Time,
    window: String,
    usage: Usage,
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub(crate) struct PodMetrics {
    metadata: ObjectMeta,
    timestamp: Time,
    window: String,
    containers: Vec<ContainerMetrics>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct ContainerMetrics {
    name: String,
    usage: Usage,
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Usage {
    cpu: Quantity,
    memory: Quantity,
}

fn usage(object: &impl Resource) -> Option<Usage> {
    Some(Usage {
        cpu: reading(object, "cpu")?,
        memory: reading(object, "memory")?,
    })
}

/// With the object's own labels, so that the Delegate can apply selectors.
fn metadata(object: &impl Resource) -> ObjectMeta {
    let ObjectMeta {
        name,
        namespace,
        labels,
        ..
    } = object.meta().clone();
    ObjectMeta {
        name,
        namespace,
        labels,
        ..Default::default()
    }
}

fn of_node(node: &Node) -> Option<NodeMetrics> {
    Some(NodeMetrics {
        metadata: metadata(node),
        timestamp: now(),
        window: WINDOW.into(),
        usage: usage(node)?,
    })
}

/// All of a Pod's usage is put down to its first container.
fn of_pod(pod: &Pod) -> Option<PodMetrics> {
    let name = pod.spec.as_ref()?.containers.first()?.name.clone();
    let containers = vec![ContainerMetrics {
        name,
        usage: usage(pod)?,
    }];
    Some(PodMetrics {
        metadata: metadata(pod),
        timestamp: now(),
        window: WINDOW.into(),
        containers,
    })
}

impl Store<NodeMetrics> for Readings<Node> {
    async fn get(&self, ctx: &Context, name: &str) -> Result<NodeMetrics> {
        self.object(ctx.namespace(), name)
            .and_then(|node| of_node(&node))
            .ok_or_else(Error::not_found)
    }

    async fn list(&self, _: &Context, _: &ListOptions) -> Result<List<NodeMetrics>> {
        Ok(self
            .objects()
            .iter()
            .filter_map(|node| of_node(node))
            .collect())
    }
}

impl Store<PodMetrics> for Readings<Pod> {
    async fn get(&self, ctx: &Context, name: &str) -> Result<PodMetrics> {
        self.object(ctx.namespace(), name)
            .and_then(|pod| of_pod(&pod))
            .ok_or_else(Error::not_found)
    }

    async fn list(&self, _: &Context, _: &ListOptions) -> Result<List<PodMetrics>> {
        Ok(self
            .objects()
            .iter()
            .filter_map(|pod| of_pod(pod))
            .collect())
    }
}
