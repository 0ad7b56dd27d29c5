//! `examples/console`, through the aggregator. alice is given each right, and bob none.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::{
    installed::{PLANE, install, refused, replica},
    support::{Client, Kubectl, Output, Server, eventually, scratch},
};

const GROUP: &str = "subresources.machines.example.com";
const PROTOCOL: &str = "plain.machines.example.com";
/// Both kube-apiserver and the server give an ordinary request 60 s.
const PAST_THE_REQUEST_TIMEOUT: Duration = Duration::from_secs(63);

struct Demo {
    server: Server,
    namespace: String,
    /// The machine's path in the group of its subresources.
    path: String,
    alice: Client,
    bob: Client,
}

impl Demo {
    fn start() -> Self {
        let namespace = PLANE.namespace();
        PLANE.install_crd(
            &serde_saphyr::from_str(include_str!("../../examples/console/machines.yaml")).unwrap(),
        );
        let machine: Value =
            serde_saphyr::from_str(include_str!("../../examples/console/machine.yaml")).unwrap();
        PLANE
            .admin
            .post(
                &format!("/apis/machines.example.com/v1/namespaces/{namespace}/machines"),
                &machine,
            )
            .ok();
        let rule = |resource, verbs: &[&str]| json!({"apiGroups": [GROUP], "resources": [resource], "verbs": verbs});
        let rules = json!([
            rule("machines/start", &["update"]),
            rule("expand-spec", &["update"]),
            rule("machines/log", &["get"]),
            rule("machines/console", &["get"]),
            rule("machines/proxy", &["get", "create"]),
            {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["*"]},
        ]);
        PLANE.grant("alice", Some(&namespace), rules);
        PLANE.grant(
            "alice",
            None,
            json!([{"nonResourceURLs": ["/guests"], "verbs": ["get"]}]),
        );
        install("console");
        let server = replica("console", &[&format!("--guests={}", guests(&namespace))]);
        let path = format!("/apis/{GROUP}/v1/namespaces/{namespace}/machines/demo");
        Self {
            server,
            namespace,
            path,
            alice: PLANE.client("alice"),
            bob: PLANE.client("bob"),
        }
    }

    fn at(&self, rest: &str) -> String {
        format!("{}/{rest}", self.path)
    }

    /// kubectl with the proxy as its `--server`.
    fn in_guest(&self, kubectl: &Kubectl, command: &[&str]) -> Output {
        let server = format!(
            "--server=https://127.0.0.1:{}{}",
            PLANE.port,
            self.at("proxy")
        );
        kubectl.run(&[&[&server, "-n", &self.namespace], command].concat())
    }
}

/// The control plane is the guest too, reached as an account that may only impersonate.
fn guests(namespace: &str) -> String {
    let accounts = format!("/api/v1/namespaces/{namespace}/serviceaccounts");
    PLANE
        .admin
        .post(&accounts, &json!({"metadata": {"name": "hub"}}))
        .ok();
    let rules = json!([
        {"apiGroups": [""], "resources": ["users", "groups"], "verbs": ["impersonate"]},
        {"apiGroups": ["authentication.k8s.io"], "resources": ["*"], "verbs": ["impersonate"]},
    ]);
    PLANE.grant(
        &format!("system:serviceaccount:{namespace}:hub"),
        None,
        rules,
    );
    let file = std::fs::read(PLANE.service_account_kubeconfig(namespace, "hub")).unwrap();
    let mut kubeconfig: Value = serde_json::from_slice(&file).unwrap();
    kubeconfig["contexts"][0]["name"] = format!("{namespace}/demo").into();
    scratch()
        .write("guests", kubeconfig.to_string())
        .display()
        .to_string()
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn a_machine_has_a_log_a_console_and_a_proxy() {
    let mut demo = Demo::start();
    let _registered = PLANE.register(&demo.server);
    let log = PLANE
        .kubectl("alice")
        .spawn(&["get", "--raw", &demo.at("log?follow=true")]);
    eventually("the log begins", || log.log() == "demo is stopped\n");

    assert_eq!(demo.alice.websocket_code(&demo.at("console")), 409);
    PLANE
        .kubectl("alice")
        .run(&["replace", "--raw", &demo.at("start"), "-f", "/dev/null"])
        .ok();
    assert_eq!(demo.alice.send("PUT", &demo.at("start"), "", "").code, 409);
    assert_eq!(demo.alice.get(&demo.at("log")).text(), "demo is running\n");
    let mut console = demo
        .alice
        .with_header("sec-websocket-protocol", PROTOCOL)
        .websocket(&demo.at("console"));
    let opened = Instant::now();
    assert_eq!(console.protocol(), PROTOCOL);
    console.send("hostname\n");
    assert_eq!(console.text(), "demo\n");

    each_route_refuses_bob(&demo);
    kubectl_works_through_the_proxy(&demo);
    only_the_subresources_are_described(&demo);
    a_route_needs_no_machine(&demo);
    policy_sees_the_options(&demo);

    std::thread::sleep(PAST_THE_REQUEST_TIMEOUT.saturating_sub(opened.elapsed()));
    console.send("whoami\n");
    assert_eq!(console.text(), "alice\n");
    let stop = [
        "patch",
        "machine",
        "demo",
        "-n",
        &demo.namespace,
        "--type=merge",
        r#"-p={"spec":{"running":false}}"#,
    ];
    PLANE.kubectl("admin").run(&stop).ok();
    eventually("the log goes on", || {
        log.log() == "demo is stopped\ndemo is running\ndemo is stopped\n"
    });

    demo.server.process.signal("TERM");
    assert_eq!(
        console.closed(),
        (1001, "the server is shutting down".into())
    );
    assert!(demo.server.process.wait().success());
    assert!(
        !demo.server.log().contains("cutting off"),
        "{}",
        demo.server.log()
    );
}

/// kube-apiserver refuses him first, so he calls the server directly as well.
fn each_route_refuses_bob(demo: &Demo) {
    for bob in [&demo.bob, &demo.server.client("bob")] {
        assert_eq!(bob.send("PUT", &demo.at("start"), "", "").code, 403);
        assert_eq!(bob.code(&demo.at("log?follow=true")), 403);
        assert_eq!(bob.websocket_code(&demo.at("console")), 403);
        assert_eq!(bob.code(&demo.at("proxy/version")), 403);
    }
    let alice = demo.server.client("alice");
    let refusal = alice.delete(&demo.at("proxy/api/v1")).json()["message"].take();
    assert!(
        refusal
            .as_str()
            .unwrap()
            .contains(r#"cannot delete resource "machines/proxy""#),
        "{refusal}"
    );
    assert_eq!(
        alice.get("/guests").ok(),
        json!([format!("{}/demo", demo.namespace)])
    );
    assert_eq!(demo.server.client("bob").code("/guests"), 403);
    assert_eq!(
        demo.alice
            .code(&demo.at("log").replace("/demo/", "/absent/")),
        404
    );
    // It must not be taken for demo, which the cluster would read from the same text.
    assert_eq!(
        demo.alice
            .code(&demo.at("log").replace("/demo/", "/demo%3F/")),
        404
    );
}

fn kubectl_works_through_the_proxy(demo: &Demo) {
    let watch = format!(
        "proxy/api/v1/namespaces/{}/configmaps?watch=true",
        demo.namespace
    );
    let mut upgraded = demo.alice.websocket(&demo.at(&watch));
    let alice = PLANE.kubectl("alice");
    assert_eq!(
        demo.in_guest(&alice, &["auth", "whoami", "-ojson"]).json()["status"]["userInfo"]["username"],
        "alice"
    );
    demo.in_guest(
        &alice,
        &["create", "configmap", "inside", "--from-literal=a=b"],
    )
    .ok();
    assert_eq!(
        demo.in_guest(&alice, &["get", "configmaps", "-oname"]).ok(),
        "configmap/inside\n"
    );
    assert_eq!(upgraded.event()["object"]["data"], json!({"a": "b"}));
    refused(
        demo.in_guest(&alice, &["get", "secrets"]),
        &["Forbidden", r#"User "alice" cannot list"#],
    );
    assert!(
        !demo
            .in_guest(&PLANE.kubectl("bob"), &["get", "configmaps"])
            .success
    );
}

fn only_the_subresources_are_described(demo: &Demo) {
    let admin = PLANE.kubectl("admin");
    let listed = admin
        .run(&["get", "--raw", &format!("/apis/{GROUP}/v1")])
        .json();
    let expected = json!([
        ["expand-spec", ["update"]],
        ["machines/console", ["get"]],
        ["machines/log", ["get"]],
        [
            "machines/proxy",
            ["delete", "get", "patch", "create", "update"]
        ],
        ["machines/start", ["update"]],
    ]);
    let listed: Vec<_> = listed["resources"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| [&it["name"], &it["verbs"]])
        .collect();
    assert_eq!(json!(listed), expected);
    assert_eq!(
        admin
            .run(&["api-resources", &format!("--api-group={GROUP}"), "-oname"])
            .stdout,
        format!("expand-spec.{GROUP}\n")
    );
    let found = admin
        .run(&["get", "machines", "-n", &demo.namespace, "-oname"])
        .ok();
    assert_eq!(found, "machine.machines.example.com/demo\n");

    let template = format!("/apis/{GROUP}/v1/namespaces/{{namespace}}/machines/{{name}}");
    PLANE.wait_for_openapi(&format!("{GROUP}/v1"));
    let paths = &PLANE
        .admin
        .get(&format!("/openapi/v3/apis/{GROUP}/v1"))
        .ok()["paths"];
    let follow = &paths[format!("{template}/log")]["get"]["parameters"][0];
    assert_eq!(
        [&follow["name"], &follow["schema"]["type"]],
        ["follow", "boolean"]
    );
    assert_eq!(
        paths[format!("{template}/start")]["put"]["description"],
        "Starts the machine."
    );
    eventually("the cluster's OpenAPI v2 has the proxy", || {
        PLANE.admin.get("/openapi/v2").ok()["paths"][format!("{template}/proxy/{{path}}")]["delete"]
            .is_object()
    });
    let protobuf = "application/com.github.proto-openapi.spec.v2@v1.0+protobuf";
    assert_eq!(
        PLANE
            .admin
            .with_header("accept", protobuf)
            .code("/openapi/v2"),
        200
    );
}

fn a_route_needs_no_machine(demo: &Demo) {
    let path = |namespace: &str| format!("/apis/{GROUP}/v1/namespaces/{namespace}/expand-spec");
    let machine = json!({"apiVersion": "machines.example.com/v1", "kind": "Machine", "metadata": {"name": "new"}, "spec": {}});
    let replace = ["replace", "--raw", &path(&demo.namespace), "-f-"];
    let expanded = PLANE
        .kubectl("alice")
        .run_with(&replace, machine.to_string())
        .json();
    assert_eq!(expanded["spec"], json!({"running": false}));
    assert_eq!(expanded["metadata"]["namespace"], *demo.namespace);
    assert_eq!(
        demo.server
            .client("alice")
            .put(&path("default"), &machine)
            .code,
        403
    );
    assert_eq!(
        demo.server
            .client("bob")
            .put(&path(&demo.namespace), &machine)
            .code,
        403
    );
}

fn policy_sees_the_options(demo: &Demo) {
    let rule = json!({"apiGroups": [GROUP], "apiVersions": ["v1"], "resources": ["machines/*"], "operations": ["CONNECT"]});
    let policy = json!({
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [
            {"expression": "object.kind != 'MachineLogOptions' || !object.?follow.orValue(false)", "message": "no tail"},
            {"expression": "!object.?path.orValue('').startsWith('/version')", "message": "no version"},
        ],
    });
    let binding = json!({"policyName": "machines", "validationActions": ["Deny"]});
    for (resource, spec) in [
        ("validatingadmissionpolicies", policy),
        ("validatingadmissionpolicybindings", binding),
    ] {
        let object = json!({"metadata": {"name": "machines"}, "spec": spec});
        PLANE
            .admin
            .post(
                &format!("/apis/admissionregistration.k8s.io/v1/{resource}"),
                &object,
            )
            .ok();
    }
    eventually("the policy applies", || {
        demo.alice
            .get(&demo.at("proxy/%76ersion"))
            .text()
            .contains("no version")
    });
    assert!(
        demo.alice
            .get(&demo.at("log?follow=yes"))
            .text()
            .contains("no tail")
    );
    let in_other_version = |rest| demo.at(rest).replace("/v1/", "/v1alpha1/");
    assert_eq!(demo.alice.code(&in_other_version("log")), 200);
    let refusal = demo.alice.get(&in_other_version("proxy/version")).text();
    assert!(refusal.contains("no version"), "{refusal}");
    assert_eq!(demo.alice.code(&demo.at("log?follow=false")), 200);
    assert_eq!(demo.alice.code(&demo.at("proxy/api")), 200);
}
