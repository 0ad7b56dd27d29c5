//! A watch of the built-in storage. It reads the shared log, or the database for the changes that the log has forgotten.

use std::{
    pin::Pin,
    sync::Arc,
    task::{self, Poll, ready},
    time::Duration,
};

use futures::{FutureExt, Stream, future::BoxFuture};
use tokio::time::Sleep;

use super::{
    Cache,
    cursor::{Cursor, Position},
    log::weight_of,
    scope::Scope,
};
use crate::{
    api::watch::Event,
    base::{
        error::{Error, Result},
        object::Encoded,
    },
    storage::backend::{Backlog, Disk},
};

/// How long a watch from a version that was never given out is left alone, as kube-apiserver leaves it.
const FOREIGN_VERSION_WAIT: Duration = Duration::from_secs(10);

pub(in crate::storage) struct CacheWatch {
    cache: Arc<Cache>,
    cursor: Arc<Cursor>,
    disk: Option<Arc<dyn Disk>>,
    source: Source,
    /// The revision of the last change or bookmark that was sent.
    sent: u64,
    /// Set for a watch from another history.
    expiry: Option<Pin<Box<Sleep>>>,
}

/// Where the next event comes from. An error in any state leads to [`Ended`](Self::Ended).
enum Source {
    /// The log, at the cursor's position. If it has forgotten that change, [`Reading`](Self::Reading) follows.
    Log,
    /// The database is being read. [`Backlog`](Self::Backlog) follows.
    Reading(BoxFuture<'static, Result<Backlog>>),
    /// What the database gave. Once that has been sent, [`Log`](Self::Log) follows.
    Backlog(Backlog),
    Ended,
}

/// An event, or `None` if the watch has only moved to another state.
type Step = Poll<Result<Option<Event<Encoded>>>>;

impl Cache {
    /// The changes in `scope` after a revision, or from now on. It fails with 410 if some of those are gone.
    pub(in crate::storage) async fn watch(
        self: &Arc<Self>,
        scope: Scope,
        after: Option<u64>,
        disk: Option<Arc<dyn Disk>>,
    ) -> Result<CacheWatch> {
        if let Some((after, disk)) = after.zip(disk.as_ref())
            && self.recallable(after).is_some()
        {
            disk.recall(after).await;
        }
        let (cursor, horizon) = {
            let state = self.state.read();
            if let Some(after) = after.filter(|after| state.log.gap_at(*after).is_some()) {
                return Err(foreign(after));
            }
            let cursor = Cursor::new(scope, &state.log, after.unwrap_or(state.log.revision()));
            self.cursors.lock().insert(&cursor);
            let horizon = state.log.horizon(&cursor.scope);
            (cursor, horizon)
        };
        let sent = cursor.start;
        let mut watch = CacheWatch {
            cache: self.clone(),
            cursor,
            disk,
            source: Source::Log,
            sent,
            expiry: None,
        };
        if sent < horizon {
            // Asked now, so that a revision which is gone is an answer, and not a watch that breaks off.
            let disk = watch.disk.clone().ok_or_else(|| too_old(sent, horizon))?;
            disk.check_readable(sent).await?;
            watch.source = Source::Reading(watch.read_backlog(sent, horizon)?);
        }
        Ok(watch)
    }
}

impl CacheWatch {
    /// For a version from another history, as after a restore: the client would miss all until the counter is back there.
    pub(in crate::storage) fn expire_soon(&mut self) {
        self.expiry = Some(Box::pin(tokio::time::sleep(FOREIGN_VERSION_WAIT)));
    }

    /// Gives a function that tells the newest revision, whenever this watch has been given every change up to it.
    pub(in crate::storage) fn progress(&self) -> Box<dyn Fn() -> Option<u64> + Send> {
        let (cache, cursor) = (self.cache.clone(), self.cursor.clone());
        Box::new(move || {
            let state = cache.state.read();
            let newest = state.log.revision();
            (newest > cursor.start && cursor.position() == Position::CaughtUp).then_some(newest)
        })
    }

    fn step(&mut self, cx: &mut task::Context<'_>) -> Step {
        match &mut self.source {
            // Most watches are caught up most of the time, and then leave the cache's lock alone.
            Source::Log if self.cursor.position() == Position::CaughtUp => self.wait(cx),
            Source::Reading(reading) => {
                self.source = Source::Backlog(ready!(reading.poll_unpin(cx))?);
                Poll::Ready(Ok(None))
            }
            _ => Poll::Ready(self.take_change()),
        }
    }

    /// For a watch that has caught up: a bookmark if one is due.
    fn wait(&mut self, cx: &mut task::Context<'_>) -> Step {
        if let Some(expiry) = &mut self.expiry {
            ready!(expiry.poll_unpin(cx));
            return Poll::Ready(Err(foreign(self.cursor.start)));
        }
        if !self.cursor.take_due_bookmark() {
            return Poll::Pending;
        }
        let Some(newest) = self.progress()().filter(|newest| *newest > self.sent) else {
            return Poll::Ready(Ok(None));
        };
        self.sent = newest;
        Poll::Ready(Ok(Some(Event::Bookmark(newest.to_string()))))
    }

    fn take_change(&mut self) -> Result<Option<Event<Encoded>>> {
        let state = self.cache.state.read();
        let log = &state.log;
        match (self.cursor.position(), &mut self.source) {
            (Position::Expired, _) => Err(too_old(self.sent, log.floor())),
            (_, Source::Backlog(backlog)) => {
                let Some(change) = backlog.changes.pop_front() else {
                    self.cursor.move_past(log, backlog.reached);
                    self.source = Source::Log;
                    return Ok(None);
                };
                self.sent = change.revision;
                Ok(Some(change.event()))
            }
            (Position::At(revision), _) => {
                let Some(change) = log.get(revision) else {
                    self.source = Source::Reading(
                        self.read_backlog(revision - 1, log.horizon(&self.cursor.scope))?,
                    );
                    return Ok(None);
                };
                self.sent = revision;
                self.cursor.move_past(log, revision);
                Ok(Some(change.event()))
            }
            (Position::CaughtUp, _) => Ok(None),
        }
    }

    fn read_backlog(
        &self,
        after: u64,
        horizon: u64,
    ) -> Result<BoxFuture<'static, Result<Backlog>>> {
        let disk = self
            .disk
            .clone()
            .ok_or_else(|| too_old(self.sent, horizon))?;
        let (cache, scope) = (self.cache.clone(), self.cursor.scope.clone());
        Ok(Box::pin(async move {
            let mut reservation = cache.reserve_batch(&scope, 2).await?;
            let backlog = disk.changes(scope, after, horizon).await?;
            if let Some(reservation) = &mut reservation {
                reservation.shrink_to(backlog.changes.iter().map(|it| weight_of(it, true)).sum());
            }
            Ok(Backlog {
                _reservation: reservation,
                ..backlog
            })
        }))
    }
}

fn foreign(revision: u64) -> Error {
    Error::expired(format!(
        "resource version {revision} is not from this storage's history"
    ))
}

/// <https://kubernetes.io/docs/reference/using-api/api-concepts/#410-gone-responses>
pub(in crate::storage) fn too_old(revision: u64, horizon: u64) -> Error {
    Error::expired(format!("too old resource version: {revision} ({horizon})"))
}

impl Stream for CacheWatch {
    type Item = Result<Event<Encoded>>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Option<Self::Item>> {
        // Registering first means that no change can slip past unannounced.
        self.cursor.waker.register(cx.waker());
        while !matches!(self.source, Source::Ended) {
            if let Some(event) = ready!(self.step(cx)).transpose() {
                if event.is_err() {
                    self.source = Source::Ended;
                }
                return Poll::Ready(Some(event));
            }
        }
        Poll::Ready(None)
    }
}

impl Drop for CacheWatch {
    fn drop(&mut self) {
        self.cache.cursors.lock().remove(&self.cursor);
    }
}

#[cfg(test)]
mod tests {
    use futures::StreamExt;
    use tokio::time::Instant;

    use super::*;
    use crate::storage::{
        change::{Edit, Plan, Write},
        settings::Settings,
        tests::object,
    };

    #[tokio::test]
    async fn a_bookmark_is_sent_once_in_a_period_and_only_when_the_revision_has_moved() {
        let cache = Arc::new(Cache::new(Settings::default()));
        let mut watcher = cache
            .watch(Scope::all_of(&"quiet".into()), None, None)
            .await
            .unwrap();
        let create = |name| {
            let write = Write::new("busy".into(), Edit::Create, object(name, &[], 0)).unwrap();
            cache.apply(Plan::new(&[write], &[None], cache.revision()).changes);
        };
        create("a/x");
        assert!(watcher.next().now_or_never().is_none());

        cache.cursors.lock().next_bookmarks = Some(Instant::now());
        create("a/y");
        assert!(
            matches!(watcher.next().await, Some(Ok(Event::Bookmark(version))) if version == "3")
        );
        cache.cursors.lock().next_bookmarks = Some(Instant::now());
        cache.apply([]);
        assert!(watcher.next().now_or_never().is_none());
        create("a/z");
        assert!(watcher.next().now_or_never().is_none());
        drop(watcher);
        assert!(cache.cursors.lock().by_topic.is_empty());
    }
}
