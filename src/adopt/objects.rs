//! An adopted resource's objects in the store, past every rule of the API.

use futures::{TryStreamExt, stream::BoxStream};
use serde_json::Value;

use crate::{
    api::{
        auth::User,
        context::Context,
        store::{ListOptions, Store},
    },
    base::{error::Error, object::Encoded, timestamp},
    cluster::untyped::{Result, json},
    storage::RawStore,
};

/// Enough for the writes to share commits.
pub(super) const CONCURRENT_WRITES: usize = 256;

/// A context that spans all namespaces. The storage does not ask who is calling.
pub(super) fn everywhere() -> Context {
    Context::new(User::new("kube-delegate"))
}

/// What the store's revisions must be above, when one of etcd's is `revision`. Clients then never see a version go
/// backwards, and a watch from one of etcd's gets 410.
///
/// It is a round number, so that the store seldom has to jump. Some clusters count nanoseconds, and so need more room.
pub(super) fn floor_above(revision: u64) -> u64 {
    let step: u64 = if revision < 10_u64.pow(17) {
        10_u64.pow(12)
    } else {
        10_u64.pow(16)
    };
    (revision.saturating_add(step / 2) / step + 1).saturating_mul(step)
}

pub(super) fn revision(stored: &Encoded) -> u64 {
    stored
        .resource_version()
        .and_then(|version| version.parse().ok())
        .unwrap_or(u64::MAX)
}

/// In the order of their keys.
pub(super) async fn list(store: &RawStore) -> Result<BoxStream<'static, Result<Encoded, Error>>> {
    Ok(store
        .list(&everywhere(), &ListOptions::default())
        .await?
        .items)
}

/// It answers while the storage is held, too.
pub(super) async fn first(store: &RawStore) -> Result<Option<Encoded>> {
    Ok(store
        .list(&Context::ignoring_hold(), &ListOptions::default())
        .await?
        .items
        .try_next()
        .await?)
}

pub(super) async fn is_empty(store: &RawStore) -> Result<bool> {
    Ok(first(store).await?.is_none())
}

/// The stored object that has the namespace and name of `object`.
pub(super) async fn namesake(store: &RawStore, object: &Value) -> Result<Option<Encoded>> {
    let ctx = everywhere().in_namespace(json::namespace(object).unwrap_or_default());
    match store.get(&ctx, json::name(object)).await {
        Err(error) if error.is_not_found() => Ok(None),
        found => Ok(Some(found?)),
    }
}

/// Removes them all, whatever finalizers they have. It is for copies that were never served, or are no longer.
pub(super) async fn discard(store: &RawStore) -> Result<()> {
    let store = &store.clone().without_history();
    let discard = |stored| async move { store.delete(&everywhere(), stored).await.map(drop) };
    Ok(list(store)
        .await?
        .try_for_each_concurrent(CONCURRENT_WRITES, discard)
        .await?)
}

/// Deletes them all as kube-apiserver does when their CRD goes: with no admission, but waiting for finalizers.
///
/// <https://github.com/kubernetes/kubernetes/blob/master/staging/src/k8s.io/apiextensions-apiserver/pkg/controller/finalizer/crd_finalizer.go>
pub(super) async fn delete_all(store: &RawStore) -> Result<()> {
    let delete = |stored| async move {
        match delete(store, stored).await {
            // A client wrote it meanwhile, and the next round will find what is left.
            Err(error) if matches!(error.code(), 404 | 409) => Ok(()),
            other => other,
        }
    };
    Ok(list(store)
        .await?
        .try_for_each_concurrent(CONCURRENT_WRITES, delete)
        .await?)
}

async fn delete(store: &RawStore, stored: Encoded) -> Result<(), Error> {
    let mut object: Value = stored.decode()?;
    if json::items(&object["metadata"]["finalizers"]).is_empty() {
        store.delete(&everywhere(), stored).await?;
    } else if !json::is_deleting(&object) {
        let metadata = &mut object["metadata"];
        metadata["deletionTimestamp"] = timestamp::now().into();
        metadata["deletionGracePeriodSeconds"] = 0.into();
        metadata["generation"] = metadata["generation"]
            .as_i64()
            .unwrap_or_default()
            .saturating_add(1)
            .into();
        store.update(&everywhere(), Encoded::new(&object)?).await?;
    }
    Ok(())
}
