//! Every stored object and the recent changes, in memory. It holds only what is durable.

mod log;
mod mirror;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod replay;
mod scope;
mod snapshot;
mod watcher;

use std::{collections::VecDeque, sync::Arc};

use compact_str::CompactString;
use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use tokio::{sync::Notify, time::Instant};

pub(crate) use self::mirror::Mirror;
use self::{log::Log, snapshot::Snapshot, watcher::Cursors};
pub(super) use self::{log::Retention, scope::Scope};
use super::change::{Change, Write};
use crate::base::{error::Result, object::Encoded};

/// The revision of an empty storage. Zero would mean "any version" to a client.
const FIRST_REVISION: u64 = 1;
/// How many paged lists of a changing resource can go on without undoing history for every page.
const REWOUND_SNAPSHOTS: usize = 8;

pub(super) struct Cache {
    retention: Retention,
    /// Taken before any other lock.
    state: RwLock<State>,
    cursors: Mutex<Cursors>,
    advanced: Notify,
}

struct State {
    resources: HashMap<Arc<str>, Snapshot>,
    log: Log,
    /// Shared, so that a list can add to it after letting go of the state.
    rewound: Arc<Mutex<VecDeque<Rewound>>>,
}

/// A snapshot of the past, which is right for one namespace or for all.
struct Rewound {
    of: (Arc<str>, Option<CompactString>, u64),
    snapshot: Snapshot,
}

/// What a batch of writes would do, if nothing else is applied first.
pub(super) struct Plan {
    pub changes: Vec<Change>,
    /// The answer to each write, once the changes are durable.
    pub outcomes: Vec<Result<Encoded>>,
}

impl State {
    fn starting_after(revision: u64) -> Self {
        Self { resources: HashMap::default(), log: Log::starting_after(revision), rewound: Arc::default() }
    }

    fn get(&self, resource: &str, key: &str) -> Option<&Encoded> {
        self.resources.get(resource)?.get(key)
    }

    fn store(&mut self, change: &Change) {
        self.resources.entry(change.resource.clone()).or_default().set(&change.key, change.stored());
    }
}

impl Cache {
    pub(super) fn new(retention: Retention) -> Self {
        Self {
            retention,
            state: RwLock::new(State::starting_after(FIRST_REVISION)),
            cursors: Mutex::default(),
            advanced: Notify::new(),
        }
    }

    /// For a cache that has not been used yet.
    pub(super) fn start_after(&self, revision: u64) {
        *self.state.write() = State::starting_after(revision);
    }

    pub(super) fn revision(&self) -> u64 {
        self.state.read().log.revision()
    }

    /// Waits until `revision` has been applied.
    pub(super) async fn reach(&self, revision: u64) {
        self.until(|| self.revision() >= revision).await;
    }

    async fn until(&self, condition: impl Fn() -> bool) {
        loop {
            let advanced = self.advanced.notified();
            if condition() {
                return;
            }
            advanced.await;
        }
    }

    pub(super) fn get(&self, resource: &str, key: &str) -> Option<Encoded> {
        self.state.read().get(resource, key).cloned()
    }

    pub(super) fn counts(&self) -> Vec<(String, usize)> {
        let count = |(resource, snapshot): (&Arc<str>, &Snapshot)| (resource.to_string(), snapshot.count(None));
        let mut counts: Vec<_> = self.state.read().resources.iter().map(count).collect();
        counts.sort_unstable();
        counts
    }

    /// The state of `scope` now, or at a revision that has been reached. `None` if that is forgotten.
    pub(super) fn snapshot(&self, scope: &Scope, exactly: Option<u64>) -> Option<(u64, Snapshot)> {
        let state = self.state.read();
        let mut snapshot = state.resources.get(&scope.resource).cloned().unwrap_or_default();
        let Some(revision) = exactly.filter(|revision| *revision != state.log.revision()) else {
            return Some((state.log.revision(), snapshot));
        };
        if !(state.log.horizon(scope)..state.log.revision()).contains(&revision) {
            return None;
        }
        let of = (scope.resource.clone(), scope.namespace.clone(), revision);
        if let Some(rewound) = state.rewound.lock().iter().find(|rewound| rewound.of == of) {
            return Some((revision, rewound.snapshot.clone()));
        }
        // Only the first change to a key says what it was.
        let mut earlier = HashMap::default();
        for change in state.log.after(revision).filter(|change| change.resource == scope.resource) {
            if scope.spans(&change.object) {
                earlier.entry(change.key.clone()).or_insert_with(|| change.old.clone());
            }
        }
        let rewound = state.rewound.clone();
        drop(state);
        for (key, old) in &earlier {
            snapshot.set(key, old.as_ref());
        }
        if !earlier.is_empty() {
            let mut rewound = rewound.lock();
            rewound.truncate(REWOUND_SNAPSHOTS - 1);
            rewound.push_front(Rewound { of, snapshot: snapshot.clone() });
        }
        Some((revision, snapshot))
    }

    /// Checks each write against the state that those before it would leave.
    pub(super) fn plan(&self, writes: &[Write]) -> Plan {
        let state = self.state.read();
        let mut changes: Vec<Change> = Vec::with_capacity(writes.len());
        let base = writes.iter().map(|write| write.above).fold(state.log.revision(), u64::max);
        let outcome = |write: &Write| {
            let earlier = changes.iter().rfind(|change| change.key == write.key && change.resource == write.resource);
            let stored = earlier.map_or_else(|| state.get(&write.resource, &write.key), Change::stored);
            let change = write.against(stored, base + changes.len() as u64 + 1)?;
            let object = change.object.clone();
            changes.push(change);
            Ok(object)
        };
        let outcomes = writes.iter().map(outcome).collect();
        Plan { changes, outcomes }
    }

    /// Nothing links the two histories, so every watch expires.
    fn start_over(&self, new: State) {
        let mut state = self.state.write();
        let outdated = std::mem::replace(&mut *state, new);
        self.cursors.lock().expire();
        drop((state, outdated));
        self.advanced.notify_waiters();
    }

    /// Shows durable changes to readers and watchers. They follow on from the current revision, or leap.
    pub(super) fn apply(&self, changes: impl IntoIterator<Item = Change>) {
        let (now, mut due) = (Instant::now(), Vec::new());
        {
            let mut state = self.state.write();
            let mut cursors = self.cursors.lock();
            for change in changes {
                if change.revision > state.log.revision() + 1 {
                    state.log = Log::starting_after(change.revision - 1);
                    cursors.expire();
                }
                state.store(&change);
                cursors.announce(&change, &mut due);
                state.log.push(change, now);
            }
            cursors.offer_bookmarks(now, &mut due);
            // The more there is to list, the longer a client needs its version, and the more a 410 costs.
            let bytes = self.retention.bytes.max(state.resources.values().map(Snapshot::bytes).sum());
            state.log.trim(&Retention { bytes, ..self.retention }, now);
            // An older snapshot would keep objects alive that the log no longer accounts for.
            state.rewound.lock().retain(|Rewound { of: (.., revision), .. }| *revision >= state.log.floor());
        }
        due.iter().for_each(|cursor| cursor.wake());
        self.advanced.notify_waiters();
    }
}
