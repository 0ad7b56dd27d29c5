//! Creating the tables, or bringing them to the current format, inside the caller's transaction.

use rusqlite::Connection;

use super::{file::APPLICATION_ID, writes};
use crate::storage::{
    cache::Cache,
    durable::{
        Failure,
        database::FORMAT,
        upgrade::{MIGRATING, OldRow, UPGRADE_BYTES, UPGRADE_ROWS, Upgrade},
    },
};

pub(super) fn migrate(connection: &Connection, format: i64) -> Result<(), Failure> {
    if format == 1 {
        tracing::info!("{MIGRATING}");
        connection.execute_batch("ALTER TABLE changes RENAME TO format_1")?;
    }
    connection.execute_batch(include_str!("schema.sql"))?;
    if format == 1 {
        copy_format_1(connection)?;
    }
    connection.pragma_update(None, "application_id", APPLICATION_ID)?;
    Ok(connection.pragma_update(None, "user_version", FORMAT)?)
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
        let appended = writes::append(connection, &upgrade.convert(rows)?)?;
        appended
            .map(drop)
            .ok_or_else(|| Failure::Damaged("its rows are out of order".into()))
    })?;
    connection.execute("UPDATE head SET compacted = ?1, swept = ?1", [compacted])?;
    Ok(connection.execute_batch("DROP TABLE format_1; DROP TABLE state")?)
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
