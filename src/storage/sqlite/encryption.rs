//! The statements by which rows are encrypted again. Each expects to be run inside a transaction.

use std::ops::Range;

use rusqlite::{Connection, OptionalExtension, Result, params};

use super::writes::run;
use crate::storage::{
    durable::database::{BATCH_BYTES, Body, EncryptionProgress, LOG_ROWS},
    encryption::{Header, KeyId, Table},
};

pub(super) fn next_key(connection: &Connection, after: KeyId) -> Result<Option<Vec<u8>>> {
    macro_rules! next_in {
        ($table:literal) => {
            concat!(
                "SELECT * FROM (SELECT substr(object, 1, ?2) FROM ", $table, " INDEXED BY ", $table, "_by_encryption_key
                WHERE substr(object, 1, 1) = x'00' AND substr(object, 1, 9) > ?1 ORDER BY substr(object, 1, 9) LIMIT 1)"
            )
        };
    }
    const NEXT: &str = concat!(
        next_in!("changes"),
        " UNION ALL ",
        next_in!("revisions"),
        " ORDER BY 1 LIMIT 1"
    );
    let mut next = connection.prepare_cached(NEXT)?;
    next.query_row(params![after, Header::MAX_BYTES as i64], |row| row.get(0))
        .optional()
}

pub(super) fn progress(connection: &Connection) -> Result<EncryptionProgress> {
    let read = |row: &rusqlite::Row<'_>| {
        Ok(EncryptionProgress {
            configuration: row.get(0)?,
            up_to: row.get::<_, i64>(1)? as u64,
        })
    };
    connection.query_row(
        "SELECT configuration, encrypted_to FROM maintenance",
        [],
        read,
    )
}

pub(super) fn bodies(
    connection: &Connection,
    table: Table,
    revisions: Range<u64>,
    length: i32,
) -> Result<Vec<Body>> {
    let mut select = connection.prepare_cached(&format!(
        "SELECT revision, resource, key, checksum, substr(object, 1, ?) FROM {}
        WHERE revision > ? AND revision <= ? AND object IS NOT NULL ORDER BY revision LIMIT ?",
        name_of(table)
    ))?;
    let mut found = select.query([
        length.into(),
        revisions.start as i64,
        revisions.end as i64,
        LOG_ROWS as i64,
    ])?;
    let (mut bodies, mut bytes) = (Vec::new(), 0);
    while bytes < BATCH_BYTES
        && let Some(row) = found.next()?
    {
        let (revision, resource, key, checksum, object): (i64, _, _, _, Vec<u8>) =
            row.try_into()?;
        bytes += object.len() as i64;
        bodies.push(Body {
            table,
            revision: revision as u64,
            resource,
            key,
            checksum,
            object,
        });
    }
    Ok(bodies)
}

pub(super) fn rewrite(
    connection: &Connection,
    from: EncryptionProgress,
    to: EncryptionProgress,
    bodies: &[Body],
) -> Result<bool> {
    if progress(connection)? != from {
        return Ok(false);
    }
    for body in bodies {
        let revision = body.revision as i64;
        let update = format!(
            "UPDATE {} SET checksum = ?, object = ? WHERE revision = ?",
            name_of(body.table)
        );
        run(
            connection,
            &update,
            params![body.checksum, body.object, revision],
        )?;
        let dropped = run(
            connection,
            "DELETE FROM excerpts WHERE revision = ?",
            [revision],
        )? + run(
            connection,
            "DELETE FROM conformed WHERE revision = ?",
            [revision],
        )?;
        if dropped > 0 {
            run(
                connection,
                "DELETE FROM prepared WHERE resource = ?",
                [&body.resource],
            )?;
        }
    }
    run(
        connection,
        "UPDATE maintenance SET configuration = ?, encrypted_to = ?",
        [to.configuration, to.up_to as i64],
    )?;
    Ok(true)
}

fn name_of(table: Table) -> &'static str {
    if table == Table::Revisions {
        "revisions"
    } else {
        "changes"
    }
}
