//! One resource of a [`Storage`], as a [`Store`].

use std::{sync::Arc, time::Duration};

use serde_json::json;

use super::{
    Storage,
    backend::Backend,
    cache::{Cache, Cached, Scope},
    change::{Edit, Write},
    deleted,
    keeping::{Kept, UidUse},
    version::StorageVersion,
};
use crate::{
    api::{
        context::Context,
        definition::Version,
        store::{ContinueToken, List, ListOptions, Store, Unreadable, WatchOptions},
        watch::Watch,
    },
    base::{
        error::{Error, Result},
        object::{Encoded, key_of},
        timing,
    },
    semantics::selector::{FieldSelector, LabelSelector},
};

/// How long a list waits for a version that has not been reached, as in kube-apiserver.
const FUTURE_VERSION_WAIT: Duration = Duration::from_secs(3);
/// A database counts in 63 bits, and needs room to go on.
const MAX_JUMP: u64 = 7 << 60;

/// Keeps objects as they are given. It knows nothing of schemas or finalizers.
#[derive(Clone, Debug)]
pub(crate) struct RawStore {
    pub(super) storage: Storage,
    pub(super) resource: Arc<str>,
    above: u64,
    /// Its writes are changes to the objects, and not the copying or discarding of them.
    makes_history: bool,
    pub(super) served: Option<Arc<StorageVersion>>,
    /// Its revisions are given out somewhere else, so a client may know of one before it does.
    pub(super) is_mirror: bool,
}

impl RawStore {
    pub(super) fn new(storage: Storage, resource: &str) -> Self {
        Self {
            storage,
            resource: resource.into(),
            above: 0,
            makes_history: true,
            served: None,
            is_mirror: false,
        }
    }

    /// Writes get revisions above this one. If the storage's counter has to jump there, the history of
    /// every resource ends, so that all watches from an earlier version expire.
    pub(crate) fn writing_above(self, revision: u64) -> Self {
        Self {
            above: revision,
            ..self
        }
    }

    /// Nothing is kept of its writes, whatever the resource's settings are.
    pub(crate) fn without_history(self) -> Self {
        Self {
            makes_history: false,
            ..self
        }
    }

    /// From the first use on, has the database index the storage version's selectable fields, and keep what
    /// `conform` makes of the objects that were written under another schema.
    pub(crate) fn serving(
        self,
        version: Arc<Version>,
        conform: impl Fn(Encoded) -> Result<Encoded> + Send + Sync + 'static,
    ) -> Self {
        Self {
            served: Some(Arc::new(StorageVersion::new(version, Box::new(conform)))),
            ..self
        }
    }

    /// Runs `call` unless the storage is held. Its answer is withheld if cause for doubt has come up meanwhile.
    pub(super) async fn unless_held<T>(
        &self,
        ctx: &Context,
        call: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        if ctx.ignores_hold {
            return call.await;
        }
        let (cache, backend) = self.storage.for_request().await?;
        if cache.hold.check().is_err() {
            backend.health().map_err(Error::unavailable)?;
            cache.hold.admit().await?;
        }
        let answer = call.await;
        if !answer.as_ref().is_err_and(|error| error.code() >= 500) {
            cache.hold.check()?;
        }
        answer
    }

    async fn write(&self, ctx: &Context, edit: Edit, object: Encoded) -> Result<Encoded> {
        let write = self.write_of(ctx, edit, object).await?;
        self.unless_held(ctx, self.submit(write)).await
    }

    async fn write_of(&self, ctx: &Context, edit: Edit, object: Encoded) -> Result<Write> {
        if self.above > MAX_JUMP {
            return Err(Error::bad_request(format!(
                "the storage cannot count on from {}",
                self.above
            )));
        }
        let mut write = Write::new(self.resource.clone(), edit, object)?;
        write.above = self.above;
        let keeping = self
            .storage
            .0
            .cache
            .keeping
            .load()
            .resources
            .get(&self.resource)
            .cloned();
        let Some((keep, copies)) = keeping.filter(|(keep, _)| self.makes_history && keep.has_any())
        else {
            return Ok(write);
        };
        let usage = if edit == Edit::Create {
            UidUse::Create
        } else {
            UidUse::OtherWrite
        };
        let namespace_uid = self
            .storage
            .namespace_uid(write.object.namespace(), usage)
            .await?;
        write.kept = Some(Box::new(Kept::new(
            keep,
            ctx,
            edit,
            namespace_uid.unwrap_or_default(),
        )));
        // So that copies get their excerpts before anyone has read one.
        if let Some(copies) = copies.filter(|copies| copies.take_announcement()) {
            self.opened()
                .await?
                .1
                .announce(&deleted::copies_of(&self.resource).into(), &copies);
        }
        Ok(write)
    }

    pub(super) async fn submit(&self, write: Write) -> Result<Encoded> {
        self.opened().await?.1.write(write).await
    }

    async fn opened(&self) -> Result<(&Arc<Cache>, &dyn Backend)> {
        let (cache, backend) = self.storage.for_request().await?;
        if let Some(served) = self
            .served
            .as_ref()
            .filter(|served| served.take_announcement())
        {
            backend.announce(&self.resource, served);
        }
        Ok((cache, backend))
    }

    /// The storage, once its cache has reached revision `at_least`, or for `None` every acknowledged write.
    pub(super) async fn caught_up(
        &self,
        at_least: Option<u64>,
    ) -> Result<(&Arc<Cache>, &dyn Backend)> {
        let (cache, backend) = self.opened().await?;
        let is_behind =
            at_least.is_none_or(|revision| revision.max(backend.acknowledged()) > cache.revision());
        if is_behind || backend.health().is_err() {
            refresh(backend).await?;
            backend.health().map_err(Error::unavailable)?;
        }
        if let Some(revision) = at_least.filter(|revision| *revision > cache.revision()) {
            let reached = tokio::time::timeout(FUTURE_VERSION_WAIT, cache.reach(revision)).await;
            reached.map_err(|_| Error::version_too_large(revision, cache.revision()))?;
        }
        Ok((cache, backend))
    }

    async fn read(&self, ctx: &Context, name: &str) -> Result<Encoded> {
        let (cache, backend) = self.caught_up(None).await?;
        let key = key_of(ctx.namespace(), name);
        let object = match cache.get(&self.resource, &key) {
            Cached::Known(object) => object,
            Cached::OnDisk { revision } => match backend.disk() {
                Some(disk) if !key.contains('\0') => {
                    let read = disk.get(&self.resource, &key, revision).await;
                    read.map_err(|error| self.with_remedy(error, ctx.namespace(), name))?
                }
                _ => None,
            },
        };
        // A name with a slash in it must not reach into a namespace.
        object
            .filter(|object| object.name() == name)
            .ok_or_else(Error::not_found)
    }

    /// Gives the error of an object that cannot be read a way to delete it.
    fn with_remedy(&self, error: Error, namespace: Option<&str>, name: &str) -> Error {
        let identity = json!({"metadata": {"namespace": namespace, "name": name}});
        let Some(identity) = Encoded::new(&identity)
            .ok()
            .filter(|_| error.is_unreadable())
        else {
            return error;
        };
        let store = self.clone();
        error.with_source(Unreadable {
            key: identity.key(),
            delete: Box::new(move || {
                let (store, identity) = (store.clone(), identity.clone());
                Box::pin(async move {
                    store
                        .submit(Write::new(store.resource.clone(), Edit::Discard, identity)?)
                        .await
                })
            }),
        })
    }

    fn scope(&self, ctx: &Context, labels: &LabelSelector, fields: &FieldSelector) -> Scope {
        let mut scope = Scope::new(&self.resource, ctx.namespace(), labels, fields);
        // In another version, a conversion may come between a field and what is stored.
        scope.selectable = self
            .served
            .clone()
            .filter(|served| served.version.name == ctx.request().version());
        // The server's own reads may hold one list while they make another, and would wait for themselves.
        scope.reader = timing::is_in_request().then(|| ctx.user.clone());
        scope
    }

    async fn read_all(&self, ctx: &Context, options: &ListOptions) -> Result<List<Encoded>> {
        let token = options
            .continue_token()
            .map(ContinueToken::decode)
            .transpose()?;
        let version = match &token {
            Some(token) => {
                Some(token.revision).filter(|revision| *revision != ContinueToken::LATEST)
            }
            None => parse_version(options.resource_version())?,
        };
        let exactly =
            version.filter(|revision| *revision > 0 && (token.is_some() || options.is_exact()));
        let mut scope = self.scope(ctx, options.label_selector(), options.field_selector());
        scope.page_size = options.limit();
        scope.accepts_excerpts = options.accepts_excerpts;
        scope.may_stop_early = options.may_stop_early;
        let has_selectors = scope.has_selectors();
        let after = token.as_ref().map(|token| token.after.as_str().into());

        let (cache, backend) = self.caught_up(version).await?;
        let listing = match cache.list(scope, exactly, after, backend.disk()).await {
            Err(error) if error.code() == 410 => return Err(expired(token, exactly)),
            listing => listing?,
        };
        let mut list = List::from_stream(listing.objects);
        list.meta.resumable = true;
        list.meta.stopped_after = listing.stopped_after;
        list.meta.len = token
            .map_or(listing.count, |token| token.remaining)
            .filter(|_| !has_selectors);
        Ok(list.with_resource_version(listing.revision.to_string()))
    }

    async fn follow(&self, ctx: &Context, options: &WatchOptions) -> Result<Watch<Encoded>> {
        let version = parse_version(options.resource_version())?;
        let scope = self.scope(ctx, options.label_selector(), options.field_selector());
        let (cache, backend) = self.caught_up(version.and(Some(0))).await?;
        let is_ahead =
            || !self.is_mirror && version.is_some_and(|revision| revision > cache.revision());
        // Another replica may have given the version out.
        if is_ahead() {
            self.caught_up(None).await?;
        }
        let is_foreign = is_ahead();
        let mut watcher = cache
            .watch(
                scope,
                version.filter(|revision| *revision > 0),
                backend.disk(),
            )
            .await?;
        if is_foreign {
            watcher.expire_soon();
        }
        let progress = watcher.progress();
        let mut watch = Watch::from_stream(watcher);
        (watch.knows_old, watch.progress) = (true, Some(progress));
        Ok(watch)
    }
}

async fn refresh(backend: &dyn Backend) -> Result<()> {
    match backend.refresh() {
        Some(refreshed) => refreshed.await,
        None => Ok(()),
    }
}

fn expired(token: Option<ContinueToken>, exactly: Option<u64>) -> Error {
    match (token, exactly) {
        (Some(token), _) => Error::continue_expired(
            ContinueToken {
                revision: ContinueToken::LATEST,
                remaining: None,
                ..token
            }
            .encode(),
        ),
        (None, Some(_)) => Error::expired("The resourceVersion for the provided list is too old."),
        (None, None) => Error::unavailable("the storage has just started a new history"),
    }
}

fn parse_version(version: Option<&str>) -> Result<Option<u64>> {
    let parse = |text: &str| {
        let revision = text.parse().ok().filter(|_| !text.starts_with('+'));
        revision.ok_or_else(|| {
            Error::bad_request(format!(
                "invalid resource version: {text:?} is not a number"
            ))
        })
    };
    version
        .filter(|text| !text.is_empty())
        .map(parse)
        .transpose()
}

impl Store<Encoded> for RawStore {
    async fn get(&self, ctx: &Context, name: &str) -> Result<Encoded> {
        self.unless_held(ctx, self.read(ctx, name)).await
    }

    async fn list(&self, ctx: &Context, options: &ListOptions) -> Result<List<Encoded>> {
        self.unless_held(ctx, self.read_all(ctx, options)).await
    }

    async fn create(&self, ctx: &Context, object: Encoded) -> Result<Encoded> {
        self.write(ctx, Edit::Create, object).await
    }

    async fn update(&self, ctx: &Context, object: Encoded) -> Result<Encoded> {
        self.write(ctx, Edit::Update, object).await
    }

    async fn delete(&self, ctx: &Context, object: Encoded) -> Result<Encoded> {
        self.write(ctx, Edit::Delete, object).await
    }

    async fn watch(&self, ctx: &Context, options: &WatchOptions) -> Result<Watch<Encoded>> {
        self.unless_held(ctx, self.follow(ctx, options)).await
    }
}
