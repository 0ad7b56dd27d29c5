//! The server in real pods, on a node with a kubelet and containerd. This needs root.

#[path = "../support/mod.rs"]
mod support;

mod images;
mod isolation;
mod node;
mod server;
mod shop;

use serde_json::json;

use crate::{
    node::Node,
    server::{Installed, Store},
    shop::{Shop, WIDGETS, widget},
    support::eventually,
};

/// One test, since a node takes a while to start and each step builds on the one before.
#[test]
#[ignore = "needs root, a kubelet and containerd; use tests/run"]
fn a_chart_is_adopted_upgraded_rolled_and_released_in_pods() {
    isolation::isolated(
        "a_chart_is_adopted_upgraded_rolled_and_released_in_pods",
        || {
            let node = step("start a node", Node::start);
            let shop = step("install the chart", || Shop::install(&node));
            let server = step("adopt", || adopt(&node, &shop));
            step("call the webhook", || call_the_webhook_by_its_name(&node));
            step("upgrade the chart", || upgrade(&node, &shop));
            step("try to uninstall", || server.refuses_to_be_uninstalled());
            step("restore SQLite", || {
                restore(&node, &shop, &server, Store::Sqlite)
            });
            step("rotate the key", || rotate_the_key(&shop, &server));
            step("change the store", || change_the_store(&shop, &server));
            step("restore PostgreSQL", || {
                restore(&node, &shop, &server, Store::Postgres)
            });
            step("rotate the password", || {
                rotate_the_password(&shop, &server)
            });
            step("roll the replicas", || roll(&node, &shop, &server));
            step("release", || release(&node, &shop, &server));
        },
    );
}

fn step<T>(name: &str, work: impl FnOnce() -> T) -> T {
    println!("{}: {name}", jiff::Timestamp::now());
    work()
}

fn adopt<'a>(node: &'a Node, shop: &Shop<'_>) -> Installed<'a> {
    let before = shop.uids();
    assert_eq!(node.keys_in_etcd(shop::GROUP), before.len());

    let (server, writes) = shop.while_in_use(|| Installed::adopting(node));
    writes.assert_only_delayed();
    assert_eq!(node.keys_in_etcd(shop::GROUP), 0);
    assert_eq!(shop.uids(), before);
    shop.check_that_nothing_was_noticed("adopted", &writes);
    server
}

/// The manifests give no right to read Services, so the server has only DNS to find one with.
fn call_the_webhook_by_its_name(node: &Node) {
    let refusal = node.admin.post(WIDGETS, &widget("negative", -1));
    assert!(
        refusal.code >= 400
            && refusal
                .text()
                .contains("the operator refuses a negative size"),
        "{}",
        refusal.text()
    );
    // kube-apiserver goes by the Service's address, and never asks.
    assert!(
        node.dns
            .log()
            .contains("A IN webhook.shop.svc.cluster.local."),
        "{}",
        node.dns.log()
    );
}

fn upgrade(node: &Node, shop: &Shop<'_>) {
    let mut red = widget("red", 1);
    red["spec"]["colour"] = json!("red");
    let is_accepted = || {
        node.admin
            .post(
                &format!("{WIDGETS}?dryRun=All&fieldValidation=Strict"),
                &red,
            )
            .code
            == 201
    };
    assert!(!is_accepted());

    let ((), writes) = shop.while_in_use(|| {
        shop.helm(&["upgrade", "--set=colour=true"]);
        eventually("the new field is accepted", is_accepted);
    });
    assert_eq!(writes.failures, []);
    assert_eq!(node.keys_in_etcd(shop::GROUP), 0);
    shop.check_that_nothing_was_noticed("upgraded", &writes);
}

fn restore(node: &Node, shop: &Shop<'_>, server: &Installed<'_>, store: Store) {
    let before = shop.uids();
    server.back_up(store);
    node.admin.post(WIDGETS, &widget("too-late", 1)).ok();
    server.restore(store);
    shop.wait_until_served();
    assert_eq!(shop.uids(), before);
}

fn rotate_the_key(shop: &Shop<'_>, server: &Installed<'_>) {
    let pods = server.pods();
    let ((), writes) = shop.while_in_use(|| server.rotate_the_key());
    assert_eq!((writes.failures, server.pods()), (vec![], pods));
}

fn change_the_store(shop: &Shop<'_>, server: &Installed<'_>) {
    let before = shop.uids();
    let ((), writes) = shop.while_in_use(|| {
        server.change_to_postgres();
        shop.wait_until_served();
    });
    writes.assert_only_delayed();
    assert_eq!(shop.uids(), before);
    shop.check_that_nothing_was_noticed("moved", &writes);
}

fn rotate_the_password(shop: &Shop<'_>, server: &Installed<'_>) {
    let pods = server.pods();
    server.rotate_the_password();
    shop.wait_until_served();
    assert_eq!(server.pods(), pods);
}

fn roll(node: &Node, shop: &Shop<'_>, server: &Installed<'_>) {
    let old_pods = server.pods();
    let ((), writes) = shop.while_in_use(|| server.roll());
    assert_eq!(writes.failures, []);

    let new_pods = server.pods();
    assert!(
        new_pods.len() == 2 && new_pods.iter().all(|pod| !old_pods.contains(pod)),
        "{old_pods:?} {new_pods:?}"
    );
    assert_eq!(node.keys_in_etcd(shop::GROUP), 0);
    shop.check_that_nothing_was_noticed("rolled", &writes);
}

fn release(node: &Node, shop: &Shop<'_>, server: &Installed<'_>) {
    let before = shop.uids();
    let ((), writes) = shop.while_in_use(|| server.release());
    writes.assert_only_delayed();
    server.uninstall();

    assert!(shop.uids().keys().eq(before.keys()));
    assert_eq!(node.keys_in_etcd(shop::GROUP), before.len());
    shop.check_that_nothing_was_noticed("released", &writes);
}
