use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    task::{Context, Poll, Wake, Waker},
};

/// A future that is polled only after it has woken its task itself.
///
/// Timers and shutdown signals share a task with a connection, which wakes for every watch event.
/// Polling them each time would take locks that all connections contend for.
pub(crate) struct PollOnWake<F> {
    future: Pin<Box<F>>,
    flag: Option<Arc<WakeFlag>>,
}

struct WakeFlag {
    woken: AtomicBool,
    task: Waker,
}

pub(crate) fn poll_on_wake<F: Future>(future: F) -> PollOnWake<F> {
    PollOnWake { future: Box::pin(future), flag: None }
}

impl Wake for WakeFlag {
    fn wake(self: Arc<Self>) {
        self.woken.store(true, SeqCst);
        self.task.wake_by_ref();
    }
}

impl<F: Future> Future for PollOnWake<F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let flag = match self.flag.as_ref().filter(|flag| flag.task.will_wake(cx.waker())) {
            Some(flag) if !flag.woken.load(SeqCst) => return Poll::Pending,
            Some(flag) => flag,
            None => self.flag.insert(Arc::new(WakeFlag { woken: false.into(), task: cx.waker().clone() })),
        };
        flag.woken.swap(false, SeqCst);
        let waker = Waker::from(flag.clone());
        self.future.as_mut().poll(&mut Context::from_waker(&waker))
    }
}
