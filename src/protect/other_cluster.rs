//! A database whose cluster has been rebuilt. The owners that its objects had there are gone, or have other uids.

use futures::TryStreamExt;
use serde_json::Value;

use super::HeldResource;
use crate::{
    api::{
        context::Context,
        store::{ListOptions, Store},
    },
    base::object::Encoded,
    cluster::untyped::{
        Result,
        json::{self, items, text},
    },
    storage::Storage,
};

/// Whether any object of `resources` has an owner that is not of one of them.
pub(super) async fn has_outside_owners(
    storage: &Storage,
    resources: &[HeldResource],
) -> Result<bool> {
    for resource in resources {
        let store = storage.raw(&resource.name());
        let mut objects = store
            .list(&Context::ignoring_hold(), &ListOptions::default())
            .await?
            .items;
        while let Some(object) = objects.try_next().await? {
            if has_outside_owner(&object, resources) {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// Keeps the objects of `resource` from the garbage collector, for when `resume` cannot reach them.
pub(super) async fn remove_outside_owners(
    storage: &Storage,
    resource: &str,
    inside: &[HeldResource],
) -> Result<()> {
    let (store, ctx) = (storage.raw(resource), Context::ignoring_hold());
    let mut objects = store.list(&ctx, &ListOptions::default()).await?.items;
    while let Some(object) = objects.try_next().await? {
        if has_outside_owner(&object, inside) {
            let mut edited: Value = object.decode()?;
            json::retain(&mut edited["metadata"], "ownerReferences", |owner| {
                is_among(owner, inside)
            });
            if json::owners(&edited).is_empty() {
                json::remove(&mut edited, "/metadata", "ownerReferences");
            }
            store.update(&ctx, Encoded::new(&edited)?).await?;
        }
    }
    Ok(())
}

fn has_outside_owner(object: &Encoded, inside: &[HeldResource]) -> bool {
    let metadata: Value = serde_json::from_str(object.metadata_json()).unwrap_or_default();
    items(&metadata["ownerReferences"])
        .iter()
        .any(|owner| !is_among(owner, inside))
}

fn is_among(owner: &Value, resources: &[HeldResource]) -> bool {
    resources
        .iter()
        .any(|held| held.group == json::group_of(owner) && held.kind == text(&owner["kind"]))
}
