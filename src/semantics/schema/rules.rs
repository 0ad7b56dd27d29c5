//! `x-kubernetes-validations`.

use std::{cell::OnceCell, sync::Arc};

use serde::Deserialize;
use serde_json::Value;

use super::{Node, Type, correlate::OldItems, path::Path, validate::MAX_CAUSES};
use crate::{
    base::error::Cause,
    semantics::cel::{self, Env, Program},
};

const MAX_MESSAGE_BYTES: usize = 5 << 10;

/// A rule as a CRD states it.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Declaration {
    rule: String,
    message: Option<String>,
    message_expression: Option<String>,
    reason: Option<Reason>,
    field_path: Option<String>,
    optional_old_self: Option<bool>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
enum Reason {
    #[serde(rename = "FieldValueInvalid")]
    Invalid,
    #[serde(rename = "FieldValueForbidden")]
    Forbidden,
    #[serde(rename = "FieldValueRequired")]
    Required,
    #[serde(rename = "FieldValueDuplicate")]
    Duplicate,
}

#[derive(Debug)]
pub(super) struct Rule {
    program: Arc<Program>,
    /// The message, or else the rule's text.
    name: String,
    has_message: bool,
    message_expression: Option<Arc<Program>>,
    reason: Reason,
    /// Relative to the rule's node; empty for the node itself.
    field_path: String,
    uses_old_self: bool,
    optional_old_self: bool,
}

impl Rule {
    /// `compile` is handed each expression, so that it can share the programs.
    pub(super) fn new(
        declared: Declaration,
        node: &Node,
        path: &Path,
        mut compile: impl FnMut(&str) -> Result<Arc<Program>, String>,
    ) -> Result<Self, Cause> {
        let mut compile = |key, source: &str| {
            compile(source).map_err(|why| {
                Cause::invalid(
                    path.child(key),
                    source,
                    &format!("compilation failed: {why}"),
                )
            })
        };
        let program = compile("rule", &declared.rule)?;
        let message_expression = declared
            .message_expression
            .filter(|source| !source.is_empty());
        let message = declared
            .message
            .as_deref()
            .map(str::trim)
            .filter(|message| !message.is_empty());
        let field_path = declared.field_path.unwrap_or_default();
        Ok(Self {
            name: message.unwrap_or(declared.rule.trim()).to_owned(),
            has_message: message.is_some(),
            message_expression: message_expression
                .map(|source| compile("messageExpression", &source))
                .transpose()?,
            reason: declared.reason.unwrap_or(Reason::Invalid),
            field_path: resolve(node, &field_path).ok_or_else(|| {
                Cause::invalid(path.child("fieldPath"), &field_path, "must be a valid path")
            })?,
            uses_old_self: program.uses("oldSelf"),
            optional_old_self: declared.optional_old_self == Some(true),
            program,
        })
    }
}

impl Node {
    /// Whether a rule at or below this node compares with the old object.
    pub(super) fn uses_old_self(&self) -> bool {
        self.contains.rules
            && (self.rules.iter().any(|rule| rule.uses_old_self)
                || self.children().any(Node::uses_old_self))
    }
}

/// Respells a `fieldPath` such as `.a['b.c']` as a cause's field, if the schema has it.
fn resolve(mut node: &Node, mut rest: &str) -> Option<String> {
    let mut field = String::new();
    while !rest.is_empty() {
        let name;
        if let Some(quoted) = rest.strip_prefix("['") {
            let (end, _) = quoted
                .match_indices("']")
                .find(|(end, _)| !quoted[..*end].ends_with('\\'))?;
            (name, rest) = (
                quoted[..end].replace("\\'", "'").replace("\\\\", "\\"),
                &quoted[end + 2..],
            );
        } else {
            let plain = rest.strip_prefix('.')?;
            let end = plain.find(['.', '[', ']']).unwrap_or(plain.len());
            (name, rest) = (plain[..end].to_owned(), &plain[end..]);
        }
        field += &match (node.properties.contains_key(&name), field.is_empty()) {
            (true, true) => name.clone(),
            (true, false) => format!(".{name}"),
            (false, _) => format!("[{name}]"),
        };
        node = node.member(&name)?;
    }
    Some(field)
}

/// Runs the rules. One that fails on a value which the update left alone gives a warning instead of a cause.
pub(super) fn check(
    node: &Node,
    new: &Value,
    old: Option<&Value>,
    causes: &mut Vec<Cause>,
    warnings: &mut Vec<String>,
) {
    let mut checker = Checker {
        env: Env::new(Env::BUDGET),
        causes,
        warnings,
        stopped: false,
    };
    checker.check(node, new, old, None, &Path::Root);
}

struct Checker<'a, 'o> {
    env: Env<'a>,
    causes: &'o mut Vec<Cause>,
    warnings: &'o mut Vec<String>,
    stopped: bool,
}

/// The nearest value, at or above the one being checked, that has an old value.
struct Pair<'a> {
    node: &'a Node,
    new: &'a Value,
    old: &'a Value,
    unchanged: OnceCell<bool>,
}

impl<'a> Checker<'a, '_> {
    fn check(
        &mut self,
        node: &'a Node,
        new: &'a Value,
        old: Option<&'a Value>,
        above: Option<&Pair>,
        path: &Path,
    ) {
        if !node.contains.rules || new.is_null() || self.stopped {
            return;
        }
        let own = old.map(|old| Pair {
            node,
            new,
            old,
            unchanged: OnceCell::new(),
        });
        let pair = own.as_ref().or(above);
        let old = old.filter(|old| !old.is_null());
        for rule in &node.rules {
            let Some(cause) = self.run(rule, node, new, old, path) else {
                continue;
            };
            let is_unchanged = |pair: &Pair| {
                *pair
                    .unchanged
                    .get_or_init(|| pair.node.is_unchanged(pair.new, pair.old))
            };
            if self.stopped || rule.uses_old_self || !pair.is_some_and(is_unchanged) {
                self.causes.push(cause);
            } else if self.warnings.len() < MAX_CAUSES {
                self.warnings.push(cause.to_string());
            }
            self.stopped |= self.causes.len() >= MAX_CAUSES;
            if self.stopped {
                return;
            }
        }
        match (new, &node.items) {
            (Value::Object(fields), _) => {
                for (name, value) in fields {
                    if let Some((member, path)) = node
                        .member_at(name, path)
                        .filter(|(member, _)| member.contains.rules)
                    {
                        self.check(
                            member,
                            value,
                            old.and_then(|old| old.get(name)),
                            pair,
                            &path,
                        );
                    }
                }
            }
            (Value::Array(values), Some(items)) if items.contains.rules => {
                let old_items = OldItems::new(node, old);
                for (index, value) in values.iter().enumerate() {
                    self.check(
                        items,
                        value,
                        old_items.of(value),
                        pair,
                        &Path::Index(path, index),
                    );
                }
            }
            _ => {}
        }
    }

    fn run(
        &mut self,
        rule: &'a Rule,
        node: &'a Node,
        new: &'a Value,
        old: Option<&'a Value>,
        path: &Path,
    ) -> Option<Cause> {
        self.env.bind("self", new, Some(node));
        match old {
            Some(old) if !rule.optional_old_self => self.env.bind("oldSelf", old, Some(node)),
            None if rule.uses_old_self && !rule.optional_old_self => return None,
            _ => self.env.bind_optional("oldSelf", old, Some(node)),
        }
        let r#type = node.r#type.map_or("", Type::name);
        let error = match self.env.bool(&rule.program) {
            Ok(true) => return None,
            Ok(false) => match self.message(rule) {
                Ok(message) => return Some(rule.refusal(r#type, path, &message)),
                Err(error) => error,
            },
            Err(error) => error,
        };
        self.stopped = matches!(error, cel::Error::CostLimit | cel::Error::Budget);
        let name = &rule.name;
        let detail = match error {
            cel::Error::Budget => error.to_string(),
            cel::Error::CostLimit => {
                format!(
                    "'{error}': no further validation rules will be run due to call cost exceeds limit for rule: {name}"
                )
            }
            cel::Error::NoSuchOverload => format!(
                "'{error}': call arguments did not match a supported operator, function or macro signature for rule: {name}"
            ),
            cel::Error::Other(_) => format!("{error} evaluating rule: {name}"),
        };
        Some(Cause::invalid(path.field(), r#type, &detail))
    }

    /// A `messageExpression` that gives no usable message is passed over, unless it cost too much.
    fn message(&mut self, rule: &'a Rule) -> Result<String, cel::Error> {
        match rule
            .message_expression
            .as_ref()
            .map(|program| self.env.string(program))
        {
            Some(Err(error @ (cel::Error::CostLimit | cel::Error::Budget))) => Err(error),
            Some(Ok(Some(text)))
                if (1..=MAX_MESSAGE_BYTES).contains(&text.trim().len())
                    && !text.trim().contains('\n') =>
            {
                Ok(text.trim().to_owned())
            }
            _ if rule.has_message => Ok(rule.name.clone()),
            _ => Ok(format!("failed rule: {}", rule.name)),
        }
    }
}

impl Rule {
    fn refusal(&self, r#type: &str, path: &Path, message: &str) -> Cause {
        let field = if self.field_path.is_empty() {
            path.field()
        } else {
            path.child(&self.field_path)
        };

        match self.reason {
            Reason::Forbidden => Cause::forbidden(field, message),
            Reason::Required => Cause::required(field, message),
            Reason::Duplicate => Cause::duplicate(field, r#type),
            Reason::Invalid => Cause::invalid(field, r#type, message),
        }
    }
}
