//! The objects that a policy takes as `params`.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use backon::Retryable;
use kube::{
    api::{DynamicObject, GroupVersionKind, TypeMeta},
    discovery::{Scope, pinned_kind},
};
use serde::Deserialize;
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

use crate::cluster::admission::{
    matcher::Selector,
    mirror::{BACKOFF, Mirror, Objects, Target, wait_until, with_prefix},
};

/// How long a write waits for a new kind of params to load. Go waits one second, but always starts early.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ParamKind {
    api_version: String,
    kind: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ParamRef {
    name: String,
    namespace: String,
    selector: Selector,
    parameter_not_found_action: String,
}

/// Every object of one kind, from when it is first wanted until no policy uses it.
pub(crate) struct Params {
    client: kube::Client,
    kind: GroupVersionKind,
    discovery: Arc<Discovery>,
    task: OnceLock<AbortOnDropHandle<()>>,
}

#[derive(Default)]
struct Discovery {
    found: OnceLock<Found>,
    failed: OnceLock<()>,
}

pub(super) struct Found {
    kind: String,
    namespaced: bool,
    mirror: Mirror<Arc<Value>>,
}

impl Params {
    pub(crate) fn new(client: kube::Client, ParamKind { api_version, kind }: &ParamKind) -> Self {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let kind = GroupVersionKind::gvk(group, version, kind);
        Self {
            client,
            kind,
            discovery: Arc::default(),
            task: OnceLock::new(),
        }
    }

    /// Starts to load them, unless that has been done.
    pub(crate) fn follow(&self) {
        self.task.get_or_init(|| {
            let discovering = discover(
                self.client.clone(),
                self.kind.clone(),
                self.discovery.clone(),
            );
            AbortOnDropHandle::new(tokio::spawn(discovering))
        });
    }

    pub(super) fn is_found(&self) -> bool {
        self.discovery.found.get().is_some()
    }

    pub(super) async fn found(&self) -> Result<&Found, String> {
        self.follow();
        let Discovery { found, failed } = &*self.discovery;
        wait_until(PATIENCE, || {
            found
                .get()
                .map_or(failed.get().is_some(), |found| found.mirror.has_answered())
        })
        .await;
        let GroupVersionKind {
            group,
            version,
            kind,
        } = &self.kind;
        found.get().ok_or_else(|| {
            format!(
                "failed to find resource referenced by paramKind: '{group}/{version}, Kind={kind}'"
            )
        })
    }
}

/// The kind's CRD may be installed after the policy.
async fn discover(client: kube::Client, kind: GroupVersionKind, discovery: Arc<Discovery>) {
    let complain = |error: &kube::Error, _| {
        if discovery.failed.set(()).is_ok() {
            let api_version = kind.api_version();
            tracing::warn!(
                "cannot find {} in {api_version}, a policy's paramKind, and will try again: {error}",
                kind.kind
            );
        }
    };
    let find = || pinned_kind(&client, &kind);
    let Ok((resource, capabilities)) = find.retry(BACKOFF).notify(complain).await else {
        return;
    };
    let types = TypeMeta {
        api_version: kind.api_version(),
        kind: kind.kind.clone(),
    };
    let digest = move |mut object: DynamicObject| {
        (object.types, object.metadata.managed_fields) = (Some(types.clone()), None);
        serde_json::to_value(object).ok().map(Arc::new)
    };
    let alternative = "or the policies that take them as params follow their failurePolicy".into();
    let target = Target::new(resource, alternative);
    let mirror = Mirror::follow(&client, target, digest, || {});
    discovery.found.get_or_init(|| Found {
        kind: kind.kind,
        namespaced: capabilities.scope == Scope::Namespaced,
        mirror,
    });
}

impl Found {
    /// What a binding refers to, for a request in `namespace`. The policy is evaluated with each.
    pub(super) fn select(
        &self,
        reference: &ParamRef,
        namespace: Option<&str>,
    ) -> Result<Vec<Arc<Value>>, String> {
        let given = Some(&*reference.namespace).filter(|given| !given.is_empty());
        let prefix = match (self.namespaced, given.or(namespace)) {
            (true, Some(namespace)) => format!("{namespace}/"),
            (true, None) => {
                return Err(
                    "cannot use namespaced paramRef in policy binding that matches cluster-scoped resources".into()
                );
            }
            (false, _) if given.is_some() => {
                return Err(
                    "paramRef.namespace must not be provided for a cluster-scoped `paramKind`"
                        .into(),
                );
            }
            (false, _) => String::new(),
        };
        let select = |objects: &Objects<Arc<Value>>| -> Vec<_> {
            if !reference.name.is_empty() {
                return objects
                    .get(&*format!("{prefix}{}", reference.name))
                    .into_iter()
                    .cloned()
                    .collect();
            }
            with_prefix(objects, &prefix)
                .filter(|object| reference.selector.selects(object))
                .cloned()
                .collect()
        };
        let unread = || {
            format!(
                "paramKind kind `{}` not yet synced to use for admission",
                self.kind
            )
        };
        let selected = self.mirror.read(select).ok_or_else(unread)?;
        if selected.is_empty() && reference.parameter_not_found_action != "Allow" {
            return Err(
                "no params found for policy binding with `Deny` parameterNotFoundAction".into(),
            );
        }
        Ok(selected)
    }
}
