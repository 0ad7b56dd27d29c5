//! Recent changes, shared by every watcher and by lists of the past.

use std::{collections::VecDeque, time::Duration};

use tokio::time::Instant;

use super::scope::{Scope, fingerprint};
use crate::storage::change::Change;

/// What an object costs in memory beside its JSON, roughly.
const OBJECT_OVERHEAD: usize = 384;
const BUCKETS: usize = 4096;

/// The log forgets its oldest change when it is past any of these.
#[derive(Clone, Copy, Debug)]
pub(in crate::storage) struct Retention {
    pub changes: usize,
    /// Or the size of the stored objects, if that is more.
    pub bytes: usize,
    pub age: Duration,
}

impl Default for Retention {
    fn default() -> Self {
        Self { changes: 30_000, bytes: 32 << 20, age: Duration::from_secs(600) }
    }
}

pub(super) struct Log {
    changes: VecDeque<(Change, Instant)>,
    /// The log holds every change after this revision.
    floor: u64,
    revision: u64,
    bytes: usize,
    /// The last revision forgotten of each resource and of each namespace in it, so that a busy one
    /// does not expire a quiet one. Those that share a bucket only expire sooner than they need.
    forgotten: Vec<u64>,
}

impl Log {
    pub(super) fn starting_after(floor: u64) -> Self {
        Self { changes: VecDeque::new(), floor, revision: floor, bytes: 0, forgotten: vec![floor; BUCKETS] }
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

    /// The oldest revision after which every change in `scope` is known.
    pub(super) fn horizon(&self, scope: &Scope) -> u64 {
        let forgotten = |namespace| self.forgotten[bucket(&scope.resource, namespace)];
        forgotten(None).min(forgotten(scope.namespace.as_deref()))
    }

    pub(super) fn get(&self, revision: u64) -> Option<&Change> {
        self.after(revision.checked_sub(1)?).next().filter(|change| change.revision == revision)
    }

    /// The changes that are still held after `revision`, oldest first.
    pub(super) fn after(&self, revision: u64) -> impl Iterator<Item = &Change> {
        // Only a mirror's revisions have gaps, and need a search.
        let skipped = if self.revision - self.floor == self.changes.len() as u64 {
            (revision.clamp(self.floor, self.revision) - self.floor) as usize
        } else {
            self.changes.partition_point(|(change, _)| change.revision <= revision)
        };
        self.changes.range(skipped..).map(|(change, _)| change)
    }

    pub(super) fn push(&mut self, change: Change, now: Instant) {
        debug_assert!(change.revision > self.revision);
        self.revision = change.revision;
        self.bytes += weight(&change);
        self.changes.push_back((change, now));
    }

    /// The newest change always stays, so a database's last row is never compacted.
    pub(super) fn trim(&mut self, retention: &Retention, now: Instant) {
        while self.changes.len() > 1 {
            let crowded = self.changes.len() > retention.changes || self.bytes > retention.bytes;
            let Some((change, _)) = self.changes.pop_front_if(|(_, at)| crowded || now - *at > retention.age) else {
                break;
            };
            self.bytes -= weight(&change);
            self.floor = change.revision;
            for namespace in [None, change.object.namespace()] {
                self.forgotten[bucket(&change.resource, namespace)] = change.revision;
            }
        }
    }
}

fn bucket(resource: &str, namespace: Option<&str>) -> usize {
    fingerprint((resource, namespace)) as usize % BUCKETS
}

/// What only the log keeps alive. A change's new object is either current or a later change's old one.
fn weight(change: &Change) -> usize {
    let copies = if change.deleted { 2 } else { 1 };
    change.old.as_ref().map_or(0, |old| copies * (old.json().len() + OBJECT_OVERHEAD))
}
