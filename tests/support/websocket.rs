use std::io::{Read, Write};

use bytes::Bytes;
use http::{HeaderMap, HeaderName};
use serde_json::Value;
use tungstenite::{Message, protocol::Role};

use super::{Client, Reply};

pub trait Duplex: Read + Write + Send {}
impl<T: Read + Write + Send> Duplex for T {}

/// The client's end of a WebSocket. Dropping it breaks the connection without a word.
pub struct WebSocket {
    /// Those of the 101.
    pub headers: HeaderMap,
    pub frames: tungstenite::WebSocket<Box<dyn Duplex>>,
}

impl Client {
    /// Opens a WebSocket as a browser would, which must get a 101.
    #[track_caller]
    pub fn websocket(&self, path: &str) -> WebSocket {
        match self
            .with_header("origin", "https://localhost")
            .try_websocket(path)
        {
            Ok(socket) => socket,
            Err(refusal) => panic!("GET {path}: {refusal:?}"),
        }
    }

    /// The code that a browser's handshake gets.
    pub fn websocket_code(&self, path: &str) -> u16 {
        let opened = self
            .with_header("origin", "https://localhost")
            .try_websocket(path);
        opened.map_or_else(|refusal| refusal.code, |_| 101)
    }

    /// With no Origin but the client's own. A refusal has a body only if it gives its length.
    pub fn try_websocket(&self, path: &str) -> Result<WebSocket, Box<Reply>> {
        let asking = self
            .with_header("connection", "Upgrade")
            .with_header("upgrade", "websocket")
            .with_header("sec-websocket-version", "13")
            .with_header("sec-websocket-key", "dGhlIHNhbXBsZSBub25jZQ==");
        let mut stream = asking.begin("GET", path);
        let (code, headers) = read_head(&mut stream);
        if code != 101 {
            let length = headers
                .get("content-length")
                .map_or(0, |length| length.to_str().unwrap().parse().unwrap());
            let mut body = vec![0; length];
            stream.read_exact(&mut body).unwrap();
            return Err(Box::new(Reply {
                code,
                headers,
                body: body.into(),
            }));
        }
        // The key and this answer are the example in RFC 6455.
        assert_eq!(
            headers["sec-websocket-accept"],
            "s3pPLMBiTxaQ9kYGzzhZRbK+xOo="
        );
        let stream: Box<dyn Duplex> = Box::new(stream);
        Ok(WebSocket {
            headers,
            frames: tungstenite::WebSocket::from_raw_socket(stream, Role::Client, None),
        })
    }
}

/// Reads no further than the blank line.
fn read_head(stream: &mut impl Read) -> (u16, HeaderMap) {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        let mut byte = [0];
        stream.read_exact(&mut byte).unwrap();
        head.extend(byte);
    }
    let head = String::from_utf8(head).unwrap();
    let code = head.split(' ').nth(1).unwrap().parse().unwrap();
    let fields = head.lines().skip(1).filter_map(|line| line.split_once(':'));
    let fields = fields.map(|(name, value)| {
        (
            name.parse::<HeaderName>().unwrap(),
            value.trim().parse().unwrap(),
        )
    });
    (code, fields.collect())
}

impl WebSocket {
    /// The subprotocol that the server chose, or `""`.
    pub fn protocol(&self) -> &str {
        self.headers
            .get("sec-websocket-protocol")
            .map_or("", |value| value.to_str().unwrap())
    }

    #[track_caller]
    pub fn send(&mut self, message: impl Into<Message>) {
        self.frames.send(message.into()).unwrap();
    }

    /// The next message that is no ping.
    #[track_caller]
    pub fn message(&mut self) -> Message {
        loop {
            match self.frames.read().unwrap() {
                Message::Ping(_) => {}
                message => return message,
            }
        }
    }

    /// The next message, which must be text.
    #[track_caller]
    pub fn text(&mut self) -> String {
        match self.message() {
            Message::Text(text) => text.as_str().into(),
            other => panic!("expected text, not {other:?}"),
        }
    }

    /// The next message, which must be one line of JSON.
    #[track_caller]
    pub fn event(&mut self) -> Value {
        let text = self.text();
        assert!(text.ends_with('\n'), "{text:?}");
        serde_json::from_str(&text).unwrap()
    }

    /// The code and reason of the server's close, which must come next.
    #[track_caller]
    pub fn closed(&mut self) -> (u16, String) {
        let Message::Close(Some(close)) = self.message() else {
            panic!("expected a close with a code")
        };
        let _ = self.frames.flush();
        (close.code.into(), close.reason.as_str().into())
    }

    /// Checks that the server answers a ping.
    #[track_caller]
    pub fn ping(&mut self) {
        self.send(Message::Ping(Bytes::from("there?")));
        assert_eq!(self.message(), Message::Pong(Bytes::from("there?")));
    }
}
