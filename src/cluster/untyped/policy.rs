//! A ValidatingAdmissionPolicy of the server's own, with a binding of the same name that makes it deny.

use serde_json::{Value, json};

use super::{Cluster, Result, json::text, unless};

const API: &str = "admissionregistration.k8s.io/v1";
const POLICIES: &str = "validatingadmissionpolicies";
const BINDINGS: &str = "validatingadmissionpolicybindings";

pub(crate) async fn apply(cluster: &Cluster, metadata: &Value, spec: Value) -> Result<()> {
    let name = text(&metadata["name"]);
    let object =
        |kind, spec| json!({"apiVersion": API, "kind": kind, "metadata": metadata, "spec": spec});
    let binding = json!({"policyName": name, "validationActions": ["Deny"]});
    cluster
        .apply(
            &path(POLICIES, name),
            &object("ValidatingAdmissionPolicy", spec),
        )
        .await?;
    cluster
        .apply(
            &path(BINDINGS, name),
            &object("ValidatingAdmissionPolicyBinding", binding),
        )
        .await
        .map(drop)
}

/// Deletes both, whatever finalizers they have.
pub(crate) async fn delete(cluster: &Cluster, name: &str) -> Result<()> {
    for path in [path(BINDINGS, name), path(POLICIES, name)] {
        unless(
            404,
            cluster
                .merge(&path, &json!({"metadata": {"finalizers": null}}))
                .await,
        )?;
        cluster.delete(&path, None).await?;
    }
    Ok(())
}

fn path(resource: &str, name: &str) -> String {
    format!("/apis/{API}/{resource}/{name}")
}
