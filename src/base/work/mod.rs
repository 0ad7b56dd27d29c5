//! Keeps what one request costs from falling on the others.
//!
//! | Cost | Bound | Where |
//! |---|---|---|
//! | Memory | Large bodies and large writes wait for room | `memory.rs` |
//! | Memory | Copies of a whole collection are made in turn | `turns.rs` |
//! | A thread that serves connections | Long computing is done aside, on another thread | `pacer.rs` |
//! | Time | Work stops at its deadline, even if it never waits | here |
//!
//! The functions act on the request that is being polled. Outside a request they neither wait nor refuse.

mod memory;
mod pacer;
#[cfg(test)]
mod tests;
mod turns;

use std::{
    hash::BuildHasher,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use foldhash::{HashMap, fast::RandomState};
pub(crate) use memory::{Room, room_for_body, room_for_trees, tree_bytes};
pub(crate) use pacer::{Pacer, aside_if_large, aside_once_slow, begin_aside, step_aside};
use parking_lot::Mutex;
use tokio::{sync::Semaphore, time::Instant};
pub(crate) use turns::in_turn;

use self::{memory::Pools, pacer::Lanes, turns::Turns};
use crate::base::error::{Error, Result};

/// Accounts with no request in progress are forgotten once there are this many more.
const MAX_IDLE_ACCOUNTS: usize = 1024;

tokio::task_local! {
    static CURRENT: Arc<Work>;
}

/// What all the requests of one server share.
pub(crate) struct Workload {
    memory: Arc<Pools>,
    memory_bytes: usize,
    turns: Arc<Turns>,
    hasher: RandomState,
    accounts: Mutex<Accounts>,
}

#[derive(Default)]
struct Accounts {
    /// By the hash of the user's name, which may be long.
    by_user: HashMap<u64, Arc<Account>>,
    busy_at_last_sweep: usize,
}

/// What one user's requests share. They queue here first, so that other users do not queue behind them.
struct Account {
    own_memory: Pools,
    server_memory: Arc<Pools>,
    own_turns: Arc<Semaphore>,
    server_turns: Arc<Turns>,
    lanes: Lanes,
}

/// One request in progress.
pub(crate) struct Work {
    account: Arc<Account>,
    /// A watch has none.
    deadline: Option<Instant>,
    /// A Store has been told to write, and its code is not to be interrupted.
    is_committed: AtomicBool,
    /// Some step gave up because of the deadline.
    was_interrupted: AtomicBool,
    /// How many rooms it holds for parsed objects.
    large_objects: AtomicUsize,
    excused_micros: AtomicU64,
}

impl Workload {
    /// One user gets half of `memory_bytes`.
    pub(crate) fn new(memory_bytes: usize) -> Self {
        Self {
            memory: Arc::new(Pools::new(memory_bytes)),
            memory_bytes,
            turns: Arc::new(Turns::new()),
            hasher: RandomState::default(),
            accounts: Mutex::default(),
        }
    }

    pub(crate) fn begin(&self, user: &str, deadline: Option<Instant>) -> Arc<Work> {
        Arc::new(Work {
            account: self.account(user),
            deadline,
            is_committed: false.into(),
            was_interrupted: false.into(),
            large_objects: 0.into(),
            excused_micros: 0.into(),
        })
    }

    fn account(&self, user: &str) -> Arc<Account> {
        let key = self.hasher.hash_one(user);
        let mut accounts = self.accounts.lock();
        if accounts.by_user.len() > accounts.busy_at_last_sweep + MAX_IDLE_ACCOUNTS {
            accounts.by_user.retain(|_, account| Arc::strong_count(account) > 1);
            accounts.busy_at_last_sweep = accounts.by_user.len();
        }
        let open = || Account {
            own_memory: Pools::new(self.memory_bytes / 2),
            server_memory: self.memory.clone(),
            own_turns: turns::permits(),
            server_turns: self.turns.clone(),
            lanes: Lanes::new(),
        };
        accounts.by_user.entry(key).or_insert_with(|| Arc::new(open())).clone()
    }
}

impl Work {
    /// How long it has spent in [`excused`].
    pub(crate) fn excused_time(&self) -> Duration {
        Duration::from_micros(self.excused_micros.load(Relaxed))
    }

    fn check_deadline(&self) -> Result<()> {
        if !self.is_committed.load(Relaxed) && self.deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            self.was_interrupted.store(true, Relaxed);
            return Err(timed_out());
        }
        Ok(())
    }
}

/// Runs `serving` as the request `work`. Whatever an interrupted step made of its failure, the result is a timeout.
pub(crate) async fn run<T>(
    work: Option<Arc<Work>>,
    mut serving: Pin<&mut impl Future<Output = Result<T>>>,
) -> Result<T> {
    let Some(work) = work else { return serving.await };
    let mut pacer = Pacer::new(work.clone());
    let result = std::future::poll_fn(|cx| pacer.poll(cx, |cx| serving.as_mut().poll(cx))).await;
    if work.was_interrupted.load(Relaxed) { Err(timed_out()) } else { result }
}

/// For long computing, which no timer can interrupt.
pub(crate) fn check_deadline() -> Result<()> {
    CURRENT.try_with(|work| work.check_deadline()).unwrap_or(Ok(()))
}

/// Comes before every write to a Store. A policy that was interrupted may have been ignored, so this refuses then too.
pub(crate) fn commit() -> Result<()> {
    check_deadline()?;
    let _ = CURRENT.try_with(|work| work.is_committed.store(true, Relaxed));
    Ok(())
}

/// For a wait that says nothing of this server's health, and so is left out of its service level indicator.
pub(crate) async fn excused<T>(waiting: impl Future<Output = T>) -> T {
    let began = Instant::now();
    let outcome = waiting.await;
    let _ = CURRENT.try_with(|work| work.excused_micros.fetch_add(began.elapsed().as_micros() as u64, Relaxed));
    outcome
}

pub(crate) fn timed_out() -> Error {
    Error::timeout("Timeout: request did not complete within the allotted timeout")
}
