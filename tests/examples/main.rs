//! The examples, as their users meet them: kubectl against a real control plane.

#[path = "../support/mod.rs"]
mod support;

mod actors;
mod console;
mod embedded;
mod installed;
mod journal;
mod metrics;
mod reconfigure;
mod tasks;
mod whoami;
