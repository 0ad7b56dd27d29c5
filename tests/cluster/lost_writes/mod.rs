//! Databases and clusters that go back in time, with the garbage collector running.

mod failover;
mod restored_cluster;
mod restored_database;
mod uninstalling;

const GUIDE: &str = include_str!("../../../docs/guides/lost-writes.md");
const RESUME: &str = "Go on without the lost writes";
