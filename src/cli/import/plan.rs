//! What an import will write: a comparison of the source, the store and what was last imported.
//!
//! All three come in the order of their keys, so one pass compares them with one object of each in memory.

use std::{fmt, fs::File, io, ops::Range};

use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    ledger::{Ledger, digest},
    progress::Progress,
    source::Sorted,
    spool::{self, Spool},
};
use crate::{Encoded, Error, Result, ServerError, base::timestamp, cli::stored::StoredResource};

/// How many objects a message names.
const NAMED: usize = 3;

#[derive(Clone, Copy)]
pub(super) struct Policy {
    pub prune: bool,
    pub overwrite: bool,
}

/// A plan for each resource, and the files that they refer to.
pub(super) struct Plans<'a> {
    pub plans: Vec<Plan<'a>>,
    pub steps: File,
    pub bodies: File,
}

pub(super) struct Plan<'a> {
    pub resource: &'a StoredResource,
    /// Where its steps are, in the order of their keys.
    pub steps: Range<u64>,
    pub ledger: Ledger,
    pub tally: Tally,
}

#[derive(Deserialize, Serialize)]
pub(super) struct Step {
    pub key: String,
    /// Where the stored object is, if it is to be deleted. Its name may then go to an object with another uid.
    pub delete: Option<Range<u64>>,
    /// Where the object to write is. It has a resourceVersion if it is an update.
    pub write: Option<Range<u64>>,
    /// What the ledger has now, and what it is to have if the step succeeds.
    pub before: Option<u64>,
    pub after: Option<u64>,
}

#[derive(Default)]
pub(super) struct Tally {
    created: usize,
    updated: usize,
    deleted: usize,
    unchanged: usize,
    /// Changed or deleted in the store alone.
    kept: Keys,
    /// Gone from the source, and not pruned.
    gone: Keys,
    conflicts: Keys,
    pub changes_ledger: bool,
}

/// What is known of one key.
struct Sides {
    key: String,
    object: Option<Encoded>,
    stored: Option<Encoded>,
    imported: Option<u64>,
}

struct Planner {
    policy: Policy,
    steps: Spool,
    bodies: Spool,
}

impl<'a> Plans<'a> {
    pub(super) async fn new(
        resources: &'a [StoredResource],
        source: Sorted,
        policy: Policy,
    ) -> Result<Self, ServerError> {
        let new_spool = || Spool::new().map_err(spool::failed);
        let mut planner = Planner {
            policy,
            steps: new_spool()?,
            bodies: new_spool()?,
        };
        let mut plans = Vec::new();
        for (index, resource) in resources.iter().enumerate() {
            plans.push(planner.plan(resource, index, &source).await?);
        }
        let steps = planner.steps.finish().map_err(spool::failed)?;
        Ok(Self {
            plans,
            steps,
            bodies: planner.bodies.finish().map_err(spool::failed)?,
        })
    }
}

impl Planner {
    async fn plan<'a>(
        &mut self,
        resource: &'a StoredResource,
        index: usize,
        source: &Sorted,
    ) -> Result<Plan<'a>, ServerError> {
        let unreadable = |error| resource.unreadable(error);
        let mut objects = source.objects(index);
        let mut store = resource.list(None).await?.items;
        let mut ledger = Ledger::load(resource).await.map_err(unreadable)?;

        let mut next_object = objects.next()?;
        let mut next_stored = store.try_next().await.map_err(unreadable)?;
        let mut next_imported = ledger.next().await.map_err(unreadable)?;
        if self.policy.prune
            && !source.is_listed
            && next_object.is_none()
            && next_imported.is_some()
        {
            return Err(ServerError::new(format!(
                "the files hold no {}, so --prune would delete them all: check the files, or leave its CRD out",
                resource.name
            )));
        }

        let start = self.steps.position();
        let mut tally = Tally::default();
        let mut progress = Progress::new(format!("{} compared", resource.name));
        loop {
            let keys = [
                next_object.as_ref().map(Encoded::key),
                next_imported.as_ref().map(|(key, _)| key.clone()),
            ];
            let Some(key) = keys.into_iter().flatten().min() else {
                break;
            };
            // Objects that were created in the store alone are none of an import's business.
            while let Some(passed) = next_stored.take_if(|stored| stored.key() < key) {
                next_stored = store.try_next().await.map_err(unreadable)?;
                if next_stored
                    .as_ref()
                    .is_some_and(|next| next.key() <= passed.key())
                {
                    return Err(unreadable(Error::internal_shown(
                        "its objects are not in order",
                    )));
                }
            }
            let stored = next_stored.clone().filter(|stored| stored.key() == key);
            let object = next_object.take_if(|object| object.key() == key);
            if object.is_some() {
                next_object = objects.next()?;
            }
            let imported = next_imported
                .take_if(|(other, _)| *other == key)
                .map(|(_, digest)| digest);
            if imported.is_some() {
                next_imported = ledger.next().await.map_err(unreadable)?;
            }
            let decision = decide(
                Sides {
                    key,
                    object,
                    stored,
                    imported,
                },
                self.policy,
                &mut tally,
            );
            self.record(decision.map_err(unreadable)?)
                .map_err(spool::failed)?;
            progress.advance();
        }
        if tally.conflicts.count > 0 {
            return Err(ServerError::new(format!(
                "{}: the store has changes of its own to objects that differ in the source ({}), so nothing was \
                 written; pass --overwrite to let the source win",
                resource.name, tally.conflicts
            )));
        }
        Ok(Plan {
            resource,
            steps: start..self.steps.position(),
            ledger,
            tally,
        })
    }

    fn record(
        &mut self,
        Decision {
            key,
            delete,
            write,
            before,
            after,
        }: Decision,
    ) -> io::Result<()> {
        let mut keep = |object: Encoded| self.bodies.append(object.json().as_bytes());
        let delete = delete.map(&mut keep).transpose()?;
        let write = write.map(&mut keep).transpose()?;
        self.steps.push(&Step {
            key,
            delete,
            write,
            before,
            after,
        })
    }
}

/// A [`Step`] whose objects are still in memory.
struct Decision {
    key: String,
    delete: Option<Encoded>,
    write: Option<Encoded>,
    before: Option<u64>,
    after: Option<u64>,
}

fn decide(
    Sides {
        key,
        object,
        stored,
        imported,
    }: Sides,
    policy: Policy,
    tally: &mut Tally,
) -> Result<Decision> {
    let object = object
        .map(|object| identified(object, stored.as_ref()))
        .transpose()?;
    let theirs = object.as_ref().map(digest).transpose()?;
    let ours = stored.as_ref().map(digest).transpose()?;
    let mut decision = Decision {
        key,
        delete: None,
        write: None,
        before: imported,
        after: imported,
    };
    if theirs == ours {
        tally.unchanged += usize::from(ours.is_some());
        decision.after = theirs;
    } else if theirs.is_none() && !policy.prune {
        tally.gone.add(&decision.key);
    } else if ours == imported || policy.overwrite {
        match (&object, &stored) {
            (Some(_), Some(_)) => tally.updated += 1,
            (Some(_), None) => tally.created += 1,
            (None, _) => tally.deleted += 1,
        }
        match (object, stored) {
            (Some(object), Some(stored)) if object.uid() == stored.uid() => {
                decision.write = Some(
                    object.with_resource_version(stored.resource_version().unwrap_or_default()),
                );
            }
            (object, stored) => {
                decision.delete = stored;
                decision.write = object;
            }
        }
        decision.after = theirs;
    } else if theirs == imported {
        tally.kept.add(&decision.key);
    } else {
        tally.conflicts.add(&decision.key);
    }
    tally.changes_ledger |= decision.after != imported;
    Ok(decision)
}

/// A manifest that no server has held gets what a create would give it, or keeps what it got the last time.
fn identified(object: Encoded, stored: Option<&Encoded>) -> Result<Encoded> {
    if object.uid().is_some() {
        return Ok(object);
    }
    let mut value: Value = object.decode()?;
    let stored: Value = stored.map(Encoded::decode).transpose()?.unwrap_or_default();
    let fresh: [(_, Value); 3] = [
        ("uid", uuid::Uuid::new_v4().to_string().into()),
        ("creationTimestamp", timestamp::now().into()),
        ("generation", 1.into()),
    ];
    for (field, fresh) in fresh {
        if value["metadata"][field].is_null() {
            value["metadata"][field] = stored["metadata"].get(field).cloned().unwrap_or(fresh);
        }
    }
    Encoded::new(&value)
}

impl Tally {
    pub(super) fn writes(&self) -> usize {
        self.created + self.updated + self.deleted
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            created,
            updated,
            deleted,
            unchanged,
            kept,
            gone,
            ..
        } = self;
        write!(
            f,
            "{created} created, {updated} updated, {deleted} deleted, {unchanged} unchanged"
        )?;
        if kept.count > 0 {
            write!(
                f,
                ", {} newer in the store and kept ({kept}; --overwrite replaces them)",
                kept.count
            )?;
        }
        if gone.count > 0 {
            write!(
                f,
                ", {} gone from the source and kept ({gone}; --prune deletes them)",
                gone.count
            )?;
        }
        Ok(())
    }
}

/// Counts keys, and remembers the first few.
#[derive(Default)]
struct Keys {
    first: Vec<String>,
    count: usize,
}

impl Keys {
    fn add(&mut self, key: &str) {
        if self.count < NAMED {
            self.first.push(key.into());
        }
        self.count += 1;
    }
}

impl fmt::Display for Keys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.first.join(", "))?;
        if self.count > NAMED {
            write!(f, " and {} more", self.count - NAMED)
        } else {
            Ok(())
        }
    }
}
