//! Reading and writing the fields that the server itself looks after.

use serde_json::{Map, Value};

/// A string in `metadata`, or the empty string.
pub(super) fn meta<'a>(object: &'a Value, key: &str) -> &'a str {
    object["metadata"][key].as_str().unwrap_or_default()
}

pub(super) fn finalizers(object: &Value) -> &[Value] {
    object["metadata"]["finalizers"]
        .as_array()
        .map_or(&[], Vec::as_slice)
}

pub(super) fn is_deleting(object: &Value) -> bool {
    !meta(object, "deletionTimestamp").is_empty()
}

pub(super) fn generation(object: &Value) -> i64 {
    object["metadata"]["generation"]
        .as_i64()
        .unwrap_or_default()
}

/// The fields of `value`, which becomes an empty object if it is anything else.
pub(super) fn map(value: &mut Value) -> &mut Map<String, Value> {
    match value {
        Value::Object(fields) => fields,
        other => {
            *other = Value::Object(Map::new());
            map(other)
        }
    }
}

pub(super) fn metadata(object: &mut Value) -> &mut Value {
    map(object).entry("metadata").or_insert(Value::Null)
}

/// Sets a field, or removes it if `value` is null.
pub(super) fn set(parent: &mut Value, key: &str, value: impl Into<Value>) {
    match value.into() {
        Value::Null => map(parent).remove(key),
        value => map(parent).insert(key.into(), value),
    };
}

/// Makes the field `key` of `to` what it is in `from`.
pub(super) fn copy(from: &Value, to: &mut Value, key: &str) {
    match from.get(key) {
        same if same == to.get(key) => None,
        Some(value) => map(to).insert(key.into(), value.clone()),
        None => map(to).remove(key),
    };
}
