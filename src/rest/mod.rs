//! The verbs, as kube-apiserver performs them on a custom resource: no HTTP and no generics.

mod admit;
mod batches;
mod commit;
mod connect;
mod content_version;
mod convert;
mod create;
mod decode;
mod delete;
mod endpoint;
mod fields;
mod filter;
mod hooks;
mod import;
mod list;
mod locks;
mod memory;
mod scale;
mod selectors;
mod strategy;
mod unversioned_pages;
mod update;
mod validate;
mod versions;
mod visibility;
mod watch;

use std::{sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
pub(crate) use convert::{Converter, without_waiting};
pub(crate) use decode::{Body, Syntax};
pub(crate) use endpoint::{DynStore, Endpoint, Hook, LookupHandler};
use futures::TryStreamExt;
pub(crate) use import::Unfit;
pub(crate) use list::Page;
pub(crate) use scale::scale_table;
pub(crate) use strategy::Part;
pub(crate) use update::UpdateKind;
pub(crate) use watch::{WatchEvent, WatchStart, Watcher};

use self::commit::Attempt;
use crate::{
    api::{
        admission::Admission,
        context::Context,
        definition::Version,
        store::{Capability, ListOptions, Verb},
    },
    base::{
        error::{Error, Result},
        memory::MemoryBudget,
        object::Encoded,
    },
    semantics::version::KubernetesVersion,
};

/// One authorized request to one version of one resource.
///
/// Its verbs are [`get`](Self::get), [`list`](Self::list), [`watch`](Self::watch), [`create`](Self::create),
/// [`update`](Self::update), [`delete`](Self::delete) and [`connect`](Self::connect), each in the file of that name.
#[derive(Clone, Copy)]
pub(crate) struct Call<'a> {
    pub endpoint: &'a Arc<Endpoint>,
    pub version: &'a Arc<Version>,
    pub ctx: &'a Context,
    pub admission: Option<&'a dyn Admission>,
    pub kubernetes: KubernetesVersion,
    pub max_object_bytes: usize,
    /// `None` for the server's own writes. They may be part of a request that holds memory, and would wait for it.
    pub memory: Option<&'a MemoryBudget>,
}

/// What a write answers with.
pub(crate) enum Outcome {
    Created(Encoded),
    /// Updated, unchanged, or marked for deletion.
    Kept(Encoded),
    Deleted(Encoded),
}

impl Outcome {
    pub(crate) fn into_object(self) -> Encoded {
        let (Self::Created(object) | Self::Kept(object) | Self::Deleted(object)) = self;
        object
    }
}

/// How often a write reads again after losing a race with another replica, or with the Store's other writers.
const MAX_ATTEMPTS: usize = 30;

impl Call<'_> {
    /// The object, at least as new as `not_older_than`.
    pub(crate) async fn get(self, name: &str, not_older_than: Option<&str>) -> Result<Encoded> {
        let stored = match not_older_than.filter(|version| self.endpoint.has(Capability::Versioned) && *version != "0")
        {
            Some(version) => self.if_visible(self.find_in_list(name, Some(version)).await?).await?,
            None => self.find(name).await?,
        };
        self.present(stored.ok_or_else(Error::not_found)?).await
    }

    /// The object as the Store holds it.
    async fn find(self, name: &str) -> Result<Option<Encoded>> {
        // A Store that ignores the namespace must not show one namespace's object in another.
        let here = |object: &Encoded| object.namespace().is_none() || object.namespace() == self.ctx.namespace();
        let found = self.find_anywhere(name).await?;
        self.if_visible(found.filter(|object| !self.endpoint.definition.namespaced || here(object))).await
    }

    /// Whatever has taken the name, even if the caller may not see it.
    async fn find_anywhere(self, name: &str) -> Result<Option<Encoded>> {
        if !self.endpoint.store_verbs.contains(Verb::Get) {
            return self.find_in_list(name, None).await;
        }
        match self.endpoint.store.get(self.ctx, name).await {
            Err(error) if error.is_not_found() => Ok(None),
            found => found.map(Some),
        }
    }

    async fn find_in_list(self, name: &str, not_older_than: Option<&str>) -> Result<Option<Encoded>> {
        let mut options = ListOptions { resource_version: not_older_than.map(Into::into), ..ListOptions::default() };
        options.field_selector.require("metadata.name", name);
        let wanted = |object: &Encoded| object.name() == name && object.namespace() == self.ctx.namespace();
        loop {
            let mut list = self.endpoint.store.list(self.ctx, &options).await?;
            while let Some(object) = list.items.try_next().await? {
                if wanted(&object) {
                    return Ok(Some(object));
                }
            }
            // A Store may page unasked, and a wrong 404 makes controllers delete things.
            if list.meta.continue_token.is_none() || list.meta.continue_token == options.continue_token {
                return Ok(None);
            }
            options.continue_token = list.meta.continue_token;
            options.resource_version = None;
        }
    }

    async fn present(self, stored: Encoded) -> Result<Encoded> {
        self.endpoint.present(stored, self.version).await
    }

    /// Names the object in a refusal.
    pub(crate) fn about(self, name: &str, error: Error) -> Error {
        error.about(self.endpoint.definition.subject(name))
    }

    /// Runs `attempt`, which reads and then writes `name`, until it is not overtaken between the two.
    async fn with_retries<F>(self, name: &str, attempt: impl Fn() -> F) -> Result<Outcome>
    where
        F: Future<Output = Result<Attempt>>,
    {
        let _lock = self.endpoint.locks.lock(self.ctx.namespace(), name).await;
        let mut pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(1))
            .with_max_delay(Duration::from_millis(20))
            .with_factor(1.3)
            .with_jitter()
            .without_max_times()
            .build();
        for failures in 0..MAX_ATTEMPTS {
            // One lost race is common, and says nothing of the next.
            if failures > 1 {
                tokio::time::sleep(pauses.next().unwrap_or_default()).await;
            }
            if let Attempt::Done(outcome) = attempt().await? {
                return Ok(outcome);
            }
        }
        Err(Error::stale())
    }
}
