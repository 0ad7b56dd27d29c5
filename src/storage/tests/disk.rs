//! What is read from the database and not from the cache: old states, old changes, and resources that do not fit.

use std::{path::Path, time::Duration};

use futures::{TryStreamExt, future::try_join_all};

use super::{
    sqlite::{everything, filled, new_file, sql},
    *,
};

pub(super) fn with_cache(path: &Path, cache_bytes: usize) -> Storage {
    Storage::sqlite(path).with_cache_size(cache_bytes)
}

pub(super) fn number(path: &Path, sql: &str) -> i64 {
    rusqlite::Connection::open(path)
        .unwrap()
        .query_row(sql, [], |row| row.get(0))
        .unwrap()
}

pub(super) async fn until_zero(path: &Path, sql: &str) {
    let patience = std::time::Instant::now() + Duration::from_secs(90);
    while number(path, sql) != 0 {
        assert!(
            std::time::Instant::now() < patience,
            "{sql} is still {}",
            number(path, sql)
        );
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// Zero once the labels of some resource are indexed.
pub(super) const NOT_INDEXED: &str = "SELECT count(complete_from) = 0 FROM fields";

/// 100 KB that compress to half, and depend only on the seed.
fn report(key: &str, seed: u64, count: usize) -> Encoded {
    let mut random = fastrand::Rng::with_seed(seed);
    let text: String = (0..100_000).map(|_| random.digit(16)).collect();
    Encoded::new(
        &json!({"metadata": {"name": key, "labels": {"count": count.to_string()}}, "text": text}),
    )
    .unwrap()
}

#[tokio::test]
async fn updates_of_a_large_object_take_little_room_and_are_all_read_back() {
    let (_folder, path) = new_file();
    let store = with_cache(&path, 0).raw("reports");
    let mut written = vec![store.create(&ctx(""), report("a", 0, 0)).await.unwrap()];
    for count in 1..40 {
        written.push(
            store
                .update(&ctx(""), report("a", count as u64 / 20, count))
                .await
                .unwrap(),
        );
    }
    assert!(number(&path, "SELECT sum(length(object)) FROM changes") < 150_000);

    let events = next_events(
        &mut watch_after(&store, "", 1).await.unwrap(),
        written.len(),
    )
    .await;
    for (event, object) in events.iter().zip(&written) {
        assert!(event.object().unwrap().json() == object.json());
        let then = store
            .list(
                &ctx(""),
                &at_version(object.resource_version().unwrap(), true),
            )
            .await
            .unwrap();
        assert!(then.try_collect().await.unwrap()[0].json() == object.json());
    }
}

#[tokio::test]
async fn compaction_leaves_the_objects_and_nothing_else() {
    let (_folder, path) = new_file();
    let settings = Settings {
        cache_bytes: 0,
        history: Duration::ZERO,
        ..Settings::default()
    };
    let store = Storage::at(Location::Sqlite(path.clone()), settings).raw("reports");
    let all = ctx("");
    for name in ["edited", "gone", "rewritten"] {
        store.create(&all, report(name, 0, 0)).await.unwrap();
    }
    let mut last = Vec::new();
    for count in 1..4 {
        store.update(&all, report("gone", 0, count)).await.unwrap();
        last = vec![
            store
                .update(&all, report("edited", 0, count))
                .await
                .unwrap()
                .json()
                .to_owned(),
            store
                .update(&all, report("rewritten", count as u64 / 3, count))
                .await
                .unwrap()
                .json()
                .to_owned(),
        ];
    }
    store.delete(&all, report("gone", 0, 0)).await.unwrap();
    until_zero(&path, NOT_INDEXED).await;
    store.create(&all, object("last", &[], 0)).await.unwrap();
    let gone = store.delete(&all, object("last", &[], 0)).await.unwrap();
    until_zero(
        &path,
        &format!("SELECT {} - swept FROM head", revision(&gone)),
    )
    .await;

    // The edited one is a difference, and keeps the row that it differs from.
    assert_eq!(number(&path, "SELECT count(*) FROM changes"), 3);
    assert_eq!(number(&path, "SELECT count(*) FROM entries"), 4);
    assert!(everything(&store).await == last);
    assert_eq!(
        watch_after(&store, "", revision(&gone) - 3)
            .await
            .unwrap_err()
            .code(),
        410
    );
    assert_eq!(
        store
            .list(&all, &at_version(revision(&gone) - 3, true))
            .await
            .unwrap_err()
            .code(),
        410
    );
}

#[tokio::test]
async fn a_list_that_pauses_keeps_nothing_alive_and_still_shows_its_revision() {
    let (_folder, path) = new_file();
    let store = with_cache(&path, 2 << 20).raw("notes");
    let all = ctx("");
    let note = |n: usize, size: usize| object(&format!("a/{n:03}"), &[], size);
    let created = try_join_all((0..400).map(|n| store.create(&all, note(n, 1_000))))
        .await
        .unwrap();
    let mut list = store
        .list(&all, &ListOptions::default())
        .await
        .unwrap()
        .items;
    let mut listed = vec![list.try_next().await.unwrap().unwrap()];

    try_join_all((0..400).map(|n| store.update(&all, note(n, 1_001))))
        .await
        .unwrap();
    listed.extend(list.try_collect::<Vec<_>>().await.unwrap());
    assert!(
        listed
            .iter()
            .map(Encoded::json)
            .eq(created.iter().map(Encoded::json))
    );
    let is_shared = |n: usize| std::ptr::eq(listed[n].json(), created[n].json());
    assert!(is_shared(0), "the list did not start in memory");
    assert!(!is_shared(399), "the list held on to its snapshot");
}

#[tokio::test]
async fn a_resource_is_held_whole_again_once_it_has_shrunk() {
    let (_folder, path) = new_file();
    let storage = with_cache(&path, 100_000);
    let store = storage.raw("notes");
    let all = ctx("");
    let notes =
        try_join_all((0..100).map(|n| store.create(&all, object(&format!("a/{n}"), &[], 1_000))))
            .await
            .unwrap();
    let cache = storage.opened().await.unwrap().0;
    let is_held = || matches!(cache.get("notes", "a/missing"), cache::Cached::Known(None));
    assert!(!is_held());

    try_join_all(
        notes[10..]
            .iter()
            .map(|note| store.delete(&all, note.clone())),
    )
    .await
    .unwrap();
    let held = async {
        while !is_held() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(90), held)
        .await
        .unwrap();
    assert_eq!(everything(&store).await.len(), 10);
}

#[tokio::test]
async fn a_reader_beside_a_writer_sees_one_revision_and_cannot_write() {
    let (_folder, path) = new_file();
    let writer = Storage::sqlite(&path).raw("notes");
    let before = writer
        .create(&ctx(""), object("a/x", &[], 0))
        .await
        .unwrap();
    let storage = Storage::sqlite(&path);
    storage.set_read_only();
    storage.open().await.unwrap();

    writer.delete(&ctx(""), before.clone()).await.unwrap();
    assert_eq!(everything(&storage.raw("notes")).await, [before.json()]);
    assert_eq!(
        storage
            .raw("notes")
            .create(&ctx(""), object("a/y", &[], 0))
            .await
            .unwrap_err()
            .code(),
        503
    );
}

#[tokio::test]
async fn a_jump_ends_the_history_and_keeps_the_objects() {
    let (_folder, path) = new_file();
    let storage = with_cache(&path, 0);
    let store = storage.raw("notes");
    let first = revision(&store.create(&ctx(""), object("a/x", &[], 0)).await.unwrap());
    let mut watch = watch_after(&store, "", first).await.unwrap();
    let above = store.clone().writing_above(first + 1_000);
    let jumped = above.create(&ctx(""), object("a/y", &[], 0)).await.unwrap();
    assert_eq!(revision(&jumped), first + 1_001);
    assert_eq!(watch.next().await.unwrap().unwrap_err().code(), 410);
    storage.close().await;

    let store = with_cache(&path, 0).raw("notes");
    assert_eq!(everything(&store).await.len(), 2);
    assert_eq!(
        watch_after(&store, "", first).await.unwrap_err().code(),
        410
    );
    let mut watch = watch_after(&store, "", first + 1_001).await.unwrap();
    store.create(&ctx(""), object("a/z", &[], 0)).await.unwrap();
    assert_eq!(next_events(&mut watch, 1).await.len(), 1);
}

#[tokio::test]
async fn versions_that_a_snapshot_lacks_are_never_given_out_again() {
    for cache_bytes in [0, 1 << 20] {
        let (folder, path) = new_file();
        let write = async |key| {
            let storage = with_cache(&path, cache_bytes);
            let created = storage
                .raw("notes")
                .create(&ctx(""), object(key, &[], 0))
                .await;
            storage.close().await;
            revision(&created.unwrap())
        };
        let kept = write("kept").await;
        let files = std::fs::read_dir(folder.path())
            .unwrap()
            .map(|it| it.unwrap().path());
        let snapshot = Vec::from_iter(files.map(|file| (std::fs::read(&file).unwrap(), file)));
        let lost = write("lost").await;
        for (bytes, file) in snapshot {
            std::fs::write(file, bytes).unwrap();
        }

        let storage = with_cache(&path, cache_bytes);
        let store = storage.raw("notes");
        let mut early = watch_after(&store, "", lost).await.unwrap();
        let new = store.create(&ctx(""), object("new", &[], 0)).await.unwrap();
        assert!(revision(&new) > lost);
        assert_eq!(early.next().await.unwrap().unwrap_err().code(), 410);
        storage.close().await;

        let store = with_cache(&path, cache_bytes).raw("notes");
        assert_eq!(watch_after(&store, "", lost).await.unwrap_err().code(), 410);
        let listed = store.list(&ctx(""), &at_version(lost, true)).await;
        assert_eq!(listed.unwrap_err().code(), 410);
        let resumed = next_events(&mut watch_after(&store, "", kept).await.unwrap(), 1).await;
        assert_eq!(resumed[0].object().unwrap().name(), "new");
    }
}

#[tokio::test]
async fn the_history_is_bounded_in_bytes_and_not_held_up_by_a_row_from_the_future() {
    let (_folder, path) = new_file();
    let settings = Settings {
        history_bytes: 500_000,
        ..Settings::default()
    };
    let store = Storage::at(Location::Sqlite(path.clone()), settings).raw("reports");
    store.create(&ctx(""), report("a", 0, 0)).await.unwrap();
    for seed in 1..40 {
        store.update(&ctx(""), report("a", seed, 0)).await.unwrap();
    }
    until_zero(&path, "SELECT sum(length(object)) > 600000 FROM changes").await;
    assert!(number(&path, "SELECT count(*) FROM changes") > 5);

    sql(&path, "UPDATE changes SET written = written + 3600e6");
    until_zero(&path, "SELECT count(*) - 1 FROM changes").await;
}

#[tokio::test]
async fn watches_that_resume_after_a_restart_share_what_they_read() {
    let (_folder, path) = new_file();
    filled(&path).await.close().await;
    let store = Storage::sqlite(&path).raw("notes");
    let mut seen = Vec::new();
    for _ in 0..2 {
        seen.push(next_events(&mut watch_after(&store, "", 1).await.unwrap(), 100).await);
    }
    let [first, second] = [0, 1].map(|n| seen[n][50].object().unwrap().json());
    assert!(std::ptr::eq(first, second));
}
