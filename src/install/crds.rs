//! The CRDs of `--crd`, as ConfigMaps.

use std::{collections::BTreeMap, io::Write, path::PathBuf};

use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};

use super::{api_service::Service, pod::Pod};
use crate::{base::error::ServerError, semantics::codec};

/// <https://kubernetes.io/docs/concepts/configuration/configmap/#motivation>
const MAX_CONFIG_MAP_BYTES: usize = 1024 * 1024;
const FOLDER: &str = "/etc/kube-delegate/crds";

/// Gives the ConfigMaps. Each has one CRD, so that only a single CRD has to fit.
pub(super) fn attach(
    service: &Service,
    paths: &[PathBuf],
    pod: &mut Pod,
) -> Result<Vec<Value>, ServerError> {
    let mut maps = Vec::new();
    for (name, text) in compact(paths)? {
        let fields = if text.len() <= MAX_CONFIG_MAP_BYTES {
            let folder = format!("--crd={FOLDER}");
            if !pod.args.contains(&folder) {
                pod.args.push(folder);
            }
            json!({"data": {format!("{name}.json"): text}})
        } else {
            // A compressed file is read only if it is named.
            pod.args.push(format!("--crd={FOLDER}/{name}.json.gz"));
            json!({"binaryData": {format!("{name}.json.gz"): BASE64_STANDARD.encode(compress(&name, &text)?)}})
        };
        maps.push(service.object(
            "v1",
            "ConfigMap",
            &format!("{}.{name}", service.name),
            fields,
        ));
    }
    if !maps.is_empty() {
        let sources: Vec<_> = maps
            .iter()
            .map(|map| json!({"configMap": {"name": map["metadata"]["name"]}}))
            .collect();
        pod.mount("crds", FOLDER, json!({"projected": {"sources": sources}}));
    }
    Ok(maps)
}

/// By name, each CRD as JSON, with nothing that the server does not read.
fn compact(paths: &[PathBuf]) -> Result<BTreeMap<String, String>, ServerError> {
    let mut crds = BTreeMap::new();
    for path in paths {
        for (_, crd) in codec::documents(path)? {
            let name = crd["metadata"]["name"]
                .as_str()
                .filter(|_| crd["kind"] == "CustomResourceDefinition");
            let Some(name) = name else { continue };
            let essence = json!({"apiVersion": crd["apiVersion"], "kind": crd["kind"], "metadata": {"name": name}, "spec": crd["spec"]});
            crds.insert(name.to_owned(), essence.to_string());
        }
    }
    Ok(crds)
}

fn compress(name: &str, text: &str) -> Result<Vec<u8>, ServerError> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
    let compressed = encoder
        .write_all(text.as_bytes())
        .and_then(|()| encoder.finish());
    let compressed = compressed
        .map_err(|error| ServerError::caused_by(format!("cannot compress {name}"), error))?;
    if compressed.len() > MAX_CONFIG_MAP_BYTES {
        return Err(ServerError::new(format!(
            "{name} is over a ConfigMap's 1 MiB even when it is compressed; shorten its descriptions, or put it in \
             the image and name it there, after `--`, with --crd"
        )));
    }
    Ok(compressed)
}
