//! The SQLite backend: one thread owns the file and commits writes in batches.

mod committed;
mod database;

use std::{
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread::{self, Thread},
    time::{Duration, Instant},
};

use futures::future::BoxFuture;
use rusqlite::ErrorCode;
use tokio::sync::oneshot;

use self::{
    committed::{ApplyOnDrop, Committed},
    database::Database,
};
use super::{
    backend::Backend,
    cache::Cache,
    change::Write,
    queue::{self, Inbox, Queue},
};
use crate::base::{
    error::{Error, Result},
    object::Encoded,
};

/// The longest that a write waits for others to share its commit.
const LINGER: Duration = Duration::from_millis(2);
/// Compaction runs once it is this many revisions behind, or this many bytes have been written.
const COMPACTION_REVISIONS: u64 = 512;
const COMPACTION_BYTES: usize = 2 << 20;

struct Sqlite {
    queue: Queue,
    thread: Thread,
    awaited: Arc<AtomicUsize>,
    committed: Arc<Committed>,
}

pub(super) async fn open(path: PathBuf, cache: Arc<Cache>) -> Result<Box<dyn Backend>, String> {
    let ((queue, inbox), (report, opened)) = (queue::channel(), oneshot::channel());
    let awaited = Arc::new(AtomicUsize::new(usize::MAX));
    let committed = Arc::new(Committed::new(cache.clone()));
    let run = {
        let (awaited, committed) = (awaited.clone(), committed.clone());
        // If nobody hears the report, the queue has been dropped too, and the writer ends at once.
        move || match Database::open(&path, &cache) {
            Ok(database) => {
                let _ = report.send(Ok(()));
                Writer { database, inbox, cache, committed, awaited, written: 0 }.run();
            }
            Err(problem) => drop(report.send(Err(problem))),
        }
    };
    let thread = thread::Builder::new().name("sqlite".into()).spawn(run).map_err(|error| error.to_string())?;
    opened.await.map_err(|_| "its thread ended")??;
    Ok(Box::new(Sqlite { queue, thread: thread.thread().clone(), awaited, committed }))
}

impl Backend for Sqlite {
    fn write(&self, write: Write) -> BoxFuture<'_, Result<Encoded>> {
        Box::pin(async move {
            let _apply = ApplyOnDrop(&self.committed);
            let wake = |queued| {
                if queued >= self.awaited.load(SeqCst) {
                    self.thread.unpark();
                }
            };
            self.queue.submit(write, wake).await
        })
    }

    fn health(&self) -> Result<(), String> {
        self.queue.health()
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.queue.close())
    }
}

struct Writer {
    /// Before `inbox`, so that the file is released by the time that `close` returns.
    database: Database,
    inbox: Inbox,
    cache: Arc<Cache>,
    committed: Arc<Committed>,
    /// While it lingers, the length of queue at which to wake this thread.
    awaited: Arc<AtomicUsize>,
    /// Bytes since the last compaction.
    written: usize,
}

impl Writer {
    fn run(mut self) {
        while let Some(first) = self.inbox.receiver.blocking_recv() {
            let batch = self.inbox.batch(first);
            let committed = self.commit(&batch.writes);
            let writers = batch.writes.len() + self.inbox.receiver.len();
            if !batch.answer(committed) {
                self.committed.apply();
            }
            self.compact();
            self.linger(writers);
        }
        self.committed.apply();
    }

    fn commit(&mut self, writes: &[Write]) -> Result<Vec<Result<Encoded>>> {
        // The last batch's writers may not have run yet.
        self.committed.apply();
        let plan = self.cache.plan(writes);
        if !plan.changes.is_empty() {
            self.database.append(&plan.changes, self.cache.revision()).map_err(refusal)?;
            self.written += plan.changes.iter().map(|change| change.object.json().len()).sum::<usize>();
            self.committed.add(plan.changes);
        }
        Ok(plan.outcomes)
    }

    /// One step, which covers more revisions than a batch adds, so it keeps up without holding up writes.
    fn compact(&mut self) {
        // After a leap, the file is ahead until the changes are applied.
        let behind = self.cache.floor().saturating_sub(self.database.compacted());
        if behind >= COMPACTION_REVISIONS || (behind > 0 && self.written >= COMPACTION_BYTES) {
            self.written = 0;
            if let Err(error) = self.database.compact(behind.min(2 * COMPACTION_REVISIONS)) {
                tracing::warn!(%error, "cannot compact the SQLite file; the next write tries again");
            }
        }
    }

    /// A commit costs far more than a row, and writers that were just answered tend to write again.
    /// So wait a moment for as many as there were. A lone writer never waits.
    fn linger(&self, writers: usize) {
        if writers <= 1 {
            return;
        }
        let deadline = Instant::now() + LINGER;
        self.awaited.store(writers, SeqCst);
        while self.inbox.receiver.len() < writers
            && let Some(left) = deadline.checked_duration_since(Instant::now())
        {
            thread::park_timeout(left);
        }
        self.awaited.store(usize::MAX, SeqCst);
    }
}

fn refusal(error: rusqlite::Error) -> Error {
    match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => queue::disk_full(),
        _ => Error::internal_shown("the storage cannot write to its disk"),
    }
    .with_source(error)
}
