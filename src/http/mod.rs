//! From a TLS connection to a verb and back. Start reading at [`pipeline`].

#[cfg(fuzzing)]
pub(crate) mod fuzz;
mod lookup;
mod metrics;
mod pipeline;
mod render;
mod request;
mod routes;
mod streams;
mod transport;
mod verbs;

pub(crate) use metrics::Metrics;
pub(crate) use pipeline::{
    Access, ExtraRoutes, Handler,
    limits::{LimitOptions, Limits},
};
pub(crate) use routes::{health::Health, log_level::LogLevel, own_metrics::OwnMetrics, router};
pub(crate) use transport::{connection::serve, listener::listen};
