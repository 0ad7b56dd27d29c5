//! Whether an applied object fits the schema well enough to be merged. Validation proper comes later.

use foldhash::{HashSet, HashSetExt};
use serde_json::Value;

use super::shape::Shape;
use crate::semantics::schema::Type;

/// The first misfit, as `.path: problem`. Null fits everything.
pub(super) fn check(value: &Value, shape: Shape<'_>) -> Result<(), String> {
    let (expected, found) = match (shape.r#type(), value) {
        (None | Some(Type::Object), Value::Object(fields)) => {
            return fields
                .iter()
                .try_for_each(|(name, value)| match shape.named(name) {
                    None if !shape.allows_unnamed() => {
                        Err(format!(".{name}: field not declared in schema"))
                    }
                    named => check(value, named.unwrap_or_else(|| shape.unnamed()))
                        .map_err(|rest| format!(".{name}{rest}")),
                });
        }
        (Some(Type::Array), Value::Array(items)) => return check_items(items, shape),
        (_, Value::Number(_) | Value::Bool(_)) if shape.takes_any_scalar() => return Ok(()),
        (None, _)
        | (_, Value::Null)
        | (Some(Type::String), Value::String(_))
        | (Some(Type::Boolean), Value::Bool(_))
        | (Some(Type::Integer | Type::Number), Value::Number(_)) => return Ok(()),
        (Some(Type::Object), found) => ("map", found),
        (Some(Type::Array), found) => ("list", found),
        (Some(Type::String), found) => ("string", found),
        (Some(Type::Boolean), found) => ("boolean", found),
        (Some(Type::Integer | Type::Number), found) => ("numeric (int or float)", found),
    };
    let found = match found {
        Value::Object(_) => "map",
        Value::Array(_) => "list",
        Value::String(_) => "string",
        Value::Bool(_) => "bool",
        _ => "number",
    };
    Err(format!(": expected {expected}, got {found}"))
}

fn check_items(items: &[Value], shape: Shape<'_>) -> Result<(), String> {
    let mut seen = HashSet::new();
    items.iter().enumerate().try_for_each(|(at, item)| {
        if !shape.is_keyed() {
            return check(item, shape.item()).map_err(|rest| format!("[{at}]{rest}"));
        }
        let element = shape
            .identify(item)
            .map_err(|problem| format!(": element {at}: {problem}"))?;
        check(item, shape.item()).map_err(|rest| format!("{element}{rest}"))?;
        seen.replace(element).map_or(Ok(()), |element| {
            Err(format!(": duplicate entries for key {element}"))
        })
    })
}
