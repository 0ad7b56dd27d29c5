//! What `--adopt` adds to an installation: its flags, and the rights that it needs.

use std::{collections::BTreeSet, time::Duration};

use serde_json::{Value, json};

use super::{
    protection::{policy_rule, uninstall_policy_name},
    rbac::{named, rule},
};
use crate::{
    api::definition::Definition,
    base::{duration, error::ServerError, names},
};

/// On an APIService that `--adopt` has taken from a CRD. It is `false` until etcd is rid of the objects.
pub(crate) const ADOPTED_LABEL: &str = "delegate.example.com/adopted";

const ADMISSION: &str = "admissionregistration.k8s.io";

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Adoption")]
pub(crate) struct AdoptOptions {
    /// Serve this API group's installed CRDs from --store, and move their objects there from etcd; may be repeated
    #[arg(id = "adopt-group", long = "adopt", value_name = "GROUP", requires = "register", value_parser = group)]
    groups: Vec<String>,

    /// How long the copies stay in etcd after the switch; no less than kube-apiserver's --request-timeout
    #[arg(
        id = "adopt-group-drain-time",
        long = "adopt-drain-time",
        value_name = "DURATION",
        default_value = "60s"
    )]
    #[arg(value_parser = duration::parse)]
    pub drain_time: Duration,

    /// Adopt despite a check that fails: name a webhook that cannot be reached from here, a policy whose params cannot be read,
    /// or admission-files if kube-apiserver loads admission from files; may be repeated
    #[arg(
        id = "adopt-group-despite",
        long = "adopt-despite",
        value_name = "NAME"
    )]
    despite: Vec<String>,
}

impl AdoptOptions {
    /// Each once.
    pub(crate) fn groups(&self) -> BTreeSet<&str> {
        self.groups.iter().map(String::as_str).collect()
    }

    pub(crate) fn is_despite(&self, name: &str) -> bool {
        self.despite.iter().any(|accepted| accepted == name)
    }

    /// Fails if a resource of the program's own is in an adopted group.
    pub(crate) fn check(&self, own: &Definition) -> Result<(), ServerError> {
        if !self.groups.contains(&own.group) {
            return Ok(());
        }
        Err(ServerError::new(format!(
            "--adopt={} serves the whole group from its installed CRDs, so leave out {}",
            own.group,
            own.name()
        )))
    }
}

/// Reads the name of a group that a CRD can have.
pub(crate) fn group(name: &str) -> Result<String, &'static str> {
    if name.contains('/') || !name.contains('.') {
        return Err("name a whole API group with no version, such as shop.example.com");
    }
    names::dns_subdomain(name)
        .first()
        .map_or_else(|| Ok(name.into()), |&why| Err(why))
}

pub(crate) fn needs_a_database() -> ServerError {
    ServerError::new(
        "--adopt takes objects out of etcd, and memory would lose them: give --store SQLite or PostgreSQL",
    )
}

/// The name of the ValidatingAdmissionPolicy, and of its binding, that keeps a group's CRDs sealed.
pub(crate) fn seal_policy_name(group: &str) -> String {
    format!("kube-delegate-seals.{group}")
}

/// The name of the ClusterRole that owns a group's dependents while `release` gives their owners new uids.
pub(crate) fn release_owner_name(group: &str) -> String {
    format!("kube-delegate:releasing:{group}")
}

/// RBAC cannot name what does not exist yet, so CRDs and APIServices are not limited to those of the groups.
pub(crate) fn adoption_rules(groups: &[&str]) -> Vec<Value> {
    if groups.is_empty() {
        return Vec::new();
    }
    let api_service_verbs = [
        "get", "list", "watch", "create", "update", "patch", "delete",
    ];
    let policies = groups
        .iter()
        .flat_map(|group| [uninstall_policy_name(group), seal_policy_name(group)])
        .collect();
    let owners = groups
        .iter()
        .map(|group| release_owner_name(group))
        .collect();
    let mut rules = vec![
        rule(
            "apiextensions.k8s.io",
            &["customresourcedefinitions"],
            &["watch", "update"],
        ),
        rule(
            "apiextensions.k8s.io",
            &["customresourcedefinitions/status"],
            &["patch"],
        ),
        rule(
            "apiregistration.k8s.io",
            &["apiservices"],
            &api_service_verbs,
        ),
        policy_rule(&["create", "patch", "delete"], policies),
        named(
            rule("rbac.authorization.k8s.io", &["clusterroles"], &["delete"]),
            owners,
        ),
    ];
    rules.extend(
        groups
            .iter()
            .map(|group| rule(group, &["*"], &["list", "watch", "patch", "delete"])),
    );
    rules
}

/// Needed only while objects are being moved, so they are in a role that can be deleted afterwards.
pub(super) fn rules_while_moving() -> Vec<Value> {
    let resources = [
        "mutatingadmissionpolicies",
        "mutatingwebhookconfigurations",
        "validatingadmissionpolicies",
        "validatingwebhookconfigurations",
    ];
    vec![
        rule(ADMISSION, &resources, &["get", "list", "update"]),
        json!({"nonResourceURLs": ["/metrics"], "verbs": ["get"]}),
    ]
}
