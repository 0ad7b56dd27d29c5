//! What a selector, a Table or a list of metadata needs of a large object, kept apart so that they need not read it.
//!
//! An excerpt is an object with only the metadata, the printer columns and the selectable fields, pruned and defaulted.

use super::row::digest;
use crate::{
    base::object::Encoded,
    storage::{
        change::revision_of,
        encryption::{Keys, Place, Table},
        version::StorageVersion,
    },
};

/// A smaller object is about as quick to read as its excerpt.
const FROM_BYTES: usize = 8 << 10;

pub(in crate::storage) struct Excerpt {
    /// Of the object's row.
    pub revision: u64,
    /// See [`StorageVersion::shape`].
    pub shape: i64,
    /// As that of a row with no schema.
    pub checksum: i64,
    pub json: Vec<u8>,
}

impl Excerpt {
    /// `None` if it would save little, or if what the schema makes of `stored` is not at hand.
    pub(super) fn of(
        resource: &str,
        stored: &Encoded,
        served: &StorageVersion,
        keys: &Keys,
    ) -> Option<Self> {
        let size = stored.json().len();
        // The index takes an excerpt's apiVersion for its object's.
        if size < FROM_BYTES
            || stored.metadata_json().len() > size / 2
            || stored.api_version() != served.version.api_version
        {
            return None;
        }
        let json = served.excerpt_of(&stored.conforming(served.version.view)?)?;
        let revision = revision_of(stored).filter(|_| json.json().len() <= size / 2)?;
        let (key, mut json) = (&stored.key(), json.json().as_bytes().to_vec());
        let mut checksum = digest(resource, key, revision, 0, &json);
        keys.encrypt(
            Place {
                table: Table::Excerpts,
                resource,
                key,
            },
            revision,
            &mut checksum,
            &mut json,
        )
        .ok()?;
        Some(Self {
            revision,
            shape: served.shape,
            checksum,
            json,
        })
    }
}
