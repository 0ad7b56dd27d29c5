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
pub(super) struct Seldom<F> {
    future: Pin<Box<F>>,
    alarm: Option<Arc<Alarm>>,
}

struct Alarm {
    rung: AtomicBool,
    task: Waker,
}

pub(super) fn seldom<F: Future>(future: F) -> Seldom<F> {
    Seldom { future: Box::pin(future), alarm: None }
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.rung.store(true, SeqCst);
        self.task.wake_by_ref();
    }
}

impl<F: Future> Future for Seldom<F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let alarm = match self.alarm.as_ref().filter(|alarm| alarm.task.will_wake(cx.waker())) {
            Some(alarm) if !alarm.rung.load(SeqCst) => return Poll::Pending,
            Some(alarm) => alarm,
            None => self.alarm.insert(Arc::new(Alarm { rung: false.into(), task: cx.waker().clone() })),
        };
        alarm.rung.swap(false, SeqCst);
        let waker = Waker::from(alarm.clone());
        self.future.as_mut().poll(&mut Context::from_waker(&waker))
    }
}
