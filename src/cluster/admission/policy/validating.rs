//! ValidatingAdmissionPolicy.

use serde::Deserialize;

use super::{Binding, BoundPolicy, Match, Policy, Rules};
use crate::{
    base::error::{Cause, Result},
    cluster::admission::{
        expression::{Expression, FailurePolicy, Inputs, with_authorizer},
        request::Request,
    },
    semantics::cel::{Checks, Env},
};

const MAX_MESSAGE_BYTES: usize = 5 * 1024;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Validations {
    validations: Vec<Validation>,
    audit_annotations: Vec<AuditAnnotation>,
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

impl Rules for Validations {
    fn expressions(&self) -> impl Iterator<Item = &Expression> {
        let validations = self
            .validations
            .iter()
            .flat_map(|it| [Some(&it.expression), it.message_expression.as_ref()]);
        validations
            .flatten()
            .chain(self.audit_annotations.iter().map(|it| &it.value_expression))
    }
}

struct Failure<'a> {
    /// Of the validation.
    index: usize,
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
pub(crate) async fn validate(
    policies: &[BoundPolicy<Validations>],
    request: Request<'_>,
) -> Result<()> {
    let mut verdict = Ok(());
    for policy in policies.iter().filter(|policy| policy.may_match(request)) {
        verdict = verdict.and(policy.validate(request).await);
    }
    verdict
}

impl BoundPolicy<Validations> {
    async fn validate(&self, request: Request<'_>) -> Result<()> {
        let matched = match self.select(request).await {
            Ok(Some(matched)) => matched,
            Ok(None) => return Ok(()),
            Err(why) => return self.fail(request, None, why),
        };
        let mut verdict = Ok(());
        for (name, binding) in &self.bindings {
            verdict = verdict.and(match self.evaluate(binding, &matched, request).await {
                Ok(findings) => self.enforce(name, binding, findings, request),
                Err(why) => self.fail(
                    request,
                    Some(name),
                    format!("failed to configure binding: {why}"),
                ),
            });
        }
        verdict
    }

    /// Evaluates the policy with each of the binding's params.
    async fn evaluate(
        &self,
        binding: &Binding,
        matched: &Match<'_, '_>,
        request: Request<'_>,
    ) -> Result<Findings<'_>, String> {
        let policy = &*self.policy;
        let mut all = Findings::default();
        let params = binding.params(matched, request).await?;
        if params.is_empty() {
            return Ok(all);
        }
        let versioned = request
            .in_version(matched.version)
            .await
            .map_err(|error| error.to_string())?;
        let namespace = policy.namespace(request).await?;
        for params in &params {
            // As in Kubernetes, match conditions are not given the namespace.
            let inputs = Inputs {
                params,
                variables: &policy.variables,
                ..Inputs::of(&versioned)
            };
            match inputs.satisfy(&policy.match_conditions, request).await {
                Ok(true) => {
                    let inputs = Inputs {
                        namespace: &namespace,
                        ..inputs
                    };
                    let found =
                        with_authorizer(request, |checks| policy.evaluate(inputs, checks)).await;
                    all.failures.extend(found.failures);
                    all.annotations.extend(found.annotations);
                }
                Ok(false) => {}
                Err(why) => all.failures.extend(policy.failure(why)),
            }
        }
        Ok(all)
    }

    fn enforce(
        &self,
        name: &str,
        binding: &Binding,
        findings: Findings<'_>,
        request: Request<'_>,
    ) -> Result<()> {
        let (policy, mut verdict) = (&*self.name, Ok(()));
        for failure in &findings.failures {
            let message = &failure.message;
            for action in &binding.validation_actions {
                match &**action {
                    "Warn" => request.review.ctx.warn(format!(
                        "Validation failed for ValidatingAdmissionPolicy '{policy}' with binding '{name}': {message}"
                    )),
                    "Audit" => {
log_for_audit(request, policy, name, "validation_failure", message);
let actions = &binding.validation_actions;
let found = serde_json::json!({"message": message, "policy": policy, "binding": name, "expressionIndex": failure.index, "validationActions": actions});
request.review.ctx.audit.iter().for_each(|notes| notes.validation_failure(found.clone()));
}
                    _ => verdict = verdict.and_then(|()| self.deny(request, Some(name), failure)),
                }
            }
        }
        for (key, value) in findings.annotations {
            match value {
                Ok(Some(value)) if !value.trim().is_empty() => {
                    log_for_audit(request, policy, name, key, value.trim());
                    request
                        .review
                        .ctx
                        .audit
                        .iter()
                        .for_each(|notes| notes.annotate(format!("{policy}/{key}"), value.trim()));
                }
                Ok(_) => {}
                Err(why) => verdict = verdict.and_then(|()| self.fail(request, Some(name), why)),
            }
        }
        verdict
    }

    /// For a fault that Kubernetes denies whatever the binding's actions are.
    fn fail(&self, request: Request<'_>, binding: Option<&str>, why: String) -> Result<()> {
        self.policy
            .failure(why)
            .map_or(Ok(()), |failure| self.deny(request, binding, &failure))
    }

    fn deny(
        &self,
        request: Request<'_>,
        binding: Option<&str>,
        failure: &Failure<'_>,
    ) -> Result<()> {
        let binding = binding
            .map(|name| format!(" with binding '{name}'"))
            .unwrap_or_default();
        let message = format!(
            "ValidatingAdmissionPolicy '{}'{binding} denied request: {}",
            self.name, failure.message
        );
        let (code, reason) = match failure.reason {
            Some("Unauthorized") => (401, "Unauthorized"),
            Some("Forbidden") => (403, "Forbidden"),
            Some("RequestEntityTooLarge") => (413, "RequestEntityTooLarge"),
            _ => (422, "Invalid"),
        };
        Err(request
            .forbidden(&message)
            .with_reason(code, reason)
            .with_cause(Cause::new("", "", message)))
    }
}

impl Policy<Validations> {
    fn evaluate(&self, inputs: Inputs<'_>, checks: &Checks) -> Findings<'_> {
        let (mut env, mut findings) = (inputs.env(checks, Env::BUDGET), Findings::default());
        for (index, validation) in self.rules.validations.iter().enumerate() {
            findings
                .failures
                .extend(match validation.expression.evaluate(&mut env, Env::bool) {
                    Ok(true) => None,
                    Ok(false) => Some(Failure {
                        message: validation.message(&mut env),
                        reason: validation.reason.as_deref(),
                        index,
                    }),
                    Err(why) => self
                        .failure(why)
                        .map(|failure| Failure { index, ..failure }),
                });
        }
        if !self.rules.audit_annotations.is_empty() {
            let mut env = inputs.env(checks, Env::BUDGET);
            for AuditAnnotation {
                key,
                value_expression,
            } in &self.rules.audit_annotations
            {
                findings
                    .annotations
                    .push((key, value_expression.evaluate(&mut env, Env::string)));
            }
        }
        findings
    }

    /// What could not be evaluated is a failure, unless the policy ignores those.
    fn failure(&self, message: String) -> Option<Failure<'static>> {
        (self.failure_policy == FailurePolicy::Fail).then_some(Failure {
            message,
            reason: None,
            index: 0,
        })
    }
}

impl Validation {
    fn message<'a>(&'a self, env: &mut Env<'a>) -> String {
        let computed = self
            .message_expression
            .as_ref()
            .and_then(|it| it.evaluate(env, Env::string).ok().flatten());
        let computed = computed.as_deref().map(str::trim);
        let computed =
            computed.filter(|text| text.len() <= MAX_MESSAGE_BYTES && !text.contains('\n'));
        let chosen = computed
            .into_iter()
            .chain(self.message.as_deref().map(str::trim))
            .find(|text| !text.is_empty());
        chosen.map_or_else(
            || format!("failed expression: {}", self.expression.source.trim()),
            str::to_owned,
        )
    }
}

/// The request may have no audit event for the annotation to go to.
fn log_for_audit(request: Request<'_>, policy: &str, binding: &str, key: &str, value: &str) {
    let (user, asked, name) = (
        &request.review.ctx.user().name,
        request.attributes(),
        request.review.name,
    );
    let (resource, namespace) = (asked.resource(), asked.namespace());
    let value = &value[..value.floor_char_boundary(MAX_MESSAGE_BYTES)];
    tracing::info!(
        policy,
        binding,
        key,
        value,
        user,
        resource,
        namespace,
        name,
        "admission audit"
    );
}
