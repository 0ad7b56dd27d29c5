//! A Token's value: a JWT that says who made which Token.

use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use base64::{Engine, prelude::BASE64_STANDARD};
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;
use uuid::Uuid;

use super::token::{BEARER_EXTRA, Token};
use crate::{Authenticator, Collection, Context, Credentials, Error, Result, Storage, Store, Stored, User};

/// The key's name in the storage, and its id in a JWT, which tells our tokens from the cluster's.
const KEY_ID: &str = "kube-delegate-tokens-1";

/// Kept beside the Tokens, so that every replica has it. It is never served.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "internal.delegate.example.com", version = "v1", kind = "SigningKey")]
struct SigningKeySpec {
    secret: String,
}

#[derive(Deserialize, Serialize)]
struct Claims {
    /// Random, and kept nowhere else.
    jti: String,
    exp: i64,
    token: String,
    maker: User,
}

#[derive(Clone)]
pub(super) struct Signer {
    keys: Collection<SigningKey>,
    loaded: Arc<OnceCell<(EncodingKey, DecodingKey)>>,
}

impl Signer {
    pub(super) fn new(storage: &Storage) -> Self {
        // jsonwebtoken panics if the program links two providers and chose neither. One that it chose stays.
        let _ = jsonwebtoken::crypto::aws_lc::DEFAULT_PROVIDER.install_default();
        Self { keys: storage.collection(), loaded: Arc::default() }
    }

    pub(super) async fn sign(&self, token: &Token, maker: &User) -> Result<String> {
        let exp = token.status.as_ref().map_or(0, |status| status.expires_at.0.as_second());
        let claims = Claims { jti: Uuid::new_v4().to_string(), exp, token: token.name_any(), maker: maker.clone() };
        let header = Header { kid: Some(KEY_ID.into()), ..Header::new(Algorithm::HS256) };
        jsonwebtoken::encode(&header, &claims, &self.key().await?.0).map_err(Error::internal)
    }

    async fn verify(&self, value: &str) -> Result<Claims> {
        let decoded = jsonwebtoken::decode(value, &self.key().await?.1, &Validation::new(Algorithm::HS256));
        decoded.map(|data| data.claims).map_err(|_| Error::unauthorized())
    }

    /// Every replica offers a key, and all use the one that was stored first.
    async fn key(&self) -> Result<&(EncodingKey, DecodingKey)> {
        let load = async || {
            let mut secret = [0; 32];
            aws_lc_rs::rand::fill(&mut secret).map_err(|_| Error::internal("the system gives no random numbers"))?;
            let offered = SigningKey::new(KEY_ID, SigningKeySpec { secret: BASE64_STANDARD.encode(secret) });
            let key = match self.keys.create(&offered).await {
                Err(error) if error.is_already_exists() => self.keys.get(KEY_ID).await?,
                created => created?,
            };
            let secret =
                BASE64_STANDARD.decode(key.spec.secret).map_err(|_| Error::internal("the signing key is damaged"))?;
            EncodingKey::from_secret(&secret)
                .and_then(|key| Ok((key, DecodingKey::from_secret(&secret)?)))
                .map_err(Error::internal)
        };
        self.loaded.get_or_try_init(load).await
    }
}

/// A Token's uid is a hash of its value. No other value fits it: not one of an earlier Token with that
/// name, nor one signed by someone who has read the key in a backup.
pub(super) fn uid_for(value: &str) -> String {
    let mut bytes = [0; 16];
    bytes.copy_from_slice(&digest(&SHA256, value.as_bytes()).as_ref()[..16]);
    uuid::Builder::from_random_bytes(bytes).into_uuid().to_string()
}

/// Recognizes those who come with a Token's value. The Token is read every time, so that it ends at once.
pub(super) struct Bearers {
    pub signer: Signer,
    pub tokens: Stored<Token>,
}

impl Authenticator for Bearers {
    async fn authenticate(&self, credentials: &Credentials<'_>) -> Result<Option<User>> {
        let is_ours =
            |value: &&str| jsonwebtoken::decode_header(value).is_ok_and(|header| header.kid.as_deref() == Some(KEY_ID));
        let Some(value) = credentials.bearer_token().filter(is_ours) else { return Ok(None) };
        let Claims { token: name, mut maker, .. } = Box::pin(self.signer.verify(value)).await?;
        let found = self.tokens.get(&Context::new(User::default()), &name).await;
        let token = found.map_err(|error| if error.is_not_found() { Error::unauthorized() } else { error })?;
        if token.uid() != Some(uid_for(value)) || !token.works() {
            return Err(Error::unauthorized());
        }
        maker.extra.insert(BEARER_EXTRA.into(), vec![name]);
        Ok(Some(maker))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tokens::{Tokens, store::TokenStore};

    #[tokio::test]
    async fn the_key_and_a_stored_token_do_not_make_a_value() {
        let storage = Storage::memory();
        let tokens = Tokens::new(&storage, None, None).unwrap();
        let (ctx, bearers) = (Context::new(User::new("alice")), tokens.authenticator());
        let store = TokenStore { tokens: storage.store(), signer: tokens.signer.clone() };
        let token = Token::new("a", Default::default()).settled(&ctx, None, tokens.lifetimes).unwrap();
        let real = store.create(&ctx, token).await.unwrap().status.unwrap().value.unwrap();
        let stored = store.get(&ctx, "a").await.unwrap();
        let forged = tokens.signer.sign(&stored, &User::new("alice").with_group("system:masters")).await.unwrap();
        for (value, works) in [(real, true), (forged, false)] {
            let headers =
                [(http::header::AUTHORIZATION, format!("Bearer {value}").parse().unwrap())].into_iter().collect();
            assert_eq!(bearers.authenticate(&Credentials { headers: &headers }).await.is_ok(), works);
        }
    }
}
