//! The state of each database as gauges, which are worked out at each scrape.

use std::{fmt, sync::Arc};

use prometheus_client::{encoding::DescriptorEncoder, metrics::MetricType};

use super::Source;

pub(crate) struct Collector(pub Arc<[Source]>);

/// Its labels beside `database`, and its value.
type Sample = (Vec<(&'static str, String)>, i64);

/// Its name after `kube_delegate_`, what it means, and how to read it.
type Gauge = (&'static str, &'static str, fn(&Source) -> Vec<Sample>);

const GAUGES: [Gauge; 13] = [
    ("database_up", "Whether the database can be reached", |it| {
        one(Some(it.storage.health().is_ok().into()))
    }),
    (
        "database_held",
        "Whether the database is held, as it may have lost writes",
        |it| one(Some(it.hold().is_some().into())),
    ),
    (
        "database_size_bytes",
        "What the database takes on its disk",
        |it| one(it.storage.usage().map(|it| it.bytes)),
    ),
    (
        "database_free_bytes",
        "How much more SQLite has room for",
        |it| one(it.storage.usage().and_then(|it| Some(it.room?.0))),
    ),
    (
        "database_capacity_bytes",
        "The size of SQLite's disk",
        |it| one(it.storage.usage().and_then(|it| Some(it.room?.1))),
    ),
    (
        "database_last_backup_timestamp_seconds",
        "When `backup` last succeeded, or 0",
        |it| {
            one(it
                .storage
                .usage()
                .map(|it| it.backed_up.map_or(0, |at| at.as_second())))
        },
    ),
    (
        "adoption_phase",
        "The phase that an adopted resource is in",
        |it| {
            it.moves()
                .into_iter()
                .map(|(name, it)| (vec![("resource", name), ("phase", it.phase.into())], 1))
                .collect()
        },
    ),
    (
        "adoption_sealed",
        "Whether an adopted resource's CRD is sealed",
        |it| {
            it.moves()
                .into_iter()
                .map(|(name, it)| (vec![("resource", name)], it.is_sealed.into()))
                .collect()
        },
    ),
    (
        "adoption_failing",
        "Whether something keeps an adopted resource from being moved or served",
        |it| {
            it.moves()
                .into_iter()
                .map(|(name, it)| (vec![("resource", name)], it.problem.is_some().into()))
                .collect()
        },
    ),
    (
        "encryption_complete",
        "Whether every row is as the encryption configuration says",
        |it| one(it.storage.encryption().map(|it| it.is_complete.into())),
    ),
    (
        "encryption_config_invalid",
        "Whether the latest encryption configuration was refused",
        |it| {
            one(it
                .storage
                .encryption()
                .map(|it| it.problem.is_some().into()))
        },
    ),
    (
        "encryption_key_unused",
        "A key of the configuration that no row needs",
        |it| {
            keys(
                it.storage
                    .encryption()
                    .map(|it| it.unused_keys)
                    .unwrap_or_default(),
            )
        },
    ),
    (
        "encryption_key_missing",
        "A key that some rows need, and the configuration lacks",
        |it| {
            keys(
                it.storage
                    .encryption()
                    .map(|it| it.missing_keys)
                    .unwrap_or_default(),
            )
        },
    ),
];

fn one(value: Option<i64>) -> Vec<Sample> {
    Vec::from_iter(value.map(|value| (Vec::new(), value)))
}

/// The encoder escapes nothing.
fn keys(names: impl IntoIterator<Item = String>) -> Vec<Sample> {
    let escaped = |name: String| {
        name.replace('\\', r"\\")
            .replace('"', "\\\"")
            .replace('\n', r"\n")
    };
    names
        .into_iter()
        .map(|name| (vec![("key", escaped(name))], 1))
        .collect()
}

impl prometheus_client::collector::Collector for Collector {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        for (name, help, read) in GAUGES {
            let name = format!("kube_delegate_{name}");
            let mut gauge = encoder.encode_descriptor(&name, help, None, MetricType::Gauge)?;
            for (number, source) in (1..).zip(&*self.0) {
                for (mut labels, value) in read(source) {
                    labels.insert(0, ("database", u32::to_string(&number)));
                    gauge.encode_family(&labels)?.encode_gauge(&value)?;
                }
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Collector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Collector")
    }
}
