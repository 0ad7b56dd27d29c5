//! CRDs from manifest files.

use std::path::Path;

use k8s_openapi::{Resource, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition};
use serde_json::{Value, json};

use super::{Definition, PrinterColumn, crd};
use crate::{codec, error::ServerError};

pub(super) fn load(path: &Path) -> Result<Vec<Definition>, ServerError> {
    let mut found: Vec<(String, Value, Definition)> = Vec::new();
    for (place, manifest) in codec::documents(path)? {
        let fault = |why| ServerError::new(format!("{place}: {why}"));
        let Some(definition) = read(&manifest).map_err(fault)? else { continue };
        match found.iter().find(|(_, _, other)| other.name() == definition.name()) {
            // A folder often holds a bundle beside the files that it was made from.
            Some((_, other, _)) if other["spec"] == manifest["spec"] => {}
            Some((first, ..)) => {
                return Err(fault(format!("{} is defined differently at {first}; keep one", definition.name())));
            }
            None => found.push((place, manifest, definition)),
        }
    }
    if found.is_empty() {
        let searched = if path.is_dir() { " in its .yaml, .yml and .json files (subfolders are not read)" } else { "" };
        return Err(ServerError::new(format!("{} holds no CustomResourceDefinition{searched}", path.display())));
    }
    Ok(found.into_iter().map(|(_, _, definition)| definition).collect())
}

/// `None` for an object of another kind.
fn read(manifest: &Value) -> Result<Option<Definition>, String> {
    const API_VERSION: &str = CustomResourceDefinition::API_VERSION;
    let api_version = manifest["apiVersion"].as_str().unwrap_or_default();
    match manifest["kind"].as_str() {
        Some(CustomResourceDefinition::KIND) => {}
        // A CRD that has lost its kind must not be dropped in silence.
        None if api_version == API_VERSION || manifest["spec"]["versions"].is_array() => {
            return Err("kind is missing; add kind: CustomResourceDefinition".into());
        }
        Some(kind) if api_version == API_VERSION => {
            return Err(format!("{API_VERSION} has no kind {kind:?}; write kind: CustomResourceDefinition"));
        }
        _ => return Ok(None),
    }
    let name = &manifest["metadata"]["name"];
    if api_version != API_VERSION {
        return Err(format!(
            "CustomResourceDefinition {name} has apiVersion {api_version:?}; convert it to {API_VERSION}, \
             which has a schema under each of spec.versions"
        ));
    }
    let crd = serde_path_to_error::deserialize(json!({"metadata": {"name": name}, "spec": manifest["spec"]}))
        .map_err(|error| format!("CustomResourceDefinition {name} is malformed: {error}"))?;
    crd::compile(&crd, PrinterColumn::age).map(Some)
}
