//! The field selectors `since`, `until` and `prefix`.

use jiff::Timestamp;
use kube_delegate::{Error, Result, parse_duration};

use crate::api::Entry;

pub(crate) fn since(value: String) -> Result<impl Fn(&Entry) -> bool> {
    let start = time("since", &value)?;
    Ok(move |entry: &Entry| entry.content.observed_at() >= start)
}

pub(crate) fn until(value: String) -> Result<impl Fn(&Entry) -> bool> {
    let end = time("until", &value)?;
    Ok(move |entry: &Entry| entry.content.observed_at() <= end)
}

/// The start of the entry's name, or of its resource as `kind/name`.
pub(crate) fn prefix(value: String) -> Result<impl Fn(&Entry) -> bool> {
    if value.is_empty() {
        return Err(Error::bad_request(
            "prefix must be the start of an entry's name, or of its resource's kind/name",
        ));
    }
    Ok(move |entry: &Entry| {
        let resource = entry.content.resource.as_ref().map(ToString::to_string);
        entry
            .metadata
            .name
            .iter()
            .chain(&resource)
            .any(|text| text.starts_with(&value))
    })
}

/// A duration counts back from the start of the request, so a watch's window does not move.
fn time(field: &str, value: &str) -> Result<Timestamp> {
    let ago = || {
        Timestamp::now()
            .checked_sub(parse_duration(value).ok()?)
            .ok()
    };
    value.parse().ok().or_else(ago).ok_or_else(|| {
        Error::bad_request(format!(
            "{field} must be an RFC 3339 time or a duration such as 90m, and is {value:?}"
        ))
    })
}
