//! The Token API: credentials that users make for themselves. It uses only the public API, and is
//! the reference for a hand-written Store.

mod signing;
mod store;
mod token;

use std::time::Duration;

use self::{
    signing::{Bearers, Signer},
    store::TokenStore,
    token::{Lifetimes, Token},
};
use crate::{Authenticator, Delegate, ServerError, Storage};

const DEFAULT_TTL: Duration = Duration::from_hours(24);
const MAX_TTL: Duration = Duration::from_hours(90 * 24);

pub(crate) struct Tokens {
    storage: Storage,
    signer: Signer,
    lifetimes: Lifetimes,
}

impl Tokens {
    pub(crate) fn new(
        storage: &Storage,
        default_ttl: Option<Duration>,
        max_ttl: Option<Duration>,
    ) -> Result<Self, ServerError> {
        let max = max_ttl.unwrap_or(MAX_TTL);
        let seconds = |ttl: Duration| i64::try_from(ttl.as_secs()).unwrap_or(i64::MAX);
        let lifetimes = Lifetimes { default: seconds(default_ttl.unwrap_or(DEFAULT_TTL.min(max))), max: seconds(max) };
        if !(1..=lifetimes.max).contains(&lifetimes.default) {
            return Err(ServerError::new("--token-default-ttl must be at least 1s, and no more than --token-max-ttl"));
        }
        Ok(Self { storage: storage.clone(), signer: Signer::new(storage), lifetimes })
    }

    pub(crate) fn authenticator(&self) -> impl Authenticator {
        Bearers { signer: self.signer.clone(), tokens: self.storage.store() }
    }

    pub(crate) fn delegate(&self) -> Delegate<Token> {
        let lifetimes = self.lifetimes;
        Delegate::new(TokenStore { tokens: self.storage.store(), signer: self.signer.clone() })
            .create_on_update(false)
            .mutate(move |ctx, old, new| async move { new.settled(&ctx, old, lifetimes) })
    }
}
