//! How many Tokens there may be.

use std::{
    future::poll_fn,
    hash::{BuildHasher, RandomState},
    task::Poll,
};

use foldhash::HashMap;
use futures::{StreamExt, TryStreamExt};
use serde::Deserialize;
use tokio::sync::{Mutex, MutexGuard};

use super::TokenOptions;
use crate::{
    Context, Encoded, Error, ListOptions, Result, Store, WatchOptions, storage::RawStore,
    watch::Event,
};

const LOCKS: usize = 64;

pub(super) struct Quota {
    tokens: RawStore,
    per_user: usize,
    total: usize,
    /// A user's creates take turns, so that each counts the ones before it. Other replicas may slip a few in.
    locks: [Mutex<()>; LOCKS],
    hasher: RandomState,
    tally: Mutex<Option<Tally>>,
}

/// The Tokens that there were at one version. A create reads only the changes since the last one.
#[derive(Default)]
struct Tally {
    version: String,
    total: usize,
    by_user: HashMap<String, usize>,
}

/// As much of a Token as counting needs.
#[derive(Deserialize)]
struct Counted {
    status: Option<Owner>,
}

#[derive(Deserialize)]
struct Owner {
    user: String,
}

impl Quota {
    pub(super) fn new(tokens: RawStore, options: &TokenOptions) -> Self {
        let or_unlimited = |limit| if limit == 0 { usize::MAX } else { limit };
        Self {
            tokens,
            per_user: or_unlimited(options.token_max_per_user),
            total: or_unlimited(options.token_max_total),
            locks: std::array::from_fn(|_| Mutex::new(())),
            hasher: RandomState::new(),
            tally: Mutex::default(),
        }
    }

    /// Refuses unless the caller may have one more. Keep the guard until it is stored.
    pub(super) async fn reserve(&self, ctx: &Context) -> Result<MutexGuard<'_, ()>> {
        let user = &ctx.user().name;
        let turn = self.locks[self.hasher.hash_one(user) as usize % LOCKS]
            .lock()
            .await;
        let (own, total) = {
            // Taken out, so that a request which ends halfway leaves nothing half counted.
            let mut kept = self.tally.lock().await;
            let tally = self.current(ctx, kept.take()).await?;
            let tally = kept.insert(tally);
            (tally.by_user.get(user).copied().unwrap_or(0), tally.total)
        };
        if own >= self.per_user {
            return Err(Error::forbidden(format!(
                "a user may have {} Tokens; delete one first",
                self.per_user
            )));
        }
        if total >= self.total {
            return Err(Error::forbidden(format!(
                "this server keeps no more than {} Tokens",
                self.total
            )));
        }
        Ok(turn)
    }

    async fn current(&self, ctx: &Context, earlier: Option<Tally>) -> Result<Tally> {
        let mut list = self.tokens.list(ctx, &ListOptions::default()).await?;
        let version = list.resource_version().unwrap_or_default().to_owned();
        if let Some(mut tally) = earlier
            && (tally.version == version || self.catch_up(ctx, &mut tally).await.is_ok())
        {
            return Ok(tally);
        }
        let mut tally = Tally {
            version,
            ..Tally::default()
        };
        while let Some(token) = list.items.try_next().await? {
            tally.add(&token, 1)?;
            tokio::task::coop::consume_budget().await;
        }
        Ok(tally)
    }

    /// The storage must have a later version than the tally.
    async fn catch_up(&self, ctx: &Context, tally: &mut Tally) -> Result<()> {
        let since = WatchOptions::default().after(&tally.version);
        let mut changes = self.tokens.watch(ctx, &since).await?;
        poll_fn(|cx| {
            while let Poll::Ready(event) = changes.poll_next_unpin(cx) {
                match event.ok_or_else(|| Error::internal("the watch ended"))?? {
                    Event::Added(token) => tally.add(&token, 1)?,
                    Event::Deleted(token) => tally.add(&token, -1)?,
                    // A Token never changes its owner.
                    _ => {}
                }
            }
            let Some(reached) = changes.progress.as_ref().and_then(|progress| progress()) else {
                return Poll::Pending;
            };
            tally.version = reached.to_string();
            Poll::Ready(Ok(()))
        })
        .await
    }
}

impl Tally {
    fn add(&mut self, token: &Encoded, change: isize) -> Result<()> {
        self.total = self.total.saturating_add_signed(change);
        if let Some(Owner { user }) = token.decode::<Counted>()?.status {
            let own = self
                .by_user
                .remove(&user)
                .unwrap_or(0)
                .saturating_add_signed(change);
            self.by_user.extend((own > 0).then_some((user, own)));
        }
        Ok(())
    }
}
