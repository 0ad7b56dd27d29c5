//! The bytes that hyper keeps after their request has ended, until the client takes them.
//!
//! They have no task left to end, as `stalls.rs` would. Only closing their connection frees them.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::either::Either;

use crate::{
    base::{
        budget::{self, Held},
        unsent::{self, Charge, Unsent},
    },
    http::pipeline::record::Record,
};

/// What hyper keeps beside a reply's body.
const STREAM_BYTES: usize = 4 << 10;

/// Those of one connection. All that were left in the same period share one `Arc`, which counts them.
#[derive(Default)]
pub(crate) struct Leftovers(Mutex<Arc<()>>);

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
        Self {
            _memory: memory,
            _period: record.connection.leftovers.0.lock().clone(),
        }
    }
}

impl Leftovers {
    /// Returns once one of them has lasted through a whole period.
    pub(super) async fn overdue(&self, period: Duration) {
        loop {
            let earlier = std::mem::take(&mut *self.0.lock());
            sleep(period).await;
            if Arc::strong_count(&earlier) > 1 {
                return;
            }
        }
    }
}
