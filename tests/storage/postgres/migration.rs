//! Databases as each format left them. In each, `kept` and `gone` were created, `kept` updated and `gone` deleted.

use super::*;

const FORMAT_1: &str = include_str!("../fixtures/format-1.sql");
const FORMAT_2: &str = include_str!("../fixtures/format-2.sql");

fn database_of(dump: &str) -> String {
    let url = Postgres::shared().new_database();
    Postgres::shared().sql(&url, dump);
    url
}

fn assert_migrated(server: &Server) {
    assert_eq!(stored(&server.admin), [("kept".into(), 4)].into());
    let gold = server
        .admin
        .get(&format!("{NOTES}?labelSelector=tier%3Dgold"))
        .ok();
    assert_eq!(gold["items"][0]["spec"], json!({"text": "second"}));
    let types: Vec<_> = watch(&server.admin, 1)
        .take(4)
        .map(|event| event["type"].clone())
        .collect();
    assert_eq!(types, ["ADDED", "ADDED", "MODIFIED", "DELETED"]);
}

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn format_1_is_migrated_with_its_history_and_its_replicas_can_write_no_more() {
    let url = database_of(FORMAT_1);
    let server = growth::serve_with_cache(&url, "0");
    assert_migrated(&server);
    // Every write of format 1's, and its compaction, is conditional on this.
    assert_eq!(
        Postgres::shared().sql(
            &url,
            "SELECT count(*) FROM kube_delegate_head WHERE format = 1"
        ),
        "0"
    );
    assert!(create(&server.admin, "new") > 5);
}

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn an_export_leaves_format_1_to_its_replicas() {
    let url = database_of(FORMAT_1);
    crate::sqlite::assert_exports_format_1(&url);
    assert_eq!(
        Postgres::shared().sql(&url, "SELECT format FROM kube_delegate_head"),
        "1"
    );
}

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn a_migration_that_is_killed_midway_changes_nothing() {
    let postgres = Postgres::shared();
    let url = database_of(FORMAT_1);
    let dump = || {
        let dump = support::Output::of(
            postgres
                .command("pg_dump")
                .args(["--table=kube_delegate_*", &url]),
        )
        .ok();
        Vec::from_iter(
            dump.lines()
                .filter(|line| !line.starts_with('\\'))
                .map(str::to_owned),
        )
    };
    let before = dump();
    // It holds the migration at its last statement, when every row has been copied.
    postgres.sql(
        &url,
        "CREATE FUNCTION pause() RETURNS event_trigger LANGUAGE plpgsql
             AS $$ BEGIN PERFORM pg_sleep(2) WHERE current_query() = 'DROP TABLE kube_delegate_format_1'; END $$;
         CREATE EVENT TRIGGER pause ON ddl_command_end EXECUTE FUNCTION pause()",
    );
    let mut command = Command::new(binary());
    command.args([
        "dev",
        &format!("--secure-port={}", free_port()),
        &format!("--store={url}"),
        "--dir",
    ]);
    let folder = scratch();
    let mut process = Process::spawn(command.arg(folder.path()));
    let paused = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()";
    process.wait_until(|| postgres.sql(&url, paused) == "1");
    process.kill();
    postgres.sql(&url, "DROP FUNCTION pause CASCADE");
    assert_eq!(dump(), before);
    assert_migrated(&serve(&url));
}

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn a_damaged_database_is_not_migrated() {
    for damage in [
        "UPDATE kube_delegate_changes SET object = object || ' ' WHERE revision = 4",
        "DELETE FROM kube_delegate_changes WHERE revision = 3",
        "DELETE FROM kube_delegate_changes WHERE revision = 5",
    ] {
        let url = database_of(&format!("{FORMAT_1}{damage}"));
        assert!(
            refusal(&url, &[]).contains("restore it from a backup"),
            "{damage}"
        );
        assert_eq!(
            Postgres::shared().sql(&url, "SELECT format FROM kube_delegate_head"),
            "1"
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn format_2_is_exported_as_it_is_and_then_migrated() {
    let (postgres, url) = (Postgres::shared(), database_of(FORMAT_2));
    let format = || postgres.sql(&url, "SELECT format FROM kube_delegate_head");
    assert_eq!(import::exported(&url).as_array().unwrap().len(), 2);
    assert_eq!(format(), "2");
    crate::sqlite::assert_holds_format_2(&growth::serve_with_cache(&url, "0"));
    assert_eq!(format(), "3");
}

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn format_2_keeps_its_history_unless_it_is_a_copy() {
    let (postgres, url) = (Postgres::shared(), database_of(FORMAT_2));
    postgres.sql(
        &url,
        "UPDATE kube_delegate_head SET writer = txid_current() % 4294967296,
            server = (SELECT system_identifier FROM pg_control_system()) || '/00000001';
        UPDATE kube_delegate_changes SET written = extract(epoch FROM now()) * 1000000",
    );
    assert_eq!(versions(&mut watch(&serve(&url).admin, 3), 4), [4, 5, 6, 7]);
}

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn a_dump_in_format_3_opens_whole() {
    crate::history::assert_holds_format_3(&database_of(include_str!("../fixtures/format-3.sql")));
}
