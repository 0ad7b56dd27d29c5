//! Objects that only their owner sees, among the real garbage collector and namespace controller.

use kube_delegate::{Server, ServerConfig};
use serde_json::{Value, json};

use crate::support::{ControlPlane, SERVER_USER, binary, eventually};

#[derive(
    kube::CustomResource, Clone, Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema,
)]
#[kube(
    group = "private.example.com",
    version = "v1",
    kind = "Diary",
    plural = "diaries",
    namespaced
)]
struct DiarySpec {
    owner: Option<String>,
}

const TOKENS: &str = "/apis/delegate.example.com/v1/tokens";
const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";

/// As the manual has it, and configured in code.
async fn serve_diaries(plane: &ControlPlane) -> Server {
    let server = Server::builder();
    let diaries = server
        .storage()
        .delegate::<Diary>()
        .mutate(|ctx, old, mut diary| async move {
            diary.spec.owner = old.map_or(Some(ctx.user().name.clone()), |old| old.spec.owner);
            Ok(diary)
        })
        .visible_to(|user, diary| diary.spec.owner.as_ref() == Some(&user.name));
    let config = ServerConfig::new()
        .unwrap()
        .with_address(([127, 0, 0, 1], 0))
        .with_certificate_files(&plane.serving.cert_file, &plane.serving.key_file)
        .with_kubeconfig(plane.kubeconfig(SERVER_USER))
        .with_store("memory");
    server.resource(diaries).start(config).await.unwrap()
}

fn owned_by(name: &str, owner: &Value) -> Value {
    let Value::Object(metadata) = &owner["metadata"] else {
        panic!("{owner}")
    };
    let reference = json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": metadata["name"], "uid": metadata["uid"]});
    json!({"metadata": {"name": name, "ownerReferences": [reference]}})
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane; use tests/run"]
async fn controllers_see_what_other_users_do_not() {
    // Its own, since a garbage collector would disturb other tests.
    let plane = ControlPlane::start();
    let server = serve_diaries(&plane).await;
    let tokens = plane.serve(binary(), &["--tokens", "--store=memory"]);
    let _registered = [
        plane.register_port(server.address().port(), &["private.example.com/v1"]),
        plane.register(&tokens),
    ];
    let rules = json!([
        {"apiGroups": ["private.example.com"], "resources": ["*"], "verbs": ["*"]},
        {"apiGroups": ["delegate.example.com"], "resources": ["tokens"], "verbs": ["*"]},
    ]);
    plane.grant("alice", None, rules.clone());
    plane.grant("bob", None, rules);
    let (alice, bob) = (plane.client("alice"), plane.client("bob"));

    let doomed = plane.namespace();
    let diaries =
        |namespace: &str| format!("/apis/private.example.com/v1/namespaces/{namespace}/diaries");
    let diary = json!({"apiVersion": "private.example.com/v1", "kind": "Diary", "metadata": {"name": "a"}, "spec": {}});
    let token = json!({"apiVersion": "delegate.example.com/v1", "kind": "Token", "metadata": {"name": "a"}, "spec": {}});
    eventually("admission has started", || {
        alice.post(&diaries(&doomed), &diary).code == 201
    });
    let owners = [
        ("of-diary", diaries("default"), diary),
        ("of-token", TOKENS.into(), token),
    ];
    for (dependent, path, owner) in &owners {
        let mut owner = alice.post(path, owner).ok();
        assert_eq!(bob.code(&format!("{path}/a")), 404);
        plane
            .admin
            .post(CONFIG_MAPS, &owned_by(dependent, &owner))
            .ok();
        owner["metadata"]["name"] = "never-was".into();
        owner["metadata"]["uid"] = format!("{dependent}-never-was").into();
        plane
            .admin
            .post(
                CONFIG_MAPS,
                &owned_by(&format!("{dependent}-orphan"), &owner),
            )
            .ok();
    }

    let _controllers = plane.controllers_as_themselves("garbagecollector,namespace", &[]);
    let exists = |name: &str| plane.admin.code(&format!("{CONFIG_MAPS}/{name}")) != 404;
    eventually("the collector has been round", || {
        !exists("of-diary-orphan") && !exists("of-token-orphan")
    });
    plane
        .admin
        .delete(&format!("/api/v1/namespaces/{doomed}"))
        .ok();
    eventually("the namespace is gone", || {
        plane.admin.code(&format!("/api/v1/namespaces/{doomed}")) == 404
    });
    assert_eq!(alice.get(&diaries(&doomed)).ok()["items"], json!([]));

    for (dependent, path, _) in owners {
        assert!(
            exists(dependent),
            "{dependent} was collected, although its owner exists"
        );
        // The collector has to take a finalizer off the owner for this.
        alice
            .delete(&format!("{path}/a?propagationPolicy=Foreground"))
            .ok();
        eventually("both are gone", || {
            !exists(dependent) && alice.code(&format!("{path}/a")) == 404
        });
    }
}
