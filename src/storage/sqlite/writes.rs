//! The statements that write. Each expects to be run inside a transaction.

use std::collections::BTreeMap;

use rusqlite::{Connection, Params, Result, params};

use super::{reads, revisions};
use crate::storage::durable::{
    Failure,
    conformed::Conformed,
    count::Sums,
    database::{Appended, Commit, new_history_after},
    excerpt::Excerpt,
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

/// There is one writer, so a commit that was planned against another head is refused.
pub(super) fn append(
    connection: &Connection,
    commit: &Commit,
    skips_to_clock: bool,
) -> Result<Option<Appended>> {
    let known = commit.known;
    let head = reads::head(connection, 0)?;
    let is_current = head.revision == known && !head.needs_new_history;
    let Some(first) = commit.rows.first().filter(|_| is_current) else {
        return Ok(None);
    };
    let floor = if skips_to_clock {
        new_history_after(known)
    } else {
        0
    };
    let shift = floor.saturating_sub(first.revision);
    let moved = |revision: u64| (revision + if revision > known { shift } else { 0 }) as i64;
    if first.revision + shift > known + 1 {
        let gap = [known as i64, moved(first.revision)];
        run(connection, "INSERT INTO gaps VALUES (?, ?)", gap)?;
    }
    if let Some(from) = commit.history_from {
        run(
            connection,
            "UPDATE head SET history_from = ?",
            [moved(from)],
        )?;
    }
    let written = now();
    let mut insert = connection
        .prepare_cached("INSERT INTO changes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?;
    let mut counts = BTreeMap::<&str, (Sums, i64)>::new();
    for row in &commit.rows {
        let (sums, bytes) = counts.entry(&row.resource).or_default();
        *bytes += row.size - row.previous_size;
        if row.size > 0 {
            *sums += Sums::of(&row.key, moved(row.revision) as u64);
        }
        if let Some(previous) = row.previous {
            *sums += -Sums::of(&row.key, moved(previous) as u64);
        }
        insert.execute(params![
            moved(row.revision),
            &*row.resource,
            &*row.key,
            row.previous.map(moved),
            written,
            row.size,
            row.previous_size,
            row.schema,
            row.checksum.wrapping_add(shift as i64),
            row.base.as_ref().map(|base| base.revision as i64),
            row.object,
            row.author,
        ])?;
    }
    for (resource, (sums, bytes)) in counts {
        add_to_count(connection, resource, sums, bytes)?;
    }
    keep_excerpts(connection, &commit.excerpts, shift as i64)?;
    revisions::keep(connection, commit, moved, written)?;
    Ok(Some(Appended {
        after: known,
        shift,
        written,
    }))
}

pub(super) fn add_to_count(
    connection: &Connection,
    resource: &str,
    sums: Sums,
    bytes: i64,
) -> Result<()> {
    const ADD: &str = "
        INSERT INTO counts VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT DO UPDATE
        SET objects = objects + ?2, bytes = bytes + ?3, revisions = revisions + ?4, squares = squares + ?5";
    let given = params![resource, sums.objects, bytes, sums.revisions, sums.squares];
    run(connection, ADD, given).map(drop)
}

pub(super) fn start_new_history(connection: &Connection, to: u64) -> Result<()> {
    let from = reads::head(connection, 0)?.revision as i64;
    let to = (to as i64).max(from + 1);
    run(connection, "INSERT INTO gaps VALUES (?, ?)", [from, to])?;
    const START: &str = "UPDATE head SET history_from = ?, is_edited = false";
    run(connection, START, [to]).map(drop)
}

pub(super) fn keep_conformed(connection: &Connection, conformed: &[Conformed]) -> Result<()> {
    const KEEP: &str =
        "REPLACE INTO conformed SELECT revision, ?2, ?3, ?4 FROM changes WHERE revision = ?1";
    for it in conformed {
        run(
            connection,
            KEEP,
            params![it.revision as i64, it.schema, it.checksum, it.difference],
        )?;
    }
    Ok(())
}

pub(super) fn keep_excerpts(
    connection: &Connection,
    excerpts: &[Excerpt],
    shift: i64,
) -> Result<()> {
    const KEEP: &str =
        "REPLACE INTO excerpts SELECT revision, ?2, ?3, ?4 FROM changes WHERE revision = ?1";
    for it in excerpts {
        let (revision, checksum) = (it.revision as i64 + shift, it.checksum.wrapping_add(shift));
        run(
            connection,
            KEEP,
            params![revision, it.shape, checksum, it.json],
        )?;
    }
    Ok(())
}

pub(super) fn set_prepared_for(connection: &Connection, resource: &str, shape: i64) -> Result<()> {
    run(
        connection,
        "REPLACE INTO prepared VALUES (?, ?)",
        params![resource, shape],
    )
    .map(drop)
}

pub(super) fn run(connection: &Connection, sql: &str, parameters: impl Params) -> Result<usize> {
    connection.prepare_cached(sql)?.execute(parameters)
}

pub(super) fn now() -> i64 {
    jiff::Timestamp::now().as_microsecond()
}
