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
    let Some(fields) = fields.as_object().filter(|_| !set.is_empty()) else {
        return Set::default();
    };
    let mut children = Vec::new();
    if !set.children().is_empty() {
        for (step, below) in fields {
            let common = shared(below, set.child(step));
            if !common.is_empty() {
                children.push((Element::from_canonical(step), common));
            }
        }
    }
    Set::new(
        set.member && (fields.is_empty() || fields.contains_key(".")),
        children,
    )
}

/// Whether every path of `fields`, which [`encode`] wrote, is in `set`.
pub(super) fn is_subset(fields: &Value, set: &Set) -> bool {
    fields.as_object().is_some_and(|fields| {
        (set.member || !fields.is_empty())
            && fields.iter().all(|(step, below)| {
                if step == "." {
                    set.member
                } else {
                    is_subset(below, set.child(step))
                }
            })
    })
}

/// Whether every path of `set` is in `fields`, which [`encode`] wrote.
pub(super) fn is_superset(fields: &Value, set: &Set) -> bool {
    let Some(fields) = fields.as_object() else {
        return set.is_empty();
    };
    (!set.member || fields.is_empty() || fields.contains_key("."))
        && set.children().iter().all(|(step, child)| {
            fields
                .get(step.as_str())
                .is_some_and(|below| is_superset(below, child))
        })
}

/// Where the schema has since made a map or a list atomic, the owner of any part owns the whole.
pub(super) fn collapse_atomic(fields: &mut Value, shape: Shape<'_>) {
    let Value::Object(fields) = fields else {
        return;
    };
    if shape.is_atomic() {
        return fields.clear();
    }
    for (step, below) in fields {
        if below.as_object().is_some_and(|below| !below.is_empty()) {
            collapse_atomic(
                below,
                step.strip_prefix("f:")
                    .map_or_else(|| shape.item(), |name| shape.field(name)),
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use fastrand::Rng;
    use serde_json::json;

    use super::*;

    fn random_set(random: &mut Rng, depth: u32) -> Set {
        let child = |random: &mut Rng| {
            let text = random
                .choice([
                    "a",
                    "b",
                    "",
                    "<é\"\\\n",
                    "a name that is too long to be held inline",
                ])
                .unwrap();
            let element = match random.u8(..4) {
                0 => Element::key([("name", &json!(text)), ("port", &json!(random.i8(-1..1)))]),
                1 => Element::value(
                    &random
                        .choice([json!(text), json!(1.5), json!(true)])
                        .unwrap(),
                ),
                _ => Element::field(text),
            };
            let mut below = random_set(random, depth - 1);
            below.member = random.bool();
            (element, below)
        };
        Set::new(
            false,
            (0..random.u32(..=depth * 2))
                .map(|_| child(random))
                .collect(),
        )
    }

    fn paths(set: &Set) -> BTreeSet<String> {
        set.paths().into_iter().collect()
    }

    #[test]
    fn sets_survive_encoding_and_obey_set_algebra() {
        let mut random = Rng::with_seed(1);
        for _ in 0..300 {
            let (a, b) = (random_set(&mut random, 3), random_set(&mut random, 3));
            assert_eq!(parse(&encode(&a)).as_ref(), Ok(&a));

            let (mut difference, mut intersection) = (a.clone(), a.clone());
            difference.subtract(&b);
            intersection.intersect(&b);
            let union = Set::union([a.clone(), b.clone()]);
            assert_eq!(paths(&difference), &paths(&a) - &paths(&b));
            assert_eq!(paths(&intersection), &paths(&a) & &paths(&b));
            assert_eq!(paths(&union), &paths(&a) | &paths(&b));
            assert_eq!(shared(&encode(&a), &b), intersection);
            assert!(is_superset(&encode(&union), &a));
            assert_eq!(is_superset(&encode(&b), &a), difference.is_empty());
            if !a.is_empty() {
                assert!(is_subset(&encode(&a), &union));
                assert_eq!(is_subset(&encode(&a), &b), difference.is_empty());
            }
        }
    }

    #[test]
    fn whatever_parses_has_one_canonical_form() {
        let pieces = [
            "f:",
            "k:",
            "v:",
            "i:",
            "x:",
            ".",
            "é",
            "{",
            "}",
            "{\"b\":1,\"a\":\"<\"}",
            "\"a\"",
            "1",
            "-",
            " ",
            "[]",
        ];
        let mut random = Rng::with_seed(2);
        let mut accepted = 0;
        for _ in 0..5000 {
            let mut step = || {
                (0..random.u8(..4))
                    .map(|_| random.choice(pieces).unwrap())
                    .collect::<String>()
            };
            if let Ok(set) = parse(&json!({"f:a": {step(): {}}, step(): null})) {
                assert_eq!(parse(&encode(&set)), Ok(set));
                accepted += 1;
            }
        }
        assert!(accepted > 20, "{accepted}");
    }

    #[test]
    fn spellings_are_joined_and_unknown_steps_skipped() {
        let fields = json!({"k:{\"b\": 1, \"a\": \"<\"}": {}, "k:{\"a\":\"<\",\"b\":1}": {"f:c": {}}, "x:new": {}});
        assert_eq!(
            encode(&parse(&fields).unwrap()),
            json!({"k:{\"a\":\"\\u003c\",\"b\":1}": {".": {}, "f:c": {}}})
        );
        for bad in [
            json!([]),
            json!({"a": {}}),
            json!({"f:a": 1}),
            json!({"k:1": {}}),
            json!({"v:": {}}),
            json!({"i:x": {}}),
        ] {
            assert_eq!(parse(&bad), Err(Malformed), "{bad}");
        }
    }
}
