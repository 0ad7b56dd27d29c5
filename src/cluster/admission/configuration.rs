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
    mirror::{Mirror, Target},
    options::{AdmissionOptions, Plugin},
    policy::{
        Binding, BoundPolicy, ParamKind, Params, Policy, Rules, mutating::Mutations,
        validating::Validations,
    },
    webhook::{self, Webhook},
};
use crate::api::definition::Definition;

/// Everything in the cluster, since a resource may appear while we serve. Each is in the order of its objects' names.
pub(super) struct Configuration {
    pub mutating_policies: Vec<BoundPolicy<Mutations>>,
    pub mutating_webhooks: Vec<Arc<Webhook>>,
    pub validating_policies: Vec<BoundPolicy<Validations>>,
    pub validating_webhooks: Vec<Arc<Webhook>>,
}

/// Each object is compiled as it changes, so the others keep their connections. `None` if its plugin is off.
struct Source<T>(Option<Mirror<Result<T, String>>>);

struct PolicySource<R: Rules> {
    policies: Source<Arc<Policy<R>>>,
    bindings: Source<Arc<Binding>>,
}

pub(super) struct Sources {
    changed: Arc<Notify>,
    mutating_policies: PolicySource<Mutations>,
    mutating_webhooks: Source<Vec<Arc<Webhook>>>,
    validating_policies: PolicySource<Validations>,
    validating_webhooks: Source<Vec<Arc<Webhook>>>,
    params: SharedParams,
}

/// One watch for each paramKind, however many policies name it.
struct SharedParams {
    client: kube::Client,
    served: Arc<Vec<Definition>>,
    by_kind: HashMap<ParamKind, Weak<Params>>,
}

struct Follower<'a> {
    client: &'a kube::Client,
    options: &'a AdmissionOptions,
    served: &'a Arc<Vec<Definition>>,
    changed: &'a Arc<Notify>,
}

impl Sources {
    /// The params of the policies for `served` are loaded at once. Any others wait for a write that needs them.
    pub(super) fn follow(
        client: kube::Client,
        options: &AdmissionOptions,
        served: Vec<Definition>,
    ) -> Self {
        let served = Arc::new(served);
        let changed = Arc::new(Notify::new());
        changed.notify_one();
        let follower = Follower {
            client: &client,
            options,
            served: &served,
            changed: &changed,
        };
        Self {
            mutating_policies: follower.policies(Plugin::MutatingAdmissionPolicy),
            mutating_webhooks: follower.webhooks(
                Plugin::MutatingAdmissionWebhook,
                "MutatingWebhookConfiguration",
            ),
            validating_policies: follower.policies(Plugin::ValidatingAdmissionPolicy),
            validating_webhooks: follower.webhooks(
                Plugin::ValidatingAdmissionWebhook,
                "ValidatingWebhookConfiguration",
            ),
            params: SharedParams {
                client,
                served,
                by_kind: HashMap::new(),
            },
            changed,
        }
    }

    /// The configuration after the next change, or why there is none.
    pub(super) async fn next(&mut self) -> Result<Configuration, String> {
        self.changed.notified().await;
        self.params
            .by_kind
            .retain(|_, params| params.strong_count() > 0);
        let webhooks = |source: &Source<Vec<_>>| {
            Ok::<_, String>(source.all()?.into_iter().flat_map(|it| it.1).collect())
        };
        Ok(Configuration {
            mutating_webhooks: webhooks(&self.mutating_webhooks)?,
            validating_webhooks: webhooks(&self.validating_webhooks)?,
            mutating_policies: self.mutating_policies.bound(&mut self.params)?,
            validating_policies: self.validating_policies.bound(&mut self.params)?,
        })
    }
}

impl<R: Rules + Send + Sync + 'static> PolicySource<R> {
    /// The policies that have a binding.
    fn bound(&self, params: &mut SharedParams) -> Result<Vec<BoundPolicy<R>>, String> {
        let all_bindings = self.bindings.all()?;
        let mut bound = Vec::new();
        for (name, policy) in self.policies.all()? {
            let bindings: Vec<_> = all_bindings
                .iter()
                .filter(|(_, it)| it.policy_name == *name)
                .cloned()
                .collect();
            if !bindings.is_empty() {
                bound.push(BoundPolicy {
                    name,
                    params: params.of(&policy),
                    policy,
                    bindings,
                });
            }
        }
        Ok(bound)
    }
}

impl SharedParams {
    fn of<R: Rules>(&mut self, policy: &Policy<R>) -> Option<Arc<Params>> {
        let kind = policy.param_kind.as_ref()?;
        let known = self.by_kind.get(kind).and_then(Weak::upgrade);
        let params = known.unwrap_or_else(|| Arc::new(Params::new(self.client.clone(), kind)));
        self.by_kind.insert(kind.clone(), Arc::downgrade(&params));
        if policy.match_constraints.concerns(&self.served) {
            params.follow();
        }
        Some(params)
    }
}

impl Follower<'_> {
    fn webhooks(&self, plugin: Plugin, kind: &str) -> Source<Vec<Arc<Webhook>>> {
        let client = self.client.clone();
        let mutating = plugin == Plugin::MutatingAdmissionWebhook;
        self.follow(
            plugin,
            kind,
            "webhooks",
            move |_, specs: Vec<webhook::Spec>| {
                // Unlike a binding, a webhook with no rules matches nothing:
                // https://github.com/kubernetes/apiserver/blob/v0.34.3/pkg/admission/plugin/webhook/generic/webhook.go
                let with_rules = specs.into_iter().filter(|spec| spec.matcher.has_rules());
                with_rules
                    .map(|spec| Arc::new(Webhook::new(spec, mutating, &client)))
                    .collect()
            },
        )
    }

    /// A policy's kind has the name of its plugin.
    fn policies<R: Rules + DeserializeOwned + Send + Sync + 'static>(
        &self,
        plugin: Plugin,
    ) -> PolicySource<R> {
        let served = self.served.clone();
        let compile = move |name: &str, policy: Policy<R>| {
            if policy.match_constraints.concerns(&served) {
                for why in policy
                    .expressions()
                    .filter_map(|expression| expression.program.as_ref().err())
                {
                    tracing::warn!(
                        policy = name,
                        "an expression does not compile, so the failurePolicy applies: {why}"
                    );
                }
            }
            Arc::new(policy)
        };
        PolicySource {
            policies: self.follow(plugin, &format!("{plugin:?}"), "spec", compile),
            bindings: self.follow(
                plugin,
                &format!("{plugin:?}Binding"),
                "spec",
                |_, binding| Arc::new(binding),
            ),
        }
    }

    /// `compile` is given each object's name and its `field`.
    fn follow<S: DeserializeOwned + Default, T: Send + Sync + 'static>(
        &self,
        plugin: Plugin,
        kind: &str,
        field: &'static str,
        compile: impl Fn(&str, S) -> T + Send + Sync + 'static,
    ) -> Source<T> {
        let Some(alternative) = self.options.alternative(&[plugin]) else {
            return Source(None);
        };
        // MutatingAdmissionPolicy is alpha in 1.32, beta in 1.34, and on by default only from 1.36.
        let may_be_unserved = plugin == Plugin::MutatingAdmissionPolicy;
        let versions: &[_] = if may_be_unserved {
            &["v1", "v1beta1", "v1alpha1"]
        } else {
            &["v1"]
        };
        let resource = |version: &&str| {
            ApiResource::from_gvk(&GroupVersionKind::gvk(
                "admissionregistration.k8s.io",
                version,
                kind,
            ))
        };
        let target = Target {
            versions: versions.iter().map(resource).collect(),
            may_be_unserved,
            alternative,
        };

        let kind = kind.to_owned();
        let digest = move |object: DynamicObject| {
            let name = object.name_any();
            let spec = <Option<S> as serde::Deserialize>::deserialize(&object.data[field]).map_err(
                |error| {
                    let why = format!(
                        "cannot understand the {kind} {name:?}, so writes are refused: {error}"
                    );
                    tracing::error!("{why}");
                    why
                },
            );
            Some(spec.map(|spec| compile(&name, spec.unwrap_or_default())))
        };
        let changed = self.changed.clone();
        Source(Some(Mirror::follow(
            self.client,
            target,
            digest,
            move || changed.notify_one(),
        )))
    }
}

impl<T: Clone + Send + Sync + 'static> Source<T> {
    fn all(&self) -> Result<Vec<(Box<str>, T)>, String> {
        let Some(mirror) = &self.0 else {
            return Ok(Vec::new());
        };
        mirror.try_read(|objects| {
            objects
                .iter()
                .map(|(name, kept)| Ok((name.clone(), kept.clone()?)))
                .collect()
        })?
    }
}
