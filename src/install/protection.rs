//! What an installation with a database keeps in the cluster to protect it, and the rights that this needs.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{
    api_service::{GroupVersion, Service},
    rbac::{named, rule},
};
use crate::api::definition::Definition;

/// Tokens own nothing, so a server that has only those is not given the right to write admission policies.
pub(crate) const TOKEN_GROUP: &str = "delegate.example.com";

/// Of the StoredResources, in which a server shows its status.
pub(crate) const STATUS_GROUP: &str = "status.delegate.example.com";

/// The name of the ValidatingAdmissionPolicy, and of its binding, that refuses to uninstall a group's server.
pub(crate) fn uninstall_policy_name(group: &str) -> String {
    format!("kube-delegate-holds.{group}")
}

/// The name of the Lease that marks the server's database number `index`. Few programs have more than one.
pub(crate) fn lease_name(service: &Service, index: usize) -> String {
    match index {
        0 => format!("{}-database", service.name),
        _ => format!("{}-database-{}", service.name, index + 1),
    }
}

/// The group versions of `stored` that are protected against uninstalling.
pub(crate) fn protected_versions(stored: &[Definition]) -> BTreeSet<GroupVersion> {
    GroupVersion::served_by(stored)
        .into_iter()
        .filter(|served| served.group != TOKEN_GROUP)
        .collect()
}

/// For the server's own namespace. A Lease is created by server-side apply, so that `create` can be limited to its name.
pub(crate) fn lease_rule(service: &Service, databases: usize) -> Value {
    let names = (0..databases)
        .map(|index| lease_name(service, index))
        .collect();
    named(
        rule(
            "coordination.k8s.io",
            &["leases"],
            &["get", "create", "patch", "update"],
        ),
        names,
    )
}

/// For the whole cluster. `stored` are the server's own resources that are kept in a database.
pub(crate) fn protection_rules(stored: &[Definition]) -> Vec<Value> {
    let protected = protected_versions(stored);
    // A rule with no names would be for all of them.
    if protected.is_empty() {
        return Vec::new();
    }
    let api_services = protected
        .iter()
        .map(GroupVersion::api_service_name)
        .collect();
    let policies: BTreeSet<_> = protected
        .iter()
        .map(|served| uninstall_policy_name(&served.group))
        .collect();
    vec![
        named(
            rule(
                "apiregistration.k8s.io",
                &["apiservices"],
                &["get", "update"],
            ),
            api_services,
        ),
        policy_rule(&["create", "patch"], policies.into_iter().collect()),
    ]
}

pub(super) fn policy_rule(verbs: &[&str], names: Vec<String>) -> Value {
    let resources = [
        "validatingadmissionpolicies",
        "validatingadmissionpolicybindings",
    ];
    named(
        rule("admissionregistration.k8s.io", &resources, verbs),
        names,
    )
}
