//! Namespaces, starting up, and the flags.

use serde_json::json;

use super::side_by_side::{SideBySide, called, message, note};
use crate::support::{
    Client, ControlPlane, Process, binary, eventually, free_port, note_crd, scratch, unique,
    unique_group,
};

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn namespaces_must_exist_and_not_be_terminating() {
    let mut both = SideBySide::start();
    let (admin, a) = (&both.plane.admin, note(&[], json!({})));
    both.namespace = unique("late");
    assert_eq!(
        both.same("POST", "v1/notes", &a)["body"]["details"]["kind"],
        "namespaces"
    );

    let (path, namespace) = (
        format!("/api/v1/namespaces/{}", both.namespace),
        json!({"metadata": {"name": both.namespace}}),
    );
    admin.post("/api/v1/namespaces", &namespace).ok();
    assert_eq!(both.same("POST", "v1/notes", &a)["code"], 201);

    let create = |side| {
        both.send(
            side,
            "admin",
            "POST",
            "v1/notes?dryRun=All",
            &json!({"metadata": {"name": "b"}}),
        )
    };
    let both_answer = |code: u16| {
        eventually("the change is seen", || {
            (0..2).all(|side| create(side)["code"] == code)
        })
    };
    let mut terminating = admin.delete(&path).ok();
    both_answer(403);
    for metadata in [
        json!({"name": "b"}),
        json!({"generateName": "b-"}),
        json!({}),
    ] {
        let refused = both.same("POST", "v1/notes", &json!({"metadata": metadata}));
        assert_eq!(
            refused["body"]["details"]["causes"][0]["reason"],
            "NamespaceTerminating"
        );
    }
    assert_eq!(
        both.same("PATCH", "v1/notes/a", &json!({"spec": {"x": 1}}))["code"],
        200
    );

    terminating["spec"]["finalizers"] = json!([]);
    admin.put(&format!("{path}/finalize"), &terminating).ok();
    both_answer(404);
    assert_eq!(
        both.same("PATCH", "v1/notes/a", &json!({"spec": {"x": 2}}))["code"],
        404
    );
    assert_eq!(both.same("DELETE", "v1/notes/a", &json!({}))["code"], 200);

    admin.post("/api/v1/namespaces", &namespace).ok();
    assert_eq!(
        create(1)["code"],
        201,
        "a namespace that is made again is usable at once"
    );
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn plugins_can_be_turned_off() {
    let flag = "--disable-admission-plugins=NamespaceLifecycle,MutatingAdmissionWebhook,ValidatingAdmissionPolicy";
    let mut both = SideBySide::start_with(
        "Namespaced",
        &[
            flag,
            "--enable-admission-plugins=ValidatingAdmissionWebhook",
        ],
    );
    both.policy(
        "refused",
        json!({"validations": [{"expression": "false"}]}),
        json!({}),
    );
    for kind in ["mutating", "validating"] {
        both.configure(kind, &unique("hooks"), &[both.webhook(kind, json!({}))]);
    }
    both.server.restart();
    both.namespace = "absent".into();
    let created = both.send(
        1,
        "admin",
        "POST",
        "v1/notes",
        &note(&["refused"], json!({})),
    );
    assert_eq!(
        (called(&created), message(&created)),
        (vec!["validating"], "")
    );

    for (flags, words) in [
        (
            &["--enable-admission-plugins=EventRateLimit"][..],
            "EventRateLimit",
        ),
        (
            &[flag, "--enable-admission-plugins=NamespaceLifecycle"],
            "in both",
        ),
    ] {
        let mut command = both.plane.serve_command(
            binary(),
            free_port(),
            &["--store=memory", &crd_flag(&unique_group())],
        );
        let mut process = Process::spawn(command.args(flags));
        assert!(
            !process.wait().success() && process.log().contains(words),
            "{}",
            process.log()
        );
    }
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn writes_are_refused_until_the_configuration_can_be_read() {
    let (plane, group) = (ControlPlane::shared(), unique_group());
    let namespace = plane.namespace();
    plane
        .admin
        .post(
            &format!("/api/v1/namespaces/{namespace}/serviceaccounts"),
            &json!({"metadata": {"name": "s"}}),
        )
        .ok();
    let user = format!("system:serviceaccount:{namespace}:s");
    plane.bind(
        &user,
        Some("kube-system"),
        "Role",
        "extension-apiserver-authentication-reader",
    );
    plane.bind(&user, None, "ClusterRole", "system:auth-delegator");
    let may_read = |group: &str, resource: &str| {
        plane.grant(
            &user,
            None,
            json!([{"apiGroups": [group], "resources": [resource], "verbs": ["get", "list", "watch"]}]),
        );
    };
    may_read("apiextensions.k8s.io", "customresourcedefinitions");
    let kubeconfig = format!(
        "--kubeconfig={}",
        plane.service_account_kubeconfig(&namespace, "s").display()
    );
    let flags = ["--store=memory", &crd_flag(&group), &kubeconfig];
    let notes = format!("/apis/{group}/v1/namespaces/{namespace}/notes");
    let a = json!({"apiVersion": format!("{group}/v1"), "kind": "Note", "metadata": {"name": "a"}});

    let port = free_port();
    let mut process = Process::spawn(&mut plane.serve_command(binary(), port, &flags));
    let admin = Client::new(port, &plane.serving_ca.cert).with_token("admin-token");
    process.wait_until(|| admin.code("/livez") == 200);
    assert!(admin.get("/readyz").text().contains("[-]admission failed"));
    admin.get(&notes).ok();
    let refused = admin.post(&notes, &a);
    assert!(
        refused.code == 403 && refused.text().contains("not yet ready to handle request"),
        "{}",
        refused.text()
    );
    let log = process.log();
    let complaints: Vec<_> = log
        .lines()
        .filter(|line| line.contains("may not read validatingwebhook"))
        .collect();
    assert!(
        matches!(complaints[..], [one] if one.contains("plugins=ValidatingAdmissionWebhook")),
        "{log}"
    );

    // The cure that the log gives works.
    let cure = log
        .lines()
        .find(|line| line.contains("may not read namespaces"))
        .unwrap();
    let cure = cure
        .split_whitespace()
        .find(|word| word.starts_with("--disable"))
        .unwrap();
    plane
        .serve(binary(), &[&flags[..], &[cure]].concat())
        .admin
        .post(&notes, &a)
        .ok();

    may_read("", "namespaces");
    may_read("", "resourcequotas");
    may_read("admissionregistration.k8s.io", "*");
    process.wait_until(|| admin.code("/readyz") == 200);
    admin.post(&notes, &a).ok();
}

fn crd_flag(group: &str) -> String {
    format!(
        "--crd={}",
        scratch()
            .write("crd.json", note_crd(group).to_string())
            .display()
    )
}
