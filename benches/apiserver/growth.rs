//! What ten times the objects, thousands of idle watches and many lists at once cost, with SQLite.

use std::time::Instant;

use crate::{
    figure,
    load::{Until, Work},
    order, print_table,
    target::{Kind, Target, cached},
};

pub(crate) fn run() {
    let [small, large] = [10_000, 100_000].map(measure);
    let rows = small.into_iter().zip(large);
    let rows = rows.map(|((name, small), (_, large))| {
        vec![
            name.into(),
            figure(small),
            figure(large),
            figure(large / small),
        ]
    });
    print_table(
        &["SQLite", "10,000 objects", "100,000 objects", "ratio"],
        rows,
    );
}

fn measure(objects: u64) -> Vec<(&'static str, f64)> {
    let mut target = Target::start(Kind::Sqlite, objects);
    let everything = Work::Get(cached("big", "", ""));
    let stored = target.client.get(&cached("big", "", "")).body.len() as f64 / f64::from(1 << 20);
    let one_list = target.memory("VmHWM");
    everything.run(&target.client, 32, Until::Count(32));
    let many_lists = target.memory("VmHWM");

    let restarting = Instant::now();
    target.server.as_mut().unwrap().restart();
    let restart = restarting.elapsed().as_secs_f64() * 1e3;
    target.client = target.client.reconnected();
    let mut figures = vec![
        ("stored JSON, MiB", stored),
        ("peak memory after one list, MiB", one_list),
        ("peak memory after 32 lists at once, MiB", many_lists),
        ("restart after kill -9, ms", restart),
        (
            "get, µs",
            target.cost(&Work::Get(cached("small", "/order-0", "")), 16),
        ),
        (
            "one page of 500, µs",
            target.cost(&Work::Get(format!("{}?limit=500", order::path("big"))), 4),
        ),
        (
            "list of a namespace of 200, µs",
            target.cost(&Work::Get(order::path("small")), 4),
        ),
        ("patch, µs", target.cost(&Work::Patch, 16)),
    ];
    let connections: Vec<_> = (0..50).map(|_| target.client.reconnected()).collect();
    let idle = format!("{}?watch=true", order::path("idle"));
    let watches: Vec<_> = connections
        .iter()
        .cycle()
        .take(5_000)
        .map(|client| client.watch(&idle))
        .collect();
    figures.push((
        "patch beside 5,000 idle watches, µs",
        target.cost(&Work::Patch, 16),
    ));
    drop(watches);
    figures.push(("create in the large namespace, µs", create(&target)));
    figures
}

/// A fixed number, so that the smaller collection stays the smaller.
fn create(target: &Target) -> f64 {
    let before = target.cpu();
    let done = Work::Create("big", "common")
        .run(&target.client, 16, Until::Count(4_000))
        .len();
    (target.cpu() - before) / done as f64
}
