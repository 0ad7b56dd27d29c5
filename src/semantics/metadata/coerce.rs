use serde_json::{Map, Value};

use crate::base::timestamp;

/// The Go type of a field, which decides what it accepts and when it is left out.
#[derive(Clone, Copy)]
enum Shape {
    /// Left out when empty.
    String,
    /// Present even when empty.
    RequiredString,
    /// Left out when zero.
    Integer,
    OptionalInteger,
    OptionalBool,
    Time,
    StringMap,
    Strings,
    Structs(&'static Struct),
    Any,
}

struct Struct {
    name: &'static str,
    fields: &'static [(&'static str, Shape)],
}

const OBJECT_META: Struct = Struct {
    name: "ObjectMeta",
    fields: &[
        ("name", Shape::String),
        ("namespace", Shape::String),
        ("labels", Shape::StringMap),
        ("annotations", Shape::StringMap),
        ("uid", Shape::String),
        ("resourceVersion", Shape::String),
        ("generation", Shape::Integer),
        ("creationTimestamp", Shape::Time),
        ("managedFields", Shape::Structs(&MANAGED_FIELDS_ENTRY)),
        ("ownerReferences", Shape::Structs(&OWNER_REFERENCE)),
        ("finalizers", Shape::Strings),
        ("generateName", Shape::String),
        ("deletionTimestamp", Shape::Time),
        ("deletionGracePeriodSeconds", Shape::OptionalInteger),
        ("selfLink", Shape::String),
    ],
};

const OWNER_REFERENCE: Struct = Struct {
    name: "OwnerReference",
    fields: &[
        ("apiVersion", Shape::RequiredString),
        ("kind", Shape::RequiredString),
        ("name", Shape::RequiredString),
        ("uid", Shape::RequiredString),
        ("controller", Shape::OptionalBool),
        ("blockOwnerDeletion", Shape::OptionalBool),
    ],
};

const MANAGED_FIELDS_ENTRY: Struct = Struct {
    name: "ManagedFieldsEntry",
    fields: &[
        ("manager", Shape::String),
        ("operation", Shape::String),
        ("apiVersion", Shape::String),
        ("time", Shape::Time),
        ("fieldsType", Shape::String),
        ("fieldsV1", Shape::Any),
        ("subresource", Shape::String),
    ],
};

/// Leaves what a round trip through Go's ObjectMeta would, and notes the paths of unknown fields, relative to it.
pub(crate) fn coerce(metadata: &mut Value, unknown: &mut Vec<String>) -> Result<(), String> {
    OBJECT_META.coerce(metadata, unknown)
}

impl Struct {
    fn coerce(&self, value: &mut Value, unknown: &mut Vec<String>) -> Result<(), String> {
        if value.is_null() {
            *value = Value::Object(Map::new());
        }
        let Value::Object(fields) = value else {
            return Err(format!(
                "json: cannot unmarshal {} into Go value of type v1.{}",
                kind(value),
                self.name
            ));
        };
        let mut fault = None;
        fields.retain(
            |name, value| match self.fields.iter().find(|(known, _)| known == name) {
                Some(_) if value.is_null() => false,
                Some((_, shape)) => self
                    .coerce_field(name, *shape, value, unknown)
                    .unwrap_or_else(|why| {
                        fault.get_or_insert(why);
                        true
                    }),
                None => {
                    unknown.push(name.clone());
                    false
                }
            },
        );
        for (name, shape) in self.fields {
            if matches!(shape, Shape::RequiredString) && !fields.contains_key(*name) {
                fields.insert((*name).to_owned(), "".into());
            }
        }
        fault.map_or(Ok(()), Err)
    }

    /// Returns whether the field stays.
    fn coerce_field(
        &self,
        name: &str,
        shape: Shape,
        value: &mut Value,
        unknown: &mut Vec<String>,
    ) -> Result<bool, String> {
        let mismatch = |value: &Value, wanted: &str| {
            format!(
                "json: cannot unmarshal {} into Go struct field {}.{name} of type {wanted}",
                kind(value),
                self.name
            )
        };
        let string = |value: &mut Value| {
            if value.is_null() {
                *value = "".into();
            }
            if value.is_string() {
                Ok(())
            } else {
                Err(mismatch(value, "string"))
            }
        };
        match (shape, &mut *value) {
            (Shape::String, Value::String(text)) => Ok(!text.is_empty()),
            (Shape::Integer, Value::Number(number)) if number.is_i64() => {
                Ok(number.as_i64() != Some(0))
            }
            (Shape::OptionalInteger, Value::Number(number)) if number.is_i64() => Ok(true),
            (Shape::RequiredString, Value::String(_))
            | (Shape::OptionalBool, Value::Bool(_))
            | (Shape::Any, _) => Ok(true),
            (Shape::Time, Value::String(text)) => normalize_time(text),
            (Shape::StringMap, Value::Object(map)) => map
                .values_mut()
                .try_for_each(string)
                .map(|()| !map.is_empty()),
            (Shape::Strings, Value::Array(list)) => list
                .iter_mut()
                .try_for_each(string)
                .map(|()| !list.is_empty()),
            (Shape::Structs(item), Value::Array(list)) => {
                for (index, value) in list.iter_mut().enumerate() {
                    let known = unknown.len();
                    item.coerce(value, unknown)?;
                    unknown[known..]
                        .iter_mut()
                        .for_each(|path| *path = format!("{name}[{index}].{path}"));
                }
                Ok(!list.is_empty())
            }
            (Shape::String | Shape::RequiredString | Shape::Time, _) => {
                Err(mismatch(value, "string"))
            }
            (Shape::Integer | Shape::OptionalInteger, _) => Err(mismatch(value, "int64")),
            (Shape::OptionalBool, _) => Err(mismatch(value, "bool")),
            (Shape::StringMap, _) => Err(mismatch(value, "map[string]string")),
            (Shape::Strings, _) => Err(mismatch(value, "[]string")),
            (Shape::Structs(item), _) => Err(mismatch(value, &format!("[]v1.{}", item.name))),
        }
    }
}

/// Rewrites a time in UTC and whole seconds. Returns whether it is more than Go's zero time.
fn normalize_time(text: &mut String) -> Result<bool, String> {
    let Some(time) = timestamp::parse(text) else {
        let shown = &text[..text.floor_char_boundary(64)];
        return Err(format!(
            "parsing time {shown:?} as \"2006-01-02T15:04:05Z07:00\": cannot parse it"
        ));
    };
    if text.len() != 20 {
        *text = timestamp::format(time);
    }
    Ok(text != "0001-01-01T00:00:00Z")
}

fn kind(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "bool",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}
