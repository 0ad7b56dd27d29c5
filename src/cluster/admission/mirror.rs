//! A watched copy of one of the cluster's resources.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::StreamExt;
use kube::{
    Api,
    api::{ApiResource, DynamicObject},
    runtime::watcher::{self, Event, watcher},
};
use parking_lot::RwLock;
use tokio_util::task::AbortOnDropHandle;

use crate::base::{error::chain, object::key_of};

/// The pauses between attempts to read the cluster. They stay short, since writes may be waiting.
pub(super) const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(200))
    .with_max_delay(Duration::from_secs(2))
    .with_jitter()
    .without_max_times();

/// By `name`, or by `namespace/name`.
pub(super) type Objects<T> = BTreeMap<Box<str>, T>;

/// Keeps a `T` for each object. While the cluster cannot be read, it keeps what it last saw.
pub(super) struct Mirror<T> {
    state: Arc<RwLock<State<T>>>,
    _task: AbortOnDropHandle<()>,
}

struct State<T> {
    resource: String,
    objects: Option<Objects<T>>,
    /// The last failure, so that it is logged once.
    complaint: Option<String>,
}

impl<T: Send + Sync + 'static> Mirror<T> {
    /// `alternative` follows the advice to grant a missing right. `digest` gives `None` for what is of no interest.
    pub(super) fn follow(
        client: &kube::Client,
        resource: &ApiResource,
        alternative: String,
        digest: impl Fn(DynamicObject) -> Option<T> + Send + 'static,
        changed: impl Fn() + Send + 'static,
    ) -> Self {
        let name = format!("{}.{}", resource.plural, resource.group).trim_end_matches('.').to_owned();
        let state = Arc::new(RwLock::new(State { resource: name, objects: None, complaint: None }));
        let (api, shared) = (Api::<DynamicObject>::all_with(client.clone(), resource), state.clone());
        let task = tokio::spawn(async move {
            let watch = || watcher(api.clone(), watcher::Config::default()).boxed();
            let mut events = watch();
            let mut listed = Objects::new();
            let mut pauses = BACKOFF.build();
            while let Some(event) = events.next().await {
                match event {
                    Ok(Event::Init) => listed.clear(),
                    Ok(Event::InitApply(object)) => {
                        let key = key(&object);
                        listed.extend(digest(object).map(|kept| (key, kept)));
                    }
                    Ok(Event::InitDone) => {
                        shared.write().objects = Some(std::mem::take(&mut listed));
                        changed();
                    }
                    Ok(Event::Apply(object)) => {
                        let (key, kept) = (key(&object), digest(object));
                        shared.write().set(key, kept);
                        pauses = BACKOFF.build();
                        changed();
                    }
                    Ok(Event::Delete(object)) => {
                        shared.write().set(key(&object), None);
                        changed();
                    }
                    Err(error) => {
                        shared.write().complain(&error, &alternative);
                        changed();
                        // Whoever may list but not watch would otherwise never see another change.
                        if code(&error) == Some(403) {
                            events = watch();
                        }
                        tokio::time::sleep(pauses.next().unwrap_or_default()).await;
                    }
                }
            }
        });
        Self { state, _task: AbortOnDropHandle::new(task) }
    }

    /// `None` until the first list has arrived.
    pub(super) fn read<R>(&self, read: impl FnOnce(&Objects<T>) -> R) -> Option<R> {
        self.state.read().objects.as_ref().map(read)
    }

    /// As `read`, with the reason why there is nothing to read.
    pub(super) fn try_read<R>(&self, read: impl FnOnce(&Objects<T>) -> R) -> Result<R, String> {
        let state = self.state.read();
        let why = || state.complaint.clone().unwrap_or_else(|| format!("{} have not loaded yet", state.resource));
        state.objects.as_ref().map(read).ok_or_else(why)
    }

    /// Whether the first list has arrived or failed.
    pub(super) fn has_answered(&self) -> bool {
        let state = self.state.read();
        state.objects.is_some() || state.complaint.is_some()
    }
}

impl<T> State<T> {
    fn set(&mut self, key: Box<str>, kept: Option<T>) {
        self.complaint = None;
        if let Some(objects) = &mut self.objects {
            match kept {
                Some(kept) => objects.insert(key, kept),
                None => objects.remove(&key),
            };
        }
    }

    fn complain(&mut self, error: &watcher::Error, alternative: &str) {
        let resource = &self.resource;
        let complaint = match code(error) {
            // The watcher lists again by itself.
            Some(410) => return,
            Some(403) => format!(
                "admission may not read {resource}: grant the server get, list and watch on them in a ClusterRole, \
                 {alternative}"
            ),
            Some(404) => format!("the cluster does not serve {resource}: turn that API on, {alternative}"),
            _ => format!("admission cannot watch {resource}, and will try again: {}", chain(error)),
        };
        if self.complaint.as_ref() != Some(&complaint) {
            tracing::warn!("{complaint}");
            self.complaint = Some(complaint);
        }
    }
}

fn key(object: &DynamicObject) -> Box<str> {
    key_of(object.metadata.namespace.as_deref(), object.metadata.name.as_deref().unwrap_or_default()).into()
}

fn code(error: &watcher::Error) -> Option<u16> {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status))
        | WatchFailed(kube::Error::Api(status))
        | WatchError(status) => Some(status.code),
        _ => None,
    }
}

/// Waits until `condition` holds, or `patience` runs out.
pub(super) async fn wait_until(patience: Duration, condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() && start.elapsed() < patience {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
