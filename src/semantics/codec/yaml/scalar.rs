//! What a scalar means.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use crate::semantics::codec::{go_float, json, number};

#[derive(Debug, PartialEq)]
pub(super) enum Scalar {
    Null,
    Bool(bool),
    Integer(i64),
    /// Not always finite.
    Float(f64),
    Text(String),
}

impl Scalar {
    /// A scalar with neither quotes nor a tag, unless it is just text. Timestamps are.
    pub(super) fn plain(text: &str) -> Option<Self> {
        Some(match text {
            "" | "~" | "null" | "Null" | "NULL" => Self::Null,
            "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => {
                Self::Bool(true)
            }
            "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False"
            | "FALSE" => Self::Bool(false),
            ".nan" | ".NaN" | ".NAN" => Self::Float(f64::NAN),
            ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" => Self::Float(f64::INFINITY),
            "-.inf" | "-.Inf" | "-.INF" => Self::Float(f64::NEG_INFINITY),
            _ if text.starts_with('.') && !text.starts_with("._") => float(&text.replace('_', ""))?,
            _ if text.starts_with(|c| matches!(c, '0'..='9' | '+' | '-')) => {
                let digits = text.replace('_', "");
                integer(&digits).or_else(|| float(&digits))?
            }
            _ => return None,
        })
    }

    /// A scalar with one of YAML's own tags, such as `int` for `!!int`.
    pub(super) fn tagged(tag: &str, text: &str) -> Result<Self, String> {
        match (tag, Self::plain(text)) {
            ("null", Some(scalar @ Self::Null))
            | ("bool", Some(scalar @ Self::Bool(_)))
            | ("int", Some(scalar @ Self::Integer(_)))
            | ("float", Some(scalar @ Self::Float(_))) => Ok(scalar),
            ("float", Some(Self::Integer(integer))) => Ok(Self::Float(integer as f64)),
            ("null" | "bool" | "int" | "float", _) => {
                Err(format!("cannot decode {:?} as a !!{tag}", short(text)))
            }
            ("binary", _) => match BASE64_STANDARD.decode(text.replace(['\r', '\n'], "")) {
                Ok(bytes) => Ok(Self::Text(json::replace_invalid_utf8(&bytes).into_owned())),
                Err(_) => Err("!!binary value contains invalid base64 data".into()),
            },
            _ => Ok(Self::Text(text.into())),
        }
    }

    pub(super) fn to_value(&self) -> Result<Value, String> {
        Ok(match self {
            Self::Null => Value::Null,
            Self::Bool(value) => (*value).into(),
            Self::Integer(value) => (*value).into(),
            Self::Float(value) if value.is_finite() => number(*value),
            Self::Float(value) => {
                return Err(format!(
                    "JSON has no number {value}; quote it to make a string"
                ));
            }
            Self::Text(value) => value.as_str().into(),
        })
    }

    pub(super) fn to_key(&self) -> Result<String, String> {
        Ok(match self {
            Self::Null => return Err("a map key may not be null".into()),
            Self::Bool(value) => value.to_string(),
            Self::Integer(value) => value.to_string(),
            // Kubernetes prints a key with single precision.
            Self::Float(value) => match *value as f32 {
                f32::INFINITY => ".inf".into(),
                f32::NEG_INFINITY => "-.inf".into(),
                value if value.is_nan() => ".nan".into(),
                value => go_float(value),
            },
            Self::Text(value) => value.clone(),
        })
    }
}

/// The start of a text, for a message.
pub(super) fn short(text: &str) -> &str {
    &text[..text.floor_char_boundary(256)]
}

fn integer(text: &str) -> Option<Scalar> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    let size = u64::from_str_radix(digits, radix)
        .ok()
        .filter(|_| !digits.starts_with('+'))?;
    match i64::try_from(if text.starts_with('-') {
        -i128::from(size)
    } else {
        size.into()
    }) {
        Ok(integer) => Some(Scalar::Integer(integer)),
        Err(_) => (unsigned == text).then_some(Scalar::Float(size as f64)),
    }
}

/// Rust also reads `inf` and `nan`, and overflows to infinity. All of those are text here.
fn float(text: &str) -> Option<Scalar> {
    text.parse()
        .ok()
        .filter(|float: &f64| float.is_finite())
        .map(Scalar::Float)
}
