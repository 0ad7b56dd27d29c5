//! The statements that write. Each expects to be run inside a transaction.

use std::time::Duration;

use rusqlite::{Connection, Params, Result, params};

use super::reads;
use crate::storage::durable::{
    Failure,
    conformed::Conformed,
    database::{Appended, COMPACTION_BYTES, COMPACTION_CHANGES, Commit, Entry, IndexedField},
};

/// Unlike rusqlite's transactions, this parses no SQL. Once it returns, the work would survive a power cut.
pub(super) fn transact<T>(
    connection: &Connection,
    work: impl FnOnce() -> Result<T, Failure>,
) -> Result<T, Failure> {
    within(connection, "BEGIN IMMEDIATE", work)
}

pub(super) fn within<T>(
    connection: &Connection,
    begin: &str,
    work: impl FnOnce() -> Result<T, Failure>,
) -> Result<T, Failure> {
    run(connection, begin, [])?;
    let outcome = work().and_then(|done| {
        run(connection, "COMMIT", [])?;
        Ok(done)
    });
    if !connection.is_autocommit() {
        run(connection, "ROLLBACK", [])?;
    }
    outcome
}

/// There is one writer, so a commit that was planned against another head is refused, and never moved.
pub(super) fn append(connection: &Connection, commit: &Commit) -> Result<Option<Appended>> {
    let Some((first, last)) = commit.rows.first().zip(commit.rows.last()) else {
        return Ok(None);
    };
    let moved = params![
        last.revision as i64,
        commit.known as i64,
        commit.fields_version
    ];
    if run(
        connection,
        "UPDATE head SET revision = ? WHERE revision = ? AND fields_version = ?",
        moved,
    )? == 0
    {
        return Ok(None);
    }
    if first.revision > commit.known + 1 {
        run(
            connection,
            "UPDATE head SET compacted = ?",
            [first.revision as i64 - 1],
        )?;
        run(
            connection,
            "INSERT INTO gaps VALUES (?, ?)",
            [commit.known as i64, first.revision as i64],
        )?;
    }
    let written = now();
    let mut insert = connection
        .prepare_cached("INSERT INTO changes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?;
    for row in &commit.rows {
        insert.execute(params![
            row.revision as i64,
            &*row.resource,
            &*row.key,
            row.previous.map(|previous| previous as i64),
            written,
            row.size,
            row.previous_size,
            row.schema,
            row.checksum,
            row.base.as_ref().map(|base| base.revision as i64),
            row.object,
        ])?;
    }
    const ENTRY: &str =
        "INSERT INTO entries VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET until = excluded.until";
    insert_entries(connection, ENTRY, &commit.entries)?;
    const COUNT: &str = "
        INSERT INTO counts VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET objects = objects + ?2, bytes = bytes + ?3";
    for count in commit
        .counts
        .iter()
        .filter(|count| count.objects != 0 || count.bytes != 0)
    {
        run(
            connection,
            COUNT,
            params![&*count.resource, count.objects, count.bytes],
        )?;
    }
    Ok(Some(Appended {
        after: commit.known,
        written,
    }))
}

pub(super) fn start_new_history(connection: &Connection, to: u64) -> Result<()> {
    const JUMP: &str =
        "UPDATE head SET revision = max(revision + 1, ?1), compacted = max(revision + 1, ?1)";
    run(
        connection,
        "INSERT INTO gaps SELECT revision, max(revision + 1, ?) FROM head",
        [to as i64],
    )?;
    run(connection, JUMP, [to as i64]).map(drop)
}

/// Whether there was anything to do.
pub(super) fn compact(connection: &Connection, age: Duration) -> Result<bool> {
    const NEXT: &str = "
        SELECT revision, previous_size, revision <= (SELECT compacted FROM head) OR written <= ?
        FROM changes WHERE revision > (SELECT swept FROM head) ORDER BY revision LIMIT ?";
    // A row that others are differences from stays until the last of those goes.
    const REMOVE: &str = "
        WITH passed AS (
            SELECT revision, previous, base, size FROM changes
            WHERE revision > (SELECT swept FROM head) AND revision <= ?1
        )
        DELETE FROM changes WHERE revision IN (
            SELECT nullif(previous, base) FROM passed
            UNION ALL SELECT nullif((SELECT base FROM changes WHERE revision = passed.previous), base) FROM passed
            UNION ALL SELECT revision FROM passed WHERE size = 0
        )";
    let cutoff = now().saturating_sub(age.as_micros() as i64);
    let next: Vec<(i64, i64, bool)> =
        reads::all(connection, NEXT, [cutoff, COMPACTION_CHANGES], |row| {
            row.try_into()
        })?;
    let mut stop = None;
    let mut bytes = 0;
    for (revision, replaced, is_due) in next {
        if !is_due || bytes >= COMPACTION_BYTES {
            break;
        }
        stop = Some(revision);
        bytes += replaced;
    }
    let Some(stop) = stop else { return Ok(false) };
    run(connection, REMOVE, [stop])?;
    run(connection, "DELETE FROM entries WHERE until <= ?", [stop])?;
    run(
        connection,
        "UPDATE head SET swept = ?1, compacted = max(compacted, ?1)",
        [stop],
    )?;
    Ok(true)
}

pub(super) fn set_field(connection: &Connection, field: &IndexedField) -> Result<()> {
    const SET: &str = "
        INSERT INTO fields VALUES (?1, ?2, ?3, ?4)
        ON CONFLICT DO UPDATE SET complete_from = coalesce(complete_from, ?4)";
    let complete_from = field.complete_from.map(|revision| revision as i64);
    run(
        connection,
        SET,
        params![field.resource, field.api_version, field.path, complete_from],
    )?;
    run(
        connection,
        "UPDATE head SET fields_version = fields_version + 1",
        [],
    )
    .map(drop)
}

pub(super) fn fill(connection: &Connection, entries: &[Entry]) -> Result<()> {
    insert_entries(
        connection,
        "INSERT INTO entries VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
        entries,
    )
}

pub(super) fn keep_conformed(connection: &Connection, conformed: &[Conformed]) -> Result<()> {
    for Conformed {
        revision,
        schema,
        checksum,
        difference,
    } in conformed
    {
        let given = params![*revision as i64, schema, checksum, difference];
        run(
            connection,
            "REPLACE INTO conformed VALUES (?, ?, ?, ?)",
            given,
        )?;
    }
    Ok(())
}

pub(super) fn set_conformed_for(
    connection: &Connection,
    resource: &str,
    schema: i64,
) -> Result<()> {
    run(
        connection,
        "REPLACE INTO conformed_resources VALUES (?, ?)",
        params![resource, schema],
    )
    .map(drop)
}

fn insert_entries(connection: &Connection, sql: &str, entries: &[Entry]) -> Result<()> {
    let mut insert = connection.prepare_cached(sql)?;
    for entry in entries {
        insert.execute(params![
            entry.term,
            &*entry.key,
            entry.until.map(|until| until as i64)
        ])?;
    }
    Ok(())
}

fn run(connection: &Connection, sql: &str, parameters: impl Params) -> Result<usize> {
    connection.prepare_cached(sql)?.execute(parameters)
}

fn now() -> i64 {
    jiff::Timestamp::now().as_microsecond()
}
