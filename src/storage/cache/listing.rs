//! Lists. Each shows one revision, as all the pages of one list must:
//! <https://kubernetes.io/docs/reference/using-api/api-concepts/#retrieving-large-results-sets-in-chunks>.
//!
//! | The resource, and the changes since that revision, are | The list reads |
//! |---|---|
//! | In the cache, and there are no changes | The current snapshot |
//! | In the cache | A copy of the current snapshot with those changes undone |
//! | Not in the cache, or the snapshot has been [taken back](super::loans) | The database |

use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use parking_lot::Mutex;

use super::{
    Cache, OBJECT_OVERHEAD, Scope, Snapshot, State, loans::Loan, snapshot::SnapshotScan,
    watch::too_old,
};
use crate::{
    base::{
        error::{Error, Result},
        memory::Reservation,
        object::Encoded,
        timing,
    },
    storage::{
        backend::{Batch, Disk},
        change::Key,
    },
};

pub(in crate::storage) struct Listing {
    pub revision: u64,
    /// How many objects the namespace or the resource has, if that is known.
    pub count: Option<u64>,
    pub objects: BoxStream<'static, Result<Encoded>>,
    /// Filled with the last key that it has passed, if the list ends early.
    pub stopped_after: Option<Arc<OnceLock<Key>>>,
}

impl Cache {
    /// The objects in `scope` whose keys follow `after`: now, or at a revision that has been reached.
    /// It fails with 410 if that revision is older than the history.
    pub(in crate::storage) async fn list(
        self: &Arc<Self>,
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
        if let Some(revision) = exactly.filter(|it| self.state.read().log.gap_at(*it).is_some()) {
            return Err(too_old(revision, loan.lent_at));
        }
        let (revision, count) = self.lend_snapshot(&loan, exactly);
        // Asked now, so that a revision which is gone is an answer, and not a list that breaks off.
        if exactly.is_some() && loan.snapshot.lock().is_none() {
            let disk = disk
                .as_ref()
                .ok_or_else(|| too_old(revision, loan.lent_at))?;
            disk.check_readable(revision).await?;
        }
        let scope = &loan.scope;
        let stopped_after = scope.may_stop_early.then(Arc::default);
        let reader = ListReader {
            cache: self.clone(),
            expected: count.filter(|_| after.is_none() && !scope.has_selectors()),
            scan: SnapshotScan::new(scope.clone(), after),
            loan,
            revision,
            disk,
            from_disk: None,
            progress: None,
            stopped_after: stopped_after.clone(),
        };
        let batches = stream::try_unfold(reader, |mut reader| async move {
            let Some((objects, reservation)) = reader.next().await? else {
                return Ok::<_, Error>(None);
            };
            // The reservation lasts until the next batch is asked for.
            let objects = objects.into_iter().inspect(move |_| _ = &reservation);
            Ok(Some((stream::iter(objects), reader)))
        });
        Ok(Listing {
            revision,
            count,
            objects: batches.try_flatten().boxed(),
            stopped_after,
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
        loans.lock().add(loan);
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
    cache: Arc<Cache>,
    loan: Arc<Loan>,
    scan: SnapshotScan,
    revision: u64,
    disk: Option<Arc<dyn Disk>>,
    /// Set once the list has no snapshot.
    from_disk: Option<BoxStream<'static, Result<Batch>>>,
    /// How many objects are still to come, if that is known.
    expected: Option<u64>,
    /// The key that the list has passed, once that is a later one than it began with.
    progress: Option<Key>,
    stopped_after: Option<Arc<OnceLock<Key>>>,
}

type Objects = Vec<Result<Encoded>>;

impl ListReader {
    /// A batch, which may be empty, and the memory that is set aside for it. `None` at the end.
    async fn next(&mut self) -> Result<Option<(Objects, Option<Reservation>)>> {
        if self.scan.is_finished() || self.stops_early() {
            return Ok(None);
        }
        let began_at = self.scan.passed();
        let snapshot = self.loan.snapshot.lock().clone();
        let (batch, reservation) = match snapshot {
            Some(snapshot) => (self.next_in(snapshot).await, None),
            None => match Box::pin(self.next_from_disk()).await? {
                Some(read) => read,
                None => return self.check_count().map(|()| None),
            },
        };
        let given = batch.objects.len() as u64;
        self.expected = self.expected.map(|expected| expected.saturating_sub(given));
        if batch.passed > began_at {
            self.progress = Some(batch.passed);
        }
        Ok(Some((batch.objects, reservation)))
    }

    fn stops_early(&self) -> bool {
        let Some((stopped_after, passed)) = self.stopped_after.as_ref().zip(self.progress.as_ref())
        else {
            return false;
        };
        timing::is_running_late() && stopped_after.set(passed.clone()).is_ok()
    }

    async fn next_in(&mut self, snapshot: Snapshot) -> Batch {
        let objects = self.scan.next_batch(&snapshot);
        drop(snapshot);
        // Fetched together, the objects reach the CPU's cache in a fraction of the time that they take one by one.
        std::hint::black_box(objects.iter().fold(0, |sum, it| {
            sum ^ it.metadata_json().len() ^ usize::from(it.as_ref()[0])
        }));
        // A long search that finds nothing must let its request's deadline pass, and other requests run.
        if objects.is_empty() && !self.scan.is_finished() {
            tokio::task::yield_now().await;
        }
        Batch {
            objects: objects.into_iter().map(Ok).collect(),
            passed: self.scan.passed(),
        }
    }

    async fn next_from_disk(&mut self) -> Result<Option<(Batch, Option<Reservation>)>> {
        let Loan { scope, lent_at, .. } = &*self.loan;
        let disk = self
            .disk
            .clone()
            .ok_or_else(|| too_old(self.revision, *lent_at))?;
        let mut reservation = self.cache.reserve_batch(scope, 1).await?;
        let rest = || disk.list(scope.clone(), self.revision, Some(self.scan.passed()));
        let Some(batch) = self.from_disk.get_or_insert_with(rest).try_next().await? else {
            return Ok(None);
        };
        if let Some(reservation) = &mut reservation {
            let sizes = batch
                .objects
                .iter()
                .flatten()
                .map(|it| it.json().len() + OBJECT_OVERHEAD);
            reservation.shrink_to(sizes.sum());
        }
        Ok(Some((batch, reservation)))
    }

    /// A list that is short must not pass for the whole.
    fn check_count(&self) -> Result<()> {
        match self.expected {
            Some(missing @ 1..) => Err(Error::unreadable(format_args!(
                "{missing} of the {} vanished from the database",
                self.loan.scope.resource
            ))),
            _ => Ok(()),
        }
    }
}
