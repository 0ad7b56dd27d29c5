//! A webhook whose every byte a test chooses.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::Arc,
    thread,
};

use rustls::{
    ServerConfig, ServerConnection, StreamOwned, SupportedProtocolVersion,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};
use serde_json::Value;

pub(crate) struct Call {
    /// The path and the query.
    pub target: String,
    pub review: Value,
}

/// Serves until the tests end, and gives the port. After each answer it hangs up with no word to TLS, as Python does.
pub(crate) fn listen(
    chain: &str,
    key: &str,
    version: &'static SupportedProtocolVersion,
    answer: impl Fn(&Call) -> Vec<u8> + Send + Sync + 'static,
) -> u16 {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let chain = CertificateDer::pem_slice_iter(chain.as_bytes())
        .map(Result::unwrap)
        .collect();
    let key = provider
        .key_provider
        .load_private_key(PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap())
        .unwrap();
    let tls = ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(&[version])
        .unwrap()
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(CertifiedKey::new(
            chain, key,
        ))));
    let tls = Arc::new(tls);
    serve(move |stream| {
        let mut stream = BufReader::new(StreamOwned::new(
            ServerConnection::new(tls.clone()).unwrap(),
            stream,
        ));
        let head = read_head(&mut stream)?;
        let length = head
            .iter()
            .find_map(|line| line.strip_prefix("Content-Length: "));
        let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
        stream.read_exact(&mut body)?;
        let target = head[0].split(' ').nth(1).unwrap().to_owned();
        let call = Call {
            target,
            review: serde_json::from_slice(&body).unwrap_or_default(),
        };
        stream.get_mut().write_all(&answer(&call))?;
        stream.get_mut().flush()
    })
}

/// Runs `handle` for each connection to the port that it gives.
pub(super) fn serve(handle: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let handle = Arc::new(handle);
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let handle = handle.clone();
            thread::spawn(move || handle(stream));
        }
    });
    port
}

/// A request's lines, up to the empty one.
pub(super) fn read_head(stream: &mut impl BufRead) -> io::Result<Vec<String>> {
    let lines = stream
        .lines()
        .take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
    let head: Vec<String> = lines.collect::<io::Result<_>>()?;
    if head.is_empty() {
        Err(io::ErrorKind::UnexpectedEof.into())
    } else {
        Ok(head)
    }
}

/// `headers` are whole lines.
pub(crate) fn response(code: u16, headers: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    let body = body.as_ref();
    let head = format!(
        "HTTP/1.1 {code} X\r\nConnection: close\r\nContent-Length: {}\r\n{headers}\r\n",
        body.len()
    );
    [head.as_bytes(), body].concat()
}
