use std::{collections::BTreeMap, fmt};

use serde_json::{Map, Value};

use super::{
    JsonPath, Step,
    text::{members, next},
};
use crate::base::object::{Encoded, quote};

/// The parts of an object that some paths can reach. Reading only those is several times faster than reading it all.
#[derive(Clone, Debug)]
pub(crate) enum Projection {
    Whole,
    Fields(BTreeMap<String, Projection>),
}

impl Projection {
    pub(crate) fn new<'a>(paths: impl IntoIterator<Item = &'a JsonPath>) -> Self {
        let mut root = Self::Fields(BTreeMap::new());
        paths.into_iter().for_each(|path| root.include(&path.0));
        root
    }

    fn include(&mut self, steps: &[Step]) {
        match (&mut *self, steps) {
            (Self::Fields(fields), [Step::Field(name), rest @ ..]) => {
                fields
                    .entry(name.clone())
                    .or_insert_with(|| Self::Fields(BTreeMap::new()))
                    .include(rest);
            }
            _ => *self = Self::Whole,
        }
    }

    /// A value in which the paths find what they would find in all of `object`. What is unreadable is null.
    pub(crate) fn read(&self, object: &Encoded) -> Value {
        self.read_start(object.json(), object.metadata_json())
            .unwrap_or_default()
    }

    /// Reads the value that `json` starts with, only as far as its last wanted field.
    fn read_start(&self, json: &str, metadata: &str) -> Option<Value> {
        let Self::Fields(wanted) = self else {
            return Some(next(json)?.0);
        };
        let mut found = Map::new();
        for (key, value) in members(json, metadata) {
            if let Some(projection) = wanted.get(key.as_str()) {
                found.insert(
                    key.into(),
                    projection.read_start(value, metadata).unwrap_or_default(),
                );
            }
            if found.len() == wanted.len() {
                break;
            }
        }
        json.trim_ascii_start()
            .starts_with('{')
            .then(|| found.into())
    }
}

/// The same for the same parts in every release, so that it can be hashed and stored.
impl fmt::Display for Projection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::Fields(fields) = self else {
            return Ok(());
        };
        fields
            .iter()
            .try_for_each(|(name, part)| write!(f, "{}({part})", quote(name)))
    }
}
