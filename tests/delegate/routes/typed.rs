//! Routes that declare their types, and routes in a group that belong to no object.

use kube_delegate::{
    Server,
    route::{Request, Response, Route},
};
use serde_json::{Value, json};

use super::{at, notes, serve};
use crate::fixtures::Running;

#[derive(serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
struct Summary {
    words: usize,
}

#[test]
fn a_declared_reply_is_described_and_honours_accept() {
    let route = Route::get("summary").with_reply::<Summary>();
    let summary = |_, _, _: Request| async { Response::json(&Summary { words: 1 }) };
    let Running { admin, .. } = &serve(notes().subresource(route, summary));
    let expected = json!({"apiVersion": "test.example.com/v1", "kind": "Summary", "words": 1});
    assert_eq!(admin.get(&at("summary")).ok(), expected);
    let yaml = admin
        .with_header("accept", "application/yaml")
        .get(&at("summary"));
    assert_eq!(yaml.header("content-type"), "application/yaml");
    assert!(yaml.text().contains("\nwords: 1\n"), "{}", yaml.text());
    assert_eq!(
        admin
            .with_header("accept", "text/html")
            .code(&at("summary")),
        406
    );

    let listed = admin.get("/apis/test.example.com/v1").ok();
    let listed = listed["resources"].as_array().unwrap().last().unwrap();
    assert_eq!(
        [&listed["name"], &listed["kind"]],
        ["notes/summary", "Summary"]
    );
    let path = "/apis/test.example.com/v1/namespaces/{namespace}/notes/{name}/summary";
    let reply =
        |document: &str| admin.get(document).ok()["paths"][path]["get"]["responses"]["200"].take();
    let v3 = reply("/openapi/v3/apis/test.example.com/v1")["content"]["application/json"].take();
    for described in [v3, reply("/openapi/v2")] {
        assert_eq!(
            described["schema"]["properties"]["words"]["type"],
            "integer"
        );
    }
}

#[test]
fn a_group_can_have_nothing_but_a_namespaced_route() {
    let template = "/apis/tools.example.com/v1/namespaces/{namespace}/count-words";
    let route = Route::put(template).with_body::<Summary>();
    let running = Running::start(Server::builder().route(
        route,
        |ctx, request: Request| async move {
            let summary: Summary = request.json().await?;
            Response::json(&json!([
                ctx.namespace(),
                ctx.request().verb(),
                summary.words
            ]))
        },
    ));
    let (admin, path) = (&running.admin, template.replace("{namespace}", "shop"));
    assert_eq!(
        admin.put(&path, &json!({"words": 2})).ok(),
        json!(["shop", "update", 2])
    );
    assert_eq!(
        admin
            .send("PUT", &path, "application/yaml", "words: 3\n")
            .ok()[2],
        3
    );
    assert_eq!(admin.put(&path, &json!({"words": "many"})).code, 400);
    assert_eq!(admin.code(&path), 405);
    for other in [
        "/apis/tools.example.com/v1/count-words",
        &format!("{path}/name"),
    ] {
        assert_eq!(admin.put(other, &json!({"words": 2})).code, 404, "{other}");
    }

    let listed: Value = admin.get("/apis/tools.example.com/v1").ok()["resources"].take();
    let expected = json!({"name": "count-words", "singularName": "count-words", "namespaced": true, "kind": "CountWordsOptions", "verbs": ["update"]});
    assert_eq!(listed, json!([expected]));
    let described = admin.get("/openapi/v3/apis/tools.example.com/v1").ok();
    let body = &described["paths"][template]["put"]["requestBody"]["content"]["application/json"];
    assert_eq!(body["schema"]["required"], json!(["words"]));
}
