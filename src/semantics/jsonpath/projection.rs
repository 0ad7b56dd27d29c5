use std::{collections::BTreeMap, fmt};

use compact_str::CompactString;
use serde::de::{Deserialize, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::{JsonPath, Step};

/// The parts of an object that some paths can reach. Reading only those is several times faster than reading it all.
#[derive(Debug)]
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
                fields.entry(name.clone()).or_insert_with(|| Self::Fields(BTreeMap::new())).include(rest);
            }
            _ => *self = Self::Whole,
        }
    }

    /// A value in which the paths find what they would find in all of `json`. Null if that is unreadable.
    pub(crate) fn read(&self, json: &str) -> Value {
        self.deserialize(&mut serde_json::Deserializer::from_str(json)).unwrap_or_default()
    }
}

impl<'de> DeserializeSeed<'de> for &Projection {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<Value, D::Error> {
        match self {
            Projection::Whole => Value::deserialize(from),
            Projection::Fields(fields) => from.deserialize_any(Wanted(fields)),
        }
    }
}

/// Anything but an object has none of the fields, so it is read as null.
struct Wanted<'a>(&'a BTreeMap<String, Projection>);

impl<'de> Visitor<'de> for Wanted<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut from: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some(key) = from.next_key::<CompactString>()? {
            if let Some(projection) = self.0.get(key.as_str()) {
                fields.insert(key.into(), from.next_value_seed(projection)?);
            } else {
                from.next_value::<IgnoredAny>()?;
            }
        }
        Ok(fields.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, from: A) -> Result<Value, A::Error> {
        IgnoredAny.visit_seq(from).map(|_| Value::Null)
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, _: bool) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_i64<E>(self, _: i64) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_u64<E>(self, _: u64) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_f64<E>(self, _: f64) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_str<E>(self, _: &str) -> Result<Value, E> {
        Ok(Value::Null)
    }
}
