//! A resource to try things on.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use serde_json::{Value, json};

use crate::support::{ControlPlane, Server, binary, note_crd, scratch, unique_group};

/// Notes in an API group and a namespace of their own.
pub(crate) struct Notes {
    pub group: String,
    pub namespace: String,
    /// The collection's URL path.
    pub path: String,
    /// `--crd=FILE`.
    pub flag: String,
}

impl Notes {
    /// Alice may do anything to them, and bob nothing.
    pub(crate) fn new(plane: &ControlPlane) -> Self {
        let (group, namespace) = (unique_group(), plane.namespace());
        plane.grant(
            "alice",
            Some(&namespace),
            json!([{"apiGroups": [group], "resources": ["notes"], "verbs": ["*"]}]),
        );
        let flag = format!(
            "--crd={}",
            scratch()
                .write("crd.json", note_crd(&group).to_string())
                .display()
        );
        Self {
            path: format!("/apis/{group}/v1/namespaces/{namespace}/notes"),
            group,
            namespace,
            flag,
        }
    }

    pub(crate) fn serve(&self, plane: &ControlPlane, args: &[&str]) -> Server {
        plane.serve(binary(), &[&["--store=memory", &self.flag], args].concat())
    }

    pub(crate) fn api_version(&self) -> String {
        format!("{}/v1", self.group)
    }

    pub(crate) fn api_service(&self) -> String {
        format!("v1.{}", self.group)
    }

    pub(crate) fn note(&self, name: &str, text: &str) -> Value {
        let metadata = json!({"name": name, "namespace": self.namespace});
        json!({"apiVersion": self.api_version(), "kind": "Note", "metadata": metadata, "spec": {"text": text}})
    }
}

/// Repeats `request`, which gives a code, for as long as `work` runs. Every one must succeed.
pub(crate) fn under_load(request: impl Fn() -> u16 + Sync, work: impl FnOnce()) {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let stopped = AtomicBool::new(false);
    thread::scope(|scope| {
        let _stop = Stop(&stopped);
        for _ in 0..2 {
            scope.spawn(|| {
                while !stopped.load(Ordering::Relaxed) {
                    assert_eq!(request(), 200);
                    thread::sleep(std::time::Duration::from_millis(10));
                }
            });
        }
        work();
    });
    assert_eq!(request(), 200);
}
