//! The examples, as their users meet them: kubectl against a real control plane.

#[path = "../support/mod.rs"]
mod support;
