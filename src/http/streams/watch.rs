//! A watch over a WebSocket: the same lines as over HTTP, each in a text message of its own.
//!
//! It follows `HandleWS` in <https://github.com/kubernetes/apiserver/blob/master/pkg/endpoints/handlers/watch.go>.

use std::time::Duration;

use bytes::Bytes;
use futures::{FutureExt, StreamExt};
use http::{header, request::Parts};
use hyper::upgrade::OnUpgrade;
use tokio_websockets::{CloseCode, Message};

use super::{
    handshake::Handshake,
    socket::{Socket, close_code},
};
use crate::{
    base::error::{Error, Result},
    http::render::reply::{Chunks, Content, Reply},
};

/// What the client sends is ignored, so it need not be large.
const MAX_MESSAGE_BYTES: usize = 64 * 1024;
/// As long as the client of any other watch may leave events unread.
const PATIENCE: Duration = Duration::from_secs(20);

/// Turns the reply to a watch into a 101. A refusal stays as it is.
pub(crate) fn over_websocket(head: &Parts, mut reply: Reply) -> Result<Reply> {
    let Content::Stream(events) = reply.content else {
        return Ok(reply);
    };
    let handshake = Handshake::read(head)?;
    // kube-apiserver has these two rules from Go's WebSocket package. Any one subprotocol is echoed, and means nothing.
    if head
        .headers
        .get(header::ORIGIN)
        .is_none_or(|origin| origin.is_empty())
    {
        return Err(Error::forbidden(
            "a watch over a WebSocket needs an Origin header",
        ));
    }
    if handshake.offered.len() > 1 {
        return Err(Error::bad_request(
            "a watch over a WebSocket takes at most one subprotocol besides its token",
        ));
    }
    handshake.accept(
        handshake.offered.first().map(String::as_str),
        &mut reply.headers,
    )?;
    Ok(Reply::switching(
        reply.headers,
        serve(handshake.upgrade, events).boxed(),
    ))
}

async fn serve(upgrade: OnUpgrade, events: Chunks) {
    let Some(mut socket) = Socket::open(upgrade, MAX_MESSAGE_BYTES, PATIENCE).await else {
        return;
    };
    let code = send_events(&mut socket, events)
        .await
        .unwrap_or_else(|error| close_code(&error));
    socket.close(code, "").await;
}

async fn send_events(
    socket: &mut Socket,
    mut events: Chunks,
) -> Result<CloseCode, tokio_websockets::Error> {
    loop {
        tokio::select! {
            lines = events.next() => match lines {
                Some(Ok(lines)) => socket.send(messages(&lines)).await?,
                Some(Err(_)) => return Ok(CloseCode::INTERNAL_SERVER_ERROR),
                None => return Ok(CloseCode::NORMAL_CLOSURE),
            },
            ignored = socket.receive() => if ignored?.is_none() {
                return Ok(CloseCode::NORMAL_CLOSURE);
            },
        }
    }
}

/// Each keeps its newline, as kube-apiserver's do.
fn messages(lines: &Bytes) -> Vec<Message> {
    let each = lines.split_inclusive(|byte| *byte == b'\n');
    each.map(|line| Message::text(lines.slice_ref(line)))
        .collect()
}
