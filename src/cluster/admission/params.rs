//! The objects that a policy takes as `params`.

use std::{
    ops::Bound,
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

use super::{
    matcher::Selector,
    mirror::{BACKOFF, Mirror, Objects, wait_until},
};

/// How long a write waits for a new kind of params to load, as in Go.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ParamKind {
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

/// Every object of one kind, for as long as a policy uses it.
pub(super) struct Params {
    kind: GroupVersionKind,
    discovery: Arc<Discovery>,
    _task: AbortOnDropHandle<()>,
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
    pub(super) fn follow(client: kube::Client, ParamKind { api_version, kind }: ParamKind) -> Self {
        let (group, version) = api_version.split_once('/').unwrap_or(("", &api_version));
        let (kind, discovery) = (GroupVersionKind::gvk(group, version, &kind), Arc::<Discovery>::default());
        let task = tokio::spawn(discover(client, kind.clone(), discovery.clone()));
        Self { kind, discovery, _task: AbortOnDropHandle::new(task) }
    }

    pub(super) fn is_found(&self) -> bool {
        self.discovery.found.get().is_some()
    }

    pub(super) async fn found(&self) -> Result<&Found, String> {
        let Discovery { found, failed } = &*self.discovery;
        wait_until(PATIENCE, || found.get().map_or(failed.get().is_some(), |found| found.mirror.has_answered())).await;
        let GroupVersionKind { group, version, kind } = &self.kind;
        found
            .get()
            .ok_or_else(|| format!("failed to find resource referenced by paramKind: '{group}/{version}, Kind={kind}'"))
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
    let Ok((resource, capabilities)) = find.retry(BACKOFF).notify(complain).await else { return };
    let types = TypeMeta { api_version: kind.api_version(), kind: kind.kind.clone() };
    let digest = move |mut object: DynamicObject| {
        (object.types, object.metadata.managed_fields) = (Some(types.clone()), None);
        serde_json::to_value(object).ok().map(Arc::new)
    };
    let alternative = "or the policies that take them as params follow their failurePolicy".into();
    let mirror = Mirror::follow(&client, &resource, alternative, digest, || {});
    discovery.found.get_or_init(|| Found {
        kind: kind.kind,
        namespaced: capabilities.scope == Scope::Namespaced,
        mirror,
    });
}

impl Found {
    /// What a binding refers to, for a request in `namespace`. The policy is evaluated with each.
    pub(super) fn select(&self, reference: &ParamRef, namespace: Option<&str>) -> Result<Vec<Arc<Value>>, String> {
        let given = Some(&*reference.namespace).filter(|given| !given.is_empty());
        let prefix = match (self.namespaced, given.or(namespace)) {
            (true, Some(namespace)) => format!("{namespace}/"),
            (true, None) => {
                return Err(
                    "cannot use namespaced paramRef in policy binding that matches cluster-scoped resources".into()
                );
            }
            (false, _) if given.is_some() => {
                return Err("paramRef.namespace must not be provided for a cluster-scoped `paramKind`".into());
            }
            (false, _) => String::new(),
        };
        let select = |objects: &Objects<Arc<Value>>| -> Vec<_> {
            if !reference.name.is_empty() {
                return objects.get(&*format!("{prefix}{}", reference.name)).into_iter().cloned().collect();
            }
            let onwards = objects.range::<str, _>((Bound::Included(&*prefix), Bound::Unbounded));
            let within = onwards.take_while(|(key, _)| key.starts_with(&prefix)).map(|(_, object)| object);
            within.filter(|object| reference.selector.selects(object)).cloned().collect()
        };
        let unread = || format!("paramKind kind `{}` not yet synced to use for admission", self.kind);
        let selected = self.mirror.read(select).ok_or_else(unread)?;
        if selected.is_empty() && reference.parameter_not_found_action != "Allow" {
            return Err("no params found for policy binding with `Deny` parameterNotFoundAction".into());
        }
        Ok(selected)
    }
}
