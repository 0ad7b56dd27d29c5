//! A patch that passes admission webhooks, or policies written in CEL.

use serde_json::{Value, json};

use super::{
    sizes::{Plane, Sizes},
    webhook_server,
};
use crate::{
    cost::compare,
    load::Work,
    order,
    rounds::Row,
    support::eventually,
    target::{Kind, Target},
};

const API: &str = "/apis/admissionregistration.k8s.io/v1";
const MUTATING: &str = "mutatingwebhookconfigurations";
const VALIDATING: &str = "validatingwebhookconfigurations";
const POLICIES: &str = "validatingadmissionpolicies";
const BINDINGS: &str = "validatingadmissionpolicybindings";

/// Adds the nth webhook or policy, with this rule.
type Add = fn(&Target, u64, &Value);

pub(super) fn webhooks() -> Vec<Row> {
    let start = |plane: &Plane| {
        let mut target = Target::start(plane, Kind::Sqlite);
        target.helper = Some(webhook_server::start(plane));
        target
    };
    rows("admission webhooks", start, add_webhook)
}

pub(super) fn policies() -> Vec<Row> {
    rows(
        "admission policies",
        |plane| Target::start(plane, Kind::Sqlite),
        add_policy,
    )
}

fn rows(feature: &str, start: fn(&Plane) -> Target, add: Add) -> Vec<Row> {
    let (matching, others) = (Sizes::usually(2), Sizes::usually(10));
    let targets = matching.serve(|plane, _| start(plane));
    let measure = |what: String, matching: [u64; 2], others: [u64; 2]| {
        for (side, target) in targets.iter().enumerate() {
            install(target, add, matching[side], others[side]);
        }
        let row = compare(&format!("{feature}: {what}"), &targets, &Work::Patch, 16);
        targets.iter().for_each(remove_all);
        row
    };
    vec![
        measure(format!("a patch through {matching}"), matching.0, [0, 0]),
        measure(
            format!("a patch through 2, beside {others} that do not match"),
            [2, 2],
            others.0,
        ),
    ]
}

fn remove_all(target: &Target) {
    for resource in [MUTATING, VALIDATING, BINDINGS, POLICIES] {
        target.plane.admin.delete(&format!("{API}/{resource}")).ok();
    }
    eventually("none is in force", || in_force(target) == 0);
}

fn install(target: &Target, add: Add, matching: u64, others: u64) {
    // Those that match come last, so all have arrived once they are in force.
    for n in 0..others + matching {
        let group = if n < others {
            "other.example.com"
        } else {
            order::GROUP
        };
        let rule = json!({"apiGroups": [group], "apiVersions": ["v1"], "resources": ["orders"], "operations": ["UPDATE"]});
        add(target, n, &rule);
    }
    eventually("all are in force", || in_force(target) == matching);
}

/// Each webhook and policy warns of a dry run.
fn in_force(target: &Target) -> u64 {
    let path = format!("{}?dryRun=All", order::first());
    let reply = target
        .client
        .patch(&path, &json!({"spec": {"note": "a trial"}}));
    reply.ok();
    reply.headers.get_all("warning").iter().count() as u64
}

/// Mutating and validating ones take turns.
fn add_webhook(target: &Target, n: u64, rule: &Value) {
    let (resource, path) = [(MUTATING, "/mutate"), (VALIDATING, "/validate")][n as usize % 2];
    let name = format!("hook-{n}.example.com");
    let webhook = json!({
        "name": name, "rules": [rule], "sideEffects": "None", "admissionReviewVersions": ["v1"],
        "clientConfig": webhook_server::client_config(&target.plane, target.helper.as_ref().unwrap(), path),
    });
    create(
        target,
        resource,
        json!({"metadata": {"name": name}, "webhooks": [webhook]}),
    );
}

fn add_policy(target: &Target, n: u64, rule: &Value) {
    let name = format!("policy-{n}");
    let validations = json!([
        {"expression": "object.spec.lines.all(line, line.quantity < 100 && line.sku.startsWith('sku-'))"},
        {"expression": "object.spec.customer == oldObject.spec.customer"},
        {"expression": "!request.dryRun", "message": "a trial"},
    ]);
    let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": validations});
    let binding = json!({"policyName": name, "validationActions": ["Warn"]});
    for (resource, spec) in [(POLICIES, policy), (BINDINGS, binding)] {
        create(
            target,
            resource,
            json!({"metadata": {"name": name}, "spec": spec}),
        );
    }
}

fn create(target: &Target, resource: &str, object: Value) {
    target
        .plane
        .admin
        .post(&format!("{API}/{resource}"), &object)
        .ok();
}
