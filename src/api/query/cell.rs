//! What one key finds in one object, packed into bytes: nothing, one scalar, or one for each element of a list.

use std::{borrow::Cow, cmp::Ordering};

use serde_json::Value;

use crate::{
    base::timestamp::{self, UNIX_EPOCH},
    semantics::codec,
};

// A scalar begins with one of these. A lower byte is the length of a short text.
const LONG_TEXT: u8 = 250;
const INTEGER: u8 = 251;
const FLOAT: u8 = 252;
const TIME: u8 = 253;
const FALSE: u8 = 254;
const TRUE: u8 = 255;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Scalar<'a> {
    /// UTF-8.
    Text(&'a [u8]),
    Number(Number),
    /// Microseconds since 1970, and the text that gave them.
    Time(i64, &'a [u8]),
    Bool(bool),
}

/// A whole number is always an `Integer`, if it fits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Number {
    Integer(i64),
    Float(f64),
}

impl Number {
    pub(super) fn of(number: &serde_json::Number) -> Self {
        let float = || Self::of_float(number.as_f64().unwrap_or_default());
        number.as_i64().map_or_else(float, Self::Integer)
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        let float = || text.parse().ok().filter(|it: &f64| it.is_finite());
        let integer = text.parse().ok().map(Self::Integer);
        integer.or_else(|| float().map(Self::of_float))
    }

    fn of_float(float: f64) -> Self {
        match float.fract() == 0.0 && float.abs() < i64::MAX as f64 {
            true => Self::Integer(float as i64),
            false => Self::Float(float),
        }
    }

    /// The nearest float, as bits that sort as it does, and how far above that the number is.
    pub(super) fn in_order(self) -> (u64, i16) {
        let (float, above) = match self {
            Self::Integer(n) => (n as f64, (i128::from(n) - n as f64 as i128) as i16),
            Self::Float(float) => (float, 0),
        };
        let bits = float.to_bits();
        (if float < 0.0 { !bits } else { bits | 1 << 63 }, above)
    }

    pub(super) fn compare(self, other: Self) -> Ordering {
        match (self, other) {
            (Self::Integer(left), Self::Integer(right)) => left.cmp(&right),
            _ => self.in_order().cmp(&other.in_order()),
        }
    }
}

pub(super) fn instant(text: &str) -> Option<i64> {
    let time = match text.len() {
        10 => timestamp::parse(&format!("{text}T00:00:00Z")),
        _ => timestamp::parse(text),
    };
    Some(time?.duration_since(UNIX_EPOCH).as_micros() as i64)
}

impl<'a> Scalar<'a> {
    pub(super) fn pack(self, cell: &mut Vec<u8>) {
        let mut tagged = |tag, bytes: &[u8]| {
            cell.push(tag);
            cell.extend_from_slice(bytes);
        };
        match self {
            Self::Text(text) if text.len() < LONG_TEXT.into() => tagged(text.len() as u8, text),
            Self::Text(text) => {
                tagged(LONG_TEXT, &(text.len() as u64).to_le_bytes());
                cell.extend_from_slice(text);
            }
            Self::Number(Number::Integer(integer)) => tagged(INTEGER, &integer.to_le_bytes()),
            Self::Number(Number::Float(float)) => tagged(FLOAT, &float.to_le_bytes()),
            Self::Time(micros, text) => {
                tagged(TIME, &micros.to_le_bytes());
                Self::Text(text).pack(cell);
            }
            Self::Bool(value) => cell.push(if value { TRUE } else { FALSE }),
        }
    }

    /// Takes the first scalar off `cell`.
    #[inline]
    fn unpack(cell: &mut &'a [u8]) -> Option<Self> {
        let eight = |cell: &mut &[u8]| cell.split_off(..8)?.try_into().ok();
        let text = |tag, cell: &mut &'a [u8]| match tag {
            LONG_TEXT => {
                eight(cell).and_then(|it| cell.split_off(..u64::from_le_bytes(it) as usize))
            }
            length => cell.split_off(..usize::from(length)),
        };
        Some(match *cell.split_off_first()? {
            INTEGER => Self::Number(Number::Integer(i64::from_le_bytes(eight(cell)?))),
            FLOAT => Self::Number(Number::Float(f64::from_le_bytes(eight(cell)?))),
            TIME => {
                let micros = i64::from_le_bytes(eight(cell)?);
                Self::Time(micros, text(*cell.split_off_first()?, cell)?)
            }
            tag @ (FALSE | TRUE) => Self::Bool(tag == TRUE),
            tag => Self::Text(text(tag, cell)?),
        })
    }

    pub(crate) fn text(self) -> Cow<'a, str> {
        match self {
            Self::Text(text) | Self::Time(_, text) => String::from_utf8_lossy(text),
            Self::Number(Number::Integer(integer)) => integer.to_string().into(),
            Self::Number(Number::Float(float)) => codec::go_float(float).into(),
            Self::Bool(value) => value.to_string().into(),
        }
    }
}

#[inline]
pub(crate) fn scalars(mut cell: &[u8]) -> impl Iterator<Item = Scalar<'_>> {
    std::iter::from_fn(move || Scalar::unpack(&mut cell))
}

/// As a Table shows it. Several scalars are joined by commas, as in kubectl's custom columns.
pub(super) fn shown(cell: &[u8]) -> Value {
    match Vec::from_iter(scalars(cell))[..] {
        [] => Value::Null,
        [Scalar::Number(Number::Integer(integer))] => integer.into(),
        [Scalar::Number(Number::Float(float))] => float.into(),
        [Scalar::Bool(value)] => value.into(),
        ref all => Vec::from_iter(all.iter().map(|it| it.text()))
            .join(",")
            .into(),
    }
}
