//! Keeping the cache in step with what other processes write, and noticing a restore or an edit.

use std::{
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::sync::{mpsc, oneshot};

use super::{
    Engine, WAITERS,
    database::{Mark, Select, new_history_after},
    failure::Failure,
    index::Index,
    pace::Pace,
    row::Row,
};
use crate::base::counters::DATABASE_ERRORS;

/// How long a lost notification or a dead connection can go unnoticed while there are no requests.
const POLL: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(FIRST_RETRY)
    .with_max_delay(POLL)
    .without_max_times();

/// Sent to once the cache is current, and dropped if it cannot be made so.
pub(super) type Waiter = oneshot::Sender<()>;

impl Engine {
    /// The one reader of changes in this process. It never returns.
    pub(super) async fn follow(&self, mut requests: mpsc::Receiver<Waiter>) {
        let mut waiters = Vec::new();
        let mut retries = RETRIES.build();
        let mut reported = String::new();
        let mut pace = Pace::QUIET;
        loop {
            let pause = if self.is_up() {
                POLL
            } else {
                retries.next().unwrap_or(POLL)
            };
            tokio::select! {
                // Only those who asked before the check begins can be answered by it.
                1.. = requests.recv_many(&mut waiters, WAITERS) => {}
                () = pace.wait(self.notified(), || self.cache.revision()) => self.is_polling.store(pace.is_polling(), SeqCst),
                () = tokio::time::sleep(pause) => {}
            }
            if self.is_up() && !self.database.is_shared() {
                continue;
            }
            match self.catch_up().await {
                Ok(()) => {
                    for waiter in waiters.drain(..) {
                        // A caller that has gone needs no answer.
                        let _ = waiter.send(());
                    }
                    retries = RETRIES.build();
                    reported.clear();
                }
                Err(failure) => {
                    waiters.clear();
                    if reported != failure.to_string() {
                        tracing::warn!(%failure, "cannot use the database yet");
                        reported = failure.to_string();
                    }
                    // However many requests ask.
                    tokio::time::sleep(FIRST_RETRY).await;
                }
            }
        }
    }

    /// Waits for a hint that the database has more than the cache.
    async fn notified(&self) {
        tokio::select! {
            () = self.database.notified() => {}
            () = self.left_to_follower.notified() => {}
        }
    }

    /// Applies every change that was committed before this call. Requests get 503 from a failure to the next success.
    pub(super) async fn catch_up(&self) -> Result<(), Failure> {
        let outcome = match self.advance().await {
            // A fresh look deals with these.
            Err(Failure::Compacted { .. } | Failure::Restored | Failure::Disconnected(_)) => {
                self.advance().await
            }
            outcome => outcome,
        };
        let was_up = self.is_up.swap(outcome.is_ok(), SeqCst);
        match &outcome {
            Ok(()) if was_up => {}
            Ok(()) => tracing::info!("the database is back"),
            Err(failure) => {
                // It may come back from a snapshot, or as another server.
                self.cache.hold.doubt();
                DATABASE_ERRORS.add(["follow"]);
                if was_up {
                    tracing::error!(%failure, "lost the database; requests get 503 until it is back");
                }
            }
        }
        outcome
    }

    pub(super) async fn advance(&self) -> Result<(), Failure> {
        let mut mark = self.applied.lock().await;
        let newest = std::cmp::max_by_key(*self.acknowledged.lock(), *mark, |mark| mark.revision);
        let (rows, mut head) = match self.is_polling.load(SeqCst) {
            true => {
                self.database
                    .poll(log_after(mark.revision, i64::MAX as u64), newest.revision)
                    .await?
            }
            false => (Vec::new(), self.database.head(newest.revision).await?),
        };
        if head.has_diverged_from(newest) {
            self.is_up.store(false, SeqCst);
            self.cache.hold.doubt();
            tracing::warn!(
                "the database was restored or edited, or has failed over: starting a new history, so watches expire"
            );
            self.database
                .start_new_history(new_history_after(newest.revision.max(head.revision)))
                .await?;
            head = self.database.head(newest.revision).await?;
            if head.has_diverged_from(newest) {
                return Err(Failure::Restored);
            }
        }
        if head.compacted > mark.revision {
            tracing::info!(
                "the database's history does not go on from this process's: emptying the cache"
            );
            self.cache.hold.doubt();
            return self.start_over(&mut mark).await;
        }
        match self.replay(&mut mark, rows, head.revision).await {
            Err(failure) if failure.is_damage() => {
                tracing::error!(%failure, "cannot read another replica's change: emptying the cache");
                return self.start_over(&mut mark).await;
            }
            replayed => replayed?,
        }
        if self.database.is_shared() {
            self.cache.forget_up_to(head.compacted);
        }
        if head.fields_version != self.index.load().version {
            let summary = self.database.summary().await?;
            // The index is filled in from the cache's revision, which must not be from before it began.
            self.replay(&mut mark, Vec::new(), summary.mark.revision)
                .await?;
            self.index
                .store(Arc::new(Index::new(summary.fields_version, summary.fields)));
        }
        Ok(())
    }

    /// Forgets all that was derived from the database, and goes on from its head.
    pub(super) async fn start_over(&self, mark: &mut Mark) -> Result<(), Failure> {
        let summary = self.database.summary().await?;
        // Bytes can be a few short: a row that was moved up has a longer version than it was measured with.
        let sizes = summary.counts.into_iter().map(|count| {
            let [objects, bytes] = [count.objects, count.bytes].map(|it| it.max(0) as usize);
            (count.resource, objects, bytes)
        });
        self.cache
            .start_on_disk(summary.mark.revision, sizes, summary.gaps);
        self.index
            .store(Arc::new(Index::new(summary.fields_version, summary.fields)));
        *mark = summary.mark;
        self.cache.hold.note_commit(summary.mark);
        self.served.check_again();
        self.has_started_over.notify_one();
        Ok(())
    }

    /// Applies the changes up to a revision that the database has reached, of which `rows` are the first.
    async fn replay(
        &self,
        mark: &mut Mark,
        mut rows: Vec<Row>,
        target: u64,
    ) -> Result<(), Failure> {
        while mark.revision < target {
            if rows.is_empty() {
                let log = log_after(mark.revision, target);
                rows = self.database.rows(log, mark.revision).await?;
            }
            self.check_none_left_out(mark.revision, &rows).await?;
            let last = rows.last().ok_or_else(|| Failure::gap(target))?;
            let reached = Mark {
                revision: last.revision,
                written: Some(last.written),
            };
            self.cache
                .apply(self.changes_of(&rows, mark.revision).await?);
            *mark = reached;
            self.cache.hold.note_commit(reached);
            rows.clear();
        }
        Ok(())
    }

    /// Each row must have the next revision, unless the counter is known to have skipped there.
    async fn check_none_left_out(&self, mut before: u64, rows: &[Row]) -> Result<(), Failure> {
        for row in rows {
            if row.revision != before + 1
                && self.database.head_and_gap(row.revision - 1).await?.1 != Some(before)
            {
                return Err(Failure::gap(row.revision));
            }
            before = row.revision;
        }
        Ok(())
    }
}

fn log_after(after: u64, up_to: u64) -> Select {
    Select::Log {
        after,
        up_to,
        within: None,
    }
}
