//! `@count`.

use std::cmp::Reverse;

use foldhash::HashMap;
use serde_json::{Value, json};

use super::{
    Key, Query, SortKey,
    cell::{self, Number, Scalar, scalars},
    ranking::write_rank,
};
use crate::{
    api::definition::{CellType, Heading},
    base::error::{Error, Result},
};

pub(super) const COUNT: &str = "Count";
const GROUP_OVERHEAD: usize = 64;
/// Stands for a missing value in a group. No key finds it, since it is not UTF-8.
const MISSING: Scalar<'static> = Scalar::Text(&[0xFF]);

/// For `@sort`. No label has this name.
pub(super) fn count_key() -> Key {
    Key::label("@count")
}

pub(crate) struct Tally<'a> {
    query: &'a Query,
    keys: &'a [Key],
    /// The one of `keys` that has `[*]`.
    several: Option<usize>,
    /// By one scalar for each key.
    groups: HashMap<Box<[u8]>, u64>,
    bytes_left: usize,
    group: Vec<u8>,
}

impl<'a> Tally<'a> {
    pub(crate) fn new(query: &'a Query, max_bytes: usize) -> Self {
        let keys = query.counted.as_deref().unwrap_or_default();
        Self {
            query,
            keys,
            several: keys.iter().position(Key::finds_several),
            groups: keys.is_empty().then(Default::default).into_iter().collect(),
            bytes_left: max_bytes,
            group: Vec::new(),
        }
    }

    /// `cell` gives the row's cell for each key. With `[*]`, it counts once for each value that it has.
    #[inline]
    pub(crate) fn offer<'c>(&mut self, cell: impl Fn(usize) -> &'c [u8]) -> Result<()> {
        let Some(several) = self.several.filter(|n| !cell(*n).is_empty()) else {
            return self.count(cell);
        };
        let alone = |scalar: Scalar<'_>| {
            let mut cell = Vec::new();
            scalar.pack(&mut cell);
            cell
        };
        let values: foldhash::HashSet<_> = scalars(cell(several)).map(alone).collect();
        values
            .iter()
            .try_for_each(|value| self.count(|n| if n == several { value } else { cell(n) }))
    }

    #[inline]
    fn count<'c>(&mut self, cell: impl Fn(usize) -> &'c [u8]) -> Result<()> {
        self.group.clear();
        for n in 0..self.keys.len() {
            match cell(n) {
                [] => MISSING.pack(&mut self.group),
                cell => self.group.extend_from_slice(cell),
            }
        }
        if let Some(count) = self.groups.get_mut(&self.group[..]) {
            *count += 1;
            return Ok(());
        }
        let too_many = || {
            Error::bad_request(
                "@count finds too many different values; count by other keys, or add a filter",
            )
        };
        self.bytes_left = self
            .bytes_left
            .checked_sub(self.group.len() + GROUP_OVERHEAD)
            .ok_or_else(too_many)?;
        self.groups.insert(self.group[..].into(), 1);
        Ok(())
    }

    /// The Table as JSON, but for its metadata, and how many rows follow its window.
    pub(crate) fn into_table(self) -> (String, u64) {
        let Query { skip, top, .. } = *self.query;
        let mut rows = Vec::from_iter(self.groups.iter().map(|(group, count)| (&**group, *count)));
        rows.sort_by_cached_key(|(group, count)| self.rank_of(group, *count));
        let end = skip
            .saturating_add(top.unwrap_or(u64::MAX))
            .min(rows.len() as u64);
        let row = |(group, count): &(&[u8], u64)| {
            let cells = cells_in(group).map(|cell| cell::shown(&cell));
            json!({"cells": Vec::from_iter(cells.chain([Value::from(*count)])), "object": null})
                .to_string()
        };
        let shown = Vec::from_iter(rows[skip.min(end) as usize..end as usize].iter().map(row));
        let heading = |key: &Key| match key.heading.r#type {
            CellType::Date => Heading::new(&*key.heading.name, CellType::Timestamp),
            r#type => Heading::new(&*key.heading.name, r#type),
        };
        let mut headings = Vec::from_iter(self.keys.iter().map(heading));
        headings.push(Heading::new(COUNT, CellType::Integer));
        let fields = format!(
            r#""columnDefinitions":{},"rows":[{}]"#,
            json!(headings),
            shown.join(",")
        );
        (fields, rows.len() as u64 - end)
    }

    /// By `@sort`, then the largest first, then by the keys.
    fn rank_of(&self, group: &[u8], count: u64) -> (Vec<u8>, Reverse<u64>, Vec<u8>, Vec<u8>) {
        let mut cells = Vec::from_iter(cells_in(group));
        let (mut asked, mut by_keys, mut counted) = (Vec::new(), Vec::new(), Vec::new());
        for cell in &cells {
            write_rank(cell, false, &mut by_keys);
        }
        Scalar::Number(Number::Integer(count as i64)).pack(&mut counted);
        cells.push(counted);
        for SortKey { key, is_reversed } in &self.query.order {
            let n = self.keys.iter().position(|it| it.id == key.id);
            write_rank(
                &cells[n.unwrap_or(self.keys.len())],
                *is_reversed,
                &mut asked,
            );
        }
        (asked, Reverse(count), by_keys, group.into())
    }
}

fn cells_in(group: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    scalars(group).map(|scalar| {
        let mut cell = Vec::new();
        if scalar != MISSING {
            scalar.pack(&mut cell);
        }
        cell
    })
}
