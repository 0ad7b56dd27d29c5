//! Metrics, logs, health and shutdown.

use std::process::Command;

use serde_json::{Value, json};

use crate::{
    fixtures::{NOTES, next, note},
    limits::dev,
    support::{Output, eventually, eventually_some},
};

#[test]
fn metrics_are_authorized_and_their_labels_bounded() {
    let (server, _folder) = dev(&[]);
    server.admin.post(NOTES, &note("a", json!({}))).ok();
    for path in [
        NOTES,
        "/apis/invented/v1/invented",
        "/invented",
        &format!("{NOTES}/a/invented"),
    ] {
        server.admin.get(path);
    }
    assert_eq!(server.anonymous.code("/metrics"), 403);
    let metrics = server.admin.get("/metrics").text();
    let labels = r#"dry_run="",component="apiserver",group="test.example.com",resource="notes",scope="namespace",subresource="",verb="LIST",version="v1""#;
    for line in [
        "# TYPE apiserver_request_total counter",
        &format!("apiserver_request_total{{code=\"200\",{labels}}} 1"),
        &format!("apiserver_request_duration_seconds_count{{{labels}}} 1"),
        r#"apiserver_current_inflight_requests{request_kind="mutating"} 0"#,
        r#"apiserver_storage_objects{resource="notes.test.example.com"} 1"#,
        r#"apiserver_resource_objects{group="test.example.com",resource="notes"} 1"#,
        &format!(
            "apiserver_request_sli_duration_seconds_count{{{}}} 1",
            labels.replace(r#"dry_run="","#, "")
        ),
        "# TYPE process_cpu_seconds_total counter",
    ] {
        assert!(
            metrics.lines().any(|other| other == line),
            "{line} is not in {metrics}"
        );
    }
    assert!(!metrics.contains("invented"));

    let value = |name: &str| -> f64 {
        metrics
            .lines()
            .find_map(|line| line.strip_prefix(name)?.trim().parse().ok())
            .expect(name)
    };
    assert!((1e6..1e9).contains(&value("process_resident_memory_bytes")));
    let expiry = value("kube_delegate_serving_certificate_expiration_timestamp_seconds");
    assert_eq!(
        ((expiry - value("process_start_time_seconds")) / 86_400.0).round(),
        365.0
    );
}

#[test]
fn a_log_line_says_who_did_what_and_nothing_of_the_body() {
    let (server, _folder) = dev(&["--logging-format=json", "-v=3"]);
    let mut secret = note("a", json!({}));
    secret["spec"]["text"] = json!("hunter2");
    server.admin.post(NOTES, &secret).ok();
    let reply = server
        .admin
        .with_header("audit-id", "the-id")
        .get(&format!("{NOTES}/a"));
    assert_eq!(reply.header("audit-id"), "the-id");
    let line: Value = eventually_some("the line", || {
        serde_json::from_str(server.log().lines().find(|line| line.contains("the-id"))?).ok()
    });
    let fields =
        ["user", "verb", "resource", "name", "code", "audit_id"].map(|field| line[field].clone());
    assert_eq!(
        json!(fields),
        json!(["developer", "get", "notes", "a", 200, "the-id"])
    );
    assert!(line["latency_us"].is_u64() && !server.log().contains("hunter2"));
}

#[test]
fn sigterm_fails_readiness_and_serves_on_through_the_delay() {
    let (mut server, _folder) = dev(&["--shutdown-delay-duration=1h"]);
    let checks = server.anonymous.get("/readyz?verbose").text();
    assert!(
        checks.contains("[+]storage ok\n") && checks.contains("[+]shutdown ok\n"),
        "{checks}"
    );
    server.process.signal("TERM");
    eventually("/readyz to fail", || {
        server
            .anonymous
            .get("/readyz")
            .text()
            .contains("[-]shutdown failed")
    });
    assert_eq!(
        [
            server.anonymous.code("/livez"),
            server.anonymous.code("/healthz"),
            server.admin.reconnected().code(NOTES)
        ],
        [200; 3]
    );
}

#[test]
fn sigterm_ends_watches_cleanly_and_exits_with_zero() {
    let (mut server, _folder) = dev(&[]);
    server.admin.post(NOTES, &note("a", json!({}))).ok();
    let path = format!("{NOTES}?watch=true&allowWatchBookmarks=true");
    let mut watches = [server.admin.watch(&path), server.admin.http1().watch(&path)];
    watches
        .iter_mut()
        .for_each(|events| assert_eq!(next(events, 2), ["ADDED a", "BOOKMARK "]));
    server.process.signal("TERM");
    watches
        .iter_mut()
        .for_each(|events| assert_eq!(next(events, 9), ["BOOKMARK "]));
    assert!(server.process.wait().success());
}

#[test]
fn the_developer_may_impersonate_and_the_log_names_both() {
    let (server, _folder) = dev(&["--store=memory"]);
    server
        .admin
        .with_header("impersonate-user", "bob")
        .post(NOTES, &note("a", json!({})))
        .ok();
    eventually("the line", || {
        server
            .log()
            .contains(r#"user="bob" impersonator="developer" verb="create""#)
    });
    assert_eq!(
        server
            .anonymous
            .with_header("impersonate-user", "bob")
            .code(NOTES),
        403
    );
}

#[test]
fn a_head_gets_no_body() {
    let (server, _folder) = dev(&["--store=memory"]);
    for (client, code) in [
        (&server.admin, 200),
        (&server.admin.http1(), 200),
        (&server.anonymous, 403),
    ] {
        let reply = client.send("HEAD", NOTES, "", "");
        assert_eq!((reply.code, reply.body.len()), (code, 0));
    }
}

#[test]
fn a_handshake_uses_the_curve_that_the_client_began_with() {
    let (server, _folder) = dev(&[]);
    let address = format!("127.0.0.1:{}", server.port);
    for (offered, used) in [
        ("X25519:P-256:P-384", "X25519"),
        ("P-256:P-384", "prime256v1"),
        ("P-384", "secp384r1"),
    ] {
        let arguments = ["s_client", "-connect", &address, "-groups", offered];
        let said = Output::of(Command::new("openssl").args(arguments)).stdout;
        let key = said.lines().find(|line| line.contains("Temp Key"));
        assert!(key.is_some_and(|line| line.contains(used)), "{said}");
    }
}
