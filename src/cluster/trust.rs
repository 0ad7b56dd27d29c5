//! Whose certificates are believed, and which headers a front proxy speaks in.

use std::collections::BTreeMap;

use http::{HeaderMap, HeaderName, HeaderValue};

use super::AuthenticationOptions;
use crate::{
    api::auth::User,
    base::{error::BoxError, tls::Roots},
};

/// One state of the trust configuration. A change makes a new one.
#[derive(Default)]
pub(super) struct Trust {
    pub clients: Option<Roots>,
    pub front_proxy: Option<FrontProxy>,
}

impl Trust {
    pub(super) fn roots(&self) -> impl Iterator<Item = &Roots> {
        self.clients
            .iter()
            .chain(self.front_proxy.iter().map(|proxy| &proxy.roots))
    }
}

pub(super) struct FrontProxy {
    pub roots: Roots,
    allowed_names: Vec<String>,
    username: Vec<HeaderName>,
    uid: Vec<HeaderName>,
    group: Vec<HeaderName>,
    extra_prefix: Vec<HeaderName>,
}

impl FrontProxy {
    pub(super) fn from_flags(roots: Roots, options: &AuthenticationOptions) -> Self {
        let headers = |names: &[Option<HeaderName>]| names.iter().flatten().cloned().collect();
        Self {
            roots,
            allowed_names: options.allowed_front_proxies().to_vec(),
            username: headers(&options.requestheader_username_headers),
            uid: headers(&options.requestheader_uid_headers),
            group: headers(&options.requestheader_group_headers),
            extra_prefix: headers(&options.requestheader_extra_headers_prefix),
        }
    }

    pub(super) fn from_config_map(
        roots: Roots,
        data: &BTreeMap<String, String>,
    ) -> Result<Self, BoxError> {
        let list = |key: &str| match data.get(key).filter(|json| !json.is_empty()) {
            Some(json) => serde_json::from_str::<Option<Vec<String>>>(json)
                .map(Option::unwrap_or_default)
                .map_err(|error| format!("{key}: {error}")),
            None => Ok(Vec::new()),
        };
        let headers = |key: &str| -> Result<Vec<HeaderName>, String> {
            list(key)?
                .iter()
                .map(|name| {
                    name.trim()
                        .parse()
                        .map_err(|error| format!("{key}: {error}"))
                })
                .collect()
        };
        Ok(Self {
            roots,
            allowed_names: list("requestheader-allowed-names")?,
            username: headers("requestheader-username-headers")?,
            uid: headers("requestheader-uid-headers")?,
            group: headers("requestheader-group-headers")?,
            extra_prefix: headers("requestheader-extra-headers-prefix")?,
        })
    }

    pub(super) fn allows(&self, common_name: &str) -> bool {
        self.allowed_names.is_empty() || self.allowed_names.iter().any(|name| name == common_name)
    }

    /// The user that the headers name. Only to be believed from a verified proxy.
    pub(super) fn user(&self, headers: &HeaderMap) -> Option<User> {
        let first = |names: &[HeaderName]| {
            names
                .iter()
                .filter_map(|name| headers.get(name))
                .find(|value| !value.is_empty())
                .map(text)
        };
        let mut user = User::new(first(&self.username)?);
        user.uid = first(&self.uid).unwrap_or_default();
        let groups = self.group.iter().flat_map(|name| headers.get_all(name));
        user.groups = groups.filter(|group| !group.is_empty()).map(text).collect();
        for prefix in &self.extra_prefix {
            read_extra(headers, prefix.as_str(), &mut user);
        }
        Some(user.authenticated())
    }
}

/// Adds the values of headers named `prefix` and a percent-encoded key.
pub(super) fn read_extra(headers: &HeaderMap, prefix: &str, user: &mut User) {
    for (name, value) in headers {
        if let Some(key) = name.as_str().strip_prefix(prefix) {
            let key = percent_encoding::percent_decode_str(key)
                .decode_utf8()
                .unwrap_or(key.into());
            user.extra
                .entry(key.into_owned())
                .or_default()
                .push(text(value));
        }
    }
}

/// Names travel as raw UTF-8.
pub(super) fn text(value: &HeaderValue) -> String {
    String::from_utf8_lossy(value.as_bytes()).into_owned()
}
