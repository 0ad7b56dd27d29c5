//! The examples, as their users meet them: kubectl against a real control plane.

#[path = "../support/mod.rs"]
mod support;

mod actors;
mod console;
mod installed;
mod journal;
mod reconfigure;
mod tasks;
mod whoami;
