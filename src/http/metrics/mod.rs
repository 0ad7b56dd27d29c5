//! `/metrics`, under kube-apiserver's names and labels.

#[cfg(target_os = "linux")]
mod process;

use std::{fmt, time::Duration};

use compact_str::CompactString;
use prometheus_client::{
    encoding::{EncodeLabelSet, EncodeLabelValue, LabelValueEncoder, text},
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::Registry,
};

use super::pipeline::limits::Load;
use crate::base::{counters, tls::ServingCertificate};

/// kube-apiserver's, so that its dashboards work, with a few below its smallest.
const DURATION_BUCKETS: [f64; 26] = [
    0.0002, 0.0005, 0.001, 0.005, 0.025, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 1.0, 1.25, 1.5, 2.0, 3.0,
    4.0, 5.0, 6.0, 8.0, 10.0, 15.0, 20.0, 30.0, 45.0, 60.0,
];

/// kube-apiserver's. The usual alerts name some of the bounds.
const SERVICE_LEVEL_BUCKETS: [f64; 21] = [
    0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 1.0, 1.25, 1.5, 2.0, 3.0, 4.0, 5.0, 6.0, 8.0, 10.0, 15.0, 20.0,
    30.0, 45.0, 60.0,
];
/// kube-apiserver's, in hours.
const EXPIRY_BUCKETS: [f64; 14] = [
    0.0, 0.5, 1.0, 2.0, 6.0, 12.0, 24.0, 48.0, 96.0, 168.0, 720.0, 2160.0, 4320.0, 8640.0,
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

/// Its value is mostly empty. An empty `&str` points at no memory, which makes glibc's `memcmp` slow.
type DryRun = [(&'static str, Name); 1];
type Code = [(&'static str, u16); 1];
type Counts = Box<dyn Fn() -> Vec<(String, usize)> + Send + Sync>;

pub(crate) struct Metrics {
    registry: Registry,
    requests: Family<(Code, (DryRun, Labels)), Counter>,
    durations: Family<(DryRun, Labels), Histogram, fn() -> Histogram>,
    service_level: Family<Labels, Histogram, fn() -> Histogram>,
    /// Reads and writes.
    in_flight: [Gauge; 2],
    long_running: Family<Labels, Gauge>,
    stored: Family<[(&'static str, String); 1], Gauge>,
    objects: Family<[(&'static str, String); 2], Gauge>,
    count_stored: Counts,
    client_certificates: Histogram,
    serving_certificate: ServingCertificate,
    serving_expiry: Gauge,
}

/// Counts one request as in flight until it is dropped.
pub(crate) struct InFlight(Gauge);

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl Metrics {
    pub(crate) fn new(
        serving_certificate: ServingCertificate,
        count_stored: impl Fn() -> Vec<(String, usize)> + Send + Sync + 'static,
    ) -> Self {
        let in_flight = Family::<[(&'static str, &'static str); 1], Gauge>::default();
        let mut metrics = Self {
            registry: Registry::default(),
            requests: Family::default(),
            durations: Family::new_with_constructor(|| Histogram::new(DURATION_BUCKETS)),
            in_flight: ["readOnly", "mutating"]
                .map(|kind| in_flight.get_or_create_owned(&[("request_kind", kind)])),
            long_running: Family::default(),
            stored: Family::default(),
            objects: Family::default(),
            count_stored: Box::new(count_stored),
            service_level: Family::new_with_constructor(|| Histogram::new(SERVICE_LEVEL_BUCKETS)),
            client_certificates: Histogram::new(EXPIRY_BUCKETS.map(|hours| hours * 3600.0)),
            serving_certificate,
            serving_expiry: Gauge::default(),
        };
        #[cfg(target_os = "linux")]
        metrics
            .registry
            .register_collector(Box::new(process::Process));

        let own = metrics.registry.sub_registry_with_prefix("kube_delegate");
        counters::register(own);
        let build = Family::<[(&'static str, &'static str); 1], Gauge>::default();
        build
            .get_or_create(&[("version", env!("CARGO_PKG_VERSION"))])
            .set(1);
        own.register("build_info", "The version of kube-delegate", build);
        let help = "When the serving certificate expires, since the epoch";
        own.register(
            "serving_certificate_expiration_timestamp_seconds",
            help,
            metrics.serving_expiry.clone(),
        );

        let registry = metrics.registry.sub_registry_with_prefix("apiserver");
        crate::cluster::register_webhook_metrics(registry);
        counters::register_as_apiserver(registry);
        registry.register(
            "request",
            "Requests that have ended",
            metrics.requests.clone(),
        );
        registry.register(
            "request_duration_seconds",
            "How long requests took",
            metrics.durations.clone(),
        );
        registry.register(
            "current_inflight_requests",
            "Requests in progress, watches aside",
            in_flight,
        );
        registry.register(
            "longrunning_requests",
            "Open watches and streams",
            metrics.long_running.clone(),
        );
        registry.register(
            "storage_objects",
            "Objects in the built-in storage",
            metrics.stored.clone(),
        );
        registry.register(
            "resource_objects",
            "Objects in the built-in storage",
            metrics.objects.clone(),
        );
        let help = "How long requests took, less the time in admission webhooks and queues";
        registry.register(
            "request_sli_duration_seconds",
            help,
            metrics.service_level.clone(),
        );
        let help = "How long the client certificate of each request had left";
        registry.register(
            "client_certificate_expiration_seconds",
            help,
            metrics.client_certificates.clone(),
        );
        metrics
    }

    #[cfg(feature = "database")]
    pub(crate) fn with(mut self, collector: impl prometheus_client::collector::Collector) -> Self {
        self.registry.register_collector(Box::new(collector));
        self
    }

    pub(crate) fn begin(&self, load: Load, labels: &Labels) -> InFlight {
        let gauge = match load {
            Load::Watch | Load::Stream => self.long_running.get_or_create_owned(labels),
            _ => self.in_flight[load as usize].clone(),
        };
        gauge.inc();
        InFlight(gauge)
    }

    pub(crate) fn record(&self, labels: Labels, dry_run: bool, code: u16, took: Duration) {
        let dry_run = Name(if dry_run { "All" } else { "" }.into());
        let labels = ([("code", code)], ([("dry_run", dry_run)], labels));
        self.durations
            .get_or_create(&labels.1)
            .observe(took.as_secs_f64());
        self.requests.get_or_create(&labels).inc();
    }

    pub(crate) fn record_service_level(&self, labels: &Labels, took: Duration) {
        self.service_level
            .get_or_create(labels)
            .observe(took.as_secs_f64());
    }

    /// `expiry` is in seconds since the epoch.
    pub(crate) fn record_client_certificate(&self, expiry: i64) {
        self.client_certificates
            .observe((expiry - jiff::Timestamp::now().as_second()) as f64);
    }

    /// OpenMetrics text.
    pub(crate) fn encode(&self) -> Result<String, fmt::Error> {
        for (name, count) in (self.count_stored)() {
            let (resource, group) = name.split_once('.').unwrap_or((&name, ""));
            self.objects
                .get_or_create(&[("group", group.into()), ("resource", resource.into())])
                .set(count as i64);
            self.stored
                .get_or_create(&[("resource", name)])
                .set(count as i64);
        }
        self.serving_expiry
            .set(self.serving_certificate.expiry().unwrap_or_default());
        let mut out = String::new();
        text::encode(&mut out, &self.registry).map(|()| out)
    }
}

/// Prometheus' text format differs from OpenMetrics only in naming a counter with its suffix, and in having no end mark.
pub(crate) fn in_older_format(open_metrics: &str) -> String {
    let counters: Vec<_> = open_metrics
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE ")?.strip_suffix(" counter"))
        .collect();
    let mut text = String::with_capacity(open_metrics.len());
    for line in open_metrics.lines().filter(|line| *line != "# EOF") {
        match line
            .strip_prefix("# ")
            .and_then(|comment| comment.split(' ').nth(1))
        {
            Some(name) if counters.contains(&name) => {
                text += &line.replacen(name, &format!("{name}_total"), 1)
            }
            _ => text += line,
        }
        text.push('\n');
    }
    text
}
