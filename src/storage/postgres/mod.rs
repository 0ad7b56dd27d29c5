//! The PostgreSQL backend. One task reads changes, checks the revision for readers and commits
//! writes, all on one connection, so the cache has a single writer however many replicas there are.

mod compactor;
mod connection;
mod session;
mod target;
mod tls;

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::future::BoxFuture;
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

pub(super) use self::target::Target;
use self::{connection::Failure, session::Session};
use super::{
    backend::Backend,
    cache::Cache,
    change::Write,
    queue::{self, Batch, Inbox, Queue},
};
use crate::base::{
    error::{Error, Result},
    object::Encoded,
};

/// How long a lost notification or a dead connection can go unnoticed while there are no requests.
const POLL: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const SLOWEST_RETRY: Duration = Duration::from_secs(1);
/// Past this many readers in the queue, the next waits for room.
const READERS: usize = 1024;

const DOWN: &str = "the database cannot be reached";

/// Sent to once the cache is current, and dropped if it cannot be made so.
type Reader = oneshot::Sender<()>;

struct Postgres {
    queue: Queue,
    readers: mpsc::Sender<Reader>,
    connected: Arc<AtomicBool>,
}

pub(super) async fn open(target: Target, cache: Arc<Cache>) -> Result<Box<dyn Backend>, String> {
    let session = Session::start(&target, &cache).await.map_err(|failure| failure.to_string())?;
    let ((queue, inbox), (readers, waiting)) = (queue::channel(), mpsc::channel(READERS));
    let connected = Arc::new(AtomicBool::new(true));
    tokio::spawn(Replica { target, cache, inbox, readers: waiting, connected: connected.clone() }.run(session));
    Ok(Box::new(Postgres { queue, readers, connected }))
}

impl Backend for Postgres {
    fn write(&self, write: Write) -> BoxFuture<'_, Result<Encoded>> {
        Box::pin(self.queue.submit(write, drop))
    }

    fn refresh(&self) -> Option<BoxFuture<'_, Result<()>>> {
        Some(Box::pin(async {
            let (reader, current) = oneshot::channel();
            self.readers.send(reader).await.map_err(|_| Error::unavailable(queue::CLOSED))?;
            current.await.map_err(|_| Error::unavailable(DOWN))
        }))
    }

    fn health(&self) -> Result<(), String> {
        self.queue.health()?;
        if self.connected.load(Relaxed) { Ok(()) } else { Err(DOWN.into()) }
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.queue.close())
    }
}

struct Replica {
    target: Target,
    cache: Arc<Cache>,
    inbox: Inbox,
    readers: mpsc::Receiver<Reader>,
    connected: Arc<AtomicBool>,
}

impl Replica {
    async fn run(mut self, mut session: Session) {
        let _compactor = AbortOnDropHandle::new(tokio::spawn(compactor::run(self.target.clone(), self.cache.clone())));
        while let Err(failure) = self.serve(session).await {
            self.connected.store(false, Relaxed);
            tracing::error!(database = %self.target, %failure, "lost the database; requests get 503 until it is back");
            let Some(resumed) = self.reconnect().await else { return };
            session = resumed;
            self.connected.store(true, Relaxed);
            tracing::info!(database = %self.target, "the database is back");
        }
    }

    /// Returns `Ok` once the storage is closed.
    async fn serve(&mut self, session: Session) -> Result<(), Failure> {
        let mut readers = Vec::new();
        loop {
            tokio::select! {
                message = self.inbox.receiver.recv() => {
                    let Some(first) = message else { return Ok(()) };
                    let batch = self.inbox.batch(first);
                    self.commit(&session, batch).await?;
                    continue;
                }
                // Only those who asked before the check begins can be answered by it.
                1.. = self.readers.recv_many(&mut readers, READERS) => {}
                () = session.connection.news_after(self.cache.revision()) => {}
                () = tokio::time::sleep(POLL) => {}
            }
            session.catch_up(&self.cache).await?;
            for reader in readers.drain(..) {
                // A caller that has gone needs no answer.
                let _ = reader.send(());
            }
        }
    }

    async fn commit(&self, session: &Session, batch: Batch) -> Result<(), Failure> {
        if batch.writes.is_empty() {
            return Ok(());
        }
        match session.commit(&batch.writes, &self.cache).await {
            Ok(outcomes) => _ = batch.answer(Ok(outcomes)),
            Err(Failure::DiskFull) => {
                batch.answer(Err(queue::disk_full()));
                session.connection.run("ROLLBACK").await?;
            }
            Err(failure) => {
                batch.answer(Err(Error::unavailable("the database was lost; the write may or may not have been made")));
                return Err(failure);
            }
        }
        Ok(())
    }

    /// Refuses requests until there is a session again. `None` if the storage is closed first.
    async fn reconnect(&mut self) -> Option<Session> {
        let mut resumed = pin!(resume(&self.target, &self.cache));
        loop {
            tokio::select! {
                session = &mut resumed => return Some(session),
                message = self.inbox.receiver.recv() => {
                    self.inbox.batch(message?).answer(Err(Error::unavailable(DOWN)));
                }
                Some(reader) = self.readers.recv() => drop(reader),
            }
        }
    }
}

async fn resume(target: &Target, cache: &Cache) -> Session {
    let (mut pause, mut reported) = (FIRST_RETRY, String::new());
    loop {
        tokio::time::sleep(pause).await;
        pause = SLOWEST_RETRY.min(pause * 2);
        match Session::resume(target, cache).await.map_err(|failure| failure.to_string()) {
            Ok(session) => return session,
            Err(failure) if failure == reported => {}
            Err(failure) => {
                tracing::warn!(database = %target, %failure, "cannot use the database yet");
                reported = failure;
            }
        }
    }
}
