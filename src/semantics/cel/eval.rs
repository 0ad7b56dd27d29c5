use std::rc::Rc;

use super::{
    Env, Error, Result,
    ast::{Access, Expr, Field},
    fail,
    library::{self, MAX_ARGUMENTS, Search},
    value::{Entries, Map, Val},
};
use crate::semantics::text::Pattern;

const LIST_COST: usize = 10;
const MAP_COST: usize = 30;

impl<'a> Env<'a> {
    pub(super) fn eval(&mut self, expr: &'a Expr) -> Result<Val<'a>> {
        match expr {
            Expr::Literal(literal) => Val::literal(literal, &mut self.meter),
            Expr::Global(name) => self.global(name),
            Expr::Local(index) => self
                .meter
                .steps(1)
                .map(|()| self.locals[self.locals.len() - 1 - index].clone()),
            Expr::List(items) => self.list(items),
            Expr::Map(entries) => self.map(entries, None),
            Expr::Struct(name, fields) => self.map(fields, Some(name)),
            Expr::Select(operand, field, access) => self
                .eval(operand)
                .and_then(|value| self.select(value, field, *access)),
            Expr::Index(operands, optional) => self.index(operands, *optional),
            Expr::Logic(decisive, operands) => self.logic(*decisive, operands),
            Expr::Conditional(operands) => self.conditional(operands),
            Expr::Fallback(operands, unwrap) => self.fallback(operands, *unwrap),
            Expr::Call(function, arguments) => {
                self.call(arguments, |env, values| function(values, &mut env.meter))
            }
            Expr::Search(search, pattern, arguments) => self.call(arguments, |env, values| {
                env.search(*search, pattern.as_deref(), values)
            }),
            Expr::Comprehension(comprehension) => self.comprehension(comprehension),
        }
    }

    fn list(&mut self, items: &'a [(bool, Expr)]) -> Result<Val<'a>> {
        // Kubernetes builds a list of constants once, for nothing.
        let is_constant = items
            .iter()
            .all(|(_, item)| matches!(item, Expr::Literal(_)));
        self.meter.steps(if is_constant { 0 } else { LIST_COST })?;
        self.meter.bytes(1 + 2 * items.len())?;
        let mut values = Vec::with_capacity(items.len());
        for (optional, item) in items {
            values.extend(self.item(item, *optional)?);
        }
        Ok(Val::list(values))
    }

    fn map(
        &mut self,
        entries: &'a [(bool, Expr, Expr)],
        struct_name: Option<&'a str>,
    ) -> Result<Val<'a>> {
        self.meter.steps(MAP_COST.max(entries.len()))?;
        let mut values = Entries::new();
        for (optional, key, value) in entries {
            let key = self.eval(key)?;
            if let Some(value) = self.item(value, *optional)? {
                values.insert(key.as_key(&mut self.meter)?, (key, value));
            }
        }
        Ok(Val::Map(Map::Built(Rc::new(values), struct_name)))
    }

    fn item(&mut self, expr: &'a Expr, optional: bool) -> Result<Option<Val<'a>>> {
        self.eval(expr).and_then(|value| {
            if optional {
                value.as_optional()
            } else {
                Ok(Some(value))
            }
        })
    }

    fn select(&mut self, operand: Val<'a>, field: &Field, access: Access) -> Result<Val<'a>> {
        self.meter.steps(1)?;
        let (operand, chained) = unwrap_optional(operand);
        let found = match operand {
            Some(Val::Map(map)) => map.field(field, &mut self.meter)?,
            Some(Val::Variables) => self.variable(&field.name)?,
            Some(Val::Authorizer(checks, _)) if &*field.name == "requestResource" => {
                Some(checks.request_resource())
            }
            _ => None,
        };
        match (access, found) {
            (Access::Presence, found) => Ok(Val::Bool(found.is_some())),
            (_, found) if chained || access == Access::Optional => Ok(Val::optional(found)),
            (_, Some(value)) => Ok(value),
            (_, None) => fail(format!("no such key: {:.256}", field.name)),
        }
    }

    fn index(&mut self, [operand, key]: &'a [Expr; 2], optional: bool) -> Result<Val<'a>> {
        let (operand, chained) = unwrap_optional(self.eval(operand)?);
        let Some(operand) = operand else {
            return Ok(Val::Optional(None));
        };
        let key = self.eval(key)?;
        self.look_up(&operand, &key, optional || chained)
    }

    fn look_up(&mut self, operand: &Val<'a>, key: &Val<'a>, optional: bool) -> Result<Val<'a>> {
        self.meter.steps(1)?;
        let (found, fault) = match (operand, key) {
            (Val::List(list), _) => {
                let index = usize::try_from(key.as_whole().ok_or(Error::NoSuchOverload)?).ok();
                let item = index
                    .filter(|index| *index < list.len())
                    .map(|index| list.get(index, &mut self.meter));
                (item.transpose()?, "index out of bounds")
            }
            (Val::Map(map), _) => (map.get(key, &mut self.meter)?, "no such key"),
            (Val::Variables, Val::String(name)) => (self.variable(name)?, "no such key"),
            _ => (None, "no such key"),
        };
        match found {
            _ if optional => Ok(Val::optional(found)),
            Some(value) => Ok(value),
            None => fail(format!(
                "{fault}: {:.256}",
                library::to_string(key, &mut self.meter)?
            )),
        }
    }

    /// A deciding operand wins over an error in any other, wherever it stands.
    fn logic(&mut self, decisive: bool, operands: &'a [Expr]) -> Result<Val<'a>> {
        let mut undecided = Ok(Val::Bool(!decisive));
        for operand in operands {
            self.meter.bytes(1)?;
            match self.test(operand) {
                Ok(value) if value == decisive => return Ok(Val::Bool(decisive)),
                Ok(_) => {}
                Err(error) => undecided = undecided.and(Err(error)),
            }
        }
        undecided
    }

    pub(super) fn test(&mut self, condition: &'a Expr) -> Result<bool> {
        self.eval(condition).and_then(|value| value.as_bool())
    }

    fn conditional(&mut self, [condition, then, otherwise]: &'a [Expr; 3]) -> Result<Val<'a>> {
        self.meter.bytes(1)?;
        let branch = if self.test(condition)? {
            then
        } else {
            otherwise
        };
        self.eval(branch)
    }

    fn fallback(&mut self, [first, second]: &'a [Expr; 2], unwrap: bool) -> Result<Val<'a>> {
        self.meter.bytes(1)?;
        let first = self.eval(first)?;
        match first.as_optional()? {
            Some(value) => Ok(if unwrap { value } else { first }),
            None => self.eval(second),
        }
    }

    fn call(
        &mut self,
        arguments: &'a [Expr],
        function: impl FnOnce(&mut Self, &[Val<'a>]) -> Result<Val<'a>>,
    ) -> Result<Val<'a>> {
        // Half of Kubernetes' price, which for short arguments includes the work that a function here charges for.
        self.meter.bytes(5)?;
        let mut values = [const { Val::Null }; MAX_ARGUMENTS];
        for (value, argument) in values.iter_mut().zip(arguments) {
            *value = self.eval(argument)?;
        }
        function(self, &values[..arguments.len()])
    }

    fn search(
        &mut self,
        search: Search,
        constant: Option<&Pattern>,
        arguments: &[Val<'a>],
    ) -> Result<Val<'a>> {
        let [Val::String(text), Val::String(source), rest @ ..] = arguments else {
            return Err(Error::NoSuchOverload);
        };
        self.meter.skim(source)?;
        let pattern = match (constant, &mut self.pattern) {
            (Some(pattern), _) => pattern,
            (None, Some(last)) if last.source == **source => last,
            (None, last) => last.insert(library::compile_pattern(source, &mut self.meter)?),
        };
        search.run(pattern, text, rest, &mut self.meter)
    }
}

/// After `a.?b`, every further access is optional too. Returns what to access, and whether that is the case.
fn unwrap_optional(value: Val<'_>) -> (Option<Val<'_>>, bool) {
    match value {
        Val::Optional(inner) => (inner.as_deref().cloned(), true),
        value => (Some(value), false),
    }
}
