//! Resources that no CRD could describe.

use std::sync::{Arc, Mutex};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, api::ObjectList};
use kube_delegate::{
    Attributes, Authorizer, Context, Decision, Definition, Delegate, Error, ListOptions, Lookup,
    LookupName, Result, Server, Storage, Store, User, Watch, WatchOptions, testing::check_delegate,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::fixtures::{NOTES, Note, Running, names, next, note};

#[test]
fn a_kubernetes_type_is_served_in_another_group() {
    let config_maps = || {
        let definition = Definition::builder_of::<ConfigMap>("edge.example.com/v1")
            .also_in_version("v2")
            .build();
        Storage::memory()
            .delegate_with_definition::<ConfigMap>(definition.unwrap())
            .mutate(|_, _, mut map| async {
                map.immutable = Some(false);
                Ok(map)
            })
    };
    let running = Running::of(config_maps());
    let path = "/apis/edge.example.com/v1/namespaces/default/configmaps";
    let mut events = running.admin.watch(&format!("{path}?watch=true"));
    let mut map = json!({"apiVersion": "edge.example.com/v1", "kind": "ConfigMap", "metadata": {"name": "a"}});
    let created = running.admin.post(path, &map).ok();
    assert_eq!(
        [&created["apiVersion"], &created["immutable"]],
        [&map["apiVersion"], &json!(false)]
    );
    assert_eq!(events.event()["object"], created);
    assert_eq!(
        running.admin.get(&path.replace("v1", "v2")).ok()["items"][0]["apiVersion"],
        "edge.example.com/v2"
    );
    map["data"] = json!({"key": 1});
    assert_eq!(running.admin.post(path, &map).code, 422);
    running
        .runtime
        .block_on(check_delegate(config_maps(), ConfigMap::default()))
        .unwrap();
}

/// cert-manager's, in brief.
#[derive(Deserialize, Serialize, JsonSchema)]
struct ChallengePayload {
    request: Value,
    response: Option<Value>,
}

struct Solver;

impl Store<ChallengePayload> for Solver {
    async fn create(&self, ctx: &Context, payload: ChallengePayload) -> Result<ChallengePayload> {
        Ok(ChallengePayload {
            response: Some(json!({"solver": ctx.request().resource()})),
            ..payload
        })
    }
}

#[test]
fn a_kind_from_another_group_needs_no_metadata() {
    const API_VERSION: &str = "webhook.acme.cert-manager.io/v1alpha1";
    let definition = |solver| {
        let builder = Definition::builder::<ChallengePayload>(
            "acme.example.com/v1alpha1",
            solver,
            "ChallengePayload",
        );
        builder.kind_from(API_VERSION).build().unwrap()
    };
    let solver = |name| Delegate::with_definition(definition(name), Solver);
    let running = Running::start(
        Server::builder()
            .resource(solver("one"))
            .resource(solver("two")),
    );
    for name in ["one", "two"] {
        let path = format!("/apis/acme.example.com/v1alpha1/{name}");
        let mut payload =
            json!({"apiVersion": API_VERSION, "kind": "ChallengePayload", "request": {"key": "k"}});
        let reply = running.admin.post(&path, &payload).ok();
        payload["response"] = json!({"solver": name});
        assert_eq!(reply, payload);
        assert!(running.admin.get("/openapi/v2").ok()["paths"][&path]["post"].is_object());
    }

    let stored = Storage::memory().delegate_with_definition::<ChallengePayload>(definition("one"));
    let sample = ChallengePayload {
        request: json!({}),
        response: None,
    };
    let refusal = running
        .runtime
        .block_on(check_delegate(stored, sample))
        .unwrap_err();
    assert!(refusal.to_string().contains("no metadata"), "{refusal}");
}

/// Allows only what is asked about the name `mine`.
struct OneName;

impl Authorizer for OneName {
    async fn authorize(&self, _: &User, attributes: &Attributes) -> Result<Decision> {
        Ok(if attributes.name() == "mine" {
            Decision::allow()
        } else {
            Decision::deny("")
        })
    }
}

fn echo(group_version: &str) -> Lookup {
    Lookup::new(group_version, "Echo", |ctx, arguments| async move {
        let request = ctx.request();
        let path = [
            request.namespace(),
            request.resource(),
            request.name(),
            request.subresource(),
        ]
        .join("|");
        match request.resource() {
            "missing" => Err(Error::not_found()),
            _ => Ok(vec![json!([
                path,
                arguments.label_selector().to_string(),
                arguments.get("extra")
            ])]),
        }
    })
}

#[test]
fn a_lookup_answers_every_name_that_no_resource_has() {
    let builder = Server::builder()
        .authorizer(OneName)
        .resource(Storage::memory().delegate::<Note>());
    let running = Running::start(
        builder
            .lookup(echo("test.example.com/v1"))
            .lookup(echo("test.example.com/v2")),
    );
    let get = |path: &str| running.admin.get(&format!("/apis/test.example.com/{path}"));
    let list = json!({"apiVersion": "test.example.com/v2", "kind": "EchoList", "metadata": {}, "items": [["|a.b||", "", null]]});
    assert_eq!(get("v2/a.b").ok(), list);
    assert_eq!(
        get("v1/namespaces/n/pods/*/rate?labelSelector=a%3Db&extra=1").ok()["items"],
        json!([["n|pods|*|rate", "a=b", "1"]])
    );
    assert_eq!(running.admin.get(NOTES).ok()["kind"], "NoteList");
    assert_eq!(
        get("v1/missing/x").json()["message"],
        r#"missing.test.example.com "x" not found"#
    );
    for (path, code) in [
        ("v1/a/b/c?labelSelector=!", 400),
        ("v1/a?watch=true", 405),
        ("v3/a", 404),
    ] {
        assert_eq!(get(path).code, code, "{path}");
    }
    assert_eq!(
        running.admin.delete("/apis/test.example.com/v1/a/b").code,
        405
    );

    let alice = running.client("alice");
    assert_eq!(alice.code("/apis/test.example.com/v1/a/mine"), 200);
    assert_eq!(
        alice.code("/apis/test.example.com/v1/a?fieldSelector=metadata.name%3Dmine"),
        403
    );
    // A caller's invention must not become a time series.
    let metrics = running.admin.get("/metrics").text();
    assert!(
        metrics.contains(r#"resource="*""#)
            && !metrics.contains("a.b")
            && !metrics.contains("\"rate\"")
    );
}

#[test]
fn discovery_follows_a_lookups_names_and_survives_its_panic() {
    let known = Arc::new(Mutex::new(Some(vec!["backlog"])));
    let listed = known.clone();
    let lookup = echo("test.example.com/v1").discovery(move || {
        let names = listed.lock().unwrap().clone();
        names
            .expect("this test's own panic")
            .into_iter()
            .map(LookupName::namespaced)
    });
    let Running { admin, .. } = &Running::start(Server::builder().lookup(lookup));
    let discovered = || {
        let list = admin.get("/apis/test.example.com/v1").ok();
        list["resources"]
            .as_array()
            .unwrap()
            .iter()
            .map(|entry| entry["name"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(discovered(), ["backlog"]);
    *known.lock().unwrap() = Some(vec!["pods/rate", "pods/rate", "", "a/b/c", "pods/errors"]);
    assert_eq!(discovered(), ["pods/errors", "pods/rate"]);
    let aggregated = admin.with_header(
        "accept",
        "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList",
    );
    let pods = aggregated.get("/apis").ok()["items"][0]["versions"][0]["resources"][0].take();
    assert_eq!(
        [
            &pods["responseKind"]["kind"],
            &pods["subresources"][1]["subresource"]
        ],
        ["", "rate"]
    );
    *known.lock().unwrap() = None;
    assert_eq!(discovered(), [""; 0]);
}

#[test]
fn a_watch_is_forwarded_from_another_server() {
    struct Remote(Api<Note>);
    impl Store<Note, ObjectList<Note>> for Remote {
        async fn list(&self, _: &Context, options: &ListOptions) -> Result<ObjectList<Note>> {
            self.0
                .list(&options.to_list_params())
                .await
                .map_err(Error::from_cluster)
        }
        async fn watch(&self, _: &Context, options: &WatchOptions) -> Result<Watch<Note>> {
            Watch::from_cluster(&self.0, options).await
        }
    }
    let behind = Running::of(Storage::memory().delegate::<Note>());
    let front = Running::of(Delegate::new(Remote(Api::all(behind.server.client()))));
    behind
        .admin
        .post(NOTES, &note("a", json!({"tier": "gold"})))
        .ok();
    assert_eq!(names(&front.admin.get(NOTES).ok()), ["a"]);
    let mut events = front
        .admin
        .watch(&format!("{NOTES}?watch=true&labelSelector=tier%3Dgold"));
    let remote = Api::<Note>::all(behind.server.client());
    let mut from_now = behind
        .runtime
        .block_on(Watch::from_cluster(&remote, &WatchOptions::default()))
        .unwrap();

    behind
        .admin
        .post(NOTES, &note("b", json!({"tier": "gold"})))
        .ok();
    behind
        .admin
        .patch(
            &format!("{NOTES}/a"),
            &json!({"metadata": {"labels": {"tier": "tin"}}}),
        )
        .ok();
    assert_eq!(next(&mut events, 3), ["ADDED a", "ADDED b", "DELETED a"]);
    let first = behind
        .runtime
        .block_on(futures::StreamExt::next(&mut from_now))
        .unwrap()
        .unwrap();
    assert_eq!(first.object().unwrap().metadata.name.as_deref(), Some("b"));
}

#[test]
fn a_derived_type_keeps_its_metadata_under_any_builder() {
    use crate::fixtures::{NOTES, Naive, Note, note};

    let version = "test.example.com/v1";
    let by_name = Definition::builder::<Note>(version, "notes", "Note").namespaced();
    for builder in [Definition::builder_of::<Note>(version), by_name] {
        let delegate = Delegate::with_definition(builder.build().unwrap(), Naive::default());
        let Running { admin, .. } = &Running::of(delegate);
        let created = admin.post(NOTES, &note("a", json!({"tier": "gold"}))).ok();
        assert_eq!(created["metadata"]["labels"]["tier"], "gold");
        assert_eq!(admin.get(NOTES).ok()["items"], json!([created]));
    }
}
