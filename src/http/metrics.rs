//! `/metrics`, under kube-apiserver's names and labels.

use std::{fmt, time::Duration};

use compact_str::CompactString;
use prometheus_client::{
    encoding::{EncodeLabelSet, EncodeLabelValue, LabelValueEncoder, text},
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::Registry,
};

use super::pipeline::limits::Load;
use crate::base::counters;

/// kube-apiserver's, so that its dashboards work, with a few below its smallest.
const DURATION_BUCKETS: [f64; 26] = [
    0.0002, 0.0005, 0.001, 0.005, 0.025, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 1.0, 1.25, 1.5, 2.0, 3.0, 4.0, 5.0, 6.0, 8.0,
    10.0, 15.0, 20.0, 30.0, 45.0, 60.0,
];

/// A label's value. It is always a name that the server serves, never a caller's own text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Name(pub CompactString);

impl EncodeLabelValue for Name {
    fn encode(&self, encoder: &mut LabelValueEncoder<'_>) -> fmt::Result {
        self.0.as_str().encode(encoder)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, EncodeLabelSet)]
pub(crate) struct Labels {
    pub component: &'static str,
    pub group: Name,
    pub resource: Name,
    pub scope: &'static str,
    pub subresource: Name,
    pub verb: &'static str,
    pub version: Name,
}

type DryRun = [(&'static str, &'static str); 1];
type Code = [(&'static str, u16); 1];
type Counts = Box<dyn Fn() -> Vec<(String, usize)> + Send + Sync>;

pub(crate) struct Metrics {
    registry: Registry,
    requests: Family<(Code, (DryRun, Labels)), Counter>,
    durations: Family<(DryRun, Labels), Histogram, fn() -> Histogram>,
    /// Reads and writes.
    in_flight: [Gauge; 2],
    long_running: Family<Labels, Gauge>,
    stored: Family<[(&'static str, String); 1], Gauge>,
    count_stored: Counts,
}

/// Counts one request as in flight until it is dropped.
pub(crate) struct InFlight(Gauge);

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl Metrics {
    pub(crate) fn new(count_stored: impl Fn() -> Vec<(String, usize)> + Send + Sync + 'static) -> Self {
        let in_flight = Family::<[(&'static str, &'static str); 1], Gauge>::default();
        let mut metrics = Self {
            registry: Registry::default(),
            requests: Family::default(),
            durations: Family::new_with_constructor(|| Histogram::new(DURATION_BUCKETS)),
            in_flight: ["readOnly", "mutating"].map(|kind| in_flight.get_or_create_owned(&[("request_kind", kind)])),
            long_running: Family::default(),
            stored: Family::default(),
            count_stored: Box::new(count_stored),
        };
        counters::register(metrics.registry.sub_registry_with_prefix("kube_delegate"));
        let registry = metrics.registry.sub_registry_with_prefix("apiserver");
        crate::cluster::register_webhook_metrics(registry);
        registry.register("request", "Requests that have ended", metrics.requests.clone());
        registry.register("request_duration_seconds", "How long requests took", metrics.durations.clone());
        registry.register("current_inflight_requests", "Requests in progress, watches aside", in_flight);
        registry.register("longrunning_requests", "Open watches", metrics.long_running.clone());
        registry.register("storage_objects", "Objects in the built-in storage", metrics.stored.clone());
        metrics
    }

    pub(crate) fn begin(&self, load: Load, labels: &Labels) -> InFlight {
        let gauge = match load {
            Load::Watch => self.long_running.get_or_create_owned(labels),
            _ => self.in_flight[load as usize].clone(),
        };
        gauge.inc();
        InFlight(gauge)
    }

    pub(crate) fn record(&self, labels: Labels, dry_run: bool, code: u16, took: Duration) {
        let labels = ([("code", code)], ([("dry_run", if dry_run { "All" } else { "" })], labels));
        self.durations.get_or_create(&labels.1).observe(took.as_secs_f64());
        self.requests.get_or_create(&labels).inc();
    }

    /// OpenMetrics text.
    pub(crate) fn encode(&self) -> Result<String, fmt::Error> {
        for (resource, count) in (self.count_stored)() {
            self.stored.get_or_create(&[("resource", resource)]).set(count as i64);
        }
        let mut out = String::new();
        text::encode(&mut out, &self.registry).map(|()| out)
    }
}
