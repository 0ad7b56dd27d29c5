//! Counts of the process's webhook calls, under kube-apiserver's names and labels.

use std::sync::LazyLock;

use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

use crate::base::counters::WEBHOOK_FAILURES;

/// No value needs an escape: the cluster takes only DNS names for webhooks, and the rest are ours.
type Labels = Vec<(&'static str, String)>;

static REQUESTS: LazyLock<Family<Labels, Counter>> = LazyLock::new(Family::default);
static CONVERSIONS: LazyLock<Family<Labels, Counter>> = LazyLock::new(Family::default);
// These two only rise, but as counters their names would gain `_total`, and no alert would find them.
static REJECTIONS: LazyLock<Family<Labels, Gauge>> = LazyLock::new(Family::default);
static FAILED_OPEN: LazyLock<Family<Labels, Gauge>> = LazyLock::new(Family::default);

/// `registry` gives each name the prefix `apiserver`.
pub(crate) fn register(registry: &mut Registry) {
    registry.register(
        "admission_webhook_request",
        "Calls to admission webhooks",
        REQUESTS.clone(),
    );
    registry.register(
        "conversion_webhook_request",
        "Calls to conversion webhooks",
        CONVERSIONS.clone(),
    );
    registry.register(
        "admission_webhook_rejection_count",
        "Requests refused by an admission webhook, or because a call to one failed",
        REJECTIONS.clone(),
    );
    registry.register(
        "admission_webhook_fail_open_count",
        "Failed calls to admission webhooks that their failurePolicy ignored",
        FAILED_OPEN.clone(),
    );
}

/// How a call to an admission webhook ended, with the code of the denial or the failure.
#[derive(Clone, Copy)]
pub(crate) enum Outcome {
    Allowed,
    Denied(u16),
    FailedClosed(u16),
    FailedOpen(u16),
}

pub(crate) fn count_admission(webhook: &str, mutating: bool, operation: &str, outcome: Outcome) {
    let labels = |more: &[(&'static str, &str)]| -> Labels {
        let identity = [
            ("name", webhook),
            ("type", if mutating { "admit" } else { "validating" }),
        ];
        identity
            .iter()
            .chain(more)
            .map(|&(name, value)| (name, value.to_owned()))
            .collect()
    };
    let (code, error_type) = match outcome {
        Outcome::Allowed => (200, None),
        Outcome::Denied(code) => (code, Some("no_error")),
        Outcome::FailedClosed(code) => (code, Some("calling_webhook_error")),
        Outcome::FailedOpen(code) => (code, None),
    };
    let code = &*code.min(600).to_string();
    let rejected = if error_type.is_some() {
        "true"
    } else {
        "false"
    };
    REQUESTS
        .get_or_create(&labels(&[
            ("code", code),
            ("operation", operation),
            ("rejected", rejected),
        ]))
        .inc();
    if let Some(error_type) = error_type {
        let more = [
            ("error_type", error_type),
            ("operation", operation),
            ("rejection_code", code),
        ];
        REJECTIONS.get_or_create(&labels(&more)).inc();
    }
    if let Outcome::FailedOpen(_) | Outcome::FailedClosed(_) = outcome {
        WEBHOOK_FAILURES.add(["admission"]);
    }
    if let Outcome::FailedOpen(_) = outcome {
        FAILED_OPEN.get_or_create(&labels(&[])).inc();
    }
}

/// How a call to a conversion webhook failed.
#[derive(Clone, Copy)]
pub(crate) enum ConversionFailure {
    Call,
    MalformedResponse,
    PartialResponse,
    InvalidObject,
}

pub(crate) fn count_conversion(failure: Option<ConversionFailure>) {
    let failure_type = match failure {
        None => "",
        Some(ConversionFailure::Call) => "conversion_webhook_call_failure",
        Some(ConversionFailure::MalformedResponse) => {
            "conversion_webhook_malformed_response_failure"
        }
        Some(ConversionFailure::PartialResponse) => "conversion_webhook_partial_response_failure",
        Some(ConversionFailure::InvalidObject) => {
            "conversion_webhook_invalid_converted_object_failure"
        }
    };
    failure
        .iter()
        .for_each(|_| WEBHOOK_FAILURES.add(["conversion"]));
    let result = if failure.is_some() {
        "failure"
    } else {
        "success"
    };
    CONVERSIONS
        .get_or_create(&vec![
            ("failure_type", failure_type.into()),
            ("result", result.into()),
        ])
        .inc();
}
