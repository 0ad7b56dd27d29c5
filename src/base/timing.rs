//! A request's deadline, and how much of its time counts towards the service level indicator (SLI).
//!
//! A timer cannot interrupt code that never waits, so long computing checks the deadline itself. The functions here
//! act on the request that is being polled. Outside a request they do nothing.

use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::time::Instant;

use super::{
    blocking,
    error::{Error, Result},
};

tokio::task_local! {
    static CURRENT: Timing;
}

/// The clock of one request. Clones share it.
#[derive(Clone)]
pub(crate) struct Timing(Arc<Shared>);

struct Shared {
    began: Instant,
    /// A watch has none.
    deadline: Option<Instant>,
    has_begun_write: AtomicBool,
    micros_outside_sli: AtomicU64,
}

impl Timing {
    pub(crate) fn new(deadline: Option<Instant>) -> Self {
        Self(Arc::new(Shared {
            began: Instant::now(),
            deadline,
            has_begun_write: false.into(),
            micros_outside_sli: 0.into(),
        }))
    }

    /// That of the request that is being polled, for a task that does a part of it. Outside one it has no deadline.
    pub(crate) fn current() -> Self {
        CURRENT
            .try_with(Self::clone)
            .unwrap_or_else(|_| Self::new(None))
    }

    /// Awaits `serving` as this request.
    pub(crate) async fn run<T>(
        self,
        serving: Pin<&mut impl Future<Output = Result<T>>>,
    ) -> Result<T> {
        let result = CURRENT
            .scope(self.clone(), blocking::in_steps(serving))
            .await;
        // A policy that the deadline cut short may have been ignored, so a late result cannot be trusted.
        self.check_deadline().and(result)
    }

    /// Calls `step` as a part of this request.
    pub(crate) fn scope<T>(&self, step: impl FnOnce() -> T) -> T {
        CURRENT.sync_scope(self.clone(), step)
    }

    /// How long the request has spent in [`outside_sli`].
    pub(crate) fn time_outside_sli(&self) -> Duration {
        Duration::from_micros(self.0.micros_outside_sli.load(Relaxed))
    }

    fn check_deadline(&self) -> Result<()> {
        let is_late = self
            .0
            .deadline
            .is_some_and(|deadline| deadline <= Instant::now());
        if is_late && !self.0.has_begun_write.load(Relaxed) {
            Err(timed_out())
        } else {
            Ok(())
        }
    }
}

pub(crate) fn is_in_request() -> bool {
    CURRENT.try_with(|_| ()).is_ok()
}

/// `None` if there is no deadline.
fn time_left() -> Option<Duration> {
    let deadline = CURRENT.try_with(|timing| timing.0.deadline).ok()??;
    Some(deadline.saturating_duration_since(Instant::now()))
}

/// Awaits `waiting` for three quarters of the time that is left. Giving up early allows a 429, which tells the client
/// that nothing was done. A timeout would not.
pub(crate) async fn or_try_later<T>(waiting: impl Future<Output = T>, message: &str) -> Result<T> {
    let Some(time_left) = time_left() else {
        return Ok(waiting.await);
    };
    let waited = outside_sli(tokio::time::timeout(time_left * 3 / 4, waiting)).await;
    waited.map_err(|_| Error::too_many_requests(message))
}

/// Whether three quarters of the request's time have passed.
pub(crate) fn is_running_late() -> bool {
    let is_late = |Timing(shared): &Timing| {
        let allowed = shared.deadline.map(|deadline| deadline - shared.began);
        allowed.is_some_and(|allowed| shared.began.elapsed() > allowed * 3 / 4)
    };
    CURRENT.try_with(is_late).unwrap_or(false)
}

pub(crate) fn check_deadline() -> Result<()> {
    CURRENT.try_with(Timing::check_deadline).unwrap_or(Ok(()))
}

pub(crate) fn has_begun_write() -> bool {
    (CURRENT.try_with(|timing| timing.0.has_begun_write.load(Relaxed))).unwrap_or(false)
}

/// Checks the deadline for the last time, before a Store or a handler is called. Their code is not interrupted.
pub(crate) fn begin_write() -> Result<()> {
    check_deadline()?;
    let _ = CURRENT.try_with(|timing| timing.0.has_begun_write.store(true, Relaxed));
    Ok(())
}

/// Awaits something that says nothing of this server's health, such as a webhook. Kubernetes leaves those waits out too:
/// <https://github.com/kubernetes/community/blob/master/sig-scalability/slos/api_call_latency.md>.
pub(crate) async fn outside_sli<T>(waiting: impl Future<Output = T>) -> T {
    let began = Instant::now();
    let output = waiting.await;
    let micros = began.elapsed().as_micros() as u64;
    let _ = CURRENT.try_with(|timing| timing.0.micros_outside_sli.fetch_add(micros, Relaxed));
    output
}

pub(crate) fn timed_out() -> Error {
    Error::timeout("Timeout: request did not complete within the allotted timeout")
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use super::*;

    #[tokio::test]
    async fn a_request_that_ignores_its_deadline_can_neither_write_nor_succeed() {
        let serving = pin!(async {
            assert!(begin_write().is_err());
            Ok(())
        });
        assert_eq!(
            Timing::new(Some(Instant::now()))
                .run(serving)
                .await
                .unwrap_err()
                .code(),
            504
        );
    }
}
