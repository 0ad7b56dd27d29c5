//! A WebSocket, as its session sees it. The connection itself is run by the server, beside the session.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use futures::{Sink, SinkExt, Stream, StreamExt, channel::mpsc};

use crate::base::error::{Error, Result};

/// An open WebSocket: a `Stream` of the client's messages and a `Sink` for yours. Each direction waits for its reader.
///
/// The stream ends when the client closes the socket, and yields an error when it breaks, when a message is larger
/// than 1 MiB, or when the server shuts down. The session then has 2 s to clean up before it is dropped. Pings are
/// answered for you.
///
/// The socket closes when it is dropped: with the code 1000 if the session returns `Ok`, and otherwise with 1011 and
/// the error's message.
///
/// ```
/// use kube_delegate::route::Response;
///
/// let echo = Response::websocket(&["echo.example.com"], |mut socket| async move {
///     while let Some(message) = socket.receive().await? {
///         socket.send(message).await?;
///     }
///     Ok(())
/// });
/// ```
pub struct WebSocket {
    pub(crate) protocol: Option<String>,
    pub(crate) incoming: mpsc::Receiver<Result<Message>>,
    pub(crate) outgoing: mpsc::Sender<Message>,
}

/// One message of a [`WebSocket`].
///
/// ```
/// use kube_delegate::route::Message;
///
/// assert_eq!(Message::from("hello"), Message::Text("hello".into()));
/// assert_eq!(Message::from(vec![1, 2]).as_bytes(), [1, 2]);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Message {
    /// UTF-8.
    Text(String),
    /// Any bytes.
    Binary(Bytes),
}

impl WebSocket {
    /// The subprotocol that was agreed on, if the client offered any.
    pub fn protocol(&self) -> Option<&str> {
        self.protocol.as_deref()
    }

    /// The next message, or `None` once the client has closed the socket. It is safe to use in `select!`.
    pub async fn receive(&mut self) -> Result<Option<Message>> {
        self.incoming.next().await.transpose()
    }

    /// Sends a message, and waits while the client is behind. It fails once the socket has closed.
    pub async fn send(&mut self, message: impl Into<Message>) -> Result<()> {
        self.outgoing.feed(message.into()).await.map_err(closed)
    }
}

fn closed(_: mpsc::SendError) -> Error {
    Error::unavailable("the WebSocket has closed")
}

impl Stream for WebSocket {
    type Item = Result<Message>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.incoming.poll_next_unpin(cx)
    }
}

impl Sink<Message> for WebSocket {
    type Error = Error;

    fn poll_ready(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        self.outgoing.poll_ready(cx).map_err(closed)
    }

    fn start_send(mut self: Pin<&mut Self>, message: Message) -> Result<()> {
        self.outgoing.start_send(message).map_err(closed)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        self.outgoing.poll_flush_unpin(cx).map_err(closed)
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        self.outgoing.poll_close_unpin(cx).map_err(closed)
    }
}

impl fmt::Debug for WebSocket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WebSocket")
            .field("protocol", &self.protocol)
            .finish_non_exhaustive()
    }
}

impl Message {
    /// Its content, whichever kind it is.
    pub fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Text(text) => text.as_bytes(),
            Self::Binary(bytes) => bytes,
        }
    }
}

impl From<String> for Message {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<&str> for Message {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<Bytes> for Message {
    fn from(bytes: Bytes) -> Self {
        Self::Binary(bytes)
    }
}

impl From<Vec<u8>> for Message {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Binary(bytes.into())
    }
}
