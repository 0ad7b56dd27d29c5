//! What others do to a PostgreSQL server must not keep a replica from serving.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::*;
use crate::support::Output;

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn a_replica_that_is_refused_further_connections_shares_those_that_it_has() {
    let postgres = Postgres::start();
    let admin = postgres.url();
    postgres.sql(&admin, "CREATE ROLE limited LOGIN CONNECTION LIMIT 3");
    postgres.sql(&admin, "CREATE DATABASE limited OWNER limited");
    let url = format!("postgres://limited@127.0.0.1:{}/limited", postgres.port);
    let server = growth::serve_with_cache(&url, "0");
    postgres.sql(&admin, "ALTER ROLE limited CONNECTION LIMIT 1");
    thread::scope(|scope| {
        for n in 0..8 {
            let client = &server.admin;
            scope.spawn(move || {
                create(client, &format!("n{n}"));
                (0..20).for_each(|_| drop(client.get(&format!("{NOTES}/n{n}")).ok()));
            });
        }
    });
    assert!(server.log().contains("sharing those that are open"));
}

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn a_restore_beside_busy_replicas_does_not_deadlock() {
    let (postgres, url) = (Postgres::shared(), Postgres::shared().new_database());
    let replicas = [serve(&url), growth::serve_with_cache(&url, "0")];
    create(&replicas[0].admin, "kept");
    let dump = Output::of(postgres.command("pg_dump").args(["--clean", &url])).ok();
    let file = postgres.write(&support::unique("dump"), &dump);
    let is_over = AtomicBool::new(false);
    let failures = thread::scope(|scope| {
        for replica in &replicas {
            scope.spawn(|| {
                while !is_over.load(Relaxed) {
                    replica
                        .admin
                        .post(NOTES, &note(&support::unique("note"), json!({})));
                    replica.admin.get(&format!("{NOTES}?limit=5"));
                }
            });
        }
        let restores = (0..10).map(|_| {
            thread::sleep(std::time::Duration::from_millis(300));
            Output::of(
                postgres
                    .command("psql")
                    .args(["-Xq1", "-vON_ERROR_STOP=1", &url, "-f"])
                    .arg(&file),
            )
        });
        let failures = Vec::from_iter(restores.filter(|it| !it.success).map(|it| it.stderr));
        is_over.store(true, Relaxed);
        failures
    });
    assert_eq!(failures, [""; 0]);
    replicas.iter().for_each(await_recovery);
}

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn no_commit_rewrites_a_row() {
    let (postgres, url) = (Postgres::shared(), Postgres::shared().new_database());
    let server = serve(&url);
    let last = (0..50)
        .map(|n| create(&server.admin, &format!("n{n}")))
        .max();
    let rewritten = "
        SELECT count(*) FROM kube_delegate_changes WHERE xmin::text IN (
            SELECT xmin::text FROM kube_delegate_head UNION ALL SELECT xmin::text FROM kube_delegate_progress
            UNION ALL SELECT xmin::text FROM kube_delegate_counts
        )";
    assert_eq!(postgres.sql(&url, rewritten), "0");
    eventually("the counts follow", || {
        postgres
            .sql(&url, "SELECT indexed_to FROM kube_delegate_progress")
            .parse()
            .ok()
            == last
    });
    assert_eq!(
        postgres.sql(&url, "SELECT objects FROM kube_delegate_counts"),
        "50"
    );
    let pending = "SELECT count(*) FROM kube_delegate_pending";
    assert_eq!(postgres.sql(&url, pending), "0");
}

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn a_row_that_is_damaged_or_gone_is_reported_and_can_be_deleted() {
    for damage in [
        "UPDATE kube_delegate_changes SET object = object || ' '",
        "DELETE FROM kube_delegate_changes",
    ] {
        let (postgres, url) = (Postgres::shared(), Postgres::shared().new_database());
        let server = growth::serve_with_cache(&url, "0");
        let last = ["a", "bad", "c"].map(|name| create(&server.admin, name))[2];
        let indexed = format!(
            "SELECT count(*) FROM kube_delegate_progress, kube_delegate_fields
            WHERE indexed_to = {last} AND complete_from IS NOT NULL"
        );
        eventually("the notes are indexed", || {
            postgres.sql(&url, &indexed) != "0"
        });
        postgres.sql(&url, &format!("{damage} WHERE key = 'default/bad'"));
        crate::sqlite::assert_bad_can_be_deleted(&server);
    }
}

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn a_change_that_is_gone_is_reported_and_can_be_given_up() {
    for cache in ["0", "1Mi"] {
        let (postgres, url) = (Postgres::shared(), Postgres::shared().new_database());
        let mut server = growth::serve_with_cache(&url, cache);
        let change = crate::sqlite::change_a_note(&server.admin);
        let remove = format!("DELETE FROM kube_delegate_changes WHERE revision = {change}");
        postgres.sql(&url, &remove);
        server.restart();
        let other = growth::serve_with_cache(&url, cache);
        assert_eq!(other.admin.code(NOTES), 500);
        crate::sqlite::assert_the_change_can_be_given_up(&server.admin);
        eventually("the other replica serves the notes", || {
            other.admin.code(NOTES) == 200
        });
        server.restart();
        assert_eq!(stored(&server.admin).len(), 2);
    }
}
