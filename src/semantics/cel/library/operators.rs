use std::rc::Rc;

use jiff::{SignedDuration, civil::DateTime};

use super::{Function, or_fail, overloads, time};
use crate::semantics::cel::{
    ListIdentity, Result, Schema,
    compare::{Set, equal, order},
    cost::Meter,
    fail,
    value::{List, Val},
};

pub(super) fn function(name: &str) -> Option<Function> {
    use Val::{Bool, Bytes, Double, Duration, Int, Timestamp, Uint};
    Some(match name {
        "==" => overloads!(meter, [a, b] => Bool(equal(a, b, meter)?)),
        "!=" => overloads!(meter, [a, b] => Bool(!equal(a, b, meter)?)),
        "<" | "isLessThan" => overloads!(meter, [a, b] => Bool(order(a, b, meter)?.is_lt())),
        "<=" => overloads!(meter, [a, b] => Bool(order(a, b, meter)?.is_le())),
        ">" | "isGreaterThan" => overloads!(meter, [a, b] => Bool(order(a, b, meter)?.is_gt())),
        ">=" => overloads!(meter, [a, b] => Bool(order(a, b, meter)?.is_ge())),
        "compareTo" => overloads!(meter, [a, b] => Int(order(a, b, meter)? as i64)),
        "!" => overloads!(_, [Bool(a)] => Bool(!a)),
        "in" => overloads!(meter,
            [item, Val::List(list)] => Bool(position(list, 0..list.len(), item, meter)?.is_some()),
            [key, Val::Map(map)] => Bool(map.get(key, meter)?.is_some()),
        ),
        "size" => overloads!(meter,
            [Val::String(text)] => meter.skim(text).map(|()| Int(text.chars().count() as i64))?,
            [Bytes(bytes)] => Int(bytes.len() as i64),
            [Val::List(list)] => Int(list.len() as i64),
            [Val::Map(map)] => Int(map.len() as i64),
        ),
        "+" => add,
        "-" => overloads!(_,
            [Int(a)] => Int(signed(a.checked_neg())?),
            [Double(a)] => Double(-a),
            [Duration(a)] => Duration(signed(a.checked_neg())?),
            [Int(a), Int(b)] => Int(signed(a.checked_sub(*b))?),
            [Uint(a), Uint(b)] => unsigned(a.checked_sub(*b))?,
            [Double(a), Double(b)] => Double(a - b),
            [Duration(a), Duration(b)] => Duration(signed(a.checked_sub(*b))?),
            [Timestamp(a), Duration(b)] => later(*a, -SignedDuration::from_nanos(*b))?,
            [Timestamp(a), Timestamp(b)] => Duration(signed(a.duration_since(*b).as_nanos().try_into().ok())?),
        ),
        "*" => overloads!(_,
            [Int(a), Int(b)] => Int(signed(a.checked_mul(*b))?),
            [Uint(a), Uint(b)] => unsigned(a.checked_mul(*b))?,
            [Double(a), Double(b)] => Double(a * b),
        ),
        "/" => overloads!(_,
            [Int(_), Int(0)] | [Uint(_), Uint(0)] => fail("division by zero")?,
            [Int(a), Int(b)] => Int(signed(a.checked_div(*b))?),
            [Uint(a), Uint(b)] => Uint(a / b),
            [Double(a), Double(b)] => Double(a / b),
        ),
        "%" => overloads!(_,
            [Int(_), Int(0)] | [Uint(_), Uint(0)] => fail("modulus by zero")?,
            [Int(a), Int(b)] => Int(signed(a.checked_rem(*b))?),
            [Uint(a), Uint(b)] => Uint(a % b),
        ),
        _ => return None,
    })
}

pub(super) fn add<'a>(arguments: &[Val<'a>], meter: &mut Meter) -> Result<Val<'a>> {
    use Val::{Bytes, Double, Duration, Int, Timestamp, Uint};
    let add: Function = overloads!(meter,
        [Int(a), Int(b)] => Int(signed(a.checked_add(*b))?),
        [Uint(a), Uint(b)] => unsigned(a.checked_add(*b))?,
        [Double(a), Double(b)] => Double(a + b),
        [Duration(a), Duration(b)] => Duration(signed(a.checked_add(*b))?),
        [Timestamp(a), Duration(b)] | [Duration(b), Timestamp(a)] => later(*a, SignedDuration::from_nanos(*b))?,
        [Val::String(a), Val::String(b)] => meter.bytes(a.len() + b.len()).map(|()| Val::string([&**a, b].concat()))?,
        [Bytes(a), Bytes(b)] => meter.bytes(a.len() + b.len()).map(|()| Bytes([&**a, b].concat().into()))?,
        [Val::List(a), Val::List(b)] => Val::List(List::Built(Rc::new(concatenate(a, b, meter)?), a.schema())),
    );
    add(arguments, meter)
}

/// Adding to a set is a union, and adding to a map list replaces the items that have the same key.
fn concatenate<'a>(left: &List<'a>, right: &List<'a>, meter: &mut Meter) -> Result<Vec<Val<'a>>> {
    let mut items = left.to_vec(meter)?;
    items.append(&mut right.to_vec(meter)?);
    let keys = match left.schema().map(Schema::list_identity) {
        None | Some(ListIdentity::Position) => return Ok(items),
        Some(ListIdentity::Value) => None,
        Some(ListIdentity::Keys(keys)) => Some(keys),
    };
    let (mut identities, mut merged) = (Set::default(), Vec::new());
    for item in items {
        let identity = match (&item, keys) {
            (Val::Map(fields), Some(keys)) => {
                let values = keys
                    .iter()
                    .map(|key| Ok(fields.named(key, meter)?.unwrap_or(Val::Null)));
                Val::list(values.collect::<Result<_>>()?)
            }
            _ => item.clone(),
        };
        match merged.get_mut(identities.insert(identity, meter)?) {
            Some(earlier) => *earlier = item,
            None => merged.push(item),
        }
    }
    Ok(merged)
}

/// The first of `indices` at which the list has `item`.
pub(super) fn position(
    list: &List,
    indices: impl Iterator<Item = usize>,
    item: &Val,
    meter: &mut Meter,
) -> Result<Option<usize>> {
    for index in indices {
        if equal(item, &list.get(index, meter)?, meter)? {
            return Ok(Some(index));
        }
    }
    Ok(None)
}

fn signed(value: Option<i64>) -> Result<i64> {
    or_fail(value, "integer overflow")
}

fn unsigned<'a>(value: Option<u64>) -> Result<Val<'a>> {
    or_fail(value.map(Val::Uint), "unsigned integer overflow")
}

fn later<'a>(time: DateTime, by: SignedDuration) -> Result<Val<'a>> {
    time::in_range(time.checked_add(by).ok())
}
