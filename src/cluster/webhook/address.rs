//! From a `clientConfig`, or a redirect, to the URL that is called.

use http::Uri;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use serde::Deserialize;

use crate::base::error::BoxError;

/// What Go escapes in a path.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'$')
    .remove(b'&')
    .remove(b'+')
    .remove(b',')
    .remove(b'-')
    .remove(b'.')
    .remove(b':')
    .remove(b';')
    .remove(b'=')
    .remove(b'@')
    .remove(b'_')
    .remove(b'~');

/// Where a webhook is. Admission and conversion spell it alike.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ClientConfig {
    url: String,
    pub(super) service: Option<ServiceReference>,
    /// PEM, in base64.
    pub(super) ca_bundle: String,
}

#[derive(Clone, Deserialize)]
pub(super) struct ServiceReference {
    pub namespace: String,
    pub name: String,
    path: Option<String>,
    port: Option<u16>,
}

impl ServiceReference {
    /// The name that its certificate must have.
    pub(super) fn host(&self) -> String {
        format!("{}.{}.svc", self.name, self.namespace)
    }
}

impl ClientConfig {
    pub(super) fn uri(&self, timeout_seconds: u64) -> Result<Uri, BoxError> {
        let location = match &self.service {
            Some(service) => {
                let path = clean(service.path.as_deref().unwrap_or_default().as_bytes());
                format!("{}:{}{path}", service.host(), service.port.unwrap_or(443))
            }
            None => {
                let url = self.url.split(['?', '#']).next().unwrap_or_default();
                let https = url
                    .split_once("://")
                    .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("https"));
                let (_, rest) = https
                    .ok_or("clientConfig needs a service, or a url that starts with https://")?;
                let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
                let path: Vec<u8> = percent_decode_str(path).collect();
                format!("{}{}", host.trim_end_matches(':'), clean(&path))
            }
        };
        Ok(format!("https://{location}?timeout={timeout_seconds}s").parse()?)
    }
}

/// Go's `path.Join`, and then its escapes: no `.`, `..`, repeated slash or final slash is left.
fn clean(path: &[u8]) -> String {
    let mut kept = Vec::new();
    for segment in path.split(|&byte| byte == b'/') {
        match segment {
            b"" | b"." => {}
            b".." => drop(kept.pop()),
            name => kept.push(percent_encode(name, ESCAPED).to_string()),
        }
    }
    format!("/{}", kept.join("/"))
}

/// Where a `Location` header in the answer to `from` points.
pub(super) fn redirected(from: &Uri, location: &str) -> Result<Uri, BoxError> {
    let location = location
        .split('#')
        .next()
        .unwrap_or_default()
        .replace(' ', "%20");
    let (path, query) = location.split_at(location.find('?').unwrap_or(location.len()));
    let scheme = from.scheme_str().unwrap_or_default();
    let origin = format!(
        "{scheme}://{}",
        from.authority().map_or("", |authority| authority.as_str())
    );
    let has_scheme = path
        .split('/')
        .next()
        .is_some_and(|first| first.ends_with(':'));
    let url = if has_scheme {
        path.to_owned()
    } else if path.starts_with("//") {
        format!("{scheme}:{path}")
    } else if path.is_empty() {
        format!("{origin}{}", from.path())
    } else if path.starts_with('/') {
        format!("{origin}{path}")
    } else {
        let folder = from
            .path()
            .rsplit_once('/')
            .map_or("", |(folder, _)| folder);
        let joined: Vec<u8> = percent_decode_str(&format!("{folder}/{path}")).collect();
        let final_slash = if path.ends_with('/') { "/" } else { "" };
        format!(
            "{origin}{}{final_slash}",
            clean(&joined).trim_end_matches('/')
        )
    };
    Ok(format!("{url}{query}").parse()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn called(url: &str) -> Result<Uri, BoxError> {
        ClientConfig {
            url: url.into(),
            ..ClientConfig::default()
        }
        .uri(5)
    }

    #[test]
    fn a_url_is_cleaned() {
        for (given, expected) in [
            ("https://a", "https://a/"),
            ("HTTPS://a:/b/?#", "https://a/b"),
            (
                "https://[::1]:8443//b/./c/../d e%2Ff",
                "https://[::1]:8443/b/d%20e/f",
            ),
            ("https://a/../é%3F", "https://a/%C3%A9%3F"),
        ] {
            assert_eq!(
                called(given).unwrap().to_string(),
                format!("{expected}?timeout=5s")
            );
        }
        assert!(called("http://a").is_err());
        assert!(called("").is_err());
    }

    #[test]
    fn no_path_changes_the_host_or_the_query() {
        let pieces = [
            "/", "..", ".", "%2F", "%", "%3F", "%23", "@", ":", "\\", " ", "é", "a", "?", "#", "\n",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let path: String = (0..random.usize(..8))
                .map(|_| pieces[random.usize(..pieces.len())])
                .collect();
            let uri = called(&format!("https://a/{path}")).unwrap();
            assert_eq!(
                (uri.host(), uri.query()),
                (Some("a"), Some("timeout=5s")),
                "{path:?}"
            );
        }
    }

    #[test]
    fn a_redirect_may_be_relative() {
        for (from, location, expected) in [
            ("/b/c", "https://z/y?x#w", "https://z/y?x"),
            ("/b/c", "//z/y", "https://z/y"),
            ("/b/c", "/y/?next=https://z", "https://a/y/?next=https://z"),
            ("/b/c", "?x", "https://a/b/c?x"),
            ("/b/c", "c/", "https://a/b/c/"),
            ("/b/c/", "../y", "https://a/b/y"),
        ] {
            let from = format!("https://a{from}?timeout=5s").parse().unwrap();
            assert_eq!(redirected(&from, location).unwrap().to_string(), expected);
        }
    }
}
