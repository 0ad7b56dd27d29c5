//! Helpers for schemas. Everything is built in v3's form, from which v2's is derived.

use schemars::{JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings};
use serde_json::{Map, Value, json};

pub(super) const REFERENCE_PREFIX: &str = "#/components/schemas/";
pub(super) const EMBEDDED_RESOURCE: &str = "x-kubernetes-embedded-resource";
pub(super) const GROUP_VERSION_KIND: &str = "x-kubernetes-group-version-kind";
pub(super) const PRESERVE_UNKNOWN_FIELDS: &str = "x-kubernetes-preserve-unknown-fields";

/// The OpenAPI v3 schema of a type, with no references. Where a type contains itself, anything is allowed.
pub(crate) fn schema_of<T: JsonSchema>() -> Value {
    schema_from(|generator| generator.into_root_schema_for::<T>())
}

pub(super) fn schema_from(generate: fn(SchemaGenerator) -> Schema) -> Value {
    let settings = SchemaSettings::openapi3().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = generate(settings.into_generator()).to_value();
    visit(&mut schema, &mut |schema| {
        if schema.remove("$ref").is_some() {
            schema.insert(PRESERVE_UNKNOWN_FIELDS.into(), true.into());
        }
        // A tuple's list of item schemas is JSON Schema, but not OpenAPI.
        if schema
            .get("items")
            .map_or(schema.get("type").is_some_and(|t| t == "array"), |items| {
                !items.is_object()
            })
        {
            schema.insert("items".into(), json!({}));
        }
        restate_boolean_additional_properties(schema);
        schema.retain(|keyword, _| is_v3_keyword(keyword));
    });
    schema
}

/// kube-controller-manager crashes on a boolean there, when it checks the types in a policy that names the kind.
pub(super) fn restate_boolean_additional_properties(schema: &mut Map<String, Value>) {
    let Some(allows_any) = schema.get("additionalProperties").and_then(Value::as_bool) else {
        return;
    };
    // Without the keyword an object is closed, in Kubernetes.
    schema.remove("additionalProperties");
    if allows_any {
        schema.insert(PRESERVE_UNKNOWN_FIELDS.into(), true.into());
    }
}

/// What v2 and v3 have in common, and kube-apiserver publishes in both.
pub(super) fn is_common_keyword(keyword: &str) -> bool {
    const KEYWORDS: &str = "type format title description enum required properties additionalProperties items pattern \
        maximum exclusiveMaximum minimum exclusiveMinimum multipleOf maxLength minLength maxItems minItems uniqueItems \
        maxProperties minProperties";
    keyword.starts_with("x-kubernetes-") || KEYWORDS.split(' ').any(|known| known == keyword)
}

pub(super) fn is_v3_keyword(keyword: &str) -> bool {
    is_common_keyword(keyword)
        || matches!(
            keyword,
            "default" | "nullable" | "allOf" | "anyOf" | "oneOf" | "not"
        )
}

/// Calls `change` on a schema, and then on each schema that is left inside it.
pub(super) fn visit(schema: &mut Value, change: &mut impl FnMut(&mut Map<String, Value>)) {
    let Some(keywords) = schema.as_object_mut() else {
        return;
    };
    change(keywords);
    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            ("properties", Value::Object(children)) => {
                children.values_mut().for_each(|child| visit(child, change))
            }
            ("allOf" | "anyOf" | "oneOf", Value::Array(children)) => {
                children.iter_mut().for_each(|c| visit(c, change))
            }
            ("items" | "additionalProperties" | "not", child) => visit(child, change),
            _ => {}
        }
    }
}

pub(super) fn is_set(schema: &Map<String, Value>, keyword: &str) -> bool {
    schema.get(keyword).is_some_and(|value| value == true)
}

pub(super) fn reference(name: &str) -> Value {
    json!({"$ref": format!("{REFERENCE_PREFIX}{name}")})
}

/// v3 ignores whatever stands beside a reference, so the reference goes one level down.
pub(super) fn described_reference(name: &str, description: &Value) -> Value {
    json!({"description": description, "allOf": [reference(name)]})
}
