//! The statements by which rows are encrypted again.

use std::{ops::Range, time::Duration};

use super::{
    connection::{Connection, Parameters},
    writes::column,
};
use crate::storage::{
    durable::{
        Failure,
        database::{BATCH_BYTES, Body, EncryptionProgress, LOG_ROWS},
    },
    encryption::{Header, KeyId, Table},
};

pub(super) async fn next_key(
    connection: &Connection,
    after: KeyId,
) -> Result<Option<Vec<u8>>, Failure> {
    macro_rules! next_in {
        ($table:literal) => {
            concat!(
                "(SELECT substr(object, 1, $2) FROM ", $table,
                r" WHERE substr(object, 1, 1) = '\x00' AND substr(object, 1, 9) > $1 ORDER BY substr(object, 1, 9) LIMIT 1)"
            )
        };
    }
    const NEXT: &str = concat!(
        next_in!("kube_delegate_changes"),
        " UNION ALL ",
        next_in!("kube_delegate_kept_revisions"),
        " ORDER BY 1 LIMIT 1"
    );
    let found = connection
        .query(NEXT, &[&&after[..], &(Header::MAX_BYTES as i32)])
        .await?;
    Ok(found.first().map(|row| row.try_get(0)).transpose()?)
}

pub(super) async fn progress(connection: &Connection) -> Result<EncryptionProgress, Failure> {
    let row = connection
        .query_one(
            "SELECT configuration, encrypted_to FROM kube_delegate_maintenance",
            &[],
        )
        .await?;
    Ok(EncryptionProgress {
        configuration: row.try_get(0)?,
        up_to: row.try_get::<_, i64>(1)? as u64,
    })
}

pub(super) async fn dispute(connection: &Connection) -> Result<(), Failure> {
    connection
        .run("UPDATE kube_delegate_maintenance SET disputed = now()")
        .await
}

pub(super) async fn is_disputed(
    connection: &Connection,
    within: Duration,
) -> Result<bool, Failure> {
    const DISPUTED: &str =
        "SELECT FROM kube_delegate_maintenance WHERE disputed > now() - make_interval(secs => $1)";
    Ok(!connection
        .query(DISPUTED, &[&within.as_secs_f64()])
        .await?
        .is_empty())
}

pub(super) async fn bodies(
    connection: &Connection,
    table: Table,
    revisions: &Range<u64>,
    length: i32,
) -> Result<Vec<Body>, Failure> {
    macro_rules! bodies_in {
        ($table:literal) => {
            concat!(
                "SELECT revision, resource, key, checksum, substr(object, 1, $1) FROM (
                    SELECT *, sum(bytes) OVER (ORDER BY revision) - bytes AS before FROM (
                        SELECT revision, resource, key, checksum, object, least(octet_length(object), $1::int) AS bytes FROM ", $table, "
                        WHERE revision > $2 AND revision <= $3 AND object IS NOT NULL ORDER BY revision LIMIT $4
                    ) AS found
                ) AS found WHERE before < $5::bigint ORDER BY revision"
            )
        };
    }
    let sql = match table {
        Table::Revisions => bodies_in!("kube_delegate_kept_revisions"),
        _ => bodies_in!("kube_delegate_changes"),
    };
    let given: Parameters<'_> = &[
        &length,
        &(revisions.start as i64),
        &(revisions.end as i64),
        &(LOG_ROWS as i64),
        &BATCH_BYTES,
    ];
    let body = |row: &tokio_postgres::Row| {
        Ok(Body {
            table,
            revision: row.try_get::<_, i64>(0)? as u64,
            resource: row.try_get(1)?,
            key: row.try_get(2)?,
            checksum: row.try_get(3)?,
            object: row.try_get(4)?,
        })
    };
    connection
        .query(sql, given)
        .await?
        .iter()
        .map(body)
        .collect()
}

pub(super) async fn rewrite(
    connection: &Connection,
    from: EncryptionProgress,
    to: EncryptionProgress,
    bodies: &[Body],
) -> Result<bool, Failure> {
    const REWRITE: &str = "
        WITH turn AS (
            UPDATE kube_delegate_maintenance SET configuration = $3, encrypted_to = $4
            WHERE configuration = $1 AND encrypted_to = $2 RETURNING 1
        ), given AS (
            SELECT given.* FROM turn, unnest($5::boolean[], $6::bigint[], $7::text[], $8::bigint[], $9::bytea[])
                AS given (is_change, revision, resource, checksum, object)
        ), changes AS (
            UPDATE kube_delegate_changes AS old SET checksum = given.checksum, object = given.object
            FROM given WHERE is_change AND old.revision = given.revision AND old.revision = ANY ($6)
        ), revisions AS (
            UPDATE kube_delegate_kept_revisions AS old SET checksum = given.checksum, object = given.object
            FROM given WHERE NOT is_change AND old.revision = given.revision AND old.revision = ANY ($6)
        ), excerpts AS (
            DELETE FROM kube_delegate_excerpts WHERE revision = ANY (ARRAY(SELECT revision FROM given)) RETURNING revision
        ), conformed AS (
            DELETE FROM kube_delegate_conformed WHERE revision = ANY (ARRAY(SELECT revision FROM given)) RETURNING revision
        ), prepared AS (
            DELETE FROM kube_delegate_prepared WHERE resource IN (
                SELECT resource FROM given JOIN (TABLE excerpts UNION TABLE conformed) AS dropped USING (revision)
            )
        )
        TABLE turn";
    let given: Parameters<'_> = &[
        &from.configuration,
        &(from.up_to as i64),
        &to.configuration,
        &(to.up_to as i64),
        &column(bodies, |it| it.table == Table::Changes),
        &column(bodies, |it| it.revision as i64),
        &column(bodies, |it| &it.resource),
        &column(bodies, |it| it.checksum),
        &column(bodies, |it| &it.object),
    ];
    Ok(!connection.query(REWRITE, given).await?.is_empty())
}
