//! Everything that a cluster needs to run the server, as one YAML stream.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use k8s_openapi::api::rbac::v1::PolicyRule;
use serde_json::{Value, json};

use super::{
    ManifestOptions, adoption,
    api_service::{GroupVersion, SERVICE_PORT, Service},
    options::program_name,
    pod, prometheus, protected_versions, rbac,
    workload::{self, Withheld},
};
use crate::{
    api::definition::Definition,
    base::{
        error::ServerError,
        tls::{self, Authority},
    },
    semantics::codec::yaml,
};

/// `kubectl apply` copies each object into an annotation, which may be no larger than this.
const MAX_CLIENT_SIDE_BYTES: usize = 255 * 1024;

/// What the server is made of.
pub(crate) struct Installation<'a> {
    pub definitions: &'a [Definition],
    /// The groups given as `--adopt`.
    pub adopted: &'a [&'a str],
    /// The files and folders given as `--crd`.
    pub crd_paths: &'a [PathBuf],
    pub persistence: Persistence,
    /// How many databases it has, and those of `definitions` that are kept in them.
    pub databases: usize,
    pub stored: &'a [Definition],
    /// The `sslrootcert` of PostgreSQL's URL, if that was given.
    pub store_ca: Option<PathBuf>,
    /// Flags that the Deployment must repeat, other than `--crd` and `--store`, and then those after `--`.
    pub serve_args: &'a [String],
    /// Fails if `serve` would refuse the container's arguments.
    pub check_args: &'a dyn Fn(&[String]) -> Result<(), ServerError>,
    /// The values that `serve_args` only refer to.
    pub withheld: &'a [Withheld],
    /// What its own code needs, everywhere, in its own namespace and in others.
    pub cluster_rules: &'a [PolicyRule],
    pub namespace_rules: &'a [PolicyRule],
    pub rules_by_namespace: &'a BTreeMap<String, Vec<PolicyRule>>,
}

/// The kind of `--store`. Its location never reaches the output, since it may hold a password.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Persistence {
    Unused,
    Memory,
    Sqlite,
    Postgres,
}

impl Persistence {
    pub(super) fn is_database(self) -> bool {
        matches!(self, Self::Sqlite | Self::Postgres)
    }
}

pub(crate) fn manifests(
    options: &ManifestOptions,
    installation: &Installation<'_>,
) -> Result<String, ServerError> {
    let mut names = BTreeSet::new();
    let resources = installation
        .definitions
        .iter()
        .filter(|definition| definition.is_resource());
    if let Some(twice) = resources
        .map(Definition::name)
        .find(|name| !names.insert(name.clone()))
    {
        return Err(ServerError::new(format!(
            "{twice} is defined twice: give it to --crd once"
        )));
    }
    let mut namespaces = installation.rules_by_namespace.keys();
    if let Some(bad) = namespaces.find(|it| !crate::base::names::dns_label(it).is_empty()) {
        return Err(ServerError::new(format!(
            "the program needs rights in {bad:?}, which is not the name of a namespace"
        )));
    }
    let port = pod::port(installation.serve_args, "--service-port")?.unwrap_or(SERVICE_PORT);
    if options.replicas > 1
        && matches!(
            installation.persistence,
            Persistence::Memory | Persistence::Sqlite
        )
    {
        return Err(ServerError::new(
            "replicas can share only PostgreSQL: pass --store=postgres, or --replicas=1",
        ));
    }
    if !installation.adopted.is_empty() && installation.persistence == Persistence::Memory {
        return Err(adoption::needs_a_database());
    }
    let name = options.name.clone().unwrap_or_else(program_name);
    let service = Service::new(
        options.namespace.clone().unwrap_or(name.clone()),
        name,
        port,
        options.store_secret.clone(),
    );
    let (mut notes, mut objects) = (Vec::new(), Vec::new());

    // `kubectl delete` of this output must not take one of the cluster's own namespaces with it.
    if !["default", "kube-system", "kube-public"].contains(&service.namespace.as_str()) {
        objects.push(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": service.namespace}}));
    }
    objects.extend(rbac::objects(&service, installation, options.register));
    for group in installation.adopted {
        notes.push(format!(
            "This takes the objects of {group} out of etcd, and so out of its backups."
        ));
        notes.push(format!(
            "Before uninstalling, move them back: {} release {group} --accept-new-uids",
            program_name()
        ));
    }
    if !protected_versions(installation.stored).is_empty() {
        notes.push(
            "A policy refuses to delete the server's parts: see \"Uninstall\" in docs/guides/deploying.md.".into(),
        );
    }
    let ca_bundle = certificate(&service, options, &mut notes, &mut objects)?;
    objects.extend(workload::objects(
        &service,
        options,
        installation,
        ca_bundle.as_deref(),
        &mut notes,
    )?);
    if !options.register {
        for served in GroupVersion::served_by(installation.definitions) {
            let mut api_service = service.api_service(&served, ca_bundle.as_deref());
            if options.cert_manager {
                let certificate = format!("{}/{}", service.namespace, service.name);
                api_service["metadata"]["annotations"] =
                    json!({"cert-manager.io/inject-ca-from": certificate});
            }
            objects.push(api_service);
        }
    }

    // Last, since a cluster without the Prometheus Operator refuses a ServiceMonitor.
    if let Some(scrape) = options.prometheus {
        objects.extend(prometheus::objects(
            &service,
            scrape,
            options.alerts,
            ca_bundle.as_deref(),
        )?);
    }
    if objects
        .iter()
        .any(|object| object.to_string().len() > MAX_CLIENT_SIDE_BYTES)
    {
        notes.push(
            "A CRD here is too large for client-side apply: use kubectl apply --server-side."
                .into(),
        );
    }
    let notes: String = notes.iter().map(|note| format!("# {note}\n")).collect();
    Ok(notes
        + &objects
            .iter()
            .map(yaml::to_string)
            .collect::<Vec<_>>()
            .join("---\n"))
}

/// Adds what provides the serving certificate, and gives its CA if that is known already.
fn certificate(
    service: &Service,
    options: &ManifestOptions,
    notes: &mut Vec<String>,
    objects: &mut Vec<Value>,
) -> Result<Option<String>, ServerError> {
    let (Service { namespace, .. }, secret, host) =
        (service, service.secret_name(), service.host());
    if options.register {
        notes.push(
            "The server makes its own APIServices, so deleting this output does not uninstall it."
                .into(),
        );
        Ok(None)
    } else if options.cert_manager {
        objects.extend(cert_manager(service));
        Ok(None)
    } else if let Some(path) = &options.ca_bundle_file {
        notes.push(format!("Add a certificate for {host}:"));
        notes.push(format!(
            "  kubectl -n {namespace} create secret tls {secret} --cert=FILE --key=FILE"
        ));
        read_certificates(&format!("--ca-bundle-file={}", path.display()), path).map(Some)
    } else {
        notes.push(
            "This holds a private key: do not commit it. Its certificate expires in a year.".into(),
        );
        notes.push("For one that renews itself, pass --register or --cert-manager.".into());
        let authority = Authority::generate("kube-delegate-ca")?;
        let pair = authority.issue_serving(&[&host])?;
        let fields = json!({"type": "kubernetes.io/tls", "stringData": {"tls.crt": pair.cert, "tls.key": pair.key}});
        objects.push(service.object("v1", "Secret", &secret, fields));
        Ok(Some(authority.cert_pem().into()))
    }
}

/// A PEM file that is to be printed. `flag` is what a message calls it.
pub(super) fn read_certificates(flag: &str, path: &Path) -> Result<String, ServerError> {
    let pem =
        std::fs::read_to_string(path).map_err(|error| ServerError::unreadable(flag, &error))?;
    let pem = pem.trim_start_matches('\u{FEFF}').replace("\r\n", "\n");
    if pem.contains("PRIVATE KEY") {
        return Err(ServerError::new(format!(
            "{flag} holds a private key, which would be published; remove it"
        )));
    }
    tls::certificates(pem.as_bytes())
        .map_err(|error| ServerError::caused_by(format!("cannot use {flag}"), error))?;
    Ok(pem)
}

/// A long-lived CA signs the serving certificate, so that a renewal leaves `caBundle` as it is.
fn cert_manager(service: &Service) -> [Value; 4] {
    let object = |kind, name: &str, spec| {
        service.object("cert-manager.io/v1", kind, name, json!({"spec": spec}))
    };
    let (root, ca) = (
        format!("{}-root", service.name),
        format!("{}-ca", service.name),
    );
    let authority = json!({
        "isCA": true,
        "commonName": "kube-delegate-ca",
        "duration": "87600h",
        "privateKey": {"rotationPolicy": "Never"},
        "secretName": ca,
        "issuerRef": {"name": root},
    });
    let serving = json!({"dnsNames": [service.host()], "secretName": service.secret_name(), "issuerRef": {"name": ca}});
    [
        object("Issuer", &root, json!({"selfSigned": {}})),
        object("Certificate", &ca, authority),
        object("Issuer", &ca, json!({"ca": {"secretName": ca}})),
        object("Certificate", &service.name, serving),
    ]
}
