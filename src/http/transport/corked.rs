//! Lets the streams of an HTTP/2 connection share TLS records and system calls.
//!
//! h2 flushes after every response and every watch event, and the front proxy sends all of its
//! traffic down one connection. So a flush waits until the tasks that are ready have run.
//! `benches/run transport` measures what that saves.

use std::{
    future::poll_fn,
    io::{IoSlice, Result},
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll},
};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, BufWriter, ReadBuf};

/// A stream that is flushed only by [`Corked::flushing`]. Its clones are all in one task.
pub(crate) struct Corked<S>(Arc<Mutex<Shared<S>>>);

struct Shared<S> {
    stream: BufWriter<S>,
    written: bool,
}

impl<S: AsyncWrite + Unpin> Corked<S> {
    /// Without a buffer, each frame of a list would take a system call.
    pub(crate) fn new(stream: S, buffer_bytes: usize) -> Self {
        Self(Arc::new(Mutex::new(Shared {
            stream: BufWriter::with_capacity(buffer_bytes, stream),
            written: false,
        })))
    }

    /// Runs `connection`, and sends what it writes. Ends with it, or when the stream breaks.
    pub(crate) async fn flushing(&self, connection: impl Future<Output = ()>) -> Result<()> {
        let (mut connection, mut waited) = (pin!(connection), false);
        poll_fn(|cx| {
            let ended = connection.as_mut().poll(cx).is_ready();
            let Shared { stream, written } = &mut *self.0.lock();
            if *written && !waited && !ended {
                waited = true;
                cx.waker().wake_by_ref();
            } else if *written && Pin::new(stream).poll_flush(cx)?.is_ready() {
                (*written, waited) = (false, false);
            }
            if ended {
                Poll::Ready(Ok(()))
            } else {
                Poll::Pending
            }
        })
        .await
    }

    fn write<T>(&self, write: impl FnOnce(Pin<&mut BufWriter<S>>) -> T) -> T {
        let mut shared = self.0.lock();
        shared.written = true;
        write(Pin::new(&mut shared.stream))
    }
}

impl<S> Clone for Corked<S> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for Corked<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<Result<()>> {
        Pin::new(&mut self.0.lock().stream).poll_read(cx, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Corked<S> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<Result<usize>> {
        self.write(|stream| stream.poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<Result<usize>> {
        self.write(|stream| stream.poll_write_vectored(cx, slices))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        Pin::new(&mut self.0.lock().stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;

    const BUFFER_BYTES: usize = 60 * 1024;

    #[tokio::test]
    async fn everything_written_arrives_in_order_however_slowly_it_is_read() {
        let (near, mut far) = duplex(100);
        let corked = Corked::new(near, BUFFER_BYTES);
        let pieces = [1, 50, 3_000, BUFFER_BYTES, 7, 3 * BUFFER_BYTES, 500]
            .map(|size| vec![size as u8; size]);
        let writing = corked.flushing(async {
            for piece in &pieces {
                corked.clone().write_all(piece).await.unwrap();
            }
            // Nothing more is written, so the rest must go by itself.
            corked.clone().read_u8().await.unwrap();
        });
        let reading = async {
            let mut read = vec![0; pieces.concat().len()];
            far.read_exact(&mut read).await.unwrap();
            far.write_u8(0).await.unwrap();
            read
        };
        let (written, read) = tokio::join!(writing, reading);
        written.unwrap();
        assert!(read == pieces.concat());
    }

    #[tokio::test]
    async fn a_broken_stream_ends_the_connection() {
        let corked = Corked::new(duplex(100).0, BUFFER_BYTES);
        let connection = async {
            corked.clone().write_all(b"held back").await.unwrap();
            std::future::pending().await
        };
        assert!(corked.flushing(connection).await.is_err());
    }
}
