//! One budget for what requests and connections hold. Each kind of use also has a limit of its own, but those add up to more.
//!
//! The budget is the process's, as memory is. `docs/reference/limits.md` says what is outside it.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBuilder};

/// Waiting is rare, and a timer needs no list of who is to be woken.
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(1))
    .with_max_delay(Duration::from_millis(300))
    .with_jitter()
    .without_max_times();

static BUDGET: Budget = Budget::new();

pub(crate) fn of_process() -> &'static Budget {
    &BUDGET
}

pub(crate) struct Budget {
    /// 0 until a server sets it, and there is no limit until then.
    size: AtomicUsize,
    held: AtomicUsize,
}

/// Who is refused first. What lasts longest must leave the most, so that health checks and small requests get through.
#[derive(Clone, Copy)]
pub(crate) enum Use {
    /// A request as it arrives.
    Arrival,
    Connection,
    /// What a request reads or parses.
    Work,
    Watch,
}

/// A part of the budget, until it is dropped.
#[must_use]
pub(crate) struct Held {
    budget: &'static Budget,
    bytes: usize,
}

impl Budget {
    const fn new() -> Self {
        Self {
            size: AtomicUsize::new(0),
            held: AtomicUsize::new(0),
        }
    }

    /// Of several servers in one process, the largest budget counts.
    pub(crate) fn raise_to(&self, bytes: usize) {
        self.size.fetch_max(bytes, Relaxed);
    }

    fn size(&self) -> usize {
        match self.size.load(Relaxed) {
            0 => usize::MAX,
            size => size,
        }
    }

    fn ceiling(&self, kind: Use) -> usize {
        let size = self.size();
        match kind {
            Use::Arrival => size,
            Use::Connection => size - size / 80,
            Use::Work => size - size / 40,
            Use::Watch => size - size / 10,
        }
    }

    pub(crate) fn has_room(&self, kind: Use) -> bool {
        self.held.load(Relaxed) < self.ceiling(kind)
    }

    /// For what is in memory already, or cannot be refused.
    pub(crate) fn hold(&'static self, bytes: usize) -> Held {
        let mut held = Held {
            budget: self,
            bytes: 0,
        };
        held.set(bytes);
        held
    }

    /// No one use counts as more than five sixths. By default that is what a write of the heaviest object takes.
    pub(crate) fn try_hold(&'static self, kind: Use, bytes: usize) -> Option<Held> {
        let mut held = self.hold(0);
        held.try_grow_to(kind, bytes.min(self.size() / 6 * 5))
            .then_some(held)
    }
}

impl Held {
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether or not there is room.
    pub(crate) fn set(&mut self, bytes: usize) {
        let growth = bytes.wrapping_sub(std::mem::replace(&mut self.bytes, bytes));
        if growth != 0 {
            self.budget.held.fetch_add(growth, Relaxed);
        }
    }

    /// False if there is no room, and it is then as it was.
    #[must_use]
    pub(crate) fn try_grow_to(&mut self, kind: Use, bytes: usize) -> bool {
        if bytes <= self.bytes {
            return true;
        }
        let (growth, ceiling) = (bytes - self.bytes, self.budget.ceiling(kind));
        let grow = |held: usize| held.checked_add(growth).filter(|held| *held <= ceiling);
        let has_grown = (self.budget.held.fetch_update(Relaxed, Relaxed, grow)).is_ok();
        if has_grown {
            self.bytes = bytes;
        }
        has_grown
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.set(0);
    }
}

/// The growing pauses between attempts to get memory.
pub(crate) struct Pauses(backon::ExponentialBackoff);

impl Pauses {
    pub(crate) fn new() -> Self {
        Self(PAUSES.build())
    }

    pub(crate) async fn next(&mut self) {
        Box::pin(tokio::time::sleep(self.0.next().unwrap_or_default())).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_lasts_longest_is_refused_first() {
        static BUDGET: Budget = Budget::new();
        BUDGET.raise_to(1200);
        let mut heavy = BUDGET.try_hold(Use::Work, usize::MAX).unwrap();
        assert_eq!(heavy.bytes(), 1000);
        assert!(heavy.try_grow_to(Use::Work, 1170) && !heavy.try_grow_to(Use::Work, 1171));
        assert!(!BUDGET.has_room(Use::Watch));
        let last = BUDGET.try_hold(Use::Arrival, 30).unwrap();
        assert!(BUDGET.try_hold(Use::Arrival, 1).is_none());
        drop((heavy, last));
        assert_eq!(BUDGET.held.load(Relaxed), 0);
    }
}
