//! A Token's value: a JWT that says who made which Token.

use aws_lc_rs::digest::{SHA256, digest};
use base64::{Engine, prelude::BASE64_STANDARD};
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::token::Token;
use crate::{Collection, Error, Result, Storage, User};

/// The key's name in the storage, and its id in a JWT, which tells our tokens from the cluster's.
const KEY_ID: &str = "kube-delegate-tokens-1";

/// Kept beside the Tokens, so that every replica has it. It is never served.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "internal.delegate.example.com",
    version = "v1",
    kind = "SigningKey"
)]
struct SigningKeySpec {
    secret: String,
}

#[derive(Deserialize, Serialize)]
pub(super) struct Claims {
    /// Random, and kept nowhere else.
    jti: String,
    exp: i64,
    pub token: String,
    pub maker: User,
}

/// It reads the key for each use, since a restore of the database may take the key away.
#[derive(Clone)]
pub(super) struct Signer {
    keys: Collection<SigningKey>,
}

impl Signer {
    pub(super) fn new(storage: &Storage) -> Self {
        // jsonwebtoken panics if the program links two providers and chose neither. One that it chose stays.
        let _ = jsonwebtoken::crypto::aws_lc::DEFAULT_PROVIDER.install_default();
        Self {
            keys: storage.collection(),
        }
    }

    pub(super) async fn sign(&self, token: &Token, maker: &User) -> Result<String> {
        let exp = token
            .status
            .as_ref()
            .map_or(0, |status| status.expires_at.0.as_second());
        let claims = Claims {
            jti: Uuid::new_v4().to_string(),
            exp,
            token: token.name_any(),
            maker: maker.clone(),
        };
        let header = Header {
            kid: Some(KEY_ID.into()),
            ..Header::new(Algorithm::HS256)
        };
        let key = EncodingKey::from_secret(&self.secret().await?).map_err(Error::internal)?;
        jsonwebtoken::encode(&header, &claims, &key).map_err(Error::internal)
    }

    pub(super) async fn verify(&self, value: &str) -> Result<Claims> {
        let key = DecodingKey::from_secret(&self.secret().await?).map_err(Error::internal)?;
        let decoded = jsonwebtoken::decode(value, &key, &Validation::new(Algorithm::HS256));
        decoded
            .map(|data| data.claims)
            .map_err(|_| Error::unauthorized())
    }

    async fn secret(&self) -> Result<Vec<u8>> {
        let key = match self.keys.get(KEY_ID).await {
            Err(error) if error.is_not_found() => self.make_key().await?,
            found => found?,
        };
        BASE64_STANDARD
            .decode(key.spec.secret)
            .map_err(|_| Error::internal("the signing key is damaged"))
    }

    /// If several replicas make one at once, all use the one that was stored first.
    async fn make_key(&self) -> Result<SigningKey> {
        let mut secret = [0; 32];
        aws_lc_rs::rand::fill(&mut secret)
            .map_err(|_| Error::internal("the system gives no random numbers"))?;
        let offered = SigningKey::new(
            KEY_ID,
            SigningKeySpec {
                secret: BASE64_STANDARD.encode(secret),
            },
        );
        match self.keys.create(&offered).await {
            Err(error) if error.is_already_exists() => self.keys.get(KEY_ID).await,
            created => created,
        }
    }
}

/// A Token's uid is a hash of its value. No other value fits it: not one of an earlier Token with that
/// name, nor one signed by someone who has read the key in a backup.
pub(super) fn uid_for(value: &str) -> String {
    let mut bytes = [0; 16];
    bytes.copy_from_slice(&digest(&SHA256, value.as_bytes()).as_ref()[..16]);
    uuid::Builder::from_random_bytes(bytes)
        .into_uuid()
        .to_string()
}

/// Whether the value claims to be a Token's. It may be forged.
pub(super) fn is_ours(value: &str) -> bool {
    jsonwebtoken::decode_header(value).is_ok_and(|header| header.kid.as_deref() == Some(KEY_ID))
}
