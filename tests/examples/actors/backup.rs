//! Actors have a Store of their own around the built-in storage. A backup must have them all the same.

use std::process::Command;

use serde_json::json;

use super::fixture::{Space, store_flag};
use crate::{
    installed::replica,
    support::{Output, example, scratch},
};

#[test]
#[ignore = "needs a control plane and PostgreSQL; use tests/run"]
fn actors_are_exported_and_imported() {
    let space = Space::new();
    let actor = space.create_actor("a", json!({})).json();
    let folder = scratch();
    let file = folder.join("backup.yaml").display().to_string();
    let actors = |args: &[&str]| Output::of(Command::new(example("actors")).args(args));

    let exported = actors(&["export", store_flag(), "--to-file", &file]);
    assert!(
        exported
            .stderr
            .contains("workers.actors.example.com: left out"),
        "{}",
        exported.stderr
    );
    exported.ok();
    let copy = format!("--store=sqlite:{}", folder.join("copy.db").display());
    actors(&["import", &copy, "--from-file", &file]).ok();

    let restored = replica("actors", &[&copy]).admin.get(&space.path("a")).ok();
    for field in ["/metadata/uid", "/spec", "/status"] {
        assert_eq!(restored.pointer(field), actor.pointer(field), "{field}");
    }
}
