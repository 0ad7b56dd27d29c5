//! A value while a JSON patch edits it.
//!
//! Removing an item of a `Vec` moves all that follow, which for 10,000 operations on a long list takes many seconds.
//! So a list that a path goes through is cut into chunks, and joined again at the end.

use std::{collections::BTreeMap, mem::take};

use serde_json::Value;

const CHUNK_ITEMS: usize = 1024;

#[derive(Clone)]
pub(super) enum Draft {
    /// No path has gone into it.
    Whole(Value),
    Object(BTreeMap<String, Draft>),
    List(Chunks),
}

/// There is always a chunk, and any of them may be empty.
#[derive(Clone)]
pub(super) struct Chunks {
    chunks: Vec<Vec<Draft>>,
    len: usize,
}

static NULL: Draft = Draft::Whole(Value::Null);

/// A `step` is one segment of a JSON pointer, still escaped.
impl Draft {
    pub(super) fn into_value(self) -> Value {
        match self {
            Self::Whole(value) => value,
            Self::Object(fields) => fields
                .into_iter()
                .map(|(name, field)| (name, field.into_value()))
                .collect(),
            Self::List(list) => list
                .chunks
                .into_iter()
                .flatten()
                .map(Self::into_value)
                .collect(),
        }
    }

    pub(super) fn equals(&self, other: &Value) -> bool {
        match (self, other) {
            (Self::Whole(value), _) => value == other,
            (Self::Object(fields), Value::Object(others)) => {
                fields.len() == others.len()
                    && fields.iter().all(|(name, field)| {
                        others.get(name).is_some_and(|other| field.equals(other))
                    })
            }
            (Self::List(list), Value::Array(others)) => {
                list.len == others.len()
                    && list
                        .chunks
                        .iter()
                        .flatten()
                        .zip(others)
                        .all(|(item, other)| item.equals(other))
            }
            _ => false,
        }
    }

    pub(super) fn child(&mut self, step: &str) -> Option<&mut Self> {
        match self.opened() {
            Self::Whole(_) => None,
            Self::Object(fields) => fields.get_mut(&unescape(step)),
            Self::List(list) => list.get_mut(step),
        }
    }

    /// A field that is missing reads as null; an item that is missing is an error.
    pub(super) fn read(&mut self, step: &str) -> Option<&Self> {
        match self.opened() {
            Self::Whole(_) => None,
            Self::Object(fields) => Some(fields.get(&unescape(step)).unwrap_or(&NULL)),
            Self::List(list) => list.get_mut(step).map(|item| &*item),
        }
    }

    /// A field need not exist, but an item must.
    pub(super) fn replace(&mut self, step: &str, value: Self) -> Option<()> {
        match self.opened() {
            Self::List(list) => list.get_mut(step).map(|item| *item = value),
            other => other.add(step, value),
        }
    }

    pub(super) fn add(&mut self, step: &str, value: Self) -> Option<()> {
        match self.opened() {
            Self::Whole(_) => return None,
            Self::Object(fields) => drop(fields.insert(unescape(step), value)),
            Self::List(list) => list.insert(step, value)?,
        }
        Some(())
    }

    pub(super) fn remove(&mut self, step: &str) -> Option<Self> {
        match self.opened() {
            Self::Whole(_) => None,
            Self::Object(fields) => fields.remove(&unescape(step)),
            Self::List(list) => list.remove(step),
        }
    }

    /// Afterwards only a scalar is `Whole`.
    fn opened(&mut self) -> &mut Self {
        match self {
            Self::Whole(Value::Object(fields)) => {
                let fields = take(fields)
                    .into_iter()
                    .map(|(name, field)| (name, Self::Whole(field)));
                *self = Self::Object(fields.collect());
            }
            Self::Whole(Value::Array(items)) => *self = Self::List(Chunks::new(take(items))),
            _ => {}
        }
        self
    }
}

impl Chunks {
    fn new(items: Vec<Value>) -> Self {
        let len = items.len();
        let mut items = items.into_iter().map(Draft::Whole);
        let chunks = (0..=len / CHUNK_ITEMS)
            .map(|_| items.by_ref().take(CHUNK_ITEMS).collect())
            .collect();
        Self { chunks, len }
    }

    fn get_mut(&mut self, step: &str) -> Option<&mut Draft> {
        let (chunk, offset) = self.locate(index(step, self.len)?)?;
        chunk.get_mut(offset)
    }

    fn insert(&mut self, step: &str, value: Draft) -> Option<()> {
        let index = if step == "-" {
            self.len
        } else {
            index(step, self.len + 1)?
        };
        if index == self.len {
            self.chunks.last_mut()?.push(value);
        } else {
            let (chunk, offset) = self.locate(index)?;
            chunk.insert(offset, value);
        }
        self.len += 1;
        Some(())
    }

    fn remove(&mut self, step: &str) -> Option<Draft> {
        let (chunk, offset) = self.locate(index(step, self.len)?)?;
        let removed = chunk.remove(offset);
        self.len -= 1;
        Some(removed)
    }

    /// The chunk that holds an item, and where.
    fn locate(&mut self, mut index: usize) -> Option<(&mut Vec<Draft>, usize)> {
        for chunk in &mut self.chunks {
            if index < chunk.len() {
                return Some((chunk, index));
            }
            index -= chunk.len();
        }
        None
    }
}

/// kube-apiserver takes any integer, and counts a negative one back from `end`.
fn index(step: &str, end: usize) -> Option<usize> {
    let index: isize = step.parse().ok()?;
    let origin = if index < 0 { end } else { 0 };
    origin.checked_add_signed(index)
}

fn unescape(step: &str) -> String {
    step.replace("~1", "/").replace("~0", "~")
}
