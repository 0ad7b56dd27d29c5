//! The same requests before and after an adoption leave the same audit events.

use std::{fs, path::Path};

use serde_json::{Value, json};

use crate::{
    shop::{GROUP, NOTES, note},
    site::Site,
    support::{ControlPlane, eventually, eventually_some, scratch},
};

const ADMISSION: &str = "/apis/admissionregistration.k8s.io/v1";

fn policy() -> Value {
    let notes = |resources: Value, names: Value| json!([{"group": GROUP, "resources": resources, "resourceNames": names}]);
    json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitManagedFields": true, "rules": [
        {"level": "None", "userGroups": ["system:masters", "servers"]},
        {"level": "None", "nonResourceURLs": ["*"]},
        {"level": "None", "resources": notes(json!(["notes/*"]), json!(["unseen"]))},
        {"level": "Metadata", "verbs": ["watch"], "users": ["alice"]},
        {"level": "Request", "resources": notes(json!(["*/status"]), json!([])), "omitStages": ["RequestReceived"]},
        {"level": "RequestResponse", "namespaces": ["default"], "resources": notes(json!(["notes"]), json!([]))},
    ]})
}

/// Makes the requests, and gives their events without what differs from one run to the next.
fn work(site: &Site, log: &Path) -> Vec<Value> {
    let alice = site
        .plane
        .client("alice")
        .with_header("user-agent", "test")
        .with_header("audit-id", "chosen");
    let [a, b] = ["a", "b"].map(|name| format!("{NOTES}/{name}"));
    let mut pruned = note(json!({"name": "a", "labels": {"flagged": "yes"}}));
    pruned["unknown"] = json!(1);
    let mut made = alice.post(NOTES, &pruned).ok();
    made["spec"]["count"] = json!(1);
    alice.put(&a, &made).ok();
    alice
        .send(
            "PATCH",
            &a,
            "application/json-patch+json",
            "[\n {\"op\": \"add\", \"path\": \"/spec/x\", \"value\": 1}\n]",
        )
        .ok();
    alice
        .patch(
            &format!("{a}/status"),
            &json!({"status": {"phase": "Done"}}),
        )
        .ok();
    alice
        .apply(&format!("{b}?fieldManager=me"), &note(json!({"name": "b"})))
        .ok();
    alice.with_header("accept-encoding", "gzip").get(NOTES).ok();
    assert_eq!(
        alice.with_header("accept", "application/yaml").code(&a),
        200
    );
    assert_eq!(alice.code(&format!("{NOTES}/unseen")), 404);
    assert_eq!(
        alice
            .patch(&format!("{NOTES}/missing"), &json!({"spec": {}}))
            .code,
        404
    );
    assert_eq!(alice.post(NOTES, &note(json!({"name": "a"}))).code, 409);
    alice
        .watch(&format!("{NOTES}?timeoutSeconds=1&watch=true"))
        .for_each(drop);
    alice
        .send(
            "DELETE",
            &a,
            "application/json",
            json!({"propagationPolicy": "Background"}).to_string(),
        )
        .ok();
    alice.delete(&b).ok();

    let mut events = eventually_some("the last event", || {
        let text = fs::read_to_string(log).unwrap();
        let events = Vec::from_iter(
            text.lines()
                .filter_map(|line| serde_json::from_str::<Value>(line).ok()),
        );
        events
            .iter()
            .any(|it| {
                it["verb"] == "delete"
                    && it["requestURI"] == *b
                    && it["stage"] == "ResponseComplete"
            })
            .then_some(events)
    });
    events.iter_mut().for_each(blank);
    // An event that ends a stream may be written after the next request's first.
    events.sort_by_key(|it| json!([it["requestURI"], it["verb"], it["stage"]]).to_string());
    events
}

fn blank(value: &mut Value) {
    const VARYING: [&str; 5] = [
        "uid",
        "resourceVersion",
        "creationTimestamp",
        "requestReceivedTimestamp",
        "stageTimestamp",
    ];
    match value {
        Value::Object(fields) => {
            fields.retain(|key, value| {
                !key.starts_with("apiserver.latency") && (key != "continue" || value != "")
            });
            fields.iter_mut().for_each(|(key, value)| {
                if VARYING.contains(&&**key) && value.is_string() {
                    *value = json!("")
                } else {
                    blank(value)
                }
            });
        }
        Value::Array(items) => items.iter_mut().for_each(blank),
        Value::String(text) if text.starts_with("[{\"") => {
            *value = serde_json::from_str(text).unwrap()
        }
        _ => {}
    }
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn the_events_are_those_that_kube_apiserver_wrote() {
    let folder = scratch();
    let policy = format!(
        "--audit-policy-file={}",
        folder.write("policy.json", policy().to_string()).display()
    );
    let [theirs, ours] = ["theirs", "ours"].map(|name| folder.join(name));
    let log = |path: &Path| format!("--audit-log-path={}", path.display());
    let mut site = Site::adopting_on(ControlPlane::start_with(&[&policy, &log(&theirs)]), "1s");
    site.plane.grant(
        "alice",
        Some("default"),
        json!([{"apiGroups": [GROUP], "resources": ["*"], "verbs": ["*"]}]),
    );
    let rule = json!({"apiGroups": [GROUP], "apiVersions": ["*"], "resources": ["notes"], "operations": ["CREATE"]});
    let spec = json!({
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": "true"}, {"expression": "!has(object.metadata.labels)", "message": "it has labels"}],
        "auditAnnotations": [{"key": "name", "valueExpression": "string(object.metadata.name)"}],
    });
    let admin = &site.plane.admin;
    admin
        .post(
            &format!("{ADMISSION}/validatingadmissionpolicies"),
            &json!({"metadata": {"name": "flags"}, "spec": spec}),
        )
        .ok();
    let binding = json!({"metadata": {"name": "flags"}, "spec": {"policyName": "flags", "validationActions": ["Audit", "Warn"]}});
    admin
        .post(
            &format!("{ADMISSION}/validatingadmissionpolicybindings"),
            &binding,
        )
        .ok();
    let labelled = note(json!({"name": "x", "labels": {"a": "b"}}));
    eventually("the policy applies", || {
        !admin
            .post(&format!("{NOTES}?dryRun=All"), &labelled)
            .header("warning")
            .is_empty()
    });

    let expected = work(&site, &theirs);
    site.flags.extend([policy, log(&ours)]);
    site.start();
    site.wait_until_adopted();
    let found = work(&site, &ours);
    assert_eq!([found.len(), expected.len()], [24, 24]);
    crate::support::check_each(found.iter().zip(&expected), |(found, expected)| {
        assert!(found == expected, "\n{found}\n{expected}")
    });

    let direct = crate::support::Client::new(
        site.port,
        &crate::installed::decode(
            &site.plane.admin.get(&crate::shop::api_service("v1")).ok()["spec"]["caBundle"],
        ),
    );
    let direct = direct.with_server_name("kube-delegate.kube-delegate.svc");
    assert_eq!(
        ["wrong", "bob-token"].map(|token| direct.with_token(token).code(NOTES)),
        [401, 403]
    );
    let text = fs::read_to_string(ours).unwrap();
    let last = Vec::from_iter(
        text.lines()
            .rev()
            .take(3)
            .map(|line| serde_json::from_str::<Value>(line).unwrap()),
    );
    assert_eq!(
        last[0]["annotations"]["authorization.k8s.io/decision"],
        "forbid"
    );
    assert_eq!(
        json!([
            last[2]["stage"],
            last[2]["user"],
            last[2]["responseStatus"]["code"]
        ]),
        json!(["ResponseStarted", {}, 401])
    );
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn the_manual_installs_a_server_that_audits() {
    let site = Site::adopting("1s");
    let plane = &site.plane;
    plane
        .admin
        .delete("/api/v1/namespaces/kube-delegate/services/kube-delegate")
        .ok();
    site.follow(include_str!("../../docs/guides/audit.md"), "Turn it on")
        .ok();
    let installed = crate::installed::Installed::new(plane, "kube-delegate");
    let pod = crate::support::Process::spawn(&mut installed.command(installed.port));
    eventually("a create is recorded", || {
        plane
            .admin
            .post(NOTES, &note(json!({"generateName": "a-"})));
        pod.log()
            .contains(r#""requestObject":{"apiVersion":"shop.example.com/v1""#)
    });
}
