//! Which resource an object in a file belongs to, or why it belongs to none.

use serde_json::Value;

use super::source::subject_of;
use crate::{Definition, cli::stored::StoredResource};

/// The index in `resources` of the one whose group and kind the object has.
pub(super) fn resource_of(object: &Value, resources: &[StoredResource]) -> Result<usize, String> {
    if !object.is_object() {
        return Err(
            "this is not an object with an apiVersion and a kind; use `kubectl get -o yaml`".into(),
        );
    }
    let refusal = |why| {
        format!(
            "{}: {why}",
            subject_of(object["kind"].as_str().unwrap_or("object"), object)
        )
    };
    let kind = type_field(object, "kind").map_err(refusal)?;
    let api_version = type_field(object, "apiVersion").map_err(refusal)?;
    let group = api_version.split_once('/').map_or("", |(group, _)| group);
    let definitions = resources
        .iter()
        .map(|resource| &resource.endpoint.definition);
    if let Some(index) = definitions
        .clone()
        .position(|it| it.group == group && it.kind == kind)
    {
        return Ok(index);
    }

    let is_meant = |it: &&Definition| {
        [&it.kind, &it.singular, &it.plural]
            .iter()
            .any(|name| name.eq_ignore_ascii_case(kind))
    };
    let meant = definitions
        .filter(is_meant)
        .min_by_key(|it| it.group != group);
    Err(refusal(match meant {
        Some(meant) if meant.group == group => {
            format!("kind {kind:?} must be written {:?}", meant.kind)
        }
        Some(meant) => format!(
            "apiVersion {api_version:?} is not in the group of {}; write {:?}, or give this object's own CRD to --crd",
            meant.name(),
            meant.storage.api_version
        ),
        None if object["items"].is_array() && object["metadata"]["name"].is_null() => {
            format!("kind {kind:?} is not that of a list; write \"List\"")
        }
        None => format!(
            "kind {kind:?} of {api_version:?} is not being imported; correct it, give its CRD to --crd, or remove the object"
        ),
    }))
}

/// The value of `apiVersion` or `kind`.
fn type_field<'a>(object: &'a Value, field: &str) -> Result<&'a str, String> {
    let mut keys = object.as_object().into_iter().flatten().map(|(key, _)| key);
    match (
        &object[field],
        keys.find(|key| *key != field && key.eq_ignore_ascii_case(field)),
    ) {
        (Value::String(text), _) => Ok(text),
        (Value::Null, Some(key)) => Err(format!("the field {key:?} must be written {field:?}")),
        // kubectl writes a list's kind after its items.
        (Value::Null, None) if field == "kind" && object.get("items").is_some() => {
            Err("this has items but no kind; the file may have been cut short".into())
        }
        (Value::Null, None) => Err(format!("{field} is missing; add it")),
        _ => Err(format!("{field} must be a string")),
    }
}
