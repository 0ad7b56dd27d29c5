//! A CRD with every kind of list and map, both subresources and two versions.

use serde_json::{Value, json};

pub(super) const VERSIONS: [&str; 2] = ["v1", "v2"];

pub(super) fn crd(group: &str) -> Value {
    let scale =
        json!({"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"});
    let versions = VERSIONS.map(|name| {
        json!({
            "name": name, "served": true, "storage": name == "v1",
            "schema": {"openAPIV3Schema": schema(name)},
            "subresources": {"status": {}, "scale": scale},
        })
    });
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("rigs.{group}")},
        "spec": {
            "group": group, "scope": "Namespaced", "versions": versions,
            "names": {"kind": "Rig", "plural": "rigs", "singular": "rig"},
        },
    })
}

pub(super) fn schema(version: &str) -> Value {
    let [string, integer, boolean, number] =
        ["string", "integer", "boolean", "number"].map(|name| json!({"type": name}));
    let port = json!({
        "port": integer, "protocol": {"type": "string", "default": "TCP"}, "name": string,
        "flags": set(&string), "weight": {"type": "integer", "default": 1},
    });
    let stage = json!({"name": string, "image": string, "env": list_map(json!({"key": string, "value": string}), &["key"])});
    let pair = object(json!({"left": string, "right": integer}));
    let template = with(
        object(json!({"spec": pair})),
        "x-kubernetes-embedded-resource",
        true,
    );
    let spec = object(json!({
        "replicas": integer,
        "note": string,
        "ratio": number,
        "paused": with(boolean.clone(), "nullable", true),
        "mode": {"type": "string", "default": "auto"},
        "size": {"x-kubernetes-int-or-string": true},
        "args": {"type": "array", "items": string},
        "steps": {"type": "array", "items": pair},
        "tags": set(&string),
        "codes": with(set(&integer), "nullable", true),
        "ports": list_map(port, &["port", "protocol"]),
        "stages": list_map(stage, &["name"]),
        "settings": map(&string),
        "pools": map(&pair),
        "groups": map(&set(&string)),
        "selector": with(map(&string), "x-kubernetes-map-type", "atomic"),
        "reference": with(pair.clone(), "x-kubernetes-map-type", "atomic"),
        "window": with(pair.clone(), "x-kubernetes-map-type", if version == "v1" { "granular" } else { "atomic" }),
        "nested": object(json!({"inner": with(pair.clone(), "nullable", true), "tags": set(&string)})),
        "limits": with(object(json!({"low": {"type": "integer", "default": 0}, "high": integer})), "default", json!({})),
        "extra": with(object(json!({"known": pair})), "x-kubernetes-preserve-unknown-fields", true),
        "anything": {"x-kubernetes-preserve-unknown-fields": true},
        "template": template,
        "when": {"type": "string", "format": "date", "enum": ["2020-01-01", "2020-01-02"]},
        "bare": {"type": "object"},
        "open": {"type": "object", "additionalProperties": true},
        "ratios": set(&number),
        "rules": list_map(json!({"on": boolean, "body": {"x-kubernetes-preserve-unknown-fields": true}}), &["on"]),
    }));
    let conditions = list_map(json!({"type": string, "status": string}), &["type"]);
    let status = object(json!({"replicas": integer, "phase": string, "conditions": conditions}));
    object(json!({"spec": spec, "status": status, "data": map(&string)}))
}

/// The parts of ObjectMeta that managers own, other than ownerReferences.
pub(super) fn metadata_schema() -> Value {
    let label = json!({"type": "string", "enum": ["a", "b"]});
    let finalizer = json!({"type": "string", "enum": ["example.com/a", "example.com/b"]});
    object(
        json!({"labels": map(&label), "annotations": map(&label), "finalizers": set(&finalizer)}),
    )
}

fn with(mut schema: Value, key: &str, value: impl Into<Value>) -> Value {
    schema[key] = value.into();
    schema
}

fn object(properties: Value) -> Value {
    json!({"type": "object", "properties": properties})
}

fn map(values: &Value) -> Value {
    json!({"type": "object", "additionalProperties": values})
}

fn set(items: &Value) -> Value {
    json!({"type": "array", "items": items, "x-kubernetes-list-type": "set"})
}

fn list_map(properties: Value, keys: &[&str]) -> Value {
    let items = with(object(properties), "required", &keys[..1]);
    json!({"type": "array", "items": items, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": keys})
}
