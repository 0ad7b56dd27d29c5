//! A disk changes a page of the database while a server runs.

use std::{fs, ops::RangeBounds, os::unix::fs::FileExt, thread};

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
fn overwrite(
    path: &str,
    part: impl RangeBounds<usize>,
    from: impl AsRef<[u8]>,
    to: impl AsRef<[u8]>,
) {
    let bytes = fs::read(path).unwrap();
    let at = memchr::memmem::rfind_iter(&bytes, &from).find(|at| part.contains(at));
    let file = fs::File::options().write(true).open(path).unwrap();
    file.write_all_at(to.as_ref(), at.unwrap() as u64).unwrap();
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

/// Marks some items of a file's last page as dead, so that PostgreSQL passes over them.
/// <https://www.postgresql.org/docs/current/storage-page-layout.html>
fn lose_items(path: &str, which: impl Fn(usize, usize) -> bool) {
    const HEADER: usize = 24;
    const DEAD: u32 = 3 << 15;
    let mut bytes = fs::read(path).unwrap();
    let page: &mut [u8; 8192] = bytes.last_chunk_mut().unwrap();
    let end = usize::from(u16::from_ne_bytes([page[12], page[13]]));
    let items = page[HEADER..end].as_chunks_mut().0;
    let last = items.len() - 1;
    for (_, item) in items.iter_mut().enumerate().filter(|it| which(it.0, last)) {
        *item = (u32::from_ne_bytes(*item) | DEAD).to_ne_bytes();
    }
    fs::write(path, bytes).unwrap();
}

fn postgres_with_checksums(are_on: bool) -> Postgres {
    let mut postgres = Postgres::start();
    if (postgres.sql(&postgres.url(), "SHOW data_checksums") == "on") != are_on {
        let action = if are_on { "--enable" } else { "--disable" };
        postgres.shut_down();
        let mut command = postgres.command("pg_checksums");
        Output::of(command.args([action, "--no-sync", "--pgdata=."]));
        postgres.restart();
    }
    postgres
}

/// A server of a new database, in which the note `a` has been changed to have a label. It also gives the version
/// before that, and the file of `relation`.
fn serve_a_changed_note(postgres: &Postgres, relation: &str) -> (Server, u64, String) {
    let url = postgres.new_database();
    let server = growth::serve_with_cache(&url, "0");
    let created = create(&server.admin, "a");
    let labelled = json!({"metadata": {"labels": {"tier": "gold"}}});
    server.admin.patch(&format!("{NOTES}/a"), &labelled).ok();
    const INDEXED: &str = "SELECT indexed_to = (SELECT max(revision) FROM kube_delegate_changes) AND complete_from > 0
        FROM kube_delegate_progress, kube_delegate_fields";
    eventually("an index", || postgres.sql(&url, INDEXED) == "t");
    (server, created, file_of(postgres, &url, relation))
}

fn file_of(postgres: &Postgres, url: &str, relation: &str) -> String {
    let file = format!("pg_relation_filepath('kube_delegate_{relation}')");
    postgres.sql(
        url,
        &format!("SELECT current_setting('data_directory') || '/' || {file}"),
    )
}

/// The codes of a list by label, a list and a get of that note, each of which must be right if it is 200.
fn read_the_changed_note(server: &Server) -> [u16; 3] {
    ["?labelSelector=tier%3Dgold", "", "/a"].map(|rest| {
        let reply = server.admin.get(&format!("{NOTES}{rest}"));
        assert!(matches!(reply.code, 200 | 500 | 503), "{}", reply.text());
        let is_right = || reply.text().contains(r#""tier":"gold""#);
        assert!(reply.code != 200 || is_right(), "{rest}: {}", reply.text());
        reply.code
    })
}

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn without_data_checksums_a_damaged_index_is_mended_and_a_lost_row_is_reported() {
    let damages: [fn(&str); 3] = [
        |file| lose_items(file, |item, _| item == 0),
        |file| lose_items(file, |item, last| item == last),
        |file| lose_items(file, |_, _| true),
    ];
    let mut postgres = postgres_with_checksums(false);
    for (round, damage) in damages.into_iter().enumerate() {
        let relations = [
            "changes",
            "changes_pkey",
            "changes_by_key",
            "entries",
            "entries_pkey",
            "duplicate_keys",
            "duplicate_entries",
        ];
        let cases = thread::scope(|scope| {
            let postgres = &postgres;
            let starting =
                relations.map(|it| scope.spawn(move || (it, serve_a_changed_note(postgres, it))));
            starting.map(|it| it.join().unwrap())
        });
        postgres.shut_down();
        cases.iter().for_each(|(_, (.., file))| damage(file));
        postgres.restart();
        for (relation, (server, created, ..)) in &cases {
            // The first row has been replaced, so only the history needs it.
            let expected = if *relation == "changes" && round > 0 {
                500
            } else {
                200
            };
            eventually(
                &format!("{expected} in round {round} of {relation}"),
                || read_the_changed_note(server) == [expected; 3],
            );
            let then = format!("{NOTES}?resourceVersion={created}&resourceVersionMatch=Exact");
            let then = server.admin.get(&then);
            assert!(then.code != 200 || then.text().contains(r#""name":"a""#));
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn a_page_that_fails_its_data_checksum_is_mended_unless_it_holds_objects() {
    let mut postgres = postgres_with_checksums(true);
    let expected = [
        ("changes_by_key", 200),
        ("duplicate_keys", 200),
        ("changes", 500),
    ];
    let cases = expected.map(|(it, code)| (code, serve_a_changed_note(&postgres, it)));
    postgres.shut_down();
    for (_, (.., file)) in &cases {
        overwrite(file, .., "default/a", "default/c");
    }
    postgres.restart();
    for (code, (server, .., file)) in &cases {
        // Each check of the head reads the newest row.
        eventually(file, || match read_the_changed_note(server) {
            codes if *code == 200 => codes == [200; 3],
            codes => !codes.contains(&200) && server.log().contains("cannot be indexed again"),
        });
    }
}

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn damage_from_before_a_start_is_mended_and_brings_nothing_back() {
    let mut postgres = postgres_with_checksums(false);
    let relations = [
        "changes_by_key",
        "changes_pkey",
        "kept_revisions_by_key",
        "changes",
    ];
    let cases = relations.map(|relation| {
        let url = postgres.new_database();
        let server = history::keeping(&url);
        create(&server.admin, "gone");
        server.admin.delete(&format!("{NOTES}/gone")).ok();
        let changed = change_a_note(&server.admin);
        create(&server.admin, "last");
        (file_of(&postgres, &url, relation), url, changed)
    });
    postgres.shut_down();
    lose_items(&cases[0].0, |item, _| item < 2);
    lose_items(&cases[1].0, |item, _| item == 0);
    lose_items(&cases[2].0, |_, _| true);
    let (file, _, changed) = &cases[3];
    overwrite(file, .., changed.to_ne_bytes(), (changed - 1).to_ne_bytes());
    postgres.restart();
    for (relation, (_, url, _)) in relations.iter().zip(&cases) {
        if *relation == "changes_pkey" {
            // Compaction is then the first to need the lost entry.
            postgres.sql(url, "UPDATE kube_delegate_changes SET written = 0");
        }
        let server = history::keeping(url);
        eventually(relation, || {
            let [gone, revisions] =
                ["gone", "a/history"].map(|it| server.admin.get(&format!("{NOTES}/{it}")));
            assert_ne!(gone.code, 200, "{relation}");
            let is_whole = || revisions.json()["items"].as_array().unwrap().len() == 2;
            assert!(revisions.code != 200 || is_whole(), "{relation}");
            (gone.code, revisions.code) == (404, 200)
                && server.log().contains("building its indexes again")
        });
    }
}
