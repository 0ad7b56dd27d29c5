//! The audit log's sinks, and what it must never have. Its events are compared with kube-apiserver's behind a cluster.

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    process::Command,
};

use serde_json::{Value, json};

use crate::{
    fixtures::{NOTES, note},
    support::{Output, Server, binary, check_each, eventually, note_crd, scratch},
};

const TOKENS: &str = "/apis/delegate.example.com/v1/tokens";

fn policy_flag(rules: Value) -> String {
    let policy = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules});
    format!(
        "--audit-policy-file={}",
        scratch().write("policy.json", policy.to_string()).display()
    )
}

/// It records all of each request for a resource, and that `/livez` was asked for.
fn audited(flags: &[&str]) -> Server {
    let policy = policy_flag(
        json!([{"level": "Metadata", "nonResourceURLs": ["/livez"]}, {"level": "None", "nonResourceURLs": ["*"]}, {"level": "RequestResponse"}]),
    );
    let crd = scratch().write("crd.json", note_crd("test.example.com").to_string());
    Server::dev(
        binary(),
        &[
            &[&policy, "--store=memory", "--crd", crd.to_str().unwrap()],
            flags,
        ]
        .concat(),
    )
}

fn create(server: &Server, name: &str, bytes: usize) -> u16 {
    let mut object = note(name, json!({}));
    object["spec"]["text"] = "x".repeat(bytes).into();
    server.admin.post(NOTES, &object).code
}

fn events(log: &std::path::Path) -> Vec<Value> {
    fs::read_to_string(log)
        .unwrap()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

#[test]
fn the_value_of_a_token_is_never_written() {
    let log = scratch().join("audit.log");
    let server = audited(&["--audit-log-path", log.to_str().unwrap()]);
    let token = json!({"apiVersion": "delegate.example.com/v1", "kind": "Token", "metadata": {"name": "a"}, "spec": {}});
    let issued = server.admin.post(TOKENS, &token).ok();
    let value = issued["status"]["value"].as_str().unwrap();
    server.admin.put(&format!("{TOKENS}/a"), &issued);
    assert_eq!(
        server
            .admin
            .patch(
                &format!("{TOKENS}/a"),
                &json!({"metadata": {"labels": {"a": value}}})
            )
            .code,
        422
    );
    server
        .anonymous
        .with_token(value)
        .get(&format!("{TOKENS}/a"))
        .ok();
    let events = events(&log);
    assert_eq!(
        (events.len(), &events[1]["objectRef"]["name"]),
        (8, &json!("a"))
    );
    assert!(!json!(events).to_string().contains(&value[..40]));
}

#[test]
fn files_are_rotated_and_what_is_too_large_is_marked() {
    let folder = scratch();
    let path = format!("--audit-log-path={}", folder.join("audit.log").display());
    let limits = "--audit-log-maxsize=1 --audit-log-maxbackup=2 --audit-log-compress --audit-log-truncate-enabled";
    let server = audited(&Vec::from_iter(limits.split(' ').chain([&*path])));
    folder.write("audit-mine.log", "");
    (0..60).for_each(|n| assert_eq!(create(&server, &format!("n{n}"), 40_000), 201));
    create(&server, "large", 200_000);
    let last = events(&folder.join("audit.log")).pop().unwrap();
    assert_eq!(
        json!([
            last["objectRef"]["name"],
            last["annotations"]["audit.k8s.io/truncated"],
            last["requestObject"]
        ]),
        json!(["large", "true", null])
    );
    let mut files = Vec::from_iter(
        fs::read_dir(folder.path())
            .unwrap()
            .map(|it| it.unwrap().file_name().into_string().unwrap()),
    );
    files.sort();
    assert!(
        files[..2].iter().all(|it| it.ends_with(".log.gz"))
            && files[2..] == ["audit-mine.log", "audit.log"],
        "{files:?}"
    );
}

#[test]
fn a_sink_that_is_stuck_costs_events_or_if_it_is_strict_requests() {
    for (mode, code, counter) in [
        ("blocking", 201, "error_total{plugin=\"log\"}"),
        ("blocking-strict", 500, "requests_rejected_total{}"),
    ] {
        let pipe = scratch().join("pipe");
        Output::of(Command::new("mkfifo").arg(&pipe)).ok();
        let _never_read = fs::File::options()
            .read(true)
            .write(true)
            .open(&pipe)
            .unwrap();
        let server = audited(&[
            "--audit-log-path",
            pipe.to_str().unwrap(),
            "--audit-log-mode",
            mode,
            "--audit-log-batch-buffer-size=10",
        ]);
        assert_eq!(create(&server, "fills-the-pipe", 200_000), 201);
        (0..100).for_each(|n| assert_eq!(create(&server, &format!("n{n}"), 10), code));
        assert_eq!(server.admin.code("/livez"), 200);
        assert!(
            server.admin.metric(&format!("apiserver_audit_{counter}")) >= Some(100.0),
            "{mode}"
        );
    }
}

#[test]
fn a_webhook_gets_a_batch_again_if_it_fails_and_the_rest_at_shutdown() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let kubeconfig = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "a",
        "clusters": [{"name": "a", "cluster": {"server": format!("http://{}/events?key=1", listener.local_addr().unwrap())}}],
        "users": [{"name": "a", "user": {}}], "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
    });
    let kubeconfig = scratch().write("kubeconfig", kubeconfig.to_string());
    let timing = "--audit-webhook-initial-backoff=10ms --audit-webhook-batch-max-size=3 --audit-webhook-batch-max-wait=1h";
    let mut server =
        audited(&Vec::from_iter(timing.split(' ').chain([
            "--audit-webhook-config-file",
            kubeconfig.to_str().unwrap(),
        ])));
    listener.set_nonblocking(true).unwrap();
    let answer = |code: u16| {
        let mut socket = crate::support::eventually_some("a call", || listener.accept().ok()).0;
        let mut reader = BufReader::new(&socket);
        let head = Vec::from_iter(
            (&mut reader)
                .lines()
                .map(Result::unwrap)
                .take_while(|line| !line.is_empty()),
        );
        assert_eq!(head[0], "POST /events?key=1 HTTP/1.1");
        let length = head
            .iter()
            .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let list: Value = serde_json::from_reader(reader.take(length.unwrap())).unwrap();
        write!(
            socket,
            "HTTP/1.1 {code} X\r\nconnection: close\r\ncontent-length: 0\r\n\r\n"
        )
        .unwrap();
        assert_eq!(list["kind"], "EventList");
        Value::from_iter(
            list["items"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| it["objectRef"]["name"].clone()),
        )
    };
    create(&server, "a", 1);
    create(&server, "b", 1);
    assert_eq!(
        [answer(500), answer(200)],
        [(); 2].map(|()| json!([null, "a", null]))
    );
    server.process.signal("TERM");
    assert_eq!(answer(200), json!(["b"]));
    eventually("it ends", || {
        server.process.exited().is_some_and(|it| it.success())
    });
}

#[test]
fn what_would_record_nothing_stops_the_start() {
    let good = policy_flag(json!([{"level": "Metadata"}]));
    let cases = [
        (vec![good.clone()], "needs --audit-log-path"),
        (
            vec!["--audit-log-path=-".into()],
            "without --audit-policy-file",
        ),
        (
            vec![good, "--audit-log-path=.".into()],
            "cannot write to --audit-log-path",
        ),
        (
            vec![policy_flag(json!([])), "--audit-log-path=-".into()],
            "no rules",
        ),
        (
            vec![
                policy_flag(json!([{"level": "metadata"}])),
                "--audit-log-path=-".into(),
            ],
            "rules[0].level",
        ),
    ];
    check_each(cases, |(flags, cause)| {
        let refusal = Output::of(
            Command::new(binary())
                .args(["dev", "--secure-port=0"])
                .args(&flags)
                .current_dir(scratch().path()),
        )
        .err();
        assert!(refusal.contains(cause), "{flags:?}: {refusal}");
    });
}
