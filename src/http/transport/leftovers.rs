//! The bytes that hyper keeps after their request has ended, until the client takes them.
//!
//! They have no task left to end, as `stalls.rs` would. Only closing their connection frees them.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::either::Either;

use super::stalls::PATIENCE;
use crate::{
    base::{
        budget::{self, Held},
        unsent::{self, Charge, Unsent},
    },
    http::pipeline::record::Record,
};

/// What hyper keeps beside a reply's body.
const STREAM_BYTES: usize = 4 << 10;
/// `--request-timeout` may be shorter than a client that is reading takes to get a reply's end.
const MIN_PERIOD: Duration = Duration::from_secs(2);

/// Those of one connection.
#[derive(Default)]
pub(crate) struct Leftovers {
    usual: Periods,
    of_routes: Periods,
}

/// This period and the one before. All that were left in the same period share its `Arc`, which counts them.
#[derive(Default)]
struct Periods(Mutex<[Arc<()>; 2]>);

/// Counts what one reply has left, until it is dropped.
pub(crate) struct Leftover {
    _memory: Either<Held, Charge>,
    _period: Arc<()>,
}

impl Leftover {
    pub(crate) fn new(bytes: usize, record: &Record, replies: &Arc<Unsent>) -> Self {
        let memory = if bytes < unsent::MIN_BYTES {
            Either::Left(budget::of_process().hold(STREAM_BYTES + bytes))
        } else {
            Either::Right(replies.charge(record.user_name(), STREAM_BYTES + bytes))
        };
        let periods = match record.patient_until {
            Some(_) => &record.connection.leftovers.of_routes,
            None => &record.connection.leftovers.usual,
        };
        Self {
            _memory: memory,
            _period: periods.0.lock()[0].clone(),
        }
    }
}

impl Leftovers {
    pub(super) fn is_empty(&self) -> bool {
        self.usual.is_empty() && self.of_routes.is_empty()
    }

    /// Returns once the client has left one of them for too long.
    pub(super) async fn overdue(&self, request_timeout: Duration) {
        tokio::select! {
            () = self.usual.overdue(request_timeout.max(MIN_PERIOD)) => {}
            () = self.of_routes.overdue(request_timeout.max(PATIENCE)) => {}
        }
    }
}

impl Periods {
    fn is_empty(&self) -> bool {
        self.0.lock().iter().all(|it| Arc::strong_count(it) == 1)
    }

    /// Returns once a leftover has lasted through a whole period.
    async fn overdue(&self, period: Duration) {
        loop {
            self.0.lock().swap(0, 1);
            sleep(period).await;
            if Arc::strong_count(&self.0.lock()[1]) > 1 {
                return;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures::poll;

    use super::*;

    #[tokio::test]
    async fn only_a_leftover_that_lasts_a_whole_period_is_overdue() {
        let (periods, period) = (Periods::default(), Duration::from_millis(20));
        let leave = || periods.0.lock()[0].clone();
        let mut overdue = pin!(periods.overdue(period));
        assert!(poll!(&mut overdue).is_pending() && periods.is_empty());

        // There is always one, but each is taken in the period after its own.
        let mut _unread = leave();
        for _ in 0..3 {
            sleep(2 * period).await;
            assert!(poll!(&mut overdue).is_pending() && !periods.is_empty());
            _unread = leave();
        }
        let ended = tokio::time::timeout(Duration::from_secs(10), overdue).await;
        assert!(ended.is_ok());
    }
}
