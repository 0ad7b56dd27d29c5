//! Positions in strings count characters.

use super::{Function, interpolate, operators::position, overloads, read};
use crate::semantics::cel::{
    Error, Result,
    cost::Meter,
    fail,
    value::{List, Val},
};

pub(super) fn function(name: &str) -> Option<Function> {
    use Val::{Bool, Int, String as Str};
    Some(match name {
        "contains" => {
            overloads!(meter, [Str(text), Str(part)] => Bool(read(text, meter)?.contains(&**part)))
        }
        "startsWith" => {
            overloads!(meter, [Str(text), Str(part)] => Bool(text.starts_with(read(part, meter)?)))
        }
        "endsWith" => {
            overloads!(meter, [Str(text), Str(part)] => Bool(text.ends_with(read(part, meter)?)))
        }
        "lowerAscii" => {
            overloads!(meter, [Str(text)] => Val::string(read(text, meter)?.to_ascii_lowercase()))
        }
        "upperAscii" => {
            overloads!(meter, [Str(text)] => Val::string(read(text, meter)?.to_ascii_uppercase()))
        }
        "trim" => overloads!(meter, [Str(text)] => Val::string(read(text, meter)?.trim())),
        "charAt" => overloads!(meter, [Str(text), Int(at)] => {
            Val::string(text[offset(text, *at, meter)?..].chars().take(1).collect::<String>())
        }),
        "substring" => overloads!(meter,
            [Str(text), Int(start)] => Val::string(read(&text[offset(text, *start, meter)?..], meter)?),
            [Str(_), Int(start), Int(end)] if start > end => {
                fail(format!("invalid substring range. start: {start}, end: {end}"))?
            },
            [Str(text), Int(start), Int(end)] => Val::string(&text[offset(text, *start, meter)?..offset(text, *end, meter)?]),
        ),
        "indexOf" => overloads!(meter,
            [Str(text), Str(part)] => index_of(text, part, 0, meter)?,
            [Str(text), Str(part), Int(from)] => index_of(text, part, *from, meter)?,
            [Val::List(list), item] => found(position(list, 0..list.len(), item, meter)?),
        ),
        "lastIndexOf" => overloads!(meter,
            [Str(text), Str(part)] => found(read(text, meter)?.rfind(read(part, meter)?).map(|at| characters(text, at))),
            [Str(text), Str(part), Int(from)] => last_index_of(text, part, *from, meter)?,
            [Val::List(list), item] => found(position(list, (0..list.len()).rev(), item, meter)?),
        ),
        "replace" => overloads!(meter,
            [Str(text), Str(old), Str(new)] => replace(text, old, new, -1, meter)?,
            [Str(text), Str(old), Str(new), Int(most)] => replace(text, old, new, *most, meter)?,
        ),
        "split" => overloads!(meter,
            [Str(text), Str(separator)] => split(text, separator, -1, meter)?,
            [Str(text), Str(separator), Int(most)] => split(text, separator, *most, meter)?,
        ),
        "join" => overloads!(meter,
            [Val::List(list)] => join(list, "", meter)?,
            [Val::List(list), Str(separator)] => join(list, separator, meter)?,
        ),
        "jsonpatch.escapeKey" => {
            overloads!(meter, [Str(key)] => Val::string(read(key, meter)?.replace('~', "~0").replace('/', "~1")))
        }
        "strings.quote" => {
            overloads!(meter, [Str(text)] => Val::string(interpolate::quote(read(text, meter)?)))
        }
        "format" => {
            overloads!(meter, [Str(text), Val::List(values)] => Val::string(interpolate::format(text, values, meter)?))
        }
        _ => return None,
    })
}

/// A count for which a negative number means no limit.
pub(super) fn limit(most: i64) -> usize {
    usize::try_from(most).unwrap_or(usize::MAX)
}

/// Where a character begins, or the text ends.
fn offset(text: &str, index: i64, meter: &mut Meter) -> Result<usize> {
    meter.bytes(text.len().min(limit(index)))?;
    let offset = text
        .char_indices()
        .map(|(at, _)| at)
        .chain([text.len()])
        .nth(limit(index));
    offset.map_or_else(|| fail(format!("index out of range: {index}")), Ok)
}

fn characters(text: &str, offset: usize) -> usize {
    text[..offset].chars().count()
}

fn found<'a>(index: Option<usize>) -> Val<'a> {
    Val::Int(index.map_or(-1, |index| index as i64))
}

/// Searches forward or backward from a character, with a `find` that takes and gives byte offsets.
fn search<'a>(
    text: &str,
    part: &str,
    from: i64,
    meter: &mut Meter,
    find: impl Fn(usize) -> Option<usize>,
) -> Result<Val<'a>> {
    meter.bytes(text.len() + part.len())?;
    match from {
        _ if part.is_empty() => Ok(Val::Int(from)),
        ..0 => fail(format!("index out of range: {from}")),
        _ => Ok(found(
            text.char_indices()
                .nth(limit(from))
                .and_then(|(at, _)| find(at))
                .map(|at| characters(text, at)),
        )),
    }
}

fn index_of<'a>(text: &str, part: &str, from: i64, meter: &mut Meter) -> Result<Val<'a>> {
    search(text, part, from, meter, |start| {
        Some(start + text[start..].find(part)?)
    })
}

fn last_index_of<'a>(text: &str, part: &str, from: i64, meter: &mut Meter) -> Result<Val<'a>> {
    search(text, part, from, meter, |start| {
        text[..text.floor_char_boundary(start + part.len())].rfind(part)
    })
}

fn replace<'a>(text: &str, old: &str, new: &str, most: i64, meter: &mut Meter) -> Result<Val<'a>> {
    let count = read(text, meter)?
        .matches(read(old, meter)?)
        .take(limit(most))
        .count();
    meter.bytes(count.saturating_mul(new.len().max(1)))?;
    Ok(Val::string(text.replacen(old, new, count)))
}

fn split<'a>(text: &str, separator: &str, most: i64, meter: &mut Meter) -> Result<Val<'a>> {
    meter.bytes(text.len() + separator.len())?;
    let piece = |piece: &str| meter.steps(1).map(|()| Val::string(piece));
    let pieces: Result<_> = if separator.is_empty() {
        let most = limit(most);
        let characters = text.char_indices().take(most).enumerate();
        let end = |index: usize, at: usize, c: char| {
            if index + 1 == most {
                text.len()
            } else {
                at + c.len_utf8()
            }
        };
        characters
            .map(|(index, (at, c))| &text[at..end(index, at, c)])
            .map(piece)
            .collect()
    } else {
        text.splitn(limit(most), separator).map(piece).collect()
    };
    pieces.map(Val::list)
}

fn join<'a>(list: &List, separator: &str, meter: &mut Meter) -> Result<Val<'a>> {
    let mut joined = String::new();
    for index in 0..list.len() {
        let Val::String(item) = list.get(index, meter)? else {
            return Err(Error::NoSuchOverload);
        };
        meter.bytes(2 + separator.len() + item.len())?;
        joined.extend([if index == 0 { "" } else { separator }, &item]);
    }
    Ok(Val::string(joined))
}
