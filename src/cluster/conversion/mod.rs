//! Conversion webhooks:
//! <https://github.com/kubernetes/kubernetes/blob/master/staging/src/k8s.io/apiextensions-apiserver/pkg/apiserver/conversion/webhook_converter.go>.

mod batch;
mod checks;

use std::sync::Arc;

use futures::FutureExt;
use serde::{Deserialize, Serialize};
use serde_json::{
    Value,
    value::{RawValue, to_raw_value},
};

use super::webhook::{
    Client, ClientConfig, Failure,
    metrics::{self, ConversionFailure},
};
use crate::{
    api::definition::ConversionWebhook,
    base::error::{BoxError, Error, Result, chain},
    rest::Endpoint,
};

const KIND: &str = "ConversionReview";
/// kube-apiserver's limit for a webhook that names none.
const TIMEOUT_SECONDS: u64 = 30;

/// Has the endpoint call its definition's conversion webhook, if there is one. Until then its conversions fail.
///
/// Without a `cluster`, only DNS can find a Service.
pub(crate) fn use_conversion_webhook(endpoint: &mut Endpoint, cluster: Option<&kube::Client>) {
    let Some(spec) = &endpoint.definition.conversion_webhook else {
        return;
    };
    let webhook = Arc::new(Webhook {
        client: connect(spec, cluster).map_err(|error| chain(&*error)),
        review_api_version: format!("apiextensions.k8s.io/{}", spec.review_version),
        advice: advice(spec, cluster.is_some()),
    });
    if let Err(why) = &webhook.client {
        let resource = endpoint.definition.name();
        tracing::warn!(
            resource,
            "cannot call the conversion webhook, so only the storage version will work: {why}"
        );
    }
    endpoint.converter = Some(Arc::new(move |objects: Vec<Value>, api_version: &str| {
        webhook
            .clone()
            .convert_all(objects, api_version.to_owned())
            .boxed()
    }));
}

fn connect(spec: &ConversionWebhook, cluster: Option<&kube::Client>) -> Result<Client, BoxError> {
    Client::new(
        &ClientConfig::deserialize(&spec.client_config)?,
        TIMEOUT_SECONDS,
        cluster,
    )
}

/// The likely cause, should a call fail. A CRD in a file often lacks what a cluster would give it.
fn advice(spec: &ConversionWebhook, has_cluster: bool) -> &'static str {
    let config = &spec.client_config;
    if config["service"].is_object() && !has_cluster {
        "; outside a cluster a Service cannot be found, so give the CRD's clientConfig a url instead"
    } else if config["service"].is_object() && config["caBundle"].as_str().is_none_or(str::is_empty)
    {
        "; the CRD's clientConfig has no caBundle"
    } else {
        ""
    }
}

struct Webhook {
    /// An error is a failure of each call.
    client: Result<Client, String>,
    review_api_version: String,
    advice: &'static str,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Review<'a> {
    kind: &'a str,
    api_version: &'a str,
    request: Request<'a>,
}

#[derive(Serialize)]
struct Request<'a> {
    uid: &'a str,
    #[serde(rename = "desiredAPIVersion")]
    desired_api_version: &'a str,
    objects: &'a [Box<RawValue>],
}

impl Webhook {
    async fn convert_all(
        self: Arc<Self>,
        objects: Vec<Value>,
        api_version: String,
    ) -> Result<Vec<Value>> {
        let encoded: Vec<_> = objects
            .iter()
            .map(to_raw_value)
            .collect::<Result<_, _>>()
            .map_err(Error::internal)?;
        let mut converted = Vec::with_capacity(objects.len());
        let mut most = batch::MAX_OBJECTS;
        while converted.len() < objects.len() {
            let start = converted.len();
            let count = batch::length(
                encoded[start..]
                    .iter()
                    .take(most)
                    .map(|object| object.get().len()),
            );
            let (batch, encoded) = (&objects[start..][..count], &encoded[start..][..count]);
            let uid = uuid::Uuid::new_v4().to_string();
            let request = Request {
                uid: &uid,
                desired_api_version: &api_version,
                objects: encoded,
            };
            let outcome = match self.call(request).await {
                Ok(answer) => self.check(answer, &uid, batch, &api_version),
                // A webhook may have a lower limit, or make the objects much larger.
                Err(failure) if failure.is_too_large() && count > 1 => {
                    most = count / 2;
                    continue;
                }
                Err(failure) => Err((
                    ConversionFailure::Call,
                    format!("failed: {}{}", failure.message, self.advice),
                )),
            };
            metrics::count_conversion(outcome.as_ref().err().map(|(failure, _)| *failure));
            converted.extend(outcome.map_err(|(_, why)| {
                let [from, kind] =
                    ["apiVersion", "kind"].map(|key| batch[0][key].as_str().unwrap_or_default());
                Error::new(
                    500,
                    "",
                    format!("conversion webhook for {from}, Kind={kind} {why}"),
                )
            })?);
        }
        Ok(converted)
    }

    /// The converted `objects`, if `answer` has them all.
    fn check(
        &self,
        answer: Value,
        uid: &str,
        objects: &[Value],
        api_version: &str,
    ) -> Result<Vec<Value>, (ConversionFailure, String)> {
        let converted =
            checks::converted_objects(answer, &self.review_api_version, uid).map_err(|why| {
                (
                    ConversionFailure::MalformedResponse,
                    format!("failed: {why:.2048}"),
                )
            })?;
        if converted.len() != objects.len() {
            let why = format!(
                "returned {} objects, expected {}",
                converted.len(),
                objects.len()
            );
            return Err((ConversionFailure::PartialResponse, why));
        }
        for (index, (original, converted)) in objects.iter().zip(&converted).enumerate() {
            checks::check_object(original, converted, api_version).map_err(|why| {
                let why =
                    format!("returned invalid converted object at index {index}: {why:.2048}");
                (ConversionFailure::InvalidObject, why)
            })?;
        }
        Ok(converted)
    }

    async fn call(&self, request: Request<'_>) -> Result<Value, Failure> {
        let client = self.client.as_ref().map_err(String::clone)?;
        let review = Review {
            kind: KIND,
            api_version: &self.review_api_version,
            request,
        };
        let body = serde_json::to_vec(&review).map_err(|error| error.to_string())?;
        client.post(body).await
    }
}
