//! A Token's life. Who may see whose is tested behind a real cluster.

use serde_json::{Value, json};

use crate::{
    fixtures::{NOTES, next},
    limits::dev,
    support::{Client, Server, eventually},
};

const TOKENS: &str = "/apis/delegate.example.com/v1/tokens";

fn token(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "delegate.example.com/v1", "kind": "Token", "metadata": {"name": name}, "spec": spec})
}

fn issue(server: &Server, token: &Value) -> (Client, String) {
    let value = server.admin.post(TOKENS, token).ok()["status"]["value"]
        .as_str()
        .unwrap()
        .to_owned();
    (server.anonymous.with_token(&value), value)
}

#[test]
fn the_value_is_shown_once_and_survives_a_restart() {
    let (mut server, folder) = dev(&["-v=6"]);
    let mut events = server.admin.watch(&format!("{TOKENS}?watch=true"));
    let (bearer, value) = issue(&server, &token("a", json!({})));
    assert_eq!(bearer.code(NOTES), 200);
    let signature = value.rsplit('.').next().unwrap();
    let database = ["kube-delegate.db", "kube-delegate.db-wal"]
        .map(|file| std::fs::read(server.kubeconfig.with_file_name(file)).unwrap());
    for seen in [
        events.event().to_string(),
        server.admin.get(TOKENS).text(),
        server.log(),
        String::from_utf8_lossy(&database.concat()).into(),
    ] {
        assert!(!seen.contains(signature));
    }
    assert!(
        server
            .admin
            .post(&format!("{TOKENS}?dryRun=All"), &token("b", json!({})))
            .ok()["status"]["value"]
            .is_null()
    );
    assert_eq!(
        server
            .anonymous
            .with_token(&value.replace(signature, "AAAA"))
            .code(NOTES),
        401
    );

    server.restart();
    assert_eq!(server.anonymous.with_token(&value).code(NOTES), 200);
    drop(folder);
}

#[test]
fn the_lifetime_has_a_default_and_a_maximum_and_only_shrinks() {
    let (server, _folder) = dev(&[
        "--store=memory",
        "--token-default-ttl=1h",
        "--token-max-ttl=2h",
        "--token-keep-expired=1h",
    ]);
    assert_eq!(
        [0, 7201].map(|ttl| server
            .admin
            .post(TOKENS, &token("a", json!({"ttlSeconds": ttl})))
            .code),
        [422; 2]
    );
    let (bearer, _) = issue(&server, &token("a", json!({})));
    let path = format!("{TOKENS}/a");
    let set = |ttl: Value| {
        server
            .admin
            .patch(&path, &json!({"spec": {"ttlSeconds": ttl}}))
    };
    assert_eq!(
        set(json!(null)).ok()["spec"],
        json!({"ttlSeconds": 3600, "enabled": true})
    );
    assert_eq!([set(json!(3601)).code, set(json!(1)).code], [422, 200]);
    eventually("the Token to expire", || bearer.code(NOTES) == 401);

    let forged =
        json!({"status": {"user": "root", "expiresAt": "2999-01-01T00:00:00Z", "expired": false}});
    let status = server.admin.patch(&format!("{path}/status"), &forged).ok()["status"].take();
    assert_eq!(
        (&status["user"], &status["expired"], bearer.code(NOTES)),
        (&json!("developer"), &json!(true), 401)
    );
}

#[test]
fn disabling_or_deleting_ends_it_at_once_open_watches_included() {
    let (server, _folder) = dev(&["--store=memory"]);
    let (mut held, path) = (token("a", json!({})), format!("{TOKENS}/a"));
    held["metadata"]["finalizers"] = json!(["example.com/hold"]);
    let (bearer, _) = issue(&server, &held);
    let events = bearer.watch(&format!("{NOTES}?watch=true"));
    for (enabled, code) in [(true, 200), (false, 401)] {
        server
            .admin
            .patch(&path, &json!({"spec": {"enabled": enabled}}))
            .ok();
        assert_eq!(bearer.code(NOTES), code);
    }
    server
        .admin
        .post(NOTES, &crate::fixtures::note("unseen", json!({})))
        .ok();
    assert_eq!(events.count(), 0);

    server
        .admin
        .patch(&path, &json!({"spec": {"enabled": true}}))
        .ok();
    assert_eq!(bearer.code(NOTES), 200);
    server.admin.delete(&path).ok();
    assert_eq!(bearer.code(NOTES), 401);
    server
        .admin
        .patch(&path, &json!({"metadata": {"finalizers": null}}))
        .ok();
    issue(&server, &token("a", json!({})));
    assert_eq!(bearer.code(NOTES), 401);
}

#[test]
fn a_token_cannot_make_or_change_tokens() {
    let (server, _folder) = dev(&["--store=memory"]);
    let (bearer, _) = issue(&server, &token("a", json!({})));
    let other = token("b", json!({}));
    for reply in [
        bearer.post(TOKENS, &other),
        bearer.apply(&format!("{TOKENS}/b?fieldManager=m"), &other),
        bearer.patch(
            &format!("{TOKENS}/a"),
            &json!({"spec": {"description": "mine"}}),
        ),
        bearer
            .with_header("impersonate-user", "developer")
            .post(TOKENS, &other),
    ] {
        assert_eq!(reply.code, 403, "{}", reply.text());
    }
}

#[test]
fn expiry_is_an_event_and_then_the_token_is_deleted() {
    let (mut server, _folder) = dev(&["--token-keep-expired=0s"]);
    issue(&server, &token("lasting", json!({})));
    issue(&server, &token("older", json!({"ttlSeconds": 2})));
    server.restart();
    eventually("a Token from before the restart goes", || {
        server.admin.code(&format!("{TOKENS}/older")) == 404
    });

    let mut events = server.admin.watch(&format!("{TOKENS}?watch=true"));
    assert_eq!(next(&mut events, 1), ["ADDED lasting"]);
    issue(&server, &token("a", json!({"ttlSeconds": 3})));
    assert_eq!(next(&mut events, 1), ["ADDED a"]);
    let marked = events.event();
    assert_eq!(
        (&marked["type"], &marked["object"]["status"]["expired"]),
        (&json!("MODIFIED"), &json!(true))
    );
    assert_eq!(next(&mut events, 1), ["DELETED a"]);
    assert_eq!(
        server.admin.get(&format!("{TOKENS}/lasting")).ok()["status"]["expired"],
        false
    );
}

#[test]
fn tokens_are_bounded_in_number() {
    let (server, _folder) = dev(&[
        "--store=memory",
        "--token-max-per-user=3",
        "--token-max-total=4",
    ]);
    let create = |user: &str, name: &str| {
        server
            .admin
            .with_header("impersonate-user", user)
            .post(TOKENS, &token(name, json!({})))
            .code
    };
    let mut codes = std::thread::scope(|scope| {
        let racing =
            ["a", "b", "c", "d", "e", "f"].map(|name| scope.spawn(move || create("alice", name)));
        racing.map(|thread| thread.join().unwrap())
    });
    codes.sort();
    assert_eq!(codes, [201, 201, 201, 403, 403, 403]);
    assert_eq!([create("bob", "g"), create("bob", "h")], [201, 403]);
    server.admin.delete(&format!("{TOKENS}/g")).ok();
    assert_eq!([create("alice", "h"), create("bob", "h")], [403, 201]);
}

#[test]
fn no_part_of_a_token_can_be_made_large() {
    let (server, _folder) = dev(&["--store=memory"]);
    let path = format!("{TOKENS}/a");
    issue(&server, &token("a", json!({})));
    let many: serde_json::Map<_, _> = (0..3000).map(|n| (format!("key-{n}"), json!(""))).collect();
    let finalizers: Vec<_> = many
        .keys()
        .map(|key| format!("example.com/{key}"))
        .collect();
    for metadata in [
        json!({"labels": many}),
        json!({"annotations": many}),
        json!({"finalizers": finalizers}),
    ] {
        let mut large = token("b", json!({}));
        json_patch::merge(&mut large["metadata"], &metadata);
        assert_eq!(server.admin.post(TOKENS, &large).code, 422);
        assert_eq!(
            server
                .admin
                .patch(&path, &json!({"metadata": metadata}))
                .code,
            422
        );
    }
    let fields: serde_json::Map<_, _> = many
        .keys()
        .map(|key| (format!("f:{key}"), json!({})))
        .collect();
    let entry = json!({
        "manager": "m", "operation": "Apply", "apiVersion": "delegate.example.com/v1",
        "fieldsType": "FieldsV1", "fieldsV1": fields,
    });
    server
        .admin
        .patch(&path, &json!({"metadata": {"managedFields": [entry]}}))
        .ok();
    assert!(server.admin.get(&path).body.len() < 1000);
}
