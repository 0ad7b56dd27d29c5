//! Reading a request's body, within its limit.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, header};
use http_body::Body as _;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;

use crate::{
    base::error::{Error, Result},
    rest::{Change, MAX_BODY_BYTES, Syntax},
};

pub(crate) async fn read(mut body: Incoming) -> Result<Bytes> {
    if body.size_hint().lower() <= MAX_BODY_BYTES as u64 {
        match gather(Limited::new(&mut body, MAX_BODY_BYTES)).await {
            Ok(bytes) => return Ok(bytes),
            Err(error) if error.is::<LengthLimitError>() => {}
            Err(error) => return Err(Error::bad_request("the body was cut short").with_source(error)),
        }
    }
    // Closing on a client that is still sending can cost it the refusal, so a little more is thrown away.
    tokio::spawn(tokio::time::timeout(Duration::from_secs(2), async move {
        let mut rest = Limited::new(body, 4 * MAX_BODY_BYTES);
        while let Some(Ok(_)) = rest.frame().await {}
    }));
    Err(Error::too_large(format!("limit is {MAX_BODY_BYTES}")))
}

/// Frames are copied as they come: each one that is kept, however short, keeps a whole read buffer.
async fn gather<B: http_body::Body<Data = Bytes> + Unpin>(mut body: B) -> Result<Bytes, B::Error> {
    let mut gathered = Vec::new();
    while let Some(frame) = body.frame().await {
        let Ok(data) = frame?.into_data() else { continue };
        if gathered.is_empty() && body.is_end_stream() {
            return Ok(data);
        }
        gathered.extend_from_slice(&data);
    }
    Ok(gathered.into())
}

/// kubectl sends some bodies with no Content-Type.
pub(crate) fn syntax(headers: &HeaderMap) -> Result<Syntax> {
    match &*media_type(headers) {
        "" | "application/json" => Ok(Syntax::Json),
        "application/yaml" => Ok(Syntax::Yaml),
        _ => Err(unsupported("application/json, application/yaml")),
    }
}

/// A strategic merge patch must get 415, on which the garbage collector falls back to a merge patch.
pub(crate) fn patch_type(headers: &HeaderMap) -> Result<(Change, Syntax)> {
    match &*media_type(headers) {
        "application/merge-patch+json" => Ok((Change::MergePatch, Syntax::Json)),
        "application/json-patch+json" => Ok((Change::JsonPatch, Syntax::Json)),
        "application/apply-patch+yaml" => Ok((Change::Apply, Syntax::Yaml)),
        _ => {
            Err(unsupported("application/json-patch+json, application/merge-patch+json, application/apply-patch+yaml"))
        }
    }
}

fn media_type(headers: &HeaderMap) -> String {
    let value = headers.get(header::CONTENT_TYPE).map_or("", |value| value.to_str().unwrap_or("?"));
    value.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

fn unsupported(accepted: &str) -> Error {
    let message =
        format!("the body of the request was in an unknown format - accepted media types include: {accepted}");
    Error::new(415, "UnsupportedMediaType", message)
}

#[cfg(test)]
mod tests {
    use futures::{StreamExt, stream};
    use http_body::Frame;
    use http_body_util::StreamBody;

    use super::*;

    #[tokio::test]
    async fn a_frame_does_not_keep_its_read_buffer() {
        let buffer = Bytes::from(vec![b'x'; 8192]);
        let frames = stream::iter(0..3).map(|n| {
            assert!(buffer.is_unique());
            Ok::<_, Error>(Frame::data(buffer.slice(n..=n)))
        });
        assert_eq!(gather(StreamBody::new(frames)).await.unwrap(), "xxx");
    }
}
