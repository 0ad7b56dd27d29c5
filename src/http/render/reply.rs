//! A reply, before it is turned into a response.

use std::io::Write;

use bytes::Bytes;
use flate2::{Compression, write::GzEncoder};
use futures::{StreamExt, future::BoxFuture, stream::BoxStream};
use http::{HeaderMap, HeaderValue, Response, StatusCode, header};
use serde_json::Value;

use crate::{
    base::{
        error::{Error, Result},
        weight::{is_too_dense_to_read, while_parsed},
    },
    http::request::accept::Format,
    rest::Syntax,
    semantics::codec,
};

/// As in Go, nothing smaller is worth compressing.
const GZIP_THRESHOLD_BYTES: usize = 128 * 1024;
/// A reply or a chunk that is larger than this is sent in pieces.
pub(crate) const PIECE_BYTES: usize = 256 * 1024;

/// An error cuts the response off, so that the client cannot take it for complete.
pub(crate) type Chunks = BoxStream<'static, Result<Bytes>>;

pub(crate) enum Content {
    Whole(Bytes),
    Stream(Chunks),
}

pub(crate) struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub content: Content,
    /// The size of what is held until it has all been sent. A list or a watch accounts for its own chunks.
    pub held_bytes: usize,
    /// What takes over the connection after a 101.
    pub upgraded: Option<BoxFuture<'static, ()>>,
}

/// `json` as `write` indents it. `None` if its tree, or its spaces, would be many times its size. It is then
/// sent compact.
pub(super) fn laid_out(json: &[u8], write: impl FnOnce(Value) -> String) -> Result<Option<String>> {
    fn spaces(value: &Value, indent: usize) -> usize {
        let inside = |values: &mut dyn Iterator<Item = &Value>| {
            values.map(|it| spaces(it, indent + 2)).sum()
        };
        indent
            + match value {
                Value::Object(fields) => inside(&mut fields.values()),
                Value::Array(items) => inside(&mut items.iter()),
                Value::String(text) => indent * text.matches('\n').count(),
                _ => 0,
            }
    }
    if is_too_dense_to_read(json) {
        return Ok(None);
    }
    while_parsed(json, || {
        let value = serde_json::from_slice(json).map_err(Error::internal)?;
        Ok((spaces(&value, 0) <= (1 << 20) + 3 * json.len()).then(|| write(value)))
    })
}

impl Reply {
    pub(crate) fn new(status: StatusCode, content_type: &'static str, content: Content) -> Self {
        let mut headers = HeaderMap::with_capacity(6);
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
        Self {
            status,
            headers,
            held_bytes: match &content {
                Content::Whole(bytes) => bytes.len(),
                Content::Stream(_) => 0,
            },
            content,
            upgraded: None,
        }
    }

    /// A 101, after which `session` has the connection.
    pub(crate) fn switching(headers: HeaderMap, session: BoxFuture<'static, ()>) -> Self {
        let content = Content::Whole(Bytes::new());
        Self {
            status: StatusCode::SWITCHING_PROTOCOLS,
            headers,
            content,
            held_bytes: 0,
            upgraded: Some(session),
        }
    }

    /// One JSON document, in the syntax that was asked for.
    pub(crate) fn document(status: StatusCode, json: Bytes, format: Format) -> Result<Self> {
        let bytes = match format.syntax {
            Syntax::Yaml => laid_out(&json, |value| codec::yaml::to_string(&value))?
                .unwrap_or_else(|| codec::yaml::from_json(&json))
                .into(),
            Syntax::Json if format.pretty => {
                laid_out(&json, |value| format!("{value:#}\n"))?.map_or(json, Bytes::from)
            }
            Syntax::Json => json,
        };
        let compress = format.gzip && bytes.len() > GZIP_THRESHOLD_BYTES;
        let reply = Self::new(status, format.content_type(), Content::Whole(bytes));
        Ok(if compress { reply.compressed() } else { reply })
    }

    pub(crate) fn value(status: StatusCode, value: &Value, format: Format) -> Result<Self> {
        Self::document(status, value.to_string().into(), format)
    }

    pub(crate) fn refusal(error: &Error, syntax: Syntax) -> Self {
        let (status, format) = (
            error.to_status(),
            Format {
                syntax,
                ..Format::JSON
            },
        );
        let text = if syntax == Syntax::Yaml {
            codec::yaml::to_string(&status)
        } else {
            format!("{status}\n")
        };
        let code = StatusCode::from_u16(error.code()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut reply = Self::new(code, format.content_type(), Content::Whole(text.into()));
        reply.headers.extend(
            error
                .retry_after_seconds()
                .map(|seconds| (header::RETRY_AFTER, seconds.into())),
        );
        reply
    }

    pub(crate) fn compressed(mut self) -> Self {
        let chunks = match self.content {
            Content::Whole(bytes) => pieces(bytes),
            Content::Stream(chunks) => chunks,
        };
        let encoder = GzEncoder::new(Vec::new(), Compression::fast());
        let compressed = futures::stream::try_unfold(Some((chunks, encoder)), |state| async move {
            let Some((mut chunks, mut encoder)) = state else {
                return Ok(None);
            };
            let Some(chunk) = chunks.next().await.transpose()? else {
                return Ok(Some((
                    encoder.finish().map_err(Error::internal)?.into(),
                    None,
                )));
            };
            encoder.write_all(&chunk).map_err(Error::internal)?;
            Ok(Some((
                std::mem::take(encoder.get_mut()).into(),
                Some((chunks, encoder)),
            )))
        });
        self.headers
            .insert(header::CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        self.headers
            .insert(header::VARY, HeaderValue::from_static("Accept-Encoding"));
        Self {
            content: Content::Stream(compressed.boxed()),
            ..self
        }
    }

    /// A request ends when its last chunk is taken. Handed over whole, a large reply would wait for
    /// its client with no slot and no deadline, and a shutdown would not wait for it.
    pub(crate) fn paced(mut self) -> Self {
        match self.content {
            Content::Whole(bytes) if bytes.len() > PIECE_BYTES => {
                self.headers
                    .insert(header::CONTENT_LENGTH, bytes.len().into());
                Self {
                    content: Content::Stream(futures::stream::iter([Ok(bytes)]).boxed()),
                    ..self
                }
            }
            _ => self,
        }
    }

    pub(crate) fn into_response<B>(self, body: impl FnOnce(Content) -> B) -> Response<B> {
        let mut response = Response::new(body(self.content));
        (*response.status_mut(), *response.headers_mut()) = (self.status, self.headers);
        response
    }

    pub(crate) fn warn(&mut self, warning: &str) {
        let quoted = warning.replace('\\', "\\\\").replace('"', "\\\"");
        if let Ok(value) = HeaderValue::from_bytes(format!("299 - \"{quoted}\"").as_bytes()) {
            self.headers.append(header::WARNING, value);
        }
    }
}

fn pieces(bytes: Bytes) -> Chunks {
    let starts = (0..bytes.len()).step_by(PIECE_BYTES);
    let piece = move |start: usize| Ok(bytes.slice(start..bytes.len().min(start + PIECE_BYTES)));
    futures::stream::iter(starts.map(piece)).boxed()
}
