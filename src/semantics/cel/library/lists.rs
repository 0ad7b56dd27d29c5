use std::cmp::Ordering;

use super::{Function, operators::add, overloads};
use crate::semantics::cel::{
    Result, Schema,
    compare::{Set, equal, order},
    cost::Meter,
    fail,
    value::{List, Val},
};

pub(super) fn function(name: &str) -> Option<Function> {
    use Val::{Bool, Int, List as L};
    Some(match name {
        "isSorted" => overloads!(meter, [L(list)] => Bool(is_sorted(&list.to_vec(meter)?, meter)?)),
        "sum" => overloads!(meter, [L(list)] => sum(list, meter)?),
        "min" => overloads!(meter, [L(list)] => extreme(list, Ordering::Less, "min", meter)?),
        "max" => overloads!(meter, [L(list)] => extreme(list, Ordering::Greater, "max", meter)?),
        "includes" => overloads!(meter, [target, item] => Bool(includes(target, item, meter)?)),
        "sort" => overloads!(meter, [L(list)] => sort_by(list, &list.to_vec(meter)?, meter)?),
        "distinct" => overloads!(meter, [L(list)] => Val::list(Set::of(list, meter)?.items)),
        "reverse" => {
            overloads!(meter, [L(list)] => Val::list(list.to_vec(meter)?.into_iter().rev().collect()))
        }
        "slice" => {
            overloads!(meter, [L(list), Int(start), Int(end)] => slice(list, *start, *end, meter)?)
        }
        "flatten" => overloads!(meter,
            [L(list)] => Val::list(flatten(list, 1, Vec::new(), meter)?),
            [L(_), Int(..0)] => fail("level must be non-negative")?,
            [L(list), Int(depth)] => Val::list(flatten(list, *depth, Vec::new(), meter)?),
        ),
        "lists.range" => overloads!(meter, [Int(count)] => {
            meter.steps(usize::try_from(*count).unwrap_or(0))?;
            Val::list((0..*count).map(Int).collect())
        }),
        "sets.contains" => {
            overloads!(meter, [L(a), L(b)] => Bool(Set::of(a, meter)?.contains_all(b, meter)?))
        }
        "sets.equivalent" => overloads!(meter, [L(a), L(b)] => {
            Bool(Set::of(a, meter)?.contains_all(b, meter)? && Set::of(b, meter)?.contains_all(a, meter)?)
        }),
        "sets.intersects" => overloads!(meter, [L(a), L(b)] => Bool(intersects(a, b, meter)?)),
        _ => return None,
    })
}

fn is_sorted(items: &[Val], meter: &mut Meter) -> Result<bool> {
    for pair in items.windows(2) {
        if order(&pair[0], &pair[1], meter)?.is_gt() {
            return Ok(false);
        }
    }
    Ok(true)
}

/// What is not a list includes only itself:
/// <https://github.com/kubernetes/apiserver/blob/master/pkg/cel/library/lists.go>.
fn includes(target: &Val, item: &Val, meter: &mut Meter) -> Result<bool> {
    let Val::List(list) = target else {
        return equal(target, item, meter);
    };
    for index in 0..list.len() {
        if equal(&list.get(index, meter)?, item, meter)? {
            return Ok(true);
        }
    }
    Ok(false)
}

fn sum<'a>(list: &List<'a>, meter: &mut Meter) -> Result<Val<'a>> {
    let mut items = list.to_vec(meter)?.into_iter();
    let first = items
        .next()
        .unwrap_or_else(|| match list.schema().and_then(Schema::item) {
            Some(item) if item.is_double() => Val::Double(0.0),
            Some(item) if item.string_format() == Some("duration") => Val::Duration(0),
            _ => Val::Int(0),
        });
    items.try_fold(first, |sum, item| add(&[sum, item], meter))
}

fn extreme<'a>(
    list: &List<'a>,
    wanted: Ordering,
    name: &str,
    meter: &mut Meter,
) -> Result<Val<'a>> {
    let mut items = list.to_vec(meter)?.into_iter();
    let Some(first) = items.next() else {
        return fail(format!("{name} called on empty list"));
    };
    items.try_fold(first, |best, item| {
        Ok(if order(&item, &best, meter)? == wanted {
            item
        } else {
            best
        })
    })
}

/// The list's items in the order of `keys`, which has one key for each.
pub(in crate::semantics::cel) fn sort_by<'a>(
    list: &List<'a>,
    keys: &[Val],
    meter: &mut Meter,
) -> Result<Val<'a>> {
    // Sorting needs a total order and cannot stop halfway, so every key is checked and paid for first.
    let rounds = keys.len().max(1).ilog2() as usize + 1;
    for key in keys {
        if key.type_name() != keys[0].type_name() {
            return fail("list elements must have the same type");
        }
        for _ in 0..rounds {
            meter.bytes(5)?;
            order(key, key, meter)?;
        }
    }
    let mut indices: Vec<_> = (0..keys.len()).collect();
    indices.sort_by(|a, b| {
        order(&keys[*a], &keys[*b], &mut Meter::new(u64::MAX)).unwrap_or(Ordering::Equal)
    });
    indices
        .into_iter()
        .map(|index| list.get(index, meter))
        .collect::<Result<_>>()
        .map(Val::list)
}

fn slice<'a>(list: &List<'a>, start: i64, end: i64, meter: &mut Meter) -> Result<Val<'a>> {
    let refuse = |why: &str| fail(format!("cannot slice({start}, {end}), {why}"));
    match (usize::try_from(start), usize::try_from(end)) {
        (Ok(start), Ok(end)) if start > end => {
            refuse("start index must be less than or equal to end index")
        }
        (Ok(_), Ok(end)) if end > list.len() => refuse(&format!("list is length {}", list.len())),
        (Ok(start), Ok(end)) => {
            meter.steps(end - start)?;
            (start..end)
                .map(|index| list.get(index, meter))
                .collect::<Result<_>>()
                .map(Val::list)
        }
        _ => refuse("negative indexes not supported"),
    }
}

fn flatten<'a>(
    list: &List<'a>,
    depth: i64,
    mut flat: Vec<Val<'a>>,
    meter: &mut Meter,
) -> Result<Vec<Val<'a>>> {
    for item in list.to_vec(meter)? {
        match item {
            Val::List(inner) if depth > 0 => flat = flatten(&inner, depth - 1, flat, meter)?,
            item => flat.push(item),
        }
    }
    Ok(flat)
}

fn intersects(a: &List, b: &List, meter: &mut Meter) -> Result<bool> {
    let set = Set::of(a, meter)?;
    for index in 0..b.len() {
        if set.contains(&b.get(index, meter)?, meter)? {
            return Ok(true);
        }
    }
    Ok(false)
}
