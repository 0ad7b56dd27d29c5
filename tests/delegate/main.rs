//! The Delegate and the server, with no cluster.

#[path = "../support/mod.rs"]
mod support;

mod command_line;
mod conformance;
mod faults;
mod fixtures;
mod formats;
mod hooks;
mod http1;
mod informers;
mod limits;
mod naive;
mod neighbours;
mod operations;
mod other_kinds;
mod public_api;
mod rewrites;
mod routes;
mod seams;
mod sharing;
mod tokens;
mod traps;
mod versions;
mod views;
