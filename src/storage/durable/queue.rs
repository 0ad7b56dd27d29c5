//! Writes on their way to a database, gathered so that they share a commit.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use tokio::sync::{Notify, mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::failure::CLOSED;
use crate::{
    base::{
        error::{Error, Result},
        object::Encoded,
    },
    storage::change::Write,
};

/// Past this many writes in the queue, the next waits for room.
const CAPACITY: usize = 1024;
const MAX_BATCH_WRITES: usize = 256;
const MAX_BATCH_BYTES: usize = 4 << 20;
/// The longest that a write waits for others to share its commit. Timers round it up to the next millisecond.
const LINGER: Duration = Duration::from_millis(1);

type Reply = oneshot::Sender<Result<Encoded>>;

/// A write, or `None` to say that there will be no more.
type Message = Option<(Write, Reply)>;

#[derive(Default)]
struct Signals {
    /// While the inbox lingers, the length of queue that it waits for. Otherwise zero.
    awaited: AtomicUsize,
    filled: Notify,
    finished: CancellationToken,
}

pub(super) fn channel() -> (Queue, Inbox) {
    let (sender, receiver) = mpsc::channel(CAPACITY);
    let signals = Arc::new(Signals::default());
    (
        Queue {
            sender,
            signals: signals.clone(),
        },
        Inbox { receiver, signals },
    )
}

pub(super) struct Queue {
    sender: mpsc::Sender<Message>,
    signals: Arc<Signals>,
}

impl Queue {
    /// Waits for the outcome.
    pub(super) async fn submit(&self, write: Write) -> Result<Encoded> {
        let (reply, answer) = oneshot::channel();
        self.sender
            .send(Some((write, reply)))
            .await
            .map_err(|_| Error::unavailable(CLOSED))?;
        let queued = CAPACITY - self.sender.capacity();
        if (1..=queued).contains(&self.signals.awaited.load(SeqCst)) {
            self.signals.filled.notify_waiters();
        }
        answer.await.map_err(|_| Error::unavailable(CLOSED))?
    }

    pub(super) fn health(&self) -> Result<(), String> {
        if self.sender.is_closed() {
            Err(CLOSED.into())
        } else {
            Ok(())
        }
    }

    /// Waits until the writes already queued are done and the [`Inbox`] is dropped.
    pub(super) async fn close(&self) {
        // It fails only if the queue is closed already.
        let _ = self.sender.send(None).await;
        self.signals.finished.cancelled().await;
    }
}

pub(super) struct Inbox {
    receiver: mpsc::Receiver<Message>,
    signals: Arc<Signals>,
}

impl Inbox {
    /// The next writes, without those whose callers have given up. `None` once the queue is closed and empty.
    pub(super) async fn next(&mut self) -> Option<Batch> {
        let mut batch = Batch::default();
        let mut bytes = 0;
        let mut next = Some(self.receiver.recv().await?);
        while let Some(message) = next {
            match message {
                Some((_, reply)) if reply.is_closed() => {}
                Some((write, reply)) => {
                    bytes += write.object.json().len();
                    batch.writes.push(write);
                    batch.replies.push(reply);
                }
                None => self.receiver.close(),
            }
            let is_full = batch.writes.len() >= MAX_BATCH_WRITES || bytes >= MAX_BATCH_BYTES;
            next = if is_full {
                None
            } else {
                self.receiver.try_recv().ok()
            };
        }
        Some(batch)
    }

    pub(super) fn queued(&self) -> usize {
        self.receiver.len()
    }

    /// A commit costs far more than a row, and writers that were just answered tend to write again.
    /// So wait a moment for as many as there were. A lone writer never waits.
    pub(super) async fn linger(&mut self, writers: usize) {
        let writers = writers.min(MAX_BATCH_WRITES);
        if writers <= 1 {
            return;
        }
        let filled = self.signals.filled.notified();
        self.signals.awaited.store(writers, SeqCst);
        if self.receiver.len() < writers {
            let _ = tokio::time::timeout(LINGER, filled).await;
        }
        self.signals.awaited.store(0, SeqCst);
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        self.signals.finished.cancel();
    }
}

#[derive(Default)]
pub(super) struct Batch {
    pub writes: Vec<Write>,
    replies: Vec<Reply>,
}

impl Batch {
    pub(super) fn answer(self, outcomes: Vec<Result<Encoded>>) {
        for (reply, outcome) in self.replies.into_iter().zip(outcomes) {
            // A caller that has gone needs no answer.
            let _ = reply.send(outcome);
        }
    }
}
