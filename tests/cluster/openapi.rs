//! Our OpenAPI documents, as the cluster republishes them and as kubectl uses them.

use kube_delegate::{Context, Delegate, ServerConfig, Store};
use serde_json::{Value, json};

use crate::support::{
    ControlPlane, Registered, Server, binary, eventually_some, free_port, note_crd, scratch,
    unique_group,
};

const PROTOBUF: &str = "application/com.github.proto-openapi.spec.v2@v1.0+protobuf";

/// Notes with everything that v3 can say and v2 cannot.
fn awkward_crd(group: &str) -> Value {
    let (mut crd, text) = (note_crd(group), json!({"type": "string"}));
    let version = &mut crd["spec"]["versions"][0];
    let scale = json!({"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size"});
    version["subresources"] = json!({"status": {}, "scale": scale});
    version["selectableFields"] = json!([{"jsonPath": ".spec.size"}]);
    version["schema"]["openAPIV3Schema"]["properties"]["spec"] = json!({
        "type": "object",
        "required": ["tags"],
        "oneOf": [{"required": ["port"]}, {"required": ["open"]}],
        "properties": {
            "size": {"type": "integer", "description": "How many pages.", "minimum": 1, "default": 1},
            "tags": {"type": "array", "nullable": true, "items": text},
            "port": {"x-kubernetes-int-or-string": true},
            "open": {"type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": {"a": text}},
            "inner": {"type": "object", "x-kubernetes-embedded-resource": true, "properties": {"spec": text}},
            "any": {"type": "object", "x-kubernetes-embedded-resource": true, "x-kubernetes-preserve-unknown-fields": true},
        },
    });
    crd
}

fn serve(plane: &ControlPlane, group: &str) -> (Registered, Server) {
    let folder = scratch();
    let crd = folder.write("crd.json", awkward_crd(group).to_string());
    let server = plane.serve(
        binary(),
        &["--store=memory", &format!("--crd={}", crd.display())],
    );
    let registered = plane.register(&server);
    plane.wait_for_openapi(&format!("{group}/v1"));
    (registered, server)
}

fn note_schema(group: &str) -> String {
    format!(
        "{}.v1.Note",
        group.rsplit('.').collect::<Vec<_>>().join(".")
    )
}

fn references(value: &Value) -> Vec<&str> {
    let fields = value
        .as_object()
        .into_iter()
        .flat_map(|fields| fields.values());
    let inside = fields
        .chain(value.as_array().into_iter().flatten())
        .flat_map(references);
    value["$ref"].as_str().into_iter().chain(inside).collect()
}

/// The schema of `spec`, with only the names of an embedded object's fields: we word and write its metadata our own way.
fn spec(schema: &Value) -> Value {
    let mut spec = schema["properties"]["spec"].clone();
    for embedded in ["inner", "any"] {
        let fields = spec["properties"][embedded]["properties"].as_object_mut();
        fields
            .into_iter()
            .flatten()
            .for_each(|(_, field)| *field = Value::Null);
    }
    spec
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn the_clusters_documents_stay_whole_and_show_what_they_would_for_a_crd() {
    let plane = ControlPlane::shared();
    let (ours, native) = (unique_group(), unique_group());
    plane.install_crd(&awkward_crd(&native));
    let _served = serve(plane, &ours);

    let v2 = eventually_some("both kinds are in /openapi/v2", || {
        let v2 = plane.admin.get("/openapi/v2").ok();
        [&ours, &native]
            .iter()
            .all(|group| v2["definitions"][note_schema(group)].is_object())
            .then_some(v2)
    });
    let definitions = v2["definitions"].as_object().unwrap();
    let bad_names: Vec<_> = definitions
        .keys()
        .filter(|name| name.contains('/') || name.ends_with("_v2"))
        .collect();
    assert!(bad_names.is_empty(), "{bad_names:?}");
    assert_eq!(
        plane
            .admin
            .with_header("accept", PROTOBUF)
            .get("/openapi/v2")
            .code,
        200
    );
    assert_eq!(
        spec(&definitions[&note_schema(&ours)]),
        spec(&definitions[&note_schema(&native)])
    );

    plane.wait_for_openapi(&format!("{native}/v1"));
    let [v3, native_v3] = [&ours, &native].map(|group| {
        plane
            .admin
            .get(&format!("/openapi/v3/apis/{group}/v1"))
            .ok()
    });
    assert_eq!(
        spec(&v3["components"]["schemas"][note_schema(&ours)]),
        spec(&native_v3["components"]["schemas"][note_schema(&native)]),
    );
    for document in [&v2, &v3] {
        for reference in references(document) {
            assert!(document.pointer(&reference[1..]).is_some(), "{reference}");
        }
    }

    let field = format!("--api-version={ours}/v1");
    for output in ["--output=plaintext", "--output=plaintext-openapiv2"] {
        let explain = |path| {
            plane
                .kubectl("admin")
                .run(&["explain", path, &field, output])
                .ok()
        };
        assert!(
            explain("notes.spec.size").contains("How many pages."),
            "{output}"
        );
        assert!(
            explain("notes.metadata").contains("ownerReferences"),
            "{output}"
        );
    }
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn kubectl_validates_for_a_user_who_cannot_list_crds() {
    let plane = ControlPlane::shared();
    let (group, namespace) = (unique_group(), plane.namespace());
    let _served = serve(plane, &group);
    plane.grant(
        "alice",
        Some(&namespace),
        json!([{"apiGroups": [group], "resources": ["notes"], "verbs": ["*"]}]),
    );
    let kubectl = plane.kubectl("alice");
    let apply = |spec: Value| {
        let note = json!({"apiVersion": format!("{group}/v1"), "kind": "Note", "metadata": {"name": "a"}, "spec": spec});
        kubectl.run_with(&["apply", "-f-", "-n", &namespace], note)
    };
    assert!(
        apply(json!({"tags": [], "port": 80}))
            .ok()
            .contains("created")
    );
    assert!(
        apply(json!({"tags": ["a"], "port": "http"}))
            .ok()
            .contains("configured")
    );
    assert!(
        apply(json!({"tags": [], "port": 80, "typo": 1}))
            .err()
            .contains(r#"unknown field "spec.typo""#)
    );
}

#[derive(
    kube::CustomResource, Clone, Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema,
)]
#[kube(group = "create-only.example.com", version = "v1", kind = "Review")]
struct ReviewSpec {
    /// Who asked.
    user: Option<String>,
}

struct Reviewer;

impl Store<Review> for Reviewer {
    async fn create(&self, ctx: &Context, mut review: Review) -> kube_delegate::Result<Review> {
        review.spec.user = Some(ctx.user().name.clone());
        Ok(review)
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane; use tests/run"]
async fn a_create_only_kind_is_validated_for_a_user_who_may_only_create_it() {
    const GROUP: &str = "create-only.example.com";
    let (plane, port, api_version) = (ControlPlane::shared(), free_port(), format!("{GROUP}/v1"));
    let config =
        ServerConfig::from_flags(plane.serve_command(binary(), port, &[]).get_args().skip(1))
            .unwrap();
    let server = kube_delegate::Server::builder()
        .resource(Delegate::new(Reviewer))
        .start(config)
        .await
        .unwrap();
    tokio::spawn(server.serve_until(std::future::pending()));
    let _registered = plane.register_port(port, &[&api_version]);
    plane.wait_for_openapi(&api_version);
    assert_eq!(
        plane.admin.get(&format!("/apis/{api_version}")).ok()["resources"][0]["verbs"],
        json!(["create"])
    );

    plane.grant(
        "bob",
        None,
        json!([{"apiGroups": [GROUP], "resources": ["reviews"], "verbs": ["create"]}]),
    );
    let kubectl = plane.kubectl("bob");
    let create = |spec: Value| {
        let review = json!({"apiVersion": api_version, "kind": "Review", "metadata": {"name": "a"}, "spec": spec});
        kubectl.run_with(&["create", "-f-", "-o=json"], review)
    };
    assert_eq!(create(json!({})).json()["spec"]["user"], "bob");
    assert!(
        create(json!({"typo": 1}))
            .err()
            .contains(r#"unknown field "spec.typo""#)
    );
    assert!(
        kubectl
            .run(&["explain", "reviews.spec", "--api-version", &api_version])
            .ok()
            .contains("Who asked.")
    );
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn a_policy_on_a_kind_with_boolean_additional_properties_does_not_crash_the_controller_manager() {
    let plane = ControlPlane::shared();
    let group = unique_group();
    let mut crd = note_crd(&group);
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"] = json!({
        "type": "object",
        "properties": {
            "open": {"type": "object", "additionalProperties": true},
            "closed": {"type": "object", "additionalProperties": false},
        },
    });
    let file = scratch().write("crd.json", crd.to_string());
    let server = plane.serve(
        binary(),
        &["--store=memory", &format!("--crd={}", file.display())],
    );
    let _registered = plane.register(&server);
    plane.wait_for_openapi(&format!("{group}/v1"));

    let policies = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies";
    let rule = json!({"apiGroups": [group], "apiVersions": ["v1"], "resources": ["notes"], "operations": ["CREATE"]});
    let spec = json!({
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": "has(object.spec.open)"}, {"expression": "has(object.spec.mistyped)"}],
    });
    plane
        .admin
        .post(
            policies,
            &json!({"metadata": {"name": group}, "spec": spec}),
        )
        .ok();
    let mut controller = plane.controllers("validatingadmissionpolicy-status-controller");
    let status = || plane.admin.get(&format!("{policies}/{group}")).ok()["status"].take();
    controller.wait_until(|| status()["observedGeneration"] == 1);

    // The one warning shows that it read our schema.
    let warnings = status()["typeChecking"]["expressionWarnings"].take();
    assert_eq!(warnings.as_array().map(Vec::len), Some(1), "{warnings}");
    assert_eq!(warnings[0]["fieldRef"], "spec.validations[1].expression");
    plane.admin.delete(&format!("{policies}/{group}")).ok();
}
