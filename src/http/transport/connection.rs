//! The accept loop. It is our own so that requests can see their connection's client certificate.

use std::{
    convert::Infallible,
    io,
    net::IpAddr,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::body::Body;
use futures::{FutureExt, future::BoxFuture};
use http::{Request, Response};
use http_body_util::Either;
use hyper::{
    body::Incoming,
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    net::TcpListener,
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{
    corked::Corked,
    leftovers::Leftovers,
    socket::{Socket, Traffic, memory_to_accept},
    stalls::Sender,
    streamed::Streamed,
};
use crate::{
    base::tls::Acceptor,
    cluster::Peer,
    http::{Handler, pipeline::arrival::memory_for},
};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const HEADER_TIMEOUT: Duration = Duration::from_secs(32);
const IDLE_TIMEOUT: Duration = Duration::from_secs(90);
/// How long an idle client has to acknowledge that the connection is closing.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// The front proxy sends one header for each of the user's groups.
const MAX_HEADERS: usize = 2048;
const MAX_STREAMS: u32 = 1000;
/// How much of a body may arrive before its request reads it, as in kube-apiserver.
pub(crate) const STREAM_WINDOW_BYTES: u32 = 256 * 1024;
/// A stream is asked for more once it has less than this waiting for the socket.
const SEND_BUFFER_BYTES: usize = 16 * 1024;

type Tls = tokio_rustls::server::TlsStream<Socket>;

/// Held by the connection and by each of its requests until the response has been sent.
pub(crate) struct Connection {
    pub peer: Peer,
    pub address: IpAddr,
    used: AtomicBool,
    pub(super) leftovers: Leftovers,
    /// `None` in HTTP/2, which has flow control for each stream.
    pub traffic: Option<Arc<Traffic>>,
}

/// Accepts until the handler is told to shut down. Open connections then drain by themselves, and
/// this goes on ending the stalled ones. Dropping it cuts off those that are left.
pub(crate) async fn serve(listener: TcpListener, acceptor: Acceptor, handler: Arc<Handler>) {
    let mut open = JoinSet::new();
    let accepting = async {
        // Moved in, so that it closes as soon as this stops.
        let listener = listener;
        while let Ok(permit) = handler.limits.connections.clone().acquire_owned().await {
            let memory = memory_to_accept().await;
            match listener.accept().await {
                Ok((socket, address)) => {
                    while open.try_join_next().is_some() {}
                    Sender::start(|sender| {
                        let serving = connect(
                            Socket::new(socket, permit, memory),
                            address.ip().to_canonical(),
                            acceptor.clone(),
                            handler.clone(),
                            sender,
                        );
                        open.spawn(handler.tasks.track_future(serving))
                    });
                }
                Err(error) => {
                    // Usually there are no file descriptors left, which trying again at once would not help.
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    };
    futures::future::join(
        handler.shutdown.run_until_cancelled(accepting),
        handler.stalls.sweep_forever(),
    )
    .await;
}

async fn connect(
    socket: Socket,
    address: IpAddr,
    acceptor: Acceptor,
    handler: Arc<Handler>,
    sender: Sender,
) {
    // Each async layer around a future makes room for it again, so the large ones are boxed.
    let handshake = Box::pin(acceptor.accept(socket));
    let mut stream = match handler
        .shutdown
        .run_until_cancelled(timeout(HANDSHAKE_TIMEOUT, handshake))
        .await
    {
        Some(Ok(Ok(stream))) => stream,
        Some(Ok(Err(error))) => return tracing::debug!(%error, "the TLS handshake failed"),
        _ => return,
    };
    let (socket, session) = stream.get_mut();
    let is_http2 = session.alpn_protocol() == Some(b"h2");
    let connection = Arc::new(Connection {
        peer: Peer::new(session.peer_certificates()),
        address,
        used: false.into(),
        leftovers: Leftovers::default(),
        traffic: (!is_http2).then(|| socket.traffic.clone()),
    });
    let is_front_proxy = (handler.access.authentication).is_front_proxy(&connection.peer);
    let buffers = handler.limits.buffers(is_front_proxy);
    let max_header_bytes = buffers.header_bytes;
    // With some room for TLS's own bytes.
    session.set_buffer_limit(Some(buffers.unsent_bytes + 4096));
    // It has everyone's requests, so it is neither paused for lack of memory nor closed for one unread reply.
    let is_shared = is_front_proxy && is_http2;
    if !is_shared {
        socket.traffic.may_buffer(max_header_bytes as usize);
    }
    let serving = if is_http2 {
        let stream = Corked::new(stream, buffers.unsent_bytes);
        let serving = serve_http2(
            stream,
            &connection,
            &handler,
            max_header_bytes,
            is_front_proxy,
        );
        Box::pin(serving).left_future()
    } else {
        // The client spoke last in the handshake, and speaks next.
        socket.acknowledge();
        sender
            .scope(serve_http1(
                stream,
                &connection,
                &handler,
                max_header_bytes as usize,
            ))
            .map(Ok)
            .right_future()
    };
    tokio::select! {
        biased;
        ended = serving => if let Err(error) = ended {
            tracing::debug!(%error, "a connection broke");
        },
        () = connection.leftovers.overdue(handler.limits.max_request_time()), if !is_shared => {
            tracing::info!("closing a connection whose client has left a reply unread");
        }
    }
}

async fn serve_http2(
    stream: Corked<Tls>,
    connection: &Arc<Connection>,
    handler: &Arc<Handler>,
    max_header_bytes: u32,
    is_front_proxy: bool,
) -> io::Result<()> {
    let service =
        service_fn(|request| begin(request, connection, handler).map(Ok::<_, Infallible>));
    let mut builder = http2::Builder::new(Streams);
    builder
        .timer(TokioTimer::new())
        .keep_alive_interval(IDLE_TIMEOUT);
    builder
        .max_header_list_size(max_header_bytes)
        .max_send_buf_size(SEND_BUFFER_BYTES)
        .max_concurrent_streams(MAX_STREAMS);
    // Every stream has a window to itself, so a request that waits for memory holds up no other's body.
    builder.initial_stream_window_size(STREAM_WINDOW_BYTES);
    builder.initial_connection_window_size(STREAM_WINDOW_BYTES * MAX_STREAMS);
    if is_front_proxy {
        // hyper closes a connection on which many streams are reset. On this one, that would let any client
        // end everyone's requests, by cancelling its own or by going on with uploads that were refused.
        builder
            .max_pending_accept_reset_streams(usize::MAX)
            .max_local_error_reset_streams(None);
    } else {
        builder.max_pending_accept_reset_streams(MAX_STREAMS as usize);
    }
    let serving = Box::pin(builder.serve_connection(TokioIo::new(stream.clone()), service));
    stream
        .flushing(drive(
            serving,
            http2::Connection::graceful_shutdown,
            connection,
            handler,
        ))
        .await
}

async fn serve_http1(
    stream: Tls,
    connection: &Arc<Connection>,
    handler: &Arc<Handler>,
    max_header_bytes: usize,
) {
    let service =
        service_fn(|request| begin(request, connection, handler).map(Ok::<_, Infallible>));
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT);
    builder
        .max_header_size(max_header_bytes)
        .max_headers(MAX_HEADERS);
    // A large body would grow the buffer too, and it never shrinks.
    builder.max_buf_size(max_header_bytes);
    let serving = Box::pin(
        builder
            .serve_connection(TokioIo::new(stream), service)
            .with_upgrades(),
    );
    drive(
        serving,
        http1::UpgradeableConnection::graceful_shutdown,
        connection,
        handler,
    )
    .await;
}

/// A request that finds no memory is dropped here, before it waits for a task's turn beside all the others that have arrived.
fn begin(
    request: Request<Incoming>,
    connection: &Arc<Connection>,
    handler: &Arc<Handler>,
) -> BoxFuture<'static, Response<Either<Body, Streamed>>> {
    connection.used.store(true, Relaxed);
    let connection = connection.clone();
    match memory_for(&request) {
        Ok(held) => Box::pin(handler.clone().handle(request, connection, held)),
        Err(error) => Box::pin(std::future::ready(
            handler.refuse(request, connection, &error),
        )),
    }
}

/// Runs a connection until its client closes it, it has been idle too long, or the server shuts down.
async fn drive<C>(
    mut serving: Pin<Box<C>>,
    close: fn(Pin<&mut C>),
    connection: &Arc<Connection>,
    handler: &Handler,
) where
    C: Future<Output = hyper::Result<()>>,
{
    let is_serving = || Arc::strong_count(connection) > 1;
    let is_in_use = || is_serving() || !connection.leftovers.is_empty();
    let ended = tokio::select! {
        biased;
        ended = &mut serving => ended,
        _ = handler.shutdown.run_until_cancelled(idle(connection, is_in_use, HEADER_TIMEOUT, IDLE_TIMEOUT)) => {
            close(serving.as_mut());
            tokio::select! {
                ended = serving => ended,
                () = idle(connection, is_serving, CLOSE_TIMEOUT, CLOSE_TIMEOUT) => Ok(()),
            }
        }
    };
    if let Err(error) = ended {
        tracing::debug!(%error, "a connection ended abruptly");
    }
}

/// Returns after a whole period in which no request began, and the connection was not busy.
async fn idle(
    connection: &Connection,
    is_busy: impl Fn() -> bool,
    first_period: Duration,
    period: Duration,
) {
    let mut was_busy = is_busy();
    sleep(first_period).await;
    while connection.used.swap(false, Relaxed) || was_busy || is_busy() {
        was_busy = is_busy();
        sleep(period).await;
    }
}

/// Runs the streams of an HTTP/2 connection.
#[derive(Clone)]
struct Streams;

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Streams {
    fn execute(&self, stream: F) {
        Sender::start(|sender| tokio::spawn(sender.scope(stream)).abort_handle());
    }
}
