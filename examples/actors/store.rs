//! Actors are kept in the built-in storage. They have a Store because deleting one has side effects.

use std::sync::Arc;

use kube_delegate::{Context, List, ListOptions, Result, Store, Stored, Watch, WatchOptions};

use crate::{api::Actor, lifecycle::Lifecycle};

pub(crate) struct ActorStore {
    pub actors: Stored<Actor>,
    pub lifecycle: Arc<Lifecycle>,
}

impl Store<Actor> for ActorStore {
    async fn get(&self, ctx: &Context, name: &str) -> Result<Actor> {
        self.actors.get(ctx, name).await
    }

    async fn list(&self, ctx: &Context, options: &ListOptions) -> Result<List<Actor>> {
        self.actors.list(ctx, options).await
    }

    async fn create(&self, ctx: &Context, actor: Actor) -> Result<Actor> {
        self.actors.create(ctx, actor).await
    }

    async fn update(&self, ctx: &Context, actor: Actor) -> Result<Actor> {
        self.actors.update(ctx, actor).await
    }

    async fn delete(&self, ctx: &Context, actor: Actor) -> Result<Actor> {
        self.lifecycle
            .dismantle(&actor, self.actors.delete(ctx, actor.clone()))
            .await
    }

    async fn watch(&self, ctx: &Context, options: &WatchOptions) -> Result<Watch<Actor>> {
        self.actors.watch(ctx, options).await
    }
}
