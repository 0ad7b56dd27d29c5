use foldhash::fast::RandomState;
use indexmap::IndexMap;
use serde_json::Value;

use super::{constraints::Constraints, rules::Rule};
use crate::semantics::cel::{self, ListIdentity};

/// One node of a structural schema.
#[derive(Debug, Default)]
pub(crate) struct Node {
    /// `None` for int-or-string, and for a node that preserves unknown fields and names no type.
    pub r#type: Option<Type>,
    /// In order of name.
    pub properties: IndexMap<String, Node, RandomState>,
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
    pub(super) constraints: Constraints,
    pub(super) rules: Vec<Rule>,
    /// What lies at or below this node, so that a walk can skip the rest of an object.
    pub(super) contains: Contains,
    /// The places of the properties that contain defaults.
    pub(super) defaulted: Vec<usize>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Contains {
    pub defaults: bool,
    pub keyed_lists: bool,
    pub resources: bool,
    pub rules: bool,
}

impl Node {
    /// The schema of an object's field, named or not.
    pub(crate) fn member(&self, name: &str) -> Option<&Node> {
        self.properties
            .get(name)
            .or(self.additional_properties.as_deref())
    }

    pub(crate) fn format(&self) -> Option<&str> {
        self.constraints
            .format
            .as_ref()
            .map(|format| format.name.as_str())
    }

    /// Each field, outside any list, that has an `enum`: the names that lead to it, and its values.
    pub(crate) fn enums(&self) -> Vec<(Vec<&str>, &[Value])> {
        let own = (!self.constraints.r#enum.is_empty())
            .then(|| (Vec::new(), &self.constraints.r#enum[..]));
        let inner = self.properties.iter().flat_map(|(name, node)| {
            node.enums()
                .into_iter()
                .map(move |(path, values)| ([&[&**name], &path[..]].concat(), values))
        });
        own.into_iter().chain(inner).collect()
    }

    pub(super) fn children(&self) -> impl Iterator<Item = &Node> {
        self.properties
            .values()
            .chain(self.additional_properties.as_deref())
            .chain(self.items.as_deref())
    }
}

impl cel::Schema for Node {
    fn is_double(&self) -> bool {
        self.r#type == Some(Type::Number)
    }

    fn string_format(&self) -> Option<&str> {
        self.format()
    }

    fn has_properties(&self) -> bool {
        !self.properties.is_empty()
    }

    fn field(&self, name: &str) -> Option<&dyn cel::Schema> {
        Some(self.member(name)?)
    }

    fn item(&self) -> Option<&dyn cel::Schema> {
        Some(self.items.as_deref()?)
    }

    fn list_identity(&self) -> ListIdentity<'_> {
        match &self.list_type {
            ListType::Atomic => ListIdentity::Position,
            ListType::Set => ListIdentity::Value,
            ListType::Map(keys) => ListIdentity::Keys(keys),
        }
    }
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

impl Type {
    pub(super) const ALL: [Self; 6] = [
        Self::Array,
        Self::Boolean,
        Self::Integer,
        Self::Number,
        Self::Object,
        Self::String,
    ];

    /// `None` for null. As in Go, an integer is what fits 64 bits with a sign.
    pub(super) fn of(value: &Value) -> Option<Self> {
        Some(match value {
            Value::Null => return None,
            Value::Bool(_) => Self::Boolean,
            Value::Number(number) if number.is_i64() => Self::Integer,
            Value::Number(_) => Self::Number,
            Value::String(_) => Self::String,
            Value::Array(_) => Self::Array,
            Value::Object(_) => Self::Object,
        })
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Object => "object",
            Self::Array => "array",
            Self::String => "string",
            Self::Integer => "integer",
            Self::Number => "number",
            Self::Boolean => "boolean",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum ListType {
    #[default]
    Atomic,
    Set,
    /// Items are told apart by these fields.
    Map(Vec<String>),
}
