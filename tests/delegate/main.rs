//! The Delegate and the server, with no cluster.

#[path = "../support/mod.rs"]
mod support;

mod audit;
mod capabilities;
mod command_line;
mod conformance;
mod faults;
mod feed;
mod fixtures;
mod formats;
mod handles;
mod heavy_requests;
mod history;
mod hooks;
mod http1;
mod informers;
mod limits;
mod manual;
mod naive;
mod operations;
mod other_kinds;
mod privacy;
mod public_api;
mod queries;
mod rewrites;
mod routes;
mod sharing;
mod store_mistakes;
mod tokens;
mod versions;
mod views;
