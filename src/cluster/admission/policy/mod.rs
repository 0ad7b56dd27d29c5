//! What ValidatingAdmissionPolicy and MutatingAdmissionPolicy share: matching, bindings and params.

pub(super) mod mutating;
mod params;
pub(super) mod validating;

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use self::params::{Found, ParamRef};
pub(super) use self::params::{ParamKind, Params};
use super::{
    expression::{Expression, FailurePolicy, Named},
    matcher::Matcher,
    request::Request,
};

/// A policy's `spec`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Policy<R: Default> {
    pub param_kind: Option<ParamKind>,
    pub match_constraints: Matcher,
    match_conditions: Vec<Named>,
    variables: Vec<Named>,
    failure_policy: FailurePolicy,
    #[serde(flatten)]
    rules: R,
}

/// The fields that only one kind of policy has.
pub(super) trait Rules: Default {
    fn expressions(&self) -> impl Iterator<Item = &Expression>;
}

/// A binding's `spec`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Binding {
    pub policy_name: String,
    param_ref: Option<ParamRef>,
    match_resources: Matcher,
    /// Only the binding of a validating policy has these.
    validation_actions: Vec<String>,
}

/// A policy that is in force.
pub(super) struct BoundPolicy<R: Default> {
    pub name: Box<str>,
    pub policy: Arc<Policy<R>>,
    /// Each with its name.
    pub bindings: Vec<(Box<str>, Arc<Binding>)>,
    pub params: Option<Arc<Params>>,
}

/// A policy that matches a request.
struct Match<'p, 'r> {
    /// The version in which the policy is to be shown the request.
    version: &'r str,
    params: Option<&'p Found>,
}

impl<R: Rules> Policy<R> {
    pub(super) fn expressions(&self) -> impl Iterator<Item = &Expression> {
        let named = self.match_conditions.iter().chain(&self.variables);
        named
            .map(|named| &named.expression)
            .chain(self.rules.expressions())
    }

    /// The value of `namespaceObject`, which is made only if it is used.
    async fn namespace(&self, request: Request<'_>) -> Result<Value, String> {
        let is_used = self
            .expressions()
            .flat_map(|it| &it.program)
            .any(|program| program.uses("namespaceObject"));
        match request.namespace().filter(|_| is_used) {
            Some(name) => Ok(request
                .namespaces
                .get(name)
                .await
                .map_err(|error| error.to_string())?
                .to_value()),
            None => Ok(Value::Null),
        }
    }
}

impl<R: Rules> BoundPolicy<R> {
    /// False if what is in memory rules a match out.
    pub(super) fn may_match(&self, request: Request<'_>) -> bool {
        self.matches(|matcher| matcher.may_match(request))
    }

    pub(super) fn may_match_any_object(&self, request: Request<'_>) -> bool {
        self.matches(|matcher| matcher.may_match_any_object(request))
    }

    fn matches(&self, test: impl Fn(&Matcher) -> bool) -> bool {
        // A paramKind that does not exist is a fault of the policy, whatever its bindings select.
        test(&self.policy.match_constraints)
            && (self
                .params
                .as_ref()
                .is_some_and(|params| !params.is_found())
                || self
                    .bindings
                    .iter()
                    .any(|(_, binding)| test(&binding.match_resources)))
    }

    async fn select<'r>(&self, request: Request<'r>) -> Result<Option<Match<'_, 'r>>, String> {
        let misconfigured = |why: String| format!("failed to configure policy: {why}");
        let version = self.policy.match_constraints.select(request).await;
        let Some(version) = version.map_err(|error| misconfigured(error.to_string()))? else {
            return Ok(None);
        };
        let params = match &self.params {
            Some(params) => Some(params.found().await.map_err(misconfigured)?),
            None => None,
        };
        Ok(Some(Match { version, params }))
    }
}

impl Binding {
    /// The policy is evaluated once for each of these. There are none if the binding does not select the request.
    async fn params(
        &self,
        matched: &Match<'_, '_>,
        request: Request<'_>,
    ) -> Result<Vec<Arc<Value>>, String> {
        if self
            .match_resources
            .select(request)
            .await
            .map_err(|error| error.to_string())?
            .is_none()
        {
            return Ok(Vec::new());
        }
        match matched.params.zip(self.param_ref.as_ref()) {
            Some((kind, reference)) => kind.select(reference, request.namespace()),
            None => Ok(vec![Arc::new(Value::Null)]),
        }
    }
}
