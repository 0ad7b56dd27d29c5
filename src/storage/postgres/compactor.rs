//! Removes obsolete rows in small steps, and has their space reused. It takes no lock that a commit needs for long.

use std::{
    sync::atomic::{AtomicI64, Ordering::Relaxed},
    time::Duration,
};

use tokio_postgres::types::Type;

use super::connection::{Connection, timed};
use crate::storage::durable::{
    Failure,
    database::{COMPACTION_BYTES, COMPACTION_CHANGES, FORMAT},
};

/// Autovacuum looks only once a minute and counts rows, so a busy table would grow many times over.
/// A vacuum reads every index, so a large table waits until a tenth of it is dead.
const VACUUM_AFTER_BYTES: i64 = 16 << 20;
const VACUUM_AFTER_FRACTION: i64 = 10;
/// What a dead row takes beside its object, in its table and the indexes.
const ROW_BYTES: i64 = 512;
const VACUUM_DEADLINE: Duration = Duration::from_secs(3600);
/// Truncating would take a lock that stops writes.
const VACUUM: &str = "VACUUM (SKIP_LOCKED, TRUNCATE false)
    kube_delegate_changes, kube_delegate_entries, kube_delegate_counts, kube_delegate_compaction, kube_delegate_head";

/// Gives what it removed and the size of the table, or nothing if no change is due or another replica is at work.
/// A row that others are differences from stays until the last of those goes.
const STEP: &str = "
    WITH done AS (
        SELECT compacted, swept FROM kube_delegate_compaction
    ), next AS (
        SELECT revision, previous, base, size, sum(previous_size) OVER earlier - previous_size AS bytes,
            every(revision <= (SELECT compacted FROM done) OR written <= extract(epoch FROM now()) * 1000000 - $2)
                OVER earlier AS is_due
        FROM (
            SELECT * FROM kube_delegate_changes WHERE revision > (SELECT swept FROM done) ORDER BY revision LIMIT $3
        ) AS change
        WINDOW earlier AS (ORDER BY revision)
    ), passed AS (
        SELECT * FROM next WHERE is_due AND bytes < $4
    ), step AS (
        SELECT (SELECT max(revision) FROM passed) AS stop
        FROM kube_delegate_compaction AS compaction, kube_delegate_head AS head
        WHERE swept = (SELECT swept FROM done) AND EXISTS (SELECT FROM passed)
            AND format = $1 AND writer = head.xmin::text::bigint
        FOR UPDATE OF compaction SKIP LOCKED
    ), removed AS (
        DELETE FROM kube_delegate_changes WHERE revision = ANY (ARRAY(
            SELECT unnest(ARRAY[
                nullif(previous, base),
                nullif((SELECT base FROM kube_delegate_changes WHERE revision = passed.previous), base),
                CASE WHEN size = 0 THEN revision END
            ]) FROM passed, step
        )) RETURNING revision, coalesce(octet_length(object), 0) + $5 AS bytes
    ), outdated AS (
        DELETE FROM kube_delegate_conformed WHERE revision = ANY (ARRAY(SELECT revision FROM removed))
    ), ended AS (
        DELETE FROM kube_delegate_entries WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM kube_delegate_entries WHERE until <= (SELECT stop FROM step) FOR UPDATE SKIP LOCKED
        ))
    )
    UPDATE kube_delegate_compaction SET swept = stop, compacted = greatest(compacted, stop) FROM step
    RETURNING (SELECT coalesce(sum(bytes), 0)::bigint FROM removed), pg_table_size('kube_delegate_changes')";

#[derive(Default)]
pub(super) struct Compactor {
    /// Since the last vacuum.
    removed_bytes: AtomicI64,
}

impl Compactor {
    /// Whether there was anything to do.
    pub(super) async fn step(
        &self,
        connection: &Connection,
        age: Duration,
    ) -> Result<bool, Failure> {
        let age = age.as_micros() as i64;
        let numbers = [
            &FORMAT,
            &age,
            &COMPACTION_CHANGES,
            &COMPACTION_BYTES,
            &ROW_BYTES,
        ];
        let given = numbers.map(|number| (number as _, Type::INT8));
        // It runs too seldom, and on too many connections, to be worth preparing.
        let Some(step) = timed(connection.client.query_typed_opt(STEP, &given)).await? else {
            return Ok(false);
        };
        let removed = step.try_get::<_, i64>(0)? + self.removed_bytes.load(Relaxed);
        let table_bytes: i64 = step.try_get(1)?;
        let is_due = removed >= VACUUM_AFTER_BYTES.max(table_bytes / VACUUM_AFTER_FRACTION);
        self.removed_bytes
            .store(if is_due { 0 } else { removed }, Relaxed);
        if is_due {
            let vacuumed =
                tokio::time::timeout(VACUUM_DEADLINE, connection.client.batch_execute(VACUUM))
                    .await;
            vacuumed.map_err(|_| Failure::Other("a vacuum did not end".into()))??;
        }
        Ok(true)
    }
}
