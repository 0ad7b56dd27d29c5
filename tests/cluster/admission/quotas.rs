//! ResourceQuota.

use std::thread;

use serde_json::{Value, json};

use super::side_by_side::{SideBySide, message};
use crate::support::{Client, binary, check_each, eventually};

impl SideBySide {
    fn quota_path(&self, name: &str) -> String {
        format!(
            "/api/v1/namespaces/{}/resourcequotas/{name}",
            self.namespace
        )
    }

    /// The same figure for the notes of both groups.
    fn counts(&self, figure: &str) -> Value {
        self.groups
            .iter()
            .map(|group| (format!("count/notes.{group}"), figure))
            .collect()
    }

    /// Makes a quota, with the status that the controller would give it.
    pub(super) fn quota(&self, name: &str, hard: &str, used: Option<&str>) {
        let quota = json!({"metadata": {"name": name}, "spec": {"hard": self.counts(hard)}});
        self.plane.admin.post(&self.quota_path(""), &quota).ok();
        let status = json!({"status": {"hard": self.counts(hard), "used": used.map(|used| self.counts(used))}});
        self.plane
            .admin
            .patch(&format!("{}/status", self.quota_path(name)), &status)
            .ok();
    }

    /// What a quota says of our notes.
    pub(super) fn used(&self, name: &str) -> Value {
        self.plane.admin.get(&self.quota_path(name)).ok()["status"]["used"]
            [format!("count/notes.{}", self.groups[1])]
        .take()
    }

    /// Waits until both servers know of the quotas so far, by adding one that is full and taking it away.
    fn settle_quotas(&self) {
        let both = |holds: &dyn Fn(bool) -> bool| {
            let create = |side| {
                self.send(
                    side,
                    "admin",
                    "POST",
                    "v1/notes?dryRun=All",
                    &named("probe"),
                )
            };
            eventually("the quota is seen", || {
                (0..2).all(|side| holds(message(&create(side)).contains("quota: full")))
            });
        };
        self.quota("full", "0", Some("0"));
        both(&|is_full| is_full);
        self.plane.admin.delete(&self.quota_path("full")).ok();
        both(&|is_full| !is_full);
    }

    fn create_through(&self, server: &Client, name: &str) -> u16 {
        let group = &self.groups[1];
        let note = json!({"apiVersion": format!("{group}/v1"), "kind": "Note", "metadata": {"name": name}});
        server
            .post(
                &format!("/apis/{group}/v1/namespaces/{}/notes", self.namespace),
                &note,
            )
            .code
    }
}

fn named(name: &str) -> Value {
    json!({"metadata": {"name": name}})
}

/// One test, since the controller that it ends with would rewrite the quotas of any other.
#[test]
#[ignore = "needs a control plane; use tests/run"]
fn quotas_count_objects() {
    let mut both = SideBySide::start_with_mutating_policies();
    let checks = [
        as_kube_apiserver_does,
        until_the_controller_has_counted,
        across_replicas,
        with_the_controller,
    ];
    check_each(checks, |check| {
        both.namespace = both.plane.namespace();
        check(&both);
    });
}

fn as_kube_apiserver_does(both: &SideBySide) {
    both.quota("loose", "2k", Some("999"));
    both.quota("tight", "3", Some("0"));
    both.policy(
        "refused",
        json!({"validations": [{"expression": "false"}]}),
        json!({}),
    );
    both.settle();
    both.settle_quotas();
    let refused = json!({"metadata": {"name": "r", "labels": {"refused": "yes"}}});
    for (method, path, body, code, used) in [
        ("POST", "v1/notes?dryRun=All", named("a"), 201, "0"),
        (
            "POST",
            "v1/notes",
            json!({"metadata": {"name": "i"}, "spec": {"colour": 7}}),
            422,
            "0",
        ),
        ("POST", "v1/notes", refused, 422, "0"),
        ("POST", "v1/notes", named("a"), 201, "1"),
        ("POST", "v2/notes", named("a"), 409, "2"),
        ("APPLY", "v1/notes/b?fieldManager=me", named("b"), 201, "3"),
        ("POST", "v1/notes", named("c"), 403, "3"),
        ("POST", "v1/notes?dryRun=All", named("c"), 403, "3"),
        ("APPLY", "v1/notes/c?fieldManager=me", named("c"), 403, "3"),
        ("PATCH", "v1/notes/a", json!({"spec": {"x": 1}}), 200, "3"),
        ("DELETE", "v1/notes/a", json!({}), 200, "3"),
    ] {
        assert_eq!(
            both.same(method, path, &body)["code"],
            code,
            "{method} {path} {body}"
        );
        assert_eq!(both.used("tight"), used, "{method} {path} {body}");
    }
    assert_eq!(both.used("loose"), "1002");
}

fn until_the_controller_has_counted(both: &SideBySide) {
    let unseen = json!({"metadata": {"name": "unseen"}, "spec": {"hard": both.counts("0")}});
    both.plane.admin.post(&both.quota_path(""), &unseen).ok();
    both.settle_quotas();
    assert_eq!(both.same("POST", "v1/notes", &named("a"))["code"], 201);
    both.quota("uncounted", "5", None);
    eventually("the quota is seen", || {
        both.send(0, "admin", "POST", "v1/notes?dryRun=All", &named("b"))["code"] == 403
    });
    assert!(
        message(&both.same("POST", "v1/notes", &named("b"))).contains("status unknown for quota")
    );
}

fn across_replicas(both: &SideBySide) {
    both.quota("loose", "100", Some("0"));
    both.quota("tight", "25", Some("0"));
    both.settle_quotas();
    let other = both
        .plane
        .serve(binary(), &["--store=memory", &both.crd_flag]);
    let codes: Vec<u16> = thread::scope(|scope| {
        let writers = (0..20).map(|writer| {
            let server = if writer % 2 == 0 {
                &both.server.admin
            } else {
                &other.admin
            };
            scope.spawn(move || {
                [0, 1, 2].map(|n| both.create_through(server, &format!("n-{writer}-{n}")))
            })
        });
        writers
            .collect::<Vec<_>>()
            .into_iter()
            .flat_map(|writer| writer.join().unwrap())
            .collect()
    });
    let count = |code| codes.iter().filter(|it| **it == code).count();
    assert_eq!((count(201), count(403)), (25, 35));
    assert_eq!(both.used("tight"), "25");
}

fn with_the_controller(both: &SideBySide) {
    let _registered = both.plane.register(&both.server);
    let _controller = both.plane.controllers("resourcequota");
    let create = |name| both.create_through(&both.plane.admin, name);
    assert_eq!(create("earlier"), 201);
    let quota = json!({"metadata": {"name": "two"}, "spec": {"hard": both.counts("2")}});
    both.plane.admin.post(&both.quota_path(""), &quota).ok();
    eventually("the controller counts", || both.used("two") == "1");
    assert_eq!([create("a"), create("b")], [201, 403]);
    both.send(1, "admin", "DELETE", "v1/notes/a", &json!({}));
    eventually("a deletion makes room", || create("b") == 201);
}
