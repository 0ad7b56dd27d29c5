//! What a process holds in memory: the latest changes, the resources that fit, and the most used objects of
//! those that do not. It holds only what is durable. With no database behind it, it holds every object.

mod cursor;
mod hot;
mod listing;
mod loans;
mod log;
mod mirror;
mod past;
mod resident;
mod scope;
mod snapshot;
mod watch;

use std::{
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use arc_swap::ArcSwap;
use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use tokio::{sync::Notify, time::Instant};

pub(crate) use self::mirror::Mirror;
use self::{cursor::Cursors, hot::Hot, loans::Loans, log::Log, resident::Holding};
#[cfg(feature = "database")]
pub(super) use self::{resident::Candidate, watch::too_old};
pub(super) use self::{scope::Scope, snapshot::Snapshot};
use super::{
    backend::BATCH_BYTES,
    change::{Change, FIRST_REVISION, Key},
    deleted::are_copies,
    hold::Hold,
    keeping::Keeping,
    settings::Settings,
};
use crate::base::{
    error::Result,
    memory::{Allowance, Reservation},
    object::Encoded,
};

/// What an object costs in memory beside its JSON, roughly.
const OBJECT_OVERHEAD: usize = 512;
/// What was read longer ago than this many changes is not worth checking against them.
const MAX_CHANGES_SINCE_READ: u64 = 1024;
/// For the batches that clients' lists and watches have read from the database, and have yet to send.
const BATCHES_BYTES: usize = 64 << 20;

pub(super) struct Cache {
    settings: Mutex<Settings>,
    /// Taken before any lock but `settings`, which is never held.
    state: RwLock<State>,
    cursors: Mutex<Cursors>,
    advanced: Notify,
    /// Told when a resource may have been left on the disk, where selectors need an index.
    pub left_on_disk: Notify,
    /// Counts the times that it has started over.
    history: AtomicU64,
    batches: Allowance,
    pub hold: Arc<Hold>,
    pub keeping: ArcSwap<Keeping>,
    pub encryption: super::encryption::Encryption,
    /// As it was last measured.
    pub usage: Mutex<Option<super::Usage>>,
}

struct State {
    /// A resource that is not here has no objects.
    resources: HashMap<Arc<str>, Holding>,
    /// `None` if there is no database, and so nothing may be left out.
    hot: Option<Hot>,
    log: Log,
    loans: Arc<Mutex<Loans>>,
}

pub(super) enum Cached {
    /// The object, or that there is none.
    Known(Option<Encoded>),
    /// The database knows, and this is the revision to ask it about.
    OnDisk { revision: u64 },
}

impl Cached {
    /// `None` also if only the database knows.
    pub(super) fn known(self) -> Option<Encoded> {
        match self {
            Self::Known(object) => object,
            Self::OnDisk { .. } => None,
        }
    }
}

impl State {
    fn starting_after(revision: u64) -> Self {
        Self {
            resources: HashMap::default(),
            hot: None,
            log: Log::starting_after(revision),
            loans: Arc::default(),
        }
    }

    fn has_database(&self) -> bool {
        self.hot.is_some()
    }

    fn stored_bytes(&self) -> usize {
        self.resources.values().map(|holding| holding.bytes).sum()
    }

    fn store(&mut self, change: &Change) {
        let holding = self
            .resources
            .entry(change.resource.clone())
            .or_insert_with(Holding::empty);
        holding.count(change);
        match (&mut holding.snapshot, &self.hot) {
            (Some(snapshot), _) => snapshot.set(&change.key, change.stored()),
            (None, Some(hot)) => {
                // Deleted objects are seldom read, and would push live ones out.
                let stored = change.stored().filter(|_| !are_copies(&change.resource));
                hot.set(&change.resource, &change.key, stored);
            }
            (None, None) => {}
        }
    }

    /// Forgets what is past the settings. What it returns is slow to drop.
    fn trim(&mut self, settings: &Settings, now: Instant, left_on_disk: &Notify) -> Vec<Snapshot> {
        let floor = self.log.floor();
        let mut dropped = Vec::new();
        if self.has_database() {
            self.log.trim(settings, settings.log_bytes(), now);
            dropped = self.evict(settings);
            if !dropped.is_empty() {
                left_on_disk.notify_one();
            }
        } else {
            // The more there is to list, the longer a client needs its version, and the more a 410 costs.
            let max_bytes = settings.cache_bytes.max(self.stored_bytes());
            self.log.trim(settings, max_bytes, now);
        }
        if !dropped.is_empty() || self.log.floor() != floor {
            dropped.extend(self.take_back_snapshots());
        }
        dropped
    }
}

impl Cache {
    pub(super) fn new(settings: Settings) -> Self {
        Self {
            settings: Mutex::new(settings),
            state: RwLock::new(State::starting_after(FIRST_REVISION)),
            cursors: Mutex::default(),
            advanced: Notify::new(),
            left_on_disk: Notify::new(),
            history: AtomicU64::new(0),
            batches: Allowance::new(BATCHES_BYTES),
            hold: Arc::default(),
            keeping: ArcSwap::default(),
            encryption: Default::default(),
            usage: Mutex::default(),
        }
    }

    pub(super) fn settings(&self) -> Settings {
        *self.settings.lock()
    }

    pub(super) fn configure(&self, change: impl FnOnce(&mut Settings)) {
        change(&mut self.settings.lock());
    }

    /// Starts empty, with no database.
    pub(super) fn start_after(&self, revision: u64) {
        self.start_over(State::starting_after(revision));
    }

    /// Starts in front of a database, whose resources have this many objects and bytes.
    pub(super) fn start_on_disk(
        &self,
        revision: u64,
        sizes: impl Iterator<Item = (Arc<str>, usize, usize)>,
        gaps: Vec<Range<u64>>,
    ) {
        let resources = sizes
            .map(|(resource, objects, bytes)| (resource, Holding::on_disk(objects, bytes)))
            .collect();
        let hot = Some(Hot::new(self.settings().hot_bytes()));
        let mut state = State {
            resources,
            hot,
            ..State::starting_after(revision)
        };
        (state.log.gaps, state.log.can_extend) = (gaps, true);
        self.start_over(state);
    }

    /// Nothing links the two histories, so every watch expires.
    fn start_over(&self, new: State) {
        let mut state = self.state.write();
        let outdated = std::mem::replace(&mut *state, new);
        self.history.fetch_add(1, SeqCst);
        self.cursors.lock().expire_all();
        drop(state);
        outdated.loans.lock().take_back_all();
        self.advanced.notify_waiters();
    }

    /// Changes whenever the cache starts over.
    pub(super) fn history(&self) -> u64 {
        self.history.load(SeqCst)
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

    pub(super) fn get(&self, resource: &str, key: &str) -> Cached {
        let state = self.state.read();
        match state
            .resources
            .get(resource)
            .map(|holding| &holding.snapshot)
        {
            None => Cached::Known(None),
            Some(Some(snapshot)) => Cached::Known(snapshot.get(key).cloned()),
            Some(None) => match state.hot.as_ref().and_then(|hot| hot.get(resource, key)) {
                Some(object) => Cached::Known(Some(object)),
                None => Cached::OnDisk {
                    revision: state.log.revision(),
                },
            },
        }
    }

    /// Offers objects that were read from the database at a revision. Those that are still current may be kept.
    pub(super) fn remember<'a>(
        &self,
        resource: &Arc<str>,
        objects: impl Iterator<Item = (&'a Key, &'a Encoded)>,
        read_at: u64,
    ) {
        let state = self.state.read();
        let is_on_disk = state
            .resources
            .get(resource)
            .is_some_and(|holding| holding.snapshot.is_none());
        let is_recent = read_at >= state.log.floor()
            && read_at + MAX_CHANGES_SINCE_READ >= state.log.revision();
        let Some(hot) = state.hot.as_ref().filter(|_| is_on_disk && is_recent) else {
            return;
        };
        let changed: foldhash::HashSet<_> =
            state.log.after(read_at).map(|change| &change.key).collect();
        for (key, object) in objects.filter(|(key, _)| !changed.contains(key)) {
            hot.set(resource, key, Some(object));
        }
    }

    pub(super) fn counts(&self) -> Vec<(String, usize)> {
        let state = self.state.read();
        let mut counts: Vec<_> = state
            .resources
            .iter()
            .map(|(name, held)| (name.to_string(), held.objects))
            .collect();
        counts.sort_unstable();
        counts
    }

    /// The size of the JSON of every object.
    pub(super) fn stored_bytes(&self) -> usize {
        self.state.read().stored_bytes()
    }

    /// Waits until there is memory for a reader's next batch, which has this many copies of an object at most.
    async fn reserve_batch(&self, scope: &Scope, copies: usize) -> Result<Option<Reservation>> {
        let Some(reader) = &scope.reader else {
            return Ok(None);
        };
        let bytes = BATCH_BYTES + copies * self.settings().max_object_bytes;
        self.batches.reserve(&reader.name, bytes).await.map(Some)
    }

    /// Forgets every change, and goes on from `revision` with the same objects. Every watch expires.
    pub(super) fn end_history(&self, revision: u64) {
        let mut state = self.state.write();
        state.log = Log::starting_after(revision);
        self.cursors.lock().expire_all();
    }

    /// Shows durable changes to readers and watchers.
    pub(super) fn apply(&self, changes: impl IntoIterator<Item = Change>) {
        let now = Instant::now();
        let settings = self.settings();
        let mut to_wake = Vec::new();
        let mut state = self.state.write();
        let mut cursors = self.cursors.lock();
        for change in changes {
            let skipped = state.log.revision() + 1..change.revision;
            if !skipped.is_empty() {
                cursors.expire(skipped.clone());
                state.log.gaps.push(skipped);
            }
            state.store(&change);
            cursors.announce(&change, &mut to_wake);
            // Without a database the new object is current, or is a later change's old one.
            let holds_new_object = state.has_database() || change.deleted;
            state.log.push(change, holds_new_object, now);
        }
        cursors.offer_bookmarks(now, &mut to_wake);
        drop(cursors);
        let dropped = state.trim(&settings, now, &self.left_on_disk);
        drop(state);
        drop(dropped);
        self.advanced.notify_waiters();
        for cursor in to_wake {
            cursor.waker.wake();
        }
    }
}
