//! One step of a field path.

use std::fmt;

use compact_str::{CompactString, format_compact};
use serde_json::Value;

use crate::semantics::codec::go_json;

/// A step, held as its one canonical spelling in FieldsV1: `f:name` for a field, `k:{"name":"a"}` for an
/// item of a list map, `v:"a"` for an item of a set, and `i:0` for a position, which only clients write.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Element(CompactString);

/// Text that is not FieldsV1.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Malformed;

impl Element {
    pub(super) fn field(name: &str) -> Self {
        let mut text = CompactString::const_new("f:");
        text.push_str(name);
        Self(text)
    }

    /// The item with these key fields, which must be in order of name.
    pub(super) fn key<'a>(fields: impl IntoIterator<Item = (&'a str, &'a Value)>) -> Self {
        let mut text = CompactString::const_new("k:{");
        for (at, (name, value)) in fields.into_iter().enumerate() {
            text.push_str(if at == 0 { "" } else { "," });
            push_string(&mut text, name);
            text.push(':');
            push_json(&mut text, value);
        }
        text.push('}');
        Self(text)
    }

    pub(super) fn value(value: &Value) -> Self {
        let mut text = CompactString::const_new("v:");
        push_json(&mut text, value);
        Self(text)
    }

    /// `None` for a kind of step that a later Kubernetes may define, which readers must skip.
    pub(super) fn parse(text: &str) -> Result<Option<Self>, Malformed> {
        let json = || serde_json::from_str::<Value>(&text[2..]).map_err(|_| Malformed);
        Ok(Some(match text.as_bytes() {
            [b'f', b':', ..] => Self(text.into()),
            [b'v', b':', ..] => Self::value(&json()?),
            [b'k', b':', ..] => {
                let Value::Object(mut fields) = json()? else {
                    return Err(Malformed);
                };
                fields.sort_keys();
                Self::key(fields.iter().map(|(name, value)| (name.as_str(), value)))
            }
            [b'i', b':', ..] => Self(format_compact!(
                "i:{}",
                text[2..].parse::<i64>().map_err(|_| Malformed)?
            )),
            [_, b':', ..] => return Ok(None),
            _ => return Err(Malformed),
        }))
    }

    /// Takes back what [`Self::as_str`] gave.
    pub(super) fn from_canonical(text: &str) -> Self {
        Self(text.into())
    }

    pub(super) fn as_str(&self) -> &str {
        &self.0
    }

    pub(super) fn field_name(&self) -> Option<&str> {
        self.0.strip_prefix("f:")
    }

    /// The order in which kube-apiserver lists steps in a message: numbers by size, not by spelling.
    pub(super) fn display_rank(&self) -> impl PartialOrd {
        let parts = self.parts().into_iter();
        parts
            .map(|(name, v)| (name, v.as_f64(), v.as_str().map(str::to_owned), v.as_bool()))
            .collect::<Vec<_>>()
    }

    /// The names and values that pick a list item. A set's item has one value, with no name.
    fn parts(&self) -> Vec<(String, Value)> {
        match self
            .0
            .split_once(':')
            .map(|(kind, json)| (kind, serde_json::from_str(json)))
        {
            Some(("k", Ok(Value::Object(fields)))) => fields.into_iter().collect(),
            Some(("v" | "i", Ok(value))) => vec![(String::new(), value)],
            _ => Vec::new(),
        }
    }
}

/// As in messages: `.name`, `[name="a"]` or `[="a"]`.
impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(name) = self.field_name() {
            return write!(f, ".{name}");
        }
        let parts: Vec<_> = self
            .parts()
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .collect();
        write!(f, "[{}]", parts.join(","))
    }
}

fn push_json(text: &mut CompactString, value: &Value) {
    match value {
        Value::String(string) => push_string(text, string),
        other => text.push_str(&go_json(other)),
    }
}

fn push_string(text: &mut CompactString, string: &str) {
    if string
        .bytes()
        .all(|byte| matches!(byte, b' '..=b'~') && !b"\"\\<>&".contains(&byte))
    {
        text.push('"');
        text.push_str(string);
        text.push('"');
    } else {
        text.push_str(&go_json(&string.into()));
    }
}
