//! `'%s has %d'.format([a, b])`.

use std::fmt::Write;

use super::{or_fail, read, to_string};
use crate::semantics::cel::{
    Result,
    cost::Meter,
    fail,
    value::{List, Val},
};

const MAX_PRECISION: usize = 1000;

pub(super) fn format(template: &str, values: &List, meter: &mut Meter) -> Result<String> {
    let (mut rest, mut out, mut used) = (read(template, meter)?, String::new(), 0);
    while let Some((before, clause)) = rest.split_once('%') {
        out.push_str(before);
        let after = clause.strip_prefix('.').map_or(clause, |digits| {
            digits.trim_start_matches(|c: char| c.is_ascii_digit())
        });
        let precision = match clause[..clause.len() - after.len()].strip_prefix('.') {
            Some(digits) => or_fail(
                digits.parse().ok().filter(|n| *n <= MAX_PRECISION),
                "invalid precision",
            )?,
            None => 6,
        };
        let verb = or_fail(after.chars().next(), "unexpected end of string")?;
        rest = &after[verb.len_utf8()..];
        if verb == '%' {
            out.push('%');
            continue;
        }
        let text = clause_text(verb, precision, &values.get(used, meter)?, meter)?;
        meter.bytes(10 + text.len())?;
        out.push_str(&text);
        used += 1;
    }
    Ok(out + rest)
}

fn clause_text(verb: char, precision: usize, value: &Val, meter: &mut Meter) -> Result<String> {
    let whole = value
        .as_whole()
        .filter(|_| !matches!(value, Val::Double(_)));
    let sign = if whole < Some(0) { "-" } else { "" };
    Ok(match (verb, value, whole.map(i128::unsigned_abs)) {
        ('s', Val::List(_) | Val::Map(_), _) => literal(value, meter)?,
        ('s', ..) | ('d', _, Some(_)) => to_string(value, meter)?,
        ('f' | 'e', Val::Double(number), _) if !number.is_finite() => to_string(value, meter)?
            .replace("Inf", "∞")
            .replace('+', ""),
        ('f', Val::Double(number), _) => group_thousands(&format!("{number:.precision$}")),
        ('e', Val::Double(number), _) => format!("{number:.precision$e}"),
        ('b', Val::Bool(value), _) => u8::from(*value).to_string(),
        ('b', _, Some(size)) => format!("{sign}{size:b}"),
        ('o', _, Some(size)) => format!("{sign}{size:o}"),
        ('x', _, Some(size)) => format!("{sign}{size:x}"),
        ('x', Val::String(text), _) => hex(text.as_bytes(), meter)?,
        ('x', Val::Bytes(bytes), _) => hex(bytes, meter)?,
        ('X', ..) => clause_text('x', precision, value, meter)?.to_ascii_uppercase(),
        _ => {
            return fail(format!(
                "error during formatting: %{verb} cannot be used on {}",
                value.type_name()
            ));
        }
    })
}

/// Kubernetes formats for an English locale: `1,234.5`.
fn group_thousands(number: &str) -> String {
    let (start, end) = (
        usize::from(number.starts_with('-')),
        number.find('.').unwrap_or(number.len()),
    );
    let mut grouped = String::new();
    for (at, c) in number.char_indices() {
        grouped.extend(
            (start < at && at < end && (end - at).is_multiple_of(3))
                .then_some(',')
                .into_iter()
                .chain([c]),
        );
    }
    grouped
}

fn hex(bytes: &[u8], meter: &mut Meter) -> Result<String> {
    meter.bytes(bytes.len() * 2)?;
    Ok(bytes.iter().fold(String::new(), |mut out, byte| {
        let _ = write!(out, "{byte:02x}");
        out
    }))
}

/// A value as it appears inside a list or map.
fn literal(value: &Val, meter: &mut Meter) -> Result<String> {
    let mut parts = Vec::new();
    let text = match value {
        Val::List(list) => {
            for index in 0..list.len() {
                parts.push(literal(&list.get(index, meter)?, meter)?);
            }
            format!("[{}]", parts.join(", "))
        }
        Val::Map(map) => {
            for key in map.keys() {
                parts.push(format!(
                    "{}:{}",
                    literal(&key, meter)?,
                    literal(&map.at(&key, meter)?, meter)?
                ));
            }
            parts.sort();
            format!("{{{}}}", parts.join(", "))
        }
        Val::Double(number) => format!("{number:.6}"),
        Val::String(text) => quote(text),
        Val::Bytes(_) => format!("b{}", quote(&to_string(value, meter)?)),
        Val::Timestamp(_) => format!("timestamp(\"{}\")", to_string(value, meter)?),
        Val::Duration(_) => format!("duration(\"{}\")", to_string(value, meter)?),
        _ => to_string(value, meter)?,
    };
    meter.bytes(10 + text.len()).map(|()| text)
}

pub(super) fn quote(text: &str) -> String {
    let mut quoted = String::from('"');
    for c in text.chars() {
        match "\x07\x08\x0c\n\r\t\x0b\\\"".find(c) {
            Some(index) => quoted.extend(["\\", &"abfnrtv\\\""[index..=index]]),
            None => quoted.push(c),
        }
    }
    quoted + "\""
}
