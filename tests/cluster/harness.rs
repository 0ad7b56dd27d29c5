//! What the other tests take for granted.

use serde_json::json;

use crate::support::{ControlPlane, Postgres, note_crd, unique_group};

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn the_control_plane_enforces_rbac() {
    let plane = ControlPlane::shared();
    let (group, namespace) = (unique_group(), plane.namespace());
    plane.install_crd(&note_crd(&group));
    plane.grant(
        "alice",
        Some(&namespace),
        json!([{"apiGroups": [group], "resources": ["notes"], "verbs": ["*"]}]),
    );
    let notes = format!("/apis/{group}/v1/namespaces/{namespace}/notes");
    let mut events = plane.client("alice").watch(&format!("{notes}?watch=true"));
    let note =
        json!({"apiVersion": format!("{group}/v1"), "kind": "Note", "metadata": {"name": "a"}});
    plane.wait_for_api(&format!("{group}/v1"));
    plane
        .kubectl("alice")
        .run_with(
            &["create", "--validate=false", "-f-", "-n", &namespace],
            note,
        )
        .ok();
    assert_eq!(events.event()["type"], "ADDED");
    assert_eq!(plane.client("bob").http1().get(&notes).code, 403);
}

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn postgres_keeps_its_data_across_a_restart() {
    let mut postgres = Postgres::start();
    let url = postgres.new_database();
    postgres.sql(&url, "CREATE TABLE kept AS SELECT 7");
    postgres.restart();
    assert_eq!(postgres.sql(&url, "TABLE kept"), "7");
}
