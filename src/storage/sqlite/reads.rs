//! The queries that read. Each expects to be run inside a transaction.

use rusqlite::{Connection, OptionalExtension, Params, Result, params};

use crate::storage::{
    change::Key,
    durable::{
        conformed::Conformed,
        database::{BATCH_BYTES, Count, Head, IndexedField, Mark, Scan, Select, Summary},
        row::{Base, Row},
    },
};

/// A query of the columns that [`row`] reads.
macro_rules! select_rows {
    ($index:literal, $condition:literal) => {
        concat!(
            "SELECT revision, resource, key, previous, written, size, previous_size, change.schema, change.checksum,
                object, base, (SELECT object FROM changes WHERE revision = change.base),
                conformed.schema, conformed.checksum, difference
            FROM changes AS change ",
            $index,
            " LEFT JOIN conformed USING (revision) WHERE ",
            $condition
        )
    };
}

const LATEST: &str = select_rows!(
    "INDEXED BY changes_by_key",
    "resource = ? AND key = ? AND revision <= ? ORDER BY revision DESC LIMIT 1"
);
const NUMBERED: &str = select_rows!("NOT INDEXED", "revision = ?");
const LOG: &str = select_rows!(
    "NOT INDEXED",
    "revision > ?1 AND revision <= ?2 AND (?3 IS NULL OR resource = ?3 AND key > ?4 AND (?5 IS NULL OR key < ?5))
    ORDER BY revision"
);

pub(super) fn head(connection: &Connection, known: u64) -> Result<Head> {
    const HEAD: &str = "SELECT revision, compacted, fields_version, (SELECT written FROM changes WHERE revision = ?) FROM head";
    connection
        .prepare_cached(HEAD)?
        .query_row([known as i64], |row| {
            Ok(Head {
                revision: row.get::<_, i64>(0)? as u64,
                compacted: row.get::<_, i64>(1)? as u64,
                fields_version: row.get(2)?,
                written: row.get(3)?,
                // A restore is dealt with as the file is opened.
                is_copy: false,
            })
        })
}

/// Where the counter jumped from, if it jumped over `revision`.
pub(super) fn gap(connection: &Connection, revision: u64) -> Result<Option<u64>> {
    const GAP: &str = "SELECT min(jumped_from) FROM gaps WHERE jumped_from < ?1 AND jumped_to > ?1";
    let found: Option<i64> = connection
        .prepare_cached(GAP)?
        .query_row([revision as i64], |row| row.get(0))?;
    Ok(found.map(|from| from as u64))
}

pub(super) fn summary(connection: &Connection) -> Result<Summary> {
    let Head {
        revision,
        fields_version,
        ..
    } = head(connection, 0)?;
    let mark = Mark {
        revision,
        written: head(connection, revision)?.written,
    };
    let counts = all(
        connection,
        "SELECT resource, objects, bytes FROM counts",
        [],
        |row| {
            Ok(Count {
                resource: text(row, 0)?,
                objects: row.get(1)?,
                bytes: row.get(2)?,
            })
        },
    )?;
    let fields = all(
        connection,
        "SELECT resource, api_version, path, complete_from FROM fields",
        [],
        |row| {
            let complete_from = revision_at(row, 3)?;
            Ok(IndexedField {
                resource: row.get(0)?,
                api_version: row.get(1)?,
                path: row.get(2)?,
                complete_from,
            })
        },
    )?;
    Ok(Summary {
        mark,
        counts,
        fields_version,
        fields,
    })
}

pub(super) fn keys(connection: &Connection, scan: &Scan) -> Result<Vec<Key>> {
    // A blob sorts after any text, so it stands for no end.
    const KEYS: &str = "
        SELECT key FROM entries
        WHERE term = ? AND key > ? AND key < coalesce(?, x'00') AND coalesce(until > ?, true)
        ORDER BY key LIMIT ?";
    let mut keys = Vec::new();
    for term in &scan.terms {
        let range = &scan.keys;
        let given = params![
            term,
            &*range.after,
            range.before.as_deref(),
            scan.revision as i64,
            scan.limit as i64
        ];
        keys.extend(all(connection, KEYS, given, |row| text(row, 0))?);
    }
    keys.sort();
    keys.dedup();
    keys.truncate(scan.limit);
    Ok(keys)
}

pub(super) fn rows(connection: &Connection, select: &Select) -> Result<Vec<Row>> {
    match select {
        Select::Latest { objects, revision } => {
            let mut latest = connection.prepare_cached(LATEST)?;
            batch(objects.iter().filter_map(|(resource, key)| {
                latest
                    .query_row(params![&**resource, &**key, *revision as i64], row)
                    .optional()
                    .transpose()
            }))
        }
        Select::Numbered(revisions) => {
            let mut numbered = connection.prepare_cached(NUMBERED)?;
            batch(
                revisions
                    .iter()
                    .filter_map(|n| numbered.query_row([*n as i64], row).optional().transpose()),
            )
        }
        Select::Log {
            after,
            up_to,
            within,
        } => {
            let resource = within.as_ref().map(|(resource, _)| &**resource);
            let range = within.as_ref().map(|(_, range)| range);
            let from = range.map(|range| &*range.after);
            let to = range.and_then(|range| range.before.as_deref());
            let mut log = connection.prepare_cached(LOG)?;
            batch(log.query_map(
                params![*after as i64, *up_to as i64, resource, from, to],
                row,
            )?)
        }
    }
}

pub(super) fn conformed_for(connection: &Connection, resource: &str) -> Result<Option<i64>> {
    const SCHEMA: &str = "SELECT schema FROM conformed_resources WHERE resource = ?";
    connection
        .query_row(SCHEMA, [resource], |row| row.get(0))
        .optional()
}

fn batch(rows: impl Iterator<Item = Result<Row>>) -> Result<Vec<Row>> {
    let mut batch = Vec::new();
    let mut weight = 0i64;
    for row in rows {
        let row = row?;
        weight = weight.saturating_add(row.weight());
        batch.push(row);
        if weight >= BATCH_BYTES {
            break;
        }
    }
    Ok(batch)
}

fn row(row: &rusqlite::Row<'_>) -> Result<Row> {
    let base = match revision_at(row, 10)? {
        Some(revision) => Some(Base {
            revision,
            object: row.get(11)?,
        }),
        None => None,
    };
    let revision = row.get::<_, i64>(0)? as u64;
    let conformed = match row.get(12)? {
        Some(schema) => Some(Conformed {
            revision,
            schema,
            checksum: row.get(13)?,
            difference: row.get(14)?,
        }),
        None => None,
    };
    Ok(Row {
        revision,
        resource: text(row, 1)?,
        key: text(row, 2)?,
        previous: revision_at(row, 3)?,
        written: row.get(4)?,
        size: row.get(5)?,
        previous_size: row.get(6)?,
        schema: row.get(7)?,
        checksum: row.get(8)?,
        object: row.get(9)?,
        base,
        conformed,
    })
}

pub(super) fn all<T>(
    connection: &Connection,
    sql: &str,
    parameters: impl Params,
    read: impl FnMut(&rusqlite::Row<'_>) -> Result<T>,
) -> Result<Vec<T>> {
    connection
        .prepare_cached(sql)?
        .query_map(parameters, read)?
        .collect()
}

fn text(row: &rusqlite::Row<'_>, column: usize) -> Result<Key> {
    Ok(row.get_ref(column)?.as_str()?.into())
}

fn revision_at(row: &rusqlite::Row<'_>, column: usize) -> Result<Option<u64>> {
    Ok(row
        .get::<_, Option<i64>>(column)?
        .map(|revision| revision as u64))
}
