//! From a TLS connection to a verb and back: routes, negotiation, limits and metrics.

mod accept;
mod body;
mod connection;
mod corked;
mod events;
#[cfg(fuzzing)]
pub(crate) mod fuzz;
mod handler;
mod health;
mod limits;
mod list;
mod log_level;
mod metrics;
mod options;
mod query;
mod record;
mod relay;
mod render;
mod reply;
mod request;
mod resources;
mod routes;
mod seldom;
mod self_review;
mod socket;
mod stalls;
mod streamed;
mod watch;

pub(crate) use connection::serve;
pub(crate) use handler::{Access, Handler};
pub(crate) use health::Health;
pub(crate) use limits::{LimitOptions, Limits};
pub(crate) use log_level::LogLevel;
pub(crate) use metrics::Metrics;
pub(crate) use resources::Resources;
pub(crate) use routes::router;
