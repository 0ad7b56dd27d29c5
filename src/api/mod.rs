//! What a Store's author sees, and the point where the cluster's policy is called.

pub(crate) mod admission;
pub(crate) mod audit;
pub(crate) mod auth;
pub(crate) mod context;
pub(crate) mod definition;
mod forward;
pub(crate) mod lookup;
pub(crate) mod query;
pub mod route;
pub(crate) mod store;
pub(crate) mod table;
pub mod watch;
