//! The Deployment, with its Service and what it mounts.

use std::{collections::BTreeMap, path::PathBuf};

use aws_lc_rs::digest;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde_json::{Value, json};

use super::{Installation, ManifestOptions, Persistence, api_service::Service};
use crate::{base::error::ServerError, semantics::codec};

const CONTAINER_PORT: u16 = 8443;
const USER: u32 = 65532;
const MAX_CONFIG_MAP_BYTES: usize = 1024 * 1024;
const TLS_FOLDER: &str = "/etc/kube-delegate/tls";
const CRD_FOLDER: &str = "/etc/kube-delegate/crds";
const DATA_FOLDER: &str = "/var/lib/kube-delegate";

#[derive(Default)]
struct Pod {
    args: Vec<String>,
    env: Vec<Value>,
    volumes: Vec<Value>,
    mounts: Vec<Value>,
}

impl Pod {
    fn mount(&mut self, name: &str, path: &str, mut source: Value) {
        source["name"] = name.into();
        self.volumes.push(source);
        self.mounts.push(json!({"name": name, "mountPath": path}));
    }
}

/// `ca_bundle` is the one in the APIServices, if it is known here.
pub(super) fn objects(
    service: &Service,
    options: &ManifestOptions,
    installation: &Installation<'_>,
    ca_bundle: Option<&str>,
) -> Result<Vec<Value>, ServerError> {
    let (name, mut pod) = (&service.name, Pod::default());
    // The delay lets the Service stop sending requests before the server stops answering.
    pod.args.extend(["serve".into(), format!("--secure-port={CONTAINER_PORT}"), "--shutdown-delay-duration=5s".into()]);
    pod.mount("tmp", "/tmp", json!({"emptyDir": {}}));
    if options.register {
        let namespace = format!("--service-namespace={}", service.namespace);
        pod.args.extend(["--register".into(), format!("--service-name={name}"), namespace]);
    } else {
        pod.args.push(format!("--tls-cert-file={TLS_FOLDER}/tls.crt"));
        pod.args.push(format!("--tls-private-key-file={TLS_FOLDER}/tls.key"));
        pod.mount("tls", TLS_FOLDER, json!({"secret": {"secretName": service.secret_name()}}));
    }

    let mut objects = crd_config_maps(service, installation.crd_paths)?;
    if !objects.is_empty() {
        let sources: Vec<_> =
            objects.iter().map(|map| json!({"configMap": {"name": map["metadata"]["name"]}})).collect();
        pod.mount("crds", CRD_FOLDER, json!({"projected": {"sources": sources}}));
        pod.args.push(format!("--crd={CRD_FOLDER}"));
    }
    // CRDs are read only at start, and a mounted Secret lags, so a change to either replaces the pods.
    let checksum = digest::digest(&digest::SHA256, json!([objects, ca_bundle]).to_string().as_bytes());

    objects.extend(attach_store(service, options, installation.persistence, &mut pod));
    // A flag may be given only once, and the caller's wins.
    let added: Vec<_> = installation.serve_args.iter().chain(&options.serve_flags).cloned().collect();
    pod.args.retain(|ours| {
        ours.starts_with("--crd=") || !added.iter().any(|arg| arg.split('=').next() == ours.split('=').next())
    });
    pod.args.extend(added);

    let selector = json!({"matchLabels": service.labels()});
    let single = matches!(installation.persistence, Persistence::Memory | Persistence::Sqlite);
    let annotations = json!({"kube-delegate/checksum": BASE64_URL_SAFE_NO_PAD.encode(checksum)});
    let deployment = json!({
        "replicas": options.replicas,
        "strategy": {"type": if single { "Recreate" } else { "RollingUpdate" }},
        "selector": selector,
        "template": {
            "metadata": {"labels": service.labels(), "annotations": annotations},
            "spec": pod_spec(service, options, pod),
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
    Ok(objects)
}

/// Gives the volume's claim, if one is needed.
fn attach_store(
    service: &Service,
    options: &ManifestOptions,
    persistence: Persistence,
    pod: &mut Pod,
) -> Option<Value> {
    match persistence {
        Persistence::Unused => {}
        Persistence::Memory => pod.args.push("--store=memory".into()),
        Persistence::Postgres => {
            let secret = json!({"name": store_secret(service, options), "key": "url"});
            pod.env.push(json!({"name": "KUBE_DELEGATE_STORE", "valueFrom": {"secretKeyRef": secret}}));
        }
        Persistence::Sqlite => {
            pod.args.push(format!("--store=sqlite:{DATA_FOLDER}/store.db"));
            pod.mount("data", DATA_FOLDER, json!({"persistentVolumeClaim": {"claimName": service.name}}));
            let mut spec =
                json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": options.volume_size}}});
            if let Some(class) = &options.storage_class {
                spec["storageClassName"] = class.as_str().into();
            }
            return Some(service.object("v1", "PersistentVolumeClaim", &service.name, json!({"spec": spec})));
        }
    }
    None
}

pub(super) fn store_secret(service: &Service, options: &ManifestOptions) -> String {
    options.store_secret.clone().unwrap_or_else(|| format!("{}-store", service.name))
}

fn pod_spec(service: &Service, options: &ManifestOptions, pod: Pod) -> Value {
    let probe = |path: &str, period: u32, failures: u32| {
        let request = json!({"scheme": "HTTPS", "port": "https", "path": path});
        json!({"httpGet": request, "periodSeconds": period, "failureThreshold": failures, "timeoutSeconds": 5})
    };
    let mut container = json!({
        "name": "server",
        "image": options.image.clone().unwrap_or_else(|| format!("{}:latest", service.name)),
        "args": pod.args,
        "ports": [{"name": "https", "containerPort": CONTAINER_PORT}],
        // A large store takes a while to load.
        "startupProbe": probe("/livez", 2, 300),
        "livenessProbe": probe("/livez", 10, 6),
        "readinessProbe": probe("/readyz", 2, 2),
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}},
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
        },
        "volumeMounts": pod.mounts,
    });
    if !pod.env.is_empty() {
        container["env"] = pod.env.into();
    }
    let mut spec = json!({
        "serviceAccountName": service.name,
        "enableServiceLinks": false,
        "terminationGracePeriodSeconds": 70,
        "securityContext": {
            "runAsNonRoot": true,
            "runAsUser": USER,
            "runAsGroup": USER,
            "fsGroup": USER,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [container],
        "volumes": pod.volumes,
    });
    if options.replicas > 1 {
        spec["topologySpreadConstraints"] = json!([{
            "maxSkew": 1,
            "topologyKey": "kubernetes.io/hostname",
            "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": {"matchLabels": service.labels()},
        }]);
    }
    spec
}

/// One ConfigMap to a CRD, in compact JSON, so that only a single CRD has to fit.
fn crd_config_maps(service: &Service, paths: &[PathBuf]) -> Result<Vec<Value>, ServerError> {
    let mut maps = BTreeMap::new();
    for path in paths {
        for (place, crd) in codec::documents(path)? {
            let name = crd["metadata"]["name"].as_str().filter(|_| crd["kind"] == "CustomResourceDefinition");
            let Some(name) = name else { continue };
            let text =
                json!({"apiVersion": crd["apiVersion"], "kind": crd["kind"], "metadata": {"name": name}, "spec": crd["spec"]})
                    .to_string();
            if text.len() > MAX_CONFIG_MAP_BYTES {
                return Err(ServerError::new(format!(
                    "{place}: {name} is over a ConfigMap's 1 MiB; shorten its descriptions, \
                     or put it in the image and name it there, after `--`, with --crd"
                )));
            }
            let data = json!({"data": {format!("{name}.json"): text}});
            maps.insert(name.to_owned(), service.object("v1", "ConfigMap", &format!("{}.{name}", service.name), data));
        }
    }
    Ok(maps.into_values().collect())
}
