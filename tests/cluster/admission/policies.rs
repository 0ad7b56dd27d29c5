use serde_json::{Value, json};

use super::side_by_side::{SideBySide, crd, having, message, note};
use crate::support::{SERVER_USER, check_each, eventually, unique_group};

fn requiring(expression: &str) -> Value {
    json!({"validations": [{"expression": expression}]})
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn policies_decide_as_in_kube_apiserver() {
    let both = SideBySide::start();
    let small = "object.spec.size < 5";
    let mut ignoring = requiring(small);
    ignoring["failurePolicy"] = "Ignore".into();
    both.policy("plain", requiring(small), json!({}));
    both.policy("ignoring", ignoring, json!({}));
    both.policy(
        "warning",
        requiring(small),
        json!({"validationActions": ["Warn", "Audit"]}),
    );
    both.policy(
        "unbound",
        requiring("false"),
        json!({"policyName": "absent"}),
    );
    both.policy(
        "narrowed",
        requiring("false"),
        json!({"matchResources": {"objectSelector": having("too")}}),
    );
    both.policy(
        "elsewhere",
        requiring("false"),
        json!({"matchResources": {"namespaceSelector": having("absent")}}),
    );
    let worded = json!({
        "variables": [{"name": "size", "expression": "object.spec.size"}, {"name": "twice", "expression": "variables.size * 2"}],
        "validations": [
            {"expression": "variables.twice < 10", "messageExpression": "'' + object.spec.say", "message": "big", "reason": "Forbidden"},
            {"expression": "variables.size != 3", "reason": "RequestEntityTooLarge"},
        ],
    });
    both.policy("worded", worded, json!({}));
    let mut conditional = requiring("false");
    conditional["matchConditions"] = json!([{"name": "small", "expression": small}]);
    both.policy("conditional", conditional, json!({}));
    let annotation = json!({"key": "size", "valueExpression": "'is ' + string(object.spec.size)"});
    both.policy(
        "annotating",
        json!({"auditAnnotations": [annotation]}),
        json!({"validationActions": ["Audit"]}),
    );
    both.settle();

    let cases = [
        ("plain", json!({"size": 4}), 201),
        ("plain", json!({"size": 5}), 422),
        ("plain", json!({}), 422),
        ("ignoring", json!({}), 201),
        ("ignoring", json!({"size": 5}), 422),
        ("warning", json!({"size": 5}), 201),
        ("warning", json!({}), 201),
        ("unbound", json!({}), 201),
        ("narrowed", json!({}), 201),
        ("elsewhere", json!({}), 201),
        ("worded", json!({"size": 5, "say": " too big "}), 403),
        ("worded", json!({"size": 5, "say": "two\nlines"}), 403),
        ("worded", json!({"size": 5}), 403),
        ("worded", json!({"size": 3}), 413),
        ("worded", json!({}), 422),
        ("conditional", json!({"size": 5}), 201),
        ("conditional", json!({"size": 4}), 422),
        ("conditional", json!({}), 422),
        ("annotating", json!({"size": 77}), 201),
        ("annotating", json!({}), 422),
    ];
    check_each(cases, |(label, spec, code)| {
        assert_eq!(
            both.try_create(&[label], spec.clone())["code"],
            code,
            "{label} {spec}"
        );
    });
    assert_eq!(
        both.try_create(&["narrowed", "too"], json!({}))["code"],
        422
    );
    eventually("audits are logged", || {
        ["validation_failure", "is 77"]
            .iter()
            .all(|it| both.server.log().contains(it))
    });
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn policies_see_the_request_in_the_version_that_they_match() {
    let both = SideBySide::start();
    let shown = [
        "request.operation",
        "request.name",
        "request.kind.version",
        "object.apiVersion",
        "request.userInfo.username",
        "request.dryRun",
        "namespaceObject.metadata.labels['kubernetes.io/metadata.name']",
        "namespaceObject.status.phase",
        "oldObject == null",
        "request.options.kind",
    ];
    let shown = shown
        .map(|part| format!("string({part})"))
        .join(" + ' ' + ");
    let showing = json!({
        "matchConstraints": {"resourceRules": [both.rule(json!({"apiVersions": ["v2"]}))]},
        "validations": [{"expression": "false", "messageExpression": shown}],
    });
    both.policy("showing", showing, json!({}));
    both.settle();

    let refused = both.try_create(&["showing"], json!({}));
    assert_eq!(refused["code"], 422);
    assert!(message(&refused).contains("CREATE a v2 GROUP/v2 admin true"));
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn policies_match_and_exclude_by_name() {
    let both = SideBySide::start();
    let mut named = requiring("false");
    named["matchConstraints"] = json!({
        "resourceRules": [both.rule(json!({"resourceNames": ["a", "b"]}))],
        "excludeResourceRules": [both.rule(json!({"resourceNames": ["b"], "apiVersions": ["v2"]}))],
    });
    both.policy("named", named, json!({}));
    both.settle();

    for (name, code) in [("a", 422), ("b", 201), ("c", 201)] {
        let object = json!({"metadata": {"name": name, "labels": {"named": "yes"}}});
        assert_eq!(
            both.same("POST", "v1/notes", &object)["code"],
            code,
            "{name}"
        );
    }
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn policies_ask_the_authorizer() {
    let both = SideBySide::start();
    let (plane, namespace) = (both.plane, &both.namespace);
    let create = json!({"apiGroups": both.groups, "resources": ["notes"], "verbs": ["create"]});
    let bless = json!({"apiGroups": both.groups, "resources": ["notes"], "verbs": ["bless"], "resourceNames": ["a"]});
    let read = json!({"apiGroups": [""], "resources": ["pods/log"], "verbs": ["get"]});
    plane.grant("bob", Some(namespace), json!([create]));
    plane.grant("alice", Some(namespace), json!([create, bless, read]));
    plane.grant(
        &format!("system:serviceaccount:{namespace}:robot"),
        Some(namespace),
        json!([read]),
    );
    let logs = "group('').resource('pods').subresource('log').namespace(request.namespace).name('x').check('get')";
    let checks = [
        ("own", "authorizer.requestResource.check('bless').allowed()".to_owned(), 422),
        ("other", format!("authorizer.{logs}.allowed() && !authorizer.{logs}.errored()"), 422),
        ("robot", format!("authorizer.serviceAccount(request.namespace, 'robot').{logs}.allowed()"), 201),
        (
            "paths",
            "authorizer.path('/absent').check('get').allowed() != authorizer.path('/version').check('get').allowed()"
                .into(),
            201,
        ),
    ];
    for (label, expression, _) in &checks {
        both.policy(label, requiring(expression), json!({}));
    }
    both.settle();
    check_each(checks, |(label, _, code_for_bob)| {
        let create = |user| {
            both.same_as(
                user,
                "POST",
                "v1/notes?dryRun=All",
                &note(&[label], json!({})),
            )["code"]
                .take()
        };
        assert_eq!(
            [create("alice"), create("bob")],
            [201, code_for_bob],
            "{label}"
        );
    });
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn params_are_found_and_followed() {
    let both = SideBySide::start();
    let (plane, other) = (both.plane, both.plane.namespace());
    let [local, global, hidden, late] = [(); 4].map(|()| unique_group());
    let rules = json!([{"apiGroups": [local, global, late], "resources": ["notes"], "verbs": ["list", "watch"]}]);
    plane.grant(SERVER_USER, None, rules);
    let add = |group: &str, scope: &str, name: &str, most: u8| {
        let metadata = json!({"name": name, "labels": {"limit": "yes"}});
        let param = json!({"apiVersion": format!("{group}/v1"), "kind": "Note", "metadata": metadata, "spec": {"most": most}});
        plane
            .admin
            .post(&format!("/apis/{group}/v1/{scope}notes"), &param)
            .ok();
    };
    for (group, scope) in [
        (&local, "Namespaced"),
        (&global, "Cluster"),
        (&hidden, "Cluster"),
    ] {
        plane.install_crd(&crd(group, scope));
        plane.wait_for_api(&format!("{group}/v1"));
    }
    add(
        &local,
        &format!("namespaces/{}/", both.namespace),
        "limit",
        5,
    );
    add(
        &local,
        &format!("namespaces/{}/", both.namespace),
        "tight",
        3,
    );
    add(&local, &format!("namespaces/{other}/"), "limit", 1);
    add(&global, "", "limit", 7);

    let policy = |label: &str, group: &str, mut reference: Value, failure_policy: &str| {
        let mut policy = requiring("params == null || object.spec.size <= params.spec.most");
        policy["paramKind"] = json!({"apiVersion": format!("{group}/v1"), "kind": "Note"});
        policy["failurePolicy"] = failure_policy.into();
        reference
            .as_object_mut()
            .map(|it| it.entry("parameterNotFoundAction").or_insert("Deny".into()));
        both.policy(label, policy, json!({"paramRef": reference}));
    };
    // Each with the sizes that it allows, of 1, 3, 5, 7 and 9.
    let cases = [
        ("named", &local, json!({"name": "limit"}), 3),
        ("selected", &local, json!({"selector": having("limit")}), 2),
        (
            "afar",
            &local,
            json!({"name": "limit", "namespace": other}),
            1,
        ),
        ("global", &global, json!({"name": "limit"}), 4),
        (
            "misplaced",
            &global,
            json!({"name": "limit", "namespace": other}),
            0,
        ),
        ("required", &global, json!({"name": "absent"}), 0),
        (
            "optional",
            &global,
            json!({"name": "absent", "parameterNotFoundAction": "Allow"}),
            5,
        ),
        ("unreferenced", &global, Value::Null, 5),
        ("late", &late, json!({"name": "limit"}), 0),
    ];
    for (label, group, reference, _) in &cases {
        policy(label, group, reference.clone(), "Fail");
    }
    policy(
        "hidden",
        &hidden,
        json!({"name": "limit", "parameterNotFoundAction": "Allow"}),
        "Fail",
    );
    policy(
        "hidden-ignored",
        &hidden,
        json!({"name": "limit"}),
        "Ignore",
    );
    both.settle();

    let create = |side, label, size: u8| {
        both.send(
            side,
            "admin",
            "POST",
            "v1/notes?dryRun=All",
            &note(&[label], json!({"size": size})),
        )
    };
    for (side, label) in [(0, "named"), (0, "global"), (1, "named"), (1, "global")] {
        eventually("the params have loaded", || {
            create(side, label, 1)["code"] == 201
        });
    }
    check_each(cases, |(label, _, _, allowed)| {
        let codes = [1, 3, 5, 7, 9]
            .map(|size| both.try_create(&[label], json!({"size": size}))["code"].take());
        assert_eq!(
            codes.iter().filter(|code| **code == 201).count(),
            allowed,
            "{label}"
        );
    });

    assert!(message(&create(1, "hidden", 1)).contains("not yet synced"));
    assert_eq!(create(1, "hidden-ignored", 1)["code"], 201);
    eventually("the missing right is logged", || {
        both.server
            .log()
            .contains(&format!("may not read notes.{hidden}"))
    });

    plane
        .admin
        .patch(
            &format!("/apis/{global}/v1/notes/limit"),
            &json!({"spec": {"most": 9}}),
        )
        .ok();
    eventually("a change applies", || create(1, "global", 9)["code"] == 201);
    plane.install_crd(&crd(&late, "Cluster"));
    add(&late, "", "limit", 1);
    eventually("a new kind is found", || {
        create(1, "late", 1)["code"] == 201
    });
}
