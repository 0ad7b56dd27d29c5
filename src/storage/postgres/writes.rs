//! The statements that write. Each is a transaction by itself, so no lock is held across a round trip.

use super::connection::{Connection, Parameters};
use crate::storage::durable::{
    Failure,
    conformed::Conformed,
    database::{Appended, Commit, Entry, FORMAT, IndexedField},
};

/// See `schema.sql`.
macro_rules! call_append {
    () => {
        "SELECT old_head, written_at FROM kube_delegate_append(
            $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19)"
    };
}
const APPEND: &str = call_append!();
const APPEND_AFTER_A_GAP: &str = concat!(
    "WITH appended AS (",
    call_append!(),
    "), gap AS (
        INSERT INTO kube_delegate_gaps
        SELECT old_head, ($4::bigint[])[1] FROM appended WHERE ($4::bigint[])[1] > old_head + 1
    )
    SELECT * FROM appended"
);

/// A database in format 2 need not have this table yet, and nor need a dump of one.
const CREATE_GAPS: &str = "
    DO $$ BEGIN
        IF to_regclass('kube_delegate_gaps') IS NULL THEN
            PERFORM pg_advisory_xact_lock(hashtext('kube_delegate'));
            CREATE TABLE IF NOT EXISTS kube_delegate_gaps (jumped_from bigint NOT NULL, jumped_to bigint NOT NULL);
        END IF;
    END $$";

/// A restore makes each index after it has filled the table, so nothing is served from a part of the data.
/// A dump that has no gaps leaves those of the history that it replaces, so those are removed.
const JUMP: &str = "
    WITH old AS (SELECT revision FROM kube_delegate_head FOR UPDATE),
    head AS (
        UPDATE kube_delegate_head AS head
        SET revision = greatest(old.revision + 1, $2), server = $3, writer = txid_current() % 4294967296
        FROM old WHERE format = $1 AND (
            SELECT every(to_regclass('kube_delegate_' || name) IS NOT NULL)
            FROM unnest('{changes_pkey, changes_by_key, conformed_pkey, counts_pkey, entries_pkey, fields_pkey}'::text[]) AS name
        )
        RETURNING old.revision AS jumped_from, head.revision
    ),
    outdated AS (DELETE FROM kube_delegate_gaps USING head WHERE jumped_to > head.jumped_from),
    gap AS (INSERT INTO kube_delegate_gaps SELECT jumped_from, revision FROM head)
    UPDATE kube_delegate_compaction SET compacted = head.revision FROM head RETURNING compacted";

/// It must not vouch for a head that was restored.
const SET_FIELD: &str = "
    WITH head AS (
        UPDATE kube_delegate_head SET fields_version = fields_version + 1, writer = txid_current() % 4294967296
        WHERE format = $1 AND writer = xmin::text::bigint RETURNING 1
    )
    INSERT INTO kube_delegate_fields AS field SELECT $2::text, $3::text, $4::text, $5::bigint FROM head
    ON CONFLICT (resource, api_version, path) DO UPDATE SET complete_from = coalesce(field.complete_from, $5)
    RETURNING 1";

/// In turn with commits, which might otherwise take the same rows in another order.
const FILL: &str = "
    WITH locked AS (SELECT FROM kube_delegate_head WHERE format = $1 FOR UPDATE)
    INSERT INTO kube_delegate_entries SELECT term, key FROM locked, unnest($2::bigint[], $3::text[]) AS given (term, key)
    ON CONFLICT DO NOTHING";

/// The protocol ends a statement with a message of its own. A replica that stops just before the last few
/// bytes holds the head's lock after all, and no timeout of the server's applies.
const END_STALLED_HOLDER: &str = "
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE backend_xid = (SELECT xmax FROM kube_delegate_head) AND usename = current_user
        AND state = 'active' AND wait_event = 'ClientRead'
        AND (query LIKE '%kube_delegate_append(%' OR query LIKE '%kube_delegate_head%')";

pub(super) async fn append(
    connection: &Connection,
    commit: &Commit,
    replica: &str,
) -> Result<Option<Appended>, Failure> {
    let Commit {
        rows,
        entries,
        counts,
        ..
    } = commit;
    let given: Parameters<'_> = &[
        &(commit.known as i64),
        &commit.fields_version,
        &replica,
        &column(rows, |row| row.revision as i64),
        &column(rows, |row| &*row.resource),
        &column(rows, |row| &*row.key),
        &column(rows, |row| row.previous.map(|previous| previous as i64)),
        &column(rows, |row| row.size),
        &column(rows, |row| row.previous_size),
        &column(rows, |row| row.schema),
        &column(rows, |row| row.checksum),
        &column(rows, |row| {
            row.base.as_ref().map(|base| base.revision as i64)
        }),
        &column(rows, |row| row.object.as_deref()),
        &column(entries, |entry| entry.term),
        &column(entries, |entry| &*entry.key),
        &column(entries, |entry| entry.until.map(|until| until as i64)),
        &column(counts, |count| &*count.resource),
        &column(counts, |count| count.objects),
        &column(counts, |count| count.bytes),
    ];
    let jumps = rows
        .first()
        .is_some_and(|first| first.revision > commit.known + 1);
    let row = with_head_lock(
        connection,
        if jumps { APPEND_AFTER_A_GAP } else { APPEND },
        given,
    )
    .await?;
    let Some(after) = row.try_get::<_, Option<i64>>(0)? else {
        return Ok(None);
    };
    Ok(Some(Appended {
        after: after as u64,
        written: row.try_get(1)?,
    }))
}

pub(super) async fn create_gaps(connection: &Connection) -> Result<(), Failure> {
    connection.run(CREATE_GAPS).await
}

pub(super) async fn start_new_history(connection: &Connection, to: u64) -> Result<(), Failure> {
    create_gaps(connection).await?;
    with_head_lock(
        connection,
        JUMP,
        &[&FORMAT, &(to as i64), &connection.server.identity],
    )
    .await
    .map(drop)
}

pub(super) async fn set_field(
    connection: &Connection,
    field: &IndexedField,
) -> Result<(), Failure> {
    let complete_from = field.complete_from.map(|revision| revision as i64);
    let given: Parameters<'_> = &[
        &FORMAT,
        &field.resource,
        &field.api_version,
        &field.path,
        &complete_from,
    ];
    with_head_lock(connection, SET_FIELD, given).await.map(drop)
}

pub(super) async fn fill(connection: &Connection, entries: &[Entry]) -> Result<(), Failure> {
    let terms = column(entries, |entry| entry.term);
    let keys = column(entries, |entry| &*entry.key);
    connection
        .query(FILL, &[&FORMAT, &terms, &keys])
        .await
        .map(drop)
}

pub(super) async fn keep_conformed(
    connection: &Connection,
    conformed: &[Conformed],
) -> Result<(), Failure> {
    const KEEP: &str = "
        INSERT INTO kube_delegate_conformed
        SELECT * FROM unnest($1::bigint[], $2::bigint[], $3::bigint[], $4::bytea[]) ORDER BY 1
        ON CONFLICT (revision) DO UPDATE
        SET schema = excluded.schema, checksum = excluded.checksum, difference = excluded.difference";
    let given: Parameters<'_> = &[
        &column(conformed, |it| it.revision as i64),
        &column(conformed, |it| it.schema),
        &column(conformed, |it| it.checksum),
        &column(conformed, |it| it.difference.as_deref()),
    ];
    connection.query(KEEP, given).await.map(drop)
}

pub(super) async fn set_conformed_for(
    connection: &Connection,
    resource: &str,
    schema: i64,
) -> Result<(), Failure> {
    const SET: &str = "
        INSERT INTO kube_delegate_conformed_resources VALUES ($1, $2) ON CONFLICT (resource) DO UPDATE SET schema = $2";
    connection.query(SET, &[&resource, &schema]).await.map(drop)
}

fn column<'a, T, U>(items: &'a [T], of: impl Fn(&'a T) -> U) -> Vec<U> {
    items.iter().map(of).collect()
}

/// Runs a statement that needs the head's lock.
async fn with_head_lock(
    connection: &Connection,
    sql: &'static str,
    parameters: Parameters<'_>,
) -> Result<tokio_postgres::Row, Failure> {
    match connection.query_one(sql, parameters).await {
        Err(Failure::Locked) => {
            if !connection.query(END_STALLED_HOLDER, &[]).await?.is_empty() {
                tracing::warn!(
                    "ended the session of a replica that had stalled in the middle of a commit"
                );
            }
            connection.query_one(sql, parameters).await
        }
        outcome => outcome,
    }
}
