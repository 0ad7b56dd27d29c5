//! `authorizer`. An evaluation cannot wait, so a check that has no answer yet is noted, and fails.

use std::{cell::OnceCell, rc::Rc};

use compact_str::CompactString;

use super::{Function, overloads, read};
use crate::semantics::cel::{
    Result,
    cost::Meter,
    fail,
    value::{Text, Val},
};

/// Kubernetes' price, which allows two checks in an expression.
const CHECK_COST: usize = 350_000;
/// More than a budget pays for. It bounds how often an evaluation is repeated.
const MAX_CHECKS: usize = 64;

/// Parts that do not apply are empty.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Question {
    /// The namespace and name of who is asked about, if not the caller.
    pub service_account: Option<(CompactString, CompactString)>,
    pub verb: CompactString,
    pub path: CompactString,
    pub group: CompactString,
    pub resource: CompactString,
    pub subresource: CompactString,
    pub namespace: CompactString,
    pub name: CompactString,
    pub label_selector: CompactString,
    pub field_selector: CompactString,
}

pub(crate) struct Answer {
    pub allowed: bool,
    pub reason: String,
    pub error: Option<String>,
}

/// The answers so far. An evaluation's result counts only if it leaves nothing [`unanswered`](Self::unanswered).
pub(crate) struct Checks {
    request_resource: Question,
    answers: Vec<(Question, Answer)>,
    unanswered: OnceCell<Question>,
}

impl Checks {
    pub(crate) fn new(request_resource: Question) -> Self {
        Self {
            request_resource,
            answers: Vec::new(),
            unanswered: OnceCell::new(),
        }
    }

    pub(crate) fn unanswered(&mut self) -> Option<Question> {
        self.unanswered.take()
    }

    pub(crate) fn answer(&mut self, question: Question, answer: Answer) {
        self.answers.push((question, answer));
    }

    pub(in crate::semantics::cel) fn request_resource(&self) -> Val<'_> {
        Val::Authorizer(self, Rc::new(self.request_resource.clone()))
    }

    fn check(&self, question: Question) -> Result<Val<'_>> {
        match self.answers.iter().find(|(asked, _)| *asked == question) {
            Some((_, answer)) => Ok(Val::Decision(answer)),
            None if self.answers.len() >= MAX_CHECKS => fail("too many authorization checks"),
            None => {
                self.unanswered.get_or_init(|| question);
                fail("the authorizer has not answered")
            }
        }
    }
}

/// A function that fills in one part of a question.
macro_rules! part {
    ($field:ident) => {
        overloads!(meter, [Val::Authorizer(checks, question), Val::String(text)] => {
            Val::Authorizer(checks, Rc::new(Question { $field: read(text, meter)?.into(), ..copy(question, meter)? }))
        })
    };
}

pub(super) fn function(name: &str) -> Option<Function> {
    Some(match name {
        "path" => part!(path),
        "group" => part!(group),
        "resource" => part!(resource),
        "subresource" => part!(subresource),
        "namespace" => part!(namespace),
        "name" => part!(name),
        "labelSelector" => part!(label_selector),
        "fieldSelector" => part!(field_selector),
        "serviceAccount" => {
            overloads!(meter, [Val::Authorizer(checks, _), Val::String(namespace), Val::String(name)] => {
                let service_account = Some((read(namespace, meter)?.into(), read(name, meter)?.into()));
                Val::Authorizer(checks, Rc::new(Question { service_account, ..Question::default() }))
            })
        }
        "check" => overloads!(meter, [Val::Authorizer(checks, question), Val::String(verb)] => {
            meter.steps(CHECK_COST)?;
            if question.path.trim().is_empty() && question.resource.trim().is_empty() {
                return fail("a check needs a path or a resource");
            }
            checks.check(Question { verb: (**verb).into(), ..copy(question, meter)? })?
        }),
        "allowed" => overloads!(_, [Val::Decision(answer)] => Val::Bool(answer.allowed)),
        "reason" => {
            overloads!(_, [Val::Decision(answer)] => Val::String(Text::Borrowed(&answer.reason)))
        }
        "errored" => overloads!(_, [Val::Decision(answer)] => Val::Bool(answer.error.is_some())),
        "error" => overloads!(_, [Val::Decision(answer)] => {
            Val::String(Text::Borrowed(answer.error.as_deref().unwrap_or_default()))
        }),
        _ => return None,
    })
}

fn copy(question: &Question, meter: &mut Meter) -> Result<Question> {
    let Question {
        service_account,
        path,
        group,
        resource,
        subresource,
        namespace,
        name,
        ..
    } = question;
    let parts = [
        path,
        group,
        resource,
        subresource,
        namespace,
        name,
        &question.label_selector,
        &question.field_selector,
    ];
    let account = service_account
        .iter()
        .flat_map(|(namespace, name)| [namespace, name]);
    parts
        .into_iter()
        .chain(account)
        .try_for_each(|part| meter.skim(part))?;
    Ok(question.clone())
}
