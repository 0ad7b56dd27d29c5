//! Watches over WebSocket, each on a connection of its own.

use super::sizes::Sizes;
use crate::{
    rounds::Row,
    target::{Kind, Target},
    watchers::Watchers,
};

pub(super) fn rows() -> Vec<Row> {
    let counts = Sizes::usually(50);
    let targets = counts.serve(|plane, _| Target::start(plane, Kind::Sqlite));
    let sides = targets
        .iter()
        .zip(counts.0)
        .map(|(target, count)| (Watchers::websockets(target, count), count as f64));
    let name = format!("WebSocket watches: a patch that is sent to {counts} watchers");
    vec![Row::measure(name, sides, |(watchers, count)| {
        watchers.delivery() * *count
    })]
}
