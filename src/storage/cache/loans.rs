//! The snapshots that lists are reading, beside the current one of each resource.
//!
//! A snapshot keeps alive every object that has been replaced since it was taken. While the log holds those objects
//! too, that costs no memory. Once the log forgets them, the snapshot is taken back, and its list goes on from the
//! database, or gets 410 if there is none. So a slow client pins nothing.

use std::{
    collections::VecDeque,
    sync::{Arc, Weak},
};

use compact_str::CompactString;
use parking_lot::Mutex;

use super::{Scope, Snapshot, State};

/// How many paged lists of a changing resource can go on without undoing changes for every page.
const MAX_PAST_SNAPSHOTS: usize = 8;

/// A snapshot that one list may read until it is taken back.
pub(super) struct Loan {
    pub scope: Arc<Scope>,
    /// The cache's revision when the list began.
    pub lent_at: u64,
    /// `None` if the list has to read the database.
    pub snapshot: Mutex<Option<Snapshot>>,
}

#[derive(Default)]
pub(super) struct Loans {
    open: Vec<Weak<Loan>>,
    /// Kept for the next pages, the newest first.
    past: VecDeque<PastSnapshot>,
}

/// A resource as it was at a revision. It is right for one namespace, or for all.
struct PastSnapshot {
    resource: Arc<str>,
    namespace: Option<CompactString>,
    revision: u64,
    snapshot: Snapshot,
}

impl Loans {
    pub(super) fn add(&mut self, loan: &Arc<Loan>) {
        // Lists that have ended are swept out only when the `Vec` would have to grow.
        if self.open.len() == self.open.capacity() {
            self.open.retain(|loan| loan.strong_count() > 0);
        }
        self.open.push(Arc::downgrade(loan));
    }

    pub(super) fn past(&self, scope: &Scope, revision: u64) -> Option<Snapshot> {
        let is_same =
            |it: &&PastSnapshot| it.resource == scope.resource && it.namespace == scope.namespace;
        self.past
            .iter()
            .filter(is_same)
            .find(|it| it.revision == revision)
            .map(|it| it.snapshot.clone())
    }

    pub(super) fn keep_past(&mut self, scope: &Scope, revision: u64, snapshot: Snapshot) {
        let (resource, namespace) = (scope.resource.clone(), scope.namespace.clone());
        self.past.truncate(MAX_PAST_SNAPSHOTS - 1);
        self.past.push_front(PastSnapshot {
            resource,
            namespace,
            revision,
            snapshot,
        });
    }

    pub(super) fn forget_past_before(&mut self, floor: u64) {
        self.past.retain(|past| past.revision >= floor);
    }

    pub(super) fn take_back_all(&mut self) {
        self.past.clear();
        for loan in self.open.drain(..).filter_map(|loan| loan.upgrade()) {
            *loan.snapshot.lock() = None;
        }
    }
}

impl State {
    /// Takes back the snapshots of evicted resources, and those from before a change that the log has forgotten.
    /// They are slow to drop, so the caller does that with no lock held.
    pub(super) fn take_back_snapshots(&self) -> Vec<Snapshot> {
        let is_cached = |resource: &str| {
            self.resources
                .get(resource)
                .is_none_or(|it| it.snapshot.is_some())
        };
        let mut loans = self.loans.lock();
        loans.forget_past_before(self.log.floor());
        loans.past.retain(|past| is_cached(&past.resource));
        let mut taken_back = Vec::new();
        loans.open.retain(|loan| {
            let Some(loan) = loan.upgrade() else {
                return false;
            };
            let resource = &loan.scope.resource;
            let may_keep =
                is_cached(resource) && self.log.last_forgotten(resource, None) <= loan.lent_at;
            if !may_keep {
                taken_back.extend(loan.snapshot.lock().take());
            }
            may_keep
        });
        taken_back
    }
}
