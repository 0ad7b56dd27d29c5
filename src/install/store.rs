//! What the pod needs for its `--store`.

use std::path::Path;

use serde_json::{Value, json};

use super::{
    Installation, ManifestOptions, Persistence, api_service::Service, manifests::read_certificates,
    pod::Pod,
};
use crate::base::error::ServerError;

const DATA_FOLDER: &str = "/var/lib/kube-delegate";
const SECRET_FOLDER: &str = "/etc/kube-delegate/store";
const CA_FOLDER: &str = "/etc/kube-delegate/store-ca";
const KEYS_FOLDER: &str = "/etc/kube-delegate/encryption";

/// Gives the objects that the pod then refers to, and adds to `notes` what is left for the user to do.
pub(super) fn attach(
    service: &Service,
    options: &ManifestOptions,
    installation: &Installation<'_>,
    pod: &mut Pod,
    notes: &mut Vec<String>,
) -> Result<Option<Value>, ServerError> {
    let has_ca = options.store_ca_file.is_some() || options.store_ca_secret.is_some();
    if has_ca && installation.persistence != Persistence::Postgres {
        return Err(ServerError::new(
            "--store-ca-file and --store-ca-secret are for PostgreSQL: pass --store=postgres",
        ));
    }
    match installation.persistence {
        Persistence::Unused => Ok(None),
        Persistence::Memory => {
            pod.args.push("--store=memory".into());
            Ok(None)
        }
        Persistence::Sqlite => {
            pod.args
                .push(format!("--store=sqlite:{DATA_FOLDER}/store.db"));
            pod.mount(
                "data",
                DATA_FOLDER,
                json!({"persistentVolumeClaim": {"claimName": service.name}}),
            );
            Ok(Some(claim(
                service,
                options,
                &service.name,
                &options.volume_size,
            )))
        }
        Persistence::Postgres => {
            let secret = &service.store_secret;
            notes.push(format!(
                "Add the database: kubectl -n {} create secret generic {secret} --from-file=url=FILE",
                service.namespace
            ));
            // Unlike a variable's value, the file follows the Secret.
            pod.env.push(json!({"name": "KUBE_DELEGATE_STORE", "value": format!("url-file:{SECRET_FOLDER}/url")}));
            pod.mount(
                "store",
                SECRET_FOLDER,
                json!({"secret": {"secretName": secret}}),
            );
            attach_ca(
                service,
                options,
                installation.store_ca.as_deref(),
                pod,
                notes,
            )
        }
    }
}

pub(super) fn claim(service: &Service, options: &ManifestOptions, name: &str, size: &str) -> Value {
    let mut spec =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}});
    if let Some(class) = &options.storage_class {
        spec["storageClassName"] = class.as_str().into();
    }
    service.object("v1", "PersistentVolumeClaim", name, json!({"spec": spec}))
}

pub(super) fn attach_keys(
    service: &Service,
    installation: &Installation<'_>,
    pod: &mut Pod,
    notes: &mut Vec<String>,
) -> Result<(), ServerError> {
    if !installation.persistence.is_database() {
        return Err(ServerError::new(
            "--encrypt needs resources in SQLite or PostgreSQL",
        ));
    }
    let secret = service.encryption_secret();
    notes.push(format!(
        "Add the keys: kubectl -n {} create secret generic {secret} --from-file=config.yaml=FILE",
        service.namespace
    ));
    pod.args.push(format!(
        "--encryption-provider-config={KEYS_FOLDER}/config.yaml"
    ));
    pod.mount(
        "encryption",
        KEYS_FOLDER,
        json!({"secret": {"secretName": secret}}),
    );
    Ok(())
}

/// `in_url` is the `sslrootcert` of the URL that `manifests` was given, which the pod may well get too.
fn attach_ca(
    service: &Service,
    options: &ManifestOptions,
    in_url: Option<&Path>,
    pod: &mut Pod,
    notes: &mut Vec<String>,
) -> Result<Option<Value>, ServerError> {
    let in_url = in_url.filter(|path| !path.starts_with(SECRET_FOLDER));
    let file = options
        .store_ca_file
        .as_deref()
        .or(in_url.filter(|path| path.is_file()));
    let name = format!("{}-store-ca", service.name);
    let mut config_map = None;
    let volume = match (&options.store_ca_secret, file) {
        // Such a Secret often holds the CA's key as well.
        (Some(secret), _) => {
            json!({"secret": {"secretName": secret, "items": [{"key": "ca.crt", "path": "ca.crt"}]}})
        }
        (None, Some(file)) => {
            let pem = read_certificates(&format!("PostgreSQL's CA {}", file.display()), file)?;
            config_map =
                Some(service.object("v1", "ConfigMap", &name, json!({"data": {"ca.crt": pem}})));
            json!({"projected": {"sources": [{"configMap": {"name": name}}]}})
        }
        (None, None) => {
            if in_url.is_some() {
                notes.push(
                    "The URL's sslrootcert is not a file here; if the image lacks it, pass --store-ca-file.".into(),
                );
            }
            return Ok(None);
        }
    };
    pod.mount("store-ca", CA_FOLDER, volume);
    pod.env
        .push(json!({"name": "PGSSLROOTCERT", "value": format!("{CA_FOLDER}/ca.crt")}));
    match in_url.filter(|path| !path.starts_with(CA_FOLDER)) {
        Some(path) if path.is_absolute() => {
            pod.mount_file("store-ca", "ca.crt", &path.to_string_lossy())
        }
        _ => notes.push(
            "The pod has PostgreSQL's CA: give that URL sslmode=verify-full, and no sslrootcert."
                .into(),
        ),
    }
    Ok(config_map)
}
