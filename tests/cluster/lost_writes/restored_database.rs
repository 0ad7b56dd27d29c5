//! SQLite on a volume that is replaced or restored.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::{Value, json};

use super::{GUIDE, RESUME};
use crate::{
    shop::{self, GROUP, MAPS, NOTES, note},
    site::{Site, for_a_while, sqlite, version_of},
    support::{Output, SERVER_USER, binary, eventually, example, scratch},
};

fn volume(site: &Site) -> PathBuf {
    Path::new(site.store.strip_prefix("sqlite:").unwrap())
        .parent()
        .unwrap()
        .into()
}

/// Runs `backup --to-file` or `restore --from-file`.
fn copy(site: &Site, command: [&str; 2], file: &Path) {
    Output::of(
        Command::new(binary())
            .args(command)
            .arg(file)
            .arg("--store")
            .arg(&site.store),
    )
    .ok();
}

#[track_caller]
fn assert_held_and_kept(site: &Site, reason: &str, dependent: &str) {
    site.wait_until_held(reason);
    for_a_while(|| assert!(site.owners_of(dependent).is_array()));
    assert_eq!(
        site.plane
            .admin
            .post(NOTES, &note(json!({"name": "refused"})))
            .code,
        503
    );
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn an_empty_volume_is_held_until_the_right_one_is_back() {
    let mut site = Site::with_crd();
    site.serve();
    let _collector = site.collector();
    let owner = site.own("a");
    let right_one = std::mem::replace(&mut site.store, sqlite());
    site.start();
    assert_held_and_kept(&site, "the database is a new one", "a");
    site.plane.grant(
        "alice",
        None,
        json!([{"apiGroups": [GROUP], "resources": ["*"], "verbs": ["*"]}]),
    );
    let insisting = site.plane.client("alice").post(
        &format!("{NOTES}?ignoreHold=true"),
        &note(json!({"name": "b"})),
    );
    assert_eq!(insisting.code, 503);

    site.store = right_one;
    site.serve();
    assert_eq!(site.plane.admin.get(&format!("{NOTES}/a")).ok(), owner);
    assert!(site.run(&["resume"]).ok().contains("No server is held"));
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn a_backup_is_held_if_it_lacks_a_write_and_resume_keeps_the_dependents() {
    let mut site = Site::with_crd();
    site.serve();
    let _collector = site.collector();
    let kept = site.own("kept");
    let backup = scratch().join("backup.db");
    copy(&site, ["backup", "--to-file"], &backup);
    site.stop();
    copy(&site, ["restore", "--from-file"], &backup);
    site.serve();

    let lost = site.own("lost");
    site.stop();
    copy(&site, ["restore", "--from-file"], &backup);
    site.start();
    assert_held_and_kept(&site, "has lost the writes after", "lost");
    // The restore has made the counter jump far past the mark.
    site.start();
    site.wait_until_held("has lost the writes after");

    let report = site.run(&["resume", "--dry-run"]).ok();
    assert!(
        report.contains("ConfigMap default/lost, owned by Note lost")
            && !report.contains("default/kept"),
        "{report}"
    );
    assert!(
        report.contains("the database has 1 objects, and had 2"),
        "{report}"
    );
    assert_eq!(site.plane.admin.code(NOTES), 503);
    site.follow(GUIDE, RESUME).ok();
    for_a_while(|| assert_eq!(site.owners_of("lost"), Value::Null));
    assert_eq!(
        site.owners_of("kept"),
        shop::owned_by("", &kept)["ownerReferences"]
    );
    assert_eq!(site.plane.admin.code(&format!("{NOTES}/lost")), 404);
    assert!(version_of(&site.own("new")) > version_of(&lost));
    site.serve();
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn a_snapshot_that_looks_like_a_restart_is_held_and_its_dependents_can_be_let_go() {
    let mut site = Site::adopted();
    let _collector = site.collector();
    let (volume, snapshot) = (volume(&site), scratch());
    // Into the same files, as a block device's snapshot is restored.
    let copy_files =
        |from: &Path, to: &Path| Output::of(Command::new("cp").arg("-rT").args([from, to])).ok();
    site.stop();
    copy_files(&volume, snapshot.path());
    site.serve();
    let lost = site.own("lost");
    site.stop();
    copy_files(snapshot.path(), &volume);

    site.start();
    assert_held_and_kept(&site, "has lost the writes after", "lost");
    site.run(&["resume", GROUP, "--delete-dependents"]).ok();
    let from_lost = format!("{NOTES}?watch=true&resourceVersion={}", version_of(&lost));
    assert_eq!(
        site.plane.admin.watch(&from_lost).event()["object"]["code"],
        410
    );
    eventually("the dependent is collected", || {
        site.plane.admin.code(&format!("{MAPS}/lost")) == 404
    });
    assert!(site.owners_of("a").is_array());
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn an_adopted_group_whose_database_is_lost_goes_on_empty() {
    let mut site = Site::adopted();
    let _collector = site.collector();
    site.store = sqlite();
    site.start();
    assert_held_and_kept(&site, "the database is a new one", "a");

    site.follow(GUIDE, RESUME).ok();
    site.wait_until_adopted();
    for_a_while(|| assert_eq!(site.owners_of("a"), Value::Null));
    site.own("new");
    site.serve();
    assert!(site.is_sealed());
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn a_database_is_held_if_its_mark_has_gone_with_the_namespace() {
    let mut site = Site::with_crd();
    site.serve();
    let admin = site.plane.admin.clone();
    let route = shop::api_service("v1");
    eventually("the APIService names it", || {
        admin.get(&route).ok()["metadata"]["annotations"].is_object()
    });
    site.kill();
    let lease =
        "/apis/coordination.k8s.io/v1/namespaces/kube-delegate/leases/kube-delegate-database";
    admin
        .patch(lease, &json!({"metadata": {"labels": null}}))
        .ok();
    admin.delete(lease).ok();
    site.start();
    site.wait_until_held("a Lease that is gone");
    site.run(&["resume"]).ok();
    assert_eq!(admin.code(NOTES), 200);
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn a_programs_hooks_wait_for_the_end_of_a_hold() {
    let mut site = Site::with_crd();
    site.program = example("journal");
    site.serve();
    site.own("a");
    site.store = sqlite();
    site.start();
    site.wait_for_log("wait until the hold has ended");
    assert!(!site.log().contains("running a start-up hook"));

    let report = site.run(&["resume"]).ok();
    assert!(
        report.contains("cannot be read now") && report.contains("ConfigMap default/a"),
        "{report}"
    );
    assert_eq!(
        (site.plane.admin.code(NOTES), site.owners_of("a")),
        (200, Value::Null)
    );
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn memory_is_never_held() {
    let mut site = Site::with_crd();
    site.store = "memory".into();
    site.serve();
    site.own("a");
    site.serve();
    assert_eq!(site.plane.admin.code(&format!("{NOTES}/a")), 404);
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn a_server_that_has_lost_its_flag_answers_503_and_keeps_the_mark() {
    let mut site = Site::adopted();
    let path = format!("{NOTES}/a");
    site.wait_until_marked(&site.own("b"));
    let adopting = std::mem::replace(&mut site.flags, vec!["--tokens".into()]);
    site.start();
    eventually("the server itself refuses", || {
        let reply = site.plane.admin.get(&path);
        assert_eq!(reply.code, 503, "{}", reply.text());
        reply.text().contains("check its --adopt and --crd flags")
    });
    let lease = format!(
        "/apis/coordination.k8s.io/v1/namespaces/{SERVER_USER}/leases/{SERVER_USER}-database"
    );
    for_a_while(|| {
        assert!(
            site.plane
                .admin
                .get(&lease)
                .text()
                .contains("notes.shop.example.com")
        )
    });

    site.flags = adopting;
    site.serve();
}
