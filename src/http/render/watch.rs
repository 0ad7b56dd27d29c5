//! A watch on the wire: its events and bookmarks, until its time is up.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    pin::Pin,
    task::{self, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use futures::{FutureExt, Stream, StreamExt, future::BoxFuture};
use serde_json::json;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use super::{events::Events, object::Renderer, reply::Chunks};
use crate::{
    base::{
        error::{Error, Result},
        object::Encoded,
        unsent::Charge,
    },
    rest::{WatchEvent, Watcher},
};

const BOOKMARK_INTERVAL: Duration = Duration::from_secs(60);
/// A client may ask for any timeout, and a clock cannot count that far.
const MAX_DURATION: Duration = Duration::from_hours(365 * 24);
/// Events that are ready together go out in one write, up to this size.
const BATCH_BYTES: usize = 64 * 1024;
/// How soon an idle watch notices that its credentials were revoked.
const RECHECK_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct WatchStream {
    watcher: Watcher,
    renderer: Renderer,
    /// For bookmarks.
    api_version: String,
    kind: String,
    allow_bookmarks: bool,
    deadline: Instant,
    shutdown: CancellationToken,
    /// Fires when a bookmark is due, and tells whether the watch is over.
    pause: BoxFuture<'static, bool>,
    unsent: Charge,
    /// Fires once the user's clients have read enough for more to be written.
    room: Option<BoxFuture<'static, ()>>,
    columns_sent: bool,
    done: bool,
}

impl WatchStream {
    pub(crate) fn new(
        watcher: Watcher,
        renderer: Renderer,
        (api_version, kind): (&str, &str),
        allow_bookmarks: bool,
        timeout: Duration,
        shutdown: CancellationToken,
        unsent: Charge,
    ) -> Self {
        let (api_version, kind, deadline) = (
            api_version.into(),
            kind.into(),
            Instant::now() + timeout.min(MAX_DURATION),
        );
        let pause = pause(deadline, shutdown.clone());
        Self {
            watcher,
            renderer,
            api_version,
            kind,
            allow_bookmarks,
            deadline,
            shutdown,
            pause,
            unsent,
            room: None,
            columns_sent: false,
            done: false,
        }
    }

    /// Writes every event that is ready.
    fn fill(&mut self, cx: &mut task::Context<'_>, out: &mut Events) -> Result<()> {
        let (mut bookmark_due, mut ending) = (false, false);
        while !ending && let Poll::Ready(over) = self.pause.poll_unpin(cx) {
            (bookmark_due, ending) = (true, over);
            self.pause = pause(self.deadline, self.shutdown.clone());
        }
        while out.written_bytes() < BATCH_BYTES
            && !self.done
            && let Poll::Ready(event) = self.watcher.poll_next_unpin(cx)
        {
            match event {
                Some(event) => self.write(event?, out)?,
                None => self.done = true,
            }
        }
        self.done |= ending;
        match bookmark_due.then(|| self.watcher.bookmark()).flatten() {
            Some(bookmark) => self.write(bookmark, out),
            None => Ok(()),
        }
    }

    fn write(&mut self, event: WatchEvent, out: &mut Events) -> Result<()> {
        let (kind, object) = match event {
            WatchEvent::Object(kind, object) => (kind.as_str(), object),
            WatchEvent::Bookmark { .. } if !self.allow_bookmarks => return Ok(()),
            WatchEvent::Bookmark {
                version,
                ends_initial_events,
            } => {
                let mut metadata = json!({ "resourceVersion": version });
                if ends_initial_events {
                    metadata["annotations"] = json!({ "k8s.io/initial-events-end": "true" });
                }
                (
                    "BOOKMARK",
                    Encoded::new(
                        &json!({ "apiVersion": self.api_version, "kind": self.kind, "metadata": metadata }),
                    )?,
                )
            }
        };
        out.add(kind, object, &self.renderer, !self.columns_sent)?;
        self.columns_sent = true;
        Ok(())
    }
}

/// The end of a watch brings a bookmark too, so that the client resumes from as late as possible.
fn pause(deadline: Instant, shutdown: CancellationToken) -> BoxFuture<'static, bool> {
    let until = deadline.min(Instant::now() + BOOKMARK_INTERVAL);
    async move { timeout_at(until, shutdown.cancelled()).await.is_ok() || until == deadline }
        .boxed()
}

impl Stream for WatchStream {
    type Item = Result<Bytes>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Option<Self::Item>> {
        if self.room.is_none() && !self.done {
            self.room = self.unsent.clear().map(FutureExt::boxed);
        }
        if let Some(room) = &mut self.room {
            ready!(room.poll_unpin(cx));
            self.room = None;
        }
        let mut out = Events::default();
        if !self.done {
            let filled = catch_unwind(AssertUnwindSafe(|| self.fill(cx, &mut out)));
            if let Err(error) =
                filled.unwrap_or_else(|_| Err(Error::internal("the Store's watch panicked")))
            {
                if let Some(cause) = error.hidden_cause() {
                    tracing::error!(kind = self.kind, cause, "a watch failed");
                }
                out.add_error(&error);
                self.done = true;
            }
        }
        match out.into_bytes() {
            None if !self.done => Poll::Pending,
            lines => {
                self.unsent.set(lines.as_ref().map_or(0, Bytes::len));
                Poll::Ready(lines.map(Ok))
            }
        }
    }
}

/// Ends `chunks` once `valid` says no, which is asked before each chunk and while idle.
pub(crate) fn while_valid<F>(chunks: Chunks, valid: impl Fn() -> F + Send + 'static) -> Chunks
where
    F: Future<Output = bool> + Send,
{
    let checked = futures::stream::unfold((chunks, valid), |(mut chunks, valid)| async move {
        loop {
            let next = tokio::time::timeout(RECHECK_INTERVAL, chunks.next()).await;
            if !valid().await {
                return None;
            }
            if let Ok(next) = next {
                return Some((next?, (chunks, valid)));
            }
        }
    });
    checked.boxed()
}
