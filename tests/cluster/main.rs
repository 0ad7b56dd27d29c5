//! The server behind a real kube-apiserver.

#[path = "../support/mod.rs"]
mod support;

mod harness;
