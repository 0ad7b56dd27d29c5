//! Threads that read the file, each on a connection of its own, so that no read waits for a commit.

use std::{
    sync::{Arc, mpsc},
    thread::{self, JoinHandle},
};

use parking_lot::Mutex;
use rusqlite::Connection;
use tokio::sync::oneshot;

use super::writes::within;
use crate::storage::durable::{Failure, database::Answer};

type Job = Box<dyn FnOnce(&Connection) + Send>;

pub(super) struct Readers {
    /// A request has one job at a time, which bounds this queue. `None` once it is closed.
    jobs: Mutex<Option<mpsc::Sender<Job>>>,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl Readers {
    pub(super) fn start(connections: Vec<Connection>) -> Result<Self, Failure> {
        let (jobs, waiting) = mpsc::channel::<Job>();
        let waiting = Arc::new(Mutex::new(waiting));
        let start = |connection: Connection| {
            let waiting = waiting.clone();
            let next = move || waiting.lock().recv().ok();
            let work = move || std::iter::from_fn(next).for_each(|job| job(&connection));
            thread::Builder::new().name("sqlite-reader".into()).spawn(work)
        };
        let threads = connections.into_iter().map(start).collect::<Result<_, _>>();
        let threads = threads.map_err(|error| Failure::Other(error.to_string()))?;
        Ok(Self { jobs: Mutex::new(Some(jobs)), threads: Mutex::new(threads) })
    }

    /// Runs `work` on one state of the file.
    pub(super) fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T, Failure> + Send + 'static,
    ) -> Answer<'static, T> {
        let (reply, answer) = oneshot::channel();
        let job = move |connection: &Connection| {
            if reply.is_closed() {
                return;
            }
            let is_pinned = !connection.is_autocommit();
            let read = if is_pinned { work(connection) } else { within(connection, "BEGIN", || work(connection)) };
            // A caller that has gone needs no answer.
            let _ = reply.send(read);
        };
        if let Some(jobs) = &*self.jobs.lock() {
            // If it fails, the reply is dropped with the job.
            let _ = jobs.send(Box::new(job));
        }
        Box::pin(async { answer.await.map_err(|_| Failure::Closed)? })
    }

    /// Returns once their connections are closed.
    pub(super) fn close(&self) {
        *self.jobs.lock() = None;
        for thread in self.threads.lock().drain(..) {
            // One that has panicked has been reported already.
            let _ = thread.join();
        }
    }
}
