//! How a schema divides a value into parts that can have different owners.

use std::sync::LazyLock;

use serde_json::{Map, Value, json};

use super::element::Element;
use crate::semantics::schema::{ListType, Node, Type};

/// Anything: maps are divided by key, and lists are atomic.
static ANY: LazyLock<Node> = LazyLock::new(Node::default);

/// The fields that every resource has, whatever its schema says of them.
static RESOURCE: LazyLock<Node> = LazyLock::new(|| {
    let [string, integer, boolean] =
        ["string", "integer", "boolean"].map(|name| json!({"type": name}));
    let strings = json!({"type": "object", "additionalProperties": string});
    let time = json!({"type": "string", "format": "date-time"});
    let owner = json!({"type": "object", "x-kubernetes-map-type": "atomic", "required": ["uid"], "properties": {
        "apiVersion": string, "kind": string, "name": string, "uid": string,
        "controller": boolean, "blockOwnerDeletion": boolean,
    }});
    let metadata = json!({
        "name": string, "generateName": string, "namespace": string, "selfLink": string, "uid": string,
        "resourceVersion": string, "generation": integer, "deletionGracePeriodSeconds": integer,
        "creationTimestamp": time, "deletionTimestamp": time, "labels": strings, "annotations": strings,
        "finalizers": {"type": "array", "items": string, "x-kubernetes-list-type": "set"},
        "ownerReferences": {
            "type": "array", "items": owner, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["uid"],
        },
        "managedFields": {"type": "array", "items": {"type": "object"}},
    });
    let mut resource = Node::default();
    resource.properties = built_in(json!({"apiVersion": string, "kind": string})).properties;
    let mut metadata = built_in(metadata);
    metadata.resource = false;
    resource.properties.insert("metadata".into(), metadata);
    resource
});

/// The schema of a resource with these properties, which are written in this module.
pub(super) fn built_in(properties: Value) -> Node {
    Node::compile(&json!({"type": "object", "properties": properties}))
        .expect("a built-in schema is structural")
}

/// A schema node, in its place in the tree.
#[derive(Clone, Copy)]
pub(super) struct Shape<'a> {
    node: &'a Node,
    /// Undeclared fields are allowed. Unlike pruning, apply lets this hold for everything below the node that says so.
    open: bool,
}

impl<'a> Shape<'a> {
    pub(super) fn of(node: &'a Node) -> Self {
        Self {
            node,
            open: node.preserve_unknown_fields,
        }
    }

    /// The same, allowing undeclared fields throughout.
    pub(super) fn opened(self) -> Self {
        Self { open: true, ..self }
    }

    fn below(self, node: &'a Node) -> Self {
        Self {
            node,
            open: self.open || node.preserve_unknown_fields,
        }
    }

    pub(super) fn r#type(self) -> Option<Type> {
        self.node.r#type
    }

    /// Apply takes any scalar for a string with a format, and leaves the rest to validation.
    pub(super) fn takes_any_scalar(self) -> bool {
        self.r#type() == Some(Type::String)
            && self.node.format().is_some_and(|format| format != "byte")
    }

    /// A field that the schema names, as opposed to a key of a map.
    pub(super) fn named(self, name: &str) -> Option<Self> {
        let standard = if self.node.resource {
            RESOURCE.properties.get(name)
        } else {
            None
        };
        standard
            .map(Self::of)
            .or_else(|| self.node.properties.get(name).map(|node| self.below(node)))
    }

    /// The shape of any field that the schema does not name.
    pub(super) fn unnamed(self) -> Self {
        self.below(self.node.additional_properties.as_deref().unwrap_or(&ANY))
    }

    pub(super) fn allows_unnamed(self) -> bool {
        let node = self.node;
        self.open
            || node.additional_properties.is_some()
            || (node.properties.is_empty() && !node.resource)
    }

    pub(super) fn field(self, name: &str) -> Self {
        self.named(name).unwrap_or_else(|| self.unnamed())
    }

    pub(super) fn item(self) -> Self {
        self.below(self.node.items.as_deref().unwrap_or(&ANY))
    }

    /// Whether this is declared as a map or a list that has one owner.
    pub(super) fn is_atomic(self) -> bool {
        self.node.atomic_map || (self.r#type() == Some(Type::Array) && !self.is_keyed())
    }

    /// Whether this is a set or a list map.
    pub(super) fn is_keyed(self) -> bool {
        self.node.list_type != ListType::Atomic
    }

    /// The value's fields, if each has its own owners.
    pub(super) fn fields(self, value: &Value) -> Option<&Map<String, Value>> {
        value
            .as_object()
            .filter(|_| !self.node.atomic_map && matches!(self.r#type(), None | Some(Type::Object)))
    }

    /// The value's items, if each has its own owners.
    pub(super) fn items(self, value: &Value) -> Option<&[Value]> {
        value
            .as_array()
            .filter(|_| self.is_keyed())
            .map(Vec::as_slice)
    }

    /// Whether the value has at least one field or item with its own owners.
    pub(super) fn has_parts(self, value: &Value) -> bool {
        self.fields(value).is_some_and(|fields| !fields.is_empty())
            || self.items(value).is_some_and(|items| !items.is_empty())
    }

    /// What identifies an item of this keyed list, or kube-apiserver's words for why nothing does.
    pub(super) fn identify(self, item: &Value) -> Result<Element, String> {
        let problem = match (&self.node.list_type, item) {
            (ListType::Map(names), Value::Object(fields)) => {
                let default = |name: &str| {
                    self.node
                        .items
                        .as_ref()?
                        .properties
                        .get(name)?
                        .default
                        .as_ref()
                };
                let part = |name: &'a String| {
                    Some((name.as_str(), fields.get(name).or_else(|| default(name))?))
                };
                let mut key: Vec<_> = names.iter().filter_map(part).collect();
                if !key.is_empty() {
                    key.sort_unstable_by_key(|(name, _)| *name);
                    return Ok(Element::key(key));
                }
                &format!(
                    "with keys has an element that omits all key fields [\"{}\"] \
                     (and doesn't have default values for any key fields)",
                    names.join("\" \"")
                )
            }
            (ListType::Map(_), Value::Null) => "with keys may not have a null element",
            (ListType::Map(_), _) => "with keys may not have non-map elements",
            (_, Value::Object(_)) => "without keys has an element that's a map type",
            (_, Value::Null) => "without keys has an element that's an explicit null",
            (_, Value::Array(_)) => {
                return Err("not supported: associative list with lists as elements".into());
            }
            (_, scalar) => return Ok(Element::value(scalar)),
        };
        Err(format!("associative list {problem}"))
    }
}
