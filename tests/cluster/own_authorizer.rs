//! A program's own Authorizer and hidden objects, behind a real cluster.

use kube::ResourceExt;
use kube_delegate::{Attributes, Authorizer, Decision, Result, Server, Storage, User};
use serde_json::json;

use crate::{embedded::start, support::ControlPlane};

#[derive(
    kube::CustomResource, Clone, Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema,
)]
#[kube(
    group = "authorizer.example.com",
    version = "v1",
    kind = "Diary",
    plural = "diaries",
    namespaced
)]
struct DiarySpec {}

/// It never looks at the resource.
struct ByVerb;

impl Authorizer for ByVerb {
    async fn authorize(&self, _: &User, request: &Attributes) -> Result<Decision> {
        Ok(match request.verb() {
            "create" => Decision::no_opinion(),
            "delete" | "deletecollection" => Decision::deny("nothing is deleted"),
            _ => Decision::allow(),
        })
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane; use tests/run"]
async fn the_cluster_answers_what_is_left_to_it_and_what_is_its_own() {
    let plane = ControlPlane::shared();
    let namespace = plane.namespace();
    let rule = json!({"apiGroups": ["authorizer.example.com"], "resources": ["diaries"], "verbs": ["create"]});
    plane.grant("alice", Some(&namespace), json!([rule]));
    let diaries = Storage::memory().delegate::<Diary>();
    let diaries = diaries.visible_to(|user, diary| diary.name_any() == user.name);
    let server = Server::builder().authorizer(ByVerb).resource(diaries);
    let (_server, admin) = start(server, &[]).await.unwrap();

    let path = format!("/apis/authorizer.example.com/v1/namespaces/{namespace}/diaries");
    let [alice, bob] =
        ["alice-token", "bob-token"].map(|token| admin.anonymous().with_token(token));
    let diary = json!({"apiVersion": "authorizer.example.com/v1", "kind": "Diary", "metadata": {"name": "alice"}, "spec": {}});
    assert_eq!(
        [bob.post(&path, &diary).code, alice.post(&path, &diary).code],
        [403, 201]
    );
    assert_eq!(bob.get(&path).ok()["items"], json!([]));
    assert_eq!(
        bob.with_header("impersonate-user", "a-stranger")
            .code(&path),
        403
    );
    assert_eq!(alice.delete(&path).code, 403);

    let controller = "system:serviceaccount:kube-system:namespace-controller";
    let deleted = admin
        .with_header("impersonate-user", controller)
        .delete(&path)
        .ok();
    assert_eq!(deleted["items"][0]["metadata"]["name"], "alice");
}
