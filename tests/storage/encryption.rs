//! `--encryption-provider-config`, on both databases.

use super::{
    history::{DELETED, KEEP, history, is_in_dump, is_in_files},
    import::says,
    sqlite::{noise, store_at},
    support::{Output, Postgres, Scratch, encryption_config},
    *,
};

const SECRET: &str = "hunter2";

/// One file of keys.
struct Keys(Scratch);

impl Keys {
    fn of(names: &[&str]) -> Self {
        let keys = Self(scratch());
        keys.set(names);
        keys
    }

    fn set(&self, names: &[&str]) {
        self.0.write("keys.json", encryption_config(names));
    }

    fn flag(&self) -> String {
        format!(
            "--encryption-provider-config={}",
            self.0.join("keys.json").display()
        )
    }

    /// With no cache, so that every read is of the database.
    fn serve(&self, store: &str) -> Server {
        serve_with(
            &binary(),
            store,
            &[&self.flag(), KEEP[0], KEEP[1], "--storage-cache-size=0"],
        )
    }
}

#[track_caller]
fn wait_for_key(server: &Server, state: &str, name: &str) {
    let series = format!("kube_delegate_encryption_key_{state}{{database=\"1\",key=\"{name}\"}}");
    eventually(&series, || server.admin.metric(&series).is_some());
}

/// Objects with an excerpt, a difference, revisions and a deleted copy, each with the secret in it.
fn fill(client: &Client, prefix: &str) {
    let mut random = fastrand::Rng::with_seed(28);
    for (name, spec) in [
        ("small", json!({})),
        ("large", noise(&mut random)),
        ("gone", json!({})),
    ] {
        let (mut object, path) = (
            note(&format!("{prefix}{name}"), spec),
            format!("{NOTES}/{prefix}{name}"),
        );
        object["metadata"]["labels"] = json!({"password": SECRET});
        client.post(NOTES, &object).ok();
        client.patch(&path, &json!({"spec": {"n": 1}})).ok();
    }
    client.delete(&format!("{NOTES}/{prefix}gone")).ok();
}

/// All that [`fill`] has made, through each way of reading it.
fn everything(client: &Client) -> Value {
    let metadata = client.with_header(
        "accept",
        "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1",
    );
    let lists = [
        client.get(NOTES),
        client.get(DELETED),
        metadata.get(&format!("{NOTES}?labelSelector=password")),
    ];
    let histories = ["small", "large", "gone"].map(|name| history(client, name));
    json!([lists.map(|list| list.ok()["items"].take()), histories])
}

fn a_key_is_added_rotated_lost_and_removed(store: &str, is_stored: impl Fn(&str) -> bool) {
    let keys = Keys::of(&["identity"]);
    let server = keys.serve(store);
    fill(&server.admin, "");
    // More than one step of the rewriting takes.
    (0..20).for_each(|n| {
        _ = server
            .admin
            .post(
                NOTES,
                &note(
                    &format!("bulk-{n}"),
                    noise(&mut fastrand::Rng::with_seed(n)),
                ),
            )
            .ok()
    });
    assert!(is_stored(SECRET));
    let mut events = watch(&server.admin, version(&server.admin.get(NOTES).ok()));
    let before = everything(&server.admin);

    keys.set(&["first", "spare"]);
    wait_for_key(&server, "unused", "spare");
    assert!(everything(&server.admin) == before && !is_stored(SECRET));
    fill(&server.admin, "new-");
    assert!(!is_stored(SECRET));
    assert_eq!(events.event()["object"]["metadata"]["name"], "new-small");
    let before = everything(&server.admin);

    keys.set(&["second", "first"]);
    wait_for_key(&server, "unused", "first");
    drop(server);
    assert!(refusal(store, &[]).contains("encrypted with the key \"second\""));

    keys.set(&["first"]);
    let server = keys.serve(store);
    wait_for_key(&server, "missing", "second");
    for path in [
        NOTES,
        DELETED,
        &format!("{NOTES}/small"),
        &format!("{NOTES}/gone/history"),
    ] {
        let reply = server.admin.get(path);
        assert!(
            reply.code == 500 && reply.text().contains("second"),
            "{path}: {}",
            reply.text()
        );
    }
    assert_eq!(
        [
            server.admin.post(NOTES, &note("small", json!({}))).code,
            server.admin.delete(&format!("{NOTES}/small")).code
        ],
        [500, 500]
    );

    keys.set(&["identity", "second"]);
    wait_for_key(&server, "unused", "second");
    assert!(everything(&server.admin) == before && is_stored(SECRET));
    drop(server);
    assert!(everything(&history::keeping(store).admin) == before);
}

#[test]
fn in_sqlite_a_key_is_added_rotated_lost_and_removed() {
    let folder = scratch();
    a_key_is_added_rotated_lost_and_removed(&store_at(&folder.join("store.db")), |text| {
        is_in_files(folder.path(), text)
    });
}

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn in_postgres_a_key_is_added_rotated_lost_and_removed() {
    let url = Postgres::shared().new_database();
    a_key_is_added_rotated_lost_and_removed(&url, |text| is_in_dump(&url, text));
}

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn a_replica_that_has_the_old_file_undoes_nothing() {
    let url = Postgres::shared().new_database();
    let files = [(); 2].map(|()| Keys::of(&["old", "new"]));
    let [ahead, behind] = files.each_ref().map(|keys| keys.serve(&url));
    fill(&behind.admin, "");
    wait_for_key(&behind, "unused", "new");
    files[0].set(&["new", "old"]);
    // Longer than a replica that is alone takes to call the key unused.
    std::thread::sleep(std::time::Duration::from_secs(14));
    assert!(!ahead.admin.get("/metrics").text().contains("key=\"old\""));
    fill(&behind.admin, "late-");
    let before = everything(&behind.admin);
    files[1].set(&["new", "old"]);
    wait_for_key(&behind, "unused", "old");
    assert!(everything(&Keys::of(&["new"]).serve(&url).admin) == before);
}

#[test]
fn a_bad_file_or_one_that_drops_a_key_too_soon_costs_nothing() {
    let (keys, store) = (Keys::of(&["old"]), import::sqlite());
    let mut server = keys.serve(&store);
    fill(&server.admin, "");
    let before = everything(&server.admin);
    for provider in ["aescbc", "secretbox", "kms"] {
        keys.0.write(
            "keys.json",
            encryption_config(&["old"]).replace("aesgcm", provider),
        );
        eventually("it is refused", || {
            server
                .log()
                .contains(&format!("the provider {provider} is not supported"))
        });
    }
    assert_eq!(
        server
            .admin
            .metric("kube_delegate_encryption_config_invalid{database=\"1\"}"),
        Some(1.0)
    );
    keys.set(&["new", "spare"]);
    wait_for_key(&server, "unused", "spare");
    server.restart();
    assert!(everything(&server.admin) == before);
}

#[test]
fn a_backup_needs_no_key_and_a_row_that_is_moved_is_damaged() {
    let (keys, folder, copies) = (Keys::of(&["first"]), scratch(), scratch());
    let store = store_at(&folder.join("store.db"));
    let server = keys.serve(&store);
    fill(&server.admin, "");
    create(&server.admin, "thief");
    let back_up = || {
        Output::of(
            Command::new(binary())
                .args(["backup", "--store", &store, "--to-dir"])
                .arg(copies.path()),
        )
    };
    back_up().ok();
    assert!(is_in_files(copies.path(), "default/small") && !is_in_files(copies.path(), SECRET));
    says(
        import::run("export", &store, &[]),
        false,
        "the key \"first\"",
    );
    assert!(
        import::run("export", &store, &[&keys.flag()])
            .ok()
            .contains(SECRET)
    );

    let file = rusqlite::Connection::open(folder.join("store.db")).unwrap();
    let swap =
        "UPDATE changes SET checksum = ~checksum WHERE revision IN (SELECT base FROM changes)";
    assert_eq!(file.execute(swap, []).unwrap(), 1);
    says(back_up(), false, "default/large");
    file.execute(swap, []).unwrap();
    back_up().ok();
    let steal = "UPDATE changes SET object = (SELECT object FROM changes WHERE key = 'default/small') WHERE key = 'default/thief'";
    file.execute(steal, []).unwrap();
    assert_eq!(
        server.admin.get(&format!("{NOTES}/thief")).json()["reason"],
        "StorageReadError"
    );
    says(back_up(), false, "damaged");
}
