//! Conversion webhooks.

use std::{
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use base64::{Engine, prelude::BASE64_STANDARD};
use kube_delegate::{Definition, Storage};
use parking_lot::Mutex;
use rustls::version::TLS13;
use serde_json::{Value, json};

use super::{
    raw_webhook::{Call, listen, response},
    side_by_side::{SideBySide, crd, having, message, note},
};
use crate::support::{
    Authority, ControlPlane, Pair, SERVER_USER, Server, binary, check_each, scratch, unique,
};

/// Calls the field `replicas` in v1 and `count` in v2.
struct Converter {
    port: u16,
    /// How many objects each call had.
    batches: Arc<Mutex<Vec<usize>>>,
}

impl Converter {
    fn start(pair: &Pair) -> Self {
        let batches = Arc::<Mutex<Vec<usize>>>::default();
        let noted = batches.clone();
        let port = listen(&pair.cert, &pair.key, &TLS13, move |call| {
            noted
                .lock()
                .push(call.review["request"]["objects"].as_array().unwrap().len());
            response(
                200,
                "Content-Type: application/json\r\n",
                answer(call).to_string(),
            )
        });
        Self { port, batches }
    }

    fn by_url(&self, ca: &str) -> Value {
        json!({"url": format!("https://127.0.0.1:{}/", self.port), "caBundle": BASE64_STANDARD.encode(ca)})
    }
}

/// `spec.spoilObject` is merged into the converted object, and `spec.spoilReview` into the review.
fn answer(call: &Call) -> Value {
    let request = &call.review["request"];
    let wanted = request["desiredAPIVersion"].as_str().unwrap();
    let (from, to) = if wanted.ends_with("v1") {
        ("count", "replicas")
    } else {
        ("replicas", "count")
    };
    let orders = |object: &Value, name: &str| {
        object["spec"][name]
            .as_str()
            .map(|it| serde_json::from_str(it).unwrap())
    };
    let mut objects = request["objects"].as_array().unwrap().clone();
    for object in &mut objects {
        let spec = object["spec"]
            .as_object()
            .map(|spec| json!({from: null, to: spec.get(from)}));
        let spoiled = orders(object, "spoilObject").unwrap_or(json!({}));
        json_patch::merge(object, &json!({"apiVersion": wanted, "spec": spec}));
        json_patch::merge(object, &spoiled);
    }
    let spoiled = orders(&objects[0], "spoilReview").unwrap_or(json!({}));
    let response = json!({"uid": request["uid"], "result": {"status": "Success"}, "convertedObjects": objects});
    let mut review = json!({"apiVersion": call.review["apiVersion"], "kind": "ConversionReview", "response": response});
    json_patch::merge(&mut review, &spoiled);
    review
}

fn converted_crd(group: &str, client_config: &Value, review_version: &str) -> Value {
    let mut crd = crd(group, "Namespaced");
    let webhook =
        json!({"clientConfig": client_config, "conversionReviewVersions": ["v9", review_version]});
    crd["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": webhook});
    crd["spec"]["versions"][1]["subresources"]["scale"]["specReplicasPath"] = ".spec.count".into();
    crd
}

fn named(name: &str, spec: Value) -> Value {
    json!({"metadata": {"name": name}, "spec": spec})
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn every_verb_converts_as_in_kube_apiserver() {
    let plane = ControlPlane::shared();
    let converter = Converter::start(&plane.serving);
    let rules = json!([{"apiGroups": [""], "resources": ["services"], "verbs": ["get"]}]);
    plane.grant(SERVER_USER, Some(SERVER_USER), rules);
    let service = json!({"namespace": SERVER_USER, "name": SERVER_USER, "port": converter.port, "path": "/convert"});
    let config =
        json!({"service": service, "caBundle": BASE64_STANDARD.encode(&plane.serving_ca.cert)});
    let both = SideBySide::start_on(plane, |group| converted_crd(group, &config, "v1"), &[]);
    let in_v2 = json!({"rules": [both.rule(json!({"apiVersions": ["v2"]}))], "objectSelector": having("hooked")});
    both.configure("mutating", &unique("hooks"), &[both.webhook("m", in_v2)]);
    both.settle();
    let notes = format!(
        "/apis/{}/v2/namespaces/{}/notes",
        both.groups[1], both.namespace
    );
    let mut events = both.server.admin.watch(&format!("{notes}?watch=true"));

    let count = |count: u8| json!({"spec": {"count": count}});
    for (method, path, body, code) in [
        ("POST", "v2/notes", named("a", json!({"count": 1})), 201),
        ("PATCH", "v1/notes/a", json!({"spec": {"replicas": 2}}), 200),
        ("PATCH", "v2/notes/a?dryRun=All", count(9), 200),
        (
            "PATCH",
            "v2/notes/a/scale",
            json!({"spec": {"replicas": 3}}),
            200,
        ),
        (
            "PATCH",
            "v2/notes/a/status",
            json!({"status": {"replicas": 3}}),
            200,
        ),
        ("GET", "v2/notes/a", json!({}), 200),
        (
            "APPLY",
            "v1/notes/b?fieldManager=old",
            named("b", json!({"replicas": 1})),
            201,
        ),
        (
            "APPLY",
            "v2/notes/b?fieldManager=new",
            named("b", json!({"count": 2})),
            409,
        ),
        (
            "APPLY",
            "v2/notes/b?fieldManager=new&force=true",
            named("b", json!({"count": 2})),
            200,
        ),
        ("GET", "v2/notes", json!({}), 200),
        ("DELETE", "v2/notes/a", json!({}), 200),
    ] {
        assert_eq!(
            both.same(method, path, &body)["code"],
            code,
            "{method} {path}"
        );
    }
    let seen = [(); 4].map(|()| events.event()["object"]["spec"]["count"].take());
    assert_eq!(seen, [1, 2, 3, 3]);

    let patch = json!([{"op": "replace", "path": "/spec/count", "value": 7}]);
    let hooked = note(&["hooked"], json!({"replicas": 1, "m": {"patch": patch}}));
    let [theirs, ours] =
        [0, 1].map(|side| both.send(side, "admin", "POST", "v1/notes?dryRun=All", &hooked));
    assert_eq!(
        (&ours["body"], &ours["body"]["spec"]["replicas"]),
        (&theirs["body"], &json!(7))
    );

    drop(events);
    for n in 0..50 {
        both.send(
            1,
            "admin",
            "POST",
            "v1/notes",
            &named(&format!("n-{n}"), json!({"replicas": n})),
        );
    }
    converter.batches.lock().clear();
    assert_eq!(
        both.server.admin.get(&notes).ok()["items"]
            .as_array()
            .unwrap()
            .len(),
        51
    );
    assert!(
        converter.batches.lock().contains(&51),
        "a list takes one call"
    );
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn answers_are_checked_as_kube_apiserver_checks_them() {
    let plane = ControlPlane::shared();
    let config = Converter::start(&plane.serving).by_url(&plane.serving_ca.cert);
    let review = |spoil: Value| json!({"spoilReview": spoil.to_string()});
    let object = |spoil: Value| json!({"spoilObject": spoil.to_string()});
    let unchecked_in_v1beta1 = [
        (
            review(json!({"response": {"uid": "other"}})),
            "expected response.uid",
        ),
        (
            review(json!({"apiVersion": null, "kind": null})),
            "expected webhook response",
        ),
    ];
    let faults = [
        (review(json!({"response": null})), "no response provided"),
        (
            review(json!({"response": {"result": {"status": "Failure", "message": "cannot"}}})),
            "failed: cannot",
        ),
        (
            review(json!({"response": {"result": null}})),
            "status was '', not 'Success'",
        ),
        (
            review(json!({"response": {"convertedObjects": []}})),
            "returned 0 objects, expected 1",
        ),
        (
            object(json!({"apiVersion": "other/v1"})),
            "invalid groupVersion",
        ),
        (object(json!({"kind": "Other"})), "kind"),
        (
            object(json!({"metadata": {"name": "other"}})),
            "must have the same name",
        ),
        (
            object(json!({"metadata": {"namespace": "other"}})),
            "must have the same namespace",
        ),
        (
            object(json!({"metadata": {"uid": "other"}})),
            "must have the same UID",
        ),
        (
            object(json!({"metadata": {"labels": {"a": 1}}})),
            "metadata.labels",
        ),
        (
            object(json!({"metadata": {"labels": {"a": "not valid"}}})),
            "metadata.labels",
        ),
        (
            object(json!({"metadata": {"annotations": {"not valid": ""}}})),
            "metadata.annotation",
        ),
    ];
    check_each(["v1", "v1beta1"], |review_version| {
        let both = SideBySide::start_on(
            plane,
            |group| converted_crd(group, &config, review_version),
            &[],
        );
        let create = |side, name: &str, spec: &Value| {
            both.send(
                side,
                "admin",
                "POST",
                "v2/notes",
                &named(name, spec.clone()),
            )
        };
        for side in 0..2 {
            check_each(&faults, |(spec, words)| {
                let refused = create(side, "a", spec);
                assert!(
                    refused["code"] == 500 && message(&refused).contains(words),
                    "{side} {spec}: {refused}"
                );
            });
            for (n, (spec, words)) in unchecked_in_v1beta1.iter().enumerate() {
                let seen = create(side, &format!("lax-{n}"), spec);
                let is_right = if review_version == "v1" {
                    message(&seen).contains(words)
                } else {
                    seen["code"] == 201
                };
                assert!(is_right, "{side} {spec}: {seen}");
            }
        }
        let changes = json!({"labels": {"by": "hook"}, "generation": 9, "finalizers": ["a.b/c"]});
        let created = both.same(
            "POST",
            "v2/notes",
            &named("a", object(json!({"metadata": changes, "undeclared": 1}))),
        );
        let metadata = &created["body"]["metadata"];
        assert_eq!(
            json!([
                metadata["labels"]["by"],
                metadata["generation"],
                metadata["finalizers"]
            ]),
            json!(["hook", 1, null])
        );

        // Such a field is pruned, but an apply that must compare two versions cannot go on.
        let spec = object(json!({"undeclared": 1}));
        for side in 0..2 {
            let apply = |version: &str| {
                let path = format!("{version}/notes/b?fieldManager={version}");
                both.send(side, "admin", "APPLY", &path, &named("b", spec.clone()))
            };
            assert_eq!(apply("v2")["code"], 201);
            assert!(message(&apply("v1")).contains("field not declared in schema"));
        }

        let series = r#"apiserver_conversion_webhook_request_total{failure_type="conversion_webhook_partial_response_failure",result="failure"}"#;
        assert!(
            [&plane.admin, &both.server.admin]
                .iter()
                .all(|server| server.get("/metrics").text().contains(series))
        );
    });
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn admission_is_shown_the_object_converted_to_an_unserved_version() {
    let plane = ControlPlane::shared();
    let config = Converter::start(&plane.serving).by_url(&plane.serving_ca.cert);
    let unserved = |group: &str| {
        let mut crd = converted_crd(group, &config, "v1");
        crd["spec"]["versions"][1]["served"] = false.into();
        crd
    };
    let both = SideBySide::start_on(plane, unserved, &[]);
    let in_v2 = json!({"resourceRules": [both.rule(json!({"apiVersions": ["v2"]}))]});
    let policy = json!({"matchConstraints": in_v2, "validations": [{"expression": "object.spec.count < 3"}]});
    both.policy("few", policy, json!({}));
    both.settle();
    assert_eq!(
        [2, 3].map(|count| both.try_create(&["few"], json!({"replicas": count}))["code"].take()),
        [201, 422]
    );

    // kube-apiserver takes no CRD whose webhook has no address. In a file, such a CRD must not escape the policy.
    let mut broken = unserved(&both.groups[1]);
    broken["spec"]["conversion"] = json!({"strategy": "Webhook"});
    let flag = format!(
        "--crd={}",
        scratch().write("crd.json", broken.to_string()).display()
    );
    let both = SideBySide {
        server: plane.serve(binary(), &["--store=memory", &flag]),
        ..both
    };
    let refused = both.send(
        1,
        "admin",
        "POST",
        "v1/notes",
        &note(&["few"], json!({"replicas": 2})),
    );
    assert!(
        message(&refused).contains("cannot convert the object to v2"),
        "{refused}"
    );
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn no_manager_is_lost_while_the_webhook_is_down() {
    let plane = ControlPlane::shared();
    let is_down = Arc::new(AtomicBool::new(false));
    let switch = is_down.clone();
    let port = listen(
        &plane.serving.cert,
        &plane.serving.key,
        &TLS13,
        move |call| {
            if switch.load(Relaxed) {
                response(503, "", "")
            } else {
                response(200, "", answer(call).to_string())
            }
        },
    );
    let config = Converter {
        port,
        batches: Arc::default(),
    }
    .by_url(&plane.serving_ca.cert);
    let both = SideBySide::start_on(plane, |group| converted_crd(group, &config, "v1"), &[]);
    let ours = |method, path: &str, body: Value| both.send(1, "admin", method, path, &body);
    let managers = |seen: Value| {
        let entries = seen["body"]["metadata"]["managedFields"]
            .as_array()
            .unwrap()
            .iter();
        let mut names: Vec<_> = entries
            .map(|entry| entry["manager"].as_str().unwrap())
            .collect();
        names.sort_unstable();
        names.join(" ")
    };
    assert_eq!(
        both.same(
            "APPLY",
            "v2/notes/a?fieldManager=two",
            &named("a", json!({"count": 1}))
        )["code"],
        201
    );
    assert_eq!(
        both.same("POST", "v1/notes", &named("only-v1", json!({})))["code"],
        201
    );

    is_down.store(true, Relaxed);
    let change = json!({"spec": {"colour": "blue"}});
    // kube-apiserver 1.34 takes the write, and clears managedFields.
    for (path, patch) in [
        ("v1/notes/a", change.clone()),
        ("v1/notes/a/status", json!({"status": {"replicas": 1}})),
    ] {
        let refused = ours("PATCH", path, patch);
        assert!(
            refused["code"] == 500 && message(&refused).contains("conversion webhook"),
            "{refused}"
        );
    }
    assert_eq!(managers(ours("GET", "v1/notes/a", json!({}))), "two");
    assert_eq!(both.same("PATCH", "v1/notes/only-v1", &change)["code"], 200);
    let invalid = json!({"metadata": {"labels": {"a": "not valid"}}});
    assert_eq!(ours("PATCH", "v1/notes/a", invalid)["code"], 422);
    let cleared = json!({"metadata": {"managedFields": [{}]}});
    assert_eq!(
        both.same("PATCH", "v1/notes/a?dryRun=All", &cleared)["code"],
        200
    );

    is_down.store(false, Relaxed);
    assert_eq!(
        managers(both.same("PATCH", "v1/notes/a", &change)),
        "test two"
    );
    let undeclared = json!({"spec": {"spoilObject": json!({"undeclared": 1}).to_string()}});
    assert_eq!(
        managers(ours("PATCH", "v1/notes/a?fieldManager=one", undeclared)),
        "one test two"
    );
}

#[test]
fn reviews_stay_small_enough_for_the_webhook_and_for_its_answer() {
    const GROUP: &str = "large.example.com";
    const MIB: usize = 1 << 20;
    let authority = Authority::new("ca");
    let (pair, reviews) = (authority.serving(&[]), Arc::new(Mutex::new(Vec::new())));
    let noted = reviews.clone();
    // `spec.limit` is the largest review that it takes, and `spec.growth` what each object adds to the answer.
    let port = listen(&pair.cert, &pair.key, &TLS13, move |call| {
        let (objects, size) = (
            call.review["request"]["objects"].as_array().unwrap(),
            call.review.to_string().len(),
        );
        noted.lock().push((objects.len(), size));
        let number = |field: &str| {
            objects[0]["spec"][field]
                .as_u64()
                .map(|number| number as usize)
        };
        if number("limit").is_some_and(|limit| size > limit) {
            return response(413, "", "");
        }
        response(
            200,
            "",
            answer(call).to_string() + &" ".repeat(number("growth").unwrap_or(0) * objects.len()),
        )
    });
    let crd = converted_crd(
        GROUP,
        &Converter {
            port,
            batches: Arc::default(),
        }
        .by_url(&authority.cert),
        "v1",
    );
    let flag = format!(
        "--crd={}",
        scratch().write("crd.json", crd.to_string()).display()
    );
    let server = Server::dev(binary(), &["--store=memory", &flag]);
    let list = |namespace: &str, sizes: &[usize], orders: Value| {
        let path = |version| format!("/apis/{GROUP}/{version}/namespaces/{namespace}/notes");
        for (n, size) in sizes.iter().enumerate() {
            let mut note = named(
                &format!("n-{n}"),
                json!({"replicas": n, "text": "x".repeat(*size)}),
            );
            json_patch::merge(
                &mut note,
                &json!({"apiVersion": format!("{GROUP}/v1"), "kind": "Note", "spec": orders}),
            );
            server.admin.post(&path("v1"), &note).ok();
        }
        let listed = server.admin.get(&path("v2")).ok();
        let counts: Vec<_> = listed["items"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| &it["spec"]["count"])
            .collect();
        assert_eq!(json!(counts), json!(Vec::from_iter(0..sizes.len())));
        std::mem::take(&mut *reviews.lock())
    };

    let sent = list(
        "large",
        &[350_000, 350_000, 350_000, 10, MIB + 1, 10, 10],
        json!({}),
    );
    assert!(
        sent.iter()
            .all(|&(objects, size)| size < MIB || objects == 1),
        "{sent:?}"
    );
    assert_eq!(
        sent.iter().map(|(objects, _)| objects).sum::<usize>(),
        7,
        "{sent:?}"
    );
    let lengths =
        |sent: Vec<(usize, usize)>| sent.iter().map(|(objects, _)| *objects).collect::<Vec<_>>();
    assert_eq!(
        lengths(list("limited", &[10_000; 8], json!({"limit": 25_000}))),
        [8, 4, 2, 2, 2, 2]
    );
    assert_eq!(
        lengths(list("growing", &[10; 4], json!({"growth": 5 * MIB}))),
        [4, 2, 2]
    );
}

#[test]
fn without_a_cluster_a_url_is_called_and_a_service_is_explained() {
    const GROUP: &str = "dev.example.com";
    let authority = Authority::new("ca");
    let config = Converter::start(&authority.serving(&[])).by_url(&authority.cert);
    let folder = scratch();
    let store = format!("--store=sqlite:{}", folder.join("notes.db").display());
    let flag = |crd: &Value| {
        format!(
            "--crd={}",
            folder.write(&unique("crd"), crd.to_string()).display()
        )
    };
    let run = |arguments: &[&str]| {
        let output = Command::new(binary()).args(arguments).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        if output.status.success() {
            Ok(text(output.stdout))
        } else {
            Err(text(output.stderr))
        }
    };
    let by_url = converted_crd(GROUP, &config, "v1");
    let mut in_v2 = named("a", json!({"count": 3}));
    in_v2["metadata"]["namespace"] = "default".into();
    json_patch::merge(
        &mut in_v2,
        &json!({"apiVersion": format!("{GROUP}/v2"), "kind": "Note"}),
    );
    let file = format!(
        "--from-file={}",
        folder.write("a.json", in_v2.to_string()).display()
    );
    run(&["import", &store, &flag(&by_url), &file]).unwrap();

    let path = |version| format!("/apis/{GROUP}/{version}/namespaces/default/notes/a");
    let server = Server::dev(binary(), &[&store, &flag(&by_url)]);
    assert_eq!(server.admin.get(&path("v1")).ok()["spec"]["replicas"], 3);
    assert_eq!(server.admin.get(&path("v2")).ok()["spec"]["count"], 3);
    drop(server);

    // The object stays in v1, though the storage version moves on and v1 is served no more.
    let mut moved = by_url.clone();
    json_patch::merge(
        &mut moved["spec"]["versions"][0],
        &json!({"storage": false, "served": false}),
    );
    moved["spec"]["versions"][1]["storage"] = true.into();
    assert!(
        run(&["export", &store, &flag(&moved)])
            .unwrap()
            .contains("count: 3")
    );

    // Its name is no host's, so nothing is looked up.
    let service = json!({"service": {"namespace": "no where", "name": "hook"}});
    let by_service = converted_crd(GROUP, &service, "v1");
    let server = Server::dev(binary(), &[&store, &flag(&by_service)]);
    server.admin.get(&path("v1")).ok();
    assert!(
        server
            .admin
            .get(&path("v2"))
            .text()
            .contains("give the CRD's clientConfig a url")
    );
    drop(server);
    moved["spec"]["conversion"] = by_service["spec"]["conversion"].clone();
    assert!(
        run(&["export", &store, &flag(&moved)])
            .unwrap_err()
            .contains("give the CRD's clientConfig a url")
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane; use tests/run"]
async fn objects_of_an_older_version_are_converted_to_learn_who_may_see_them() {
    let plane = ControlPlane::shared();
    let converter = Converter::start(&plane.serving);
    let (group, storage) = (crate::support::unique_group(), Storage::memory());
    let rule = json!({"apiGroups": [group], "resources": ["notes"], "verbs": ["*"]});
    plane.grant("alice", None, json!([rule]));
    let serve = async |stored_in_v2: bool| {
        let mut crd = converted_crd(&group, &converter.by_url(&plane.serving_ca.cert), "v1");
        crd["spec"]["versions"][0]["storage"] = (!stored_in_v2).into();
        crd["spec"]["versions"][1]["storage"] = stored_in_v2.into();
        let definition = Definition::from_crd(&serde_json::from_value(crd).unwrap()).unwrap();
        let notes = storage.delegate_with_definition::<Value>(definition);
        let notes = notes.visible_to(|_, note| note["spec"]["count"] == 1);
        let server = kube_delegate::Server::builder().resource(notes);
        let (server, admin) = crate::embedded::start(server, &[]).await.unwrap();
        crate::support::eventually("it is ready", || admin.code("/readyz") == 200);
        (server, admin)
    };
    let path = |version: &str| format!("/apis/{group}/{version}/namespaces/default/notes");
    let (_before, admin) = serve(false).await;
    for (name, replicas) in [("hers", 1), ("hidden", 2)] {
        let note = json!({"apiVersion": format!("{group}/v1"), "kind": "Note", "metadata": {"name": name}, "spec": {"replicas": replicas}});
        admin.post(&path("v1"), &note).ok();
    }

    let (_after, admin) = serve(true).await;
    let alice = admin.anonymous().with_token("alice-token");
    let collector = "system:serviceaccount:kube-system:generic-garbage-collector";
    let collector = admin.with_header("impersonate-user", collector);
    for path in [path("v1"), path("v2")] {
        let hers = alice.get(&format!("{path}/hers")).ok();
        assert_eq!(alice.get(&path).ok()["items"], json!([hers]));
        let hidden = format!("{path}/hidden");
        assert_eq!([alice.code(&hidden), collector.code(&hidden)], [404, 200]);
    }
    let mut events = alice.watch(&format!("{}?watch=true", path("v1")));
    assert_eq!(events.event()["object"]["spec"]["replicas"], 1);
    admin.delete(&format!("{}/hidden", path("v1"))).ok();
    admin
        .patch(
            &format!("{}/hers", path("v2")),
            &json!({"spec": {"count": 3}}),
        )
        .ok();
    let left = events.event();
    assert_eq!(
        json!([
            left["type"],
            left["object"]["metadata"]["name"],
            left["object"]["spec"]["replicas"]
        ]),
        json!(["DELETED", "hers", 1])
    );
}
