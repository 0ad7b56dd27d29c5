//! The steps of docs/moving-a-crd.md, with the garbage collector running.

use std::{path::Path, process::Command, thread};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::support::{ControlPlane, Output, SERVER_USER, binary, eventually, note_crd, scratch};

const GROUP: &str = "moving.example.com";
const NOTES: &str = "/apis/moving.example.com/v1/namespaces/default/notes";
const MAPS: &str = "/api/v1/namespaces/default/configmaps";
const GUIDE: &str = include_str!("../../docs/moving-a-crd.md");

/// Runs the commands under one heading of the guide, as they are written.
fn step(plane: &ControlPlane, folder: &Path, heading: &str) -> Output {
    let section = GUIDE.split_once(&format!(". {heading}\n")).expect(heading).1;
    let script = section.split_once("```sh\n").unwrap().1.split_once("```").unwrap().0;
    let programs = [binary(), crate::support::tool("kubectl")].map(|path| path.parent().unwrap().display().to_string());
    let mut command = Command::new("bash");
    command.args(["-euo", "pipefail", "-c", script]).current_dir(folder).env("HOME", folder);
    command.env("PATH", format!("{}:{}", programs.join(":"), std::env::var("PATH").unwrap()));
    command.env("KUBECONFIG", plane.kubeconfig("admin")).env("STORE", store(folder));
    Output::of(command.env("CRD", format!("notes.{GROUP}")).env("APISERVICE", format!("v1.{GROUP}")))
}

fn store(folder: &Path) -> String {
    format!("sqlite:{}", folder.join("store.db").display())
}

fn note(metadata: Value) -> Value {
    json!({"apiVersion": format!("{GROUP}/v1"), "kind": "Note", "metadata": metadata, "spec": {"text": "hello"}})
}

fn owned_by(name: &str, owner: &Value) -> Value {
    let Value::Object(metadata) = &owner["metadata"] else { panic!("no owner: {owner}") };
    let reference = json!({
        "apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": metadata["name"], "uid": metadata["uid"],
    });
    json!({"name": name, "ownerReferences": [reference]})
}

fn version(object: &mut Value) -> u64 {
    object["metadata"]["resourceVersion"].take().as_str().unwrap().parse().unwrap()
}

/// Deletes an owner, and waits for the collector to delete its dependent.
fn collects(plane: &ControlPlane, owner: &str, dependent: &str) {
    assert_eq!(plane.admin.code(dependent), 200, "{dependent} went too soon");
    plane.admin.delete(owner).ok();
    eventually(&format!("{dependent} is collected"), || plane.admin.code(dependent) == 404);
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn a_live_crd_moves_in_and_back() {
    let (plane, folder, mut crd) = (ControlPlane::start(), scratch(), note_crd(GROUP));
    let (admin, step) = (&plane.admin, |heading| step(&plane, folder.path(), heading));
    crd["spec"]["versions"][0]["subresources"] = json!({"status": {}});
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"] =
        json!({"type": "object", "properties": {"phase": {"type": "string"}}});
    plane.install_crd(&crd);

    // More than a page.
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| (0..64).for_each(|_| drop(admin.post(NOTES, &note(json!({"generateName": "many-"}))).ok())));
        }
    });
    for name in ["early", "late", "kept"] {
        let owner = admin.post(NOTES, &note(json!({"name": name}))).ok();
        admin.post(MAPS, &json!({"metadata": owned_by(name, &owner)})).ok();
    }
    let parent = admin.post(MAPS, &json!({"metadata": {"name": "parent"}})).ok();
    admin.post(NOTES, &note(owned_by("child", &parent))).ok();
    admin.patch(&format!("{NOTES}/kept"), &json!({"metadata": {"finalizers": ["example.com/hold"]}})).ok();
    admin.patch(&format!("{NOTES}/kept/status"), &json!({"status": {"phase": "Done"}})).ok();
    let collector = plane.controllers("garbagecollector");
    assert!(step("Copy the objects").success);
    collects(&plane, &format!("{NOTES}/early"), &format!("{MAPS}/early"));

    let mut before = admin.get(NOTES).ok();
    let remembered = version(&mut before);
    let from_before = format!("{NOTES}?watch=true&resourceVersion={remembered}");
    let watcher = admin.watch(&from_before);
    let again = step("Stop the writers, and copy again");
    assert!(again.success && again.stderr.contains("0 created, 0 updated, 1 deleted, 515 unchanged"), "{again:?}");
    step("Release the old copies").ok();

    // In place of `manifests`, whose pod would need a kubelet.
    let crd_flag = format!("--crd={}", folder.join("crd.yaml").display());
    let mut server = plane.serve(binary(), &[&format!("--store={}", store(folder.path())), &crd_flag]);
    let api_service = json!({
        "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": format!("v1.{GROUP}")},
        "spec": {
            "group": GROUP, "version": "v1", "groupPriorityMinimum": 1000, "versionPriority": 100,
            "caBundle": BASE64_STANDARD.encode(&plane.serving_ca.cert),
            "service": {"namespace": SERVER_USER, "name": SERVER_USER, "port": server.port},
        },
    });
    folder.write("install.yaml", api_service.to_string());
    step("Switch the APIService").ok();
    assert!(step("Copy the objects").err().contains("no longer to a CRD"));

    step("End the old watches").ok();
    assert!(watcher.into_iter().all(|event| event["type"] != "DELETED"));
    assert_eq!(admin.watch(&from_before).event()["object"]["code"], 410);
    step("Delete the CRD").ok();

    let mut after = admin.get(NOTES).ok();
    for (old, new) in before["items"].as_array_mut().unwrap().iter_mut().zip(after["items"].as_array_mut().unwrap()) {
        assert!(version(old) <= remembered && remembered < version(new));
    }
    assert_eq!(after["items"], before["items"]);
    collects(&plane, &format!("{NOTES}/late"), &format!("{MAPS}/late"));
    collects(&plane, &format!("{MAPS}/parent"), &format!("{NOTES}/child"));
    assert_eq!(admin.code(&format!("{MAPS}/kept")), 200);

    admin.delete(&format!("{NOTES}?fieldSelector=metadata.name!%3Dkept")).ok();
    drop(collector);
    server.process.kill();
    step("Export the objects").ok();
    step("Bring back the CRD").ok();
    let mut back = admin.get(&format!("{NOTES}/kept")).ok();
    assert_eq!((&back["spec"]["text"], &back["status"]["phase"]), (&json!("hello"), &json!("Done")));
    assert_eq!(back["metadata"]["finalizers"].take(), json!(["example.com/hold"]));
    admin.patch(&format!("{MAPS}/kept"), &json!({"metadata": owned_by("kept", &back)})).ok();
    admin.patch(&format!("{NOTES}/kept"), &json!({"metadata": {"finalizers": null}})).ok();
    let _collector = plane.controllers("garbagecollector");
    collects(&plane, &format!("{NOTES}/kept"), &format!("{MAPS}/kept"));
}
