//! From a query string to a handler's own type. It passes through JSON, which is what admission is shown.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::base::error::{Error, Result};

/// What a handler's type says about the query.
#[derive(Clone, Debug, Default)]
pub(crate) struct Parameters {
    pub named: Vec<Parameter>,
    /// The type is a map, which takes every other parameter in this shape.
    others: Option<Shape>,
    /// The type is `()`.
    is_unit: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Parameter {
    pub name: String,
    pub shape: Shape,
    pub required: bool,
    pub description: Option<String>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    /// `string`, `boolean`, `integer` or `number`.
    pub scalar: &'static str,
    /// It may be repeated.
    pub is_list: bool,
}

impl Parameters {
    pub(crate) fn none() -> Self {
        Self { is_unit: true, ..Self::default() }
    }

    /// From the OpenAPI schema of a struct or a map, or else why no query can fill it.
    pub(crate) fn from_schema(schema: &Value) -> Result<Self, String> {
        if schema["type"] != "object" || schema.get("oneOf").or(schema.get("anyOf")).is_some() {
            return Err("its query must be a struct with named fields, a map or ()".into());
        }
        let shape = |name: &str, schema: &Value| {
            Shape::of(schema).ok_or_else(|| {
                format!("its query parameter {name:?} must be a string, a number, a boolean or a list of those")
            })
        };
        let mut named = Vec::new();
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            named.push(Parameter {
                name: name.clone(),
                shape: shape(name, field)?,
                required: schema["required"].as_array().is_some_and(|all| all.iter().any(|other| other == name)),
                description: field["description"].as_str().map(String::from),
            });
        }
        let others = schema.get("additionalProperties").filter(|others| **others != false);
        Ok(Self { named, others: others.map(|others| shape("*", others)).transpose()?, is_unit: false })
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.named.iter().any(|parameter| parameter.name == name)
    }

    fn shape(&self, name: &str) -> Option<Shape> {
        self.named.iter().find(|parameter| parameter.name == name).map(|parameter| parameter.shape).or(self.others)
    }

    /// As in Go, unknown parameters are ignored, and the first value of one that is no list counts.
    pub(crate) fn read(&self, query: &str) -> Result<Map<String, Value>> {
        let mut values = Map::new();
        for (name, text) in form_urlencoded::parse(query.as_bytes()) {
            let Some(shape) = self.shape(&name) else { continue };
            let value = shape.parse(&text).ok_or_else(|| {
                Error::bad_request(format!("the query parameter {name} must be of type {}, not {text:?}", shape.scalar))
            })?;
            if !shape.is_list {
                values.entry(name).or_insert(value);
            } else if let Value::Array(list) = values.entry(name).or_insert(Value::Array(Vec::new())) {
                list.push(value);
            }
        }
        Ok(values)
    }

    pub(crate) fn decode<Q: DeserializeOwned>(&self, mut values: Map<String, Value>) -> Result<Q> {
        values.retain(|name, _| self.shape(name).is_some());
        let query = if self.is_unit { Value::Null } else { Value::Object(values) };
        serde_path_to_error::deserialize(query).map_err(|error| Error::bad_request(format!("bad query: {error}")))
    }
}

impl Shape {
    fn of(schema: &Value) -> Option<Self> {
        let is_list = type_of(schema) == "array";
        let declared = type_of(if is_list { &schema["items"] } else { schema });
        let scalar = ["string", "boolean", "integer", "number"].into_iter().find(|scalar| *scalar == declared)?;
        Some(Self { scalar, is_list })
    }

    /// Anything but `0` and `false` is true, as for `watch`.
    fn parse(self, text: &str) -> Option<Value> {
        match self.scalar {
            "boolean" => Some((text != "0" && !text.eq_ignore_ascii_case("false")).into()),
            "integer" => text.parse::<i64>().map(Value::from).or_else(|_| text.parse::<u64>().map(Value::from)).ok(),
            "number" => serde_json::Number::from_f64(text.parse().ok()?).map(Value::Number),
            _ => Some(text.into()),
        }
    }
}

/// An enum, or an option of one, has its type one level down. What has none takes the text as it is.
fn type_of(schema: &Value) -> &str {
    let first_choice = ["allOf", "anyOf", "oneOf"].into_iter().find_map(|choices| schema[choices].get(0));
    schema["type"].as_str().or_else(|| first_choice.map(type_of)).unwrap_or("string")
}
