//! Only PostgreSQL sees its own pages, and without data checksums it takes a damaged one for sound. A row's checksum shows
//! that the row has changed, but nothing shows that a query has missed one.
//!
//! So each change's key and each entry of the index is in a second table too, and a read looks in both. They share no page.

use super::connection::Connection;
use crate::storage::durable::{Failure, database::Head};

/// For a read that did not find the same in both tables, given the head that was read after it. Nothing tells which is right,
/// so the indexes are built again, and the next history compares the rows with their counts.
pub(super) async fn resolve_disagreement(connection: &Connection, head: &Head) -> Failure {
    const REINDEX: &str = "SELECT FROM kube_delegate_reindex($1)";
    // Another program's edit leaves the duplicates behind until then.
    if head.needs_new_history {
        return Failure::Restored;
    }
    if connection.is_pinned {
        return Failure::Damaged("rows or entries of an index have changed or vanished".into());
    }
    tracing::error!("a page of the database is damaged: building its indexes again");
    let known = head.revision as i64;
    match connection.slow_query(REINDEX, &[&known]).await {
        Ok(_) => Failure::Restored,
        Err(failure) => Failure::Damaged(format!("it cannot be indexed again: {failure}")),
    }
}
