//! What a conversion webhook's answer must be like.

use serde_json::{Value, json};

use super::KIND;
use crate::semantics::metadata;

/// The objects in the answer to a review that was sent in `api_version` with `uid`.
pub(super) fn converted_objects(
    mut review: Value,
    api_version: &str,
    uid: &str,
) -> Result<Vec<Value>, String> {
    // Kubernetes never checked these in v1beta1, and old webhooks rely on that.
    let is_strict = !api_version.ends_with("/v1beta1");
    if is_strict && (review["apiVersion"] != api_version || review["kind"] != KIND) {
        let got = format!(
            "{}, Kind={}",
            text(&review["apiVersion"]),
            text(&review["kind"])
        );
        return Err(format!(
            "expected webhook response of {api_version}, Kind={KIND}, got {got}"
        ));
    }
    let response = review
        .get_mut("response")
        .filter(|response| response.is_object())
        .ok_or("no response provided")?;
    if is_strict && response["uid"] != uid {
        return Err(format!(
            "expected response.uid={uid:?}, got {:?}",
            text(&response["uid"])
        ));
    }
    match (
        text(&response["result"]["status"]),
        text(&response["result"]["message"]),
    ) {
        ("Success", _) => {}
        (status, "") => {
            return Err(format!(
                "response.result.status was '{status}', not 'Success'"
            ));
        }
        (_, message) => return Err(message.to_owned()),
    }
    match response["convertedObjects"].take() {
        Value::Array(objects) => Ok(objects),
        Value::Null => Ok(Vec::new()),
        _ => Err("response.convertedObjects is not a list".into()),
    }
}

/// It must be the same object, in the version that was asked for. Other changes to its metadata are dropped later.
pub(super) fn check_object(
    original: &Value,
    converted: &Value,
    api_version: &str,
) -> Result<(), String> {
    let received = text(&converted["apiVersion"]);
    if received != api_version {
        return Err(format!(
            "invalid groupVersion (expected {api_version}, received {received})"
        ));
    }
    let identity = [
        ("kind", "/kind"),
        ("name", "/metadata/name"),
        ("namespace", "/metadata/namespace"),
        ("UID", "/metadata/uid"),
    ];
    for (what, pointer) in identity {
        let [before, after] =
            [original, converted].map(|object| object.pointer(pointer).map_or("", text));
        if before != after {
            return Err(format!("must have the same {what}: {before} != {after}"));
        }
    }
    if original["metadata"].is_object() && !converted["metadata"].is_object() {
        return Err("missing metadata in converted object".into());
    }
    for field in ["labels", "annotations"] {
        let changed = &converted["metadata"][field];
        if !changed.is_null() && *changed != original["metadata"][field] {
            check_pairs(field, changed)?;
        }
    }
    Ok(())
}

fn check_pairs(field: &str, pairs: &Value) -> Result<(), String> {
    if !pairs
        .as_object()
        .is_some_and(|pairs| pairs.values().all(Value::is_string))
    {
        return Err(format!("metadata.{field} must be a map of strings"));
    }
    metadata::validate_embedded(&json!({field: pairs}))
        .first()
        .map_or(Ok(()), |cause| Err(cause.to_string()))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
