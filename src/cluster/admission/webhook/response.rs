//! The AdmissionReview that a webhook answers with.

use std::collections::BTreeMap;

use base64::{
    Engine, alphabet,
    engine::{GeneralPurpose, general_purpose::PAD},
};
use kube::core::Status;
use serde::Deserialize;
use serde_json::Value;

use super::{KIND, V1, V1BETA1};
use crate::{base::error::Error, semantics::codec};

/// Go does not mind what the unused bits of the last character hold.
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    PAD.with_decode_allow_trailing_bits(true),
);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Review {
    kind: Option<String>,
    api_version: Option<String>,
    response: Option<Response>,
}

/// Any field may be null. A denial that could not be read would be a failure, which may be ignored.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Response {
    uid: Option<String>,
    allowed: Option<bool>,
    status: Option<Refusal>,
    #[serde(default)]
    patch: GoBytes,
    patch_type: Option<String>,
    warnings: Option<Vec<Option<String>>>,
    audit_annotations: Option<BTreeMap<String, Option<String>>>,
}

#[derive(Default, Deserialize)]
struct Refusal {
    code: Option<i32>,
    message: Option<String>,
    reason: Option<String>,
    #[serde(default)]
    details: Value,
}

/// What Go reads as a `[]byte`: base64, which may be broken into lines, or the array of numbers that kube-rs sends.
#[derive(Default, Deserialize)]
#[serde(try_from = "Value")]
struct GoBytes(Vec<u8>);

impl TryFrom<Value> for GoBytes {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let bytes = match value {
            Value::String(text) => BASE64
                .decode(text.replace(['\r', '\n'], ""))
                .map_err(|error| format!("illegal base64 data: {error}")),
            other => Option::deserialize(other)
                .map(Option::unwrap_or_default)
                .map_err(|error| error.to_string()),
        };
        bytes.map(Self)
    }
}

impl Review {
    /// The checks of `VerifyAdmissionResponse`, for a request that was sent in `api_version` with `uid`.
    pub(super) fn verify(
        self,
        api_version: &str,
        uid: &str,
        mutating: bool,
    ) -> Result<Response, String> {
        let response = self.response.ok_or("webhook response was absent")?;
        // Kubernetes never checked these, and old webhooks rely on that.
        if api_version == V1BETA1 {
            return Ok(Response {
                patch_type: None,
                ..response
            });
        }
        let echoed = response.uid.as_deref().unwrap_or_default();
        if echoed != uid {
            return Err(format!("expected response.uid={uid:?}, got {echoed:?}"));
        }
        let version = self.api_version.unwrap_or_else(|| "/".into());
        let kind = self.kind.unwrap_or_default();
        if version != V1 || kind != KIND {
            return Err(format!(
                "expected webhook response of {V1}, Kind={KIND}, got {version}, Kind={kind}"
            ));
        }
        let has_patch = !response.patch.0.is_empty();
        match (mutating, has_patch, response.patch_type.as_deref()) {
            (true, true, None) => {
                Err("webhook returned response.patch but not response.patchType".into())
            }
            (true, true, Some("")) => {
                Err(r#"webhook returned invalid response.patchType of """#.into())
            }
            (true, false, Some(_)) => {
                Err("webhook returned response.patchType but not response.patch".into())
            }
            (false, true, _) => Err("validating webhook may not return response.patch".into()),
            (false, _, Some(_)) => {
                Err("validating webhook may not return response.patchType".into())
            }
            _ => Ok(response),
        }
    }
}

impl Response {
    pub(super) fn warnings(&self) -> impl Iterator<Item = &String> {
        self.warnings
            .iter()
            .flatten()
            .flatten()
            .filter(|warning| !warning.is_empty())
    }

    pub(super) fn audit_annotations(&self) -> impl Iterator<Item = (&str, &str)> {
        let annotations = self.audit_annotations.iter().flatten();
        annotations.map(|(key, value)| (&**key, value.as_deref().unwrap_or_default()))
    }

    /// What to answer the client with, unless the webhook allows the request.
    pub(super) fn denial(&mut self, webhook: &str) -> Option<Error> {
        if self.allowed == Some(true) {
            return None;
        }
        let Refusal {
            code,
            message,
            reason,
            details,
        } = self.status.take().unwrap_or_default();
        let explanation = [&message, &reason]
            .into_iter()
            .flatten()
            .find(|text| !text.is_empty());
        let explanation =
            explanation.map_or(" without explanation".into(), |text| format!(": {text}"));
        Some(Error::from_status(Status {
            code: code.unwrap_or_default().clamp(400, 600) as u16,
            message: format!("admission webhook {webhook:?} denied the request{explanation}"),
            reason: reason.unwrap_or_default(),
            details: Deserialize::deserialize(details).unwrap_or_default(),
            ..Status::default()
        }))
    }

    /// The operations of its JSON patch.
    pub(super) fn operations(self) -> Result<Vec<Value>, String> {
        if self.patch.0.is_empty() {
            return Ok(Vec::new());
        }
        let operations = codec::json::parse(&self.patch.0).and_then(|parsed| match parsed.value {
            Value::Null => Ok(Vec::new()),
            Value::Array(operations) if operations.iter().all(Value::is_object) => Ok(operations),
            _ => Err("a JSON patch must be a list of objects".into()),
        });
        let operations = operations
            .map_err(|why| format!("received undecodable patch in webhook response: {why}"))?;
        match self.patch_type {
            Some(other) if other != "JSONPatch" && !operations.is_empty() => {
                Err(format!("unsupported patch type \"{other:.64}\""))
            }
            _ => Ok(operations),
        }
    }
}
