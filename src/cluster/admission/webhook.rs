//! One webhook: whether to call it, what to send, and what its answer means.

use base64::{Engine, prelude::BASE64_STANDARD};
use kube::core::Status;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    expression::{FailurePolicy, Inputs, Named},
    matcher::Matcher,
    request::{Request, Versioned},
    transport::{ClientConfig, Transport},
};
use crate::{
    base::error::{Error, Result, chain},
    semantics::codec,
};

const KIND: &str = "AdmissionReview";
const V1: &str = "admission.k8s.io/v1";
const V1BETA1: &str = "admission.k8s.io/v1beta1";

/// An entry of a configuration's `webhooks`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    #[serde(flatten)]
    pub matcher: Matcher,
    name: String,
    client_config: ClientConfig,
    match_conditions: Vec<Named>,
    failure_policy: FailurePolicy,
    side_effects: String,
    timeout_seconds: Option<u64>,
    admission_review_versions: Vec<String>,
    reinvocation_policy: String,
}

pub(super) struct Webhook {
    pub name: String,
    pub matcher: Matcher,
    pub reinvocable: bool,
    mutating: bool,
    conditions: Vec<Named>,
    failure_policy: FailurePolicy,
    supports_dry_run: bool,
    /// With the apiVersion of the AdmissionReview that it takes. An error is a failure of each call.
    transport: Result<(Transport, &'static str), String>,
}

/// A request that a webhook is to be called with.
pub(super) struct Invocation<'a> {
    pub version: &'a str,
    pub versioned: Versioned<'a>,
}

impl Webhook {
    pub(super) fn new(spec: Spec, mutating: bool, cluster: &kube::Client) -> Self {
        let api_version = spec.admission_review_versions.iter().find_map(|version| match &**version {
            "v1" => Some(V1),
            "v1beta1" => Some(V1BETA1),
            _ => None,
        });
        let transport =
            match (Transport::new(&spec.client_config, spec.timeout_seconds.unwrap_or(10), cluster), api_version) {
                (Ok(transport), Some(api_version)) => Ok((transport, api_version)),
                (Err(error), _) => Err(format!("could not get REST client: {}", chain(&*error))),
                (_, None) => Err("could not create admission objects: webhook does not accept known AdmissionReview \
                              versions (v1, v1beta1)"
                    .into()),
            };
        Self {
            name: spec.name,
            matcher: spec.matcher,
            reinvocable: spec.reinvocation_policy == "IfNeeded",
            mutating,
            conditions: spec.match_conditions,
            failure_policy: spec.failure_policy,
            supports_dry_run: matches!(&*spec.side_effects, "None" | "NoneOnDryRun"),
            transport,
        }
    }

    /// `None` if the webhook is not for this request.
    pub(super) async fn invocation<'a>(&self, request: Request<'a>) -> Result<Option<Invocation<'a>>> {
        let Some(version) = self.matcher.select(request).await? else { return Ok(None) };
        let versioned = request.in_version(version)?;
        match Inputs::of(&versioned).satisfy(&self.conditions, request).await {
            Ok(true) => Ok(Some(Invocation { version, versioned })),
            Ok(false) => Ok(None),
            Err(why) if self.failure_policy == FailurePolicy::Fail => {
                Err(Error::forbidden(why).about(request.subject(request.review.name)))
            }
            Err(_) => {
                tracing::warn!(webhook = self.name, "skipping a webhook whose match conditions failed to evaluate");
                Ok(None)
            }
        }
    }

    /// Gives the operations of the webhook's JSON patch, if it allows the request.
    pub(super) async fn call(&self, request: Request<'_>, versioned: &Versioned<'_>) -> Result<Vec<Value>> {
        let (ctx, name) = (request.review.ctx, &self.name);
        if ctx.is_dry_run() && !self.supports_dry_run {
            return Err(Error::bad_request(format!("admission webhook {name:?} does not support dry run")));
        }
        let patch = match self.exchange(versioned).await {
            Ok(mut response) => {
                response.warnings.take().into_iter().flatten().for_each(|warning| ctx.warn(warning));
                if response.allowed != Some(true) {
                    return Err(denial(name, &response.status));
                }
                if self.mutating { response.operations() } else { Ok(Vec::new()) }
            }
            Err(why) => Err(why),
        };
        patch.or_else(|why| match self.failure_policy {
            FailurePolicy::Fail => Err(Error::internal_shown(format!("failed calling webhook {name:?}: {why}"))),
            FailurePolicy::Ignore => {
                tracing::warn!(webhook = name, "failed calling webhook, failing open: {why}");
                Ok(Vec::new())
            }
        })
    }

    async fn exchange(&self, versioned: &Versioned<'_>) -> Result<Response, String> {
        let (transport, api_version) = self.transport.as_ref().map_err(String::clone)?;
        let uid = uuid::Uuid::new_v4().to_string();
        let request =
            Sent { uid: &uid, rest: &versioned.request, object: &versioned.object, old_object: &versioned.old };
        let review = Outgoing { kind: KIND, api_version, request };
        let body = serde_json::to_vec(&review).map_err(|error| error.to_string())?;
        let answer = transport.post(body).await.map_err(|why| format!("failed to call webhook: {why}"))?;
        let review: Incoming = serde_json::from_slice(&answer)
            .map_err(|error| format!("failed to call webhook: {:.512}", error.to_string()))?;
        review
            .verify(api_version, &uid, self.mutating)
            .map_err(|why| format!("received invalid webhook response: {why:.1024}"))
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Outgoing<'a> {
    kind: &'a str,
    api_version: &'a str,
    request: Sent<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Sent<'a> {
    uid: &'a str,
    #[serde(flatten)]
    rest: &'a Value,
    object: &'a Value,
    old_object: &'a Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Incoming {
    kind: Option<String>,
    api_version: Option<String>,
    response: Option<Response>,
}

/// Any field may be null. A denial that could not be read would be a failure, which may be ignored.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Response {
    uid: Option<String>,
    allowed: Option<bool>,
    #[serde(default)]
    status: Value,
    patch: Option<String>,
    patch_type: Option<String>,
    warnings: Option<Vec<String>>,
}

impl Incoming {
    fn verify(self, api_version: &str, uid: &str, mutating: bool) -> Result<Response, String> {
        let mut response = self.response.ok_or("webhook response was absent")?;
        response.patch.take_if(|patch| patch.is_empty());
        // Kubernetes never checked these, and old webhooks rely on that.
        if api_version == V1BETA1 {
            return Ok(Response { patch_type: None, ..response });
        }
        let echoed = response.uid.as_deref().unwrap_or_default();
        if echoed != uid {
            return Err(format!("expected response.uid={uid:?}, got {echoed:?}"));
        }
        let (version, kind) = (self.api_version.unwrap_or_else(|| "/".into()), self.kind.unwrap_or_default());
        if version != V1 || kind != KIND {
            return Err(format!("expected webhook response of {V1}, Kind={KIND}, got {version}, Kind={kind}"));
        }
        match (mutating, &response.patch, &response.patch_type) {
            (true, Some(_), None) => Err("webhook returned response.patch but not response.patchType".into()),
            (true, None, Some(_)) => Err("webhook returned response.patchType but not response.patch".into()),
            (false, Some(_), _) => Err("validating webhook may not return response.patch".into()),
            (false, _, Some(_)) => Err("validating webhook may not return response.patchType".into()),
            _ => Ok(response),
        }
    }
}

impl Response {
    fn operations(self) -> Result<Vec<Value>, String> {
        let Some(patch) = self.patch else { return Ok(Vec::new()) };
        if let Some(other) = self.patch_type.filter(|patch_type| patch_type != "JSONPatch") {
            return Err(format!("unsupported patch type \"{other:.64}\""));
        }
        let decoded = BASE64_STANDARD.decode(patch).map_err(|error| error.to_string());
        let operations = decoded.and_then(|json| codec::json::parse(&json)).and_then(|parsed| match parsed.value {
            Value::Null => Ok(Vec::new()),
            Value::Array(operations) if operations.iter().all(Value::is_object) => Ok(operations),
            _ => Err("a JSON patch must be a list of objects".into()),
        });
        operations.map_err(|why| format!("received undecodable patch in webhook response: {why}"))
    }
}

fn denial(webhook: &str, status: &Value) -> Error {
    let [message, reason] = ["message", "reason"].map(|key| status[key].as_str().unwrap_or_default());
    let explanation = [message, reason].into_iter().find(|text| !text.is_empty());
    let explanation = explanation.map_or(" without explanation".into(), |text| format!(": {text}"));
    Error::from_status(Status {
        code: status["code"].as_i64().unwrap_or_default().clamp(400, 600) as u16,
        message: format!("admission webhook {webhook:?} denied the request{explanation}"),
        reason: reason.into(),
        details: Deserialize::deserialize(&status["details"]).unwrap_or_default(),
        ..Status::default()
    })
}
