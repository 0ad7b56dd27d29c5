//! The chart's CRD and operator, and a user of them. None of these knows of kube-delegate.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    process::Command,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use serde_json::{Value, json};

use crate::{
    images::BUSYBOX,
    node::{Node, at_length, pod_tool},
    support::{Authority, Output, eventually, scratch},
};

pub(crate) const GROUP: &str = "shop.example.com";
pub(crate) const WIDGETS: &str = "/apis/shop.example.com/v1/namespaces/shop/widgets";
const CONFIG_MAPS: &str = "/api/v1/namespaces/shop/configmaps";
const NAMESPACE: &str = "shop";
/// These are there throughout, and each owns a ConfigMap of its name.
const STOCK: [&str; 4] = ["busy", "bolt", "nut", "washer"];

pub(crate) fn widget(name: &str, size: i64) -> Value {
    json!({"apiVersion": "shop.example.com/v1", "kind": "Widget", "metadata": {"name": name}, "spec": {"size": size}})
}

/// What a client saw that kept resizing the Widget `busy`, and listing.
pub(crate) struct Writes {
    /// The size in the last write that was acknowledged.
    last: i64,
    /// The code and body of each request that did not succeed.
    pub failures: Vec<(u16, String)>,
}

impl Writes {
    /// Each failure was one that a client tries again after.
    #[track_caller]
    pub(crate) fn assert_only_delayed(&self) {
        assert!(
            self.failures
                .iter()
                .all(|(code, _)| matches!(code, 429 | 503)),
            "{:?}",
            self.failures
        );
    }
}

pub(crate) struct Shop<'a> {
    node: &'a Node,
    values: PathBuf,
}

impl<'a> Shop<'a> {
    pub(crate) fn install(node: &'a Node) -> Self {
        let ca = Authority::new("webhook-ca");
        let serving = ca.serving(&["webhook.shop.svc"]);
        let tls = json!({"ca": ca.cert, "cert": serving.cert, "key": serving.key});
        let values = json!({"image": BUSYBOX, "pythonPath": pod_tool("python"), "tls": tls});
        let shop = Self {
            node,
            values: scratch().write("values.json", values.to_string()),
        };
        shop.helm(&["install", "--create-namespace"]);
        node.wait_for(NAMESPACE, "operator");
        let dry_run = format!("{WIDGETS}?dryRun=All");
        eventually("the webhook answers", || {
            node.admin.post(&dry_run, &widget("trial", 0)).code == 201
        });
        STOCK.iter().for_each(|name| shop.add(name));
        shop
    }

    pub(crate) fn helm(&self, arguments: &[&str]) {
        let mut command =
            Command::new(PathBuf::from(std::env::var_os("HELM_BIN").unwrap()).join("helm"));
        command.args(arguments).args([
            "widgets",
            concat!(env!("CARGO_MANIFEST_DIR"), "/tests/pods/chart"),
        ]);
        command
            .args(["--namespace", NAMESPACE, "--values"])
            .arg(&self.values);
        Output::of(
            command
                .env("KUBECONFIG", &self.node.kubeconfig)
                .env("HOME", scratch().path()),
        )
        .ok();
    }

    /// Several times in a row, since each replica and the aggregator recover by themselves.
    pub(crate) fn wait_until_served(&self) {
        let is_served = || {
            thread::sleep(Duration::from_millis(250));
            self.node.admin.code(WIDGETS) == 200
        };
        at_length("the Widgets are served", || (0..20).all(|_| is_served()));
    }

    /// By name.
    pub(crate) fn uids(&self) -> BTreeMap<String, Value> {
        let list = self.node.admin.get(WIDGETS).ok();
        let metadata = list["items"]
            .as_array()
            .unwrap()
            .iter()
            .map(|widget| &widget["metadata"]);
        metadata
            .map(|it| (it["name"].as_str().unwrap().into(), it["uid"].clone()))
            .collect()
    }

    /// Writes and reads, with no retries, from before `work` starts until after it has ended.
    pub(crate) fn while_in_use<T>(&self, work: impl FnOnce() -> T) -> (T, Writes) {
        let admin = &self.node.admin;
        let (working, done) = mpsc::channel::<()>();
        let write = move || {
            let busy = format!("{WIDGETS}/busy");
            let mut writes = Writes {
                last: admin.get(&busy).ok()["spec"]["size"].as_i64().unwrap(),
                failures: Vec::new(),
            };
            let mut ended = false;
            while !ended {
                ended = done.recv_timeout(Duration::from_millis(100))
                    == Err(RecvTimeoutError::Disconnected);
                let write = admin.patch(&busy, &json!({"spec": {"size": writes.last + 1}}));
                writes.last += i64::from(write.code == 200);
                let list = admin.get(WIDGETS);
                if list.code == 200 {
                    let list = list.json();
                    let items = list["items"].as_array().unwrap();
                    assert_eq!(items.len(), STOCK.len(), "{list}");
                    let busy = items
                        .iter()
                        .find(|item| item["metadata"]["name"] == "busy")
                        .unwrap();
                    assert!(
                        busy["spec"]["size"].as_i64().unwrap() >= writes.last,
                        "write {} was lost: {busy}",
                        writes.last
                    );
                }
                let failed = [write, list].into_iter().filter(|reply| reply.code != 200);
                writes
                    .failures
                    .extend(failed.map(|reply| (reply.code, reply.text())));
            }
            writes
        };
        thread::scope(|scope| {
            let writer = scope.spawn(write);
            let result = {
                // Dropped by a panic too.
                let _working = working;
                work()
            };
            let writes = writer.join().unwrap();
            println!(
                "{} writes so far, and {} requests failed in this step",
                writes.last,
                writes.failures.len()
            );
            (result, writes)
        })
    }

    /// The operator and the garbage collector have done nothing extra, and still do their work. `name` is a new Widget's.
    pub(crate) fn check_that_nothing_was_noticed(&self, name: &str, writes: &Writes) {
        let admin = &self.node.admin;
        self.wait_for_the_operator("busy", writes.last);

        self.add(name);
        admin.delete(&format!("{WIDGETS}/{name}")).ok();
        eventually("the operator lets the Widget go", || {
            admin.code(&format!("{WIDGETS}/{name}")) == 404
        });
        at_length("what it owned is collected", || {
            admin.code(&format!("{CONFIG_MAPS}/{name}")) == 404
        });

        let pods = self.node.pods_that_never_restarted(NAMESPACE);
        let log = self.node.log(NAMESPACE, &pods[0]);
        let count =
            |effect: &str, name: &str| log.matches(&format!("effect: {effect} {name}\n")).count();
        assert!(count("scrapped", name) > 0, "{log}");
        let uids = self.uids();
        for name in STOCK {
            assert_eq!(
                [count("built", name), count("scrapped", name)],
                [1, 0],
                "{name}"
            );
            let dependent = admin.get(&format!("{CONFIG_MAPS}/{name}")).ok();
            let owners = dependent["metadata"]["ownerReferences"].as_array().unwrap();
            assert_eq!(
                owners.iter().map(|owner| &owner["uid"]).collect::<Vec<_>>(),
                [&uids[name]]
            );
        }
    }

    /// Creates a Widget and its dependent, and waits until the operator has built it.
    fn add(&self, name: &str) {
        let uid = self.node.admin.post(WIDGETS, &widget(name, 0)).ok()["metadata"]["uid"].take();
        let owner = json!({"apiVersion": "shop.example.com/v1", "kind": "Widget", "name": name, "uid": uid});
        self.node
            .admin
            .post(
                CONFIG_MAPS,
                &json!({"metadata": {"name": name, "ownerReferences": [owner]}}),
            )
            .ok();
        self.wait_for_the_operator(name, 0);
    }

    fn wait_for_the_operator(&self, name: &str, size: i64) {
        at_length(
            &format!("the operator has seen that the size of {name} is {size}"),
            || self.node.admin.get(&format!("{WIDGETS}/{name}")).ok()["status"]["size"] == size,
        );
    }
}
