//! The hand-over from client-side `kubectl apply`, which keeps its claims in an annotation.

use serde_json::Value;

use super::{check::check, compare::compare, prune::claims, set::Set, shape::Shape};
use crate::semantics::{codec::go_json, metadata::MAX_ANNOTATION_BYTES};

/// The only manager that is treated so.
pub(super) const MANAGER: &str = "kubectl";
const ANNOTATION: &str = "kubectl.kubernetes.io/last-applied-configuration";

fn annotation(object: &Value) -> Option<&str> {
    object["metadata"]["annotations"][ANNOTATION]
        .as_str()
        .filter(|text| !text.is_empty())
}

fn annotations(object: &mut Value) -> Option<&mut serde_json::Map<String, Value>> {
    object.pointer_mut("/metadata/annotations")?.as_object_mut()
}

/// The paths that still have the values that were last applied. kubectl takes these without a conflict.
pub(super) fn unchanged(live: &Value, api_version: &str, shape: Shape<'_>) -> Option<Set> {
    let last: Value = serde_json::from_str(annotation(live)?).ok()?;
    if last["apiVersion"] != api_version || check(&last, shape).is_err() {
        return None;
    }
    let changes = compare(Some(&last), Some(live), shape).ok()?;
    let mut paths = claims(&last, shape);
    paths.subtract(&changes.written);
    paths.subtract(&changes.removed);
    Some(paths)
}

/// Keeps the annotation true, if the object has one, so that the user can go back to client-side apply.
pub(super) fn refresh(object: &mut Value, mut applied: Value) {
    if annotation(object).is_none() {
        return;
    }
    if let Some(annotations) = annotations(&mut applied) {
        annotations.remove(ANNOTATION);
        annotations
            .values_mut()
            .filter(|value| value.is_null())
            .for_each(|value| *value = "".into());
    } else if let Some(Value::Object(metadata)) = applied.get_mut("metadata") {
        metadata.remove("annotations");
    }
    let Some(annotations) = annotations(object) else {
        return;
    };
    annotations.insert(ANNOTATION.into(), (go_json(&applied) + "\n").into());
    let size: usize = annotations
        .iter()
        .map(|(key, value)| key.len() + value.as_str().map_or(0, str::len))
        .sum();
    if size > MAX_ANNOTATION_BYTES {
        annotations.remove(ANNOTATION);
    }
}
