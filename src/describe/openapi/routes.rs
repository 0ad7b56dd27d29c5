//! The paths of routes, written as kube-apiserver writes those of `pods/proxy`.

use http::Method;
use serde_json::{Map, Value, json};

use super::{
    paths::{OBJECT_TYPES, camel_case},
    schema::{GROUP_VERSION_KIND, schema_from},
    v2::brief,
};
use crate::{
    api::route::{
        Shape,
        handler::{PATH_FIELD, RouteSchema},
        parameters::Parameter,
    },
    describe::discovery::Served,
};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Dialect {
    V2,
    V3,
}

/// Adds to a document's `paths`.
pub(super) fn add(served: Served<'_>, dialect: Dialect, paths: &mut Map<String, Value>) {
    let definition = &served.resource.definition;
    let scope = if definition.namespaced {
        "/namespaces/{namespace}"
    } else {
        ""
    };
    let object = format!(
        "/apis/{}/{}{scope}/{}/{{name}}",
        definition.group, served.version.name, definition.plural
    );
    let subresources = served.resource.streaming_routes();
    let subresources = subresources.map(|it| (it, format!("{object}/{}", it.route.name)));
    let nameless = served.resource.nameless_routes.iter();
    for (schema, plain) in subresources.chain(nameless.map(|it| (it, it.route.name.clone()))) {
        let below = schema
            .route
            .has_trailing_path
            .then(|| format!("{plain}/{{{PATH_FIELD}}}"));
        for template in [plain].into_iter().chain(below) {
            let parameters = path_parameters(&template, dialect);
            let item = paths
                .entry(&template)
                .or_insert_with(|| json!({"parameters": parameters}));
            for method in &schema.route.methods {
                item[method.as_str().to_ascii_lowercase()] =
                    operation(served, schema, method, &template, dialect);
            }
        }
    }
}

fn path_parameters(template: &str, dialect: Dialect) -> Vec<Value> {
    let names = template
        .split('/')
        .filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
    let parameter = |name| json!({"name": name, "in": "path", "required": true});
    names
        .map(|name| typed(parameter(name), json!({"type": "string"}), dialect))
        .collect()
}

fn query_parameter(parameter: &Parameter, dialect: Dialect) -> Value {
    let mut written =
        json!({"name": parameter.name, "in": "query", "required": parameter.required});
    if let Some(description) = &parameter.description {
        written["description"] = description.as_str().into();
    }
    let scalar = json!({"type": parameter.shape.scalar});
    if !parameter.shape.is_list {
        return typed(written, scalar, dialect);
    }
    // A list is sent by repeating its name, which v3 assumes.
    if dialect == Dialect::V2 {
        written["collectionFormat"] = "multi".into();
    }
    typed(written, json!({"type": "array", "items": scalar}), dialect)
}

/// v2 has a parameter's type beside its name, and v3 one level down.
fn typed(mut parameter: Value, schema: Value, dialect: Dialect) -> Value {
    match (dialect, schema) {
        (Dialect::V2, Value::Object(keywords)) => keywords
            .into_iter()
            .for_each(|(key, value)| parameter[key] = value),
        (_, schema) => parameter["schema"] = schema,
    }
    parameter
}

fn operation(
    served: Served<'_>,
    schema: &RouteSchema,
    method: &Method,
    template: &str,
    dialect: Dialect,
) -> Value {
    let definition = &served.resource.definition;
    let route = &schema.route;
    let group = definition
        .group
        .strip_suffix(".k8s.io")
        .unwrap_or(&definition.group);
    let version = &served.version.name;
    let scope = if template.contains("{namespace}") {
        "Namespaced"
    } else {
        ""
    };
    let suffix = if template.ends_with('}') {
        "WithPath"
    } else {
        ""
    };
    let word = method.as_str().to_ascii_lowercase();
    let name = route.name.rsplit('/').next().unwrap_or_default();
    let (parent, whose) = if definition.stands_for_routes() {
        ("", String::new())
    } else {
        (definition.kind(), format!(" of {}", definition.kind))
    };
    let plain_description = || format!("connect {method} requests to {name}{whose}");
    let parameters = schema
        .parameters
        .named
        .iter()
        .map(|parameter| query_parameter(parameter, dialect));
    let mut written = json!({
        "description": route.description.clone().unwrap_or_else(plain_description),
        "operationId": camel_case(&["connect", group, version, &word, scope, parent, name, suffix]),
        "tags": [format!("{}_{}", camel_case(&[group]), camel_case(&[version]))],
        "parameters": parameters.collect::<Vec<_>>(),
        "responses": {"200": {"description": "OK"}, "401": {"description": "Unauthorized"}},
        "x-kubernetes-action": "connect",
        // Not the parent's kind: kubectl would take a PATCH here for the way to patch the object.
        GROUP_VERSION_KIND: served.group_version_kind(&route.options_kind(parent)),
    });
    let has_body = [Method::POST, Method::PUT, Method::PATCH].contains(method);
    let (reply_types, reply) = content(&route.reply, json!({"type": "string"}));
    let (body_types, body) = content(&route.body, json!({}));
    match dialect {
        Dialect::V2 => {
            written["schemes"] = json!(["https"]);
            written["consumes"] = json!(body_types);
            written["produces"] = json!(reply_types);
            written["responses"]["200"]["schema"] = brief(reply);
            if let Some(parameters) = written["parameters"].as_array_mut().filter(|_| has_body) {
                parameters.push(json!({"name": "body", "in": "body", "schema": brief(body)}));
            }
        }
        Dialect::V3 => {
            let each = |media_types: &[&str], schema: Value| -> Value {
                let entry = |media_type: &&str| (media_type.to_string(), json!({"schema": schema}));
                media_types.iter().map(entry).collect()
            };
            written["responses"]["200"]["content"] = each(reply_types, reply);
            if has_body {
                written["requestBody"] = json!({"content": each(body_types, body)});
            }
        }
    }
    written
}

/// The media types and the schema of a body or a reply.
fn content(shape: &Option<Shape>, otherwise: Value) -> (&'static [&'static str], Value) {
    match shape {
        Some(shape) => (OBJECT_TYPES, schema_from(shape.schema)),
        None => (&["*/*"], otherwise),
    }
}
