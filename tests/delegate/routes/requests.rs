use kube_delegate::{
    Attributes, Authorizer, Context, Decision, Result, Server, ServerBuilder, User, Verb,
    route::{Request, Response, Route, http::Method},
    testing::TestServer,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{at, notes, serve, start};
use crate::fixtures::{NOTES, Note};

#[derive(Deserialize, JsonSchema)]
struct Options {
    times: Option<u8>,
    #[serde(default)]
    kind: Vec<String>,
}

async fn show(ctx: Context, request: Request<Options>) -> Result<Response> {
    ctx.warn("shown");
    let shown = json!({
        "verb": ctx.request().verb(),
        "method": request.method().as_str(),
        "path": request.trailing_path(),
        "times": request.query().times,
        "kind": request.query().kind,
        "authorization": request.headers().contains_key("authorization"),
        "body": String::from_utf8_lossy(&request.bytes().await?),
    });
    Response::json(&shown)
}

async fn text(_: Context, note: Note, _: Request) -> Result<Response> {
    Ok(Response::text(note.spec.text))
}

#[test]
fn a_handler_is_given_the_method_query_path_and_body() {
    let running = serve(
        notes().subresource(Route::any("show").with_trailing_path(), |ctx, _, it| {
            show(ctx, it)
        }),
    );
    let admin = &running.admin;
    let reply = admin.send(
        "PATCH",
        &at("show/x%20y//z/?times=3&kind=a&kind=b&timeout=1"),
        "image/png",
        "raw",
    );
    let expected = json!({
        "verb": "patch", "method": "PATCH", "path": "x y//z/", "times": 3, "kind": ["a", "b"],
        "authorization": false, "body": "raw",
    });
    assert_eq!(reply.ok(), expected);
    assert_eq!(reply.header("warning"), r#"299 - "shown""#);
    for (method, verb) in [
        ("GET", "get"),
        ("POST", "create"),
        ("PUT", "update"),
        ("DELETE", "delete"),
        ("OPTIONS", ""),
    ] {
        assert_eq!(admin.send(method, &at("show"), "", "").ok()["verb"], verb);
    }
    for bad in [
        "show?times=many",
        "show?times=256",
        "show?dryRun=All",
        "show/a/../b",
        "show/%2e%2e",
        "show/%252e%252e/a",
    ] {
        assert_eq!(admin.get(&at(bad)).json()["reason"], "BadRequest", "{bad}");
    }
    assert_eq!(
        admin
            .send("PUT", &at("show"), "", vec![b'x'; (3 << 20) + 1])
            .code,
        413
    );
}

#[test]
fn only_what_a_route_names_reaches_it() {
    let delegate = notes()
        .subresource(Route::get("text"), text)
        .subresource(Route::put("text"), |_, _, _: Request| async {
            Ok(Response::text("put"))
        })
        .subresource(Route::get("panic"), |_, _, _: Request| async {
            panic!("on purpose")
        })
        .subresource(Route::post("panic"), |_, _, _: Request| async {
            panic!("on purpose")
        })
        .subresource(Route::get("split"), |_, _, _: Request| async {
            Ok(Response::empty().with_header("a", "b\r\nc"))
        });
    let running = serve(delegate);
    let admin = &running.admin;
    assert_eq!(admin.get(&at("text")).text(), "hello");
    assert_eq!(admin.send("PUT", &at("text/"), "", "").text(), "put");
    assert_eq!(admin.send("HEAD", &at("text"), "", "").code, 200);
    assert_eq!(admin.delete(&at("text")).code, 405);
    assert_eq!(
        admin.get(&format!("{NOTES}/b/text")).json()["message"],
        r#"notes.test.example.com "b" not found"#
    );
    let watching = at("text").replace("/v1/", "/v1/watch/");
    let without_namespace = at("text").replace("/namespaces/default", "");
    for path in [
        at("text/more"),
        at("status/more"),
        watching,
        without_namespace,
    ] {
        assert_eq!(admin.code(&path), 404, "{path}");
    }
    assert_eq!(
        [
            admin.code(&at("panic")),
            admin.post(&at("panic"), &json!({})).code,
            admin.code(&at("split"))
        ],
        [500; 3]
    );
}

/// alice may only get `/tools` and what is below it.
struct Tools;

impl Authorizer for Tools {
    async fn authorize(&self, user: &User, asked: &Attributes) -> Result<Decision> {
        let hers = user.name == "alice"
            && asked.verb() == "get"
            && asked.path().is_some_and(|p| p.starts_with("/tools"));
        Ok(if hers || user.name == "admin" {
            Decision::allow()
        } else {
            Decision::deny("")
        })
    }
}

#[test]
fn a_programs_own_paths_are_authorized() {
    const IN_GROUP: &str = "/apis/test.example.com/v1/version";
    let builder = Server::builder()
        .resource(notes())
        .authorizer(Tools)
        .route(Route::any("/tools").with_trailing_path(), show)
        .route(Route::get("/tools/exact"), |_, _: Request| async {
            Ok(Response::text("exact"))
        })
        .route(Route::get(IN_GROUP), show);
    let running = start(builder);
    let alice = running.client("alice");
    assert_eq!(alice.get("/tools/a/b?times=1").ok()["path"], "a/b");
    assert_eq!(alice.get("/tools/exact").text(), "exact");
    assert_eq!(alice.get("/tools/exact/more").ok()["path"], "exact/more");
    assert_eq!(alice.code("/toolshed"), 404);
    assert_eq!(alice.code("/tools/../metrics"), 400);
    assert_eq!(alice.delete("/tools/a").code, 403);
    assert_eq!(alice.code(IN_GROUP), 403);
    assert_eq!(running.client("bob").code("/tools"), 403);
    assert_eq!(alice.anonymous().code("/tools"), 403);
    assert_eq!(alice.anonymous().with_token("wrong").code("/tools"), 401);
    assert_eq!(running.admin.get(IN_GROUP).ok()["verb"], "list");
    assert_eq!(running.admin.code(&format!("{IN_GROUP}?watch=true")), 404);
}

#[tokio::test]
async fn a_route_that_cannot_be_served_stops_the_start() {
    let with = |route| {
        Server::builder().resource(
            notes()
                .subresource(Route::get("text"), text)
                .subresource(route, text),
        )
    };
    let at_path = |route| Server::builder().resource(notes()).route(route, show);
    let bad_query = notes().subresource(Route::get("a"), |_, _, _: Request<String>| async {
        Ok(Response::empty())
    });
    let action = notes()
        .action("text", |_, _, (): ()| async { Ok(()) })
        .subresource(Route::get("text"), text);
    let cases: [(ServerBuilder, &str); 11] = [
        (with(Route::any("text")), "same name and method"),
        (with(Route::get("status")), "no other subresource"),
        (with(Route::get("a/b")), "lower-case name"),
        (
            with(Route::new([Method::TRACE], "trace")),
            "methods must be",
        ),
        (Server::builder().resource(action), "no other subresource"),
        (Server::builder().resource(bad_query), "must be a struct"),
        (at_path(Route::get("tools")), "plain path"),
        (at_path(Route::get("/healthz/mine")), "the server's own"),
        (
            at_path(Route::get("/debug").with_trailing_path()),
            "the server's own",
        ),
        (
            at_path(Route::get("/apis/test.example.com/v1/notes")),
            "a resource has that path",
        ),
        (
            at_path(Route::get("/apis/other.example.com/v1/{namespace}")),
            "plain path",
        ),
    ];
    for (builder, cause) in cases {
        let refusal = TestServer::start(builder)
            .await
            .expect_err(cause)
            .to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn a_parent_is_described_only_if_it_has_verbs() {
    let aggregated = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
    for (verbs, names, kind) in [
        (vec![Verb::Create], json!(["notes", "notes/text"]), "Note"),
        (vec![], json!(["notes/text"]), ""),
    ] {
        let running = crate::fixtures::Running::of(
            notes().verbs(verbs).subresource(Route::any("text"), text),
        );
        let legacy = running.admin.get("/apis/test.example.com/v1").ok();
        let listed: Value = legacy["resources"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["name"].clone())
            .collect();
        assert_eq!(listed, names);
        let groups = running
            .admin
            .with_header("accept", aggregated)
            .get("/apis")
            .ok();
        let parent = &groups["items"][0]["versions"][0]["resources"][0];
        assert_eq!(parent["responseKind"]["kind"], kind);
        assert_eq!(
            parent["subresources"][0]["responseKind"]["kind"],
            "NoteTextOptions"
        );
        let definitions = &running.admin.get("/openapi/v2").ok()["definitions"];
        assert_eq!(
            definitions["com.example.test.v1.Note"].is_object(),
            !kind.is_empty()
        );
    }
}
