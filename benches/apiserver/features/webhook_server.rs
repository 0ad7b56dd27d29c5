//! Admission and conversion webhooks that do as little as they can.

use base64::{Engine, prelude::BASE64_STANDARD};
use kube_delegate::{
    Result, ServerBuilder,
    route::{Request, Response, Route},
};
use serde_json::{Value, json};

use crate::{
    program,
    support::{ControlPlane, Server, unique},
};

pub(super) fn start(plane: &ControlPlane) -> Server {
    let open = "--authorization-always-allow-paths=/readyz,/mutate,/validate,/convert";
    program::start(plane, &["--role=webhooks", open])
}

pub(super) fn client_config(plane: &ControlPlane, webhooks: &Server, path: &str) -> Value {
    json!({
        "url": format!("https://127.0.0.1:{}{path}", webhooks.port),
        "caBundle": BASE64_STANDARD.encode(&plane.serving_ca.cert),
    })
}

pub(crate) fn add_to(server: ServerBuilder) -> ServerBuilder {
    server
        .route(Route::post("/mutate"), |_, request| answer(request, mutate))
        .route(Route::post("/validate"), |_, request| {
            answer(request, allow)
        })
        .route(Route::post("/convert"), |_, request| {
            answer(request, convert)
        })
}

async fn answer(request: Request, respond: fn(Value) -> Value) -> Result<Response> {
    let mut review: Value = request.json().await?;
    let (uid, asked) = (review["request"]["uid"].take(), review["request"].take());
    review["response"] = respond(asked);
    review["response"]["uid"] = uid;
    Response::json(&review)
}

/// Warns of a dry run, so that the calls for one can be counted.
fn allow(asked: Value) -> Value {
    let warning = (asked["dryRun"] == true).then(|| unique("call"));
    json!({"allowed": true, "warnings": Vec::from_iter(warning)})
}

fn mutate(asked: Value) -> Value {
    let patch = json!([{"op": "add", "path": "/metadata/labels/seen", "value": "yes"}]);
    let mut response = allow(asked);
    response["patchType"] = "JSONPatch".into();
    response["patch"] = BASE64_STANDARD.encode(patch.to_string()).into();
    response
}

fn convert(mut asked: Value) -> Value {
    let mut objects = asked["objects"].take();
    for object in objects.as_array_mut().unwrap() {
        object["apiVersion"] = asked["desiredAPIVersion"].clone();
    }
    json!({"result": {"status": "Success"}, "convertedObjects": objects})
}
