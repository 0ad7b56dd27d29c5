//! The server's end of a WebSocket, on which no write waits for ever.

use std::{io, time::Duration};

use futures::{SinkExt, StreamExt};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use tokio::{io::AsyncWriteExt, time::timeout};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        Error, Message,
        protocol::{CloseFrame, Role, WebSocketConfig, frame::coding::CloseCode},
    },
};

/// The library's own buffers are 128 KiB each, which adds up over many watches.
const READ_BUFFER_BYTES: usize = 4 * 1024;
const WRITE_BUFFER_BYTES: usize = 16 * 1024;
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
        let config = WebSocketConfig::default()
            .read_buffer_size(READ_BUFFER_BYTES)
            .write_buffer_size(WRITE_BUFFER_BYTES)
            .max_frame_size(Some(max_message_bytes))
            .max_message_size(Some(max_message_bytes));
        let frames = WebSocketStream::from_raw_socket(connection, Role::Server, Some(config)).await;
        Some(Self { frames, patience })
    }

    /// The next text or binary message, or `None` once the client has closed. It is safe to cancel.
    pub(super) async fn receive(&mut self) -> Result<Option<Message>, Error> {
        loop {
            match self.frames.next().await.transpose()? {
                None | Some(Message::Close(_)) => return Ok(None),
                // The pong goes out before more is read, so that unread pongs cannot pile up.
                Some(Message::Ping(_)) => self.send([]).await?,
                Some(Message::Pong(_) | Message::Frame(_)) => {}
                data => return Ok(data),
            }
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
        let reason = reason[..reason.floor_char_boundary(MAX_REASON_BYTES)].into();
        let closing = async {
            let _ = self.frames.close(Some(CloseFrame { code, reason })).await;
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
        Error::Capacity(_) => CloseCode::Size,
        Error::Utf8(_) => CloseCode::Invalid,
        _ => CloseCode::Protocol,
    }
}
