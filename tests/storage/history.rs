//! Revisions and deleted objects, in both databases.

use std::fs;

use super::{
    sqlite::{noise, serve_on_a_small_disk, store_at},
    support::{Output, Postgres},
    *,
};

pub(crate) const KEEP: [&str; 2] = ["--keep-revisions=*=7d", "--keep-deleted=*=7d"];
pub(crate) const DELETED: &str = "/apis/storage.example.com/v1/namespaces/default/deletednotes";

pub(crate) fn keeping(store: &str) -> Server {
    serve_with(&binary(), store, &KEEP)
}

fn items(list: Value) -> Vec<Value> {
    list["items"].as_array().unwrap().clone()
}

/// Each revision's verb, user and object, read three at a time.
pub(crate) fn history(client: &Client, name: &str) -> Vec<Value> {
    let (mut revisions, mut token) = (Vec::new(), String::new());
    loop {
        let reply = client.get(&format!("{NOTES}/{name}/history?limit=3&continue={token}"));
        if reply.code == 404 {
            return revisions;
        }
        let page = reply.ok();
        token = page["metadata"]["continue"]
            .as_str()
            .unwrap_or_default()
            .into();
        revisions.extend(
            items(page)
                .iter()
                .map(|it| json!([it["verb"], it["user"], it["object"]])),
        );
        if token.is_empty() {
            return revisions;
        }
    }
}

/// What the server should have kept.
#[derive(Default)]
struct Model {
    revisions: BTreeMap<String, Vec<Value>>,
    deleted: Vec<Value>,
}

impl Model {
    fn write(&mut self, server: &Server, random: &mut fastrand::Rng) {
        let (name, user) = (
            format!("n{}", random.u8(..4)),
            ["alice", "bob"][random.usize(..2)],
        );
        let client = server.admin.with_header("impersonate-user", user);
        let (path, revisions) = (
            format!("{NOTES}/{name}"),
            self.revisions.entry(name.clone()).or_default(),
        );
        let spec = match random.u8(..6) {
            0 => noise(random),
            1 => json!({"text": null, "n": random.u64(..1 << 50)}),
            _ => json!({"n": random.u64(..1 << 50)}),
        };
        let revision = match revisions.first().filter(|last| last[0] != "delete") {
            None => json!(["create", user, client.post(NOTES, &note(&name, spec)).ok()]),
            Some(last) if random.u8(..5) == 0 => {
                let mut last = last[2].clone();
                let mut events = watch(&client, version(&client.get(NOTES).ok()));
                client.delete(&path).ok();
                last["metadata"]["resourceVersion"] =
                    events.event()["object"]["metadata"]["resourceVersion"].take();
                self.deleted
                    .push(json!([last["metadata"]["uid"], user, last["spec"]]));
                json!(["delete", user, last])
            }
            Some(_) => json!([
                "patch",
                user,
                client.patch(&path, &json!({"spec": spec})).ok()
            ]),
        };
        revisions.insert(0, revision);
    }

    #[track_caller]
    fn assert_is_served_by(&self, server: &Server) {
        for (name, revisions) in &self.revisions {
            assert!(
                history(&server.admin, name) == *revisions,
                "the history of {name}"
            );
        }
        let mut copies = items(server.admin.get(DELETED).ok());
        copies.sort_by_key(version);
        let summary = |it: &Value| {
            let user = &it["metadata"]["annotations"]["delegate.example.com/deleted-by"];
            json!([it["metadata"]["uid"], user, it["spec"]])
        };
        assert!(Vec::from_iter(copies.iter().map(summary)) == self.deleted);
    }
}

/// Between rounds the servers are killed, and one is started without the flags.
fn keeps_what_the_model_does(store: &str, replicas: usize) {
    let (mut model, mut random) = (Model::default(), fastrand::Rng::with_seed(27));
    for cache in ["--storage-cache-size=0", "--storage-cache-size=64Mi"] {
        let flags = [KEEP[0], KEEP[1], cache];
        let servers = Vec::from_iter((0..replicas).map(|_| serve_with(&binary(), store, &flags)));
        for _ in 0..50 {
            model.write(&servers[random.usize(..replicas)], &mut random);
        }
        servers
            .iter()
            .for_each(|server| model.assert_is_served_by(server));
        drop(servers);
        let forgetful = serve(store);
        assert_eq!(forgetful.admin.code(DELETED), 404);
        // Longer than the time between two passes of the retention.
        thread::sleep(std::time::Duration::from_secs(3));
    }
    assert!(model.deleted.len() > 5);
    model.assert_is_served_by(&keeping(store));
}

#[test]
fn sqlite_keeps_what_the_model_does() {
    keeps_what_the_model_does(&store_at(&scratch().join("store.db")), 1);
}

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn two_replicas_keep_what_the_model_does() {
    keeps_what_the_model_does(&Postgres::shared().new_database(), 2);
}

#[test]
fn writes_that_were_not_kept_leave_a_gap_and_break_nothing() {
    let store = store_at(&scratch().join("store.db"));
    let set = |server: Server, values: [u8; 2]| {
        for n in values {
            server
                .admin
                .patch(&format!("{NOTES}/a"), &json!({"spec": {"n": n}}))
                .ok();
        }
    };
    create(&keeping(&store).admin, "a");
    set(keeping(&store), [1, 2]);
    set(serve(&store), [3, 4]);
    set(keeping(&store), [5, 6]);
    let seen = history(&keeping(&store).admin, "a");
    assert_eq!(
        Value::from_iter(seen.iter().map(|it| json!([it[1], it[2]["spec"]["n"]]))),
        json!([
            ["developer", 6],
            ["developer", 5],
            ["", 4],
            ["developer", 2],
            ["developer", 1],
            ["developer", null]
        ])
    );
}

#[test]
fn nothing_that_was_acknowledged_is_missed_in_a_kill() {
    let mut server = keeping(&store_at(&scratch().join("store.db")));
    let acknowledged = write_until(&server.admin.clone(), || server.process.kill());
    server.restart();
    server.admin.delete(NOTES).ok();
    server.restart();
    for name in acknowledged.keys() {
        let verbs = Vec::from_iter(history(&server.admin, name).iter().map(|it| it[0].clone()));
        assert_eq!(verbs, ["delete", "create"]);
    }
    assert!(items(server.admin.get(DELETED).ok()).len() >= acknowledged.len());
}

/// `is_stored` looks for some text wherever the database keeps bytes.
fn erasing_leaves_no_copy(store: &str, is_stored: impl Fn(&str) -> bool) {
    let (server, mut random) = (keeping(store), fastrand::Rng::with_seed(28));
    let admin = &server.admin;
    let start = create(admin, "other");
    admin
        .patch(&format!("{NOTES}/other"), &json!({"spec": {"n": 1}}))
        .ok();
    for (name, mut spec, stays) in [
        ("small", json!({}), true),
        ("large", noise(&mut random), true),
        ("gone", json!({}), false),
    ] {
        // Labels are in a large object's excerpt, which is not compressed.
        let (path, secret) = (format!("{NOTES}/{name}"), format!("hunter2-{name}"));
        spec["n"] = json!(0);
        let mut pasted = note(name, spec);
        pasted["metadata"]["labels"] = json!({"password": secret});
        admin.post(NOTES, &pasted).ok();
        assert!(is_stored(&secret), "{name}");
        match stays {
            true => admin
                .patch(&path, &json!({"metadata": {"labels": null}}))
                .ok(),
            false => admin.delete(&path).ok(),
        };
        admin.delete(&format!("{path}/history?dryRun=All")).ok();
        assert!(json!(history(admin, name)).to_string().contains(&secret));

        admin.delete(&format!("{path}/history")).ok();
        let left = Vec::from_iter(history(admin, name).iter().map(|it| it[0].clone()));
        assert_eq!(left, Vec::from_iter(stays.then_some("patch")));
        assert!(!is_stored(&secret), "{name}");
        assert_eq!(admin.code(&path), if stays { 200 } else { 404 });
    }
    assert_eq!(admin.get(DELETED).ok()["items"], json!([]));
    assert_eq!(watch(admin, start).event()["object"]["code"], 410);
    assert_eq!(history(admin, "other").len(), 2);
    assert_eq!(admin.delete(&format!("{NOTES}/gone/history")).code, 404);
}

#[test]
fn erasing_leaves_no_copy_in_sqlites_files() {
    let folder = scratch();
    erasing_leaves_no_copy(&store_at(&folder.join("store.db")), |text| {
        is_in_files(folder.path(), text)
    });
}

pub(crate) fn is_in_files(folder: &Path, text: &str) -> bool {
    let mut files = fs::read_dir(folder)
        .unwrap()
        .map(|it| fs::read(it.unwrap().path()).unwrap());
    files.any(|bytes| memchr::memmem::find(&bytes, text.as_bytes()).is_some())
}

/// Whether a dump of the database has some text, in a column of text or of bytes.
pub(crate) fn is_in_dump(url: &str, text: &str) -> bool {
    let dump = Output::of(Postgres::shared().command("pg_dump").arg(url)).ok();
    dump.contains(text)
        || dump.contains(&String::from_iter(
            text.bytes().map(|it| format!("{it:02x}")),
        ))
}

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn erasing_leaves_no_copy_in_postgres() {
    let url = Postgres::shared().new_database();
    erasing_leaves_no_copy(&url, |text| is_in_dump(&url, text));
}

fn what_is_kept_goes_when_its_time_is_up(store: &str) {
    let server = keeping(store);
    create(&server.admin, "gone");
    server.admin.delete(&format!("{NOTES}/gone")).ok();
    create(&server.admin, "stays");
    server
        .admin
        .patch(&format!("{NOTES}/stays"), &json!({"spec": {"n": 1}}))
        .ok();
    drop(server);
    let server = serve_with(&binary(), store, &["--keep-revisions=*=1s", KEEP[1]]);
    eventually("the revisions go", || {
        history(&server.admin, "gone").is_empty() && history(&server.admin, "stays").len() == 1
    });
    assert_eq!(items(server.admin.get(DELETED).ok()).len(), 1);
    drop(server);
    let server = serve_with(&binary(), store, &["--keep-deleted=*=1s"]);
    eventually("the copy goes", || {
        items(server.admin.get(DELETED).ok()).is_empty()
    });
    assert_eq!(Vec::from_iter(stored(&server.admin).into_keys()), ["stays"]);
}

#[test]
fn what_sqlite_keeps_goes_when_its_time_is_up() {
    what_is_kept_goes_when_its_time_is_up(&store_at(&scratch().join("store.db")));
}

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn what_postgres_keeps_goes_when_its_time_is_up() {
    what_is_kept_goes_when_its_time_is_up(&Postgres::shared().new_database());
}

#[test]
#[ignore = "needs Linux user namespaces; use tests/run"]
fn a_full_disk_costs_the_oldest_that_is_kept_and_no_write() {
    let ((server, _), mut random) = (serve_on_a_small_disk(&KEEP), fastrand::Rng::with_seed(29));
    let (admin, path) = (&server.admin, format!("{NOTES}/a"));
    create(admin, "a");
    for round in 0..60 {
        admin
            .patch(&path, &json!({"spec": noise(&mut random)}))
            .ok();
        // Room is made before a write, so what that write keeps is there afterwards.
        assert!(history(admin, "a").len() >= 2);
        admin
            .post(NOTES, &note(&format!("run-{round}"), noise(&mut random)))
            .ok();
        admin.delete(&format!("{NOTES}/run-{round}")).ok();
    }
    assert!(history(admin, "a").len() < 60);
    let copies = admin.get(DELETED).text();
    assert!(copies.contains("run-59-") && !copies.contains("run-0-"));
    for kind in ["revisions", "deleted"] {
        assert!(
            admin.metric(&format!(
                "kube_delegate_kept_evictions_total{{kind=\"{kind}\"}}"
            )) > Some(0.0),
            "{kind}"
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn a_backup_carries_it_and_the_tokens_from_either_database_to_either() {
    let folder = scratch();
    let [first, second, last] =
        ["first", "second", "last"].map(|name| store_at(&folder.join(name)));
    let stores = [
        first,
        second,
        Postgres::shared().new_database(),
        Postgres::shared().new_database(),
        last,
    ];
    let (mut model, mut random) = (Model::default(), fastrand::Rng::with_seed(30));
    let start = |store| {
        serve_with(
            &binary(),
            store,
            &[KEEP[0], KEEP[1], "--storage-cache-size=0"],
        )
    };
    let mut server = start(&stores[0]);
    let token = json!({"apiVersion": "delegate.example.com/v1", "kind": "Token", "metadata": {"name": "a"}, "spec": {}});
    let token = server
        .admin
        .post("/apis/delegate.example.com/v1/tokens", &token)
        .ok()["status"]["value"]
        .take();
    for pair in stores.windows(2) {
        (0..15).for_each(|_| model.write(&server, &mut random));
        let before = stored(&server.admin);
        for (command, store, flag) in [
            ("backup", &pair[0], "--to-file"),
            ("restore", &pair[1], "--from-file"),
        ] {
            Output::of(
                Command::new(binary())
                    .args([command, "--store", store, flag])
                    .arg(folder.join("backup")),
            )
            .ok();
        }
        server = start(&pair[1]);
        model.assert_is_served_by(&server);
        assert_eq!(
            stored(&server.anonymous.with_token(token.as_str().unwrap())),
            before
        );
    }
}

/// `a` was created and patched, and `gone` was created and deleted, with everything kept and encrypted.
pub(crate) fn assert_holds_format_3(store: &str) {
    let keys = scratch().write("keys.json", support::encryption_config(&["fixture"]));
    let flags = [
        "--keep-revisions=*=100y",
        "--keep-deleted=*=100y",
        "--encryption-provider-config",
        keys.to_str().unwrap(),
    ];
    let server = serve_with(&binary(), store, &flags);
    let text = Vec::from_iter((0..6_000).map(|n| (n % 400).to_string())).join(",");
    let specs = Vec::from_iter(
        history(&server.admin, "a")
            .iter()
            .map(|it| it[2]["spec"].clone()),
    );
    assert_eq!(
        specs,
        [json!({"count": 1, "text": text}), json!({"text": text})]
    );
    assert_eq!(Vec::from_iter(stored(&server.admin).into_keys()), ["a"]);
    assert_eq!(
        server.admin.get(DELETED).ok()["items"][0]["spec"],
        json!({"text": "last"})
    );
}

#[test]
fn a_file_in_format_3_opens_whole() {
    assert_holds_format_3(&store_at(
        &scratch().write("store.db", include_bytes!("fixtures/format-3.db")),
    ));
}
