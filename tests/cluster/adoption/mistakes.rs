//! A server on SQLite that is killed at every step, and then mistreated.

use std::{path::Path, process::Command};

use serde_json::json;

use super::writers::while_writing;
use crate::{
    shop::{self, CRD, GROUP, MAPS, NOTES, OWNERS, api_service},
    support::{ControlPlane, Output, Process, SERVER_USER, binary, eventually, free_port, scratch},
};

/// The Service leads to `port`, whatever the server listens on.
pub(super) fn serve(
    plane: &ControlPlane,
    group: &str,
    store: &Path,
    port: u16,
    listening: u16,
) -> Command {
    let flags = [
        format!("--adopt={group}"),
        format!("--store=sqlite:{}", store.display()),
        format!("--kubeconfig={}", plane.kubeconfig("admin").display()),
        format!("--service-namespace={SERVER_USER}"),
        format!("--service-port={port}"),
        "--register".into(),
        "--adopt-drain-time=2s".into(),
    ];
    plane.serve_command(binary(), listening, &flags.each_ref().map(String::as_str))
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn no_crash_during_a_move_shows_the_cluster_an_empty_collection() {
    let plane = ControlPlane::start();
    let admin = &plane.admin;
    shop::open(&plane);
    let _collector = plane.controllers("garbagecollector");
    shop::collects(&plane, OWNERS[0]);
    let before = shop::notes(&plane, &["resourceVersion"]);
    let folder = scratch();
    let port = free_port();
    let mut command = serve(&plane, GROUP, &folder.join("store.db"), port, port);
    let is_routed = || admin.get(&api_service("v1")).json()["spec"]["service"].is_object();
    let is_served = || is_routed() && admin.code(&format!("{NOTES}/old-0-0")) == 200;

    // A server that kube-apiserver cannot reach moves nothing.
    let mut unreachable = Process::spawn(&mut serve(
        &plane,
        GROUP,
        &folder.join("store.db"),
        port,
        free_port(),
    ));
    unreachable.wait_until(|| admin.code(&api_service("v0probe")) == 200);
    assert!(!is_routed());
    unreachable.kill();

    let mut server = None;
    while_writing(&[admin], true, || {
        let has_etcd_version = || admin.get(CRD).ok()["spec"]["versions"][1].is_object();
        let is_cleaning = || plane.objects_in_etcd(GROUP) < before.len() as u64;
        let moments: [&dyn Fn() -> bool; 4] =
            [&is_routed, &is_served, &has_etcd_version, &is_cleaning];
        for has_come in moments {
            Process::spawn(&mut command).wait_until(has_come);
        }
        server = Some(Process::spawn(&mut command));
        shop::wait_until_adopted(&plane);
        eventually("it is served", is_served);
    });
    assert_eq!(shop::notes(&plane, &["resourceVersion"]), before);
    assert_eq!(
        admin.get(CRD).ok()["spec"]["versions"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
    assert_eq!(admin.code(&api_service("v0probe")), 404);
    shop::collects(&plane, OWNERS[1]);
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn no_mistake_after_a_move_shows_the_cluster_an_empty_collection() {
    let plane = ControlPlane::start();
    let admin = &plane.admin;
    shop::open(&plane);
    let collector = plane.controllers("garbagecollector");
    shop::collects(&plane, OWNERS[0]);
    let folder = scratch();
    let port = free_port();
    let mut command = serve(&plane, GROUP, &folder.join("store.db"), port, port);
    let is_routed = || admin.get(&api_service("v1")).json()["spec"]["service"].is_object();
    let is_served = || is_routed() && admin.code(&format!("{NOTES}/old-0-0")) == 200;
    let server = Process::spawn(&mut command);
    shop::wait_until_adopted(&plane);

    drop(server);
    for path in [
        api_service("v1"),
        format!("/api/v1/namespaces/{SERVER_USER}"),
    ] {
        let refusal = admin.delete(&path);
        assert!(
            refusal.code == 403 && refusal.text().contains(&format!("release {GROUP}")),
            "{}",
            refusal.text()
        );
    }
    let policy = format!(
        "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies/kube-delegate-holds.{GROUP}"
    );
    admin.delete(&policy).ok();
    eventually("the APIService is marked for deletion", || {
        admin.delete(&api_service("v1")).code < 300
    });
    assert_eq!(admin.code(NOTES), 503);

    let server = Process::spawn(&mut command);
    eventually("it is served again", is_served);
    shop::collects(&plane, OWNERS[1]);
    drop(server);

    // With the finalizer and the seal forced off, etcd takes a write.
    drop(collector);
    admin
        .patch(
            &api_service("v1"),
            &json!({"metadata": {"finalizers": null}}),
        )
        .ok();
    admin
        .patch(
            &format!("{CRD}/status"),
            &json!({"status": {"acceptedNames": {"listKind": "NoteList"}}}),
        )
        .ok();
    eventually("etcd takes a Note", || {
        admin
            .post(NOTES, &shop::note(json!({"name": "stray"})))
            .code
            == 201
    });
    let _server = Process::spawn(&mut command);
    eventually("the APIService is taken back", is_served);
    shop::wait_until_adopted(&plane);
    assert_eq!(admin.code(&format!("{NOTES}/stray")), 200);
    assert_eq!(admin.code(&format!("{MAPS}/{}", OWNERS[2])), 200);
}

#[test]
fn what_would_lose_objects_is_refused_at_once() {
    let run = |args: &[&str]| Output::of(Command::new(binary()).args(args)).err();
    assert!(run(&["manifests", "--adopt", GROUP]).contains("--register"));
    assert!(
        run(&[
            "manifests",
            "--adopt",
            GROUP,
            "--register",
            "--store=memory"
        ])
        .contains("memory would lose them")
    );
    assert!(run(&["release", "shop.example.com/v1"]).contains("with no version"));
}
