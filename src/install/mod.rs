//! Getting the server into a cluster: as manifests to apply, or by registering itself.

mod adoption;
mod api_service;
mod clash;
mod crds;
mod credentials;
mod manifests;
mod options;
mod pod;
mod prometheus;
mod rbac;
mod registrar;
mod resources;
mod store;
mod workload;

pub(crate) use adoption::{ADOPTED_LABEL, AdoptOptions, group as parse_group, guard_name, needs_a_database};
pub(crate) use api_service::Destination;
pub(crate) use clash::Clashes;
pub(crate) use manifests::{Installation, Persistence, manifests};
pub(crate) use options::{ManifestOptions, RegisterOptions, program_name};
pub(crate) use registrar::Registrar;
pub(crate) use workload::Withheld;
