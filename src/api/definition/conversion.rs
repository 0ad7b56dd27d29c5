//! A CRD's `spec.conversion`.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::WebhookConversion;
use serde_json::{Value, json};

use crate::base::error::Cause;

const FIELD: &str = "spec.conversion.webhook";

/// The webhook that converts between a resource's versions.
#[derive(Clone, Debug)]
pub(crate) struct ConversionWebhook {
    /// As the CRD has it.
    pub client_config: Value,
    /// The version of ConversionReview to send: the first that both sides know.
    pub review_version: &'static str,
}

impl ConversionWebhook {
    pub(super) fn new(spec: Option<&WebhookConversion>) -> Result<Self, Cause> {
        let Some((spec, config)) = spec.and_then(|spec| Some((spec, spec.client_config.as_ref()?)))
        else {
            return Err(Cause::required(
                format!("{FIELD}.clientConfig"),
                "required when strategy is set to Webhook",
            ));
        };
        if config.url.is_some() == config.service.is_some() {
            return Err(Cause::required(
                format!("{FIELD}.clientConfig"),
                "exactly one of url or service is required",
            ));
        }
        if config
            .url
            .as_ref()
            .is_some_and(|url| !url.to_ascii_lowercase().starts_with("https://"))
        {
            // The URL may hold a password.
            return Err(Cause::forbidden(
                format!("{FIELD}.clientConfig.url"),
                "'https' is the only allowed URL scheme",
            ));
        }
        let offered = &spec.conversion_review_versions;
        let known = offered
            .iter()
            .find_map(|version| ["v1", "v1beta1"].into_iter().find(|known| known == version));
        let review_version = known.ok_or_else(|| {
            let field = format!("{FIELD}.conversionReviewVersions");
            Cause::invalid(field, offered, "must include at least one of v1, v1beta1")
        })?;
        Ok(Self {
            client_config: json!(config),
            review_version,
        })
    }
}
