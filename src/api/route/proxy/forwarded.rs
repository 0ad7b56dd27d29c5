//! Which headers cross a proxy.

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::{
    api::{
        auth::User,
        route::{
            headers::{is_websocket, items, only, wanted_upgrade},
            request::Sent,
            response::parse_header,
        },
    },
    base::error::{Error, Result},
};

pub(super) const IMPERSONATE_USER: &str = "impersonate-user";

/// Any header can be a credential: a front proxy's are configurable, and an `Authenticator` may read what it likes.
/// So this lists what is forwarded, rather than what is not.
const HARMLESS: &[&str] = &[
    "accept",
    "accept-charset",
    "accept-encoding",
    "accept-language",
    "audit-id",
    "cache-control",
    "content-encoding",
    "content-language",
    "content-length",
    "content-range",
    "content-type",
    "if-match",
    "if-modified-since",
    "if-none-match",
    "if-range",
    "if-unmodified-since",
    "kubectl-command",
    "kubectl-session",
    "last-event-id",
    "origin",
    "range",
    "traceparent",
    "tracestate",
    "user-agent",
    "x-stream-protocol-version",
];

/// They describe one connection: <https://www.rfc-editor.org/rfc/rfc9110#section-7.6.1>
const HOP_BY_HOP: &[&str] = &[
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// After one of these the caller could ask the target for any path, with any header.
const CARRIERS_OF_HTTP: [&str; 4] = ["h2", "h2c", "http", "tls"];

pub(super) fn request_headers(sent: &Sent, passed: &[HeaderName]) -> HeaderMap {
    let upgrade = wanted_upgrade(&sent.headers)
        .filter(|protocols| sent.can_upgrade && !carries_http(protocols));
    let opens_websocket = upgrade.is_some() && is_websocket(&sent.headers);
    let mut headers = only(&sent.headers, |name| {
        HARMLESS.contains(&name.as_str())
            || opens_websocket && name.as_str().starts_with("sec-websocket-")
            || passed.contains(name) && !HOP_BY_HOP.contains(&name.as_str())
    });
    if upgrade.is_some() {
        keep_upgrade(&sent.headers, &mut headers);
    }
    headers
}

fn carries_http(protocols: &str) -> bool {
    let mut names = protocols
        .split(',')
        .filter_map(|protocol| protocol.trim().split('/').next());
    names.any(|name| {
        CARRIERS_OF_HTTP
            .iter()
            .any(|carrier| name.eq_ignore_ascii_case(carrier))
    })
}

/// Which pages may read a response is for the cluster to say, and Kubernetes' own proxies drop those headers too.
pub(super) fn response_headers(given: &HeaderMap, status: StatusCode) -> HeaderMap {
    let mut headers = only(given, |name| {
        let name = name.as_str();
        !HOP_BY_HOP.contains(&name)
            && !name.starts_with("access-control-allow-")
            && !items(given, header::CONNECTION).any(|option| option.eq_ignore_ascii_case(name))
    });
    if status == StatusCode::SWITCHING_PROTOCOLS {
        keep_upgrade(given, &mut headers);
    }
    headers
}

fn keep_upgrade(from: &HeaderMap, to: &mut HeaderMap) {
    if let Some(protocol) = from.get(header::UPGRADE) {
        to.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
        to.insert(header::UPGRADE, protocol.clone());
    }
}

/// Leaving out any part could free the user of a restriction, so a user who cannot be spelled is refused.
pub(super) fn impersonate(user: &User, headers: &mut HeaderMap) -> Result<()> {
    const ESCAPED_IN_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    // With no name the target would use the proxy's own rights.
    if user.name.is_empty() {
        return Err(Error::internal(
            "a user with no name cannot be impersonated",
        ));
    }
    let mut add = |name: &str, text: &str| {
        // HTTP drops the spaces around a value, which would make it somebody else's.
        if text.trim_ascii() != text {
            return Err(Error::internal(format!(
                "the value of {name} starts or ends with a space"
            )));
        }
        let (name, value) = parse_header(name, text.as_bytes())?;
        headers
            .try_append(name, value)
            .map(drop)
            .map_err(Error::internal)
    };
    add(IMPERSONATE_USER, &user.name)?;
    if !user.uid.is_empty() {
        add("impersonate-uid", &user.uid)?;
    }
    for group in &user.groups {
        add("impersonate-group", group)?;
    }
    for (key, values) in &user.extra {
        let name = format!(
            "impersonate-extra-{}",
            utf8_percent_encode(key, ESCAPED_IN_NAME)
        );
        values.iter().try_for_each(|value| add(&name, value))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_is_impersonated_whole_or_not_at_all() {
        let mut user = User::new("alice").with_group("a").with_group("b");
        user.extra
            .insert("example.com/scope".into(), vec!["read".into()]);
        let mut headers = HeaderMap::new();
        impersonate(&user, &mut headers).unwrap();
        assert_eq!(
            headers
                .get_all("impersonate-group")
                .iter()
                .collect::<Vec<_>>(),
            ["a", "b"]
        );
        assert_eq!(headers["impersonate-extra-example.com%2fscope"], "read");

        for user in [
            User::new(""),
            User::new(" admin"),
            User::new("a\nb"),
            User::new("a").with_group("admins "),
        ] {
            assert_eq!(
                impersonate(&user, &mut HeaderMap::new())
                    .unwrap_err()
                    .code(),
                500
            );
        }
    }
}
