//! Work beside the requests: start-up hooks, readiness gates and periodic tasks.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::{
    task::JoinSet,
    time::{MissedTickBehavior, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{ServerBuilder, election::Election, readiness::Check};
use crate::{
    base::error::{BoxError, ServerError, chain},
    http::{Health, OwnMetrics},
};

pub(super) type Job = BoxFuture<'static, Result<(), BoxError>>;

/// What a program has asked for. None of it has started. The locks only make it `Sync`.
#[derive(Default)]
pub(crate) struct Work {
    hooks: Vec<(String, Mutex<Job>)>,
    gates: Vec<(String, Mutex<Job>)>,
    tasks: Vec<Task>,
    loops: Vec<Mutex<BoxFuture<'static, ()>>>,
    pub(super) checks: Vec<Check>,
    pub metrics: OwnMetrics,
}

#[derive(Clone)]
struct Task {
    name: String,
    period: Duration,
    run: Arc<dyn Fn() -> Job + Send + Sync>,
}

impl ServerBuilder {
    /// Adds a start-up hook. Hooks run on every replica, in the order they were added, once
    /// [`client`](Self::client) and [`storage`](Self::storage) work and before the server listens.
    /// If one fails, the server does not start.
    ///
    /// ```no_run
    /// let server = kube_delegate::Server::builder();
    /// let client = server.client();
    /// let server = server.on_start("reach-cluster", async move {
    ///     client.apiserver_version().await?;
    ///     Ok(())
    /// });
    /// ```
    pub fn on_start(
        mut self,
        name: impl Into<String>,
        hook: impl Future<Output = Result<(), BoxError>> + Send + 'static,
    ) -> Self {
        self.work.hooks.push((name.into(), guarded(hook).into()));
        self
    }

    /// Adds a readiness gate: `/readyz` fails, and no periodic task runs, until `gate` completes.
    /// Gates start together, after the hooks. The server stops with an error if one fails, or is
    /// still closed after `--readiness-timeout`.
    ///
    /// ```
    /// let (primed, is_primed) = tokio::sync::oneshot::channel::<()>();
    /// let server = kube_delegate::Server::builder().ready_when("prices", async { Ok(is_primed.await?) });
    /// ```
    pub fn ready_when(
        mut self,
        name: impl Into<String>,
        gate: impl Future<Output = Result<(), BoxError>> + Send + 'static,
    ) -> Self {
        self.work.gates.push((name.into(), guarded(gate).into()));
        self
    }

    /// Adds a periodic task, which runs on the one replica that holds the server's Lease: at once on
    /// becoming the leader, and then every `period`. Each run calls a clone of `task`.
    ///
    /// Runs never overlap, and an error or a panic is only logged. On shutdown or lost leadership a
    /// run is dropped at its next `await`, so write it such that the next run can finish the job.
    ///
    /// ```no_run
    /// # use std::time::Duration;
    /// let server = kube_delegate::Server::builder();
    /// let client = server.client();
    /// let server = server.every("report", Duration::from_secs(300), || async move {
    ///     println!("{}", client.apiserver_version().await?.git_version);
    ///     Ok(())
    /// });
    /// ```
    pub fn every<Fut>(
        mut self,
        name: impl Into<String>,
        period: Duration,
        task: impl FnOnce() -> Fut + Clone + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        if self.work.tasks.is_empty() {
            self.namespace_rules.push(Election::rule());
        }
        let run = move || {
            let task = task.clone();
            guarded(async move { task().await })
        };
        self.work.tasks.push(Task { name: name.into(), period, run: Arc::new(run) });
        self
    }

    /// Runs `work` for as long as the server serves, whether or not this replica leads.
    pub(crate) fn on_every_replica(mut self, work: impl Future<Output = ()> + Send + 'static) -> Self {
        self.work.loops.push(work.boxed().into());
        self
    }
}

pub(super) fn guarded(job: impl Future<Output = Result<(), BoxError>> + Send + 'static) -> Job {
    AssertUnwindSafe(job).catch_unwind().map(|outcome| outcome.unwrap_or_else(|_| Err("it panicked".into()))).boxed()
}

impl Work {
    pub(crate) fn has_tasks(&self) -> bool {
        !self.tasks.is_empty()
    }

    /// Whether the program has code that must succeed, and may need the storage, for the server to become ready.
    pub(super) fn has_hooks_or_gates(&self) -> bool {
        !self.hooks.is_empty() || !self.gates.is_empty()
    }

    pub(crate) fn check(&self) -> Result<(), ServerError> {
        if let Some(Task { name, .. }) = self.tasks.iter().find(|task| task.period.is_zero()) {
            return Err(ServerError::new(format!("the period of the task {name} must be more than zero")));
        }
        Ok(())
    }

    pub(super) async fn run_hooks(&mut self) -> Result<(), ServerError> {
        self.check()?;
        for (name, hook) in std::mem::take(&mut self.hooks) {
            tracing::info!(hook = name, "running a start-up hook");
            hook.into_inner()
                .await
                .map_err(|error| ServerError::caused_by(format!("the start-up hook {name} failed"), error))?;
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
            readiness.add(&name, move || if probe.is_cancelled() { Ok(()) } else { Err("not ready yet".into()) });
            background.spawn(async move {
                let late = |_| format!("still closed after {limit:?} (--readiness-timeout); the log may say why");
                let outcome =
                    timeout(limit, gate.into_inner()).await.unwrap_or_else(|elapsed| Err(late(elapsed).into()));
                outcome.map_err(|error| ServerError::caused_by(format!("the readiness gate {name} failed"), error))?;
                open.cancel();
                Ok(())
            });
        }
        let tasks = self.tasks;
        async move {
            let all_open = futures::future::join_all(gates.iter().map(CancellationToken::cancelled));
            if stopping.run_until_cancelled(all_open).await.is_none() {
                return;
            }
            let Some(mut election) = election else { return run_until(&tasks, stopping.cancelled()).await };
            while stopping.run_until_cancelled(election.acquire()).await.is_some() {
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
            if let Err(error) = (self.run)().instrument(tracing::info_span!("task", name = self.name)).await {
                tracing::error!(task = self.name, error = chain(&*error), "a periodic task failed");
            }
        }
    }
}
