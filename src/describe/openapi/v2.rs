//! The OpenAPI v2 document, which the aggregator merges into the cluster's.
//!
//! It defines only our own kinds. Kubernetes' types are written out where they are used, because the aggregator
//! keeps a definition that differs from the cluster's by one word as a second one, such as `ObjectMeta_v2`.

use serde_json::{Map, Value, json};

use super::{
    kinds, meta,
    paths::{OBJECT_TYPES, Parameter, PathOperation, paths},
    routes::{self, Dialect},
    schema::{
        EMBEDDED_RESOURCE, GROUP_VERSION_KIND, PRESERVE_UNKNOWN_FIELDS, REFERENCE_PREFIX,
        is_common_keyword, is_set, visit,
    },
};
use crate::describe::discovery::Served;

pub(super) fn document(resources: &[Served<'_>]) -> Value {
    let (mut items, mut definitions) = (Map::new(), Map::new());
    for &served in resources {
        if !served.resource.has_only_subresources() {
            definitions
                .extend(kinds::schemas(served).map(|(name, schema)| (name, definition(schema))));
        }
        routes::add(served, Dialect::V2, &mut items);
        for path in paths(served, served.resource.verbs) {
            let mut item = json!({"parameters": parameters(&path.parameters)});
            for operation in path.operations {
                let method = operation.method;
                item[method] = write(operation);
            }
            items.insert(path.template, item);
        }
    }
    json!({"swagger": "2.0", "info": super::info(), "paths": items, "definitions": definitions})
}

fn write(operation: PathOperation) -> Value {
    let (mut written, mut parameters) = (operation.common, parameters(&operation.parameters));
    written["schemes"] = json!(["https"]);
    written["produces"] = json!(OBJECT_TYPES);
    written["consumes"] = json!(
        operation
            .body
            .as_ref()
            .map_or(OBJECT_TYPES, |body| body.media_types)
    );
    if let Some(body) = operation.body {
        parameters
            .insert(0, json!({"name": "body", "in": "body", "required": body.required, "schema": brief(body.schema)}));
    }
    written["parameters"] = parameters.into();
    written["responses"] = json!({"401": {"description": "Unauthorized"}});
    let response = brief(operation.response);
    for (code, description) in operation.codes {
        written["responses"][code] = json!({"description": description, "schema": response});
    }
    written
}

fn parameters(parameters: &[Parameter]) -> Vec<Value> {
    let write = |parameter: &Parameter| {
        let mut written = parameter.common();
        written["type"] = parameter.1.into();
        written
    };
    parameters.iter().map(write).collect()
}

fn definition(mut schema: Value) -> Value {
    // Given any property at all, kubectl would refuse the unknown ones.
    if let Some(root) = schema
        .as_object_mut()
        .filter(|root| is_set(root, PRESERVE_UNKNOWN_FIELDS))
    {
        root.retain(|keyword, _| {
            keyword == GROUP_VERSION_KIND || keyword == "x-kubernetes-selectable-fields"
        });
        root.insert("type".into(), "object".into());
    }
    visit(&mut schema, &mut downgrade);
    schema
}

/// Without descriptions, since it is repeated in many operations.
pub(super) fn brief(mut schema: Value) -> Value {
    visit(&mut schema, &mut |schema| {
        downgrade(schema);
        schema.remove("description");
    });
    schema
}

/// Drops what v2 cannot say, in such a way that kubectl never refuses a valid object.
fn downgrade(schema: &mut Map<String, Value>) {
    let reference = schema
        .get("$ref")
        .or_else(|| schema.get("allOf")?[0].get("$ref"))
        .cloned()
        .unwrap_or_default();
    if let Some((_, Value::Object(target))) = meta::resolve(&reference) {
        for (keyword, value) in target
            .iter()
            .filter(|(keyword, _)| *keyword != GROUP_VERSION_KIND)
        {
            schema.entry(keyword).or_insert_with(|| value.clone());
        }
    } else if let Some(name) = reference
        .as_str()
        .and_then(|reference| reference.strip_prefix(REFERENCE_PREFIX))
    {
        *schema = Map::from_iter([("$ref".into(), format!("#/definitions/{name}").into())]);
        return;
    }

    if is_set(schema, PRESERVE_UNKNOWN_FIELDS)
        && is_set(schema, EMBEDDED_RESOURCE)
        && let Some(Value::Array(required)) = schema.get_mut("required")
    {
        required.retain(|name| name != "kind" && name != "apiVersion");
    }
    let nullable = is_set(schema, "nullable");
    if nullable || is_set(schema, PRESERVE_UNKNOWN_FIELDS) {
        schema.remove("items");
        schema.remove("properties");
        if nullable
            || schema
                .get("type")
                .is_some_and(|r#type| r#type == "object" || r#type == "array")
        {
            schema.remove("type");
        }
    }
    // kubectl takes a null for a missing field.
    if let Some(Value::Array(mut required)) = schema.remove("required") {
        let is_nullable =
            |field: Option<&Value>| field.is_some_and(|field| field["nullable"] == true);
        required.retain(|name| {
            let property = name
                .as_str()
                .and_then(|name| schema.get("properties")?.get(name));
            !is_nullable(property) && !is_nullable(schema.get("additionalProperties"))
        });
        schema.extend((!required.is_empty()).then(|| ("required".into(), required.into())));
    }
    schema.retain(|keyword, _| is_common_keyword(keyword));
}
