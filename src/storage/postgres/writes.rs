//! The statements that write. Each is a transaction by itself, so no lock is held across a round trip.

use super::connection::{Connection, Parameters};
use crate::storage::durable::{
    Failure,
    conformed::Conformed,
    database::{Appended, Commit, new_history_after},
    excerpt::Excerpt,
};

/// See `schema.sql`.
const APPEND: &str = "SELECT old_head, shift, written_at FROM kube_delegate_append(
    $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20, $21, $22, $23)";

/// The protocol ends a statement with a message of its own. A replica that stops just before the last few
/// bytes holds its lock after all, and no timeout of the server's applies.
const END_STALLED_HOLDERS: &str = "
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE backend_xid = ANY (ARRAY(SELECT xmax FROM kube_delegate_head UNION ALL SELECT xmax FROM kube_delegate_progress))
        AND usename = current_user AND state = 'active' AND wait_event = 'ClientRead'
        AND query ~ 'kube_delegate_(append|start_new_history|head)'";

pub(super) async fn append(
    connection: &Connection,
    commit: &Commit,
    replica: &str,
    skips_to_clock: bool,
) -> Result<Option<Appended>, Failure> {
    let Commit {
        rows,
        excerpts,
        replaced,
        ..
    } = commit;
    let lowest = skips_to_clock.then(|| new_history_after(commit.known) as i64);
    let given: Parameters<'_> = &[
        &(commit.known as i64),
        &lowest,
        &commit.history_from.map(|from| from as i64),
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
        &column(excerpts, |it| it.revision as i64),
        &column(excerpts, |it| it.shape),
        &column(excerpts, |it| it.checksum),
        &column(excerpts, |it| &it.json),
        &column(rows, |row| row.author.as_deref()),
        &column(replaced, |it| it.revision as i64),
        &column(replaced, |it| it.checksum),
        &column(replaced, |it| it.is_difference),
        &column(replaced, |it| &it.object),
    ];
    let row = connection.query_one(APPEND, given).await?;
    let Some(after) = row.try_get::<_, Option<i64>>(0)? else {
        return Ok(None);
    };
    Ok(Some(Appended {
        after: after as u64,
        shift: row.try_get::<_, i64>(1)? as u64,
        written: row.try_get(2)?,
    }))
}

/// It does nothing while a restore is under way.
pub(super) async fn start_new_history(connection: &Connection, to: u64) -> Result<(), Failure> {
    const JUMP: &str = "SELECT FROM kube_delegate_start_new_history($1, $2)";
    connection
        .slow_query(JUMP, &[&(to as i64), &connection.server.identity])
        .await
        .map(drop)
}

pub(super) async fn end_stalled_holders(connection: &Connection) {
    // If this fails, so does the work that waits for the lock.
    let ended = connection.query(END_STALLED_HOLDERS, &[]).await;
    if ended.is_ok_and(|ended| !ended.is_empty()) {
        tracing::warn!("ended the session of a replica that had stalled in the middle of a commit");
    }
}

pub(super) async fn keep_prepared(
    connection: &Connection,
    conformed: &[Conformed],
    excerpts: &[Excerpt],
) -> Result<(), Failure> {
    const KEEP: &str = "
        WITH conformed AS (
            INSERT INTO kube_delegate_conformed
            SELECT * FROM unnest($1::bigint[], $2::bigint[], $3::bigint[], $4::bytea[]) ORDER BY 1
            ON CONFLICT (revision) DO UPDATE
            SET schema = excluded.schema, checksum = excluded.checksum, difference = excluded.difference
        )
        INSERT INTO kube_delegate_excerpts
        SELECT * FROM unnest($5::bigint[], $6::bigint[], $7::bigint[], $8::bytea[]) ORDER BY 1
        ON CONFLICT (revision) DO UPDATE SET shape = excluded.shape, checksum = excluded.checksum, json = excluded.json";
    let given: Parameters<'_> = &[
        &column(conformed, |it| it.revision as i64),
        &column(conformed, |it| it.schema),
        &column(conformed, |it| it.checksum),
        &column(conformed, |it| it.difference.as_deref()),
        &column(excerpts, |it| it.revision as i64),
        &column(excerpts, |it| it.shape),
        &column(excerpts, |it| it.checksum),
        &column(excerpts, |it| &it.json),
    ];
    connection.query(KEEP, given).await.map(drop)
}

pub(super) async fn set_prepared_for(
    connection: &Connection,
    resource: &str,
    shape: i64,
) -> Result<(), Failure> {
    const SET: &str = "INSERT INTO kube_delegate_prepared VALUES ($1, $2) ON CONFLICT (resource) DO UPDATE SET shape = $2";
    connection.query(SET, &[&resource, &shape]).await.map(drop)
}

pub(super) fn column<'a, T, U>(items: &'a [T], of: impl Fn(&'a T) -> U) -> Vec<U> {
    items.iter().map(of).collect()
}
