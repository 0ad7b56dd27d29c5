//! The queries that read.

use tokio_postgres::Error;

use super::connection::{Connection, Parameters};
use crate::storage::{
    change::Key,
    durable::{
        Failure,
        conformed::Conformed,
        database::{
            BATCH_BYTES, Count, FORMAT, Head, IndexedField, Mark, Scan, Select, Summary,
            check_format,
        },
        row::{Base, ROW_OVERHEAD, Row},
    },
};

const HEAD: &str = "
    SELECT format, head.revision, compacted, fields_version,
        (SELECT written FROM kube_delegate_changes WHERE revision = $1),
        writer <> head.xmin::text::bigint OR server <> $2
    FROM kube_delegate_head AS head, kube_delegate_compaction";

const SUMMARY: &str = "
    SELECT head.revision, (SELECT written FROM kube_delegate_changes WHERE revision = head.revision),
        fields_version, counts.*, fields.*
    FROM kube_delegate_head AS head,
        (SELECT array_agg(resource), array_agg(objects), array_agg(bytes) FROM kube_delegate_counts) AS counts,
        (SELECT array_agg(resource), array_agg(api_version), array_agg(path), array_agg(complete_from)
            FROM kube_delegate_fields) AS fields";

const KEYS: &str = "
    SELECT DISTINCT found.key FROM unnest($1::bigint[]) AS wanted (term), LATERAL (
        SELECT key FROM kube_delegate_entries
        WHERE term = wanted.term AND key > $2 AND coalesce(until > $4, true)
        ORDER BY key LIMIT $5
    ) AS found
    WHERE coalesce(found.key < $3, true) ORDER BY found.key LIMIT $5";

/// A batch of the changes that a query gives, in the order of its column `place`. An object that is left
/// out is not read from the disk.
macro_rules! batch_of {
    ($changes:literal) => {
        concat!(
            "SELECT revision, resource, key, previous, written, size, previous_size, change.schema, change.checksum,
                object, base, (SELECT object FROM kube_delegate_changes WHERE revision = change.base), conformed.*
            FROM (
                SELECT *, sum(size + previous_size + $1)
                    OVER (ORDER BY place ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS before
                FROM (",
            $changes,
            ") AS found
            ) AS change LEFT JOIN LATERAL (
                SELECT schema, checksum, difference FROM kube_delegate_conformed WHERE revision = change.revision LIMIT 1
            ) AS conformed ON true
            WHERE coalesce(before, 0) < $2::bigint ORDER BY place"
        )
    };
}

const LATEST: &str = batch_of!(
    "SELECT latest.*, place FROM unnest($3::text[], $4::text[]) WITH ORDINALITY AS wanted (resource, key, place),
    LATERAL (
        SELECT * FROM kube_delegate_changes
        WHERE resource = wanted.resource AND key = wanted.key AND -revision >= -$5::bigint
        ORDER BY -revision LIMIT 1
    ) AS latest"
);
const NUMBERED: &str = batch_of!(
    "SELECT numbered.*, place FROM unnest($3::bigint[]) WITH ORDINALITY AS wanted (revision, place),
    LATERAL (SELECT * FROM kube_delegate_changes WHERE revision = wanted.revision LIMIT 1) AS numbered"
);
const LOG: &str = batch_of!(
    "SELECT *, revision AS place FROM kube_delegate_changes
    WHERE revision > $3 AND revision <= $4 AND coalesce(resource = $5 AND key > $6 AND key < $7, true)"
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
    Ok(Head {
        revision: row.try_get::<_, i64>(1)? as u64,
        compacted: row.try_get::<_, i64>(2)? as u64,
        fields_version: row.try_get(3)?,
        written: row.try_get(4)?,
        is_copy: row.try_get(5)?,
    })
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
    Ok(Summary {
        mark: Mark {
            revision: row.try_get::<_, i64>(0)? as u64,
            written: row.try_get(1)?,
        },
        fields_version: row.try_get(2)?,
        counts: counts.collect(),
        fields: fields.collect(),
    })
}

pub(super) async fn keys(connection: &Connection, scan: &Scan) -> Result<Vec<Key>, Failure> {
    let after = &*scan.keys.after;
    let before = scan.keys.before.as_deref();
    let given: Parameters<'_> = &[
        &scan.terms,
        &after,
        &before,
        &(scan.revision as i64),
        &(scan.limit as i64),
    ];
    let (rows, head) = with_head(connection, KEYS, given, 0).await?;
    head.check_can_read(scan.revision)?;
    Ok(rows
        .iter()
        .map(|row| text(row, 0))
        .collect::<Result<_, _>>()?)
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
        Select::Latest { objects, revision } => {
            let resources: Vec<&str> = objects.iter().map(|(resource, _)| &**resource).collect();
            let keys: Vec<&str> = objects.iter().map(|(_, key)| &**key).collect();
            let given: Parameters<'_> = &[
                &ROW_OVERHEAD,
                &BATCH_BYTES,
                &resources,
                &keys,
                &(*revision as i64),
            ];
            with_head(connection, LATEST, given, known).await?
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
                &resource,
                &from,
                &to,
            ];
            with_head(connection, LOG, given, known).await?
        }
    };
    Ok((rows.iter().map(row).collect::<Result<_, _>>()?, head))
}

pub(super) async fn conformed_for(
    connection: &Connection,
    resource: &str,
) -> Result<Option<i64>, Failure> {
    const SCHEMA: &str =
        "SELECT (SELECT schema FROM kube_delegate_conformed_resources WHERE resource = $1)";
    Ok(connection
        .query_one(SCHEMA, &[&resource])
        .await?
        .try_get(0)?)
}

/// A query, and right behind it the head, which shows whether a restore or a compaction had spoiled the answer.
async fn with_head(
    connection: &Connection,
    sql: &'static str,
    parameters: Parameters<'_>,
    known: u64,
) -> Result<(Vec<tokio_postgres::Row>, Head), Failure> {
    // Once prepared, each is sent as it is first polled:
    // https://docs.rs/tokio-postgres/0.7/tokio_postgres/#pipelining
    connection.prepared(sql).await?;
    tokio::try_join!(biased; connection.query(sql, parameters), head(connection, known))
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
    })
}

fn text(row: &tokio_postgres::Row, column: usize) -> Result<Key, Error> {
    row.try_get::<_, &str>(column).map(Key::from)
}
