//! How much memory a write needs. A patch of a few bytes parses its whole object, so the stored object counts too.
//!
//! A get that needs a converter keeps its object parsed while it waits, so it reserves as a write does.

use std::{future::poll_fn, pin::Pin};

use memchr::{memchr_iter, memmem};
use serde::de::IgnoredAny;

use super::{Body, Call, Endpoint, Syntax, UpdateKind};
use crate::base::{
    blocking,
    error::{Error, Result},
    object::Encoded,
    timing,
    weight::{self, MAP_BYTES},
};

/// The number of requests in flight bounds the memory of the writes that need less.
const RESERVED_FROM_BYTES: usize = 256 << 10;
/// A write that needs less takes about a millisecond.
const SLOW_FROM_BYTES: usize = 1 << 20;
/// A write holds the old object, the new one, and what it derives from them: managedFields, reviews and JSON.
const COPIES_PER_WRITE: usize = 3;
/// A converter, or a Store's own type, makes as many again.
const COPIES_IF_CONVERTED: usize = 2 * COPIES_PER_WRITE;
/// Each field is also a step in the sets of paths from which managedFields are made.
const BYTES_PER_FIELD: usize = 320;
/// Any object can be given a patch of this weight.
const SMALL_PATCH_BYTES: usize = 16 << 20;

/// A document that is more aliases than this is refused.
const ALIAS_GROWTH: usize = 100;
/// A JSON patch may copy as much as an object may hold, which can take this many times as much once parsed.
const COPY_GROWTH: usize = 100;

impl Endpoint {
    fn converts_writes(&self) -> bool {
        self.converter.is_some() || self.store.is_typed()
    }

    /// The most that an object may weigh, so that a write of it fits in the budget.
    pub(super) fn weight_limit(&self, max_object_bytes: usize) -> usize {
        match self.converts_writes() {
            true => max_object_bytes.saturating_mul(weight::DENSE_PER_BYTE),
            false => weight::limit(max_object_bytes),
        }
    }
}

impl Call<'_> {
    /// Awaits `write` once there is memory to parse `stored` and `body`.
    ///
    /// Take the object's lock first, so that no write holds memory while it waits for another.
    pub(super) async fn with_memory<T>(
        self,
        stored: Option<&Encoded>,
        body: Option<(&Body, UpdateKind)>,
        mut write: Pin<&mut impl Future<Output = Result<T>>>,
    ) -> Result<T> {
        let stored_bytes = stored.map_or(0, |stored| weight::of(stored.as_ref()));
        let body_bytes = body.map_or(Ok(0), |(body, kind)| self.weigh(body, kind, stored_bytes))?;
        let copies = match self.endpoint.converts_writes() {
            true => COPIES_IF_CONVERTED,
            false => COPIES_PER_WRITE,
        };
        // The colons in strings count too, which errs on the safe side.
        let fields = stored.map_or(0, |stored| count(b':', stored.as_ref()))
            + body.map_or(0, |(body, _)| count(b':', &body.bytes));
        let bytes = stored_bytes
            .saturating_add(body_bytes)
            .saturating_mul(copies)
            .saturating_add(fields * BYTES_PER_FIELD);
        let mut _reservation = None;
        if let Some(memory) = self.memory.filter(|_| bytes >= RESERVED_FROM_BYTES) {
            let user = &self.ctx.user().name;
            _reservation = Some(Box::pin(memory.reserve_to_parse(user, bytes)).await?);
        }
        timing::check_deadline()?;
        poll_fn(|cx| blocking::if_slow(bytes >= SLOW_FROM_BYTES, || write.as_mut().poll(cx))).await
    }

    /// The most that `body` can weigh. A patch is applied to a copy of the object, so the two share one limit.
    fn weigh(self, body: &Body, kind: UpdateKind, stored_bytes: usize) -> Result<usize> {
        let limit = self.endpoint.weight_limit(self.max_object_bytes);
        let as_json = weight::of(&body.bytes);
        let at_most = self.expanded_weight(body, kind, as_json, stored_bytes);
        let is_over = match kind {
            UpdateKind::Replace => as_json > limit,
            // Parsing has limits on what a patch expands to, but they leave no room for so heavy an object.
            _ if stored_bytes > limit / 4 => {
                at_most > SMALL_PATCH_BYTES.max(limit.saturating_sub(stored_bytes))
            }
            _ => stored_bytes + as_json > limit,
        };
        if is_over {
            Err(too_heavy(limit))
        } else {
            Ok(at_most)
        }
    }

    fn expanded_weight(
        self,
        body: &Body,
        kind: UpdateKind,
        as_json: usize,
        stored_bytes: usize,
    ) -> usize {
        let bytes = &body.bytes[..];
        match body.syntax {
            Syntax::Json if kind == UpdateKind::JsonPatch => {
                // Each copy can double the object.
                let doubled = 2_usize.saturating_pow(most_copies(bytes).min(64) as u32);
                let copied = (stored_bytes + as_json).saturating_mul(doubled - 1);
                as_json
                    .saturating_add(copied.min(self.max_object_bytes.saturating_mul(COPY_GROWTH)))
            }
            Syntax::Json => as_json,
            Syntax::Yaml if is_plain_json(bytes) => as_json,
            Syntax::Yaml => {
                // In YAML any `:` or `?` can begin a map, and any `-` a list or an item.
                let marks = count(b':', bytes) + count(b'?', bytes) + count(b'-', bytes);
                let as_yaml = as_json.saturating_add(marks.saturating_mul(MAP_BYTES));
                if may_alias(bytes) {
                    as_yaml.saturating_mul(ALIAS_GROWTH)
                } else {
                    as_yaml
                }
            }
        }
    }
}

pub(super) fn needed_for(weight: usize) -> usize {
    weight.saturating_mul(COPIES_PER_WRITE)
}

pub(super) fn too_heavy(limit: usize) -> Error {
    Error::too_large(format!(
        "an object may not take more than {limit} bytes once it is parsed, and this has too many maps and lists"
    ))
}

fn count(byte: u8, text: &[u8]) -> usize {
    memchr_iter(byte, text).count()
}

/// Most applies are JSON, although they say that they are YAML.
fn is_plain_json(bytes: &[u8]) -> bool {
    blocking::if_large(bytes.len(), || {
        serde_json::from_slice::<IgnoredAny>(bytes).is_ok()
    })
}

/// An alias begins as its anchor does, which `&&` and `* ` in a script do not.
fn may_alias(yaml: &[u8]) -> bool {
    let after = |mark| memchr_iter(mark, yaml).filter_map(|at| yaml.get(at + 1));
    let mut begins_anchor = [false; 256];
    after(b'&').for_each(|byte| begins_anchor[usize::from(*byte)] = !byte.is_ascii_whitespace());
    after(b'*').any(|byte| begins_anchor[usize::from(*byte)])
}

/// The letters of the word `copy` may be escaped.
fn most_copies(patch: &[u8]) -> usize {
    [r#""copy""#, r"\u006", r"\u007"]
        .iter()
        .map(|spelling| memmem::find_iter(patch, spelling).count())
        .sum()
}
