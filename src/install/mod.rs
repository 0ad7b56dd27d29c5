//! Getting the server into a cluster: as manifests to apply, or by registering itself.

mod adoption;
mod api_service;
mod backups;
mod clash;
mod crds;
mod credentials;
mod manifests;
mod options;
mod placement;
mod pod;
mod prometheus;
mod protection;
mod rbac;
mod registrar;
mod resources;
mod rights;
mod store;
mod workload;

pub(crate) use adoption::{
    ADOPTED_LABEL, AdoptOptions, adoption_rules, group as parse_group, needs_a_database,
    release_owner_name, seal_policy_name,
};
pub(crate) use api_service::{Destination, GroupVersion, Service};
pub(crate) use clash::Clashes;
pub(crate) use manifests::{Installation, Persistence, manifests};
pub(crate) use options::{
    ManifestOptions, RegisterOptions, namespace as parse_namespace, program_name,
};
pub(crate) use protection::{
    STATUS_GROUP, TOKEN_GROUP, lease_name, lease_rule, protected_versions, protection_rules,
    uninstall_policy_name,
};
pub(crate) use registrar::Registrar;
pub(crate) use rights::check_rights;
pub(crate) use workload::Withheld;
