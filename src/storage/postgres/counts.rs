//! The counts. No commit may rewrite a row, so each notes its changes in `kube_delegate_pending`, and the step that
//! indexes them adds those to `kube_delegate_counts`.

use super::{
    connection::Connection,
    reads::{check_agreement, head},
};
use crate::storage::durable::{Failure, count::Sums};

/// What [`Sums::of`] gives for `revisions`, of the row's `key` at this revision.
macro_rules! summand {
    ($revision:literal) => {
        concat!(
            "(",
            $revision,
            r" + ('x' || encode(substr(sha256(convert_to(key, 'UTF8') || '\xff'::bytea), 1, 4), 'hex'))::bit(32)::bigint) % 2147483647"
        )
    };
}

/// A query with the columns of `kube_delegate_counts`, of what some pending changes add to each resource's.
/// `OFFSET 0` has each summand worked out once.
macro_rules! added_by {
    ($pending:literal) => {
        concat!(
            "SELECT resource, sum((size > 0)::int - (previous IS NOT NULL)::int), sum(size - previous_size),
                sum(added - taken), sum(added * added % 2147483647 - taken * taken % 2147483647)
            FROM (SELECT *, CASE WHEN size > 0 THEN ",
            $crate::storage::postgres::counts::summand!("revision"),
            " ELSE 0 END AS added, CASE WHEN previous IS NOT NULL THEN ",
            $crate::storage::postgres::counts::summand!("previous"),
            " ELSE 0 END AS taken FROM ",
            $pending,
            " OFFSET 0) AS pending GROUP BY resource"
        )
    };
}

/// A table called `counts`, which has every commit.
macro_rules! current_counts {
    () => {
        concat!(
            "(SELECT resource, sum(objects)::bigint AS objects, sum(bytes)::bigint AS bytes,
                sum(revisions)::bigint AS revisions, sum(squares)::bigint AS squares
            FROM (SELECT * FROM kube_delegate_counts UNION ALL ",
            $crate::storage::postgres::counts::added_by!(
                "kube_delegate_pending
                WHERE revision > (SELECT indexed_to FROM kube_delegate_progress ORDER BY step DESC LIMIT 1)"
            ),
            ") AS parts GROUP BY resource) AS counts"
        )
    };
}

/// A query of the [`Sums`] of a resource's rows.
macro_rules! sums_of_rows {
    ($resource:literal) => {
        concat!(
            "SELECT count(*) AS objects, coalesce(sum(summand), 0)::bigint AS revisions,
                coalesce(sum(summand * summand % 2147483647), 0)::bigint AS squares
            FROM (SELECT ",
            $crate::storage::postgres::counts::summand!("revision"),
            " AS summand FROM (SELECT DISTINCT ON (key) key, revision, size FROM kube_delegate_changes WHERE resource = ",
            $resource,
            " ORDER BY key, -revision) AS latest WHERE size > 0 OFFSET 0) AS object"
        )
    };
}
pub(super) use {added_by, current_counts, summand, sums_of_rows};

pub(super) async fn shortfall(
    connection: &Connection,
    resource: &str,
    needed: u64,
) -> Result<Sums, Failure> {
    const BOTH: &str = concat!(
        "SELECT found.*, counts.objects, counts.revisions, counts.squares FROM (",
        sums_of_rows!("$1"),
        ") AS found LEFT JOIN ",
        current_counts!(),
        " ON counts.resource = $1"
    );
    let both = connection.slow_query(BOTH, &[&resource]).await?;
    head(connection, 0).await?.check_can_read(needed)?;
    let row = both.first().ok_or(Failure::Restored)?;
    let found = Sums {
        objects: row.try_get(0)?,
        revisions: row.try_get(1)?,
        squares: row.try_get(2)?,
    };
    let shortfall = found.shortfall_from([row.try_get(3)?, row.try_get(4)?, row.try_get(5)?]);
    // Only an index may have lost the rows. A reader cannot mend that, and reports the shortfall.
    if shortfall != Sums::default() && !connection.is_pinned {
        const AGREES: &str = "SELECT
            (SELECT sum(revision # hashtext(key)) FROM kube_delegate_changes WHERE resource = $1) IS NOT DISTINCT FROM
            (SELECT sum(revision # hashtext(key)) FROM kube_delegate_duplicate_keys WHERE resource = $1)";
        let agrees = connection.slow_query(AGREES, &[&resource]).await?;
        let agrees = agrees.first().ok_or(Failure::Restored)?.try_get(0)?;
        check_agreement(agrees, &head(connection, 0).await?)?;
    }
    Ok(shortfall)
}
