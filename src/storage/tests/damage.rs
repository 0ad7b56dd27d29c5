//! A row that is damaged or gone is an error for those who need it, and nobody else. It can be deleted.

use std::{
    fs::File,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    time::Duration,
};

use futures::TryStreamExt;
use rusqlite::config::DbConfig;
use tempfile::TempDir;

use super::{
    disk::{NOT_INDEXED, number, until_zero, with_cache},
    sqlite::{everything, filled, new_file},
    *,
};
use crate::api::store::Unreadable;

const ALTER: &str = "UPDATE changes SET object = CAST(object || ' ' AS BLOB) WHERE key = 'a/50'";
const REMOVE: &str = "DELETE FROM changes WHERE key = 'a/50'";
const INDEXED_TO_HEAD: &str = "SELECT max(revision) - indexed_to FROM changes, head";
/// The time between checks depends on how long one takes.
const PATIENCE: Duration = Duration::from_secs(600);

/// As a failing disk would, it fires no trigger.
fn silently(path: &Path, sql: &str) {
    let file = rusqlite::Connection::open(path).unwrap();
    file.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, false)
        .unwrap();
    file.execute_batch(sql).unwrap();
}

fn lose_row(path: &Path, revision: u64) {
    let remove = format!("DELETE FROM changes WHERE revision = {revision}");
    silently(path, &remove);
}

async fn delete_by_force(store: &RawStore, name: &str) -> Result<Encoded> {
    let error = store.get(&ctx("a"), name).await.unwrap_err();
    (error.source_as::<Unreadable>().unwrap().delete)().await
}

#[tokio::test]
async fn an_object_is_never_taken_for_absent_and_can_be_deleted() {
    for (damage, cache_bytes, is_indexed) in [
        (ALTER, 1 << 20, false),
        (ALTER, 0, true),
        (REMOVE, 1 << 20, false),
        (REMOVE, 0, false),
        (REMOVE, 0, true),
    ] {
        let (_folder, path) = new_file();
        let storage = filled(&path).await;
        storage
            .raw("tasks")
            .create(&ctx(""), object("a/t", &[], 0))
            .await
            .unwrap();
        storage.close().await;
        if is_indexed {
            let storage = with_cache(&path, 0);
            storage.open().await.unwrap();
            until_zero(&path, NOT_INDEXED).await;
            storage.close().await;
        }
        silently(&path, damage);

        let storage = with_cache(&path, cache_bytes);
        let (store, a) = (storage.raw("notes"), ctx("a"));
        assert_eq!(everything(&storage.raw("tasks")).await.len(), 1);
        store.get(&a, "49").await.unwrap();
        let listed = store.list(&a, &ListOptions::default()).await.unwrap();
        assert!(
            listed.try_collect().await.unwrap_err().is_unreadable(),
            "{damage}"
        );

        let (beside, _) = futures::join!(
            store.create(&a, object("a/new", &[], 0)),
            store.update(&a, object("a/50", &[], 0)),
        );
        beside.unwrap();
        if is_indexed {
            let again = store.create(&a, object("a/50", &[], 0)).await;
            assert!(again.unwrap_err().is_unreadable());
        }
        let error = store.get(&a, "50").await.unwrap_err();
        let delete = &error.source_as::<Unreadable>().expect(damage).delete;
        delete().await.unwrap();
        assert!(store.get(&a, "50").await.unwrap_err().is_not_found());
        assert_eq!(everything(&store).await.len(), 100);
        store.create(&a, object("a/50", &[], 0)).await.unwrap();
        assert!(delete().await.unwrap_err().is_stale());
        storage.close().await;
        assert_eq!(
            everything(&Storage::sqlite(&path).raw("notes")).await.len(),
            101
        );
    }
}

#[tokio::test]
async fn an_older_row_is_never_taken_for_the_newest() {
    let gold = ListOptions::default().with_label_selector("tier=gold".parse().unwrap());
    for (is_deletion, cache_bytes) in [(false, 1 << 20), (false, 0), (true, 1 << 20), (true, 0)] {
        let ((_folder, path), a) = (new_file(), ctx("a"));
        let storage = with_cache(&path, cache_bytes);
        let (store, first) = (storage.raw("notes"), object("a/x", &[("tier", "gold")], 0));
        store.create(&a, first.clone()).await.unwrap();
        if cache_bytes == 0 {
            until_zero(&path, NOT_INDEXED).await;
        }
        let lost = match is_deletion {
            true => store.delete(&a, first.clone()).await,
            false => store.update(&a, object("a/x", &[], 0)).await,
        };
        storage.raw("tasks").create(&a, first).await.unwrap();
        until_zero(&path, INDEXED_TO_HEAD).await;
        storage.close().await;
        let lost = revision(&lost.unwrap());
        lose_row(&path, lost);

        let storage = with_cache(&path, cache_bytes);
        let store = storage.raw("notes");
        storage.raw("tasks").get(&a, "x").await.unwrap();
        assert!(store.get(&a, "x").await.unwrap_err().is_unreadable());
        let listed = store.list(&a, &gold).await.unwrap().try_collect().await;
        assert!(listed.unwrap_err().is_unreadable());
        let updated = store.update(&a, object("a/x", &[], 1)).await;
        assert!(updated.unwrap_err().is_unreadable());

        let refusal = delete_by_force(&store, "x").await.unwrap_err();
        assert!(refusal.is_unreadable());
        let error = store.get(&a, "unused").await.unwrap_err();
        let delete = &error.source_as::<Unreadable>().unwrap().delete;
        delete().await.unwrap();
        assert!(delete().await.unwrap_err().is_stale());
        store.get(&a, "x").await.unwrap();
        if cache_bytes == 0 {
            until_zero(&path, NOT_INDEXED).await;
        }
        storage.close().await;
        let store = with_cache(&path, cache_bytes).raw("notes");
        let listed = store.list(&a, &gold).await.unwrap().try_collect().await;
        assert_eq!(listed.unwrap().len(), 1);
    }
}

/// A closed file, after random writes to a few names.
struct Written {
    seed: u64,
    random: fastrand::Rng,
    path: PathBuf,
    _folder: TempDir,
    /// The JSON that each name should have.
    model: BTreeMap<&'static str, String>,
    revisions: Vec<u64>,
}

const NAMES: [&str; 6] = ["n0", "n1", "n2", "n3", "n4", "n5"];
const LAST: &str = "n6";
const INDEXES: [&str; 2] = ["changes_by_key", "entries"];

impl Written {
    async fn new(seed: u64) -> Self {
        let (mut random, (_folder, path)) = (fastrand::Rng::with_seed(seed), new_file());
        let (a, storage) = (ctx("a"), Storage::sqlite(&path));
        let store = storage.raw("notes");
        let (mut model, mut revisions) = (BTreeMap::new(), Vec::new());
        for step in 0..14 {
            let name = random.choice(NAMES).unwrap();
            let object = object(&format!("a/{name}"), &[("tier", "gold")], step);
            let (written, stays) = match model.remove(name) {
                None => (store.create(&a, object).await.unwrap(), true),
                Some(_) if random.bool() => (store.update(&a, object).await.unwrap(), true),
                Some(_) => (store.delete(&a, object).await.unwrap(), false),
            };
            revisions.push(revision(&written));
            model.extend(stays.then(|| (name, written.json().to_owned())));
        }
        storage.close().await;
        Self {
            seed,
            random,
            path,
            _folder,
            model,
            revisions,
        }
    }

    async fn indexed(seed: u64) -> Self {
        let written = Self::new(seed).await;
        let storage = with_cache(&written.path, 0);
        storage.open().await.unwrap();
        until_zero(&written.path, NOT_INDEXED).await;
        until_zero(&written.path, INDEXED_TO_HEAD).await;
        storage.close().await;
        written
    }

    fn flip_a_bit_of(&mut self, index: &str) {
        let page_end = format!("SELECT rootpage * 4096 FROM sqlite_schema WHERE name = '{index}'");
        // A page is filled from its end.
        let at = number(&self.path, &page_end) as u64 - self.random.u64(1..=150);
        let file = File::options()
            .read(true)
            .write(true)
            .open(&self.path)
            .unwrap();
        let mut byte = [0];
        file.read_exact_at(&mut byte, at).unwrap();
        file.write_all_at(&[byte[0] ^ 1 << self.random.u8(..8)], at)
            .unwrap();
    }

    /// Asks for each object and for those with a label. False if some request got 503, and a panic if one got a wrong
    /// answer.
    async fn is_answered(&self, storage: &Storage) -> bool {
        let gold = ListOptions::default().with_label_selector("tier=gold".parse().unwrap());
        let (store, a, seed) = (storage.raw("notes"), ctx("a"), self.seed);
        let mut codes = Vec::new();
        for (name, json) in &self.model {
            match store.get(&a, name).await {
                Ok(found) => assert_eq!(found.json(), json, "{seed}"),
                Err(error) => codes.push(error.code()),
            }
        }
        match async { store.list(&a, &gold).await?.try_collect().await }.await {
            Ok(all) => assert!(
                all.iter().map(Encoded::json).eq(self.model.values()),
                "{seed}"
            ),
            Err(error) => codes.push(error.code()),
        }
        assert!(
            codes.iter().all(|it| matches!(it, 500 | 503)),
            "{seed}: {codes:?}"
        );
        !codes.contains(&503)
    }

    fn lose_rows(&mut self, at_least: usize) {
        let count = self.random.usize(at_least..4);
        for revision in self.random.choose_multiple(&self.revisions, count) {
            lose_row(&self.path, *revision);
        }
    }

    /// Gives the storage, and the names that cannot be read.
    async fn assert_no_answer_is_wrong(&mut self) -> (Storage, Vec<&'static str>) {
        let (a, seed, model) = (ctx("a"), self.seed, &self.model);
        let storage = with_cache(&self.path, self.random.choice([0, 1 << 20]).unwrap());
        let store = storage.raw("notes");
        let mut unreadable = Vec::new();
        for name in ["unused", LAST].into_iter().chain(NAMES) {
            match store.get(&a, name).await {
                Ok(found) => assert_eq!(Some(found.json()), model.get(name).map(|it| &**it)),
                Err(error) if error.is_not_found() => assert!(!model.contains_key(name), "{seed}"),
                Err(error) if error.is_unreadable() => unreadable.push(name),
                Err(error) => panic!("{seed}: {error}"),
            }
        }
        let listed = store.list(&a, &ListOptions::default()).await.unwrap();
        match listed.try_collect().await {
            Ok(all) => assert!(all.iter().map(Encoded::json).eq(model.values()), "{seed}"),
            Err(error) => assert!(error.is_unreadable(), "{seed}: {error}"),
        }
        (storage, unreadable)
    }

    async fn assert_no_answer_is_wrong_and_one_delete_ends_the_outage(mut self) {
        let (storage, unreadable) = self.assert_no_answer_is_wrong().await;
        let store = storage.raw("notes");
        // An unused name ends it, or else the object that the index names.
        if let Some(name) = unreadable.first() {
            delete_by_force(&store, name).await.unwrap();
        }
        let left = everything(&store).await;
        storage.close().await;
        let reopened = Storage::sqlite(&self.path).raw("notes");
        assert_eq!(everything(&reopened).await, left);
    }
}

#[tokio::test]
async fn any_rows_can_vanish() {
    for seed in 0..40 {
        let mut written = Written::new(seed).await;
        written.lose_rows(1);
        written
            .assert_no_answer_is_wrong_and_one_delete_ends_the_outage()
            .await;
    }
}

#[tokio::test]
async fn any_row_can_get_another_key() {
    for seed in 0..30 {
        let mut written = Written::new(seed).await;
        let revision = written.random.choice(&written.revisions).unwrap();
        let key = written.random.choice(["a/other", "b/n0"]).unwrap();
        let alter = format!("UPDATE changes SET key = '{key}' WHERE revision = {revision}");
        silently(&written.path, &alter);
        written.assert_no_answer_is_wrong().await;
    }
}

#[tokio::test]
async fn any_bit_of_an_index_can_change() {
    let mut written = Written::indexed(0).await;
    let sound = std::fs::read(&written.path).unwrap();
    let mut opened = 0;
    for index in INDEXES.repeat(100) {
        std::fs::write(&written.path, &sound).unwrap();
        written.flip_a_bit_of(index);
        let storage = with_cache(&written.path, 0);
        if storage.open().await.is_ok() {
            opened += 1;
            assert!(written.is_answered(&storage).await);
            storage.close().await;
        }
    }
    assert!(opened > 100, "{opened}");
}

#[tokio::test]
async fn any_bit_of_an_index_can_change_under_a_running_server() {
    const IS_IN_FIRST_HISTORY: &str = "SELECT history_from = 1 FROM head";
    const HAS_WHOLE_CELLS: &str =
        "SELECT min(quick_check = 'ok') FROM pragma_quick_check('changes')";
    let round = async |(seed, index)| {
        let mut written = Written::indexed(seed).await;
        let storage = with_cache(&written.path, 0);
        storage.open().await.unwrap();
        written.flip_a_bit_of(index);
        // A commit has each connection read its pages again.
        silently(
            &written.path,
            "UPDATE head SET history_bytes = history_bytes + 1",
        );
        written.is_answered(&storage).await;
        // Otherwise SQLite cannot build its index again, and the storage stays down.
        let file = rusqlite::Connection::open(&written.path).unwrap();
        if file.query_row(HAS_WHOLE_CELLS, [], |row| row.get(0)) == Ok(true) {
            until_zero(&written.path, IS_IN_FIRST_HISTORY).await;
            while !written.is_answered(&storage).await {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
        storage.close().await;
    };
    let rounds = futures::future::join_all((0..).zip(INDEXES.repeat(20)).map(round));
    tokio::time::timeout(PATIENCE, rounds).await.unwrap();
}

#[tokio::test]
async fn a_count_can_vanish() {
    for seed in 0..10 {
        let written = Written::new(seed).await;
        silently(&written.path, "DELETE FROM counts");
        written
            .assert_no_answer_is_wrong_and_one_delete_ends_the_outage()
            .await;
    }
}

#[tokio::test]
async fn a_row_can_vanish_before_the_index_has_it() {
    for seed in 0..10 {
        let mut written = Written::indexed(seed).await;
        let storage = with_cache(&written.path, 0);
        let last = object(&format!("a/{LAST}"), &[], 0);
        let last = storage.raw("notes").create(&ctx("a"), last).await.unwrap();
        storage.close().await;
        written.model.insert(LAST, last.json().to_owned());
        lose_row(&written.path, revision(&last));
        written.lose_rows(0);
        written
            .assert_no_answer_is_wrong_and_one_delete_ends_the_outage()
            .await;
    }
}

#[tokio::test]
async fn a_change_that_vanishes_under_a_running_server_is_found() {
    let ((_folder, path), a) = (new_file(), ctx("a"));
    let store = with_cache(&path, 0).raw("notes");
    store.create(&a, object("a/x", &[], 0)).await.unwrap();
    let lost = revision(&store.update(&a, object("a/x", &[], 1)).await.unwrap());
    store.create(&a, object("a/y", &[], 0)).await.unwrap();
    until_zero(&path, NOT_INDEXED).await;
    lose_row(&path, lost);
    let found = async {
        while store.get(&a, "x").await.is_ok() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::time::timeout(PATIENCE, found).await.unwrap();
    assert!(store.get(&a, "y").await.unwrap_err().is_unreadable());
}

#[tokio::test]
async fn rows_are_compared_before_they_are_served_in_place_of_the_cache() {
    let ((_folder, path), a) = (new_file(), ctx("a"));
    let storage = with_cache(&path, 1 << 20);
    let store = storage.raw("notes");
    for key in ["a/50", "a/51"] {
        store.create(&a, object(key, &[], 0)).await.unwrap();
    }
    silently(&path, REMOVE);
    store.get(&a, "50").await.unwrap();
    for n in 0..20 {
        let large = object(&format!("a/large-{n}"), &[], 100_000);
        store.create(&a, large).await.unwrap();
    }
    assert!(store.get(&a, "50").await.unwrap_err().is_unreadable());
}

#[tokio::test]
async fn one_delete_gives_up_all_that_an_index_still_names() {
    let (_folder, path) = new_file();
    filled(&path).await.close().await;
    let storage = with_cache(&path, 0);
    storage.open().await.unwrap();
    until_zero(&path, NOT_INDEXED).await;
    silently(&path, "DELETE FROM changes WHERE key GLOB 'a/5?'");

    let store = storage.raw("notes");
    let refusal = delete_by_force(&store, "50").await.unwrap_err();
    assert!(refusal.to_string().contains("may be out of date"));
    delete_by_force(&store, "unused").await.unwrap();
    assert_eq!(everything(&store).await.len(), 90);
}

#[tokio::test]
async fn a_row_whose_successor_has_vanished_goes_with_its_object() {
    let ((_folder, path), a) = (new_file(), ctx("a"));
    let storage = Storage::sqlite(&path);
    let store = storage.raw("notes");
    store.create(&a, object("a/x", &[], 0)).await.unwrap();
    let lost = revision(&store.update(&a, object("a/x", &[], 1)).await.unwrap());
    store.delete(&a, object("a/x", &[], 0)).await.unwrap();
    storage.close().await;
    lose_row(&path, lost);
    silently(
        &path,
        "UPDATE head SET history_from = (SELECT max(revision) FROM changes)",
    );

    let storage = Storage::sqlite(&path);
    storage.open().await.unwrap();
    until_zero(&path, "SELECT count(*) FROM changes").await;
}

#[tokio::test]
async fn an_index_that_lacks_an_entry_is_not_used_and_is_filled_in_again() {
    let (_folder, path) = new_file();
    let storage = with_cache(&path, 0);
    let gold = object("a/x", &[("tier", "gold")], 0);
    storage.raw("notes").create(&ctx(""), gold).await.unwrap();
    until_zero(&path, NOT_INDEXED).await;
    until_zero(&path, INDEXED_TO_HEAD).await;
    storage.close().await;
    silently(&path, "DELETE FROM entries");

    let store = with_cache(&path, 0).raw("notes");
    let options = ListOptions::default().with_label_selector("tier=gold".parse().unwrap());
    for _ in ["without it", "with it"] {
        let listed = store.list(&ctx(""), &options).await.unwrap().items;
        assert_eq!(listed.try_collect::<Vec<_>>().await.unwrap().len(), 1);
        until_zero(&path, NOT_INDEXED).await;
    }
    until_zero(&path, "SELECT count(*) - 2 FROM entries").await;
}
