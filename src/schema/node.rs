use std::collections::BTreeMap;

use serde_json::Value;

/// One node of a structural schema.
#[derive(Debug, Default)]
pub(crate) struct Node {
    /// `None` for int-or-string, and for a node that preserves unknown fields and names no type.
    pub r#type: Option<Type>,
    pub properties: BTreeMap<String, Node>,
    pub additional_properties: Option<Box<Node>>,
    pub items: Option<Box<Node>>,
    pub default: Option<Value>,
    pub nullable: bool,
    pub int_or_string: bool,
    pub preserve_unknown_fields: bool,
    /// The root, or `x-kubernetes-embedded-resource`: it has apiVersion, kind and metadata.
    pub resource: bool,
    pub list_type: ListType,
    /// `x-kubernetes-map-type: atomic`.
    pub atomic_map: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Type {
    Object,
    Array,
    String,
    Integer,
    Number,
    Boolean,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum ListType {
    #[default]
    Atomic,
    Set,
    /// Items are told apart by these fields.
    Map(Vec<String>),
}
