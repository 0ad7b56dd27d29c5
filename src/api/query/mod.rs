//! The terms of a field selector that go beyond Kubernetes' own: conditions on any field, an order, a window, counts
//! and chosen columns. `docs/reference/queries.md` defines them.

mod cell;
mod condition;
mod expression;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod key;
mod path;
mod ranking;
mod tally;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;

pub(crate) use self::{
    cell::scalars,
    condition::Condition,
    key::Key,
    ranking::{Ranked, Ranking},
    tally::Tally,
};
use self::{condition::OPERATORS, expression::Expression};
use crate::{
    api::{
        definition::{CellType, Heading, Version},
        table::Table,
    },
    base::{
        error::{Error, Result},
        object::Encoded,
    },
    semantics::selector::{FieldRequirement, FieldSelector},
};

/// Each is evaluated for every object.
const MAX_TERMS: usize = 32;
const MAX_KEYS: usize = 8;
const MAX_COLUMNS: usize = 64;
/// Beyond what an object's own size accounts for.
const MAX_CELL_BYTES: usize = 256 << 10;
const TERMS: [&str; 6] = ["@where", "@sort", "@top", "@skip", "@count", "@columns"];

#[derive(Clone)]
pub(crate) struct Query {
    version: Arc<Version>,
    /// The same for two queries of one version only if they have the same answer.
    pub id: String,
    pub has_only_filters: bool,
    /// What ages are measured from.
    pub now: Timestamp,
    pub conditions: Vec<Condition>,
    expressions: Vec<Expression>,
    pub order: Vec<SortKey>,
    pub skip: u64,
    pub top: Option<u64>,
    /// The keys of `@count`.
    pub counted: Option<Vec<Key>>,
    /// Those of `@columns`.
    columns: Option<Vec<Key>>,
    /// See [`Self::keep_only_cells`].
    keeps_only_cells: bool,
}

#[derive(Clone)]
pub(crate) struct SortKey {
    pub key: Key,
    is_reversed: bool,
}

fn invalid(why: impl std::fmt::Display) -> Error {
    Error::bad_request(format!("invalid selector: {why}"))
}

impl std::fmt::Debug for Query {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.id)
    }
}

impl Query {
    /// Whether Kubernetes itself would never take the term, whatever fields a resource has.
    pub(crate) fn is_own(term: &FieldRequirement) -> bool {
        term.field().starts_with('@') || term.field().ends_with(OPERATORS)
    }

    pub(crate) fn parse(
        terms: &[FieldRequirement],
        version: &Arc<Version>,
        table: &Table,
        now: Timestamp,
    ) -> Result<Self> {
        if terms.len() > MAX_TERMS {
            return Err(invalid(format_args!(
                "a query may have {MAX_TERMS} terms at most; |= takes many values"
            )));
        }
        let mut terms = terms.to_vec();
        // Clients may reorder terms. `@count` then comes before `@sort`, which depends on it.
        terms.sort_by(|a, b| (a.field(), a.value()).cmp(&(b.field(), b.value())));
        let mut query = Self {
            version: version.clone(),
            id: FieldSelector::of(terms.clone()).to_string(),
            has_only_filters: !terms.iter().any(|it| TERMS[1..].contains(&it.field())),
            now,
            conditions: Vec::new(),
            expressions: Vec::new(),
            order: Vec::new(),
            skip: 0,
            top: None,
            counted: None,
            columns: None,
            keeps_only_cells: false,
        };
        let columns = Key::columns(version, table);
        for (n, term) in terms.iter().enumerate() {
            let field = term.field();
            if TERMS[1..].contains(&field) && terms[..n].iter().any(|it| it.field() == field) {
                return Err(invalid(format_args!("{field} is given twice")));
            }
            if term.is_negated() && Self::is_own(term) {
                return Err(invalid(format_args!("'{field}!=' is not an operator")));
            }
            query.add(term, &columns)?;
        }
        if query.counted.is_some() && query.columns.is_some() {
            return Err(invalid(
                "@count and @columns each make the Table, so give only one",
            ));
        }
        if query.ages_from().is_some() {
            query.id += &format!(" at {now}");
        }
        Ok(query)
    }

    fn add(&mut self, term: &FieldRequirement, columns: &[Key]) -> Result<()> {
        let (field, value, version) = (term.field(), term.value(), self.version.clone());
        let key = |text: &str| Key::parse(text, &version, columns);
        let number = || {
            let refusal = |_| {
                invalid(format_args!(
                    "{field} takes a whole number from 0, not {value:?}"
                ))
            };
            value.parse::<u64>().map_err(refusal)
        };
        match field {
            "@where" => self.expressions.push(Expression::compile(value, &version)?),
            "@skip" => self.skip = number()?,
            "@top" => self.top = Some(number()?),
            "@count" if value.is_empty() => self.counted = Some(Vec::new()),
            "@count" => {
                let keys = split(term, MAX_KEYS)?.into_iter().map(key);
                let keys = self.counted.insert(keys.collect::<Result<_>>()?);
                if keys.iter().filter(|key| key.finds_several()).count() > 1 {
                    return Err(invalid("only one key of @count may have [*]"));
                }
            }
            "@sort" => {
                for text in split(term, MAX_KEYS)? {
                    let is_reversed = text.starts_with('-');
                    let key = match (&text[usize::from(is_reversed)..], &self.counted) {
                        (text, Some(counted)) => counted_key(text, counted, key)?,
                        (text, None) => key(text)?,
                    };
                    let is_reversed = is_reversed != key.is_age();
                    self.order.push(SortKey { key, is_reversed });
                }
            }
            "@columns" => {
                let mut chosen = Vec::new();
                for text in split(term, MAX_COLUMNS)? {
                    if text == "*" && chosen.len() < MAX_COLUMNS {
                        chosen.extend_from_slice(columns);
                    } else {
                        let mut column = key(text)?;
                        column.heading.priority = 0;
                        chosen.push(column);
                    }
                }
                self.columns = Some(chosen);
            }
            _ if field.starts_with('@') => {
                let advice = key::advice("", field, &TERMS.map(String::from));
                return Err(invalid(format_args!("unknown term {field}{advice}")));
            }
            _ => {
                let name = field.strip_suffix(OPERATORS).unwrap_or(field);
                let operator = field[name.len()..]
                    .chars()
                    .next()
                    .or(term.is_negated().then_some('!'));
                self.conditions
                    .push(Condition::new(key(name)?, operator, value, self.now)?);
            }
        }
        Ok(())
    }

    /// A requirement on the name, the namespace or a selectable field, in the same form as the query's own.
    pub(crate) fn condition_for(&self, requirement: &FieldRequirement) -> Result<Condition> {
        let key = Key::parse(requirement.field(), &self.version, &[])?;
        Ok(Condition::of_field(key, requirement))
    }

    /// `None` if it compares no age.
    pub(crate) fn ages_from(&self) -> Option<Timestamp> {
        self.conditions
            .iter()
            .any(Condition::depends_on_time)
            .then_some(self.now)
    }

    /// Whether it has a term such as `Age>=7d`, which nothing new can meet.
    pub(crate) fn requires_age(&self) -> bool {
        self.conditions.iter().any(|it| it.requires_age(self.now))
    }

    /// As it was when it was asked at another time.
    pub(crate) fn with_ages_from(&self, now: Timestamp) -> Self {
        let mut earlier = Self {
            now,
            ..self.clone()
        };
        for condition in &mut earlier.conditions {
            condition.shift_age(now.as_microsecond() - self.now.as_microsecond());
        }
        earlier
    }

    pub(crate) fn has_filters(&self) -> bool {
        !self.conditions.is_empty() || self.has_expressions()
    }

    pub(crate) fn has_expressions(&self) -> bool {
        !self.expressions.is_empty()
    }

    pub(crate) fn has_window(&self) -> bool {
        self.top.is_some() || self.skip > 0
    }

    /// The keys that order or group the objects.
    pub(crate) fn arranging_keys(&self) -> Vec<&Key> {
        match &self.counted {
            Some(counted) => counted.iter().collect(),
            None => self.order.iter().map(|it| &it.key).collect(),
        }
    }

    /// `object` is in the query's version.
    pub(crate) fn selects(&self, object: &Encoded) -> Result<bool> {
        let mut cell = Vec::new();
        for condition in &self.conditions {
            cell.clear();
            condition.key.pack(object, &mut cell)?;
            if !condition.holds(&cell) {
                return Ok(false);
            }
        }
        for expression in &self.expressions {
            if !expression.holds(object, &self.version)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub(crate) fn has_columns(&self) -> bool {
        self.columns.is_some()
    }

    /// For a watched window whose client is sent only the metadata and `@columns`. What is [kept](Self::kept) of
    /// each object is then no more than those, however large it is.
    pub(crate) fn keep_only_cells(&mut self) {
        self.keeps_only_cells = true;
        self.id += " as cells";
    }

    pub(crate) fn kept(&self, object: Encoded) -> Result<Encoded> {
        if !self.keeps_only_cells {
            return Ok(object);
        }
        let (metadata, cells) = (object.metadata_json(), Value::from(self.shown(&object)?));
        Encoded::from_json(&format!(r#"{{"metadata":{metadata},"cells":{cells}}}"#))
    }

    /// The cells of `@columns`, from what was kept of an object.
    pub(crate) fn cells_of(&self, kept: &Encoded) -> Result<Vec<Value>> {
        #[derive(serde::Deserialize)]
        struct Kept {
            cells: Vec<Value>,
        }
        match self.keeps_only_cells {
            true => kept.decode().map(|kept: Kept| kept.cells),
            false => self.shown(kept),
        }
    }

    fn shown(&self, object: &Encoded) -> Result<Vec<Value>> {
        let mut bytes = 0;
        let cell = |key: &Key| {
            let cell = key.shown(object)?;
            bytes += cell.to_string().len();
            check_cells(bytes, object).map(|()| cell)
        };
        self.columns.iter().flatten().map(cell).collect()
    }

    pub(crate) fn headings(&self) -> Vec<Heading> {
        let heading = |key: &Key| match key.finds_several() {
            true => Heading::new(&*key.heading.name, CellType::String),
            false => key.heading.clone(),
        };
        self.columns.iter().flatten().map(heading).collect()
    }
}

/// Keys that each find all of an object would otherwise multiply its size.
pub(crate) fn check_cells(bytes: usize, object: &Encoded) -> Result<()> {
    if bytes > MAX_CELL_BYTES + 3 * object.json().len() {
        return Err(invalid(
            "its keys find several times as much as an object has",
        ));
    }
    Ok(())
}

/// The keys in a term's value. A `|` in brackets is part of a key.
fn split(term: &FieldRequirement, at_most: usize) -> Result<Vec<&str>> {
    let mut is_in_brackets = false;
    let keys = Vec::from_iter(term.value().split(|character| {
        is_in_brackets = character == '[' || is_in_brackets && character != ']';
        character == '|' && !is_in_brackets
    }));
    if keys.len() > at_most || keys.contains(&"") {
        let field = term.field();
        return Err(invalid(format_args!(
            "{field} takes from 1 to {at_most} keys, with | between them"
        )));
    }
    Ok(keys)
}

/// Counts are sorted by their own columns.
fn counted_key(text: &str, counted: &[Key], parse: impl Fn(&str) -> Result<Key>) -> Result<Key> {
    match parse(text) {
        Ok(key) if counted.iter().any(|it| it.id == key.id) => Ok(key),
        _ if text.eq_ignore_ascii_case(tally::COUNT) => Ok(tally::count_key()),
        parsed => parsed.and(Err(invalid(format_args!(
            "with @count, @sort takes its keys or Count, not {text}"
        )))),
    }
}
