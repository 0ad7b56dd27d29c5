//! Stepping through JSON text without parsing what is passed over. A value is given as the text from its start on.

use compact_str::CompactString;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Deserializer;

/// The value that `json` starts with, and the text after it.
pub(crate) fn next<T: DeserializeOwned>(json: &str) -> Option<(T, &str)> {
    let mut values = Deserializer::from_str(json).into_iter();
    Some((values.next()?.ok()?, &json[values.byte_offset()..]))
}

/// The fields of the object that `json` starts with, if it is one. `metadata` is the part of the text that holds that.
pub(crate) fn members<'a>(
    json: &'a str,
    metadata: &'a str,
) -> impl Iterator<Item = (CompactString, &'a str)> {
    let mut last_value = None;
    std::iter::from_fn(move || {
        let rest = match last_value {
            None => after('{', json)?,
            // The metadata is often half of an object, and its length is known.
            Some(value) if std::ptr::eq(str::as_ptr(value), metadata.as_ptr()) => {
                after(',', &value[metadata.len()..])?
            }
            Some(value) => after(',', next::<IgnoredAny>(value)?.1)?,
        };
        let (key, rest) = next(rest)?;
        Some((key, *last_value.insert(after(':', rest)?)))
    })
}

/// The elements of the list that `json` starts with, if it is one.
pub(crate) fn elements(json: &str) -> impl Iterator<Item = &str> {
    let first = after('[', json).filter(|first| !first.starts_with(']'));
    std::iter::successors(first, |last| after(',', next::<IgnoredAny>(last)?.1))
}

fn after(mark: char, json: &str) -> Option<&str> {
    Some(
        json.trim_ascii_start()
            .strip_prefix(mark)?
            .trim_ascii_start(),
    )
}
