//! How much memory a write needs. A patch of a few bytes parses its whole object, so the stored object counts too.

use std::{future::poll_fn, pin::Pin};

use memchr::{memchr, memchr_iter, memmem};
use serde::de::IgnoredAny;

use super::{Body, Call, Syntax, UpdateKind};
use crate::base::{blocking, error::Result, object::Encoded, timing};

/// A write that needs less takes about a millisecond, and the number of requests in flight bounds its memory.
const LARGE_WRITE_BYTES: usize = 1024 * 1024;
/// A write holds the old object, the new one, and what it derives from them: managedFields, reviews and JSON.
const COPIES_PER_WRITE: usize = 3;

/// What serde_json allocates for a map with a few fields, for a short list, and for a field or an item.
const MAP_BYTES: usize = 640;
const LIST_BYTES: usize = 128;
const ITEM_BYTES: usize = 64;

/// A document that is more aliases than this is refused.
const ALIAS_GROWTH: usize = 100;
/// A JSON patch may copy as much as an object may hold, which can take this many times as much once parsed.
const COPY_GROWTH: usize = 100;

impl Call<'_> {
    /// Awaits `write` once there is memory to parse `stored`, and a body whose [size](Self::parsed_size) is given.
    ///
    /// Take the object's lock first, so that no write holds memory while it waits for another.
    pub(super) async fn with_memory<T>(
        self,
        stored: Option<&Encoded>,
        body_bytes: usize,
        mut write: Pin<&mut impl Future<Output = Result<T>>>,
    ) -> Result<T> {
        let stored_bytes = stored.map_or(0, |stored| parsed_json_size(stored.as_ref()));
        let bytes = stored_bytes
            .saturating_add(body_bytes)
            .saturating_mul(COPIES_PER_WRITE);
        let is_large = bytes >= LARGE_WRITE_BYTES;
        let _reservation = match self.memory {
            Some(memory) if is_large => {
                Some(Box::pin(memory.objects.reserve(&self.ctx.user().name, bytes)).await?)
            }
            _ => None,
        };
        timing::check_deadline()?;
        poll_fn(|cx| blocking::if_slow(is_large, || write.as_mut().poll(cx))).await
    }

    /// About how much memory `body` can take once it is parsed and expanded.
    pub(super) fn parsed_size(self, body: &Body, kind: UpdateKind) -> usize {
        let bytes = &body.bytes[..];
        let as_json = parsed_json_size(bytes);
        match body.syntax {
            Syntax::Json if kind == UpdateKind::JsonPatch && may_copy(bytes) => {
                as_json.saturating_add(self.max_object_bytes.saturating_mul(COPY_GROWTH))
            }
            Syntax::Json => as_json,
            Syntax::Yaml if is_json(bytes) => as_json,
            Syntax::Yaml => {
                // In YAML any `:` or `?` can begin a map, and any `-` a list or an item.
                let marks = count(b':', bytes) + count(b'?', bytes) + count(b'-', bytes);
                let as_yaml = as_json.saturating_add(marks.saturating_mul(MAP_BYTES));
                let may_alias = memchr(b'&', bytes).is_some() && memchr(b'*', bytes).is_some();
                if may_alias {
                    as_yaml.saturating_mul(ALIAS_GROWTH)
                } else {
                    as_yaml
                }
            }
        }
    }
}

/// The estimate can be 100 times the length of the text.
fn parsed_json_size(json: &[u8]) -> usize {
    json.len()
        + count(b'{', json) * MAP_BYTES
        + count(b'[', json) * LIST_BYTES
        + count(b',', json) * ITEM_BYTES
}

fn count(byte: u8, text: &[u8]) -> usize {
    memchr_iter(byte, text).count()
}

/// Most applies are JSON, although they say that they are YAML.
fn is_json(bytes: &[u8]) -> bool {
    blocking::if_large(bytes.len(), || {
        serde_json::from_slice::<IgnoredAny>(bytes).is_ok()
    })
}

/// The letters of the word `copy` may be escaped.
fn may_copy(patch: &[u8]) -> bool {
    [r#""copy""#, r"\u006", r"\u007"]
        .iter()
        .any(|spelling| memmem::find(patch, spelling.as_bytes()).is_some())
}
