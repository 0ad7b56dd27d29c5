//! Work that no request waits for: indexing, compaction, retention, encryption, checks, preparing for reads, and
//! filling the cache.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use backon::{ExponentialBuilder, Retryable};
use tokio::time::{sleep, timeout};

use super::{Engine, database::Due, failure::Failure, walk::Walk};
use crate::{
    base::counters::DATABASE_ERRORS,
    storage::cache::{Candidate, Snapshot},
};

const LOG_PERIOD: Duration = Duration::from_secs(1);
/// The log is seen to sooner once this much has been written to it, so that a burst cannot outrun compaction.
const LOG_BYTES: i64 = 8 << 20;
const CACHE_PERIOD: Duration = Duration::from_secs(5);
const RETENTION_PERIOD: Duration = Duration::from_secs(2);
const ENCRYPTION_PERIOD: Duration = Duration::from_secs(2);
const USAGE_PERIOD: Duration = Duration::from_secs(10);
/// Checks are this far apart at least, and take no more than this share of the time.
const CHECK_PERIOD: Duration = Duration::from_secs(10);
const CHECK_SHARE: u32 = 500;
const RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_secs(1))
    .with_max_delay(Duration::from_secs(10))
    .without_max_times();

impl Engine {
    /// It never returns.
    pub(super) async fn run_upkeep(&self) {
        let log = async {
            loop {
                until_done("compact", || self.see_to_log()).await;
                let _ = timeout(LOG_PERIOD, self.log_has_grown.notified()).await;
            }
        };
        let retention = async {
            let swept = parking_lot::Mutex::default();
            loop {
                sleep(RETENTION_PERIOD).await;
                until_done("retention", || self.remove_outdated(&swept)).await;
            }
        };
        let encryption = async {
            let state = tokio::sync::Mutex::default();
            loop {
                until_done("encrypt", || self.reencrypt(&state)).await;
                sleep(ENCRYPTION_PERIOD).await;
            }
        };
        let usage = async {
            loop {
                // The follower reports a database that is down.
                if let Ok(usage) = self.database.usage().await {
                    *self.cache.usage.lock() = Some(usage);
                }
                sleep(USAGE_PERIOD).await;
            }
        };
        let preparation = async {
            loop {
                self.served.changed().await;
                until_done("prepare", || self.prepare()).await;
            }
        };
        let indexing = async {
            loop {
                self.cache.left_on_disk.notified().await;
                until_done("index", || self.index_what_is_on_disk()).await;
            }
        };
        let loading = async {
            loop {
                until_done("load", || self.load_what_fits()).await;
                self.cache.left_on_disk.notify_one();
                let _ = timeout(CACHE_PERIOD, self.has_started_over.notified()).await;
                self.cache.weigh_again();
            }
        };
        let checks = async {
            loop {
                sleep(CHECK_PERIOD.max(self.shortfalls.check_took() * CHECK_SHARE)).await;
                if let Err(failure) = self.check().await {
                    DATABASE_ERRORS.add(["check"]);
                    tracing::warn!(%failure, "cannot check the database");
                }
            }
        };
        futures::join!(
            log,
            retention,
            preparation,
            loading,
            indexing,
            checks,
            usage,
            encryption,
            self.follow_encryption_file()
        );
    }

    pub(super) fn note_written(&self, bytes: i64) {
        if self.written_bytes.fetch_add(bytes, Relaxed) + bytes >= LOG_BYTES {
            self.written_bytes.store(0, Relaxed);
            self.log_has_grown.notify_one();
        }
    }

    async fn see_to_log(&self) -> Result<(), Failure> {
        let target = self.cache.revision();
        while self.is_up() && self.step_through_log(target, false).await? {
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    /// Gives up some of the log for a write that has found the disk full, or else some of what is kept. False if
    /// there is nothing left.
    pub(super) async fn make_room(&self) -> Result<bool, Failure> {
        Ok(self.compact_for_room().await || self.evict_oldest().await?)
    }

    pub(super) async fn compact_for_room(&self) -> bool {
        self.step_through_log(self.cache.revision(), true)
            .await
            .unwrap_or(false)
    }

    /// Indexes towards `target`, and compacts what is due. Tells whether it did either.
    async fn step_through_log(&self, target: u64, is_urgent: bool) -> Result<bool, Failure> {
        let head = self.database.head_and_gap(0).await?.0;
        // Nothing else looks at an idle database that is not shared.
        if head.needs_new_history {
            return self.catch_up().await.map(|()| false);
        }
        let has_indexed = head.indexed_to < target && self.index_after(head.indexed_to).await?;
        let settings = self.cache.settings();
        // The more there is to list, the longer a client needs its version, and the more a 410 costs.
        let allowed = settings.history_bytes.max(self.cache.stored_bytes()) as i64;
        let due = Due {
            age: settings.history,
            bytes: if is_urgent {
                i64::MAX
            } else {
                head.history_bytes - allowed
            },
            is_urgent,
        };
        Ok(self.database.compact(due).await? || has_indexed)
    }

    /// Brings whole resources into the cache while it has room, the smallest first.
    pub(super) async fn load_what_fits(&self) -> Result<(), Failure> {
        while let Some(candidate) = self.cache.next_to_load().filter(|_| self.is_up()) {
            match self.load(&candidate).await {
                Ok(true) => {}
                Ok(false) => break,
                // Its other objects are served from the database, and the other resources are not affected.
                Err(failure @ Failure::Unreadable(_)) => {
                    tracing::error!("{failure}");
                    self.cache.keep_on_disk(&candidate.resource);
                }
                Err(failure) => return Err(failure),
            }
        }
        Ok(())
    }

    /// False if too much has changed meanwhile.
    async fn load(&self, candidate: &Candidate) -> Result<bool, Failure> {
        let resource = &candidate.resource;
        let mut walk = Walk::of_all(resource, candidate.revision, None);
        let mut snapshot = Snapshot::default();
        while let Some(found) = walk.next(self).await? {
            for (key, object) in found {
                snapshot.set(&key, Some(&object?));
            }
            if snapshot.weight() > candidate.free_bytes {
                self.cache.decline(resource, &snapshot);
                return Ok(true);
            }
        }
        self.compare_with_count(resource)
            .await?
            .check_whole(resource)?;
        self.shortfalls.forget(resource);
        Ok(self.cache.admit(resource, snapshot, candidate.revision))
    }
}

/// Only the first of a run of failures is logged.
async fn until_done<F: Future<Output = Result<(), Failure>>>(
    operation: &str,
    work: impl FnMut() -> F,
) {
    let mut is_first = true;
    let report = |failure: &Failure, _| {
        DATABASE_ERRORS.add([operation]);
        if std::mem::take(&mut is_first) {
            tracing::warn!(operation, %failure, "upkeep of the database failed; trying again");
        }
    };
    // There is no last try.
    let _ = work.retry(RETRIES).notify(report).await;
}
