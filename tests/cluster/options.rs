//! Every form that a request's options and path can take, sent to us and to kube-apiserver alike.

use serde_json::{Value, json};

use crate::support::{Client, ControlPlane, binary, note_crd, scratch, unique_group};

const JSON: &str = "application/json";
const MERGE: &str = "application/merge-patch+json";
const APPLY: &str = "application/apply-patch+yaml";

/// Queries for a delete. `STALE`, `CURRENT` and `UID` stand for the object's own values.
const DELETE_QUERIES: &str = "resourceVersion=STALE resourceVersion=CURRENT resourceVersion= resourceVersion=0 \
    resourceVersion=STALE&resourceVersion=CURRENT uid=other uid=UID uid= uid=UID&resourceVersion=STALE \
    preconditions.uid=other resourceVersion=STALE&dryRun=All dryRun=All dryRun= dryRun=all dryRun=All&dryRun=All \
    gracePeriodSeconds=0 gracePeriodSeconds=30 gracePeriodSeconds=-1 gracePeriodSeconds= gracePeriodSeconds=x \
    gracePeriodSeconds=%2B1 orphanDependents orphanDependents=true orphanDependents=False orphanDependents=0 \
    orphanDependents=no propagationPolicy=Orphan propagationPolicy=Foreground propagationPolicy=Background \
    propagationPolicy= propagationPolicy=orphan propagationPolicy=Orphan&orphanDependents=false \
    ignoreStoreReadErrorWithClusterBreakingPotential=true fieldManager=m fieldValidation=x force=true watch=true \
    timeout=0 timeout=x limit=x labelSelector=a%3Db";

const DELETE_BODIES: &[&str] = &[
    r#"{}"#,
    r#"null"#,
    r#"{"preconditions": {"resourceVersion": "STALE"}}"#,
    r#"{"preconditions": {"resourceVersion": "CURRENT", "uid": "UID"}}"#,
    r#"{"preconditions": {"resourceVersion": ""}}"#,
    r#"{"preconditions": {"uid": ""}}"#,
    r#"{"preconditions": {"uid": null}}"#,
    r#"{"preconditions": null, "dryRun": null, "propagationPolicy": null}"#,
    r#"{"Preconditions": {"uid": "other"}, "DryRun": ["All"]}"#,
    r#"{"dryRun": ["All"]}"#,
    r#"{"dryRun": []}"#,
    r#"{"dryRun": [""]}"#,
    r#"{"dryRun": "All"}"#,
    r#"{"gracePeriodSeconds": 5, "unknown": 1}"#,
    r#"{"gracePeriodSeconds": "5"}"#,
    r#"{"orphanDependents": true}"#,
    r#"{"orphanDependents": false}"#,
    r#"{"propagationPolicy": ""}"#,
    r#"{"propagationPolicy": "Foreground", "dryRun": ["All"]}"#,
    r#"{"ignoreStoreReadErrorWithClusterBreakingPotential": true}"#,
    r#"{"kind": "DeleteOptions", "apiVersion": "v1", "propagationPolicy": "Orphan"}"#,
    r#"{"kind": "DeleteOptions", "apiVersion": "meta.k8s.io/v1", "dryRun": ["All"]}"#,
    r#"{"kind": "DeleteOptions", "apiVersion": "GROUP/v1", "preconditions": {"uid": "other"}}"#,
    r#"{"kind": "", "apiVersion": ""}"#,
    r#"{"kind": "Note"}"#,
    r#"[]"#,
];

const WRITE_QUERIES: &str = "dryRun=All dryRun= dryRun=All&dryRun=x fieldManager= fieldManager=a&fieldManager=b \
    fieldManager=a%20b fieldManager=%C3%A9 fieldManager=a%09b fieldManager=a%C2%A0b fieldManager=a%E2%80%8Bb \
    fieldValidation= fieldValidation=Strict fieldValidation=strict force force=false force=true \
    resourceVersion=STALE uid=other timeout=-1s timeout=5 propagationPolicy=x";

const READ_QUERIES: &str = "resourceVersion= resourceVersion=0 resourceVersion=STALE resourceVersion=x \
    resourceVersion=-1 resourceVersionMatch= resourceVersionMatch=Exact resourceVersion=CURRENT&resourceVersionMatch=x \
    limit= limit=0 limit=-1 limit=%2B1 limit=1.0 continue= continue=x timeoutSeconds= timeoutSeconds=x watch=0 \
    watch=FALSE allowWatchBookmarks=x sendInitialEvents=false labelSelector= fieldSelector= labelSelector=! \
    fieldSelector=x pretty=x includeObject=x dryRun=x export=true export=false";

/// What follows the group and version. `NS` is the object's namespace.
const PATHS: &str = "namespaces//notes namespaces//notes/ namespaces//notes/a namespaces/NS/notes/ \
    namespaces/NS/notes/a/ notes/a namespaces/NS namespaces/NS//a";

struct Case {
    method: &'static str,
    /// After `/apis/GROUP/v1/`.
    target: String,
    content_type: &'static str,
    body: String,
}

fn cases() -> Vec<Case> {
    let note = |name| {
        format!(
            r#"{{"apiVersion": "GROUP/v1", "kind": "Note", "metadata": {name}, "spec": {{"n": 3}}}}"#
        )
    };
    let mut cases = Vec::new();
    let mut add = |method, target: &str, content_type, body: &str| {
        cases.push(Case {
            method,
            target: target.into(),
            content_type,
            body: body.into(),
        });
    };
    for query in DELETE_QUERIES.split_whitespace() {
        add(
            "DELETE",
            &format!("namespaces/NS/notes/a?{query}"),
            JSON,
            "",
        );
        add("DELETE", &format!("namespaces/NS/notes?{query}"), JSON, "");
    }
    for body in DELETE_BODIES {
        add("DELETE", "namespaces/NS/notes/a", JSON, body);
    }
    add("DELETE", "namespaces/NS/notes", JSON, DELETE_BODIES[2]);
    add(
        "DELETE",
        "namespaces/NS/notes/a?resourceVersion=STALE&dryRun=All",
        JSON,
        "{}",
    );
    add(
        "DELETE",
        "namespaces/NS/notes/a",
        "application/yaml",
        "preconditions: {resourceVersion: 'STALE'}",
    );
    add("DELETE", "namespaces/NS/notes/a", "text/plain", "{}");
    for query in WRITE_QUERIES.split_whitespace() {
        let one = format!("namespaces/NS/notes/a?{query}");
        add(
            "POST",
            &format!("namespaces/NS/notes?{query}"),
            JSON,
            &note(r#"{"name": "b"}"#),
        );
        add(
            "PUT",
            &one,
            JSON,
            &note(r#"{"name": "a", "resourceVersion": "CURRENT"}"#),
        );
        add("PATCH", &one, MERGE, r#"{"spec": {"n": 3}}"#);
        add(
            "PATCH",
            &format!("{one}&fieldManager=last"),
            APPLY,
            &note(r#"{"name": "a"}"#),
        );
    }
    for query in READ_QUERIES.split_whitespace() {
        add("GET", &format!("namespaces/NS/notes/a?{query}"), JSON, "");
        add("GET", &format!("namespaces/NS/notes?{query}"), JSON, "");
    }
    for path in PATHS.split_whitespace() {
        add("GET", path, JSON, "");
    }
    add(
        "POST",
        "namespaces//notes",
        JSON,
        &note(r#"{"name": "b", "namespace": "NS"}"#),
    );
    add("DELETE", "namespaces//notes", JSON, "");
    cases
}

/// The code, and what is left afterwards.
fn outcome(client: &Client, group: &str, namespace: &str, case: &Case) -> Value {
    let notes = format!("/apis/{group}/v1/namespaces/{namespace}/notes");
    let note = json!({"apiVersion": format!("{group}/v1"), "kind": "Note", "metadata": {"name": "a"}, "spec": {"n": 1}});
    let stale = client.post(&notes, &note).ok()["metadata"].take();
    let current = client
        .patch(&format!("{notes}/a"), &json!({"spec": {"n": 2}}))
        .ok()["metadata"]
        .take();
    let fill = |text: &str| {
        text.replace("STALE", stale["resourceVersion"].as_str().unwrap())
            .replace("CURRENT", current["resourceVersion"].as_str().unwrap())
            .replace("UID", current["uid"].as_str().unwrap())
            .replace("GROUP", group)
            .replace("NS", namespace)
    };
    let path = format!("/apis/{group}/v1/{}", fill(&case.target));
    let code = client
        .send(case.method, &path, case.content_type, fill(&case.body))
        .code;

    let mut left = Vec::new();
    for object in client.get(&notes).ok()["items"].as_array().unwrap() {
        let metadata = &object["metadata"];
        left.push(json!([
            metadata["name"],
            metadata["finalizers"],
            metadata["generation"],
            object["spec"]
        ]));
        let path = format!("{notes}/{}", metadata["name"].as_str().unwrap());
        client
            .patch(&path, &json!({"metadata": {"finalizers": null}}))
            .ok();
        client.delete(&path);
    }
    json!({"code": code, "left": left})
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn every_form_of_option_has_the_effect_that_it_has_on_kube_apiserver() {
    let plane = ControlPlane::shared();
    let group = unique_group();
    let namespace = plane.namespace();
    plane.install_crd(&note_crd(&group));
    let file = scratch().write("crd.json", note_crd(&group).to_string());
    let server = plane.serve(
        binary(),
        &["--store=memory", &format!("--crd={}", file.display())],
    );

    let mut differences = Vec::new();
    for case in cases() {
        let mut expected = outcome(&plane.admin, &group, &namespace, &case);
        let actual = outcome(&server.admin, &group, &namespace, &case);
        // Bad input is the caller's fault, as docs/reference/differences.md says.
        if expected["code"] == 500 {
            expected["code"] = 400.into();
        }
        if actual != expected {
            differences.push(format!(
                "{} {} {}: {actual}, not {expected}",
                case.method, case.target, case.body
            ));
        }
    }
    let twice = Case {
        method: "DELETE",
        target: "namespaces/NS/notes/a".into(),
        content_type: JSON,
        body: r#"{"preconditions": {"uid": "other"}, "preconditions": {}}"#.into(),
    };
    assert_eq!(
        outcome(&server.admin, &group, &namespace, &twice)["code"],
        400
    );
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
