//! From a route's response to a reply.

use std::panic::AssertUnwindSafe;

use futures::{FutureExt, StreamExt};
use http::{HeaderValue, Method, header, request::Parts};
use hyper::upgrade::OnUpgrade;
use tracing::Instrument;

use super::{
    ending::{Ending, until},
    handshake::Handshake,
    session, tunnel,
};
use crate::{
    api::route::{Response, response::Payload},
    base::error::{Error, Result},
    http::render::reply::{Content, Reply},
};

pub(crate) fn reply(response: Response, head: &Parts, ending: Ending) -> Result<Reply> {
    let Response {
        status,
        mut headers,
        payload,
    } = response;
    // How the body is framed is for the connection to say.
    headers.remove(header::TRANSFER_ENCODING);
    // A browser must not take a user's file for a page of the cluster's.
    headers.insert(
        header::X_CONTENT_TYPE_OPTIONS,
        HeaderValue::from_static("nosniff"),
    );
    let content = match payload? {
        Payload::Whole(_) | Payload::Stream(_) if status.is_informational() => {
            return Err(Error::internal(format!(
                "a route answered with the status {status}"
            )));
        }
        Payload::Whole(bytes) => {
            if head.method != Method::HEAD {
                headers.remove(header::CONTENT_LENGTH);
            }
            Content::Whole(bytes)
        }
        Payload::Stream(pieces) => {
            let pieces = AssertUnwindSafe(pieces).catch_unwind();
            let pieces = pieces.map(|piece| {
                piece.unwrap_or_else(|_| Err(Error::internal("a route's stream panicked")))
            });
            Content::Stream(until(pieces, ending))
        }
        Payload::WebSocket { protocols, session } => {
            let handshake = Handshake::read(head)?;
            let protocol = agree(&handshake.offered, &protocols)?;
            handshake.accept(protocol.as_deref(), &mut headers)?;
            let session = session::run(handshake.upgrade, protocol, session, ending);
            return Ok(Reply::switching(headers, session.in_current_span().boxed()));
        }
        Payload::Tunnel(target) => {
            let caller = head.extensions.get::<OnUpgrade>().cloned();
            let caller = caller.ok_or_else(|| Error::bad_request("Upgrade request required"))?;
            return Ok(Reply::switching(
                headers,
                tunnel::run(caller, target, ending).boxed(),
            ));
        }
    };
    Ok(Reply {
        held_bytes: 0,
        status,
        headers,
        content,
        upgraded: None,
    })
}

/// A browser drops a socket on which it offered subprotocols and none was chosen.
fn agree(offered: &[String], spoken: &[String]) -> Result<Option<String>> {
    if offered.is_empty() {
        return Ok(None);
    }
    match offered
        .iter()
        .find(|protocol| spoken.is_empty() || spoken.contains(protocol))
    {
        Some(protocol) => Ok(Some(protocol.clone())),
        None => Err(Error::bad_request(format!(
            "the subprotocol must be one of: {}",
            spoken.join(", ")
        ))),
    }
}
