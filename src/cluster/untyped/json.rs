//! Reading and editing objects of any kind. They stay JSON, so that a write keeps the fields that we do not know.

use serde_json::{Value, json};

use crate::base::object::key_of;

/// Empty unless it is a string.
pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Empty unless it is an array.
pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map(Vec::as_slice).unwrap_or_default()
}

pub(crate) fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub(crate) fn namespace(object: &Value) -> Option<&str> {
    object["metadata"]["namespace"]
        .as_str()
        .filter(|namespace| !namespace.is_empty())
}

/// `namespace/name`, or `name`. etcd and the store both list in this order.
pub(crate) fn key(object: &Value) -> String {
    key_of(namespace(object), name(object))
}

pub(crate) fn uid(object: &Value) -> &str {
    text(&object["metadata"]["uid"])
}

/// The resourceVersion of an object or a list. One that is no number counts as later than any other.
pub(crate) fn revision(object: &Value) -> u64 {
    text(&object["metadata"]["resourceVersion"])
        .parse()
        .unwrap_or(u64::MAX)
}

pub(crate) fn annotation<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][key].as_str()
}

pub(crate) fn owners(object: &Value) -> &[Value] {
    items(&object["metadata"]["ownerReferences"])
}

/// The API group of an object, or of an ownerReference.
pub(crate) fn group_of(object: &Value) -> &str {
    text(&object["apiVersion"])
        .split_once('/')
        .map_or("", |(group, _)| group)
}

/// The `namespace/name` of the Service that an APIService leads to. `None` if kube-apiserver serves it.
pub(crate) fn service_of(api_service: &Value) -> Option<String> {
    let service = api_service["spec"]["service"].as_object()?;
    Some(format!(
        "{}/{}",
        text(service.get("namespace")?),
        text(service.get("name")?)
    ))
}

pub(crate) fn is_deleting(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

pub(crate) fn has_finalizer(object: &Value, finalizer: &str) -> bool {
    items(&object["metadata"]["finalizers"])
        .iter()
        .any(|other| other == finalizer)
}

/// Does nothing to an object that is being deleted, which may gain no finalizer.
pub(crate) fn add_finalizer(object: &mut Value, finalizer: &str) {
    if !has_finalizer(object, finalizer) && !is_deleting(object) {
        push(&mut object["metadata"]["finalizers"], finalizer.into());
    }
}

pub(crate) fn remove_finalizer(object: &mut Value, finalizer: &str) {
    retain(&mut object["metadata"], "finalizers", |other| {
        other != finalizer
    });
}

/// Appends to an array, which is made if it is missing.
pub(crate) fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        missing => *missing = json!([item]),
    }
}

/// Filters the array in a field, if there is one.
pub(crate) fn retain(parent: &mut Value, field: &str, keep: impl FnMut(&Value) -> bool) {
    if let Some(Value::Array(items)) = parent.get_mut(field) {
        items.retain(keep);
    }
}

/// Takes out the field `key` of the map at a JSON pointer, if there is one.
pub(crate) fn remove(object: &mut Value, pointer: &str, key: &str) {
    if let Some(Value::Object(fields)) = object.pointer_mut(pointer) {
        fields.remove(key);
    }
}

/// What a write must send for an object's managedFields to become `entries`. An empty list would change nothing.
///
/// <https://kubernetes.io/docs/reference/using-api/server-side-apply/#clearing-managedfields>
pub(crate) fn managed_fields(entries: &Value) -> Value {
    if items(entries).is_empty() {
        json!([{}])
    } else {
        entries.clone()
    }
}
