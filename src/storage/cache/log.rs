//! The latest changes, shared by every watcher and by lists of the past.

use std::{collections::VecDeque, ops::Range};

use tokio::time::Instant;

use super::{
    OBJECT_OVERHEAD,
    scope::{Scope, fingerprint},
};
use crate::storage::{change::Change, settings::Settings};

const BUCKETS: usize = 4096;
/// What a change costs in memory beside its objects, roughly.
const CHANGE_OVERHEAD: usize = 128;

pub(super) struct Logged {
    pub change: Change,
    at: Instant,
    /// The memory that only the log keeps in use.
    weight: usize,
}

pub(super) struct Log {
    changes: VecDeque<Logged>,
    /// The log holds every change after this revision.
    floor: u64,
    revision: u64,
    bytes: usize,
    /// The last revision forgotten of each resource and of each namespace in it, so that a busy one
    /// does not expire a quiet one. Those that share a bucket only expire sooner than they need.
    forgotten: Vec<u64>,
    /// Numbers that the counter has skipped. A client can have one only from another history.
    pub gaps: Vec<Range<u64>>,
    /// It has forgotten nothing, and a database has the changes before its floor.
    pub can_extend: bool,
}

impl Log {
    pub(super) fn starting_after(floor: u64) -> Self {
        Self {
            changes: VecDeque::new(),
            floor,
            revision: floor,
            bytes: 0,
            forgotten: vec![floor; BUCKETS],
            gaps: Vec::new(),
            can_extend: false,
        }
    }

    pub(super) fn revision(&self) -> u64 {
        self.revision
    }

    pub(super) fn skip_to(&mut self, revision: u64) {
        self.revision = self.revision.max(revision);
    }

    pub(super) fn floor(&self) -> u64 {
        self.floor
    }

    pub(super) fn gap_at(&self, revision: u64) -> Option<&Range<u64>> {
        self.gaps.iter().find(|gap| gap.contains(&revision))
    }

    /// The oldest revision after which every change in `scope` is known.
    pub(super) fn horizon(&self, scope: &Scope) -> u64 {
        let forgotten = |namespace| self.last_forgotten(&scope.resource, namespace);
        forgotten(None).min(forgotten(scope.namespace.as_deref()))
    }

    pub(super) fn last_forgotten(&self, resource: &str, namespace: Option<&str>) -> u64 {
        self.forgotten[bucket(resource, namespace)]
    }

    pub(super) fn get(&self, revision: u64) -> Option<&Change> {
        self.after(revision.checked_sub(1)?)
            .next()
            .filter(|change| change.revision == revision)
    }

    /// The changes that are still held after `revision`, oldest first.
    pub(super) fn after(&self, revision: u64) -> impl Iterator<Item = &Change> {
        // Only revisions with gaps need a search.
        let skipped = if self.revision - self.floor == self.changes.len() as u64 {
            (revision.clamp(self.floor, self.revision) - self.floor) as usize
        } else {
            self.changes
                .partition_point(|logged| logged.change.revision <= revision)
        };
        self.changes.range(skipped..).map(|logged| &logged.change)
    }

    /// `holds_new_object` says that nothing else is sure to keep the change's new object alive.
    pub(super) fn push(&mut self, change: Change, holds_new_object: bool, at: Instant) {
        debug_assert!(change.revision > self.revision);
        let weight = weight_of(&change, holds_new_object);
        self.revision = change.revision;
        self.bytes += weight;
        self.changes.push_back(Logged { change, at, weight });
    }

    /// Adds every change from after `floor` up to the present floor, unless the log would then be too large.
    pub(super) fn prepend(&mut self, changes: Vec<Change>, floor: u64, max_bytes: usize) {
        let bytes: usize = changes.iter().map(|change| weight_of(change, true)).sum();
        self.can_extend &= self.bytes + bytes <= max_bytes;
        if !self.can_extend {
            return;
        }
        let at = self
            .changes
            .front()
            .map_or_else(Instant::now, |first| first.at);
        for change in changes.into_iter().rev() {
            let weight = weight_of(&change, true);
            self.changes.push_front(Logged { change, at, weight });
        }
        self.bytes += bytes;
        self.floor = floor;
        self.forgotten.fill(floor);
    }

    /// The newest change always stays, so that the watchers who were waiting for it find it here.
    pub(super) fn trim(&mut self, settings: &Settings, max_bytes: usize, now: Instant) {
        while self.changes.len() > 1 {
            let is_crowded = self.changes.len() > settings.changes || self.bytes > max_bytes;
            let is_done = |oldest: &mut Logged| is_crowded || now - oldest.at > settings.history;
            if !self.forget_oldest_if(is_done) {
                break;
            }
        }
    }

    pub(super) fn forget_oldest_if(&mut self, is_done: impl FnOnce(&mut Logged) -> bool) -> bool {
        let Some(Logged { change, weight, .. }) = self.changes.pop_front_if(is_done) else {
            return false;
        };
        self.bytes -= weight;
        self.floor = change.revision;
        self.can_extend = false;
        for namespace in [None, change.object.namespace()] {
            self.forgotten[bucket(&change.resource, namespace)] = change.revision;
        }
        true
    }
}

pub(super) fn weight_of(change: &Change, with_new_object: bool) -> usize {
    let held = change
        .old
        .iter()
        .chain(with_new_object.then_some(&change.object));
    let weights = held.map(|object| object.json().len() + OBJECT_OVERHEAD);
    CHANGE_OVERHEAD + weights.sum::<usize>()
}

fn bucket(resource: &str, namespace: Option<&str>) -> usize {
    fingerprint((resource, namespace)) as usize % BUCKETS
}
