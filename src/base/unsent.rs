//! The bytes of replies that clients have yet to take. While a user has too many, their replies are made no further.
//!
//! A reply's size is known only once it is made, so it is charged afterwards, and room is awaited before the next.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;

use crate::base::{
    budget::{self, Held, Pauses, Use},
    timing,
};

/// Less than this is not worth counting: it is about what a stream costs anyway.
pub(crate) const MIN_BYTES: usize = 4 << 10;
/// While all of them are less, there is room whatever is left of the budget.
const FOR_ONE_USER: usize = 32 << 20;
/// Past this, there is room only for the users who have nothing unsent.
const FOR_ALL: usize = 64 << 20;
const AT_MOST: usize = 96 << 20;

#[derive(Default)]
pub(crate) struct Unsent {
    /// No user adds more than their share, so that one large reply does not stop everyone's.
    total: AtomicUsize,
    by_user: Mutex<HashMap<String, usize>>,
}

/// What one reply has unsent, until it is dropped.
pub(crate) struct Charge {
    unsent: Arc<Unsent>,
    user: String,
    held: Held,
}

impl Unsent {
    pub(crate) fn has_room(&self, user: &str) -> bool {
        let total = self.total.load(Relaxed);
        total < FOR_ONE_USER
            || budget::of_process().has_room(Use::Work)
                && match self.by_user.lock().get(user) {
                    Some(own) => *own < FOR_ONE_USER && total < FOR_ALL,
                    None => total < AT_MOST,
                }
    }

    pub(crate) async fn until_room(&self, user: &str) {
        timing::outside_sli(self.poll_for_room(user)).await
    }

    /// The same, for a caller that takes the wait out of the service level indicator itself.
    pub(super) async fn poll_for_room(&self, user: &str) {
        let mut pauses = Pauses::new();
        while !self.has_room(user) {
            pauses.next().await;
        }
    }

    pub(crate) fn charge(self: &Arc<Self>, user: &str, bytes: usize) -> Charge {
        let mut charge = Charge {
            unsent: self.clone(),
            user: user.into(),
            held: budget::of_process().hold(0),
        };
        charge.set(bytes);
        charge
    }
}

impl Charge {
    pub(crate) fn set(&mut self, bytes: usize) {
        let bytes = if bytes < MIN_BYTES { 0 } else { bytes };
        let before = self.held.bytes();
        if before == bytes {
            return;
        }
        self.held.set(bytes);
        let mut by_user = self.unsent.by_user.lock();
        let (user, own) = by_user
            .remove_entry(&self.user)
            .unwrap_or_else(|| (self.user.clone(), 0));
        let now = own + bytes - before;
        let growth = now.min(FOR_ONE_USER).wrapping_sub(own.min(FOR_ONE_USER));
        self.unsent.total.fetch_add(growth, Relaxed);
        by_user.extend((now > 0).then_some((user, now)));
    }

    /// Says that the client has taken what there was. Gives what to wait for, unless there is room for more.
    pub(crate) fn clear(&mut self) -> Option<impl Future<Output = ()> + use<>> {
        self.set(0);
        if self.unsent.has_room(&self.user) {
            return None;
        }
        let (unsent, user) = (self.unsent.clone(), self.user.clone());
        Some(async move { unsent.until_room(&user).await })
    }
}

/// The same bytes, which keep `guard` until the last of them has been sent or given up.
pub(crate) fn guarded(bytes: Bytes, guard: impl Send + 'static) -> Bytes {
    struct Guarded<G> {
        bytes: Bytes,
        _guard: G,
    }
    impl<G> AsRef<[u8]> for Guarded<G> {
        fn as_ref(&self) -> &[u8] {
            &self.bytes
        }
    }
    Bytes::from_owner(Guarded {
        bytes,
        _guard: guard,
    })
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn those_who_do_not_read_hold_up_only_themselves_until_all_is_taken() {
        let unsent = Arc::<Unsent>::default();
        let mut charges = vec![unsent.charge("alice", 2 * AT_MOST)];
        assert!(!unsent.has_room("alice") && unsent.has_room("bob"));
        charges.extend(["bob", "carol"].map(|user| unsent.charge(user, FOR_ONE_USER / 2)));
        assert!(!unsent.has_room("bob") && unsent.has_room("dave"));
        charges.push(unsent.charge("dave", FOR_ONE_USER));
        assert!(!unsent.has_room("erin"));
        drop(charges);
        assert!(unsent.has_room("alice") && unsent.by_user.lock().is_empty());
    }
}
