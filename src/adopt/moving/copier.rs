//! Brings one resource in the store into step with etcd.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use futures::{StreamExt, TryStreamExt, future::try_join_all, stream::BoxStream};
use kube::core::WatchEvent;
use serde_json::Value;

use crate::{
    adopt::{
        Group, cleanup,
        crd::Crd,
        etcd_version,
        objects::{self, CONCURRENT_WRITES, everywhere},
        progress::Progress,
        record::{Entry, Lock, Phase},
    },
    api::store::Store,
    base::object::Encoded,
    cluster::untyped::{Failure, ResourcePath, Result, json},
    storage::RawStore,
};

/// The record has to hold their names.
const MAX_CONFLICTS: usize = 1000;

/// The events of a watch, as many at a time as have arrived.
pub(super) type Batches = BoxStream<'static, Vec<WatchEvent<Value>>>;

pub(super) struct Copier<'a> {
    pub crd: &'a Crd,
    /// The revision of etcd up to which every change has reached the store.
    pub copied_until: u64,
    /// Whether an object that a list of etcd lacks was deleted by a client, and not removed by a cleanup.
    pub trusts_absence: bool,
    group: &'a Group,
    lock: &'a Lock,
    store: RawStore,
    /// The version through which etcd is read.
    version: &'a str,
    /// Set once clients write to the store. Until then etcd always wins.
    opened_at: Option<u64>,
    /// The revisions of our own writes since then, by key.
    written: HashMap<String, u64>,
    conflicts: BTreeSet<String>,
}

/// What etcd and the store have under one key.
struct Pair {
    key: String,
    in_etcd: Option<Value>,
    stored: Option<Encoded>,
}

enum Outcome {
    Unchanged,
    Written(u64),
    /// Clients have written it on both sides.
    Conflict,
}

impl<'a> Copier<'a> {
    pub(super) fn new(
        group: &'a Group,
        lock: &'a Lock,
        crd: &'a Crd,
        entry: &Entry,
        version: &'a str,
    ) -> Self {
        let is_open = entry.phase != Phase::Copying;
        Self {
            crd,
            copied_until: entry.copied_until,
            trusts_absence: !is_open,
            group,
            lock,
            store: group.storage.raw(crd.name()).without_history(),
            version,
            opened_at: is_open.then_some(entry.opened_at),
            written: HashMap::new(),
            conflicts: entry.conflicts.clone(),
        }
    }

    pub(super) fn uses_etcd_version(&self) -> bool {
        self.version == etcd_version::NAME
    }

    pub(super) fn use_etcd_version(&mut self) {
        self.version = etcd_version::NAME;
    }

    /// Compares every object. Both sides list in the same order, so neither has to fit in memory.
    ///
    /// If it uses the etcd version, the caller has opened that.
    pub(super) async fn copy_all(&mut self) -> Result<()> {
        let step = if self.uses_etcd_version() {
            "checked against etcd"
        } else {
            "copied from etcd"
        };
        let mut progress = Progress::new(self.crd.name(), step, Some(&self.group.activity));
        let mut pages = self.group.cluster.pages(self.resource().all());
        let mut in_store = objects::list(&self.store).await?;
        let mut next_stored = in_store.try_next().await?;
        let mut listed_at = None;
        let mut last_key = String::new();
        let mut pairs = Vec::new();
        while let Some(page) = pages.next().await? {
            listed_at = listed_at.or(Some(page.revision));
            progress.expect(&page);
            progress.advance(page.objects.len());
            for object in page.objects {
                let key = json::key(&object);
                if key <= last_key {
                    return Err(Failure::new(format!(
                        "the cluster lists {} out of order",
                        self.crd.name()
                    )));
                }
                let mut namesake = None;
                while let Some(stored) = next_stored.take_if(|stored| stored.key() <= key) {
                    if stored.key() == key {
                        namesake = Some(stored);
                    } else {
                        self.add_absent(&mut pairs, stored).await?;
                    }
                    next_stored = in_store.try_next().await?;
                }
                last_key.clone_from(&key);
                pairs.push(Pair {
                    key,
                    in_etcd: Some(object),
                    stored: namesake,
                });
            }
            self.reconcile(std::mem::take(&mut pairs)).await?;
        }
        while let Some(stored) = next_stored {
            self.add_absent(&mut pairs, stored).await?;
            next_stored = in_store.try_next().await?;
        }
        self.reconcile(pairs).await?;
        progress.finish();
        self.reached(listed_at.unwrap_or(self.copied_until)).await
    }

    /// The changes that have not reached the store. The stream ends at once if etcd no longer has them.
    pub(super) async fn watch(&self) -> Result<Batches> {
        let events = self
            .group
            .cluster
            .watch(&self.resource().all(), self.copied_until)
            .await?;
        Ok(events.ready_chunks(CONCURRENT_WRITES).boxed())
    }

    pub(super) async fn copy_events(&mut self, events: Vec<WatchEvent<Value>>) -> Result<()> {
        let mut latest = BTreeMap::new();
        let mut revision = self.copied_until;
        for event in events {
            let exists = !matches!(event, WatchEvent::Deleted(_));
            if let WatchEvent::Added(object)
            | WatchEvent::Modified(object)
            | WatchEvent::Deleted(object) = event
            {
                revision = json::revision(&object);
                latest.insert(json::key(&object), (object, exists));
            }
        }
        let reads: Vec<_> = latest
            .values()
            .map(|(object, _)| objects::namesake(&self.store, object))
            .collect();
        let namesakes = try_join_all(reads).await?;
        let mut pairs = Vec::new();
        for ((key, (object, exists)), stored) in latest.into_iter().zip(namesakes) {
            pairs.push(Pair {
                key,
                in_etcd: exists.then_some(object),
                stored,
            });
        }
        self.reconcile(pairs).await?;
        self.reached(revision).await
    }

    fn resource(&self) -> ResourcePath {
        self.crd.resource(self.version)
    }

    async fn add_absent(&mut self, pairs: &mut Vec<Pair>, stored: Encoded) -> Result<()> {
        if self.trusts_absence && self.is_only_a_copy(&stored) {
            pairs.push(Pair {
                key: stored.key(),
                in_etcd: None,
                stored: Some(stored),
            });
        }
        if pairs.len() >= CONCURRENT_WRITES {
            self.reconcile(std::mem::take(pairs)).await?;
        }
        Ok(())
    }

    /// Once clients write to the store, copying a change a second time could bring back what they have deleted.
    async fn reached(&mut self, revision: u64) -> Result<()> {
        self.copied_until = revision;
        if self.opened_at.is_none() {
            return Ok(());
        }
        let save = |entry: &mut Entry| {
            entry.copied_until = revision;
            entry.conflicts.clone_from(&self.conflicts);
        };
        self.lock.update_entry(self.crd, save).await
    }

    async fn reconcile(&mut self, mut pairs: Vec<Pair>) -> Result<()> {
        pairs.retain(|pair| !self.was_copied(pair));
        if pairs.is_empty() {
            return Ok(());
        }
        // Both sides were read before this check, and each write holds only if the store is as it was read. So a
        // replica that has stalled and lost the lock overwrites nothing.
        self.lock.read().await?;
        let keys: Vec<_> = pairs.iter().map(|pair| pair.key.clone()).collect();
        let writes: Vec<_> = pairs.into_iter().map(|pair| self.copy(pair)).collect();
        let outcomes = try_join_all(writes).await?;
        if self.opened_at.is_some() {
            for (key, outcome) in keys.into_iter().zip(outcomes) {
                self.note_late_write(key, outcome)?;
            }
        }
        Ok(())
    }

    fn note_late_write(&mut self, key: String, outcome: Outcome) -> Result<()> {
        let name = self.crd.name();
        match outcome {
            Outcome::Unchanged => {}
            Outcome::Written(revision) => {
                tracing::debug!(
                    "{name}: {key} was written in etcd after the switch, and has been copied"
                );
                self.written.insert(key, revision);
            }
            Outcome::Conflict if self.conflicts.len() >= MAX_CONFLICTS => {
                return Err(Failure::new(format!(
                    "over {MAX_CONFLICTS} objects of {name} differ between etcd and the store, so etcd is left as it is"
                )));
            }
            Outcome::Conflict => {
                tracing::warn!(
                    "{name}: {key} was written both in etcd and in the store; \
                     the store's version is served, and etcd's is not removed"
                );
                self.conflicts.insert(key);
            }
        }
        Ok(())
    }

    /// The etcd version cannot convert, so what came through a real version must not be replaced by what it shows.
    fn was_copied(&self, pair: &Pair) -> bool {
        let Some(object) = pair.in_etcd.as_ref().filter(|_| self.uses_etcd_version()) else {
            return false;
        };
        let is_known = self.opened_at.is_some() || pair.stored.is_some();
        cleanup::is_discarded(object) || (is_known && json::revision(object) <= self.copied_until)
    }

    /// Whether no client has written it in the store.
    fn is_only_a_copy(&self, stored: &Encoded) -> bool {
        let revision = objects::revision(stored);
        self.opened_at.is_none_or(|opened_at| revision <= opened_at)
            || self.written.get(&stored.key()) == Some(&revision)
    }

    async fn copy(
        &self,
        Pair {
            in_etcd, stored, ..
        }: Pair,
    ) -> Result<Outcome> {
        let in_etcd_at = in_etcd.as_ref().map_or(0, json::revision);
        let store = self
            .store
            .clone()
            .writing_above(objects::floor_above(in_etcd_at));
        let wanted = in_etcd.map(|object| self.as_stored(object)).transpose()?;
        let ctx = everywhere();
        let written = match (wanted, stored) {
            (None, None) => return Ok(Outcome::Unchanged),
            (Some(wanted), None) => store.create(&ctx, wanted).await?,
            (Some(wanted), Some(stored)) if has_content(&stored, &wanted)? => {
                return Ok(Outcome::Unchanged);
            }
            (_, Some(stored)) if !self.is_only_a_copy(&stored) => return Ok(Outcome::Conflict),
            (None, Some(stored)) => store.delete(&ctx, stored).await?,
            (Some(wanted), Some(stored)) if wanted.uid() == stored.uid() => {
                store
                    .update(
                        &ctx,
                        wanted.with_resource_version(stored.resource_version().unwrap_or_default()),
                    )
                    .await?
            }
            (Some(wanted), Some(stored)) => {
                store.delete(&ctx, stored).await?;
                store.create(&ctx, wanted).await?
            }
        };
        Ok(Outcome::Written(objects::revision(&written)))
    }

    /// What is copied through the etcd version was written lately, and so in the storage version.
    fn as_stored(&self, mut object: Value) -> Result<Encoded> {
        let version = if self.uses_etcd_version() {
            self.crd.storage_version()
        } else {
            self.version
        };
        object["apiVersion"] = self.crd.api_version(version).into();
        json::remove(&mut object, "/metadata", "resourceVersion");
        Encoded::new(&object).map_err(|error| {
            Failure::new(format!(
                "cannot store {} {}: {error}",
                self.crd.name(),
                json::key(&object)
            ))
        })
    }
}

/// Whether they differ in nothing but their resourceVersion.
fn has_content(stored: &Encoded, wanted: &Encoded) -> Result<bool> {
    let mut stored: Value = stored.decode()?;
    json::remove(&mut stored, "/metadata", "resourceVersion");
    Ok(stored == wanted.decode::<Value>()?)
}
