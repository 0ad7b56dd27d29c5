//! CEL, as admission uses it.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::request::{Request, Versioned};
use crate::{
    api::{
        auth::{Attributes, User},
        context::Context,
    },
    semantics::cel::{self, Answer, Checks, Env, Program, Question},
};

const VARIABLES: [&str; 7] = [
    "object",
    "oldObject",
    "request",
    "params",
    "namespaceObject",
    "authorizer",
    "variables",
];

/// What the match conditions of one webhook or policy may cost together.
const CONDITIONS_BUDGET: u64 = 2_500_000;

/// One that does not compile is kept, and fails whenever it is evaluated.
#[derive(Deserialize)]
#[serde(from = "String")]
pub(super) struct Expression {
    pub source: String,
    pub program: Result<Program, String>,
}

/// A match condition or a variable.
#[derive(Deserialize)]
pub(super) struct Named {
    pub name: String,
    pub expression: Expression,
}

/// What to do when a webhook or a policy gives no verdict.
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
pub(super) enum FailurePolicy {
    Ignore,
    #[default]
    #[serde(other)]
    Fail,
}

impl From<String> for Expression {
    fn from(source: String) -> Self {
        Self {
            program: Program::compile_with_patch_types(&source, &VARIABLES),
            source,
        }
    }
}

impl Expression {
    /// `how` is [`Env::bool`], [`Env::string`] or the like.
    pub(super) fn evaluate<'a, T>(
        &'a self,
        env: &mut Env<'a>,
        how: fn(&mut Env<'a>, &'a Program) -> Result<T, cel::Error>,
    ) -> Result<T, String> {
        let program = self
            .program
            .as_ref()
            .map_err(|why| format!("compilation error: compilation failed: {why}"))?;
        how(env, program).map_err(|error| match error {
            cel::Error::Budget => error.to_string(),
            _ => format!("expression '{}' resulted in error: {error}", self.source),
        })
    }
}

/// The values of an expression's variables.
#[derive(Clone, Copy)]
pub(super) struct Inputs<'a> {
    pub versioned: &'a Versioned<'a>,
    pub params: &'a Value,
    pub namespace: &'a Value,
    pub variables: &'a [Named],
}

impl<'a> Inputs<'a> {
    pub(super) fn of(versioned: &'a Versioned<'a>) -> Self {
        Self {
            versioned,
            params: &Value::Null,
            namespace: &Value::Null,
            variables: &[],
        }
    }

    pub(super) fn env(self, checks: &'a Checks, budget: u64) -> Env<'a> {
        let mut env = Env::new(budget);
        env.bind("object", &self.versioned.object, None);
        env.bind("oldObject", &self.versioned.old, None);
        env.bind("request", &self.versioned.request, None);
        env.bind("params", self.params, None);
        env.bind("namespaceObject", self.namespace, None);
        env.bind_authorizer("authorizer", checks);
        for Named { name, expression } in self.variables {
            if let Ok(program) = &expression.program {
                env.compose(name, program);
            }
        }
        env
    }

    /// Whether all the conditions hold. One that is false outweighs any that fail.
    pub(super) async fn satisfy(
        self,
        conditions: &[Named],
        request: Request<'_>,
    ) -> Result<bool, String> {
        if conditions.is_empty() {
            return Ok(true);
        }
        with_authorizer(request, |checks| {
            let (mut env, mut errors) = (self.env(checks, CONDITIONS_BUDGET), Vec::new());
            for condition in conditions {
                match condition.expression.evaluate(&mut env, Env::bool) {
                    Ok(false) => return Ok(false),
                    Err(error) if !errors.contains(&error) => errors.push(error),
                    _ => {}
                }
            }
            match errors.len() {
                0 => Ok(true),
                1 => Err(errors.concat()),
                _ => Err(format!("[{}]", errors.join(", "))),
            }
        })
        .await
    }
}

/// Evaluation cannot wait, so it is repeated until every `authorizer` check that it makes has its answer.
pub(super) async fn with_authorizer<T>(request: Request<'_>, evaluate: impl Fn(&Checks) -> T) -> T {
    let asked = request.attributes();
    let mut checks = Checks::new(Question {
        group: asked.group.clone(),
        resource: asked.resource.clone(),
        subresource: asked.subresource.clone(),
        namespace: asked.namespace.clone(),
        name: request.review.name.into(),
        ..Question::default()
    });
    loop {
        let outcome = evaluate(&checks);
        let Some(question) = checks.unanswered() else {
            return outcome;
        };
        let answer = ask(request.review.ctx.clone(), &question).await;
        checks.answer(question, answer);
    }
}

async fn ask(mut ctx: Context, question: &Question) -> Answer {
    if let Some((namespace, name)) = &question.service_account {
        let user = User::new(format!("system:serviceaccount:{namespace}:{name}"))
            .with_group("system:serviceaccounts");
        ctx.user = Arc::new(user.with_group(format!("system:serviceaccounts:{namespace}")));
    }
    let Question {
        verb,
        group,
        resource,
        subresource,
        namespace,
        name,
        path,
        ..
    } = question.clone();
    let attributes = Attributes {
        version: if path.is_empty() { "*" } else { "" }.into(),
        // A selector only ever narrows a question, so one that does not parse is left out.
        label_selector: question.label_selector.parse().unwrap_or_default(),
        field_selector: question.field_selector.parse().unwrap_or_default(),
        verb,
        group,
        resource,
        subresource,
        namespace,
        name,
        path,
    };
    match ctx.authorize(&attributes).await {
        Ok(decision) => Answer {
            allowed: decision.is_allowed(),
            reason: decision.reason().into(),
            error: None,
        },
        Err(error) => Answer {
            allowed: false,
            reason: String::new(),
            error: Some(error.to_string()),
        },
    }
}
