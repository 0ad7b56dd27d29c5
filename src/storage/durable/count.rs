//! A resource's count, which is a second record of what its rows should be.
//!
//! Each object adds its revision to one sum, and the square of that to another. Both summands are taken modulo a
//! prime, so that no sum overflows. What the rows lack of those sums tells one lost object from any other loss.

use std::ops::{AddAssign, Neg};

use crate::storage::change::FIRST_REVISION;

/// 2³¹ − 1. It is a macro so that SQL can have it too.
macro_rules! prime {
    () => {
        2147483647
    };
}

/// A count, what changes add to one, or what a resource's rows lack of theirs.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(in crate::storage) struct Sums {
    pub objects: i64,
    pub revisions: i64,
    pub squares: i64,
}

impl Sums {
    /// Of one object. [`summand`] and [`square`] are the same in SQL.
    pub(in crate::storage) fn of(revision: u64) -> Self {
        let summand = (revision - FIRST_REVISION) as i64 % prime!();
        Self {
            objects: 1,
            revisions: summand,
            squares: summand * summand % prime!(),
        }
    }

    pub(super) fn is_zero(self) -> bool {
        self == Self::default()
    }

    pub(super) fn is_one_object(self) -> bool {
        u64::try_from(self.revisions)
            .is_ok_and(|summand| self == Self::of(summand + FIRST_REVISION))
    }
}

impl AddAssign for Sums {
    fn add_assign(&mut self, other: Self) {
        self.objects += other.objects;
        self.revisions += other.revisions;
        self.squares += other.squares;
    }
}

impl Neg for Sums {
    type Output = Self;

    fn neg(self) -> Self {
        Self {
            objects: -self.objects,
            revisions: -self.revisions,
            squares: -self.squares,
        }
    }
}

/// SQL for what an object at this revision adds to `revisions`.
macro_rules! summand {
    ($revision:literal) => {
        concat!(
            "((",
            $revision,
            " - 1) % ",
            $crate::storage::durable::count::prime!(),
            ")"
        )
    };
}

/// SQL for what it adds to `squares`.
macro_rules! square {
    ($revision:literal) => {
        concat!(
            "(",
            $crate::storage::durable::count::summand!($revision),
            " * ",
            $crate::storage::durable::count::summand!($revision),
            " % ",
            $crate::storage::durable::count::prime!(),
            ")"
        )
    };
}

/// A query of the [`Sums`] of some objects, given a query of their `revision`s.
macro_rules! sums_of {
    ($($objects:expr),*) => {
        concat!(
            "SELECT count(*) AS objects, coalesce(sum(",
            $crate::storage::durable::count::summand!("revision"),
            "), 0) AS revisions, coalesce(sum(",
            $crate::storage::durable::count::square!("revision"),
            "), 0) AS squares FROM (",
            $($objects),*,
            ") AS object"
        )
    };
}

/// A query of what the sums of a resource's `rows` lack of its count. Format 2 counts only objects.
macro_rules! shortfall_of {
    ($resource:literal, $counts:expr, $rows:expr) => {
        concat!(
            "SELECT CAST(coalesce(counts.objects, 0) - found.objects AS bigint),
                CAST(CASE WHEN counts.resource IS NULL THEN -found.revisions ELSE coalesce(counts.revisions - found.revisions, 0) END AS bigint),
                CAST(CASE WHEN counts.resource IS NULL THEN -found.squares ELSE coalesce(counts.squares - found.squares, 0) END AS bigint)
            FROM (",
            $rows,
            ") AS found LEFT JOIN ",
            $counts,
            " ON counts.resource = ",
            $resource
        )
    };
}

/// A query of each `resource` that has rows in this table, and then a NULL. It goes from one resource to the next.
macro_rules! resources_in {
    ($changes:literal) => {
        concat!(
            "WITH RECURSIVE next (resource) AS (
                SELECT min(resource) FROM ",
            $changes,
            " UNION ALL SELECT (SELECT min(resource) FROM ",
            $changes,
            " WHERE resource > next.resource) FROM next WHERE resource IS NOT NULL
            ) SELECT resource FROM next"
        )
    };
}
pub(in crate::storage) use {prime, resources_in, shortfall_of, square, summand, sums_of};

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_lost_object_is_told_from_one_beside_a_lost_change() {
        let mut random = fastrand::Rng::with_seed(25);
        for _ in 0..10_000 {
            let start = random.u64(2..1 << 60);
            let mut revisions = Vec::from_iter(start..start + 20);
            random.shuffle(&mut revisions);
            let [gone, new, old, deleted] = [0, 1, 2, 3].map(|n| Sums::of(revisions[n]));
            assert!(gone.is_one_object());

            let mut shortfall = gone;
            shortfall += new;
            shortfall += -old;
            assert!(!shortfall.is_one_object());
            shortfall += -deleted;
            assert!(!shortfall.is_zero());
        }
    }
}
