use std::{
    io::{Read, Write},
    net::TcpStream,
    sync::{Arc, LazyLock, OnceLock, mpsc},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::TokioExecutor,
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use serde_json::Value;
use tokio::runtime::Runtime;
use tokio_util::task::AbortOnDropHandle;

use super::PATIENCE;

type BoxError = Box<dyn std::error::Error + Send + Sync>;
type Pool = legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>;

/// Connections live here, so that they outlast any one test's runtime.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build()
        .unwrap()
});

fn block_on<T: Send + 'static>(
    work: impl Future<Output = Result<T, BoxError>> + Send + 'static,
) -> Result<T, BoxError> {
    let (sender, receiver) = mpsc::channel();
    let _task =
        AbortOnDropHandle::new(RUNTIME.spawn(async move { sender.send(work.await).is_ok() }));
    receiver.recv_timeout(PATIENCE)?
}

/// A blocking HTTPS client for one loopback port. It keeps its connection open, and clones share it.
#[derive(Clone)]
pub struct Client {
    port: u16,
    ca: String,
    server_name: String,
    identity: Option<(String, String)>,
    http1: bool,
    headers: Vec<(String, String)>,
    pool: Arc<OnceLock<Pool>>,
}

impl Client {
    /// An anonymous client that trusts the PEM bundle `ca`.
    pub fn new(port: u16, ca: &str) -> Self {
        let server_name = "127.0.0.1".into();
        Self {
            port,
            ca: ca.into(),
            server_name,
            identity: None,
            http1: false,
            headers: vec![],
            pool: Arc::default(),
        }
    }

    /// For a kubeconfig in JSON that has one cluster on loopback, and one user with a token.
    pub fn of_kubeconfig(json: &str) -> Self {
        let config: Value = serde_json::from_str(json).unwrap();
        let cluster = &config["clusters"][0]["cluster"];
        let port = cluster["server"]
            .as_str()
            .unwrap()
            .rsplit(':')
            .next()
            .unwrap()
            .parse()
            .unwrap();
        let ca = BASE64_STANDARD
            .decode(cluster["certificate-authority-data"].as_str().unwrap())
            .unwrap();
        Self::new(port, std::str::from_utf8(&ca).unwrap())
            .with_token(config["users"][0]["user"]["token"].as_str().unwrap())
    }

    /// Without TLS, for local tools such as ChromeDriver.
    pub fn plain(port: u16) -> Self {
        Self::new(port, "")
    }

    pub fn with_token(&self, token: &str) -> Self {
        self.with_header("authorization", &format!("Bearer {token}"))
    }

    /// Without the headers that were added.
    pub fn anonymous(&self) -> Self {
        Self {
            headers: Vec::new(),
            ..self.clone()
        }
    }

    /// Adds a header to every request. A Content-Type given here overrides each method's own.
    pub fn with_header(&self, name: &str, value: &str) -> Self {
        let mut client = self.clone();
        client.headers.push((name.into(), value.into()));
        client
    }

    /// Presents a client certificate. Both are PEM; they are not checked to belong together.
    pub fn with_certificate(&self, cert: &str, key: &str) -> Self {
        Self {
            identity: Some((cert.into(), key.into())),
            ..self.reconnected()
        }
    }

    /// Expects the server's certificate to be for `name`.
    pub fn with_server_name(&self, name: &str) -> Self {
        Self {
            server_name: name.into(),
            ..self.reconnected()
        }
    }

    /// Does not offer HTTP/2.
    pub fn http1(&self) -> Self {
        Self {
            http1: true,
            ..self.reconnected()
        }
    }

    /// The same client, with a connection of its own.
    pub fn reconnected(&self) -> Self {
        Self {
            pool: Arc::default(),
            ..self.clone()
        }
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Reply {
        self.send("GET", path, "", "")
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: &Value) -> Reply {
        self.send("POST", path, "application/json", body.to_string())
    }

    #[track_caller]
    pub fn put(&self, path: &str, body: &Value) -> Reply {
        self.send("PUT", path, "application/json", body.to_string())
    }

    /// A merge patch.
    #[track_caller]
    pub fn patch(&self, path: &str, body: &Value) -> Reply {
        self.send(
            "PATCH",
            path,
            "application/merge-patch+json",
            body.to_string(),
        )
    }

    /// A server-side apply. `path` must name the `fieldManager`.
    #[track_caller]
    pub fn apply(&self, path: &str, body: &Value) -> Reply {
        self.send(
            "PATCH",
            path,
            "application/apply-patch+yaml",
            body.to_string(),
        )
    }

    #[track_caller]
    pub fn delete(&self, path: &str) -> Reply {
        self.send("DELETE", path, "", "")
    }

    /// Any request. An empty `content_type` sends none.
    #[track_caller]
    pub fn send(
        &self,
        method: &str,
        path: &str,
        content_type: &str,
        body: impl Into<Bytes>,
    ) -> Reply {
        match self.try_send(method, path, content_type, body) {
            Ok(reply) => reply,
            Err(error) => panic!("{method} {path}: {error:?}"),
        }
    }

    /// For when there may be no HTTP answer at all.
    pub fn try_send(
        &self,
        method: &str,
        path: &str,
        content_type: &str,
        body: impl Into<Bytes>,
    ) -> Result<Reply, BoxError> {
        let response = self.open(method, path, content_type, body.into())?;
        block_on(async { Reply::read(response.await?).await })
    }

    /// The code that a GET gets, or 0 if there is no answer.
    pub fn code(&self, path: &str) -> u16 {
        self.try_send("GET", path, "", "")
            .map_or(0, |reply| reply.code)
    }

    /// The value of one series of `/metrics`, named with all its labels.
    #[track_caller]
    pub fn metric(&self, series: &str) -> Option<f64> {
        let metrics = self.get("/metrics").text();
        metrics
            .lines()
            .find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }

    /// Opens a watch, which must get a 200. `path` includes `watch=true`.
    #[track_caller]
    pub fn watch(&self, path: &str) -> Events {
        let response = self.open("GET", path, "", Bytes::new()).unwrap();
        let response = block_on(async { Ok(response.await?) }).unwrap();
        assert_eq!(
            response.status(),
            200,
            "GET {path}: {:?}",
            block_on(Reply::read(response))
        );
        let (sender, lines) = mpsc::channel();
        let reader = RUNTIME.spawn(async move {
            let (mut body, mut buffer) = (response.into_body(), Vec::new());
            while let Some(Ok(frame)) = body.frame().await {
                buffer.extend(frame.into_data().unwrap_or_default());
                while let Some(end) = memchr::memchr(b'\n', &buffer) {
                    let _ = sender.send(buffer.drain(..=end).collect());
                }
            }
        });
        Events {
            lines,
            _reader: AbortOnDropHandle::new(reader),
        }
    }

    /// A get whose body is left where it is.
    pub fn unread(&self, path: &str) -> Response<Incoming> {
        let response = self.open("GET", path, "", Bytes::new()).unwrap();
        block_on(async { Ok(response.await?) }).unwrap()
    }

    /// A request to await, whose body can be read as it comes.
    pub fn open(
        &self,
        method: &str,
        path: &str,
        content_type: &str,
        body: Bytes,
    ) -> Result<legacy::ResponseFuture, BoxError> {
        let scheme = if self.ca.is_empty() { "http" } else { "https" };
        let mut request = Request::builder()
            .method(method)
            .uri(format!("{scheme}://127.0.0.1:{}{path}", self.port));
        for (name, value) in &self.headers {
            request = request.header(name, value.as_bytes());
        }
        let mut request = request.body(Full::new(body))?;
        if !content_type.is_empty() {
            request
                .headers_mut()
                .entry("content-type")
                .or_insert(content_type.parse()?);
        }
        Ok(self.pool.get_or_init(|| self.connect()).request(request))
    }

    /// Sends a GET for each `target HTTP/version` down a new connection, and leaves the replies to be read as bytes.
    pub fn pipeline(&self, targets: &[String]) -> impl Read + use<> {
        self.write_heads(
            targets
                .iter()
                .map(|target| format!("GET {target}"))
                .collect(),
        )
    }

    /// Sends the head of a request down a new HTTP/1.1 connection, and leaves the rest to the caller.
    pub fn begin(&self, method: &str, path: &str) -> impl Read + Write + Send + use<> {
        self.write_heads(vec![format!("{method} {path} HTTP/1.1")])
    }

    fn write_heads(&self, first_lines: Vec<String>) -> impl Read + Write + Send + use<> {
        let socket = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let session = rustls::ClientConnection::new(
            self.tls().into(),
            self.server_name.clone().try_into().unwrap(),
        );
        let mut stream = rustls::StreamOwned::new(session.unwrap(), socket);
        let headers: String = self
            .headers
            .iter()
            .map(|(name, value)| format!("{name}: {value}\r\n"))
            .collect();
        let requests = first_lines
            .iter()
            .map(|line| format!("{line}\r\nHost: localhost\r\n{headers}\r\n"));
        stream
            .write_all(requests.collect::<String>().as_bytes())
            .unwrap();
        stream
    }

    fn tls(&self) -> rustls::ClientConfig {
        let certificates = |pem: &str| {
            CertificateDer::pem_slice_iter(pem.as_bytes())
                .map(Result::unwrap)
                .collect::<Vec<_>>()
        };
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(certificates(&self.ca));
        let tls = rustls::ClientConfig::builder_with_provider(provider.clone());
        let tls = tls
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots);
        match &self.identity {
            Some((cert, key)) => {
                let key = provider
                    .key_provider
                    .load_private_key(PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap());
                let identity = rustls::sign::CertifiedKey::new(certificates(cert), key.unwrap());
                tls.with_client_cert_resolver(Arc::new(rustls::sign::SingleCertAndKey::from(
                    identity,
                )))
            }
            None => tls.with_no_client_auth(),
        }
    }

    fn connect(&self) -> Pool {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let name = FixedServerNameResolver::new(self.server_name.clone().try_into().unwrap());
        let https = HttpsConnectorBuilder::new()
            .with_tls_config(self.tls())
            .https_or_http()
            .with_server_name_resolver(name);
        let https = https.enable_http1();
        let https = if self.http1 {
            https.wrap_connector(tcp)
        } else {
            https.enable_http2().wrap_connector(tcp)
        };
        legacy::Client::builder(TokioExecutor::new()).build(https)
    }
}

/// A whole response.
#[derive(Clone, Debug)]
pub struct Reply {
    pub code: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Reply {
    /// The rest of a response that was left [unread](Client::unread).
    pub fn finish(response: Response<Incoming>) -> Result<Self, BoxError> {
        block_on(Self::read(response))
    }

    async fn read(response: Response<Incoming>) -> Result<Self, BoxError> {
        let (head, body) = response.into_parts();
        Ok(Self {
            code: head.status.as_u16(),
            headers: head.headers,
            body: body.collect().await?.to_bytes(),
        })
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }

    /// The JSON body of what must be a success.
    #[track_caller]
    pub fn ok(&self) -> Value {
        assert!(
            (200..300).contains(&self.code),
            "{}: {}",
            self.code,
            self.text()
        );
        self.json()
    }

    /// The first value of a header, or `""`.
    pub fn header(&self, name: &str) -> &str {
        self.headers
            .get(name)
            .map_or("", |value| value.to_str().unwrap())
    }
}

/// A watch's events, until it ends. Dropping this closes it.
pub struct Events {
    lines: mpsc::Receiver<Vec<u8>>,
    _reader: AbortOnDropHandle<()>,
}

impl Events {
    /// The next event, which must come.
    #[track_caller]
    pub fn event(&mut self) -> Value {
        self.next().expect("the watch ended")
    }

    /// The next event, if one comes in that time.
    pub fn within(&mut self, time: Duration) -> Option<Value> {
        self.lines
            .recv_timeout(time)
            .ok()
            .map(|line| serde_json::from_slice(&line).unwrap())
    }
}

impl Iterator for Events {
    type Item = Value;

    #[track_caller]
    fn next(&mut self) -> Option<Value> {
        match self.lines.recv_timeout(PATIENCE) {
            Ok(line) => Some(serde_json::from_slice(&line).unwrap()),
            Err(mpsc::RecvTimeoutError::Disconnected) => None,
            Err(mpsc::RecvTimeoutError::Timeout) => {
                panic!("the watch neither sent an event nor ended")
            }
        }
    }
}
