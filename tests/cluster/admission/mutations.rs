//! MutatingAdmissionPolicy.

use serde_json::{Value, json};

use super::side_by_side::{SideBySide, called, having, message, note};
use crate::support::{SERVER_USER, check_each, eventually, unique};

fn applying(expression: &str) -> Value {
    json!({"patchType": "ApplyConfiguration", "applyConfiguration": {"expression": expression}})
}

/// Sets these fields of the spec.
fn setting(fields: &str) -> Value {
    applying(&format!("Object{{spec: Object.spec{{{fields}}}}}"))
}

fn patching(operations: &str) -> Value {
    json!({"patchType": "JSONPatch", "jsonPatch": {"expression": format!("[{operations}]")}})
}

fn appending(value: &str) -> Value {
    patching(&format!(
        "JSONPatch{{op: 'add', path: '/spec/trail/-', value: {value}}}"
    ))
}

impl SideBySide {
    /// A policy and its binding, for the objects that have the label `label`.
    fn mutating_policy(&self, name: &str, label: &str, mut policy: Value, mut binding: Value) {
        let name = format!("{}.{name}", self.namespace);
        let constraints =
            json!({"resourceRules": [self.rule(json!({}))], "objectSelector": having(label)});
        let mut spec = json!({"matchConstraints": constraints, "reinvocationPolicy": "Never", "failurePolicy": "Fail"});
        json_patch::merge(&mut spec, &policy.take());
        binding["policyName"] = name.clone().into();
        for (resource, spec) in [
            ("mutatingadmissionpolicies", spec),
            ("mutatingadmissionpolicybindings", binding),
        ] {
            let path = format!("/apis/admissionregistration.k8s.io/v1beta1/{resource}");
            self.plane
                .admin
                .post(&path, &json!({"metadata": {"name": name}, "spec": spec}))
                .ok();
        }
    }

    fn mutating(&self, label: &str, mutations: &[Value]) {
        self.mutating_policy(label, label, json!({"mutations": mutations}), json!({}));
    }

    /// kube-apiserver also takes some seconds to learn the schema of each version.
    fn settle_mutations(&self) {
        self.mutating("settled", &[setting("settled: true")]);
        for (side, version) in [(0, "v1"), (0, "v2"), (1, "v1")] {
            let path = format!("{version}/notes?dryRun=All");
            eventually("the policies apply", || {
                self.send(side, "admin", "POST", &path, &note(&["settled"], json!({})))["body"]["spec"]
                    ["settled"]
                    == true
            });
        }
    }
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn mutations_change_what_they_change_in_kube_apiserver() {
    let both = SideBySide::start_with_mutating_policies();
    let test = |path: &str| format!("JSONPatch{{op: 'test', path: '{path}', value: 1}}");
    let add = "JSONPatch{op: 'add', path: '/spec/y', value: dyn({'a': [1.5]})}";
    // The mutations, the spec that is sent, and a part of the spec that comes back.
    let cases = [
        (
            vec![setting("replicas: object.spec.replicas + 1")],
            json!({"replicas": 1}),
            json!({"replicas": 2}),
        ),
        (
            vec![setting("x: 1"), setting("y: object.spec.x + 1")],
            json!({}),
            json!({"y": 2}),
        ),
        (
            vec![setting("?x: object.spec.?absent, ?y: object.spec.?colour")],
            json!({}),
            json!({"x": null, "y": "red"}),
        ),
        (
            vec![setting("m: {'b': 2}, l: [2]")],
            json!({"m": {"a": 1}, "l": [1]}),
            json!({"m": {"a": 1, "b": 2}, "l": [2]}),
        ),
        (
            vec![setting(
                "ports: [Object.spec.ports{name: 'b', port: 2}, Object.spec.ports{name: 'a', port: 3}]",
            )],
            json!({"ports": [{"name": "z"}, {"name": "a", "port": 1}]}),
            json!({"ports": [{"name": "z"}, {"name": "b", "port": 2}, {"name": "a", "port": 3}]}),
        ),
        (
            vec![setting(
                "at: namespaceObject.status.phase + request.operation",
            )],
            json!({}),
            json!({"at": "ActiveCREATE"}),
        ),
        (
            vec![setting(
                "may: authorizer.requestResource.check('x').allowed()",
            )],
            json!({}),
            json!({"may": true}),
        ),
        (
            vec![applying(
                "Object{metadata: Object.metadata{labels: {'a': 'b'}, finalizers: ['a.b/c']}}",
            )],
            json!({}),
            json!({}),
        ),
        (
            vec![patching("JSONPatch{op: 'remove', path: '/spec/colour'}")],
            json!({"colour": "blue"}),
            json!({"colour": "red"}),
        ),
        (
            vec![patching(
                "JSONPatch{op: 'move', from: '/spec/x', path: '/spec/y'}",
            )],
            json!({"x": 1}),
            json!({"y": 1}),
        ),
        (
            vec![patching(
                "JSONPatch{op: 'add', path: '/spec/' + jsonpatch.escapeKey('a/~'), value: Object.spec.a{n: 1}}",
            )],
            json!({}),
            json!({"a/~": {"n": 1}}),
        ),
        (
            vec![patching(&format!("{}, {add}", test("/spec/x")))],
            json!({"x": 1}),
            json!({"y": {"a": [1.5]}}),
        ),
        (
            vec![patching(&format!("{add}, {}", test("/spec/x")))],
            json!({"x": 2}),
            json!({"y": null}),
        ),
        (
            vec![patching(&format!("{add}, {}", test("/spec/x")))],
            json!({}),
            json!({"y": null}),
        ),
    ];
    for (index, (mutations, ..)) in cases.iter().enumerate() {
        both.mutating(&format!("case-{index}"), mutations);
    }
    both.settle_mutations();

    check_each(
        cases.into_iter().enumerate(),
        |(index, (_, spec, expected))| {
            let created = both.try_create(&[&format!("case-{index}")], spec);
            assert_eq!(created["code"], 201, "case {index}: {created}");
            for (field, value) in expected.as_object().unwrap() {
                assert_eq!(&created["body"]["spec"][field], value, "case {index}");
            }
        },
    );
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn mutations_use_variables_and_versions_and_apply_to_every_write() {
    let both = SideBySide::start_with_mutating_policies();
    let variables = json!([{"name": "next", "expression": "object.spec.x + 1"}]);
    let twice = [setting("x: variables.next"), setting("x: variables.next")];
    both.mutating_policy(
        "variables",
        "variables",
        json!({"variables": variables, "mutations": twice}),
        json!({}),
    );
    let in_v2 = json!({"resourceRules": [both.rule(json!({"apiVersions": ["v2"]}))]});
    let in_v2 = json!({"matchConstraints": in_v2, "mutations": [setting("shown: request.kind.version + ' ' + object.apiVersion")]});
    both.mutating_policy("in-v2", "in-v2", in_v2, json!({}));
    both.mutating("always", &[setting("by: request.operation")]);
    both.mutating(
        "invalid",
        &[patching(
            "JSONPatch{op: 'add', path: '/spec/colour', value: 7}",
        )],
    );
    both.settle_mutations();

    assert_eq!(
        both.try_create(&["variables"], json!({"x": 0}))["body"]["spec"]["x"],
        2
    );
    assert_eq!(
        both.try_create(&["in-v2"], json!({}))["body"]["spec"]["shown"],
        "v2 GROUP/v2"
    );
    assert_eq!(both.try_create(&["invalid"], json!({}))["code"], 422);
    assert_eq!(
        both.same("POST", "v1/notes", &note(&["always"], json!({})))["body"]["spec"]["by"],
        "CREATE"
    );
    assert_eq!(
        both.same("PATCH", "v1/notes/a", &json!({"spec": {"x": 1}}))["body"]["spec"]["by"],
        "UPDATE"
    );
    assert_eq!(
        both.same(
            "PATCH",
            "v1/notes/a/status",
            &json!({"status": {"replicas": 1}})
        )["code"],
        200
    );
    assert_eq!(both.same("DELETE", "v1/notes/a", &json!({}))["code"], 200);
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn a_mutation_that_fails_follows_the_failure_policy() {
    let both = SideBySide::start_with_mutating_policies();
    // Each with the words that the two refusals share, if they are not the same throughout.
    let faults = [
        ("missing", setting("x: object.spec.absent"), None),
        ("atomic", setting("trail: ['a']"), None),
        (
            "undeclared",
            applying("Object{unknown: 1}"),
            Some("field not declared in schema"),
        ),
        (
            "mistyped",
            setting("replicas: 'many'"),
            Some("expected numeric"),
        ),
        (
            "misnamed",
            applying("Object{spec: Object.status{}}"),
            Some("unexpected type name \"Object.status\""),
        ),
        (
            "astray",
            patching("JSONPatch{op: 'add', path: '/spec/no/such', value: 1}"),
            Some("JSON Patch"),
        ),
        (
            "untestable",
            patching("JSONPatch{op: 'test', path: '/spec/no/such', value: 1}"),
            Some("JSON Patch"),
        ),
    ];
    for (label, mutation, _) in &faults {
        both.mutating(label, std::slice::from_ref(mutation));
        let ignoring = json!({"failurePolicy": "Ignore", "mutations": [mutation, setting(&format!("{label}: true"))]});
        both.mutating_policy(&format!("ignored-{label}"), "ignored", ignoring, json!({}));
    }
    let condition = json!([{"name": "small", "expression": "object.spec.size < 5"}]);
    let conditional = json!({"matchConditions": condition, "mutations": [setting("small: true")]});
    both.mutating_policy("conditional", "conditional", conditional, json!({}));
    both.settle_mutations();

    let ignored = both.try_create(&["ignored"], json!({}));
    check_each(faults, |(label, _, words)| {
        assert_eq!(
            ignored["body"]["spec"][label], true,
            "what follows the fault still applies"
        );
        match words {
            Some(words) => both.both_refuse(&[label], &json!({}), 403, words),
            None => assert_eq!(both.try_create(&[label], json!({}))["code"], 403),
        }
    });
    // kube-apiserver runs policies in no fixed order.
    for side in 0..2 {
        let both = both.send(
            side,
            "admin",
            "POST",
            "v1/notes?dryRun=All",
            &note(&["missing", "atomic"], json!({})),
        );
        assert_eq!(
            both["body"]["details"]["causes"].as_array().unwrap().len(),
            2
        );
    }
    assert_eq!(
        both.try_create(&["conditional"], json!({"size": 4}))["body"]["spec"]["small"],
        true
    );
    assert_eq!(
        both.try_create(&["conditional"], json!({"size": 5}))["body"]["spec"]["small"],
        Value::Null
    );
    assert_eq!(both.try_create(&["conditional"], json!({}))["code"], 403);
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn mutations_take_params_and_run_again_if_needed() {
    let both = SideBySide::start_with_mutating_policies();
    let rules =
        json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list", "watch"]}]);
    both.plane.grant(SERVER_USER, None, rules);
    for name in ["one", "two"] {
        let map = json!({"metadata": {"name": name, "labels": {"chosen": "yes"}}, "data": {"word": name}});
        both.plane
            .admin
            .post(
                &format!("/api/v1/namespaces/{}/configmaps", both.namespace),
                &map,
            )
            .ok();
    }
    let with_params = json!({
        "paramKind": {"apiVersion": "v1", "kind": "ConfigMap"},
        "mutations": [setting("words: {params.data.word: true}")],
    });
    for (label, reference) in [
        (
            "named",
            json!({"name": "one", "parameterNotFoundAction": "Deny"}),
        ),
        (
            "selected",
            json!({"selector": having("chosen"), "parameterNotFoundAction": "Deny"}),
        ),
        (
            "required",
            json!({"name": "absent", "parameterNotFoundAction": "Deny"}),
        ),
        (
            "optional",
            json!({"name": "absent", "parameterNotFoundAction": "Allow"}),
        ),
    ] {
        both.mutating_policy(
            label,
            label,
            with_params.clone(),
            json!({"paramRef": reference}),
        );
    }
    for (label, reinvocation) in [
        ("a-again", "IfNeeded"),
        ("b-once", "Never"),
        ("c-again", "IfNeeded"),
    ] {
        let policy = json!({"reinvocationPolicy": reinvocation, "mutations": [appending(&format!("'{}'", &label[..1]))]});
        both.mutating_policy(label, label, policy, json!({}));
    }
    both.mutating(
        "a-labelling",
        &[applying(
            "Object{metadata: Object.metadata{labels: {'b-once': 'yes'}}}",
        )],
    );
    let hook = json!({"reinvocationPolicy": "IfNeeded", "objectSelector": having("hooked")});
    both.configure("mutating", &unique("hooks"), &[both.webhook("w", hook)]);
    both.settle();
    both.settle_mutations();

    for side in 0..2 {
        let create = || {
            both.send(
                side,
                "admin",
                "POST",
                "v1/notes?dryRun=All",
                &note(&["named"], json!({})),
            )
        };
        eventually("the params have loaded", || create()["code"] == 201);
    }
    for (label, words) in [
        ("named", json!({"one": true})),
        ("selected", json!({"one": true, "two": true})),
        ("optional", Value::Null),
    ] {
        assert_eq!(
            both.try_create(&[label], json!({}))["body"]["spec"]["words"],
            words,
            "{label}"
        );
    }
    assert!(message(&both.try_create(&["required"], json!({}))).contains("no params found"));

    let append = json!({"patch": [{"op": "add", "path": "/spec/trail/-", "value": "w"}]});
    let cases = [
        (&["b-once"][..], "b", 0),
        (&["a-again"], "aa", 0),
        (&["a-labelling"], "", 0),
        (&["b-once", "hooked"], "bw", 1),
        (&["a-again", "hooked"], "awaw", 2),
    ];
    check_each(cases, |(labels, trail, calls)| {
        let created = both.try_create(labels, json!({"trail": [], "w": append}));
        let left: Vec<String> =
            serde_json::from_value(created["body"]["spec"]["trail"].clone()).unwrap();
        assert_eq!(
            (&*left.concat(), called(&created).len()),
            (trail, calls),
            "{labels:?}"
        );
    });
    // kube-apiserver runs policies in no fixed order, and we go by their names.
    let all = note(&["a-again", "b-once", "c-again"], json!({"trail": []}));
    let ours = both.send(1, "admin", "POST", "v1/notes?dryRun=All", &all);
    assert_eq!(
        ours["body"]["spec"]["trail"],
        json!(["a", "b", "c", "a", "c"])
    );
}
