//! One user's requests, however many or heavy, leave room for the others.

use std::{
    collections::BTreeMap,
    fs,
    sync::{Arc, Barrier, Mutex, mpsc},
    thread,
    time::Duration,
};

use kube_delegate::{Context, Delegate, Server as Builder, Storage, Store};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{
    fixtures::{NOTES, Note, Running, note},
    limits::{dev, open_watches},
    support::{Client, PATIENCE, Scratch, Server, eventually, scratch},
};

fn as_user(server: &Server, user: &str) -> Client {
    server.admin.with_header("impersonate-user", user)
}

fn holding(name: &str, spec: Value) -> Value {
    let mut object = note(name, json!({"a": "a"}));
    object["spec"] = spec;
    object
}

/// The most memory that it has had, in MiB.
fn peak_memory(server: &Server) -> usize {
    let status = fs::read_to_string(format!("/proc/{}/status", server.process.id())).unwrap();
    let line = status
        .lines()
        .find(|line| line.starts_with("VmHWM:"))
        .unwrap();
    line.split_whitespace()
        .nth(1)
        .unwrap()
        .parse::<usize>()
        .unwrap()
        / 1024
}

#[test]
fn one_user_cannot_take_every_watch() {
    let (server, _folder) = dev(&["--store=memory", "--max-watches=8"]);
    let [alice, bob] = ["alice", "bob"].map(|user| as_user(&server, user));
    let path = format!("{NOTES}?watch=true");
    let mut open: Vec<_> = (0..6).map(|_| alice.watch(&path)).collect();
    let refused = alice.get(&path);
    assert_eq!((refused.code, refused.header("retry-after")), (429, "1"));
    let long_selector = format!("{path}&labelSelector={}", vec!["a"; 1000].join(","));
    assert_eq!(bob.code(&long_selector), 429, "it needs four slots");
    let padded = bob.with_header("x-padding", &"x".repeat(10_000));
    assert_eq!(padded.code(&path), 429, "this needs three");
    assert_eq!(bob.http1().code(&path), 429, "and so does this");
    open.push(bob.watch(&path));
}

#[test]
fn a_write_with_large_headers_takes_more_slots() {
    let (server, _folder) = dev(&["--store=memory", "--max-mutating-requests-inflight=4"]);
    let padded = |user| as_user(&server, user).with_header("x-padding", &"x".repeat(20_000));
    let _unfinished = ["alice", "bob"].map(|user| {
        padded(user)
            .with_header("content-length", "100")
            .begin("POST", NOTES)
    });
    let in_flight = r#"apiserver_current_inflight_requests{request_kind="mutating"} 2"#;
    eventually("the writes have their slots", || {
        server.admin.get("/metrics").text().contains(in_flight)
    });
    let refused = as_user(&server, "carol").post(NOTES, &note("a", json!({})));
    assert_eq!(refused.code, 429);
}

#[test]
fn what_http1_clients_have_not_read_stays_within_their_share() {
    let (server, _folder) = dev(&["--store=memory"]);
    let text = json!({"text": "x".repeat(300_000)});
    for n in 0..30 {
        server
            .admin
            .post(NOTES, &holding(&format!("n{n}"), text.clone()))
            .ok();
    }
    let (alice, at_start) = (as_user(&server, "alice"), peak_memory(&server));
    let path = format!("{NOTES}?watch=true");
    let _unread = Vec::from_iter((0..100).map(|_| alice.begin("GET", &path)));
    eventually("one is cut off", || {
        server.log().contains("its client is not reading")
    });
    let growth = peak_memory(&server) - at_start;
    assert!(growth < 64, "{growth} MiB");
}

#[test]
fn one_user_cannot_take_every_slot() {
    let (server, _folder) = dev(&["--store=memory", "--max-mutating-requests-inflight=4"]);
    let [alice, bob] = ["alice", "bob"].map(|user| as_user(&server, user));
    let unfinished = || {
        alice
            .with_header("content-length", "100")
            .begin("POST", NOTES)
    };
    let _held = [unfinished(), unfinished(), unfinished()];
    let in_flight = r#"apiserver_current_inflight_requests{request_kind="mutating"} 3"#;
    eventually("the writes have their slots", || {
        server.admin.get("/metrics").text().contains(in_flight)
    });
    assert_eq!(
        [&alice, &bob].map(|user| user.post(NOTES, &note("a", json!({}))).code),
        [429, 201]
    );
}

/// The hook stands for any long computing: it keeps its thread until the test lets it go.
#[test]
fn large_writes_hold_up_no_health_check_and_store_nothing_after_their_deadline() {
    let (entered, has_entered) = mpsc::channel();
    let (release, released) = mpsc::channel::<()>();
    let released = Arc::new(Mutex::new(released));
    let notes = Storage::memory()
        .delegate::<Note>()
        .validate(move |_, _, new| {
            if new.spec.stars.is_some() {
                entered.send(()).unwrap();
                released.lock().unwrap().recv_timeout(PATIENCE).unwrap();
            }
            std::future::ready(Ok(()))
        });
    let one_worker = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()
        .unwrap();
    let running = Running::on(one_worker, Builder::builder().resource(notes));
    let admin = &running.admin;
    admin
        .post(
            NOTES,
            &holding("large", json!({"text": "x".repeat(1 << 20)})),
        )
        .ok();

    let path = format!("{NOTES}/large");
    thread::scope(|scope| {
        let write = scope.spawn(|| {
            admin
                .patch(
                    &format!("{path}?timeout=3s"),
                    &json!({"spec": {"stars": 1}}),
                )
                .code
        });
        has_entered.recv_timeout(PATIENCE).unwrap();
        assert_eq!(
            [admin.code("/livez"), admin.reconnected().code("/livez")],
            [200; 2]
        );
        admin.post(NOTES, &note("small", json!({}))).ok();
        thread::sleep(Duration::from_secs(3));
        release.send(()).unwrap();
        assert_eq!(write.join().unwrap(), 504);
    });
    assert_eq!(admin.get(&path).ok()["spec"]["stars"], Value::Null);
}

#[test]
fn small_patches_of_large_objects_wait_for_memory() {
    const OBJECTS: usize = 8;
    let (server, _folder) = dev(&["--store=memory", "--max-mutating-memory-inflight=64Mi"]);
    let dense = json!({"list": vec![json!({"a": 0}); 30_000]});
    let patch = |n| {
        server
            .admin
            .patch(
                &format!("{NOTES}/n{n}"),
                &json!({"metadata": {"labels": {"a": "b"}}}),
            )
            .code
    };
    let at_start = peak_memory(&server);
    for n in 0..=OBJECTS {
        assert_eq!(
            server
                .admin
                .post(NOTES, &holding(&format!("n{n}"), dense.clone()))
                .code,
            201
        );
    }
    assert_eq!(patch(OBJECTS), 200);
    let for_one = peak_memory(&server) - at_start;

    let together = Barrier::new(OBJECTS);
    thread::scope(|scope| {
        for n in 0..OBJECTS {
            let together = &together;
            scope.spawn(move || {
                together.wait();
                assert_eq!(patch(n), 200);
            });
        }
    });
    let for_all = peak_memory(&server) - at_start;
    assert!(
        for_all < 3 * for_one,
        "one patch took {for_one} MiB, and {OBJECTS} took {for_all}"
    );
}

#[test]
fn watches_and_writes_share_one_budget() {
    let (server, _folder) = dev(&["--store=memory", "--max-memory-inflight=8Mi"]);
    let padded = server.admin.with_header("x-padding", &"x".repeat(200_000));
    let path = format!("{NOTES}?watch=true");
    let open = Vec::from_iter((0..20).map(|_| padded.watch(&path)));
    let large = holding("large", json!({"text": "x".repeat(1 << 20)}));
    let create = || server.admin.post(&format!("{NOTES}?timeout=2s"), &large);
    assert_eq!(create().code, 429);
    // The write that waited held nothing, and what is small still fits.
    server.admin.post(NOTES, &note("small", json!({}))).ok();

    let refused = |_| padded.code(&format!("{path}&timeoutSeconds=5")) == 429;
    thread::scope(|scope| {
        let more = Vec::from_iter((0..20).map(|n| scope.spawn(move || refused(n))));
        assert!(more.into_iter().any(|it| it.join().unwrap()));
        assert_eq!(server.admin.reconnected().code("/livez"), 200);
    });
    drop(open);
    eventually("the watches have ended", || create().code == 201);
}

#[test]
fn replies_that_outlast_their_requests_count_towards_their_users_share() {
    for (path, bytes) in [
        (NOTES.into(), 100_000),
        (format!("{NOTES}/a"), 200_000),
        (NOTES.into(), 200_000),
    ] {
        let (server, _folder) = dev(&["--store=memory"]);
        let object = holding("a", json!({"text": "x".repeat(bytes)}));
        server.admin.post(NOTES, &object).ok();
        let (alice, path) = (as_user(&server, "alice"), format!("{path}?timeout=2s"));
        let (at_start, mut unread) = (peak_memory(&server), Vec::new());
        let has_to_wait = (0..800).any(|_| {
            unread.push(alice.unread(&path));
            unread.last().unwrap().status() != 200
        });
        assert!(
            has_to_wait && peak_memory(&server) - at_start < 96,
            "{path}"
        );
        as_user(&server, "bob").reconnected().get(&path).ok();
    }
}

#[test]
fn a_connection_that_leaves_a_reply_unread_is_closed() {
    let (server, _folder) = dev(&["--store=memory", "--request-timeout=5s"]);
    let object = holding("a", json!({"text": "x".repeat(200_000)}));
    server.admin.post(NOTES, &object).ok();
    let (path, reader) = (format!("{NOTES}/a"), server.admin.reconnected());
    let watches = [reader.clone(), reader.http1()].map(|reader| {
        for path in [&path, NOTES, "/livez"] {
            assert_eq!(reader.code(path), 200);
        }
        let mut events = reader.watch(&format!("{NOTES}?watch=1"));
        assert_eq!(events.event()["type"], "ADDED");
        events
    });
    // A watch keeps a connection from being closed as idle.
    let idler = as_user(&server, "alice").reconnected();
    let _watch = idler.unread(&format!("{NOTES}?watch=1&labelSelector=none"));
    assert_eq!(open_watches(&server.admin), 3);
    let _unread = Vec::from_iter((0..100).map(|_| idler.unread(&path)));

    eventually("it is closed", || open_watches(&server.admin) == 2);
    reader.delete(&path).ok();
    for mut events in watches {
        assert_eq!(events.event()["type"], "DELETED");
    }
}

#[test]
fn copies_and_scripts_need_little_of_the_budget() {
    let (server, _folder) = dev(&["--store=memory", "--max-memory-inflight=8Mi"]);
    let padded = server.admin.with_header("x-padding", &"x".repeat(200_000));
    let _open = Vec::from_iter((0..20).map(|_| padded.watch(&format!("{NOTES}?watch=true"))));
    let path = format!("{NOTES}/a?fieldManager=test");
    let script = format!(
        "{{apiVersion: test.example.com/v1, kind: Note, metadata: {{name: a}}, spec: {{text: '{}'}}}}",
        "cd - && ls -l * ; ".repeat(50)
    );
    let send = |kind, body: String| server.admin.send("PATCH", &path, kind, body).code;
    assert_eq!(send("application/apply-patch+yaml", script), 201);
    let copy = json!([{"op": "copy", "from": "/spec/text", "path": "/spec/again"}]);
    assert_eq!(send("application/json-patch+json", copy.to_string()), 200);
}

#[test]
fn managed_fields_that_cannot_fit_are_not_made() {
    let (server, _folder) = dev(&["--store=memory"]);
    let nested = (0..45).fold(json!(0), |inner, _| json!({"": inner}));
    let spec = Map::from_iter((0..4000).map(|n| (n.to_string(), nested.clone())));
    let created = server.admin.post(NOTES, &holding("a", spec.into())).ok();
    assert_eq!(created["metadata"]["managedFields"], Value::Null);
    let path = format!("{NOTES}/a?fieldManager=test&dryRun=All");
    let refusal = server.admin.apply(&path, &note("a", json!({})));
    assert_eq!(refusal.code, 413);
    assert!(refusal.text().contains("managedFields"));
}

#[test]
fn a_store_of_structs_takes_lighter_objects() {
    #[derive(kube::CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
    #[kube(group = "test.example.com", version = "v1", kind = "Grid")]
    struct GridSpec {
        cells: Vec<BTreeMap<String, u8>>,
    }
    struct Discarding;
    impl Store<Grid> for Discarding {
        async fn create(&self, _: &Context, grid: Grid) -> kube_delegate::Result<Grid> {
            Ok(grid)
        }
    }
    let running = Running::start(Builder::builder().resource(Delegate::new(Discarding)));
    let grid = json!({
        "apiVersion": "test.example.com/v1", "kind": "Grid", "metadata": {"name": "a"},
        "spec": {"cells": vec![json!({"a": 0}); 150_000]},
    });
    let refusal = running.admin.post("/apis/test.example.com/v1/grids", &grid);
    assert_eq!(refusal.code, 413);
    assert!(refusal.text().contains("too many maps and lists"));
}

#[test]
fn large_bodies_that_wait_for_memory_all_get_through_one_connection() {
    let (server, _folder) = dev(&["--store=memory", "--max-mutating-memory-inflight=1Mi"]);
    thread::scope(|scope| {
        for n in 0..12 {
            let object = holding(&format!("n{n}"), json!({"text": "x".repeat(400_000)}));
            let admin = &server.admin;
            scope.spawn(move || assert_eq!(admin.post(NOTES, &object).code, 201));
        }
    });
}

#[test]
fn a_conflict_under_a_huge_key_gets_a_small_refusal() {
    let (server, _folder) = dev(&["--store=memory"]);
    let apply = |manager: &str, value: u8| {
        let fields: Map<_, _> = (0..5000).map(|n| (format!("f{n}"), json!(value))).collect();
        let object = holding("a", json!({"k".repeat(100_000): fields}));
        server
            .admin
            .apply(&format!("{NOTES}/a?fieldManager={manager}"), &object)
    };
    assert_eq!(apply("first", 1).code, 201);
    let refusal = apply("second", 2);
    assert_eq!(refusal.code, 409);
    assert!(
        refusal.json()["message"]
            .as_str()
            .unwrap()
            .starts_with("Apply failed with 5000 conflicts")
    );
    assert!(refusal.body.len() < 1 << 20, "{}", refusal.body.len());
}

#[test]
fn an_object_that_is_too_heavy_to_parse_is_refused_before_it_is_parsed() {
    let (server, _folder) = dev(&["--store=memory"]);
    server.admin.post(NOTES, &note("a", json!({}))).ok();
    let at_start = peak_memory(&server);
    let nested = format!("{}0{}", r#"{"":"#.repeat(50), "}".repeat(50));
    let patch = format!(r#"{{"spec":{{"l":[{}]}}}}"#, vec![nested; 12_000].join(","));
    let path = format!("{NOTES}/a");
    let refusal = server
        .admin
        .send("PATCH", &path, "application/merge-patch+json", patch);
    assert_eq!(refusal.code, 413);
    assert!(refusal.text().contains("too many maps and lists"));
    assert!(peak_memory(&server) < at_start + 64);
}

#[test]
fn a_deep_object_is_not_blown_up_by_indentation() {
    let (server, _folder) = dev(&["--store=memory"]);
    let mut spec = (0..90).fold(json!(vec![0; 20_000]), |inner, _| json!({"a": inner}));
    spec["onlyInJson"] = "\u{7f}\u{85}\u{2028}".into();
    server.admin.post(NOTES, &holding("a", spec.clone())).ok();
    let as_yaml = server.admin.with_header("accept", "application/yaml");
    for path in [format!("{NOTES}/a"), NOTES.into()] {
        let text = as_yaml.get(&path).text();
        let start = text.find('{').unwrap();
        let object = serde_json::Deserializer::from_str(&text[start..])
            .into_iter::<Value>()
            .next();
        assert!(text.len() < 100_000, "{path}");
        assert!(text.contains(r"\u007F\u0085\u2028"), "{path}");
        assert!(object.unwrap().unwrap()["spec"] == spec);
    }
}

#[test]
fn a_dense_object_is_read_without_being_parsed() {
    let (server, _folder) = dev(&["--store=memory"]);
    let dense = holding("a", json!({"list": vec![json!({"a": 0}); 150_000]}));
    server.admin.post(NOTES, &dense).ok();
    let as_yaml = server.admin.with_header("accept", "application/yaml");
    let read: Value = serde_json::from_str(&as_yaml.get(&format!("{NOTES}/a")).text()).unwrap();
    assert!(read["spec"] == dense["spec"]);
    let refusal = server
        .admin
        .get(&format!("{NOTES}?fieldSelector=@where=true"));
    assert_eq!(refusal.code, 400);
    assert!(refusal.text().contains("too much memory"));
}

/// A server on SQLite with no cache, and `count` notes of a megabyte.
fn with_large_notes(count: usize) -> (Server, Scratch, Scratch) {
    let data = scratch();
    let store = format!("--store=sqlite:{}", data.join("store.db").display());
    let (server, folder) = dev(&[&store, "--storage-cache-size=0"]);
    let spec = json!({"text": "x".repeat(1 << 20)});
    for n in 0..count {
        let created = server
            .admin
            .post(NOTES, &holding(&format!("n{n}"), spec.clone()));
        assert_eq!(created.code, 201);
    }
    (server, folder, data)
}

#[test]
fn lists_that_nobody_reads_hold_only_their_users_share() {
    let (server, _folder, _data) = with_large_notes(20);
    let [alice, bob] = ["alice", "bob"].map(|user| as_user(&server, user));
    let at_start = peak_memory(&server);
    let _unread = Vec::from_iter((0..250).map(|_| alice.begin("GET", NOTES)));
    let in_full = bob.get(NOTES).ok();
    assert_eq!(in_full["items"].as_array().unwrap().len(), 20);
    let taken = peak_memory(&server) - at_start;
    assert!(taken < 200, "{taken} MiB");
}

#[test]
fn deleting_a_collection_does_not_hold_it() {
    const OBJECTS: usize = 300;
    let (server, _folder, _data) = with_large_notes(OBJECTS);
    let at_start = peak_memory(&server);
    let metadata = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
    server
        .admin
        .with_header("accept", metadata)
        .delete(NOTES)
        .ok();
    assert_eq!(server.admin.get(NOTES).ok()["items"], json!([]));
    let taken = peak_memory(&server) - at_start;
    assert!(taken < OBJECTS * 3 / 4, "{taken} MiB");
}
