//! What may be created, changed and deleted. These are hooks, so they only read.

use kube::ResourceExt;
use kube_delegate::{Collection, Error, ListOptions, Result, Storage};

use crate::api::{Actor, ActorSnapshot, ActorStatus, Atespace, Reference, Scope, SnapshotTag};

#[derive(Clone)]
pub(crate) struct Rules {
    atespaces: Collection<Atespace>,
    actors: Collection<Actor>,
    snapshots: Collection<ActorSnapshot>,
    tags: Collection<SnapshotTag>,
}

impl Rules {
    pub(crate) fn new(storage: &Storage) -> Self {
        Self {
            atespaces: storage.collection(),
            actors: storage.collection(),
            snapshots: storage.collection(),
            tags: storage.collection(),
        }
    }

    pub(crate) async fn check_empty(self, atespace: Atespace) -> Result<()> {
        let (name, one) = (
            atespace.name_any(),
            ListOptions::default().with_page(1, None),
        );
        if let Some(actor) = self.actors.in_namespace(&name).list(&one).await?.first() {
            return Err(Error::conflict(format!(
                "it still has the actor {:?}",
                actor.name_any()
            )));
        }
        match self.tags.in_namespace(&name).list(&one).await?.first() {
            Some(tag) => Err(Error::conflict(format!(
                "it still has the tag {:?}",
                tag.name_any()
            ))),
            None => Ok(()),
        }
    }

    /// A new actor starts Suspended, at the snapshot that its tag names now.
    pub(crate) async fn admit_actor(self, old: Option<Actor>, new: Actor) -> Result<Actor> {
        if let Some(old) = old {
            unchanged("spec.sourceTag", &old.spec.source_tag, &new.spec.source_tag)?;
            unchanged(
                "spec.storageClass",
                &old.spec.storage_class,
                &new.spec.storage_class,
            )?;
            return Ok(new);
        }
        self.require_atespace(new.atespace()).await?;
        let snapshot = match &new.spec.source_tag {
            Some(_) if new.spec.storage_class.is_some() => {
                return Err(Error::invalid(
                    "spec.storageClass",
                    "a clone cannot have a volume",
                ));
            }
            Some(tag) => Some(self.resolve(tag, new.atespace()).await?),
            None => None,
        };
        Ok(Actor {
            status: Some(ActorStatus {
                snapshot,
                ..ActorStatus::default()
            }),
            ..new
        })
    }

    pub(crate) async fn check_tag(self, old: Option<SnapshotTag>, new: SnapshotTag) -> Result<()> {
        if let Some(old) = old {
            return unchanged("spec.snapshot", &old.spec.snapshot, &new.spec.snapshot);
        }
        let atespace = new.namespace().unwrap_or_default();
        self.require_atespace(&atespace).await?;
        let snapshot = self
            .snapshots
            .in_namespace(&atespace)
            .get_opt(&new.spec.snapshot)
            .await?;
        snapshot
            .map(drop)
            .ok_or_else(|| Error::invalid("spec.snapshot", "this atespace has no such snapshot"))
    }

    async fn require_atespace(&self, name: &str) -> Result<()> {
        let atespace = self.atespaces.get_opt(name).await?;
        atespace.map(drop).ok_or_else(|| {
            Error::conflict(format!("there is no atespace {name:?}; create it first"))
        })
    }

    /// A private tag gets the same refusal as a missing one, so that its name stays private too.
    async fn resolve(&self, tag: &Reference, own: &str) -> Result<Reference> {
        let atespace = if tag.atespace.is_empty() {
            own
        } else {
            &tag.atespace
        };
        let found = self.tags.in_namespace(atespace).get_opt(&tag.name).await?;
        found
            .filter(|tag| atespace == own || tag.spec.scope == Scope::Published)
            .map(|tag| Reference {
                atespace: atespace.into(),
                name: tag.spec.snapshot,
            })
            .ok_or_else(|| {
                Error::invalid(
                    "spec.sourceTag",
                    "must name a tag of this atespace, or a Published one",
                )
            })
    }
}

fn unchanged<T: PartialEq>(field: &str, old: &T, new: &T) -> Result<()> {
    if old == new {
        Ok(())
    } else {
        Err(Error::invalid(field, "field is immutable"))
    }
}
