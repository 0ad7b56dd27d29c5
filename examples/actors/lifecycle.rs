//! Resume, suspend and delete. Each runs under the actor's lock, in steps that can all be done
//! twice, so that repeating a call finishes it wherever it failed.

use std::sync::Arc;

use kube::ResourceExt;
use kube_delegate::{Collection, Error, Result};

use crate::{
    api::{
        Actor, ActorSnapshot, ActorSnapshotSpec, ActorStatus, Preconditions, Reference, State,
        Volume,
    },
    locks::Locks,
    protocol::{Checkpoint, Restore},
    volumes::Drivers,
    workers::Pool,
};

pub(crate) struct Lifecycle {
    pub actors: Collection<Actor>,
    pub snapshots: Collection<ActorSnapshot>,
    pub locks: Locks,
    pub drivers: Drivers,
    pub pool: Arc<Pool>,
}

impl Lifecycle {
    pub(crate) async fn resume(
        self: Arc<Self>,
        actor: Actor,
        request: Preconditions,
    ) -> Result<Actor> {
        let steps = async {
            let actor = self.reread(&actor).await?;
            request.check(&actor)?;
            actor.require(&[State::Suspended, State::Resuming])?;
            if actor.metadata.deletion_timestamp.is_some() {
                return Err(Error::conflict("it is being deleted"));
            }
            let location = match actor.status().snapshot {
                Some(it) => Some(
                    self.snapshots
                        .in_namespace(&it.atespace)
                        .get(&it.name)
                        .await?
                        .spec
                        .location,
                ),
                None => None,
            };
            let volume = self.provision(&actor).await?;
            let worker = self.pool.claim(&actor).await?;
            self.record(&actor, |it| {
                (it.state, it.worker) = (State::Resuming, Some(worker.name_any()))
            })
            .await?;
            self.pool
                .restore(
                    &worker,
                    &Restore {
                        actor: actor.id(),
                        location,
                        volume,
                    },
                )
                .await?;
            self.record(&actor, |it| it.state = State::Running).await
        };
        self.locks.hold(&actor.id(), steps).await
    }

    pub(crate) async fn suspend(
        self: Arc<Self>,
        actor: Actor,
        request: Preconditions,
    ) -> Result<Actor> {
        let steps = async {
            let actor = self.reread(&actor).await?;
            request.check(&actor)?;
            actor.require(&[State::Running, State::Suspending])?;
            let name = match actor.status() {
                ActorStatus {
                    state: State::Suspending,
                    snapshot: Some(begun),
                    ..
                } => begun.name,
                _ => uuid::Uuid::new_v4().to_string(),
            };
            let snapshot = Reference {
                atespace: actor.atespace().into(),
                name: name.clone(),
            };
            self.record(&actor, |it| {
                (it.state, it.snapshot) = (State::Suspending, Some(snapshot.clone()))
            })
            .await?;
            let snapshots = self.snapshots.in_namespace(actor.atespace());
            if snapshots.get_opt(&name).await?.is_none() {
                let location = self
                    .pool
                    .checkpoint(&Checkpoint {
                        actor: actor.id(),
                        snapshot: name.clone(),
                    })
                    .await?;
                snapshots
                    .create(&ActorSnapshot::new(
                        &name,
                        ActorSnapshotSpec {
                            actor: actor.name_any(),
                            location,
                        },
                    ))
                    .await?;
            }
            self.pool.free(&actor).await?;
            self.record(&actor, |it| {
                (it.state, it.worker) = (State::Suspended, None)
            })
            .await
        };
        self.locks.hold(&actor.id(), steps).await
    }

    /// Gives up what the actor holds, and then runs `delete`.
    pub(crate) async fn dismantle(
        &self,
        actor: &Actor,
        delete: impl Future<Output = Result<Actor>>,
    ) -> Result<Actor> {
        let steps = async {
            // It may have been resumed before the lock was taken. If so, the Delegate starts again.
            if self.reread(actor).await?.resource_version() != actor.resource_version() {
                return Err(Error::stale());
            }
            // Taking off the last finalizer leads here too, without passing `validate_delete`.
            actor.require(&[State::Suspended])?;
            if let Some(volume) = actor.status().volume {
                self.drivers.delete(&volume.driver, actor.id()).await?;
            }
            // A resume may have died between claiming a worker and recording that.
            self.pool.free(actor).await?;
            delete.await
        };
        self.locks.hold(&actor.id(), steps).await
    }

    /// Gives the path of the actor's volume, if it wants one.
    async fn provision(&self, actor: &Actor) -> Result<Option<String>> {
        let Some(class) = &actor.spec.storage_class else {
            return Ok(None);
        };
        let driver = match actor.status().volume {
            Some(volume) => volume.driver,
            None => {
                // Recorded before the volume exists, so that a delete never misses one.
                let driver = self.drivers.of_class(class).await?;
                self.record(actor, |it| {
                    it.volume = Some(Volume {
                        driver: driver.clone(),
                        path: None,
                    })
                })
                .await?;
                driver
            }
        };
        let path = Some(self.drivers.create(&driver, actor.id()).await?);
        self.record(actor, |it| {
            it.volume = Some(Volume {
                driver: driver.clone(),
                path: path.clone(),
            })
        })
        .await?;
        Ok(path)
    }

    async fn reread(&self, actor: &Actor) -> Result<Actor> {
        let current = self
            .actors
            .in_namespace(actor.atespace())
            .get(&actor.name_any())
            .await?;
        same_as(actor).check(&current).map(|()| current)
    }

    /// Users can edit labels and the selector at any time, and `modify` then reads again.
    async fn record(
        &self,
        actor: &Actor,
        change: impl Fn(&mut ActorStatus) + Send + Sync,
    ) -> Result<Actor> {
        let edit = |current: &mut Actor| {
            same_as(actor)
                .check(current)
                .map(|()| change(current.status.get_or_insert_default()))
        };
        self.actors
            .in_namespace(actor.atespace())
            .modify(&actor.name_any(), edit)
            .await
    }
}

/// Tells an actor from a later one of the same name.
fn same_as(actor: &Actor) -> Preconditions {
    Preconditions {
        uid: actor.uid(),
        ..Preconditions::default()
    }
}
