//! Keeping a projection's cache up to date. kube's watcher would hide the resourceVersions of its lists
//! and bookmarks, from which our own clients resume.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::TryStreamExt;
use kube::api::WatchEvent;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{source::WATCH_SECONDS, view::View};
use crate::{
    base::{
        error::{BoxError, Error, NoCluster, Result, chain},
        object::Encoded,
    },
    storage::Mirror,
};

/// Jitter can double a pause, so the longest is 5 s.
const BACK_OFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(Duration::from_millis(2500))
    .with_jitter()
    .without_max_times();
/// After a watch that lasted this long, the pauses start again from the shortest.
const STEADY: Duration = Duration::from_secs(5);
/// A call that takes longer than this is on a dead connection.
const CALL_TIMEOUT: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 10);
/// How long the cache goes on being served while the source cannot be watched.
const MAX_STALENESS: Duration = Duration::from_secs(30);

/// Follows the source until it is dropped.
pub(super) struct Reflector {
    shared: Arc<Shared>,
    _stop: DropGuard,
}

struct Shared {
    view: Arc<View>,
    /// Set once the source has been listed.
    mirror: OnceLock<Mirror>,
    /// Cancelled once it has been watched too.
    synced: CancellationToken,
    failing_since: Mutex<Option<Instant>>,
}

impl Reflector {
    /// The future starts it, and completes once the cache is filled.
    pub(super) fn new(view: Arc<View>) -> (Self, impl Future<Output = Result<(), BoxError>>) {
        let stop = CancellationToken::new();
        let shared = Arc::new(Shared {
            view,
            mirror: OnceLock::new(),
            synced: CancellationToken::new(),
            failing_since: Mutex::new(None),
        });
        let reflector = Self {
            shared: shared.clone(),
            _stop: stop.clone().drop_guard(),
        };
        let start = async move {
            let synced = shared.synced.clone();
            let running =
                tokio::spawn(stop.run_until_cancelled_owned(async move { shared.run().await }));
            match synced.run_until_cancelled(running).await {
                Some(ended) => ended?.map_or(Ok(()), Err),
                None => Ok(()),
            }
        };
        (reflector, start)
    }

    /// The cache, if it can be trusted.
    pub(super) fn mirror(&self) -> Result<&Mirror> {
        let Shared {
            view,
            mirror,
            synced,
            failing_since,
        } = &*self.shared;
        let current = synced.is_cancelled()
            && failing_since
                .lock()
                .is_none_or(|since| since.elapsed() < MAX_STALENESS);
        mirror.get().filter(|_| current).ok_or_else(|| {
            Error::unavailable(format!(
                "the cache of {} is not in step with the cluster",
                view.definition.name()
            ))
            .retry_after(1)
        })
    }
}

impl Shared {
    /// Returns only if trying again is hopeless.
    async fn run(&self) -> BoxError {
        let mut pauses = BACK_OFF.build();
        let mut current = None;
        loop {
            let began = Instant::now();
            if let Err(error) = self.step(&mut current).await {
                if matches!(error.downcast_ref(), Some(kube::Error::Service(cause)) if cause.is::<NoCluster>())
                {
                    return NoCluster.into();
                }
                self.failing_since.lock().get_or_insert_with(Instant::now);
                tracing::warn!(
                    resource = self.view.source.plural(),
                    error = chain(&*error),
                    "cannot follow; retrying"
                );
            }
            if began.elapsed() > STEADY {
                pauses = BACK_OFF.build();
            }
            sleep(pauses.next().unwrap_or(STEADY)).await;
        }
    }

    /// Lists unless there is a `current` mirror, and watches. It is taken away if the watch cannot be resumed.
    async fn step<'a>(&'a self, current: &mut Option<&'a Mirror>) -> Result<(), BoxError> {
        let mirror = match *current {
            Some(mirror) => mirror,
            None => current.insert(self.list().await?),
        };
        let outcome = timeout(CALL_TIMEOUT, self.watch(mirror)).await?;
        let code = match outcome
            .as_ref()
            .err()
            .and_then(|error| error.downcast_ref())
        {
            Some(kube::Error::Api(status)) => status.code,
            _ => 0,
        };
        // 504 is the answer to a version from the future, as after a restore of etcd.
        if matches!(outcome, Ok(false)) || code == 410 || code == 504 {
            tracing::info!(
                resource = self.view.source.plural(),
                "cannot resume the watch; listing again"
            );
            *current = None;
            return Ok(());
        }
        outcome.map(drop)
    }

    async fn list(&self) -> Result<&Mirror, BoxError> {
        let (mut objects, mut token) = (Vec::new(), None);
        let revision = loop {
            let page = timeout(CALL_TIMEOUT, self.view.source.page(token)).await??;
            objects.extend(page.items.iter().filter_map(|source| self.view.of(source)));
            token = page.metadata.continue_.filter(|token| !token.is_empty());
            if token.is_none() {
                break revision(page.metadata.resource_version.as_deref())?;
            }
        };
        let mirror = match self.mirror.get() {
            Some(mirror) => mirror,
            None => {
                let new = Mirror::new(&self.view.definition.name()).await?;
                self.mirror.get_or_init(|| new)
            }
        };
        mirror.reset(revision, objects);
        Ok(mirror)
    }

    /// The namespace in which clients have seen `source` so far.
    fn namespace_shown(&self, mirror: &Mirror, source: &Encoded) -> Option<String> {
        if self.view.chooses_namespaces() {
            return mirror.namespace_with(source.name());
        }
        let namespace = source
            .namespace()
            .filter(|_| self.view.definition.namespaced);
        namespace.map(Into::into)
    }

    /// Whether the watch can be resumed from where it ended.
    async fn watch(&self, mirror: &Mirror) -> Result<bool, BoxError> {
        let mut events = std::pin::pin!(self.view.source.watch(mirror.revision()).await?);
        *self.failing_since.lock() = None;
        self.synced.cancel();
        while let Some(event) = events.try_next().await? {
            let (projected, source) = match event {
                WatchEvent::Added(source) | WatchEvent::Modified(source) => {
                    (self.view.of(&source), source)
                }
                WatchEvent::Deleted(source) => (None, source),
                WatchEvent::Bookmark(bookmark) => {
                    mirror.advance(revision(Some(&bookmark.metadata.resource_version))?);
                    continue;
                }
                WatchEvent::Error(status) => return Err(kube::Error::Api(status).into()),
            };
            let revision = revision(source.resource_version())?;
            if revision <= mirror.revision() {
                return Ok(false);
            }
            let was_in = self.namespace_shown(mirror, &source);
            let namespace = projected
                .as_ref()
                .map_or(was_in.clone(), |it| it.namespace().map(Into::into));
            // A move is a deletion and a creation at one version, from which no client could resume.
            if namespace != was_in && was_in.is_some() {
                return Ok(false);
            }
            mirror.set(revision, namespace.as_deref(), source.name(), projected);
        }
        Ok(true)
    }
}

fn revision(version: Option<&str>) -> Result<u64, BoxError> {
    let number = version
        .and_then(|version| version.parse().ok())
        .filter(|number| *number > 0);
    number.ok_or_else(|| {
        format!("the source's resourceVersions must be rising numbers, and one is {version:?}")
            .into()
    })
}
