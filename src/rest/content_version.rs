//! Content versions: the resourceVersions of a Store that keeps none. Each is a hash of an object, or of a list.
//!
//! They are never decimals, since clients may take those to be ordered:
//! <https://kubernetes.io/docs/reference/using-api/api-concepts/#resource-versions>.
//! Every replica and every build must make the same ones, or a rolling update would fail writes and watches.

use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::object::Encoded;

const PREFIX: &str = "h-";
/// In a [`Feed`](crate::Feed)'s event, it comes between the object's version and the event's place in the history.
pub(crate) const POSITION_MARK: char = '~';

/// Whether the version that a client brings is `current`. The client may have it from a Feed's event.
pub(super) fn is_current(given: &str, current: &str) -> bool {
    let given = super::marked_version::unmarked(given);
    given == current
        || given
            .rsplit_once(POSITION_MARK)
            .is_some_and(|(own, _)| own == current)
}

/// Changes whenever the object does, so that a stale write is still noticed.
pub(crate) fn content_version(object: &Encoded) -> String {
    let Ok(value) = object.try_decode() else {
        return version_from(hash(object.as_ref()));
    };
    let mut content = Vec::with_capacity(object.json().len());
    feed(&mut content, &value);
    version_from(hash(&content))
}

pub(super) fn is_content_version(version: &str) -> bool {
    version
        .strip_prefix(PREFIX)
        .is_some_and(|hash| hash.len() == 16)
}

/// `object` with a version that cannot confirm a guess at its content, and from which a watch still resumes.
pub(super) fn with_discreet_version(object: Encoded) -> Encoded {
    let version = object.resource_version().unwrap_or_default();
    let (own, position) = version.split_at(version.rfind(POSITION_MARK).unwrap_or(version.len()));
    if is_content_version(own) {
        object.with_resource_version(&format!("hidden{position}"))
    } else {
        object
    }
}

/// Which objects a list has, and at which versions, in whatever order they came. Its version changes whenever
/// they do, which is how a watch from it knows whether it has missed anything.
#[derive(Default, Deserialize, Serialize)]
pub(super) struct ListState {
    count: u64,
    sum: u64,
    /// Clients also watch one object from that object's own version.
    first: String,
}

impl ListState {
    pub(super) fn with(mut self, objects: &[Encoded]) -> Self {
        for object in objects {
            let version = object.resource_version().unwrap_or_default();
            let mut identity = Vec::with_capacity(128);
            for text in [
                object.namespace().unwrap_or_default(),
                object.name(),
                version,
            ] {
                feed_text(&mut identity, b's', text);
            }
            if self.count == 0 {
                self.first = version.into();
            }
            self.count = self.count.wrapping_add(1);
            self.sum = self.sum.wrapping_add(hash(&identity));
        }
        self
    }

    pub(super) fn version(&self) -> String {
        if self.count == 1 {
            self.first.clone()
        } else {
            version_from(self.sum)
        }
    }
}

/// Fields go in by name, since a `HashMap` in the Store's type writes them in another order every time.
fn feed(content: &mut Vec<u8>, value: &Value) {
    match value {
        Value::Object(fields) => {
            let mut fields: Vec<_> = fields.iter().collect();
            fields.sort_unstable_by_key(|(name, _)| *name);
            content.push(b'{');
            for (name, value) in fields {
                feed_text(content, b's', name);
                feed(content, value);
            }
            content.push(b'}');
        }
        Value::Array(items) => {
            content.push(b'[');
            items.iter().for_each(|item| feed(content, item));
            content.push(b']');
        }
        Value::String(text) => feed_text(content, b's', text),
        scalar => feed_text(content, b'v', &scalar.to_string()),
    }
}

/// UTF-8 never has the closing byte, so no text can pass for two.
fn feed_text(content: &mut Vec<u8>, tag: u8, text: &str) {
    content.push(tag);
    content.extend_from_slice(text.as_bytes());
    content.push(0xFF);
}

fn hash(bytes: &[u8]) -> u64 {
    digest(&SHA256, bytes)
        .as_ref()
        .first_chunk()
        .copied()
        .map_or(0, u64::from_be_bytes)
}

fn version_from(hash: u64) -> String {
    format!("{PREFIX}{hash:016x}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn version(json: &str) -> String {
        content_version(&Encoded::from_json(json).unwrap())
    }

    /// If this changes, so does the version of every object that is served.
    #[test]
    fn a_version_is_the_same_in_every_build_and_any_order_of_fields() {
        assert_eq!(
            version(r#"{"metadata":{"name":"a"},"spec":[1,true]}"#),
            "h-9bc89c2fb11cfc8a"
        );
        assert_eq!(
            version(r#"{"spec": [1, true], "metadata": {"name": "a"}}"#),
            "h-9bc89c2fb11cfc8a"
        );
    }

    #[test]
    fn different_content_has_different_versions() {
        let specs = [
            r#"["a","b"]"#,
            r#"["b","a"]"#,
            r#"["ab"]"#,
            r#"[["a"],"b"]"#,
            r#"{"a":"b"}"#,
            "1",
            r#""1""#,
        ];
        let versions = specs.map(|spec| version(&format!(r#"{{"metadata":{{}},"spec":{spec}}}"#)));
        assert_eq!(
            std::collections::BTreeSet::from(versions).len(),
            specs.len()
        );
    }
}
