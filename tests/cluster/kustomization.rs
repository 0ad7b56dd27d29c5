//! `apiservice/` and `certs/`, applied as a user would, and kubectl through them.

use std::process::Command;

use serde_json::{Value, json};

use crate::{
    installed::Installed,
    notes::Notes,
    support::{API_SERVICES, ControlPlane, Output, Process, binary, eventually, scratch},
};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const TOKENS: &str = "v1.delegate.example.com";

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn kubectl_works_for_those_whom_rbac_allows() {
    let (plane, certs) = (ControlPlane::start(), scratch());
    let notes = Notes::new(&plane);
    plane
        .admin
        .delete("/api/v1/namespaces/kube-delegate/services/kube-delegate")
        .ok();
    Output::of(Command::new(format!("{ROOT}/certs/generate")).arg(certs.path())).ok();
    let applied = plane
        .kubectl("admin")
        .run(&["apply", "-k", certs.path().to_str().unwrap()]);
    assert!(
        applied.success && !applied.stderr.contains("PodSecurity"),
        "{applied:?}"
    );

    // What `manifests --crd` would add, for the protection of the Notes.
    let policies = [
        "validatingadmissionpolicies",
        "validatingadmissionpolicybindings",
    ];
    let protection = json!([
        {"apiGroups": ["apiregistration.k8s.io"], "resources": ["apiservices"], "verbs": ["get", "update"]},
        {"apiGroups": ["admissionregistration.k8s.io"], "resources": policies, "verbs": ["create", "patch"]},
    ]);
    plane.grant(
        "system:serviceaccount:kube-delegate:kube-delegate",
        None,
        protection,
    );
    let installed = Installed::new(&plane, "kube-delegate");
    let mut pod = Process::spawn(installed.command(installed.port).arg(&notes.flag));
    installed.wait(&mut pod, installed.port, TOKENS);
    installed.route(TOKENS);
    let mut spec = plane.admin.get(&format!("{API_SERVICES}/{TOKENS}")).ok()["spec"].take();
    spec["group"] = notes.group.as_str().into();
    plane
        .admin
        .post(
            API_SERVICES,
            &json!({"metadata": {"name": notes.api_service()}, "spec": spec}),
        )
        .ok();
    plane.wait_for_api("delegate.example.com/v1");
    plane.wait_for_api(&notes.api_version());
    plane.wait_for_openapi(&notes.api_version());
    plane.kubectl("admin").run(&["get", "tokens"]).ok();

    let (alice, bob, namespace) = (
        plane.kubectl("alice"),
        plane.kubectl("bob"),
        &format!("-n={}", notes.namespace),
    );
    alice
        .run_with(&["create", "-f-"], notes.note("a", "one"))
        .ok();
    let watch = alice.spawn(&[
        "get",
        "notes",
        namespace,
        "--watch",
        "--output-watch-events",
    ]);
    eventually("the watch lists", || watch.log().contains("ADDED"));
    alice
        .run_with(&["apply", "-f-"], notes.note("a", "two"))
        .ok();
    assert_eq!(
        alice.run(&["get", "note", "a", namespace, "-ojson"]).json()["spec"]["text"],
        "two"
    );
    for args in [
        &["create", "-f-"][..],
        &["get", "notes", namespace],
        &["get", "notes", namespace, "--watch"],
        &["apply", "-f-"],
        &["delete", "note", "a", namespace],
    ] {
        let refusal = bob.run_with(args, notes.note("a", "three")).err();
        assert!(refusal.contains("Forbidden"), "{args:?}: {refusal}");
    }
    alice.run(&["delete", "note", "a", namespace]).ok();
    eventually("the watch sees it all", || {
        watch.log().contains("MODIFIED") && watch.log().contains("DELETED")
    });
    assert!(!pod.log().contains("forbidden"), "{}", pod.log());
}

#[test]
#[ignore = "needs kubectl; use tests/run"]
fn they_match_what_manifests_prints() {
    let objects = |yaml: String| {
        let mut objects: Vec<Value> = serde_saphyr::from_multiple(&yaml).unwrap();
        for object in &mut objects {
            object["metadata"].as_object_mut().unwrap().remove("labels");
            if let Some(template) = object.pointer_mut("/spec/template") {
                template["metadata"]
                    .as_object_mut()
                    .unwrap()
                    .remove("annotations");
            }
        }
        objects.sort_by_key(|object| format!("{} {}", object["kind"], object["metadata"]["name"]));
        objects
    };
    let kustomized = crate::support::Kubectl::new("/dev/null")
        .run(&["kustomize", &format!("{ROOT}/certs/cert-manager")]);
    let printed =
        Output::of(Command::new(binary()).args(["manifests", "--tokens", "--cert-manager"]));
    let (kustomized, printed) = (objects(kustomized.ok()), objects(printed.ok()));
    assert_eq!(kustomized.len(), printed.len());
    for (kustomized, printed) in kustomized.iter().zip(&printed) {
        assert_eq!(kustomized, printed);
    }
}
