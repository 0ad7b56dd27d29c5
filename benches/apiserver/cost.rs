//! CPU for each operation, and peak memory, with 10,000 objects.

use serde_json::json;

use crate::{
    chart, figure,
    load::Work,
    order, print_table,
    target::{Kind, Target, cached},
};

const KINDS: [Kind; 5] = [
    Kind::Native,
    Kind::Sqlite,
    Kind::Postgres,
    Kind::Typed,
    Kind::TypedShared,
];
const WATCHERS: usize = 200;
/// The aggregator shares its HTTP/2 connections among watches.
const WATCHERS_PER_CONNECTION: usize = 100;
const EVENTS: usize = 400;

pub(crate) fn run() {
    let [native, others @ ..] = KINDS.map(measure);
    let rows = native.iter().enumerate().map(|(n, (name, theirs))| {
        let ours = others
            .iter()
            .map(|other| format!("{} ({}×)", figure(other[n].1), figure(theirs / other[n].1)));
        [name.to_string(), figure(*theirs)]
            .into_iter()
            .chain(ours)
            .collect()
    });
    print_table(
        &[&["10,000 objects"], &KINDS.map(Kind::name)[..]].concat(),
        rows,
    );
    let ratios: Vec<_> = native
        .iter()
        .zip(&others[0])
        .map(|((name, theirs), (_, ours))| (*name, theirs / ours))
        .collect();
    let file = concat!(env!("CARGO_TARGET_TMPDIR"), "/performance.svg");
    std::fs::write(
        file,
        chart::bars(
            "Times less than kube-apiserver + etcd, with SQLite",
            &ratios,
        ),
    )
    .unwrap();
    eprintln!("the chart is in {file}");
}

fn measure(kind: Kind) -> Vec<(&'static str, f64)> {
    let target = Target::start(kind, 10_000);
    // Memory is read before the writes, of which a faster server does more.
    vec![
        (
            "get, µs",
            target.cost(&Work::Get(cached("small", "/order-0", "")), 16),
        ),
        (
            "list, ms",
            target.cost(&Work::Get(cached("big", "", "")), 8) / 1e3,
        ),
        (
            "list by label, 10 matches, µs",
            target.cost(
                &Work::Get(cached("big", "", "&labelSelector=tier%3Drare")),
                16,
            ),
        ),
        (
            "list as a table, ms",
            target.cost(&Work::Table(cached("big", "", "")), 4) / 1e3,
        ),
        ("peak memory, MiB", target.memory("VmHWM")),
        ("watch event to 1 of 200 watchers, µs", delivery(&target)),
        ("patch, µs", target.cost(&Work::Patch, 16)),
        ("server-side apply, µs", target.cost(&Work::Apply, 16)),
        (
            "create, µs",
            target.cost(&Work::Create("made", "common"), 16),
        ),
    ]
}

/// Each event is read by all before the next is made.
pub(crate) fn delivery(target: &Target) -> f64 {
    let patch = |total| {
        target
            .client
            .patch(
                &format!("{}/order-0", order::path("small")),
                &json!({"spec": {"total": total}}),
            )
            .ok()
    };
    let start = patch(EVENTS)["metadata"]["resourceVersion"].take();
    let path = format!(
        "{}?watch=true&resourceVersion={}",
        order::path("small"),
        start.as_str().unwrap()
    );
    let connections: Vec<_> = (0..WATCHERS / WATCHERS_PER_CONNECTION)
        .map(|_| target.client.reconnected())
        .collect();
    let mut watches: Vec<_> = connections
        .iter()
        .cycle()
        .take(WATCHERS)
        .map(|client| client.watch(&path))
        .collect();
    let before = target.cpu();
    for total in 0..EVENTS {
        patch(total);
        watches
            .iter_mut()
            .for_each(|events| assert_eq!(events.event()["object"]["spec"]["total"], total));
    }
    (target.cpu() - before) / (WATCHERS * EVENTS) as f64
}
