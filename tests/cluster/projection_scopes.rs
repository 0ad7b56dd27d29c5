//! Projections whose scope is not their source's.

use k8s_openapi::api::{core::v1::ConfigMap, rbac::v1::ClusterRole};
use kube::ResourceExt;
use kube_delegate::{Projection, Server};
use serde_json::{Value, json};

use crate::{
    embedded::start,
    support::{ControlPlane, eventually},
};

#[derive(
    kube::CustomResource, Clone, Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema,
)]
#[kube(group = "scopes.example.com", version = "v1", kind = "Setting")]
struct SettingSpec {}

#[derive(
    kube::CustomResource, Clone, Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema,
)]
#[kube(
    group = "scopes.example.com",
    version = "v1",
    kind = "Grant",
    namespaced
)]
struct GrantSpec {
    tenant: String,
}

fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "scopes.example.com/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane; use tests/run"]
async fn one_namespace_is_served_at_cluster_scope_with_rights_only_there() {
    let plane = ControlPlane::shared();
    let (home, other) = (plane.namespace(), plane.namespace());
    let rule = json!({"apiGroups": [""], "resources": ["configmaps"], "verbs": ["*"]});
    plane.grant("bob", Some(&home), json!([rule]));
    let sources = |namespace: &str| format!("/api/v1/namespaces/{namespace}/configmaps");
    plane
        .admin
        .post(
            &sources(&other),
            &json!({"metadata": {"name": "elsewhere"}}),
        )
        .ok();
    let settings = Projection::new(plane.kube("bob").await, |_: ConfigMap| {
        Some(Setting::new("", SettingSpec {}))
    })
    .in_namespace(&home)
    .create(|_, _| async { Ok(ConfigMap::default()) })
    .delete();
    let (_server, admin) = start(Server::builder().resource(settings.delegate()), &[])
        .await
        .unwrap();
    eventually("the cache is filled", || admin.code("/readyz") == 200);

    let path = "/apis/scopes.example.com/v1/settings";
    let mut events = admin.watch(&format!("{path}?watch=true"));
    let created = admin.post(path, &object("Setting", "a", json!({}))).ok();
    assert_eq!(created["metadata"].get("namespace"), None);
    assert_eq!(plane.admin.code(&format!("{}/a", sources(&home))), 200);
    assert_eq!(admin.get(path).ok()["items"], json!([created]));
    assert_eq!(admin.code(&format!("{path}/elsewhere")), 404);
    admin.delete(&format!("{path}/a")).ok();
    assert_eq!(
        [events.event()["type"].take(), events.event()["type"].take()],
        ["ADDED", "DELETED"]
    );
    assert_eq!(admin.get(path).ok()["items"], json!([]));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane; use tests/run"]
async fn a_cluster_scoped_source_is_served_in_the_namespace_that_the_mapping_gives() {
    const TENANT: &str = "scopes.example.com/tenant";
    let plane = ControlPlane::shared();
    let (first, second) = (plane.namespace(), plane.namespace());
    let grant = |role: ClusterRole| {
        let tenant = role.labels().get(TENANT)?.clone();
        let mut grant = Grant::new(
            "",
            GrantSpec {
                tenant: tenant.clone(),
            },
        );
        grant.metadata.namespace = Some(tenant);
        Some(grant)
    };
    let grants = Projection::new(plane.kube("admin").await, grant)
        .labelled(TENANT)
        .create(|_, grant| async move {
            let mut role = ClusterRole::default();
            role.labels_mut().insert(TENANT.into(), grant.spec.tenant);
            Ok(role)
        })
        .delete();
    let (_server, admin) = start(Server::builder().resource(grants.delegate()), &[])
        .await
        .unwrap();
    eventually("the cache is filled", || admin.code("/readyz") == 200);

    let path =
        |namespace: &str| format!("/apis/scopes.example.com/v1/namespaces/{namespace}/grants");
    let count = |namespace: &str| {
        admin.get(&path(namespace)).ok()["items"]
            .as_array()
            .unwrap()
            .len()
    };
    let (name, wanted) = (&first, object("Grant", &first, json!({"tenant": first})));
    assert_eq!(admin.post(&path(&second), &wanted).code, 403);
    admin.post(&path(&first), &wanted).ok();
    assert_eq!(admin.delete(&format!("{}/{name}", path(&second))).code, 404);
    assert_eq!([count(&first), count(&second)], [1, 0]);

    let role = format!("/apis/rbac.authorization.k8s.io/v1/clusterroles/{name}");
    plane
        .admin
        .patch(&role, &json!({"metadata": {"labels": {TENANT: second}}}))
        .ok();
    eventually("it has moved", || [count(&first), count(&second)] == [0, 1]);
    admin.delete(&format!("{}/{name}", path(&second))).ok();
    assert_eq!([count(&first), count(&second)], [0, 0]);
}
