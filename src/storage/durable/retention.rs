//! Removing the revisions and deleted objects that are kept: when their time is up, when the disk runs short, and
//! when they are erased.

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::{
    Engine,
    database::{Commit, Due, Oldest, Shelf},
    failure::Failure,
    row::Row,
};
use crate::{
    base::counters::KEPT_EVICTIONS,
    storage::{change::Key, deleted},
};

/// A step that makes room gives up about this much.
const EVICTED_BYTES: i64 = 256 << 10;
/// Long enough for other replicas, and for the columns of queries, to have read the latest changes.
const OTHERS_FOLLOW: Duration = Duration::from_millis(500);

/// For each resource of copies, the revision up to which they have been deleted. Their rows stay a while.
#[derive(Default)]
pub(super) struct Swept {
    history: u64,
    up_to: HashMap<Arc<str>, u64>,
}

impl Engine {
    /// Removes what has been kept for as long as it was to be.
    pub(super) async fn remove_outdated(
        &self,
        swept: &parking_lot::Mutex<Swept>,
    ) -> Result<(), Failure> {
        let history = self.cache.history();
        if std::mem::replace(&mut swept.lock().history, history) != history {
            swept.lock().up_to.clear();
        }
        for (resource, (keep, _)) in &self.cache.keeping.load_full().resources {
            if let Some(time) = keep.revisions {
                while let due @ [.., last] = &self
                    .due(Shelf::Revisions(Some(resource.clone())), 0, time)
                    .await?[..]
                {
                    self.database
                        .remove_revisions(
                            Some(resource.clone()),
                            None,
                            due[0].revision..=last.revision,
                        )
                        .await?;
                }
            }
            if let Some(time) = keep.deleted {
                let copies: Arc<str> = deleted::copies_of(resource).into();
                let after = || swept.lock().up_to.get(&copies).copied().unwrap_or(0);
                while let due @ [.., last] = &self
                    .due(Shelf::Copies(copies.clone()), after(), time)
                    .await?[..]
                {
                    let _turn = self.committing.lock().await;
                    self.delete_copies(&copies, due).await?;
                    swept.lock().up_to.insert(copies.clone(), last.revision);
                }
            }
        }
        Ok(())
    }

    /// The first of what has been kept for `time`. One row that is dated in the future does not hold up the rest.
    async fn due(&self, shelf: Shelf, after: u64, time: Duration) -> Result<Vec<Oldest>, Failure> {
        if !self.is_up() || self.cache.hold.check().is_err() {
            return Ok(Vec::new());
        }
        let time = i64::try_from(time.as_micros()).unwrap_or(i64::MAX);
        let before = Timestamp::now().as_microsecond().saturating_sub(time);
        let mut oldest = self.database.oldest(shelf, after).await?;
        oldest.truncate(
            oldest
                .iter()
                .rposition(|it| it.since <= before)
                .map_or(0, |last| last + 1),
        );
        Ok(oldest)
    }

    /// Gives up the oldest of all that is kept, for a write that has found the disk full. False if there is none.
    pub(super) async fn evict_oldest(&self) -> Result<bool, Failure> {
        let mut shelves = vec![(None, self.database.oldest(Shelf::Revisions(None), 0).await?)];
        for (resource, _) in self
            .cache
            .counts()
            .into_iter()
            .filter(|(it, count)| *count > 0 && deleted::are_copies(it))
        {
            let copies: Arc<str> = resource.into();
            shelves.push((
                Some(copies.clone()),
                self.database.oldest(Shelf::Copies(copies), 0).await?,
            ));
        }
        shelves.retain(|(_, oldest)| !oldest.is_empty());
        let Some((copies, mut oldest)) = shelves
            .into_iter()
            .min_by_key(|(_, oldest)| oldest[0].revision)
        else {
            return Ok(false);
        };
        let mut bytes = 0;
        oldest.retain(|it| {
            bytes += it.bytes;
            bytes - it.bytes < EVICTED_BYTES
        });
        let (first, last) = (oldest[0].revision, oldest[oldest.len() - 1].revision);
        let (kind, count) = match copies {
            Some(copies) => ("deleted", self.delete_copies(&copies, &oldest).await?),
            None => {
                let count = self
                    .database
                    .remove_revisions(None, None, first..=last)
                    .await?;
                self.database.reclaim().await?;
                ("revisions", count)
            }
        };
        KEPT_EVICTIONS.add_many([kind], count);
        tracing::warn!(
            kind,
            count,
            "the disk is full, so the oldest of what is kept has been given up"
        );
        Ok(count > 0)
    }

    /// The caller is the only one who commits. It tells how many were still there.
    async fn delete_copies(
        &self,
        resource: &Arc<str>,
        copies: &[Oldest],
    ) -> Result<usize, Failure> {
        let mut count = 0;
        let mut keys = Vec::from_iter(copies.iter().map(|it| (resource.clone(), it.key.clone())));
        while !keys.is_empty() {
            let known = self.cache.revision();
            let latest = self.latest(&keys, known, None).await?;
            let done = latest.len();
            let deletion = |(last, revision): (Row, u64)| Row {
                previous: Some(last.revision),
                previous_size: last.size,
                ..Row::deletion(resource, &last.key, revision)
            };
            let there = latest.into_iter().flatten().filter(|last| last.size > 0);
            let rows = Vec::from_iter(there.zip(known + 1..).map(deletion));
            let deleted = rows.len();
            if deleted == 0
                || self
                    .database
                    .append(Commit::of(known, rows))
                    .await?
                    .is_some()
            {
                keys.drain(..done);
                count += deleted;
            }
            self.catch_up().await?;
        }
        Ok(count)
    }

    /// See [`Disk::purge`](crate::storage::backend::Disk::purge).
    pub(super) async fn purge(&self, resource: Arc<str>, key: Key) -> Result<bool, Failure> {
        self.catch_up().await?;
        let (target, began) = (self.cache.revision(), Instant::now());
        sleep(OTHERS_FOLLOW).await;
        loop {
            let head = self.database.head_and_gap(0).await?.0;
            let due = Due {
                age: began.elapsed(),
                bytes: 0,
                is_urgent: false,
            };
            let has_indexed = head.indexed_to < target && self.index_after(head.indexed_to).await?;
            if self.database.compact(due).await? || has_indexed {
                continue;
            }
            if head.compacted >= target {
                break;
            }
            sleep(Duration::from_millis(20)).await;
        }
        let removed = self.remove_stranded_rows(resource, key, target).await;
        self.cache.forget_up_to(target);
        let is_reclaimed = self.database.reclaim().await?;
        removed.map(|()| is_reclaimed)
    }

    /// Up to a revision that it has passed, compaction leaves a key one row and that row's base. Only damage leaves more.
    async fn remove_stranded_rows(
        &self,
        resource: Arc<str>,
        key: Key,
        compacted: u64,
    ) -> Result<(), Failure> {
        let keys = [(resource, key)];
        let newest_up_to = async |revision| {
            let rows = self.latest_left(&keys, revision, None, self.cache.revision());
            rows.await.map(|mut rows| rows.pop().flatten())
        };
        let Some(last) = newest_up_to(compacted).await? else {
            return Ok(());
        };
        let (mut stranded, mut before) = (Vec::new(), last.revision);
        while let Some(row) = newest_up_to(before - 1).await? {
            before = row.revision;
            if last
                .base
                .as_ref()
                .is_none_or(|base| base.revision != row.revision)
            {
                // Their checksums show that neither is another object's row, with a damaged key.
                last.decode(&self.keys()).and(row.decode(&self.keys()))?;
                stranded.push(row.revision as i64);
            }
        }
        if stranded.is_empty() {
            return Ok(());
        }
        self.database.remove_replaced(stranded, last.revision).await
    }
}
