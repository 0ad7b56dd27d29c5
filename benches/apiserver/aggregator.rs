//! Throughput and latency as a client sees them: through the main apiserver, which serves the kind itself or proxies to us.

use std::time::{Duration, Instant};

use crate::{
    cpu,
    load::{Until, Work},
    rounds::{ROUNDS, Row, alternate},
    size,
    support::Client,
    table::{self, figure},
    target::{Kind, Target, cached, plane},
};

/// Long enough for the slowest write to have a 99th percentile.
const ROUND: Duration = Duration::from_millis(600);
const PROCESSES: [&str; 3] = ["kube-apiserver", "etcd", "our server"];

/// One side's round.
struct Sample {
    requests: usize,
    per_second: f64,
    p99_millis: f64,
    /// Of each of the [`PROCESSES`].
    cpu: [f64; 3],
}

pub(crate) fn run() {
    let targets = [Kind::Native, Kind::Sqlite]
        .map(|kind| Target::start(&plane(), kind).holding(size::count(10_000)));
    let [_, ours] = &targets;
    let _registered = ours.plane.register(ours.server.as_ref().unwrap());
    let sides = targets
        .each_ref()
        .map(|target| (target, target.plane.client("alice")));
    let loads = [
        ("get", Work::Get(cached("small", "/order-0", "")), 16),
        ("list", Work::Get(cached("big", "", "")), 2),
        ("patch", Work::Patch, 16),
        ("create", Work::Create("made", "common"), 16),
    ]
    .map(|(verb, work, at_once)| {
        for (_, client) in &sides {
            work.run(client, 1, Until::Count(1));
        }
        let rounds = alternate(ROUNDS, &sides, |(target, client)| {
            sample(target, client, &work, at_once)
        });
        (format!("{verb}, {at_once} at once"), rounds)
    });
    print_speeds(&loads);
    let [(_, gets), ..] = &loads;
    print_cpu(gets);
}

fn sample(target: &Target, client: &Client, work: &Work, at_once: usize) -> Sample {
    let (before, start) = (cpu_so_far(target), Instant::now());
    let mut latencies = work.run(client, at_once, Until::Elapsed(size::time(ROUND)));
    let (elapsed, after) = (start.elapsed(), cpu_so_far(target));
    let requests = latencies.len();
    latencies.sort();
    Sample {
        requests,
        per_second: requests as f64 / elapsed.as_secs_f64(),
        p99_millis: latencies[requests * 99 / 100].as_secs_f64() * 1e3,
        cpu: std::array::from_fn(|process| after[process] - before[process]),
    }
}

fn cpu_so_far(target: &Target) -> [f64; 3] {
    let [apiserver, etcd] = target.plane.process_ids().map(cpu::of_process);
    let ours = target.server.as_ref().map(|server| server.process.id());
    [apiserver, etcd, ours.map_or(0.0, cpu::of_process)]
}

fn print_speeds(loads: &[(String, Vec<Vec<Sample>>)]) {
    let (mut lines, mut rows) = (Vec::new(), Vec::new());
    for (name, rounds) in loads {
        let row = |what, pick: fn(&Sample) -> f64| {
            let picked = rounds.iter().map(|round| round.iter().map(pick).collect());
            Row::new(format!("{name}, {what}"), picked.collect())
        };
        let (rate, p99) = (
            row("per second", |it| it.per_second),
            row("p99", |it| it.p99_millis),
        );
        lines.push(
            [
                vec![name.clone()],
                table::pair(&rate, figure),
                table::pair(&p99, figure),
            ]
            .concat(),
        );
        rows.extend([rate, p99]);
    }
    let headings = [
        "Through the main apiserver",
        "CRD, per second",
        "ours, per second",
        "ratio",
        "CRD, p99 ms",
        "ours, p99 ms",
        "ratio",
    ];
    table::print(&headings, lines);
    table::print_worst_spread(&rows);
}

/// Over all rounds together, since a process that does little uses too few ticks in one.
fn print_cpu(gets: &[Vec<Sample>]) {
    let per_get = |side: usize, process: usize| {
        let cpu: f64 = gets.iter().map(|round| round[side].cpu[process]).sum();
        let requests: usize = gets.iter().map(|round| round[side].requests).sum();
        figure(cpu / requests as f64)
    };
    let lines = PROCESSES
        .iter()
        .enumerate()
        .map(|(process, name)| vec![name.to_string(), per_get(0, process), per_get(1, process)]);
    table::print(&["CPU for one get, µs", "CRD", "ours"], lines);
}
