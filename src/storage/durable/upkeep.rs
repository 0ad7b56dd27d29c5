//! Work that no request waits for: compaction, preparing for reads, and filling the cache.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};

use super::{Engine, failure::Failure, read::Walk};
use crate::{
    base::counters::DATABASE_ERRORS,
    storage::cache::{Candidate, Snapshot},
};

const COMPACTION_PERIOD: Duration = Duration::from_secs(1);
const CACHE_PERIOD: Duration = Duration::from_secs(5);
const RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_secs(1))
    .with_max_delay(Duration::from_secs(10))
    .without_max_times();

impl Engine {
    /// It never returns.
    pub(super) async fn run_upkeep(&self) {
        let compaction = async {
            loop {
                tokio::time::sleep(COMPACTION_PERIOD).await;
                until_done("compact", || self.compact()).await;
            }
        };
        let preparation = async {
            loop {
                self.served.changed().await;
                until_done("prepare", || self.prepare()).await;
            }
        };
        let loading = async {
            loop {
                tokio::time::sleep(CACHE_PERIOD).await;
                self.cache.weigh_again();
                until_done("load", || self.load_what_fits()).await;
            }
        };
        futures::future::join3(compaction, preparation, loading).await;
    }

    async fn compact(&self) -> Result<(), Failure> {
        while self.is_up() && self.database.compact(self.cache.settings().history).await? {
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    /// Brings whole resources into the cache while it has room, the smallest first.
    pub(super) async fn load_what_fits(&self) -> Result<(), Failure> {
        while let Some(Candidate {
            resource,
            revision,
            free_bytes,
        }) = self.cache.next_to_load().filter(|_| self.is_up())
        {
            let mut walk = Walk::of_all(&resource, revision, None);
            let mut snapshot = Snapshot::default();
            while snapshot.weight() <= free_bytes
                && let Some(objects) = walk.next(self).await?
            {
                for object in &objects {
                    snapshot.set(&object.key().into(), Some(object));
                }
            }
            if snapshot.weight() > free_bytes {
                self.cache.decline(&resource, &snapshot);
            } else if !self
                .cache
                .admit(&resource, snapshot, revision)
                .map_err(Failure::Damaged)?
            {
                break;
            }
        }
        Ok(())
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
