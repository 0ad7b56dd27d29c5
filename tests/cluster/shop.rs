//! A CRD that Helm could have installed, with objects that own things and are owned.

use std::{collections::BTreeMap, path::Path, thread};

use serde_json::{Value, json};

use crate::support::{API_SERVICES, ControlPlane, Output, eventually, note_crd, scripts, shell};

pub(crate) const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
pub(crate) const MAPS: &str = "/api/v1/namespaces/default/configmaps";
pub(crate) const GROUP: &str = "shop.example.com";
pub(crate) const CRD: &str =
    "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/notes.shop.example.com";
pub(crate) const NOTES: &str = "/apis/shop.example.com/v1/namespaces/default/notes";
pub(crate) const HOLD: &str = "example.com/hold";
/// Each of these Notes owns the ConfigMap of its name.
pub(crate) const OWNERS: [&str; 4] = ["owner-a", "owner-b", "owner-c", "owner-d"];

const GUIDE: &str = include_str!("../../docs/guides/moving-a-crd.md");

pub(crate) fn crd() -> Value {
    let mut crd = note_crd(GROUP);
    let version = &mut crd["spec"]["versions"][0];
    version["subresources"] = json!({"status": {}});
    version["schema"]["openAPIV3Schema"]["properties"]["status"] =
        json!({"type": "object", "properties": {"phase": {"type": "string"}}});
    crd
}

/// As Helm does: by server-side apply, which fails if another manager owns a field that it changes.
#[track_caller]
pub(crate) fn apply_crd(plane: &ControlPlane, crd: &Value) {
    plane
        .admin
        .apply(
            &format!(
                "{CRDS}/{}?fieldManager=helm",
                crd["metadata"]["name"].as_str().unwrap()
            ),
            crd,
        )
        .ok();
}

pub(crate) fn api_service(version: &str) -> String {
    format!("{API_SERVICES}/{version}.{GROUP}")
}

pub(crate) fn note(metadata: Value) -> Value {
    json!({"apiVersion": format!("{GROUP}/v1"), "kind": "Note", "metadata": metadata, "spec": {"count": 0}})
}

pub(crate) fn owned_by(name: &str, owner: &Value) -> Value {
    let reference = json!({
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": owner["metadata"]["name"],
        "uid": owner["metadata"]["uid"],
    });
    json!({"name": name, "ownerReferences": [reference]})
}

/// Installs the CRD, and makes several pages of Notes.
pub(crate) fn open(plane: &ControlPlane) {
    let admin = &plane.admin;
    apply_crd(plane, &crd());
    eventually("the CRD is served", || admin.code(NOTES) == 200);
    let make = |name: String| {
        admin
            .post(NOTES, &note(json!({"name": name, "finalizers": [HOLD]})))
            .ok()
    };
    thread::scope(|scope| {
        for thread in 0..8 {
            scope.spawn(move || (0..8).for_each(|n| drop(make(format!("old-{thread}-{n}")))));
        }
    });
    admin
        .patch(
            &format!("{NOTES}/old-0-0/status"),
            &json!({"status": {"phase": "Done"}}),
        )
        .ok();
    admin.delete(&format!("{NOTES}/old-0-1")).ok();
    for name in OWNERS {
        let owner = admin.post(NOTES, &note(json!({"name": name}))).ok();
        admin
            .post(MAPS, &json!({"metadata": owned_by(name, &owner)}))
            .ok();
        admin
            .post(NOTES, &note(owned_by(&format!("child-of-{name}"), &owner)))
            .ok();
    }
}

/// The Notes that `open` made, by name, without these fields of their metadata.
pub(crate) fn notes(plane: &ControlPlane, without: &[&str]) -> BTreeMap<String, Value> {
    let mut notes = BTreeMap::new();
    for mut note in plane.admin.get(NOTES).ok()["items"]
        .as_array()
        .unwrap()
        .clone()
    {
        let name = note["metadata"]["name"].as_str().unwrap().to_owned();
        note["metadata"]
            .as_object_mut()
            .unwrap()
            .retain(|field, _| !without.contains(&field.as_str()));
        if !name.starts_with("live-") {
            notes.insert(name, note);
        }
    }
    notes
}

/// Deletes one of the [`OWNERS`], and waits for the garbage collector to delete what it owned until then.
#[track_caller]
pub(crate) fn collects(plane: &ControlPlane, owner: &str) {
    let dependents = [
        format!("{MAPS}/{owner}"),
        format!("{NOTES}/child-of-{owner}"),
    ];
    assert_eq!(
        dependents.each_ref().map(|path| plane.admin.code(path)),
        [200, 200],
        "they went too soon"
    );
    plane.admin.delete(&format!("{NOTES}/{owner}")).ok();
    eventually("the dependents are collected", || {
        dependents.iter().all(|path| plane.admin.code(path) == 404)
    });
}

/// Waits until etcd has no objects, and the CRD is sealed and has only its own versions.
#[track_caller]
pub(crate) fn wait_until_adopted(plane: &ControlPlane) {
    eventually("the group is adopted", || {
        let crd = plane.admin.get(CRD).ok();
        let is_marked = crd["metadata"]["finalizers"] == json!(["delegate.example.com/adopted"]);
        let is_sealed = crd["status"]["acceptedNames"]["listKind"].is_null();
        is_marked
            && is_sealed
            && plane.objects_in_etcd(GROUP) == 0
            && crd["metadata"]["annotations"].is_null()
    });
}

pub(crate) fn follow_guide(plane: &ControlPlane, folder: &Path, heading: &str) -> Output {
    follow(plane, folder, GUIDE, heading)
}

/// Runs the last commands under a heading of a page of the manual, as they are written.
pub(crate) fn follow(plane: &ControlPlane, folder: &Path, page: &str, heading: &str) -> Output {
    let mut command = shell(folder, scripts(page, heading).last().unwrap());
    Output::of(
        command
            .env("KUBECONFIG", plane.kubeconfig("admin"))
            .env("GROUP", GROUP)
            .env("IMAGE", "unused")
            .env(
                "FLAGS",
                format!("--adopt {GROUP} --register --image unused"),
            ),
    )
}
