//! From a Rust type to a structural schema:
//! <https://kubernetes.io/docs/tasks/extend-kubernetes/custom-resources/custom-resource-definitions/#specifying-a-structural-schema>

use kube::core::schema::{OptionalEnum, OptionalIntOrString, StructuralSchemaRewriter};
use schemars::{JsonSchema, generate::SchemaSettings, transform::AddNullable};
use serde_json::{Value, json};

const PRESERVE_UNKNOWN_FIELDS: &str = "x-kubernetes-preserve-unknown-fields";

/// The schema that kube's derive would give a CRD of `T`, with whatever a CRD cannot express left open.
pub(super) fn schema_of<T: JsonSchema>() -> Value {
    let mut settings = SchemaSettings::openapi3();
    settings.inline_subschemas = true;
    settings.meta_schema = None;
    let generator = settings
        .with_transform(AddNullable::default())
        .with_transform(StructuralSchemaRewriter)
        .with_transform(OptionalEnum)
        .with_transform(OptionalIntOrString)
        .into_generator();
    let mut schema = generator.into_root_schema_for::<T>().to_value();
    open_up(&mut schema);
    schema["type"] = "object".into();
    // The server knows what metadata holds, and a schema may not say.
    if let Some(metadata) = schema.pointer_mut("/properties/metadata") {
        *metadata = json!({"type": "object"});
    }
    schema
}

/// Keeps the content of fields that have no shape, such as a `RawExtension` or a type within itself, from being pruned.
fn open_up(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else {
        return;
    };
    let has_fields =
        keywords.contains_key("properties") || keywords.contains_key("additionalProperties");
    match keywords.get("type").and_then(Value::as_str) {
        None if keywords.contains_key("x-kubernetes-int-or-string") => {}
        None => {
            keywords.retain(|keyword, _| keyword == "description" || keyword == "nullable");
            keywords.insert(PRESERVE_UNKNOWN_FIELDS.into(), true.into());
        }
        Some("object") if !has_fields => {
            keywords.insert(PRESERVE_UNKNOWN_FIELDS.into(), true.into());
        }
        Some(_) => {}
    }
    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            ("properties", Value::Object(properties)) => properties.values_mut().for_each(open_up),
            ("additionalProperties", anything @ Value::Bool(true)) => {
                *anything = json!({PRESERVE_UNKNOWN_FIELDS: true});
            }
            ("items" | "additionalProperties", child) => open_up(child),
            _ => {}
        }
    }
}
