//! `examples/tasks`. Nothing runs the Pods, so the tests write their status.

mod fixture;

use serde_json::{Value, json};

use self::fixture::{SHARED, Site, main_container, plain_job};
use crate::{
    installed::{PLANE, lists_by, refused},
    support::{eventually, unique},
};

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn creating_a_task_makes_its_pod_with_variables_expanded() {
    let site = Site::new();
    let container = json!({
        "name": "main", "image": "example:${tag}", "command": ["run-${job.name}"],
        "args": ["${greeting}", "${HOME}", "<${option.gone}${task.index_num}>", "${task.index_matrix.os}", "${task.name", "${job.uid}"],
        "env": [{"name": "WHO", "value": "${task.namespace}/${task.name}#${task.retry_index}"}],
    });
    let template = json!({"spec": {"containers": [container], "initContainers": [{"name": "first", "image": "${tag}"}]}});
    let substitutions = json!({"tag": "v2", "greeting": "hello ${job.namespace}"});
    let job = site.job(
        "greet",
        json!({"template": template, "substitutions": substitutions}),
    );
    let (uid, namespace) = (&job["metadata"]["uid"], &site.namespace);

    let spec =
        json!({"job": "greet", "retry": 2, "index": {"matrix": {"os": "linux", "arch": "arm"}}});
    // SHA-256 of {"matrix":{"arch":"arm","os":"linux"}}.
    let name = "greet-303651013f-2";
    assert_eq!(
        site.create(spec.clone(), &["--dry-run=server"]).json()["metadata"]["name"],
        name
    );
    let created = site.create(spec.clone(), &[]).json();
    assert_eq!(
        site.kubectl(&["get", "task", name, "-ojson"]).json(),
        created
    );
    assert_eq!(
        (&created["spec"], &created["status"]),
        (&spec, &json!({"state": "Starting"}))
    );

    let pod = site.kubectl(&["get", "pod", name, "-ojson"]).json();
    let main = &pod["spec"]["containers"][0];
    assert_eq!(
        (&main["image"], &main["command"]),
        (&json!("example:v2"), &json!(["run-greet"]))
    );
    assert_eq!(
        main["args"],
        json!([
            format!("hello {namespace}"),
            "${HOME}",
            "<>",
            "linux",
            "${task.name",
            uid
        ])
    );
    assert_eq!(main["env"][0]["value"], format!("{namespace}/{name}#2"));
    assert_eq!(pod["spec"]["initContainers"][0]["image"], "v2");
    assert_eq!(&pod["metadata"]["ownerReferences"][0]["uid"], uid);
    assert_eq!(&pod["metadata"]["labels"]["tasks.example.com/job-uid"], uid);
    assert_eq!(
        created["metadata"]["resourceVersion"],
        pod["metadata"]["resourceVersion"]
    );
    assert_ne!(created["metadata"]["uid"], pod["metadata"]["uid"]);
    assert_eq!(created["metadata"].get("ownerReferences"), None);
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn repeats_bad_templates_and_callers_without_pod_rights_are_refused() {
    let site = Site::new();
    let (name, first) = (
        site.start("build", 0),
        |job: &str| json!({"job": job, "index": {"num": 0}}),
    );
    refused(
        site.create(first("build"), &[]),
        &[
            "(AlreadyExists)",
            &format!("tasks.tasks.example.com {name:?}"),
        ],
    );

    let with_image =
        |image: Value| json!({"spec": {"containers": [{"name": "main", "image": image}]}});
    site.job("empty", json!({}));
    site.job("imageless", json!({"template": with_image("".into())}));
    site.job("mistyped", json!({"template": with_image(7.into())}));
    site.job(
        "huge",
        json!({"template": with_image("${a}".repeat(2000).into()), "substitutions": {"a": "x".repeat(2000)}}),
    );
    for (job, why) in [
        ("missing", "no such TaskJob"),
        ("empty", "has no template"),
        ("imageless", "image: Required value"),
        ("mistyped", "not a Pod template"),
        ("huge", "over 1 MiB"),
    ] {
        refused(site.create(first(job), &[]), &["is invalid", why]);
    }

    let rule = |group, resource| json!({"apiGroups": [group], "resources": [resource], "verbs": ["create"]});
    let (without, with) = (unique("user"), unique("user"));
    PLANE.grant(
        &without,
        Some(&site.namespace),
        json!([rule("tasks.example.com", "tasks")]),
    );
    PLANE.grant(
        &with,
        Some(&site.namespace),
        json!([rule("tasks.example.com", "tasks"), rule("", "pods")]),
    );
    let second = json!({"job": "build", "index": {"key": "second"}});
    refused(
        site.create(second.clone(), &["--as", &without]),
        &["(Forbidden)", r#"cannot create resource "pods""#],
    );
    assert_eq!(site.names(&[]), name);
    site.create(second, &["--as", &with]).ok();
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn a_watch_shows_each_state() {
    let site = Site::new();
    let name = site.start("build", 0);
    let watch = PLANE
        .kubectl("admin")
        .spawn(&["get", "tasks", "-w", "-n", &site.namespace]);
    let states = || -> Vec<String> {
        let log = watch.log();
        log.lines()
            .filter_map(|line| {
                line.strip_prefix(&name)?
                    .split_whitespace()
                    .nth(1)
                    .map(Into::into)
            })
            .collect()
    };
    eventually("kubectl has listed", || !states().is_empty());
    site.report(&name, json!({"phase": "Running"}));
    assert_eq!(
        site.report(&name, json!({"phase": "Succeeded"}))["result"],
        "Succeeded"
    );
    eventually("kubectl shows both changes", || states().len() == 3);
    assert_eq!(states(), ["Starting", "Running", "Terminated"]);
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn results_reasons_and_times_follow_the_pod() {
    let site = Site::new();
    let [start, ran, end] = ["00", "10", "20"].map(|second| format!("2025-01-01T00:00:{second}Z"));
    let ended = |reason, from: &str, to: &str| json!({"terminated": {"exitCode": 0, "reason": reason, "startedAt": from, "finishedAt": to}});
    let restarted = main_container(
        ended("Completed", &ran, &end),
        ended("OOMKilled", &start, &start),
    );
    let status = json!({"phase": "Succeeded", "startTime": start, "containerStatuses": restarted});
    let expected = json!({
        "state": "Terminated", "result": "Failed", "reason": "Completed", "runningAt": ran, "finishedAt": end,
        "containers": [{"name": "main", "restarts": 0, "exitCode": 0, "reason": "Completed"}],
    });
    assert_eq!(site.report(&site.start("build", 0), status), expected);

    let name = site.start("build", 1);
    let waiting = main_container(json!({"waiting": {"reason": "ErrImagePull"}}), json!({}));
    assert_eq!(
        site.report(&name, json!({"containerStatuses": waiting}))["reason"],
        "ErrImagePull"
    );
    let unschedulable = json!([{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "full"}]);
    let status = site.report(&name, json!({"conditions": unschedulable}));
    assert_eq!(
        json!([status["reason"], status["message"], status["finishedAt"]]),
        json!(["Unschedulable", "full", null])
    );

    let epoch = "1970-01-01T00:00:00Z";
    let never_ran = main_container(ended("Error", epoch, epoch), json!({}));
    let status = site.report(
        &name,
        json!({"phase": "Failed", "containerStatuses": never_ran}),
    );
    let created = site
        .kubectl(&[
            "get",
            "pod",
            &name,
            "-ojsonpath={.metadata.creationTimestamp}",
        ])
        .ok();
    assert_eq!(
        json!([status["result"], status["runningAt"], status["finishedAt"]]),
        json!(["Failed", null, created])
    );
    assert_eq!(
        site.report(&name, json!({"startTime": start}))["finishedAt"],
        start
    );
    let status = site.report(&name, json!({"reason": "DeadlineExceeded"}));
    assert_eq!(
        json!([status["reason"], status["finishedAt"]]),
        json!(["DeadlineExceeded", "2025-01-01T00:01:00Z"])
    );
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn deleting_forwards_the_grace_period() {
    let (site, node, mut bound) = (Site::new(), unique("node"), plain_job());
    PLANE
        .admin
        .post("/api/v1/nodes", &json!({"metadata": {"name": node}}))
        .ok();
    bound["template"]["spec"]["nodeName"] = node.clone().into();
    site.job("bound", bound);
    let name = site.start("bound", 0);
    assert_eq!(
        site.report(&name, json!({"phase": "Running"})),
        json!({"state": "Running", "node": node})
    );

    site.kubectl(&[
        "delete",
        "task",
        &name,
        "--grace-period=600",
        "--wait=false",
    ])
    .ok();
    let listed = site.kubectl(&["get", "tasks", "-ojson"]).json()["items"][0].take();
    assert_eq!(listed["status"]["state"], "Killing");
    assert_eq!(listed["metadata"]["deletionGracePeriodSeconds"], 600);
    site.kubectl(&["delete", "task", &name, "--force", "--grace-period=0"])
        .ok();

    site.kubectl(&["delete", "task", &site.start("build", 0)])
        .ok();
    assert_eq!(site.names(&[]), "");
    assert_eq!(PLANE.admin.get(&site.pods()).ok()["items"], json!([]));
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn selectors_separate_jobs_and_other_pods_are_out_of_reach() {
    let site = Site::new();
    let uid = site.job("other", plain_job())["metadata"]["uid"]
        .as_str()
        .unwrap()
        .to_owned();
    let (ours, theirs) = (site.start("build", 0), site.start("other", 0));
    assert_eq!(
        site.names(&["-l", &format!("tasks.example.com/job-uid={uid}")]),
        theirs
    );
    assert_eq!(
        site.names(&["-l", &format!("tasks.example.com/job-uid!={uid}")]),
        ours
    );
    assert_eq!(site.names(&["--field-selector=spec.job=build"]), ours);

    for (name, labels) in [
        ("plain", json!({})),
        ("half", json!({"tasks.example.com/job-uid": uid})),
    ] {
        let pod = json!({"metadata": {"name": name, "labels": labels}, "spec": plain_job()["template"]["spec"]});
        PLANE.admin.post(&site.pods(), &pod).ok();
        refused(site.kubectl(&["get", "task", name]), &["(NotFound)"]);
        refused(site.kubectl(&["delete", "task", name]), &["(NotFound)"]);
        assert_eq!(PLANE.admin.code(&format!("{}/{name}", site.pods())), 200);
    }
    // A write waits for the cache, which has then seen those Pods too.
    site.kubectl(&["delete", "task", &theirs]).ok();
    assert_eq!(site.names(&[]), ours);
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn deleting_a_job_collects_its_tasks() {
    let site = Site::new();
    let _collector = PLANE.controllers("garbagecollector");
    site.job("other", plain_job());
    let [_, _, kept] =
        [("build", 0), ("build", 1), ("other", 0)].map(|(job, index)| site.start(job, index));
    site.kubectl(&["delete", "taskjob", "build"]).ok();
    eventually("two tasks are collected", || {
        PLANE.admin.get(&site.tasks()).ok()["items"][1].is_null()
    });
    assert_eq!(site.names(&[]), kept);
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn lists_come_from_a_cache_that_a_restart_rebuilds() {
    let site = Site::new();
    let (path, names) = (
        site.tasks(),
        [0, 1, 2].map(|index| site.start("build", index)),
    );
    let before = site
        .kubectl(&["get", "tasks", "-ojson", "--chunk-size=2"])
        .json()["items"]
        .take();
    assert_eq!(before.as_array().unwrap().len(), names.len());
    let namespace = site.namespace.clone();
    drop(site);

    let (mut shared, at_first) = (SHARED.write(), lists_by("tasks", "pods"));
    shared.server.restart();
    PLANE.wait_for_api("tasks.example.com/v1");
    eventually("the new cache's one list is in the audit log", || {
        lists_by("tasks", "pods") == at_first + 1
    });
    assert_eq!(
        PLANE
            .kubectl("admin")
            .run(&["get", "tasks", "-ojson", "-n", &namespace])
            .json()["items"],
        before
    );
    for _ in 0..20 {
        assert_eq!(PLANE.admin.get(&path).ok()["items"], before);
    }
    assert_eq!(lists_by("tasks", "pods"), at_first + 1);
}
