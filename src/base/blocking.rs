//! Keeps long computing off the threads that serve connections, so that a health check never waits behind it.
//!
//! There is one rule: a step that is expected to take over a millisecond runs in
//! [`block_in_place`](tokio::task::block_in_place). A step is expected to if its input is large, or if the step
//! before it took that long. Other steps stay where they are, since changing threads costs more than a small request.

use std::{
    future::poll_fn,
    pin::Pin,
    time::{Duration, Instant},
};

use tokio::runtime::{Handle, RuntimeFlavor};

use super::timing;

const SLOW_STEP: Duration = Duration::from_millis(1);
/// Parsing this much JSON takes about a millisecond.
const LARGE_INPUT_BYTES: usize = 64 * 1024;

/// Runs a step of the current request that works on `bytes` of input.
pub(crate) fn if_large<T>(bytes: usize, step: impl FnOnce() -> T) -> T {
    if_slow(bytes >= LARGE_INPUT_BYTES, step)
}

/// Runs a step of the current request that the caller may know to be slow.
///
/// Outside a request the thread is the program's, and may be one where `block_in_place` panics.
pub(crate) fn if_slow<T>(is_slow: bool, step: impl FnOnce() -> T) -> T {
    if is_slow && timing::is_in_request() {
        block_in_place(step)
    } else {
        step()
    }
}

/// Runs the polls of a future or a stream as steps.
#[derive(Default)]
pub(crate) struct Steps {
    was_slow: bool,
}

impl Steps {
    pub(crate) fn run<T>(&mut self, step: impl FnOnce() -> T) -> T {
        let timed_step = || {
            let began = Instant::now();
            (step(), began.elapsed())
        };
        let (output, took) = if self.was_slow {
            block_in_place(timed_step)
        } else {
            timed_step()
        };
        self.was_slow = took > SLOW_STEP;
        output
    }
}

/// Awaits `future`, each poll of which is a step.
pub(crate) async fn in_steps<F: Future>(mut future: Pin<&mut F>) -> F::Output {
    let mut steps = Steps::default();
    poll_fn(|cx| steps.run(|| future.as_mut().poll(cx))).await
}

/// A runtime with one thread has no other to hand its connections to.
fn block_in_place<T>(step: impl FnOnce() -> T) -> T {
    match Handle::current().runtime_flavor() {
        RuntimeFlavor::MultiThread => tokio::task::block_in_place(step),
        _ => step(),
    }
}

#[cfg(test)]
mod tests {
    use std::{pin::pin, sync::mpsc};

    use super::*;
    use crate::base::timing::Timing;

    /// Returns only if the runtime's one worker goes on running other tasks meanwhile.
    fn wait_for_another_task() {
        let (done, is_done) = mpsc::channel();
        tokio::spawn(async move { done.send(()) });
        is_done
            .recv_timeout(Duration::from_secs(60))
            .expect("the worker is held");
    }

    async fn as_request(serving: impl Future<Output = ()> + Send + 'static) {
        let request = async {
            let serving = pin!(async {
                serving.await;
                Ok(())
            });
            Timing::new(None).run(serving).await
        };
        tokio::spawn(request).await.unwrap().unwrap();
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn a_step_with_large_input_leaves_the_worker_free() {
        as_request(async { if_large(LARGE_INPUT_BYTES, wait_for_another_task) }).await;
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn the_step_after_a_slow_one_leaves_the_worker_free() {
        as_request(async {
            std::thread::sleep(2 * SLOW_STEP);
            tokio::task::yield_now().await;
            wait_for_another_task();
        })
        .await;
    }
}
