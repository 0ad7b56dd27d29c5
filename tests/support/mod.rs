//! Real parts for tests to run against: kube-apiserver, etcd, kubectl, PostgreSQL and our own binaries.
//!
//! A test binary includes this with `#[path = "../support/mod.rs"] mod support;`.
//!
//! ```ignore
//! #[test]
//! #[ignore = "needs a control plane; use tests/run"]
//! fn alice_lists_notes() {
//!     let plane = ControlPlane::shared();
//!     let (group, namespace) = (unique_group(), plane.namespace());
//!     let crd = scratch().write("crd.json", note_crd(&group).to_string());
//!     let server = plane.serve(binary(), &["--store=memory", &format!("--crd={}", crd.display())]);
//!     let _registered = plane.register(&server);
//!
//!     plane.grant("alice", Some(&namespace), json!([{"apiGroups": [group], "resources": ["notes"], "verbs": ["list"]}]));
//!     let notes = format!("/apis/{group}/v1/namespaces/{namespace}/notes");
//!     assert_eq!(plane.client("alice").get(&notes).ok()["items"], json!([]));
//!     assert_eq!(server.client("bob").get(&notes).code, 403);
//!     plane.kubectl("alice").run(&["get", &format!("notes.{group}"), "-n", &namespace]).ok();
//! }
//! ```
//!
//! Every call blocks, and panics on failure. They work inside `#[tokio::test]` too, but a server in
//! the same process then needs `flavor = "multi_thread"`.
//!
//! A failing test prints the end of its processes' logs; `KUBE_DELEGATE_KEEP=1` keeps every file.

#![allow(
    dead_code,
    unused_imports,
    unreachable_pub,
    reason = "each test binary uses a different part"
)]

mod browser;
mod certificates;
mod client;
mod control_plane;
mod controllers;
mod encryption;
mod etcd;
mod kubectl;
mod manual;
mod patroni;
mod postgres;
mod process;
mod registration;
mod scratch;
mod server;
mod websocket;

use std::{
    net::TcpListener,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering},
    },
    time::{Duration, Instant},
};

pub use browser::Browser;
pub use certificates::{Authority, Pair};
pub use client::{Client, Events, Reply};
pub use control_plane::{ControlPlane, SERVER_USER};
pub use encryption::encryption_config;
pub use kubectl::{Kubectl, Output};
pub use manual::{scripts, shell};
pub use patroni::Patroni;
pub use postgres::Postgres;
pub use process::{Process, tool};
pub use registration::{API_SERVICES, Registered};
pub use scratch::{Scratch, scratch};
use serde_json::{Value, json};
pub use server::{Server, binary, example, on_a_small_disk};
pub use websocket::WebSocket;

/// How long to wait for what must happen. Only a failing test waits it out.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Waits until `condition` holds.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    eventually_some(what, || condition().then_some(()));
}

/// Waits until `attempt` gives something.
#[track_caller]
pub fn eventually_some<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let (start, mut pause) = (Instant::now(), Duration::from_millis(5));
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting: {what}");
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(100));
    }
}

/// Checks every case of a table, so that the first failure does not hide the others.
#[track_caller]
pub fn check_each<T>(cases: impl IntoIterator<Item = T>, mut check: impl FnMut(T)) {
    let outcomes = cases
        .into_iter()
        .map(|case| catch_unwind(AssertUnwindSafe(|| check(case))));
    let failures = outcomes.filter(Result::is_err).count();
    assert!(failures == 0, "{failures} cases failed, as printed above");
}

/// A loopback port that is free, and below those that the kernel gives to outgoing connections.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| fastrand::u32(..20_000).into());
    let ports =
        std::iter::repeat_with(|| (12_000 + NEXT.fetch_add(1, Ordering::Relaxed) % 20_000) as u16);
    ports
        .take(20_000)
        .find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok())
        .expect("no port is free")
}

/// `prefix-N`, different each time.
pub fn unique(prefix: &str) -> String {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    format!("{prefix}-{}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// An API group that no other test uses.
pub fn unique_group() -> String {
    format!("{}.example.com", unique("test"))
}

/// A CRD for namespaced `notes` in `group/v1`, whose `spec` may hold anything.
pub fn note_crd(group: &str) -> Value {
    let spec = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("notes.{group}")},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": "Note", "plural": "notes", "singular": "note"},
            "versions": [{
                "name": "v1", "served": true, "storage": true,
                "schema": {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}},
            }],
        },
    })
}
