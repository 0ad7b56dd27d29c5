//! The queries that read. Each expects to be run inside a transaction.

use std::sync::Arc;

use rusqlite::{Connection, OptionalExtension, Params, Result, params};

use crate::storage::{
    change::Key,
    durable::{
        conformed::Conformed,
        count::{Sums, resources_in},
        database::{BATCH_BYTES, Count, Head, IndexedField, LOG_ROWS, Mark, Scan, Select, Summary},
        row::{Base, Row},
    },
};

/// A query of the columns that [`row`] reads.
macro_rules! select_rows {
    ($index:literal, $condition:literal) => {
        concat!(
            "SELECT revision, resource, key, previous, written, size, previous_size, change.schema, change.checksum,
                object, base, (SELECT object FROM changes WHERE revision = change.base),
                conformed.schema, conformed.checksum, difference, false, author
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
/// It reads nothing of the change but its entry in the index.
const LATEST_EXCERPT: &str = "
    SELECT revision, ?1, ?2, NULL, 0, length(json), 0, 0, checksum, json, NULL, NULL, NULL, NULL, NULL, true, NULL
    FROM excerpts WHERE shape = ?4 AND revision = (
        SELECT max(revision) FROM changes INDEXED BY changes_by_key WHERE resource = ?1 AND key = ?2 AND revision <= ?3
    )";
const NUMBERED: &str = select_rows!("NOT INDEXED", "revision = ?");
const LOG: &str = select_rows!(
    "NOT INDEXED",
    "revision > ?1 AND revision <= ?2 AND (?3 IS NULL OR resource = ?3 AND key > ?4 AND (?5 IS NULL OR key < ?5))
    ORDER BY revision LIMIT ?6"
);
const LOG_BACKWARDS: &str = select_rows!(
    "NOT INDEXED",
    "revision > ? AND revision <= ? ORDER BY revision DESC LIMIT ?"
);

pub(super) fn head(connection: &Connection, known: u64) -> Result<Head> {
    const HEAD: &str = "
        SELECT max(coalesce((SELECT max(revision) FROM changes), 0), history_from, indexed_to), max(history_from, swept),
            indexed_to, history_bytes, fields_version, (SELECT written FROM changes WHERE revision = ?), is_edited
        FROM head";
    connection
        .prepare_cached(HEAD)?
        .query_row([known as i64], |row| {
            Ok(Head {
                revision: row.get::<_, i64>(0)? as u64,
                compacted: row.get::<_, i64>(1)? as u64,
                indexed_to: row.get::<_, i64>(2)? as u64,
                history_bytes: row.get(3)?,
                fields_version: row.get(4)?,
                written: row.get(5)?,
                // A restore is dealt with as the file is opened.
                needs_new_history: row.get(6)?,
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
        concat!(
            "SELECT resource, sum(objects), sum(bytes) FROM (
                SELECT resource, objects, bytes FROM counts UNION ALL SELECT resource, 0, 0 FROM (",
            resources_in!("changes"),
            ")) WHERE resource IS NOT NULL GROUP BY resource"
        ),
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
    const GAPS: &str =
        "SELECT jumped_from + 1, jumped_to FROM gaps WHERE jumped_to > (SELECT swept FROM head)";
    let gaps = all(connection, GAPS, [], |row| {
        Ok(row.get::<_, i64>(0)? as u64..row.get::<_, i64>(1)? as u64)
    })?;
    Ok(Summary {
        mark,
        gaps,
        counts,
        fields_version,
        fields,
    })
}

pub(super) fn keys(connection: &Connection, scan: &Scan) -> Result<Vec<Key>> {
    // A blob sorts after any text, so it stands for no end.
    const WITH_TERM: &str = "
        SELECT key FROM entries
        WHERE term = ?1 AND key > ?2 AND key < coalesce(?3, x'00') AND coalesce(until > ?4, true)
        ORDER BY key LIMIT ?5";
    const ALL: &str = "
        SELECT DISTINCT key FROM changes INDEXED BY changes_by_key
        WHERE resource = ?1 AND key > ?2 AND key < coalesce(?3, x'00') AND revision <= ?4
        ORDER BY key LIMIT ?5";
    const NOT_INDEXED_YET: &str = "
        SELECT DISTINCT key FROM changes NOT INDEXED
        WHERE revision > (SELECT indexed_to FROM head) AND revision <= ?4
            AND resource = ?1 AND key > ?2 AND key < coalesce(?3, x'00')
        ORDER BY key LIMIT ?5";
    let find = |sql, wanted: &dyn rusqlite::ToSql| {
        let (after, before) = (&*scan.keys.after, scan.keys.before.as_deref());
        let given = params![
            wanted,
            after,
            before,
            scan.revision as i64,
            scan.limit as i64
        ];
        all(connection, sql, given, |row| text(row, 0))
    };
    let mut keys = find(
        if scan.is_for_all {
            ALL
        } else {
            NOT_INDEXED_YET
        },
        &&*scan.resource,
    )?;
    for term in &scan.terms {
        keys.extend(find(WITH_TERM, term)?);
    }
    keys.sort();
    keys.dedup();
    keys.truncate(scan.limit);
    Ok(keys)
}

pub(super) fn vanished(
    connection: &Connection,
    resource: &str,
    term: i64,
    keys: Vec<Key>,
) -> Result<Vec<Key>> {
    const VANISHED: &str = "
        SELECT key FROM entries WHERE term = ?1 AND key = ?2 AND until IS NULL
            AND NOT EXISTS (SELECT 1 FROM changes WHERE resource = ?3 AND key = ?2)";
    let mut vanished = Vec::new();
    for key in keys {
        vanished.extend(all(
            connection,
            VANISHED,
            params![term, &*key, resource],
            |row| text(row, 0),
        )?);
    }
    Ok(vanished)
}

/// It reads only indexes.
pub(super) fn sums_of_rows(connection: &Connection, resource: &str) -> Result<Sums> {
    const OBJECTS: &str = "
        SELECT key, revision FROM (
            SELECT key, max(revision) AS revision FROM changes INDEXED BY changes_by_key WHERE resource = ?1 GROUP BY key
        ) WHERE revision NOT IN (SELECT revision FROM changes WHERE resource = ?1 AND size = 0)";
    let mut select = connection.prepare(OBJECTS)?;
    let (mut objects, mut sums) = (select.query([resource])?, Sums::default());
    while let Some(object) = objects.next()? {
        // A damaged key may not be UTF-8.
        let key = String::from_utf8_lossy(object.get_ref(0)?.as_bytes()?);
        sums += Sums::of(&key, object.get::<_, i64>(1)? as u64);
    }
    Ok(sums)
}

pub(super) fn shortfall(connection: &Connection, resource: &str) -> Result<Sums> {
    const COUNT: &str = "SELECT objects, revisions, squares FROM counts WHERE resource = ?";
    let columns = |row: &rusqlite::Row<'_>| Ok([row.get(0)?, row.get(1)?, row.get(2)?]);
    let count = connection
        .query_row(COUNT, [resource], columns)
        .optional()?;
    Ok(sums_of_rows(connection, resource)?.shortfall_from(count.unwrap_or_default()))
}

pub(super) fn rows(connection: &Connection, select: &Select) -> Result<Vec<Row>> {
    match select {
        Select::Latest {
            objects,
            revision,
            shape,
        } => {
            let mut whole = connection.prepare_cached(LATEST)?;
            let mut excerpt = shape
                .map(|_| connection.prepare_cached(LATEST_EXCERPT))
                .transpose()?;
            let latest = |(resource, key): &(Arc<str>, Key)| {
                let (resource, key, revision) = (&**resource, &**key, *revision as i64);
                let excerpt = excerpt.as_mut().and_then(|excerpt| {
                    let found = excerpt.query_row(params![resource, key, revision, shape], row);
                    found.optional().transpose()
                });
                excerpt.or_else(|| {
                    let found = whole.query_row(params![resource, key, revision], row);
                    found.optional().transpose()
                })
            };
            batch(objects.iter().filter_map(latest))
        }
        Select::LogBackwards { after, up_to } => {
            let mut log = connection.prepare_cached(LOG_BACKWARDS)?;
            batch(log.query_map([*after as i64, *up_to as i64, LOG_ROWS as i64], row)?)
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
                params![
                    *after as i64,
                    *up_to as i64,
                    resource,
                    from,
                    to,
                    LOG_ROWS as i64
                ],
                row,
            )?)
        }
    }
}

pub(super) fn prepared_for(connection: &Connection, resource: &str) -> Result<Option<i64>> {
    const SHAPE: &str = "SELECT shape FROM prepared WHERE resource = ?";
    connection
        .query_row(SHAPE, [resource], |row| row.get(0))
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
            object: row.get::<_, Option<_>>(11)?.unwrap_or_default(),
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
        is_excerpt: row.get(15)?,
        author: row.get(16)?,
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
