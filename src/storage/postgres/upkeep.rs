//! The statements that follow the log: counting, indexing and compaction. They take turns on the row of
//! `kube_delegate_progress`, which no commit needs.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use super::{
    connection::{Connection, Parameters},
    counts::added_by,
    writes::column,
};
use crate::storage::durable::{
    Failure,
    database::{COMPACTION_BYTES, COMPACTION_CHANGES, Due, Entry, FORMAT, Step, Work},
    row::ROW_OVERHEAD,
};

/// Autovacuum looks only once a minute and counts rows, so a busy table would grow many times over.
/// A vacuum reads every index, so a large table waits until a tenth of it is dead.
const VACUUM_AFTER_BYTES: i64 = 16 << 20;
const VACUUM_AFTER_FRACTION: i64 = 10;
/// A step over more revisions than this, as after a migration, may take long.
const LONG_STEP: u64 = 100_000;
/// Truncating would take a lock that stops writes.
pub(super) const VACUUM: &str = "VACUUM (SKIP_LOCKED, TRUNCATE false)
    kube_delegate_changes, kube_delegate_entries, kube_delegate_excerpts, kube_delegate_counts, kube_delegate_pending,
    kube_delegate_progress, kube_delegate_duplicate_entries, kube_delegate_duplicate_keys";

/// A statement that begins with `turn`: the row of progress, locked, if it meets the condition. It is empty too if
/// another replica has changed the row since the statement began, so the rest never works from an earlier state.
macro_rules! in_turn {
    ($condition:literal, $($rest:expr),*) => {
        concat!(
            "WITH turn AS (
                SELECT progress.*, history_from FROM kube_delegate_progress AS progress, kube_delegate_head AS head
                WHERE step = (SELECT max(step) FROM kube_delegate_progress) AND checksum = indexed_to + swept
                    AND format = $1 AND writer = head.xmin::text::bigint AND ",
            $condition,
            " FOR UPDATE OF progress)",
            $($rest),*
        )
    };
}

/// As [`in_turn`], for a [`Step`].
macro_rules! step {
    ($($rest:expr),*) => {
        in_turn!("greatest(history_from, swept) <= $2 AND fields_version = $3", $($rest),*)
    };
}

/// Ends an insert into `kube_delegate_counts AS count`.
macro_rules! or_add_to_count {
    () => {
        "ON CONFLICT (resource) DO UPDATE SET objects = count.objects + excluded.objects,
            bytes = count.bytes + excluded.bytes, revisions = count.revisions + excluded.revisions,
            squares = count.squares + excluded.squares"
    };
}

/// Parts of a `WITH` clause, which remove the changes that are `unneeded` and what was derived from them. Reading `checked`
/// undoes the statement if a damaged page has hidden one of them: without its successors, it would be the object again.
macro_rules! remove_unneeded {
    () => {
        "removed AS (
            DELETE FROM kube_delegate_changes WHERE revision = ANY (ARRAY(TABLE unneeded))
            RETURNING revision, coalesce(octet_length(object), 0) AS bytes
        ), removed_keys AS (
            DELETE FROM kube_delegate_duplicate_keys WHERE revision = ANY (ARRAY(TABLE unneeded)) RETURNING revision
        ), checked AS (
            SELECT kube_delegate_require((SELECT count(*) FROM removed) = (SELECT count(*) FROM removed_keys))
        ), outdated AS (
            DELETE FROM kube_delegate_conformed WHERE revision = ANY (ARRAY(SELECT revision FROM removed))
        ), outdated_excerpts AS (
            DELETE FROM kube_delegate_excerpts WHERE revision = ANY (ARRAY(SELECT revision FROM removed))
        )"
    };
}

/// A part of a `WITH` clause, which repeats what was `entered`.
macro_rules! duplicate_entered {
    () => {
        "duplicated AS (
            INSERT INTO kube_delegate_duplicate_entries SELECT term, key, until FROM entered
            ON CONFLICT (term, key) DO UPDATE SET until = excluded.until
        )"
    };
}

/// Gives what it removed and the size of the table, or nothing if no change is due.
/// A row that others are differences from stays until the last of those goes. A deletion takes every earlier row
/// of its key, or one whose successor has vanished would come back. A change that names another object's row is
/// damaged, and takes nothing.
const COMPACT: &str = in_turn!(
    "(
        SELECT revision <= history_from OR $3::bigint > 0 OR abs(extract(epoch FROM now()) * 1000000 - written) >= $2::bigint
        FROM kube_delegate_changes WHERE revision > swept AND revision <= indexed_to ORDER BY revision LIMIT 1
    )",
    ", next AS (
        SELECT revision, resource, key, previous, base, size = 0 AND object IS NULL AS is_deletion, stored,
            sum(previous_size) OVER earlier - previous_size AS replaced_before,
            sum(stored) OVER earlier - stored AS stored_before,
            revision <= (SELECT history_from FROM turn) OR abs(extract(epoch FROM now()) * 1000000 - written) >= $2 AS is_old
        FROM (
            SELECT *, coalesce(octet_length(object), 0) + $6::bigint AS stored FROM kube_delegate_changes
            WHERE revision > (SELECT swept FROM turn) AND revision <= (SELECT indexed_to FROM turn)
            ORDER BY revision LIMIT $4
        ) AS change
        WINDOW earlier AS (ORDER BY revision)
    ), passed AS (
        SELECT * FROM (SELECT *, every(is_old OR stored_before < $3) OVER (ORDER BY revision) AS is_due FROM next) AS next
        WHERE is_due AND replaced_before < $5::bigint
    ), sound AS (
        SELECT passed.*, replaced.base AS earlier_base FROM passed LEFT JOIN LATERAL (
            SELECT revision, resource, key, base FROM kube_delegate_changes WHERE revision = passed.previous LIMIT 1
        ) AS replaced ON true
        WHERE coalesce(replaced.revision < passed.revision AND replaced.resource = passed.resource AND replaced.key = passed.key, true)
    ), unneeded AS (
        SELECT unnest(ARRAY[nullif(previous, base), (
            SELECT revision FROM (
                SELECT revision, key FROM kube_delegate_changes WHERE revision = nullif(earlier_base, sound.base) LIMIT 1
            ) AS unused WHERE key = sound.key
        )]) FROM sound
        UNION ALL SELECT earlier.revision FROM (
            SELECT resource, key, max(revision) AS revision FROM sound WHERE is_deletion GROUP BY resource, key
        ) AS deletion, LATERAL (
            SELECT revision FROM kube_delegate_changes
            WHERE resource = deletion.resource AND key = deletion.key AND -revision >= -deletion.revision
            UNION ALL SELECT revision FROM kube_delegate_duplicate_keys
            WHERE resource = deletion.resource AND key = deletion.key AND -revision >= -deletion.revision OFFSET 0
        ) AS earlier
    ), ",
    remove_unneeded!(),
    ", ended AS (
        DELETE FROM kube_delegate_entries WHERE until <= (SELECT max(revision) FROM passed) RETURNING 1
    ), ended_duplicates AS (
        DELETE FROM kube_delegate_duplicate_entries WHERE until <= (SELECT max(revision) FROM passed)
    )
    UPDATE kube_delegate_progress
    SET step = step + 1, swept = (SELECT max(revision) FROM passed), entries = entries - (SELECT count(*) FROM ended),
        history_bytes = greatest(history_bytes - (SELECT sum(stored) FROM passed), 0)
    WHERE step = (SELECT step FROM turn)
    RETURNING (SELECT coalesce(sum(bytes + 2 * $6), 0)::bigint FROM removed), pg_table_size('kube_delegate_changes'),
        (TABLE checked)"
);

/// A row that an upsert has inserted has no xmax.
const INDEX: &str = step!(
    ", follows_on AS (
        SELECT step FROM turn WHERE indexed_to = $4
    ), taken AS (
        DELETE FROM kube_delegate_pending WHERE revision > $4 AND revision <= $5 AND EXISTS (SELECT FROM follows_on)
        RETURNING *
    ), counted AS (
        INSERT INTO kube_delegate_counts AS count ",
    added_by!("taken"),
    " ",
    or_add_to_count!(),
    "), entered AS (
        INSERT INTO kube_delegate_entries SELECT given.* FROM follows_on, unnest($7::bigint[], $8::text[], $9::bigint[]) AS given
        ON CONFLICT (term, key) DO UPDATE SET until = excluded.until RETURNING *, xmax::text = '0' AS is_new
    ), ",
    duplicate_entered!(),
    " UPDATE kube_delegate_progress
    SET step = step + 1, indexed_to = $5, entries = entries + (SELECT count(*) FROM entered WHERE is_new),
        history_bytes = history_bytes + (
            SELECT coalesce(sum(coalesce(octet_length(object), 0) + $6::bigint), 0) FROM kube_delegate_changes
            WHERE revision > $4 AND revision <= $5
        )
    WHERE step = (SELECT step FROM follows_on) RETURNING 1"
);

const FILL: &str = step!(
    ", entered AS (
        INSERT INTO kube_delegate_entries AS entry SELECT given.* FROM turn, unnest($4::bigint[], $5::text[]) AS given
        ON CONFLICT (term, key) DO UPDATE SET until = NULL WHERE entry.until <= $2 RETURNING *, xmax::text = '0' AS is_new
    ), ",
    duplicate_entered!(),
    " UPDATE kube_delegate_progress SET step = step + 1, entries = entries + (SELECT count(*) FROM entered WHERE is_new)
    WHERE step = (SELECT step FROM turn) RETURNING 1"
);

const SET_FIELDS: &str = step!(
    ", kept AS (
        INSERT INTO kube_delegate_fields
        SELECT given.* FROM turn, unnest($4::text[], $5::text[], $6::text[], $7::bigint[]) AS given
        ON CONFLICT (resource, api_version, path) DO UPDATE SET complete_from = excluded.complete_from
    )
    UPDATE kube_delegate_progress SET step = step + 1, fields_version = fields_version + 1
    WHERE step = (SELECT step FROM turn) RETURNING 1"
);

const DISTRUST: &str = step!(
    ", incomplete AS (UPDATE kube_delegate_fields SET complete_from = NULL FROM turn)
    UPDATE kube_delegate_progress
    SET step = step + 1, fields_version = fields_version + 1, entries = (SELECT count(*) FROM kube_delegate_entries)
    WHERE step = (SELECT step FROM turn) RETURNING 1"
);

const WRITE_OFF: &str = step!(
    ", incomplete AS (UPDATE kube_delegate_fields SET complete_from = NULL FROM turn WHERE resource = $4::text),
    entered AS (
        UPDATE kube_delegate_entries AS entry SET until = $2 FROM turn
        WHERE term = $8 AND coalesce(until, 0) = 0 AND coalesce((
            SELECT size FROM kube_delegate_changes WHERE resource = $4 AND key = entry.key ORDER BY -revision LIMIT 1
        ), 0) = 0 RETURNING entry.*
    ), ",
    duplicate_entered!(),
    ", counted AS (
        INSERT INTO kube_delegate_counts AS count SELECT $4, -$5::bigint, 0, -$6::bigint, -$7::bigint FROM turn ",
    or_add_to_count!(),
    ")
    UPDATE kube_delegate_progress SET step = step + 1, fields_version = fields_version + 1
    WHERE step = (SELECT step FROM turn) RETURNING 1"
);

pub(super) async fn remove_replaced(
    connection: &Connection,
    revisions: &[i64],
    by: u64,
) -> Result<(), Failure> {
    const REMOVE: &str = concat!(
        "WITH unneeded AS (
            SELECT unnest($1::bigint[]) WHERE EXISTS (SELECT FROM kube_delegate_changes WHERE revision = $2)
        ), ",
        remove_unneeded!(),
        " TABLE checked"
    );
    connection
        .query(REMOVE, &[&revisions, &(by as i64)])
        .await
        .map(drop)
}

pub(super) async fn derive(connection: &Connection, step: &Step) -> Result<bool, Failure> {
    let run = async |sql, further: Parameters<'_>| {
        let first: Parameters<'_> = &[&FORMAT, &(step.known as i64), &step.fields_version];
        let given = [first, further].concat();
        let done = match step.work {
            Work::Distrust | Work::WriteOff { .. } => connection.slow_query(sql, &given).await?,
            Work::Index { after, up_to, .. } if up_to - after > LONG_STEP => {
                connection.slow_query(sql, &given).await?
            }
            _ => connection.query(sql, &given).await?,
        };
        Ok(!done.is_empty())
    };
    match &step.work {
        Work::Index {
            after,
            up_to,
            entries,
        } => {
            let (after, up_to, (terms, keys)) =
                (*after as i64, *up_to as i64, terms_and_keys(entries));
            let ends = column(entries, |entry| entry.until.map(|until| until as i64));
            run(
                INDEX,
                &[&after, &up_to, &ROW_OVERHEAD, &terms, &keys, &ends],
            )
            .await
        }
        Work::Fill(entries) => {
            let (terms, keys) = terms_and_keys(entries);
            run(FILL, &[&terms, &keys]).await
        }
        Work::SetFields(fields) => {
            let given: Parameters<'_> = &[
                &column(fields, |it| &it.resource),
                &column(fields, |it| &it.api_version),
                &column(fields, |it| &it.path),
                &column(fields, |it| it.complete_from.map(|from| from as i64)),
            ];
            run(SET_FIELDS, given).await
        }
        Work::Distrust => run(DISTRUST, &[]).await,
        Work::WriteOff {
            resource,
            shortfall: it,
            exists,
        } => {
            run(
                WRITE_OFF,
                &[
                    &&**resource,
                    &it.objects,
                    &it.revisions,
                    &it.squares,
                    exists,
                ],
            )
            .await
        }
    }
}

fn terms_and_keys(entries: &[Entry]) -> (Vec<i64>, Vec<&str>) {
    entries
        .iter()
        .map(|entry| (entry.term, &*entry.key))
        .unzip()
}

#[derive(Default)]
pub(super) struct Compactor {
    /// Since the last vacuum.
    removed_bytes: AtomicI64,
}

impl Compactor {
    /// Whether there was anything to do.
    pub(super) async fn step(&self, connection: &Connection, due: Due) -> Result<bool, Failure> {
        let given: Parameters<'_> = &[
            &FORMAT,
            &(due.age.as_micros() as i64),
            &due.bytes,
            &COMPACTION_CHANGES,
            &COMPACTION_BYTES,
            &ROW_OVERHEAD,
        ];
        let (bytes, table_bytes) = match connection.query(COMPACT, given).await?.pop() {
            Some(step) => (Some(step.try_get::<_, i64>(0)?), step.try_get(1)?),
            None => (None, i64::MAX),
        };
        let removed = bytes.unwrap_or(0) + self.removed_bytes.load(Relaxed);
        let worth_it = VACUUM_AFTER_BYTES.max(table_bytes / VACUUM_AFTER_FRACTION);
        let vacuums = removed >= if due.is_urgent { 1 } else { worth_it };
        self.removed_bytes
            .store(if vacuums { 0 } else { removed }, Relaxed);
        if vacuums {
            connection.slow_query(VACUUM, &[]).await?;
        }
        Ok(bytes.is_some() || vacuums)
    }
}
