//! Recognizes those who come with a Token's value.
//!
//! The Token is fetched every time, so that it ends at once. An open watch asks every second, so a value and
//! its Token are decoded only when they are new or the Token has changed.

use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, SHA256_OUTPUT_LEN, digest};
use jiff::Timestamp;
use kube::ResourceExt;
use quick_cache::{Weighter, sync::Cache};

use super::{
    signing::{Claims, Signer, is_ours, uid_for},
    token::{BEARER_EXTRA, Token},
};
use crate::{
    Authenticator, Context, Credentials, Encoded, Error, Result, Store, User, storage::RawStore,
};

const CACHE_BYTES: u64 = 32 * 1024 * 1024;
const EXPECTED_BEARERS: usize = 1024;

/// Values are remembered only by their hashes.
type ValueHash = [u8; SHA256_OUTPUT_LEN];

pub(super) struct Bearers {
    signer: Signer,
    tokens: RawStore,
    accepted: Cache<ValueHash, Arc<Accepted>, BySize>,
}

/// A value that is good for as long as its Token stays the same.
struct Accepted {
    token: Encoded,
    until: Timestamp,
    user: User,
    bytes: usize,
}

#[derive(Clone)]
struct BySize;

impl Weighter<ValueHash, Arc<Accepted>> for BySize {
    fn weight(&self, _: &ValueHash, accepted: &Arc<Accepted>) -> u64 {
        accepted.bytes as u64
    }
}

impl Bearers {
    pub(super) fn new(signer: Signer, tokens: RawStore) -> Self {
        Self {
            signer,
            tokens,
            accepted: Cache::with_weighter(EXPECTED_BEARERS, CACHE_BYTES, BySize),
        }
    }

    async fn accept(&self, value: &str) -> Result<Arc<Accepted>> {
        let mut hash = ValueHash::default();
        hash.copy_from_slice(digest(&SHA256, value.as_bytes()).as_ref());
        if let Some(known) = self.accepted.get(&hash) {
            let current = self.fetch(known.token.name()).await?;
            if std::ptr::eq(current.json(), known.token.json())
                || current.json() == known.token.json()
            {
                return Ok(known);
            }
        }
        let accepted = Arc::new(self.examine(value).await?);
        self.accepted.insert(hash, accepted.clone());
        Ok(accepted)
    }

    async fn examine(&self, value: &str) -> Result<Accepted> {
        let Claims {
            token: name,
            mut maker,
            ..
        } = self.signer.verify(value).await?;
        let encoded = self.fetch(&name).await?;
        let token: Token = encoded.decode()?;
        let is_its_value = token.uid() == Some(uid_for(value));
        let until = token
            .works_until()
            .filter(|_| is_its_value)
            .ok_or_else(Error::unauthorized)?;
        maker.extra.insert(BEARER_EXTRA.into(), vec![name]);
        Ok(Accepted {
            bytes: encoded.json().len() + value.len(),
            token: encoded,
            until,
            user: maker,
        })
    }

    async fn fetch(&self, name: &str) -> Result<Encoded> {
        let found = self.tokens.get(&Context::new(User::default()), name).await;
        found.map_err(|error| {
            if error.is_not_found() {
                Error::unauthorized()
            } else {
                error
            }
        })
    }
}

impl Authenticator for Bearers {
    async fn authenticate(&self, credentials: &Credentials<'_>) -> Result<Option<User>> {
        let Some(value) = credentials.bearer_token().filter(|value| is_ours(value)) else {
            return Ok(None);
        };
        let accepted = Box::pin(self.accept(value)).await?;
        if accepted.until <= Timestamp::now() {
            return Err(Error::unauthorized());
        }
        Ok(Some(accepted.user.clone()))
    }
}

#[cfg(test)]
mod tests {
    use kube::CustomResourceExt;

    use super::*;
    use crate::{Storage, tokens::token::Lifetimes};

    /// Stores the Token `a`, and gives its value.
    async fn issue(storage: &Storage) -> (Bearers, Token, String) {
        let bearers = Bearers::new(Signer::new(storage), storage.raw(Token::crd_name()));
        let ctx = Context::new(User::new("alice"));
        let lifetimes = Lifetimes {
            default: 3600,
            max: 3600,
        };
        let mut token = Token::new("a", Default::default())
            .settled(&ctx, None, lifetimes)
            .unwrap();
        let value = bearers.signer.sign(&token, ctx.user()).await.unwrap();
        token.metadata.uid = Some(uid_for(&value));
        (
            bearers,
            storage.store().create(&ctx, token).await.unwrap(),
            value,
        )
    }

    #[tokio::test]
    async fn the_key_and_a_stored_token_do_not_make_a_value() {
        let (bearers, stored, real) = issue(&Storage::memory()).await;
        let forged = bearers
            .signer
            .sign(&stored, &User::new("alice").with_group("system:masters"))
            .await
            .unwrap();
        for (value, works) in [(real, true), (forged, false)] {
            let headers = [(
                http::header::AUTHORIZATION,
                format!("Bearer {value}").parse().unwrap(),
            )]
            .into_iter()
            .collect();
            assert_eq!(
                bearers
                    .authenticate(&Credentials { headers: &headers })
                    .await
                    .is_ok(),
                works
            );
        }
    }

    #[tokio::test]
    async fn a_token_is_decoded_again_only_once_it_has_changed() {
        let storage = Storage::memory();
        let (bearers, mut stored, value) = issue(&storage).await;
        let first = bearers.accept(&value).await.unwrap();
        assert!(Arc::ptr_eq(&first, &bearers.accept(&value).await.unwrap()));
        stored.labels_mut().insert("changed".into(), "yes".into());
        storage
            .store()
            .update(&Context::new(User::default()), stored)
            .await
            .unwrap();
        assert_eq!(
            bearers.accept(&value).await.unwrap().token.label("changed"),
            Some("yes")
        );
    }
}
