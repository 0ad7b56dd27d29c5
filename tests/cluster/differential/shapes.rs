//! Chosen requests to a CRD with the shapes that random writes do not reach.

use serde_json::{Value, json};

use crate::support::{Client, ControlPlane, binary, note_crd, scratch, unique_group};

/// The storage version is not served, and each of the others keeps its replica count in another field.
fn crd(group: &str) -> Value {
    let integer = json!({"type": "integer"});
    let version = |name: &str, replicas: &str| {
        let mut spec = json!({"type": "object", "properties": {
            "size": integer, "count": integer, "fresh": integer,
            "free": {"x-kubernetes-preserve-unknown-fields": true},
            "until": {"type": "string", "format": "date-time", "x-kubernetes-validations": [
                {"rule": "self > timestamp('2020-01-01T00:00:00Z')"},
            ]},
            "template": {"type": "object", "x-kubernetes-embedded-resource": true, "properties": {"metadata": {"type": "object"}}},
        }});
        if name == "v2" {
            spec["properties"]["fresh"] = json!({"type": "integer", "default": 1});
        }
        json!({
            "name": name, "served": name != "v3", "storage": name == "v3",
            "subresources": {"status": {}, "scale": {"specReplicasPath": replicas, "statusReplicasPath": ".status.free.n"}},
            "schema": {"openAPIV3Schema": {
                "type": "object",
                "properties": {"spec": spec, "status": {"type": "object", "default": {"n": 0}, "properties": {
                    "n": integer, "free": {"x-kubernetes-preserve-unknown-fields": true},
                }}},
                "x-kubernetes-validations": [{"rule": "!has(self.status) || self.spec.size > 0"}],
            }},
        })
    };
    let mut crd = note_crd(group);
    crd["spec"]["versions"] = json!([
        version("v1", ".spec.size"),
        version("v2", ".spec.count"),
        version("v3", ".spec.size")
    ]);
    crd
}

/// What both servers must agree on.
fn essence(mut body: Value) -> Value {
    if body["kind"] == "Status" {
        let causes = body["details"]["causes"].as_array().into_iter().flatten();
        let causes: Vec<_> = causes
            .map(|cause| [&cause["field"], &cause["reason"]])
            .collect();
        return json!([body["code"], body["details"]["name"], causes]);
    }
    let metadata = body["metadata"].take();
    let entries = metadata["managedFields"].as_array().into_iter().flatten();
    let mut owners: Vec<_> = entries
        .map(|entry| json!([entry["manager"], entry["apiVersion"], entry["fieldsV1"]]))
        .collect();
    owners.sort_by_key(|owner| [owner[0].to_string(), owner[1].to_string()]);
    json!([body, metadata["generation"], owners])
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn unusual_shapes_have_the_same_results_as_on_kube_apiserver() {
    let plane = ControlPlane::shared();
    let (group, namespace) = (unique_group(), plane.namespace());
    let crd = crd(&group);
    plane.install_crd(&crd);
    let file = scratch().write("shapes.json", crd.to_string());
    let server = plane.serve(
        binary(),
        &["--store=memory", &format!("--crd={}", file.display())],
    );

    let template = json!({"apiVersion": "v1", "kind": "Pod", "metadata": null});
    let steps = json!([
        ["rules do not see a default status on create", 201, "POST", "v1", "", {"metadata": {"name": "a"}, "spec": {"size": 0}}],
        ["but do afterwards", 422, "PATCH", "v1", "/a", {"spec": {"count": 1}}],
        ["no rule runs without a name", 422, "POST", "v1", "", {"spec": {"until": "2000-01-01T00:00:00Z"}}],
        ["the last time there is", 200, "PATCH", "v1", "/a", {"spec": {"size": 1, "until": "9999-12-31T23:59:59Z"}}],
        ["null embedded metadata", 200, "PATCH", "v1", "/a", {"spec": {"template": template}}],
        ["a dry create is converted", 201, "POST", "v2", "?dryRun=All", {"metadata": {"name": "b"}, "spec": {"size": 1}}],
        ["a count with nowhere to be", 422, "PATCH", "v1", "/a/status", {"status": {"free": "text"}}],
        ["an unknown subresource", 404, "PATCH", "v1", "/a/other", {}],
        ["a second object", 201, "POST", "v1", "", {"metadata": {"name": "c"}, "spec": {"size": 1, "count": 1}}],
        ["a status write keeps the generation", 200, "PATCH", "v2", "/c/status", {"status": {"n": 1}}],
        ["a count in another field", 200, "PATCH", "v2", "/c/scale", {"spec": {"replicas": 3}}],
        ["is taken from its owner", 200, "PATCH", "v2", "/c?dryRun=All", {}],
    ]);
    for step in steps.as_array().unwrap() {
        let [what, _, method, version, rest] =
            [0, 1, 2, 3, 4].map(|at| step[at].as_str().unwrap_or_default());
        let separator = if rest.contains('?') { '&' } else { '?' };
        let path = format!(
            "/apis/{group}/{version}/namespaces/{namespace}/notes{rest}{separator}fieldManager={method}"
        );
        let mut body = step[5].clone();
        if method == "POST" {
            (body["apiVersion"], body["kind"]) =
                (format!("{group}/{version}").into(), "Note".into());
        }
        let send = |client: &Client| {
            let reply = if method == "POST" {
                client.post(&path, &body)
            } else {
                client.patch(&path, &body)
            };
            assert_eq!(step[1], reply.code, "{what}: {}", reply.text());
            essence(reply.json())
        };
        assert_eq!(send(&plane.admin), send(&server.admin), "{what}");
    }
}
