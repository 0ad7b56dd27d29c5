//! Every path that the program answers under `dev`.

use std::time::{Duration, Instant};

use kube::{Api, Client};
use serde_json::{Value, json};

use crate::{Checked, notes::Note};

const GROUP: &str = "/apis/released.example.com";
const NOTES: &str = "/apis/released.example.com/v1/namespaces/default/notes";
const TOKENS: &str = "/apis/delegate.example.com/v1/tokens";
const JSON: &str = "application/json";
const MERGE: &str = "application/merge-patch+json";

/// The code of a refusal, or 200.
pub(crate) fn code<T>(answer: kube::Result<T>) -> u16 {
    match answer {
        Ok(_) => 200,
        Err(kube::Error::Api(status)) => status.code,
        Err(other) => panic!("there was no answer: {other}"),
    }
}

pub(crate) async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !condition().await {
        assert!(start.elapsed() < Duration::from_secs(90), "gave up waiting: {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

struct Caller(Client);

impl Caller {
    async fn get(&self, path: &str, accept: &str) -> String {
        let request = http::Request::get(path).header("accept", accept).body(Vec::new()).unwrap();
        self.0.request_text(request).await.unwrap_or_else(|error| panic!("GET {path} as {accept}: {error}"))
    }

    async fn json(&self, path: &str, accept: &str) -> Value {
        serde_json::from_str(&self.get(path, accept).await).unwrap()
    }

    async fn send(&self, method: &str, path: &str, content_type: &str, body: Value) -> kube::Result<Value> {
        let request = http::Request::builder().method(method).uri(path).header("content-type", content_type);
        self.0.request(request.body(body.to_string().into_bytes()).unwrap()).await
    }
}

pub(crate) async fn check(mut config: kube::Config) -> Checked {
    let developer = Caller(config.clone().try_into()?);
    descriptions(&developer).await;
    writes(&developer).await?;
    reads(&developer).await;
    operations(&developer).await?;

    let token = json!({"apiVersion": "delegate.example.com/v1", "kind": "Token", "metadata": {"name": "mine"},
        "spec": {"description": "for a script", "ttlSeconds": 600, "enabled": true}});
    let status = developer.send("POST", TOKENS, JSON, token).await?["status"].take();
    assert_eq!([&status["user"], &status["expired"]], [&json!("developer"), &json!(false)]);
    assert!(status["expiresAt"].is_string());
    for (bearer, expected) in [(status["value"].as_str().unwrap(), 200), ("guest-token", 200), ("unknown", 401)] {
        config.auth_info.token = Some(bearer.to_owned().into());
        let notes = Api::<Note>::namespaced(config.clone().try_into()?, "default");
        assert_eq!(code(notes.get("a").await), expected);
    }
    deletes(&developer).await
}

async fn descriptions(caller: &Caller) {
    for (path, kind) in [
        ("/api", "APIVersions"),
        ("/api/v1", "APIResourceList"),
        ("/apis", "APIGroupList"),
        (GROUP, "APIGroup"),
        (&format!("{GROUP}/v1"), "APIResourceList"),
    ] {
        assert_eq!(caller.json(path, JSON).await["kind"], kind, "{path}");
    }
    for path in ["/api", "/apis"] {
        for version in ["v2", "v2beta1"] {
            let accept = format!("{JSON};g=apidiscovery.k8s.io;v={version};as=APIGroupDiscoveryList");
            assert_eq!(caller.json(path, &accept).await["apiVersion"], format!("apidiscovery.k8s.io/{version}"));
        }
    }
    assert!(caller.json("/version", JSON).await["gitVersion"].is_string());
    assert!(caller.json("/openapi/v3", JSON).await["paths"][&format!("{}/v1", &GROUP[1..])].is_object());
    for path in ["/openapi/v2", &format!("/openapi/v3{GROUP}/v1")] {
        assert!(caller.json(path, JSON).await["paths"][&format!("{GROUP}/v1/notes")].is_object(), "{path}");
    }
}

async fn writes(caller: &Caller) -> Checked {
    let note = |name: &str, copies: i32| {
        json!({"apiVersion": "released.example.com/v1", "kind": "Note", "metadata": {"name": name},
            "spec": {"text": "one", "copies": copies}})
    };
    let a = format!("{NOTES}/a");
    caller.send("POST", &format!("{NOTES}?dryRun=All"), JSON, note("a", 1)).await?;
    let mut created = caller.send("POST", &format!("{NOTES}?fieldManager=me"), JSON, note("a", 1)).await?;
    assert_eq!(created["metadata"]["annotations"]["by"], "developer me");
    assert_eq!(code(caller.send("POST", NOTES, JSON, note("b", -1)).await), 422);
    let apply = format!("{NOTES}/b?fieldManager=me&force=true");
    caller.send("PATCH", &apply, "application/apply-patch+yaml", note("b", 1)).await?;

    created["spec"]["copies"] = json!(2);
    assert_eq!(caller.send("PUT", &a, JSON, created).await?["metadata"]["generation"], 2);
    let steps = json!([{"op": "replace", "path": "/spec/copies", "value": 3}]);
    assert_eq!(caller.send("PATCH", &a, "application/json-patch+json", steps).await?["spec"]["copies"], 3);
    assert_eq!(caller.send("PATCH", &a, MERGE, json!({"spec": {"copies": 4}})).await?["spec"]["copies"], 4);

    for (subresource, part, field) in [("status", "status", "copies"), ("scale", "spec", "replicas")] {
        let path = format!("{a}/{subresource}");
        caller.send("PATCH", &path, MERGE, json!({part: {field: 5}})).await?;
        let mut current = caller.json(&path, JSON).await;
        assert_eq!(current[part][field], 5);
        current[part][field] = json!(6);
        assert_eq!(caller.send("PUT", &path, JSON, current).await?[part][field], 6);
    }

    let appended = caller.send("POST", &format!("{a}/append"), JSON, json!({"text": " two", "copies": 1})).await?;
    assert_eq!(appended["text"], "one two");
    assert_eq!(caller.send("POST", &format!("{a}/touch"), JSON, json!({})).await?, json!({}));
    Ok(())
}

async fn reads(caller: &Caller) {
    let a = format!("{NOTES}/a");
    let meta = |kind: &str| format!("{JSON};g=meta.k8s.io;v=v1;as={kind}");
    assert_eq!(caller.json(&format!("{GROUP}/v1/notes"), JSON).await["items"].as_array().unwrap().len(), 3);
    assert!(caller.get(&a, "application/yaml").await.contains("kind: Note\n"));
    assert_eq!(caller.json(&a, &meta("PartialObjectMetadata")).await["kind"], "PartialObjectMetadata");
    assert_eq!(caller.json(NOTES, &meta("PartialObjectMetadataList")).await["kind"], "PartialObjectMetadataList");

    let table = caller.json(NOTES, &meta("Table")).await;
    let columns = table["columnDefinitions"].as_array().unwrap();
    let cell = |name: &str| &table["rows"][0]["cells"][columns.iter().position(|it| it["name"] == name).unwrap()];
    assert_eq!(json!(["Name", "Text", "Length", "Empty", "Printed"].map(cell)), json!(["a", "one", 3, false, null]));
    assert_eq!(cell("Half").as_f64(), Some(3.0));

    let watches = [
        format!("{NOTES}?watch=true&timeoutSeconds=1"),
        format!("{GROUP}/v1/watch/notes?timeoutSeconds=1"),
        format!("{GROUP}/v1/watch/namespaces/default/notes?timeoutSeconds=1"),
        format!("{GROUP}/v1/watch/namespaces/default/notes/a?timeoutSeconds=1"),
    ];
    for events in futures::future::join_all(watches.iter().map(|path| caller.get(path, JSON))).await {
        let first: Value = serde_json::from_str(events.lines().next().unwrap()).unwrap();
        assert_eq!([&first["type"], &first["object"]["metadata"]["name"]], ["ADDED", "a"]);
    }
}

async fn operations(caller: &Caller) -> Checked {
    for path in ["/healthz", "/livez", "/readyz", "/healthz/ping", "/livez/ping", "/readyz/storage"] {
        assert_eq!(caller.get(path, "*/*").await, "ok", "{path}");
    }
    assert!(caller.get("/readyz?verbose&exclude=shutdown", "*/*").await.contains("[+]shutdown excluded: ok"));

    let metrics = caller.get("/metrics", "*/*").await;
    for name in ["request_total", "request_duration_seconds_bucket", "current_inflight_requests", "storage_objects"] {
        assert!(metrics.contains(&format!("\napiserver_{name}{{")), "{name} is not in {metrics}");
    }
    assert!(metrics.contains("apiserver_longrunning_requests"));

    caller.0.request_text(http::Request::put("/debug/loglevel").body(b"error".to_vec())?).await?;
    assert!(caller.get("/debug/loglevel", "*/*").await.contains("error"));

    let reviews = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
    assert_eq!(caller.send("POST", reviews, JSON, json!({})).await?["status"]["allowed"], true);
    Ok(())
}

async fn deletes(caller: &Caller) -> Checked {
    let a = format!("{NOTES}/a");
    let refused = json!({"gracePeriodSeconds": 7, "propagationPolicy": "Background"});
    assert_eq!(code(caller.send("DELETE", &a, JSON, refused).await), 409);
    caller.send("DELETE", &a, JSON, json!({})).await?;
    caller.send("DELETE", NOTES, JSON, json!({})).await?;
    assert_eq!(caller.json(NOTES, JSON).await["items"], json!([]));
    Ok(())
}
