use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    task::{self, Wake, Waker},
    time::Duration,
};

use super::*;

#[tokio::test]
async fn only_a_watcher_that_misses_a_change_expires() {
    let by_bytes = Settings {
        cache_bytes: 20_000,
        ..Settings::default()
    };
    for settings in [
        keeping(5),
        by_bytes,
        Settings {
            history: Duration::ZERO,
            ..Settings::default()
        },
    ] {
        let storage = Storage::at(Location::Memory(1), settings);
        let (notes, tasks) = (storage.raw("notes"), storage.raw("tasks"));
        let mut stalled = watch_after(&notes, "busy", 1).await.unwrap();
        let mut reading = watch_after(&notes, "busy", 1).await.unwrap();
        let mut quiet = watch_after(&notes, "quiet", 1).await.unwrap();
        let mut current = notes
            .create(&ctx(""), object("busy/x", &[], 5_000))
            .await
            .unwrap();
        for revision in 2..20 {
            assert_eq!(ready_versions(&mut reading), [revision]);
            current = notes.update(&ctx(""), current).await.unwrap();
        }
        assert_eq!(stalled.next().await.unwrap().unwrap_err().code(), 410);
        assert!(stalled.next().await.is_none());
        assert_eq!(watch_after(&notes, "", 1).await.unwrap_err().code(), 410);

        let mut resumed = watch_after(&notes, "quiet", 1).await.unwrap();
        assert!(ready(&mut watch_after(&tasks, "", 1).await.unwrap()).is_empty());
        notes
            .create(&ctx(""), object("quiet/x", &[], 0))
            .await
            .unwrap();
        assert_eq!(
            [ready_versions(&mut quiet), ready_versions(&mut resumed)],
            [[21], [21]]
        );
    }
}

#[tokio::test]
async fn a_watch_from_the_future_is_silent_until_then() {
    let store = counting_from_one().raw("notes");
    let mut watch = watch_after(&store, "", 3).await.unwrap();
    for key in ["w", "x", "y", "z"] {
        store.create(&ctx(""), object(key, &[], 0)).await.unwrap();
    }
    assert_eq!(ready_versions(&mut watch), [4, 5]);
}

#[tokio::test]
async fn a_write_wakes_only_those_that_it_concerns() {
    #[derive(Default)]
    struct Wakes(AtomicUsize);
    impl Wake for Wakes {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Relaxed);
        }
    }

    let storage = Storage::memory();
    storage
        .raw("notes")
        .create(&ctx(""), object("a/x", &[("tier", "old")], 0))
        .await
        .unwrap();
    let too_long_to_check = Vec::from_iter((0..20).map(|n| format!("!key{n},!tier"))).join(",");
    let mut watches = Vec::new();
    for (resource, namespace, labels, fields, expected) in [
        ("notes", "", "", "", 1),
        ("notes", "a", "", "metadata.name=x", 1),
        ("notes", "", "tier=old", "", 1),
        ("notes", "a", "tier=new", "", 1),
        ("notes", "a", &too_long_to_check, "", 1),
        ("notes", "b", &too_long_to_check, "", 0),
        ("tasks", "", "", "", 0),
        ("notes", "b", "", "", 0),
        ("notes", "", "", "metadata.namespace=b", 0),
        ("notes", "a", "", "metadata.name=y", 0),
        ("notes", "", "tier=other", "", 0),
        ("notes", "", "!tier", "", 0),
    ] {
        let (label_selector, field_selector) = (labels.parse().unwrap(), fields.parse().unwrap());
        let options = WatchOptions {
            label_selector,
            field_selector,
            ..WatchOptions::default()
        };
        let mut watch = storage
            .raw(resource)
            .watch(&ctx(namespace), &options)
            .await
            .unwrap();
        let wakes = Arc::new(Wakes::default());
        assert!(
            watch
                .poll_next_unpin(&mut task::Context::from_waker(&Waker::from(wakes.clone())))
                .is_pending()
        );
        watches.push((watch, wakes, expected, options));
    }
    storage
        .raw("notes")
        .update(&ctx(""), object("a/x", &[("tier", "new")], 0))
        .await
        .unwrap();
    for (_, wakes, expected, options) in &watches {
        assert_eq!(wakes.0.load(Relaxed), *expected, "{options:?}");
    }
}

#[tokio::test]
async fn the_history_grows_with_what_is_stored() {
    let (store, all) = (
        Storage::at(
            Location::Memory(1),
            Settings {
                cache_bytes: 20_000,
                ..Settings::default()
            },
        )
        .raw("notes"),
        ctx(""),
    );
    let objects: Vec<_> = (0..100)
        .map(|n| object(&format!("a/{n}"), &[], 10_000))
        .collect();
    for object in &objects {
        store.create(&all, object.clone()).await.unwrap();
    }
    for expected in [Ok(()), Err(410)] {
        for object in &objects[..90] {
            store.update(&all, object.clone()).await.unwrap();
        }
        assert_eq!(
            watch_after(&store, "", 101)
                .await
                .map(drop)
                .map_err(|error| error.code()),
            expected
        );
    }
}
