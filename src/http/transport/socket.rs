use std::{
    io::{IoSlice, Result},
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll},
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    sync::OwnedSemaphorePermit,
};

/// A body that has given this much is asked for no more until the socket has been flushed.
const MAX_UNFLUSHED_BYTES: usize = 16 * 1024;

/// What tells how much hyper is holding for a connection of HTTP/1.1. Its buffer can grow as large as the limit on headers.
#[derive(Default)]
pub(crate) struct Traffic {
    /// What a body has given to hyper, and the kernel has yet to take. The reply has stopped counting it.
    unflushed: AtomicUsize,
}

impl Traffic {
    pub(super) fn add_unflushed(&self, bytes: usize) {
        self.unflushed.fetch_add(bytes, Relaxed);
    }

    /// If so, the connection's task is woken by the next flush.
    pub(super) fn needs_flush(&self) -> bool {
        self.unflushed.load(Relaxed) >= MAX_UNFLUSHED_BYTES
    }
}

/// A TCP connection, counted among the open ones until it is dropped.
pub(crate) struct Socket {
    stream: TcpStream,
    pub(super) traffic: Arc<Traffic>,
    /// Kept here, so that it lasts through an upgrade to WebSocket.
    _permit: OwnedSemaphorePermit,
}

impl Socket {
    pub(crate) fn new(stream: TcpStream, permit: OwnedSemaphorePermit) -> Self {
        // Without this, a watch event can wait for the acknowledgement of the one before.
        let _ = stream.set_nodelay(true);
        Self {
            stream,
            traffic: Arc::default(),
            _permit: permit,
        }
    }

    /// Acknowledges what has arrived. A client without `TCP_NODELAY` holds back its next write until then.
    pub(crate) fn acknowledge(&self) {
        #[cfg(target_os = "linux")]
        let _ = self.stream.set_quickack(true);
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        if self.traffic.unflushed.swap(0, Relaxed) >= MAX_UNFLUSHED_BYTES {
            cx.waker().wake_by_ref();
        }
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
