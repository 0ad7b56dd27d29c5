//! A row that is damaged or gone is an error for those who need it, and nobody else. It can be deleted.

use futures::TryStreamExt;

use super::{
    disk::{NOT_INDEXED, until_zero, with_cache},
    sqlite::{everything, filled, new_file, sql},
    *,
};
use crate::api::store::Unreadable;

const ALTER: &str = "UPDATE changes SET object = CAST(object || ' ' AS BLOB) WHERE key = 'a/50'";
const REMOVE: &str = "DELETE FROM changes WHERE key = 'a/50'";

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
        until_zero(
            &path,
            "SELECT max(revision) - indexed_to FROM changes, head",
        )
        .await;
        storage.close().await;
        if is_indexed {
            let storage = with_cache(&path, 0);
            storage.open().await.unwrap();
            until_zero(&path, NOT_INDEXED).await;
            storage.close().await;
        }
        sql(&path, damage);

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
    let counted = "SELECT max(revision) - indexed_to FROM changes, head";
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
        until_zero(&path, counted).await;
        storage.close().await;
        let lost = revision(&lost.unwrap());
        sql(
            &path,
            &format!("DELETE FROM changes WHERE revision = {lost}"),
        );

        let storage = with_cache(&path, cache_bytes);
        let store = storage.raw("notes");
        storage.raw("tasks").get(&a, "x").await.unwrap();
        assert!(store.get(&a, "x").await.unwrap_err().is_unreadable());
        let listed = store.list(&a, &gold).await.unwrap().try_collect().await;
        assert!(listed.unwrap_err().is_unreadable());
        let updated = store.update(&a, object("a/x", &[], 1)).await;
        assert!(updated.unwrap_err().is_unreadable());

        let error = store.get(&a, "x").await.unwrap_err();
        let delete = &error.source_as::<Unreadable>().unwrap().delete;
        assert!(delete().await.unwrap_err().is_unreadable());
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

#[tokio::test]
async fn an_index_that_lacks_an_entry_is_not_used_and_is_filled_in_again() {
    let (_folder, path) = new_file();
    let storage = with_cache(&path, 0);
    let gold = object("a/x", &[("tier", "gold")], 0);
    storage.raw("notes").create(&ctx(""), gold).await.unwrap();
    until_zero(&path, NOT_INDEXED).await;
    until_zero(
        &path,
        "SELECT max(revision) - indexed_to FROM changes, head",
    )
    .await;
    storage.close().await;
    sql(&path, "DELETE FROM entries");

    let store = with_cache(&path, 0).raw("notes");
    let options = ListOptions::default().with_label_selector("tier=gold".parse().unwrap());
    for _ in ["without it", "with it"] {
        let listed = store.list(&ctx(""), &options).await.unwrap().items;
        assert_eq!(listed.try_collect::<Vec<_>>().await.unwrap().len(), 1);
        until_zero(&path, NOT_INDEXED).await;
    }
    until_zero(&path, "SELECT count(*) - 2 FROM entries").await;
}
