//! MutatingAdmissionPolicy:
//! <https://github.com/kubernetes/kubernetes/blob/master/staging/src/k8s.io/apiserver/pkg/admission/plugin/policy/mutating/dispatcher.go>.

use std::{borrow::Cow, sync::Arc};

use kube::core::Status;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{BoundPolicy, Rules};
use crate::{
    base::error::{Error, Result},
    cluster::admission::{
        expression::{Expression, FailurePolicy, Inputs, with_authorizer},
        request::Request,
    },
    semantics::{apply, cel::Env, patch},
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Mutations {
    mutations: Vec<Mutation>,
    reinvocation_policy: String,
}

#[derive(Deserialize)]
#[serde(tag = "patchType")]
enum Mutation {
    ApplyConfiguration {
        #[serde(rename = "applyConfiguration")]
        source: Source,
    },
    #[serde(rename = "JSONPatch")]
    JsonPatch {
        #[serde(rename = "jsonPatch")]
        source: Source,
    },
}

#[derive(Deserialize)]
struct Source {
    expression: Expression,
}

impl Rules for Mutations {
    fn expressions(&self) -> impl Iterator<Item = &Expression> {
        self.mutations.iter().map(|mutation| match mutation {
            Mutation::ApplyConfiguration { source } | Mutation::JsonPatch { source } => {
                &source.expression
            }
        })
    }
}

/// A policy, with one of its bindings and one of that binding's params.
struct Invocation<'a> {
    bound: &'a BoundPolicy<Mutations>,
    binding: &'a str,
    params: Arc<Value>,
    version: String,
}

/// The policies' work on one write, over the two rounds of mutating admission.
pub(crate) struct Rounds<'a> {
    policies: &'a [BoundPolicy<Mutations>],
    /// What ran in the first round and asked to run again. `None` until that round is over.
    reinvocable: Option<Vec<Invocation<'a>>>,
    /// Whether any mutation has run. Kubernetes then has a second round, even if the object is as it was.
    has_mutated: bool,
    /// The reasons and messages of this round's failures.
    failures: Vec<(&'static str, String)>,
}

impl<'a> Rounds<'a> {
    pub(crate) fn new(policies: &'a [BoundPolicy<Mutations>]) -> Self {
        Self {
            policies,
            reinvocable: None,
            has_mutated: false,
            failures: Vec::new(),
        }
    }

    pub(crate) fn has_mutated(&self) -> bool {
        self.has_mutated
    }

    /// Runs a round. Gives the object if it has changed.
    pub(crate) async fn run(&mut self, request: Request<'_>) -> Result<Option<Value>> {
        let mut mutated = None;
        let mut reinvocable = Vec::new();
        // Selectors see the object as it was before the round, and match conditions see it as it is now.
        for invocation in self.select(request).await {
            let request = request.with_mutated(&mutated);
            let Some(outcome) = self.invoke(&invocation, request).await? else {
                continue;
            };
            mutated = outcome.or(mutated);
            if invocation.bound.policy.rules.reinvocation_policy == "IfNeeded" {
                reinvocable.push(invocation);
            }
        }
        self.reinvocable = Some(reinvocable);
        self.verdict(request)?;
        Ok(mutated.filter(|mutated| Some(mutated) != request.object))
    }

    async fn select(&mut self, request: Request<'_>) -> Vec<Invocation<'a>> {
        let mut invocations = Vec::new();
        for bound in self.policies {
            if !bound.may_match(request) {
                continue;
            }
            let matched = match bound.select(request).await {
                Ok(Some(matched)) => matched,
                Ok(None) => continue,
                Err(why) => {
                    self.fail(bound, None, "Forbidden", &why);
                    continue;
                }
            };
            for (name, binding) in &bound.bindings {
                match binding.params(&matched, request).await {
                    Ok(all) => {
                        let with = |params| Invocation {
                            bound,
                            binding: name,
                            params,
                            version: matched.version.into(),
                        };
                        invocations.extend(all.into_iter().map(with));
                    }
                    Err(why) => self.fail(
                        bound,
                        Some(name),
                        "Forbidden",
                        &format!("failed to configure binding: {why}"),
                    ),
                }
            }
        }
        invocations
    }

    /// `None` if the policy is skipped, and otherwise the object if it has changed.
    async fn invoke(
        &mut self,
        invocation: &Invocation<'_>,
        request: Request<'_>,
    ) -> Result<Option<Option<Value>>> {
        let Invocation {
            bound,
            binding,
            params,
            version,
        } = invocation;
        let policy = &*bound.policy;
        let mut versioned = request.in_version(version).await?;
        let inputs = Inputs {
            params,
            variables: &policy.variables,
            ..Inputs::of(&versioned)
        };
        let is_met = inputs
            .satisfy(&policy.match_conditions, request)
            .await
            .unwrap_or_else(|why| {
                self.fail(bound, Some(binding), "Invalid", &why);
                false
            });
        let is_due = self
            .reinvocable
            .as_ref()
            .is_none_or(|earlier| earlier.iter().any(|it| it.is(invocation)));
        if !is_met || !is_due || request.object.is_none() {
            return Ok(None);
        }
        let namespace = policy
            .namespace(request)
            .await
            .map_err(Error::internal_shown)?;
        let mut has_changed = false;
        for mutation in &policy.rules.mutations {
            let inputs = Inputs {
                versioned: &versioned,
                params,
                namespace: &namespace,
                variables: &policy.variables,
            };
            match mutation.apply(inputs, request).await {
                Ok(mut object) => {
                    self.has_mutated = true;
                    request
                        .accept_mutation(&versioned.object, &mut object)
                        .map_err(|why| {
                            Error::internal_shown(format!(
                                "MutatingAdmissionPolicy {:?} {why}",
                                bound.name
                            ))
                        })?;
                    has_changed |= object != *versioned.object;
                    versioned.object = Cow::Owned(object);
                }
                // The policy's other mutations still apply.
                Err(why) => self.fail(bound, Some(binding), "Invalid", &why),
            }
        }
        if !has_changed {
            return Ok(Some(None));
        }
        Ok(Some(Some(
            request
                .in_own_version(versioned.object.into_owned(), version)
                .await?,
        )))
    }

    fn fail(
        &mut self,
        bound: &BoundPolicy<Mutations>,
        binding: Option<&str>,
        reason: &'static str,
        why: &str,
    ) {
        let policy = &bound.name;
        if bound.policy.failure_policy == FailurePolicy::Ignore {
            // `why` may quote the object.
            return tracing::warn!(
                policy,
                binding,
                "a MutatingAdmissionPolicy failed, and its failurePolicy is Ignore"
            );
        }
        let message = match binding {
            Some(binding) => {
                format!("policy '{policy}' with binding '{binding}' denied request: {why}")
            }
            None => format!("policy {policy:?} denied request: {why}"),
        };
        self.failures.push((reason, message));
    }

    /// The first failure speaks for the rest, and each is a cause.
    fn verdict(&self, request: Request<'_>) -> Result<()> {
        let Some((reason, message)) = self.failures.first() else {
            return Ok(());
        };
        let mut details = request.forbidden("").to_status()["details"].take();
        details["causes"] = self
            .failures
            .iter()
            .map(|(_, message)| json!({"message": message}))
            .collect();
        Err(Error::from_status(Status {
            code: 403,
            reason: (*reason).into(),
            message: message.clone(),
            details: Deserialize::deserialize(details).unwrap_or_default(),
            ..Status::default()
        }))
    }
}

impl Invocation<'_> {
    fn is(&self, other: &Invocation<'_>) -> bool {
        let same = |key: &str| self.params["metadata"][key] == other.params["metadata"][key];
        self.binding == other.binding && same("name") && same("namespace")
    }
}

impl Mutation {
    /// The object in `inputs`, mutated. Each mutation has a budget of its own, and evaluates its variables afresh.
    async fn apply(&self, inputs: Inputs<'_>, request: Request<'_>) -> Result<Value, String> {
        let change = with_authorizer(request, |checks| {
            let mut env = inputs.env(checks, Env::BUDGET);
            match self {
                Self::ApplyConfiguration { source } => source
                    .expression
                    .evaluate(&mut env, Env::apply_configuration),
                Self::JsonPatch { source } => source.expression.evaluate(&mut env, Env::json_patch),
            }
        });
        let change = change.await?;
        self.change(&inputs.versioned.object, change, request)
    }

    fn change(
        &self,
        before: &Value,
        mut change: Value,
        request: Request<'_>,
    ) -> Result<Value, String> {
        let mut object = before.clone();
        if let Self::JsonPatch { .. } = self {
            let applied = patch::json_patch_if_tests_pass(
                &mut object,
                change,
                request.review.max_object_bytes,
            );
            let applied = applied.map_err(|_| "JSON Patch: an operation does not apply")?;
            return Ok(if applied { object } else { before.clone() });
        }
        if let Some(fields) = change.as_object_mut() {
            fields.retain(|name, _| name != "apiVersion" && name != "kind");
        }
        let schema = request.review.versions.schema(before);
        apply::overlay(&mut object, change, schema)
            .map_err(|why| format!("error applying patch: {why}"))?;
        Ok(object)
    }
}
