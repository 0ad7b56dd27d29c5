//! Watches: cursors into the shared log. One that falls out of the log reads the database until it is back in.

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
use futures::{Stream, future::BoxFuture, task::AtomicWaker};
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
    storage::{
        backend::{Backlog, Disk},
        change::Change,
    },
};

const BOOKMARK_PERIOD: Duration = Duration::from_secs(60);
/// How long a watch from a version that was never given out is left alone, as kube-apiserver leaves it.
const FOREIGN_VERSION_WAIT: Duration = Duration::from_secs(10);
/// A cursor that has been given everything. It has no place in the log, so it cannot fall behind.
const IDLE: u64 = 0;
/// A cursor whose history has ended.
const EXPIRED: u64 = u64::MAX;

pub(super) struct Cursor {
    scope: Arc<Scope>,
    start: u64,
    /// No change before this revision is left for it, and this one may be. The lock on the cache's state orders access.
    next: AtomicU64,
    bookmark_due: AtomicBool,
    waker: AtomicWaker,
}

impl Cursor {
    fn seek(&self, log: &Log, after: u64) {
        if after < log.floor() && after < log.horizon(&self.scope) {
            return self.next.store(after + 1, Relaxed);
        }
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

    pub(super) fn expire(&self) {
        for cursor in self.all() {
            cursor.next.store(EXPIRED, Relaxed);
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
    disk: Option<Arc<dyn Disk>>,
    /// Boxed, since few watchers ever have any.
    behind: Option<Box<Behind>>,
    ended: bool,
}

/// Changes that the log no longer holds.
enum Behind {
    Reading(BoxFuture<'static, Result<Backlog>>),
    Sending(Backlog),
}

impl Cache {
    /// The changes in `scope` after a revision, or from now on. It fails with 410 if some of those are forgotten.
    pub(in crate::storage) async fn watch(
        self: &Arc<Self>,
        scope: Scope,
        after: Option<u64>,
        disk: Option<Arc<dyn Disk>>,
    ) -> Result<Watcher> {
        let (mut watcher, horizon) = {
            let state = self.state.read();
            let start = after.unwrap_or(state.log.revision());
            let cursor = Arc::new(Cursor {
                scope: Arc::new(scope),
                start,
                next: IDLE.into(),
                bookmark_due: false.into(),
                waker: AtomicWaker::new(),
            });
            cursor.seek(&state.log, start);
            self.cursors.lock().insert(&cursor);
            let horizon = state.log.horizon(&cursor.scope);
            let cache = self.clone();
            (Watcher { cache, cursor, sent: start, expiry: None, disk, behind: None, ended: false }, horizon)
        };
        if watcher.sent < horizon {
            let backlog = watcher.read_backlog(watcher.sent, horizon)?.await?;
            watcher.behind = Some(Box::new(Behind::Sending(backlog)));
        }
        Ok(watcher)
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

    fn read_backlog(&self, after: u64, horizon: u64) -> Result<BoxFuture<'static, Result<Backlog>>> {
        let disk = self.disk.clone().ok_or_else(|| too_old(self.sent, horizon))?;
        Ok(disk.changes(self.cursor.scope.clone(), after, horizon))
    }

    /// For a cursor that has been given everything: a bookmark if one is due. `None` if a change has come meanwhile.
    fn poll_idle(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<Option<Event<Encoded>>>> {
        if let Some(expiry) = &mut self.expiry {
            task::ready!(expiry.as_mut().poll(cx));
            let message = format!("resource version {} is not from this storage's history", self.cursor.start);
            return Poll::Ready(Err(Error::expired(message)));
        }
        if !self.cursor.bookmark_due.swap(false, Relaxed) {
            return Poll::Pending;
        }
        let state = self.cache.state.read();
        if self.cursor.next.load(Relaxed) != IDLE || state.log.revision() <= self.sent {
            return Poll::Ready(Ok(None));
        }
        self.sent = state.log.revision();
        Poll::Ready(Ok(Some(Event::Bookmark(self.sent.to_string()))))
    }

    /// One step towards the next event. `None` if another step is needed.
    fn poll_step(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<Option<Event<Encoded>>>> {
        // An idle watch takes no lock.
        if self.behind.is_none() && self.cursor.next.load(Relaxed) == IDLE {
            return self.poll_idle(cx);
        }
        if let Some(Behind::Reading(reading)) = self.behind.as_deref_mut() {
            let backlog = task::ready!(reading.as_mut().poll(cx))?;
            self.behind = Some(Box::new(Behind::Sending(backlog)));
        }
        let state = self.cache.state.read();
        let next = self.cursor.next.load(Relaxed);
        if next == EXPIRED {
            return Poll::Ready(Err(too_old(self.sent, state.log.floor())));
        }
        if let Some(Behind::Sending(backlog)) = self.behind.as_deref_mut() {
            if let Some(change) = backlog.changes.pop_front() {
                self.sent = change.revision;
                return Poll::Ready(Ok(Some(change.event())));
            }
            self.cursor.seek(&state.log, backlog.reached);
            self.behind = None;
            return Poll::Ready(Ok(None));
        }
        let Some(change) = state.log.get(next) else {
            let reading = self.read_backlog(next - 1, state.log.horizon(&self.cursor.scope))?;
            self.behind = Some(Box::new(Behind::Reading(reading)));
            return Poll::Ready(Ok(None));
        };
        self.sent = next;
        self.cursor.seek(&state.log, next);
        Poll::Ready(Ok(Some(change.event())))
    }
}

pub(in crate::storage) fn too_old(revision: u64, horizon: u64) -> Error {
    Error::expired(format!("too old resource version: {revision} ({horizon})"))
}

impl Stream for Watcher {
    type Item = Result<Event<Encoded>>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        // Registering first means that a change cannot slip past unannounced.
        this.cursor.waker.register(cx.waker());
        while !this.ended {
            if let Some(event) = task::ready!(this.poll_step(cx)).transpose() {
                this.ended = event.is_err();
                return Poll::Ready(Some(event));
            }
        }
        Poll::Ready(None)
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
        change::{Edit, Plan, Write},
        settings::Settings,
        tests::object,
    };

    #[tokio::test]
    async fn a_bookmark_is_sent_once_in_a_period_and_only_when_the_revision_has_moved() {
        let cache = Arc::new(Cache::new(Settings::default()));
        let mut watcher = cache.watch(Scope::all_of(&"quiet".into()), None, None).await.unwrap();
        let create = |name| {
            let write = Write::new("busy".into(), Edit::Create, object(name, &[], 0)).unwrap();
            cache.apply(Plan::new(&[write], &[None], cache.revision()).changes);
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
