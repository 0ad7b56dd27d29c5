//! Lists. Each shows one revision, from a snapshot in memory or from the database.
//!
//! A snapshot keeps alive whatever has been replaced since it was taken. So it is only lent to a list, and is
//! recalled once the log no longer accounts for those objects. The list then goes on from the database.

use std::{
    collections::VecDeque,
    sync::{Arc, Weak},
    task::Poll,
};

use compact_str::CompactString;
use foldhash::HashMap;
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use parking_lot::Mutex;

use super::{Cache, Scope, Snapshot, State, snapshot::Selection, watcher::too_old};
use crate::{
    base::{error::Result, object::Encoded},
    storage::{backend::Disk, change::Key},
};

/// How many paged lists of a changing resource can go on without undoing history for every page.
const REWOUND_SNAPSHOTS: usize = 8;

pub(in crate::storage) struct Listing {
    pub revision: u64,
    /// How many objects the namespace or the resource has, if that is known.
    pub count: Option<u64>,
    pub objects: BoxStream<'static, Result<Encoded>>,
}

/// The snapshots that the cache keeps, or has lent, beside the current ones.
#[derive(Default)]
pub(super) struct Readers {
    loans: Vec<Weak<Loan>>,
    rewound: VecDeque<Rewound>,
}

struct Loan {
    scope: Arc<Scope>,
    lent_at: u64,
    snapshot: Mutex<Option<Snapshot>>,
}

/// A snapshot of the past, which is right for one namespace or for all.
struct Rewound {
    resource: Arc<str>,
    namespace: Option<CompactString>,
    revision: u64,
    snapshot: Snapshot,
}

impl Readers {
    pub(super) fn forget_before(&mut self, floor: u64) {
        self.rewound.retain(|rewound| rewound.revision >= floor);
    }

    pub(super) fn recall_all(&mut self) {
        self.rewound.clear();
        for loan in self.loans.drain(..).filter_map(|loan| loan.upgrade()) {
            *loan.snapshot.lock() = None;
        }
    }

    fn record(&mut self, loan: &Arc<Loan>) {
        if self.loans.len() == self.loans.capacity() {
            self.loans.retain(|loan| loan.strong_count() > 0);
        }
        self.loans.push(Arc::downgrade(loan));
    }

    fn rewound(&self, scope: &Scope, revision: u64) -> Option<Snapshot> {
        let is_same = |it: &&Rewound| it.resource == scope.resource && it.namespace == scope.namespace;
        self.rewound.iter().filter(is_same).find(|it| it.revision == revision).map(|it| it.snapshot.clone())
    }
}

impl State {
    /// Takes back the snapshots of evicted resources, and those from before a change that has been forgotten.
    pub(super) fn recall_snapshots(&self) -> Vec<Snapshot> {
        let is_held = |resource: &str| self.resources.get(resource).is_none_or(|holding| holding.snapshot.is_some());
        let mut readers = self.readers.lock();
        readers.forget_before(self.log.floor());
        readers.rewound.retain(|rewound| is_held(&rewound.resource));
        let mut recalled = Vec::new();
        readers.loans.retain(|loan| {
            let Some(loan) = loan.upgrade() else { return false };
            let resource = &loan.scope.resource;
            let may_keep = is_held(resource) && self.log.last_forgotten(resource, None) <= loan.lent_at;
            if !may_keep {
                recalled.extend(loan.snapshot.lock().take());
            }
            may_keep
        });
        recalled
    }
}

impl Cache {
    /// The objects in `scope` whose keys follow `after`: now, or at a revision that has been reached.
    /// It fails with 410 if that revision is older than the history.
    pub(in crate::storage) async fn list(
        &self,
        scope: Scope,
        exactly: Option<u64>,
        after: Option<Key>,
        disk: Option<Arc<dyn Disk>>,
    ) -> Result<Listing> {
        let loan = Arc::new(Loan { scope: Arc::new(scope), lent_at: self.revision(), snapshot: Mutex::default() });
        let (revision, count) = self.lend(&loan, exactly);
        let selection = Selection::new(loan.scope.clone(), after);
        let mut reader = Reader { loan, selection, revision, disk, from_disk: None };
        // Read now, so that a revision which is gone is an answer, and not a list that breaks off.
        let first = reader.next().await?.unwrap_or_default();
        let rest = stream::try_unfold(reader, |mut reader| async move {
            Ok(reader.next().await?.map(|batch| (stream::iter(batch).map(Ok), reader)))
        });
        let objects = stream::iter(first).map(Ok).chain(TryStreamExt::try_flatten(rest)).boxed();
        Ok(Listing { revision, count, objects })
    }

    /// Fills the loan if memory has what it needs. Gives the list's revision, and its count if that is known.
    fn lend(&self, loan: &Arc<Loan>, exactly: Option<u64>) -> (u64, Option<u64>) {
        let scope = &*loan.scope;
        let count = |snapshot: &Snapshot| snapshot.count(scope.namespace.as_deref()) as u64;
        let state = self.state.read();
        let revision = exactly.unwrap_or(state.log.revision());
        let is_latest = revision == state.log.revision();
        let holding = state.resources.get(&scope.resource);
        let current = holding.map_or_else(|| Some(Snapshot::default()), |holding| holding.snapshot.clone());
        let Some(current) = current.filter(|_| revision >= state.log.horizon(scope)) else {
            let whole = holding.filter(|_| is_latest && scope.namespace.is_none());
            return (revision, whole.map(|holding| holding.objects as u64));
        };

        let readers = state.readers.clone();
        let rewound = if is_latest { None } else { readers.lock().rewound(scope, revision) };
        // Only the first change to a key says what it was.
        let mut earlier = HashMap::default();
        if rewound.is_none() {
            for change in state.log.after(revision).filter(|change| change.resource == scope.resource) {
                if scope.spans(&change.object) {
                    earlier.entry(change.key.clone()).or_insert_with(|| change.old.clone());
                }
            }
        }
        let mut snapshot = rewound.unwrap_or(current);
        *loan.snapshot.lock() = Some(snapshot.clone());
        if state.hot.is_some() {
            readers.lock().record(loan);
        }
        drop(state);

        if !earlier.is_empty() {
            for (key, old) in &earlier {
                snapshot.set(key, old.as_ref());
            }
            let mut readers = readers.lock();
            // Unless it has been recalled meanwhile.
            if let Some(lent) = loan.snapshot.lock().as_mut() {
                *lent = snapshot.clone();
                let resource = scope.resource.clone();
                let namespace = scope.namespace.clone();
                readers.rewound.truncate(REWOUND_SNAPSHOTS - 1);
                readers.rewound.push_front(Rewound { resource, namespace, revision, snapshot: snapshot.clone() });
            }
        }
        (revision, Some(count(&snapshot)))
    }
}

/// One list, a batch at a time.
struct Reader {
    loan: Arc<Loan>,
    selection: Selection,
    revision: u64,
    disk: Option<Arc<dyn Disk>>,
    from_disk: Option<BoxStream<'static, Result<Vec<Encoded>>>>,
}

impl Reader {
    /// A batch, which may be empty. `None` at the end.
    async fn next(&mut self) -> Result<Option<Vec<Encoded>>> {
        if self.selection.is_finished() {
            return Ok(None);
        }
        let snapshot = self.loan.snapshot.lock().clone();
        if let Some(batch) = snapshot.map(|snapshot| self.selection.next_batch(&snapshot)) {
            // A long search must let its request's deadline pass, and other requests run.
            if batch.is_empty() && !self.selection.is_finished() {
                yield_once().await;
            }
            return Ok(Some(batch));
        }
        let disk = self.disk.clone().ok_or_else(|| too_old(self.revision, self.loan.lent_at))?;
        let rest = || disk.list(self.loan.scope.clone(), self.revision, Some(self.selection.passed()));
        self.from_disk.get_or_insert_with(rest).try_next().await
    }
}

/// Unlike tokio's, this also works under [`List::into_vec`](crate::List::into_vec), which blocks the runtime.
async fn yield_once() {
    let mut has_yielded = false;
    std::future::poll_fn(|cx| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
