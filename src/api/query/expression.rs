//! `@where`.

use std::{fmt::Display, sync::Arc};

use serde_json::Value;

use super::key::Key;
use crate::{
    api::definition::Version,
    base::{
        blocking,
        error::{Error, Result},
        object::Encoded,
        timing,
        weight::{is_too_dense_to_read, while_parsed},
    },
    semantics::cel::{self, Env, Program},
};

/// An expression that costs less takes about a millisecond.
const QUICK_COST: u64 = 20_000;

#[derive(Clone)]
pub(super) struct Expression(Arc<Program>);

impl Expression {
    pub(super) fn compile(source: &str, version: &Version) -> Result<Self> {
        let program = Program::compile(source, &["self"]).map_err(|why| {
            Error::bad_request(format!("invalid selector: @where does not compile: {why}"))
        })?;
        // A misspelt field would otherwise just be missing from every object.
        for fields in program.fields_of_globals() {
            let path = String::from_iter(fields.iter().map(|field| format!(".{}", field.property)));
            let as_written =
                String::from_iter(fields.iter().map(|field| format!("[{}]", field.name)));
            Key::parse(&as_written, version, &[])
                .or_else(|_| Key::parse(&path[1..], version, &[]))?;
        }
        Ok(Self(program.into()))
    }

    /// As with any other term, an object that lacks a field does not match.
    pub(super) fn holds(&self, object: &Encoded, version: &Version) -> Result<bool> {
        let fails = |why: &dyn Display| {
            Error::bad_request(format!("@where fails for {:?}: {why}", object.key()))
        };
        if is_too_dense_to_read(object.as_ref()) {
            return Err(fails(&"it would take too much memory once it is parsed"));
        }
        let outcome = while_parsed(object.as_ref(), || {
            let value: Value = blocking::if_large(object.json().len(), || object.decode())?;
            let run = |budget| {
                let mut env = Env::new(budget);
                env.bind("self", &value, Some(&version.schema));
                env.bool(&self.0)
            };
            Result::<_>::Ok(match run(QUICK_COST) {
                Err(cel::Error::Budget) => blocking::if_slow(true, || run(Env::BUDGET)),
                outcome => outcome,
            })
        })?;
        timing::check_deadline()?;
        match outcome {
            Err(error) if error.is_missing() => Ok(false),
            outcome => outcome.map_err(|why| fails(&why)),
        }
    }
}
