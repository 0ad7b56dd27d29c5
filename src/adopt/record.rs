//! How far a group's move has come. It is kept in the store, beside the objects that it speaks of.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::crd::Crd;
use crate::{
    api::{
        context::Context,
        store::{Store, WatchOptions},
        watch::Watch,
    },
    base::object::Encoded,
    cluster::untyped::{Failure, Result},
    storage::{RawStore, Storage},
};

const RESOURCE: &str = "adoptions.internal.delegate.example.com";

const RENEW_EVERY: Duration = Duration::from_secs(2);
/// A lock whose record has not changed for this long is taken from its holder.
const LOCK_EXPIRES: Duration = Duration::from_secs(8);
const LOCK_POLL: Duration = Duration::from_millis(200);

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(super) struct Record {
    /// Tells this database from any other. Empty until the record is first written.
    pub id: String,
    #[serde(rename = "standing")]
    pub state: GroupState,
    /// By the CRD's name.
    pub resources: BTreeMap<String, Entry>,
    /// The CRDs that went with all their objects. A saved copy of one may come back, our finalizer and all.
    #[serde(default)]
    pub deleted: BTreeSet<String>,
    /// The version of Kubernetes on which a seal was last seen to work.
    #[serde(default)]
    pub seal_confirmed_on: String,
    /// Its objects have taken the place of others in etcd, and those may have dependents that `resume` has to keep.
    #[serde(default)]
    pub awaits_resume: bool,
    /// The replica that is at work, if any.
    holder: Option<String>,
    renewals: u64,
    /// The store's revision when the record was last written.
    #[serde(skip)]
    pub revision: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub(super) enum GroupState {
    #[default]
    Adopted,
    /// `release` is at work, and nobody else is served.
    Frozen,
    /// What the store holds is out of date.
    Released,
}

/// One CRD's move.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(super) struct Entry {
    /// The CRD's.
    pub uid: String,
    pub phase: Phase,
    /// Whether clients are let in. That waits for the CRD's finalizer, without which its deletion could be missed.
    pub is_open: bool,
    /// The revision of etcd up to which every change has reached the store.
    pub copied_until: u64,
    /// The revision of the store when clients were let in. An object above it is no longer just a copy.
    pub opened_at: u64,
    /// The objects that were written both in etcd and in the store. Their copies in etcd are not removed.
    pub conflicts: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub(super) enum Phase {
    /// etcd is the truth, and the store serves nobody.
    Copying,
    /// The store is the truth, but requests from before the switch may still write to etcd or watch it.
    Draining,
    /// The copies in etcd are being removed.
    Cleaning,
    Done,
}

impl Entry {
    pub(super) fn new(crd: &Crd, phase: Phase) -> Self {
        Self {
            uid: crd.uid().into(),
            phase,
            is_open: false,
            copied_until: 0,
            opened_at: 0,
            conflicts: BTreeSet::new(),
        }
    }

    /// Has every copy in etcd removed, whatever has been written to it.
    pub(super) fn discard_copies(&mut self) {
        self.phase = Phase::Cleaning;
        self.copied_until = u64::MAX;
        self.conflicts.clear();
    }

    pub(super) fn is_discarding_copies(&self) -> bool {
        self.phase == Phase::Cleaning && self.copied_until == u64::MAX
    }

    /// Goes back to looking for writes in etcd, since clients could reach it again.
    pub(super) fn drain_again(&mut self) {
        if self.phase > Phase::Draining {
            self.phase = Phase::Draining;
            // Copies have been removed, so their absence no longer means a deletion.
            self.opened_at = 0;
        }
    }
}

impl Record {
    /// The entry of this very CRD, and not of an earlier one of its name.
    pub(super) fn entry(&self, crd: &Crd) -> Option<&Entry> {
        self.resources
            .get(crd.name())
            .filter(|entry| entry.uid == crd.uid())
    }

    pub(super) fn phase(&self, crd: &Crd) -> Option<Phase> {
        self.entry(crd).map(|entry| entry.phase)
    }

    /// After a release that was given up. The copies that it made would otherwise come back as objects.
    pub(super) fn take_back(&mut self) {
        self.state = GroupState::Adopted;
        self.resources
            .values_mut()
            .filter(|entry| entry.phase > Phase::Copying)
            .for_each(Entry::discard_copies);
    }

    /// After a release, for a group that is to be adopted again.
    pub(super) fn start_over(&mut self) {
        self.resources.clear();
        self.deleted.clear();
        self.state = GroupState::Adopted;
    }
}

/// Reads one group's record, even while the storage is held.
#[derive(Clone)]
pub(super) struct Records {
    store: RawStore,
    group: String,
}

impl Records {
    pub(super) fn new(storage: &Storage, group: &str) -> Self {
        Self {
            store: storage.raw(RESOURCE),
            group: group.into(),
        }
    }

    /// The default one if there is none yet.
    pub(super) async fn read(&self) -> Result<Record> {
        let stored = match self.store.get(&Context::ignoring_hold(), &self.group).await {
            Err(error) if error.is_not_found() => return Ok(Record::default()),
            found => found?,
        };
        #[derive(Deserialize)]
        struct Stored {
            record: Record,
        }
        let record = stored.decode::<Stored>()?.record;
        Ok(Record {
            revision: super::objects::revision(&stored),
            ..record
        })
    }

    /// Has an event whenever any group's record is written.
    pub(super) async fn changes(&self) -> Result<Watch<Encoded>> {
        Ok(self
            .store
            .watch(&Context::ignoring_hold(), &WatchOptions::default())
            .await?)
    }

    /// Waits until no other replica is at work on the group.
    pub(super) async fn lock(&self, holder: &str) -> Result<Lock> {
        let mut seen = 0;
        let mut unchanged_since = Instant::now();
        loop {
            let mut record = self.read().await?;
            if record.revision != seen {
                seen = record.revision;
                unchanged_since = Instant::now();
            }
            if record.holder.as_deref().is_none_or(|other| other == holder)
                || unchanged_since.elapsed() > LOCK_EXPIRES
            {
                record.holder = Some(holder.into());
                if record.id.is_empty() {
                    record.id = uuid::Uuid::new_v4().to_string();
                }
                if self.write(&record, 0).await? {
                    return Ok(Lock {
                        records: self.clone(),
                        holder: holder.into(),
                    });
                }
            }
            sleep(LOCK_POLL).await;
        }
    }

    /// False if someone else has written since `record` was read.
    async fn write(&self, record: &Record, above: u64) -> Result<bool> {
        let object = Encoded::new(&json!({
            "apiVersion": "internal.delegate.example.com/v1",
            "kind": "Adoption",
            "metadata": {"name": self.group},
            "record": record,
        }))?;
        let store = self.store.clone().writing_above(above);
        let written = match record.revision {
            0 => store.create(&Context::ignoring_hold(), object).await,
            read => {
                store
                    .update(
                        &Context::ignoring_hold(),
                        object.with_resource_version(&read.to_string()),
                    )
                    .await
            }
        };
        match written {
            Err(error) if error.code() == 409 => Ok(false),
            written => Ok(written.map(|_| true)?),
        }
    }
}

/// The right to move a group. A holder that stalls may lose it unawares, so each use checks that it has not.
pub(super) struct Lock {
    records: Records,
    holder: String,
}

impl Lock {
    pub(super) async fn read(&self) -> Result<Record> {
        let record = self.records.read().await?;
        if record.holder.as_ref() != Some(&self.holder) {
            return Err(Failure::new("another replica has taken over"));
        }
        Ok(record)
    }

    pub(super) async fn update(&self, change: impl Fn(&mut Record) + Send) -> Result<()> {
        self.update_above(0, change).await
    }

    /// Also raises the store's revisions above `floor`.
    pub(super) async fn update_above(
        &self,
        floor: u64,
        change: impl Fn(&mut Record) + Send,
    ) -> Result<()> {
        loop {
            let mut record = self.read().await?;
            change(&mut record);
            if self.records.write(&record, floor).await? {
                return Ok(());
            }
        }
    }

    pub(super) async fn update_entry(
        &self,
        crd: &Crd,
        change: impl Fn(&mut Entry) + Send + Sync,
    ) -> Result<()> {
        self.update(|record| {
            record
                .resources
                .get_mut(crd.name())
                .into_iter()
                .for_each(&change)
        })
        .await
    }

    /// Returns only if the lock could not be renewed.
    pub(super) async fn hold(&self) -> Failure {
        loop {
            sleep(RENEW_EVERY).await;
            if let Err(failure) = self.update(|record| record.renewals += 1).await {
                return failure;
            }
        }
    }

    /// If this fails, the lock expires.
    pub(super) async fn release(self) {
        let _ = self.update(|record| record.holder = None).await;
    }
}
