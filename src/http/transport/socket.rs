use std::{
    io::{IoSlice, Result},
    pin::Pin,
    task::{Context, Poll},
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    sync::OwnedSemaphorePermit,
};

/// A TCP connection that sends a lone TLS record, such as a watch event or a small reply, with
/// `send`. That costs the kernel less than the `writev` that is worth it for many.
pub(crate) struct Socket {
    stream: TcpStream,
    /// Its place among the open connections, which it keeps through an upgrade.
    _permit: OwnedSemaphorePermit,
}

impl Socket {
    pub(crate) fn new(stream: TcpStream, permit: OwnedSemaphorePermit) -> Self {
        // Without this, a watch event can wait for the acknowledgement of the one before.
        let _ = stream.set_nodelay(true);
        Self { stream, _permit: permit }
    }

    /// Acknowledges what has arrived. A client without `TCP_NODELAY` holds back its next write until then.
    pub(crate) fn acknowledge(&self) {
        #[cfg(target_os = "linux")]
        let _ = self.stream.set_quickack(true);
    }

    /// There is nearly always room, and trying costs less than asking tokio first. `None` if there was none.
    #[cfg(target_os = "linux")]
    fn send_at_once(&self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<Option<Result<usize>>> {
        tokio::task::coop::poll_proceed(cx).map(|turn| {
            turn.made_progress();
            match rustix::net::send(&self.stream, bytes, rustix::net::SendFlags::NOSIGNAL) {
                Err(rustix::io::Errno::AGAIN) => None,
                sent => Some(sent.map_err(Into::into)),
            }
        })
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<Result<usize>> {
        #[cfg(target_os = "linux")]
        if let Some(sent) = std::task::ready!(self.send_at_once(cx, bytes)) {
            return Poll::Ready(sent);
        }
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<Result<usize>> {
        match slices {
            [only] => self.poll_write(cx, only),
            many => Pin::new(&mut self.stream).poll_write_vectored(cx, many),
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
