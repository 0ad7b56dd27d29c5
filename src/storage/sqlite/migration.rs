//! Creating the tables, or bringing them to the current format, inside the caller's transaction.

use rusqlite::Connection;

use super::{
    file::APPLICATION_ID,
    reads::{all, sums_of_rows},
    writes,
};
use crate::storage::{
    cache::Cache,
    durable::{
        Failure,
        database::FORMAT,
        upgrade::{MIGRATING, OldRow, UPGRADE_BYTES, UPGRADE_ROWS, Upgrade},
    },
};

/// Its objects stay where they are. The index is built again for the resources that need one.
const SET_FORMAT_2_ASIDE: &str = "
    ALTER TABLE head RENAME TO format_2;
    DROP TRIGGER remove_conformed;
    DROP TABLE entries;
    DROP TABLE fields;
    DROP TABLE conformed_resources";
const FINISH_FORMAT_2: &str = "
    UPDATE head SET history_from = old.compacted, indexed_to = old.revision, swept = old.swept,
        history_bytes = (SELECT coalesce(sum(length(object)), 0) FROM changes WHERE revision > old.swept)
    FROM format_2 AS old;
    DROP TABLE format_2";
/// These hide the file's own tables from one connection, and are not written to the file. `changes` is read by its
/// index, so it cannot be a view, and its missing column comes from the table that it is joined with.
const SHOW_FORMAT_2_AS_CURRENT: &str = "
    CREATE TEMP VIEW head AS
        SELECT compacted AS history_from, revision AS indexed_to, swept, 0 AS history_bytes, 0 AS fields_version,
            false AS is_edited
        FROM main.head;
    CREATE TEMP VIEW conformed AS SELECT *, NULL AS author FROM main.conformed;
    CREATE TEMP VIEW counts AS SELECT *, NULL AS revisions, NULL AS squares FROM main.counts;
    CREATE TEMP TABLE gaps (jumped_from, jumped_to);
    CREATE TEMP TABLE excerpts (revision INTEGER PRIMARY KEY, shape, checksum, json)";
/// A reader compares all that it reads with the counts, so it needs no new history after an edit.
const SHOW_AS_UNEDITED: &str = "
    CREATE TEMP VIEW head AS
        SELECT history_from, indexed_to, swept, history_bytes, fields_version, false AS is_edited FROM main.head";

pub(super) fn migrate(connection: &Connection, format: i64) -> Result<(), Failure> {
    if format > 0 {
        tracing::info!("{MIGRATING}");
    }
    if format == 1 {
        connection.execute_batch("ALTER TABLE changes RENAME TO format_1")?;
    }
    connection.execute_batch(match format {
        2 => SET_FORMAT_2_ASIDE,
        _ => include_str!("changes.sql"),
    })?;
    connection.execute_batch(include_str!("schema.sql"))?;
    match format {
        1 => copy_format_1(connection)?,
        2 => finish_format_2(connection)?,
        _ => {}
    }
    connection.pragma_update(None, "application_id", APPLICATION_ID)?;
    Ok(connection.pragma_update(None, "user_version", FORMAT)?)
}

fn finish_format_2(connection: &Connection) -> rusqlite::Result<()> {
    const SUM: &str = "UPDATE counts SET revisions = ?, squares = ? WHERE resource = ?";
    let name = |row: &rusqlite::Row<'_>| row.get::<_, String>(0);
    for resource in all(connection, "SELECT resource FROM counts", [], name)? {
        let sums = sums_of_rows(connection, &resource)?;
        connection.execute(SUM, (sums.revisions, sums.squares, resource))?;
    }
    connection.execute_batch(FINISH_FORMAT_2)
}

/// For a reader, which must leave the file as it is.
pub(super) fn show_as_current(connection: &Connection, format: i64) -> rusqlite::Result<()> {
    connection.pragma_update(None, "query_only", false)?;
    connection.execute_batch(match format {
        2 => SHOW_FORMAT_2_AS_CURRENT,
        _ => SHOW_AS_UNEDITED,
    })?;
    connection.pragma_update(None, "query_only", true)
}

/// Reads it all into `cache`, and changes nothing.
pub(super) fn load_format_1(connection: &Connection, cache: &Cache) -> Result<(), Failure> {
    writes::within(connection, "BEGIN", || {
        read_format_1(connection, "changes", |upgrade, rows| {
            upgrade.load(rows, cache)
        })
        .map(drop)
    })
}

fn copy_format_1(connection: &Connection) -> Result<(), Failure> {
    let compacted = read_format_1(connection, "format_1", |upgrade, rows| {
        let appended = writes::append(connection, &upgrade.convert(rows)?, false)?;
        appended
            .map(drop)
            .ok_or_else(|| Failure::Damaged("its rows are out of order".into()))
    })?;
    connection.execute("UPDATE head SET history_from = ?", [compacted])?;
    // Its rows are far apart because it compacted those between.
    Ok(connection.execute_batch("DELETE FROM gaps; DROP TABLE format_1; DROP TABLE state")?)
}

/// Gives `take` every row of `table`, and returns the compacted revision.
fn read_format_1(
    connection: &Connection,
    table: &str,
    take: impl Fn(&mut Upgrade, Vec<OldRow>) -> Result<(), Failure>,
) -> Result<i64, Failure> {
    let compacted: i64 =
        connection.query_row("SELECT compacted FROM state", [], |row| row.get(0))?;
    let mut upgrade = Upgrade::new(compacted)?;
    loop {
        let rows = old_rows(connection, table, upgrade.reached())?;
        if rows.is_empty() {
            return upgrade.finish().map(|()| compacted);
        }
        take(&mut upgrade, rows)?;
    }
}

fn old_rows(connection: &Connection, table: &str, after: i64) -> rusqlite::Result<Vec<OldRow>> {
    let mut select = connection.prepare(&format!(
        "SELECT revision, resource, key, previous, checksum, object,
            (SELECT object FROM {table} WHERE revision = change.previous)
        FROM {table} AS change WHERE revision > ? ORDER BY revision LIMIT ?",
    ))?;
    let mut found = select.query([after, UPGRADE_ROWS])?;
    let mut rows = Vec::new();
    let mut bytes = 0;
    while bytes < UPGRADE_BYTES
        && let Some(row) = found.next()?
    {
        let row = OldRow {
            revision: row.get(0)?,
            resource: row.get(1)?,
            key: row.get(2)?,
            previous: row.get(3)?,
            checksum: row.get(4)?,
            object: row.get(5)?,
            replaced: row.get(6)?,
        };
        bytes += row
            .object
            .iter()
            .chain(&row.replaced)
            .map(Vec::len)
            .sum::<usize>() as i64;
        rows.push(row);
    }
    Ok(rows)
}
