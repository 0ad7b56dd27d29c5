//! The Common Expression Language, with Kubernetes' libraries and limits.
//!
//! The interpreter is ours because the `cel` crate's can neither be stopped at a cost nor read JSON in place. Types are
//! checked as an expression runs, not when it is compiled.

mod ast;
mod compare;
mod comprehension;
mod cost;
mod env;
mod eval;
mod lexer;
mod library;
mod mutation;
mod parser;
mod schema;
#[cfg(test)]
mod tests;
mod value;

use std::fmt;

pub(crate) use env::Env;
pub(crate) use library::{Answer, Checks, Question};
pub(crate) use schema::{ListIdentity, Schema};

/// A compiled expression.
#[derive(Debug)]
pub(crate) struct Program {
    root: ast::Expr,
    height: usize,
    uses: Vec<&'static str>,
}

impl Program {
    /// Compiles an expression that may name these variables.
    pub(crate) fn compile(source: &str, variables: &[&'static str]) -> Result<Self, String> {
        parser::parse(source, variables, false)
    }

    /// The same for an admission policy, whose mutations build `Object{…}` and `JSONPatch{…}`.
    pub(crate) fn compile_with_patch_types(
        source: &str,
        variables: &[&'static str],
    ) -> Result<Self, String> {
        parser::parse(source, variables, true)
    }

    pub(crate) fn uses(&self, variable: &str) -> bool {
        self.uses.contains(&variable)
    }

    /// Each chain of fields that it selects from a variable, as in `self.spec.size`.
    pub(crate) fn fields_of_globals(&self) -> Vec<Vec<&ast::Field>> {
        let (mut chains, mut to_visit) = (Vec::new(), vec![&self.root]);
        while let Some(mut expr) = to_visit.pop() {
            let mut chain = Vec::new();
            while let ast::Expr::Select(operand, field, _) = expr {
                chain.insert(0, field);
                expr = operand;
            }
            if matches!(expr, ast::Expr::Global(_)) && !chain.is_empty() {
                chains.push(chain);
            }
            to_visit.extend(expr.operands());
        }
        chains
    }
}

/// Why an expression has no value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Error {
    /// This expression cost too much.
    CostLimit,
    /// The expressions evaluated in this [`Env`] together cost too much.
    Budget,
    /// A function or operator got the wrong types.
    NoSuchOverload,
    Other(Box<str>),
}

impl Error {
    /// Whether a field, a key or an index that was asked for is not there.
    pub(crate) fn is_missing(&self) -> bool {
        matches!(self, Self::Other(why) if why.starts_with("no such key") || why.starts_with("index out of bounds"))
    }
}

type Result<T, E = Error> = std::result::Result<T, E>;

fn fail<T>(why: impl Into<Box<str>>) -> Result<T> {
    Err(Error::Other(why.into()))
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::CostLimit => "operation cancelled: actual cost limit exceeded",
            Self::Budget => {
                "validation failed due to running out of cost budget, no further validation rules will be run"
            }
            Self::NoSuchOverload => "no such overload",
            Self::Other(why) => why,
        })
    }
}
