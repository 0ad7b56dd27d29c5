//! The verbs.

use std::{pin::pin, sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::TryStreamExt;
use serde_json::Value;

use super::{
    Body, Endpoint, Page, Part, UpdateKind, WatchStart, Watcher, commit::Attempt, filter::Filter,
    marked_version::unmarked, unversioned_pages::Place, update::Update, watch::WatchRequest,
};
use crate::{
    api::{
        admission::Admission,
        context::Context,
        definition::Version,
        store::{Capability, ListOptions, Verb, WatchOptions},
    },
    base::{
        error::{Error, Result},
        memory::RequestMemory,
        object::Encoded,
        object_size,
    },
    semantics::{codec::Parsed, version::KubernetesVersion},
};

/// One authorized request to one version of one resource.
///
/// Each verb begins here. The other files of this folder have the steps that the verbs are made of.
#[derive(Clone, Copy)]
pub(crate) struct Call<'a> {
    pub endpoint: &'a Arc<Endpoint>,
    pub version: &'a Arc<Version>,
    pub ctx: &'a Context,
    pub admission: Option<&'a dyn Admission>,
    pub kubernetes: KubernetesVersion,
    pub max_object_bytes: usize,
    /// `None` for the server's own writes. They may be part of a request that holds memory, and would wait for it.
    pub memory: Option<&'a RequestMemory>,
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

/// How much of each object the reply to a list has.
#[derive(Clone, Copy)]
pub(crate) enum Shown {
    Metadata,
    /// With the metadata.
    Columns,
    Everything,
}

/// How often a write reads again after losing a race with another replica, or with the Store's other writers.
const MAX_ATTEMPTS: usize = 30;

impl<'a> Call<'a> {
    /// For reads that are no request's: there is no admission, and no limit on memory.
    pub(crate) fn of_server(
        endpoint: &'a Arc<Endpoint>,
        version: &'a Arc<Version>,
        ctx: &'a Context,
    ) -> Self {
        Self {
            endpoint,
            version,
            ctx,
            admission: None,
            kubernetes: KubernetesVersion::default(),
            max_object_bytes: object_size::DEFAULT,
            memory: None,
        }
    }

    /// The object, at least as new as `not_older_than`.
    pub(crate) async fn get(self, name: &str, not_older_than: Option<&str>) -> Result<Encoded> {
        let stored = match not_older_than
            .map(unmarked)
            .filter(|version| self.endpoint.has(Capability::Versioned) && *version != "0")
        {
            Some(version) => {
                self.if_visible(self.find_in_list(name, Some(version)).await?)
                    .await?
            }
            None => self.find(name).await?,
        };
        let stored = stored.ok_or_else(Error::not_found)?;
        if self.endpoint.needs_converter(&stored, self.version) {
            let converted = Box::pin(self.present(stored.clone()));
            return Box::pin(self.with_memory(Some(&stored), None, pin!(converted))).await;
        }
        self.present(stored).await
    }

    /// Lets the built-in storage do less for a list whose client is sent no more than `shown` of each object.
    pub(crate) fn allow_shortcuts(self, options: &mut ListOptions, shown: Shown) {
        let endpoint = self.endpoint;
        // The program's test may read any field, and a page that ends early may end at a hidden name.
        if !endpoint.is_built_in
            || endpoint.visibility.is_some()
            || self.ctx.namespace_uid.is_some()
        {
            return;
        }
        let is_as_stored = self.version.view == endpoint.definition.storage.view;
        options.may_stop_early = options.limit.is_some() && self.ctx.request().verb() == "list";
        options.accepts_excerpts = endpoint.converter.is_none()
            && match shown {
                Shown::Metadata => is_as_stored || options.field_selector.is_empty(),
                Shown::Columns => is_as_stored,
                Shown::Everything => false,
            };
    }

    pub(crate) async fn list(self, options: &ListOptions) -> Result<Page> {
        let options = &*options.without_mark();
        match &options.query {
            Some(query) => Box::pin(self.list_for_query(query, options)).await,
            None => self.plain_list(options).await,
        }
    }

    /// Of a query, it applies only the filters.
    pub(super) async fn plain_list(self, options: &ListOptions) -> Result<Page> {
        let filter = Filter::of_list(self, options)?;
        if let Some(place) = Place::of(options)? {
            return Box::pin(self.unversioned_page(place, filter, options)).await;
        }
        let list = self.page_from_store(options).await?;
        if self.needs_whole_version(&list, options) {
            drop(list);
            return Box::pin(self.first_unversioned_page(filter, options)).await;
        }
        Page::new(list, filter, options).await
    }

    pub(crate) async fn watch(self, options: WatchOptions, start: WatchStart) -> Result<Watcher> {
        match options.query.clone() {
            Some(query) => Box::pin(self.watch_for_query(&query, options, start)).await,
            None => self.plain_watch(options, start).await,
        }
    }

    /// Of a query, it applies only the filters.
    pub(super) async fn plain_watch(
        self,
        mut options: WatchOptions,
        start: WatchStart,
    ) -> Result<Watcher> {
        let mut filter = Filter::new(
            self,
            &options.label_selector,
            &options.field_selector,
            options.query.take(),
        )?;
        let restriction = self.restriction().await?;
        filter.is_restricted = restriction.is_some();
        let version = options
            .resource_version
            .take()
            .map(|it| unmarked(&it).into());
        WatchRequest {
            call: self,
            filter: &filter,
            selectors: &options,
            restriction: restriction.as_ref(),
        }
        .start(version, start)
        .await
    }

    /// Creates the object in `body`. `part` is [`Part::Main`] unless the server itself is writing.
    pub(crate) async fn create(self, body: &Body, part: Part) -> Result<Outcome> {
        self.with_memory(
            None,
            Some((body, UpdateKind::Replace)),
            pin!(self.create_from(body, part)),
        )
        .await
    }

    pub(crate) async fn update(
        self,
        name: &str,
        part: Part,
        kind: UpdateKind,
        body: &Body,
    ) -> Result<Outcome> {
        let update = Update {
            call: self,
            name,
            part,
            kind,
            body,
        };
        self.with_retries(name, || update.attempt()).await
    }

    /// The server's own read-modify-write. `edit` runs again whenever someone else writes first.
    pub(crate) async fn modify(
        self,
        name: &str,
        edit: &(dyn Fn(Encoded) -> Result<Value> + Sync),
    ) -> Result<Outcome> {
        let attempt = || async {
            let stored = self.find(name).await?.ok_or_else(Error::not_found)?;
            let live = self.parse_live(&stored).await?;
            let edited = Parsed {
                value: edit(Encoded::new(&live.value)?)?,
                duplicates: Vec::new(),
            };
            let mut new = self.normalize(edited).map_err(Error::bad_request)?;
            self.update_managed_fields(Some(&live.value), &mut new, Part::Whole)
                .await?;
            self.prepare_for_update(&live.value, &mut new, Part::Whole)
                .await?;
            self.validate(Some(&live.value), &new, Part::Whole).await?;
            self.commit(&live, new).await
        };
        self.with_retries(name, attempt).await
    }

    pub(crate) async fn delete(self, name: &str) -> Result<Outcome> {
        self.with_retries(name, || self.try_delete(name))
            .await
            .map_err(|error| self.about(name, error))
    }

    /// The object as the Store holds it.
    pub(super) async fn find(self, name: &str) -> Result<Option<Encoded>> {
        // A Store that ignores the namespace must not show one namespace's object in another.
        let here = |object: &Encoded| {
            object.namespace().is_none() || object.namespace() == self.ctx.namespace()
        };
        let found = self.find_in_store(name).await?;
        self.if_visible(found.filter(|object| !self.endpoint.definition.namespaced || here(object)))
            .await
    }

    /// Whether any object has the name, even one that the Store or the Delegate hides from the caller.
    pub(super) async fn is_taken(self, name: &str) -> Result<bool> {
        let mut ctx = self.ctx.clone();
        ctx.sees_everything = true;
        let found = Call { ctx: &ctx, ..self }.find_in_store(name).await?;
        Ok(found.is_some())
    }

    async fn find_in_store(self, name: &str) -> Result<Option<Encoded>> {
        if !self.endpoint.store_verbs.contains(Verb::Get) {
            return self.find_in_list(name, None).await;
        }
        match self.endpoint.store.get(self.ctx, name).await {
            Err(error) if error.is_not_found() => Ok(None),
            found => found.map(Some),
        }
    }

    async fn find_in_list(
        self,
        name: &str,
        not_older_than: Option<&str>,
    ) -> Result<Option<Encoded>> {
        let mut options = ListOptions {
            resource_version: not_older_than.map(Into::into),
            ..ListOptions::default()
        };
        options.field_selector.require("metadata.name", name);
        let wanted =
            |object: &Encoded| object.name() == name && object.namespace() == self.ctx.namespace();
        loop {
            let mut list = self.endpoint.store.list(self.ctx, &options).await?;
            while let Some(object) = list.items.try_next().await? {
                if wanted(&object) {
                    return Ok(Some(object));
                }
            }
            // A Store may page unasked, and a wrong 404 makes controllers delete things.
            if list.meta.continue_token.is_none()
                || list.meta.continue_token == options.continue_token
            {
                return Ok(None);
            }
            options.continue_token = list.meta.continue_token;
            options.resource_version = None;
        }
    }

    pub(super) async fn present(self, stored: Encoded) -> Result<Encoded> {
        self.endpoint.present(stored, self.version).await
    }

    /// Names the object in a refusal.
    pub(crate) fn about(self, name: &str, error: Error) -> Error {
        error.about(self.endpoint.definition.subject(name))
    }

    /// Runs `attempt`, which reads and then writes `name`, until it is not overtaken between the two.
    pub(super) async fn with_retries<F>(
        self,
        name: &str,
        attempt: impl Fn() -> F,
    ) -> Result<Outcome>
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
