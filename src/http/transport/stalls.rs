//! Ends the responses that clients have stopped reading.
//!
//! hyper does not poll a body while its client's window is full, so the body cannot end itself.
//! The task that sends it is dropped instead, which resets the stream or closes the connection.

use std::{
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    task::{AbortHandle, futures::TaskLocalFuture},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

/// A chunk that nobody has taken after this many sweeps, one a second, ends its response.
/// That is long enough for a client that pauses, and short enough for a pod to stop within its usual 30 s.
const MAX_UNREAD_SWEEPS: u32 = 20;
/// How long a client may leave a route's reply unread, since a person may be paging through it.
pub(crate) const PATIENCE: Duration = Duration::from_secs(300);

/// The task that sends a response: an HTTP/1 connection, or an HTTP/2 stream.
#[derive(Clone, Default)]
pub(crate) struct Sender(Arc<OnceLock<AbortHandle>>);

tokio::task_local! {
    static SENDER: Sender;
}

impl Sender {
    /// Starts a task with `spawn`, so that its responses can end it.
    pub(crate) fn start(spawn: impl FnOnce(Self) -> AbortHandle) {
        let sender = Self::default();
        sender.0.get_or_init(|| spawn(sender.clone()));
    }

    /// Runs the part of the task that makes the responses.
    pub(crate) fn scope<F: Future>(self, responding: F) -> TaskLocalFuture<Self, F> {
        SENDER.scope(self, responding)
    }
}

#[derive(Default)]
pub(crate) struct Stalls(Mutex<Vec<Weak<Progress>>>);

struct Progress {
    /// 0 while the response waits for us, and counts up from 1 while we wait for the client.
    unread_for: AtomicU32,
    deadline: Option<Instant>,
    patient_until: Option<CancellationToken>,
    sender: Sender,
}

impl Progress {
    fn max_unread_sweeps(&self) -> u32 {
        let is_patient = self
            .patient_until
            .as_ref()
            .is_some_and(|end| !end.is_cancelled());
        if is_patient {
            PATIENCE.as_secs() as u32
        } else {
            MAX_UNREAD_SWEEPS
        }
    }
}

/// Through which a response says whom it is waiting for. At first that is its client.
pub(crate) struct StallTimer {
    progress: Arc<Progress>,
    /// Saves a visit to `progress` for each watch event.
    waits_for_client: bool,
}

impl StallTimer {
    /// The client has taken all that there was.
    pub(crate) fn progress(&mut self) {
        if std::mem::take(&mut self.waits_for_client) {
            self.progress.unread_for.store(0, Relaxed);
        }
    }

    pub(crate) fn wait_for_client(&mut self) {
        if !std::mem::replace(&mut self.waits_for_client, true) {
            self.progress.unread_for.store(1, Relaxed);
        }
    }
}

impl Stalls {
    /// Watches over a streamed response, which must also be over by `deadline`.
    pub(crate) fn start_timer(
        &self,
        deadline: Option<Instant>,
        patient_until: Option<CancellationToken>,
    ) -> StallTimer {
        let progress = Arc::new(Progress {
            unread_for: 1.into(),
            deadline,
            patient_until,
            sender: SENDER.try_get().unwrap_or_default(),
        });
        self.0.lock().push(Arc::downgrade(&progress));
        StallTimer {
            progress,
            waits_for_client: true,
        }
    }

    pub(crate) async fn sweep_forever(&self) {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let now = Instant::now();
            self.0.lock().retain(|progress| {
                let Some(progress) = progress.upgrade() else {
                    return false;
                };
                let unread_for = progress
                    .unread_for
                    .fetch_update(Relaxed, Relaxed, |n| (n > 0).then(|| n + 1));
                if unread_for.is_ok_and(|n| n > progress.max_unread_sweeps())
                    || progress.deadline.is_some_and(|at| at < now)
                {
                    tracing::info!("ending a response that its client is not reading");
                    progress
                        .sender
                        .0
                        .get()
                        .into_iter()
                        .for_each(AbortHandle::abort);
                }
                true
            });
        }
    }
}
