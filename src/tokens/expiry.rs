//! Marks a Token when it expires, which its watchers see, and deletes it a while later.
//!
//! A Token stops working on time whether or not this has run.

use std::{collections::HashMap, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::StreamExt;
use jiff::Timestamp;
use kube::ResourceExt;
use tokio::time::{Instant, MissedTickBehavior};

use super::token::Token;
use crate::{
    Collection, Context, Error, ListOptions, Result, Storage, Store, Stored, User, WatchOptions,
    watch::Event,
};

const TICK: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const BACK_OFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(TICK)
    .with_max_delay(LONGEST_PAUSE)
    .without_max_times();
/// So many writes share a commit.
const AT_ONCE: usize = 32;

pub(super) struct Expiry {
    stored: Stored<Token>,
    tokens: Collection<Token>,
    keep: Duration,
}

impl Expiry {
    pub(super) fn new(storage: &Storage, keep: Duration) -> Self {
        Self {
            stored: storage.store(),
            tokens: storage.collection(),
            keep,
        }
    }

    pub(super) async fn run(self) {
        let mut pauses = BACK_OFF.build();
        loop {
            let began = Instant::now();
            if let Err(error) = self.follow().await {
                tracing::warn!(%error, cause = error.hidden_cause(), "cannot clear away expired Tokens; retrying");
            }
            if began.elapsed() > LONGEST_PAUSE {
                pauses = BACK_OFF.build();
            }
            tokio::time::sleep(pauses.next().unwrap_or(LONGEST_PAUSE)).await;
        }
    }

    /// Returns when the watch ends.
    async fn follow(&self) -> Result<()> {
        let ctx = Context::new(User::default());
        let list = self.stored.list(&ctx, &ListOptions::default()).await?;
        let after_list = WatchOptions::default().after(list.resource_version().unwrap_or_default());
        let keep = self.keep;
        let schedule = list
            .map(move |token| (token.name_any(), next_step(&token, keep)))
            .try_collect()
            .await?;
        let mut schedule: HashMap<_, _> = schedule.into_iter().collect();
        let mut events = self.stored.watch(&ctx, &after_list).await?;
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let event = tokio::select! {
                event = events.next() => event,
                _ = ticks.tick() => {
                    self.take_due_steps(&mut schedule).await?;
                    continue;
                }
            };
            match event.transpose()? {
                None => return Ok(()),
                Some(Event::Deleted(token)) => drop(schedule.remove(&token.name_any())),
                Some(event) => schedule.extend(
                    event
                        .object()
                        .map(|token| (token.name_any(), next_step(token, keep))),
                ),
            }
        }
    }

    /// Each write comes back as an event, which schedules the step after it.
    async fn take_due_steps(&self, schedule: &mut HashMap<String, Timestamp>) -> Result<()> {
        let now = Timestamp::now();
        let due: Vec<String> = schedule
            .extract_if(|_, at| *at <= now)
            .map(|(name, _)| name)
            .collect();
        let mut failure = None;
        for names in due.chunks(AT_ONCE) {
            let results =
                futures::future::join_all(names.iter().map(|name| self.take_step(name))).await;
            // Another replica, or the owner, may have been quicker. One Token's failure must not hold up the rest.
            let is_real = |error: &Error| !error.is_not_found() && !error.is_conflict();
            failure = failure.or(results.into_iter().filter_map(Result::err).find(is_real));
        }
        failure.map_or(Ok(()), Err)
    }

    /// It is read again, since its name may have gone to a new Token. Both writes depend on the version that was read.
    async fn take_step(&self, name: &str) -> Result<()> {
        let token = self.tokens.get(name).await?;
        if next_step(&token, self.keep) > Timestamp::now() {
            return Ok(());
        }
        if token.status.as_ref().is_some_and(|status| status.expired) {
            self.tokens.delete(&token).await.map(drop)
        } else {
            self.tokens.replace(&token.refreshed()).await.map(drop)
        }
    }
}

/// When the Token is to be marked, or else deleted.
fn next_step(token: &Token, keep: Duration) -> Timestamp {
    match &token.status {
        Some(status) if !status.expired => status.expires_at.0,
        Some(status) if token.metadata.deletion_timestamp.is_none() => status
            .expires_at
            .0
            .checked_add(keep)
            .unwrap_or(Timestamp::MAX),
        // What is left is for its finalizers.
        _ => Timestamp::MAX,
    }
}
