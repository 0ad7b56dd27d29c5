//! Writes an object as JSON and notes where its fields go, which costs far less than parsing the result.

use std::{
    cell::Cell,
    io::{Result, Write},
};

use serde::Serialize;
use serde_json::ser::Formatter;

use super::head::{Layout, MAX_BYTES, Span};

/// The members of the object, and of its `metadata`.
const NOTED_DEPTH: usize = 2;

/// A thread keeps its buffers for the next object, unless they have grown past this.
const MAX_KEPT_BYTES: usize = 64 * 1024;

thread_local! {
    static BUFFERS: Cell<(Vec<u8>, Vec<Member>)> = const { Cell::new((Vec::new(), Vec::new())) };
}

/// Lends the JSON to `take`. It has no layout for anything unusual, which must then be parsed to be judged.
pub(super) fn with_json<T>(
    object: &(impl Serialize + ?Sized),
    take: impl FnOnce(&[u8], Option<Layout>) -> T,
) -> serde_json::Result<T> {
    let (mut json, mut members) = BUFFERS.try_with(Cell::take).unwrap_or_default();
    json.clear();
    members.clear();
    let length = Cell::new(0);
    let mut output = Output {
        json,
        length: &length,
    };
    let mut notes = Notes {
        length: &length,
        depth: 0,
        open: Default::default(),
        members,
        has_lines: false,
    };
    object.serialize(&mut serde_json::Serializer::with_formatter(
        &mut output,
        &mut notes,
    ))?;
    let taken = take(&output.json, notes.layout(&output.json));
    if output.json.capacity() <= MAX_KEPT_BYTES {
        // It fails only as the thread ends.
        let _ = BUFFERS.try_with(|buffers| buffers.set((output.json, notes.members)));
    }
    Ok(taken)
}

struct Output<'a> {
    json: Vec<u8>,
    /// A formatter cannot ask its writer.
    length: &'a Cell<u32>,
}

impl Write for Output<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline(always)]
    fn write_all(&mut self, bytes: &[u8]) -> Result<()> {
        self.json.extend_from_slice(bytes);
        self.length.set(self.json.len() as u32);
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}

struct Notes<'a> {
    length: &'a Cell<u32>,
    /// How many objects are open.
    depth: usize,
    /// The member that is being written at each depth.
    open: [Member; NOTED_DEPTH],
    members: Vec<Member>,
    /// Text that was copied in has a newline.
    has_lines: bool,
}

#[derive(Clone, Copy, Default)]
struct Member {
    depth: usize,
    key: Span,
    end: u32,
    /// Its value was copied in as text, so the members of that were not seen.
    is_raw: bool,
}

impl Member {
    fn key<'a>(&self, json: &'a [u8]) -> &'a [u8] {
        &json[self.key.range()]
    }

    fn value(&self) -> Span {
        Span(self.key.1 + 1, self.end)
    }
}

impl Notes<'_> {
    #[inline]
    fn note(&mut self, edit: impl FnOnce(&mut Member, u32)) -> Option<Member> {
        let member = self.open.get_mut(self.depth.wrapping_sub(1))?;
        edit(member, self.length.get());
        Some(Member {
            depth: self.depth,
            ..*member
        })
    }

    fn layout(&self, json: &[u8]) -> Option<Layout> {
        if self.has_lines || json.len() > MAX_BYTES || !json.starts_with(b"{") {
            return None;
        }
        let metadata = self
            .members
            .iter()
            .find(|it| it.depth == 1 && it.key(json) == br#""metadata""#)
            .filter(|it| !it.is_raw)?
            .value();
        let mut layout = Layout::default();
        for member in &self.members {
            let in_metadata = metadata.range().contains(&(member.key.0 as usize));
            let field = match (member.depth, in_metadata, member.key(json)) {
                (1, _, br#""apiVersion""#) => &mut layout.api_version,
                (1, _, br#""metadata""#) => &mut layout.metadata,
                (_, true, br#""name""#) => &mut layout.name,
                (_, true, br#""namespace""#) => &mut layout.namespace,
                (_, true, br#""labels""#) => &mut layout.labels,
                (_, true, br#""uid""#) => &mut layout.uid,
                (_, true, br#""resourceVersion""#) => &mut layout.resource_version,
                _ => continue,
            };
            if !field.is_empty() || &json[member.value().range()] == b"null" {
                return None;
            }
            *field = member.value();
        }
        json[metadata.range()].starts_with(b"{").then_some(layout)
    }
}

impl Formatter for &mut Notes<'_> {
    #[inline]
    fn begin_object<W: ?Sized + Write>(&mut self, writer: &mut W) -> Result<()> {
        self.depth += 1;
        writer.write_all(b"{")
    }

    #[inline]
    fn end_object<W: ?Sized + Write>(&mut self, writer: &mut W) -> Result<()> {
        self.depth -= 1;
        writer.write_all(b"}")
    }

    #[inline]
    fn begin_object_key<W: ?Sized + Write>(&mut self, writer: &mut W, first: bool) -> Result<()> {
        if !first {
            writer.write_all(b",")?;
        }
        self.note(|member, at| (member.key.0, member.is_raw) = (at, false));
        Ok(())
    }

    #[inline]
    fn begin_object_value<W: ?Sized + Write>(&mut self, writer: &mut W) -> Result<()> {
        self.note(|member, at| member.key.1 = at);
        writer.write_all(b":")
    }

    #[inline]
    fn end_object_value<W: ?Sized + Write>(&mut self, _: &mut W) -> Result<()> {
        let member = self.note(|member, at| member.end = at);
        self.members.extend(member);
        Ok(())
    }

    fn write_raw_fragment<W: ?Sized + Write>(
        &mut self,
        writer: &mut W,
        fragment: &str,
    ) -> Result<()> {
        self.has_lines |= fragment.contains('\n');
        self.note(|member, _| member.is_raw = true);
        writer.write_all(fragment.as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use serde::Serializer;
    use serde_json::{
        Value, json,
        value::{RawValue, to_raw_value},
    };

    use super::*;
    use crate::base::object::head::Head;

    /// Unlike a `Value`, it can repeat a key, keep any order and hold raw text.
    #[derive(Serialize)]
    #[serde(untagged)]
    enum Node {
        Plain(Value),
        Raw(Box<RawValue>),
        Array(Vec<Node>),
        Object(#[serde(serialize_with = "as_map")] Vec<(&'static str, Node)>),
    }

    fn as_map<S: Serializer>(
        members: &[(&str, Node)],
        serializer: S,
    ) -> std::result::Result<S::Ok, S::Error> {
        serializer.collect_map(members.iter().map(|(key, value)| (key, value)))
    }

    fn object(random: &mut Rng, depth: u32) -> Node {
        let keys = [
            "apiVersion",
            "metadata",
            "name",
            "namespace",
            "labels",
            "uid",
            "resourceVersion",
            "spec",
            "\"é",
        ];
        let mut keys: Vec<_> = keys
            .into_iter()
            .chain(["name"])
            .filter(|_| random.u32(..=depth.max(1)) == 0)
            .collect();
        random.shuffle(&mut keys);
        Node::Object(
            keys.into_iter()
                .map(|key| (key, value(random, key, depth + 1)))
                .collect(),
        )
    }

    fn value(random: &mut Rng, key: &str, depth: u32) -> Node {
        match (random.u8(..60), key) {
            (0, _) => Node::Plain(Value::Null),
            (1, _) => Node::Plain(json!(7)),
            (2, _) => Node::Raw(RawValue::from_string("{\"name\":\n\"raw\"}".into()).unwrap()),
            (4..8, _) => Node::Raw(to_raw_value(&object(random, depth)).unwrap()),
            (8..12, _) => Node::Raw(to_raw_value("raw").unwrap()),
            (3, _) => Node::Array(vec![object(random, depth)]),
            (_, "metadata" | "spec") if depth < 4 => object(random, depth),
            (_, "labels") => Node::Plain(json!({ "name": "label", "a\"": "" })),
            _ => Node::Plain(json!(["a", "", "}\",\"name\":\"é\n"][random.usize(..3)])),
        }
    }

    #[test]
    fn what_is_noted_is_what_would_be_parsed() {
        let (mut random, mut noted) = (Rng::with_seed(1), 0);
        for _ in 0..8000 {
            let object = value(&mut random, "spec", 0);
            let (json, layout) =
                with_json(&object, |json, layout| (json.to_vec(), layout)).unwrap();
            let json = String::from_utf8(json).unwrap();
            assert_eq!(json, serde_json::to_string(&object).unwrap());
            if let Some(layout) = layout {
                noted += 1;
                assert_eq!(Head::at(&layout, &json), Head::read(&json), "{json}");
                assert!(!json.contains('\n'));
            }
        }
        assert!(noted > 1000, "{noted}");
    }
}
