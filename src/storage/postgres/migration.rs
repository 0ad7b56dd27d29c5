//! Creating the tables, or bringing them to the current format. Either is one transaction.

use std::time::Duration;

use backon::{ConstantBuilder, Retryable};

use super::{
    Target,
    connection::{Connection, timed},
    writes,
};
use crate::storage::{
    cache::Cache,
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

/// Replicas of the older release wait for these locks, and then find a format that they refuse.
const LOCK_FORMAT_1: &str =
    "LOCK kube_delegate_head, kube_delegate_compaction, kube_delegate_changes";
const FORMAT_1_STATE: &str = "
    SELECT head.revision, compaction.revision, to_regclass('kube_delegate_entries') IS NOT NULL
    FROM kube_delegate_head AS head, kube_delegate_compaction AS compaction";
const SET_FORMAT_1_ASIDE: &str = "
    ALTER TABLE kube_delegate_changes RENAME TO kube_delegate_format_1;
    ALTER INDEX kube_delegate_changes_pkey RENAME TO kube_delegate_format_1_pkey;
    DROP TABLE kube_delegate_head, kube_delegate_compaction;
    DROP TABLE IF EXISTS kube_delegate_counts, kube_delegate_entries, kube_delegate_fields;
    DROP TABLE IF EXISTS kube_delegate_conformed, kube_delegate_conformed_resources;
    DROP FUNCTION IF EXISTS kube_delegate_append;
";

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
    let connection = &Connection::open(target, None).await?;
    connection
        .run("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        .await?;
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

pub(super) async fn migrate(target: &Target, is_read_only: bool) -> Result<(), Failure> {
    let attempt = || async {
        let connection = Connection::open(target, None).await?;
        try_migrate(&connection).await?;
        match if is_read_only {
            Ok(())
        } else {
            writes::create_gaps(&connection).await
        } {
            Err(Failure::ReadOnly) => Ok(()),
            outcome => outcome,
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
    if format_of(connection).await? == FORMAT {
        return Ok(());
    }
    // Replicas that start together take turns.
    connection
        .run("BEGIN; SELECT pg_advisory_xact_lock(hashtext('kube_delegate'))")
        .await?;
    match format_of(connection).await? {
        0 => create(connection).await?,
        1 => copy_format_1(connection).await?,
        _ => {}
    }
    connection.run("COMMIT").await
}

/// 0 if there are no tables. It fails unless this release can read the format.
async fn format_of(connection: &Connection) -> Result<i64, Failure> {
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

async fn create(connection: &Connection) -> Result<(), Failure> {
    connection.run(include_str!("schema.sql")).await?;
    writes::create_gaps(connection).await?;
    let identity = &connection.server.identity;
    timed(
        connection
            .client
            .execute("UPDATE kube_delegate_head SET server = $1", &[identity]),
    )
    .await
    .map(drop)
}

async fn copy_format_1(connection: &Connection) -> Result<(), Failure> {
    tracing::info!("{MIGRATING}");
    connection.run(LOCK_FORMAT_1).await?;
    let state = connection.query_one(FORMAT_1_STATE, &[]).await?;
    let head: i64 = state.try_get(0)?;
    let compacted: i64 = state.try_get(1)?;
    // A dump in format 1 was restored over format 2, and left the tables that it did not know.
    let is_restored: bool = state.try_get(2)?;
    let mut upgrade = Upgrade::new(compacted)?;
    connection.run(SET_FORMAT_1_ASIDE).await?;
    create(connection).await?;
    while let Some(rows) = next_rows(
        connection,
        format_1_rows!("kube_delegate_format_1"),
        &upgrade,
        head,
    )
    .await?
    {
        let appended = writes::append(connection, &upgrade.convert(rows)?, "").await?;
        appended.ok_or_else(|| Failure::Damaged("its rows are out of order".into()))?;
    }
    connection
        .query(
            "UPDATE kube_delegate_compaction SET compacted = $1, swept = $1",
            &[&compacted],
        )
        .await?;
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
