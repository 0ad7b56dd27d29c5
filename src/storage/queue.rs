//! Writes on their way to a database, gathered so that they share a commit.

use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::change::Write;
use crate::base::{
    error::{Error, Result},
    object::Encoded,
};

/// Past this many writes in the queue, the next waits for room.
const CAPACITY: usize = 1024;
const MAX_BATCH_WRITES: usize = 256;
const MAX_BATCH_BYTES: usize = 4 << 20;

pub(super) const CLOSED: &str = "the storage is closed";

type Reply = oneshot::Sender<Result<Encoded>>;

/// A write, or `None` to say that there will be no more.
pub(super) type Message = Option<(Write, Reply)>;

pub(super) fn channel() -> (Queue, Inbox) {
    let ((sender, receiver), finished) = (mpsc::channel(CAPACITY), CancellationToken::new());
    (Queue { sender, finished: finished.clone() }, Inbox { receiver, finished })
}

pub(super) struct Queue {
    sender: mpsc::Sender<Message>,
    finished: CancellationToken,
}

impl Queue {
    /// Waits for the outcome. `queued` is told how long the queue is with this write in it.
    pub(super) async fn submit(&self, write: Write, queued: impl FnOnce(usize)) -> Result<Encoded> {
        let (reply, outcome) = oneshot::channel();
        self.sender.send(Some((write, reply))).await.map_err(|_| Error::unavailable(CLOSED))?;
        queued(CAPACITY - self.sender.capacity());
        outcome.await.map_err(|_| Error::unavailable(CLOSED))?
    }

    pub(super) fn health(&self) -> Result<(), String> {
        if self.sender.is_closed() { Err(CLOSED.into()) } else { Ok(()) }
    }

    /// Waits until the writes already queued are done and the [`Inbox`] is dropped.
    pub(super) async fn close(&self) {
        // It fails only if the queue is closed already.
        let _ = self.sender.send(None).await;
        self.finished.cancelled().await;
    }
}

pub(super) struct Inbox {
    pub receiver: mpsc::Receiver<Message>,
    finished: CancellationToken,
}

impl Inbox {
    /// `first` and what is queued behind it, without the writes whose callers have given up.
    pub(super) fn batch(&mut self, first: Message) -> Batch {
        let (mut batch, mut bytes, mut next) = (Batch::default(), 0, Some(first));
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
            let full = batch.writes.len() >= MAX_BATCH_WRITES || bytes >= MAX_BATCH_BYTES;
            next = if full { None } else { self.receiver.try_recv().ok() };
        }
        batch
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        self.finished.cancel();
    }
}

#[derive(Default)]
pub(super) struct Batch {
    pub writes: Vec<Write>,
    replies: Vec<Reply>,
}

impl Batch {
    /// If the commit failed, so does every write: even a refusal may rest on a change that was not made.
    /// Tells whether any caller was still there.
    pub(super) fn answer(self, committed: Result<Vec<Result<Encoded>>>) -> bool {
        let outcomes = committed.unwrap_or_else(|error| vec![Err(error); self.replies.len()]);
        let mut heard = false;
        for (reply, outcome) in self.replies.into_iter().zip(outcomes) {
            heard |= reply.send(outcome).is_ok();
        }
        heard
    }
}

pub(super) fn disk_full() -> Error {
    Error::new(507, "InsufficientStorage", "the storage's disk is full, so nothing was written")
}
