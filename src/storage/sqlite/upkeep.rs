//! The statements that follow the log: indexing and compaction. Each expects to be run inside a transaction.

use rusqlite::{Connection, Params, Result, params};

use super::{
    integrity::{self, digest},
    reads,
    writes::{add_to_count, now, run},
};
use crate::storage::durable::{
    database::{COMPACTION_BYTES, COMPACTION_CHANGES, Due, Entry, Step, Work},
    row::ROW_OVERHEAD,
};

const INDEXED: &str = "
    UPDATE head SET indexed_to = ?2, history_bytes = history_bytes + (
        SELECT coalesce(sum(coalesce(length(object), 0) + ?3), 0) FROM changes WHERE revision > ?1 AND revision <= ?2
    )";
const NEXT_FIELDS_VERSION: &str = "UPDATE head SET fields_version = fields_version + 1";

/// Whether there was anything to do.
pub(super) fn compact(connection: &Connection, due: Due) -> Result<bool> {
    const NEXT: &str = "
        SELECT revision, previous_size, coalesce(length(object), 0) + ?, revision <= (SELECT history_from FROM head) OR abs(? - written) >= ?
        FROM changes WHERE revision > (SELECT swept FROM head) AND revision <= (SELECT indexed_to FROM head)
        ORDER BY revision LIMIT ?";
    // A row that others are differences from stays until the last of those goes. A deletion takes every earlier row
    // of its key, or one whose successor has vanished would come back. A change that names another object's row is
    // damaged, and takes nothing.
    const REMOVE: &str = "
        WITH passed AS (
            SELECT change.revision, change.resource, change.key, change.previous, change.base, replaced.base AS earlier_base,
                change.size = 0 AND change.object IS NULL AS is_deletion
            FROM changes AS change LEFT JOIN changes AS replaced ON replaced.revision = change.previous
            WHERE change.revision > (SELECT swept FROM head) AND change.revision <= ?1 AND coalesce(
                replaced.revision < change.revision AND replaced.resource = change.resource AND replaced.key = change.key, true
            )
        )
        DELETE FROM changes WHERE revision IN (
            SELECT nullif(previous, base) FROM passed
            UNION ALL SELECT (SELECT revision FROM changes WHERE revision = nullif(earlier_base, passed.base) AND key = passed.key) FROM passed
            UNION ALL SELECT revision FROM (
                SELECT resource, key, max(revision) AS deletion FROM passed WHERE is_deletion GROUP BY resource, key
            ) CROSS JOIN changes INDEXED BY changes_by_key USING (resource, key) WHERE revision <= deletion
        ) RETURNING revision";
    const MOVE_ON: &str = "UPDATE head SET swept = ?, history_bytes = max(history_bytes - ?, 0), entries = entries - ?";
    let mut next = connection.prepare_cached(NEXT)?;
    let age = due.age.as_micros() as i64;
    let (mut stop, mut replaced_bytes, mut bytes) = (None, 0, 0);
    for row in next.query_map([ROW_OVERHEAD, now(), age, COMPACTION_CHANGES], |row| {
        row.try_into()
    })? {
        let (revision, replaced, stored, is_old): (i64, i64, i64, bool) = row?;
        if !is_old && bytes >= due.bytes || replaced_bytes >= COMPACTION_BYTES {
            break;
        }
        stop = Some(revision);
        replaced_bytes += replaced;
        bytes += stored;
    }
    let Some(stop) = stop else { return Ok(false) };
    remove_rows(connection, REMOVE, [stop])?;
    const END: &str = "DELETE FROM entries WHERE until <= ? RETURNING term, key, until";
    let ended = integrity::sum_of(connection, END, &[stop])?;
    run(connection, MOVE_ON, [stop, bytes, ended])?;
    Ok(true)
}

pub(super) fn remove_replaced(connection: &Connection, revisions: Vec<i64>, by: u64) -> Result<()> {
    const REMOVE: &str = "
        DELETE FROM changes WHERE revision IN (SELECT value FROM json_each(?))
            AND EXISTS (SELECT 1 FROM changes WHERE revision = ?) RETURNING revision";
    let revisions = serde_json::Value::from(revisions).to_string();
    remove_rows(connection, REMOVE, params![revisions, by as i64])
}

/// Runs a statement that deletes changes and gives their revisions. What was prepared from those goes too.
fn remove_rows(connection: &Connection, sql: &str, given: impl Params) -> Result<()> {
    const REMOVE_PREPARED: [&str; 2] = [
        "DELETE FROM conformed WHERE revision IN (SELECT value FROM json_each(?))",
        "DELETE FROM excerpts WHERE revision IN (SELECT value FROM json_each(?))",
    ];
    let removed: Vec<i64> = reads::all(connection, sql, given, |row| row.get(0))?;
    let removed = serde_json::Value::from(removed).to_string();
    for sql in REMOVE_PREPARED {
        run(connection, sql, [&removed])?;
    }
    Ok(())
}

pub(super) fn derive(connection: &Connection, step: &Step) -> Result<bool> {
    let head = reads::head(connection, 0)?;
    let follows_on = !matches!(step.work, Work::Index { after, .. } if after != head.indexed_to);
    let is_same_history = head.compacted <= step.known && !head.needs_new_history;
    if !follows_on || !is_same_history || head.fields_version != step.fields_version {
        return Ok(false);
    }
    match &step.work {
        Work::Index {
            after,
            up_to,
            entries,
        } => {
            run(
                connection,
                INDEXED,
                [*after as i64, *up_to as i64, ROW_OVERHEAD],
            )?;
            add_entries(connection, entries, None)?;
        }
        Work::Fill(entries) => add_entries(connection, entries, Some(step.known))?,
        Work::SetFields(fields) => {
            for it in fields {
                let complete_from = it.complete_from.map(|revision| revision as i64);
                let given = params![it.resource, it.api_version, it.path, complete_from];
                run(connection, "REPLACE INTO fields VALUES (?, ?, ?, ?)", given)?;
            }
            run(connection, NEXT_FIELDS_VERSION, [])?;
        }
        // A damaged entry can hide its neighbours, so all go. The history ends, for the lists that are using them.
        Work::Distrust => connection.execute_batch(
            "DELETE FROM entries;
            UPDATE fields SET complete_from = NULL;
            UPDATE head SET fields_version = fields_version + 1, entries = 0, is_edited = true",
        )?,
        Work::WriteOff {
            resource,
            shortfall,
            exists,
        } => {
            const DISTRUST: &str = "UPDATE fields SET complete_from = NULL WHERE resource = ?";
            const GONE: &str = "
                SELECT key FROM entries WHERE term = ? AND until IS NULL AND coalesce((
                    SELECT size FROM changes INDEXED BY changes_by_key
                    WHERE resource = ? AND key = entries.key ORDER BY revision DESC LIMIT 1
                ), 0) = 0";
            add_to_count(connection, resource, -*shortfall, 0)?;
            let ended = reads::all(connection, GONE, params![exists, &**resource], |row| {
                Ok(Entry {
                    term: *exists,
                    key: row.get_ref(0)?.as_str()?.into(),
                    until: Some(step.known),
                })
            })?;
            add_entries(connection, &ended, None)?;
            run(connection, DISTRUST, [&**resource])?;
            run(connection, NEXT_FIELDS_VERSION, [])?;
        }
    }
    Ok(true)
}

/// If the objects were `read_at` a revision, only the entries that had ended by then are replaced.
fn add_entries(connection: &Connection, entries: &[Entry], read_at: Option<u64>) -> Result<()> {
    let mut insert = connection.prepare_cached("INSERT OR IGNORE INTO entries VALUES (?, ?, ?)")?;
    let mut select =
        connection.prepare_cached("SELECT until FROM entries WHERE term = ? AND key = ?")?;
    let mut update =
        connection.prepare_cached("UPDATE entries SET until = ?3 WHERE term = ?1 AND key = ?2")?;
    let mut added = 0;
    for Entry { term, key, until } in entries {
        let until = until.map(|until| until as i64);
        let given = params![term, &**key, until];
        if insert.execute(given)? == 0 {
            let old: Option<i64> = select.query_row(&given[..2], |row| row.get(0))?;
            if read_at.is_some_and(|at| old.is_none_or(|ended| ended > at as i64)) {
                continue;
            }
            update.execute(given)?;
            added -= digest(*term, key.as_bytes(), old);
        }
        added += digest(*term, key.as_bytes(), until);
    }
    run(connection, "UPDATE head SET entries = entries + ?", [added]).map(drop)
}
