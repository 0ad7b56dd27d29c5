//! The server's end of a WebSocket, on which no write waits for ever.
//!
//! The frames are tokio-websockets', which logs nothing. tungstenite gives every message to the program's logger.

use std::{io, time::Duration};

use futures::{SinkExt, StreamExt};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use tokio::{io::AsyncWriteExt, time::timeout};
use tokio_websockets::{CloseCode, Error, Limits, Message, ServerBuilder, WebSocketStream};

/// How long a client has to acknowledge the closing.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// A close frame holds 125 bytes, and its code takes two.
const MAX_REASON_BYTES: usize = 123;

pub(super) struct Socket {
    frames: WebSocketStream<TokioIo<Upgraded>>,
    /// How long the client may leave a write unread.
    patience: Duration,
}

impl Socket {
    /// `None` if the client went before it had the 101.
    pub(super) async fn open(
        upgrade: OnUpgrade,
        max_message_bytes: usize,
        patience: Duration,
    ) -> Option<Self> {
        let connection = TokioIo::new(upgrade.await.ok()?);
        let limits = Limits::default().max_payload_len(Some(max_message_bytes));
        let frames = ServerBuilder::new().limits(limits).serve(connection);
        Some(Self { frames, patience })
    }

    /// The next text or binary message, or `None` once the client has closed. It is safe to cancel.
    pub(super) async fn receive(&mut self) -> Result<Option<Message>, Error> {
        loop {
            // An end with no close frame is a failure, or half of an upload would pass for the whole.
            let broken = || Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
            let message = self.frames.next().await.unwrap_or_else(broken)?;
            if message.is_close() {
                return Ok(None);
            }
            if message.is_text() || message.is_binary() {
                return Ok(Some(message));
            }
            // A pong goes out before more is read, so that unread pongs cannot pile up.
            self.send([]).await?;
        }
    }

    /// Sends `messages` together.
    pub(super) async fn send(
        &mut self,
        messages: impl IntoIterator<Item = Message>,
    ) -> Result<(), Error> {
        let sending = async {
            for message in messages {
                self.frames.feed(message).await?;
            }
            self.frames.flush().await
        };
        timeout(self.patience, sending).await.unwrap_or_else(|_| {
            tracing::info!("ending a WebSocket that its client is not reading");
            Err(io::Error::from(io::ErrorKind::TimedOut).into())
        })
    }

    /// Says why, unless the client has closed first, and ends the connection.
    pub(super) async fn close(mut self, code: CloseCode, reason: &str) {
        let reason = &reason[..reason.floor_char_boundary(MAX_REASON_BYTES)];
        let closing = async {
            let _ = self.frames.send(Message::close(Some(code), reason)).await;
            // Leaving input unread would reset the connection, and cost the client our last messages.
            while let Some(Ok(_)) = self.frames.next().await {}
            self.frames.get_mut().shutdown().await
        };
        let _ = timeout(CLOSE_TIMEOUT, closing).await;
    }
}

/// What to tell a client whose socket has failed, in case it still listens.
pub(super) fn close_code(error: &Error) -> CloseCode {
    match error {
        Error::PayloadTooLong { .. } => CloseCode::MESSAGE_TOO_BIG,
        _ => CloseCode::PROTOCOL_ERROR,
    }
}
