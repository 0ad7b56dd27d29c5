//! A watched copy of one of the cluster's resources.

use std::{
    collections::BTreeMap,
    ops::Bound,
    sync::Arc,
    time::{Duration, Instant},
};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures::StreamExt;
use kube::{
    Api,
    api::{ApiResource, DynamicObject},
    runtime::watcher::{self, Event, watcher},
};
use parking_lot::RwLock;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::base::{error::chain, object::key_of};

/// The pauses between attempts to read the cluster. They stay short, since writes may be waiting.
pub(super) const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(200))
    .with_max_delay(Duration::from_secs(2))
    .with_jitter()
    .without_max_times();

/// How often to ask again for a resource that the cluster does not serve, which may be for good.
const LONG_PAUSE: Duration = Duration::from_secs(5);

/// By `name`, or by `namespace/name`.
pub(super) type Objects<T> = BTreeMap<Box<str>, T>;

/// What to follow.
pub(super) struct Target {
    /// The resource, in each version that a cluster may serve it in. The first that is served is used.
    pub versions: Vec<ApiResource>,
    /// Whether it is normal for a cluster to serve none of them. It then has no such objects.
    pub may_be_unserved: bool,
    /// What an operator can do other than let the server read the resource, as the end of a sentence.
    pub alternative: String,
}

/// Keeps a `T` for each object. While the cluster cannot be read, it keeps what it last saw.
pub(super) struct Mirror<T> {
    state: Arc<RwLock<State<T>>>,
    _task: AbortOnDropHandle<()>,
}

struct State<T> {
    resource: String,
    objects: Option<Objects<T>>,
    /// Whether `objects` is empty because the cluster did not serve the resource, and not because a list was.
    is_unserved: bool,
    /// The last failure, so that it is logged once.
    complaint: Option<String>,
}

impl<T> State<T> {
    fn replace(&mut self, objects: Option<Objects<T>>, is_unserved: bool) {
        (self.objects, self.is_unserved) = (objects, is_unserved);
    }
}

impl Target {
    pub(super) fn new(resource: ApiResource, alternative: String) -> Self {
        Self {
            versions: vec![resource],
            may_be_unserved: false,
            alternative,
        }
    }
}

impl<T: Send + Sync + 'static> Mirror<T> {
    /// `digest` gives `None` for what is of no interest.
    pub(super) fn follow(
        client: &kube::Client,
        target: Target,
        digest: impl Fn(DynamicObject) -> Option<T> + Send + Sync + 'static,
        changed: impl Fn() + Send + Sync + 'static,
    ) -> Self {
        let name = target
            .versions
            .first()
            .map(|resource| format!("{}.{}", resource.plural, resource.group));
        let resource = name.unwrap_or_default().trim_end_matches('.').to_owned();
        let state = Arc::new(RwLock::new(State {
            resource,
            objects: None,
            is_unserved: false,
            complaint: None,
        }));
        let follower = Follower {
            client: client.clone(),
            target,
            state: state.clone(),
            digest: Box::new(digest),
            changed: Box::new(changed),
        };
        Self {
            state,
            _task: AbortOnDropHandle::new(tokio::spawn(follower.run())),
        }
    }

    /// `None` until the first list has arrived.
    pub(super) fn read<R>(&self, read: impl FnOnce(&Objects<T>) -> R) -> Option<R> {
        self.state.read().objects.as_ref().map(read)
    }

    /// As `read`, with the reason why there is nothing to read.
    pub(super) fn try_read<R>(&self, read: impl FnOnce(&Objects<T>) -> R) -> Result<R, String> {
        let state = self.state.read();
        let why = || {
            state
                .complaint
                .clone()
                .unwrap_or_else(|| format!("{} have not loaded yet", state.resource))
        };
        state.objects.as_ref().map(read).ok_or_else(why)
    }

    /// Whether the first list has arrived or failed.
    pub(super) fn has_answered(&self) -> bool {
        let state = self.state.read();
        state.objects.is_some() || state.complaint.is_some()
    }
}

/// The objects whose keys start with `prefix`, such as `namespace/`.
pub(super) fn with_prefix<'a, T>(
    objects: &'a Objects<T>,
    prefix: &'a str,
) -> impl Iterator<Item = &'a T> {
    let onwards = objects.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
    onwards
        .take_while(move |(key, _)| key.starts_with(prefix))
        .map(|(_, object)| object)
}

/// The task that writes to a [`Mirror`].
struct Follower<T> {
    client: kube::Client,
    target: Target,
    state: Arc<RwLock<State<T>>>,
    digest: Box<dyn Fn(DynamicObject) -> Option<T> + Send + Sync>,
    changed: Box<dyn Fn() + Send + Sync>,
}

/// The answers after which a watch must start again from a list.
enum Refusal {
    Forbidden,
    Unserved,
    /// The version that was being watched has gone, as in an upgrade. Another may have come.
    Withdrawn,
}

impl<T> Follower<T> {
    async fn run(self) {
        let mut pauses = BACKOFF.build();
        loop {
            let refusal = self.watch_any_version(&mut pauses).await;
            let is_unserved = self.note(refusal);
            (self.changed)();
            sleep(pauses.next().filter(|_| !is_unserved).unwrap_or(LONG_PAUSE)).await;
        }
    }

    async fn watch_any_version(&self, pauses: &mut ExponentialBackoff) -> Refusal {
        for version in &self.target.versions {
            // RBAC answers 403 whether or not a resource is served, so only discovery tells the two apart.
            let is_discovered = if self.target.may_be_unserved {
                self.is_in_discovery(version).await
            } else {
                None
            };
            if is_discovered == Some(false) {
                continue;
            }
            match self.watch(version, pauses).await {
                Refusal::Unserved => {}
                // The cluster has begun to serve the resource, so there may be objects now.
                Refusal::Forbidden
                    if is_discovered == Some(true) && self.state.read().is_unserved =>
                {
                    self.state.write().replace(None, false);
                    return Refusal::Forbidden;
                }
                other => return other,
            }
        }
        Refusal::Unserved
    }

    /// `None` if discovery gives no answer.
    async fn is_in_discovery(&self, version: &ApiResource) -> Option<bool> {
        match self
            .client
            .list_api_group_resources(&version.api_version)
            .await
        {
            Ok(list) => Some(
                list.resources
                    .iter()
                    .any(|resource| resource.name == version.plural),
            ),
            Err(kube::Error::Api(status)) if status.code == 404 => Some(false),
            Err(_) => None,
        }
    }

    async fn watch(&self, version: &ApiResource, pauses: &mut ExponentialBackoff) -> Refusal {
        let api = Api::<DynamicObject>::all_with(self.client.clone(), version);
        let mut events = watcher(api, watcher::Config::default()).boxed();
        let mut listed = Objects::new();
        let mut was_served = false;
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) => listed.clear(),
                Ok(Event::InitApply(object)) => {
                    let key = key(&object);
                    listed.extend((self.digest)(object).map(|kept| (key, kept)));
                }
                Ok(Event::InitDone) => {
                    was_served = true;
                    self.state
                        .write()
                        .replace(Some(std::mem::take(&mut listed)), false);
                    (self.changed)();
                }
                Ok(Event::Apply(object)) => {
                    self.set(key(&object), (self.digest)(object));
                    *pauses = BACKOFF.build();
                }
                Ok(Event::Delete(object)) => self.set(key(&object), None),
                Err(error) => match code(&error) {
                    Some(403) => return Refusal::Forbidden,
                    Some(404) if was_served => return Refusal::Withdrawn,
                    Some(404) => return Refusal::Unserved,
                    // The watcher tries again by itself.
                    code => {
                        if code != Some(410) {
                            self.complain(|resource| {
                                format!(
                                    "admission cannot watch {resource}, and will try again: {}",
                                    chain(&error)
                                )
                            });
                            (self.changed)();
                        }
                        sleep(pauses.next().unwrap_or(LONG_PAUSE)).await;
                    }
                },
            }
        }
        unreachable!("a watcher has no end")
    }

    fn set(&self, key: Box<str>, kept: Option<T>) {
        let mut state = self.state.write();
        state.complaint = None;
        if let Some(objects) = &mut state.objects {
            match kept {
                Some(kept) => objects.insert(key, kept),
                None => objects.remove(&key),
            };
        }
        drop(state);
        (self.changed)();
    }

    /// Returns whether the resource is unserved, and may be.
    fn note(&self, refusal: Refusal) -> bool {
        let alternative = &self.target.alternative;
        match refusal {
            Refusal::Withdrawn => false,
            Refusal::Unserved if self.target.may_be_unserved => {
                self.state.write().replace(Some(Objects::new()), true);
                true
            }
            Refusal::Unserved => {
                self.complain(|resource| {
                    format!(
                        "the cluster does not serve {resource}: turn that API on, {alternative}"
                    )
                });
                false
            }
            Refusal::Forbidden => {
                self.complain(|resource| {
                    format!(
                        "admission may not read {resource}: grant the server get, list and watch on them in a \
                         ClusterRole, {alternative}"
                    )
                });
                false
            }
        }
    }

    /// `describe` is given the resource's name.
    fn complain(&self, describe: impl FnOnce(&str) -> String) {
        let mut state = self.state.write();
        let complaint = describe(&state.resource);
        if state.complaint.as_ref() != Some(&complaint) {
            tracing::warn!("{complaint}");
            state.complaint = Some(complaint);
        }
    }
}

fn key(object: &DynamicObject) -> Box<str> {
    key_of(
        object.metadata.namespace.as_deref(),
        object.metadata.name.as_deref().unwrap_or_default(),
    )
    .into()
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
        sleep(Duration::from_millis(20)).await;
    }
}
