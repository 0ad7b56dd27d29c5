#[cfg(feature = "sqlite")]
mod damage;
#[cfg(feature = "sqlite")]
mod disk;
mod model;
#[cfg(feature = "sqlite")]
mod sqlite;
mod watch;

use std::collections::BTreeMap;

use futures::{FutureExt, StreamExt};
use serde_json::json;

use super::*;
use crate::{Context, Encoded, ListOptions, Store, User, Watch, WatchOptions, api::watch::Event};

/// `key` is `namespace/name` or `name`.
pub(super) fn object(key: &str, labels: &[(&str, &str)], size: usize) -> Encoded {
    let (namespace, name) = key.split_once('/').unwrap_or(("", key));
    let labels = BTreeMap::from_iter(labels.iter().copied());
    let metadata = json!({"namespace": namespace, "name": name, "uid": "u", "labels": labels});
    Encoded::new(&json!({"metadata": metadata, "spec": "\0".to_owned() + &"x".repeat(size)}))
        .unwrap()
}

fn revision(object: &Encoded) -> u64 {
    change::revision_of(object).unwrap()
}

fn ctx(namespace: &str) -> Context {
    Context::new(User::new("alice")).in_namespace(namespace)
}

/// Memory whose first write is revision 2, as in a new database.
fn counting_from_one() -> Storage {
    Storage::at(Location::Memory(1), Settings::default())
}

fn keeping(changes: usize) -> Settings {
    Settings {
        changes,
        ..Settings::default()
    }
}

fn at_version(version: impl ToString, exact: bool) -> ListOptions {
    ListOptions {
        resource_version: Some(version.to_string()),
        exact,
        ..ListOptions::default()
    }
}

async fn watch_after(store: &RawStore, namespace: &str, revision: u64) -> Result<Watch<Encoded>> {
    store
        .watch(
            &ctx(namespace),
            &WatchOptions::default().after(revision.to_string()),
        )
        .await
}

/// What a watch gives without waiting.
fn ready(watch: &mut Watch<Encoded>) -> Vec<Result<Event<Encoded>>> {
    std::iter::from_fn(|| watch.next().now_or_never().flatten()).collect()
}

/// What a watch gives next, which it may have to read from a database.
async fn next_events(watch: &mut Watch<Encoded>, count: usize) -> Vec<Event<Encoded>> {
    let events = watch.take(count).map(Result::unwrap).collect();
    tokio::time::timeout(std::time::Duration::from_secs(90), events)
        .await
        .expect("an event is missing")
}

fn ready_versions(watch: &mut Watch<Encoded>) -> Vec<u64> {
    let version = |event: Event<Encoded>| {
        event
            .object()
            .unwrap()
            .resource_version()
            .unwrap()
            .parse()
            .unwrap()
    };
    ready(watch)
        .into_iter()
        .map(|event| version(event.unwrap()))
        .collect()
}

#[tokio::test]
async fn the_servers_own_storage_keeps_its_settings_and_works_once_it_has_a_location() {
    let storage = Storage::without_location().with_cache_size(1234);
    let store = storage.raw("notes");
    assert_eq!(store.get(&ctx("a"), "x").await.unwrap_err().code(), 503);
    assert!(storage.health().is_err());
    storage.set_location("memory").unwrap();
    store.create(&ctx(""), object("a/x", &[], 0)).await.unwrap();
    assert_eq!(
        (storage.health(), storage.counts()),
        (Ok(()), vec![("notes".into(), 1)])
    );
    assert_eq!(storage.0.cache.settings().cache_bytes, 1234);
}

#[tokio::test]
async fn a_key_cannot_be_forged_with_a_slash() {
    let store = Storage::memory().raw("notes");
    store.create(&ctx(""), object("a/x", &[], 0)).await.unwrap();
    assert!(store.get(&ctx(""), "a/x").await.unwrap_err().is_not_found());
    for key in ["a/b/c", "a/", "a/\0"] {
        assert_eq!(
            store
                .create(&ctx(""), object(key, &[], 0))
                .await
                .unwrap_err()
                .code(),
            400
        );
    }
}

#[tokio::test]
async fn a_list_waits_for_a_version_from_the_future() {
    let (store, all) = (counting_from_one().raw("notes"), ctx(""));
    assert_eq!(
        store
            .list(&all, &at_version(0, false))
            .await
            .unwrap()
            .resource_version(),
        Some("1")
    );
    for malformed in ["x", "-1", "+1", "1.0", "99999999999999999999"] {
        assert_eq!(
            store
                .list(&all, &at_version(malformed, false))
                .await
                .unwrap_err()
                .code(),
            400
        );
    }
    let next = at_version(2, true);
    let mut waiting = Box::pin(store.list(&all, &next));
    assert!(futures::poll!(&mut waiting).is_pending());
    for key in ["a/x", "a/y"] {
        store.create(&all, object(key, &[], 0)).await.unwrap();
    }
    assert_eq!(waiting.await.unwrap().try_collect().await.unwrap().len(), 1);
    assert_eq!(
        store
            .list(&all, &at_version(u64::MAX, false))
            .await
            .unwrap_err()
            .code(),
        504
    );
}

#[tokio::test]
async fn an_expired_continue_token_is_replaced_by_one_that_goes_on_from_the_same_key() {
    let (store, all) = (
        Storage::at(Location::Memory(1), keeping(1)).raw("notes"),
        ctx(""),
    );
    for key in ["b", "c", "a", "d"] {
        store.create(&all, object(key, &[], 0)).await.unwrap();
    }
    let page = |token: &str| ListOptions::default().with_page(10, Some(token.to_owned()));
    let expired = crate::api::store::ContinueToken {
        revision: 3,
        after: "b".into(),
        remaining: Some(1),
    };
    let status = store
        .list(&all, &page(&expired.encode()))
        .await
        .unwrap_err()
        .to_status();
    assert_eq!(status["code"], 410);
    let rest = store
        .list(
            &all,
            &page(status["metadata"]["continue"].as_str().unwrap()),
        )
        .await
        .unwrap();
    assert_eq!((rest.resource_version(), rest.meta.len), (Some("5"), None));
    assert_eq!(
        rest.map(|object| object.name().to_owned())
            .try_collect()
            .await
            .unwrap(),
        ["c", "d"]
    );
}

#[test]
fn a_store_that_is_refused_is_not_quoted() {
    for text in [
        "",
        "sqlite",
        "sqlite:",
        "sqlite::memory:",
        "mysql://a:SECRET@db",
        "postgres:a:SECRET@db",
    ] {
        assert!(
            !text
                .parse::<Storage>()
                .unwrap_err()
                .to_string()
                .contains("SECRET")
        );
    }
}
