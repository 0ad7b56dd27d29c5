use std::{
    io::{Read, Write},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use kube_delegate::{
    Authenticator, Credentials, Error, Result, Server, User,
    route::{
        Bytes, Request, Response, Route,
        futures::{StreamExt, TryStreamExt, stream},
    },
};
use tokio::sync::Notify;

use super::{Alive, at, notes, serve, start};
use crate::{fixtures::NOTES, support::eventually};

static PIECE: [u8; 1 << 16] = [b'x'; 1 << 16];

/// One line, and then silence.
fn idle(alive: &Alive) -> Response {
    let guard = alive.enter();
    let lines = stream::iter([Ok("first\n")]).chain(stream::pending());
    Response::stream("text/plain", lines.inspect(move |_| drop(guard.clone())))
}

/// The value at which `count` stops growing.
pub(super) fn settled(count: &AtomicUsize) -> usize {
    let mut last = 0;
    eventually("it stops growing", || {
        std::thread::sleep(Duration::from_millis(300));
        let now = count.load(SeqCst);
        std::mem::replace(&mut last, now) == now && now > 0
    });
    last
}

#[test]
fn a_stream_is_made_as_fast_as_it_is_read() {
    let made = Arc::new(AtomicUsize::new(0));
    let counter = made.clone();
    let running = serve(
        notes().subresource(Route::get("flood"), |_, _, _: Request| async {
            let pieces = stream::repeat_with(move || {
                counter.fetch_add(PIECE.len(), SeqCst);
                Ok(Bytes::from_static(&PIECE))
            });
            Ok(Response::stream("application/octet-stream", pieces))
        }),
    );
    let mut connection = running
        .admin
        .pipeline(&[format!("{} HTTP/1.1", at("flood"))]);
    let unread = settled(&made);
    assert!(unread < 32 << 20, "{unread}");
    connection
        .read_exact(&mut vec![0; unread + (1 << 20)])
        .unwrap();
}

#[test]
fn a_stream_is_dropped_when_its_client_goes() {
    let alive = Alive::default();
    let held = alive.clone();
    let running = serve(
        notes().subresource(Route::get("log"), |_, _, _: Request| async move {
            Ok(idle(&held))
        }),
    );
    for client in [running.admin.clone(), running.admin.http1()] {
        let open = client.watch(&at("log"));
        alive.becomes(1);
        drop(open);
        alive.becomes(0);
    }
}

#[test]
fn a_stream_that_fails_is_not_taken_for_complete() {
    let running = serve(
        notes().subresource(Route::get("log"), |_, _, _: Request| async {
            Ok(Response::stream(
                "text/plain",
                stream::iter([Ok("first\n"), Err(Error::internal("on purpose"))]),
            ))
        }),
    );
    for client in [running.admin.clone(), running.admin.http1()] {
        assert!(client.try_send("GET", &at("log"), "", "").is_err());
    }
}

#[test]
fn an_unread_upload_waits_and_holds_up_no_other_request() {
    const LENGTH: usize = 20 << 20;
    let (alive, go) = (Alive::default(), Arc::new(Notify::new()));
    let (held, told) = (alive.clone(), go.clone());
    let running = serve(notes().subresource(
        Route::put("upload"),
        |_, _, request: Request| async move {
            let _guard = held.enter();
            told.notified().await;
            let length = request
                .into_body()
                .try_fold(0, |sum, piece| async move { Ok(sum + piece.len()) })
                .await?;
            Response::json(&length)
        },
    ));
    std::thread::scope(|scope| {
        let upload = scope.spawn(|| {
            running
                .admin
                .send("PUT", &at("upload"), "", vec![0; LENGTH])
        });
        alive.becomes(1);
        // It shares the upload's HTTP/2 connection, as all that comes from the aggregator does.
        let mut large = crate::fixtures::note("large", serde_json::json!({}));
        large["spec"]["text"] = "x".repeat(2 << 20).into();
        assert_eq!(running.admin.post(NOTES, &large).code, 201);
        assert!(!upload.is_finished());
        go.notify_one();
        assert_eq!(upload.join().unwrap().ok(), LENGTH);
    });
}

#[test]
fn a_write_runs_on_after_its_client_and_learns_that_its_body_was_cut() {
    let (sender, outcomes) = std::sync::mpsc::channel();
    let running = serve(notes().subresource(
        Route::put("upload"),
        |_, _, request: Request| async move {
            sender.send(None).unwrap();
            let body = request.bytes().await;
            tokio::time::sleep(Duration::from_millis(100)).await;
            sender.send(body.err().map(|error| error.code())).unwrap();
            Ok(Response::empty())
        },
    ));
    let mut connection = running
        .admin
        .with_header("content-length", "10")
        .begin("PUT", &at("upload"));
    connection.write_all(b"half").unwrap();
    assert_eq!(outcomes.recv().unwrap(), None);
    drop(connection);
    assert_eq!(outcomes.recv().unwrap(), Some(400));
}

struct Badge(Arc<AtomicBool>);

impl Authenticator for Badge {
    async fn authenticate(&self, credentials: &Credentials<'_>) -> Result<Option<User>> {
        Ok(
            (credentials.header("x-badge").is_some() && self.0.load(SeqCst))
                .then(|| User::new("visitor")),
        )
    }
}

#[test]
fn revoked_credentials_end_streams_and_sockets() {
    let (alive, valid) = (Alive::default(), Arc::new(AtomicBool::new(true)));
    let held = alive.clone();
    let delegate = notes().subresource(Route::get("log"), |_, _, request: Request| async move {
        Ok(if request.is_websocket() {
            super::websockets::deaf(&held)
        } else {
            idle(&held)
        })
    });
    let running = start(
        Server::builder()
            .resource(delegate)
            .authenticator(Badge(valid.clone())),
    );
    let visitor = running.admin.anonymous().with_header("x-badge", "1");
    let _log = visitor.watch(&at("log"));
    let mut socket = visitor.websocket(&at("log"));
    let mut watch = visitor.websocket(&format!("{NOTES}?watch=true"));
    assert_eq!(watch.event()["type"], "ADDED");
    alive.becomes(2);
    valid.store(false, SeqCst);
    assert_eq!(socket.closed(), (1001, "Unauthorized".into()));
    assert_eq!(watch.closed().0, 1000);
    alive.becomes(0);
}
