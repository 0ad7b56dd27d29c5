//! Getting the server into a cluster: as manifests to apply, or by registering itself.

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

pub(crate) use clash::warn_of_clashes;
pub(crate) use manifests::{Installation, Persistence, manifests};
pub(crate) use options::{ManifestOptions, RegisterOptions, program_name};
pub(crate) use registrar::Registrar;
pub(crate) use workload::Withheld;
