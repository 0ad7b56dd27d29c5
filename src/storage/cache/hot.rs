//! The most used objects of the resources that are too large to hold whole. Each is current.

use std::sync::Arc;

use quick_cache::{OptionsBuilder, Weighter, sync::Cache};

use super::{OBJECT_OVERHEAD, scope::fingerprint};
use crate::{base::object::Encoded, storage::change::Key};

/// Few, since no object can be kept that is larger than a shard.
const SHARDS: usize = 2;
/// Only for sizing tables.
const USUAL_OBJECT_BYTES: usize = 4096;
const MAX_EXPECTED_OBJECTS: usize = 1 << 20;

/// By a fingerprint of the resource and key, so that a lookup allocates nothing.
pub(super) struct Hot(Cache<u64, Item, ByBytes>);

#[derive(Clone)]
struct Item {
    resource: Arc<str>,
    key: Key,
    object: Encoded,
    /// Fixed, as the cache requires, though readers may add to the object.
    weight: usize,
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<u64, Item> for ByBytes {
    fn weight(&self, _: &u64, item: &Item) -> u64 {
        item.weight as u64
    }
}

impl Hot {
    pub(super) fn new(bytes: usize) -> Self {
        let options = OptionsBuilder::new()
            .shards(SHARDS)
            .weight_capacity(bytes as u64)
            .estimated_items_capacity((bytes / USUAL_OBJECT_BYTES).clamp(1, MAX_EXPECTED_OBJECTS))
            .build()
            .expect("every option that is required is set");
        Self(Cache::with_options(
            options,
            ByBytes,
            <_>::default(),
            <_>::default(),
        ))
    }

    pub(super) fn get(&self, resource: &str, key: &str) -> Option<Encoded> {
        let item = self.0.get(&fingerprint((resource, key)))?;
        (*item.resource == *resource && *item.key == *key).then_some(item.object)
    }

    pub(super) fn set(&self, resource: &Arc<str>, key: &Key, object: Option<&Encoded>) {
        let slot = fingerprint((&**resource, &**key));
        // The old one must go even if there is no room for the new.
        self.0.remove(&slot);
        if let Some(object) = object {
            let weight = object.json().len() + object.derived_bytes() + OBJECT_OVERHEAD;
            self.0.insert(
                slot,
                Item {
                    resource: resource.clone(),
                    key: key.clone(),
                    object: object.clone(),
                    weight,
                },
            );
        }
    }

    pub(super) fn forget(&self, resource: &str) {
        self.0.retain(|_, item| *item.resource != *resource);
    }
}
