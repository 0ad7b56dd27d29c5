//! A ValidatingAdmissionPolicy that refuses to uninstall a server which holds a group's objects, and says why.
//!
//! The server makes it, so that deleting what `manifests` printed does not take it away.

use serde_json::{Value, json};

use super::{cluster::Cluster, failure::Result, routes};
use crate::install::{Destination, guard_name};

const API: &str = "admissionregistration.k8s.io/v1";
const POLICIES: &str = "validatingadmissionpolicies";
const BINDINGS: &str = "validatingadmissionpolicybindings";

pub(super) async fn put_up(cluster: &Cluster, group: &str, destination: &Destination) -> Result<()> {
    let name = guard_name(group);
    let object = |kind, spec| json!({"apiVersion": API, "kind": kind, "metadata": {"name": name}, "spec": spec});
    let policy = object("ValidatingAdmissionPolicy", policy(group, destination));
    let binding =
        object("ValidatingAdmissionPolicyBinding", json!({"policyName": name, "validationActions": ["Deny"]}));
    cluster.apply(&path(POLICIES, group), &policy).await?;
    cluster.apply(&path(BINDINGS, group), &binding).await.map(drop)
}

pub(super) async fn take_down(cluster: &Cluster, group: &str) -> Result<()> {
    cluster.delete(&path(BINDINGS, group), None).await?;
    cluster.delete(&path(POLICIES, group), None).await
}

fn path(resource: &str, group: &str) -> String {
    format!("/apis/{API}/{resource}/{}", guard_name(group))
}

fn policy(group: &str, destination: &Destination) -> Value {
    let rule = |group: &str, resources: &[&str]| json!({"operations": ["DELETE"], "apiGroups": [group], "apiVersions": ["*"], "resources": resources});
    let rules = [
        rule("apiregistration.k8s.io", &["apiservices"]),
        rule("", &["namespaces", "persistentvolumeclaims", "serviceaccounts", "services"]),
        rule("apps", &["deployments"]),
        rule("rbac.authorization.k8s.io", &["clusterrolebindings", "clusterroles", "rolebindings", "roles"]),
    ];
    // The names are DNS names, so they need no escaping.
    let namespace = destination.namespace();
    let name = destination.service_name();
    let finalizer = routes::FINALIZER;
    let is_needed = format!(
        "request.resource.resource == 'apiservices' \
         ? oldObject.spec.group == '{group}' && '{finalizer}' in oldObject.metadata.?finalizers.orValue([]) \
         : request.resource.resource == 'namespaces' \
         ? oldObject.metadata.name == '{namespace}' \
         : oldObject.metadata.?labels[?'app.kubernetes.io/name'].orValue('') == '{name}' \
         && (request.?namespace.orValue('') == '{namespace}' || oldObject.metadata.name == '{namespace}:{name}')"
    );
    let message = format!(
        "the objects of {group} are no longer in etcd, and this is needed to serve them; \
         run `kube-delegate release {group}` first"
    );
    json!({
        // It sees the deletion of everyone's Services, and must never stand in their way.
        "failurePolicy": "Ignore",
        "matchConstraints": {"resourceRules": rules},
        "validations": [{"expression": format!("!({is_needed})"), "reason": "Forbidden", "message": message}],
    })
}
