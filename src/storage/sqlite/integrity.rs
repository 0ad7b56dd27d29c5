//! Checking the indexes. One damaged byte in one can hide sound rows from a search, and nothing fails.

use std::sync::Arc;

use rusqlite::{Connection, Result, Row, types::ValueRef::Text};

use super::{pages::Pages, reads, room, vfs, writes::transact};
use crate::storage::{change::crc32, durable::Failure};

/// For a file that has just been opened. Its entries have yet to be checked.
pub(super) fn watch_pages(connection: &Connection) -> Result<Arc<Pages>, Failure> {
    let pages = vfs::pages_of(connection);
    let page_size: u32 = connection.pragma_query_value(None, "page_size", |row| row.get(0))?;
    pages.set_size(page_size as usize);
    trust_pages(connection, &pages, || Ok(()))?;
    Ok(pages)
}

/// Has the pages trusted as they are, once the keys are in order and `rest` has succeeded.
pub(super) fn trust_pages(
    connection: &Connection,
    pages: &Pages,
    rest: impl FnOnce() -> Result<(), Failure>,
) -> Result<(), Failure> {
    pages.trust_after(|| {
        // The check has to read the file, and not the connection's cache of it.
        connection.execute_batch("PRAGMA shrink_memory")?;
        // Format 2 has only the first.
        const TABLES: &str = "SELECT tbl_name FROM sqlite_schema WHERE name IN ('changes_by_key', 'revisions_by_key')";
        for table in reads::all(connection, TABLES, [], |row| row.get::<_, String>(0))? {
            if !passes(are_keys_in_order(connection, &table))? {
                reindex(connection, &table)?;
            }
        }
        rest()
    })
}

/// What more has to be done once a page has changed.
pub(super) fn recover(connection: &Connection) -> Result<(), Failure> {
    // If that page is in the write-ahead log, a crash would lose every commit after it.
    if !room::empty_log(connection)? {
        return Err(Failure::Locked);
    }
    // No count vouches for the revisions, so their index is compared with the table.
    let verdict = connection.query_row("PRAGMA integrity_check(revisions)", [], |row| {
        row.get::<_, String>(0)
    });
    match passes(verdict.map(|verdict| verdict == "ok"))? {
        true => Ok(()),
        false => reindex(connection, "revisions"),
    }
}

fn reindex(connection: &Connection, table: &str) -> Result<(), Failure> {
    let fault = format!("its index of {table} is damaged");
    if connection.pragma_query_value(None, "query_only", |row| row.get(0))? {
        return Err(Failure::Other(format!(
            "{fault}: start the server, which mends that"
        )));
    }
    tracing::error!("the database needs mending ({fault}): building that again");
    let sql = format!("REINDEX {table}_by_key; UPDATE head SET is_edited = true");
    transact(connection, || Ok(connection.execute_batch(&sql)?))
}

/// An index that is too damaged to be read has failed its check.
fn passes(check: Result<bool>) -> Result<bool, Failure> {
    match check.map_err(Failure::from) {
        Err(Failure::Damaged(_)) => Ok(false),
        check => check,
    }
}

/// What an entry adds to `head.entries`.
pub(super) fn digest(term: i64, key: &[u8], until: Option<i64>) -> i64 {
    let until = until.unwrap_or(i64::MAX);
    crc32(&[&term.to_be_bytes(), &until.to_be_bytes(), key])
}

/// The sum of the digests of the entries whose `term`, `key` and `until` a statement gives.
pub(super) fn sum_of(connection: &Connection, sql: &str, given: &[i64]) -> Result<i64> {
    let of_row = |row: &Row<'_>| {
        Ok(digest(
            row.get(0)?,
            row.get_ref(1)?.as_bytes()?,
            row.get(2)?,
        ))
    };
    let mut statement = connection.prepare_cached(sql)?;
    let digests = statement.query_map(rusqlite::params_from_iter(given), of_row)?;
    digests.sum()
}

pub(super) fn has_every_entry(connection: &Connection) -> Result<bool, Failure> {
    let noted: i64 = connection.query_row("SELECT entries FROM head", [], |row| row.get(0))?;
    let found = sum_of(connection, "SELECT term, key, until FROM entries", &[]);
    passes(found.map(|found| found == noted))
}

/// A search trusts this order. A scan does not, so a resource can agree with its count and still have rows that are not found.
fn are_keys_in_order(connection: &Connection, table: &str) -> Result<bool> {
    let mut select = connection.prepare(&format!(
        "SELECT resource, key, revision FROM {table} INDEXED BY {table}_by_key ORDER BY resource, key, revision"
    ))?;
    let mut rows = select.query([])?;
    let (mut last_resource, mut last_key, mut last_revision) = (Vec::new(), Vec::new(), 0);
    while let Some(row) = rows.next()? {
        // A blob sorts after any text, whatever its bytes.
        let (Text(resource), Text(key)) = (row.get_ref(0)?, row.get_ref(1)?) else {
            return Ok(false);
        };
        let revision: i64 = row.get(2)?;
        if (resource, key, revision) <= (&last_resource[..], &last_key[..], last_revision) {
            return Ok(false);
        }
        resource.clone_into(&mut last_resource);
        key.clone_into(&mut last_key);
        last_revision = revision;
    }
    Ok(true)
}
