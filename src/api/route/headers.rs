//! Reading the headers that ask for an upgrade.

use http::{HeaderMap, HeaderName, header};

/// The protocol that a request asks to switch to.
pub(crate) fn wanted_upgrade(headers: &HeaderMap) -> Option<&str> {
    let protocol = headers.get(header::UPGRADE)?.to_str().ok()?;
    items(headers, header::CONNECTION)
        .any(|option| option.eq_ignore_ascii_case("upgrade"))
        .then_some(protocol)
}

pub(crate) fn is_websocket(headers: &HeaderMap) -> bool {
    wanted_upgrade(headers).is_some_and(|protocol| protocol.eq_ignore_ascii_case("websocket"))
}

/// The items of a header that is a list with commas, and may be repeated.
pub(crate) fn items(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    let lines = headers
        .get_all(name)
        .into_iter()
        .filter_map(|line| str::from_utf8(line.as_bytes()).ok());
    lines
        .flat_map(|line| line.split(','))
        .map(str::trim)
        .filter(|item| !item.is_empty())
}

/// The headers whose names `keep` accepts, each with all of its values.
pub(crate) fn only(headers: &HeaderMap, keep: impl Fn(&HeaderName) -> bool) -> HeaderMap {
    headers
        .iter()
        .filter(|(name, _)| keep(name))
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}
