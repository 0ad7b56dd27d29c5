//! Watches over HTTP/1, whose framing is our own.

use std::{
    io::{BufRead, BufReader, Read},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use kube_delegate::{Authenticator, Credentials, Result, Server, Storage, User};
use serde_json::{Value, json};

use crate::{
    fixtures::{NOTES, Note, Running, note},
    support::Client,
};

fn send(client: &Client, targets: &[String]) -> impl BufRead + use<> {
    BufReader::new(client.pipeline(targets))
}

fn head(reply: &mut impl BufRead) -> Vec<String> {
    let head: Vec<_> = reply
        .lines()
        .map(Result::unwrap)
        .take_while(|line| !line.is_empty())
        .collect();
    assert!(head[0].ends_with(" 200 OK"), "{head:?}");
    head
}

fn chunk(reply: &mut impl BufRead) -> Vec<u8> {
    let length = usize::from_str_radix(&reply.lines().next().unwrap().unwrap(), 16).unwrap();
    let mut chunk = vec![0; length + 2];
    reply.read_exact(&mut chunk).unwrap();
    assert_eq!(chunk.split_off(length), b"\r\n");
    chunk
}

/// The names in the events of a chunked body, which must end properly.
fn chunked_names(reply: &mut impl BufRead) -> Vec<String> {
    let chunks = std::iter::repeat_with(|| chunk(reply)).take_while(|chunk| !chunk.is_empty());
    names(&Vec::from_iter(chunks.flatten()))
}

fn names(events: &[u8]) -> Vec<String> {
    let events = serde_json::Deserializer::from_slice(events).into_iter::<Value>();
    events
        .map(|event| {
            event.unwrap()["object"]["metadata"]["name"]
                .as_str()
                .unwrap()
                .into()
        })
        .collect()
}

fn holding(count: usize, bytes: usize) -> (Running, Vec<String>) {
    let running = Running::of(Storage::memory().delegate::<Note>());
    let names: Vec<_> = (0..count).map(|n| format!("n{n:02}")).collect();
    for name in &names {
        let mut note = note(name, json!({}));
        note["spec"]["text"] = json!("x".repeat(bytes));
        running.admin.post(NOTES, &note).ok();
    }
    (running, names)
}

#[test]
fn a_connection_goes_on_after_a_watch_has_ended() {
    let (Running { admin, .. }, all) = &holding(2, 10);
    let watch = format!("{NOTES}?watch=true&timeoutSeconds=1 HTTP/1.1");
    let mut replies = send(admin, &[watch.clone(), "/livez HTTP/1.1".into(), watch]);
    head(&mut replies);
    assert_eq!(&chunked_names(&mut replies), all);

    assert!(head(&mut replies).contains(&"content-length: 2".into()));
    let mut ok = [0; 2];
    replies.read_exact(&mut ok).unwrap();
    assert_eq!(&ok, b"ok");

    head(&mut replies);
    assert_eq!(&chunked_names(&mut replies), all);
}

#[test]
fn events_that_overfill_the_socket_arrive_whole() {
    let (Running { admin, .. }, all) = &holding(16, 1 << 20);
    let mut reply = send(admin, &[format!("{NOTES}?watch=true HTTP/1.1")]);
    head(&mut reply);
    // Time for the server to fill every buffer on the way.
    std::thread::sleep(std::time::Duration::from_millis(500));
    let mut events = Vec::new();
    while !events.ends_with(b"\n") || names(&events).len() < all.len() {
        events.extend(chunk(&mut reply));
    }
    assert_eq!(&names(&events), all);
}

#[test]
fn an_http_1_0_client_gets_no_chunks() {
    let (Running { admin, .. }, all) = &holding(2, 10);
    let (mut reply, mut body) = (
        send(
            admin,
            &[format!("{NOTES}?watch=true&timeoutSeconds=1 HTTP/1.0")],
        ),
        Vec::new(),
    );
    head(&mut reply);
    reply.read_to_end(&mut body).unwrap();
    assert_eq!(&names(&body), all);
}

/// Is asked again while a watch is open.
struct Brittle(Arc<AtomicBool>);

impl Authenticator for Brittle {
    async fn authenticate(&self, _: &Credentials<'_>) -> Result<Option<User>> {
        assert!(!self.0.load(SeqCst), "it has been broken");
        Ok(Some(User::new("robot").with_group("system:masters")))
    }
}

#[test]
fn a_watch_that_breaks_is_cut_off_and_not_ended() {
    let broken = Arc::new(AtomicBool::new(false));
    let builder = Server::builder().resource(Storage::memory().delegate::<Note>());
    let running = Running::start(builder.authenticator(Brittle(broken.clone())));
    let mut reply = send(
        &running.admin.anonymous(),
        &[format!("{NOTES}?watch=true HTTP/1.1")],
    );
    head(&mut reply);
    broken.store(true, SeqCst);
    let mut rest = Vec::new();
    let ended = reply.read_to_end(&mut rest).map_err(|error| error.kind());
    assert_eq!(
        (ended, &rest[..]),
        (Err(std::io::ErrorKind::UnexpectedEof), &b""[..])
    );
}
