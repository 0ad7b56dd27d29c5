//! Watches: cursors into the shared log.

use std::{
    collections::BTreeMap,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    task::{self, Poll},
    time::Duration,
};

use foldhash::HashMap;
use futures::{Stream, task::AtomicWaker};
use tokio::time::{Instant, Sleep};

use super::{
    Cache,
    log::Log,
    scope::{Scope, topics},
};
use crate::{
    api::watch::Event,
    base::{
        error::{Error, Result},
        object::Encoded,
    },
    storage::change::Change,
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
    bookmark_due: AtomicBool,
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

/// Every open watch.
#[derive(Default)]
pub(super) struct Cursors {
    /// By topic, and then by address: woken in that order, their memory is read in order too.
    topics: HashMap<u64, BTreeMap<usize, Arc<Cursor>>>,
    next_bookmarks: Option<Instant>,
}

impl Cursors {
    /// Points the idle cursors that `change` concerns at it, and adds them to `due`.
    pub(super) fn announce(&self, change: &Change, due: &mut Vec<Arc<Cursor>>) {
        if self.topics.is_empty() {
            return;
        }
        for cursor in topics(change).filter_map(|topic| self.topics.get(&topic)).flat_map(BTreeMap::values) {
            if cursor.next.load(Relaxed) == IDLE && change.revision > cursor.start && cursor.scope.concerns(change) {
                cursor.next.store(change.revision, Relaxed);
                due.push(cursor.clone());
            }
        }
    }

    /// Once in a period, adds every cursor to `due` for a bookmark. Only a new revision makes one
    /// worth sending, so this is called with those, and no watch needs a timer.
    pub(super) fn offer_bookmarks(&mut self, now: Instant, due: &mut Vec<Arc<Cursor>>) {
        if now < *self.next_bookmarks.get_or_insert(now + BOOKMARK_PERIOD) {
            return;
        }
        self.next_bookmarks = Some(now + BOOKMARK_PERIOD);
        for cursor in self.all() {
            cursor.bookmark_due.store(true, Relaxed);
            due.push(cursor.clone());
        }
    }

    /// Points every cursor at the first revision, which no log holds.
    pub(super) fn expire(&self) {
        for cursor in self.all() {
            cursor.next.store(super::FIRST_REVISION, Relaxed);
            cursor.wake();
        }
    }

    fn all(&self) -> impl Iterator<Item = &Arc<Cursor>> {
        self.topics.values().flat_map(BTreeMap::values)
    }

    fn insert(&mut self, cursor: &Arc<Cursor>) {
        self.topics.entry(cursor.scope.topic()).or_default().insert(Arc::as_ptr(cursor).addr(), cursor.clone());
    }

    fn remove(&mut self, cursor: &Arc<Cursor>) {
        let topic = cursor.scope.topic();
        if let Some(cursors) = self.topics.get_mut(&topic) {
            cursors.remove(&Arc::as_ptr(cursor).addr());
            if cursors.is_empty() {
                self.topics.remove(&topic);
            }
        }
    }
}

pub(in crate::storage) struct Watcher {
    cache: Arc<Cache>,
    cursor: Arc<Cursor>,
    /// The revision of the last change or bookmark sent.
    sent: u64,
    /// For a watch from another history.
    expiry: Option<Pin<Box<Sleep>>>,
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
        let cursor =
            Arc::new(Cursor { scope, start, next: IDLE.into(), bookmark_due: false.into(), waker: AtomicWaker::new() });
        cursor.seek(&state.log, start);
        self.cursors.lock().insert(&cursor);
        drop(state);
        Ok(Watcher { cache: self.clone(), cursor, sent: start, expiry: None, ended: false })
    }
}

impl Watcher {
    /// For a version from another history, as after a restore: the client would miss all until the counter is back there.
    pub(in crate::storage) fn expire_soon(&mut self) {
        self.expiry = Some(Box::pin(tokio::time::sleep(FOREIGN_VERSION_WAIT)));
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
            if let Some(expiry) = &mut this.expiry {
                task::ready!(expiry.as_mut().poll(cx));
                this.ended = true;
                let message = format!("resource version {} is not from this storage's history", cursor.start);
                return Poll::Ready(Some(Err(Error::expired(message))));
            }
            if !cursor.bookmark_due.swap(false, Relaxed) {
                return Poll::Pending;
            }
            let state = this.cache.state.read();
            if cursor.next.load(Relaxed) == IDLE && state.log.revision() > this.sent {
                this.sent = state.log.revision();
                return Poll::Ready(Some(Ok(Event::Bookmark(this.sent.to_string()))));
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
    async fn a_bookmark_is_sent_once_in_a_period_and_only_when_the_revision_has_moved() {
        let cache = Arc::new(Cache::new(Retention::default()));
        let mut watcher =
            cache.watch(Scope::new(&"quiet".into(), None, &<_>::default(), &<_>::default()), None).unwrap();
        let create = |name| {
            let write = Write::new("busy".into(), Operation::Create, object(name, &[], 0)).unwrap();
            cache.apply(cache.plan(&[write]).changes);
        };
        create("a/x");
        assert!(watcher.next().now_or_never().is_none());

        cache.cursors.lock().next_bookmarks = Some(Instant::now());
        create("a/y");
        assert!(matches!(watcher.next().await, Some(Ok(Event::Bookmark(version))) if version == "3"));
        cache.cursors.lock().next_bookmarks = Some(Instant::now());
        cache.apply([]);
        assert!(watcher.next().now_or_never().is_none());
        create("a/z");
        assert!(watcher.next().now_or_never().is_none());
        drop(watcher);
        assert!(cache.cursors.lock().topics.is_empty());
    }
}
