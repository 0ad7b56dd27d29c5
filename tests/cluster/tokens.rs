//! Whose Tokens a user can reach, and whom a Token acts for.

use serde_json::{Value, json};

use crate::{
    notes::Notes,
    support::{Client, ControlPlane, Postgres, binary, eventually, unique},
};

const GROUP: &str = "delegate.example.com";
const TOKENS: &str = "/apis/delegate.example.com/v1/tokens";

fn rule(resource: &str, verb: &str) -> Value {
    json!({"apiGroups": [GROUP], "resources": [resource], "verbs": [verb]})
}

/// Creates a Token, and gives its value.
fn issue(maker: &Client, name: &str) -> String {
    let token = json!({"apiVersion": format!("{GROUP}/v1"), "kind": "Token", "metadata": {"name": name}, "spec": {}});
    maker.post(TOKENS, &token).ok()["status"]["value"]
        .as_str()
        .unwrap()
        .into()
}

fn names(list: &Value) -> Vec<String> {
    list["items"]
        .as_array()
        .unwrap()
        .iter()
        .map(|item| item["metadata"]["name"].as_str().unwrap().into())
        .collect()
}

fn one_to_a_page(client: &Client) -> Vec<Vec<String>> {
    let (mut pages, mut next) = (Vec::new(), String::new());
    loop {
        let page = client
            .get(&format!("{TOKENS}?limit=1&continue={next}"))
            .ok();
        assert_eq!(
            page["metadata"]["remainingItemCount"],
            Value::Null,
            "it would count other users' Tokens"
        );
        pages.push(names(&page));
        next = page["metadata"]["continue"]
            .as_str()
            .unwrap_or_default()
            .into();
        if next.is_empty() {
            return pages;
        }
    }
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn users_reach_only_their_own_tokens() {
    // Its own, since the group's name is fixed.
    let plane = ControlPlane::start();
    for user in ["alice", "bob"] {
        plane.grant(user, None, json!([rule("tokens", "*")]));
    }
    plane.grant(
        "auditor",
        None,
        json!([rule("tokens", "*"), rule("*", "list")]),
    );
    let server = plane.serve(binary(), &["--store=memory", "--tokens"]);
    let _registered = plane.register(&server);
    let (alice, bob) = (plane.client("alice"), plane.client("bob"));
    let auditor = plane.admin.with_header("impersonate-user", "auditor");

    issue(&alice, "a1");
    issue(&bob, "b2");
    let hers = alice.watch(&format!("{TOKENS}?watch=true"));
    for (maker, name) in [(&bob, "a2"), (&alice, "b1"), (&bob, "c2")] {
        issue(maker, name);
    }
    assert_eq!(names(&alice.get(TOKENS).ok()), ["a1", "b1"]);
    assert_eq!(one_to_a_page(&alice).concat(), ["a1", "b1"]);
    assert_eq!(one_to_a_page(&bob).concat(), ["a2", "b2", "c2"]);
    assert_eq!(
        alice
            .get(&format!("{TOKENS}?fieldSelector=metadata.name=b2"))
            .ok()["items"],
        json!([])
    );

    let his = format!("{TOKENS}/b2");
    let (stored, disable) = (bob.get(&his).ok(), json!({"spec": {"enabled": false}}));
    let replies = [
        alice.get(&his),
        alice.patch(&his, &disable),
        alice.put(&his, &stored),
        alice.delete(&his),
    ];
    assert_eq!(replies.map(|reply| reply.code), [404; 4]);
    bob.patch(&his, &disable).ok();
    bob.delete(&format!("{TOKENS}/c2")).ok();

    // The right on `*` counts for its verb alone.
    assert_eq!(names(&auditor.get(TOKENS).ok()), ["a1", "a2", "b1", "b2"]);
    assert_eq!(
        [auditor.get(&his).code, auditor.delete(&his).code],
        [404, 404]
    );
    assert_eq!(auditor.delete(TOKENS).ok()["items"], json!([]));

    assert_eq!(names(&alice.delete(TOKENS).ok()), ["a1", "b1"]);
    assert_eq!(names(&plane.admin.get(TOKENS).ok()), ["a2", "b2"]);
    let seen: Vec<_> = hers
        .take(4)
        .map(|event| json!([event["type"], event["object"]["metadata"]["name"]]))
        .collect();
    assert_eq!(
        json!(seen),
        json!([
            ["ADDED", "a1"],
            ["ADDED", "b1"],
            ["DELETED", "a1"],
            ["DELETED", "b1"]
        ])
    );

    plane.admin.delete(&his).ok();
    assert_eq!(names(&bob.get(TOKENS).ok()), ["a2"]);
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn a_token_acts_with_its_makers_groups() {
    let plane = ControlPlane::shared();
    let (notes, maker) = (Notes::new(plane), unique("maker"));
    let roles = format!(
        "/apis/rbac.authorization.k8s.io/v1/namespaces/{}/role",
        notes.namespace
    );
    let rules = json!([{"apiGroups": [notes.group], "resources": ["notes"], "verbs": ["list"]}]);
    plane
        .admin
        .post(
            &format!("{roles}s"),
            &json!({"metadata": {"name": "readers"}, "rules": rules}),
        )
        .ok();
    let binding = json!({
        "metadata": {"name": "readers"},
        "subjects": [{"kind": "Group", "name": "readers"}],
        "roleRef": {"kind": "Role", "name": "readers"},
    });
    plane.admin.post(&format!("{roles}bindings"), &binding).ok();
    plane.grant(&maker, None, json!([rule("tokens", "create")]));
    let server = notes.serve(plane, &["--tokens"]);

    let [reader, guest] = ["readers", "guests"].map(|group| {
        let pair = plane.client_ca.client(&maker, Some(group));
        server.anonymous.with_token(&issue(
            &server.anonymous.with_certificate(&pair.cert, &pair.key),
            group,
        ))
    });
    eventually("the group's right applies", || {
        reader.code(&notes.path) == 200
    });
    assert_eq!(reader.post(&notes.path, &notes.note("a", "")).code, 403);
    let refused = guest.get(&notes.path);
    assert_eq!(refused.code, 403);
    assert!(refused.text().contains(&maker), "{}", refused.text());
}

#[test]
#[ignore = "needs a control plane and PostgreSQL; use tests/run"]
fn a_token_works_and_ends_on_every_replica_at_once() {
    let plane = ControlPlane::shared();
    let store = format!("--store={}", Postgres::shared().new_database());
    let replicas = [(); 2].map(|()| plane.serve(binary(), &[&store, "--tokens"]));
    for (here, there) in [(&replicas[0], &replicas[1]), (&replicas[1], &replicas[0])].repeat(5) {
        let bearer = there.anonymous.with_token(&issue(&here.admin, "a"));
        assert_eq!(bearer.code(TOKENS), 200);
        here.admin.delete(&format!("{TOKENS}/a")).ok();
        assert_eq!(bearer.code(TOKENS), 401);
    }

    let bearer = replicas[1]
        .anonymous
        .with_token(&issue(&replicas[0].admin, "a"));
    let mut events = bearer.watch(&format!("{TOKENS}?watch=true"));
    assert_eq!(events.event()["type"], "ADDED");
    replicas[0].admin.delete(&format!("{TOKENS}/a")).ok();
    issue(&replicas[0].admin, "unseen");
    assert_eq!(events.next(), None);
}
