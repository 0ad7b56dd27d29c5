//! From the cluster's webhook configurations, policies and bindings to what each write is checked against.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use kube::{
    ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};
use serde::de::DeserializeOwned;
use tokio::sync::Notify;

use super::{
    mirror::Mirror,
    options::{Plugin, or_disable},
    params::{ParamKind, Params},
    policy::{Binding, BoundPolicy, Policy},
    webhook::{self, Webhook},
};
use crate::api::definition::Definition;

/// Only what concerns the served resources, in the order of the names of its objects.
pub(super) struct Configuration {
    pub mutating: Vec<Arc<Webhook>>,
    pub validating: Vec<Arc<Webhook>>,
    pub policies: Vec<BoundPolicy>,
}

/// Each object is compiled as it changes, so the others keep their connections. `None` if its plugin is off.
struct Source<T>(Option<Mirror<Result<T, String>>>);

pub(super) struct Sources {
    client: kube::Client,
    changed: Arc<Notify>,
    mutating: Source<Vec<Arc<Webhook>>>,
    validating: Source<Vec<Arc<Webhook>>>,
    policies: Source<Arc<Policy>>,
    bindings: Source<Arc<Binding>>,
    params: HashMap<ParamKind, Weak<Params>>,
}

struct Follower<'a> {
    client: &'a kube::Client,
    plugins: &'a [Plugin],
    changed: &'a Arc<Notify>,
}

impl Sources {
    pub(super) fn follow(client: kube::Client, plugins: &[Plugin], served: Vec<Definition>) -> Self {
        let (changed, served) = (Arc::new(Notify::new()), Arc::new(served));
        changed.notify_one();
        let follower = Follower { client: &client, plugins, changed: &changed };
        let webhooks = |plugin, kind| {
            let (client, served) = (client.clone(), served.clone());
            follower.follow(plugin, kind, "webhooks", move |_, specs: Vec<webhook::Spec>| {
                let ours = specs.into_iter().filter(|spec| spec.matcher.concerns(&served));
                let mutating = plugin == Plugin::MutatingAdmissionWebhook;
                Some(ours.map(|spec| Arc::new(Webhook::new(spec, mutating, &client))).collect())
            })
        };
        let mutating = webhooks(Plugin::MutatingAdmissionWebhook, "MutatingWebhookConfiguration");
        let validating = webhooks(Plugin::ValidatingAdmissionWebhook, "ValidatingWebhookConfiguration");
        let plugin = Plugin::ValidatingAdmissionPolicy;
        let policies = follower.follow(plugin, "ValidatingAdmissionPolicy", "spec", move |name, policy: Policy| {
            let policy = policy.match_constraints.concerns(&served).then_some(policy)?;
            for why in policy.expressions().filter_map(|expression| expression.program.as_ref().err()) {
                tracing::warn!(policy = name, "an expression does not compile, so the failurePolicy applies: {why}");
            }
            Some(Arc::new(policy))
        });
        let bindings =
            follower.follow(plugin, "ValidatingAdmissionPolicyBinding", "spec", |_, binding| Some(Arc::new(binding)));
        Self { client, changed, mutating, validating, policies, bindings, params: HashMap::new() }
    }

    /// The configuration after the next change, or why there is none.
    pub(super) async fn next(&mut self) -> Result<Configuration, String> {
        self.changed.notified().await;
        let webhooks =
            |source: &Source<Vec<_>>| Ok::<_, String>(source.all()?.into_iter().flat_map(|it| it.1).collect());
        let (mutating, validating) = (webhooks(&self.mutating)?, webhooks(&self.validating)?);
        let (all_bindings, mut policies) = (self.bindings.all()?, Vec::new());
        self.params.retain(|_, params| params.strong_count() > 0);
        for (name, policy) in self.policies.all()? {
            let bindings: Vec<_> = all_bindings.iter().filter(|(_, it)| it.policy_name == *name).cloned().collect();
            if !bindings.is_empty() {
                let params = policy.param_kind.as_ref().map(|kind| self.params(kind));
                policies.push(BoundPolicy { name, policy, bindings, params });
            }
        }
        Ok(Configuration { mutating, validating, policies })
    }

    fn params(&mut self, kind: &ParamKind) -> Arc<Params> {
        self.params.get(kind).and_then(Weak::upgrade).unwrap_or_else(|| {
            let params = Arc::new(Params::follow(self.client.clone(), kind.clone()));
            self.params.insert(kind.clone(), Arc::downgrade(&params));
            params
        })
    }
}

impl Follower<'_> {
    /// `compile` is given each object's name and its `field`.
    fn follow<S: DeserializeOwned + Default, T: Send + Sync + 'static>(
        &self,
        plugin: Plugin,
        kind: &'static str,
        field: &'static str,
        compile: impl Fn(&str, S) -> Option<T> + Send + 'static,
    ) -> Source<T> {
        let digest = move |object: DynamicObject| {
            let name = object.name_any();
            match <Option<S> as serde::Deserialize>::deserialize(&object.data[field]) {
                Ok(spec) => compile(&name, spec.unwrap_or_default()).map(Ok),
                Err(error) => {
                    let why = format!("cannot understand the {kind} {name:?}, so writes are refused: {error}");
                    tracing::error!("{why}");
                    Some(Err(why))
                }
            }
        };
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("admissionregistration.k8s.io", "v1", kind));
        let changed = self.changed.clone();
        let follow =
            || Mirror::follow(self.client, &resource, or_disable(&[plugin]), digest, move || changed.notify_one());
        Source(self.plugins.contains(&plugin).then(follow))
    }
}

impl<T: Clone + Send + Sync + 'static> Source<T> {
    fn all(&self) -> Result<Vec<(Box<str>, T)>, String> {
        let Some(mirror) = &self.0 else { return Ok(Vec::new()) };
        mirror.try_read(|objects| objects.iter().map(|(name, kept)| Ok((name.clone(), kept.clone()?))).collect())?
    }
}
