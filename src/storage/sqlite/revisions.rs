//! The statements for what is kept: revisions, and deleted objects. Each expects to be run inside a transaction.

use std::ops::RangeInclusive;

use rusqlite::{Connection, Result, params};

use super::{reads::all, writes::run};
use crate::storage::durable::{
    database::{BATCH_BYTES, Commit, OLDEST_ROWS, Oldest, Shelf},
    revisions::{Replaced, RevisionRow},
    row::ROW_OVERHEAD,
};

/// Call it once the commit's changes have been added, each at its `moved` revision.
pub(super) fn keep(
    connection: &Connection,
    commit: &Commit,
    moved: impl Fn(u64) -> i64,
    written: i64,
) -> Result<()> {
    // With a SELECT in place of VALUES, SQLite would copy each page that this touches to a statement journal.
    const KEEP: &str = "
        INSERT INTO revisions VALUES (
            ?1, ?2, ?3, ?4, ?5, ?6, coalesce((SELECT written FROM changes WHERE revision = ?6), ?4),
            (SELECT author FROM changes WHERE revision = ?6), ?7, ?8, ?9
        )";
    for it in &commit.replaced {
        let row = &commit.rows[(it.revision - commit.rows[0].revision) as usize];
        let deleter = (row.size == 0).then(|| row.author.as_deref().unwrap_or("{}"));
        let given = params![
            moved(row.revision),
            &*row.resource,
            &*row.key,
            written,
            deleter,
            row.previous.map(&moved),
            it.checksum,
            it.is_difference,
            it.object
        ];
        run(connection, KEEP, given)?;
    }
    Ok(())
}

pub(super) fn of_key(
    connection: &Connection,
    resource: &str,
    key: &str,
    up_to: u64,
) -> Result<Vec<RevisionRow>> {
    const OF_KEY: &str = "
        SELECT revision, checksum, is_difference, object, replaced_at, deleter, previous, written, author
        FROM revisions INDEXED BY revisions_by_key WHERE resource = ? AND key = ? AND revision <= ?
        ORDER BY revision DESC LIMIT ?";
    let mut select = connection.prepare_cached(OF_KEY)?;
    let mut found = select.query(params![resource, key, up_to as i64, OLDEST_ROWS])?;
    let (mut rows, mut bytes) = (Vec::new(), 0);
    while bytes < BATCH_BYTES
        && let Some(row) = found.next()?
    {
        let replaced = Replaced {
            revision: row.get::<_, i64>(0)? as u64,
            checksum: row.get(1)?,
            is_difference: row.get(2)?,
            object: row.get(3)?,
        };
        bytes += replaced.object.len() as i64;
        rows.push(RevisionRow {
            replaced,
            replaced_at: row.get(4)?,
            deleter: row.get(5)?,
            previous: row.get::<_, i64>(6)? as u64,
            written: row.get(7)?,
            author: row.get(8)?,
        });
    }
    Ok(rows)
}

pub(super) fn oldest(connection: &Connection, shelf: &Shelf, after: u64) -> Result<Vec<Oldest>> {
    macro_rules! first {
        ($since:literal, $rows:literal) => {
            concat!(
                "SELECT revision, key, ",
                $since,
                ", length(object) FROM ",
                $rows,
                " AND revision > ?2 ORDER BY revision LIMIT ?3"
            )
        };
    }
    let (sql, resource) = match shelf {
        Shelf::Revisions(None) => (first!("replaced_at", "revisions WHERE ?1 IS NULL"), None),
        Shelf::Revisions(Some(resource)) => (
            first!(
                "replaced_at",
                "revisions INDEXED BY revisions_by_age WHERE resource = ?1"
            ),
            Some(&**resource),
        ),
        Shelf::Copies(resource) => (
            first!(
                "written",
                "changes INDEXED BY changes_of_copies WHERE resource = ?1 AND resource GLOB '*/deleted' AND size > 0"
            ),
            Some(&**resource),
        ),
    };
    all(
        connection,
        sql,
        params![resource, after as i64, OLDEST_ROWS],
        |row| {
            Ok(Oldest {
                revision: row.get::<_, i64>(0)? as u64,
                key: row.get_ref(1)?.as_str()?.into(),
                since: row.get(2)?,
                bytes: row.get::<_, i64>(3)? + ROW_OVERHEAD,
            })
        },
    )
}

pub(super) fn remove(
    connection: &Connection,
    resource: Option<&str>,
    key: Option<&str>,
    changes: RangeInclusive<u64>,
) -> Result<usize> {
    let sql = match (resource, key) {
        (None, _) => "DELETE FROM revisions WHERE revision BETWEEN ?3 AND ?4",
        (_, None) => {
            "DELETE FROM revisions INDEXED BY revisions_by_age WHERE resource = ?1 AND revision BETWEEN ?3 AND ?4"
        }
        _ => {
            "DELETE FROM revisions INDEXED BY revisions_by_key WHERE resource = ?1 AND key = ?2 AND revision BETWEEN ?3 AND ?4"
        }
    };
    run(
        connection,
        sql,
        params![
            resource,
            key,
            *changes.start() as i64,
            *changes.end() as i64
        ],
    )
}
