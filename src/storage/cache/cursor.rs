//! Where each open watch is in the shared log, and which of them a change concerns.

use std::{
    collections::BTreeMap,
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use foldhash::HashMap;
use futures::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    log::Log,
    scope::{Scope, topics},
};
use crate::storage::{change::Change, version::StorageVersion};

/// As often as kube-apiserver sends one: <https://kubernetes.io/docs/reference/using-api/api-concepts/#watch-bookmarks>.
const BOOKMARK_PERIOD: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Position {
    /// The watch has been given every change, so it cannot fall behind. The next change that concerns it moves it to
    /// [`At`](Self::At).
    CaughtUp,
    /// The watch has been given all that is before this revision. Taking the change moves it on.
    At(u64),
    /// The history that the watch was following has ended. It stays here.
    Expired,
}

/// The part of a watch that writers see. Its position changes only under the lock on the cache's state.
pub(super) struct Cursor {
    pub scope: Arc<Scope>,
    /// The watch is of the changes after this revision.
    pub start: u64,
    pub waker: AtomicWaker,
    position: Mutex<Position>,
    is_bookmark_due: AtomicBool,
}

impl Cursor {
    pub(super) fn new(scope: Scope, log: &Log, start: u64) -> Arc<Self> {
        let position = Mutex::new(Position::CaughtUp);
        let cursor = Self {
            scope: scope.into(),
            start,
            waker: AtomicWaker::new(),
            position,
            is_bookmark_due: false.into(),
        };
        cursor.move_past(log, start);
        Arc::new(cursor)
    }

    pub(super) fn position(&self) -> Position {
        *self.position.lock()
    }

    /// Moves to the first change after `revision` that may concern the watch.
    pub(super) fn move_past(&self, log: &Log, revision: u64) {
        let log_has_forgotten_some = revision < log.floor() && revision < log.horizon(&self.scope);
        let next = if log_has_forgotten_some {
            Some(revision + 1)
        } else {
            log.after(revision)
                .find(|change| self.scope.concerns(change))
                .map(|change| change.revision)
        };
        *self.position.lock() = next.map_or(Position::CaughtUp, Position::At);
    }

    pub(super) fn take_due_bookmark(&self) -> bool {
        self.is_bookmark_due.swap(false, Relaxed)
    }
}

/// Every open watch.
#[derive(Default)]
pub(super) struct Cursors {
    /// By each of their [topics](Scope::topics), and then by address.
    pub by_topic: HashMap<u64, BTreeMap<usize, Arc<Cursor>>>,
    /// For each resource, the versions whose fields some watches require, and how many of those each has.
    by_fields: HashMap<Arc<str>, Vec<(Arc<StorageVersion>, usize)>>,
    pub next_bookmarks: Option<Instant>,
}

impl Cursors {
    pub(super) fn insert(&mut self, cursor: &Arc<Cursor>) {
        for topic in cursor.scope.topics() {
            let cursors = self.by_topic.entry(topic).or_default();
            cursors.insert(Arc::as_ptr(cursor).addr(), cursor.clone());
        }
        self.count_fields(&cursor.scope, 1);
    }

    pub(super) fn remove(&mut self, cursor: &Arc<Cursor>) {
        for topic in cursor.scope.topics() {
            if let Some(cursors) = self.by_topic.get_mut(&topic) {
                cursors.remove(&Arc::as_ptr(cursor).addr());
                if cursors.is_empty() {
                    self.by_topic.remove(&topic);
                }
            }
        }
        self.count_fields(&cursor.scope, -1);
    }

    fn count_fields(&mut self, scope: &Scope, change: isize) {
        let Some((served, _)) = scope
            .selectable
            .as_ref()
            .zip(scope.indexable_fields().next())
        else {
            return;
        };
        let versions = self.by_fields.entry(scope.resource.clone()).or_default();
        match versions
            .iter_mut()
            .find(|(other, _)| Arc::ptr_eq(other, served))
        {
            Some((_, count)) => *count = count.saturating_add_signed(change),
            None => versions.push((served.clone(), 1)),
        }
        versions.retain(|(_, count)| *count > 0);
    }

    /// Points the caught-up cursors that `change` concerns at it, and adds them to `to_wake`.
    pub(super) fn announce(&self, change: &Change, to_wake: &mut Vec<Arc<Cursor>>) {
        if self.by_topic.is_empty() {
            return;
        }
        let served = self.by_fields.get(&change.resource).into_iter().flatten();
        topics(change, served.map(|(served, _)| &**served), |topic| {
            for cursor in self
                .by_topic
                .get(&topic)
                .into_iter()
                .flat_map(BTreeMap::values)
            {
                let mut position = cursor.position.lock();
                if *position == Position::CaughtUp
                    && change.revision > cursor.start
                    && cursor.scope.concerns(change)
                {
                    *position = Position::At(change.revision);
                    to_wake.push(cursor.clone());
                }
            }
        });
    }

    /// Once in a period, makes a bookmark due for every cursor. A bookmark is worth sending only at a new revision,
    /// so this is called with each of those, and no watch needs a timer.
    pub(super) fn offer_bookmarks(&mut self, now: Instant, to_wake: &mut Vec<Arc<Cursor>>) {
        if now < *self.next_bookmarks.get_or_insert(now + BOOKMARK_PERIOD) {
            return;
        }
        self.next_bookmarks = Some(now + BOOKMARK_PERIOD);
        for cursor in self.all() {
            cursor.is_bookmark_due.store(true, Relaxed);
            to_wake.push(cursor.clone());
        }
    }

    pub(super) fn expire_all(&self) {
        self.expire(0..u64::MAX);
    }

    /// Ends the watches that started at one of these revisions.
    pub(super) fn expire(&self, starts: Range<u64>) {
        for cursor in self.all().filter(|cursor| starts.contains(&cursor.start)) {
            *cursor.position.lock() = Position::Expired;
            cursor.waker.wake();
        }
    }

    fn all(&self) -> impl Iterator<Item = &Arc<Cursor>> {
        self.by_topic.values().flat_map(BTreeMap::values)
    }
}
