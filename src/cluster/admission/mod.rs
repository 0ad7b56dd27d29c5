//! The cluster's admission control, which kube-apiserver leaves to us for the resources that it proxies.

mod configuration;
mod dispatch;
mod expression;
mod matcher;
mod mirror;
mod namespaces;
mod options;
mod params;
mod policy;
mod request;
mod webhook;

use std::{future::poll_fn, sync::Arc, task::Poll, time::Duration};

use arc_swap::ArcSwap;
use futures::future::BoxFuture;
pub(crate) use options::AdmissionOptions;
use serde_json::Value;

use self::{
    configuration::{Configuration, Sources},
    namespaces::Namespaces,
    options::Plugin,
    request::Request,
    webhook::Webhook,
};
use crate::{
    api::{
        admission::{Admission, Review},
        definition::Definition,
    },
    base::error::{Result, ServerError},
};

/// How long a write waits for the configuration to load, as in Go.
const PATIENCE: Duration = Duration::from_secs(10);

pub(crate) struct ClusterAdmission {
    lifecycle: bool,
    namespaces: Namespaces,
    /// Or else why there is none yet.
    current: ArcSwap<Result<Arc<Configuration>, String>>,
}

impl ClusterAdmission {
    /// Also gives the task that keeps it up to date. `None` if every plugin is off.
    pub(crate) fn start(
        client: kube::Client,
        options: &AdmissionOptions,
        served: Vec<Definition>,
    ) -> Result<Option<(Arc<Self>, impl Future<Output = ()> + use<>)>, ServerError> {
        let plugins = options.plugins()?;
        if plugins.is_empty() {
            return Ok(None);
        }
        let admission = Arc::new(Self {
            lifecycle: plugins.contains(&Plugin::NamespaceLifecycle),
            namespaces: Namespaces::follow(&client, &plugins),
            current: ArcSwap::from_pointee(Err("the configuration has not loaded yet".into())),
        });
        let (mut sources, kept) = (Sources::follow(client, &plugins, served), admission.clone());
        Ok(Some((admission, async move {
            loop {
                kept.current.store(Arc::new(sources.next().await.map(Arc::new)));
            }
        })))
    }

    /// For `/readyz`.
    pub(crate) fn health(&self) -> Result<(), String> {
        self.configuration().map(drop)
    }

    fn configuration(&self) -> Result<Arc<Configuration>, String> {
        self.namespaces.health().and_then(|()| (**self.current.load()).clone())
    }

    async fn loaded(&self, request: Request<'_>) -> Result<Arc<Configuration>> {
        mirror::wait_until(PATIENCE, || self.health().is_ok()).await;
        self.configuration().map_err(|why| request.forbidden("not yet ready to handle request").with_source(why))
    }

    /// Whether everything has loaded, and `test` holds. It neither waits nor allocates.
    fn is_certain(&self, test: impl FnOnce(&Configuration) -> bool) -> bool {
        (**self.current.load()).as_deref().is_ok_and(test) && self.namespaces.is_loaded()
    }

    fn request<'a>(&'a self, review: Review<'a>, object: Option<&'a Value>) -> Request<'a> {
        Request::new(review, object, &self.namespaces)
    }
}

impl Admission for ClusterAdmission {
    fn may_mutate(&self, review: Review<'_>) -> bool {
        let request = self.request(review, None);
        !self.is_certain(|current| !current.mutating.iter().any(|hook| hook.matcher.may_match_any_object(request)))
    }

    fn mutate<'a>(&'a self, review: Review<'a>, object: Option<&'a mut Value>) -> BoxFuture<'a, Result<bool>> {
        let request = self.request(review, object.as_deref());
        if self.is_certain(|current| !any_may_match(&current.mutating, request))
            && (!self.lifecycle || self.namespaces.is_known_to_admit(request))
        {
            return pass();
        }
        Box::pin(async move {
            let request = self.request(review, object.as_deref());
            let current = self.loaded(request).await?;
            if self.lifecycle {
                self.namespaces.admit(request).await?;
            }
            dispatch::mutate(&current.mutating, self.request(review, None), object).await
        })
    }

    fn validate<'a>(&'a self, review: Review<'a>, object: Option<&'a Value>) -> BoxFuture<'a, Result<()>> {
        let request = self.request(review, object);
        if self.is_certain(|current| {
            !any_may_match(&current.validating, request)
                && !current.policies.iter().any(|policy| policy.may_match(request))
        }) {
            return pass();
        }
        Box::pin(async move {
            let current = self.loaded(request).await?;
            policy::validate(&current.policies, request).await?;
            dispatch::validate(&current.validating, request).await
        })
    }
}

fn any_may_match(hooks: &[Arc<Webhook>], request: Request<'_>) -> bool {
    hooks.iter().any(|hook| hook.matcher.may_match(request))
}

/// This future has no size, so boxing it allocates nothing.
fn pass<'a, T: Default + 'a>() -> BoxFuture<'a, Result<T>> {
    Box::pin(poll_fn(|_| Poll::Ready(Ok(T::default()))))
}
