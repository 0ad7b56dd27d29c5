//! The parts of the [budget](super::budget) that requests wait for, and that no user may take alone.

use std::sync::{Arc, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{
    budget::{self, Held, Pauses, Use},
    error::{Error, Result},
    timing,
    unsent::Unsent,
};

pub(crate) const TRY_LATER: &str = "Too many large requests, please try again later.";

/// A write reserves for its body and then for the objects that it parses. Those are apart, so that bodies cannot take it all.
#[derive(Clone)]
pub(crate) struct RequestMemory {
    pub bodies: Arc<Allowance>,
    objects: Arc<Allowance>,
    pub replies: Arc<Unsent>,
    pub queries: Arc<QueryMemory>,
}

pub(crate) struct QueryMemory {
    /// For what a query keeps as it passes over the objects.
    pub passes: Allowance,
    /// For the answers of the queries that are watched.
    pub windows: Allowance,
}

impl RequestMemory {
    /// Takes `--max-mutating-memory-inflight`.
    pub(crate) fn new(bytes: usize) -> Self {
        Self {
            bodies: Arc::new(Allowance::new(bytes / 8)),
            objects: Arc::new(Allowance::new(bytes / 8 * 7)),
            replies: Arc::default(),
            queries: Arc::new(QueryMemory {
                passes: Allowance::new(64 << 20),
                windows: Allowance::new(64 << 20),
            }),
        }
    }

    /// What others need is not held while this user's clients catch up on their replies.
    pub(crate) async fn reserve_to_parse(&self, user: &str, bytes: usize) -> Result<Reservation> {
        loop {
            timing::or_try_later(self.replies.poll_for_room(user), TRY_LATER).await?;
            let reserved = self.objects.reserve(user, bytes).await?;
            if self.replies.has_room(user) {
                return Ok(reserved);
            }
        }
    }
}

/// Memory of which one user may hold half. Each permit stands for a KiB.
pub(crate) struct Allowance {
    free: Arc<Semaphore>,
    kib_for_one_user: u32,
    free_by_user: Mutex<HashMap<String, Weak<Semaphore>>>,
}

/// Memory that is set aside until this is dropped.
#[must_use]
pub(crate) struct Reservation {
    /// Dropped first, so that whoever gets the permits finds it free.
    held: Held,
    permits: [OwnedSemaphorePermit; 2],
}

impl Reservation {
    /// Gives back what has turned out not to be needed.
    pub(crate) fn shrink_to(&mut self, bytes: usize) {
        self.held.set(bytes.min(self.held.bytes()));
        for permit in &mut self.permits {
            drop(permit.split(permit.num_permits().saturating_sub(bytes.div_ceil(1024))));
        }
    }
}

impl Allowance {
    pub(crate) fn new(bytes: usize) -> Self {
        let kib_for_one_user = (bytes / 2 / 1024).clamp(1, 1 << 27);
        Self {
            free: Arc::new(Semaphore::new(2 * kib_for_one_user)),
            kib_for_one_user: kib_for_one_user as u32,
            free_by_user: Mutex::default(),
        }
    }

    /// Waits until `bytes` are free. What needs more than there is takes it all, and so runs alone.
    /// What needs over half does not wait for the budget.
    pub(crate) async fn reserve(&self, user: &str, bytes: usize) -> Result<Reservation> {
        let kib = bytes.div_ceil(1024).min(2 * self.kib_for_one_user as usize) as u32;
        let attempt = async || {
            // The user's own half comes first, so that other users do not queue behind one who has used it up.
            let of_user = self
                .free_for(user)
                .acquire_many_owned(kib.min(self.kib_for_one_user))
                .await
                .map_err(Error::internal)?;
            let of_server = self
                .free
                .clone()
                .acquire_many_owned(kib)
                .await
                .map_err(Error::internal)?;
            let held = budget::of_process().try_hold(Use::Work, bytes);
            let permits = [of_user, of_server];
            Ok::<_, Error>(held.map(|held| Reservation { held, permits }))
        };
        let reserving = async {
            let mut pauses = Pauses::new();
            loop {
                // Between attempts it holds nothing, so that those who need less can go first.
                match attempt().await? {
                    Some(reservation) => return Ok(reservation),
                    // Those that wait hold their bodies, which may be the very room that each of them lacks.
                    None if kib > self.kib_for_one_user => {
                        return Err(Error::too_many_requests(TRY_LATER));
                    }
                    None => pauses.next().await,
                }
            }
        };
        timing::or_try_later(reserving, TRY_LATER).await?
    }

    /// `None` unless `bytes` are free now. It is for an allowance that nobody waits for.
    pub(crate) fn try_reserve(&self, user: &str, bytes: usize) -> Option<Reservation> {
        let kib = bytes.div_ceil(1024).min(self.kib_for_one_user as usize / 2) as u32;
        let of_user = self.free_for(user).try_acquire_many_owned(kib).ok()?;
        let of_server = self.free.clone().try_acquire_many_owned(kib).ok()?;
        Some(Reservation {
            held: budget::of_process().try_hold(Use::Watch, bytes)?,
            permits: [of_user, of_server],
        })
    }

    fn free_for(&self, user: &str) -> Arc<Semaphore> {
        let mut by_user = self.free_by_user.lock();
        by_user.retain(|_, free| free.strong_count() > 0);
        by_user
            .get(user)
            .and_then(Weak::upgrade)
            .unwrap_or_else(|| {
                let free = Arc::new(Semaphore::new(self.kib_for_one_user as usize));
                by_user.insert(user.into(), Arc::downgrade(&free));
                free
            })
    }
}

#[cfg(test)]
mod tests {
    use std::{pin::pin, time::Duration};

    use futures::FutureExt;
    use tokio::time::Instant;

    use super::*;
    use crate::base::timing::Timing;

    const MIB: usize = 1024 * 1024;

    #[tokio::test]
    async fn a_user_gets_half_and_waits_for_more() {
        let allowance = Allowance::new(64 * MIB);
        let mut oversized = allowance.reserve("alice", 1000 * MIB).await.unwrap();
        assert!(allowance.reserve("bob", MIB).now_or_never().is_none());
        oversized.shrink_to(32 * MIB);
        let mut waiting = pin!(allowance.reserve("alice", MIB));
        assert!(waiting.as_mut().now_or_never().is_none());
        let _other_half = allowance.reserve("bob", 32 * MIB).await.unwrap();
        assert!(allowance.reserve("carol", MIB).now_or_never().is_none());
        drop(oversized);
        assert!(waiting.await.is_ok());
    }

    #[tokio::test]
    async fn a_wait_that_nears_the_deadline_gets_429() {
        let allowance = Allowance::new(2 * MIB);
        let _all = allowance.reserve("alice", MIB).await.unwrap();
        let waiting = pin!(async {
            let refusal = allowance.reserve("alice", MIB).await.err();
            assert_eq!(refusal.map(|error| error.code()), Some(429));
            Ok(())
        });
        let _ = Timing::new(Some(Instant::now() + Duration::from_millis(20)))
            .run(waiting)
            .await;
    }
}
