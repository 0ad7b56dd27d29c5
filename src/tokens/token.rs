use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Context, Error, Result};

/// In the `extra` of a caller who came with a Token. Its value is the Token's name.
pub(super) const BEARER_EXTRA: &str = "delegate.example.com/token";

/// For the metadata, and again for its managedFields. The schema bounds the rest.
const MAX_METADATA_BYTES: usize = 16 * 1024;

/// What the Token is for, and how long it lasts.
#[derive(CustomResource, Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "delegate.example.com",
    version = "v1",
    kind = "Token",
    status = "TokenStatus"
)]
#[kube(doc = "A Token is a credential for this server that authenticates as the user who made it.")]
#[kube(printcolumn = r#"{"name": "User", "type": "string", "jsonPath": ".status.user"}"#)]
#[kube(
    printcolumn = r#"{"name": "Description", "type": "string", "jsonPath": ".spec.description"}"#
)]
#[kube(printcolumn = r#"{"name": "Enabled", "type": "boolean", "jsonPath": ".spec.enabled"}"#)]
#[kube(printcolumn = r#"{"name": "Expired", "type": "boolean", "jsonPath": ".status.expired"}"#)]
#[kube(
    printcolumn = r#"{"name": "Expires At", "type": "string", "jsonPath": ".status.expiresAt"}"#
)]
#[kube(
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub(crate) struct TokenSpec {
    /// A note for its owner.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    description: Option<String>,
    /// How long it lasts from its creation. The server has a default and a maximum. It can only shrink.
    #[serde(skip_serializing_if = "Option::is_none")]
    ttl_seconds: Option<i64>,
    /// Whether it is accepted. The default is true.
    #[serde(skip_serializing_if = "Option::is_none")]
    enabled: Option<bool>,
}

/// Set by the server.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct TokenStatus {
    /// Who made it.
    pub user: String,
    /// When it stops working.
    pub expires_at: Time,
    /// Whether that time has passed.
    pub expired: bool,
    /// The bearer token. It is in the reply to the create, and nowhere else.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
}

/// In seconds.
#[derive(Clone, Copy)]
pub(super) struct Lifetimes {
    pub default: i64,
    pub max: i64,
}

impl Token {
    /// Checks a write, and replaces whatever status it came with.
    pub(super) fn settled(
        mut self,
        ctx: &Context,
        old: Option<Self>,
        lifetimes: Lifetimes,
    ) -> Result<Self> {
        // Otherwise a stolen Token could outlive its own revocation.
        if ctx.user().extra.contains_key(BEARER_EXTRA) {
            return Err(Error::forbidden("a Token cannot create or change Tokens"));
        }
        // One that is larger already can still be disabled, and lose its finalizers.
        let allowed = old
            .as_ref()
            .map_or(0, Self::metadata_bytes)
            .max(MAX_METADATA_BYTES);
        if self.metadata_bytes() > allowed {
            return Err(Error::invalid(
                "metadata",
                format!("a Token's may take {MAX_METADATA_BYTES} bytes of JSON"),
            ));
        }
        let earlier = old.as_ref().and_then(|old| old.spec.ttl_seconds);
        let (ttl, max) = (
            self.spec
                .ttl_seconds
                .or(earlier)
                .unwrap_or(lifetimes.default),
            earlier.unwrap_or(lifetimes.max),
        );
        if !(1..=max).contains(&ttl) {
            let why = if earlier.is_some() {
                ", since a lifetime can only shrink"
            } else {
                ""
            };
            return Err(Error::invalid(
                "spec.ttlSeconds",
                format!("{ttl}: must be between 1 and {max}{why}"),
            ));
        }
        self.spec.ttl_seconds = Some(ttl);
        self.spec.enabled.get_or_insert(true);
        let created = self
            .metadata
            .creation_timestamp
            .as_ref()
            .map_or_else(Timestamp::now, |time| time.0);
        self.status = Some(TokenStatus {
            user: old.as_ref().map_or(&*ctx.user().name, Self::owner).into(),
            expires_at: Time(
                created
                    .checked_add(SignedDuration::from_secs(ttl))
                    .map_err(Error::internal)?,
            ),
            expired: false,
            value: None,
        });
        Ok(self.refreshed())
    }

    fn metadata_bytes(&self) -> usize {
        json_bytes(&ObjectMeta {
            managed_fields: None,
            ..self.metadata.clone()
        })
    }

    /// kube-apiserver too drops managedFields rather than refuse an object that they make too large.
    pub(super) fn with_bounded_managed_fields(mut self) -> Self {
        self.metadata
            .managed_fields
            .take_if(|entries| json_bytes(entries) > MAX_METADATA_BYTES);
        self
    }

    /// Expiry is computed on reading too, since the write that marks it comes a moment late.
    pub(super) fn refreshed(mut self) -> Self {
        if let Some(status) = &mut self.status {
            status.expired = status.expires_at.0 <= Timestamp::now();
        }
        self
    }

    pub(super) fn owner(&self) -> &str {
        self.status.as_ref().map_or("", |status| &status.user)
    }

    /// A finalizer can keep a deleted Token on show, but not at work.
    pub(super) fn works_until(&self) -> Option<Timestamp> {
        let is_in_force =
            self.spec.enabled == Some(true) && self.metadata.deletion_timestamp.is_none();
        self.status
            .as_ref()
            .filter(|_| is_in_force)
            .map(|status| status.expires_at.0)
    }
}

fn json_bytes(value: &impl Serialize) -> usize {
    serde_json::to_vec(value).map_or(usize::MAX, |json| json.len())
}
