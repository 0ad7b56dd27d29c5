//! The bounded queue in front of the log or the webhook.

use std::{
    num::NonZeroU32,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::sync::{mpsc, oneshot};

use super::options::Mode;
use crate::base::{
    counters::AUDIT_ERRORS,
    room::{Claim, Room},
};

const QUEUE_BYTES: usize = 32 << 20;
/// How long a request waits for one event. After that, none waits until the sink has moved again.
const PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Sink {
    pub mode: Mode,
    /// A larger event loses its bodies.
    pub max_event_bytes: usize,
    queue: mpsc::Sender<Queued>,
    room: Arc<Room>,
    state: Arc<State>,
}

struct State {
    plugin: &'static str,
    is_stalled: AtomicBool,
    is_failing: AtomicBool,
}

pub(super) struct Queued {
    /// One line, without its end. It is empty if this only asks to hear that the earlier ones are written.
    pub json: Arc<str>,
    written: Option<oneshot::Sender<()>>,
    _claim: Claim,
}

/// The end of the queue that the writer has.
pub(super) struct Outlet {
    pub events: mpsc::Receiver<Queued>,
    state: Arc<State>,
}

/// Tells whether an event has been written.
pub(super) struct Receipt(oneshot::Receiver<()>);

impl Sink {
    pub(super) fn new(
        plugin: &'static str,
        mode: Mode,
        events: NonZeroU32,
        max_event_bytes: Option<usize>,
    ) -> (Self, Outlet) {
        AUDIT_ERRORS.add_many([plugin], 0);
        let (queue, events) = mpsc::channel(events.get() as usize);
        let state = Arc::new(State {
            plugin,
            is_stalled: false.into(),
            is_failing: false.into(),
        });
        let max_event_bytes = max_event_bytes.unwrap_or(QUEUE_BYTES / 2);
        let sink = Self {
            mode,
            max_event_bytes,
            queue,
            room: Room::new(|| QUEUE_BYTES),
            state: state.clone(),
        };
        (sink, Outlet { events, state })
    }

    /// If the queue is full, the event is dropped and counted.
    pub(super) fn send(&self, json: Arc<str>) -> Receipt {
        let ((written, receipt), mut claim) = (oneshot::channel(), self.room.claim_nothing());
        let (fits, written) = (
            claim.resize(json.len()),
            (self.mode != Mode::Batch).then_some(written),
        );
        if !fits
            || self
                .queue
                .try_send(Queued {
                    json,
                    written,
                    _claim: claim,
                })
                .is_err()
        {
            self.state.lose(1, "it does not keep up");
        }
        Receipt(receipt)
    }

    /// False if the event is not known to have been written.
    pub(super) async fn wait_for(&self, Receipt(receipt): Receipt) -> bool {
        if self.mode == Mode::Batch || self.state.is_stalled.load(Relaxed) {
            return false;
        }
        let outcome = tokio::time::timeout(PATIENCE, receipt).await;
        self.state.is_stalled.fetch_or(outcome.is_err(), Relaxed);
        matches!(outcome, Ok(Ok(())))
    }

    /// Waits until all that is queued has been written, or given up.
    pub(super) async fn flush(&self) {
        let (written, receipt) = oneshot::channel();
        let marker = Queued {
            json: "".into(),
            written: Some(written),
            _claim: self.room.claim_nothing(),
        };
        if self.queue.send(marker).await.is_ok() {
            let _ = receipt.await;
        }
    }
}

impl State {
    /// Only the first of a run of losses is logged.
    fn lose(&self, events: usize, why: &str) {
        AUDIT_ERRORS.add_many([self.plugin], events);
        if !self.is_failing.swap(true, Relaxed) {
            tracing::error!(plugin = self.plugin, "dropping audit events: {why}");
        }
    }
}

impl Queued {
    pub(super) fn is_awaited(&self) -> bool {
        self.written.is_some()
    }
}

impl Outlet {
    pub(super) fn finish(&self, batch: Vec<Queued>, outcome: Result<(), String>) {
        self.state.is_stalled.store(false, Relaxed);
        match outcome {
            Err(why) => self
                .state
                .lose(batch.iter().filter(|it| !it.json.is_empty()).count(), &why),
            Ok(()) => {
                self.state
                    .is_failing
                    .fetch_and(!self.events.is_empty(), Relaxed);
                // A request that has gone needs no answer.
                batch
                    .into_iter()
                    .filter_map(|it| it.written)
                    .for_each(|written| _ = written.send(()));
            }
        }
    }
}
