//! One webhook: whether to call it, what to send, and what its answer means.

mod response;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::response::{Response, Review};
use super::{
    expression::{FailurePolicy, Inputs, Named},
    matcher::Matcher,
    request::{Request, Versioned},
};
use crate::{
    base::error::{Error, Result, chain},
    cluster::webhook::{
        Client, ClientConfig, Failure,
        metrics::{self, Outcome},
    },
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
    client: Result<(Client, &'static str), String>,
}

/// A request that a webhook is to be called with.
pub(super) struct Invocation<'a> {
    pub version: &'a str,
    pub versioned: Versioned<'a>,
}

impl Webhook {
    pub(super) fn new(spec: Spec, mutating: bool, cluster: &kube::Client) -> Self {
        let api_version =
            spec.admission_review_versions
                .iter()
                .find_map(|version| match &**version {
                    "v1" => Some(V1),
                    "v1beta1" => Some(V1BETA1),
                    _ => None,
                });
        let client = Client::new(
            &spec.client_config,
            spec.timeout_seconds.unwrap_or(10),
            Some(cluster),
        );
        let client = match (client, api_version) {
            (Ok(client), Some(api_version)) => Ok((client, api_version)),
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
            client,
        }
    }

    /// `None` if the webhook is not for this request.
    pub(super) async fn invocation<'a>(
        &self,
        request: Request<'a>,
    ) -> Result<Option<Invocation<'a>>> {
        let Some(version) = self.matcher.select(request).await? else {
            return Ok(None);
        };
        let versioned = request.in_version(version).await?;
        match Inputs::of(&versioned)
            .satisfy(&self.conditions, request)
            .await
        {
            Ok(true) => Ok(Some(Invocation { version, versioned })),
            Ok(false) => Ok(None),
            Err(why) if self.failure_policy == FailurePolicy::Fail => {
                Err(Error::forbidden(why).about(request.subject(request.review.name)))
            }
            Err(_) => {
                tracing::warn!(
                    webhook = self.name,
                    "skipping a webhook whose match conditions failed to evaluate"
                );
                Ok(None)
            }
        }
    }

    /// Gives the operations of the webhook's JSON patch, if it allows the request.
    pub(super) async fn call(
        &self,
        request: Request<'_>,
        versioned: &Versioned<'_>,
    ) -> Result<Vec<Value>> {
        let name = &self.name;
        if request.review.ctx.is_dry_run() && !self.supports_dry_run {
            return Err(Error::bad_request(format!(
                "admission webhook {name:?} does not support dry run"
            )));
        }
        let (outcome, result) = match self.verdict(request, versioned).await {
            Ok(Ok(operations)) => (Outcome::Allowed, Ok(operations)),
            Ok(Err(denial)) => (Outcome::Denied(denial.code()), Err(denial)),
            Err(Failure { message, code }) if self.failure_policy == FailurePolicy::Ignore => {
                tracing::warn!(
                    webhook = name,
                    "failed calling webhook, failing open: {message}"
                );
                (Outcome::FailedOpen(code), Ok(Vec::new()))
            }
            Err(Failure { message, code }) => {
                let error =
                    Error::internal_shown(format!("failed calling webhook {name:?}: {message}"));
                (Outcome::FailedClosed(code), Err(error))
            }
        };
        metrics::count_admission(
            name,
            self.mutating,
            request.review.operation.as_str(),
            outcome,
        );
        result
    }

    /// The webhook's patch or its denial, unless the call fails.
    async fn verdict(
        &self,
        request: Request<'_>,
        versioned: &Versioned<'_>,
    ) -> Result<Result<Vec<Value>>, Failure> {
        let mut response = self.exchange(versioned).await?;
        for warning in response.warnings() {
            request.review.ctx.warn(warning);
        }
        for (key, value) in response.audit_annotations() {
            tracing::debug!(webhook = self.name, key, value, "admission audit");
            request
                .review
                .ctx
                .audit
                .iter()
                .for_each(|notes| notes.annotate(format!("{}/{key}", self.name), value));
        }
        match response.denial(&self.name) {
            Some(denial) => Ok(Err(denial)),
            None if self.mutating => response.operations().map(Ok).map_err(invalid),
            None => Ok(Ok(Vec::new())),
        }
    }

    async fn exchange(&self, versioned: &Versioned<'_>) -> Result<Response, Failure> {
        let (client, api_version) = self.client.as_ref().map_err(String::clone)?;
        let uid = uuid::Uuid::new_v4().to_string();
        let request = Sent {
            uid: &uid,
            rest: &versioned.request,
            object: &versioned.object,
            old_object: &versioned.old,
        };
        let review = Outgoing {
            kind: KIND,
            api_version,
            request,
        };
        let body = serde_json::to_vec(&review).map_err(|error| error.to_string())?;
        let answer = client.post(body).await.and_then(|answer| {
            serde_path_to_error::deserialize(answer)
                .map_err(|error| format!("{:.512}", error.to_string()).into())
        });
        let review: Review = answer.map_err(|failure| Failure {
            message: format!("failed to call webhook: {}", failure.message),
            ..failure
        })?;
        let response = review.verify(api_version, &uid, self.mutating);
        response.map_err(|why| invalid(format!("received invalid webhook response: {why:.1024}")))
    }
}

/// The webhook answered, but against the rules.
fn invalid(message: String) -> Failure {
    Failure { message, code: 503 }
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
