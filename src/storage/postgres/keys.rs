//! The queries that find keys, in the index or among the changes.

use super::{
    connection::{Connection, Parameters},
    reads::{text, with_head},
    writes::column,
};
use crate::storage::{
    change::Key,
    durable::{
        Failure,
        database::{KeyRange, Scan},
    },
};

/// An array of the keys that have one of the terms in a table of entries, with those that a query gives.
macro_rules! keys_with {
    ($entries:literal, $changed:expr) => {
        concat!(
            "ARRAY(SELECT key FROM unnest($1::bigint[]) AS wanted (term), LATERAL (
                SELECT key FROM ",
            $entries,
            " WHERE term = wanted.term AND key > $2 AND key < $3 AND coalesce(until > $4, true)
                ORDER BY key LIMIT $5
            ) AS found
            UNION (",
            $changed,
            ") ORDER BY key LIMIT $5)"
        )
    };
}

/// Those keys, and whether the duplicates agree. `$changed` makes the query from the name of a table of changes.
macro_rules! checked_keys {
    ($changed:ident) => {
        concat!(
            "SELECT keys, keys = ",
            keys_with!(
                "kube_delegate_duplicate_entries",
                $changed!("kube_delegate_duplicate_keys")
            ),
            " AS agrees FROM (SELECT ",
            keys_with!("kube_delegate_entries", $changed!("kube_delegate_changes")),
            " AS keys OFFSET 0) AS found"
        )
    };
}

/// It goes from key to key, however many changes each has.
macro_rules! every_key {
    ($changes:literal) => {
        concat!(
            "WITH RECURSIVE next (key) AS (
                SELECT $2::text COLLATE \"C\"
                UNION ALL SELECT (SELECT key FROM ",
            $changes,
            " WHERE resource = $6 AND key > next.key AND key < $3 ORDER BY key LIMIT 1
                ) FROM next WHERE next.key IS NOT NULL
            )
            SELECT key FROM next WHERE key > $2 LIMIT $5"
        )
    };
}

/// `OFFSET 0` keeps the conditions on the key from choosing the other index.
macro_rules! not_indexed_yet {
    ($changes:literal) => {
        concat!(
            "SELECT key FROM (SELECT resource, key FROM ",
            $changes,
            " WHERE revision > (SELECT indexed_to FROM kube_delegate_progress ORDER BY step DESC LIMIT 1) AND revision <= $4
                OFFSET 0
            ) AS not_indexed_yet
            WHERE resource = $6 AND key > $2 AND key < $3"
        )
    };
}

const ALL_KEYS: &str = checked_keys!(every_key);
const INDEXED_KEYS: &str = checked_keys!(not_indexed_yet);

pub(super) async fn scan(connection: &Connection, scan: &Scan) -> Result<Vec<Key>, Failure> {
    let given: Parameters<'_> = &[
        &scan.terms,
        &&*scan.keys.after,
        &end_of(&scan.keys),
        &(scan.revision as i64),
        &(scan.limit as i64),
        &&*scan.resource,
    ];
    let sql = if scan.is_for_all {
        ALL_KEYS
    } else {
        INDEXED_KEYS
    };
    let (rows, head) = with_head(connection, sql, given, 0).await?;
    head.check_can_read(scan.revision)?;
    let keys: Vec<&str> = rows.first().ok_or(Failure::Restored)?.try_get(0)?;
    Ok(keys.into_iter().map(Key::from).collect())
}

/// An index is read only as far as an end that is never NULL. No key is long enough to sort after this one.
fn end_of(keys: &KeyRange) -> String {
    match &keys.before {
        Some(before) => before.to_string(),
        None => char::MAX.to_string().repeat(300),
    }
}

pub(super) async fn vanished(
    connection: &Connection,
    resource: &str,
    term: i64,
    keys: &[Key],
) -> Result<Vec<Key>, Failure> {
    const VANISHED: &str = "
        SELECT entry.key FROM unnest($3::text[]) AS wanted (key), LATERAL (
            SELECT key FROM kube_delegate_entries WHERE term = $2 AND key = wanted.key AND coalesce(until, 0) = 0 LIMIT 1
        ) AS entry
        WHERE (SELECT 1 FROM kube_delegate_changes WHERE resource = $1 AND key = entry.key LIMIT 1) IS NULL";
    let given: Parameters<'_> = &[&resource, &term, &column(keys, |key| &**key)];
    let rows = connection.query(VANISHED, given).await?;
    Ok(rows
        .iter()
        .map(|row| text(row, 0))
        .collect::<Result<_, _>>()?)
}

pub(super) async fn has_every_entry(connection: &Connection) -> Result<bool, Failure> {
    const SHORT: &str = "
        SELECT FROM (SELECT entries FROM kube_delegate_progress ORDER BY step DESC LIMIT 1) AS progress
        WHERE entries <> (SELECT count(*) FROM kube_delegate_entries)";
    Ok(connection.slow_query(SHORT, &[]).await?.is_empty())
}
