//! Readiness checks that a program keeps answering for as long as it runs.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::{
    ServerBuilder,
    background::{Job, guarded},
};
use crate::{
    base::error::{BoxError, chain},
    http::Health,
};

const PAUSE: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Check {
    name: String,
    run: Box<dyn Fn() -> Job + Send + Sync>,
}

impl ServerBuilder {
    /// Adds a readiness check: `/readyz` fails unless the last run of `check` succeeded.
    ///
    /// It runs a second after it last ended, however often `/readyz` is asked. A run that panics or takes
    /// more than 5 s has failed. Unlike a [gate](Self::ready_when), it never stops the server.
    ///
    /// ```
    /// let server = kube_delegate::Server::builder().ready_while("spool", || async {
    ///     tokio::fs::metadata("/var/spool/notes").await?;
    ///     Ok(())
    /// });
    /// ```
    pub fn ready_while<Fut>(
        mut self,
        name: impl Into<String>,
        check: impl FnOnce() -> Fut + Clone + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        let run = move || {
            let check = check.clone();
            guarded(async move { check().await })
        };
        self.work.checks.push(Check { name: name.into(), run: Box::new(run) });
        self
    }
}

impl Check {
    /// Adds the check to `readiness`, and gives the loop that keeps its answer fresh.
    pub(super) fn start(self, readiness: &mut Health) -> impl Future<Output = ()> + use<> {
        let outcome = Arc::new(Mutex::new(Err("not checked yet".to_owned())));
        let latest = outcome.clone();
        readiness.add(&self.name, move || latest.lock().clone());
        async move {
            loop {
                let checked = match timeout(TIMEOUT, (self.run)()).await {
                    Ok(checked) => checked.map_err(|error| chain(&*error)),
                    Err(_) => Err(format!("no answer within {TIMEOUT:?}")),
                };
                *outcome.lock() = checked;
                sleep(PAUSE).await;
            }
        }
    }
}
