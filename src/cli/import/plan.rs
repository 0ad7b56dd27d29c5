//! What an import will write: a comparison of the source, the store and what was last imported.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{
    Progress,
    ledger::{Ledger, digest},
    source::Source,
};
use crate::{Encoded, Result, ServerError, base::timestamp, cli::stored::Resource};

/// How many objects a message names.
const NAMED: usize = 3;

#[derive(Clone, Copy)]
pub(super) struct Policy {
    pub prune: bool,
    pub overwrite: bool,
}

pub(super) struct Plan<'a> {
    pub resource: &'a Resource,
    pub steps: Vec<Step>,
    pub ledger: Ledger,
    unchanged: usize,
    /// Changed or deleted in the store alone.
    kept: Vec<String>,
    /// Gone from the source, and not pruned.
    gone: Vec<String>,
    conflicts: Vec<String>,
}

pub(super) struct Step {
    pub key: String,
    pub action: Action,
    /// For the ledger, once the action is done.
    pub digest: Option<u64>,
}

pub(super) enum Action {
    Create(Encoded),
    Update(Encoded),
    Delete(Encoded),
    /// The name now belongs to another uid.
    Replace {
        stored: Encoded,
        object: Encoded,
    },
}

impl<'a> Plan<'a> {
    pub(super) async fn new(source: Source<'a>, policy: Policy) -> Result<Self, ServerError> {
        let Source { resource, mut objects, listed, .. } = source;
        let unreadable = |error| resource.unreadable(error);
        let stored = resource.list(None).await?.into_vec().map_err(unreadable)?;
        let mut stored: BTreeMap<_, _> = stored.into_iter().map(|object| (object.key(), object)).collect();
        let ledger = Ledger::load(resource).await.map_err(unreadable)?;
        let keys: BTreeSet<String> = objects.keys().chain(ledger.keys()).cloned().collect();
        if policy.prune && !listed && objects.is_empty() && !keys.is_empty() {
            return Err(ServerError::new(format!(
                "the files hold no {}, so --prune would delete them all: check the files, or leave its CRD out",
                resource.name
            )));
        }

        let (steps, kept, gone, conflicts) = Default::default();
        let mut plan = Self { resource, steps, ledger, unchanged: 0, kept, gone, conflicts };
        let mut progress = Progress::new(resource, format!("of {} compared", keys.len()));
        for key in keys {
            let (object, stored) = (objects.remove(&key), stored.remove(&key));
            plan.decide(key, object, stored, policy).map_err(unreadable)?;
            progress.advance(1);
        }
        if plan.conflicts.is_empty() {
            return Ok(plan);
        }
        Err(ServerError::new(format!(
            "{}: the store has changes of its own to objects that differ in the source ({}), so nothing was written; \
             pass --overwrite to let the source win",
            resource.name,
            some_of(&plan.conflicts)
        )))
    }

    fn decide(&mut self, key: String, object: Option<Encoded>, stored: Option<Encoded>, policy: Policy) -> Result<()> {
        let object = object.map(|object| identified(object, stored.as_ref())).transpose()?;
        let (theirs, ours) = (object.as_ref().map(digest).transpose()?, stored.as_ref().map(digest).transpose()?);
        let imported = self.ledger.get(&key);
        if theirs == ours {
            self.unchanged += usize::from(ours.is_some());
            self.ledger.set(&key, theirs);
        } else if theirs.is_none() && !policy.prune {
            self.gone.push(key);
        } else if ours == imported || policy.overwrite {
            let action = match (object, stored) {
                (Some(object), Some(stored)) if object.uid() == stored.uid() => {
                    Action::Update(object.with_resource_version(stored.resource_version().unwrap_or_default()))
                }
                (Some(object), Some(stored)) => Action::Replace { stored, object },
                (Some(object), None) => Action::Create(object),
                (None, Some(stored)) => Action::Delete(stored),
                (None, None) => return Ok(()),
            };
            self.steps.push(Step { key, action, digest: theirs });
        } else if theirs == imported {
            self.kept.push(key);
        } else {
            self.conflicts.push(key);
        }
        Ok(())
    }

    pub(super) fn summary(&self) -> String {
        let count = |wanted: fn(&Action) -> bool| self.steps.iter().filter(|step| wanted(&step.action)).count();
        let (created, deleted) =
            (count(|it| matches!(it, Action::Create(_))), count(|it| matches!(it, Action::Delete(_))));
        let updated = self.steps.len() - created - deleted;
        let mut summary =
            format!("{created} created, {updated} updated, {deleted} deleted, {} unchanged", self.unchanged);
        for (keys, what, flag) in [
            (&self.kept, "newer in the store and kept", "--overwrite replaces"),
            (&self.gone, "gone from the source and kept", "--prune deletes"),
        ] {
            if !keys.is_empty() {
                summary += &format!(", {} {what} ({}; {flag} them)", keys.len(), some_of(keys));
            }
        }
        summary
    }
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

fn some_of(keys: &[String]) -> String {
    let named = keys[..keys.len().min(NAMED)].join(", ");
    if keys.len() > NAMED { format!("{named} and {} more", keys.len() - NAMED) } else { named }
}
