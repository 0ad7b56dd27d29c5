//! More data than the cache holds, and more changes than the history keeps.

mod excerpts;
mod selectors;

use futures::future::try_join_all;
use kube_delegate::{Context, ListOptions, Storage, Store, User};

use super::{support::Postgres, *};

#[derive(
    kube::CustomResource, Clone, Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema,
)]
#[kube(group = "storage.example.com", version = "v1", kind = "Counter")]
struct CounterSpec {
    count: u32,
}

pub(crate) fn serve_with_cache(store: &str, size: &str) -> Server {
    serve_crd(store, size, &note_crd("storage.example.com"))
}

fn serve_crd(store: &str, cache_size: &str, crd: &Value) -> Server {
    let crd = format!(
        "--crd={}",
        scratch().write("crd.json", crd.to_string()).display()
    );
    Server::dev(
        binary(),
        &[
            &format!("--store={store}"),
            &crd,
            &format!("--storage-cache-size={cache_size}"),
        ],
    )
}

/// Makes every change but the last six minutes older. Replicas know the history by the time of that one.
pub(crate) fn age_the_history(url: &str) {
    let older = "SET written = written - 360000000 WHERE revision < (SELECT max(revision) FROM kube_delegate_changes)";
    Postgres::shared().sql(url, &format!("UPDATE kube_delegate_changes {older}"));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL; use tests/run"]
async fn only_the_objects_are_left_of_40_000_updates_after_five_minutes() {
    let postgres = Postgres::shared();
    let url = postgres.new_database();
    let store = Storage::postgres(&url).store::<Counter>();
    let ctx = Context::new(User::new("alice"));
    let counter =
        |count: u32| Counter::new(&format!("counter-{}", count % 10), CounterSpec { count });
    try_join_all((0..10).map(|count| store.create(&ctx, counter(count))))
        .await
        .unwrap();
    let listed = store.list(&ctx, &ListOptions::default()).await.unwrap();
    let start: u64 = listed.resource_version().unwrap().parse().unwrap();
    for _ in 0..80 {
        try_join_all((0..500).map(|count| store.update(&ctx, counter(count))))
            .await
            .unwrap();
    }
    let at_the_start = ListOptions::default().exactly_at(start.to_string());
    assert_eq!(
        store
            .list(&ctx, &at_the_start)
            .await
            .unwrap()
            .try_collect()
            .await
            .unwrap()
            .len(),
        10
    );

    age_the_history(&url);
    let holds = |query: &str| postgres.sql(&url, query) == "t";
    eventually("obsolete rows are removed", || {
        holds("SELECT count(*) = 11 FROM kube_delegate_changes")
    });
    eventually("their space is freed", || {
        holds("SELECT vacuum_count > 0 FROM pg_stat_user_tables WHERE relname LIKE '%_changes'")
    });
    assert_eq!(
        store.list(&ctx, &at_the_start).await.unwrap_err().code(),
        410
    );
    let reopened = Storage::postgres(&url).store::<Counter>();
    let list = reopened.list(&ctx, &ListOptions::default()).await.unwrap();
    assert_eq!(
        list.resource_version(),
        Some(&*(start + 40_000).to_string())
    );
    assert_eq!(list.try_collect().await.unwrap().len(), 10);
}

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn updates_of_large_objects_take_little_room_and_a_token_outlives_them() {
    let postgres = Postgres::shared();
    let url = postgres.new_database();
    let server = serve_with_cache(&url, "1Mi");
    let mut random = fastrand::Rng::with_seed(8);
    let text: String = (0..500_000).map(|_| random.digit(16)).collect();
    create(&server.admin, "a");
    let created = server
        .admin
        .post(NOTES, &note("large", json!({"text": text})))
        .ok();
    let page = server.admin.get(&format!("{NOTES}?limit=1")).ok();
    let update = |count: u64| {
        server
            .admin
            .patch(
                &format!("{NOTES}/large"),
                &json!({"spec": {"count": count}}),
            )
            .ok()
    };
    let updated: Vec<_> = (0..8).map(update).collect();

    let bytes: usize = postgres
        .sql(
            &url,
            "SELECT sum(length(object)) FROM kube_delegate_changes",
        )
        .parse()
        .unwrap();
    assert!(bytes < text.len(), "{bytes} bytes");
    let token = page["metadata"]["continue"].as_str().unwrap();
    assert!(
        server
            .admin
            .get(&format!("{NOTES}?limit=1&continue={token}"))
            .ok()["items"][0]
            == created
    );
    let events = watch(&server.admin, version(&page)).take(updated.len());
    assert!(
        events
            .map(|event| event["object"].clone())
            .eq(updated.iter().cloned())
    );

    create(&server.admin, "last");
    age_the_history(&url);
    let rows = "SELECT count(*) FROM kube_delegate_changes WHERE key = 'default/large'";
    eventually("only the last difference and its base are left", || {
        postgres.sql(&url, rows) == "2"
    });
    assert!(serve(&url).admin.get(&format!("{NOTES}/large")).ok() == updated[7]);
}
