//! One call to a webhook, with its redirects and retries.

use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, Uri, header};
use http_body_util::Full;
use hyper_rustls::HttpsConnector;
use hyper_util::{
    client::legacy,
    rt::{TokioExecutor, TokioTimer},
};
use serde_json::Value;

use super::{
    address::{self, ClientConfig},
    answer::{Answer, TooLarge},
    connector::{self, Connector},
};
use crate::base::error::{BoxError, chain};

const MAX_IDLE_CONNECTIONS: usize = 25;
/// Go's client counts the first request among these.
const MAX_REQUESTS_WITH_REDIRECTS: usize = 10;
/// <https://github.com/kubernetes/kubernetes/blob/master/staging/src/k8s.io/client-go/rest/with_retry.go>
const MAX_RETRIES: usize = 10;
/// Room for a patch that replaces the largest object, even if it is sent as an array of bytes.
const MAX_ANSWER_BYTES: usize = 16 << 20;
const TOO_LARGE: u16 = 413;

/// The connections to one webhook.
pub(crate) struct Client {
    uri: Uri,
    timeout: Duration,
    http: legacy::Client<HttpsConnector<Connector>, Full<Bytes>>,
}

/// Why a call gave no usable answer.
#[derive(Clone)]
pub(crate) struct Failure {
    pub message: String,
    /// The webhook's HTTP status, or else the code that kube-apiserver's metrics give this kind of failure.
    pub code: u16,
}

impl Failure {
    /// Whether the request was too large for the webhook, or the answer for us.
    pub(crate) fn is_too_large(&self) -> bool {
        self.code == TOO_LARGE
    }
}

impl From<String> for Failure {
    fn from(message: String) -> Self {
        Self { message, code: 400 }
    }
}

impl Client {
    /// Without a `cluster`, only DNS can find a Service.
    pub(crate) fn new(
        config: &ClientConfig,
        timeout_seconds: u64,
        cluster: Option<&kube::Client>,
    ) -> Result<Self, BoxError> {
        let uri = config.uri(timeout_seconds)?;
        let http = legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_max_idle_per_host(MAX_IDLE_CONNECTIONS)
            .http1_title_case_headers(true)
            .http1_allow_obsolete_multiline_headers_in_responses(true)
            .http1_allow_spaces_after_header_name_in_responses(true)
            .build(connector::https(config, &uri, cluster)?);
        Ok(Self {
            uri,
            timeout: Duration::from_secs(timeout_seconds),
            http,
        })
    }

    /// Posts a review, and gives the one that comes back.
    pub(crate) async fn post(&self, review: Vec<u8>) -> Result<Value, Failure> {
        let outcome =
            tokio::time::timeout(self.timeout, self.post_with_retries(review.into())).await;
        match outcome.unwrap_or_else(|_| Err("context deadline exceeded".into())) {
            Ok(answer) => answer.review(),
            Err(error) => {
                let failure = Failure::from(format!("Post \"{}\": {}", self.uri, chain(&*error)));
                Err(if error.is::<TooLarge>() {
                    Failure {
                        code: TOO_LARGE,
                        ..failure
                    }
                } else {
                    failure
                })
            }
        }
    }

    /// Only the webhook can ask for another try. A lost connection gets none, since the webhook may have acted.
    async fn post_with_retries(&self, review: Bytes) -> Result<Answer, BoxError> {
        let mut answer = self.post_with_redirects(review.clone()).await?;
        for _ in 0..MAX_RETRIES {
            let Some(pause) = answer.retry_after() else {
                break;
            };
            tokio::time::sleep(pause.min(self.timeout)).await;
            answer = self.post_with_redirects(review.clone()).await?;
        }
        Ok(answer)
    }

    async fn post_with_redirects(&self, mut body: Bytes) -> Result<Answer, BoxError> {
        // Many webhooks send the request back beside their response.
        let limit = MAX_ANSWER_BYTES + body.len();
        let mut uri = self.uri.clone();
        let mut method = Method::POST;
        for _ in 0..MAX_REQUESTS_WITH_REDIRECTS {
            let request = Request::builder()
                .method(&method)
                .uri(&uri)
                .header(header::CONTENT_TYPE, "application/json")
                .header(header::ACCEPT, "application/json, */*")
                .header(header::USER_AGENT, "kube-delegate-admission")
                .body(Full::new(body.clone()))?;
            let answer = Answer::read(self.http.request(request).await?, limit).await?;
            let Some(location) = answer.redirect() else {
                return Ok(answer);
            };
            uri = address::redirected(&uri, location)?;
            if !matches!(answer.code(), 307 | 308) {
                method = Method::GET;
                body = Bytes::new();
            }
        }
        Err(format!("stopped after {MAX_REQUESTS_WITH_REDIRECTS} redirects").into())
    }
}
