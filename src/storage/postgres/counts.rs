//! The counts. No commit may rewrite a row, so each notes its changes in `kube_delegate_pending`, and the step that
//! indexes them adds those to `kube_delegate_counts`.

use super::{connection::Connection, reads::head};
use crate::storage::durable::{
    Failure,
    count::{Sums, shortfall_of},
};

/// What a row of `kube_delegate_pending` adds to one of the sums.
macro_rules! added_to {
    ($summand:ident) => {
        concat!(
            "CASE WHEN size > 0 THEN ",
            $crate::storage::durable::count::$summand!("revision"),
            " ELSE 0 END - coalesce(",
            $crate::storage::durable::count::$summand!("previous"),
            ", 0)"
        )
    };
}

/// A query with the columns of `kube_delegate_counts`, of what some pending changes add to each resource's.
macro_rules! added_by {
    ($pending:literal) => {
        concat!(
            "SELECT resource, sum((size > 0)::int - (previous IS NOT NULL)::int), sum(size - previous_size), sum(",
            $crate::storage::postgres::counts::added_to!(summand),
            "), sum(",
            $crate::storage::postgres::counts::added_to!(square),
            ") FROM ",
            $pending,
            " GROUP BY resource"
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
        $crate::storage::durable::count::sums_of!(
            "SELECT revision FROM (SELECT DISTINCT ON (key) revision, size FROM kube_delegate_changes WHERE resource = ",
            $resource,
            " ORDER BY key, -revision) AS latest WHERE size > 0"
        )
    };
}
pub(super) use {added_by, added_to, current_counts, sums_of_rows};

pub(super) async fn shortfall(
    connection: &Connection,
    resource: &str,
    needed: u64,
) -> Result<Sums, Failure> {
    const SHORTFALL: &str = shortfall_of!("$1", current_counts!(), sums_of_rows!("$1"));
    let sums = connection.slow_query(SHORTFALL, &[&resource]).await?;
    head(connection, 0).await?.check_can_read(needed)?;
    let sums = sums.first().ok_or(Failure::Restored)?;
    Ok(Sums {
        objects: sums.try_get(0)?,
        revisions: sums.try_get(1)?,
        squares: sums.try_get(2)?,
    })
}
