//! Another program edits the tables while servers run. From that moment, no answer may be wrong.

use super::{
    sqlite::{assert_the_change_can_be_given_up, change_a_note, delete_by_force, store_at},
    support::{Postgres, Reply},
    *,
};

/// Servers of one new database, which keep nothing in their caches.
pub(super) struct Replicas {
    pub(super) store: String,
    pub(super) servers: Vec<Server>,
    /// Runs a statement with `@` before each table's name, and gives its first value.
    pub(super) sql: Box<dyn Fn(&str) -> String>,
    /// The table with `indexed_to`.
    progress: &'static str,
    revisions: &'static str,
}

pub(super) fn sqlite() -> Replicas {
    let path = scratch().join("store.db");
    let store = store_at(&path);
    let servers = vec![growth::serve_with_cache(&store, "0")];
    let sql = move |statement: &str| {
        let file = rusqlite::Connection::open(&path).unwrap();
        let mut statement = file.prepare(&statement.replace('@', "")).unwrap();
        let mut rows = statement.query([]).unwrap();
        let first = rows.next().unwrap().map(|row| row.get_unwrap::<_, i64>(0));
        first.map(|it| it.to_string()).unwrap_or_default()
    };
    Replicas {
        store,
        servers,
        sql: Box::new(sql),
        progress: "head",
        revisions: "revisions",
    }
}

fn postgres() -> Replicas {
    let url = Postgres::shared().new_database();
    let servers = Vec::from_iter((0..2).map(|_| growth::serve_with_cache(&url, "0")));
    let store = url.clone();
    let sql = move |statement: &str| {
        let statement = statement.replace('@', "public.kube_delegate_");
        Postgres::shared().sql(&url, &format!("SET search_path = ''; {statement}"))
    };
    Replicas {
        store,
        servers,
        sql: Box::new(sql),
        progress: "progress",
        revisions: "kept_revisions",
    }
}

impl Replicas {
    pub(super) fn admin(&self) -> &Client {
        &self.servers[0].admin
    }

    /// One server, with its usual cache, takes their place.
    pub(super) fn keep_history(&mut self) {
        self.servers.clear();
        self.servers.push(history::keeping(&self.store));
    }

    fn until_zero(&self, query: &str) {
        eventually(query, || (self.sql)(query) == "0");
    }

    pub(super) fn until_indexed(&self) {
        self.until_zero(&format!(
            "SELECT (SELECT max(revision) FROM @changes) - indexed_to + (SELECT 1 - count(complete_from) FROM @fields) FROM @{}",
            self.progress
        ));
    }

    fn until_compacted(&self) {
        let progress = self.progress;
        self.until_zero(&format!(
            "SELECT count(*) FROM @changes, @{progress} WHERE revision > swept"
        ));
    }

    /// Each server's first answer, other than 503.
    fn answers(&self, path: &str) -> Vec<Reply> {
        let first = |server: &Server| {
            let mut reply = None;
            eventually("an answer", || {
                reply.insert(server.admin.get(path)).code != 503
            });
            reply.unwrap()
        };
        self.servers.iter().map(first).collect()
    }

    pub(super) fn assert_all_give(&self, path: &str, code: u16) {
        for reply in self.answers(path) {
            assert_eq!(reply.code, code, "{}", reply.text());
        }
    }
}

fn no_answer_is_wrong(start: fn() -> Replicas) {
    for edit in ["DELETE FROM @changes", "UPDATE @changes SET key = 'other'"] {
        let it = start();
        let change = change_a_note(it.admin());
        it.until_indexed();
        (it.sql)(&format!("{edit} WHERE revision = {change}"));
        it.assert_all_give(&format!("{NOTES}/a"), 500);
        if edit.starts_with("DELETE") {
            assert_the_change_can_be_given_up(it.admin());
        }
    }

    // The count is whole without a row that has been replaced, but the history is not.
    let it = start();
    let first = create(it.admin(), "a");
    let labelled = json!({"metadata": {"labels": {"tier": "gold"}}});
    it.admin().patch(&format!("{NOTES}/a"), &labelled).ok();
    let then = format!("{NOTES}?resourceVersion={first}&resourceVersionMatch=Exact");
    it.assert_all_give(&then, 200);
    (it.sql)(&format!("DELETE FROM @changes WHERE revision = {first}"));
    it.assert_all_give(&then, 410);
    it.assert_all_give(NOTES, 200);

    for edit in [
        "DELETE FROM @entries",
        "UPDATE @entries SET term = term + 1",
        "INSERT INTO @entries SELECT term, key, 2 FROM @entries WHERE true ON CONFLICT (term, key) DO UPDATE SET until = 2",
    ] {
        create(it.admin(), &support::unique("note"));
        it.until_indexed();
        (it.sql)(edit);
        for _ in ["without the index", "with it"] {
            for reply in it.answers(&format!("{NOTES}?labelSelector=tier%3Dgold")) {
                assert_eq!(reply.ok()["items"][0]["metadata"]["name"], "a");
            }
            it.until_zero("SELECT count(*) - count(complete_from) FROM @fields");
        }
    }
}

fn a_row_with_another_key_does_not_leave_its_name_free(start: fn() -> Replicas) {
    let it = start();
    for name in ["a", "b"] {
        create(it.admin(), name);
    }
    // As for a resource that fits the cache, no entry tells of `a`.
    it.until_indexed();
    (it.sql)("UPDATE @changes SET key = 'other/a' WHERE key = 'default/a'");
    (it.sql)("DELETE FROM @entries");
    it.assert_all_give(&format!("{NOTES}/a"), 500);
    it.assert_all_give(NOTES, 500);

    (it.sql)("UPDATE @changes SET key = 'default/a' WHERE key = 'other/a'");
    eventually("the edit is undone", || it.admin().code(NOTES) == 200);
    assert_eq!(stored(it.admin()).len(), 2);
}

fn compaction_takes_no_sound_row_for_a_damaged_one(start: fn() -> Replicas) {
    const A: &str = "(SELECT revision FROM @changes WHERE key = 'default/a')";
    for edit in [
        "size = 0 WHERE key = 'default/a'".into(),
        format!("previous = {A} WHERE key = 'default/b'"),
        format!("base = {A} WHERE key = 'default/c' AND size > 0"),
        "key = 'default/a' WHERE size = 0".into(),
    ] {
        let it = start();
        let [a, ..] = ["a", "b", "c"].map(|name| create(it.admin(), name));
        it.admin().delete(&format!("{NOTES}/c")).ok();
        (it.sql)(&format!("UPDATE @changes SET {edit}"));
        it.until_compacted();
        let left = format!("SELECT count(*) FROM @changes WHERE revision = {a}");
        assert_eq!((it.sql)(&left), "1", "{edit}");
    }
}

fn the_outage_can_be_ended(start: fn() -> Replicas) {
    let it = start();
    for name in ["a", "b", "c", "d"] {
        create(it.admin(), name);
    }
    it.until_indexed();
    (it.sql)("DELETE FROM @changes WHERE key IN ('default/a', 'default/b')");
    it.assert_all_give(&format!("{NOTES}/a"), 500);
    delete_by_force(it.admin(), &format!("{NOTES}/unused"));
    it.assert_all_give(&format!("{NOTES}/a"), 404);
    assert_eq!(Vec::from_iter(stored(it.admin()).into_keys()), ["c", "d"]);

    // The first row of a deleted object goes too, although nothing that is left refers to it.
    let it = start();
    let change = change_a_note(it.admin());
    it.admin().delete(&format!("{NOTES}/a")).ok();
    (it.sql)(&format!("DELETE FROM @changes WHERE revision = {change}"));
    it.assert_all_give(&format!("{NOTES}/a"), 404);
    it.until_zero("SELECT count(*) FROM @changes WHERE key = 'default/a'");
    it.assert_all_give(NOTES, 200);
}

fn an_erasure_takes_the_rows_that_damage_has_kept_from_compaction(start: fn() -> Replicas) {
    const ROWS: &str =
        "SELECT count(*) FROM @changes WHERE key = 'default/a' AND resource NOT LIKE '%/deleted'";
    for is_deleted in [false, true] {
        let mut it = start();
        it.keep_history();
        let (a, other) = (format!("{NOTES}/a"), create(it.admin(), "other"));
        change_a_note(it.admin());
        if is_deleted {
            it.admin().delete(&a).ok();
        }
        (it.sql)(&format!(
            "UPDATE @changes SET previous = {other} WHERE previous IS NOT NULL"
        ));
        it.until_compacted();
        assert_ne!((it.sql)(ROWS), "1");

        it.assert_all_give(NOTES, 200);
        it.admin().delete(&format!("{a}/history")).ok();
        assert_eq!((it.sql)(ROWS), "1");
        it.servers[0].restart();
        it.assert_all_give(&a, if is_deleted { 404 } else { 200 });
        it.assert_all_give(&format!("{NOTES}/other"), 200);
    }
}

fn an_erasure_takes_no_row_that_is_needed(start: fn() -> Replicas) {
    let mut it = start();
    it.keep_history();
    let history = format!("{NOTES}/a/history");
    let first = create(it.admin(), "a");
    let labelled = json!({"metadata": {"labels": {"is": "changed"}}});
    it.admin().patch(&format!("{NOTES}/a"), &labelled).ok();
    // While the erasure waits for other replicas, the change is lost, as in a failover.
    let admin = it.admin();
    std::thread::scope(|scope| {
        scope.spawn(|| admin.delete(&history));
        it.until_zero(&format!("SELECT count(*) FROM @{}", it.revisions));
        let is_lost = format!(
            "revision > {first} AND EXISTS (SELECT 1 FROM @changes WHERE revision = {first})"
        );
        (it.sql)(&format!("DELETE FROM @changes WHERE {is_lost}"));
    });
    assert_eq!(
        (it.sql)("SELECT count(*) FROM @changes WHERE key = 'default/a'"),
        "1"
    );
}

macro_rules! in_both_databases {
    ($($test:ident),*) => {$(
        mod $test {
            #[test]
            fn sqlite() {
                super::$test(super::sqlite);
            }

            #[test]
            #[ignore = "needs PostgreSQL; use tests/run"]
            fn postgres() {
                super::$test(super::postgres);
            }
        }
    )*};
}

in_both_databases!(
    no_answer_is_wrong,
    a_row_with_another_key_does_not_leave_its_name_free,
    compaction_takes_no_sound_row_for_a_damaged_one,
    the_outage_can_be_ended,
    an_erasure_takes_the_rows_that_damage_has_kept_from_compaction,
    an_erasure_takes_no_row_that_is_needed
);

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn a_count_that_is_lost_from_postgres_can_be_made_again() {
    let mut it = postgres();
    create(it.admin(), "a");
    it.until_indexed();
    it.servers.truncate(1);
    (it.sql)("DELETE FROM @counts");
    it.servers[0].restart();
    it.assert_all_give(NOTES, 500);
    delete_by_force(it.admin(), &format!("{NOTES}/unused"));
    assert_eq!(Vec::from_iter(stored(it.admin()).into_keys()), ["a"]);
}
