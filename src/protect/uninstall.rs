//! A ValidatingAdmissionPolicy that refuses to uninstall a server which holds a group's objects, and says why.
//!
//! The server makes it, so that deleting what `manifests` printed does not take it away. A finalizer on each
//! APIService stands behind it, since no policy can protect a policy.

use serde_json::{Value, json};

use crate::{
    cluster::untyped::{Cluster, Result, policy},
    install::{Service, uninstall_policy_name},
};

/// On the APIServices of the server's own resources. Once one is gone, every request for them gets 404.
pub(crate) const OWN_FINALIZER: &str = "delegate.example.com/holds-objects";
/// On those of an adopted group. In place of a deleted one, kube-apiserver makes one that leads to etcd.
pub(crate) const ADOPTED_FINALIZER: &str = "delegate.example.com/run-release-first";

/// What the refusal tells people to do.
#[derive(Clone, Copy)]
pub(crate) enum Cure {
    Release,
    ReadTheManual,
}

pub(crate) async fn forbid(
    cluster: &Cluster,
    group: &str,
    service: &Service,
    cure: Cure,
) -> Result<()> {
    let metadata = json!({"name": uninstall_policy_name(group), "labels": service.labels()});
    policy::apply(cluster, &metadata, spec(group, service, cure)).await
}

pub(crate) async fn allow(cluster: &Cluster, group: &str) -> Result<()> {
    policy::delete(cluster, &uninstall_policy_name(group)).await
}

fn spec(group: &str, service: &Service, cure: Cure) -> Value {
    let rule = |group: &str, resources: &[&str]| json!({"operations": ["DELETE"], "apiGroups": [group], "apiVersions": ["*"], "resources": resources});
    let rules = [
        rule("apiregistration.k8s.io", &["apiservices"]),
        rule(
            "",
            &[
                "namespaces",
                "persistentvolumeclaims",
                "secrets",
                "serviceaccounts",
                "services",
            ],
        ),
        rule("scheduling.k8s.io", &["priorityclasses"]),
        rule("apps", &["deployments"]),
        rule("coordination.k8s.io", &["leases"]),
        rule(
            "rbac.authorization.k8s.io",
            &[
                "clusterrolebindings",
                "clusterroles",
                "rolebindings",
                "roles",
            ],
        ),
    ];
    let (finalizer, message) = match cure {
        Cure::Release => (
            ADOPTED_FINALIZER,
            format!(
                "the objects of {group} are no longer in etcd, and this is needed to serve them; \
                 run `kube-delegate release {group}` first"
            ),
        ),
        Cure::ReadTheManual => (
            OWN_FINALIZER,
            format!(
                "this is needed to serve the objects of {group}, without which the garbage collector deletes what \
                 they own; see \"Uninstall\" in kube-delegate's docs/guides/deploying.md"
            ),
        ),
    };
    // The names are DNS names, so they need no escaping.
    let Service {
        namespace,
        name,
        store_secret,
        ..
    } = service;
    let (keys, priority) = (service.encryption_secret(), service.priority_class());
    let is_needed = format!(
        "request.resource.resource == 'apiservices' \
         ? oldObject.spec.group == '{group}' && '{finalizer}' in oldObject.metadata.?finalizers.orValue([]) \
         : request.resource.resource == 'namespaces' \
         ? oldObject.metadata.name == '{namespace}' \
         : request.resource.resource == 'secrets' \
         ? request.namespace == '{namespace}' && oldObject.metadata.name in ['{store_secret}', '{keys}'] \
         : request.resource.resource == 'serviceaccounts' \
         ? request.namespace == '{namespace}' && oldObject.metadata.name == '{name}' \
         : oldObject.metadata.?labels[?'app.kubernetes.io/name'].orValue('') == '{name}' \
         && (request.?namespace.orValue('') == '{namespace}' || oldObject.metadata.name in ['{namespace}:{name}', '{priority}'])"
    );
    json!({
        // It sees the deletion of everyone's Services, and must never stand in their way.
        "failurePolicy": "Ignore",
        "matchConstraints": {"resourceRules": rules},
        "validations": [{"expression": format!("!({is_needed})"), "reason": "Forbidden", "message": message}],
    })
}
