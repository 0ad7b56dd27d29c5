//! The cells of some keys, for every object of a resource at one revision. A clone is a snapshot.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use compact_str::{CompactString, format_compact};

use crate::{
    api::query::{Key, check_cells, scalars},
    base::{error::Result, object::Encoded},
};

/// A change copies its chunk, so a chunk that outgrows either of these is split.
const CHUNK_ROWS: usize = 256;
const CHUNK_BYTES: usize = 64 << 10;

/// Cells, one after another.
#[derive(Clone, Default)]
pub(super) struct Cells {
    ends: Vec<u32>,
    bytes: Vec<u8>,
}

/// Some rows, as the cells of each key.
pub(super) struct Chunk(Vec<Cells>);

#[derive(Clone)]
pub(super) struct Columns {
    /// The namespace and the name come first.
    pub keys: Arc<[Key]>,
    pub revision: u64,
    /// In the order of a plain list. None is empty.
    chunks: Vec<Arc<Chunk>>,
    weight: usize,
}

/// By an object's `namespace/name`, its row from now on.
pub(super) type Edits = BTreeMap<String, Option<Cells>>;

impl Cells {
    /// One row.
    pub(super) fn of<'a>(
        keys: impl IntoIterator<Item = &'a Key>,
        object: &Encoded,
    ) -> Result<Self> {
        let mut row = Self::default();
        for key in keys {
            key.pack(object, &mut row.bytes)?;
            check_cells(row.bytes.len(), object)?;
            row.ends.push(row.bytes.len() as u32);
        }
        Ok(row)
    }

    #[inline]
    pub(super) fn get(&self, n: usize) -> &[u8] {
        &self.bytes[self.start(n)..self.ends[n] as usize]
    }

    #[inline]
    fn start(&self, n: usize) -> usize {
        n.checked_sub(1)
            .map_or(0, |before| self.ends[before] as usize)
    }

    fn extend(&mut self, other: &Self, range: Range<usize>) {
        let (start, end) = (other.start(range.start), other.start(range.end));
        let shift = (self.bytes.len() as u32).wrapping_sub(start as u32);
        self.ends
            .extend(other.ends[range].iter().map(|end| end.wrapping_add(shift)));
        self.bytes.extend_from_slice(&other.bytes[start..end]);
    }

    pub(super) fn weight(&self) -> usize {
        size_of::<Self>() + 4 * self.ends.len() + self.bytes.len()
    }
}

impl Chunk {
    fn empty(keys: usize) -> Self {
        Self(vec![Cells::default(); keys])
    }

    pub(super) fn len(&self) -> usize {
        self.0[0].ends.len()
    }

    pub(super) fn column(&self, n: usize) -> &Cells {
        &self.0[n]
    }

    /// `namespace/name`
    pub(super) fn key(&self, row: usize) -> CompactString {
        let text = |n: usize| scalars(self.0[n].get(row)).next().map(|it| it.text());
        match (text(0), text(1).unwrap_or_default()) {
            (Some(namespace), name) => format_compact!("{namespace}/{name}"),
            (None, name) => name.into(),
        }
    }

    /// The row that has `key`, or where one would go.
    fn find(&self, key: &str) -> Result<usize, usize> {
        let ends = &self.0[0].ends;
        ends.binary_search_by(|end| {
            self.key(ends.element_offset(end).unwrap_or_default())
                .as_str()
                .cmp(key)
        })
    }

    fn extend(&mut self, other: &Self, rows: Range<usize>) {
        for (own, other) in self.0.iter_mut().zip(&other.0) {
            own.extend(other, rows.clone());
        }
    }

    fn push(&mut self, row: &Cells) {
        for (n, column) in self.0.iter_mut().enumerate() {
            column.extend(row, n..n + 1);
        }
    }

    fn has(&self, at: usize, row: &Cells) -> bool {
        self.0
            .iter()
            .enumerate()
            .all(|(n, column)| column.get(at) == row.get(n))
    }

    fn weight(&self) -> usize {
        self.0.iter().map(Cells::weight).sum()
    }

    /// `None` if the edits change nothing.
    fn edited(&self, edits: &[(String, Option<Cells>)]) -> Option<Self> {
        let (mut edited, mut copied_to) = (None, 0);
        for (key, row) in edits {
            let (at, replaced) = match (self.find(key), row) {
                (Ok(at), Some(row)) if self.has(at, row) => continue,
                (Err(_), None) => continue,
                (Ok(at), _) => (at, 1),
                (Err(at), _) => (at, 0),
            };
            let edited = edited.get_or_insert_with(|| Self::empty(self.0.len()));
            edited.extend(self, copied_to..at);
            row.iter().for_each(|row| edited.push(row));
            copied_to = at + replaced;
        }
        edited.as_mut()?.extend(self, copied_to..self.len());
        edited
    }

    fn into_pieces(mut self) -> Vec<Arc<Self>> {
        let rows = self.len();
        let pieces = rows
            .div_ceil(CHUNK_ROWS)
            .max(self.weight().div_ceil(CHUNK_BYTES))
            .min(rows);
        if pieces == 1 {
            for column in &mut self.0 {
                column.ends.shrink_to_fit();
                column.bytes.shrink_to_fit();
            }
            return vec![Arc::new(self)];
        }
        let piece = |n| {
            let mut piece = Self::empty(self.0.len());
            piece.extend(&self, rows * n / pieces..rows * (n + 1) / pieces);
            Arc::new(piece)
        };
        (0..pieces).map(piece).collect()
    }
}

impl Columns {
    pub(super) fn empty(others: &[Key], revision: u64) -> Self {
        let mut keys = vec![Key::namespace(), Key::name()];
        for key in others {
            if keys.iter().all(|it| it.id != key.id) {
                keys.push(key.clone());
            }
        }
        Self {
            keys: keys.into(),
            revision,
            chunks: Vec::new(),
            weight: 0,
        }
    }

    pub(super) fn position(&self, key: &Key) -> Option<usize> {
        self.keys.iter().position(|it| it.id == key.id)
    }

    pub(super) fn weight(&self) -> usize {
        self.weight
    }

    /// Those that may have rows of the namespace.
    pub(super) fn chunks(&self, namespace: Option<&str>) -> &[Arc<Chunk>] {
        match namespace {
            // '0' is the character after '/'.
            Some(namespace) if !self.chunks.is_empty() => {
                let [first, last] =
                    ['/', '0'].map(|end| self.chunk_for(&format!("{namespace}{end}")));
                &self.chunks[first..=last]
            }
            _ => &self.chunks,
        }
    }

    fn chunk_for(&self, key: &str) -> usize {
        let later = self
            .chunks
            .partition_point(|chunk| chunk.key(0).as_str() <= key);
        later.saturating_sub(1)
    }

    /// Adds rows that follow all that it has.
    pub(super) fn append(&mut self, rows: &[Cells]) {
        let mut chunk = Chunk::empty(self.keys.len());
        rows.iter().for_each(|row| chunk.push(row));
        self.replace(self.chunks.len()..self.chunks.len(), chunk);
    }

    pub(super) fn edit(&mut self, edits: Edits) {
        let edits = Vec::from_iter(edits);
        let mut rest = &edits[..];
        while let Some((key, _)) = rest.first() {
            let n = self.chunk_for(key);
            let next = self.chunks.get(n + 1).map(|next| next.key(0));
            let own;
            (own, rest) = rest.split_at(rest.partition_point(|(key, _)| {
                next.as_ref()
                    .is_none_or(|next| key.as_str() < next.as_str())
            }));
            let edited = match self.chunks.get(n) {
                Some(chunk) => chunk.edited(own),
                None => Chunk::empty(self.keys.len()).edited(own),
            };
            if let Some(edited) = edited {
                self.replace(n..self.chunks.len().min(n + 1), edited);
            }
        }
    }

    fn replace(&mut self, old: Range<usize>, new: Chunk) {
        let pieces = new.into_pieces();
        self.weight += pieces.iter().map(|it| it.weight()).sum::<usize>();
        self.weight -= self
            .chunks
            .splice(old, pieces)
            .map(|it| it.weight())
            .sum::<usize>();
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn any_edits_leave_the_rows_that_a_map_would_have() {
        let mut random = fastrand::Rng::with_seed(26);
        let label = crate::api::query::Condition::of_label(
            &"l".parse::<crate::LabelSelector>().unwrap().requirements()[0],
        )
        .key;
        let (mut columns, mut model) = (Columns::empty(&[label], 1), BTreeMap::new());
        for round in 0..60 {
            let mut edits = Edits::new();
            for _ in 0..random.usize(..if round % 7 == 0 { 900 } else { 30 }) {
                let (namespace, name) = (
                    ["a", "a-b", "b"][random.usize(..3)],
                    random.u16(..600).to_string(),
                );
                let value = "v".repeat(random.usize(..3) * 300);
                let object = Encoded::new(&json!({"metadata": {"namespace": namespace, "name": name, "labels": {"l": value}}})).unwrap();
                let row =
                    (random.u8(..60) > round).then(|| Cells::of(&*columns.keys, &object).unwrap());
                match &row {
                    Some(row) => model.insert(object.key(), row.get(2).to_vec()),
                    None => model.remove(&object.key()),
                };
                edits.insert(object.key(), row);
            }
            columns.edit(edits);
            let rows = |namespace| {
                let chunks = columns.chunks(namespace).iter();
                Vec::from_iter(chunks.flat_map(|it| {
                    (0..it.len()).map(|n| (it.key(n).to_string(), it.column(2).get(n).to_vec()))
                }))
            };
            assert!(rows(None) == Vec::from_iter(model.clone()));
            let in_a = |rows: Vec<(String, _)>| {
                rows.iter().filter(|(key, _)| key.starts_with("a/")).count()
            };
            assert_eq!(in_a(rows(Some("a"))), in_a(rows(None)));
            assert_eq!(
                columns.weight(),
                columns.chunks.iter().map(|it| it.weight()).sum::<usize>()
            );
        }
    }
}
