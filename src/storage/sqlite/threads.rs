//! SQLite's calls block, so each connection has a thread, to which tasks send jobs.

use std::{
    sync::{Arc, mpsc},
    thread::{self, JoinHandle},
};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::storage::durable::{Failure, database::Answer};

type Job<C> = Box<dyn FnOnce(&C) + Send>;

/// A thread for each of some connections of type `C`. A job runs on whichever is free.
pub(super) struct Threads<C> {
    /// A task has one job at a time, which bounds this queue. `None` once it is closed.
    jobs: Mutex<Option<mpsc::Sender<Job<C>>>>,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl<C: Send + 'static> Threads<C> {
    /// With no connections, every job fails.
    pub(super) fn start(name: &str, connections: Vec<C>) -> Result<Self, Failure> {
        let (jobs, waiting) = mpsc::channel::<Job<C>>();
        let waiting = Arc::new(Mutex::new(waiting));
        let start = |connection: C| {
            let waiting = waiting.clone();
            let next = move || waiting.lock().recv().ok();
            let work = move || std::iter::from_fn(next).for_each(|job| job(&connection));
            thread::Builder::new().name(name.into()).spawn(work)
        };
        let threads = connections.into_iter().map(start).collect::<Result<_, _>>();
        let threads = threads.map_err(|error| Failure::Other(error.to_string()))?;
        Ok(Self {
            jobs: Mutex::new(Some(jobs)),
            threads: Mutex::new(threads),
        })
    }

    /// A job whose caller has gone before it begins is skipped.
    pub(super) fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&C) -> Result<T, Failure> + Send + 'static,
    ) -> Answer<'static, T> {
        let (reply, answer) = oneshot::channel();
        let job = move |connection: &C| {
            if !reply.is_closed() {
                let _ = reply.send(work(connection));
            }
        };
        if let Some(jobs) = &*self.jobs.lock() {
            // If this fails, the reply is dropped with the job.
            let _ = jobs.send(Box::new(job));
        }
        Box::pin(async { answer.await.map_err(|_| Failure::Closed)? })
    }

    /// Returns once the connections are closed.
    pub(super) async fn close(&self) {
        *self.jobs.lock() = None;
        let threads = std::mem::take(&mut *self.threads.lock());
        // A thread that has panicked has been reported already.
        let _ = tokio::task::spawn_blocking(|| {
            threads.into_iter().for_each(|thread| drop(thread.join()))
        })
        .await;
    }
}
