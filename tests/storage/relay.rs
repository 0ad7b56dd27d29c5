//! A TCP relay in front of PostgreSQL, to inject the faults of a network.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

/// <https://www.postgresql.org/docs/current/protocol-message-formats.html#PROTOCOL-MESSAGE-FORMATS-SYNC>
const SYNC: &[u8] = b"S\0\0\0\x04";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Network {
    Sound,
    /// Connections are reset, and new ones too.
    Cut,
    /// Connections stay open, and nothing crosses them.
    Silent,
    /// Goes on until a request holds this text, delivers that, and is cut in place of the answer.
    CutAfter(&'static str),
    /// Goes on until a request holds this text, delivers all of that but the message that ends it, and is silent.
    StalledWithin(&'static str),
}

#[derive(Clone)]
pub(crate) struct Relay {
    pub(crate) url: String,
    network: Arc<Mutex<Network>>,
}

impl Relay {
    /// In front of the database at `url`, which is on `port`.
    pub(crate) fn to(url: &str, port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = url.replace(
            &format!(":{port}/"),
            &format!(":{}/", listener.local_addr().unwrap().port()),
        );
        let relay = Self {
            url,
            network: Arc::new(Mutex::new(Network::Sound)),
        };
        let shared = relay.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect(("127.0.0.1", port)) else {
                    continue;
                };
                for (from, to) in [
                    (client.try_clone().unwrap(), server.try_clone().unwrap()),
                    (server, client),
                ] {
                    let relay = shared.clone();
                    thread::spawn(move || relay.copy(from, to));
                }
            }
        });
        relay
    }

    pub(crate) fn set(&self, network: Network) {
        *self.network.lock().unwrap() = network;
    }

    fn copy(&self, mut from: TcpStream, mut to: TcpStream) {
        let mut buffer = vec![0; 1 << 16];
        to.set_nodelay(true).unwrap();
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            let (bytes, network) = (&buffer[..length], *self.network.lock().unwrap());
            match network {
                Network::Cut => break,
                Network::Silent => continue,
                Network::CutAfter(text)
                    if memchr::memmem::find(bytes, text.as_bytes()).is_some() =>
                {
                    self.set(Network::Cut)
                }
                Network::StalledWithin(text)
                    if memchr::memmem::find(bytes, text.as_bytes()).is_some() =>
                {
                    self.set(Network::Silent);
                    to.write_all(bytes.strip_suffix(SYNC).unwrap()).unwrap();
                    // Not even the end of the connection gets through.
                    while *self.network.lock().unwrap() == Network::Silent {
                        thread::sleep(std::time::Duration::from_millis(50));
                    }
                    break;
                }
                Network::Sound | Network::CutAfter(_) | Network::StalledWithin(_) => {}
            }
            if to.write_all(bytes).is_err() {
                break;
            }
        }
        // The other end may have gone first.
        let _ = to.shutdown(Shutdown::Both);
    }
}
