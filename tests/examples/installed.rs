//! Examples that run with exactly the rights that their `manifests` command grants.

use std::{
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
    path::PathBuf,
    process::Command,
    sync::LazyLock,
};

use serde_json::{Value, json};

use crate::support::{ControlPlane, Output, PATIENCE, Server, example, scratch};

/// Apart from the shared one, since its servers and controllers run until the last test has ended.
pub(crate) static PLANE: LazyLock<ControlPlane> = LazyLock::new(|| {
    let rule =
        json!({"level": "Metadata", "verbs": ["list"], "userGroups": ["system:serviceaccounts"]});
    let policy = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [rule]});
    ControlPlane::start_with(&[
        &format!(
            "--audit-policy-file={}",
            scratch().write("policy.json", policy.to_string()).display()
        ),
        &format!("--audit-log-path={}", AUDIT_LOG.display()),
    ])
});

static AUDIT_LOG: LazyLock<PathBuf> = LazyLock::new(|| scratch().join("audit.log"));

/// How many times an installed example has asked to list `resource`.
pub(crate) fn lists_by(name: &str, resource: &str) -> usize {
    let (log, user) = (
        std::fs::read_to_string(&*AUDIT_LOG).unwrap(),
        format!("system:serviceaccount:{name}:{name}"),
    );
    let events = log
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let asked = events
        .filter(|event| event["stage"] == "RequestReceived" && event["user"]["username"] == user);
    asked
        .filter(|event| event["objectRef"]["resource"] == resource)
        .count()
}

/// Applies an example's manifests, which put it in a namespace of its own name.
pub(crate) fn install(name: &str) {
    // With --register they hold no APIService, so the test can add one that leads to loopback.
    let manifests = Output::of(Command::new(example(name)).args(["manifests", "--register"])).ok();
    PLANE
        .kubectl("admin")
        .run_with(&["apply", "--validate=false", "-f-"], manifests)
        .ok();
    // Once later grants apply, so do those.
    for namespace in [None, Some(name)] {
        PLANE.grant("nobody", namespace, json!([]));
    }
}

/// Starts a replica of an installed example.
pub(crate) fn replica(name: &str, flags: &[&str]) -> Server {
    let kubeconfig = format!(
        "--kubeconfig={}",
        PLANE.service_account_kubeconfig(name, name).display()
    );
    PLANE.serve(example(name), &[&[kubeconfig.as_str()], flags].concat())
}

/// Calls a stand-in, which must succeed.
#[track_caller]
pub(crate) fn ask(address: SocketAddr, method: &str) -> Value {
    assert!(address.ip().is_loopback(), "{address}");
    let (mut stream, mut reply) = (TcpStream::connect(address).unwrap(), String::new());
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
        .write_all(format!("POST /{method} HTTP/1.0\r\n\r\n").as_bytes())
        .unwrap();
    stream.read_to_string(&mut reply).unwrap();
    assert!(reply.starts_with("HTTP/1.0 200"), "{reply}");
    serde_json::from_str(reply.split_once("\r\n\r\n").unwrap().1).unwrap()
}

/// Checks that kubectl failed, and said all of `words`.
#[track_caller]
pub(crate) fn refused(output: Output, words: &[&str]) {
    let message = output.err();
    assert!(
        words.iter().all(|word| message.contains(word)),
        "{words:?} are not all in: {message}"
    );
}
