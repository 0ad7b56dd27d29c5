//! Writes the events of an HTTP/1.1 watch straight to its connection.
//!
//! For each chunk, hyper would look for input, ask the body several times and go through its
//! buffers, all in memory that has gone cold since the last event. So hyper writes the head and the
//! end of the response, and waits on a stand-in body while the chunks between are written here.

use std::{
    future::poll_fn,
    io::{self, ErrorKind, IoSlice, Write},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use axum::body::Body;
use bytes::Bytes;
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    sync::oneshot,
};

use super::{seldom::seldom, streamed::Streamed};
use crate::error::Error;

/// The length in hexadecimal, and two line ends.
const MAX_FRAMING_BYTES: usize = 20;

/// A stream that hyper is given a reference to. Everything that uses it is in one task.
pub(super) struct Relay<S> {
    shared: Mutex<Shared<S>>,
    /// A response whose head hyper holds, but may not have written yet.
    next: Arc<Mutex<Option<Leg>>>,
}

struct Shared<S> {
    stream: S,
    current: Option<Leg>,
    /// A read has failed.
    broken: bool,
}

/// The part of a response that is written here.
struct Leg {
    body: Streamed,
    /// What the stream has not taken of the last chunk.
    unsent: Vec<u8>,
    unflushed: bool,
    /// Dropping it ends the stand-in. An error cuts the response off instead.
    failure: oneshot::Sender<Error>,
}

impl<S: AsyncWrite + Unpin> Relay<S> {
    pub(super) fn new(stream: S) -> Self {
        Self { shared: Mutex::new(Shared { stream, current: None, broken: false }), next: Arc::default() }
    }

    /// What to give hyper in place of `body`, for a response that it will send as chunked.
    pub(super) fn stand_in(&self, body: Streamed) -> Body {
        let (next, (failure, failed)) = (self.next.clone(), oneshot::channel());
        let ending = async move {
            *next.lock() = Some(Leg { body, unsent: Vec::new(), unflushed: false, failure });
            futures::stream::iter(failed.await.ok().map(Err::<Bytes, _>))
        };
        Body::from_stream(ending.flatten_stream().boxed())
    }

    /// Runs `connection`, and sends the bodies that it has stand-ins for. Ends with it, or when the stream breaks.
    pub(super) async fn relaying(&self, connection: impl Future<Output = ()>) -> io::Result<()> {
        let mut connection = seldom(connection);
        poll_fn(|cx| {
            if connection.poll_unpin(cx).is_ready() {
                return Poll::Ready(Ok(()));
            }
            let Shared { stream, current, .. } = &mut *self.shared.lock();
            if let Some(leg) = current
                && let Poll::Ready(failure) = leg.send(stream, cx)?
                && let (Some(leg), Some(error)) = (current.take(), failure)
            {
                // If the stand-in has gone, the connection is ending anyway.
                let _ = leg.failure.send(error);
            }
            Poll::Pending
        })
        .await
    }
}

impl Leg {
    /// Ready once the body has ended, with its error if it failed.
    fn send<S: AsyncWrite + Unpin>(&mut self, stream: &mut S, cx: &mut Context<'_>) -> Poll<io::Result<Option<Error>>> {
        loop {
            if self.flush(stream, cx)?.is_pending() {
                self.body.guard.wait_for_client();
                return Poll::Pending;
            }
            self.body.guard.progress();
            match ready!(self.body.poll_chunk(cx)) {
                // An empty chunk would end the response.
                Some(Ok(chunk)) if chunk.is_empty() => {}
                Some(Ok(chunk)) => (self.unsent, self.unflushed) = (framed(&chunk)?, true),
                end => return Poll::Ready(Ok(end.and_then(Result::err))),
            }
        }
    }

    fn flush<S: AsyncWrite + Unpin>(&mut self, stream: &mut S, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.unflushed {
            return Poll::Ready(Ok(()));
        }
        while !self.unsent.is_empty() {
            match ready!(Pin::new(&mut *stream).poll_write(cx, &self.unsent))? {
                0 => return Poll::Ready(Err(ErrorKind::WriteZero.into())),
                written if written == self.unsent.len() => self.unsent = Vec::new(),
                written => drop(self.unsent.drain(..written)),
            }
        }
        ready!(Pin::new(stream).poll_flush(cx))?;
        self.unflushed = false;
        Poll::Ready(Ok(()))
    }
}

fn framed(chunk: &[u8]) -> io::Result<Vec<u8>> {
    let mut frame = Vec::with_capacity(chunk.len() + MAX_FRAMING_BYTES);
    write!(frame, "{:X}\r\n", chunk.len())?;
    frame.extend_from_slice(chunk);
    frame.extend_from_slice(b"\r\n");
    Ok(frame)
}

impl<S: AsyncRead + Unpin> AsyncRead for &Relay<S> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let mut shared = self.shared.lock();
        let read = Pin::new(&mut shared.stream).poll_read(cx, buffer);
        shared.broken |= matches!(read, Poll::Ready(Err(_)));
        read
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for &Relay<S> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.shared.lock().stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.shared.lock().stream).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// hyper flushes only when it has written all that it holds, so a waiting body can now follow its head.
    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Shared { stream, current, .. } = &mut *self.shared.lock();
        if current.is_none() {
            *current = self.next.lock().take();
        }
        Pin::new(stream).poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Shared { stream, broken, .. } = &mut *self.shared.lock();
        // It is no use saying goodbye to a client that has hung up.
        if *broken { Pin::new(stream).poll_flush(cx) } else { Pin::new(stream).poll_shutdown(cx) }
    }
}
