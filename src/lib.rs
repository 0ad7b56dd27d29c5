//! Kubernetes aggregated API servers.

#![warn(missing_docs)]

mod error;

mod codec;
mod duration;
mod jsonpath;
mod names;
mod object;

mod cel;
mod metadata;
mod schema;

mod apply;
mod auth;
mod definition;
mod selector;
pub mod watch;

mod admission;
mod context;
mod patch;
mod store;
mod table;

mod rest;
mod storage;

mod delegate;
mod discovery;
mod openapi;

mod cluster;
mod http;
mod tls;

mod install;
mod server;

mod cli;
mod projection;
pub mod testing;
mod tokens;

pub use auth::{Attributes, Authenticator, Authorizer, Credentials, Decision, User};
pub use clap;
pub use context::Context;
pub use definition::Definition;
pub use delegate::{Collection, Delegate, Stored};
pub use duration::parse as parse_duration;
pub use error::{BoxError, Error, Result, ServerError};
pub use k8s_openapi;
pub use kube;
pub use object::{Encoded, Object};
pub use projection::Projection;
pub use selector::{FieldRequirement, FieldSelector, LabelOperator, LabelRequirement, LabelSelector};
pub use server::{Server, ServerBuilder, ServerConfig, policy_rule};
pub use storage::Storage;
pub use store::{IntoList, List, ListOptions, Store, Verb, WatchOptions};
pub use table::Column;
pub use watch::Watch;
