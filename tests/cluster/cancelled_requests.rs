//! kube-apiserver sends every user's requests down one connection, which none of them may close.

use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;

use crate::{notes::Notes, support::ControlPlane};

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn cancelled_requests_end_nobodys_watch() {
    let plane = ControlPlane::shared();
    let notes = Notes::new(plane);
    let mut server = notes.serve(plane, &[]);
    let _registered = plane.register(&server);
    let mut bystander = plane.admin.watch(&format!("{}?watch=true", notes.path));
    let mut sees_a_write = |name: &str| {
        plane.admin.post(&notes.path, &notes.note(name, "")).ok();
        assert_eq!(bystander.event()["object"]["metadata"]["name"], name);
    };
    sees_a_write("before");

    // While the server is stopped, each request and its cancellation pile up unread.
    let alice = plane.client("alice");
    server.process.signal("STOP");
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let requests = (0..90).map(|_| alice.open("GET", &notes.path, "", Bytes::new()).unwrap());
        assert!(
            tokio::time::timeout(Duration::from_secs(2), join_all(requests))
                .await
                .is_err()
        );
        tokio::time::sleep(Duration::from_secs(1)).await;
    });
    server.process.signal("CONT");
    sees_a_write("after");
}
