//! What runs beside the requests: start-up hooks, readiness gates and periodic tasks.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::{
    task::JoinSet,
    time::{MissedTickBehavior, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{election::Election, readiness::Check};
use crate::{
    base::error::{BoxError, ServerError, chain},
    http::{Health, OwnMetrics},
};

pub(super) type Job = BoxFuture<'static, Result<(), BoxError>>;

/// What a program has asked for. None of it has started. The locks only make it `Sync`.
#[derive(Default)]
pub(crate) struct Jobs {
    pub(super) hooks: Vec<(String, Mutex<Job>)>,
    pub(super) gates: Vec<(String, Mutex<Job>)>,
    pub(super) tasks: Vec<Task>,
    pub(super) loops: Vec<Mutex<BoxFuture<'static, ()>>>,
    pub(super) checks: Vec<Check>,
    pub metrics: OwnMetrics,
}

#[derive(Clone)]
pub(super) struct Task {
    pub name: String,
    pub period: Duration,
    pub run: Arc<dyn Fn() -> Job + Send + Sync>,
}

pub(super) fn catching_panics(
    job: impl Future<Output = Result<(), BoxError>> + Send + 'static,
) -> Job {
    AssertUnwindSafe(job)
        .catch_unwind()
        .map(|outcome| outcome.unwrap_or_else(|_| Err("it panicked".into())))
        .boxed()
}

impl Jobs {
    pub(crate) fn has_tasks(&self) -> bool {
        !self.tasks.is_empty()
    }

    /// Whether the program has code that must succeed, and may need the storage, for the server to become ready.
    pub(super) fn has_hooks_or_gates(&self) -> bool {
        !self.hooks.is_empty() || !self.gates.is_empty()
    }

    pub(crate) fn check(&self) -> Result<(), ServerError> {
        if let Some(Task { name, .. }) = self.tasks.iter().find(|task| task.period.is_zero()) {
            return Err(ServerError::new(format!(
                "the period of the task {name} must be more than zero"
            )));
        }
        Ok(())
    }

    pub(super) async fn run_hooks(&mut self) -> Result<(), ServerError> {
        self.check()?;
        for (name, hook) in std::mem::take(&mut self.hooks) {
            tracing::info!(hook = name, "running a start-up hook");
            hook.into_inner().await.map_err(|error| {
                ServerError::caused_by(format!("the start-up hook {name} failed"), error)
            })?;
        }
        Ok(())
    }

    /// Starts the gates, and gives the periodic tasks, which end once `stopping` is cancelled.
    pub(super) fn start(
        self,
        limit: Duration,
        election: Option<Election>,
        readiness: &mut Health,
        background: &mut JoinSet<Result<(), ServerError>>,
        stopping: CancellationToken,
    ) -> impl Future<Output = ()> + use<> {
        for work in self.loops {
            background.spawn(work.into_inner().map(Ok));
        }
        for check in self.checks {
            background.spawn(check.start(readiness).map(Ok));
        }
        let mut gates = Vec::new();
        for (name, gate) in self.gates {
            let open = CancellationToken::new();
            gates.push(open.clone());
            let probe = open.clone();
            readiness.add(&name, move || {
                if probe.is_cancelled() {
                    Ok(())
                } else {
                    Err("not ready yet".into())
                }
            });
            background.spawn(async move {
                let late = |_| {
                    format!(
                        "still closed after {limit:?} (--readiness-timeout); the log may say why"
                    )
                };
                let outcome = timeout(limit, gate.into_inner())
                    .await
                    .unwrap_or_else(|elapsed| Err(late(elapsed).into()));
                outcome.map_err(|error| {
                    ServerError::caused_by(format!("the readiness gate {name} failed"), error)
                })?;
                open.cancel();
                Ok(())
            });
        }
        let tasks = self.tasks;
        async move {
            let all_open =
                futures::future::join_all(gates.iter().map(CancellationToken::cancelled));
            if stopping.run_until_cancelled(all_open).await.is_none() {
                return;
            }
            let Some(mut election) = election else {
                return run_until(&tasks, stopping.cancelled()).await;
            };
            while stopping
                .run_until_cancelled(election.acquire())
                .await
                .is_some()
            {
                run_until(&tasks, stopping.run_until_cancelled(election.hold())).await;
            }
            election.release().await;
        }
    }
}

/// Returns only when no task is running any more, so that the next leader cannot overlap with one.
async fn run_until(tasks: &[Task], end: impl Future) {
    let mut running: JoinSet<()> = tasks.iter().cloned().map(Task::repeat).collect();
    end.await;
    running.shutdown().await;
}

impl Task {
    async fn repeat(self) {
        let mut ticks = tokio::time::interval(self.period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            if let Err(error) = (self.run)()
                .instrument(tracing::info_span!("task", name = self.name))
                .await
            {
                tracing::error!(
                    task = self.name,
                    error = chain(&*error),
                    "a periodic task failed"
                );
            }
        }
    }
}
