//! Subresources of any shape, and the program's own paths.

mod proxy;
mod requests;
mod streams;
mod typed;
mod websockets;

use std::sync::Arc;

use kube_delegate::{Delegate, Server, ServerBuilder, Storage};
use serde_json::json;

use crate::{
    fixtures::{NOTES, Note, Running, note},
    support::eventually,
};

fn notes() -> Delegate<Note> {
    Storage::memory().delegate()
}

/// Serves `delegate`, with one note named `a`.
fn serve(delegate: Delegate<Note>) -> Running {
    start(Server::builder().resource(delegate))
}

fn start(builder: ServerBuilder) -> Running {
    let running = Running::start(builder);
    running.admin.post(NOTES, &note("a", json!({}))).ok();
    running
}

/// A path below the note `a`.
fn at(rest: &str) -> String {
    format!("{NOTES}/a/{rest}")
}

/// Counts the streams and sessions that have not been dropped.
#[derive(Clone, Default)]
struct Alive(Arc<std::sync::Mutex<Vec<std::sync::Weak<()>>>>);

impl Alive {
    /// One more, until the result is dropped.
    fn enter(&self) -> Arc<()> {
        let guard = Arc::new(());
        self.0.lock().unwrap().push(Arc::downgrade(&guard));
        guard
    }

    #[track_caller]
    fn becomes(&self, expected: usize) {
        let count = || {
            self.0
                .lock()
                .unwrap()
                .iter()
                .filter(|guard| guard.strong_count() > 0)
                .count()
        };
        eventually(&format!("{expected} are alive"), || count() == expected);
    }
}
