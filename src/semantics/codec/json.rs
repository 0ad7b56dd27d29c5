//! JSON, read as Go reads it.

use std::{borrow::Cow, fmt};

use serde::{
    Serialize,
    de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Deserializer, Map, Value, map::Entry};

use super::{MAX_DEPTH, MAX_DUPLICATES, MAX_FILE_DEPTH, Parsed, number, repeated_key, too_deep};

/// A hundred paths that each repeat a huge key must not multiply the body.
const MAX_PATH_BYTES: usize = 1024;

/// Reads a request body. The last of two equal keys wins, and broken Unicode becomes U+FFFD.
pub(crate) fn parse(bytes: &[u8]) -> Result<Parsed, String> {
    let text = replace_invalid_utf8(bytes);
    let parsed = parse_text(&text).or_else(|error| match replace_lone_surrogates(&text) {
        Cow::Owned(repaired) => parse_text(&repaired),
        Cow::Borrowed(_) => Err(error),
    });
    parsed.map_err(|error| error.to_string())
}

fn parse_text(text: &str) -> serde_json::Result<Parsed> {
    let (mut from, mut paths) = (Deserializer::from_str(text), Vec::new());
    let value = Reader::new(MAX_DEPTH, &mut paths).deserialize(&mut from)?;
    from.end()?;
    let mut duplicates = Vec::new();
    for path in paths {
        let warning = format!(
            "duplicate field {:?}",
            path.strip_prefix('.').unwrap_or(&path)
        );
        if !duplicates.contains(&warning) {
            duplicates.push(warning);
        }
    }
    Ok(Parsed { value, duplicates })
}

/// Reads the concatenated documents of a file, each with the line on which it starts. No key may be repeated.
pub(super) fn stream(text: &str) -> serde_json::Result<Vec<(usize, Value)>> {
    struct Document(Value);
    impl<'de> de::Deserialize<'de> for Document {
        fn deserialize<D: de::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
            let duplicates = &mut Vec::new();
            Reader {
                refuses_duplicates: true,
                ..Reader::new(MAX_FILE_DEPTH, duplicates)
            }
            .deserialize(from)
            .map(Self)
        }
    }

    let text = replace_lone_surrogates(text);
    let mut stream = Deserializer::from_str(&text).into_iter::<Document>();
    let (mut documents, mut line, mut counted) = (Vec::new(), 1, 0);
    loop {
        let start = text.len() - text[stream.byte_offset()..].trim_ascii_start().len();
        line += memchr::memchr_iter(b'\n', &text.as_bytes()[counted..start]).count();
        counted = start;
        match stream.next() {
            Some(document) => documents.push((line, document?.0)),
            None => return Ok(documents),
        }
    }
}

/// What reading the JSON of `typed` would give, so that its whole floats are integers too.
pub(crate) fn to_value(typed: &impl Serialize) -> serde_json::Result<Value> {
    Reader::new(MAX_FILE_DEPTH, &mut Vec::new()).deserialize(serde_json::to_value(typed)?)
}

/// Go replaces each bad byte, where `from_utf8_lossy` replaces each bad sequence.
pub(super) fn replace_invalid_utf8(bytes: &[u8]) -> Cow<'_, str> {
    if let Ok(text) = str::from_utf8(bytes) {
        return text.into();
    }
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|_| char::REPLACEMENT_CHARACTER));
    }
    text.into()
}

fn replace_lone_surrogates(text: &str) -> Cow<'_, str> {
    let unit = |at: usize| u16::from_str_radix(text.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
    let (mut repaired, mut at) = (Cow::Borrowed(text), 0);
    while let Some(skipped) = text
        .as_bytes()
        .get(at..)
        .and_then(|rest| memchr::memchr(b'\\', rest))
    {
        at += skipped;
        at += match (unit(at), unit(at + 6)) {
            (Some(0xD800..=0xDBFF), Some(0xDC00..=0xDFFF)) => 12,
            (Some(0xD800..=0xDFFF), _) => {
                repaired.to_mut().replace_range(at..at + 6, "\\uFFFD");
                6
            }
            _ => 2,
        };
    }
    repaired
}

/// Builds one value. The paths of duplicates grow from the inside out, so a clean body builds none.
struct Reader<'a> {
    depth: usize,
    max_depth: usize,
    duplicates: &'a mut Vec<String>,
    refuses_duplicates: bool,
}

impl<'a> Reader<'a> {
    fn new(max_depth: usize, duplicates: &'a mut Vec<String>) -> Self {
        Self {
            depth: 0,
            max_depth,
            duplicates,
            refuses_duplicates: false,
        }
    }

    fn check_depth<E: de::Error>(&self) -> Result<(), E> {
        if self.depth < self.max_depth {
            Ok(())
        } else {
            Err(E::custom(too_deep(self.max_depth)))
        }
    }

    fn child(&mut self) -> Reader<'_> {
        Reader {
            depth: self.depth + 1,
            duplicates: self.duplicates,
            ..*self
        }
    }

    /// Puts `step` before the paths found since there were `known` of them.
    fn locate(&mut self, known: usize, step: impl Fn() -> String) {
        for path in &mut self.duplicates[known..] {
            path.insert_str(0, &step());
            path.truncate(path.floor_char_boundary(MAX_PATH_BYTES));
        }
    }
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, from: D) -> Result<Value, D::Error> {
        from.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(i64::try_from(value).map_or_else(|_| (value as f64).into(), Value::from))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(number(value))
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut from: A) -> Result<Value, A::Error> {
        self.check_depth()?;
        let mut items = Vec::new();
        loop {
            let known = self.duplicates.len();
            let Some(item) = from.next_element_seed(self.child())? else {
                return Ok(items.into());
            };
            self.locate(known, || format!("[{}]", items.len()));
            items.push(item);
        }
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut from: A) -> Result<Value, A::Error> {
        self.check_depth()?;
        let mut fields = Map::new();
        while let Some(key) = from.next_key::<String>()? {
            let (entry, known) = (fields.entry(key), self.duplicates.len());
            if matches!(entry, Entry::Occupied(_)) && known < MAX_DUPLICATES {
                if self.refuses_duplicates {
                    return Err(de::Error::custom(repeated_key(entry.key(), false)));
                }
                self.duplicates.push(String::new());
            }
            let value = from.next_value_seed(self.child())?;
            self.locate(known, || format!(".{:.MAX_PATH_BYTES$}", entry.key()));
            *entry.or_insert(Value::Null) = value;
        }
        Ok(fields.into())
    }
}
