use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use kube_delegate::{
    Context, Error, Result,
    route::{Message, Request, Response, Route, futures::StreamExt},
};
use tungstenite::Message as Frame;

use super::{Alive, at, notes, serve, streams::settled};
use crate::fixtures::Note;

/// A session that neither reads nor ends.
pub(super) fn deaf(alive: &Alive) -> Response {
    let guard = alive.enter();
    Response::websocket(&[], |socket| async move {
        let _held = (guard, socket);
        std::future::pending().await
    })
}

pub(super) async fn echo(_: Context, _: Note, _: Request) -> Result<Response> {
    Ok(Response::websocket(
        &["v1.echo", "v2.echo"],
        |mut socket| async move {
            while let Some(message) = socket.receive().await? {
                match message.as_bytes() {
                    b"protocol" => {
                        socket
                            .send(Message::from(socket.protocol().unwrap_or("none")))
                            .await?
                    }
                    b"bye" => return socket.send("last words").await,
                    b"fail" => return Err(Error::bad_request("é".repeat(100))),
                    b"panic" => panic!("on purpose"),
                    _ => socket.send(message).await?,
                }
            }
            Ok(())
        },
    ))
}

#[test]
fn messages_go_both_ways_and_the_close_says_why() {
    let running = serve(notes().subresource(Route::get("echo"), echo));
    let after = |message: Frame| {
        let mut socket = running.admin.websocket(&at("echo"));
        socket.send(message);
        socket
    };
    let mut socket = after("text".into());
    assert_eq!(socket.text(), "text");
    socket.send(vec![0xff; 1 << 20]);
    assert!(socket.message() == Frame::from(vec![0xff; 1 << 20]));
    socket.ping();
    socket.send("bye");
    assert_eq!(socket.text(), "last words");
    assert_eq!(socket.closed().0, 1000);

    assert_eq!(after("fail".into()).closed(), (1011, "é".repeat(61)));
    assert_eq!(after("panic".into()).closed().0, 1011);
    assert!(matches!(
        after(Frame::Close(None)).message(),
        Frame::Close(_)
    ));

    // Only the head of a masked binary frame of 2 MiB.
    let mut socket = running.admin.websocket(&at("echo"));
    socket
        .frames
        .get_mut()
        .write_all(&[0x82, 0xff, 0, 0, 0, 0, 0, 0x20, 0, 0, 1, 2, 3, 4])
        .unwrap();
    assert_eq!(socket.closed().0, 1009);
}

#[test]
fn the_subprotocol_is_the_clients_favourite_among_ours() {
    let running = serve(notes().subresource(Route::get("echo"), echo));
    let offering = |protocols| {
        running
            .admin
            .with_header("sec-websocket-protocol", protocols)
    };
    let mut socket = offering("v3.echo, v2.echo, v1.echo").websocket(&at("echo"));
    assert_eq!(socket.protocol(), "v2.echo");
    socket.send("protocol");
    assert_eq!(socket.text(), "v2.echo");
    assert_eq!(offering("v3.echo").websocket_code(&at("echo")), 400);
    assert_eq!(running.admin.code(&at("echo")), 400);
}

#[test]
fn a_socket_is_a_stream_and_a_sink() {
    let running = serve(
        notes().subresource(Route::get("echo"), |_, _, _: Request| async {
            Ok(Response::websocket(&[], |socket| {
                let (sink, stream) = socket.split();
                stream.forward(sink)
            }))
        }),
    );
    let mut socket = running.admin.websocket(&at("echo"));
    (0..100).for_each(|n| socket.send(n.to_string()));
    (0..100).for_each(|n| assert_eq!(socket.text(), n.to_string()));
}

#[test]
fn a_session_is_dropped_when_its_client_goes_even_behind_unread_messages() {
    let alive = Alive::default();
    let held = alive.clone();
    let running = serve(
        notes().subresource(Route::get("deaf"), |_, _, _: Request| async move {
            Ok(deaf(&held))
        }),
    );
    let silent = running.admin.websocket(&at("deaf"));
    let mut talkative = running.admin.websocket(&at("deaf"));
    (0..20).for_each(|_| talkative.send("unread"));
    alive.becomes(2);
    drop((silent, talkative));
    alive.becomes(0);
}

#[test]
fn a_session_sends_as_fast_as_its_client_reads() {
    let sent = Arc::new(AtomicUsize::new(0));
    let counter = sent.clone();
    let running = serve(
        notes().subresource(Route::get("flood"), |_, _, _: Request| async {
            Ok(Response::websocket(&[], |mut socket| async move {
                loop {
                    socket.send(vec![0; 1 << 16]).await?;
                    counter.fetch_add(1, SeqCst);
                }
            }))
        }),
    );
    let mut socket = running.admin.websocket(&at("flood"));
    let unread = settled(&sent);
    assert!(unread < 512, "{unread}");
    (0..unread + 10).for_each(|_| assert_eq!(socket.message().len(), 1 << 16));
}
