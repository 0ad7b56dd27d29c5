use std::path::PathBuf;

use super::{
    Service, backups::BackupOptions, placement::PlacementOptions, prometheus::Scrape,
    resources::Amount,
};
use crate::base::{names, quantity};

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Installation")]
pub(crate) struct ManifestOptions {
    /// The name of the Deployment, Service and ServiceAccount [default: this program's]
    #[arg(id = "install-name", long = "name", value_name = "NAME", value_parser = service_name)]
    pub name: Option<String>,

    /// The namespace to install in [default: the name]
    #[arg(id = "install-namespace", long = "namespace", value_name = "NAMESPACE", value_parser = namespace)]
    pub namespace: Option<String>,

    /// The container image, whose entry point is this program [default: NAME:latest]
    #[arg(id = "install-image", long = "image", value_name = "IMAGE")]
    pub image: Option<String>,

    /// How many pods to run; built-in storage needs PostgreSQL for more than one
    #[arg(
        id = "install-replicas",
        long = "replicas",
        value_name = "COUNT",
        default_value_t = 1
    )]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    pub replicas: u16,

    /// Let the server make and renew its own certificate, and maintain its APIServices
    #[arg(long, group = "certificate")]
    pub register: bool,

    /// Let cert-manager make and renew the certificate
    #[arg(long, group = "certificate")]
    pub cert_manager: bool,

    /// The CA of a certificate that you keep in the Secret NAME-tls. With none of these three flags, the output
    /// holds a new certificate and its private key
    #[arg(long, value_name = "FILE", group = "certificate")]
    pub ca_bundle_file: Option<PathBuf>,

    /// The size of SQLite's volume
    #[arg(long, value_name = "QUANTITY", default_value = "10Gi", value_parser = size)]
    pub volume_size: String,

    /// The storage class of SQLite's volume [default: the cluster's]
    #[arg(long, value_name = "NAME")]
    pub storage_class: Option<String>,

    /// The Secret whose key `url` holds PostgreSQL's URL [default: NAME-store]
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    pub store_secret: Option<String>,

    /// The CA of PostgreSQL's certificate, to print in a ConfigMap that the pod mounts [default: the URL's sslrootcert]
    #[arg(
        id = "install-store-ca-file",
        long = "store-ca-file",
        value_name = "FILE"
    )]
    pub store_ca_file: Option<PathBuf>,

    /// The Secret whose key `ca.crt` holds that CA, for the pod to mount
    #[arg(
        id = "install-store-ca-secret",
        long = "store-ca-secret",
        value_name = "NAME"
    )]
    #[arg(conflicts_with = "install-store-ca-file")]
    pub store_ca_secret: Option<String>,

    /// The container's requests, such as cpu=500m,memory=512Mi [default: cpu=100m,memory=1Gi]
    #[arg(
        id = "install-requests",
        long = "requests",
        value_name = "NAME=QUANTITY",
        value_delimiter = ','
    )]
    pub requests: Vec<Amount>,

    /// The container's limits, such as memory=1Gi [default: none]
    #[arg(
        id = "install-limits",
        long = "limits",
        value_name = "NAME=QUANTITY",
        value_delimiter = ','
    )]
    pub limits: Vec<Amount>,

    /// Encrypt objects as the key config.yaml of the Secret NAME-encryption says
    #[arg(id = "install-encrypt", long = "encrypt")]
    pub encrypt: bool,
    #[command(flatten)]
    pub backups: BackupOptions,
    #[command(flatten)]
    pub placement: PlacementOptions,
    /// Print an identity that may read /metrics, and a service-monitor (the default) or a scrape-config that uses it
    #[arg(
        id = "install-prometheus",
        long = "prometheus",
        value_name = "KIND",
        value_enum
    )]
    #[arg(num_args = 0..=1, default_missing_value = "service-monitor")]
    pub prometheus: Option<Scrape>,

    /// Print the alert rules for Prometheus, and a ConfigMap with the dashboard for Grafana
    #[arg(
        id = "install-alerts",
        long = "alerts",
        requires = "install-prometheus"
    )]
    pub alerts: bool,
    /// Take this flag's value from the Secret NAME-flags, as is done for any that looks like a password; may be repeated
    #[arg(id = "install-secret-flag", long = "secret-flag", value_name = "FLAG")]
    pub secret_flags: Vec<String>,

    /// Print this flag's value although it looks like a password; may be repeated
    #[arg(id = "install-plain-flag", long = "plain-flag", value_name = "FLAG")]
    pub plain_flags: Vec<String>,

    /// Further flags for `serve` in the Deployment
    #[arg(last = true, value_name = "SERVE_FLAGS")]
    pub serve_flags: Vec<String>,
}

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Registration")]
pub(crate) struct RegisterOptions {
    /// Keep a serving certificate in the Secret SERVICE-tls, renew it, and maintain the APIServices
    #[arg(long, conflicts_with_all = ["tls_cert_file", "cert_dir"])]
    pub register: bool,

    /// The Service that leads to this server. With this or --register, the database's newest commit is marked in the
    /// Lease SERVICE-database [default: this program's name]
    #[arg(long, value_name = "SERVICE", value_parser = service_name)]
    service_name: Option<String>,

    /// The namespace of the Service, the Secrets and the Lease [default: the pod's, or the kubeconfig's]
    #[arg(long, value_name = "NAMESPACE", value_parser = namespace)]
    service_namespace: Option<String>,

    /// The Secret that the pod takes --store from, to protect it against deletion [default: SERVICE-store]
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    store_secret: Option<String>,

    /// The Service's port
    #[arg(long, value_name = "PORT", requires = "register", default_value_t = super::api_service::SERVICE_PORT)]
    service_port: u16,
}

impl RegisterOptions {
    /// `None` if the flags say nothing of how the server is installed.
    pub(crate) fn service(&self, client: &kube::Client) -> Option<Service> {
        let is_known =
            self.register || self.service_name.is_some() || self.service_namespace.is_some();
        let namespace = self
            .service_namespace
            .clone()
            .unwrap_or_else(|| client.default_namespace().into());
        let name = self.service_name.clone().unwrap_or_else(program_name);
        is_known.then(|| {
            Service::new(
                namespace,
                name,
                self.service_port,
                self.store_secret.clone(),
            )
        })
    }
}

/// The running program's file name, as far as it makes a Service's name.
pub(crate) fn program_name() -> String {
    let program = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    let name = program
        .file_stem()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase()
        .replace('_', "-");
    service_name(&name).unwrap_or_else(|_| "kube-delegate".into())
}

pub(super) fn size(text: &str) -> Result<String, String> {
    quantity::parse_flag(text).map(|_| text.into())
}

pub(crate) fn namespace(name: &str) -> Result<String, &'static str> {
    names::dns_label(name)
        .first()
        .map_or_else(|| Ok(name.into()), |&why| Err(why))
}

pub(super) fn object_name(name: &str) -> Result<String, &'static str> {
    names::dns_subdomain(name)
        .first()
        .map_or_else(|| Ok(name.into()), |&why| Err(why))
}

fn service_name(name: &str) -> Result<String, &'static str> {
    names::dns_1035_label(name)
        .first()
        .map_or_else(|| Ok(name.into()), |&why| Err(why))
}
