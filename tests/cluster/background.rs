//! Start-up hooks, readiness gates, periodic tasks and their election.

use std::{
    future::pending,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use kube_delegate::{Server, ServerBuilder, Storage};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::oneshot;

use crate::{
    embedded::start,
    support::{ControlPlane, SERVER_USER, eventually},
};

#[derive(
    kube::CustomResource, Clone, Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema,
)]
#[kube(group = "background.example.com", version = "v1", kind = "Thing")]
struct ThingSpec {
    text: String,
}

const TICK: Duration = Duration::from_millis(1);

fn builder() -> ServerBuilder {
    Server::builder().resource(Storage::memory().delegate::<Thing>())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane; use tests/run"]
async fn hooks_run_in_order_until_one_fails() {
    let ran = Arc::new(Mutex::new(Vec::new()));
    let server = [("slow", 20), ("broken", 0), ("skipped", 0)]
        .into_iter()
        .fold(builder(), |server, (name, ticks)| {
            let ran = ran.clone();
            server.on_start(name, async move {
                tokio::time::sleep(TICK * ticks).await;
                ran.lock().push(name);
                if name == "broken" {
                    Err("no disk".into())
                } else {
                    Ok(())
                }
            })
        });
    assert_eq!(
        start(server, &[]).await.err().unwrap().to_string(),
        "the start-up hook broken failed: no disk"
    );
    assert_eq!(*ran.lock(), ["slow", "broken"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane; use tests/run"]
async fn a_hook_has_the_object_size_limit_of_its_own_server() {
    let writing_4_mib = || {
        let server = Server::builder();
        let (things, delegate) = (
            server.storage().collection(),
            server.storage().delegate::<Thing>(),
        );
        server.resource(delegate).on_start("write", async move {
            things
                .create(&Thing::new(
                    "large",
                    ThingSpec {
                        text: "x".repeat(4 << 20),
                    },
                ))
                .await?;
            Ok(())
        })
    };
    let _generous = start(
        writing_4_mib(),
        &["--store=memory", "--max-object-size=8Mi"],
    )
    .await
    .unwrap();
    let refusal = start(writing_4_mib(), &["--store=memory"])
        .await
        .err()
        .unwrap();
    assert!(
        refusal.to_string().contains("--max-object-size"),
        "{refusal}"
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane; use tests/run"]
async fn impossible_periods_are_refused() {
    let every = |period| builder().every("sweep", period, || async { Ok(()) });
    assert!(
        start(every(Duration::ZERO), &[])
            .await
            .err()
            .unwrap()
            .to_string()
            .contains("period of the task sweep")
    );
    let refusal = start(every(TICK), &["--leader-elect-renew-deadline=15s"])
        .await
        .err()
        .unwrap();
    assert!(
        refusal
            .to_string()
            .contains("each longer than the one before")
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane; use tests/run"]
async fn tasks_wait_for_the_gates_and_outlive_their_failures() {
    let ((open, opened), runs) = (oneshot::channel::<()>(), Arc::new(AtomicUsize::new(0)));
    let counted = runs.clone();
    let server = builder()
        .ready_when("cache", async { Ok(opened.await?) })
        .every("sweep", TICK, || async move {
            match counted.fetch_add(1, SeqCst) {
                0 => Err("the first run fails".into()),
                1 => panic!("the second run panics"),
                _ => pending().await,
            }
        });
    let (server, client) = start(server, &["--leader-elect=false"]).await.unwrap();
    assert!(client.get("/readyz").text().contains("[-]cache failed"));
    assert_eq!(runs.load(SeqCst), 0);

    open.send(()).unwrap();
    eventually("the third run begins", || {
        runs.load(SeqCst) == 3 && client.code("/readyz") == 200
    });
    tokio::time::sleep(TICK * 50).await;
    server.serve_until(async {}).await.unwrap();
    assert_eq!(
        runs.load(SeqCst),
        3,
        "a run began while another was unfinished"
    );
    assert_eq!(Arc::strong_count(&runs), 1, "a run outlived the server");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane; use tests/run"]
async fn a_leader_stops_when_it_loses_the_lease_or_cannot_renew_it() {
    let plane = ControlPlane::shared();
    let namespace = plane.namespace();
    let rights = json!([{"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["get", "create", "update"]}]);
    plane.grant(SERVER_USER, Some(&namespace), rights);
    let busy = Arc::new(tokio::sync::Mutex::new(()));
    let (held, is_running) = (busy.clone(), || busy.try_lock().is_err());
    let server = builder().every("sweep", Duration::from_secs(3600), || async move {
        let _running = held.lock().await;
        pending().await
    });
    let flags = [
        &*format!("--leader-elect-resource-namespace={namespace}"),
        "--leader-elect-resource-name=sweeper",
        "--leader-elect-retry-period=100ms",
        "--leader-elect-renew-deadline=2s",
    ];
    let _server = start(server, &flags).await.unwrap();
    eventually("the task starts", is_running);

    let lease = format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/sweeper");
    plane
        .admin
        .patch(
            &lease,
            &json!({"spec": {"holderIdentity": "rival", "leaseDurationSeconds": 3600}}),
        )
        .ok();
    eventually("the task stops", || !is_running());
    assert_eq!(
        plane.admin.get(&lease).ok()["spec"]["holderIdentity"],
        "rival"
    );
    plane
        .admin
        .patch(&lease, &json!({"spec": {"leaseDurationSeconds": 1}}))
        .ok();
    eventually("the task starts again once the rival is silent", is_running);

    plane
        .admin
        .delete(&format!(
            "/apis/rbac.authorization.k8s.io/v1/namespaces/{namespace}/rolebindings"
        ))
        .ok();
    eventually("the task stops at the renew deadline", || !is_running());
}
