//! YAML as Kubernetes has it: version 1.1's scalars and merge keys, turned into JSON's data model.

mod read;
mod scalar;
mod write;

use std::borrow::Cow;

use serde_json::Value;
pub(crate) use write::{from_json, to_string};

use self::read::Input;
use super::{Parsed, json};

/// Reads a request body. As in kube-apiserver, documents after the first are ignored.
///
/// Its aliases may add at most `max_bytes`.
pub(crate) fn parse(bytes: &[u8], max_bytes: usize) -> Result<Parsed, String> {
    let text = decode(bytes)?;
    // An apply patch is usually JSON, which is far quicker to read. But YAML words its duplicates differently.
    if text.trim_ascii_start().starts_with('{')
        && let Ok(parsed) = json::parse(text.as_bytes())
        && parsed.duplicates.is_empty()
    {
        return Ok(parsed);
    }
    let first = read::documents(&text, Input::Request { max_bytes })
        .map_err(|why| format!("yaml: {why}"))?
        .pop();
    Ok(first.map_or(
        Parsed {
            value: Value::Null,
            duplicates: Vec::new(),
        },
        |(_, parsed)| parsed,
    ))
}

/// Reads the documents of a file, each with the line on which it starts.
pub(super) fn stream(text: &str) -> Result<Vec<(usize, Value)>, String> {
    let documents = read::documents(text, Input::File)?;
    Ok(documents
        .into_iter()
        .map(|(line, parsed)| (line, parsed.value))
        .collect())
}

/// UTF-8, or UTF-16 if a byte order mark says so, without the mark.
pub(super) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, String> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, odd) = rest.as_chunks();
        let text: Option<String> = char::decode_utf16(pairs.iter().copied().map(unit))
            .map(Result::ok)
            .collect();
        text.filter(|_| odd.is_empty())
            .map(Cow::Owned)
            .ok_or_else(|| "invalid UTF-16".to_owned())
    };
    match bytes {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xEF, 0xBB, 0xBF, rest @ ..] | rest => {
            str::from_utf8(rest).map(Cow::Borrowed).map_err(|error| {
                format!(
                    "line {}: invalid UTF-8",
                    1 + memchr::memchr_iter(b'\n', &rest[..error.valid_up_to()]).count()
                )
            })
        }
    }
}
