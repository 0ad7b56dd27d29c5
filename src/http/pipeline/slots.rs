//! How many requests of one kind may be in progress, with some left for the users who have few.

use std::{hash::BuildHasher, sync::Arc};

use foldhash::{HashMap, fast::RandomState};
use parking_lot::Mutex;

use crate::base::error::{Error, Result};

/// One user may hold up to 75% of the slots that other users are not using: three for each that stays free.
const SHARE: usize = 3;

pub(super) struct Slots {
    limit: usize,
    hasher: RandomState,
    taken: Mutex<Taken>,
}

#[derive(Default)]
struct Taken {
    total: usize,
    /// By the hash of the user's name, which may be long.
    by_user: HashMap<u64, usize>,
}

/// Frees its slots when it is dropped.
pub(crate) struct Slot {
    slots: Arc<Slots>,
    user: u64,
    count: usize,
}

impl Slots {
    /// 0 is no limit.
    pub(super) fn new(limit: u32) -> Arc<Self> {
        let limit = if limit == 0 {
            usize::MAX
        } else {
            limit as usize
        };
        Arc::new(Self {
            limit,
            hasher: RandomState::default(),
            taken: Mutex::default(),
        })
    }

    /// With `may_take_all`, the user is held to the limit but not to a share.
    pub(super) fn take(
        self: &Arc<Self>,
        user: &str,
        wanted: usize,
        may_take_all: bool,
    ) -> Result<Slot> {
        // However heavy a request is, it fits in an empty server.
        let count = wanted.min(self.limit / 2).max(1);
        let user = self.hasher.hash_one(user);
        let mut taken = self.taken.lock();
        let Some(left) = (self.limit - taken.total).checked_sub(count) else {
            return Err(Error::too_many_requests(
                "Too many requests, please try again later.",
            ));
        };
        let held = taken.by_user.get(&user).copied().unwrap_or(0);
        if held > 0 && held + count > left.saturating_mul(SHARE) && !may_take_all {
            return Err(Error::too_many_requests(
                "Too many requests from this user, please try again later.",
            ));
        }
        taken.total += count;
        taken.by_user.insert(user, held + count);
        Ok(Slot {
            slots: self.clone(),
            user,
            count,
        })
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut taken = self.slots.taken.lock();
        taken.total -= self.count;
        if let Some(held) = taken
            .by_user
            .remove(&self.user)
            .filter(|held| *held > self.count)
        {
            taken.by_user.insert(self.user, held - self.count);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_greedy_user_leaves_room_for_the_next() {
        let slots = Slots::new(200);
        let grab =
            |user| std::iter::from_fn(|| slots.take(user, 1, false).ok()).collect::<Vec<_>>();
        let held = ["a", "b", "c", "d", "e", "f"].map(grab);
        assert_eq!(held.each_ref().map(Vec::len), [150, 37, 9, 3, 1, 0]);
        drop(held);
        assert!(slots.taken.lock().by_user.is_empty());

        let _heavy = slots.take("a", 1000, false).unwrap();
        assert_eq!(grab("a").len(), 50);
    }
}
