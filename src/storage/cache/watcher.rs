//! Watches: cursors into the shared log.

use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    task::{self, Poll},
    time::Duration,
};

use foldhash::HashMap;
use futures::{Stream, task::AtomicWaker};
use tokio::time::{Instant, Interval, MissedTickBehavior};

use super::{
    Cache,
    log::Log,
    scope::{Scope, topics},
};
use crate::{
    error::{Error, Result},
    object::Encoded,
    storage::change::Change,
    watch::Event,
};

const BOOKMARK_PERIOD: Duration = Duration::from_secs(60);
/// How long a watch from a version that was never given out is left alone, as kube-apiserver leaves it.
const FOREIGN_VERSION_WAIT: Duration = Duration::from_secs(10);
/// A cursor that has been given everything. It has no place in the log, so it cannot fall behind.
const IDLE: u64 = 0;

pub(super) struct Cursor {
    scope: Scope,
    start: u64,
    /// The revision of the next change that concerns it. The lock on the cache's state orders access.
    next: AtomicU64,
    waker: AtomicWaker,
}

impl Cursor {
    fn seek(&self, log: &Log, after: u64) {
        let next = log.after(after).find(|change| self.scope.concerns(change));
        self.next.store(next.map_or(IDLE, |change| change.revision), Relaxed);
    }

    pub(super) fn wake(&self) {
        self.waker.wake();
    }
}

/// Every open watch, by topic and then by address.
#[derive(Default)]
pub(super) struct Cursors(HashMap<u64, HashMap<usize, Arc<Cursor>>>);

impl Cursors {
    /// Points the idle cursors that `change` concerns at it, and adds them to `due`.
    pub(super) fn announce(&self, change: &Change, due: &mut Vec<Arc<Cursor>>) {
        if self.0.is_empty() {
            return;
        }
        for cursor in topics(change).filter_map(|topic| self.0.get(&topic)).flat_map(HashMap::values) {
            if cursor.next.load(Relaxed) == IDLE && change.revision > cursor.start && cursor.scope.concerns(change) {
                cursor.next.store(change.revision, Relaxed);
                due.push(cursor.clone());
            }
        }
    }

    /// Points every cursor at the first revision, which no log holds.
    pub(super) fn expire(&self) {
        for cursor in self.0.values().flat_map(HashMap::values) {
            cursor.next.store(super::FIRST_REVISION, Relaxed);
            cursor.wake();
        }
    }

    fn insert(&mut self, cursor: &Arc<Cursor>) {
        self.0.entry(cursor.scope.topic()).or_default().insert(Arc::as_ptr(cursor).addr(), cursor.clone());
    }

    fn remove(&mut self, cursor: &Arc<Cursor>) {
        let topic = cursor.scope.topic();
        if let Some(cursors) = self.0.get_mut(&topic) {
            cursors.remove(&Arc::as_ptr(cursor).addr());
            if cursors.is_empty() {
                self.0.remove(&topic);
            }
        }
    }
}

pub(in crate::storage) struct Watcher {
    cache: Arc<Cache>,
    cursor: Arc<Cursor>,
    /// The revision of the last change sent.
    sent: u64,
    bookmarked: u64,
    bookmarks: Interval,
    /// It expires when its first bookmark is due.
    foreign: bool,
    ended: bool,
}

impl Cache {
    /// The changes in `scope` after a revision, or from now on.
    pub(in crate::storage) fn watch(self: &Arc<Self>, scope: Scope, after: Option<u64>) -> Result<Watcher> {
        let state = self.state.read();
        let (start, horizon) = (after.unwrap_or(state.log.revision()), state.log.horizon(&scope));
        if start < horizon {
            return Err(too_old(start, horizon));
        }
        let cursor = Arc::new(Cursor { scope, start, next: IDLE.into(), waker: AtomicWaker::new() });
        cursor.seek(&state.log, start);
        self.cursors.lock().insert(&cursor);
        drop(state);
        let mut bookmarks = tokio::time::interval_at(Instant::now() + BOOKMARK_PERIOD, BOOKMARK_PERIOD);
        bookmarks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Ok(Watcher {
            cache: self.clone(),
            cursor,
            sent: start,
            bookmarked: start,
            bookmarks,
            foreign: false,
            ended: false,
        })
    }
}

impl Watcher {
    /// For a version from another history, as after a restore: the client would miss all until the counter is back there.
    pub(in crate::storage) fn expire_soon(&mut self) {
        self.foreign = true;
        self.bookmarks.reset_after(FOREIGN_VERSION_WAIT);
    }

    /// Tells the newest revision, whenever this has given every change up to it.
    pub(in crate::storage) fn progress(&self) -> Box<dyn Fn() -> Option<u64> + Send> {
        let (cache, cursor) = (self.cache.clone(), self.cursor.clone());
        Box::new(move || {
            let state = cache.state.read();
            Some(state.log.revision()).filter(|revision| *revision > cursor.start && cursor.next.load(Relaxed) == IDLE)
        })
    }
}

fn too_old(revision: u64, horizon: u64) -> Error {
    Error::expired(format!("too old resource version: {revision} ({horizon})"))
}

impl Stream for Watcher {
    type Item = Result<Event<Encoded>>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        if this.ended {
            return Poll::Ready(None);
        }
        let cursor = &this.cursor;
        // An idle watch takes no lock. Registering first means that a change cannot slip past unannounced.
        cursor.waker.register(cx.waker());
        while cursor.next.load(Relaxed) == IDLE {
            task::ready!(this.bookmarks.poll_tick(cx));
            if this.foreign {
                this.ended = true;
                let message = format!("resource version {} is not from this storage's history", cursor.start);
                return Poll::Ready(Some(Err(Error::expired(message))));
            }
            let state = this.cache.state.read();
            if cursor.next.load(Relaxed) == IDLE && state.log.revision() > this.bookmarked {
                this.bookmarked = state.log.revision();
                return Poll::Ready(Some(Ok(Event::Bookmark(this.bookmarked.to_string()))));
            }
        }
        let state = this.cache.state.read();
        let next = cursor.next.load(Relaxed);
        let Some(change) = state.log.get(next) else {
            this.ended = true;
            return Poll::Ready(Some(Err(too_old(this.sent, state.log.horizon(&cursor.scope)))));
        };
        this.sent = next;
        cursor.seek(&state.log, next);
        Poll::Ready(Some(Ok(change.event())))
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.cache.cursors.lock().remove(&self.cursor);
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, StreamExt};

    use super::*;
    use crate::storage::{
        cache::Retention,
        change::{Operation, Write},
        tests::object,
    };

    #[tokio::test]
    async fn a_bookmark_is_sent_only_when_the_revision_has_moved() {
        let cache = Arc::new(Cache::new(Retention::default()));
        let mut watcher =
            cache.watch(Scope::new(&"quiet".into(), None, &<_>::default(), &<_>::default()), None).unwrap();
        let write = Write::new("busy".into(), Operation::Create, object("a/x", &[], 0)).unwrap();
        cache.apply(cache.plan(&[write]).changes);
        assert!(watcher.next().now_or_never().is_none());

        watcher.bookmarks = tokio::time::interval(Duration::from_millis(1));
        assert!(matches!(watcher.next().await, Some(Ok(Event::Bookmark(version))) if version == "2"));
        assert!(tokio::time::timeout(Duration::from_millis(20), watcher.next()).await.is_err());
        drop(watcher);
        assert!(cache.cursors.lock().0.is_empty());
    }
}
