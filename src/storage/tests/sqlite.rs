use std::{
    fs,
    path::{Path, PathBuf},
};

use futures::future::join_all;
use tempfile::{TempDir, tempdir};

use super::{
    model::{HISTORY, Model},
    *,
};

pub(super) fn new_file() -> (TempDir, PathBuf) {
    let folder = tempdir().unwrap();
    let path = folder.path().join("store.db");
    (folder, path)
}

fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    // These two hold no data.
    let paths = paths.filter(|path| {
        !["-shm", "-lock"]
            .iter()
            .any(|end| path.to_string_lossy().ends_with(end))
    });
    paths
        .map(|path| (path.clone(), fs::read(path).unwrap()))
        .collect()
}

pub(super) fn sql(path: &Path, sql: &str) {
    rusqlite::Connection::open(path)
        .unwrap()
        .execute_batch(sql)
        .unwrap();
}

async fn assert_refused_untouched(path: &Path, expected: &str) {
    let before = contents(path.parent().unwrap());
    let message = Storage::sqlite(path).open().await.unwrap_err().to_string();
    assert!(
        message.contains(expected) && message.contains("store.db") && !message.contains('\n'),
        "{message}"
    );
    assert!(
        contents(path.parent().unwrap()) == before,
        "changed by: {message}"
    );
}

pub(super) async fn everything(store: &RawStore) -> Vec<String> {
    let objects = store
        .list(&ctx(""), &ListOptions::default())
        .await
        .unwrap()
        .try_collect()
        .await
        .unwrap();
    objects
        .iter()
        .map(|object| object.json().to_owned())
        .collect()
}

pub(super) async fn filled(path: &Path) -> Storage {
    let storage = Storage::sqlite(path);
    let (store, all) = (storage.raw("notes"), ctx(""));
    for created in
        join_all((0..100).map(|n| store.create(&all, object(&format!("a/{n}"), &[], 1_000)))).await
    {
        created.unwrap();
    }
    storage
}

#[tokio::test]
async fn it_matches_the_model_across_restarts_whatever_fits_the_cache() {
    let ((_folder, path), mut model) = (new_file(), Model::new(3));
    for cache_bytes in [100_000, 0, 1 << 30, 300_000, 1 << 20, 20_000] {
        let storage = Storage::at(
            Location::Sqlite(path.clone()),
            Settings {
                cache_bytes,
                ..keeping(HISTORY)
            },
        );
        storage.open().await.unwrap();
        model.run(&storage, 25).await;
        storage.close().await;
        assert_eq!(
            storage
                .raw("notes")
                .get(&ctx("a"), "x")
                .await
                .unwrap_err()
                .code(),
            503
        );
    }
}

#[tokio::test]
async fn abandoned_writes_leave_the_file_and_the_cache_alike() {
    let ((_folder, path), all) = (new_file(), ctx(""));
    let storage = filled(&path).await;
    let store = storage.raw("notes");
    let mut watch = watch_after(&store, "", 1).await.unwrap();
    for n in 0..200 {
        let mut abandoned = Box::pin(store.create(&all, object(&format!("b/{n}"), &[], 0)));
        let _ = futures::poll!(&mut abandoned);
        std::thread::sleep(std::time::Duration::from_micros(n));
    }
    store.create(&all, object("c/last", &[], 0)).await.unwrap();
    let stored = everything(&store).await;
    let versions = ready_versions(&mut watch);
    assert_eq!(versions, Vec::from_iter((versions[0]..).take(stored.len())));
    storage.close().await;
    assert_eq!(
        everything(&Storage::sqlite(&path).raw("notes")).await,
        stored
    );
}

#[tokio::test]
async fn a_write_that_is_abandoned_is_shown_without_waiting_for_another() {
    let ((_folder, path), all) = (new_file(), ctx(""));
    let storage = Storage::sqlite(&path);
    let store = storage.raw("notes");
    let (mut watch, patience) = (
        watch_after(&store, "", 1).await.unwrap(),
        std::time::Duration::from_secs(60),
    );
    store.create(&all, object("a/first", &[], 0)).await.unwrap();
    let logged = || fs::metadata(path.with_extension("db-wal")).map_or(0, |log| log.len());
    let (before, began) = (logged(), std::time::Instant::now());
    let mut abandoned = Box::pin(store.create(&all, object("a/abandoned", &[], 0)));
    assert!(futures::poll!(&mut abandoned).is_pending());
    // Once it is in the log it is no longer called off, though it may not have been answered.
    while logged() == before {
        assert!(began.elapsed() < patience, "nothing was written");
        tokio::task::yield_now().await;
    }
    drop(abandoned);
    for name in ["first", "abandoned"] {
        let event = tokio::time::timeout(patience, watch.next()).await.unwrap();
        assert_eq!(event.unwrap().unwrap().object().unwrap().name(), name);
    }
}

#[tokio::test]
async fn closing_finishes_the_writes_under_way() {
    let ((_folder, path), all) = (new_file(), ctx(""));
    let storage = filled(&path).await;
    let store = storage.raw("tasks");
    let writes = join_all((0..20).map(|n| store.create(&all, object(&format!("b/{n}"), &[], 0))));
    assert!(
        futures::join!(writes, storage.close())
            .0
            .iter()
            .all(Result::is_ok)
    );
    assert_eq!(
        store
            .create(&all, object("late", &[], 0))
            .await
            .unwrap_err()
            .code(),
        503
    );

    let reopened = Storage::sqlite(&path);
    reopened.open().await.unwrap();
    assert_eq!(
        reopened.counts(),
        [("notes".into(), 100), ("tasks".into(), 20)]
    );
}

#[cfg(unix)]
#[tokio::test]
async fn its_files_are_private() {
    use std::os::unix::fs::PermissionsExt;
    for exists in [false, true] {
        let (folder, path) = new_file();
        if exists {
            fs::write(&path, "").unwrap();
        }
        let _open = filled(&path).await;
        let files = fs::read_dir(folder.path()).unwrap();
        let modes: Vec<_> = files
            .map(|file| file.unwrap().metadata().unwrap().permissions().mode() & 0o777)
            .collect();
        assert_eq!(modes, [0o600; 4]);
    }
}

#[tokio::test]
async fn a_damaged_foreign_or_newer_file_is_refused_untouched() {
    let (_folder, path) = new_file();
    filled(&path).await.close().await;
    let sound = fs::read(&path).unwrap();
    let spoiled = |at: usize, length: usize| {
        [&sound[..at], &vec![b'!'; length], &sound[at + length..]].concat()
    };
    for (bytes, expected) in [
        (
            b"apiVersion: v1\n".repeat(100),
            "not a kube-delegate database",
        ),
        (spoiled(0, 8), "not a kube-delegate database"),
        (spoiled(sound.len() / 2, 9_000), "damaged"),
        (sound[..sound.len() / 2].to_vec(), "damaged"),
    ] {
        fs::write(&path, bytes).unwrap();
        assert_refused_untouched(&path, expected).await;
    }
    for (statement, expected) in [
        ("PRAGMA user_version = 4", "use a newer kube-delegate"),
        (
            "PRAGMA application_id = 0; PRAGMA user_version = 0; PRAGMA journal_mode = DELETE",
            "not a kube-delegate",
        ),
        ("DROP TABLE head", "damaged"),
    ] {
        fs::write(&path, &sound).unwrap();
        sql(&path, statement);
        assert_refused_untouched(&path, expected).await;
    }
}

#[tokio::test]
async fn the_log_of_a_refused_file_is_left_too() {
    let (_folder, path) = new_file();
    filled(&path).await.close().await;
    let newer = rusqlite::Connection::open(&path).unwrap();
    newer
        .set_db_config(
            rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE,
            true,
        )
        .unwrap();
    newer.execute_batch("PRAGMA user_version = 4").unwrap();
    drop(newer);
    let link = path.with_file_name("link-to-store.db");
    #[cfg(unix)]
    std::os::unix::fs::symlink(&path, &link).unwrap();
    let names = [&path, &link].into_iter().filter(|name| name.exists());
    for name in names.clone() {
        assert_refused_untouched(name, "use a newer kube-delegate").await;
    }
    fs::write(&path, "").unwrap();
    for name in names {
        assert_refused_untouched(name, "damaged").await;
    }
}
