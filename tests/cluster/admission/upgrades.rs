//! The rules of newer versions of Kubernetes, with a real kube-apiserver behind a relay that reports another version.

use std::{convert::Infallible, sync::Arc};

use hyper::{Request, Response, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use kube::client::Body;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{net::TcpListener, runtime::Runtime};

use crate::support::{
    ControlPlane, SERVER_USER, binary, eventually, note_crd, scratch, unique_group,
};

const METRICS: &str = r#"# TYPE apiserver_manifest_admission_config_controller_last_config_info gauge
apiserver_manifest_admission_config_controller_last_config_info{apiserver_id_hash="sha256:1",hash="sha256:2",plugin="ValidatingAdmissionPolicy"} 1
apiserver_other{plugin="Other"} 1
"#;

/// Answers `/version` and `/metrics` itself, and passes on the rest.
struct Relay {
    kubeconfig_flag: String,
    /// With `None`, `/version` is forbidden.
    minor: Arc<Mutex<Option<&'static str>>>,
    _runtime: Runtime,
}

impl Relay {
    fn start(plane: &ControlPlane) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let cluster = runtime.block_on(plane.kube(SERVER_USER));
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let kubeconfig = json!({
            "current-context": "relay",
            "clusters": [{"name": "relay", "cluster": {"server": url}}],
            "contexts": [{"name": "relay", "context": {"cluster": "relay"}}],
        });
        let minor = Arc::new(Mutex::new(None));
        let shared = minor.clone();
        runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (cluster, minor) = (cluster.clone(), shared.clone());
                let service =
                    service_fn(move |request| answer(cluster.clone(), *minor.lock(), request));
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            }
        });
        let file = scratch().write("kubeconfig", kubeconfig.to_string());
        Self {
            kubeconfig_flag: format!("--kubeconfig={}", file.display()),
            minor,
            _runtime: runtime,
        }
    }
}

async fn answer(
    cluster: kube::Client,
    minor: Option<&str>,
    request: Request<Incoming>,
) -> Result<Response<Body>, Infallible> {
    let reply = |code: u16, text: String| {
        Response::builder()
            .status(code)
            .body(text.into_bytes().into())
            .unwrap()
    };
    Ok(match (request.uri().path(), minor) {
        ("/metrics", _) => reply(200, METRICS.into()),
        ("/version", None) => reply(403, String::new()),
        ("/version", Some(minor)) => {
            let mut version = json!(cluster.apiserver_version().await.unwrap());
            json_patch::merge(
                &mut version,
                &json!({"minor": minor, "emulationMajor": "1", "emulationMinor": "34"}),
            );
            reply(200, version.to_string())
        }
        _ => {
            let (mut head, body) = request.into_parts();
            head.headers.remove("host");
            let body = http_body_util::BodyExt::collect(body)
                .await
                .unwrap()
                .to_bytes();
            cluster
                .send(Request::from_parts(head, body.into()))
                .await
                .unwrap()
        }
    })
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn the_rules_follow_the_clusters_version_without_a_restart() {
    let (plane, group) = (ControlPlane::shared(), unique_group());
    let (relay, namespace) = (Relay::start(plane), plane.namespace());
    let mut crd = note_crd(&group);
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"] =
        json!({"count": {"type": "integer", "format": "int32"}});
    let flag = format!(
        "--crd={}",
        scratch().write("crd.json", crd.to_string()).display()
    );
    let server = plane.serve(binary(), &["--store=memory", &flag, &relay.kubeconfig_flag]);
    let upgrade = |minor: &'static str| {
        *relay.minor.lock() = Some(minor);
        let line = format!(
            "the cluster runs Kubernetes 1.{}",
            minor.trim_end_matches('+')
        );
        eventually(&line, || server.log().contains(&line));
    };
    let notes = format!("/apis/{group}/v1/namespaces/{namespace}/notes");
    let note = |name: &str, count: u32| {
        let (api_version, spec) = (format!("{group}/v1"), json!({"count": count}));
        json!({"apiVersion": api_version, "kind": "Note", "metadata": {"name": name}, "spec": spec})
    };
    let create = |name, count| server.admin.post(&notes, &note(name, count)).code;
    let update = |spec: Value| {
        server
            .admin
            .patch(&format!("{notes}/a"), &json!({"spec": spec}))
            .code
    };

    assert_eq!(
        create("a", u32::MAX),
        422,
        "an unknown version may be a strict one"
    );
    upgrade("35");
    assert_eq!(create("a", u32::MAX), 201);
    assert!(!server.log().contains("from files"));

    upgrade("36+");
    assert_eq!([create("b", u32::MAX), create("b", 1)], [422, 201]);
    assert_eq!(
        [
            update(json!({"other": 1})),
            update(json!({"count": u32::MAX - 1}))
        ],
        [200, 422]
    );
    let is_report =
        |line: &str| line.contains("from files") && line.contains("ValidatingAdmissionPolicy");
    eventually("the static manifests are reported", || {
        server.log().lines().any(is_report)
    });

    let path = format!("/api/v1/namespaces/{namespace}");
    let mut terminating = plane.admin.delete(&path).ok();
    terminating["spec"]["finalizers"] = json!([]);
    plane
        .admin
        .put(&format!("{path}/finalize"), &terminating)
        .ok();
    eventually("the namespace is missed", || {
        update(json!({"other": 2})) == 404
    });

    upgrade("37");
    assert_eq!([update(json!({"other": 3})), create("c", 1)], [200, 404]);
    assert_eq!(
        server
            .admin
            .apply(&format!("{notes}/c?fieldManager=me"), &note("c", 1))
            .code,
        404
    );
}
