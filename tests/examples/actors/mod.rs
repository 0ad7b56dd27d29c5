//! `examples/actors`.

mod backup;
mod fixture;

use std::{path::PathBuf, thread};

use serde_json::json;

use self::fixture::{LEASES, Space, StandIn, second_replica};
use crate::{
    installed::{PLANE, refused},
    support::{eventually, eventually_some, unique},
};

#[test]
#[ignore = "needs a control plane and PostgreSQL; use tests/run"]
fn actors_need_an_atespace_and_what_is_in_use_cannot_be_deleted() {
    let space = Space::without_atespace();
    refused(
        space.create_actor("a", json!({})),
        &["Conflict", "there is no atespace"],
    );
    space.create("Atespace", &space.name, json!({})).ok();
    assert_eq!(
        space.create_actor("a", json!({})).json()["status"],
        json!({"state": "Suspended"})
    );
    refused(
        space.kubectl(&["delete", "atespace", &space.name]),
        &["Conflict", "still has the actor"],
    );

    let _worker = StandIn::worker(&space.name);
    space.act("a/resume").ok();
    for dry_run in ["--dry-run=server", "--dry-run=none"] {
        refused(
            space.kubectl(&["delete", "actor/a", dry_run]),
            &["Conflict", "it is Running"],
        );
    }
    space.act("a/suspend").ok();
    space.kubectl(&["delete", "actor/a"]).ok();
    space.kubectl(&["delete", "atespace", &space.name]).ok();
    refused(
        space.kubectl(&["get", "atespace", &space.name]),
        &["NotFound"],
    );
}

#[test]
#[ignore = "needs a control plane and PostgreSQL; use tests/run"]
fn the_counter_survives_a_move_to_another_worker() {
    let (space, elsewhere) = (Space::new(), unique("pool"));
    let (first, second) = (StandIn::worker(&space.name), StandIn::worker(&elsewhere));
    space.create_actor("a", json!({})).ok();
    refused(space.act("a/suspend"), &["Conflict", "it is Suspended"]);
    assert_eq!(
        space.act("a/resume").json()["status"],
        json!({"state": "Running", "worker": first.name})
    );
    refused(space.act("a/resume"), &["Conflict", "it is Running"]);
    first.increment();
    assert_eq!(first.increment()["counter"], 2);

    let status = &space.act("a/suspend").json()["status"];
    assert_eq!(
        (
            &status["state"],
            status.get("worker"),
            space.holders().len()
        ),
        (&json!("Suspended"), None, 0)
    );
    let snapshot = format!(
        "actorsnapshot/{}",
        status["snapshot"]["name"].as_str().unwrap()
    );
    assert_eq!(
        space.kubectl(&["get", &snapshot, "-ojson"]).json()["spec"]["actor"],
        "a"
    );
    refused(space.kubectl(&["delete", &snapshot]), &["MethodNotAllowed"]);

    refused(
        space.patch("actor/a", json!({"storageClass": "fast"})),
        &["is invalid", "immutable"],
    );
    space
        .patch("actor/a", json!({"workerSelector": {"pool": elsewhere}}))
        .ok();
    assert_eq!(
        space.act("a/resume").json()["status"]["worker"],
        second.name
    );
    assert_eq!(second.increment()["counter"], 3);
}

#[test]
#[ignore = "needs a control plane and PostgreSQL; use tests/run"]
fn another_replica_finishes_a_resume_once_the_lock_expires() {
    let (space, mut doomed) = (Space::new(), second_replica("--lock-duration=8s"));
    let mut workers = [(); 2].map(|()| StandIn::worker(&space.name));
    let actor = space.create_actor("a", json!({})).json();
    workers
        .iter_mut()
        .for_each(|worker| worker.process.signal("STOP"));
    let _stalled = doomed
        .kubectl()
        .spawn(&["create", "--raw", &space.path("a/resume"), "-f-"]);
    eventually("it is Resuming", || {
        space.actor("a")["status"]["state"] == "Resuming"
    });
    refused(space.act("a/resume"), &["Conflict", "in progress"]);
    let lease = format!(
        "{LEASES}/lock-{}",
        actor["metadata"]["uid"].as_str().unwrap()
    );
    let taken = PLANE.admin.get(&lease).ok();
    eventually("the lock is renewed", || {
        PLANE.admin.get(&lease).ok() != taken
    });

    doomed.process.kill();
    workers
        .iter_mut()
        .for_each(|worker| worker.process.signal("CONT"));
    let claimed = space.actor("a")["status"]["worker"].clone();
    let retry = || {
        Some(PLANE.admin.post(&space.path("a/resume"), &json!({})))
            .filter(|reply| reply.code != 409)
    };
    assert_eq!(
        eventually_some("the lock expires", retry).ok()["status"],
        json!({"state": "Running", "worker": claimed})
    );
    assert_eq!(
        (space.holders(), PLANE.admin.code(&lease)),
        (vec!["a".to_owned()], 404)
    );
}

#[test]
#[ignore = "needs a control plane and PostgreSQL; use tests/run"]
fn losing_the_lock_cancels_its_holder() {
    let space = Space::new();
    let mut worker = StandIn::worker(&space.name);
    let actor = space.create_actor("a", json!({})).json();
    worker.process.signal("STOP");
    thread::scope(|scope| {
        let stalled = scope.spawn(|| space.act("a/resume"));
        eventually("it is Resuming", || {
            space.actor("a")["status"]["state"] == "Resuming"
        });
        PLANE
            .admin
            .delete(&format!(
                "{LEASES}/lock-{}",
                actor["metadata"]["uid"].as_str().unwrap()
            ))
            .ok();
        refused(stalled.join().unwrap(), &["Conflict", "its lock was lost"]);
    });
    worker.process.signal("CONT");
    assert_eq!(space.act("a/resume").json()["status"]["state"], "Running");
}

#[test]
#[ignore = "needs a control plane and PostgreSQL; use tests/run"]
fn one_of_two_actors_wins_the_only_worker() {
    let (space, names) = (&Space::new(), ["a", "b"]);
    let _worker = StandIn::worker(&space.name);
    for name in names {
        space.create_actor(name, json!({})).ok();
    }
    // Not through kubectl, whose start-up would keep the two calls apart.
    let resume = |name| {
        PLANE
            .admin
            .post(&space.path(&format!("{name}/resume")), &json!({}))
    };
    for _ in 0..3 {
        let replies = thread::scope(|scope| {
            names
                .map(|name| scope.spawn(move || resume(name)))
                .map(|it| it.join().unwrap())
        });
        let (winner, loser) = if replies[0].code == 201 {
            (0, 1)
        } else {
            (1, 0)
        };
        assert_eq!(
            (replies[winner].code, replies[loser].code),
            (201, 409),
            "{replies:?}"
        );
        assert_eq!(space.holders(), [names[winner]]);
        assert_eq!(space.actor(names[loser])["status"]["state"], "Suspended");
        space.act(&format!("{}/suspend", names[winner])).ok();
    }
}

#[test]
#[ignore = "needs a control plane and PostgreSQL; use tests/run"]
fn only_a_published_tag_is_cloned_across_atespaces() {
    let (home, away) = (Space::new(), Space::new());
    let (home_worker, away_worker) = (StandIn::worker(&home.name), StandIn::worker(&away.name));
    home.create_actor("a", json!({})).ok();
    home.act("a/resume").ok();
    home_worker.increment();
    let snapshot = &home.act("a/suspend").json()["status"]["snapshot"]["name"];
    refused(
        away.create("SnapshotTag", "stolen", json!({"snapshot": snapshot})),
        &["is invalid", "no such snapshot"],
    );
    home.create("SnapshotTag", "golden", json!({"snapshot": snapshot}))
        .ok();
    home.create_actor("twin", json!({"sourceTag": {"name": "golden"}}))
        .ok();

    let spec = json!({"sourceTag": {"atespace": home.name, "name": "golden"}});
    refused(
        away.create_actor("clone", spec.clone()),
        &["is invalid", "Published"],
    );
    refused(
        home.patch("snapshottag/golden", json!({"snapshot": "other"})),
        &["is invalid", "immutable"],
    );
    home.patch("snapshottag/golden", json!({"scope": "Published"}))
        .ok();
    away.create_actor("clone", spec).ok();
    away.act("clone/resume").ok();
    assert_eq!(away_worker.increment()["counter"], 2);
}

#[test]
#[ignore = "needs a control plane and PostgreSQL; use tests/run"]
fn stale_writes_conflict_and_pages_list_each_actor_once() {
    let space = Space::new();
    let _worker = StandIn::worker(&space.name);
    let stale = space.create_actor("a", json!({})).json();
    space.kubectl(&["label", "actor/a", "edited=yes"]).ok();
    let (current, mut impostor) = (space.actor("a"), space.actor("a"));
    impostor["metadata"]["uid"] = uuid::Uuid::new_v4().to_string().into();
    let resume =
        |body| space.kubectl_with(&["create", "--raw", &space.path("a/resume"), "-f-"], body);
    let preconditions = |actor: &serde_json::Value| json!({"uid": actor["metadata"]["uid"], "resourceVersion": actor["metadata"]["resourceVersion"]});
    for wrong in [stale, impostor] {
        refused(
            space.kubectl_with(&["replace", "-f-"], &wrong),
            &["Conflict"],
        );
        refused(
            resume(preconditions(&wrong)),
            &["Conflict", "no longer the one given"],
        );
    }
    refused(
        resume(json!({"version": "1"})),
        &["BadRequest", "unknown field"],
    );
    assert_eq!(space.actor("a"), current);
    resume(preconditions(&current)).ok();

    for name in ["e", "c", "b", "d"] {
        space.create_actor(name, json!({})).ok();
    }
    let listing = space.kubectl(&[
        "get",
        "actors",
        "--chunk-size=2",
        "-ojsonpath={.items[*].metadata.name}",
        "-v6",
    ]);
    assert_eq!(
        listing.stderr.matches("limit=2").count(),
        3,
        "{}",
        listing.stderr
    );
    assert_eq!(listing.ok(), "a b c d e");
}

#[test]
#[ignore = "needs a control plane and PostgreSQL; use tests/run"]
fn a_driver_is_found_once_it_is_configured_correctly() {
    let space = Space::new();
    let worker = StandIn::worker(&space.name);
    let [driver, impostor] = ["folders.example.com", "other.example.com"].map(StandIn::driver);
    let class = json!({"metadata": {"name": "folders"}, "provisioner": driver.name});
    PLANE
        .admin
        .post("/apis/storage.k8s.io/v1/storageclasses", &class)
        .ok();
    let point_at = |stand_in: &StandIn| {
        let data = json!({&driver.name: format!("http://127.0.0.1:{}", stand_in.port)});
        let endpoints = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "volume-drivers"}, "data": data});
        PLANE
            .admin
            .apply(
                "/api/v1/namespaces/actors/configmaps/volume-drivers?fieldManager=test",
                &endpoints,
            )
            .ok();
    };
    space
        .create_actor("a", json!({"storageClass": "folders"}))
        .ok();
    refused(space.act("a/resume"), &["not in the ConfigMap"]);
    point_at(&impostor);
    refused(space.act("a/resume"), &["calls itself", &impostor.name]);
    assert_eq!(
        (&space.actor("a")["status"], space.holders().len()),
        (&json!({"state": "Suspended"}), 0)
    );

    point_at(&driver);
    let path = &space.act("a/resume").json()["status"]["volume"]["path"];
    assert_eq!(worker.increment()["volume"], *path);
    for action in ["a/suspend", "a/resume", "a/suspend"] {
        space.act(action).ok();
    }
    let volume = PathBuf::from(path.as_str().unwrap());
    space
        .kubectl(&["delete", "actor/a", "--dry-run=server"])
        .ok();
    assert!(volume.is_dir());
    space.kubectl(&["delete", "actor/a"]).ok();
    assert!(!volume.exists());
    assert_eq!(
        driver.process.log().lines().skip(1).collect::<Vec<_>>(),
        ["/name", "/create", "/create", "/delete"]
    );
}

#[test]
#[ignore = "needs a control plane and PostgreSQL; use tests/run"]
fn the_right_to_resume_is_not_the_right_to_suspend() {
    let space = Space::new();
    let _worker = StandIn::worker(&space.name);
    space.create_actor("a", json!({})).ok();
    let rule = json!({"apiGroups": ["actors.example.com"], "resources": ["actors/resume"], "verbs": ["create"]});
    PLANE.grant("alice", Some(&space.name), json!([rule]));
    let act = |action| {
        PLANE
            .kubectl("alice")
            .run(&["create", "--raw", &space.path(action), "-f-"])
    };
    act("a/resume").ok();
    refused(act("a/suspend"), &["Forbidden", "actors/suspend"]);
    assert_eq!(space.actor("a")["status"]["state"], "Running");
}
