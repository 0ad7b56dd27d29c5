use serde_json::Value;

use super::{
    Checks, Error, Program, Result, Schema,
    cost::Meter,
    fail,
    value::{List, Map, Val},
};
use crate::{
    base::{blocking, timing},
    semantics::text::Pattern,
};

/// How tall the expressions that wait on each other's `variables` may be together, and the values that they build.
const MAX_HEIGHT: usize = 300;

/// Variables and a cost budget, for any number of evaluations. It is not `Send`: use it between awaits.
pub(crate) struct Env<'a> {
    globals: Vec<(&'static str, Binding<'a>)>,
    composed: Vec<Composed<'a>>,
    height: usize,
    pub(super) locals: Vec<Val<'a>>,
    pub(super) meter: Meter,
    /// The last regular expression that was not a constant.
    pub(super) pattern: Option<Pattern>,
}

#[derive(Clone, Copy)]
enum Binding<'a> {
    Json(&'a Value, Option<&'a dyn Schema>),
    Optional(Option<&'a Value>, Option<&'a dyn Schema>),
    Authorizer(&'a Checks),
}

struct Composed<'a> {
    name: &'a str,
    program: &'a Program,
    result: Option<Result<Val<'a>>>,
}

impl<'a> Env<'a> {
    /// Kubernetes' budget for all the rules of one object, or all the expressions of one policy binding.
    pub(crate) const BUDGET: u64 = 10_000_000;

    pub(crate) fn new(budget: u64) -> Self {
        let meter = Meter::new(budget);
        Self {
            globals: Vec::new(),
            composed: Vec::new(),
            height: 0,
            locals: Vec::new(),
            meter,
            pattern: None,
        }
    }

    /// Sets or replaces a variable. A schema gives numbers, times, bytes, sets and property names their meaning.
    pub(crate) fn bind(
        &mut self,
        name: &'static str,
        value: &'a Value,
        schema: Option<&'a dyn Schema>,
    ) {
        self.set(name, Binding::Json(value, schema));
    }

    /// Sets a variable of CEL's optional type.
    pub(crate) fn bind_optional(
        &mut self,
        name: &'static str,
        value: Option<&'a Value>,
        schema: Option<&'a dyn Schema>,
    ) {
        self.set(name, Binding::Optional(value, schema));
    }

    pub(crate) fn bind_authorizer(&mut self, name: &'static str, checks: &'a Checks) {
        self.set(name, Binding::Authorizer(checks));
    }

    /// Defines `variables.NAME`, which is evaluated at most once, when first used. Programs must declare `variables`.
    pub(crate) fn compose(&mut self, name: &'a str, program: &'a Program) {
        self.composed.push(Composed {
            name,
            program,
            result: None,
        });
    }

    pub(crate) fn bool(&mut self, program: &'a Program) -> Result<bool> {
        match self.run(program)? {
            Val::Bool(value) => Ok(value),
            other => fail(format!(
                "must evaluate to bool, but got {}",
                other.type_name()
            )),
        }
    }

    /// `None` is for null, which an audit annotation may be.
    pub(crate) fn string(&mut self, program: &'a Program) -> Result<Option<String>> {
        match self.run(program)? {
            Val::Null => Ok(None),
            Val::String(text) => Ok(Some((*text).to_owned())),
            other => fail(format!(
                "must evaluate to string, but got {}",
                other.type_name()
            )),
        }
    }

    fn set(&mut self, name: &'static str, binding: Binding<'a>) {
        match self.globals.iter_mut().find(|(known, _)| *known == name) {
            Some((_, slot)) => *slot = binding,
            None => self.globals.push((name, binding)),
        }
    }

    pub(super) fn run(&mut self, program: &'a Program) -> Result<Val<'a>> {
        // The request is then answered with a timeout, whatever is made of this error.
        timing::check_deadline().map_err(|_| Error::Budget)?;
        let result = self
            .meter
            .steps(1)
            .and_then(|()| blocking::if_slow(self.meter.has_been_slow(), || self.nested(program)));
        self.meter.settle().and(result)
    }

    fn nested(&mut self, program: &'a Program) -> Result<Val<'a>> {
        self.height += program.height;
        let result = if self.height > MAX_HEIGHT {
            too_deep()
        } else {
            self.eval(&program.root)
        };
        self.height -= program.height;
        result
    }

    pub(super) fn global(&mut self, name: &str) -> Result<Val<'a>> {
        self.meter.steps(1)?;
        match self
            .globals
            .iter()
            .find(|(known, _)| *known == name)
            .map(|(_, binding)| *binding)
        {
            Some(Binding::Json(value, schema)) => Val::json(value, schema, &mut self.meter),
            Some(Binding::Optional(value, schema)) => value
                .map(|value| Val::json(value, schema, &mut self.meter))
                .transpose()
                .map(Val::optional),
            Some(Binding::Authorizer(checks)) => Ok(Val::Authorizer(checks, Default::default())),
            None if name == "variables" => Ok(Val::Variables),
            None => fail(format!("no such attribute(s): {name}")),
        }
    }

    pub(super) fn variable(&mut self, name: &str) -> Result<Option<Val<'a>>> {
        self.meter.bytes(self.composed.len() / 8)?;
        let Some(index) = self
            .composed
            .iter()
            .position(|variable| variable.name == name)
        else {
            return Ok(None);
        };
        if let Some(result) = &self.composed[index].result {
            return result.clone().map(Some);
        }
        self.composed[index].result = Some(fail(format!("variable {name:?} depends on itself")));
        let result = self.nested(self.composed[index].program);
        let result = result
            .and_then(|value| check_height(&value, MAX_HEIGHT, &mut self.meter).map(|()| value));
        let result = result.or_else(|error| match error {
            Error::CostLimit | Error::Budget => Err(error),
            _ => fail(format!(
                "composited variable {name:?} fails to evaluate: {:.512}",
                error.to_string()
            )),
        });
        self.composed[index].result.insert(result).clone().map(Some)
    }
}

/// Variables can wrap each other's values without end, and comparing or dropping a value takes stack.
fn check_height(value: &Val, depth_left: usize, meter: &mut Meter) -> Result<()> {
    meter.bytes(1)?;
    let Some(depth_left) = depth_left.checked_sub(1) else {
        return too_deep();
    };
    match value {
        Val::List(List::Built(items, _)) => items
            .iter()
            .try_for_each(|item| check_height(item, depth_left, meter)),
        Val::Map(Map::Built(entries, _)) => entries
            .values()
            .try_for_each(|(_, item)| check_height(item, depth_left, meter)),
        Val::Optional(Some(inner)) => check_height(inner, depth_left, meter),
        _ => Ok(()),
    }
}

fn too_deep<T>() -> Result<T> {
    fail("max recursion depth exceeded")
}
