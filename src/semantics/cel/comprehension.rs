//! The macros that bind variables: `all`, `map`, `transformMap`, `optMap` and the like.

use super::{
    Env, Error, Result,
    ast::{Comprehension, Macro},
    fail, library,
    value::{Entries, Val},
};

/// What it costs to add to the result.
const KEEP_COST: usize = 10;
const ENTRY_COST: usize = 3;

/// What the turns so far have produced.
#[derive(Default)]
struct Outcome<'a> {
    matches: usize,
    /// `all` and `exists` go on after an error, since a later item may still decide them.
    error: Option<Error>,
    items: Vec<Val<'a>>,
    entries: Entries<'a>,
}

impl<'a> Env<'a> {
    pub(super) fn comprehension(&mut self, of: &'a Comprehension) -> Result<Val<'a>> {
        let range = self.eval(&of.range)?;
        let outer = self.locals.len();
        let result = match of.kind {
            Macro::OptMap | Macro::OptFlatMap => self.map_optional(of, &range),
            _ => self.iterate(of, &range),
        };
        self.locals.truncate(outer);
        result
    }

    fn map_optional(&mut self, of: &'a Comprehension, range: &Val<'a>) -> Result<Val<'a>> {
        self.meter.steps(1)?;
        let Some(value) = range.as_optional()? else {
            return Ok(Val::Optional(None));
        };
        self.locals.push(value);
        self.eval(&of.body).map(|value| {
            if of.kind == Macro::OptMap {
                Val::optional(Some(value))
            } else {
                value
            }
        })
    }

    fn iterate(&mut self, of: &'a Comprehension, range: &Val<'a>) -> Result<Val<'a>> {
        let (count, mut keys) = match range {
            Val::List(list) => (list.len(), None),
            Val::Map(map) => (map.len(), Some(map.keys())),
            _ => return Err(Error::NoSuchOverload),
        };
        let (outer, mut outcome) = (self.locals.len(), Outcome::default());
        for index in 0..count {
            self.locals.truncate(outer);
            self.enter(of, range, keys.as_mut().and_then(Iterator::next), index)?;
            if let Some(filter) = &of.filter
                && !self.test(filter)?
            {
                continue;
            }
            let result = self.eval(&of.body);
            if self.gather(of.kind, outer, result, &mut outcome)? {
                break;
            }
        }
        self.conclude(of.kind, range, outcome)
    }

    /// Binds an iteration's variables. One variable is a list's item but a map's key.
    fn enter(
        &mut self,
        of: &Comprehension,
        range: &Val<'a>,
        key: Option<Val<'a>>,
        index: usize,
    ) -> Result<()> {
        self.meter
            .steps(if matches!(of.kind, Macro::All | Macro::Exists) {
                3
            } else {
                1
            })?;
        match (range, key) {
            (Val::Map(map), Some(key)) => {
                let value = of
                    .two_variables
                    .then(|| map.at(&key, &mut self.meter))
                    .transpose()?;
                self.locals.push(key);
                self.locals.extend(value);
            }
            (Val::List(list), _) => {
                self.locals
                    .extend(of.two_variables.then_some(Val::Int(index as i64)));
                self.locals.push(list.get(index, &mut self.meter)?);
            }
            _ => {}
        }
        Ok(())
    }

    /// Takes in an iteration's result, and returns whether the answer is now known.
    fn gather(
        &mut self,
        kind: Macro,
        variable: usize,
        result: Result<Val<'a>>,
        outcome: &mut Outcome<'a>,
    ) -> Result<bool> {
        match kind {
            Macro::All | Macro::Exists => match result.and_then(|value| value.as_bool()) {
                Ok(value) if value == (kind == Macro::Exists) => {
                    outcome.matches = 1;
                    return Ok(true);
                }
                Ok(_) => {}
                Err(error) => outcome.error = outcome.error.take().or(Some(error)),
            },
            Macro::ExistsOne => outcome.matches += usize::from(result?.as_bool()?),
            Macro::Filter => {
                if result?.as_bool()? {
                    self.meter.steps(KEEP_COST)?;
                    outcome.items.push(self.locals[variable].clone());
                }
            }
            Macro::TransformMap => {
                self.meter.steps(ENTRY_COST)?;
                let key = self.locals[variable].clone();
                outcome
                    .entries
                    .insert(key.as_key(&mut self.meter)?, (key, result?));
            }
            Macro::TransformMapEntry => {
                let Val::Map(map) = result? else {
                    return Err(Error::NoSuchOverload);
                };
                self.meter.steps(map.len().saturating_mul(ENTRY_COST))?;
                for key in map.keys() {
                    let entry = (key.clone(), map.at(&key, &mut self.meter)?);
                    if outcome
                        .entries
                        .insert(key.as_key(&mut self.meter)?, entry)
                        .is_some()
                    {
                        let key = library::to_string(&key, &mut self.meter)?;
                        return fail(format!("insert failed: key {key:.256} already exists"));
                    }
                }
            }
            Macro::Map | Macro::SortBy | Macro::OptMap | Macro::OptFlatMap => {
                self.meter.steps(KEEP_COST)?;
                outcome.items.push(result?);
            }
        }
        Ok(false)
    }

    fn conclude(&mut self, kind: Macro, range: &Val<'a>, outcome: Outcome<'a>) -> Result<Val<'a>> {
        self.meter.steps(1)?;
        match (kind, range) {
            (Macro::All | Macro::Exists, _) if outcome.matches > 0 => {
                Ok(Val::Bool(kind == Macro::Exists))
            }
            (Macro::All | Macro::Exists, _) => {
                outcome.error.map_or(Ok(Val::Bool(kind == Macro::All)), Err)
            }
            (Macro::ExistsOne, _) => Ok(Val::Bool(outcome.matches == 1)),
            (Macro::TransformMap | Macro::TransformMapEntry, _) => Ok(Val::map(outcome.entries)),
            (Macro::SortBy, Val::List(list)) => {
                library::sort_by(list, &outcome.items, &mut self.meter)
            }
            (Macro::SortBy, _) => Err(Error::NoSuchOverload),
            _ => Ok(Val::list(outcome.items)),
        }
    }
}
