//! What the server asks of the cluster: who is calling, whether they may, and what its policy says of a write.

mod admission;
mod authentication;
mod authorization;
mod connection;
mod conversion;
mod impersonation;
mod options;
mod own_metrics;
mod peer;
mod proxy;
mod reviews;
mod static_manifests;
mod trust;
mod trust_source;
pub(crate) mod untyped;
mod version;
mod webhook;

pub(crate) use admission::{AdmissionOptions, ClusterAdmission, Namespaces};
pub(crate) use authentication::{Authentication, Identity};
pub(crate) use authorization::DelegatedAuthorizer;
pub(crate) use connection::{client, connect, current_context};
pub(crate) use conversion::use_conversion_webhook;
pub(crate) use impersonation::impersonate;
pub(crate) use options::{AuthenticationOptions, AuthorizationOptions};
#[cfg(feature = "database")]
pub(crate) use own_metrics::encrypted_resources;
pub(crate) use peer::Peer;
pub(crate) use static_manifests::plugins_with_files;
pub(crate) use version::{ClusterVersion, cluster_version};
pub(crate) use webhook::{metrics::register as register_webhook_metrics, reach::reach_webhook};
