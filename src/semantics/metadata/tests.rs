use serde_json::{Value, json};

use super::*;

fn fields(new: &Value, old: Option<&Value>) -> Vec<String> {
    validate(new, old, false)
        .into_iter()
        .map(|cause| cause.field)
        .collect()
}

fn named(mut metadata: Value) -> Value {
    metadata
        .as_object_mut()
        .unwrap()
        .entry("name")
        .or_insert("a".into());
    metadata
}

#[test]
fn coercion_keeps_what_object_meta_holds() {
    let mut metadata = json!({
        "name": "a", "namespace": "", "generation": 0, "uid": null, "typo": 1, "labels": {"a": null}, "annotations": {},
        "finalizers": [], "deletionGracePeriodSeconds": 0, "creationTimestamp": "2020-01-01T00:00:00.5+01:00",
        "ownerReferences": [{"name": "o", "controller": false, "x": 1}],
    });
    let mut unknown = Vec::new();
    coerce(&mut metadata, &mut unknown).unwrap();
    let expected = json!({
        "name": "a", "labels": {"a": ""}, "deletionGracePeriodSeconds": 0, "creationTimestamp": "2019-12-31T23:00:00Z",
        "ownerReferences": [{"apiVersion": "", "kind": "", "name": "o", "uid": "", "controller": false}],
    });
    assert_eq!(metadata, expected);
    assert_eq!(unknown, ["ownerReferences[0].x", "typo"]);
}

#[test]
fn coercion_refuses_wrong_types() {
    for (mut metadata, why) in [
        (json!(1), "number into Go value of type v1.ObjectMeta"),
        (
            json!({"labels": {"a": 1}}),
            "number into Go struct field ObjectMeta.labels of type string",
        ),
        (
            json!({"labels": []}),
            "array into Go struct field ObjectMeta.labels of type map[string]string",
        ),
        (json!({"generation": 1.5}), "of type int64"),
        (
            json!({"creationTimestamp": "2020-01-01 00:00:00Z"}),
            "parsing time",
        ),
    ] {
        assert!(
            coerce(&mut metadata, &mut Vec::new())
                .unwrap_err()
                .contains(why),
            "{metadata}"
        );
    }
}

#[test]
fn faults_name_their_field() {
    let owner =
        json!({"apiVersion": "v1", "kind": "K", "name": "n", "uid": "u", "controller": true});
    for (metadata, field) in [
        (json!({"name": ""}), "name"),
        (json!({"name": "A"}), "name"),
        (json!({"generateName": "A.b-"}), "generateName"),
        (json!({"namespace": "n"}), "namespace"),
        (json!({"labels": {"a": "-"}}), "labels"),
        (json!({"annotations": {"a b": ""}}), "annotations"),
        (
            json!({"annotations": {"a": "x".repeat(256 << 10)}}),
            "annotations",
        ),
        (
            json!({"finalizers": ["orphan", "foregroundDeletion"]}),
            "finalizers",
        ),
        (
            json!({"ownerReferences": [owner, owner]}),
            "ownerReferences",
        ),
        (
            json!({"ownerReferences": [{"apiVersion": "v1", "kind": "K", "name": "n"}]}),
            "ownerReferences.uid",
        ),
        (
            json!({"managedFields": [{"operation": "Patch"}]}),
            "managedFields[0].operation",
        ),
    ] {
        assert_eq!(
            fields(&named(metadata), None),
            [format!("metadata.{field}")]
        );
    }
    let good = json!({"generateName": "a-", "annotations": {"Example.com/a": ""}, "ownerReferences": [owner]});
    assert!(fields(&named(good), None).is_empty());
}

#[test]
fn updates_keep_identity_and_add_no_finalizers_while_deleting() {
    let old = named(
        json!({"uid": "1", "deletionTimestamp": "2020-01-01T00:00:00Z", "finalizers": ["a/b"]}),
    );
    assert!(fields(&old, Some(&old)).is_empty());
    let new = named(json!({"uid": "2", "finalizers": ["a/c"]}));
    assert_eq!(
        fields(&new, Some(&old)),
        [
            "metadata.finalizers",
            "metadata.uid",
            "metadata.deletionTimestamp"
        ]
    );
}

#[test]
fn only_new_unqualified_finalizers_get_a_warning() {
    let advice = warnings(
        &json!({"finalizers": ["old", "a.b", "a/b", "orphan"]}),
        Some(&json!({"finalizers": ["old"]})),
    );
    assert!(
        matches!(&advice[..], [only] if only.starts_with("metadata.finalizers: \"a.b\": prefer")),
        "{advice:?}"
    );
}
