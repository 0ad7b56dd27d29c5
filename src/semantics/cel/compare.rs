//! Equality and order.

use std::{cmp::Ordering, hash::BuildHasher};

use foldhash::{HashMap, fast::FixedState};

use super::{
    Error, ListIdentity, Result,
    cost::Meter,
    fail,
    value::{List, Val},
};

pub(super) fn equal(left: &Val, right: &Val, meter: &mut Meter) -> Result<bool> {
    meter.bytes(1)?;
    Ok(match (left, right) {
        (Val::Null, Val::Null) | (Val::Optional(None), Val::Optional(None)) => true,
        (Val::String(a), Val::String(b)) | (Val::Url(a), Val::Url(b)) => {
            a.len() == b.len() && meter.bytes(a.len()).map(|()| **a == **b)?
        }
        (Val::List(a), Val::List(b)) => a.len() == b.len() && equal_lists(a, b, meter)?,
        (Val::Map(a), Val::Map(b)) if a.len() == b.len() => {
            for key in a.keys() {
                meter.bytes(2)?;
                match b.get(&key, meter)? {
                    Some(other) if equal(&a.at(&key, meter)?, &other, meter)? => {}
                    _ => return Ok(false),
                }
            }
            true
        }
        (Val::Optional(Some(a)), Val::Optional(Some(b))) => equal(a, b, meter)?,
        (Val::Type(a), Val::Type(b)) => a == b,
        (Val::Ip(a), Val::Ip(b)) => a == b,
        (Val::Cidr(a, a_bits), Val::Cidr(b, b_bits)) => (a, a_bits) == (b, b_bits),
        (Val::Format(a), Val::Format(b)) => std::ptr::fn_addr_eq(*a, *b),
        _ => partial_order(left, right, meter)? == Some(Ordering::Equal),
    })
}

/// The left operand decides whether order counts.
fn equal_lists(left: &List, right: &List, meter: &mut Meter) -> Result<bool> {
    for index in 0..left.len() {
        if equal(&left.get(index, meter)?, &right.get(index, meter)?, meter)? {
            continue;
        }
        if left
            .schema()
            .is_none_or(|schema| schema.list_identity() == ListIdentity::Position)
        {
            return Ok(false);
        }
        let items = Set::of(left, meter)?;
        return items.contains_all(right, meter);
    }
    Ok(true)
}

pub(super) fn order(left: &Val, right: &Val, meter: &mut Meter) -> Result<Ordering> {
    match partial_order(left, right, meter)? {
        Some(order) => Ok(order),
        None if [left, right]
            .iter()
            .any(|value| matches!(value, Val::Double(x) if x.is_nan())) =>
        {
            fail("NaN values cannot be ordered")
        }
        None => Err(Error::NoSuchOverload),
    }
}

fn partial_order(left: &Val, right: &Val, meter: &mut Meter) -> Result<Option<Ordering>> {
    Ok(Some(match (left, right) {
        (Val::Bool(a), Val::Bool(b)) => a.cmp(b),
        (Val::Int(a), Val::Int(b)) | (Val::Duration(a), Val::Duration(b)) => a.cmp(b),
        (Val::Int(_) | Val::Uint(_), Val::Int(_) | Val::Uint(_)) => {
            left.as_whole().cmp(&right.as_whole())
        }
        (Val::String(a), Val::String(b)) => {
            meter.bytes(a.len().min(b.len())).map(|()| str::cmp(a, b))?
        }
        (Val::Bytes(a), Val::Bytes(b)) => meter.bytes(a.len().min(b.len())).map(|()| a.cmp(b))?,
        (Val::Timestamp(a), Val::Timestamp(b)) => a.cmp(b),
        (Val::Quantity(a), Val::Quantity(b)) => a.nanos.cmp(&b.nanos),
        (Val::Semver(a), Val::Semver(b)) => meter
            .bytes(a.pre.len() + b.pre.len())
            .map(|()| a.cmp_precedence(b))?,
        _ => {
            return Ok(as_double(left)
                .zip(as_double(right))
                .and_then(|(a, b)| a.partial_cmp(&b)));
        }
    }))
}

fn as_double(value: &Val) -> Option<f64> {
    match *value {
        Val::Int(value) => Some(value as f64),
        Val::Uint(value) => Some(value as f64),
        Val::Double(value) => Some(value),
        _ => None,
    }
}

/// Distinct values in the order of their arrival, found in constant time.
#[derive(Default)]
pub(super) struct Set<'a> {
    pub items: Vec<Val<'a>>,
    positions: HashMap<u64, Vec<usize>>,
}

impl<'a> Set<'a> {
    pub(super) fn of(list: &List<'a>, meter: &mut Meter) -> Result<Self> {
        let mut set = Self::default();
        for index in 0..list.len() {
            set.insert(list.get(index, meter)?, meter)?;
        }
        Ok(set)
    }

    /// Returns the value's position, new or not.
    pub(super) fn insert(&mut self, value: Val<'a>, meter: &mut Meter) -> Result<usize> {
        meter.steps(1)?;
        let hash = fingerprint(&value, meter)?;
        if let Some(position) = self.find(hash, &value, meter)? {
            return Ok(position);
        }
        self.positions
            .entry(hash)
            .or_default()
            .push(self.items.len());
        self.items.push(value);
        Ok(self.items.len() - 1)
    }

    pub(super) fn contains(&self, value: &Val, meter: &mut Meter) -> Result<bool> {
        Ok(self
            .find(fingerprint(value, meter)?, value, meter)?
            .is_some())
    }

    pub(super) fn contains_all(&self, list: &List, meter: &mut Meter) -> Result<bool> {
        for index in 0..list.len() {
            if !self.contains(&list.get(index, meter)?, meter)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn find(&self, hash: u64, value: &Val, meter: &mut Meter) -> Result<Option<usize>> {
        for &position in self.positions.get(&hash).into_iter().flatten() {
            if equal(&self.items[position], value, meter)? {
                return Ok(Some(position));
            }
        }
        Ok(None)
    }
}

/// A hash on which equal values agree. Collisions are harmless, since comparing is charged for.
fn fingerprint(value: &Val, meter: &mut Meter) -> Result<u64> {
    meter.bytes(2)?;
    let hasher = FixedState::default();
    let mut sum = 0u64;
    match value {
        Val::String(text) => return meter.bytes(text.len()).map(|()| hasher.hash_one(&**text)),
        Val::Bytes(bytes) => return meter.bytes(bytes.len()).map(|()| hasher.hash_one(bytes)),
        Val::Timestamp(time) => return Ok(hasher.hash_one(time)),
        Val::Duration(nanos) => return Ok(hasher.hash_one(nanos)),
        Val::List(list) => {
            for index in 0..list.len() {
                sum = sum.wrapping_add(fingerprint(&list.get(index, meter)?, meter)?);
            }
        }
        Val::Map(map) => {
            for key in map.keys() {
                let entry = (
                    fingerprint(&key, meter)?,
                    fingerprint(&map.at(&key, meter)?, meter)?,
                );
                sum = sum.wrapping_add(hasher.hash_one(entry));
            }
        }
        // Adding zero makes -0 into 0.
        _ => sum = as_double(value).map_or(0, |number| (number + 0.0).to_bits()),
    }
    Ok(hasher.hash_one(sum))
}
