//! What ten times the objects, thousands of idle watches and many lists at once cost, with SQLite.

use std::{
    thread,
    time::{Duration, Instant},
};

use crate::{
    cost::compare,
    load::{Until, Work},
    order,
    rounds::Row,
    size, table,
    target::{Kind, Target, cached, plane},
    watchers,
};

pub(crate) fn run() {
    let sizes = [10_000, 100_000].map(size::count);
    let plane = plane();
    let mut targets = sizes.map(|objects| Target::start(&plane, Kind::Sqlite).holding(objects));
    let mut rows = memory(&targets);
    rows.push(Row::measure(
        "restart after kill -9, ms",
        &mut targets,
        |target| restart(target),
    ));
    rows.extend(requests(&targets));
    let [small, large] = sizes.map(|objects| format!("{} objects", table::count(objects)));
    table::print_pairs(&["SQLite", &small, &large, "ratio"], &rows, table::figure);
}

fn memory(targets: &[Target]) -> Vec<Row> {
    let all = cached("big", "", "");
    vec![
        Row::once("stored JSON, MiB", targets, |target| {
            target.client.get(&all).body.len() as f64 / f64::from(1 << 20)
        }),
        Row::once("peak memory after one list, MiB", targets, |target| {
            target.peak_memory()
        }),
        Row::once(
            "peak memory after 32 lists at once, MiB",
            targets,
            |target| {
                Work::Get(all.clone()).run(&target.client, 32, Until::Count(32));
                target.peak_memory()
            },
        ),
    ]
}

/// Milliseconds until it is ready. `Server::restart` asks too seldom to tell that.
fn restart(target: &mut Target) -> f64 {
    target.client = target.client.reconnected();
    let server = target.server.as_mut().unwrap();
    let probe = server.anonymous.reconnected();
    server.process.kill();
    let start = Instant::now();
    thread::scope(|scope| {
        let restarting = scope.spawn(|| server.restart());
        while !restarting.is_finished() && probe.code("/readyz") != 200 {
            thread::sleep(Duration::from_millis(5));
        }
        start.elapsed().as_secs_f64() * 1e3
    })
}

fn requests(targets: &[Target]) -> Vec<Row> {
    let get = Work::Get(cached("small", "/order-0", ""));
    let page = Work::Get(format!("{}?limit=500", order::path("big")));
    let namespace = Work::Get(order::path("small"));
    vec![
        compare("get, µs", targets, &get, 16),
        compare("one page of 500, µs", targets, &page, 4),
        compare("list of a namespace of 200, µs", targets, &namespace, 4),
        compare("patch, µs", targets, &Work::Patch, 16),
        patch_beside_idle_watches(targets),
        // A fixed number, so that the smaller collection stays the smaller.
        Row::measure("create in the large namespace, µs", targets, |target| {
            let count = Until::Count(size::count(1_000));
            target
                .spent_on(&Work::Create("big", "common"), 16, count)
                .each()
        }),
    ]
}

fn patch_beside_idle_watches(targets: &[Target]) -> Row {
    let (count, idle) = (
        size::count(5_000),
        format!("{}?watch=true", order::path("idle")),
    );
    let _watches: Vec<_> = targets
        .iter()
        .map(|target| watchers::open(&target.client, &idle, count))
        .collect();
    let name = format!("patch beside {} idle watches, µs", table::count(count));
    compare(&name, targets, &Work::Patch, 16)
}
