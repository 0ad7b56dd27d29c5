//! Lists. Each shows one revision, as all the pages of one list must:
//! <https://kubernetes.io/docs/reference/using-api/api-concepts/#retrieving-large-results-sets-in-chunks>.
//!
//! | The resource, and the changes since that revision, are | The list reads |
//! |---|---|
//! | In the cache, and there are no changes | The current snapshot |
//! | In the cache | A copy of the current snapshot with those changes undone |
//! | Not in the cache, or the snapshot has been [taken back](super::loans) | The database |

use std::sync::Arc;

use foldhash::HashMap;
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use parking_lot::Mutex;

use super::{Cache, Scope, Snapshot, State, loans::Loan, snapshot::SnapshotScan, watch::too_old};
use crate::{
    base::{error::Result, object::Encoded},
    storage::{backend::Disk, change::Key},
};

pub(in crate::storage) struct Listing {
    pub revision: u64,
    /// How many objects the namespace or the resource has, if that is known.
    pub count: Option<u64>,
    pub objects: BoxStream<'static, Result<Encoded>>,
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
        let loan = Arc::new(Loan {
            scope: Arc::new(scope),
            lent_at: self.revision(),
            snapshot: Mutex::default(),
        });
        let (revision, count) = self.lend_snapshot(&loan, exactly);
        let scan = SnapshotScan::new(loan.scope.clone(), after);
        let mut batches = ListReader {
            loan,
            scan,
            revision,
            disk,
            from_disk: None,
        };
        // Read now, so that a revision which is gone is an answer, and not a list that breaks off.
        let first = batches.next().await?.unwrap_or_default();
        let rest = stream::try_unfold(batches, |mut batches| async move {
            Result::<_>::Ok(
                batches
                    .next()
                    .await?
                    .map(|batch| (stream::iter(batch).map(Ok), batches)),
            )
        });
        let objects = stream::iter(first)
            .map(Ok)
            .chain(TryStreamExt::try_flatten(rest))
            .boxed();
        Ok(Listing {
            revision,
            count,
            objects,
        })
    }

    /// Fills the loan, if the cache has what it takes. Gives the list's revision, and its count if that is known.
    fn lend_snapshot(&self, loan: &Arc<Loan>, exactly: Option<u64>) -> (u64, Option<u64>) {
        let scope = &*loan.scope;
        let state = self.state.read();
        let revision = exactly.unwrap_or(state.log.revision());
        let Some((mut snapshot, to_undo)) = state.way_back_to(scope, revision) else {
            return (revision, state.count_on_disk(scope, revision));
        };
        let loans = state.loans.clone();
        *loan.snapshot.lock() = Some(snapshot.clone());
        // With no database, a list has nowhere else to go on from, so its snapshot is never taken back.
        if state.has_database() {
            loans.lock().add(loan);
        }
        // Writers need not wait while the changes are undone.
        drop(state);

        if !to_undo.is_empty() {
            for (key, old) in &to_undo {
                snapshot.set(key, old.as_ref());
            }
            let mut loans = loans.lock();
            // The loan may have been taken back meanwhile.
            if let Some(lent) = loan.snapshot.lock().as_mut() {
                *lent = snapshot.clone();
                loans.keep_past(scope, revision, snapshot.clone());
            }
        }
        (
            revision,
            Some(snapshot.count(scope.namespace.as_deref()) as u64),
        )
    }
}

/// What each key that has changed since some revision held then.
type Undo = HashMap<Key, Option<Encoded>>;

impl State {
    /// A snapshot, and what to undo in it to see `scope` at `revision`. `None` if only the database can tell.
    fn way_back_to(&self, scope: &Scope, revision: u64) -> Option<(Snapshot, Undo)> {
        let current = match self.resources.get(&scope.resource) {
            Some(holding) => holding.snapshot.clone()?,
            None => Snapshot::default(),
        };
        if revision < self.log.horizon(scope) {
            return None;
        }
        if revision == self.log.revision() {
            return Some((current, Undo::default()));
        }
        if let Some(past) = self.loans.lock().past(scope, revision) {
            return Some((past, Undo::default()));
        }
        let mut to_undo = Undo::default();
        for change in self.log.after(revision) {
            if change.resource == scope.resource && scope.spans(&change.object) {
                // Only the first change to a key says what it held.
                to_undo
                    .entry(change.key.clone())
                    .or_insert_with(|| change.old.clone());
            }
        }
        Some((current, to_undo))
    }

    /// Of a resource that is not cached, only the current total is known.
    fn count_on_disk(&self, scope: &Scope, revision: u64) -> Option<u64> {
        let is_total = revision == self.log.revision() && scope.namespace.is_none();
        self.resources
            .get(&scope.resource)
            .filter(|_| is_total)
            .map(|holding| holding.objects as u64)
    }
}

/// One list, a batch at a time.
struct ListReader {
    loan: Arc<Loan>,
    scan: SnapshotScan,
    revision: u64,
    disk: Option<Arc<dyn Disk>>,
    /// Set once the list has no snapshot.
    from_disk: Option<BoxStream<'static, Result<Vec<Encoded>>>>,
}

impl ListReader {
    /// A batch, which may be empty. `None` at the end.
    async fn next(&mut self) -> Result<Option<Vec<Encoded>>> {
        if self.scan.is_finished() {
            return Ok(None);
        }
        let snapshot = self.loan.snapshot.lock().clone();
        let Some(batch) = snapshot.map(|snapshot| self.scan.next_batch(&snapshot)) else {
            return self.next_from_disk().await;
        };
        // A long search that finds nothing must let its request's deadline pass, and other requests run.
        if batch.is_empty() && !self.scan.is_finished() {
            tokio::task::yield_now().await;
        }
        Ok(Some(batch))
    }

    async fn next_from_disk(&mut self) -> Result<Option<Vec<Encoded>>> {
        let disk = self
            .disk
            .clone()
            .ok_or_else(|| too_old(self.revision, self.loan.lent_at))?;
        let rest = || {
            disk.list(
                self.loan.scope.clone(),
                self.revision,
                Some(self.scan.passed()),
            )
        };
        self.from_disk.get_or_insert_with(rest).try_next().await
    }
}
