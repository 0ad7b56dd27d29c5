//! `examples/embedded`, over a real PostgreSQL table.

use std::process::Command;

use serde_json::json;

use crate::{
    installed::{PLANE, install, refused, replica},
    support::{Output, Postgres, Server, eventually, example},
};

const ORDERS: &str = "/apis/shop.example.com/v1/namespaces/default/orders";

#[test]
#[ignore = "needs a control plane and PostgreSQL; use tests/run"]
fn a_controller_serves_its_table_paged_and_watched() {
    let mut postgres = Postgres::start();
    let url = postgres.new_database();
    postgres.sql(&url, include_str!("../../examples/embedded/orders.sql"));
    Output::of(
        Command::new(example("embedded"))
            .arg("migrate")
            .env("DATABASE_URL", &url),
    )
    .ok();
    let database = format!("--database={url}");
    let manifests =
        Output::of(Command::new(example("embedded")).args(["manifests", "--register", &database]))
            .ok();
    assert!(!manifests.contains(&url));

    install("embedded");
    let rule = json!({"apiGroups": ["shop.example.com"], "resources": ["orders"], "verbs": ["get", "list", "watch"]});
    PLANE.grant("alice", Some("default"), json!([rule]));
    let server = replica(
        "embedded",
        &[&database, "--leader-elect-resource-namespace=embedded"],
    );
    let _registered = PLANE.register(&server);

    assert_eq!(
        PLANE
            .kubectl("alice")
            .run(&["get", "orders", "--no-headers"])
            .ok()
            .lines()
            .count(),
        1200
    );
    a_watch_goes_on_from_any_page(&postgres, &url);
    the_controller_runs_and_is_counted(&server);

    for path in [
        ORDERS.into(),
        format!("{ORDERS}/1"),
        format!("{ORDERS}?watch=true"),
    ] {
        assert_eq!(
            [
                PLANE.client("bob").code(&path),
                server.client("bob").code(&path)
            ],
            [403; 2],
            "{path}"
        );
    }
    assert_eq!(server.client("bob").code("/metrics"), 403);
    refused(
        PLANE.kubectl("admin").run(&["delete", "order", "1"]),
        &["MethodNotAllowed"],
    );

    let laptop = Server::dev(example("embedded"), &[&database]);
    eventually("it is ready", || laptop.admin.code("/readyz") == 200);
    assert_eq!(
        laptop.admin.get(&format!("{ORDERS}/1")).ok()["spec"]["item"],
        "coffee"
    );

    another_replica_goes_on(&server, &laptop, &postgres, &url);

    postgres.stop();
    eventually("it is not ready", || {
        server
            .anonymous
            .get("/readyz")
            .text()
            .contains("[-]database")
    });
    assert_eq!(server.admin.code(&format!("{ORDERS}/1")), 503);
    postgres.restart();
    eventually("it is ready again", || {
        server.anonymous.code("/readyz") == 200
    });
    assert_eq!(server.admin.code(&format!("{ORDERS}/1")), 200);
    postgres.sql(&url, "TRUNCATE orders");
    eventually("the list is empty", || {
        server.admin.get(ORDERS).json()["items"] == json!([])
    });
}

/// client-go watches from the first page's version, and kube-rs from the last one's.
fn a_watch_goes_on_from_any_page(postgres: &Postgres, url: &str) {
    let alice = PLANE.client("alice");
    let mut watches = Vec::new();
    let mut token = String::new();
    for size in [500, 500, 200] {
        let page = alice
            .get(&format!("{ORDERS}?limit=500&continue={token}"))
            .ok();
        assert_eq!(page["items"].as_array().unwrap().len(), size);
        token = page["metadata"]["continue"]
            .as_str()
            .unwrap_or_default()
            .into();
        let version = page["metadata"]["resourceVersion"].as_str().unwrap();
        watches.push(alice.watch(&format!("{ORDERS}?watch=true&resourceVersion={version}")));
    }
    assert_eq!(token, "");

    postgres.sql(
        url,
        "UPDATE orders SET item = 'coffee' WHERE id = 1; DELETE FROM orders WHERE id IN (2, 3)",
    );
    postgres.sql(url, "INSERT INTO orders (shop, item, quantity) VALUES ('other', 'tea', 1), ('default', 'tea', 1)");
    for watch in watches {
        let seen: Vec<_> = watch
            .take(4)
            .map(|event| json!([event["type"], event["object"]["metadata"]["name"]]))
            .collect();
        assert_eq!(
            json!(seen),
            json!([
                ["MODIFIED", "1"],
                ["DELETED", "2"],
                ["DELETED", "3"],
                ["ADDED", "1202"]
            ])
        );
    }
}

fn another_replica_goes_on(first: &Server, second: &Server, postgres: &Postgres, url: &str) {
    eventually("both have the table", || second.admin.code(ORDERS) == 200);
    let page = first.admin.get(&format!("{ORDERS}?limit=1000")).ok();
    postgres.sql(url, "UPDATE orders SET item = 'milk' WHERE id = 999");
    postgres.sql(url, "DELETE FROM orders WHERE id = 998");
    let token = page["metadata"]["continue"].as_str().unwrap();
    let rest = second.admin.get(&format!("{ORDERS}?continue={token}")).ok();
    assert_eq!(rest["items"].as_array().unwrap().len(), 199);
    assert!(!rest.to_string().contains("milk"));

    let event_after = |server: &Server, last: &serde_json::Value| {
        let version = last["metadata"]["resourceVersion"].as_str().unwrap();
        server
            .admin
            .watch(&format!("{ORDERS}?watch=true&resourceVersion={version}"))
            .event()
    };
    let changed = event_after(second, &page);
    assert_eq!(changed["object"]["spec"]["item"], "milk");
    let deleted = event_after(first, &changed["object"]);
    assert_eq!(
        [&deleted["type"], &deleted["object"]["spec"]["item"]],
        ["DELETED", "tea"]
    );
}

fn the_controller_runs_and_is_counted(server: &Server) {
    let reports = "/api/v1/namespaces/default/configmaps";
    PLANE
        .admin
        .post(
            reports,
            &json!({"metadata": {"name": "report", "labels": {"shop.example.com/report": ""}}}),
        )
        .ok();
    eventually("it is reconciled", || {
        PLANE.admin.get(&format!("{reports}/report")).ok()["data"]["orders"] == "1199"
    });
    eventually("the report is counted", || {
        let metrics = server.admin.get("/metrics").text();
        let count = metrics
            .lines()
            .find_map(|line| line.strip_prefix("shop_reports_total "));
        count.is_some_and(|count| count != "0") && metrics.contains("apiserver_request_total")
    });
}
