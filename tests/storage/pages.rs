//! A disk changes a page of the database while a server runs.

use std::{fs, ops::RangeBounds, os::unix::fs::FileExt};

use super::{
    edits::{Replicas, sqlite},
    sqlite::change_a_note,
    support::{Output, Postgres},
    *,
};

impl Replicas {
    fn path(&self) -> &str {
        self.store.strip_prefix("sqlite:").unwrap()
    }

    /// After a commit, each connection to SQLite reads its pages again.
    fn empty_page_caches(&self) {
        (self.sql)("UPDATE head SET history_bytes = history_bytes + 1");
    }
}

/// Changes the last copy of some text in a part of a file, which a server may have open.
fn overwrite(path: &str, part: impl RangeBounds<usize>, from: &str, to: &str) {
    let bytes = fs::read(path).unwrap();
    let at = memchr::memmem::rfind_iter(&bytes, from).find(|at| part.contains(at));
    let file = fs::File::options().write(true).open(path).unwrap();
    file.write_all_at(to.as_bytes(), at.unwrap() as u64)
        .unwrap();
}

#[test]
fn what_is_written_after_damage_to_sqlites_log_survives_a_crash() {
    let mut it = sqlite();
    it.admin()
        .post(NOTES, &note("a", json!({"text": "QQQQ"})))
        .ok();
    it.until_indexed();
    overwrite(&format!("{}-wal", it.path()), .., "QQQQ", "QQQR");
    it.empty_page_caches();
    it.assert_all_give(&format!("{NOTES}/a"), 500);
    create(it.admin(), "b");
    it.servers[0].restart();
    it.assert_all_give(&format!("{NOTES}/b"), 200);
}

#[test]
fn damage_to_sqlites_index_of_revisions_hides_none() {
    let mut it = sqlite();
    it.keep_history();
    change_a_note(it.admin());
    (it.sql)("PRAGMA wal_checkpoint(TRUNCATE)");
    it.servers[0].restart();
    const END: &str = "SELECT rootpage * 4096 FROM sqlite_schema WHERE name = 'revisions_by_key'";
    let end: usize = (it.sql)(END).parse().unwrap();
    overwrite(it.path(), end - 4096..end, "default/a", "default/c");
    it.empty_page_caches();
    it.assert_all_give(&format!("{NOTES}/a/history"), 200);
    assert_eq!(history::history(it.admin(), "a").len(), 2);
}

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn data_checksums_are_asked_for_and_keep_a_damaged_page_from_being_served() {
    const WARNING: &str = "data checksums off";
    let mut postgres = Postgres::start();
    let pg_checksums = |postgres: &mut Postgres, action| {
        postgres.shut_down();
        Output::of(
            postgres
                .command("pg_checksums")
                .args([action, "--no-sync", "--pgdata=."]),
        );
        postgres.restart();
    };
    // From version 18 on, they start out on.
    pg_checksums(&mut postgres, "--disable");
    let mut server = growth::serve_with_cache(&postgres.url(), "0");
    assert!(server.log().contains(WARNING));
    create(&server.admin, "a");
    pg_checksums(&mut postgres, "--enable");
    server = growth::serve_with_cache(&postgres.url(), "0");
    assert!(!server.log().contains(WARNING));

    const INDEX: &str = "SELECT current_setting('data_directory') || '/' || pg_relation_filepath('kube_delegate_changes_by_key')";
    let index = postgres.sql(&postgres.url(), INDEX);
    postgres.shut_down();
    overwrite(&index, .., "default/a", "default/c");
    postgres.restart();
    eventually("the damage is reported", || {
        let code = server.admin.code(&format!("{NOTES}/a"));
        assert!(matches!(code, 500 | 503), "{code}");
        code == 500
    });
}
