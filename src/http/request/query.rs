use compact_str::CompactString;

use crate::base::error::{Error, Result};

/// A query string, read as Go reads one: the first value of a name counts.
pub(crate) struct Query(Vec<(CompactString, CompactString)>);

impl Query {
    pub(crate) fn new(uri: &http::Uri) -> Self {
        let pairs = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
        Self(
            pairs
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
        )
    }

    pub(crate) fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0
            .iter()
            .filter(move |(key, _)| key == name)
            .map(|(_, value)| &**value)
    }

    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.all(name).next()
    }

    /// An empty value is as good as none.
    pub(crate) fn text(&self, name: &str) -> Option<&str> {
        self.get(name).filter(|value| !value.is_empty())
    }

    /// Anything but `0` and `false` is true.
    pub(crate) fn flag(&self, name: &str) -> Option<bool> {
        self.get(name)
            .map(|value| value != "0" && !value.eq_ignore_ascii_case("false"))
    }

    pub(crate) fn number(&self, name: &str) -> Result<Option<i64>> {
        let parse = |value: &str| {
            value.parse().map_err(|_| {
                Error::bad_request(format!("{name} must be an integer, not {value:?}"))
            })
        };
        self.get(name).map(parse).transpose()
    }
}
