//! ValidatingAdmissionPolicy.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::{
    expression::{Expression, FailurePolicy, Inputs, Named, with_authorizer},
    matcher::Matcher,
    params::{Found, ParamKind, ParamRef, Params},
    request::Request,
};
use crate::{
    base::error::{Cause, Result},
    semantics::cel::{Checks, Env},
};

const MAX_MESSAGE_BYTES: usize = 5 * 1024;

/// A policy's `spec`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Policy {
    pub param_kind: Option<ParamKind>,
    pub match_constraints: Matcher,
    match_conditions: Vec<Named>,
    variables: Vec<Named>,
    validations: Vec<Validation>,
    audit_annotations: Vec<AuditAnnotation>,
    failure_policy: FailurePolicy,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Validation {
    expression: Expression,
    message: Option<String>,
    message_expression: Option<Expression>,
    reason: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AuditAnnotation {
    key: String,
    value_expression: Expression,
}

/// A binding's `spec`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Binding {
    pub policy_name: String,
    param_ref: Option<ParamRef>,
    match_resources: Matcher,
    validation_actions: Vec<String>,
}

/// A policy that is in force.
pub(super) struct BoundPolicy {
    pub name: Box<str>,
    pub policy: Arc<Policy>,
    /// Each with its name.
    pub bindings: Vec<(Box<str>, Arc<Binding>)>,
    pub params: Option<Arc<Params>>,
}

struct Failure<'a> {
    message: String,
    reason: Option<&'a str>,
}

/// What one evaluation found.
#[derive(Default)]
struct Findings<'a> {
    failures: Vec<Failure<'a>>,
    annotations: Vec<(&'a str, Result<Option<String>, String>)>,
}

/// Evaluates every policy, for its warnings too. The first denial counts.
pub(super) async fn validate(policies: &[BoundPolicy], request: Request<'_>) -> Result<()> {
    let mut verdict = Ok(());
    for policy in policies.iter().filter(|policy| policy.may_match(request)) {
        verdict = verdict.and(policy.validate(request).await);
    }
    verdict
}

impl BoundPolicy {
    pub(super) fn may_match(&self, request: Request<'_>) -> bool {
        // A paramKind that does not exist is a fault of the policy, whatever its bindings select.
        self.policy.match_constraints.may_match(request)
            && (self.params.as_ref().is_some_and(|params| !params.is_found())
                || self.bindings.iter().any(|(_, binding)| binding.match_resources.may_match(request)))
    }

    async fn validate(&self, request: Request<'_>) -> Result<()> {
        let misconfigured = |why| self.fail(request, None, format!("failed to configure policy: {why}"));
        let version = match self.policy.match_constraints.select(request).await {
            Ok(Some(version)) => version,
            Ok(None) => return Ok(()),
            Err(error) => return misconfigured(error.to_string()),
        };
        let kind = match &self.params {
            Some(params) => match params.found().await {
                Ok(found) => Some(found),
                Err(why) => return misconfigured(why),
            },
            None => None,
        };
        let mut verdict = Ok(());
        for (name, binding) in &self.bindings {
            verdict = verdict.and(match self.evaluate(binding, kind, request, version).await {
                Ok(findings) => self.enforce(name, binding, findings, request),
                Err(why) => self.fail(request, Some(name), format!("failed to configure binding: {why}")),
            });
        }
        verdict
    }

    /// Evaluates the policy with each of the binding's params.
    async fn evaluate(
        &self,
        binding: &Binding,
        kind: Option<&Found>,
        request: Request<'_>,
        version: &str,
    ) -> Result<Findings<'_>, String> {
        let (policy, mut all) = (&*self.policy, Findings::default());
        if binding.match_resources.select(request).await.map_err(|error| error.to_string())?.is_none() {
            return Ok(all);
        }
        let params = match kind.zip(binding.param_ref.as_ref()) {
            Some((kind, reference)) => kind.select(reference, request.namespace())?,
            None => vec![Arc::default()],
        };
        let versioned = request.in_version(version).map_err(|error| error.to_string())?;
        let namespace = match request.namespace().filter(|_| policy.uses("namespaceObject")) {
            Some(name) => request.namespaces.get(name).await.map_err(|error| error.to_string())?.to_value(),
            None => Value::Null,
        };
        for params in &params {
            // As in Kubernetes, match conditions are not given the namespace.
            let inputs = Inputs { params, variables: &policy.variables, ..Inputs::of(&versioned) };
            match inputs.satisfy(&policy.match_conditions, request).await {
                Ok(true) => {
                    let inputs = Inputs { namespace: &namespace, ..inputs };
                    let found = with_authorizer(request, |checks| policy.evaluate(inputs, checks)).await;
                    all.failures.extend(found.failures);
                    all.annotations.extend(found.annotations);
                }
                Ok(false) => {}
                Err(why) => all.failures.extend(policy.failure(why)),
            }
        }
        Ok(all)
    }

    fn enforce(&self, name: &str, binding: &Binding, findings: Findings<'_>, request: Request<'_>) -> Result<()> {
        let (policy, mut verdict) = (&*self.name, Ok(()));
        for failure in &findings.failures {
            let message = &failure.message;
            for action in &binding.validation_actions {
                match &**action {
                    "Warn" => request.review.ctx.warn(format!(
                        "Validation failed for ValidatingAdmissionPolicy '{policy}' with binding '{name}': {message}"
                    )),
                    "Audit" => audit(request, policy, name, "validation_failure", message),
                    _ => verdict = verdict.and_then(|()| self.deny(request, Some(name), failure)),
                }
            }
        }
        for (key, value) in findings.annotations {
            match value {
                Ok(Some(value)) if !value.trim().is_empty() => audit(request, policy, name, key, value.trim()),
                Ok(_) => {}
                Err(why) => verdict = verdict.and_then(|()| self.fail(request, Some(name), why)),
            }
        }
        verdict
    }

    /// For a fault that Kubernetes denies whatever the binding's actions are.
    fn fail(&self, request: Request<'_>, binding: Option<&str>, why: String) -> Result<()> {
        self.policy.failure(why).map_or(Ok(()), |failure| self.deny(request, binding, &failure))
    }

    fn deny(&self, request: Request<'_>, binding: Option<&str>, failure: &Failure<'_>) -> Result<()> {
        let binding = binding.map(|name| format!(" with binding '{name}'")).unwrap_or_default();
        let message = format!("ValidatingAdmissionPolicy '{}'{binding} denied request: {}", self.name, failure.message);
        let (code, reason) = match failure.reason {
            Some("Unauthorized") => (401, "Unauthorized"),
            Some("Forbidden") => (403, "Forbidden"),
            Some("RequestEntityTooLarge") => (413, "RequestEntityTooLarge"),
            _ => (422, "Invalid"),
        };
        Err(request.forbidden(&message).with_reason(code, reason).with_cause(Cause::new("", "", message)))
    }
}

impl Policy {
    pub(super) fn expressions(&self) -> impl Iterator<Item = &Expression> {
        let named = self.match_conditions.iter().chain(&self.variables).map(|named| &named.expression);
        let validations = self.validations.iter().flat_map(|it| [Some(&it.expression), it.message_expression.as_ref()]);
        named.chain(validations.flatten()).chain(self.audit_annotations.iter().map(|it| &it.value_expression))
    }

    fn uses(&self, variable: &str) -> bool {
        self.expressions().flat_map(|expression| &expression.program).any(|program| program.uses(variable))
    }

    fn evaluate(&self, inputs: Inputs<'_>, checks: &Checks) -> Findings<'_> {
        let (mut env, mut findings) = (inputs.env(checks, Env::BUDGET), Findings::default());
        for validation in &self.validations {
            findings.failures.extend(match validation.expression.evaluate(&mut env, Env::bool) {
                Ok(true) => None,
                Ok(false) => {
                    Some(Failure { message: validation.message(&mut env), reason: validation.reason.as_deref() })
                }
                Err(why) => self.failure(why),
            });
        }
        if !self.audit_annotations.is_empty() {
            let mut env = inputs.env(checks, Env::BUDGET);
            for AuditAnnotation { key, value_expression } in &self.audit_annotations {
                findings.annotations.push((key, value_expression.evaluate(&mut env, Env::string)));
            }
        }
        findings
    }

    /// What could not be evaluated is a failure, unless the policy ignores those.
    fn failure(&self, message: String) -> Option<Failure<'static>> {
        (self.failure_policy == FailurePolicy::Fail).then_some(Failure { message, reason: None })
    }
}

impl Validation {
    fn message<'a>(&'a self, env: &mut Env<'a>) -> String {
        let computed = self.message_expression.as_ref().and_then(|it| it.evaluate(env, Env::string).ok().flatten());
        let computed = computed.as_deref().map(str::trim);
        let computed = computed.filter(|text| text.len() <= MAX_MESSAGE_BYTES && !text.contains('\n'));
        let chosen = computed.into_iter().chain(self.message.as_deref().map(str::trim)).find(|text| !text.is_empty());
        chosen.map_or_else(|| format!("failed expression: {}", self.expression.source.trim()), str::to_owned)
    }
}

/// There is no audit log here for an annotation to go to.
fn audit(request: Request<'_>, policy: &str, binding: &str, key: &str, value: &str) {
    let (user, asked, name) = (&request.review.ctx.user().name, request.attributes(), request.review.name);
    let (resource, namespace) = (asked.resource(), asked.namespace());
    let value = &value[..value.floor_char_boundary(MAX_MESSAGE_BYTES)];
    tracing::info!(policy, binding, key, value, user, resource, namespace, name, "admission audit");
}
