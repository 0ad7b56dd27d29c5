use std::{
    io::{ErrorKind, IoSlice, Result},
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    sync::OwnedSemaphorePermit,
};

use crate::base::budget::{self, Held, Pauses, Use};

/// What a connection takes once it has sent a large reply. In HTTP/2 much of that is the buffer in `corked.rs`.
const HTTP1_BYTES: usize = 48 << 10;
const HTTP2_BYTES: usize = 160 << 10;

/// A body that has given this much is asked for no more until the socket has been flushed.
const MAX_UNFLUSHED_BYTES: usize = 16 * 1024;

/// What tells how much hyper is holding for a connection.
#[derive(Default)]
pub(crate) struct Traffic {
    /// What a body has given to hyper, and the kernel has yet to take. The reply has stopped counting it.
    unflushed: AtomicUsize,
    /// How much of what arrives may be kept before any of it is answered.
    max_buffered: AtomicUsize,
}

impl Traffic {
    pub(crate) fn may_buffer(&self, bytes: usize) {
        self.max_buffered.fetch_max(bytes, Relaxed);
    }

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
    own_memory: Held,
    /// Read since the last write.
    unanswered: usize,
    /// For the buffers that this has filled. They grow by doubling, and never shrink.
    buffers: Held,
}

/// Waits until there is memory for another connection.
pub(super) async fn memory_to_accept() -> Held {
    let mut pauses = Pauses::new();
    loop {
        match budget::of_process().try_hold(Use::Connection, HTTP2_BYTES) {
            Some(held) => return held,
            None => pauses.next().await,
        }
    }
}

impl Socket {
    pub(crate) fn new(stream: TcpStream, permit: OwnedSemaphorePermit, memory: Held) -> Self {
        // Without this, a watch event can wait for the acknowledgement of the one before.
        let _ = stream.set_nodelay(true);
        Self {
            stream,
            traffic: Arc::default(),
            _permit: permit,
            own_memory: memory,
            unanswered: 0,
            buffers: budget::of_process().hold(0),
        }
    }

    pub(super) fn shrink_for_http1(&mut self) {
        self.own_memory.set(HTTP1_BYTES);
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
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        self.unanswered += buffer.filled().len() - before;
        let buffered = self.unanswered.min(self.traffic.max_buffered.load(Relaxed));
        if buffered > HTTP1_BYTES / 2 && !self.buffers.try_grow_to(Use::Work, 2 * buffered) {
            return Poll::Ready(Err(ErrorKind::OutOfMemory.into()));
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<Result<usize>> {
        self.unanswered = 0;
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<Result<usize>> {
        self.unanswered = 0;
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
