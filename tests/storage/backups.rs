//! The commands of docs/guides/backups.md, as they are written.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::{
    import::{exported, says},
    support::{Output, Postgres, Scratch},
    *,
};

const GUIDE: &str = include_str!("../../docs/guides/backups.md");

fn shell(folder: &Scratch, store: &str, script: &str) -> Output {
    Output::of(support::shell(folder.path(), script).env("STORE", store))
}

/// Runs the first commands under one heading of the guide.
fn follow(folder: &Scratch, store: &str, heading: &str) -> Output {
    shell(folder, store, support::scripts(GUIDE, heading)[0])
}

/// No client can go on from the history that the restore undid, even once its versions could come round again.
fn assert_new_history(client: &Client, undone: u64) {
    for n in 0..3 {
        assert!(create(client, &format!("new-{n}")) > undone);
    }
    assert_eq!(watch(client, undone).event()["object"]["code"], 410);
}

#[test]
fn sqlite_is_backed_up_and_exported_under_writes_and_then_restored() {
    let folder = scratch();
    let store = format!("sqlite:{}", folder.join("store.db").display());
    let mut server = serve(&store);
    let mut before = BTreeMap::new();
    let mut outcome = Ok(());
    let acknowledged = write_until(&server.admin, || {
        outcome = catch_unwind(AssertUnwindSafe(|| {
            before = stored(&server.admin);
            follow(&folder, &store, "Back up").ok();
            assert!(exported(&store).as_array().unwrap().len() >= before.len());
            says(follow(&folder, &store, "Restore"), false, "another process");
            create(&server.admin, "too-late");
        }));
        // Only this ends the writers, so it must happen even if the test is failing.
        server.process.kill();
    });
    outcome.unwrap();

    follow(&folder, &store, "Restore").ok();
    server.restart();
    let restored = stored(&server.admin);
    assert!(
        before
            .iter()
            .all(|(name, version)| restored.get(name) == Some(version))
    );
    assert!(!restored.contains_key("too-late"));
    // It is of one moment: no write is missing before the last one that it has.
    let last = restored.values().max().unwrap();
    assert!(
        acknowledged
            .iter()
            .all(|(name, version)| version > last || restored.contains_key(name))
    );
    assert_new_history(&server.admin, *acknowledged.values().max().unwrap());

    let replaced = shell(&folder, &store, "ls store.db.replaced-*Z").ok();
    let replaced = exported(&format!(
        "sqlite:{}",
        folder.join(replaced.trim()).display()
    ));
    assert!(
        replaced
            .as_array()
            .unwrap()
            .iter()
            .any(|note| note["metadata"]["name"] == "too-late")
    );
}

#[test]
fn a_backup_goes_through_pipes_and_a_bad_one_changes_nothing() {
    let folder = scratch();
    let store = format!("sqlite:{}", folder.join("store.db").display());
    let run = |script: &str| shell(&folder, &store, script);
    says(
        run("kube-delegate backup --store $STORE --to-file backup.db"),
        false,
        "No such file",
    );
    create(&serve(&store).admin, "kept");
    says(
        run("kube-delegate backup --store $STORE --to-file ./store.db"),
        false,
        "the store itself",
    );
    run("kube-delegate backup --store $STORE --to-file - > backup.db").ok();
    for bad in [
        "true",
        "echo text",
        "head -c 20000 backup.db",
        "head -c -1 backup.db",
    ] {
        says(
            run(&format!(
                "{bad} | kube-delegate restore --store $STORE --from-file -"
            )),
            false,
            "cannot restore",
        );
    }
    assert_eq!(exported(&store)[0]["metadata"]["name"], "kept");
    run("cat backup.db | kube-delegate restore --store sqlite:other.db --from-file -").ok();
    assert_eq!(
        exported(&format!("sqlite:{}", folder.join("other.db").display())),
        exported(&store)
    );
}

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn postgres_is_restored_under_a_running_replica() {
    for [back_up, restore] in [
        ["Back up", "Restore"],
        ["Back up a database", "Restore a database"],
    ] {
        let (folder, url) = (scratch(), Postgres::shared().new_database());
        let server = serve(&url);
        create(&server.admin, "kept");
        follow(&folder, &url, back_up).ok();
        let undone = create(&server.admin, "too-late");
        let restored = follow(&folder, &url, restore);
        assert!(restored.success, "{restored:?}");
        eventually("the replica serves the backup", || {
            server.admin.code(&format!("{NOTES}/too-late")) == 404
        });
        assert_eq!(Vec::from_iter(stored(&server.admin).into_keys()), ["kept"]);
        assert_new_history(&server.admin, undone);
        if restore == "Restore" {
            let schema = restored
                .stderr
                .split_once("the schema ")
                .unwrap()
                .1
                .split_once(';')
                .unwrap()
                .0;
            assert!(
                stored(&serve(&format!("{url}?options=-csearch_path%3D{schema}")).admin)
                    .contains_key("too-late")
            );
            says(
                shell(
                    &folder,
                    &url,
                    "head -c 20000 backup.db | kube-delegate restore --store $STORE --from-file -",
                ),
                false,
                "cannot restore",
            );
            assert_eq!(stored(&server.admin).len(), 4);
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn scheduled_backups_keep_the_newest_and_show_in_the_metrics() {
    for store in [import::sqlite(), Postgres::shared().new_database()] {
        let (folder, mut server) = (scratch(), serve(&store));
        let last_backup = |server: &Server| {
            support::eventually_some("it is measured", || {
                server
                    .admin
                    .metric("kube_delegate_database_last_backup_timestamp_seconds{database=\"1\"}")
            })
        };
        assert_eq!(last_backup(&server), 0.0);
        create(&server.admin, "a");
        for name in (1..=8)
            .map(|day| format!("backup-2020010{day}T000000.000Z.db"))
            .chain(["backup-mine.db".into()])
        {
            folder.write(&name, "");
        }
        follow(&folder, &store, "On a schedule").ok();
        let left = shell(&folder, &store, "ls -A").ok();
        assert!(
            left.lines().count() == 8
                && left.starts_with("backup-20200103")
                && left.contains("mine"),
            "{left}"
        );
        server.restart();
        assert!(last_backup(&server) > 1.7e9);

        let in_its_place = import::sqlite();
        let _server = serve(&in_its_place);
        (0..8).for_each(|_| _ = follow(&folder, &in_its_place, "On a schedule").ok());
        assert_eq!(shell(&folder, &store, "ls -A | grep -v empty").ok(), left);
        assert_eq!(shell(&folder, &store, "ls -A | grep -c empty").ok(), "7\n");
    }
}

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn a_role_with_only_a_schema_restores_and_goes_on_after_an_administrator_has() {
    let (postgres, folder, role) = (Postgres::shared(), scratch(), support::unique("owner"));
    let (admin, source) = (postgres.new_database(), import::sqlite());
    postgres.sql(
        &admin,
        &format!(r#"CREATE ROLE "{role}" LOGIN; GRANT USAGE, CREATE ON SCHEMA public TO "{role}""#),
    );
    let own = admin.replace("postgres@", &format!("{role}@"));
    create(&serve(&source).admin, "a");
    follow(&folder, &source, "Back up").ok();
    drop(serve(&own));

    follow(&folder, &own, "Restore").ok();
    says(
        follow(&folder, &own, "Restore"),
        false,
        "grant CREATE on the database",
    );
    follow(&folder, &admin, "Restore").ok();
    let server = serve(&own);
    create(&server.admin, "b");
    assert_eq!(
        Vec::from_iter(stored(&server.admin).into_keys()),
        ["a", "b"]
    );
}

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn a_file_in_an_older_format_is_backed_up_and_restored_into_either_store() {
    for bytes in [
        &include_bytes!("fixtures/format-1.db")[..],
        include_bytes!("fixtures/format-2.db"),
    ] {
        let folder = scratch();
        let old = format!("sqlite:{}", folder.write("old.db", bytes).display());
        follow(&folder, &old, "On a schedule").ok();
        follow(&folder, &old, "Back up").ok();
        let expected = stored(&serve(&old).admin);
        assert!(!expected.is_empty());
        for store in [import::sqlite(), Postgres::shared().new_database()] {
            follow(&folder, &store, "Restore").ok();
            assert_eq!(stored(&serve(&store).admin), expected);
        }
    }
}
