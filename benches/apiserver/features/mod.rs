//! CPU for one operation of each other feature, at a usual size and at ten times that size.
//!
//! If the operation itself is ten times as large, its ratio should be 10 at most. If only what it runs *among* or
//! *beside* has grown, its ratio should be near 1.

mod admission;
mod adoption;
mod commands;
mod conversion;
pub(crate) mod projections;
mod queries;
pub(crate) mod routes;
mod shared;
mod sizes;
mod tokens;
pub(crate) mod webhook_server;
mod websockets;

use std::time::Instant;

use crate::{rounds::Row, table};

type Feature<'a> = (&'a str, fn() -> Vec<Row>);

pub(crate) const ALL: &[Feature] = &[
    ("webhooks", admission::webhooks),
    ("policies", admission::policies),
    ("conversion", conversion::rows),
    ("websockets", websockets::rows),
    ("routes", routes::routes),
    ("proxies", routes::proxies),
    ("tokens", tokens::rows),
    ("projections", projections::rows),
    ("shared", shared::rows),
    ("queries", queries::rows),
    ("import", commands::import),
    ("export", commands::export),
    ("backup", commands::backup),
    ("adoption", adoption::adoption),
    ("release", adoption::release),
];

pub(crate) fn run(features: &[&Feature]) {
    let mut rows = Vec::new();
    for (name, measure) in features {
        let start = Instant::now();
        rows.extend(measure());
        eprintln!("measured {name} in {:.0?}", start.elapsed());
    }
    let headings = ["CPU for one operation", "usual", "ten times", "ratio"];
    table::print_pairs(&headings, &rows, table::time);
}
