//! Reading a request's body, within its limit.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, header};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;

use crate::{
    base::{
        error::{BoxError, Error, Result},
        memory::{Allowance, Reservation},
    },
    http::Limits,
    rest::{Syntax, UpdateKind},
};

/// A body no longer than this is read without a reservation of memory.
const SMALL_BODY_BYTES: usize = 64 * 1024;

/// A body that holds its reservation for as long as it is kept.
struct Held {
    bytes: Vec<u8>,
    reservation: Option<Reservation>,
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

pub(crate) async fn read(mut body: Incoming, limits: &Limits, user: &str) -> Result<Bytes> {
    let limit = limits.max_object_bytes();
    let refusal = match gather(&mut body, limit, &limits.memory.bodies, user).await {
        Ok(bytes) => return Ok(bytes),
        Err(refusal) => refusal,
    };
    // Closing on a client that is still sending can cost it the refusal, so a little more is thrown away.
    tokio::spawn(tokio::time::timeout(Duration::from_secs(2), async move {
        let mut rest = Limited::new(body, 4 * limit);
        while let Some(Ok(_)) = rest.frame().await {}
    }));
    Err(refusal)
}

/// Frames are copied as they come: each one that is kept, however short, keeps a whole read buffer.
async fn gather<B>(body: &mut B, limit: usize, memory: &Allowance, user: &str) -> Result<Bytes>
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
{
    let too_large = || Error::too_large(format!("limit is {limit}"));
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    let expected = body
        .size_hint()
        .exact()
        .map_or(limit, |declared| declared as usize);
    let mut held = Held {
        bytes: Vec::new(),
        reservation: None,
    };
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|error| {
            Error::bad_request("the body was cut short").with_source(error.into())
        })?;
        let Ok(data) = frame.into_data() else {
            continue;
        };
        let length = held.bytes.len() + data.len();
        if length > limit {
            return Err(too_large());
        }
        if length > SMALL_BODY_BYTES && held.reservation.is_none() {
            held.reservation = Some(Box::pin(memory.reserve(user, expected)).await?);
        } else if held.bytes.is_empty() && body.is_end_stream() {
            return Ok(data);
        }
        held.bytes.extend_from_slice(&data);
    }
    Ok(Bytes::from_owner(held))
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
pub(crate) fn patch_type(headers: &HeaderMap) -> Result<(UpdateKind, Syntax)> {
    match &*media_type(headers) {
        "application/merge-patch+json" => Ok((UpdateKind::MergePatch, Syntax::Json)),
        "application/json-patch+json" => Ok((UpdateKind::JsonPatch, Syntax::Json)),
        "application/apply-patch+yaml" => Ok((UpdateKind::Apply, Syntax::Yaml)),
        _ => Err(unsupported(
            "application/json-patch+json, application/merge-patch+json, application/apply-patch+yaml",
        )),
    }
}

fn media_type(headers: &HeaderMap) -> String {
    let value = headers
        .get(header::CONTENT_TYPE)
        .map_or("", |value| value.to_str().unwrap_or("?"));
    value
        .split(';')
        .next()
        .unwrap_or_default()
        .trim()
        .to_ascii_lowercase()
}

fn unsupported(accepted: &str) -> Error {
    let message = format!(
        "the body of the request was in an unknown format - accepted media types include: {accepted}"
    );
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
        assert_eq!(
            gather(
                &mut StreamBody::new(frames),
                3,
                &crate::base::memory::RequestMemory::new(0).bodies,
                ""
            )
            .await
            .unwrap(),
            "xxx"
        );
    }
}
