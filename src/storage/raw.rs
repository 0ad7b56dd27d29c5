//! One resource of a [`Storage`], as a [`Store`].

use std::{sync::Arc, time::Duration};

use super::{
    Storage,
    backend::Backend,
    cache::{Cache, Scope},
    change::{Operation, Write},
};
use crate::{
    api::{
        context::Context,
        store::{ContinueToken, List, ListOptions, Store, WatchOptions},
        watch::Watch,
    },
    base::{
        error::{Error, Result},
        object::{Encoded, key_of},
    },
};

/// How long a list waits for a version that has not been reached, as in kube-apiserver.
const FUTURE_VERSION_WAIT: Duration = Duration::from_secs(3);

/// Keeps objects as they are given. It knows nothing of schemas or finalizers.
#[derive(Clone, Debug)]
pub(crate) struct RawStore {
    storage: Storage,
    resource: Arc<str>,
    above: u64,
    /// Its revisions are given out somewhere else, so a client may know of one before it does.
    pub(super) is_mirror: bool,
}

impl RawStore {
    pub(super) fn new(storage: Storage, resource: &str) -> Self {
        Self { storage, resource: resource.into(), above: 0, is_mirror: false }
    }

    /// Writes get revisions above this one. If the storage's counter has to leap there, the history of
    /// every resource ends, so that all watches from an earlier version expire.
    pub(crate) fn writing_above(self, revision: u64) -> Self {
        Self { above: revision, ..self }
    }

    async fn write(&self, operation: Operation, object: Encoded) -> Result<Encoded> {
        let mut write = Write::new(self.resource.clone(), operation, object)?;
        write.above = self.above;
        self.storage.for_request().await?.1.write(write).await
    }

    /// The cache, once it holds revision `at_least`, or for `None` every acknowledged write.
    async fn cache(&self, at_least: Option<u64>) -> Result<&Arc<Cache>> {
        let (cache, backend) = self.storage.for_request().await?;
        backend.health().map_err(Error::unavailable)?;
        match at_least {
            Some(revision) if revision <= cache.revision() => {}
            Some(revision) => {
                refresh(backend).await?;
                let reached = tokio::time::timeout(FUTURE_VERSION_WAIT, cache.reach(revision)).await;
                reached.map_err(|_| Error::version_too_large(revision, cache.revision()))?;
            }
            None => refresh(backend).await?,
        }
        Ok(cache)
    }
}

async fn refresh(backend: &dyn Backend) -> Result<()> {
    match backend.refresh() {
        Some(refreshed) => refreshed.await,
        None => Ok(()),
    }
}

fn parse_version(version: Option<&str>) -> Result<Option<u64>> {
    let parse = |text: &str| {
        let revision = text.parse().ok().filter(|_| !text.starts_with('+'));
        revision.ok_or_else(|| Error::bad_request(format!("invalid resource version: {text:?} is not a number")))
    };
    version.filter(|text| !text.is_empty()).map(parse).transpose()
}

impl Store<Encoded> for RawStore {
    async fn get(&self, ctx: &Context, name: &str) -> Result<Encoded> {
        let object = self.cache(None).await?.get(&self.resource, &key_of(ctx.namespace(), name));
        // A name with a slash in it must not reach into a namespace.
        object.filter(|object| object.name() == name).ok_or_else(Error::not_found)
    }

    async fn list(&self, ctx: &Context, options: &ListOptions) -> Result<List<Encoded>> {
        let token = options.continue_token().map(ContinueToken::decode).transpose()?;
        let version = match &token {
            Some(token) => Some(token.revision).filter(|revision| *revision != ContinueToken::LATEST),
            None => parse_version(options.resource_version())?,
        };
        let exactly = version.filter(|revision| *revision > 0 && (token.is_some() || options.is_exact()));
        let scope = Scope::new(&self.resource, ctx.namespace(), options.label_selector(), options.field_selector());
        let Some((revision, snapshot)) = self.cache(version).await?.snapshot(&scope, exactly) else {
            return Err(match token {
                Some(token) => Error::continue_expired(
                    ContinueToken { revision: ContinueToken::LATEST, remaining: None, ..token }.encode(),
                ),
                None => Error::expired("The resourceVersion for the provided list is too old."),
            });
        };
        let len = match &token {
            _ if scope.has_selectors() => None,
            Some(token) => token.remaining,
            None => Some(snapshot.count(ctx.namespace()) as u64),
        };
        let mut list = List::new(snapshot.select(scope, token.map(|token| token.after.into())));
        (list.meta.resumable, list.meta.len) = (true, len);
        Ok(list.with_resource_version(revision.to_string()))
    }

    async fn create(&self, _: &Context, object: Encoded) -> Result<Encoded> {
        self.write(Operation::Create, object).await
    }

    async fn update(&self, _: &Context, object: Encoded) -> Result<Encoded> {
        self.write(Operation::Update, object).await
    }

    async fn delete(&self, _: &Context, object: Encoded) -> Result<Encoded> {
        self.write(Operation::Delete, object).await
    }

    async fn watch(&self, ctx: &Context, options: &WatchOptions) -> Result<Watch<Encoded>> {
        let version = parse_version(options.resource_version())?;
        let scope = Scope::new(&self.resource, ctx.namespace(), options.label_selector(), options.field_selector());
        let cache = self.cache(version.and(Some(0))).await?;
        let is_ahead = || !self.is_mirror && version.is_some_and(|revision| revision > cache.revision());
        // Another replica may have given the version out.
        if is_ahead() {
            self.cache(None).await?;
        }
        let is_foreign = is_ahead();
        let mut watcher = cache.watch(scope, version.filter(|revision| *revision > 0))?;
        if is_foreign {
            watcher.expire_soon();
        }
        let progress = watcher.progress();
        let mut watch = Watch::from_stream(watcher);
        (watch.knows_old, watch.progress) = (true, Some(progress));
        Ok(watch)
    }
}
