//! `custom.metrics.k8s.io` and `external.metrics.k8s.io`. Their kinds have no metadata.

use k8s_openapi::api::core::v1::{Pod, Service};
use kube::{Resource, ResourceExt};
use kube_delegate::{Attributes, Error, LookupOptions, Result};
use serde_json::{Value, json};

use crate::readings::{Readings, now, reading};

/// `namespaces/NAMESPACE/pods/NAME/METRIC`, where the name `*` stands for the Pods that the selector selects.
pub(crate) fn custom(
    pods: &Readings<Pod>,
    request: &Attributes,
    arguments: &LookupOptions,
) -> Result<Vec<Value>> {
    let metric = request.subresource();
    if request.resource() != "pods" || !pods.names().contains(metric) {
        return Err(Error::not_found());
    }
    let value = |pod: &Pod| {
        Some(json!({
            "describedObject": pod.object_ref(&()),
            "metric": {"name": metric},
            "timestamp": now(),
            "value": reading(pod, metric)?,
        }))
    };
    if request.name() != "*" {
        let found = pods
            .object(Some(request.namespace()), request.name())
            .and_then(|pod| value(&pod));
        return Ok(vec![found.ok_or_else(Error::not_found)?]);
    }
    let all = pods.objects();
    Ok(all
        .iter()
        .filter(|pod| is_selected::<Pod>(pod, request, arguments))
        .filter_map(|pod| value(pod))
        .collect())
}

/// `namespaces/NAMESPACE/METRIC`: one series for each Service that the selector selects.
pub(crate) fn external(
    services: &Readings<Service>,
    request: &Attributes,
    arguments: &LookupOptions,
) -> Result<Vec<Value>> {
    let metric = request.resource();
    if !request.name().is_empty() || !services.names().contains(metric) {
        return Err(Error::not_found());
    }
    let value = |service: &Service| {
        Some(json!({
            "metricName": metric,
            "metricLabels": service.labels(),
            "timestamp": now(),
            "value": reading(service, metric)?,
        }))
    };
    let all = services.objects();
    let selected = all
        .iter()
        .filter(|service| is_selected::<Service>(service, request, arguments));
    Ok(selected.filter_map(|service| value(service)).collect())
}

/// Nothing filters a Lookup's answer, so keeping to the namespace is up to us.
fn is_selected<K: Resource>(object: &K, request: &Attributes, arguments: &LookupOptions) -> bool {
    object.namespace().as_deref() == Some(request.namespace())
        && arguments.label_selector().matches(object.labels())
}
