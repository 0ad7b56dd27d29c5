//! Kubernetes [aggregated API servers]. Implement a [`Store`], and a [`Delegate`] turns it into an API
//! that kubectl, controllers and RBAC treat as they do a built-in one.
//!
//! A Store holds data, and the Delegate knows Kubernetes: discovery, OpenAPI, authorization, admission,
//! validation, selectors, patches, server-side apply, dry runs, finalizers and tables.
//!
//! ```no_run
//! use kube::CustomResource;
//! use kube_delegate::{Context, Delegate, Result, Server, ServerError, Store};
//! use schemars::JsonSchema;
//! use serde::{Deserialize, Serialize};
//!
//! #[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
//! #[kube(group = "demo.example.com", version = "v1", kind = "Greeting")]
//! #[kube(printcolumn(name = "Text", type_ = "string", json_path = ".spec.text"))]
//! struct GreetingSpec {
//!     text: String,
//! }
//!
//! struct Greeter;
//!
//! // Discovery lists the verbs that are implemented: here, only `get`.
//! impl Store<Greeting> for Greeter {
//!     async fn get(&self, ctx: &Context, name: &str) -> Result<Greeting> {
//!         let text = format!("hello {name}, from {}", ctx.user().name);
//!         Ok(Greeting::new(name, GreetingSpec { text }))
//!     }
//! }
//!
//! #[tokio::main]
//! async fn main() -> Result<(), ServerError> {
//!     Server::builder().resource(Delegate::new(Greeter)).run().await
//! }
//! ```
//!
//! That program has a whole command line. `dev` serves on loopback with no cluster and writes a
//! kubeconfig, with which `kubectl get greeting world` answers. `manifests` prints the YAML that
//! installs it in a cluster, where it runs as `serve`.
//!
//! # Where to look
//!
//! | To | See |
//! |---|---|
//! | Keep objects in SQLite, PostgreSQL or memory | [`Storage`], with [`Stored`] and [`Collection`] |
//! | Hold or compute them yourself | [`Store`], with [`Context`], [`Error`], [`List`] and [`Feed`] |
//! | Present another resource of the cluster as your own | [`Projection`] |
//! | Add hooks, columns, actions and conversion | [`Delegate`] |
//! | Serve logs, consoles, uploads and proxies | [`route`] |
//! | Serve a CRD manifest, or several versions | [`Definition`] and [`Encoded`] |
//! | Serve a type that has no CRD, or names known only at run time | [`DefinitionBuilder`] and [`Lookup`] |
//! | Add flags, rights, start-up hooks and periodic tasks | [`ServerBuilder`] |
//! | Run inside a program with its own command line | [`ServerCommand`], [`ServerConfig`] and [`Server`] |
//! | Decide who is calling, and what they may do | [`Authenticator`] and [`Authorizer`] |
//! | Test with no cluster | [`testing`] |
//!
//! # Dependencies and features
//!
//! The crates whose types appear in this API are re-exported. The derives name theirs directly, so
//! depend on them as well. Keep kube's default features off: they add a second TLS provider.
//!
//! ```toml
//! [dependencies]
//! kube-delegate = { version = "0.2", default-features = false }
//! kube = { version = "5", default-features = false, features = ["derive"] }
//! k8s-openapi = { version = "0.29", features = ["latest"] }
//! schemars = "1"
//! serde = { version = "1", features = ["derive"] }
//! serde_json = "1"
//! tokio = { version = "1", features = ["macros", "rt-multi-thread"] }
//! ```
//!
//! That is enough for a Store, the storage in memory and the command line. These features add more,
//! and all are on by default:
//!
//! | Feature | Adds |
//! |---|---|
//! | `sqlite` | `Storage::sqlite` and `--store sqlite:PATH`. It compiles SQLite in |
//! | `postgres` | `Storage::postgres` and `--store postgres://…` |
//! | `projection` | [`Projection`] |
//! | `tokens` | The Token API |
//! | `testing` | The [`testing`] module |
//! | `cli` | The `kube-delegate` binary, for which it compiles mimalloc and turns on `k8s-openapi/latest` |
//!
//! Either database also brings `--adopt` and the commands `import`, `export`, `release` and `resume`.
//! A library should leave `cli` off and choose no version of `k8s-openapi`, which allows only one
//! in a build.
//!
//! [aggregated API servers]: https://kubernetes.io/docs/concepts/extend-kubernetes/api-extension/apiserver-aggregation/

#![warn(missing_docs)]
// The lower layers keep the helpers that only a feature uses.
#![cfg_attr(
    not(all(
        feature = "sqlite",
        feature = "postgres",
        feature = "projection",
        feature = "testing",
        feature = "tokens"
    )),
    allow(dead_code, unused_imports)
)]

#[cfg(all(
    feature = "database",
    not(any(feature = "sqlite", feature = "postgres"))
))]
compile_error!("the feature `database` comes with `sqlite` or `postgres`; turn on one of those");

// The layers, from the bottom up. Each imports only from those before it.
mod base;

mod semantics;

mod api;

mod describe;
mod rest;
mod storage;

mod catalogue;
mod delegate;

mod audit;
mod cluster;
mod http;

mod install;

#[cfg(feature = "database")]
mod protect;

#[cfg(feature = "database")]
mod adopt;

mod server;
#[cfg(feature = "database")]
mod status;

mod cli;
#[cfg(fuzzing)]
pub mod fuzzing;
#[cfg(feature = "projection")]
mod projection;
#[cfg(feature = "testing")]
pub mod testing;
#[cfg(feature = "tokens")]
mod tokens;

pub use api::auth::{Attributes, Authenticator, Authorizer, Credentials, Decision, User};
pub use api::context::Context;
pub use api::definition::{Definition, DefinitionBuilder};
pub use api::lookup::{LookupName, LookupOptions};
pub use api::route;
pub use api::store::{Capability, IntoList, List, ListOptions, Store, Verb, WatchOptions};
pub use api::table::Column;
pub use api::watch::{self, Watch};
pub use base::duration::parse as parse_duration;
pub use base::error::{BoxError, Error, Result, ServerError};
pub use base::object::{Encoded, Object};
pub use clap;
pub use cli::embedded::ServerCommand;
pub use delegate::{Collection, Delegate, Feed, FeedWriter, Lookup, Stored};
pub use k8s_openapi;
pub use kube;
#[cfg(feature = "projection")]
pub use projection::Projection;
pub use schemars;
pub use semantics::selector::{
    FieldRequirement, FieldSelector, LabelOperator, LabelRequirement, LabelSelector,
};
pub use serde;
pub use serde_json;
pub use server::{Server, ServerBuilder, ServerConfig, policy_rule};
pub use storage::Storage;

/// The manual's Rust is compiled with the doctests. `tests/delegate/manual.rs` checks that no page is left out.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/tutorial.md")]
    struct Tutorial;
    #[doc = include_str!("../docs/guides/access-control.md")]
    struct AccessControl;
    #[doc = include_str!("../docs/guides/background-work.md")]
    struct BackgroundWork;
    #[doc = include_str!("../docs/guides/built-in-storage.md")]
    struct BuiltInStorage;
    #[doc = include_str!("../docs/guides/embedding.md")]
    struct Embedding;
    #[doc = include_str!("../docs/guides/other-kinds.md")]
    struct OtherKinds;
    #[doc = include_str!("../docs/guides/projections.md")]
    struct Projections;
    #[doc = include_str!("../docs/guides/routes.md")]
    struct Routes;
    #[doc = include_str!("../docs/guides/writing-a-store.md")]
    struct WritingAStore;
}
