//! What earlier imports brought. It tells a change in the source from a change in the store.

use std::collections::BTreeMap;

use aws_lc_rs::digest::{SHA256, digest as hash};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    Encoded, Result, Store,
    cli::stored::{Resource, everywhere},
    storage::RawStore,
};

/// No CRD has a name without a dot, so this is never served.
const LEDGERS: &str = "imports";

/// One object in the storage for each resource.
pub(super) struct Ledger {
    store: RawStore,
    contents: Contents,
    changed: bool,
}

#[derive(Default, Deserialize, Serialize)]
struct Contents {
    metadata: Value,
    /// The storage's revision is known to be above this.
    floor: u64,
    /// By key, what the source had when it last agreed with the store.
    digests: BTreeMap<String, u64>,
}

/// Stands for all of an object but its resourceVersion. It is stored, so it must stay the same across releases.
pub(super) fn digest(object: &Encoded) -> Result<u64> {
    let mut value: Value = object.decode()?;
    value["metadata"]["resourceVersion"] = Value::Null;
    value.sort_all_objects();
    let hash = hash(&SHA256, Encoded::new(&value)?.json().as_bytes());
    Ok(hash.as_ref()[..8].iter().fold(0, |number, byte| number << 8 | u64::from(*byte)))
}

impl Ledger {
    pub(super) async fn load(resource: &Resource) -> Result<Self> {
        let store = resource.storage.raw(LEDGERS);
        let contents = match store.get(&everywhere(), &resource.name).await {
            Err(error) if error.is_not_found() => {
                Contents { metadata: json!({"name": resource.name}), ..Contents::default() }
            }
            found => found?.decode()?,
        };
        Ok(Self { store, contents, changed: false })
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &String> {
        self.contents.digests.keys()
    }

    pub(super) fn get(&self, key: &str) -> Option<u64> {
        self.contents.digests.get(key).copied()
    }

    pub(super) fn set(&mut self, key: &str, digest: Option<u64>) {
        let before = match digest {
            Some(digest) => self.contents.digests.insert(key.into(), digest),
            None => self.contents.digests.remove(key),
        };
        self.changed |= before != digest;
    }

    /// This also raises the storage's revision when there was no object to write.
    pub(super) async fn save(mut self, floor: u64) -> Result<()> {
        if !self.changed && self.contents.floor >= floor {
            return Ok(());
        }
        self.contents.floor = self.contents.floor.max(floor);
        let (store, object) = (self.store.writing_above(floor), Encoded::new(&self.contents)?);
        match object.resource_version() {
            Some(_) => store.update(&everywhere(), object).await.map(drop),
            None => store.create(&everywhere(), object).await.map(drop),
        }
    }
}
