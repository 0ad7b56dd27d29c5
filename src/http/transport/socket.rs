use std::{
    io::{IoSlice, Result},
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    sync::OwnedSemaphorePermit,
    time::{Sleep, sleep},
};

use crate::base::budget::{self, Held, Pauses, Use};

const CONNECTION_BYTES: usize = 48 << 10;
/// How long reading stops when there is no memory for what would be read.
const PAUSE: Duration = Duration::from_millis(100);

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
    _memory: Held,
    /// Read since the last write.
    unanswered: usize,
    /// For the buffers that this has filled. They grow by doubling, and never shrink.
    buffers: Held,
    pause: Option<Pin<Box<Sleep>>>,
}

/// Waits until there is memory for another connection.
pub(super) async fn memory_to_accept() -> Held {
    let mut pauses = Pauses::new();
    loop {
        match budget::of_process().try_hold(Use::Connection, CONNECTION_BYTES) {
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
            _memory: memory,
            unanswered: 0,
            buffers: budget::of_process().hold(0),
            pause: None,
        }
    }

    /// Ready once the budget has room for what has been read.
    fn poll_memory(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let buffered = self.unanswered.min(self.traffic.max_buffered.load(Relaxed));
        while buffered > CONNECTION_BYTES / 2 && !self.buffers.try_grow_to(Use::Work, 2 * buffered)
        {
            let pause = self.pause.get_or_insert_with(|| Box::pin(sleep(PAUSE)));
            ready!(pause.as_mut().poll(cx));
            self.pause = None;
        }
        Poll::Ready(())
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
        ready!(self.poll_memory(cx));
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        self.unanswered += buffer.filled().len() - before;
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
