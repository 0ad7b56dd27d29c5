//! The opening of a WebSocket ([RFC 6455]), and the bearer token that a browser hides in it.
//!
//! [RFC 6455]: https://www.rfc-editor.org/rfc/rfc6455#section-4.2

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use http::{HeaderMap, HeaderValue, Method, header, request::Parts};
use hyper::upgrade::OnUpgrade;

use crate::{
    api::route::headers::{is_websocket, items},
    base::error::{Error, Result},
};

const TOKEN_PREFIX: &str = "base64url.bearer.authorization.k8s.io.";
/// Fixed by the RFC.
const KEY_SUFFIX: &[u8] = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11";

/// A well-formed request for a WebSocket.
pub(super) struct Handshake {
    /// The subprotocols that the client speaks, its favourite first.
    pub offered: Vec<String>,
    /// Gives the connection once the 101 has been sent.
    pub upgrade: OnUpgrade,
    accept_key: String,
}

impl Handshake {
    pub(super) fn read(head: &Parts) -> Result<Self> {
        let upgrade = head
            .extensions
            .get::<OnUpgrade>()
            .filter(|_| is_websocket(&head.headers));
        let Some(upgrade) = upgrade.filter(|_| head.method == Method::GET) else {
            return Err(Error::bad_request(
                "Upgrade request required: open a WebSocket, with a GET over HTTP/1.1",
            ));
        };
        if head
            .headers
            .get(header::SEC_WEBSOCKET_VERSION)
            .is_none_or(|version| version != "13")
        {
            return Err(Error::bad_request("Sec-WebSocket-Version must be 13"));
        }
        let Some(key) = head
            .headers
            .get(header::SEC_WEBSOCKET_KEY)
            .filter(|key| !key.is_empty())
        else {
            return Err(Error::bad_request("Sec-WebSocket-Key is missing"));
        };
        Ok(Self {
            offered: items(&head.headers, header::SEC_WEBSOCKET_PROTOCOL)
                .map(String::from)
                .collect(),
            upgrade: upgrade.clone(),
            accept_key: BASE64_STANDARD.encode(digest(
                &SHA1_FOR_LEGACY_USE_ONLY,
                &[key.as_bytes(), KEY_SUFFIX].concat(),
            )),
        })
    }

    /// Adds the headers of the 101.
    pub(super) fn accept(&self, protocol: Option<&str>, headers: &mut HeaderMap) -> Result<()> {
        headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
        headers.insert(
            header::SEC_WEBSOCKET_ACCEPT,
            self.accept_key.parse().map_err(Error::internal)?,
        );
        if let Some(protocol) = protocol {
            headers.insert(
                header::SEC_WEBSOCKET_PROTOCOL,
                protocol.parse().map_err(Error::internal)?,
            );
        }
        Ok(())
    }
}

/// A page cannot set headers on a WebSocket, so it offers its token as a subprotocol. This moves the token to
/// `Authorization`, where every authenticator finds it and nothing echoes or forwards it.
///
/// The rules: <https://github.com/kubernetes/apiserver/blob/master/pkg/authentication/request/websocket/protocol.go>
pub(crate) fn move_token_to_authorization(headers: &mut HeaderMap) -> Result<()> {
    if !headers.contains_key(header::SEC_WEBSOCKET_PROTOCOL) || !is_websocket(headers) {
        return Ok(());
    }
    let refuse = |why: &'static str| Error::unauthorized().with_source(why);
    let offered = || items(headers, header::SEC_WEBSOCKET_PROTOCOL);
    let tokens: Vec<_> = offered()
        .filter_map(|protocol| protocol.strip_prefix(TOKEN_PREFIX))
        .collect();
    let others: Vec<_> = offered()
        .filter(|protocol| !protocol.starts_with(TOKEN_PREFIX))
        .collect();
    let encoded = match tokens[..] {
        [] => return Ok(()),
        [_] if others.is_empty() => {
            return Err(refuse(
                "a token needs a second subprotocol, for the server to choose",
            ));
        }
        [encoded] => encoded,
        _ => return Err(refuse("the subprotocols hold more than one token")),
    };
    let bearer = bearer(encoded)
        .ok_or_else(|| refuse("the token in the subprotocol is not text in base64url"))?;
    let others = others.join(", ").parse().map_err(Error::internal)?;
    headers.insert(header::SEC_WEBSOCKET_PROTOCOL, others);
    headers.entry(header::AUTHORIZATION).or_insert(bearer);
    Ok(())
}

fn bearer(encoded: &str) -> Option<HeaderValue> {
    let token = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(encoded).ok()?).ok()?;
    let mut value = HeaderValue::try_from(format!("Bearer {token}")).ok()?;
    value.set_sensitive(true);
    Some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offering(lines: &[&str]) -> HeaderMap {
        let mut headers = HeaderMap::new();
        headers.insert(header::CONNECTION, "keep-alive, Upgrade".parse().unwrap());
        headers.insert(header::UPGRADE, "WebSocket".parse().unwrap());
        for line in lines {
            headers.append(header::SEC_WEBSOCKET_PROTOCOL, line.parse().unwrap());
        }
        headers
    }

    #[test]
    fn a_token_becomes_the_authorization_unless_there_is_one() {
        let token = format!("{TOKEN_PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode("a?b>"));
        let mut headers = offering(&["one", &format!("{token} ,two")]);
        let mut with_own = headers.clone();
        with_own.insert(header::AUTHORIZATION, "Bearer own".parse().unwrap());

        move_token_to_authorization(&mut headers).unwrap();
        assert_eq!(headers[header::AUTHORIZATION], "Bearer a?b>");
        assert_eq!(headers[header::SEC_WEBSOCKET_PROTOCOL], "one, two");
        move_token_to_authorization(&mut with_own).unwrap();
        assert_eq!(with_own[header::AUTHORIZATION], "Bearer own");
        assert_eq!(with_own[header::SEC_WEBSOCKET_PROTOCOL], "one, two");
    }

    #[test]
    fn no_token_stays_among_the_subprotocols() {
        let pieces = [TOKEN_PREFIX, "YQ", "Cg", "_w", "=", ",", ",", " ", "chat"];
        let mut random = fastrand::Rng::with_seed(17);
        let mut moved = 0;
        for _ in 0..10_000 {
            let line: String = (0..random.usize(..7))
                .map(|_| pieces[random.usize(..pieces.len())])
                .collect();
            let mut headers = offering(&[&line]);
            if let Err(error) = move_token_to_authorization(&mut headers) {
                assert_eq!(error.code(), 401, "{line}");
                continue;
            }
            assert!(
                items(&headers, header::SEC_WEBSOCKET_PROTOCOL)
                    .all(|it| !it.starts_with(TOKEN_PREFIX)),
                "{line}"
            );
            moved += usize::from(headers.contains_key(header::AUTHORIZATION));
        }
        assert!(moved > 50, "{moved}");
    }
}
