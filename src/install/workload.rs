//! The Deployment, with its Service and what it mounts.

use aws_lc_rs::digest;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde_json::{Value, json};

use super::{
    Installation, ManifestOptions, Persistence, api_service::Service, backups, crds, pod::Pod,
    store,
};
use crate::base::error::ServerError;

const TLS_FOLDER: &str = "/etc/kube-delegate/tls";

/// A flag's value that is to come from a Secret.
pub(crate) struct Withheld {
    pub key: String,
    /// The environment variable through which it gets into the arguments.
    pub variable: String,
}

/// `ca_bundle` is the one in the APIServices, if it is known here.
pub(super) fn objects(
    service: &Service,
    options: &ManifestOptions,
    installation: &Installation<'_>,
    ca_bundle: Option<&str>,
    notes: &mut Vec<String>,
) -> Result<Vec<Value>, ServerError> {
    let name = &service.name;
    let mut pod = Pod::default();
    // The delay lets the Service stop sending requests before the server stops answering.
    pod.args.extend(
        [
            "serve",
            "--secure-port=8443",
            "--shutdown-delay-duration=5s",
        ]
        .map(String::from),
    );
    pod.mount("tmp", "/tmp", json!({"emptyDir": {}}));
    if options.register || installation.databases > 0 {
        pod.args.extend([
            format!("--service-name={name}"),
            format!("--service-namespace={}", service.namespace),
        ]);
    }
    if options.register {
        pod.args.push("--register".into());
    } else {
        pod.args
            .push(format!("--tls-cert-file={TLS_FOLDER}/tls.crt"));
        pod.args
            .push(format!("--tls-private-key-file={TLS_FOLDER}/tls.key"));
        pod.mount(
            "tls",
            TLS_FOLDER,
            json!({"secret": {"secretName": service.secret_name()}}),
        );
    }

    let mut objects = crds::attach(service, installation.crd_paths, &mut pod)?;
    // CRDs are read only at start, and a mounted Secret lags, so a change to either replaces the pods.
    let checksum = digest::digest(
        &digest::SHA256,
        json!([objects, ca_bundle]).to_string().as_bytes(),
    );

    objects.extend(store::attach(
        service,
        options,
        installation,
        &mut pod,
        notes,
    )?);
    if options.encrypt {
        store::attach_keys(service, installation, &mut pod, notes)?;
    }
    attach_flags(service, installation, &mut pod, notes);
    (installation.check_args)(&pod.args)?;

    let selector = json!({"matchLabels": service.labels()});
    let placement = options.placement.read(service)?;
    // Before the Deployment, whose pods are refused without it.
    objects.extend(placement.priority_class.clone());
    // The defaults are spelled out, so that applying the other store's manifests takes them away.
    let rolling = |surge: Value, unavailable: Value| json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}});
    let strategy = match installation.persistence {
        Persistence::Memory | Persistence::Sqlite => json!({"type": "Recreate"}),
        // A new pod cannot have the port while an old one on its node does.
        _ if options.placement.host_network => rolling(0.into(), 1.into()),
        _ => rolling("25%".into(), "25%".into()),
    };
    let annotations = json!({"kube-delegate/checksum": BASE64_URL_SAFE_NO_PAD.encode(checksum)});
    let deployment = json!({
        "replicas": options.replicas,
        "strategy": strategy,
        "selector": selector,
        "template": {
            "metadata": {"labels": service.labels(), "annotations": annotations},
            "spec": pod.server_spec(service, options, &placement)?,
        },
    });
    let ports = json!([{"name": "https", "port": service.port, "targetPort": "https"}]);
    objects.push(service.object(
        "v1",
        "Service",
        name,
        json!({"spec": {"selector": service.labels(), "ports": ports}}),
    ));
    objects.push(service.object("apps/v1", "Deployment", name, json!({"spec": deployment})));
    if options.replicas > 1 {
        let budget = json!({"spec": {"maxUnavailable": 1, "selector": selector}});
        objects.push(service.object("policy/v1", "PodDisruptionBudget", name, budget));
    }
    objects.extend(backups::objects(
        service,
        options,
        installation,
        &placement,
    )?);
    Ok(objects)
}

/// Adds the caller's flags, and the Secret that is to hold those that were withheld.
fn attach_flags(
    service: &Service,
    installation: &Installation<'_>,
    pod: &mut Pod,
    notes: &mut Vec<String>,
) {
    // A flag may be given only once, and the caller's wins.
    let is_given = |ours: &str| {
        installation
            .serve_args
            .iter()
            .any(|arg| arg.split('=').next() == ours.split('=').next())
    };
    pod.args
        .retain(|ours| ours == "serve" || ours.starts_with("--crd=") || !is_given(ours));
    pod.args.extend_from_slice(installation.serve_args);

    let secret = format!("{}-flags", service.name);
    let mut files = String::new();
    for withheld in installation.withheld {
        pod.env_from_secret(&withheld.variable, &secret, &withheld.key);
        files += &format!(" --from-file={}=FILE", withheld.key);
    }
    if !files.is_empty() {
        notes.push(
            "Secret flags are not printed. Add their values, from files with no final newline:"
                .into(),
        );
        notes.push(format!(
            "  kubectl -n {} create secret generic {secret}{files}",
            service.namespace
        ));
    }
}
