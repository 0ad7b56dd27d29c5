//! JSON and YAML, read and written as Kubernetes does.

mod files;
pub(crate) mod json;
#[cfg(feature = "database")]
mod large;
#[cfg(test)]
mod tests;
pub(crate) mod yaml;

use std::fmt::{Display, LowerExp};

pub(crate) use files::{document, documents, manifests};
#[cfg(feature = "database")]
pub(crate) use large::{Section, each_object};
use serde_json::Value;

/// How many objects and arrays a stored object may nest, its metadata aside.
pub(crate) const MAX_OBJECT_DEPTH: usize = 100;

/// The same for a request body. It keeps every recursive walk within the stack, and has room for the deepest
/// object's managedFields, which nest 5 levels further, inside a JSON patch.
pub(crate) const MAX_DEPTH: usize = MAX_OBJECT_DEPTH + 10;

/// A file may wrap the deepest object in a list, with its managedFields. serde_json stops at 128.
const MAX_FILE_DEPTH: usize = MAX_DEPTH + 10;

/// kube-apiserver reports no more duplicate fields than this.
const MAX_DUPLICATES: usize = 100;

/// A request body.
#[derive(Debug)]
pub(crate) struct Parsed {
    pub value: Value,
    /// Whole warnings: `duplicate field "spec.color"`.
    pub duplicates: Vec<String>,
}

/// A finite float as it is after Go has printed it and read it again: an integer, if it is whole and fits.
pub(crate) fn number(float: f64) -> Value {
    const EXACT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
    if float.fract() != 0.0 {
        float.into()
    } else if float.abs() <= EXACT {
        (float as i64).into()
    } else {
        // The shortest digits that name the float, padded with zeros, are not its exact value.
        float
            .to_string()
            .parse::<i64>()
            .map_or(float.into(), Value::from)
    }
}

/// A finite float as Go's `%v` prints it: `0.5`, `1e-05`, `1.5e+06`.
pub(crate) fn go_float(float: impl Display + LowerExp) -> String {
    let scientific = format!("{float:e}");
    match scientific
        .split_once('e')
        .and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?)))
    {
        Some((digits, power)) if !(-4..6).contains(&power) => format!("{digits}e{power:+03}"),
        _ => float.to_string(),
    }
}

/// How many objects and arrays it nests.
pub(crate) fn depth(value: &Value) -> usize {
    match value {
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

pub(crate) fn too_deep(max: usize) -> String {
    format!("exceeded max depth of {max}")
}

/// Why a file is refused if a mapping has `key` twice. Two YAML documents with no marker between them look like that.
fn repeated_key(key: &str, may_be_two_documents: bool) -> String {
    let cure = match may_be_two_documents {
        true => {
            "if one object or list was appended to another, put a line of `---` between them, and otherwise keep one"
        }
        false => "keep one",
    };
    format!(
        "the key {:?} is given twice; {cure}",
        &key[..key.floor_char_boundary(256)]
    )
}

/// JSON as Go writes it, with sorted keys and HTML's characters escaped, for text that clients compare.
pub(crate) fn go_json(value: &Value) -> String {
    let text = match value {
        Value::Object(_) | Value::Array(_) => {
            let mut sorted = value.clone();
            sorted.sort_all_objects();
            sorted.to_string()
        }
        scalar => scalar.to_string(),
    };
    let escaped = ['<', '>', '&', '\u{2028}', '\u{2029}'];
    escaped
        .into_iter()
        .fold(text, |text, c| match text.contains(c) {
            true => text.replace(c, &format!("\\u{:04x}", u32::from(c))),
            false => text,
        })
}
