use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::base::error::{Error, Result};

/// Where the next page of a resumable list begins. It holds nothing local, so any replica can use it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ContinueToken {
    /// The snapshot that every page shows, or [`Self::LATEST`].
    #[serde(rename = "rv")]
    pub revision: u64,
    /// The last key sent: `namespace/name`, or `name` at cluster scope.
    pub after: String,
    /// How many objects follow it, if that is known.
    #[serde(rename = "left", default, skip_serializing_if = "Option::is_none")]
    pub remaining: Option<u64>,
}

impl ContinueToken {
    /// In place of a snapshot that has expired: the list goes on in the newest.
    pub(crate) const LATEST: u64 = 0;

    pub(crate) fn encode(&self) -> String {
        to_token(self)
    }

    pub(crate) fn decode(token: &str) -> Result<Self> {
        from_token::<Self>(token)
            .filter(|token| !token.after.is_empty())
            .ok_or_else(|| Error::bad_request("invalid continue token: continue key is not valid"))
    }
}

/// Any kind of continue token is JSON, made fit for a URL.
pub(crate) fn to_token(place: &impl Serialize) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(serde_json::json!(place).to_string())
}

pub(crate) fn from_token<T: DeserializeOwned>(token: &str) -> Option<T> {
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(token).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_round_trip_and_damage_is_a_bad_request() {
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..2_000 {
            let after = (0..random.usize(1..20)).map(|_| random.char(..)).collect();
            let token = ContinueToken {
                revision: random.u64(1..),
                after,
                remaining: random.bool().then(|| random.u64(..)),
            };
            let text = token.encode();
            assert_eq!(ContinueToken::decode(&text).unwrap(), token);
            assert_eq!(
                ContinueToken::decode(&text[..random.usize(..text.len())])
                    .unwrap_err()
                    .code(),
                400
            );
        }
    }
}
