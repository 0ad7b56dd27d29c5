//! The schemas of a resource's kind and list kind, as kube-apiserver publishes a CRD's.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ListMeta, ObjectMeta};
use serde_json::{Map, Value, json};

use super::{
    meta,
    schema::{
        EMBEDDED_RESOURCE, GROUP_VERSION_KIND, is_set, is_v3_keyword, reference,
        restate_boolean_additional_properties, visit,
    },
};
use crate::describe::discovery::Served;

// `kubectl explain` prints these.
const ABOUT_METADATA: &str = "Standard object's metadata. More info: \
    https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#metadata";
const ABOUT_LIST_METADATA: &str = "Standard list metadata. More info: \
    https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds";

/// In reverse-DNS form: `com.example.shop.v1.Widget`. A slash here stops Argo CD for the whole cluster.
pub(super) fn name(served: Served<'_>, kind: &str) -> String {
    let group = served.resource.definition.group.rsplit('.');
    group
        .chain([served.version.name.as_str(), kind])
        .collect::<Vec<_>>()
        .join(".")
}

/// The object's and the list's, by name.
pub(super) fn schemas(served: Served<'_>) -> [(String, Value); 2] {
    let definition = &served.resource.definition;
    [
        (&definition.kind, object(served)),
        (&definition.list_kind, list(served)),
    ]
    .map(|(kind, mut schema)| {
        schema[GROUP_VERSION_KIND] = json!([served.group_version_kind(kind)]);
        let selectable = &served.version.selectable_fields;
        if !selectable.is_empty() {
            schema["x-kubernetes-selectable-fields"] = selectable
                .iter()
                .map(|path| json!({"fieldPath": path}))
                .collect();
        }
        (name(served, kind), schema)
    })
}

fn object(served: Served<'_>) -> Value {
    let mut root = served.version.open_api.clone();
    visit(&mut root, &mut |schema| {
        restate_boolean_additional_properties(schema);
        schema.retain(|keyword, value| {
            is_v3_keyword(keyword) && (keyword == "default" || !is_zero(keyword, value))
        });
    });
    visit(&mut root, &mut |schema| {
        if is_set(schema, "x-kubernetes-int-or-string") {
            spell_out_int_or_string(schema);
        }
        if is_set(schema, EMBEDDED_RESOURCE) {
            add_standard_properties(schema);
            if let Value::Array(required) = schema.entry("required").or_insert(json!([])) {
                let missing: Vec<_> = [json!("kind"), json!("apiVersion")]
                    .into_iter()
                    .filter(|f| !required.contains(f))
                    .collect();
                required.extend(missing);
            }
        }
    });
    if let Some(root) = root.as_object_mut() {
        add_standard_properties(root);
    }
    root
}

/// Whether a keyword says no more than its absence would.
fn is_zero(keyword: &str, value: &Value) -> bool {
    match value {
        Value::Bool(set) => !set,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty() && keyword == "properties",
        _ => value.is_null(),
    }
}

/// For clients that do not know the extension.
fn spell_out_int_or_string(schema: &mut Map<String, Value>) {
    let either = json!([{"type": "integer"}, {"type": "string"}]);
    if schema
        .get("allOf")
        .is_some_and(|all| all[0]["anyOf"] == either)
    {
        return;
    }
    if *schema.entry("anyOf").or_insert(either.clone()) != either
        && let Value::Array(all) = schema.entry("allOf").or_insert(json!([]))
    {
        all.insert(0, json!({"anyOf": either}));
    }
}

fn add_standard_properties(schema: &mut Map<String, Value>) {
    if let Value::Object(properties) = schema.entry("properties").or_insert(json!({})) {
        properties.extend(meta::standard_properties::<ObjectMeta>(ABOUT_METADATA));
    }
}

fn list(served: Served<'_>) -> Value {
    let definition = &served.resource.definition;
    let mut properties = Map::from_iter(meta::standard_properties::<ListMeta>(ABOUT_LIST_METADATA));
    let item = reference(&name(served, &definition.kind));
    let items = json!({"description": format!("List of {}.", definition.plural), "type": "array", "items": item});
    properties.insert("items".into(), items);
    json!({
        "description": format!("{} is a list of {}", definition.list_kind, definition.kind),
        "type": "object",
        "required": ["items"],
        "properties": properties,
    })
}
