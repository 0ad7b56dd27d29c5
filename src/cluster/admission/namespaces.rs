//! The cluster's namespaces, and the NamespaceLifecycle plugin.

use std::sync::Arc;

use compact_str::CompactString;
use futures::future::BoxFuture;
use k8s_openapi::api::core::v1;
use kube::{
    Api,
    api::{ApiResource, DynamicObject},
};
use serde_json::Value;

use super::{
    matcher::Selector,
    mirror::{Mirror, Target},
    request::Request,
};
use crate::{
    api::admission::Operation,
    base::{
        error::{Cause, Error, Result, Subject},
        names,
    },
    storage::{NamespaceUids, UidUse},
};

pub(crate) struct Namespaces {
    api: Api<DynamicObject>,
    mirror: Mirror<Arc<Namespace>>,
}

pub(super) struct Namespace {
    labels: Box<[(CompactString, CompactString)]>,
    terminating: bool,
    uid: String,
    /// What a policy sees as `namespaceObject`. Text takes far less memory than a tree.
    json: Box<str>,
}

impl Namespace {
    fn new(mut object: DynamicObject) -> Self {
        (
            object.types,
            object.metadata.managed_fields,
            object.metadata.owner_references,
        ) = (None, None, None);
        let labels = object.metadata.labels.iter().flatten();
        Self {
            labels: labels
                .map(|(key, value)| (key.into(), value.into()))
                .collect(),
            uid: object.metadata.uid.clone().unwrap_or_default(),
            terminating: object.data["status"]["phase"] == "Terminating",
            json: serde_json::to_string(&object).unwrap_or_default().into(),
        }
    }

    pub(super) fn is_selected_by(&self, selector: &Selector) -> bool {
        selector.0.matches_with(|key| {
            self.labels
                .iter()
                .find(|(other, _)| other == key)
                .map(|(_, value)| &**value)
        })
    }

    pub(super) fn to_value(&self) -> Value {
        serde_json::from_str(&self.json).unwrap_or_default()
    }
}

impl Namespaces {
    pub(crate) fn follow(client: &kube::Client, alternative: String) -> Self {
        let resource = ApiResource::erase::<v1::Namespace>(&());
        let digest = |object| Some(Arc::new(Namespace::new(object)));
        let mirror = Mirror::follow(
            client,
            Target::new(resource.clone(), alternative),
            digest,
            || {},
        );
        Self {
            api: Api::all_with(client.clone(), &resource),
            mirror,
        }
    }

    pub(super) fn is_loaded(&self) -> bool {
        self.mirror.read(|_| ()).is_some()
    }

    pub(super) fn health(&self) -> Result<(), String> {
        self.mirror.try_read(|_| ())
    }

    pub(super) fn cached<R>(
        &self,
        name: &str,
        read: impl FnOnce(&Arc<Namespace>) -> R,
    ) -> Option<R> {
        self.mirror
            .read(|namespaces| namespaces.get(name).map(read))
            .flatten()
    }

    /// A namespace that is not in the cache may be too new for it.
    pub(super) async fn get(&self, name: &str) -> Result<Arc<Namespace>> {
        match self.cached(name, Arc::clone) {
            Some(namespace) => Ok(namespace),
            None => self.fetch(name).await,
        }
    }

    /// The answer is not kept: only the watch writes to the cache, so nothing stale can outlast it.
    async fn fetch(&self, name: &str) -> Result<Arc<Namespace>> {
        let missing = || {
            let subject = Subject {
                group: "",
                resource: "namespaces",
                kind: "Namespace",
                name,
            };
            Error::not_found().about(subject)
        };
        // The name goes into a URL.
        if !names::dns_label(name).is_empty() {
            return Err(missing());
        }
        match self.api.get_opt(name).await {
            Ok(found) => found
                .map(|object| Arc::new(Namespace::new(object)))
                .ok_or_else(missing),
            Err(error) => Err(
                Error::internal_shown(format!("cannot read the namespace {name:?}"))
                    .with_source(error),
            ),
        }
    }

    /// Whether the cache alone shows that `admit` would pass.
    pub(super) fn is_known_to_admit(&self, request: Request<'_>) -> bool {
        let (Some(name), operation) = (request.namespace(), request.review.operation) else {
            return true;
        };
        operation == Operation::Delete
            || operation == Operation::Update
                && request
                    .review
                    .kubernetes
                    .allows_updates_in_missing_namespaces()
            || self.cached(name, |namespace| {
                operation != Operation::Create || !namespace.terminating
            }) == Some(true)
    }

    /// Refuses on the cluster's word only, since the namespace may have been made again a moment ago.
    pub(super) async fn admit(&self, request: Request<'_>) -> Result<()> {
        let Some(name) = request
            .namespace()
            .filter(|_| !self.is_known_to_admit(request))
        else {
            return Ok(());
        };
        if !self.fetch(name).await?.terminating || request.review.operation != Operation::Create {
            return Ok(());
        }
        let cause = Cause::new(
            "NamespaceTerminating",
            "metadata.namespace",
            format!("namespace {name} is being terminated"),
        );
        let why = format!(
            "unable to create new content in namespace {name} because it is being terminated"
        );
        Err(request.forbidden(why).with_cause(cause))
    }
}

impl NamespaceUids for Namespaces {
    fn uid<'a>(&'a self, name: &'a str, usage: UidUse) -> BoxFuture<'a, Result<String>> {
        // An answer that is out of date hides a write from its namespace. It would show a reader another's.
        let may_be_cached = |it: &Namespace| {
            usage == UidUse::OtherWrite || usage == UidUse::Create && !it.terminating
        };
        if let Some(uid) = self
            .cached(name, |it| may_be_cached(it).then(|| it.uid.clone()))
            .flatten()
        {
            return Box::pin(std::future::ready(Ok(uid)));
        }
        Box::pin(async move {
            match self.fetch(name).await {
                Err(error) if error.is_not_found() => Ok(String::new()),
                found => Ok(found?.uid.clone()),
            }
        })
    }
}
