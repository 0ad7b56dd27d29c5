//! Many watches of one namespace, and what it costs to send them an event.

use std::time::Instant;

use serde_json::{Value, json};

use crate::{
    cpu, load, order,
    rounds::{ROUND, Row},
    size,
    support::{Client, Events},
    target::Target,
};

/// The aggregator shares its HTTP/2 connections among watches.
const PER_CONNECTION: u64 = 100;

/// Waits for a watch's next event.
type Next = Box<dyn FnMut() -> Value>;

pub(crate) struct Watchers<'a> {
    target: &'a Target,
    watches: Vec<Next>,
}

/// CPU for one event to one of 200 watchers.
pub(crate) fn compare(targets: &[Target]) -> Row {
    let count = size::count(200);
    let sides = targets.iter().map(|target| Watchers::http2(target, count));
    let name = format!("watch event to 1 of {count} watchers, µs");
    Row::measure(name, sides, Watchers::delivery)
}

pub(crate) fn open(client: &Client, path: &str, count: u64) -> Vec<Events> {
    let connections: Vec<_> = (0..count.div_ceil(PER_CONNECTION))
        .map(|_| client.reconnected())
        .collect();
    let clients = connections.iter().cycle().take(count as usize);
    clients.map(|client| client.watch(path)).collect()
}

impl<'a> Watchers<'a> {
    fn http2(target: &'a Target, count: u64) -> Self {
        let watches = open(&target.client, &from_now(target), count)
            .into_iter()
            .map(|mut events| Box::new(move || events.event()) as Next)
            .collect();
        Self { target, watches }
    }

    pub(crate) fn websockets(target: &'a Target, count: u64) -> Self {
        let path = from_now(target);
        let watches = (0..count)
            .map(|_| target.client.websocket(&path))
            .map(|mut socket| Box::new(move || socket.event()) as Next)
            .collect();
        Self { target, watches }
    }

    /// One round's CPU for one event to one watcher. Each event is read by all before the next is made.
    pub(crate) fn delivery(&mut self) -> f64 {
        let target = self.target;
        cpu::per_operation(|| target.spent(|| self.deliver()))
    }

    fn deliver(&mut self) -> usize {
        let (start, round) = (Instant::now(), size::time(ROUND));
        let mut delivered = 0;
        while start.elapsed() < round {
            let changed = change(self.target);
            for next in &mut self.watches {
                assert_eq!(next()["object"]["spec"]["total"], changed["spec"]["total"]);
                delivered += 1;
            }
        }
        delivered
    }
}

fn change(target: &Target) -> Value {
    let patch = json!({"spec": {"total": load::new_number()}});
    target.client.patch(&order::first(), &patch).ok()
}

/// The path of a watch that starts at the newest version.
fn from_now(target: &Target) -> String {
    let changed = change(target);
    let version = changed["metadata"]["resourceVersion"].as_str().unwrap();
    format!(
        "{}?watch=true&resourceVersion={version}",
        order::path("small")
    )
}
