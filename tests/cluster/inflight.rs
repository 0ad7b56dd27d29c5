//! A server with every slot taken turns users away, and still looks alive to the cluster.

use std::{io::Write, net::TcpStream};

use serde_json::json;

use crate::{
    notes::Notes,
    support::{ControlPlane, Kubectl, Server, eventually, free_port},
};

/// Sends the head of a request, and neither sends nor reads anything more.
fn begin(port: u16, method: &str, path: &str, header: &str) -> TcpStream {
    let mut socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
    write!(
        socket,
        "{method} {path} HTTP/1.1\r\nHost: 127.0.0.1\r\n{header}\r\n\r\n"
    )
    .unwrap();
    socket
}

/// Reads and writes in flight.
fn in_flight(server: &Server) -> [u32; 2] {
    let metrics = server.admin.get("/metrics").text();
    ["readOnly", "mutating"].map(|kind| {
        let name = format!("apiserver_current_inflight_requests{{request_kind=\"{kind}\"}} ");
        metrics
            .lines()
            .find_map(|line| line.strip_prefix(&name))
            .map_or(0, |count| count.parse().unwrap())
    })
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn a_full_server_refuses_users_and_answers_probes() {
    let (plane, port) = (ControlPlane::shared(), free_port());
    let notes = Notes::new(plane);
    let limits = [
        "--max-requests-inflight=1",
        "--max-mutating-requests-inflight=1",
        "--request-timeout=10m",
    ];
    let server = notes.serve(plane, &limits);
    // More than the buffers on the way can hold.
    for n in 0..24 {
        assert_eq!(
            server
                .admin
                .post(
                    &notes.path,
                    &notes.note(&format!("n{n}"), &"x".repeat(1 << 20))
                )
                .code,
            201
        );
    }
    let (alice, one) = (plane.client("alice"), format!("{}/n0", notes.path));
    let _proxy = Kubectl::new(plane.kubeconfig_for(server.port, "alice-token")).proxy(port, &[]);

    let slow_write = begin(port, "POST", &notes.path, "Content-Length: 100");
    eventually("the write has its slot", || in_flight(&server) == [0, 1]);
    assert_eq!(
        server.client("alice").code(&one),
        200,
        "reads have slots of their own"
    );

    // The server ends an unread list after some seconds, so on a slow machine this takes another round.
    eventually("a round with both slots taken throughout", || {
        let _unread = begin(port, "GET", &notes.path, "Accept-Encoding: identity");
        eventually("the list has its slot", || in_flight(&server) == [1, 1]);

        // The APIService becomes available only if the aggregator's probes and discovery get through.
        let _registered = plane.register(&server);
        assert_eq!(
            ["/healthz", "/livez", "/readyz"].map(|path| server.anonymous.code(path)),
            [200; 3]
        );
        assert_eq!(alice.code(&format!("/apis/{}", notes.api_version())), 200);
        assert_eq!(
            plane
                .admin
                .patch(&one, &json!({"spec": {"mended": true}}))
                .code,
            200
        );
        assert_eq!(plane.admin.code(&one), 200);
        let replies = [
            alice.get(&one),
            alice.post(&notes.path, &notes.note("a", "")),
            alice.delete(&one),
        ];
        if in_flight(&server) != [1, 1] {
            return false;
        }
        for reply in replies {
            assert_eq!((reply.code, reply.header("retry-after")), (429, "1"));
            assert_eq!(reply.json()["reason"], "TooManyRequests");
        }
        true
    });

    drop(slow_write);
    eventually("the slots are free", || in_flight(&server) == [0, 0]);
    assert_eq!(
        [
            server.client("alice").code(&one),
            server.client("alice").delete(&one).code
        ],
        [200, 200]
    );
}
