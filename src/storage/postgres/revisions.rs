//! The statements for what is kept: revisions, and deleted objects. A commit adds them, in `schema.sql`.

use std::ops::RangeInclusive;

use tokio_postgres::{Error, Row};

use super::connection::{Connection, Parameters};
use crate::storage::durable::{
    Failure,
    database::{BATCH_BYTES, OLDEST_ROWS, Oldest, Shelf},
    revisions::{Replaced, RevisionRow},
    row::ROW_OVERHEAD,
};

pub(super) async fn of_key(
    connection: &Connection,
    resource: &str,
    key: &str,
    up_to: u64,
) -> Result<Vec<RevisionRow>, Failure> {
    const OF_KEY: &str = "
        SELECT revision, checksum, is_difference, object, replaced_at, deleter, previous, written, author FROM (
            SELECT *, sum(octet_length(object)) OVER (ORDER BY -revision) - octet_length(object) AS before FROM (
                SELECT * FROM kube_delegate_kept_revisions
                WHERE resource = $1 AND key = $2 AND -revision >= -$3::bigint ORDER BY -revision LIMIT $4
            ) AS found
        ) AS found WHERE before < $5::bigint ORDER BY -revision";
    // A statement of its own, since the other may find no row in which to check.
    const CHECK: &str = "SELECT kube_delegate_require(ARRAY(
            SELECT revision FROM kube_delegate_kept_revisions
            WHERE resource = $1 AND key = $2 AND -revision >= -$3::bigint ORDER BY -revision LIMIT $4
        ) = ARRAY(
            SELECT revision FROM kube_delegate_kept_revisions
            WHERE key || ' ' || resource = $2 || ' ' || $1 AND -revision >= -$3::bigint ORDER BY -revision LIMIT $4
        ))";
    let read = |row: &Row| {
        Ok::<_, Error>(RevisionRow {
            replaced: Replaced {
                revision: row.try_get::<_, i64>(0)? as u64,
                checksum: row.try_get(1)?,
                is_difference: row.try_get(2)?,
                object: row.try_get(3)?,
            },
            replaced_at: row.try_get(4)?,
            deleter: row.try_get(5)?,
            previous: row.try_get::<_, i64>(6)? as u64,
            written: row.try_get(7)?,
            author: row.try_get(8)?,
        })
    };
    let given: Parameters<'_> = &[&resource, &key, &(up_to as i64), &OLDEST_ROWS, &BATCH_BYTES];
    let (rows, _) = tokio::try_join!(
        connection.query(OF_KEY, given),
        connection.query(CHECK, &given[..4])
    )?;
    Ok(rows.iter().map(read).collect::<Result<_, _>>()?)
}

pub(super) async fn oldest(
    connection: &Connection,
    shelf: &Shelf,
    after: u64,
) -> Result<Vec<Oldest>, Failure> {
    // Ordered by a pair, so that no plan walks the primary key through other resources' rows.
    macro_rules! first {
        ($since:literal, $table:literal, $condition:literal) => {
            concat!(
                "SELECT revision, key, ",
                $since,
                ", octet_length(object)::bigint FROM ",
                $table,
                " WHERE (resource, revision) > ($1, $2) AND resource <= $1 ",
                $condition,
                " ORDER BY resource, revision LIMIT $3"
            )
        };
    }
    const OF_ALL: &str = "
        SELECT revision, key, replaced_at, octet_length(object)::bigint FROM kube_delegate_kept_revisions
        WHERE $1::text IS NULL AND revision > $2 ORDER BY revision LIMIT $3";
    let (sql, resource) = match shelf {
        Shelf::Revisions(None) => (OF_ALL, None),
        Shelf::Revisions(Some(resource)) => (
            first!("replaced_at", "kube_delegate_kept_revisions", ""),
            Some(&**resource),
        ),
        Shelf::Copies(resource) => (
            first!(
                "written",
                "kube_delegate_changes",
                "AND resource LIKE '%/deleted' AND size > 0"
            ),
            Some(&**resource),
        ),
    };
    let read = |row: &Row| {
        Ok::<_, Error>(Oldest {
            revision: row.try_get::<_, i64>(0)? as u64,
            key: row.try_get::<_, &str>(1)?.into(),
            since: row.try_get(2)?,
            bytes: row.try_get::<_, i64>(3)? + ROW_OVERHEAD,
        })
    };
    let rows = connection
        .query(sql, &[&resource, &(after as i64), &OLDEST_ROWS])
        .await?;
    Ok(rows.iter().map(read).collect::<Result<_, _>>()?)
}

pub(super) async fn remove(
    connection: &Connection,
    resource: Option<&str>,
    key: Option<&str>,
    changes: &RangeInclusive<u64>,
) -> Result<usize, Failure> {
    macro_rules! remove {
        ($condition:literal) => {
            concat!(
                "WITH removed AS (DELETE FROM kube_delegate_kept_revisions WHERE ",
                $condition,
                " RETURNING 1) SELECT count(*) FROM removed"
            )
        };
    }
    // Through both indexes, so that neither can hide a row from an erasure.
    const OF_KEY: &str = "
        WITH by_key AS (
            DELETE FROM kube_delegate_kept_revisions
            WHERE resource = $1 AND key = $2 AND -revision BETWEEN -$4::bigint AND -$3::bigint RETURNING 1
        ), by_name AS (
            DELETE FROM kube_delegate_kept_revisions
            WHERE key || ' ' || resource = $2 || ' ' || $1 AND -revision BETWEEN -$4 AND -$3 RETURNING 1
        )
        SELECT (SELECT count(*) FROM by_key) + (SELECT count(*) FROM by_name)";
    let sql = match (resource, key) {
        (None, _) => {
            remove!("$1::text IS NULL AND $2::text IS NULL AND revision BETWEEN $3 AND $4")
        }
        (_, None) => remove!("resource = $1 AND $2::text IS NULL AND revision BETWEEN $3 AND $4"),
        _ => OF_KEY,
    };
    let [first, last] = [*changes.start() as i64, *changes.end() as i64];
    let removed = connection
        .query_one(sql, &[&resource, &key, &first, &last])
        .await?;
    Ok(removed.try_get::<_, i64>(0)? as usize)
}

/// A table that ends in free pages gives them back, since another table cannot use them.
pub(super) async fn reclaim(connection: &Connection) -> Result<bool, Failure> {
    const VACUUM: &str =
        "VACUUM (SKIP_LOCKED) kube_delegate_kept_revisions, kube_delegate_conformed";
    connection.slow_query(VACUUM, &[]).await?;
    connection.slow_query(super::upkeep::VACUUM, &[]).await?;
    Ok(true)
}
