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
        Self {
            is_unit: true,
            ..Self::default()
        }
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
                required: schema["required"]
                    .as_array()
                    .is_some_and(|all| all.iter().any(|other| other == name)),
                description: field["description"].as_str().map(String::from),
            });
        }
        let others = schema
            .get("additionalProperties")
            .filter(|others| **others != false);
        Ok(Self {
            named,
            others: others.map(|others| shape("*", others)).transpose()?,
            is_unit: false,
        })
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.named.iter().any(|parameter| parameter.name == name)
    }

    fn shape(&self, name: &str) -> Option<Shape> {
        self.named
            .iter()
            .find(|parameter| parameter.name == name)
            .map(|parameter| parameter.shape)
            .or(self.others)
    }

    /// As in Go, unknown parameters are ignored, and the first value of one that is no list counts.
    pub(crate) fn read(&self, query: &str) -> Result<Map<String, Value>> {
        let mut values = Map::new();
        for (name, text) in form_urlencoded::parse(query.as_bytes()) {
            let Some(shape) = self.shape(&name) else {
                continue;
            };
            let value = shape.parse(&text).ok_or_else(|| {
                Error::bad_request(format!(
                    "the query parameter {name} must be of type {}, not {text:?}",
                    shape.scalar
                ))
            })?;
            if !shape.is_list {
                values.entry(name).or_insert(value);
            } else if let Value::Array(list) =
                values.entry(name).or_insert(Value::Array(Vec::new()))
            {
                list.push(value);
            }
        }
        Ok(values)
    }

    /// `query` with exactly the `admitted` values for the known parameters, so that whatever it is forwarded
    /// to reads what policy has seen. It stays as it is if it says no more and no less.
    pub(crate) fn restate(&self, query: &str, admitted: &Map<String, Value>) -> String {
        let pairs = || form_urlencoded::parse(query.as_bytes());
        let mut values = Vec::new();
        for (name, value) in admitted
            .iter()
            .filter(|(name, _)| self.shape(name).is_some())
        {
            let list = value
                .as_array()
                .map_or(std::slice::from_ref(value), Vec::as_slice);
            values.extend(
                list.iter()
                    .filter(|value| !value.is_null())
                    .map(|value| (name, value)),
            );
        }
        let has_no_repeats = pairs()
            .filter(|(name, _)| self.shape(name).is_some())
            .count()
            == values.len();
        if has_no_repeats && self.read(query).is_ok_and(|sent| sent == *admitted) {
            return query.into();
        }
        let mut restated = form_urlencoded::Serializer::new(String::new());
        for (name, value) in values {
            restated.append_pair(
                name,
                &value.as_str().map_or_else(|| value.to_string(), Into::into),
            );
        }
        restated
            .extend_pairs(pairs().filter(|(name, _)| self.shape(name).is_none()))
            .finish()
    }

    pub(crate) fn decode<Q: DeserializeOwned>(&self, mut values: Map<String, Value>) -> Result<Q> {
        values.retain(|name, _| self.shape(name).is_some());
        let query = if self.is_unit {
            Value::Null
        } else {
            Value::Object(values)
        };
        serde_path_to_error::deserialize(query)
            .map_err(|error| Error::bad_request(format!("bad query: {error}")))
    }
}

impl Shape {
    fn of(schema: &Value) -> Option<Self> {
        let is_list = type_of(schema) == "array";
        let declared = type_of(if is_list { &schema["items"] } else { schema });
        let scalar = ["string", "boolean", "integer", "number"]
            .into_iter()
            .find(|scalar| *scalar == declared)?;
        Some(Self { scalar, is_list })
    }

    /// Anything but `0` and `false` is true, as for `watch`.
    fn parse(self, text: &str) -> Option<Value> {
        match self.scalar {
            "boolean" => Some((text != "0" && !text.eq_ignore_ascii_case("false")).into()),
            "integer" => text
                .parse::<i64>()
                .map(Value::from)
                .or_else(|_| text.parse::<u64>().map(Value::from))
                .ok(),
            "number" => serde_json::Number::from_f64(text.parse().ok()?).map(Value::Number),
            _ => Some(text.into()),
        }
    }
}

/// An enum, or an option of one, has its type one level down. What has none takes the text as it is.
fn type_of(schema: &Value) -> &str {
    let first_choice = ["allOf", "anyOf", "oneOf"]
        .into_iter()
        .find_map(|choices| schema[choices].get(0));
    schema["type"]
        .as_str()
        .or_else(|| first_choice.map(type_of))
        .unwrap_or("string")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parameters() -> Parameters {
        let properties = json!({"user": {"type": "string"}, "n": {"type": "array", "items": {"type": "integer"}}});
        Parameters::from_schema(&json!({"type": "object", "properties": properties})).unwrap()
    }

    #[test]
    fn a_forwarded_query_says_what_was_admitted() {
        let admitted = Map::from_iter([("user".into(), "guest".into())]);
        for (sent, forwarded) in [
            ("other=a%20b&user=guest", "other=a%20b&user=guest"),
            ("user=root&other=1", "user=guest&other=1"),
            ("user=guest&user=root", "user=guest"),
            ("", "user=guest"),
        ] {
            assert_eq!(parameters().restate(sent, &admitted), forwarded);
        }
    }

    #[test]
    fn a_restated_query_reads_the_same() {
        let pieces = [
            "user=a",
            "user=b+%26",
            "user",
            "n=1",
            "n=-2",
            "n=x",
            "other=%ff",
            "=",
            "",
        ];
        let mut random = fastrand::Rng::with_seed(3);
        let parameters = parameters();
        let mut accepted = 0;
        for _ in 0..2000 {
            let query: Vec<_> = (0..random.usize(..6))
                .map(|_| pieces[random.usize(..pieces.len())])
                .collect();
            let query = query.join("&");
            let Ok(values) = parameters.read(&query) else {
                continue;
            };
            assert_eq!(
                parameters
                    .read(&parameters.restate(&query, &values))
                    .unwrap(),
                values,
                "{query}"
            );
            accepted += 1;
        }
        assert!(accepted > 1000, "{accepted}");
    }
}
