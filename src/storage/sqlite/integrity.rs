//! SQLite's pages have no checksums. One damaged byte in an index can hide sound rows from a search, and nothing fails.

use rusqlite::{Connection, Result, Row, types::ValueRef::Text};

use crate::storage::change::crc32;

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

pub(super) fn has_every_entry(connection: &Connection) -> Result<bool> {
    let noted: i64 = connection.query_row("SELECT entries FROM head", [], |row| row.get(0))?;
    Ok(noted == sum_of(connection, "SELECT term, key, until FROM entries", &[])?)
}

/// A search trusts this order. A scan does not, so a resource can agree with its count and still have rows that are not found.
pub(super) fn are_keys_in_order(connection: &Connection) -> Result<bool> {
    const KEYS: &str = "
        SELECT resource, key, revision FROM changes INDEXED BY changes_by_key ORDER BY resource, key, revision";
    let mut select = connection.prepare(KEYS)?;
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
