//! Memory for what can be done without, so that nobody waits for it.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

pub(crate) struct Room {
    /// It can change.
    size: Box<dyn Fn() -> usize + Send + Sync>,
    claimed: AtomicUsize,
}

/// A part of a [`Room`], until it is dropped.
pub(crate) struct Claim {
    room: Arc<Room>,
    bytes: usize,
}

impl Room {
    pub(crate) fn new(size: impl Fn() -> usize + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self {
            size: Box::new(size),
            claimed: AtomicUsize::new(0),
        })
    }

    pub(crate) fn exists(&self) -> bool {
        (self.size)() > 0
    }

    pub(crate) fn claim_nothing(self: &Arc<Self>) -> Claim {
        Claim {
            room: self.clone(),
            bytes: 0,
        }
    }
}

impl Claim {
    /// False if the room is then too full, and something has to be dropped.
    #[must_use]
    pub(crate) fn resize(&mut self, bytes: usize) -> bool {
        let growth = bytes.wrapping_sub(std::mem::replace(&mut self.bytes, bytes));
        self.room
            .claimed
            .fetch_add(growth, SeqCst)
            .wrapping_add(growth)
            <= (self.room.size)()
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.room.claimed.fetch_sub(self.bytes, SeqCst);
    }
}
