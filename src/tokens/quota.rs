//! How many Tokens there may be.

use std::hash::{BuildHasher, RandomState};

use futures::TryStreamExt;
use serde::Deserialize;
use tokio::sync::{Mutex, MutexGuard};

use super::TokenOptions;
use crate::{Context, Error, ListOptions, Result, Store, storage::RawStore};

const LOCKS: usize = 64;

pub(super) struct Quota {
    tokens: RawStore,
    per_user: usize,
    total: usize,
    /// A user's creates take turns, so that each counts the ones before it. Other replicas may slip a few in.
    locks: [Mutex<()>; LOCKS],
    hasher: RandomState,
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
        }
    }

    /// Refuses unless the caller may have one more. Keep the guard until it is stored.
    pub(super) async fn reserve(&self, ctx: &Context) -> Result<MutexGuard<'_, ()>> {
        let user = &ctx.user().name;
        let turn = self.locks[self.hasher.hash_one(user) as usize % LOCKS]
            .lock()
            .await;
        let mut tokens = self.tokens.list(ctx, &ListOptions::default()).await?.items;
        let mut total = 0;
        let mut own = 0;
        while let Some(token) = tokens.try_next().await? {
            total += 1;
            if token
                .decode::<Counted>()?
                .status
                .is_some_and(|status| status.user == *user)
            {
                own += 1;
            }
            if total % 256 == 0 {
                tokio::task::yield_now().await;
            }
        }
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
}
