//! Random values for a schema, drawn from so few that managers often meet.

use fastrand::Rng;
use serde_json::{Map, Value, json};

use super::crd::metadata_schema;

pub(super) struct Values {
    pub random: Rng,
    /// Whether a list may have two items with one key.
    pub duplicates: bool,
}

impl Values {
    pub(super) fn one_in(&mut self, n: u32) -> bool {
        self.random.u32(..n) == 0
    }

    pub(super) fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())].clone()
    }

    /// A value that nearly always fits the schema.
    pub(super) fn value(&mut self, schema: &Value) -> Value {
        if self.one_in(if schema["nullable"] == true { 4 } else { 60 }) {
            return Value::Null;
        }
        if self.one_in(400) {
            return self.anything(1);
        }
        if let Some(choices) = schema["enum"].as_array() {
            return self.pick(choices);
        }
        match schema["type"].as_str() {
            Some("object") => self.object(schema),
            Some("array") => self.list(schema),
            Some("string") => self.pick(&["a", "a", "b", "b", "c", "<é \"&\">"]).into(),
            Some("integer") => self.pick(&[0, 1, 2, 10]).into(),
            Some("number") => self.pick(&[json!(1), json!(0.5)]),
            Some(_) => self.random.bool().into(),
            None if schema["x-kubernetes-int-or-string"] == true => {
                self.pick(&[json!(1), json!("1")])
            }
            None => self.anything(2),
        }
    }

    pub(super) fn object(&mut self, schema: &Value) -> Value {
        let mut fields = Map::new();
        for (name, property) in schema["properties"].as_object().into_iter().flatten() {
            if schema["required"][0] == *name || self.one_in(2) {
                fields.insert(name.clone(), self.value(property));
            }
        }
        let is_open = schema["x-kubernetes-preserve-unknown-fields"] == true
            || schema["additionalProperties"] == true;
        for name in ["x", "y", "z"] {
            if schema["additionalProperties"].is_object() && self.one_in(3) {
                fields.insert(name.into(), self.value(&schema["additionalProperties"]));
            } else if self.one_in(if is_open { 3 } else { 600 }) {
                fields.insert(name.into(), self.anything(2));
            }
        }
        let mut object = Value::Object(fields);
        if schema["x-kubernetes-embedded-resource"] == true {
            (object["apiVersion"], object["kind"]) = ("v1".into(), "Part".into());
            object["metadata"] = self.metadata();
        }
        object
    }

    fn list(&mut self, schema: &Value) -> Value {
        let key = |item: &Value| {
            schema["x-kubernetes-list-map-keys"][0]
                .as_str()
                .map_or(item, |key| &item[key])
                .clone()
        };
        let mut items = Vec::new();
        for _ in 0..self.random.usize(..5) {
            let item = self.value(&schema["items"]);
            if items.iter().all(|other| key(other) != key(&item))
                || (self.duplicates && self.one_in(15))
            {
                items.push(item);
            }
        }
        items.into()
    }

    pub(super) fn anything(&mut self, depth: u32) -> Value {
        match self.random.u32(..if depth == 0 { 4 } else { 9 }) {
            0 => self.pick(&[json!(null), json!(true), json!({}), json!([])]),
            1 => self.random.u32(..2).into(),
            2 | 3 => self.pick(&["a", "b"]).into(),
            4 => json!([self.anything(depth - 1)]),
            _ => (0..self.random.usize(1..3))
                .map(|_| (self.pick(&["x", "y"]), self.anything(depth - 1)))
                .collect(),
        }
    }

    pub(super) fn metadata(&mut self) -> Value {
        let mut metadata = if self.one_in(3) {
            self.object(&metadata_schema())
        } else {
            json!({})
        };
        if self.one_in(8) {
            let count = if self.duplicates {
                self.random.u32(1..3)
            } else {
                1
            };
            let mut owner = || {
                let (uid, name) = (self.pick(&["1", "2"]), self.pick(&["a", "b"]));
                json!({"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid})
            };
            metadata["ownerReferences"] = (0..count).map(|_| owner()).collect();
        }
        metadata
    }

    /// A JSON pointer into `value`, and what is there.
    pub(super) fn place<'a>(&mut self, value: &'a Value) -> (String, &'a Value) {
        let children: Vec<(String, &Value)> = match value {
            Value::Object(fields) => fields
                .iter()
                .map(|(name, value)| (name.clone(), value))
                .collect(),
            Value::Array(items) => items
                .iter()
                .enumerate()
                .map(|(at, item)| (at.to_string(), item))
                .collect(),
            _ => Vec::new(),
        };
        if children.is_empty() || self.one_in(6) {
            return (String::new(), value);
        }
        let (step, child) = self.pick(&children);
        let (rest, found) = self.place(child);
        (format!("/{step}{rest}"), found)
    }
}
