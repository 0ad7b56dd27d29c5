//! Creating the tables, or bringing them to the current format. Either is one transaction.

use std::time::Duration;

use backon::{ConstantBuilder, Retryable};

use super::{Target, connection::Connection, counts::sums_of_rows, writes};
use crate::storage::{
    cache::Cache,
    change::FIRST_REVISION,
    durable::{
        Failure,
        database::{FORMAT, check_format, new_history_after},
        upgrade::{MIGRATING, OldRow, UPGRADE_BYTES, UPGRADE_ROWS, Upgrade},
    },
};

/// Another replica's migration takes as long as it takes.
const RETRIES: ConstantBuilder = ConstantBuilder::new()
    .with_delay(Duration::from_millis(200))
    .without_max_times();

/// Replicas that start together take turns.
pub(super) const BEGIN: &str =
    "BEGIN; SET LOCAL lock_timeout = '4s'; SELECT pg_advisory_xact_lock(hashtext('kube_delegate'))";

/// Replicas of the older release wait for these locks, and then find a format that they refuse.
const LOCK_OLD_FORMAT: &str =
    "LOCK kube_delegate_head, kube_delegate_compaction, kube_delegate_changes";
const FORMAT_1_STATE: &str = "
    SELECT head.revision, compaction.revision, to_regclass('kube_delegate_entries') IS NOT NULL
    FROM kube_delegate_head AS head, kube_delegate_compaction AS compaction";
const SET_FORMAT_1_ASIDE: &str = "
    ALTER TABLE kube_delegate_changes RENAME TO kube_delegate_format_1;
    ALTER INDEX kube_delegate_changes_pkey RENAME TO kube_delegate_format_1_pkey;
    DROP TABLE IF EXISTS kube_delegate_counts, kube_delegate_conformed, kube_delegate_gaps";
/// A restore under way has not made its indexes yet, and gives no row.
const FORMAT_2_STATE: &str = "
    SELECT head.revision, compacted, swept, writer <> head.xmin::text::bigint OR server <> $1
    FROM kube_delegate_head AS head, kube_delegate_compaction
    WHERE to_regclass('kube_delegate_changes_by_key') IS NOT NULL AND to_regclass('kube_delegate_entries_ended') IS NOT NULL";
/// The index is built again for the resources that need one. A dump that was restored over a later format has left
/// the tables that it did not know.
const DROP_OLD_TABLES: &str = "
    DROP TABLE kube_delegate_head, kube_delegate_compaction;
    DROP TABLE IF EXISTS kube_delegate_entries, kube_delegate_fields, kube_delegate_conformed_resources,
        kube_delegate_excerpts, kube_delegate_kept_revisions, kube_delegate_maintenance, kube_delegate_pending,
        kube_delegate_prepared, kube_delegate_progress, kube_delegate_duplicate_entries, kube_delegate_duplicate_keys;
    DO $$ DECLARE function regprocedure; BEGIN
        FOR function IN
            SELECT pg_proc.oid FROM pg_proc JOIN pg_namespace ON pg_namespace.oid = pronamespace
            WHERE proname IN ('kube_delegate_append', 'kube_delegate_start_new_history', 'kube_delegate_note_edit',
                'kube_delegate_duplicate', 'kube_delegate_reindex', 'kube_delegate_require') AND nspname = current_schema()
        LOOP
            EXECUTE 'DROP FUNCTION ' || function;
        END LOOP;
    END $$";
/// A dump with no gaps has left those of the history that it replaced.
const FINISH_FORMAT_2: &str = concat!(
    "WITH outdated AS (DELETE FROM kube_delegate_gaps WHERE jumped_to > $1), summed AS (
        UPDATE kube_delegate_counts AS count SET (revisions, squares) = (SELECT revisions, squares FROM (",
    sums_of_rows!("count.resource"),
    ") AS sums))
    UPDATE kube_delegate_progress SET indexed_to = $1, swept = $2,
        history_bytes = (SELECT coalesce(sum(octet_length(object)), 0) FROM kube_delegate_changes WHERE revision > $2)"
);
/// What the queries that read need of the current format.
const FORMAT_2_AS_CURRENT: &str = "
    kube_delegate_progress AS (
        SELECT 1 AS step, revision AS indexed_to, swept, 0::bigint AS history_bytes, fields_version,
            revision + swept AS checksum
        FROM kube_delegate_head, kube_delegate_compaction
    ), kube_delegate_head AS (
        SELECT 3::bigint AS format, compacted AS history_from, server, writer, 0 AS xmin
        FROM kube_delegate_head, kube_delegate_compaction
    ), kube_delegate_changes AS NOT MATERIALIZED (
        SELECT *, NULL::text AS author FROM kube_delegate_changes
    ), kube_delegate_duplicate_keys AS NOT MATERIALIZED (
        SELECT * FROM kube_delegate_changes
    ), kube_delegate_duplicate_entries AS NOT MATERIALIZED (
        SELECT * FROM kube_delegate_entries
    ), kube_delegate_counts AS (
        SELECT *, NULL::bigint AS revisions, NULL::bigint AS squares FROM kube_delegate_counts
    ), kube_delegate_pending AS (
        SELECT * FROM kube_delegate_changes WHERE false
    ), kube_delegate_gaps AS (
        SELECT 0::bigint AS jumped_from, 0::bigint AS jumped_to WHERE false
    ), kube_delegate_excerpts AS (
        SELECT 0::bigint AS revision, 0::bigint AS shape, 0::bigint AS checksum, ''::bytea AS json WHERE false
    )";

/// A query of the next rows in a table of format 1.
macro_rules! format_1_rows {
    ($table:literal) => {
        concat!(
            "SELECT revision, resource, key, previous, checksum, object, replaced FROM (
                SELECT *, sum(coalesce(octet_length(object), 0) + coalesce(octet_length(replaced), 0))
                    OVER (ORDER BY revision ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS before
                FROM (
                    SELECT *, (SELECT object FROM ",
            $table,
            " WHERE revision = change.previous) AS replaced FROM ",
            $table,
            " AS change WHERE revision > $1 ORDER BY revision LIMIT $2
                ) AS found
            ) AS change
            WHERE coalesce(before, 0) < $3 ORDER BY revision"
        )
    };
}

/// Reads a database in format 1 into `cache`, while its replicas go on. False if it is in another format.
pub(super) async fn load_if_format_1(target: &Target, cache: &Cache) -> Result<bool, Failure> {
    let connection = &mut Connection::open(target, None).await?;
    connection.pin().await?;
    if format_of(connection).await? != 1 {
        return Ok(false);
    }
    let state = connection.query_one(FORMAT_1_STATE, &[]).await?;
    let head = state.try_get(0)?;
    let mut upgrade = Upgrade::new(state.try_get(1)?)?;
    while let Some(rows) = next_rows(
        connection,
        format_1_rows!("kube_delegate_changes"),
        &upgrade,
        head,
    )
    .await?
    {
        upgrade.load(rows, cache)?;
    }
    Ok(true)
}

/// For a reader, which must leave the database to the older release.
pub(super) async fn show_as_current(connection: &mut Connection) -> Result<(), Failure> {
    if format_of(connection).await? == 2 {
        connection.set_stand_ins(FORMAT_2_AS_CURRENT);
    }
    Ok(())
}

/// A reader creates tables if there are none, and migrates nothing.
pub(super) async fn migrate(target: &Target, is_read_only: bool) -> Result<(), Failure> {
    let attempt = || async {
        let connection = Connection::open(target, None).await?;
        match format_of(&connection).await? {
            FORMAT => Ok(()),
            1.. if is_read_only => Ok(()),
            _ => try_migrate(&connection).await,
        }
    };
    let waiting =
        |_: &Failure, _| tracing::info!("waiting for another process to let go of the tables");
    attempt
        .retry(RETRIES)
        .when(|failure| matches!(failure, Failure::Locked))
        .notify(waiting)
        .await
}

async fn try_migrate(connection: &Connection) -> Result<(), Failure> {
    connection.run(BEGIN).await?;
    match format_of(connection).await? {
        0 => create_tables(connection, FIRST_REVISION as i64).await?,
        1 => copy_format_1(connection).await?,
        2 => keep_format_2(connection).await?,
        _ => {}
    }
    connection.run("COMMIT").await
}

/// 0 if there are no tables. It fails unless this release can read the format.
pub(super) async fn format_of(connection: &Connection) -> Result<i64, Failure> {
    // Unlike `to_regclass`, this sees a table that was committed during the wait for the advisory lock.
    const EXISTS: &str = "
        SELECT FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
        WHERE relname = 'kube_delegate_head' AND nspname = current_schema()";
    if connection.query(EXISTS, &[]).await?.is_empty() {
        return Ok(0);
    }
    let format = connection
        .query_one("SELECT format FROM kube_delegate_head", &[])
        .await?
        .try_get(0)?;
    check_format(format).map(|()| format)
}

pub(super) async fn create_tables(
    connection: &Connection,
    history_from: i64,
) -> Result<(), Failure> {
    connection.run(include_str!("changes.sql")).await?;
    create_the_rest(connection, history_from).await
}

async fn create_the_rest(connection: &Connection, history_from: i64) -> Result<(), Failure> {
    connection.slow_run(include_str!("schema.sql")).await?;
    set_head(connection, history_from).await
}

async fn set_head(connection: &Connection, history_from: i64) -> Result<(), Failure> {
    const SET: &str = "UPDATE kube_delegate_head SET history_from = $1, server = $2";
    let identity = &connection.server.identity;
    connection
        .query(SET, &[&history_from, identity])
        .await
        .map(drop)
}

/// Its objects stay where they are.
async fn keep_format_2(connection: &Connection) -> Result<(), Failure> {
    tracing::info!("{MIGRATING}");
    connection.run(LOCK_OLD_FORMAT).await?;
    let state = connection
        .query_one(FORMAT_2_STATE, &[&connection.server.identity])
        .await?;
    let (head, swept): (i64, i64) = (state.try_get(0)?, state.try_get(2)?);
    connection.run(DROP_OLD_TABLES).await?;
    create_the_rest(connection, state.try_get(1)?).await?;
    connection
        .slow_query(FINISH_FORMAT_2, &[&head, &swept])
        .await?;
    let is_restored: bool = state.try_get(3)?;
    if is_restored {
        writes::start_new_history(connection, new_history_after(head as u64)).await?;
    }
    Ok(())
}

async fn copy_format_1(connection: &Connection) -> Result<(), Failure> {
    tracing::info!("{MIGRATING}");
    connection.run(LOCK_OLD_FORMAT).await?;
    let state = connection.query_one(FORMAT_1_STATE, &[]).await?;
    let head: i64 = state.try_get(0)?;
    let compacted: i64 = state.try_get(1)?;
    // A dump in format 1 was restored over a later one, and left the tables that it did not know.
    let is_restored: bool = state.try_get(2)?;
    let mut upgrade = Upgrade::new(compacted)?;
    connection.run(SET_FORMAT_1_ASIDE).await?;
    connection.run(DROP_OLD_TABLES).await?;
    create_tables(connection, FIRST_REVISION as i64).await?;
    while let Some(rows) = next_rows(
        connection,
        format_1_rows!("kube_delegate_format_1"),
        &upgrade,
        head,
    )
    .await?
    {
        let appended = writes::append(connection, &upgrade.convert(rows)?, "", false).await?;
        appended.ok_or_else(|| Failure::Damaged("its rows are out of order".into()))?;
    }
    set_head(connection, compacted).await?;
    // Its rows are far apart because it compacted those between.
    connection.run("DELETE FROM kube_delegate_gaps").await?;
    if is_restored {
        writes::start_new_history(connection, new_history_after(head as u64)).await?;
    }
    connection.run("DROP TABLE kube_delegate_format_1").await
}

/// `None` once `upgrade` has taken them all, up to `head`.
async fn next_rows(
    connection: &Connection,
    query: &'static str,
    upgrade: &Upgrade,
    head: i64,
) -> Result<Option<Vec<OldRow>>, Failure> {
    let rows = connection
        .query(query, &[&upgrade.reached(), &UPGRADE_ROWS, &UPGRADE_BYTES])
        .await?;
    if !rows.is_empty() {
        return Ok(Some(rows.iter().map(old_row).collect::<Result<_, _>>()?));
    }
    upgrade.finish()?;
    if upgrade.reached() != head {
        return Err(Failure::Damaged(format!(
            "its head is at revision {head}, and its last change is not"
        )));
    }
    Ok(None)
}

fn old_row(row: &tokio_postgres::Row) -> Result<OldRow, tokio_postgres::Error> {
    Ok(OldRow {
        revision: row.try_get(0)?,
        resource: row.try_get(1)?,
        key: row.try_get(2)?,
        previous: row.try_get(3)?,
        checksum: row.try_get(4)?,
        object: row.try_get(5)?,
        replaced: row.try_get(6)?,
    })
}
