//! Watches over WebSocket: a CRD, our server through the aggregator, and our server directly must behave alike.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde_json::{Value, json};

use crate::support::{
    Client, ControlPlane, binary, eventually, eventually_some, note_crd, scratch, unique_group,
};

const PROTOCOLS: &str = "sec-websocket-protocol";

/// One way to reach the notes of one namespace, which alice may watch.
struct Way {
    name: &'static str,
    anonymous: Client,
    group: String,
    notes: String,
}

impl Way {
    fn new(name: &'static str, anonymous: Client, group: &str) -> Self {
        let plane = ControlPlane::shared();
        let namespace = plane.namespace();
        let rule = json!({"apiGroups": [group], "resources": ["notes"], "verbs": ["watch"]});
        plane.grant("alice", Some(&namespace), json!([rule]));
        Self {
            name,
            anonymous,
            group: group.into(),
            notes: format!("/apis/{group}/v1/namespaces/{namespace}/notes"),
        }
    }

    fn user(&self, name: &str) -> Client {
        self.anonymous.with_token(&format!("{name}-token"))
    }

    fn watch(&self, query: &str) -> String {
        format!("{}?watch=true&{query}", self.notes)
    }

    fn create(&self, name: &str) -> Value {
        let note = json!({
            "apiVersion": format!("{}/v1", self.group), "kind": "Note",
            "metadata": {"name": name}, "spec": {"text": "two\nlines, é"},
        });
        self.user("admin").post(&self.notes, &note).ok()
    }
}

fn token_protocol(token: &str) -> String {
    format!(
        "base64url.bearer.authorization.k8s.io.{}",
        BASE64_URL_SAFE_NO_PAD.encode(token)
    )
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn a_watch_over_websocket_is_served_as_a_crds_is() {
    let plane = ControlPlane::shared();
    let theirs = unique_group();
    plane.install_crd(&note_crd(&theirs));
    let ours = unique_group();
    let crd = scratch().write("crd.json", note_crd(&ours).to_string());
    let server = plane.serve(
        binary(),
        &["--store=memory", &format!("--crd={}", crd.display())],
    );
    let _registered = plane.register(&server);

    for way in [
        Way::new("a CRD", plane.admin.anonymous(), &theirs),
        Way::new("through the aggregator", plane.admin.anonymous(), &ours),
        Way::new("directly", server.anonymous.clone(), &ours),
    ] {
        println!("{}", way.name);
        each_event_is_a_message(&way);
        every_form_is_served(&way);
        handshakes_are_judged(&way);
    }
}

fn each_event_is_a_message(way: &Way) {
    let existing = [way.create("a"), way.create("b")];
    let mut socket = way.user("alice").websocket(&way.watch(""));
    assert_eq!(socket.protocol(), "");
    for note in existing {
        assert_eq!(socket.event(), json!({"type": "ADDED", "object": note}));
    }
    socket.send("this is ignored");
    socket.ping();
    way.user("admin").delete(&format!("{}/b", way.notes)).ok();
    assert_eq!(socket.event()["type"], "DELETED");
}

fn every_form_is_served(way: &Way) {
    let accepting = |kind: &str| {
        let accept = format!("application/json;as={kind};v=v1;g=meta.k8s.io");
        way.user("alice")
            .with_header("accept", &accept)
            .websocket(&way.watch(""))
    };
    assert_eq!(
        accepting("PartialObjectMetadata").event()["object"]["kind"],
        "PartialObjectMetadata"
    );

    let mut table = accepting("Table");
    assert_eq!(
        table.event()["object"]["columnDefinitions"][0]["name"],
        "Name"
    );
    way.create("c");
    let second = &table.event()["object"];
    assert_eq!(second["rows"][0]["cells"][0], "c");
    assert!(second["columnDefinitions"].is_null(), "{second}");

    let query = "sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true";
    let mut streamed = way.user("alice").websocket(&way.watch(query));
    assert_eq!(
        [(); 3].map(|()| streamed.event()["type"].take()),
        ["ADDED", "ADDED", "BOOKMARK"]
    );

    let by_path = format!(
        "{}/c?timeoutSeconds=2",
        way.notes.replace("/v1/", "/v1/watch/")
    );
    let mut one = way.user("alice").websocket(&by_path);
    assert_eq!(one.event()["object"]["metadata"]["name"], "c");
    assert_eq!(one.closed(), (1000, String::new()));
}

fn handshakes_are_judged(way: &Way) {
    let watch = way.watch("");
    let offering = |protocols: &[&str]| way.anonymous.with_header(PROTOCOLS, &protocols.join(", "));
    let alice = token_protocol("alice-token");
    let mut socket = offering(&[&alice, "base64.binary.k8s.io"]).websocket(&watch);
    assert_eq!(socket.protocol(), "base64.binary.k8s.io");
    assert_eq!(socket.event()["type"], "ADDED");

    assert_eq!(
        offering(&[&token_protocol("bob-token"), "any"]).websocket_code(&watch),
        403
    );
    assert_eq!(
        offering(&[&token_protocol("wrong"), "any"]).websocket_code(&watch),
        401
    );
    assert_eq!(offering(&[&alice]).websocket_code(&watch), 401);
    assert_eq!(
        offering(&[&alice, &alice, "any"]).websocket_code(&watch),
        401
    );
    assert_eq!(
        offering(&[&format!("{alice}="), "any"]).websocket_code(&watch),
        401
    );
    assert_eq!(
        offering(&[&alice, "one", "two"]).websocket_code(&watch),
        400
    );
    assert_eq!(way.anonymous.websocket_code(&watch), 403);
    assert_eq!(
        way.user("alice")
            .websocket_code(&way.watch("fieldSelector=no.such=field")),
        400
    );
    let without_origin = way.user("alice").try_websocket(&watch);
    assert_eq!(without_origin.err().unwrap().code, 403);
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn a_websocket_takes_a_watchs_seat_and_ends_with_the_server() {
    let plane = ControlPlane::shared();
    let group = unique_group();
    let crd = format!(
        "--crd={}",
        scratch()
            .write("crd.json", note_crd(&group).to_string())
            .display()
    );
    let mut server = plane.serve(binary(), &["--store=memory", "--max-watches=1", &crd]);
    let way = Way::new("directly", server.anonymous.clone(), &group);
    let alice = way.user("alice").with_header("origin", "https://localhost");
    let open = |query| {
        eventually_some("a slot is free", || {
            alice.try_websocket(&way.watch(query)).ok()
        })
    };

    let first = open("");
    assert_eq!(alice.websocket_code(&way.watch("")), 429);
    assert_eq!(alice.code(&way.watch("")), 429);
    drop(first);

    // Its history starts later than this.
    let mut expired = open("resourceVersion=1");
    let event = expired.event();
    assert_eq!(event["type"], "ERROR");
    assert_eq!(event["object"]["code"], 410);
    assert_eq!(expired.closed().0, 1000);

    let mut last = open("");
    server.process.signal("TERM");
    assert_eq!(last.closed().0, 1000);
    eventually("it exits cleanly", || {
        server
            .process
            .exited()
            .is_some_and(|status| status.success())
    });
}
