//! The three metrics APIs that `kubectl top` and the HorizontalPodAutoscaler read. See README.md.

mod readings;
mod usage;
mod values;

use k8s_openapi::api::core::v1::{Node, Pod, Service};
use kube_delegate::{Definition, Delegate, Lookup, LookupName, Server, ServerError};

use self::{
    readings::Readings,
    usage::{NodeMetrics, PodMetrics},
};

#[tokio::main]
async fn main() -> Result<(), ServerError> {
    let (server, nodes) = Readings::<Node>::follow(Server::builder());
    let (server, pods) = Readings::<Pod>::follow(server);
    let (server, services) = Readings::<Service>::follow(server);

    // Ordinary resources, although no CRD could have these names.
    let node_metrics =
        Definition::builder::<NodeMetrics>("metrics.k8s.io/v1beta1", "nodes", "NodeMetrics");
    let pod_metrics =
        Definition::builder::<PodMetrics>("metrics.k8s.io/v1beta1", "pods", "PodMetrics")
            .namespaced();

    // Here the caller chooses the resource's name, and the selectors are arguments.
    let (asked, listed) = (pods.clone(), pods.clone());
    let custom = Lookup::new(
        "custom.metrics.k8s.io/v1beta2",
        "MetricValue",
        |ctx, arguments| async move { values::custom(&asked, ctx.request(), &arguments) },
    )
    .discovery(move || {
        listed
            .names()
            .into_iter()
            .map(|name| LookupName::namespaced(format!("pods/{name}")))
    });

    let asked = services.clone();
    let external = Lookup::new(
        "external.metrics.k8s.io/v1beta1",
        "ExternalMetricValue",
        |ctx, arguments| async move { values::external(&asked, ctx.request(), &arguments) },
    )
    .discovery(move || services.names().into_iter().map(LookupName::namespaced));

    server
        .resource(Delegate::with_definition(node_metrics.build()?, nodes))
        .resource(Delegate::with_definition(pod_metrics.build()?, pods))
        .lookup(custom)
        .lookup(external)
        .run()
        .await
}
