//! The limits and admission of routes, on subresources of Kubernetes' own kinds.

use std::{
    collections::BTreeMap,
    io::{Read, Write},
    sync::Arc,
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::ConfigMap;
use kube_delegate::{
    Delegate, Server,
    route::{
        Request, Response, Route,
        futures::{StreamExt, stream},
    },
};
use serde_json::{Value, json};

use crate::{
    embedded,
    support::{ControlPlane, Reply, SERVER_USER, eventually},
};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane; use tests/run"]
async fn streams_are_counted_outlive_the_request_timeout_and_end_with_the_server() {
    let plane = ControlPlane::shared();
    let namespace = plane.namespace();
    let map = json!({"metadata": {"name": "a"}, "data": {"key": "value"}});
    plane
        .admin
        .post(&format!("/api/v1/namespaces/{namespace}/configmaps"), &map)
        .ok();
    plane.grant(
        SERVER_USER,
        Some(&namespace),
        json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get"]}]),
    );
    let at =
        |rest| format!("/apis/streams.example.com/v1/namespaces/{namespace}/configmaps/a/{rest}");

    // Each stream and session holds a clone.
    let alive = Arc::new(());
    let [in_log, in_console] = [(); 2].map(|()| Arc::downgrade(&alive));
    let builder = Server::builder();
    let maps = Delegate::<ConfigMap>::subresources_only("streams.example.com/v1", builder.client())
        .subresource(Route::get("hang"), |_, _, _: Request| {
            std::future::pending()
        })
        .subresource(Route::put("upload"), |_, _, request: Request| async {
            Response::json(&request.bytes().await?.len())
        })
        .subresource(Route::get("log"), |_, map, _: Request| async move {
            let held = in_log.upgrade();
            let lines =
                stream::iter([Ok(format!("{}\n", json!(map.data)))]).chain(stream::pending());
            Ok(Response::stream(
                "text/plain",
                lines.inspect(move |_| drop(held.clone())),
            ))
        })
        .subresource(Route::get("console"), |_, _, _: Request| async move {
            Ok(Response::websocket(&[], move |socket| async move {
                let _held = (in_console.upgrade(), socket);
                std::future::pending().await
            }))
        });
    let timeout = format!("--request-timeout={}s", REQUEST_TIMEOUT.as_secs());
    let (server, admin) = embedded::start(builder.resource(maps), &[&timeout, "--max-streams=3"])
        .await
        .unwrap();
    eventually("it is ready", || admin.code("/readyz") == 200);

    let mut log = admin.watch(&at("log"));
    assert_eq!(log.event(), json!({"key": "value"}));
    let mut console = admin.websocket(&at("console"));
    assert_eq!(admin.code(&at("hang")), 504);

    let mut upload = admin
        .with_header("content-length", "7")
        .with_header("connection", "close")
        .begin("PUT", &at("upload"));
    for _ in 0..6 {
        upload.write_all(b"x").unwrap();
        std::thread::sleep(REQUEST_TIMEOUT / 4);
    }
    assert_eq!(admin.code(&at("log")), 429);
    upload.write_all(b"x").unwrap();
    let mut response = String::new();
    upload.read_to_string(&mut response).unwrap();
    assert!(
        response.starts_with("HTTP/1.1 200") && response.ends_with("\r\n\r\n7"),
        "{response}"
    );

    console.ping();
    assert_eq!(Arc::strong_count(&alive), 3);
    let stopping = tokio::spawn(server.serve_until(async {}));
    assert_eq!(console.closed().0, 1001);
    assert_eq!(log.next(), None);
    stopping.await.unwrap().unwrap();
    assert_eq!(Arc::strong_count(&alive), 1);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane; use tests/run"]
async fn the_end_of_a_routes_reply_waits_for_a_client_that_pauses() {
    const PAGE: &str = "/apis/pages.example.com/v1/page";
    const LENGTH: usize = 200_000;
    let builder = Server::builder().route(Route::get(PAGE), |_, _: Request| async {
        Ok(Response::text("x".repeat(LENGTH)))
    });
    let (server, admin) = embedded::start(builder, &["--request-timeout=2s"])
        .await
        .unwrap();
    eventually("it is ready", || admin.code("/readyz") == 200);

    // They are more than the client's window takes.
    let unread = Vec::from_iter((0..36).map(|_| admin.unread(PAGE)));
    tokio::time::sleep(Duration::from_secs(5)).await;
    for response in unread {
        assert_eq!(Reply::finish(response).unwrap().body.len(), LENGTH);
    }
    server.serve_until(async {}).await.unwrap();
}

/// A mutating webhook that sets the parameter `seen`, and moves the trailing path to the parameter `to`.
async fn redirect(request: Request) -> kube_delegate::Result<Response> {
    let review: Value = request.json().await?;
    let asked = &review["request"];
    let options = &asked["object"];
    let seen = [
        &asked["operation"],
        &asked["kind"]["kind"],
        &options["path"],
    ]
    .map(|it| it.as_str().unwrap())
    .join(" ");
    let patch = json!([
        {"op": "add", "path": "/seen", "value": seen},
        {"op": "replace", "path": "/path", "value": options["to"]},
    ]);
    let patch = BASE64_STANDARD.encode(patch.to_string());
    let response =
        json!({"uid": asked["uid"], "allowed": true, "patchType": "JSONPatch", "patch": patch});
    Response::json(
        &json!({"apiVersion": review["apiVersion"], "kind": "AdmissionReview", "response": response}),
    )
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane; use tests/run"]
async fn a_handler_is_given_what_admission_made_of_its_options() {
    const GROUP: &str = "options.example.com";
    let plane = ControlPlane::shared();
    let builder = Server::builder().route(Route::post("/redirect"), |_, request| redirect(request));
    let maps = Delegate::<ConfigMap>::subresources_only(&format!("{GROUP}/v1"), builder.client());
    let show = Route::get("show").with_trailing_path();
    let maps = maps.subresource(
        show,
        |_, _, request: Request<BTreeMap<String, String>>| async move {
            Response::json(&json!({"query": request.query(), "path": request.trailing_path()}))
        },
    );
    let flag = "--authorization-always-allow-paths=/readyz,/redirect";
    let (server, admin) = embedded::start(builder.resource(maps), &[flag])
        .await
        .unwrap();

    let namespace = plane.namespace();
    plane
        .admin
        .post(
            &format!("/api/v1/namespaces/{namespace}/configmaps"),
            &json!({"metadata": {"name": "a"}}),
        )
        .ok();
    let rule = json!({"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get"]});
    plane.grant(SERVER_USER, Some(&namespace), json!([rule]));
    let webhook = json!({
        "name": GROUP, "sideEffects": "None", "admissionReviewVersions": ["v1"],
        "rules": [{"apiGroups": [GROUP], "apiVersions": ["v1"], "resources": ["*/show"], "operations": ["CONNECT"]}],
        "clientConfig": {
            "url": format!("https://127.0.0.1:{}/redirect", server.address().port()),
            "caBundle": BASE64_STANDARD.encode(&plane.serving_ca.cert),
        },
    });
    let configurations = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations";
    plane
        .admin
        .post(
            configurations,
            &json!({"metadata": {"name": GROUP}, "webhooks": [webhook]}),
        )
        .ok();

    let show = format!("/apis/{GROUP}/v1/namespaces/{namespace}/configmaps/a/show/asked");
    eventually("the webhook applies", || {
        admin.get(&format!("{show}?to=/given")).json()["path"] == "given"
    });
    let query = json!({"to": "/given", "seen": "CONNECT ConfigMapShowOptions /asked"});
    assert_eq!(admin.get(&format!("{show}?to=/given")).ok()["query"], query);
    assert_eq!(admin.code(&format!("{show}?to=/../out")), 400);
    plane
        .admin
        .delete(&format!("{configurations}/{GROUP}"))
        .ok();
}
