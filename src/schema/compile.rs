use serde_json::Value;

use super::{ListType, Node, Type, constraints::Constraints, node::Contains};
use crate::error::Cause;

impl Node {
    /// Compiles a version's `openAPIV3Schema`.
    pub(crate) fn compile(open_api: &Value) -> Result<Node, Vec<Cause>> {
        if open_api["type"] != "object" && open_api["x-kubernetes-preserve-unknown-fields"] != true {
            return Err(vec![Cause::invalid("type", &open_api["type"], "must be object at the root")]);
        }
        Ok(Node { resource: true, ..node(open_api) })
    }
}

fn node(schema: &Value) -> Node {
    let strings = |key: &str| -> Vec<String> { serde_json::from_value(schema[key].clone()).unwrap_or_default() };
    let mut node = Node {
        r#type: Type::ALL.into_iter().find(|r#type| schema["type"] == r#type.name()),
        properties: schema["properties"].as_object().into_iter().flatten().map(|(k, v)| (k.clone(), node(v))).collect(),
        additional_properties: match &schema["additionalProperties"] {
            Value::Null => None,
            Value::Bool(_) => Some(Box::new(Node { nullable: true, ..Node::default() })),
            schema => Some(Box::new(node(schema))),
        },
        items: schema.get("items").map(|items| Box::new(node(items))),
        default: schema.get("default").filter(|default| !default.is_null()).cloned(),
        nullable: schema["nullable"] == true,
        int_or_string: schema["x-kubernetes-int-or-string"] == true,
        preserve_unknown_fields: schema["x-kubernetes-preserve-unknown-fields"] == true,
        resource: schema["x-kubernetes-embedded-resource"] == true,
        list_type: match schema["x-kubernetes-list-type"].as_str() {
            Some("set") => ListType::Set,
            Some("map") => ListType::Map(strings("x-kubernetes-list-map-keys")),
            _ => ListType::Atomic,
        },
        atomic_map: schema["x-kubernetes-map-type"] == "atomic",
        constraints: Constraints { required: strings("required") },
        contains: Contains::default(),
    };
    node.contains.defaults = node.default.is_some() || node.children().any(|child| child.contains.defaults);
    node
}
