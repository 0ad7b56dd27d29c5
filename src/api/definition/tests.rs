use std::fs;

use serde_json::json;

use super::*;
use crate::{
    base::object::Encoded,
    semantics::{codec::yaml, selector::FieldSelector},
};

/// A CRD of Notes, for any test to change.
pub(crate) fn manifest() -> Value {
    let spec = json!({"type": "object", "properties": {
        "text": {"type": "string"}, "size": {"type": "integer", "minimum": 1}, "open": {"type": "boolean"},
    }});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "notes.demo.example.com"},
        "spec": {
            "group": "demo.example.com",
            "scope": "Namespaced",
            "names": {"plural": "notes", "kind": "Note"},
            "versions": [{
                "name": "v1", "served": true, "storage": true,
                "schema": {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}},
            }],
        },
    })
}

pub(crate) fn define(manifest: &Value) -> Result<Definition, ServerError> {
    Definition::from_crd(&serde_json::from_value(manifest.clone()).unwrap())
}

/// Adds a copy of the first version, which is not the stored one.
pub(crate) fn add_version<'a>(manifest: &'a mut Value, name: &str) -> &'a mut Value {
    let versions = manifest["spec"]["versions"].as_array_mut().unwrap();
    let version = versions.push_mut(versions[0].clone());
    (version["name"], version["storage"]) = (name.into(), false.into());
    version
}

fn load(text: &str) -> Result<Vec<Definition>, String> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("crd.yaml"), text).unwrap();
    Definition::load(folder.path()).map_err(|error| error.to_string())
}

#[test]
fn what_is_left_out_gets_its_default() {
    let definition = define(&manifest()).unwrap();
    assert_eq!(
        (&*definition.singular, &*definition.list_kind),
        ("note", "NoteList")
    );
    assert_eq!(definition.storage.columns[0].heading.name, "Age");
    assert_eq!(
        definition.storage.open_api["properties"]["spec"]["properties"]["size"]["minimum"],
        json!(1)
    );
}

#[test]
fn a_typed_resource_shows_when_it_was_created() {
    #[derive(
        kube::CustomResource,
        Clone,
        Debug,
        serde::Deserialize,
        serde::Serialize,
        schemars::JsonSchema,
    )]
    #[kube(group = "demo.example.com", version = "v1", kind = "Memo")]
    struct MemoSpec {
        text: Option<String>,
    }
    let definition = Definition::of::<Memo>().unwrap();
    assert_eq!(
        (definition.name().as_str(), definition.is_namespaced()),
        ("memos.demo.example.com", false)
    );
    assert_eq!(definition.storage.columns[0].heading.name, "Created At");
}

#[test]
fn a_fault_is_named_by_its_field() {
    let scale =
        json!({"scale": {"specReplicasPath": ".status.n", "statusReplicasPath": ".status.n"}});
    let column =
        |r#type: &str, path: &str| json!([{"name": "A", "type": r#type, "jsonPath": path}]);
    for (parent, field, value, expected) in [
        ("/metadata", "name", json!("other"), "metadata.name"),
        ("/spec", "group", json!("demo"), "spec.group"),
        ("/spec", "scope", json!("namespaced"), "spec.scope"),
        ("/spec", "versions", json!([]), "exactly one version"),
        (
            "/spec",
            "preserveUnknownFields",
            json!(true),
            "spec.preserveUnknownFields",
        ),
        ("/spec/names", "kind", json!("A/B"), "spec.names.kind"),
        (
            "/spec/names",
            "listKind",
            json!("Note"),
            "spec.names.listKind",
        ),
        (
            "/spec/names",
            "shortNames",
            json!(["n", "1n"]),
            "spec.names.shortNames[1]",
        ),
        (
            "/spec/versions/0",
            "name",
            json!("V1"),
            "spec.versions[0].name",
        ),
        (
            "/spec/versions/0",
            "storage",
            json!(false),
            "exactly one version",
        ),
        (
            "/spec/versions/0",
            "schema",
            json!({}),
            "spec.versions[0].schema.openAPIV3Schema",
        ),
        (
            "/spec/versions/0/schema/openAPIV3Schema",
            "type",
            json!("string"),
            "openAPIV3Schema.type",
        ),
        (
            "/spec/versions/0",
            "deprecationWarning",
            json!("old"),
            "only be set for deprecated",
        ),
        (
            "/spec/versions/0",
            "subresources",
            scale,
            "scale.specReplicasPath",
        ),
        (
            "/spec/versions/0",
            "additionalPrinterColumns",
            column("timestamp", ".a"),
            "Columns[0].type",
        ),
        (
            "/spec/versions/0",
            "additionalPrinterColumns",
            column("date", "a"),
            "Columns[0].jsonPath",
        ),
        (
            "/spec/versions/0",
            "selectableFields",
            json!([{"jsonPath": ".spec"}]),
            "string, boolean or integer",
        ),
        (
            "/spec/versions/0",
            "selectableFields",
            json!([{"jsonPath": ".spec.absent"}]),
            "valid field",
        ),
        (
            "/spec/versions/0",
            "selectableFields",
            json!([{"jsonPath": ".metadata.name"}]),
            "in metadata",
        ),
    ] {
        let mut manifest = manifest();
        manifest.pointer_mut(parent).unwrap()[field] = value;
        let message = define(&manifest).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn a_webhook_that_cannot_be_called_is_refused_only_if_it_is_needed() {
    let mut manifest = manifest();
    manifest["spec"]["conversion"] = json!({"strategy": "Webhook"});
    assert!(define(&manifest).is_ok());
    add_version(&mut manifest, "v1alpha1")["served"] = false.into();
    assert_eq!(define(&manifest).unwrap().versions.len(), 1);
    add_version(&mut manifest, "v2");
    let with = |config: serde_json::Value, review_version: &str| {
        let mut manifest = manifest.clone();
        let webhook =
            json!({"clientConfig": config, "conversionReviewVersions": ["v9", review_version]});
        manifest["spec"]["conversion"]["webhook"] = webhook;
        define(&manifest).map_err(|error| error.to_string())
    };
    assert!(
        with(json!(null), "v1")
            .unwrap_err()
            .contains("webhook.clientConfig: Required")
    );
    assert!(
        with(json!({}), "v1")
            .unwrap_err()
            .contains("exactly one of url or service")
    );
    assert!(
        with(json!({"url": "http://localhost"}), "v1")
            .unwrap_err()
            .contains("only allowed URL scheme")
    );
    assert!(
        with(json!({"url": "https://localhost"}), "v2")
            .unwrap_err()
            .contains("at least one of v1, v1beta1")
    );
    assert_eq!(
        with(json!({"url": "https://localhost"}), "v1")
            .unwrap()
            .versions
            .len(),
        3
    );
}

#[test]
fn a_deprecated_version_points_to_the_best_newer_one() {
    let mut manifest = manifest();
    add_version(&mut manifest, "v1beta1")["deprecated"] = true.into();
    add_version(&mut manifest, "v2")["served"] = false.into();
    add_version(&mut manifest, "v3")["deprecated"] = true.into();
    let definition = define(&manifest).unwrap();
    let warnings: Vec<_> = definition
        .versions
        .iter()
        .map(|version| version.warning.as_deref())
        .collect();
    let with_advice = "demo.example.com/v1beta1 Note is deprecated; use demo.example.com/v1 Note";
    assert_eq!(
        warnings,
        [
            None,
            Some(with_advice),
            None,
            Some("demo.example.com/v3 Note is deprecated")
        ]
    );
}

#[test]
fn descriptions_do_not_make_schemas_differ() {
    let mut manifest = manifest();
    add_version(&mut manifest, "v2")["schema"]["openAPIV3Schema"]["properties"]["spec"]["description"] =
        "New.".into();
    add_version(&mut manifest, "v3")["schema"]["openAPIV3Schema"]["properties"]["description"] =
        json!({"type": "string"});
    let definition = define(&manifest).unwrap();
    assert_eq!(
        definition
            .versions
            .iter()
            .map(|v| v.same_schema_as_storage)
            .collect::<Vec<_>>(),
        [true, true, false]
    );
}

#[test]
fn selectable_fields_match_as_text() {
    let mut manifest = manifest();
    manifest["spec"]["versions"][0]["selectableFields"] =
        json!([{"jsonPath": ".spec.text"}, {"jsonPath": ".spec.size"}, {"jsonPath": ".spec.open"}]);
    let version = define(&manifest).unwrap().storage;
    let object =
        Encoded::new(&json!({"metadata": {}, "spec": {"size": 7, "open": false}})).unwrap();
    for (text, expected) in [
        ("text=", true),
        ("text!=", false),
        ("size=7", true),
        ("size=07", false),
        ("open=false", true),
    ] {
        let selector: FieldSelector = format!("spec.{text}").parse().unwrap();
        assert_eq!(
            version.field_matches(&object, &selector.requirements()[0]),
            expected,
            "{text}"
        );
    }
}

#[test]
fn loading_takes_the_crds_and_leaves_the_rest() {
    let mut saved = manifest();
    saved["status"] = json!({"conditions": null, "storedVersions": 5});
    saved["metadata"]["creationTimestamp"] = Value::Null;
    let text = format!(
        "kind: Namespace\n---\n{}---\n{}",
        yaml::to_string(&saved),
        yaml::to_string(&manifest())
    );
    assert_eq!(
        load(&text)
            .unwrap()
            .iter()
            .map(Definition::kind)
            .collect::<Vec<_>>(),
        ["Note"]
    );
}

#[test]
fn loading_names_the_place_and_the_cure() {
    let good = yaml::to_string(&manifest());
    for (text, expected) in [
        (
            "kind: Namespace".into(),
            "holds no CustomResourceDefinition",
        ),
        (
            good.replace("k8s.io/v1", "k8s.io/v1beta1"),
            "convert it to apiextensions.k8s.io/v1",
        ),
        (
            good.replace("kind: CustomResourceDefinition\n", ""),
            "crd.yaml, line 1: kind is missing",
        ),
        (
            good.replace("served: true", "served: 1"),
            "spec.versions[0].served",
        ),
        (
            format!("{good}---\n{}", good.replace("Namespaced", "Cluster")),
            "defined differently",
        ),
        (
            format!("{good}{}", good.replace("notes", "memos")),
            "is given twice; if one object or list was appended",
        ),
        (
            format!("{good}---\nitems: [{}]", manifest()),
            "would not be served",
        ),
        (
            format!("{good}---\nkind: list\nitems: [{}]", manifest()),
            "would not be served",
        ),
        (
            format!("{good}---\nkind: Template\nobjects: [{}]", manifest()),
            "would not be served",
        ),
        (
            format!("{good}---\nkind: List\nitmes: [{}]", manifest()),
            "a list has no field \"itmes\"",
        ),
    ] {
        let message = load(&text).unwrap_err();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn a_mistyped_keyword_is_found() {
    let mut manifest = manifest();
    manifest["spec"]["names"]["shortNames"] = Value::Null;
    manifest["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["requried"] = json!(["spec"]);
    let crd: CustomResourceDefinition = serde_json::from_value(manifest.clone()).unwrap();
    let unknown = load::unknown_fields(&manifest, &serde_json::to_value(crd).unwrap());
    assert_eq!(
        unknown,
        [".spec.versions[0].schema.openAPIV3Schema.requried"]
    );
}
