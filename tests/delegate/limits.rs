//! Past a limit the refusal is a Status, and everyone else is still served.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use futures::StreamExt;
use kube::api::{Api, WatchParams};
use kube_delegate::Storage;
use serde_json::json;

use crate::{
    fixtures::{NOTES, Note, Running, next, note},
    support::{Client, Scratch, Server, binary, eventually, note_crd, scratch},
};

pub(crate) fn dev(flags: &[&str]) -> (Server, Scratch) {
    let folder = scratch();
    let crd = format!(
        "--crd={}",
        folder
            .write("crd.json", note_crd("test.example.com").to_string())
            .display()
    );
    (Server::dev(binary(), &[&[&*crd], flags].concat()), folder)
}

#[test]
fn oversized_input_is_refused() {
    let Running { admin, .. } = &Running::of(Storage::memory().delegate::<Note>());
    let path = format!("{NOTES}/a");
    admin.post(NOTES, &note("a", json!({}))).ok();
    let aliases: String = (1..12)
        .map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9)))
        .collect();
    let operations = json!(vec![
        json!({"op": "test", "path": "/kind", "value": "Note"});
        10_001
    ]);
    for client in [admin.clone(), admin.http1()] {
        for (reply, code) in [
            (
                client.send("POST", NOTES, "application/json", "x".repeat(4 << 20)),
                413,
            ),
            (
                client.send("POST", NOTES, "application/json", "[".repeat(100_000)),
                400,
            ),
            (
                client.send(
                    "POST",
                    NOTES,
                    "application/yaml",
                    format!("a0: &a0 [x]\n{aliases}"),
                ),
                400,
            ),
            (
                client.send(
                    "PATCH",
                    &path,
                    "application/json-patch+json",
                    operations.to_string(),
                ),
                413,
            ),
        ] {
            assert_eq!(
                (reply.code, &reply.json()["kind"]),
                (code, &json!("Status"))
            );
        }
    }
}

#[test]
fn an_object_cannot_be_grown_past_the_size_of_a_body() {
    let (Server { admin, .. }, _) = &dev(&["--store=memory"]);
    admin.post(NOTES, &note("a", json!({}))).ok();
    let grow = |key: &str| {
        admin
            .patch(
                &format!("{NOTES}/a"),
                &json!({"spec": {key: "x".repeat(2 << 20)}}),
            )
            .code
    };
    assert_eq!([grow("one"), grow("two")], [200, 413]);
}

#[test]
fn the_deepest_object_can_be_read_and_written_back_in_every_form() {
    let ((mut server, _folder), path) = (dev(&[]), format!("{NOTES}/a"));
    let nested = |depth: usize| {
        let mut object = note("a", json!({}));
        object["spec"] = (1..depth).fold(json!(1), |inner, _| json!({"a": inner}));
        object
    };
    assert_eq!(
        [101, 100].map(|depth| server.admin.post(NOTES, &nested(depth)).code),
        [400, 201]
    );
    assert_eq!(server.admin.patch(&path, &nested(101)).code, 400);
    server.restart();
    let admin = &server.admin;
    admin
        .apply(&format!("{path}?fieldManager=m"), &nested(100))
        .ok();
    let stored = admin.get(&path).ok();
    let yaml = admin.with_header("accept", "application/yaml");
    assert_eq!(
        [
            admin.put(&path, &stored).ok(),
            admin.patch(&path, &stored).ok()
        ],
        [stored.clone(), stored.clone()]
    );
    assert_eq!(
        admin
            .send("PUT", &path, "application/yaml", yaml.get(&path).body)
            .ok(),
        stored
    );
    let replace = json!([{"op": "replace", "path": "", "value": stored}]).to_string();
    assert_eq!(
        admin
            .send("PATCH", &path, "application/json-patch+json", replace)
            .ok(),
        stored
    );

    assert_eq!(
        [
            yaml.code(NOTES),
            admin.code(&format!("{NOTES}?pretty=true"))
        ],
        [200; 2]
    );
    let table = admin.with_header("accept", "application/json;as=Table;v=v1;g=meta.k8s.io");
    let event = table
        .watch(&format!("{NOTES}?watch=true&includeObject=Object"))
        .event();
    assert_eq!(event["object"]["rows"][0]["object"], stored);
}

#[test]
fn watches_past_the_limit_get_429_until_one_ends() {
    let (Server { admin, .. }, _) = &dev(&["--store=memory", "--max-watches=2"]);
    let path = format!("{NOTES}?watch=true");
    let open = [admin.watch(&path), admin.watch(&path)];
    let refused = admin.get(&path);
    assert_eq!((refused.code, refused.header("retry-after")), (429, "1"));
    assert_eq!([admin.code(NOTES), admin.code("/readyz")], [200, 200]);
    drop(open);
    eventually("a free slot", || {
        admin.code(&format!("{path}&timeoutSeconds=1")) == 200
    });
}

pub(crate) fn open_watches(admin: &Client) -> u32 {
    let metrics = admin.get("/metrics").text();
    let counts = metrics
        .lines()
        .filter(|line| line.starts_with("apiserver_longrunning_requests{"));
    counts
        .map(|line| line.rsplit(' ').next().unwrap().parse::<u32>().unwrap())
        .sum()
}

#[test]
fn a_stalled_watcher_is_ended_and_delays_nobody() {
    let running = Running::of(Storage::memory().delegate::<Note>());
    let (admin, path) = (&running.admin, format!("{NOTES}?watch=true"));
    let mut reading = admin.watch(&path);
    let api = Api::<Note>::all(running.server.client());
    let stalled = running
        .runtime
        .block_on(api.watch(&WatchParams::default(), "0"))
        .unwrap()
        .boxed();
    let stalled_http1 = admin.pipeline(&[format!("{path} HTTP/1.1")]);
    let stalled_websocket = admin.websocket(&path);
    eventually("the watches to open", || open_watches(admin) == 4);
    for n in 0..24 {
        let mut big = note(&format!("n{n}"), json!({}));
        big["spec"]["text"] = json!("x".repeat(1 << 20));
        assert_eq!(admin.post(NOTES, &big).code, 201);
        assert_eq!(next(&mut reading, 1), [format!("ADDED n{n}")]);
    }
    eventually("the stalled watches to end", || open_watches(admin) == 1);
    admin.delete(&format!("{NOTES}/n0")).ok();
    assert_eq!(next(&mut reading, 1), ["DELETED n0"]);
    drop((stalled, stalled_http1, stalled_websocket));
}

#[test]
fn an_unread_reply_counts_as_in_flight_and_does_not_hold_up_a_shutdown() {
    let (mut server, _folder) = dev(&["--store=memory", "--request-timeout=1h"]);
    let mut big = note("a", json!({}));
    big["spec"]["text"] = json!("x".repeat(3_000_000));
    assert_eq!(server.admin.post(NOTES, &big).ok()["spec"], big["spec"]);
    // The client's window for a stream is 2 MiB.
    let (runtime, reader) = (
        tokio::runtime::Runtime::new().unwrap(),
        server.admin.reconnected(),
    );
    let open = |path: String| {
        runtime
            .block_on(reader.open("GET", &path, "", Default::default()).unwrap())
            .unwrap()
    };
    let _unread = open(format!("{NOTES}/a"));
    let metrics = server.admin.get("/metrics").text();
    assert!(
        metrics.contains(r#"apiserver_current_inflight_requests{request_kind="readOnly"} 1"#),
        "{metrics}"
    );
    server.process.signal("TERM");
    assert!(server.process.wait().success());
    assert!(
        server
            .log()
            .contains("ending a response that its client is not reading")
    );
}

#[test]
fn a_handshake_that_never_ends_is_cut_off() {
    let (server, _folder) = dev(&["--store=memory"]);
    let mut socket = TcpStream::connect(("127.0.0.1", server.port)).unwrap();
    socket.write_all(&[0x16, 0x03, 0x01, 0x02, 0x00]).unwrap();
    socket
        .set_read_timeout(Some(crate::support::PATIENCE))
        .unwrap();
    assert_eq!(server.admin.code("/readyz"), 200);
    assert_eq!(socket.read(&mut [0]).unwrap(), 0);
}

#[test]
fn headers_may_take_a_mebibyte_and_no_more() {
    let (server, _folder) = dev(&["--store=memory"]);
    for client in [server.admin.clone(), server.admin.http1()] {
        let code = |bytes: usize| {
            client
                .reconnected()
                .with_header("x-padding", &"x".repeat(bytes))
                .code("/livez")
        };
        assert_eq!(code(1_000_000), 200);
        // The connection may close before the client has read its refusal.
        for bytes in [1_050_000, 1_500_000] {
            assert!(matches!(code(bytes), 431 | 0), "{bytes}");
        }
    }
}

#[test]
fn the_soft_limit_on_open_files_is_raised_and_watches_leave_some_under_the_hard_one() {
    let program = scratch().write(
        "limited",
        format!(
            "#!/bin/sh\nexec prlimit --nofile=40:128 {:?} \"$@\"",
            binary()
        ),
    );
    std::fs::set_permissions(
        &program,
        std::os::unix::fs::PermissionsExt::from_mode(0o700),
    )
    .unwrap();
    let server = Server::dev(program, &["--store=memory"]);
    let mut open = Vec::new();
    let status = loop {
        let mut watch = server
            .admin
            .begin("GET", "/apis/delegate.example.com/v1/tokens?watch=true");
        let mut status = [0; 12];
        watch.read_exact(&mut status).unwrap();
        open.push(watch);
        if !status.ends_with(b"200") {
            break status;
        }
    };
    assert_eq!(&status, b"HTTP/1.1 429");
    assert!(open.len() > 80, "{}", open.len());
    for _ in 0..10 {
        assert_eq!(server.anonymous.http1().code("/livez"), 200);
    }
}
