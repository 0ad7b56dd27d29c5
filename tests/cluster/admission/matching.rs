//! Rules that name an unserved version, and rules and selectors that are left out.

use serde_json::json;

use super::side_by_side::{SideBySide, called, crd, having, note};
use crate::support::{ControlPlane, unique};

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn an_unserved_version_is_equivalent_to_the_served_ones() {
    let unserved = |group: &str| {
        let mut crd = crd(group, "Namespaced");
        crd["spec"]["versions"][1]["served"] = false.into();
        crd["spec"]["versions"][1]["subresources"] = json!({"status": {}});
        crd
    };
    let both = SideBySide::start_on(ControlPlane::shared(), unserved, &[]);
    let in_v2 = json!([both.rule(json!({"apiVersions": ["v2"]}))]);
    let exact = both.webhook("exact", json!({"rules": in_v2, "matchPolicy": "Exact"}));
    both.configure(
        "mutating",
        &unique("hooks"),
        &[both.webhook("m", json!({"rules": in_v2})), exact],
    );
    both.configure(
        "validating",
        &unique("hooks"),
        &[both.webhook("v", json!({"rules": in_v2}))],
    );
    let refusal =
        json!([{"expression": "false", "messageExpression": "string(object.apiVersion)"}]);
    both.policy(
        "named",
        json!({"matchConstraints": {"resourceRules": in_v2}, "validations": refusal}),
        json!({}),
    );
    both.policy(
        "bound",
        json!({"validations": refusal}),
        json!({"matchResources": {"resourceRules": in_v2}}),
    );
    let excluding =
        json!({"matchConstraints": {"excludeResourceRules": in_v2}, "validations": refusal});
    both.policy("excluded", excluding, json!({}));
    both.settle();

    for (label, code) in [("named", 422), ("bound", 422), ("excluded", 201)] {
        assert_eq!(
            both.try_create(&[label], json!({}))["code"],
            code,
            "{label}"
        );
    }
    let patch = json!([{"op": "add", "path": "/spec/replicas", "value": 7}]);
    let created = both.same(
        "POST",
        "v1/notes",
        &note(&[], json!({"m": {"patch": patch}})),
    );
    assert_eq!(
        (called(&created), &created["body"]["spec"]["replicas"]),
        (vec!["m", "v"], &json!(7))
    );
    assert_eq!(
        created["calls"][1]["review"]["request"]["object"]["apiVersion"],
        "GROUP/v2"
    );
    assert_eq!(
        called(&both.same(
            "PATCH",
            "v1/notes/a/status",
            &json!({"status": {"replicas": 1}})
        )),
        ["m", "v"]
    );
    let scaled = both.same(
        "PATCH",
        "v1/notes/a/scale",
        &json!({"spec": {"replicas": 1}}),
    );
    assert_eq!(
        (called(&scaled).len(), &scaled["code"]),
        (0, &json!(200)),
        "v2 has no scale"
    );
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn no_rules_match_nothing_in_a_webhook_and_everything_in_a_binding() {
    let both = SideBySide::start();
    let (label, refusal) = (
        unique("ruleless"),
        json!({"validations": [{"expression": "false"}]}),
    );
    for kind in ["mutating", "validating"] {
        let webhooks = [
            both.webhook(
                "absent",
                json!({"rules": null, "objectSelector": having(&label)}),
            ),
            both.webhook(
                "empty",
                json!({"rules": [], "objectSelector": having(&label)}),
            ),
            both.webhook(
                kind,
                json!({"objectSelector": {}, "namespaceSelector": {"matchExpressions": []}}),
            ),
        ];
        both.configure(kind, &unique("hooks"), &webhooks);
        both.configure(kind, &unique("no-hooks"), &[]);
    }
    let bindings = [
        ("absent", json!({})),
        ("empty", json!({"matchResources": {}})),
        (
            "empty-lists",
            json!({"matchResources": {"resourceRules": [], "excludeResourceRules": []}}),
        ),
        (
            "empty-selector",
            json!({"matchResources": {"objectSelector": {"matchLabels": {}}}}),
        ),
    ];
    for (label, binding) in &bindings {
        both.policy(label, refusal.clone(), binding.clone());
    }
    both.settle();

    assert_eq!(
        called(&both.try_create(&[&label], json!({}))),
        ["mutating", "validating"]
    );
    for (label, _) in &bindings {
        assert_eq!(both.try_create(&[label], json!({}))["code"], 422, "{label}");
    }
}
