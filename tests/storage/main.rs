//! The built-in storage under faults, with the real binary and the real databases.

#[path = "../support/mod.rs"]
mod support;

mod backups;
mod edits;
mod encryption;
mod growth;
mod history;
mod import;
mod import_cluster;
mod import_large;
mod import_mistakes;
mod large_objects;
mod linearizability;
mod pages;
mod passwords;
mod postgres;
mod postgres_setups;
mod postgres_tls;
mod relay;
mod replicas;
mod sqlite;

use std::{collections::BTreeMap, path::Path, process::Command, sync::Mutex, thread};

use serde_json::{Value, json};
use support::{Client, Events, Process, Server, binary, eventually, free_port, note_crd, scratch};

const NOTES: &str = "/apis/storage.example.com/v1/namespaces/default/notes";

fn serve(store: &str) -> Server {
    serve_with(&binary(), store, &[])
}

fn serve_with(program: &Path, store: &str, flags: &[&str]) -> Server {
    let crd = scratch().write("crd.json", note_crd("storage.example.com").to_string());
    let (store, crd) = (
        format!("--store={store}"),
        format!("--crd={}", crd.display()),
    );
    Server::dev(program, &[&[&*store, &crd], flags].concat())
}

/// What the binary prints as it refuses to start.
fn refusal(store: &str, env: &[(&str, &str)]) -> String {
    let mut command = Command::new(binary());
    command.args([
        "dev",
        &format!("--secure-port={}", free_port()),
        &format!("--store={store}"),
        "--dir",
    ]);
    let mut process = Process::spawn(command.arg(scratch().path()).envs(env.iter().copied()));
    assert!(!process.wait().success());
    process.log()
}

fn note(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "storage.example.com/v1", "kind": "Note", "metadata": {"name": name}, "spec": spec})
}

fn version(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap()
}

#[track_caller]
fn create(client: &Client, name: &str) -> u64 {
    version(&client.post(NOTES, &note(name, json!({}))).ok())
}

/// Each note's name and version.
fn stored(client: &Client) -> BTreeMap<String, u64> {
    let list = client.get(NOTES).ok();
    let entry = |item: &Value| {
        (
            item["metadata"]["name"].as_str().unwrap().to_owned(),
            version(item),
        )
    };
    list["items"]
        .as_array()
        .unwrap()
        .iter()
        .map(entry)
        .collect()
}

fn watch(client: &Client, after: u64) -> Events {
    client.watch(&format!("{NOTES}?watch=true&resourceVersion={after}"))
}

fn versions(events: &mut Events, count: usize) -> Vec<u64> {
    events
        .take(count)
        .map(|event| version(&event["object"]))
        .collect()
}

/// Creates notes from several threads until `fault` stops them, and gives those that were acknowledged.
fn write_until(client: &Client, fault: impl FnOnce()) -> BTreeMap<String, u64> {
    let acknowledged = Mutex::new(BTreeMap::new());
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                loop {
                    let name = support::unique("note");
                    match client.try_send(
                        "POST",
                        NOTES,
                        "application/json",
                        note(&name, json!({})).to_string(),
                    ) {
                        Ok(reply) if reply.code == 201 => acknowledged
                            .lock()
                            .unwrap()
                            .insert(name, version(&reply.json())),
                        Ok(reply) => return assert_eq!(reply.code, 503, "{}", reply.text()),
                        Err(_) => return,
                    };
                }
            });
        }
        eventually("writes are acknowledged", || {
            acknowledged.lock().unwrap().len() >= 50
        });
        fault();
    });
    acknowledged.into_inner().unwrap()
}

/// Every acknowledged note is stored, and `events` tells of each stored note once, in order.
fn assert_nothing_lost(client: &Client, acknowledged: &BTreeMap<String, u64>, events: &mut Events) {
    create(client, &support::unique("last"));
    let stored = stored(client);
    assert!(
        acknowledged
            .iter()
            .all(|(name, version)| stored.get(name) == Some(version))
    );
    let mut expected = Vec::from_iter(stored.into_values());
    expected.sort_unstable();
    assert_eq!(versions(events, expected.len()), expected);
}

fn survives_kill_9(store: &str) {
    let (mut server, mut acknowledged) = (serve(store), BTreeMap::new());
    let start = version(&server.admin.get(NOTES).ok());
    for _ in 0..3 {
        acknowledged.extend(write_until(&server.admin, || server.process.kill()));
        server.restart();
        assert_nothing_lost(
            &server.admin,
            &acknowledged,
            &mut watch(&server.admin, start),
        );
    }
}
