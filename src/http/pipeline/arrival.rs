//! The memory that a request takes before anything is known of it.

use http::HeaderMap;
use http_body::Body;

use crate::{
    base::{
        budget::{self, Held, Use},
        error::{Error, Result},
    },
    http::transport::connection::STREAM_WINDOW_BYTES,
};

/// What a request or a watch takes, what each of its headers adds to its text, and each byte of its query once that is parsed.
const REQUEST_BYTES: usize = 10 << 10;
const HEADER_BYTES: usize = 128;
const BYTES_PER_QUERY_BYTE: usize = 20;
pub(super) const OUT_OF_MEMORY: &str = "The server is short of memory, please try again later.";

/// Holds what a request takes from the moment that it arrives, with as much of its body as can arrive unasked.
pub(crate) fn memory_for(request: &http::Request<impl Body>) -> Result<Held> {
    let (uri, headers, body) = (request.uri(), request.headers(), request.body());
    let window = u64::from(STREAM_WINDOW_BYTES);
    let bytes = REQUEST_BYTES
        + uri.path().len()
        + uri.query().map_or(0, str::len) * BYTES_PER_QUERY_BYTE
        + headers.len() * HEADER_BYTES
        + text_bytes(headers)
        + body.size_hint().upper().map_or(window, |it| it.min(window)) as usize;
    let held = budget::of_process().try_hold(Use::Arrival, bytes);
    held.ok_or_else(|| Error::too_many_requests(OUT_OF_MEMORY))
}

pub(super) fn text_bytes(headers: &HeaderMap) -> usize {
    (headers.iter())
        .map(|(name, value)| name.as_str().len() + value.len())
        .sum()
}
