//! A server that may not read what a plugin enforces.

use serde_json::{Value, json};

use super::side_by_side::{MUTATING_POLICIES, SideBySide};
use crate::support::{
    Client, ControlPlane, Process, Reply, binary, eventually, free_port, note_crd, scratch,
    unique_group,
};

/// A server with a ServiceAccount of its own, which may read all but quotas and mutating policies.
struct Limited {
    user: String,
    group: String,
    namespace: String,
    process: Process,
    admin: Client,
}

impl Limited {
    fn start(plane: &ControlPlane, group: &str, namespace: &str) -> Self {
        let account = json!({"metadata": {"name": "limited"}});
        plane
            .admin
            .post(
                &format!("/api/v1/namespaces/{namespace}/serviceaccounts"),
                &account,
            )
            .ok();
        let user = format!("system:serviceaccount:{namespace}:limited");
        plane.bind(
            &user,
            Some("kube-system"),
            "Role",
            "extension-apiserver-authentication-reader",
        );
        plane.bind(&user, None, "ClusterRole", "system:auth-delegator");
        let others = [
            "customresourcedefinitions",
            "mutatingwebhookconfigurations",
            "namespaces",
            "validatingadmissionpolicies",
            "validatingadmissionpolicybindings",
            "validatingwebhookconfigurations",
        ];
        plane.grant(&user, None, reading(&others));
        let kubeconfig = format!(
            "--kubeconfig={}",
            plane
                .service_account_kubeconfig(namespace, "limited")
                .display()
        );
        let crd = format!(
            "--crd={}",
            scratch()
                .write("crd.json", note_crd(group).to_string())
                .display()
        );
        let port = free_port();
        let mut process = Process::spawn(&mut plane.serve_command(
            binary(),
            port,
            &["--store=memory", &crd, &kubeconfig],
        ));
        let admin = Client::new(port, &plane.serving_ca.cert).with_token("admin-token");
        process.wait_until(|| admin.code("/livez") == 200);
        Self {
            user,
            group: group.into(),
            namespace: namespace.into(),
            process,
            admin,
        }
    }

    fn create(&self, name: &str) -> Reply {
        let Self {
            group, namespace, ..
        } = self;
        let note = json!({"apiVersion": format!("{group}/v1"), "kind": "Note", "metadata": {"name": name}});
        self.admin.post(
            &format!("/apis/{group}/v1/namespaces/{namespace}/notes"),
            &note,
        )
    }

    fn wait_until_ready(&mut self) {
        self.process
            .wait_until(|| self.admin.code("/readyz") == 200);
    }

    #[track_caller]
    fn assert_refuses_for_want_of(&self, plugin: &str) {
        let cure = format!("--disable-admission-plugins={plugin}");
        eventually("the cure is logged", || self.process.log().contains(&cure));
        eventually("the server is not ready", || {
            self.admin.code("/readyz") == 500
        });
        let refused = self.create("refused");
        assert!(
            refused.code == 403 && refused.text().contains("not yet ready"),
            "{}",
            refused.text()
        );
    }
}

fn reading(resources: &[&str]) -> Value {
    json!([{"apiGroups": ["*"], "resources": resources, "verbs": ["get", "list", "watch"]}])
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn creates_are_refused_until_quotas_can_be_read_and_charged() {
    let both = SideBySide::start();
    both.quota("one", "1", Some("0"));
    let mut server = Limited::start(both.plane, &both.groups[1], &both.namespace);
    server.assert_refuses_for_want_of("ResourceQuota");

    both.plane
        .grant(&server.user, None, reading(&["resourcequotas"]));
    server.wait_until_ready();
    let refused = server.create("a");
    assert!(
        refused.code == 500 && refused.text().contains("patch on resourcequotas/status"),
        "{}",
        refused.text()
    );

    // What `manifests` grants is enough.
    let mut manifests = std::process::Command::new(binary());
    let printed = manifests
        .args(["manifests", "--image=i", "--store=memory", &both.crd_flag])
        .output()
        .unwrap();
    let objects: Vec<Value> =
        serde_saphyr::from_multiple(str::from_utf8(&printed.stdout).unwrap()).unwrap();
    let role = objects
        .iter()
        .find(|object| object["kind"] == "ClusterRole")
        .expect("a ClusterRole");
    both.plane.grant(&server.user, None, role["rules"].clone());
    assert_eq!(["a", "b"].map(|name| server.create(name).code), [201, 403]);
    assert_eq!(both.used("one"), "1");
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn the_right_to_read_mutating_policies_is_needed_once_the_cluster_serves_them() {
    let mut plane = ControlPlane::start();
    let mut server = Limited::start(&plane, &unique_group(), &plane.namespace());
    plane.grant(&server.user, None, reading(&["resourcequotas"]));
    server.wait_until_ready();
    server.create("before").ok();
    assert!(
        !server.process.log().contains("mutatingadmissionpolic"),
        "{}",
        server.process.log()
    );

    plane.restart_with(&MUTATING_POLICIES);
    server.assert_refuses_for_want_of("MutatingAdmissionPolicy");

    plane.grant(
        &server.user,
        None,
        reading(&[
            "mutatingadmissionpolicies",
            "mutatingadmissionpolicybindings",
        ]),
    );
    server.wait_until_ready();
    server.create("after").ok();
}
