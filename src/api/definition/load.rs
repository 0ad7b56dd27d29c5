//! CRDs from manifest files.

use std::path::Path;

use k8s_openapi::{
    Resource, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use serde_json::{Value, json};

use super::{Definition, PrinterColumn, crd};
use crate::{base::error::ServerError, semantics::codec};

pub(super) fn load(path: &Path) -> Result<Vec<Definition>, ServerError> {
    let mut found: Vec<(String, Value, Definition)> = Vec::new();
    for (place, manifest) in codec::documents(path)? {
        let fault = |why| ServerError::new(format!("{place}: {why}"));
        let Some(definition) = read(&place, &manifest).map_err(fault)? else {
            continue;
        };
        match found
            .iter()
            .find(|(_, _, other)| other.name() == definition.name())
        {
            // A folder often holds a bundle beside the files that it was made from.
            Some((_, other, _)) if other["spec"] == manifest["spec"] => {}
            Some((first, ..)) => {
                return Err(fault(format!(
                    "{} is defined differently at {first}; keep one",
                    definition.name()
                )));
            }
            None => found.push((place, manifest, definition)),
        }
    }
    if found.is_empty() {
        let searched = if path.is_dir() {
            " in its .yaml, .yml and .json files (subfolders are not read)"
        } else {
            ""
        };
        return Err(ServerError::new(format!(
            "{} holds no CustomResourceDefinition{searched}",
            path.display()
        )));
    }
    Ok(found
        .into_iter()
        .map(|(_, _, definition)| definition)
        .collect())
}

/// `None` for an object of another kind.
fn read(place: &str, manifest: &Value) -> Result<Option<Definition>, String> {
    const API_VERSION: &str = CustomResourceDefinition::API_VERSION;
    let api_version = manifest["apiVersion"].as_str().unwrap_or_default();
    match manifest["kind"].as_str() {
        Some(CustomResourceDefinition::KIND) => {}
        // A CRD that has lost its kind must not be dropped in silence.
        None if api_version == API_VERSION || manifest["spec"]["versions"].is_array() => {
            return Err("kind is missing; add kind: CustomResourceDefinition".into());
        }
        Some(kind) if api_version == API_VERSION => {
            return Err(format!(
                "{API_VERSION} has no kind {kind:?}; write kind: CustomResourceDefinition"
            ));
        }
        _ if holds_crd(manifest) => {
            return Err("this holds a CustomResourceDefinition that would not be served; make that a document of its \
                        own, or an item of a kind: List, and write its kind and apiVersion as Kubernetes does"
                .into());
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
    let crd: CustomResourceDefinition = serde_path_to_error::deserialize(
        json!({"metadata": {"name": name}, "spec": manifest["spec"]}),
    )
    .map_err(|error| format!("CustomResourceDefinition {name} is malformed: {error}"))?;
    // As in kube-apiserver, a mistyped keyword is dropped with a warning.
    for field in unknown_fields(
        &manifest["spec"],
        &serde_json::to_value(&crd.spec).unwrap_or_default(),
    ) {
        tracing::warn!("{place}: ignoring unknown field \"spec{field}\"");
    }
    crd::compile(&crd, PrinterColumn::age).map(Some)
}

/// Whether `value`, or anything in it, looks like a whole CRD. A patch's target has only the kind.
fn holds_crd(value: &Value) -> bool {
    let has_kind = value["kind"]
        .as_str()
        .is_some_and(|kind| kind.eq_ignore_ascii_case(CustomResourceDefinition::KIND));
    match value {
        Value::Object(fields) => {
            (has_kind && value["spec"]["names"].is_object()) || fields.values().any(holds_crd)
        }
        Value::Array(items) => items.iter().any(holds_crd),
        _ => false,
    }
}

/// The path of each field that has a value in `given`, and is not in `understood`.
pub(super) fn unknown_fields(given: &Value, understood: &Value) -> Vec<String> {
    let mut paths = Vec::new();
    for (key, value) in given
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(_, value)| !value.is_null())
    {
        let inside = understood
            .get(key)
            .map_or_else(|| vec![String::new()], |known| unknown_fields(value, known));
        paths.extend(inside.into_iter().map(|path| format!(".{key}{path}")));
    }
    for (n, item) in given.as_array().into_iter().flatten().enumerate() {
        paths.extend(
            unknown_fields(item, &understood[n])
                .into_iter()
                .map(|path| format!("[{n}]{path}")),
        );
    }
    paths
}
