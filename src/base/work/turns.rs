//! Turns at work that fills memory for as long as it computes, such as a Store copying its whole collection.
//!
//! It is done on a few threads of its own, since allocators keep what a thread has freed for that thread.
//! On tokio's, each would come to hold a copy, and would first have to fault it in.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, mpsc},
    task::{Context, Poll, Waker},
    thread,
};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    sync::{Semaphore, oneshot},
};
use tracing::Span;

use super::{CURRENT, memory::unless_too_long, pacer};
use crate::base::error::{Error, Result};

type Job = Box<dyn FnOnce() + Send>;

/// The server's turns, each of which comes with a thread.
pub(super) struct Turns {
    pub free: Arc<Semaphore>,
    /// The last is the one that worked last. A thread ends when its sender is dropped.
    idle: Mutex<Vec<mpsc::Sender<Job>>>,
}

/// For the server, and for each user.
pub(super) fn permits() -> Arc<Semaphore> {
    Arc::new(Semaphore::new(*pacer::LANES / 2))
}

impl Turns {
    pub(super) fn new() -> Self {
        Self { free: permits(), idle: Mutex::default() }
    }

    fn take_thread(&self) -> Result<mpsc::Sender<Job>> {
        if let Some(thread) = self.idle.lock().pop() {
            return Ok(thread);
        }
        let (jobs, waiting) = mpsc::channel::<Job>();
        let work = move || waiting.into_iter().for_each(|job| job());
        thread::Builder::new().name("turn".into()).spawn(work).map_err(Error::internal)?;
        Ok(jobs)
    }
}

/// Waits for a turn, and begins `computing`. The turn ends if that has to wait for anything,
/// so a slow database or a slow client holds up nobody.
pub(crate) async fn in_turn<T: Send + 'static>(mut computing: BoxFuture<'static, Result<T>>) -> Result<T> {
    let Ok(work) = CURRENT.try_get() else { return computing.await };
    let turns = work.account.server_turns.clone();
    let turn = async {
        let own = work.account.own_turns.clone().acquire_owned().await.map_err(Error::internal)?;
        let server = turns.free.clone().acquire_owned().await.map_err(Error::internal)?;
        Ok([own, server])
    };
    let turn = unless_too_long(&work, turn).await?;

    let thread = turns.take_thread()?;
    let this_thread = thread.clone();
    let runtime = Handle::current();
    let span = Span::current();
    let (report, begun) = oneshot::channel();
    let begin = move || {
        let _within = (runtime.enter(), span.enter());
        // If it has to wait, the request polls it again, and so gives it a real waker.
        let poll = || CURRENT.sync_scope(work, || computing.as_mut().poll(&mut Context::from_waker(Waker::noop())));
        let first = catch_unwind(AssertUnwindSafe(poll));
        turns.idle.lock().push(this_thread);
        drop(turn);
        // A caller that has gone needs no answer.
        let _ = report.send((first, computing));
    };
    thread.send(Box::new(begin)).map_err(|_| Error::internal("a thread has ended"))?;
    match begun.await.map_err(Error::internal)? {
        (Ok(Poll::Ready(computed)), _) => computed,
        (Ok(Poll::Pending), computing) => computing.await,
        (Err(panic), _) => std::panic::resume_unwind(panic),
    }
}
