//! PostgreSQL under many updates. SQLite's counterpart is a unit test.

use futures::future::try_join_all;
use kube_delegate::{Context, ListOptions, Storage, Store, User};

use super::{support::Postgres, *};

#[derive(kube::CustomResource, Clone, Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
#[kube(group = "storage.example.com", version = "v1", kind = "Counter")]
struct CounterSpec {
    count: u32,
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL; use tests/run"]
async fn only_the_history_is_left_of_100_000_updates_to_ten_objects() {
    let (postgres, url) = (Postgres::shared(), Postgres::shared().new_database());
    let (store, ctx) = (Storage::postgres(&url).store::<Counter>(), Context::new(User::new("alice")));
    let counter = |count: u32| Counter::new(&format!("counter-{}", count % 10), CounterSpec { count });
    try_join_all((0..10).map(|count| store.create(&ctx, counter(count)))).await.unwrap();
    for _ in 0..200 {
        try_join_all((0..500).map(|count| store.update(&ctx, counter(count)))).await.unwrap();
    }
    let holds = |query: &str| postgres.sql(&url, query) == "t";
    eventually("obsolete rows are removed", || holds("SELECT count(*) = 30010 FROM kube_delegate_changes"));
    eventually("their space is freed", || {
        holds("SELECT vacuum_count + autovacuum_count > 0 FROM pg_stat_user_tables WHERE relname LIKE '%_changes'")
    });
    let reopened = Storage::postgres(&url).store::<Counter>();
    let list = reopened.list(&ctx, &ListOptions::default()).await.unwrap();
    assert_eq!(list.resource_version(), Some("100011"));
    assert_eq!(list.into_vec().unwrap().len(), 10);
}
