//! One cell, in two steps: what depends only on the object can be kept, and an age is filled in later.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use crate::{
    api::definition::CellType,
    base::timestamp::{self, UNIX_EPOCH},
    semantics::codec,
};

/// Stands for an age. The time follows, as microseconds in eight bytes.
const AGE: u8 = 1;

/// A length of time in seconds, and its letter.
type Unit = (i64, u8);

const SECOND: Unit = (1, b's');
const MINUTE: Unit = (60, b'm');
const HOUR: Unit = (3600, b'h');
const DAY: Unit = (24 * HOUR.0, b'd');
const YEAR: Unit = (365 * DAY.0, b'y');

/// Ages below each limit are shown in these units.
const SCALES: [(i64, Unit, Option<Unit>); 8] = [
    (2 * MINUTE.0, SECOND, None),
    (10 * MINUTE.0, MINUTE, Some(SECOND)),
    (3 * HOUR.0, MINUTE, None),
    (8 * HOUR.0, HOUR, Some(MINUTE)),
    (2 * DAY.0, HOUR, None),
    (8 * DAY.0, DAY, Some(HOUR)),
    (2 * YEAR.0, DAY, None),
    (8 * YEAR.0, YEAR, Some(DAY)),
];

/// Appends a comma and the cell for `value`, for [`render`] to finish.
pub(super) fn compile(value: Option<&Value>, r#type: CellType, row: &mut Vec<u8>) {
    row.push(b',');
    match (r#type, value) {
        (CellType::String | CellType::Timestamp, Some(Value::String(text))) => {
            write_json(text, row)
        }
        (CellType::String, Some(other)) => write_json(&print(other), row),
        (CellType::Any, Some(value)) => write_json(value, row),
        (CellType::Boolean, Some(Value::Bool(value))) => write_json(value, row),
        (CellType::Number, Some(Value::Number(number))) => write_json(number, row),
        (CellType::Integer, Some(Value::Number(number))) => {
            write_json(
                &number
                    .as_i64()
                    .or(number.as_f64().map(|float| float as i64)),
                row,
            );
        }
        (CellType::Date, Some(Value::String(text))) => {
            match timestamp::parse(text).map(|time| time.duration_since(UNIX_EPOCH)) {
                Some(time) if time.as_secs() != timestamp::ZERO_SECOND => {
                    row.push(AGE);
                    row.extend((time.as_micros() as i64).to_le_bytes());
                }
                None if !matches!(text.as_str(), "" | "null") => write_json("<invalid>", row),
                _ => write_json("<unknown>", row),
            }
        }
        _ => row.extend(b"null"),
    }
}

/// Copies `row` to `out` with its ages filled in, up to any other control character. Returns what is left.
pub(super) fn render<'a>(mut row: &'a [u8], now: Timestamp, out: &mut Vec<u8>) -> &'a [u8] {
    loop {
        let (text, rest) =
            row.split_at(memchr::memchr2(AGE, super::COMPUTED, row).unwrap_or(row.len()));
        out.extend_from_slice(text);
        let Some((time, rest)) = rest
            .strip_prefix(&[AGE])
            .and_then(<[u8]>::split_first_chunk)
        else {
            return rest;
        };
        write_age(
            (now.as_microsecond() - i64::from_le_bytes(*time)) / 1_000_000,
            out,
        );
        row = rest;
    }
}

pub(super) fn write_json(value: &(impl Serialize + ?Sized), out: &mut Vec<u8>) {
    serde_json::to_writer(out, value)
        .expect("scalars always serialize, and a Vec takes every byte");
}

/// What a string column shows for a value that is not a string.
pub(crate) fn print(value: &Value) -> String {
    match value {
        Value::Null => "<no value>".into(),
        Value::Number(number) if number.is_f64() => {
            codec::go_float(number.as_f64().unwrap_or_default())
        }
        _ => codec::go_json(value),
    }
}

fn write_age(seconds: i64, out: &mut Vec<u8>) {
    // A second of the future is put down to clocks that differ.
    if seconds < -1 {
        return out.extend_from_slice(b"\"<invalid>\"");
    }
    // Go's durations end at 292 years.
    let seconds = seconds.clamp(0, i64::MAX / 1_000_000_000);
    let scale = SCALES.iter().find(|(limit, ..)| seconds < *limit);
    let (major, minor) = scale.map_or((YEAR, None), |(_, major, minor)| (*major, *minor));
    out.push(b'"');
    write_json(&(seconds / major.0), out);
    out.push(major.1);
    if let Some(minor) = minor.filter(|minor| seconds % major.0 >= minor.0) {
        write_json(&(seconds % major.0 / minor.0), out);
        out.push(minor.1);
    }
    out.push(b'"');
}
