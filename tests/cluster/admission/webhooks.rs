use base64::{Engine, prelude::BASE64_STANDARD};
use kube_delegate::{Definition, Server, ServerConfig, Storage, kube::api::DynamicObject};
use serde_json::{Value, json};

use super::side_by_side::{SideBySide, called, crd, having, message, note};
use crate::support::{
    Authority, Client, SERVER_USER, binary, check_each, eventually, free_port, unique,
};

fn set(field: &str, value: Value) -> Value {
    json!({"patch": [{"op": "add", "path": format!("/spec/{field}"), "value": value}]})
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn webhooks_are_sent_what_kube_apiserver_sends() {
    let both = SideBySide::start();
    let older = json!({"admissionReviewVersions": ["v9", "v1beta1", "v1"], "timeoutSeconds": 7});
    let in_v2 = json!({"rules": [both.rule(json!({"apiVersions": ["v2"]}))]});
    both.configure(
        "mutating",
        &unique("hooks"),
        &[both.webhook("m", older), both.webhook("second", in_v2)],
    );
    both.configure(
        "validating",
        &unique("hooks"),
        &[both.webhook("v", json!({}))],
    );
    let rules = json!([{"apiGroups": both.groups, "resources": ["*"], "verbs": ["*"]}]);
    both.plane.grant("alice", Some(&both.namespace), rules);
    both.settle();

    let spec = json!({"replicas": 1, "second": set("seen", true.into())});
    let created = both.same_as(
        "alice",
        "POST",
        "v1/notes?fieldManager=me",
        &note(&[], spec),
    );
    assert_eq!(
        (called(&created), &created["body"]["spec"]["seen"]),
        (vec!["m", "second", "v"], &json!(true))
    );
    let replicas = |count: u8| json!({"spec": {"replicas": count}});
    for (method, path, body) in [
        ("PATCH", "v1/notes/a?fieldValidation=Strict", replicas(2)),
        (
            "PATCH",
            "v1/notes/a/status",
            json!({"status": {"replicas": 2}}),
        ),
        ("PATCH", "v1/notes/a/scale", replicas(3)),
        ("PATCH", "v2/notes/a?dryRun=All", replicas(4)),
        (
            "APPLY",
            "v1/notes/b?fieldManager=me",
            json!({"metadata": {"name": "b"}, "spec": {}}),
        ),
        (
            "APPLY",
            "v1/notes/b?fieldManager=me&force=true",
            json!({"metadata": {"name": "b"}, "spec": {"x": 1}}),
        ),
        (
            "DELETE",
            "v1/notes/b?gracePeriodSeconds=3&propagationPolicy=Background",
            json!({}),
        ),
        ("PATCH", "v1/notes/a", json!({"spec": {"second": null}})),
        ("DELETE", "v1/notes", json!({})),
    ] {
        assert_eq!(
            called(&both.same(method, path, &body)),
            ["m", "second", "v"],
            "{method} {path}"
        );
    }

    let connections = both.hooks.connections();
    for _ in 0..10 {
        assert_eq!(
            both.send(
                1,
                "admin",
                "POST",
                "v1/notes?dryRun=All",
                &note(&[], json!({}))
            )["code"],
            201
        );
    }
    assert!(
        both.hooks.connections() < connections + 5,
        "30 calls should share their connections"
    );
}

/// With the mutating webhook `m` and the validating webhook `v`. Each answers as the spec's field of its name says.
fn with_two_webhooks() -> SideBySide {
    let both = SideBySide::start();
    both.configure(
        "mutating",
        &unique("hooks"),
        &[both.webhook("m", json!({}))],
    );
    both.configure(
        "validating",
        &unique("hooks"),
        &[both.webhook("v", json!({}))],
    );
    both.settle();
    both
}

/// A spec that makes `m` answer with a patch.
fn patch(operation: Value) -> Value {
    json!({"m": {"patch": [operation]}})
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn answers_mean_what_they_mean_to_kube_apiserver() {
    let both = with_two_webhooks();
    let details = json!({"name": "n", "causes": [{"reason": "FieldValueInvalid", "message": "m", "field": "f"}]});
    let cases = [
        (400, json!({"allowed": false})),
        (
            400,
            json!({"allowed": null, "status": {"code": 200, "reason": "Because"}}),
        ),
        (
            409,
            json!({"allowed": false, "status": {"code": 409, "message": "no", "details": details}}),
        ),
        (201, json!({"warnings": ["one", "two", "one"]})),
        (500, json!({"uid": "other"})),
        (500, json!({"review": {"response": null}})),
        (500, json!({"review": {"apiVersion": null, "kind": null}})),
        (500, json!({"patchType": "JSONPatch"})),
        (500, json!({"patch": [], "patchType": null})),
        (500, json!({"http": 500})),
        (500, json!({"http": 404})),
    ];
    check_each(cases, |(code, answer)| {
        for hook in ["m", "v"] {
            assert_eq!(
                both.try_create(&[], json!({hook: answer}))["code"],
                code,
                "{hook} {answer}"
            );
        }
    });
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn a_patched_object_is_pruned_defaulted_and_validated_as_in_kube_apiserver() {
    let both = with_two_webhooks();
    let defaulted = both.try_create(&[], patch(json!({"op": "remove", "path": "/spec/colour"})));
    assert_eq!(defaulted["body"]["spec"]["colour"], "red");
    let cases = [
        (201, json!({"m": {"patch": []}})),
        (
            400,
            patch(json!({"op": "replace", "path": "/metadata/namespace", "value": "default"})),
        ),
        (422, json!({"m": set("colour", 7.into())})),
        (422, json!({"m": set("trail", Value::Null)})),
        (422, json!({"m": set("trail", json!([null]))})),
        (
            422,
            json!({"m": set("ports", json!([{"name": "a", "port": null}]))}),
        ),
        (201, json!({"m": set("colour", Value::Null)})),
        (
            201,
            json!({"m": set("ports", json!([{"name": "a", "unknown": 1}]))}),
        ),
        (
            201,
            patch(json!({"op": "add", "path": "/unknown", "value": 1})),
        ),
        (500, json!({"v": set("x", 1.into())})),
    ];
    check_each(cases, |(code, spec)| {
        assert_eq!(both.try_create(&[], spec.clone())["code"], code, "{spec}");
    });
    // Here the results agree, though the validating webhook is shown something else.
    for path in ["/metadata/unknown", "/metadata/name"] {
        let object = note(&[], patch(json!({"op": "add", "path": path, "value": "b"})));
        let [theirs, ours] =
            [0, 1].map(|side| both.send(side, "admin", "POST", "v1/notes?dryRun=All", &object));
        assert_eq!(
            (&ours["code"], &ours["body"]),
            (&json!(201), &theirs["body"]),
            "{path}"
        );
    }
    let stored = |spec: Value| json!({"metadata": {"name": "stored"}, "spec": spec});
    let unknown = json!({"m": set("ports", json!([{"name": "a", "unknown": 1}]))});
    for (method, path, spec, code) in [
        (
            "APPLY",
            "v1/notes/stored?fieldManager=me",
            unknown.clone(),
            201,
        ),
        ("PATCH", "v1/notes/stored", unknown, 200),
        (
            "PATCH",
            "v1/notes/stored",
            json!({"m": set("trail", Value::Null)}),
            422,
        ),
    ] {
        assert_eq!(
            both.same(method, path, &stored(spec))["code"],
            code,
            "{method}"
        );
    }
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn a_bad_answer_fails_the_request_and_says_why() {
    let both = with_two_webhooks();
    let mislabelled =
        patch(json!({"op": "add", "path": "/metadata/labels", "value": {"a": "not valid"}}));
    both.both_refuse(&[], &mislabelled, 422, "metadata.labels");
    let older = json!({"v": {"review": {"apiVersion": "admission.k8s.io/v1beta1"}}});
    both.both_refuse(&[], &older, 500, "failed calling webhook");
    both.both_refuse(
        &[],
        &patch(json!({"op": "remove", "path": "/spec/absent"})),
        500,
        "Internal error",
    );
    both.both_refuse(
        &[],
        &json!({"m": {"patch": {"not": "a list"}}}),
        500,
        "received undecodable patch",
    );

    both.same(
        "POST",
        "v1/notes",
        &note(&[], json!({"m": set("x", 1.into())})),
    );
    assert!(
        message(&both.same("DELETE", "v1/notes/a", &json!({})))
            .contains("attempted to modify the object")
    );

    let flood = both.send(
        1,
        "admin",
        "POST",
        "v1/notes",
        &note(&[], json!({"v": {"padding": 17_000_000}})),
    );
    assert!(message(&flood).contains("length limit exceeded"), "{flood}");
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn webhooks_run_in_order_and_again_if_needed() {
    let both = SideBySide::start();
    let again = json!({"reinvocationPolicy": "IfNeeded"});
    let name = unique("hooks");
    let later = [
        both.webhook("c", json!({})),
        both.webhook("d", again.clone()),
    ];
    let later = both.configure("mutating", &format!("{name}-z"), &later);
    both.configure(
        "mutating",
        &format!("{name}-a"),
        &[both.webhook("b", again), both.webhook("a", json!({}))],
    );
    let meeting =
        ["left", "right"].map(|name| both.webhook(name, json!({"objectSelector": having("meet")})));
    both.configure("validating", &name, &meeting);
    both.settle();

    let append = json!({"patch": [{"op": "add", "path": "/spec/list/-", "value": 1}]});
    let cases = [
        (json!({}), "bacd"),
        (json!({"b": set("x", 1.into())}), "bacd"),
        (json!({"c": set("x", 1.into())}), "bacdb"),
        (json!({"x": 1, "c": set("x", 1.into())}), "bacd"),
        (json!({"list": [], "b": append, "d": append}), "bacdbd"),
        (json!({"a": {"allowed": false}}), "ba"),
    ];
    check_each(cases, |(spec, order)| {
        assert_eq!(
            called(&both.try_create(&[], spec.clone())).concat(),
            order,
            "{spec}"
        );
    });

    // Neither answers until the other has been called.
    let spec = json!({"left": {"meet": true}, "right": {"meet": true, "allowed": false}});
    both.both_refuse(
        &["meet"],
        &spec,
        400,
        "\"right.example.com\" denied the request",
    );

    both.plane.admin.delete(&later).ok();
    eventually("deleted webhooks are no longer called", || {
        called(&both.send(
            1,
            "admin",
            "POST",
            "v1/notes?dryRun=All",
            &note(&[], json!({})),
        )) == ["b", "a"]
    });
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn rules_selectors_and_conditions_choose_the_webhooks() {
    for scope in ["Namespaced", "Cluster"] {
        let both = SideBySide::start_with(scope, &[]);
        let rule = |overrides| json!({"rules": [both.rule(overrides)]});
        let when = |expressions: &[&str], failure_policy: &str| {
            let conditions: Vec<_> = expressions
                .iter()
                .map(|it| json!({"name": unique("c"), "expression": it}))
                .collect();
            json!({"matchConditions": conditions, "failurePolicy": failure_policy, "objectSelector": having("when")})
        };
        let here = |operator| {
            let requirement = json!({"key": "kubernetes.io/metadata.name", "operator": operator, "values": [both.namespace]});
            json!({"namespaceSelector": {"matchExpressions": [requirement]}})
        };
        let hooks = [
            ("main", rule(json!({"resources": ["*"]}))),
            ("status", rule(json!({"resources": ["*/status"]}))),
            ("parts", rule(json!({"resources": ["notes/*"]}))),
            ("others", rule(json!({"resources": ["others"]}))),
            ("updates", rule(json!({"operations": ["UPDATE"]}))),
            ("Cluster", rule(json!({"scope": "Cluster"}))),
            ("Namespaced", rule(json!({"scope": "Namespaced"}))),
            (
                "exact",
                json!({"rules": [both.rule(json!({"apiVersions": ["v2"]}))], "matchPolicy": "Exact"}),
            ),
            ("here", here("In")),
            ("elsewhere", here("NotIn")),
            (
                "labelled",
                json!({"objectSelector": {"matchLabels": {"chosen": "yes"}}}),
            ),
            (
                "true",
                when(
                    &["request.userInfo.username == 'admin'", "oldObject == null"],
                    "Fail",
                ),
            ),
            (
                "false",
                when(
                    &["object.spec.absent == 1", "request.operation == 'DELETE'"],
                    "Fail",
                ),
            ),
            ("ignored", when(&["object.spec.absent == 1"], "Ignore")),
            (
                "strict",
                when(&["object.spec.one == 1", "object.spec.two == 2"], "Fail"),
            ),
        ];
        let hooks = hooks.map(|(name, overrides)| both.webhook(&name.to_lowercase(), overrides));
        both.configure("mutating", &unique("hooks"), &hooks);
        both.settle();

        let created = both.same("POST", "v1/notes", &note(&["chosen"], json!({})));
        let expected: &[_] = match scope {
            "Cluster" => &["main", "parts", "cluster", "here", "elsewhere", "labelled"],
            _ => &["main", "parts", "namespaced", "here", "labelled"],
        };
        assert_eq!(called(&created), expected);
        assert!(
            called(&both.same("PATCH", "v1/notes/a/status", &json!({"status": {}})))
                .contains(&"status")
        );
        let unlabelled = both.same(
            "PATCH",
            "v1/notes/a",
            &json!({"metadata": {"labels": null}}),
        );
        assert!(
            called(&unlabelled).contains(&"labelled"),
            "the old object counts too"
        );
        assert!(called(&both.same("DELETE", "v2/notes/a", &json!({}))).contains(&"exact"));
        assert!(
            called(&both.try_create(&["when"], json!({"one": 1, "two": 2})))
                .ends_with(&["true", "strict"])
        );
        assert_eq!(both.try_create(&["when"], json!({"one": 1}))["code"], 403);
        assert_eq!(both.try_create(&["when"], json!({}))["code"], 403);
    }
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn services_are_found_and_failures_follow_the_failure_policy() {
    let both = SideBySide::start();
    let rules = json!([{"apiGroups": [""], "resources": ["services"], "verbs": ["get"]}]);
    both.plane.grant(SERVER_USER, Some(SERVER_USER), rules);
    let service = |name| {
        let service = json!({"namespace": SERVER_USER, "name": name, "port": both.hooks.port, "path": "/service"});
        json!({"clientConfig": {"url": null, "service": service}})
    };
    let bundle = |pem: &str| json!({"clientConfig": {"caBundle": BASE64_STANDARD.encode(pem)}});
    let faults = [
        (
            "closed",
            json!({"clientConfig": {"url": format!("https://127.0.0.1:{}", free_port())}}),
            "onnection refused",
        ),
        (
            "stranger",
            bundle(&Authority::new("stranger").cert),
            "certificate",
        ),
        (
            "untrusted",
            json!({"clientConfig": {"caBundle": null}}),
            "certificate",
        ),
        (
            "garbage",
            bundle("garbage"),
            "unable to load root certificates",
        ),
        (
            "missing",
            service("missing"),
            "service \"missing\" not found",
        ),
        ("slow", json!({"timeoutSeconds": 1}), "/slow?timeout=1s"),
    ];
    let mut hooks = vec![both.webhook("service", service(SERVER_USER))];
    hooks[0]["objectSelector"] = having("service");
    for (name, overrides, _) in &faults {
        let mut hook = both.webhook(name, overrides.clone());
        hook["objectSelector"] = having(name);
        hooks.push(hook.clone());
        let ignored =
            json!({"name": format!("ignored.{name}.example.com"), "failurePolicy": "Ignore"});
        json_patch::merge(&mut hook, &ignored);
        hook["objectSelector"] = having("ignored");
        hooks.push(hook);
    }
    both.configure("validating", &unique("hooks"), &hooks);
    both.settle();

    assert_eq!(
        called(&both.try_create(&["service"], json!({}))),
        ["service"]
    );
    let spec = json!({"slow": {"hang": true}});
    check_each(faults, |(name, _, words)| {
        both.both_refuse(&[name], &spec, 500, words);
    });
    assert_eq!(
        both.send(1, "admin", "POST", "v1/notes", &note(&["ignored"], spec))["code"],
        201
    );
    assert!(both.server.log().contains("failing open"));
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn an_action_is_a_connect() {
    let both = SideBySide::start();
    let (plane, group, port) = (both.plane, &both.groups[1], free_port());
    let connects = json!({"rules": [both.rule(json!({"operations": ["CONNECT"], "resources": ["notes/echo"]}))]});
    both.configure(
        "mutating",
        &unique("hooks"),
        &[both.webhook("m", connects.clone())],
    );
    both.configure(
        "validating",
        &unique("hooks"),
        &[both.webhook("v", connects)],
    );

    let definition =
        Definition::from_crd(&serde_json::from_value(crd(group, "Namespaced")).unwrap()).unwrap();
    let notes = Storage::memory().delegate_with_definition::<DynamicObject>(definition);
    let notes = notes.action("echo", |_, _, body: Value| async { Ok(body) });
    let config =
        ServerConfig::from_flags(plane.serve_command(binary(), port, &[]).get_args().skip(1))
            .unwrap();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let server = runtime
        .block_on(Server::builder().resource(notes).start(config))
        .unwrap();
    runtime.spawn(server.serve_until(std::future::pending()));

    let admin = Client::new(port, &plane.serving_ca.cert).with_token("admin-token");
    let path = format!("/apis/{group}/v1/namespaces/{}/notes", both.namespace);
    admin.post(&path, &json!({"apiVersion": format!("{group}/v1"), "kind": "Note", "metadata": {"name": "a"}})).ok();
    let echo = |spec: Value| admin.post(&format!("{path}/a/echo"), &json!({"spec": spec}));
    assert_eq!(echo(json!({"m": set("x", 1.into())})).ok()["spec"]["x"], 1);
    let calls = both.hooks.take_calls();
    let request = &calls[1]["review"]["request"];
    let seen = json!([
        request["operation"],
        request["subResource"],
        request["name"],
        request["object"]["spec"]["x"]
    ]);
    assert_eq!((calls.len(), seen), (2, json!(["CONNECT", "echo", "a", 1])));
    assert_eq!(echo(json!({"v": {"allowed": false}})).code, 400);
}
