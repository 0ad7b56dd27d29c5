//! A resource's count, which is a second record of what its rows should be.
//!
//! Each object adds its revision and a digest of its key to one sum, and the square of that to another. Both summands
//! are taken modulo a prime, so that no sum overflows. What the rows lack of those sums tells one lost object from any
//! other loss, and from a row whose key is damaged.
//!
//! PostgreSQL works out the same in SQL, in `postgres/counts.rs`.

use std::ops::{AddAssign, Neg};

use crate::base::object::lasting_hash;

const PRIME: i64 = i32::MAX as i64;

/// A count, what changes add to one, or what a resource's rows lack of theirs.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(in crate::storage) struct Sums {
    pub objects: i64,
    pub revisions: i64,
    pub squares: i64,
}

impl Sums {
    /// Of one object.
    pub(in crate::storage) fn of(key: &str, revision: u64) -> Self {
        Self::of_summand((revision + (lasting_hash(&[key]) >> 32)) as i64 % PRIME)
    }

    fn of_summand(summand: i64) -> Self {
        Self {
            objects: 1,
            revisions: summand,
            squares: summand * summand % PRIME,
        }
    }

    /// What these sums of a resource's rows lack of the columns of its count. If it has no count, those are all NULL.
    /// Format 2 counts only objects.
    pub(in crate::storage) fn shortfall_from(self, count: [Option<i64>; 3]) -> Self {
        let mut shortfall = match count {
            [Some(objects), revisions, squares] => Self {
                objects,
                revisions: revisions.unwrap_or(self.revisions),
                squares: squares.unwrap_or(self.squares),
            },
            [None, ..] => Self::default(),
        };
        shortfall += -self;
        shortfall
    }

    pub(super) fn is_zero(self) -> bool {
        self == Self::default()
    }

    pub(super) fn is_one_object(self) -> bool {
        (0..PRIME).contains(&self.revisions) && self == Self::of_summand(self.revisions)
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
pub(in crate::storage) use resources_in;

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
            let [gone, new, old, deleted] = [("a", 0), ("b", 1), ("b", 2), ("c", 3)]
                .map(|(key, n)| Sums::of(key, revisions[n]));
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
