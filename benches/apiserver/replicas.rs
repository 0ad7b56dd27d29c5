//! Writes per second on PostgreSQL, when the same writers use one replica or are spread over two.

use std::time::{Duration, Instant};

use crate::{
    load::{Until, Work},
    order,
    rounds::{Row, alternate},
    size,
    support::{Client, Postgres, Server, binary},
    table,
};

const ROUNDS: usize = 9;
const ROUND: Duration = Duration::from_millis(700);
/// Holds all that is created. Otherwise whichever row came next would pay for indexing what had outgrown it.
const CACHE: &str = "--storage-cache-size=2Gi";

pub(crate) fn run() {
    let (postgres, crd) = (Postgres::start(), order::crd_flag(&order::crd()));
    let serve = |url: &str| Server::dev(binary(), &["--store", url, CACHE, &crd]);
    let (own, shared) = (postgres.new_database(), postgres.new_database());
    let [alone, first, second] = [&own, &shared, &shared].map(|url| serve(url));
    let sides = [
        [alone.admin.clone(), alone.admin.reconnected()],
        [first.admin.clone(), second.admin.clone()],
    ];
    sides
        .iter()
        .for_each(|[client, _]| order::fill_small(client));

    let mut rows = Vec::new();
    for (name, work) in [
        ("create", Work::Create("made", "common")),
        ("patch", Work::Patch),
    ] {
        for at_once in [2, 16, 64] {
            let rates = alternate(ROUNDS, &sides, |clients| rate(&work, *clients, at_once));
            rows.push(Row::new(format!("{name}, {at_once} at once"), rates));
        }
    }
    let headings = [
        "PostgreSQL, per second",
        "one replica",
        "two replicas",
        "ratio",
    ];
    table::print_pairs(&headings, &rows, table::figure);
}

fn rate(work: &Work, clients: &[Client], at_once: usize) -> f64 {
    let start = Instant::now();
    let done = work.spread(clients, at_once, Until::Elapsed(size::time(ROUND)));
    done.len() as f64 / start.elapsed().as_secs_f64()
}
