//! The stream of changes that a [`Store`](crate::Store) returns from `watch`.
//!
//! For data of your own, a [`Feed`](crate::Feed) makes it for you. A [`channel`] is for passing on the events of
//! a source that can be watched already.
//!
//! ```
//! use kube_delegate::watch::{self, Event};
//!
//! # #[tokio::main] async fn main() {
//! # let (_, mut changes) = tokio::sync::mpsc::channel::<kube_delegate::Encoded>(1);
//! let (sender, watch) = watch::channel(16);
//! tokio::spawn(async move {
//!     while let Some(object) = changes.recv().await {
//!         // `send` fails once the client has gone.
//!         if sender.send(Event::Modified(object)).await.is_err() {
//!             break;
//!         }
//!     }
//! });
//! # drop(watch); }
//! ```

use std::{
    fmt,
    panic::AssertUnwindSafe,
    pin::Pin,
    sync::Arc,
    task::{self, Poll},
};

use futures::{
    Stream, StreamExt, TryStreamExt, future::ready, stream::BoxStream, task::AtomicWaker,
};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::base::{
    error::{Error, Result},
    object::Encoded,
};

/// One change. Its object carries the resourceVersion of that change.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event<T> {
    /// An object was created.
    Added(T),
    /// An object was updated.
    Modified(T),
    /// An object was updated, and the Store knows what it was before. The built-in storage reports
    /// every update in this way. Make one with [`Event::changed`].
    #[non_exhaustive]
    Changed {
        /// The object before the change.
        old: T,
        /// The object after it.
        new: T,
    },
    /// An object was deleted. This is its last state.
    Deleted(T),
    /// Every change up to this resourceVersion has been sent.
    Bookmark(String),
}

impl<T> Event<T> {
    /// An update from `old` to `new`.
    pub fn changed(old: T, new: T) -> Self {
        Self::Changed { old, new }
    }

    /// The object after the change; `None` for a bookmark.
    pub fn object(&self) -> Option<&T> {
        match self {
            Self::Added(object) | Self::Modified(object) | Self::Deleted(object) => Some(object),
            Self::Changed { new, .. } => Some(new),
            Self::Bookmark(_) => None,
        }
    }

    pub(crate) fn try_map<U>(self, mut convert: impl FnMut(T) -> Result<U>) -> Result<Event<U>> {
        Ok(match self {
            Self::Added(object) => Event::Added(convert(object)?),
            Self::Modified(object) => Event::Modified(convert(object)?),
            Self::Changed { old, new } => Event::Changed {
                old: convert(old)?,
                new: convert(new)?,
            },
            Self::Deleted(object) => Event::Deleted(convert(object)?),
            Self::Bookmark(version) => Event::Bookmark(version),
        })
    }
}

/// A stream of [`Event`]s. An error is sent to the client as an `ERROR` event, and ends the watch.
/// It is dropped when the client goes.
#[must_use]
pub struct Watch<T> {
    events: BoxStream<'static, Result<Event<T>>>,
    /// Every update is a `Changed`, so selectors need no memory of what matched before.
    pub(crate) knows_old: bool,
    /// Tells a version up to which no event is left to take, if there is one.
    pub(crate) progress: Option<Box<dyn Fn() -> Option<u64> + Send>>,
}

impl<T: Send + 'static> Watch<T> {
    /// Takes the events from any stream.
    pub fn from_stream(events: impl Stream<Item = Result<Event<T>>> + Send + 'static) -> Self {
        Self {
            events: events.boxed(),
            knows_old: false,
            progress: None,
        }
    }

    /// Keeps the events of the objects that `keep` accepts, and every bookmark. Use it for what
    /// never changes in an object's life, such as its owner.
    pub fn filter(self, mut keep: impl FnMut(&T) -> bool + Send + 'static) -> Self {
        let kept = move |event: &Result<Event<T>>| {
            ready(
                event
                    .as_ref()
                    .ok()
                    .and_then(Event::object)
                    .is_none_or(&mut keep),
            )
        };
        Self {
            events: self.events.filter(kept).boxed(),
            ..self
        }
    }

    /// Converts each object.
    pub fn map<U: Send + 'static>(
        self,
        mut convert: impl FnMut(T) -> U + Send + 'static,
    ) -> Watch<U> {
        self.try_map(move |object| Ok(convert(object)))
    }

    /// As [`map`](Self::map), for a conversion that can fail.
    pub fn try_map<U: Send + 'static>(
        self,
        mut convert: impl FnMut(T) -> Result<U> + Send + 'static,
    ) -> Watch<U> {
        Watch {
            events: self
                .events
                .map(move |event| event?.try_map(&mut convert))
                .boxed(),
            knows_old: self.knows_old,
            progress: self.progress,
        }
    }

    /// Ends the watch, as dropping it does. Closing again does nothing.
    pub fn close(&mut self) {
        (self.events, self.progress) = (futures::stream::empty().boxed(), None);
    }
}

impl Watch<Encoded> {
    /// As [`filter`](Self::filter), for a test whose answer an update can change.
    pub(crate) fn narrowed(self, keep: impl Fn(&Encoded) -> Result<bool> + Send + 'static) -> Self {
        Self {
            events: self
                .events
                .try_filter_map(move |event| ready(event.narrowed(&keep)))
                .boxed(),
            ..self
        }
    }
}

impl Event<Encoded> {
    fn narrowed(self, keep: impl Fn(&Encoded) -> Result<bool>) -> Result<Option<Self>> {
        let is_kept = self.object().map_or(Ok(true), &keep)?;
        let Self::Changed { old, new } = self else {
            return Ok(is_kept.then_some(self));
        };
        Ok(match (keep(&old)?, is_kept) {
            (true, true) => Some(Self::Changed { old, new }),
            (false, true) => Some(Self::Added(new)),
            // It leaves with its old content and the new version.
            (true, false) => Some(Self::Deleted(
                old.with_resource_version(new.resource_version().unwrap_or_default()),
            )),
            (false, false) => None,
        })
    }
}

impl<T> Stream for Watch<T> {
    type Item = Result<Event<T>>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Option<Self::Item>> {
        self.events.as_mut().poll_next(cx)
    }
}

impl<T> fmt::Debug for Watch<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch").finish_non_exhaustive()
    }
}

/// A channel that holds up to `capacity` events (at least one).
///
/// Either end can be closed or dropped at any time and any number of times; that wakes a blocked
/// sender. Events sent before the sender closed are still delivered.
pub fn channel<T: Send + 'static>(capacity: usize) -> (Sender<T>, Watch<T>) {
    let (queue, mut receiver) =
        mpsc::channel(capacity.clamp(1, tokio::sync::Semaphore::MAX_PERMITS));
    let sender = Sender {
        queue,
        closed: CancellationToken::new(),
        reader: Arc::default(),
    };
    let closed = sender.closed.clone();
    let reader = sender.reader.clone();
    let events = futures::stream::poll_fn(move |cx| {
        if let Poll::Ready(event) = receiver.poll_recv(cx) {
            return Poll::Ready(event);
        }
        reader.register(cx.waker());
        if closed.is_cancelled() {
            Poll::Ready(receiver.try_recv().ok())
        } else {
            Poll::Pending
        }
    });
    (sender, Watch::from_stream(events.fuse()))
}

/// The sending end of a [`channel`]. The watch ends when every clone is dropped, or one is closed.
pub struct Sender<T> {
    queue: mpsc::Sender<Result<Event<T>>>,
    closed: CancellationToken,
    /// To wait on `closed` instead would cost each event several locks.
    reader: Arc<AssertUnwindSafe<AtomicWaker>>,
}

/// The watch has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the watch is closed")]
#[non_exhaustive]
pub struct Closed;

impl<T> Sender<T> {
    /// Sends an event, waiting for room.
    pub async fn send(&self, event: Event<T>) -> Result<(), Closed> {
        self.deliver(Ok(event)).await
    }

    /// Sends an event without waiting. If there is no room the watch is closed, since it would
    /// otherwise miss this event; the client then resumes from the last one that it saw.
    pub fn try_send(&self, event: Event<T>) -> Result<(), Closed> {
        if self.closed.is_cancelled() || self.queue.try_send(Ok(event)).is_err() {
            self.close();
            return Err(Closed);
        }
        Ok(())
    }

    /// Ends the watch with an error, such as [`Error::expired`].
    pub async fn fail(&self, error: Error) {
        // With nobody listening, there is nobody to tell.
        let _ = self.deliver(Err(error)).await;
        self.close();
    }

    /// Ends the watch.
    pub fn close(&self) {
        self.closed.cancel();
        self.reader.wake();
    }

    /// Whether either end has closed.
    pub fn is_closed(&self) -> bool {
        self.closed.is_cancelled() || self.queue.is_closed()
    }

    /// Waits until either end closes.
    pub async fn closed(&self) {
        self.closed.run_until_cancelled(self.queue.closed()).await;
    }

    async fn deliver(&self, item: Result<Event<T>>) -> Result<(), Closed> {
        tokio::select! {
            biased;
            () = self.closed.cancelled() => Err(Closed),
            sent = self.queue.send(item) => sent.map_err(|_| Closed),
        }
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self {
            queue: self.queue.clone(),
            closed: self.closed.clone(),
            reader: self.reader.clone(),
        }
    }
}

impl<T> fmt::Debug for Sender<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sender")
            .field("closed", &self.is_closed())
            .finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn closing_either_end_wakes_a_blocked_sender() {
        for close_the_watch in [true, false] {
            let (sender, mut watch) = channel(1);
            sender.send(Event::Added(1)).await.unwrap();
            let mut blocked = Box::pin(sender.send(Event::Added(2)));
            assert!(futures::poll!(&mut blocked).is_pending());
            for _ in 0..2 {
                if close_the_watch {
                    watch.close()
                } else {
                    sender.close()
                }
            }
            assert_eq!(blocked.await, Err(Closed));
            sender.closed().await;
            assert_eq!(watch.count().await, usize::from(!close_the_watch));
        }
    }

    #[tokio::test]
    async fn a_full_channel_ends_rather_than_skips() {
        let (sender, watch) = channel(2);
        let sent: Vec<_> = (0..4)
            .map(|n| sender.try_send(Event::Added(n)).is_ok())
            .collect();
        assert_eq!(sent, [true, true, false, false]);
        let events: Vec<_> = StreamExt::map(watch, Result::unwrap).collect().await;
        assert_eq!(events, [Event::Added(0), Event::Added(1)]);
    }
}
