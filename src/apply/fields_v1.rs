//! FieldsV1, the JSON form of a set: a step is a key, `{}` ends a path, and `"."` marks a path that also
//! has others below it.

use serde_json::{Map, Value};

use super::{
    element::{Element, Malformed},
    set::Set,
    shape::Shape,
};

pub(super) fn parse(fields: &Value) -> Result<Set, Malformed> {
    let mut set = parse_below(fields)?;
    set.member = false;
    Ok(set)
}

fn parse_below(fields: &Value) -> Result<Set, Malformed> {
    let fields = match fields {
        Value::Object(fields) => fields,
        Value::Null => return Ok(Set::leaf(true)),
        _ => return Err(Malformed),
    };
    let (mut member, mut children) = (false, Vec::with_capacity(fields.len()));
    for (step, below) in fields {
        if step == "." {
            member = true;
        } else if let Some(element) = Element::parse(step)? {
            children.push((element, parse_below(below)?));
        }
    }
    Ok(Set::new(member || children.is_empty(), children))
}

pub(super) fn encode(set: &Set) -> Value {
    let mut fields = Map::new();
    if set.member && !set.children().is_empty() {
        fields.insert(".".into(), Value::Object(Map::new()));
    }
    for (element, child) in set.children() {
        fields.insert(element.as_str().into(), encode(child));
    }
    Value::Object(fields)
}

/// The paths of `set` that are also in `fields`, which [`encode`] wrote. It reads only as far as `set` reaches.
pub(super) fn shared(fields: &Value, set: &Set) -> Set {
    let Some(fields) = fields.as_object().filter(|_| !set.is_empty()) else { return Set::default() };
    let mut children = Vec::new();
    if !set.children().is_empty() {
        for (step, below) in fields {
            let common = shared(below, set.child(step));
            if !common.is_empty() {
                children.push((Element::from_canonical(step), common));
            }
        }
    }
    Set::new(set.member && (fields.is_empty() || fields.contains_key(".")), children)
}

/// Whether every path of `fields`, which [`encode`] wrote, is in `set`.
pub(super) fn is_subset(fields: &Value, set: &Set) -> bool {
    fields.as_object().is_some_and(|fields| {
        (set.member || !fields.is_empty())
            && fields
                .iter()
                .all(|(step, below)| if step == "." { set.member } else { is_subset(below, set.child(step)) })
    })
}

/// Where the schema has since made a map or a list atomic, the owner of any part owns the whole.
pub(super) fn collapse_atomic(fields: &mut Value, shape: Shape<'_>) {
    let Value::Object(fields) = fields else { return };
    if shape.is_atomic() {
        return fields.clear();
    }
    for (step, below) in fields {
        if below.as_object().is_some_and(|below| !below.is_empty()) {
            collapse_atomic(below, step.strip_prefix("f:").map_or_else(|| shape.item(), |name| shape.field(name)));
        }
    }
}
