//! CEL's values. Those that come from JSON borrow it, and are converted a field at a time.

use std::{collections::BTreeMap, net::IpAddr, ops::Deref, rc::Rc};

use base64::{Engine, prelude::BASE64_URL_SAFE};
use jiff::civil::DateTime;
use serde_json::Value;

use super::{
    Error, Result, Schema,
    ast::{Field, Literal},
    cost::Meter,
    fail,
    library::{Answer, Checks, Question},
};
use crate::{base::quantity::Quantity, base::timestamp, semantics::text::format};

#[derive(Clone)]
pub(super) enum Val<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Uint(u64),
    Double(f64),
    String(Text<'a>),
    Bytes(Rc<[u8]>),
    /// In UTC.
    Timestamp(DateTime),
    /// Nanoseconds.
    Duration(i64),
    List(List<'a>),
    Map(Map<'a>),
    Optional(Option<Rc<Val<'a>>>),
    Type(&'static str),
    Url(Text<'a>),
    Ip(IpAddr),
    Cidr(IpAddr, u8),
    Quantity(Rc<Quantity>),
    Semver(Rc<semver::Version>),
    /// One of `format.named`'s, as what is wrong with a string.
    Format(fn(&str) -> Vec<&'static str>),
    /// A policy's `variables`, whose fields are evaluated on first use.
    Variables,
    /// `authorizer`, or a check that is being put together.
    Authorizer(&'a Checks, Rc<Question>),
    Decision(&'a Answer),
}

/// The types that an expression can name.
pub(super) const TYPE_NAMES: [&str; 15] = [
    "bool",
    "bytes",
    "double",
    "int",
    "list",
    "map",
    "null_type",
    "optional_type",
    "string",
    "type",
    "uint",
    "google.protobuf.Duration",
    "google.protobuf.Timestamp",
    "net.CIDR",
    "net.IP",
];

#[derive(Clone)]
pub(super) enum Text<'a> {
    Borrowed(&'a str),
    Shared(Rc<str>),
}

/// Each kind carries the list's schema, if it has one: sets and map lists ignore order.
#[derive(Clone)]
pub(super) enum List<'a> {
    Json(&'a [Value], Option<&'a dyn Schema>),
    Built(Rc<Vec<Val<'a>>>, Option<&'a dyn Schema>),
}

/// A map or an object.
#[derive(Clone)]
pub(super) enum Map<'a> {
    Json(&'a serde_json::Map<String, Value>, Option<&'a dyn Schema>),
    /// With the name of its type, if it is a struct such as `Object.spec{…}`.
    Built(Rc<Entries<'a>>, Option<&'a str>),
}

/// Each value comes with its key as it was given, since `1` and `1u` are the same key.
pub(super) type Entries<'a> = BTreeMap<Key, (Val<'a>, Val<'a>)>;

#[derive(PartialEq, Eq, PartialOrd, Ord, Clone)]
pub(super) enum Key {
    Bool(bool),
    Number(i128),
    String(compact_str::CompactString),
}

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        match self {
            Self::Borrowed(text) => text,
            Self::Shared(text) => text,
        }
    }
}

impl<'a> Val<'a> {
    pub(super) fn string(text: impl Into<Rc<str>>) -> Self {
        Self::String(Text::Shared(text.into()))
    }

    pub(super) fn list(items: Vec<Self>) -> Self {
        Self::List(List::Built(Rc::new(items), None))
    }

    pub(super) fn map(entries: Entries<'a>) -> Self {
        Self::Map(Map::Built(Rc::new(entries), None))
    }

    pub(super) fn optional(value: Option<Self>) -> Self {
        Self::Optional(value.map(Rc::new))
    }

    pub(super) fn literal(literal: &'a Literal, meter: &mut Meter) -> Result<Self> {
        Ok(match literal {
            Literal::Null => Self::Null,
            Literal::Bool(value) => Self::Bool(*value),
            Literal::Int(value) => Self::Int(*value),
            Literal::Uint(value) => Self::Uint(*value),
            Literal::Double(value) => Self::Double(*value),
            Literal::String(text) => Self::String(Text::Borrowed(text)),
            Literal::Bytes(bytes) => meter
                .bytes(bytes.len())
                .map(|()| Self::Bytes(bytes[..].into()))?,
            Literal::Type(name) => Self::Type(name),
        })
    }

    pub(super) fn json(
        value: &'a Value,
        schema: Option<&'a dyn Schema>,
        meter: &mut Meter,
    ) -> Result<Self> {
        Ok(match value {
            Value::Null => Self::Null,
            Value::Bool(value) => Self::Bool(*value),
            Value::Number(number) => match number.as_i64() {
                Some(value) if !schema.is_some_and(Schema::is_double) => Self::Int(value),
                _ => Self::Double(number.as_f64().unwrap_or_default()),
            },
            Value::String(text) => match schema.and_then(Schema::string_format) {
                Some(format @ ("byte" | "date" | "date-time" | "duration")) => {
                    Self::formatted(text, format, meter)?
                }
                _ => Self::String(Text::Borrowed(text)),
            },
            Value::Array(items) => Self::List(List::Json(items, schema)),
            Value::Object(fields) => Self::Map(Map::Json(fields, schema)),
        })
    }

    fn formatted(text: &str, format: &str, meter: &mut Meter) -> Result<Self> {
        meter.bytes(text.len())?;
        let value = match format {
            // Kubernetes validates the standard alphabet, but decodes this one.
            "byte" => BASE64_URL_SAFE
                .decode(text)
                .ok()
                .map(|bytes| Self::Bytes(bytes.into())),
            "date" => format::date(text).map(|date| Self::Timestamp(date.into())),
            "date-time" => timestamp::parse(text).map(Self::Timestamp),
            _ => format::duration(text).map(Self::Duration),
        };
        value.map_or_else(
            || fail(format!("Invalid {format} formatted string {text:.64}")),
            Ok,
        )
    }

    pub(super) fn type_name(&self) -> &'static str {
        match self {
            Self::Null => "null_type",
            Self::Bool(_) => "bool",
            Self::Int(_) => "int",
            Self::Uint(_) => "uint",
            Self::Double(_) => "double",
            Self::String(_) => "string",
            Self::Bytes(_) => "bytes",
            Self::Timestamp(_) => "google.protobuf.Timestamp",
            Self::Duration(_) => "google.protobuf.Duration",
            Self::List(_) => "list",
            Self::Map(_) | Self::Variables => "map",
            Self::Optional(_) => "optional_type",
            Self::Type(_) => "type",
            Self::Url(_) => "kubernetes.URL",
            Self::Ip(_) => "net.IP",
            Self::Cidr(..) => "net.CIDR",
            Self::Quantity(_) => "kubernetes.Quantity",
            Self::Semver(_) => "kubernetes.Semver",
            Self::Format(_) => "kubernetes.NamedFormat",
            Self::Authorizer(..) => "kubernetes.authorization.Authorizer",
            Self::Decision(_) => "kubernetes.authorization.Decision",
        }
    }

    pub(super) fn as_bool(&self) -> Result<bool> {
        if let Self::Bool(value) = self {
            Ok(*value)
        } else {
            Err(Error::NoSuchOverload)
        }
    }

    pub(super) fn as_optional(&self) -> Result<Option<Self>> {
        if let Self::Optional(value) = self {
            Ok(value.as_deref().cloned())
        } else {
            Err(Error::NoSuchOverload)
        }
    }

    /// The value of any kind of number that is whole.
    pub(super) fn as_whole(&self) -> Option<i128> {
        match *self {
            Self::Int(value) => Some(value.into()),
            Self::Uint(value) => Some(value.into()),
            Self::Double(value) if value.fract() == 0.0 && value.abs() < 1e30 => {
                Some(value as i128)
            }
            _ => None,
        }
    }

    pub(super) fn as_key(&self, meter: &mut Meter) -> Result<Key> {
        match self {
            Self::Bool(value) => Ok(Key::Bool(*value)),
            Self::String(text) => meter
                .bytes(text.len())
                .map(|()| Key::String((**text).into())),
            _ => self
                .as_whole()
                .map(Key::Number)
                .ok_or(Error::NoSuchOverload),
        }
    }
}

impl<'a> List<'a> {
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Json(items, _) => items.len(),
            Self::Built(items, _) => items.len(),
        }
    }

    pub(super) fn schema(&self) -> Option<&'a dyn Schema> {
        let (Self::Json(_, schema) | Self::Built(_, schema)) = self;
        *schema
    }

    pub(super) fn get(&self, index: usize, meter: &mut Meter) -> Result<Val<'a>> {
        let item = match self {
            Self::Json(items, schema) => items
                .get(index)
                .map(|item| Val::json(item, schema.and_then(Schema::item), meter)),
            Self::Built(items, _) => items.get(index).cloned().map(Ok),
        };
        item.unwrap_or_else(|| fail(format!("index out of bounds: {index}")))
    }

    pub(super) fn to_vec(&self, meter: &mut Meter) -> Result<Vec<Val<'a>>> {
        meter.steps(self.len())?;
        (0..self.len())
            .map(|index| self.get(index, meter))
            .collect()
    }
}

impl<'a> Map<'a> {
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Json(fields, _) => fields.len(),
            Self::Built(entries, _) => entries.len(),
        }
    }

    /// `map.field`. An object's property is spelled with escapes, and is absent if it is null.
    pub(super) fn field(&self, field: &Field, meter: &mut Meter) -> Result<Option<Val<'a>>> {
        match self {
            Self::Json(_, Some(schema)) if schema.has_properties() => Ok(self
                .named(&field.property, meter)?
                .filter(|value| !matches!(value, Val::Null))),
            _ => self.named(&field.name, meter),
        }
    }

    pub(super) fn named(&self, name: &str, meter: &mut Meter) -> Result<Option<Val<'a>>> {
        meter.skim(name)?;
        match self {
            Self::Json(fields, schema) => fields
                .get(name)
                .map(|value| Val::json(value, schema.and_then(|schema| schema.field(name)), meter))
                .transpose(),
            Self::Built(entries, _) => Ok(entries
                .get(&Key::String(name.into()))
                .map(|(_, value)| value.clone())),
        }
    }

    pub(super) fn get(&self, key: &Val, meter: &mut Meter) -> Result<Option<Val<'a>>> {
        match (self, key) {
            (_, Val::String(name)) => self.named(name, meter),
            (Self::Built(entries, _), _) => Ok(key
                .as_key(meter)
                .ok()
                .and_then(|key| entries.get(&key))
                .map(|(_, value)| value.clone())),
            (Self::Json(..), _) => Ok(None),
        }
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = Val<'a>> {
        let (json, built) = match self {
            Self::Json(fields, _) => (Some(fields.keys()), None),
            Self::Built(entries, _) => (None, Some(entries.values())),
        };
        let json = json
            .into_iter()
            .flatten()
            .map(|name| Val::String(Text::Borrowed(name)));
        json.chain(built.into_iter().flatten().map(|(key, _)| key.clone()))
    }

    /// The value of one of [`Self::keys`].
    pub(super) fn at(&self, key: &Val, meter: &mut Meter) -> Result<Val<'a>> {
        Ok(self.get(key, meter)?.unwrap_or(Val::Null))
    }
}
