//! Throughput and latency as a client sees them: through the main apiserver, which serves the kind itself or proxies to us.

use std::time::{Duration, Instant};

use crate::{
    figure,
    load::{Until, Work},
    print_table,
    target::{Kind, Target, cached},
};

const KINDS: [Kind; 2] = [Kind::Native, Kind::Sqlite];

pub(crate) fn run() {
    let [native, ours] = KINDS.map(measure);
    let rows = native
        .into_iter()
        .zip(ours)
        .map(|((name, theirs), (_, ours))| {
            std::iter::once(name.to_owned())
                .chain([theirs[0], ours[0], theirs[1], ours[1]].map(figure))
                .collect()
        });
    print_table(
        &[
            "Through the main apiserver",
            "CRD, per second",
            "ours, per second",
            "CRD, p99 ms",
            "ours, p99 ms",
        ],
        rows,
    );
}

fn measure(kind: Kind) -> [(&'static str, [f64; 2]); 4] {
    let target = Target::start(kind, 10_000);
    let _registered = target
        .server
        .as_ref()
        .map(|server| target.plane.register(server));
    let client = target.plane.client("alice");
    [
        (
            "get, 16 at once",
            Work::Get(cached("small", "/order-0", "")),
            16,
        ),
        ("list, 2 at once", Work::Get(cached("big", "", "")), 2),
        ("patch, 16 at once", Work::Patch, 16),
        ("create, 16 at once", Work::Create("made", "common"), 16),
    ]
    .map(|(name, work, at_once)| {
        work.run(&client, 1, Until::Count(1));
        let start = Instant::now();
        let mut latencies = work.run(&client, at_once, Until::Elapsed(Duration::from_secs(5)));
        let rate = latencies.len() as f64 / start.elapsed().as_secs_f64();
        latencies.sort();
        (
            name,
            [
                rate,
                latencies[latencies.len() * 99 / 100].as_secs_f64() * 1e3,
            ],
        )
    })
}
