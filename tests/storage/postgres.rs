//! One replica, and a database that fails.

mod migration;
mod outages;

use super::{
    relay::{Network, Relay},
    support::Postgres,
    *,
};

fn assert_down(server: &Server) {
    eventually("/readyz fails", || server.admin.code("/readyz") != 200);
    for reply in [
        server.admin.get(NOTES),
        server.admin.get(&format!("{NOTES}?resourceVersion=0")),
        server.admin.post(NOTES, &note("refused", json!({}))),
    ] {
        assert_eq!(reply.code, 503, "{}", reply.text());
    }
    assert_eq!(server.admin.code("/livez"), 200);
}

pub(crate) fn await_recovery(server: &Server) {
    eventually("the server recovers", || {
        server.admin.code("/readyz") == 200
    });
}

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn acknowledged_writes_and_history_survive_kill_9() {
    survives_kill_9(&Postgres::shared().new_database());
}

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn a_crash_of_the_database_loses_nothing_even_if_its_commits_are_asynchronous() {
    let mut postgres = Postgres::start();
    postgres.sql(
        &postgres.url(),
        "ALTER DATABASE postgres SET synchronous_commit = off",
    );
    let server = serve(&postgres.url());
    let mut events = watch(&server.admin, version(&server.admin.get(NOTES).ok()));
    let acknowledged = write_until(&server.admin, || postgres.stop());
    assert_down(&server);
    postgres.restart();
    await_recovery(&server);
    assert_nothing_lost(&server.admin, &acknowledged, &mut events);
}

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn watchers_miss_nothing_when_the_connection_drops_or_hangs() {
    for fault in [Network::Cut, Network::Silent] {
        let url = Postgres::shared().new_database();
        let relay = Relay::to(&url, Postgres::shared().port);
        let (server, other) = (serve(&relay.url), serve(&url));
        let mut events = watch(&server.admin, version(&server.admin.get(NOTES).ok()));
        let mut acknowledged = write_until(&server.admin, || relay.set(fault));
        assert_down(&server);
        acknowledged.insert("meanwhile".into(), create(&other.admin, "meanwhile"));
        relay.set(Network::Sound);
        await_recovery(&server);
        assert_nothing_lost(&server.admin, &acknowledged, &mut events);
    }
}

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn a_commit_whose_answer_is_lost_shows_up_once() {
    let relay = Relay::to(&Postgres::shared().new_database(), Postgres::shared().port);
    let server = serve(&relay.url);
    let mut events = watch(&server.admin, version(&server.admin.get(NOTES).ok()));
    relay.set(Network::CutAfter("unanswered"));
    assert_eq!(
        server
            .admin
            .post(NOTES, &note("unanswered", json!({"text": "a\0b"})))
            .code,
        503
    );
    relay.set(Network::Sound);
    await_recovery(&server);
    assert_eq!(
        server.admin.get(&format!("{NOTES}/unanswered")).ok()["spec"]["text"],
        "a\0b"
    );
    assert_nothing_lost(&server.admin, &BTreeMap::new(), &mut events);
}

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn a_full_disk_is_a_clear_error_and_reads_go_on() {
    let (postgres, url) = (Postgres::shared(), Postgres::shared().new_database());
    let server = serve(&url);
    let mut events = watch(&server.admin, version(&server.admin.get(NOTES).ok()));
    let acknowledged = BTreeMap::from([("before".into(), create(&server.admin, "before"))]);
    postgres.sql(
        &url,
        "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';
         CREATE TRIGGER refuse BEFORE INSERT ON kube_delegate_changes EXECUTE FUNCTION refuse()",
    );
    assert_eq!(
        server.admin.post(NOTES, &note("refused", json!({}))).code,
        507
    );
    assert_eq!(stored(&server.admin), acknowledged);
    postgres.sql(&url, "DROP FUNCTION refuse CASCADE");
    assert_nothing_lost(&server.admin, &acknowledged, &mut events);
}

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn a_newer_database_is_refused() {
    let (postgres, url) = (Postgres::shared(), Postgres::shared().new_database());
    let server = serve(&url);
    create(&server.admin, "first");
    postgres.sql(&url, "UPDATE kube_delegate_head SET format = 4");
    assert_down(&server);
    assert!(refusal(&url, &[]).contains("use a newer kube-delegate"));
    assert_eq!(
        postgres.sql(&url, "SELECT format FROM kube_delegate_head"),
        "4"
    );
}

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn reads_go_on_while_the_database_is_read_only() {
    let postgres = Postgres::start();
    let url = postgres.url();
    let mut server = serve(&url);
    let first = create(&server.admin, "first");
    let set = |setting: &str| {
        postgres.sql(
            &url,
            &format!("ALTER SYSTEM SET default_transaction_read_only = {setting}"),
        );
        postgres.sql(&url, "SELECT pg_reload_conf()");
        eventually("the setting holds", || {
            postgres.sql(&url, "SHOW default_transaction_read_only") == setting
        });
    };
    set("on");
    for _ in ["running", "restarted"] {
        let refused = server.admin.post(NOTES, &note("refused", json!({})));
        assert!(
            refused.code == 503 && refused.text().contains("read-only"),
            "{}",
            refused.text()
        );
        assert_eq!(stored(&server.admin), [("first".into(), first)].into());
        assert_eq!(versions(&mut watch(&server.admin, 1), 1), [first]);
        assert_eq!(server.admin.code("/readyz"), 200);
        server.restart();
    }
    set("off");
    create(&server.admin, "second");
}
