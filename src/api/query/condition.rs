//! A term that an object must meet.

use std::cmp::Ordering;

use foldhash::HashSet;
use jiff::Timestamp;
use regex::bytes::{Regex, RegexBuilder};

use super::{
    cell::{self, Number, Scalar, scalars},
    key::{Key, Kind},
};
use crate::{
    base::{
        duration::parse_age,
        error::{Error, Result},
    },
    semantics::selector::{FieldRequirement, LabelRequirement},
};

const MAX_SEARCH_BYTES: usize = 1024;
/// In a shorter text, it is quicker to try each place than to start a regular expression.
const SHORT_TEXT_BYTES: usize = 64;
/// `0001-01-01T00:00:00Z`, which Go writes for a time that is not set. It has no age.
const GO_ZERO_TIME: i64 = -62_135_596_800_000_000;

#[derive(Clone)]
pub(crate) struct Condition {
    pub key: Key,
    test: Test,
}

#[derive(Clone)]
enum Test {
    /// `=` and `|=`, or if not `true`, `!=`.
    Among(Values, bool),
    /// `>=` and `<=`, with the order that fails.
    Bound(Bound, Ordering),
    Contains(String, Regex),
    Label(LabelRequirement),
    /// On a field that Kubernetes selects by, which it compares as text.
    Field(FieldRequirement),
}

/// Each value, as every type that it can be read as.
#[derive(Clone, Default)]
struct Values {
    texts: HashSet<Box<[u8]>>,
    /// A bit for the way that each text ends. Most other texts are then told apart without being hashed.
    endings: [u64; 4],
    numbers: HashSet<(u64, i16)>,
    times: HashSet<i64>,
}

#[derive(Clone)]
enum Bound {
    Number(Number),
    Time(i64),
    /// The time of an age.
    Age(i64),
    Text(String),
}

/// The last character of a term's key, if it is the first of an operator.
pub(super) const OPERATORS: [char; 4] = ['>', '<', '~', '|'];

impl Condition {
    /// `operator` is the character before the `=`, if any.
    pub(super) fn new(
        key: Key,
        operator: Option<char>,
        value: &str,
        now: Timestamp,
    ) -> Result<Self> {
        let test = match operator {
            None | Some('!') => {
                Values::of(&key, [value]).map(|it| Test::Among(it, operator.is_none()))
            }
            Some('|') => Values::of(&key, value.split('|')).map(|it| Test::Among(it, true)),
            Some('~') => contains(value),
            Some(operator) => Bound::of(key.kind, value, now).map(|bound| {
                let is_lower = (operator == '>') != matches!(bound, Bound::Age(_));
                Test::Bound(
                    bound,
                    if is_lower {
                        Ordering::Less
                    } else {
                        Ordering::Greater
                    },
                )
            }),
        };
        let operator = String::from_iter(operator);
        let refusal = |why| {
            let name = &key.heading.name;
            Error::bad_request(format!(
                "invalid selector: '{name}{operator}={value:.200}'; {why}"
            ))
        };
        Ok(Self {
            test: test.map_err(refusal)?,
            key,
        })
    }

    pub(crate) fn of_label(requirement: &LabelRequirement) -> Self {
        Self {
            key: Key::label(&requirement.key),
            test: Test::Label(requirement.clone()),
        }
    }

    pub(super) fn of_field(key: Key, requirement: &FieldRequirement) -> Self {
        Self {
            key,
            test: Test::Field(requirement.clone()),
        }
    }

    pub(super) fn depends_on_time(&self) -> bool {
        matches!(self.test, Test::Bound(Bound::Age(_), _))
    }

    /// Whether only what is older than some age, counted back from `now`, meets it.
    pub(super) fn requires_age(&self, now: Timestamp) -> bool {
        // One old element of a list says nothing of the others.
        !self.key.finds_several()
            && matches!(self.test, Test::Bound(Bound::Age(time), Ordering::Greater) if time < now.as_microsecond())
    }

    pub(super) fn shift_age(&mut self, micros: i64) {
        if let Test::Bound(Bound::Age(time), _) = &mut self.test {
            *time = time.saturating_add(micros);
        }
    }

    #[inline]
    pub(crate) fn holds(&self, cell: &[u8]) -> bool {
        match &self.test {
            Test::Among(values, wanted) if cell.is_empty() => {
                values.texts.contains(cell) == *wanted
            }
            Test::Among(values, wanted) => scalars(cell).any(|it| values.have(it)) == *wanted,
            Test::Bound(bound, failing) => {
                scalars(cell).any(|it| bound.place_of(it).is_some_and(|order| order != *failing))
            }
            Test::Contains(part, _) if part.is_empty() => true,
            Test::Contains(part, pattern) => scalars(cell).any(|scalar| match scalar {
                Scalar::Text(text)
                    if text.len() < SHORT_TEXT_BYTES && text.is_ascii() && part.is_ascii() =>
                {
                    let mut places = text.windows(part.len());
                    places.any(|it| it.eq_ignore_ascii_case(part.as_bytes()))
                }
                other => pattern.is_match(other.text().as_bytes()),
            }),
            Test::Label(requirement) => {
                requirement.matches(scalars(cell).next().map(Scalar::text).as_deref())
            }
            Test::Field(requirement) => {
                requirement.matches(&scalars(cell).next().map(Scalar::text).unwrap_or_default())
            }
        }
    }
}

fn contains(part: &str) -> Result<Test, &'static str> {
    const TOO_LONG: &str = "a search may have 1024 bytes at most";
    if part.len() > MAX_SEARCH_BYTES {
        return Err(TOO_LONG);
    }
    let pattern = RegexBuilder::new(&regex::escape(part))
        .case_insensitive(true)
        .build();
    Ok(Test::Contains(part.into(), pattern.map_err(|_| TOO_LONG)?))
}

const NOT_A_NUMBER: &str = "the value must be a number";
const NOT_A_SCALAR: &str = "that is a list or a map, so name what is in it, as with [*]";

impl Values {
    fn of<'a>(key: &Key, given: impl IntoIterator<Item = &'a str>) -> Result<Self, &'static str> {
        let mut values = Self::default();
        for text in given {
            let (number, time) = (Number::parse(text), cell::instant(text));
            match key.kind {
                _ if text.is_empty() => {}
                Kind::Number if number.is_none() => return Err(NOT_A_NUMBER),
                Kind::Bool if !matches!(text, "true" | "false") => {
                    return Err("the value must be true or false");
                }
                Kind::Time if time.is_none() => {
                    return Err(
                        "the value must be a time, such as 2025-01-31T09:00:00Z; compare an age with <= or >=",
                    );
                }
                Kind::Composite => return Err(NOT_A_SCALAR),
                _ => {}
            }
            let (word, bit) = ending(text.as_bytes());
            values.endings[word] |= bit;
            values.texts.insert(text.as_bytes().into());
            values.numbers.extend(number.map(Number::in_order));
            values.times.extend(time);
        }
        Ok(values)
    }

    #[inline]
    fn have(&self, scalar: Scalar<'_>) -> bool {
        match scalar {
            Scalar::Text(text) => {
                let (word, bit) = ending(text);
                self.endings[word] & bit != 0 && self.texts.contains(text)
            }
            Scalar::Number(number) => self.numbers.contains(&number.in_order()),
            Scalar::Time(micros, _) => self.times.contains(&micros),
            Scalar::Bool(value) => self
                .texts
                .contains(if value { "true" } else { "false" }.as_bytes()),
        }
    }
}

/// A text's place in [`Values::endings`], by its last two bytes.
#[inline]
fn ending(text: &[u8]) -> (usize, u64) {
    let mixed = text
        .last_chunk()
        .map_or(0, |[before, last]: &[u8; 2]| (before << 4) ^ last);
    (usize::from(mixed / 64), 1 << (mixed % 64))
}

impl Bound {
    fn of(kind: Kind, text: &str, now: Timestamp) -> Result<Self, &'static str> {
        let number = || Number::parse(text).map(Self::Number);
        let time = || {
            let age = || {
                let micros = parse_age(text)?.as_micros().try_into().unwrap_or(i64::MAX);
                Some(Self::Age(now.as_microsecond().saturating_sub(micros)))
            };
            cell::instant(text).map(Self::Time).or_else(age)
        };
        match kind {
            Kind::Text => Ok(Self::Text(text.into())),
            Kind::Number => number().ok_or(NOT_A_NUMBER),
            Kind::Time => time().ok_or("the value must be an age, such as 90m or 7d, or a time, such as 2025-01-31T09:00:00Z"),
            Kind::Any => Ok(number().or_else(time).unwrap_or(Self::Text(text.into()))),
            Kind::Bool => Err("true and false have no order, so use ="),
            Kind::Composite => Err(NOT_A_SCALAR),
        }
    }

    /// `None` if `scalar` is of another type.
    #[inline]
    fn place_of(&self, scalar: Scalar<'_>) -> Option<Ordering> {
        match (scalar, self) {
            (Scalar::Number(number), Self::Number(bound)) => Some(number.compare(*bound)),
            (Scalar::Time(GO_ZERO_TIME, _), Self::Age(_)) => None,
            (Scalar::Time(time, _), Self::Time(bound) | Self::Age(bound)) => Some(time.cmp(bound)),
            (Scalar::Text(text) | Scalar::Time(_, text), Self::Text(bound)) => {
                Some(text.cmp(bound.as_bytes()))
            }
            _ => None,
        }
    }
}
