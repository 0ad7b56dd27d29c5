//! Which writes change what is stored, and which do not.

use kube_delegate::{Definition, Delegate, Encoded, Storage};
use serde_json::{Value, json};

use crate::{
    fixtures::{NOTES, Running, note},
    support::{Client, note_crd},
};

/// Notes whose versions have these fields in their `spec`. The first is the storage version.
fn definition(versions: &[(&str, Value)]) -> Definition {
    let mut crd = note_crd("test.example.com");
    let version = |(n, (name, fields)): (usize, &(&str, Value))| {
        let schema = json!({"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}});
        json!({"name": name, "served": true, "storage": n == 0, "schema": {"openAPIV3Schema": schema}})
    };
    crd["spec"]["versions"] = versions.iter().enumerate().map(version).collect();
    Definition::from_crd(&serde_json::from_value(crd).unwrap()).unwrap()
}

fn serve(storage: &Storage, versions: &[(&str, Value)]) -> Running {
    Running::of(storage.delegate_with_definition::<Encoded>(definition(versions)))
}

#[test]
fn writing_an_object_back_stores_it_under_the_schema_of_the_day() {
    let storage = Storage::memory();
    let path = format!("{NOTES}/a");
    let before = serve(
        &storage,
        &[(
            "v1",
            json!({"text": {"type": "string"}, "stars": {"type": "integer"}}),
        )],
    );
    let after = serve(
        &storage,
        &[("v1", json!({"stars": {"type": "integer", "default": 3}}))],
    );
    before.admin.post(NOTES, &note("a", json!({}))).ok();

    let read = after.admin.get(&path).ok();
    let written = after.admin.put(&path, &read).ok();
    assert_ne!(
        written["metadata"]["resourceVersion"],
        read["metadata"]["resourceVersion"]
    );
    assert_eq!(written["metadata"]["generation"], 1);
    assert_eq!(before.admin.get(&path).ok()["spec"], json!({"stars": 3}));
    assert_eq!(after.admin.put(&path, &written).ok(), written);
}

#[track_caller]
fn assert_applies_once(client: &Client, api_version: &str, spec: Value) {
    let path = format!("/apis/test.example.com/{api_version}/namespaces/default/notes/a");
    let mut object = note("a", json!({}));
    object["apiVersion"] = format!("test.example.com/{api_version}").into();
    object["metadata"]["annotations"] = json!({});
    object["metadata"]["creationTimestamp"] = Value::Null;
    object["spec"] = spec;
    let apply = |object: &Value| client.apply(&format!("{path}?fieldManager=m"), object).ok();
    let first = apply(&object);
    assert_eq!(apply(&object), first);
    assert_eq!(apply(&object), first);
    client.delete(&path).ok();
}

#[test]
fn an_identical_apply_changes_nothing_whatever_is_lost_on_the_way_to_the_store() {
    let text = json!({"type": "string"});
    let stored = json!({
        "text": text,
        "open": {"type": "object", "additionalProperties": true},
        "inner": {"type": "object", "x-kubernetes-embedded-resource": true, "x-kubernetes-preserve-unknown-fields": true},
    });
    let running = serve(
        &Storage::memory(),
        &[("v1", stored), ("v2", json!({"text": text, "extra": text}))],
    );
    assert_applies_once(
        &running.admin,
        "v1",
        json!({"open": {"kept": {"pruned": 1}}}),
    );
    let inner = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"creationTimestamp": null, "labels": {}}});
    assert_applies_once(&running.admin, "v1", json!({"inner": inner}));
    assert_applies_once(
        &running.admin,
        "v2",
        json!({"text": "a", "extra": "not in the storage version"}),
    );

    let typed = Running::of(Delegate::new(
        Storage::memory().store::<crate::fixtures::Note>(),
    ));
    assert_applies_once(&typed.admin, "v1", json!({"text": "a", "stars": null}));
}

#[test]
fn managed_fields_give_way_to_size_except_in_an_apply() {
    let running = serve(
        &Storage::memory(),
        &[(
            "v1",
            json!({"map": {"type": "object", "additionalProperties": true}}),
        )],
    );
    let large = |name: &str| {
        let mut object = note(name, json!({}));
        object["spec"] =
            json!({"map": (0..2000).map(|n| (format!("{n:01000}"), 1)).collect::<Value>()});
        object
    };
    let created = running.admin.post(NOTES, &large("a")).ok();
    assert_eq!(created["metadata"].get("managedFields"), None);

    running.admin.post(NOTES, &note("b", json!({}))).ok();
    let patched = running.admin.patch(&format!("{NOTES}/b"), &large("b")).ok();
    assert_eq!(patched["metadata"].get("managedFields"), None);
    assert!(patched["spec"] == created["spec"]);

    assert_eq!(
        running
            .admin
            .apply(&format!("{NOTES}/c?fieldManager=m"), &large("c"))
            .code,
        413
    );
}
