//! `examples/reconfigure`.

mod fixture;

use serde_json::json;

use self::fixture::{SERVER_IS_UP, VERSION, Workload, crash};
use crate::installed::{PLANE, refused};

const SIZE: &str = "/settings/size";

/// Returns once the server has taken several more steps, by running an operation that needs them.
fn let_steps_pass() {
    let other = Workload::new("StatefulSet", 1);
    other.start("other", json!({})).ok();
    other.reaches("other", json!({"phase": "Succeeded"}));
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn rolling_restarts_the_highest_ordinal_first() {
    let (_up, db) = (SERVER_IS_UP.read(), Workload::new("StatefulSet", 3));
    assert_eq!(db.reports(SIZE), ["small"; 3]);
    db.start("grow", json!({"containers": ["db"]})).ok();
    let status = db.reaches(
        "grow",
        json!({"phase": "Succeeded", "updated": 3, "expected": 3}),
    );
    assert_eq!(db.stopped(), ["db-2", "db-1", "db-0"]);
    assert_eq!(
        db.reports("/settings"),
        vec![json!({"size": "large", "mode": "safe"}); 3]
    );
    assert!(
        db.pods()
            .iter()
            .all(|pod| pod["metadata"]["labels"][VERSION] == status["version"].as_str().unwrap())
    );
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn consensus_restarts_the_leader_last() {
    let (_up, db) = (SERVER_IS_UP.read(), Workload::new("StatefulSet", 5));
    db.kubectl(&["label", "pod/db-0", "pod/db-2", "role=follower"])
        .ok();
    db.kubectl(&["label", "pod/db-1", "role=leader"]).ok();
    db.kubectl(&["label", "pod/db-3", "role=learner"]).ok();
    db.start("grow", json!({"workloadType": "Consensus"})).ok();
    db.reaches("grow", json!({"phase": "Succeeded"}));
    assert_eq!(db.stopped(), ["db-4", "db-3", "db-0", "db-2", "db-1"]);
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn replication_goes_by_name_and_min_ready_seconds_holds_it_back() {
    let (_up, db) = (SERVER_IS_UP.read(), Workload::new("StatefulSet", 11));
    db.kubectl(&[
        "patch",
        "statefulset/db",
        "-p",
        r#"{"spec": {"minReadySeconds": 3600}}"#,
    ])
    .ok();
    db.start("grow", json!({"workloadType": "Replication"}))
        .ok();
    db.reaches("grow", json!({"message": "waiting for db-9"}));
    let_steps_pass();
    assert_eq!(db.stopped(), ["db-9"]);
    db.kubectl(&["delete", "reconfiguration/grow"]).ok();
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn withheld_readiness_halts_a_window_of_two() {
    let (_up, db) = (SERVER_IS_UP.read(), Workload::new("StatefulSet", 4));
    db.inject("db-0", "unready");
    db.inject("db-2", "stale");
    db.inject("db-3", "unready-after-restart");
    db.start("grow", json!({"maxUnavailable": "50%"})).ok();
    db.reaches(
        "grow",
        json!({"phase": "Running", "message": "db-0 is not Ready"}),
    );
    assert_eq!(db.stopped().len(), 0);

    db.inject("db-0", "none");
    db.reaches("grow", json!({"message": "waiting for db-3"}));
    let_steps_pass();
    db.reaches("grow", json!({"phase": "Running", "updated": 0}));
    assert_eq!(
        (db.labelled(), db.stopped().len()),
        (vec!["db-2".to_owned(), "db-3".to_owned()], 2)
    );

    db.inject("db-2", "none");
    db.inject("db-3", "none");
    db.reaches("grow", json!({"phase": "Succeeded", "updated": 4}));
    assert_eq!(db.reports(SIZE), ["large"; 4]);
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn online_keeps_processes_and_parallel_waits_for_none() {
    let (_up, db) = (SERVER_IS_UP.read(), Workload::new("StatefulSet", 3));
    let processes = db.reports("/pid");
    db.inject("db-1", "unready");
    db.start("live", json!({"policy": "Online"})).ok();
    db.reaches("live", json!({"phase": "Running", "updated": 2}));
    assert_eq!(db.reports(SIZE), ["large", "small", "large"]);
    db.inject("db-1", "none");
    db.reaches("live", json!({"phase": "Succeeded"}));
    assert_eq!(db.reports(SIZE), ["large"; 3]);
    assert_eq!(db.reports("/pid"), processes);

    for pod in ["db-0", "db-1", "db-2"] {
        db.inject(pod, "unready");
    }
    db.start(
        "all",
        json!({"policy": "Parallel", "parameters": {"size": "huge"}}),
    )
    .ok();
    db.reaches("all", json!({"phase": "Succeeded", "updated": 3}));
    assert_eq!(db.reports(SIZE), ["huge"; 3]);
    assert!(
        db.reports("/pid")
            .iter()
            .all(|pid| !processes.contains(pid))
    );
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn restart_has_the_deployment_controller_replace_the_pods() {
    let (_up, db) = (SERVER_IS_UP.read(), Workload::new("Deployment", 2));
    let old: Vec<_> = db
        .pods()
        .iter()
        .map(|pod| pod["metadata"]["uid"].clone())
        .collect();
    db.start("grow", json!({"policy": "Restart"})).ok();
    let status = db.reaches("grow", json!({"phase": "Succeeded", "updated": 2}));
    for pod in db.pods() {
        assert!(!old.contains(&pod["metadata"]["uid"]), "{pod}");
        assert_eq!(pod["metadata"]["annotations"][VERSION], status["version"]);
    }
    assert_eq!(db.reports(SIZE), ["large"; 2]);
    assert_eq!(db.stopped().len(), 0);
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn a_failing_sidecar_is_retried() {
    let (_up, db) = (SERVER_IS_UP.read(), Workload::new("StatefulSet", 2));
    db.inject("db-1", "refuse");
    db.start("grow", json!({})).ok();
    let message = db.reaches("grow", json!({"phase": "Retrying"}))["message"].to_string();
    assert!(
        message.contains("db-1") && message.contains("told to refuse"),
        "{message}"
    );
    assert_eq!(db.labelled().len(), 0);
    db.inject("db-1", "none");
    db.reaches("grow", json!({"phase": "Succeeded", "message": null}));
    assert_eq!(db.stopped(), ["db-1", "db-0"]);
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn a_rollout_resumes_after_a_crash() {
    let (_down, db) = (SERVER_IS_UP.write(), Workload::new("StatefulSet", 3));
    db.inject("db-1", "unready-after-restart");
    db.start("grow", json!({})).ok();
    db.reaches("grow", json!({"updated": 1, "message": "waiting for db-1"}));
    assert_eq!(db.labelled(), ["db-1", "db-2"]);
    crash(|| db.inject("db-1", "none"));
    db.reaches("grow", json!({"phase": "Succeeded", "updated": 3}));
    assert_eq!(db.stopped(), ["db-2", "db-1", "db-0"]);
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn refusals_change_nothing() {
    let (_up, db) = (SERVER_IS_UP.read(), Workload::new("StatefulSet", 1));
    db.inject("db-0", "unready");
    db.start("first", json!({"policy": "Online"})).ok();
    db.reaches("first", json!({"message": "waiting for db-0"}));
    let state = || {
        db.kubectl(&["get", "reconfigurations,configmaps,pods", "-ojson"])
            .json()
    };
    let (before, parameters) = (state(), json!({"size": "refused"}));

    let create = json!({"apiGroups": ["reconfigure.example.com"], "resources": ["reconfigurations"], "verbs": ["create"]});
    for (user, group, has, lacks) in [
        ("alice", "", "configmaps", "statefulsets"),
        ("bob", "apps", "statefulsets", "configmaps"),
    ] {
        PLANE.grant(
            user,
            Some(&db.namespace),
            json!([create, {"apiGroups": [group], "resources": [has], "verbs": ["patch"]}]),
        );
        let operation = db.operation("second", json!({"parameters": parameters}));
        refused(
            PLANE.kubectl(user).run_with(&["create", "-f-"], operation),
            &["Forbidden", "cannot patch", lacks],
        );
    }
    refused(
        db.start("second", json!({"parameters": parameters})),
        &["Conflict", "\"first\" is still at work"],
    );
    for (mut spec, field) in [
        (
            json!({"workloadType": "Stateless", "target": {"kind": "Deployment"}}),
            "spec.policy",
        ),
        (
            json!({"workloadType": "Stateless", "target": {"kind": "Deployment"}, "policy": "Parallel"}),
            "spec.policy",
        ),
        (
            json!({"workloadType": "Stateless", "policy": "Online"}),
            "spec.target.kind",
        ),
        (json!({"workloadType": "Sharded"}), "spec.workloadType"),
        (json!({"maxUnavailable": "half"}), "spec.maxUnavailable"),
        (json!({"configMap": "a/b"}), "spec.configMap"),
    ] {
        spec["parameters"] = parameters.clone();
        refused(db.start("second", spec), &["is invalid", field]);
    }
    let_steps_pass();
    assert_eq!(state(), before);
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn deletion_stops_work_and_a_vanished_target_fails_it() {
    let (_up, db) = (SERVER_IS_UP.read(), Workload::new("StatefulSet", 2));
    db.inject("db-1", "unready-after-restart");
    db.start("grow", json!({})).ok();
    db.reaches("grow", json!({"message": "waiting for db-1"}));
    db.kubectl(&["delete", "reconfiguration/grow"]).ok();
    db.inject("db-1", "none");
    let_steps_pass();
    assert_eq!(db.reports(SIZE), ["small", "large"]);

    db.start("orphan", json!({"containers": ["absent"]})).ok();
    db.reaches(
        "orphan",
        json!({"phase": "Retrying", "message": "db-0: its container \"absent\" has no ID"}),
    );
    db.kubectl(&["delete", "statefulset/db"]).ok();
    db.reaches(
        "orphan",
        json!({"phase": "Failed", "message": "statefulsets.apps \"db\" not found"}),
    );
}
