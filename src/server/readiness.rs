//! Readiness checks that a program keeps answering for as long as it runs.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::background::Job;
use crate::{base::error::chain, http::Health};

const PAUSE: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Check {
    pub name: String,
    pub run: Box<dyn Fn() -> Job + Send + Sync>,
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
