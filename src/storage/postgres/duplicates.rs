//! Only PostgreSQL sees its own pages, and without data checksums it takes a damaged one for sound. A row's checksum shows
//! that the row has changed, but nothing shows that a query has missed one.
//!
//! So each change's key and each entry of the index is in a second table too, and a statement looks in both. They share no page.
//! Nothing tells which is right if they disagree. So the indexes are built again, and the next history compares the rows
//! with their counts.

use foldhash::HashSet;
use tokio::{
    sync::Mutex,
    time::{Duration, Instant},
};

use super::connection::Connection;
use crate::storage::durable::Failure;

/// `kube_delegate_require` in `schema.sql` says the same.
const DISAGREEMENT: &str = "a table and its duplicate disagree";
/// An attempt locks the tables, so the next waits this long, and this many times as long as it took.
const PAUSE: Duration = Duration::from_secs(2);
const PAUSE_FACTOR: u32 = 5;

pub(super) fn disagreement() -> Failure {
    Failure::Damaged(DISAGREEMENT.into())
}

#[derive(Default)]
pub(super) struct Reindexer(Mutex<Attempts>);

#[derive(Default)]
struct Attempts {
    not_before: Option<Instant>,
    has_failed: bool,
    /// PostgreSQL's complaints, each of which names a page. One that comes again is of a page that is not built again.
    causes: HashSet<String>,
}

impl Reindexer {
    /// Builds the indexes again, for a statement that met damage. It gives what that statement is to fail with.
    pub(super) async fn mend(&self, connection: &Connection, cause: String) -> Failure {
        let Ok(mut attempts) = self.0.try_lock() else {
            return Failure::Restored;
        };
        let is_paused = attempts.not_before.is_some_and(|at| at > Instant::now());
        if connection.is_pinned
            || attempts.causes.contains(&cause)
            || is_paused && attempts.has_failed
        {
            return Failure::Damaged(cause);
        } else if is_paused {
            return Failure::Restored;
        }
        tracing::error!(
            cause,
            "a page of the database is damaged: building its indexes again"
        );
        let began = Instant::now();
        let outcome = connection.slow_run("SELECT kube_delegate_reindex()").await;
        attempts.not_before = Some(Instant::now() + PAUSE + began.elapsed() * PAUSE_FACTOR);
        attempts.has_failed = false;
        let failure = match outcome {
            Ok(()) => Failure::Restored,
            Err(failure @ (Failure::Damaged(_) | Failure::Other(_))) => {
                attempts.has_failed = true;
                Failure::Damaged(format!(
                    "{cause}, and it cannot be indexed again: {failure}"
                ))
            }
            Err(passing) => return passing,
        };
        if !cause.contains(DISAGREEMENT) {
            attempts.causes.insert(cause);
        }
        failure
    }
}
