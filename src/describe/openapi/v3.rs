//! The OpenAPI v3 document of one group version.

use serde_json::{Map, Value, json};

use super::{
    kinds, meta,
    paths::{OBJECT_TYPES, Parameter, PathOperation, paths},
    routes::{self, Dialect},
};
use crate::{api::store::Verb, describe::discovery::Served};

pub(super) fn document(resources: &[Served<'_>]) -> Value {
    let (mut items, mut schemas) = (Map::new(), Map::new());
    for &served in resources {
        for (name, schema) in kinds::schemas(served)
            .into_iter()
            .filter(|_| !served.resource.has_only_subresources())
        {
            meta::collect(&schema, &mut schemas);
            schemas.insert(name, schema);
        }
        routes::add(served, Dialect::V3, &mut items);
        // kubectl looks for `fieldValidation` on PATCH only, whatever it is about to send. If it finds no such
        // operation it lists CRDs, which most users may not do. So a kind that is written always has one.
        let verbs = served.resource.verbs;
        let placeholder = !verbs.contains(Verb::Patch)
            && (verbs.contains(Verb::Create) || verbs.contains(Verb::Update));
        for path in paths(
            served,
            verbs
                .iter()
                .chain(placeholder.then_some(Verb::Patch))
                .collect(),
        ) {
            let mut item = json!({"parameters": parameters(&path.parameters)});
            for operation in path.operations {
                let method = operation.method;
                item[method] = write(operation, &mut schemas);
                if placeholder && method == "patch" {
                    item[method]["description"] =
                        "not supported; listed because kubectl looks here for fieldValidation"
                            .into();
                    item[method]["responses"] =
                        json!({"405": {"description": "Method Not Allowed"}});
                }
            }
            items.insert(path.template, item);
        }
    }
    json!({"openapi": "3.0.0", "info": super::info(), "paths": items, "components": {"schemas": schemas}})
}

fn write(operation: PathOperation, schemas: &mut Map<String, Value>) -> Value {
    let mut content = |media_types: &[&str], schema: &Value| -> Value {
        meta::collect(schema, schemas);
        media_types
            .iter()
            .map(|media_type| (*media_type, json!({"schema": schema})))
            .collect()
    };
    let mut written = operation.common;
    written["parameters"] = parameters(&operation.parameters);
    if let Some(body) = operation.body {
        written["requestBody"] =
            json!({"content": content(body.media_types, &body.schema), "required": body.required});
    }
    written["responses"] = json!({"401": {"description": "Unauthorized"}});
    for (code, description) in operation.codes {
        written["responses"][code] = json!({"description": description, "content": content(OBJECT_TYPES, &operation.response)});
    }
    written
}

fn parameters(parameters: &[Parameter]) -> Value {
    let write = |parameter: &Parameter| {
        let mut written = parameter.common();
        written["schema"] = json!({"type": parameter.1});
        written
    };
    parameters.iter().map(write).collect()
}
