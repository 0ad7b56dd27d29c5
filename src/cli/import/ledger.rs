//! What earlier imports brought. It tells a change in the source from a change in the store.
//!
//! A resource's ledger is a head, which holds the last of its entries, and pages that hold those before.
//! New pages count only once the head names them, so a ledger is replaced whole or not at all.

use std::collections::BTreeMap;

use aws_lc_rs::digest::{SHA256, digest as hash};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    Encoded, Result, Store,
    cli::stored::{LEDGERS, StoredResource, everywhere},
    storage::RawStore,
};

const PAGE_ENTRIES: usize = 2048;

/// By key, what the source had when it last agreed with the store.
type Digests = BTreeMap<String, u64>;

#[derive(Default, Deserialize, Serialize)]
struct Head {
    metadata: Value,
    /// The storage's revision is known to be above this.
    floor: u64,
    #[serde(default)]
    pages: Pages,
    digests: Digests,
}

#[derive(Default, Deserialize, Serialize)]
struct Pages {
    prefix: String,
    count: usize,
}

#[derive(Deserialize, Serialize)]
struct Page {
    metadata: Value,
    digests: Digests,
}

impl Pages {
    fn name(&self, number: usize) -> String {
        format!("{}-{number}", self.prefix)
    }

    /// A page that stays behind takes up room, but is never read.
    async fn discard(&self, store: &RawStore) {
        for number in 0..self.count {
            if let Ok(page) = store.get(&everywhere(), &self.name(number)).await {
                let _ = store.delete(&everywhere(), page).await;
            }
        }
    }
}

/// Stands for all of an object but its resourceVersion. It is stored, so it must stay the same across releases.
pub(super) fn digest(object: &Encoded) -> Result<u64> {
    let mut value: Value = object.decode()?;
    value["metadata"]["resourceVersion"] = Value::Null;
    value.sort_all_objects();
    let hash = hash(&SHA256, Encoded::new(&value)?.json().as_bytes());
    Ok(hash.as_ref()[..8]
        .iter()
        .fold(0, |number, byte| number << 8 | u64::from(*byte)))
}

/// The ledger as it is stored, to be read once.
pub(super) struct Ledger {
    store: RawStore,
    head: Head,
    pages_read: usize,
    /// What is left of the page that was read last.
    unread: Digests,
}

impl Ledger {
    pub(super) async fn load(resource: &StoredResource) -> Result<Self> {
        let store = resource.storage.raw(LEDGERS);
        let head = match store.get(&everywhere(), &resource.name).await {
            Err(error) if error.is_not_found() => Head {
                metadata: json!({"name": resource.name}),
                ..Head::default()
            },
            found => found?.decode()?,
        };
        Ok(Self {
            store,
            head,
            pages_read: 0,
            unread: Digests::new(),
        })
    }

    /// The next key, in order, and its digest.
    pub(super) async fn next(&mut self) -> Result<Option<(String, u64)>> {
        if self.unread.is_empty() && self.pages_read < self.head.pages.count {
            let page = self
                .store
                .get(&everywhere(), &self.head.pages.name(self.pages_read))
                .await?;
            self.unread = page.decode::<Page>()?.digests;
            self.pages_read += 1;
        }
        Ok(self
            .unread
            .pop_first()
            .or_else(|| self.head.digests.pop_first()))
    }

    pub(super) fn is_above(&self, floor: u64) -> bool {
        self.head.floor >= floor
    }

    /// Starts the ledger that is to take its place.
    pub(super) fn rewrite(self, floor: u64) -> NewLedger {
        let pages = Pages {
            prefix: uuid::Uuid::new_v4().to_string(),
            count: 0,
        };
        let head = Head {
            metadata: self.head.metadata,
            floor: self.head.floor.max(floor),
            pages,
            digests: Digests::new(),
        };
        NewLedger {
            store: self.store.writing_above(floor),
            head,
            replaced: self.head.pages,
        }
    }
}

pub(super) struct NewLedger {
    store: RawStore,
    head: Head,
    replaced: Pages,
}

impl NewLedger {
    /// Keys must come in order.
    pub(super) async fn push(&mut self, key: String, digest: u64) -> Result<()> {
        self.head.digests.insert(key, digest);
        if self.head.digests.len() == PAGE_ENTRIES {
            let metadata = json!({"name": self.head.pages.name(self.head.pages.count)});
            let page = Page {
                metadata,
                digests: std::mem::take(&mut self.head.digests),
            };
            self.store
                .create(&everywhere(), Encoded::new(&page)?)
                .await?;
            self.head.pages.count += 1;
        }
        Ok(())
    }

    /// This also raises the storage's revision when there was no object to write.
    pub(super) async fn save(self) -> Result<()> {
        let head = Encoded::new(&self.head)?;
        match head.resource_version() {
            Some(_) => self.store.update(&everywhere(), head).await?,
            None => self.store.create(&everywhere(), head).await?,
        };
        self.replaced.discard(&self.store).await;
        Ok(())
    }
}
