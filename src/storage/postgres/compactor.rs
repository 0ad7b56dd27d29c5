//! Removes obsolete rows in small steps, on a connection of its own so that it holds up no request.

use std::{sync::Arc, time::Duration};

use super::{
    Target,
    connection::{Connection, Failure, timed},
    session::FORMAT,
};
use crate::storage::cache::Cache;

const PERIOD: Duration = Duration::from_secs(2);
/// Autovacuum looks only once a minute, in which a busy table would grow many times over.
const VACUUM_AFTER_ROWS: i64 = 10_000;

/// Returns how many rows it removed, or nothing if it has reached `$2` or another replica is at work.
const STEP: &str = "
    WITH span AS (
        SELECT done.revision AS start, least($2, done.revision + 1024, head.revision - 1) AS stop
        FROM kube_delegate_compaction AS done, kube_delegate_head AS head
        WHERE head.format = $1 AND done.revision < least($2, head.revision - 1)
        FOR UPDATE OF done SKIP LOCKED
    ), removed AS (
        DELETE FROM kube_delegate_changes WHERE revision = ANY (ARRAY(
            SELECT unnest(ARRAY[previous, CASE WHEN object IS NULL THEN revision END]) FROM kube_delegate_changes
            WHERE revision > (SELECT start FROM span) AND revision <= (SELECT stop FROM span)
        )) RETURNING 1
    )
    UPDATE kube_delegate_compaction SET revision = stop FROM span RETURNING (SELECT count(*) FROM removed)";

pub(super) async fn run(target: Target, cache: Arc<Cache>) {
    let mut compactor = Compactor { target, connection: None, removed: 0 };
    let mut done = 1;
    loop {
        // What the cache forgot a period ago, which leaves time for a replica that is a little behind.
        let floor = cache.floor();
        tokio::time::sleep(PERIOD).await;
        if floor != done {
            match compactor.compact(floor as i64).await {
                Ok(()) => done = floor,
                Err(failure) => tracing::warn!(%failure, "cannot compact the database; trying again"),
            }
        }
    }
}

struct Compactor {
    target: Target,
    connection: Option<Connection>,
    /// Rows since the last vacuum.
    removed: i64,
}

impl Compactor {
    async fn compact(&mut self, floor: i64) -> Result<(), Failure> {
        let connection = match self.connection.take() {
            Some(connection) if !connection.client.is_closed() => connection,
            _ => Connection::open(&self.target).await?,
        };
        while let Some(step) = timed(connection.client.query_opt(STEP, &[&FORMAT, &floor])).await? {
            self.removed += step.try_get::<_, i64>(0)?;
        }
        if self.removed >= VACUUM_AFTER_ROWS {
            self.removed = 0;
            // Truncating would take a lock that stops writes.
            connection.run("VACUUM (SKIP_LOCKED, TRUNCATE false) kube_delegate_changes, kube_delegate_head").await?;
        }
        self.connection = Some(connection);
        Ok(())
    }
}
