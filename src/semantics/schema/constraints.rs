use std::sync::Arc;

use serde_json::Value;

use super::{Node, Type};
use crate::semantics::text::Pattern;

/// What a node demands of a value, beyond its type.
#[derive(Debug, Default)]
pub(super) struct Constraints {
    pub required: Vec<String>,
    pub r#enum: Vec<Value>,
    pub format: Option<Format>,
    pub numeric_format: Option<NumericFormat>,
    pub pattern: Option<Arc<Pattern>>,
    pub length: Size,
    pub items: Size,
    pub properties: Size,
    /// `additionalProperties: false`.
    pub closed: bool,
    pub minimum: Option<Limit>,
    pub maximum: Option<Limit>,
    pub multiple_of: Option<f64>,
    pub all_of: Vec<Node>,
    pub any_of: Vec<Node>,
    pub one_of: Vec<Node>,
    pub not: Option<Box<Node>>,
}

/// A format of strings that Kubernetes knows.
#[derive(Debug)]
pub(super) struct Format {
    pub name: String,
    pub check: fn(&str) -> bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum NumericFormat {
    Int32,
    Int64,
    Float,
    Double,
}

impl NumericFormat {
    /// `None` unless the format is one of that type's.
    pub(super) fn of(r#type: Option<Type>, name: &str) -> Option<Self> {
        let formats = match r#type? {
            Type::Integer => [Self::Int32, Self::Int64],
            Type::Number => [Self::Float, Self::Double],
            _ => return None,
        };
        formats.into_iter().find(|format| format.name() == name)
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Int32 => "int32",
            Self::Int64 => "int64",
            Self::Float => "float",
            Self::Double => "double",
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Size {
    pub min: Option<usize>,
    pub max: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Limit {
    pub value: f64,
    pub exclusive: bool,
}

impl Size {
    /// The maximum, if `size` is over it.
    pub(super) fn exceeded_by(self, size: usize) -> Option<usize> {
        self.max.filter(|max| size > *max)
    }

    /// The minimum, if `size` is under it.
    pub(super) fn missed_by(self, size: usize) -> Option<usize> {
        self.min.filter(|min| size < *min)
    }
}
