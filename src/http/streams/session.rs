//! Runs a route's WebSocket session beside its connection, in one task.

use std::{future::poll_fn, panic::AssertUnwindSafe, pin::pin, time::Duration};

use bytes::Bytes;
use futures::{FutureExt, StreamExt, channel::mpsc, future::maybe_done};
use hyper::upgrade::OnUpgrade;
use tokio::time::timeout;
use tokio_websockets::{CloseCode, Message as Frame};

use super::{
    GRACE, PATIENCE,
    ending::Ending,
    socket::{Socket, close_code},
};
use crate::{
    api::route::{Message, WebSocket, response::Session},
    base::error::{Error, Result},
};

pub(in crate::http) const MAX_MESSAGE_BYTES: usize = 1024 * 1024;
/// How many messages may wait for a session, besides the one that a sender can always add.
const READ_AHEAD: usize = 2;
/// How often a client is pinged while its messages are left unread.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

type ToSession = mpsc::Sender<Result<Message>>;

/// Who ended a WebSocket.
enum End {
    Session,
    Client,
    Broken(tokio_websockets::Error),
    Server(Error),
}

pub(super) async fn run(
    upgrade: OnUpgrade,
    protocol: Option<String>,
    session: Session,
    ending: Ending,
) {
    let Some(mut socket) = Socket::open(upgrade, MAX_MESSAGE_BYTES, PATIENCE).await else {
        return;
    };
    let (to_session, incoming) = mpsc::channel(READ_AHEAD);
    let (outgoing, from_session) = mpsc::channel(0);
    let session = AssertUnwindSafe(session(WebSocket {
        protocol,
        incoming,
        outgoing,
    }))
    .catch_unwind();
    let mut session = pin!(maybe_done(session));

    let end = {
        let mut relaying = pin!(relay(&mut socket, to_session, from_session, ending));
        tokio::select! {
            end = &mut relaying => end,
            // Its last messages are still to be sent.
            () = &mut session => relaying.await,
        }
    };
    let _ = timeout(GRACE, &mut session).await;
    let outcome = match session.as_mut().take_output() {
        Some(Ok(outcome)) => outcome,
        Some(Err(_)) => Err(Error::internal("the session panicked")),
        None => Ok(()),
    };
    if let Some(cause) = outcome.as_ref().err().and_then(Error::hidden_cause) {
        tracing::warn!(cause, "a WebSocket session failed");
    }
    match (end, outcome) {
        (End::Session, Err(error)) => {
            socket
                .close(CloseCode::INTERNAL_SERVER_ERROR, &error.to_string())
                .await
        }
        (End::Session | End::Client, _) => socket.close(CloseCode::NORMAL_CLOSURE, "").await,
        (End::Broken(error), _) => socket.close(close_code(&error), "").await,
        (End::Server(why), _) => socket.close(CloseCode::GOING_AWAY, &why.to_string()).await,
    }
}

/// Carries messages both ways, and then tells the session why there are no more.
async fn relay(
    socket: &mut Socket,
    mut to_session: ToSession,
    from_session: mpsc::Receiver<Message>,
    ending: Ending,
) -> End {
    let end = tokio::select! {
        carried = carry(socket, &mut to_session, from_session) => carried.unwrap_or_else(End::Broken),
        why = ending => End::Server(why),
    };
    let why = match &end {
        End::Session | End::Client => return end,
        End::Broken(error) => Error::bad_request(format!("the WebSocket broke: {error}")),
        End::Server(why) => why.clone(),
    };
    // A new sender always has room for one message.
    let _ = to_session.clone().try_send(Err(why));
    end
}

async fn carry(
    socket: &mut Socket,
    to_session: &mut ToSession,
    mut from_session: mpsc::Receiver<Message>,
) -> Result<End, tokio_websockets::Error> {
    loop {
        tokio::select! {
            message = from_session.next() => match message {
                Some(Message::Text(text)) => socket.send([Frame::text(text)]).await?,
                Some(Message::Binary(bytes)) => socket.send([Frame::binary(bytes)]).await?,
                None => return Ok(End::Session),
            },
            frame = receive_when_wanted(socket, to_session) => {
                let Some(frame) = frame? else {
                    return Ok(End::Client);
                };
                let message = match frame.as_text() {
                    Some(text) => Message::Text(text.into()),
                    None => Message::Binary(frame.into_payload().into()),
                };
                // It fails only if the session has let go of the socket, which the other branch is about to see.
                let _ = to_session.start_send(Ok(message));
            }
        }
    }
}

/// A client's leaving is hidden behind its unread messages, so until there is room only a write can reveal it.
async fn receive_when_wanted(
    socket: &mut Socket,
    to_session: &mut ToSession,
) -> Result<Option<Frame>, tokio_websockets::Error> {
    while timeout(PROBE_INTERVAL, poll_fn(|cx| to_session.poll_ready(cx)))
        .await
        .is_err()
    {
        socket.send([Frame::ping(Bytes::new())]).await?;
    }
    socket.receive().await
}
