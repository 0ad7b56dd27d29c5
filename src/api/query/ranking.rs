//! Finding the first rows in an order, in memory that is bounded by how many are wanted.
//!
//! A row's *rank* is bytes that sort as the row does. It ends with the row's position among the matches, so no two
//! are equal, and ties keep the plain list's order.

use std::cmp::Ordering;

use super::{
    SortKey,
    cell::{Scalar, scalars},
};

const ROW_OVERHEAD: usize = 96;

pub(crate) struct Ranked<T> {
    pub rank: Box<[u8]>,
    pub row: T,
}

pub(crate) struct Ranking<'a, T> {
    order: &'a [SortKey],
    /// Only the rows that follow this rank are wanted.
    after: &'a [u8],
    wanted: usize,
    max_bytes: usize,
    kept: Vec<Ranked<T>>,
    bytes: usize,
    /// Once enough rows are kept, the rank of the last of them.
    last: Option<Box<[u8]>>,
    /// How many rows have been offered.
    pub matches: u64,
    rank: Vec<u8>,
}

impl<'a, T> Ranking<'a, T> {
    /// It keeps fewer than are `wanted` if their ranks take more than `max_bytes`, and at least one.
    pub(crate) fn new(
        order: &'a [SortKey],
        after: &'a [u8],
        wanted: usize,
        max_bytes: usize,
    ) -> Self {
        Self {
            order,
            after,
            wanted,
            max_bytes,
            kept: Vec::new(),
            bytes: 0,
            last: None,
            matches: 0,
            rank: Vec::new(),
        }
    }

    /// With no order, the rank that the row at `position` is the first to follow.
    pub(crate) fn before_position(position: u64) -> Vec<u8> {
        position.to_be_bytes().into()
    }

    /// `cell` gives the row's cell for each key of the order.
    #[inline]
    pub(crate) fn offer<'c>(&mut self, cell: impl Fn(usize) -> &'c [u8], row: impl FnOnce() -> T) {
        self.matches += 1;
        self.rank.clear();
        // Most rows are ruled out by their first key.
        for (n, key) in self.order.iter().enumerate() {
            write_rank(cell(n), key.is_reversed, &mut self.rank);
            if self.is_ruled_out() {
                return;
            }
        }
        self.rank.extend(self.matches.to_be_bytes());
        if self.wanted == 0 || self.is_ruled_out() || self.rank == self.after {
            return;
        }
        self.bytes += self.rank.len() + ROW_OVERHEAD;
        self.kept.push(Ranked {
            rank: self.rank[..].into(),
            row: row(),
        });
        if self.kept.len() / 2 >= self.wanted || self.bytes > self.max_bytes {
            self.trim();
        }
    }

    /// No rank begins with another, so its beginning can tell.
    #[inline]
    fn is_ruled_out(&self) -> bool {
        let against = |bound: &[u8]| {
            let length = bound.len().min(self.rank.len());
            self.rank[..length].cmp(&bound[..length])
        };
        self.last
            .as_deref()
            .is_some_and(|last| against(last) == Ordering::Greater)
            || !self.after.is_empty() && against(self.after) == Ordering::Less
    }

    fn trim(&mut self) {
        if self.bytes > self.max_bytes {
            self.wanted = self.wanted.min(self.kept.len().div_ceil(2));
        }
        let (_, last, _) = self
            .kept
            .select_nth_unstable_by(self.wanted - 1, |a, b| a.rank.cmp(&b.rank));
        self.last = Some(last.rank.clone());
        self.kept.truncate(self.wanted);
        self.bytes = Self::weight_of(&self.kept);
    }

    pub(crate) fn weight_of(rows: &[Ranked<T>]) -> usize {
        rows.iter().map(|it| it.rank.len() + ROW_OVERHEAD).sum()
    }

    pub(crate) fn into_rows(mut self) -> Vec<Ranked<T>> {
        self.kept.sort_unstable_by(|a, b| a.rank.cmp(&b.rank));
        self.kept.truncate(self.wanted);
        self.kept
    }
}

/// What is missing comes last in either direction. Of unlike types, numbers come first and texts last.
#[inline]
pub(super) fn write_rank(cell: &[u8], is_reversed: bool, rank: &mut Vec<u8>) {
    rank.push(cell.is_empty().into());
    let start = rank.len();
    for scalar in scalars(cell) {
        match scalar {
            Scalar::Number(number) => {
                let (float, above) = number.in_order();
                rank.push(1);
                rank.extend(float.to_be_bytes());
                rank.extend((above ^ i16::MIN).to_be_bytes());
            }
            Scalar::Time(micros, _) => {
                rank.push(2);
                rank.extend((micros ^ i64::MIN).to_be_bytes());
            }
            Scalar::Bool(value) => rank.extend([3, value.into()]),
            Scalar::Text(text) => {
                rank.push(4);
                // That leaves zero to end it with. UTF-8 never has the highest byte.
                rank.extend(text.iter().map(|byte| byte.wrapping_add(1)));
                rank.push(0);
            }
        }
    }
    rank.push(0);
    if is_reversed {
        rank[start..].iter_mut().for_each(|byte| *byte = !*byte);
    }
}
