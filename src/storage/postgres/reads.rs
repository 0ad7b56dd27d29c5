//! The queries that read the head and the rows.

use tokio_postgres::Error;

use super::{
    connection::{Connection, Parameters},
    counts::current_counts,
    duplicates::disagreement,
};
use crate::storage::{
    Usage,
    change::Key,
    durable::{
        Failure,
        conformed::Conformed,
        count::resources_in,
        database::{
            BATCH_BYTES, Count, FORMAT, Head, IndexedField, LOG_ROWS, Mark, Select, Summary,
            check_format,
        },
        row::{Base, ROW_OVERHEAD, Row},
    },
};

/// A table called `head`, with one row unless the tables are incomplete.
macro_rules! head {
    () => {
        "(
            SELECT head.*, head.xmin::text::bigint AS written_by, progress.*, last_change,
                greatest(last_change, history_from, indexed_to) AS revision
            FROM kube_delegate_head AS head, (SELECT * FROM kube_delegate_progress ORDER BY step DESC LIMIT 1) AS progress,
                (SELECT max(revision) AS last_change FROM kube_delegate_changes) AS changes
        ) AS head"
    };
}

const HEAD: &str = concat!(
    "SELECT format, revision, greatest(history_from, swept), indexed_to, history_bytes, fields_version,
        (SELECT written FROM kube_delegate_changes WHERE revision = $1), writer <> written_by OR server <> $2,
        checksum = indexed_to + swept, last_change IS NOT DISTINCT FROM (SELECT max(revision) FROM kube_delegate_duplicate_keys)
    FROM ",
    head!()
);

const SUMMARY: &str = concat!(
    "SELECT revision, (SELECT written FROM kube_delegate_changes WHERE revision = head.revision),
        fields_version, counts.*, fields.*, gaps.*
    FROM ",
    head!(),
    ", (SELECT array_agg(resource), array_agg(objects), array_agg(bytes) FROM ",
    current_counts!(),
    " FULL JOIN (",
    resources_in!("kube_delegate_changes"),
    ") AS stored USING (resource) WHERE resource IS NOT NULL) AS counts,
    (SELECT array_agg(resource), array_agg(api_version), array_agg(path), array_agg(complete_from)
        FROM kube_delegate_fields) AS fields,
    LATERAL (SELECT array_agg(jumped_from + 1), array_agg(jumped_to) FROM kube_delegate_gaps WHERE jumped_to > swept) AS gaps"
);

/// A batch of the changes that a query gives, in the order of its column `place`. An object that is left
/// out is not read from the disk. The query also says of each whether its duplicate `agrees`.
macro_rules! batch_of {
    ($changes:expr) => {
        concat!(
            "SELECT revision, resource, key, previous, written, size, previous_size, change.schema, change.checksum,
                object, base, (SELECT object FROM kube_delegate_changes WHERE revision = change.base), conformed.*, is_excerpt, author,
                agrees
            FROM (
                SELECT *, sum(size + previous_size + $1)
                    OVER (ORDER BY place ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS before
                FROM (",
            $changes,
            ") AS found
            ) AS change LEFT JOIN LATERAL (
                SELECT schema, checksum, difference FROM kube_delegate_conformed
                WHERE revision = change.revision AND NOT is_excerpt LIMIT 1
            ) AS conformed ON true
            WHERE coalesce(before, 0) < $2::bigint ORDER BY place"
        )
    };
}

const LATEST: &str = batch_of!(
    "SELECT chosen.*, place, (latest.revision, latest.resource, latest.key)
        IS NOT DISTINCT FROM (duplicate.revision, duplicate.resource, duplicate.key) AS agrees
    FROM unnest($3::text[], $4::text[]) WITH ORDINALITY AS wanted (resource, key, place) LEFT JOIN LATERAL (
        SELECT * FROM kube_delegate_changes
        WHERE resource = wanted.resource AND key = wanted.key AND -revision >= -$5::bigint
        ORDER BY -revision LIMIT 1
    ) AS latest ON true LEFT JOIN LATERAL (
        SELECT * FROM kube_delegate_duplicate_keys
        WHERE resource = wanted.resource AND key = wanted.key AND -revision >= -$5::bigint
        ORDER BY -revision LIMIT 1
    ) AS duplicate ON true, LATERAL (
        SELECT * FROM (
            SELECT revision, latest.resource, latest.key, NULL::bigint AS previous, 0::bigint AS written,
                octet_length(json)::bigint AS size, 0::bigint AS previous_size, 0::bigint AS schema, checksum,
                NULL::bigint AS base, json AS object, NULL::text AS author, true AS is_excerpt
            FROM kube_delegate_excerpts WHERE $6::bigint IS NOT NULL AND revision = latest.revision AND shape = $6
            UNION ALL SELECT latest.*, false
        ) AS either ORDER BY is_excerpt DESC LIMIT 1
    ) AS chosen
    WHERE coalesce(latest.revision, duplicate.revision) IS NOT NULL"
);
/// The caller knows which rows there must be.
const NUMBERED: &str = batch_of!(
    "SELECT numbered.*, false AS is_excerpt, place, true AS agrees
    FROM unnest($3::bigint[]) WITH ORDINALITY AS wanted (revision, place),
    LATERAL (SELECT * FROM kube_delegate_changes WHERE revision = wanted.revision LIMIT 1) AS numbered"
);

/// A batch of the log, which is read from both tables. A change that only the duplicates have is a row of NULLs.
macro_rules! log {
    ($sign:literal, $selection:literal) => {
        batch_of!(concat!(
            "SELECT logged.*, false AS is_excerpt, ",
            $sign,
            "coalesce(logged.revision, duplicate.revision) AS place,
                (logged.resource, logged.key, logged.previous)
                    IS NOT DISTINCT FROM (duplicate.resource, duplicate.key, duplicate.previous) AS agrees
            FROM (SELECT * FROM kube_delegate_changes ",
            $selection,
            ") AS logged FULL JOIN (SELECT * FROM kube_delegate_duplicate_keys ",
            $selection,
            ") AS duplicate ON logged.revision = duplicate.revision"
        ))
    };
}

const LOG: &str = log!(
    "+",
    "WHERE revision > $3 AND revision <= $4 AND coalesce(resource = $6 AND key > $7 AND key < $8, true)
    ORDER BY revision LIMIT $5"
);
const LOG_BACKWARDS: &str = log!(
    "-",
    "WHERE revision > $3 AND revision <= $4 ORDER BY revision DESC LIMIT $5"
);

pub(super) async fn head(connection: &Connection, known: u64) -> Result<Head, Failure> {
    let row = connection
        .query_one(HEAD, &[&(known as i64), &connection.server.identity])
        .await?;
    let format = row.try_get(0)?;
    check_format(format)?;
    if format < FORMAT {
        return Err(Failure::Other(
            "it has gone back to an older format: restart, to migrate it".into(),
        ));
    }
    if !row.try_get::<_, bool>(8)? {
        return Err(Failure::Other(
            "the row of kube_delegate_progress is damaged: restore a backup".into(),
        ));
    }
    let head = Head {
        revision: row.try_get::<_, i64>(1)? as u64,
        compacted: row.try_get::<_, i64>(2)? as u64,
        indexed_to: row.try_get::<_, i64>(3)? as u64,
        history_bytes: row.try_get(4)?,
        fields_version: row.try_get(5)?,
        written: row.try_get(6)?,
        // One state of a copy is as good as one of the original.
        needs_new_history: row.try_get::<_, bool>(7)? && !connection.is_pinned,
    };
    check_agreement(row.try_get(9)?, &head)?;
    Ok(head)
}

/// Another program's edit leaves the duplicates behind until the next history, and no read is trusted until then.
pub(super) fn check_agreement(agrees: bool, head: &Head) -> Result<(), Failure> {
    match agrees || head.needs_new_history {
        true => Ok(()),
        false => Err(disagreement()),
    }
}

pub(super) async fn head_and_gap(
    connection: &Connection,
    revision: u64,
) -> Result<(Head, Option<u64>), Failure> {
    const GAP: &str =
        "SELECT min(jumped_from) FROM kube_delegate_gaps WHERE jumped_from < $1 AND jumped_to > $1";
    // In this order, a jump between the two cannot hide a commit's loss.
    let head = head(connection, revision).await?;
    let jumped_from: Option<i64> = connection
        .query_one(GAP, &[&(revision as i64)])
        .await?
        .try_get(0)?;
    Ok((head, jumped_from.map(|from| from as u64)))
}

pub(super) async fn summary(connection: &Connection) -> Result<Summary, Failure> {
    let row = connection.query_one(SUMMARY, &[]).await?;
    let texts = |column: usize| {
        row.try_get::<_, Option<Vec<String>>>(column)
            .map(Option::unwrap_or_default)
    };
    let numbers = |column: usize| {
        row.try_get::<_, Option<Vec<Option<i64>>>>(column)
            .map(Option::unwrap_or_default)
    };
    let counts = texts(3)?.into_iter().zip(numbers(4)?).zip(numbers(5)?).map(
        |((resource, objects), bytes)| Count {
            resource: resource.into(),
            objects: objects.unwrap_or(0),
            bytes: bytes.unwrap_or(0),
        },
    );
    let names = texts(6)?.into_iter().zip(texts(7)?).zip(texts(8)?);
    let fields = names
        .zip(numbers(9)?)
        .map(|(((resource, api_version), path), from)| IndexedField {
            resource,
            api_version,
            path,
            complete_from: from.map(|from| from as u64),
        });
    let starts = numbers(10)?.into_iter().flatten();
    let gaps = starts.zip(numbers(11)?.into_iter().flatten());
    Ok(Summary {
        gaps: gaps.map(|(start, end)| start as u64..end as u64).collect(),
        mark: Mark {
            revision: row.try_get::<_, i64>(0)? as u64,
            written: row.try_get(1)?,
        },
        fields_version: row.try_get(2)?,
        counts: counts.collect(),
        fields: fields.collect(),
    })
}

pub(super) async fn rows(
    connection: &Connection,
    select: &Select,
    needed: u64,
) -> Result<Vec<Row>, Failure> {
    let (rows, head) = rows_and_head(connection, select, 0).await?;
    head.check_can_read(needed)?;
    Ok(rows)
}

pub(super) async fn rows_and_head(
    connection: &Connection,
    select: &Select,
    known: u64,
) -> Result<(Vec<Row>, Head), Failure> {
    let (rows, head) = match select {
        Select::Latest {
            objects,
            revision,
            shape,
        } => {
            let resources: Vec<&str> = objects.iter().map(|(resource, _)| &**resource).collect();
            let keys: Vec<&str> = objects.iter().map(|(_, key)| &**key).collect();
            let given: Parameters<'_> = &[
                &ROW_OVERHEAD,
                &BATCH_BYTES,
                &resources,
                &keys,
                &(*revision as i64),
                shape,
            ];
            with_head(connection, LATEST, given, known).await?
        }
        Select::LogBackwards { after, up_to } => {
            let [after, up_to, limit] = [*after, *up_to, LOG_ROWS].map(|number| number as i64);
            let given: Parameters<'_> = &[&ROW_OVERHEAD, &BATCH_BYTES, &after, &up_to, &limit];
            with_head(connection, LOG_BACKWARDS, given, known).await?
        }
        Select::Numbered(revisions) => {
            let revisions: Vec<i64> = revisions.iter().map(|revision| *revision as i64).collect();
            with_head(
                connection,
                NUMBERED,
                &[&ROW_OVERHEAD, &BATCH_BYTES, &revisions],
                known,
            )
            .await?
        }
        Select::Log {
            after,
            up_to,
            within,
        } => {
            let resource = within.as_ref().map(|(resource, _)| &**resource);
            let from = within.as_ref().map(|(_, range)| &*range.after);
            let to = within
                .as_ref()
                .and_then(|(_, range)| range.before.as_deref());
            let given: Parameters<'_> = &[
                &ROW_OVERHEAD,
                &BATCH_BYTES,
                &(*after as i64),
                &(*up_to as i64),
                &(LOG_ROWS as i64),
                &resource,
                &from,
                &to,
            ];
            with_head(connection, LOG, given, known).await?
        }
    };
    Ok((rows.iter().map(row).collect::<Result<_, _>>()?, head))
}

pub(super) async fn prepared_for(
    connection: &Connection,
    resource: &str,
) -> Result<Option<i64>, Failure> {
    const SHAPE: &str = "SELECT (SELECT shape FROM kube_delegate_prepared WHERE resource = $1)";
    Ok(connection
        .query_one(SHAPE, &[&resource])
        .await?
        .try_get(0)?)
}

/// PostgreSQL does not tell how much room its disk has.
pub(super) async fn usage(connection: &Connection) -> Result<Usage, Failure> {
    const USAGE: &str = r"
        SELECT (
            SELECT sum(pg_total_relation_size(oid))::bigint FROM pg_class
            WHERE relname LIKE 'kube\_delegate\_%' AND relkind = 'r' AND pg_table_is_visible(oid)
        ), backed_up FROM kube_delegate_maintenance";
    let row = connection.query_one(USAGE, &[]).await?;
    let backed_up = row
        .try_get::<_, Option<i64>>(1)?
        .and_then(|at| jiff::Timestamp::from_second(at).ok());
    Ok(Usage {
        bytes: row.try_get(0)?,
        room: None,
        backed_up,
    })
}

/// A query, and right behind it the head, which shows whether a restore or a compaction had spoiled the answer.
/// The last column of each row says whether the duplicates agree.
pub(super) async fn with_head(
    connection: &Connection,
    sql: &'static str,
    parameters: Parameters<'_>,
    known: u64,
) -> Result<(Vec<tokio_postgres::Row>, Head), Failure> {
    // Once prepared, each is sent as it is first polled:
    // https://docs.rs/tokio-postgres/0.7/tokio_postgres/#pipelining
    connection.prepared(sql).await?;
    let (rows, head) =
        tokio::try_join!(biased; connection.query(sql, parameters), head(connection, known))?;
    if head.needs_new_history {
        return Ok((Vec::new(), head));
    }
    for row in &rows {
        check_agreement(row.try_get(row.len() - 1)?, &head)?;
    }
    Ok((rows, head))
}

fn row(row: &tokio_postgres::Row) -> Result<Row, Error> {
    let revision_at =
        |column: usize| Ok::<_, Error>(row.try_get::<_, Option<i64>>(column)?.map(|at| at as u64));
    let base = match revision_at(10)? {
        Some(revision) => Some(Base {
            revision,
            object: row.try_get::<_, Option<_>>(11)?.unwrap_or_default(),
        }),
        None => None,
    };
    let revision = row.try_get::<_, i64>(0)? as u64;
    let conformed = match row.try_get(12)? {
        Some(schema) => Some(Conformed {
            revision,
            schema,
            checksum: row.try_get(13)?,
            difference: row.try_get(14)?,
        }),
        None => None,
    };
    Ok(Row {
        revision,
        resource: text(row, 1)?,
        key: text(row, 2)?,
        previous: revision_at(3)?,
        written: row.try_get(4)?,
        size: row.try_get(5)?,
        previous_size: row.try_get(6)?,
        schema: row.try_get(7)?,
        checksum: row.try_get(8)?,
        object: row.try_get(9)?,
        base,
        conformed,
        is_excerpt: row.try_get(15)?,
        author: row.try_get(16)?,
    })
}

pub(super) fn text(row: &tokio_postgres::Row, column: usize) -> Result<Key, Error> {
    row.try_get::<_, &str>(column).map(Key::from)
}
