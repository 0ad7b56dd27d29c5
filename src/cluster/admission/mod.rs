//! The cluster's admission control, which kube-apiserver leaves to us for the resources that it proxies.

mod configuration;
mod dispatch;
mod expression;
mod matcher;
mod mirror;
mod namespaces;
mod options;
mod policy;
mod quota;
mod request;
mod webhook;

use std::{future::poll_fn, sync::Arc, task::Poll, time::Duration};

use arc_swap::ArcSwap;
use clap::ValueEnum;
use futures::future::BoxFuture;
pub(crate) use namespaces::Namespaces;
pub(crate) use options::AdmissionOptions;
use serde_json::Value;

use self::{
    configuration::{Configuration, Sources},
    options::Plugin,
    quota::Quotas,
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
    quotas: Option<Quotas>,
    /// Or else why there is none yet.
    current: ArcSwap<Result<Arc<Configuration>, String>>,
}

impl ClusterAdmission {
    /// Also gives the task that keeps it up to date. `None` if every plugin is off.
    ///
    /// It reviews any resource. Knowing of those in `served` only lets it prepare for them.
    pub(crate) fn start(
        client: kube::Client,
        options: &AdmissionOptions,
        served: Vec<Definition>,
    ) -> Result<Option<(Arc<Self>, impl Future<Output = ()> + use<>)>, ServerError> {
        options.check()?;
        let Some(alternative) = options.alternative(Plugin::value_variants()) else {
            return Ok(None);
        };
        let admission = Arc::new(Self {
            lifecycle: options.runs(Plugin::NamespaceLifecycle),
            namespaces: Namespaces::follow(&client, alternative),
            quotas: options
                .alternative(&[Plugin::ResourceQuota])
                .map(|it| Quotas::follow(&client, it)),
            current: ArcSwap::from_pointee(Err("the configuration has not loaded yet".into())),
        });
        let mut sources = Sources::follow(client, options, served);
        let kept = admission.clone();
        Ok(Some((admission, async move {
            loop {
                kept.current
                    .store(Arc::new(sources.next().await.map(Arc::new)));
            }
        })))
    }

    /// For `/readyz`.
    pub(crate) fn health(&self) -> Result<(), String> {
        self.configuration().map(drop)
    }

    fn configuration(&self) -> Result<Arc<Configuration>, String> {
        self.namespaces.health()?;
        self.quotas.as_ref().map_or(Ok(()), Quotas::health)?;
        (**self.current.load()).clone()
    }

    async fn loaded(&self, request: Request<'_>) -> Result<Arc<Configuration>> {
        mirror::wait_until(PATIENCE, || self.health().is_ok()).await;
        self.configuration().map_err(|why| {
            request
                .forbidden("not yet ready to handle request")
                .with_source(why)
        })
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
        !self.is_certain(|current| {
            !current
                .mutating_webhooks
                .iter()
                .any(|hook| hook.matcher.may_match_any_object(request))
                && !current
                    .mutating_policies
                    .iter()
                    .any(|policy| policy.may_match_any_object(request))
        })
    }

    fn mutate<'a>(
        &'a self,
        review: Review<'a>,
        object: Option<&'a mut Value>,
    ) -> BoxFuture<'a, Result<bool>> {
        let request = self.request(review, object.as_deref());
        let is_unselected = self.is_certain(|current| {
            !any_may_match(&current.mutating_webhooks, request)
                && !current
                    .mutating_policies
                    .iter()
                    .any(|policy| policy.may_match(request))
        });
        if is_unselected && (!self.lifecycle || self.namespaces.is_known_to_admit(request)) {
            return pass();
        }
        Box::pin(async move {
            let request = self.request(review, object.as_deref());
            let current = self.loaded(request).await?;
            if self.lifecycle {
                self.namespaces.admit(request).await?;
            }
            let mutated = dispatch::mutate(&current, request).await?;
            let Some((object, mutated)) = object.zip(mutated) else {
                return Ok(false);
            };
            *object = mutated;
            Ok(true)
        })
    }

    fn validate<'a>(
        &'a self,
        review: Review<'a>,
        object: Option<&'a Value>,
    ) -> BoxFuture<'a, Result<()>> {
        let request = self.request(review, object);
        let is_unselected = self.is_certain(|current| {
            !any_may_match(&current.validating_webhooks, request)
                && !current
                    .validating_policies
                    .iter()
                    .any(|policy| policy.may_match(request))
        });
        if is_unselected
            && self
                .quotas
                .as_ref()
                .is_none_or(|quotas| quotas.is_known_to_admit(request))
        {
            return pass();
        }
        Box::pin(async move {
            let current = self.loaded(request).await?;
            policy::validating::validate(&current.validating_policies, request).await?;
            dispatch::validate(&current.validating_webhooks, request).await?;
            // Last, so that a create that the others refuse is not counted.
            match &self.quotas {
                Some(quotas) => quotas.admit(request).await,
                None => Ok(()),
            }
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
