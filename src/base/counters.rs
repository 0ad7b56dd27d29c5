//! Events that the lower layers count, and `/metrics` shows. Each count is of the whole process.

use std::sync::LazyLock;

use prometheus_client::{
    metrics::{counter::Counter, family::Family},
    registry::Registry,
};

/// `operation` is a fixed word, such as `read` or `write`.
pub(crate) static DATABASE_ERRORS: Count<1> = Count::new(
    "database_errors",
    "Calls to the database that failed",
    ["operation"],
);

/// `kind` is `TokenReview` or `SubjectAccessReview`.
pub(crate) static REVIEW_FAILURES: Count<1> = Count::new(
    "review_failures",
    "Attempts to ask the cluster about a caller that failed",
    ["kind"],
);

/// `kind` is `revisions` or `deleted`.
pub(crate) static KEPT_EVICTIONS: Count<1> = Count::new(
    "kept_evictions",
    "Revisions and deleted objects that were given up early, for lack of disk",
    ["kind"],
);

pub(crate) static EXPIRED_OBJECTS: Count<1> = Count::new(
    "expired_objects",
    "Objects that --expire has deleted",
    ["resource"],
);

pub(crate) static EXPIRY_FAILURES: Count<1> = Count::new(
    "expiry_failures",
    "Lists and deletes of --expire that failed or were refused",
    ["resource"],
);

/// `type` is `admission` or `conversion`. A denial is no failure.
pub(crate) static WEBHOOK_FAILURES: Count<1> = Count::new(
    "webhook_failures",
    "Calls to webhooks that failed",
    ["type"],
);

pub(crate) static AUDIT_EVENTS: Count<0> =
    Count::new("audit_event", "Audit events that were made", []);

/// `plugin` is `log` or `webhook`.
pub(crate) static AUDIT_ERRORS: Count<1> =
    Count::new("audit_error", "Audit events that were dropped", ["plugin"]);

pub(crate) static AUDIT_REJECTIONS: Count<0> = Count::new(
    "audit_requests_rejected",
    "Requests that were refused because they could not be audited",
    [],
);

/// Those that kube-apiserver has too.
pub(crate) fn register_as_apiserver(registry: &mut Registry) {
    AUDIT_EVENTS.register(registry);
    AUDIT_ERRORS.register(registry);
    AUDIT_REJECTIONS.register(registry);
}

/// Adds the other counts to what `/metrics` shows.
pub(crate) fn register(registry: &mut Registry) {
    DATABASE_ERRORS.register(registry);
    REVIEW_FAILURES.register(registry);
    KEPT_EVICTIONS.register(registry);
    EXPIRED_OBJECTS.register(registry);
    EXPIRY_FAILURES.register(registry);
    WEBHOOK_FAILURES.register(registry);
    for (count, values) in [
        (&WEBHOOK_FAILURES, ["admission", "conversion"]),
        (&KEPT_EVICTIONS, ["revisions", "deleted"]),
    ] {
        values.iter().for_each(|value| count.add_many([value], 0));
    }
}

/// A counter with `N` labels.
pub(crate) struct Count<const N: usize> {
    name: &'static str,
    help: &'static str,
    labels: [&'static str; N],
    counters: LazyLock<Family<Vec<(&'static str, String)>, Counter>>,
}

impl<const N: usize> Count<N> {
    const fn new(name: &'static str, help: &'static str, labels: [&'static str; N]) -> Self {
        Self {
            name,
            help,
            labels,
            counters: LazyLock::new(Family::default),
        }
    }

    /// Counts one. Values are kept for good and shown unescaped, so they must be words of our own.
    pub(crate) fn add(&self, values: [&str; N]) {
        self.add_many(values, 1);
    }

    /// Adding none makes the series appear, so that Prometheus sees its first rise.
    pub(crate) fn add_many(&self, values: [&str; N], count: usize) {
        let labels = self
            .labels
            .into_iter()
            .zip(values.map(String::from))
            .collect();
        self.counters.get_or_create(&labels).inc_by(count as u64);
    }

    fn register(&self, registry: &mut Registry) {
        registry.register(self.name, self.help, Family::clone(&self.counters));
    }
}
