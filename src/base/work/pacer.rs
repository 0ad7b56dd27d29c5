//! Moves long computing aside: to a thread that serves no connections.
//!
//! Changing threads costs more than a small request does, so a poll is moved only for a reason:
//!
//! - the request holds a large object, or is about to parse one;
//! - its last poll was slow;
//! - its user is crowding the others out, with many slow polls.
//!
//! A runtime of one thread has nowhere to move to. There the same polls only take turns.

use std::{
    cell::Cell,
    pin::Pin,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
    time::{Duration, Instant},
};

use futures::{FutureExt, future::BoxFuture};
use tokio::{
    runtime::{Handle, RuntimeFlavor},
    sync::{AcquireError, OwnedSemaphorePermit, Semaphore},
};

use super::{CURRENT, Work};

const SLOW_POLL: Duration = Duration::from_millis(1);
/// Parsing this much JSON takes about as long as a slow poll.
const LARGE_TEXT_BYTES: usize = 64 * 1024;
/// How long a run of one user's slow polls may keep a thread from its connections.
const MAX_DEBT: Duration = Duration::from_millis(50);

/// How many of one user's polls run aside at once.
pub(super) static LANES: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 8)));

thread_local! {
    static IS_ASIDE: Cell<bool> = const { Cell::new(false) };
    /// When this thread began its present poll, plus the time that it has spent aside since.
    static BEGAN: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// One user's share of the threads.
pub(super) struct Lanes {
    free: Arc<Semaphore>,
    /// Polls that stepped aside halfway, when they could not wait for a lane.
    without_lane: AtomicUsize,
    opened: Instant,
    /// When the slow polls will have been paid for, in microseconds after `opened`. Each costs twice its length.
    repaid_at: AtomicU64,
}

impl Lanes {
    pub(super) fn new() -> Self {
        let free = Arc::new(Semaphore::new(*LANES));
        Self { free, without_lane: 0.into(), opened: Instant::now(), repaid_at: 0.into() }
    }

    fn is_crowded(&self, now: Instant) -> bool {
        let repaid_at = self.opened + Duration::from_micros(self.repaid_at.load(Relaxed));
        repaid_at > now + MAX_DEBT || self.without_lane.load(Relaxed) >= *LANES
    }

    fn charge(&self, began: Instant, took: Duration) {
        self.repaid_at.fetch_max(began.duration_since(self.opened).as_micros() as u64, Relaxed);
        self.repaid_at.fetch_add(2 * took.as_micros() as u64, Relaxed);
    }
}

/// Polls one request's future, or its response's body, on the right thread.
pub(crate) struct Pacer {
    work: Arc<Work>,
    was_slow: bool,
    awaited_lane: Option<BoxFuture<'static, Result<OwnedSemaphorePermit, AcquireError>>>,
}

impl Pacer {
    pub(crate) fn new(work: Arc<Work>) -> Self {
        Self { work, was_slow: false, awaited_lane: None }
    }

    pub(crate) fn poll<T>(&mut self, cx: &mut Context<'_>, poll: impl FnOnce(&mut Context<'_>) -> Poll<T>) -> Poll<T> {
        let lanes = &self.work.account.lanes;
        let now = Instant::now();
        let belongs_aside = self.was_slow
            || self.awaited_lane.is_some()
            || self.work.large_objects.load(Relaxed) > 0
            || lanes.is_crowded(now);
        if belongs_aside {
            let lane = self.awaited_lane.get_or_insert_with(|| lanes.free.clone().acquire_owned().boxed());
            let _lane = ready!(lane.poll_unpin(cx));
            self.awaited_lane = None;
            return aside(|| {
                let began = Instant::now();
                let polled = CURRENT.sync_scope(self.work.clone(), || poll(cx));
                self.was_slow = began.elapsed() > SLOW_POLL;
                polled
            });
        }
        BEGAN.set(Some(now));
        let polled = CURRENT.sync_scope(self.work.clone(), || poll(cx));
        let ended = Instant::now();
        if ended - now > SLOW_POLL {
            self.was_slow = true;
            lanes.charge(now, ended - BEGAN.get().unwrap_or(now));
        }
        polled
    }
}

/// For work that grows with a text of `bytes`.
pub(crate) fn aside_if_large<T>(bytes: usize, compute: impl FnOnce() -> T) -> T {
    if bytes < LARGE_TEXT_BYTES { compute() } else { step_aside(compute) }
}

/// For one of many steps whose cost cannot be foreseen.
pub(crate) fn aside_once_slow<T>(compute: impl FnOnce() -> T) -> T {
    if BEGAN.get().is_some_and(|began| began.elapsed() > SLOW_POLL) { step_aside(compute) } else { compute() }
}

/// Gives `serving` its first poll aside. It is for what is slow before the user is known, so all callers share its lanes.
pub(crate) async fn begin_aside<T>(mut serving: Pin<Box<impl Future<Output = T>>>) -> T {
    static SHARED_LANES: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(*LANES));
    let lane = SHARED_LANES.acquire().await;
    let first = std::future::poll_fn(|cx| Poll::Ready(aside(|| serving.as_mut().poll(cx)))).await;
    drop(lane);
    match first {
        Poll::Ready(served) => served,
        Poll::Pending => serving.await,
    }
}

/// Completes in a poll that runs aside. The request must have a reason to be moved.
pub(super) async fn until_aside() {
    std::future::poll_fn(|cx| {
        if IS_ASIDE.get() {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// For work that is known to be long.
pub(crate) fn step_aside<T>(compute: impl FnOnce() -> T) -> T {
    let Some(work) = CURRENT.try_get().ok().filter(|_| !IS_ASIDE.get()) else { return compute() };
    let without_lane = &work.account.lanes.without_lane;
    let left = Instant::now();
    without_lane.fetch_add(1, Relaxed);
    let _back = OnDrop(|| {
        without_lane.fetch_sub(1, Relaxed);
        BEGAN.set(BEGAN.get().map(|began| began + left.elapsed()));
    });
    aside(compute)
}

fn aside<T>(compute: impl FnOnce() -> T) -> T {
    let was_aside = IS_ASIDE.replace(true);
    let _back = OnDrop(|| IS_ASIDE.set(was_aside));
    match Handle::current().runtime_flavor() {
        // This thread carries on with `compute`, and another takes over its connections.
        RuntimeFlavor::MultiThread => tokio::task::block_in_place(compute),
        _ => compute(),
    }
}

/// Runs after a panic too, since the thread goes on to serve other requests.
struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}
