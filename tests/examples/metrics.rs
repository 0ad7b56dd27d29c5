//! `examples/metrics`, read by `kubectl top` and by the real HorizontalPodAutoscaler controller.

use std::process::Command;

use serde_json::{Value, json};

use crate::{
    installed::{PLANE, install, refused, replica},
    support::{Output, Server, eventually, example},
};

const CUSTOM: &str = "/apis/custom.metrics.k8s.io/v1beta2";
const EXTERNAL: &str = "/apis/external.metrics.k8s.io/v1beta1";

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn kubectl_top_and_the_autoscaler_read_all_three_apis() {
    install("metrics");
    let server = replica("metrics", &[]);
    let _registered = PLANE.register(&server);
    let namespace = PLANE.namespace();
    assert_eq!(discovered(EXTERNAL), [""; 0]);
    assert_eq!(
        PLANE
            .admin
            .code(&format!("{EXTERNAL}/namespaces/{namespace}/backlog")),
        404
    );

    let fast = ["--horizontal-pod-autoscaler-sync-period=1s"];
    let _controller =
        PLANE.controllers_as_themselves("horizontal-pod-autoscaler-controller", &fast);
    for app in ["busy", "popular", "behind"] {
        deploy(&namespace, app);
    }
    top_shows_usage(&namespace);
    autoscalers_follow_new_names(&namespace);
    each_route_is_authorized(&server, &namespace);

    let kubeconfig = format!("--kubeconfig={}", PLANE.kubeconfig("admin").display());
    let laptop = Server::dev(example("metrics"), &[&kubeconfig]);
    assert_eq!(
        values(
            laptop
                .admin
                .get(&format!("{EXTERNAL}/namespaces/{namespace}/backlog"))
                .ok()
        ),
        ["30", "900"]
    );

    // `dev` must not write its own kubeconfig over the one that it was given.
    let mut clumsy = Command::new(example("metrics"));
    clumsy
        .args(["dev", "--secure-port=0", "--kubeconfig"])
        .arg(&laptop.kubeconfig);
    refused(
        Output::of(clumsy.arg("--dir").arg(laptop.kubeconfig.parent().unwrap())),
        &["choose another --dir"],
    );
}

/// A ReplicationController with one running Pod, both named `app`. Other tests run the Deployment controller,
/// whose Pending Pods would hold the autoscaler back.
fn deploy(namespace: &str, app: &str) {
    let labels = json!({"app": app});
    let spec = json!({"containers": [{"name": "main", "image": "none", "resources": {"requests": {"cpu": "100m"}}}]});
    let template = json!({"metadata": {"labels": labels}, "spec": spec});
    let workloads = format!("/api/v1/namespaces/{namespace}/replicationcontrollers");
    let wanted = json!({"selector": labels, "template": template});
    PLANE
        .admin
        .post(
            &workloads,
            &json!({"metadata": {"name": app}, "spec": wanted}),
        )
        .ok();
    PLANE
        .admin
        .patch(
            &format!("{workloads}/{app}/status"),
            &json!({"status": {"replicas": 1}}),
        )
        .ok();

    PLANE.admin.post(
        &format!("/api/v1/namespaces/{namespace}/serviceaccounts"),
        &json!({"metadata": {"name": "default"}}),
    );
    let pods = format!("/api/v1/namespaces/{namespace}/pods");
    PLANE
        .admin
        .post(
            &pods,
            &json!({"metadata": {"name": app, "labels": labels}, "spec": spec}),
        )
        .ok();
    let long_ago = "2020-01-01T00:00:00Z";
    let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": long_ago});
    let status = json!({"phase": "Running", "startTime": long_ago, "conditions": [ready]});
    PLANE
        .admin
        .patch(&format!("{pods}/{app}/status"), &json!({"status": status}))
        .ok();
}

fn annotate(namespace: &str, object: &str, readings: &[&str]) {
    let annotations: Vec<_> = readings
        .iter()
        .map(|reading| format!("metrics.example.com/{reading}"))
        .collect();
    let args = ["annotate", "-n", namespace, object]
        .into_iter()
        .chain(annotations.iter().map(String::as_str));
    PLANE.kubectl("admin").run(&args.collect::<Vec<_>>()).ok();
}

fn top_shows_usage(namespace: &str) {
    let node = json!({"metadata": {"name": "measured"}, "status": {"allocatable": {"cpu": "2", "memory": "4Gi"}}});
    PLANE.admin.post("/api/v1/nodes", &node).ok();
    annotate(namespace, "node/measured", &["cpu=500m", "memory=1Gi"]);
    annotate(namespace, "pod/popular", &["cpu=1m", "memory=1Mi"]);
    annotate(namespace, "pod/busy", &["cpu=200m", "memory=64Mi"]);

    let kubectl = PLANE.kubectl("admin");
    let shows = |args: &[&str], row: &str| {
        let table = || {
            kubectl
                .run(&[&["top"], args, &["--no-headers"]].concat())
                .stdout
        };
        eventually(row, || table().split_whitespace().eq(row.split(' ')));
    };
    shows(&["node", "measured"], "measured 500m 25% 1024Mi 25%");
    shows(
        &["pod", "-n", namespace, "-l", "app=busy"],
        "busy 200m 64Mi",
    );
    // Neither API may take the name `pods` from the real resource.
    assert_eq!(
        kubectl
            .run(&["get", "pods", "busy", "-n", namespace, "-ojson"])
            .json()["kind"],
        "Pod"
    );
    PLANE.admin.delete("/api/v1/nodes/measured").ok();
}

fn autoscalers_follow_new_names(namespace: &str) {
    for (name, backlog) in [("orders", "30"), ("other", "900")] {
        let annotations = json!({"metrics.example.com/backlog": backlog});
        let metadata = json!({"name": name, "labels": {"queue": name}, "annotations": annotations});
        let service = json!({"metadata": metadata, "spec": {"type": "ExternalName", "externalName": "localhost"}});
        PLANE
            .admin
            .post(
                &format!("/api/v1/namespaces/{namespace}/services"),
                &service,
            )
            .ok();
    }
    annotate(namespace, "pod/popular", &["requests=40"]);
    annotate(namespace, "pod/behind", &["requests=1"]);

    let each = |value: &str| json!({"type": "AverageValue", "averageValue": value});
    let backlog = json!({"name": "backlog", "selector": {"matchLabels": {"queue": "orders"}}});
    let autoscalers = [
        (
            "busy",
            json!({"type": "Resource", "resource": {"name": "cpu", "target": each("100m")}}),
            2,
        ),
        (
            "popular",
            json!({"type": "Pods", "pods": {"metric": {"name": "requests"}, "target": each("10")}}),
            4,
        ),
        (
            "behind",
            json!({"type": "External", "external": {"metric": backlog, "target": each("10")}}),
            3,
        ),
    ];
    for (app, metric, _) in &autoscalers {
        let target = json!({"apiVersion": "v1", "kind": "ReplicationController", "name": app});
        let spec = json!({"scaleTargetRef": target, "maxReplicas": 9, "metrics": [metric]});
        let path = format!("/apis/autoscaling/v2/namespaces/{namespace}/horizontalpodautoscalers");
        PLANE
            .admin
            .post(&path, &json!({"metadata": {"name": app}, "spec": spec}))
            .ok();
    }
    for (app, _, replicas) in autoscalers {
        let path = format!("/api/v1/namespaces/{namespace}/replicationcontrollers/{app}");
        eventually(&format!("{app} is scaled"), || {
            PLANE.admin.get(&path).ok()["spec"]["replicas"] == replicas
        });
    }
    assert_eq!(discovered(EXTERNAL), ["backlog"]);
    assert_eq!(
        discovered(CUSTOM),
        ["pods/cpu", "pods/memory", "pods/requests"]
    );
}

fn each_route_is_authorized(server: &Server, namespace: &str) {
    let rules = json!([
        {"apiGroups": ["metrics.k8s.io"], "resources": ["pods"], "verbs": ["list"]},
        {"apiGroups": ["custom.metrics.k8s.io"], "resources": ["pods/requests"], "verbs": ["get"]},
        {"apiGroups": ["external.metrics.k8s.io"], "resources": ["backlog"], "verbs": ["list"]},
    ]);
    PLANE.grant("alice", Some(namespace), rules);
    let routes = [
        (
            format!("/apis/metrics.k8s.io/v1beta1/namespaces/{namespace}/pods"),
            2,
        ),
        (
            format!("{CUSTOM}/namespaces/{namespace}/pods/*/requests?labelSelector=app%3Dpopular"),
            1,
        ),
        (
            format!("{CUSTOM}/namespaces/{namespace}/pods/behind/requests"),
            1,
        ),
        (format!("{EXTERNAL}/namespaces/{namespace}/backlog"), 2),
    ];
    for (path, count) in routes {
        assert_eq!(
            PLANE.client("alice").get(&path).ok()["items"]
                .as_array()
                .unwrap()
                .len(),
            count,
            "{path}"
        );
        // The aggregator refuses first, so only a direct call shows that the server does too.
        assert_eq!(
            [
                PLANE.client("bob").code(&path),
                server.client("bob").code(&path)
            ],
            [403; 2],
            "{path}"
        );
    }
    assert_eq!(
        server
            .client("alice")
            .code(&format!("{CUSTOM}/namespaces/{namespace}/pods/*/cpu")),
        403
    );
    refused(
        PLANE.kubectl("bob").run(&["top", "pod", "-n", namespace]),
        &["Forbidden"],
    );
}

fn discovered(path: &str) -> Vec<String> {
    let list = PLANE.admin.get(path).ok();
    list["resources"]
        .as_array()
        .unwrap()
        .iter()
        .map(|entry| entry["name"].as_str().unwrap().into())
        .collect()
}

fn values(list: Value) -> Vec<String> {
    let items = list["items"].as_array().unwrap();
    let mut values: Vec<String> = items
        .iter()
        .map(|item| item["value"].as_str().unwrap().into())
        .collect();
    values.sort();
    values
}
