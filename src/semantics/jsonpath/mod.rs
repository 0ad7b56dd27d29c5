//! Kubernetes' dialect of JSONPath, as printer columns use it.
//!
//! It differs from RFC 9535 in what it finds as well as in syntax: an index out of range, or a comparison
//! of unlike types, fails the whole path.

mod parse;
mod projection;
#[cfg(test)]
mod tests;
pub(crate) mod text;

use std::cmp::Ordering;

pub(crate) use projection::Projection;
use serde_json::Value;

/// A parsed path, such as `.status.conditions[?(@.type=="Ready")].status`.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct JsonPath(Vec<Step>);

#[derive(Clone, Debug, PartialEq)]
enum Step {
    Field(String),
    /// `.*`
    Children,
    /// `..`
    Descendants,
    Index(i64),
    Slice {
        start: Option<i64>,
        end: Option<i64>,
        stride: Option<i64>,
    },
    Union(Vec<JsonPath>),
    /// Keeps the items in which the path finds something, or something that passes the comparison.
    Filter(JsonPath, Option<(Operator, JsonPath)>),
    Literal(Value),
    /// A bare word, which Kubernetes parses and then fails on.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Operator {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    /// Such as `=`, which Kubernetes parses and then fails on.
    Unknown,
}

impl JsonPath {
    /// The path through these fields.
    pub(crate) fn of_fields<'a>(fields: impl IntoIterator<Item = &'a str>) -> Self {
        Self(
            fields
                .into_iter()
                .map(|field| Step::Field(field.into()))
                .collect(),
        )
    }

    /// The first value found, which is all that a column shows.
    pub(crate) fn first<'a>(&'a self, root: &'a Value) -> Option<&'a Value> {
        self.find(vec![root])?.first().copied()
    }

    /// `None` if the path fails.
    fn find<'a>(&'a self, from: Vec<&'a Value>) -> Option<Vec<&'a Value>> {
        self.0
            .iter()
            .try_fold(from, |values, step| step.find(values))
    }
}

impl Step {
    fn find<'a>(&'a self, mut values: Vec<&'a Value>) -> Option<Vec<&'a Value>> {
        let mut found = Vec::new();
        match self {
            Self::Field(name) => {
                values.retain_mut(|value| value.get(name).map(|field| *value = field).is_some());
                return Some(values);
            }
            Self::Children => found.extend(values.into_iter().flat_map(children)),
            Self::Descendants => values
                .into_iter()
                .for_each(|value| descend(value, &mut found)),
            Self::Index(index) => {
                for value in values.into_iter().filter(|value| !value.is_null()) {
                    let items = value.as_array()?;
                    found.push(items.get(position(*index, items)?)?);
                }
            }
            Self::Slice { start, end, stride } => {
                for value in values.into_iter().filter(|value| !value.is_null()) {
                    let items = value.as_array()?;
                    let start = position(start.unwrap_or(0), items)?;
                    let end = end.map_or(Some(items.len()), |end| position(end, items))?;
                    // Kubernetes looks no further than the first empty slice.
                    if start == end {
                        break;
                    }
                    let stride = usize::try_from(stride.unwrap_or(1))
                        .ok()
                        .filter(|stride| *stride > 0)?;
                    found.extend(items.get(start..end)?.iter().step_by(stride));
                }
            }
            Self::Union(paths) => {
                for path in paths {
                    found.extend(path.find(values.clone())?);
                }
            }
            Self::Filter(path, comparison) => {
                for value in values {
                    for item in value.as_array()? {
                        if passes(item, path, comparison.as_ref())? {
                            found.push(item);
                        }
                    }
                }
            }
            Self::Literal(literal) => found.push(literal),
            Self::Unknown => return None,
        }
        Some(found)
    }
}

fn children(value: &Value) -> impl Iterator<Item = &Value> {
    let fields = value
        .as_object()
        .into_iter()
        .flat_map(|fields| fields.values());
    fields.chain(value.as_array().into_iter().flatten())
}

fn descend<'a>(value: &'a Value, found: &mut Vec<&'a Value>) {
    if children(value).next().is_some() || value.as_str().is_some_and(|text| !text.is_empty()) {
        found.push(value);
        children(value).for_each(|child| descend(child, found));
    }
}

/// A negative index counts from the end.
fn position(index: i64, items: &[Value]) -> Option<usize> {
    usize::try_from(if index < 0 {
        index + items.len() as i64
    } else {
        index
    })
    .ok()
}

fn passes(
    item: &Value,
    path: &JsonPath,
    comparison: Option<&(Operator, JsonPath)>,
) -> Option<bool> {
    let left = path.find(vec![item]);
    let Some((operator, other)) = comparison else {
        return Some(left.is_none_or(|found| !found.is_empty()));
    };
    let left = left?;
    if left.is_empty() {
        return Some(false);
    }
    match (&left[..], &other.find(vec![item])?[..]) {
        ([_], []) => Some(false),
        ([left], [right]) => operator.holds(left, right),
        _ => None,
    }
}

impl Operator {
    fn holds(self, left: &Value, right: &Value) -> Option<bool> {
        let order: Ordering = match (left, right) {
            (Value::String(left), Value::String(right)) => left.cmp(right),
            (Value::Bool(left), Value::Bool(right))
                if matches!(self, Self::Equal | Self::NotEqual) =>
            {
                left.cmp(right)
            }
            _ if left.is_f64() && right.is_f64() => left.as_f64().partial_cmp(&right.as_f64())?,
            _ => left.as_i64()?.cmp(&right.as_i64()?),
        };
        Some(match self {
            Self::Equal => order.is_eq(),
            Self::NotEqual => order.is_ne(),
            Self::Less => order.is_lt(),
            Self::LessOrEqual => order.is_le(),
            Self::Greater => order.is_gt(),
            Self::GreaterOrEqual => order.is_ge(),
            Self::Unknown => return None,
        })
    }
}
