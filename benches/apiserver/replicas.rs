//! Writes per second on PostgreSQL, when the same writers use one replica or are spread over two.

use std::time::{Duration, Instant};

use kube::CustomResourceExt;
use serde_json::json;

use crate::{
    figure,
    load::{Until, Work},
    median,
    order::{self, Order},
    print_table,
    support::{Client, Postgres, Server, binary, scratch},
};

/// Short rounds that alternate, so that a change in the machine's speed meets both sides.
const ROUNDS: usize = 9;
const ROUND: Duration = Duration::from_millis(700);

pub(crate) fn run() {
    let (postgres, folder) = (Postgres::start(), scratch());
    let crd = folder.write("crd.json", json!(Order::crd()).to_string());
    let serve =
        |url: &str| Server::dev(binary(), &["--store", url, "--crd", crd.to_str().unwrap()]);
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
            let rounds = [(); ROUNDS].map(|()| {
                sides
                    .each_ref()
                    .map(|clients| rate(&work, clients, at_once))
            });
            let [one, two] = [0, 1].map(|side| median(rounds.map(|round| round[side])));
            rows.push(vec![
                format!("{name}, {at_once} at once"),
                figure(one),
                figure(two),
                figure(two / one),
            ]);
        }
    }
    print_table(
        &[
            "PostgreSQL, per second",
            "one replica",
            "two replicas",
            "ratio",
        ],
        rows,
    );
}

fn rate(work: &Work, clients: &[Client], at_once: usize) -> f64 {
    let start = Instant::now();
    work.spread(clients, at_once, Until::Elapsed(ROUND)).len() as f64
        / start.elapsed().as_secs_f64()
}
