use std::fs;

use super::{support::Output, *};

pub(crate) fn store_at(path: &Path) -> String {
    format!("sqlite:{}", path.display())
}

#[test]
fn acknowledged_writes_and_history_survive_kill_9() {
    survives_kill_9(&store_at(&scratch().join("store.db")));
}

#[test]
fn a_second_process_is_refused() {
    let store = store_at(&scratch().join("store.db"));
    let mut first = serve(&store);
    for name in ["in-a-new-file", "in-an-old-file"] {
        let message = refusal(&store, &[]);
        assert!(
            message.contains("another process is using it") && message.contains("store.db"),
            "{message}"
        );
        create(&first.admin, name);
        first.restart();
    }
}

#[test]
fn a_damaged_file_stops_the_start() {
    let path = scratch().write("store.db", &FORMAT_1[..FORMAT_1.len() / 2]);
    assert!(refusal(&store_at(&path), &[]).contains("restore it from a backup"));
    assert!(fs::read(path).unwrap() == FORMAT_1[..FORMAT_1.len() / 2]);
}

/// As format 1 wrote it: `kept` and `gone` were created, `kept` updated and `gone` deleted.
const FORMAT_1: &[u8] = include_bytes!("fixtures/format-1.db");

#[test]
fn a_file_in_format_1_is_read_with_its_history() {
    let server = serve(&store_at(&scratch().write("store.db", FORMAT_1)));
    assert_eq!(stored(&server.admin), [("kept".into(), 4)].into());
    assert_eq!(
        server.admin.get(&format!("{NOTES}/kept")).ok()["spec"],
        json!({"text": "second"})
    );
    let types: Vec<_> = watch(&server.admin, 1)
        .take(4)
        .map(|event| event["type"].clone())
        .collect();
    assert_eq!(types, ["ADDED", "ADDED", "MODIFIED", "DELETED"]);
    assert!(create(&server.admin, "new") > 5);
}

#[test]
fn an_export_leaves_a_file_in_format_1() {
    let path = scratch().write("store.db", FORMAT_1);
    assert_exports_format_1(&store_at(&path));
    assert!(fs::read(path).unwrap() == FORMAT_1);
}

pub(crate) fn assert_exports_format_1(store: &str) {
    let notes = import::exported(store);
    assert_eq!(notes.as_array().unwrap().len(), 1);
    assert_eq!(
        (&notes[0]["metadata"]["name"], &notes[0]["spec"]),
        (&json!("kept"), &json!({"text": "second"}))
    );
}

#[test]
fn a_migration_that_is_killed_midway_changes_nothing() {
    const COPIES: u64 = 20_000;
    let path = scratch().write("store.db", FORMAT_1);
    let mut file = rusqlite::Connection::open(&path).unwrap();
    let rows = file.transaction().unwrap();
    for revision in 6..6 + COPIES {
        let key = format!("default/copy-{revision}");
        let mut object = note(&key["default/".len()..], json!({"text": "x".repeat(1_000)}));
        object["metadata"]["namespace"] = json!("default");
        object["metadata"]["resourceVersion"] = json!(revision.to_string());
        let json = object.to_string().into_bytes();
        let resource = "notes.storage.example.com";
        let mut checksum = flate2::Crc::new();
        checksum.update(
            &[
                &revision.to_be_bytes()[..],
                &[0; 8],
                resource.as_bytes(),
                key.as_bytes(),
                &json,
            ]
            .concat(),
        );
        let row = (revision as i64, resource, &key, checksum.sum(), &json);
        rows.execute("INSERT INTO changes VALUES (?, ?, ?, NULL, ?, ?)", row)
            .unwrap();
    }
    rows.commit().unwrap();
    drop(file);

    let mut command = Command::new(binary());
    command.args([
        "dev",
        &format!("--secure-port={}", free_port()),
        &format!("--store={}", store_at(&path)),
        "--dir",
    ]);
    let mut process = Process::spawn(command.arg(scratch().path()));
    // The migration is larger than SQLite's cache, so it spills into the log well before it commits.
    while fs::metadata(path.with_extension("db-wal")).map_or(true, |log| log.len() == 0) {
        assert!(process.exited().is_none(), "{}", process.log());
        thread::sleep(std::time::Duration::from_millis(1));
    }
    process.kill();
    let file = rusqlite::Connection::open(&path).unwrap();
    assert_eq!(
        file.query_row("PRAGMA user_version", [], |row| row.get::<_, i64>(0))
            .unwrap(),
        1
    );
    drop(file);

    let server = serve(&store_at(&path));
    assert_eq!(
        server.admin.get(&format!("{NOTES}?limit=1")).ok()["metadata"]["remainingItemCount"],
        COPIES
    );
}

/// As the format 1 fixtures, and then `large` was created, which is compressed, and updated, which is a difference.
pub(crate) fn assert_holds_format_2(server: &Server) {
    assert_eq!(
        stored(&server.admin),
        [("kept".into(), 4), ("large".into(), 7)].into()
    );
    let gold = server
        .admin
        .get(&format!("{NOTES}?labelSelector=tier%3Dgold"))
        .ok();
    assert_eq!(gold["items"][0]["spec"], json!({"text": "second"}));
    let text = Vec::from_iter((0..6_000).map(|n| (n % 400).to_string())).join(",");
    assert_eq!(
        server.admin.get(&format!("{NOTES}/large")).ok()["spec"],
        json!({"count": 1, "text": text})
    );
    // A copy is a restore.
    assert_eq!(watch(&server.admin, 7).event()["object"]["code"], 410);
}

#[test]
fn a_file_in_format_2_is_exported_and_backed_up_as_it_is_and_then_migrated() {
    const FORMAT_2: &[u8] = include_bytes!("fixtures/format-2.db");
    let path = scratch().write("store.db", FORMAT_2);
    assert_eq!(
        import::exported(&store_at(&path)).as_array().unwrap().len(),
        2
    );
    back_up(&path).ok();
    assert!(fs::read(&path).unwrap() == FORMAT_2);
    assert_holds_format_2(&growth::serve_with_cache(&store_at(&path), "0"));
}

fn back_up(path: &Path) -> Output {
    let mut command = Command::new(binary());
    command.args(["backup", "--store", &store_at(path), "--to-file"]);
    Output::of(command.arg(path.with_file_name("backup.db")))
}

/// The store has the notes `a` and `c`, and `bad`, which cannot be read. It follows docs/guides/damage.md.
pub(crate) fn assert_bad_can_be_deleted(server: &Server) {
    let (admin, bad) = (&server.admin, format!("{NOTES}/bad"));
    for refusal in [
        admin.get(&bad),
        admin.get(NOTES),
        admin.delete(&bad),
        admin.delete(NOTES),
    ] {
        assert_eq!(refusal.json()["reason"], "StorageReadError");
    }
    delete_by_force(admin, &bad);
    assert_eq!(admin.code(&bad), 404);
    create(admin, "bad");
    assert!(stored(admin).contains_key("bad"));
}

pub(crate) fn delete_by_force(admin: &Client, path: &str) {
    let guide = include_str!("../../docs/guides/damage.md");
    let command = guide
        .lines()
        .find(|line| line.starts_with("kubectl delete --raw"))
        .unwrap();
    let query = command.trim_end_matches('\'').split_once('?').unwrap().1;
    admin.delete(&format!("{path}?{query}")).ok();
}

/// Makes the Note `a`, changes it, and makes `b`. Gives the revision of the change.
pub(crate) fn change_a_note(admin: &Client) -> u64 {
    create(admin, "a");
    let labelled = json!({"metadata": {"labels": {"is": "changed"}}});
    admin.patch(&format!("{NOTES}/a"), &labelled).ok();
    create(admin, "b") - 1
}

/// For a database from which that change has vanished.
pub(crate) fn assert_the_change_can_be_given_up(admin: &Client) {
    let a = format!("{NOTES}/a");
    for refusal in [admin.get(&a), admin.get(NOTES), admin.delete(&a)] {
        assert_eq!(refusal.json()["reason"], "StorageReadError");
        assert!(refusal.text().contains("may be out of date"));
    }
    delete_by_force(admin, &format!("{NOTES}/unused"));
    assert_eq!(admin.get(&a).ok()["metadata"]["labels"], json!(null));
    assert_eq!(stored(admin).len(), 2);
}

#[test]
fn a_change_that_is_gone_is_not_backed_up_and_can_be_given_up() {
    let path = scratch().join("store.db");
    let mut server = serve(&store_at(&path));
    let change = change_a_note(&server.admin) as i64;
    let file = rusqlite::Connection::open(&path).unwrap();
    server.process.kill();
    file.execute("DELETE FROM changes WHERE revision = ?", [change])
        .unwrap();
    assert!(back_up(&path).err().contains("may be out of date"));
    server.restart();
    assert_the_change_can_be_given_up(&server.admin);
    back_up(&path).ok();
}

#[test]
fn a_row_that_is_damaged_or_gone_is_not_backed_up_and_can_be_deleted() {
    for damage in ["UPDATE changes SET checksum = 0", "DELETE FROM changes"] {
        let path = scratch().join("store.db");
        let mut server = serve(&store_at(&path));
        for name in ["a", "bad", "c"] {
            create(&server.admin, name);
        }
        let file = rusqlite::Connection::open(&path).unwrap();
        server.process.kill();
        file.execute(&format!("{damage} WHERE key = 'default/bad'"), [])
            .unwrap();
        assert!(back_up(&path).err().contains("notes.storage.example.com"));
        assert!(!path.with_file_name("backup.db").exists());
        server.restart();
        assert_bad_can_be_deleted(&server);
        back_up(&path).ok();
    }
}

#[test]
fn a_deleted_object_that_is_damaged_or_gone_can_be_given_up() {
    for damage in ["UPDATE changes SET checksum = 0", "DELETE FROM changes"] {
        let path = scratch().join("store.db");
        let mut server = crate::history::keeping(&store_at(&path));
        for name in ["bad", "good"] {
            create(&server.admin, name);
            server.admin.delete(&format!("{NOTES}/{name}")).ok();
        }
        let deleted = || server.admin.get(crate::history::DELETED);
        let copy = deleted().ok()["items"][0]["metadata"]["name"].take();
        let copy = copy.as_str().unwrap();
        server.process.kill();
        let file = rusqlite::Connection::open(&path).unwrap();
        file.execute(&format!("{damage} WHERE key = 'default/{copy}'"), [])
            .unwrap();
        assert!(back_up(&path).err().contains("example.com/deleted"));

        server.restart();
        let deleted = || server.admin.get(crate::history::DELETED);
        assert_eq!(deleted().json()["reason"], "StorageReadError");
        delete_by_force(&server.admin, &format!("{NOTES}/{copy}/history"));
        assert_eq!(deleted().ok()["items"].as_array().unwrap().len(), 1);
        back_up(&path).ok();
    }
}

#[test]
fn no_client_resumes_across_a_file_that_was_copied_back() {
    for with_its_lock in [false, true] {
        let folder = scratch();
        let mut server = serve(&store_at(&folder.join("store.db")));
        create(&server.admin, "kept");
        server.process.signal("TERM");
        server.process.wait();
        let names = if with_its_lock {
            &["store.db", "store.db-lock"][..]
        } else {
            &["store.db"]
        };
        for name in names {
            fs::copy(folder.join(name), folder.join(&format!("copy-of-{name}"))).unwrap();
        }
        server.restart();
        let ghost = create(&server.admin, "ghost");
        server.process.signal("TERM");
        server.process.wait();

        for name in names {
            fs::rename(folder.join(&format!("copy-of-{name}")), folder.join(name)).unwrap();
        }
        server.restart();
        assert!(create(&server.admin, "new") > ghost);
        assert_eq!(
            Vec::from_iter(stored(&server.admin).into_keys()),
            ["kept", "new"]
        );
        assert_eq!(watch(&server.admin, ghost).event()["object"]["code"], 410);
    }
}

/// The server, and the path at which this process sees its disk.
pub(crate) fn serve_on_a_small_disk(flags: &[&str]) -> (Server, String) {
    let (program, disk) = support::on_a_small_disk();
    let server = serve_with(&program, &format!("sqlite:{disk}/store.db"), flags);
    let disk = format!("/proc/{}/root{disk}", server.process.id());
    (server, disk)
}

pub(crate) fn noise(random: &mut fastrand::Rng) -> Value {
    json!({"text": String::from_iter((0..30_000).map(|_| random.alphanumeric()))})
}

#[test]
#[ignore = "needs Linux user namespaces; use tests/run"]
fn rewrites_never_fill_a_disk_and_deletes_empty_one_that_is_full() {
    let ((server, _), mut random) = (serve_on_a_small_disk(&[]), fastrand::Rng::with_seed(25));
    let mut held = note("held", noise(&mut random));
    held["metadata"]["finalizers"] = json!(["example.com/hold"]);
    server.admin.post(NOTES, &held).ok();
    let held = format!("{NOTES}/held");
    for _ in 0..150 {
        server
            .admin
            .patch(&held, &json!({"spec": noise(&mut random)}))
            .ok();
    }
    for _ in 0..3 {
        let mut create = || {
            server
                .admin
                .post(NOTES, &note(&support::unique("note"), noise(&mut random)))
        };
        let codes = Vec::from_iter((0..60).map(|_| create().code));
        assert_eq!([codes[0], codes[59]], [201, 507]);
        server.admin.delete(NOTES).ok();
        server
            .admin
            .patch(&held, &json!({"metadata": {"finalizers": null}}));
        assert_eq!(stored(&server.admin).len(), 0);
    }
}

#[test]
#[ignore = "needs Linux user namespaces; use tests/run"]
fn a_full_disk_is_a_clear_error_and_loses_nothing() {
    let ((server, disk), folder) = (serve_on_a_small_disk(&[]), scratch());
    let mut random = fastrand::Rng::with_seed(26);
    let mut events = watch(&server.admin, version(&server.admin.get(NOTES).ok()));

    let mut acknowledged = BTreeMap::new();
    let refused = loop {
        let name = support::unique("note");
        let reply = server.admin.post(NOTES, &note(&name, noise(&mut random)));
        if reply.code != 201 {
            break reply;
        }
        acknowledged.insert(name, version(&reply.json()));
    };
    assert_eq!(
        (refused.code, &refused.json()["reason"]),
        (507, &json!("InsufficientStorage"))
    );
    assert!(!acknowledged.is_empty());
    assert_eq!(stored(&server.admin), acknowledged);

    fs::remove_file(format!("{disk}/ballast")).unwrap();
    assert_nothing_lost(&server.admin, &acknowledged, &mut events);
    for file in ["store.db", "store.db-wal"] {
        fs::copy(format!("{disk}/{file}"), folder.join(file)).unwrap();
    }
    assert_eq!(
        stored(&serve(&store_at(&folder.join("store.db"))).admin),
        stored(&server.admin)
    );
}

#[test]
fn a_selective_watch_ends_with_a_bookmark_past_the_changes_that_it_skipped() {
    let server = serve(&store_at(&scratch().join("store.db")));
    let (start, latest) = (
        create(&server.admin, "quiet"),
        create(&server.admin, "busy"),
    );
    let query =
        "watch=true&allowWatchBookmarks=true&timeoutSeconds=1&fieldSelector=metadata.name%3Dquiet";
    let event = server
        .admin
        .watch(&format!("{NOTES}?{query}&resourceVersion={start}"))
        .event();
    assert_eq!(
        (&event["type"], version(&event["object"])),
        (&json!("BOOKMARK"), latest)
    );
}

#[test]
fn a_watch_from_before_a_restore_expires() {
    let server = serve(&store_at(&scratch().write("store.db", FORMAT_1)));
    let mut events = watch(&server.admin, 1_000);
    create(&server.admin, "unseen");
    let event = events.event();
    assert_eq!(
        (&event["type"], &event["object"]["code"]),
        (&json!("ERROR"), &json!(410))
    );
}
