//! A webhook's HTTP response.

use std::{
    error::Error,
    io::{self, Read},
    time::Duration,
};

use flate2::read::MultiGzDecoder;
use http::{HeaderName, Response, Version, header, response::Parts};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use serde_json::Value;

use super::Failure;
use crate::base::object_size;
use crate::{base::error::BoxError, semantics::codec};

/// How much of a failure's text is passed on.
const MAX_MESSAGE_BYTES: usize = 2048;

#[derive(Debug, thiserror::Error)]
#[error("length limit exceeded")]
pub(super) struct TooLarge;

pub(super) struct Answer {
    head: Parts,
    body: Vec<u8>,
}

impl Answer {
    /// `limit` holds both before and after decompression.
    pub(super) async fn read(response: Response<Incoming>, limit: usize) -> Result<Self, BoxError> {
        let (head, body) = response.into_parts();
        let mut answer = Self {
            head,
            body: Vec::new(),
        };
        let mut frames = Limited::new(body, limit);
        while let Some(frame) = frames.frame().await {
            match frame {
                Ok(frame) => answer
                    .body
                    .extend_from_slice(&frame.into_data().unwrap_or_default()),
                // Python's servers, for one, hang up with no word to TLS. A review that is cut short will not parse.
                Err(error) if answer.ends_with_connection() && is_hang_up(&*error) => break,
                Err(error) if error.is::<LengthLimitError>() => return Err(TooLarge.into()),
                Err(error) => return Err(error),
            }
        }
        if answer
            .header(header::CONTENT_ENCODING)
            .is_some_and(|encoding| encoding.eq_ignore_ascii_case("gzip"))
        {
            let compressed = std::mem::take(&mut answer.body);
            MultiGzDecoder::new(&*compressed)
                .take(limit as u64 + 1)
                .read_to_end(&mut answer.body)?;
            if answer.body.len() > limit {
                return Err(TooLarge.into());
            }
        }
        Ok(answer)
    }

    pub(super) fn code(&self) -> u16 {
        self.head.status.as_u16()
    }

    fn header(&self, name: HeaderName) -> Option<&str> {
        self.head.headers.get(name)?.to_str().ok()
    }

    fn ends_with_connection(&self) -> bool {
        self.head.version < Version::HTTP_2
            && self.header(header::CONTENT_LENGTH).is_none()
            && self.header(header::TRANSFER_ENCODING).is_none()
    }

    /// The `Location` to go to instead.
    pub(super) fn redirect(&self) -> Option<&str> {
        self.header(header::LOCATION)
            .filter(|_| matches!(self.code(), 301..=303 | 307 | 308))
    }

    /// How long the webhook asks us to wait before we try again. A date asks for nothing.
    pub(super) fn retry_after(&self) -> Option<Duration> {
        let seconds: i64 = self.header(header::RETRY_AFTER)?.parse().ok()?;
        matches!(self.code(), 429 | 500..)
            .then(|| Duration::from_secs(seconds.try_into().unwrap_or(0)))
    }

    /// The body, which may be JSON or YAML whatever its `Content-Type` says.
    pub(super) fn review(self) -> Result<Value, Failure> {
        if !matches!(self.code(), 200..=206) {
            return Err(Failure {
                message: self.describe_failure(),
                code: self.code(),
            });
        }
        let is_json = self.body.trim_ascii_start().starts_with(b"{");
        let parsed = if is_json {
            codec::json::parse(&self.body)
        } else {
            codec::yaml::parse(&self.body, object_size::DEFAULT)
        };
        match parsed {
            Ok(parsed) if parsed.value.is_object() => Ok(parsed.value),
            Ok(_) => Err(format!(
                "the response, of {} bytes, is not an object",
                self.body.len()
            )
            .into()),
            Err(why) => Err(format!("cannot parse the response: {why:.512}").into()),
        }
    }

    fn describe_failure(&self) -> String {
        let status: Value = serde_json::from_slice(&self.body).unwrap_or_default();
        if let Some(message) = status["message"]
            .as_str()
            .filter(|_| status["kind"] == "Status")
        {
            return format!("{message:.MAX_MESSAGE_BYTES$}");
        }
        match self.code() {
            404 => "the server could not find the requested resource".into(),
            429 => "the server has received too many requests and has asked us to try again later"
                .into(),
            503 => "the server is currently unable to handle the request".into(),
            500.. => {
                let text =
                    String::from_utf8_lossy(&self.body[..self.body.len().min(MAX_MESSAGE_BYTES)]);
                format!(
                    "an error on the server ({:?}) has prevented the request from succeeding",
                    text.trim()
                )
            }
            code => format!("the server responded with the status code {code}"),
        }
    }
}

fn is_hang_up(error: &(dyn Error + 'static)) -> bool {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    causes
        .filter_map(|cause| cause.downcast_ref::<io::Error>())
        .any(|io| io.kind() == io::ErrorKind::UnexpectedEof)
}
