//! What a write weighs. A patch of a few bytes parses its whole object, so the stored object counts as the body does.

use memchr::{memchr, memchr_iter, memmem};
use serde::de::IgnoredAny;

use super::{Body, Call, Change, Syntax};
use crate::base::{
    error::Result,
    object::Encoded,
    object_size,
    work::{self, Room, tree_bytes},
};

/// A write holds the old object, the new one, and what it derives from them: managedFields, reviews and JSON.
const TREES_PER_WRITE: usize = 3;
/// In YAML any `:` or `?` can begin a map, and any `-` a list or an item.
const YAML_MARK_BYTES: usize = 640;
/// A document that is more aliases than this is refused.
const ALIAS_GROWTH: usize = 100;
/// A JSON patch may copy as much as an object may hold, which can take this many times as much once parsed.
const COPY_GROWTH: usize = 100;

impl Call<'_> {
    /// Waits until there is memory to parse both. It comes after the object's lock, and before any parsing.
    pub(super) async fn room_for(self, stored: Option<&Encoded>, body_weight: usize) -> Result<Room> {
        // The server's own writes may be part of a request that has room, and would wait for itself.
        if self.ctx.request().verb().is_empty() {
            return Ok(Room::default());
        }
        let stored_weight = stored.map_or(0, |stored| tree_bytes(stored.as_ref()));
        work::room_for_trees(stored_weight.saturating_add(body_weight).saturating_mul(TREES_PER_WRITE)).await
    }
}

impl Body {
    /// About how much memory it can take once it is parsed and expanded.
    pub(super) fn weight(&self, change: Change) -> usize {
        let bytes = &self.bytes[..];
        let as_json = tree_bytes(bytes);
        match self.syntax {
            Syntax::Json if change == Change::JsonPatch && may_copy(bytes) => {
                as_json.saturating_add(object_size::limit().saturating_mul(COPY_GROWTH))
            }
            Syntax::Json => as_json,
            Syntax::Yaml if is_json(bytes) => as_json,
            Syntax::Yaml => {
                let marks: usize = [b':', b'?', b'-'].iter().map(|mark| memchr_iter(*mark, bytes).count()).sum();
                let written = as_json.saturating_add(marks.saturating_mul(YAML_MARK_BYTES));
                let may_alias = memchr(b'&', bytes).is_some() && memchr(b'*', bytes).is_some();
                if may_alias { written.saturating_mul(ALIAS_GROWTH) } else { written }
            }
        }
    }
}

/// Most applies are, although they say that they are YAML.
fn is_json(bytes: &[u8]) -> bool {
    work::aside_if_large(bytes.len(), || serde_json::from_slice::<IgnoredAny>(bytes).is_ok())
}

/// The word's letters may be escaped.
fn may_copy(patch: &[u8]) -> bool {
    [r#""copy""#, r"\u006", r"\u007"].iter().any(|spelling| memmem::find(patch, spelling.as_bytes()).is_some())
}
