//! What a later schema makes of a stored object, kept so that no read has to work it out again.
//!
//! The object itself is never rewritten. As in Kubernetes, a default that is taken back must disappear from it:
//! <https://kubernetes.io/docs/tasks/extend-kubernetes/custom-resources/custom-resource-definitions/#defaulting>

use super::{compression, row::parse};
use crate::{
    base::object::Encoded,
    storage::{
        change::{crc32, revision_of},
        encryption::{Keys, Place, Table},
    },
};

#[derive(Clone)]
pub(in crate::storage) struct Conformed {
    /// Of the object's row.
    pub revision: u64,
    pub schema: i64,
    pub checksum: i64,
    /// From the object's JSON. `None` if the schema changes nothing in it.
    pub difference: Option<Vec<u8>>,
}

impl Conformed {
    /// `conforming` is `stored`, pruned and defaulted.
    pub(super) fn new(stored: &Encoded, conforming: &Encoded) -> Option<Self> {
        let difference = if stored.json() == conforming.json() {
            None
        } else {
            Some(compression::pack_difference(conforming.as_ref(), stored.as_ref()).ok()?)
        };
        let schema = conforming.known_schema() as i64;
        Some(Self {
            revision: revision_of(stored)?,
            schema,
            checksum: digest(schema, stored, conforming),
            difference,
        })
    }

    /// Even with no difference there is a body, since the checksum has to be hidden.
    pub(super) fn encrypted(mut self, keys: &Keys, resource: &str, key: &str) -> Option<Self> {
        let (place, mut body) = (
            Place {
                table: Table::Conformed,
                resource,
                key,
            },
            self.difference.unwrap_or_default(),
        );
        keys.encrypt(place, self.revision, &mut self.checksum, &mut body)
            .ok()?;
        self.difference = Some(body).filter(|it| !it.is_empty());
        Some(self)
    }

    pub(super) fn decrypted(mut self, keys: &Keys, place: Place<'_>) -> Option<Self> {
        let mut body = self.difference.unwrap_or_default();
        keys.decrypt(place, self.revision, Some(&mut self.checksum), &mut body)
            .ok()?;
        self.difference = Some(body).filter(|it| !it.is_empty());
        Some(self)
    }

    /// It only saves work, so it is passed over if it is damaged.
    pub(super) fn attach_to(&self, stored: &Encoded) {
        let conforming = match &self.difference {
            None => Some(stored.clone()),
            Some(difference) => compression::unpack_difference(difference, stored.as_ref())
                .ok()
                .and_then(|json| parse(&json)),
        };
        let Some(conforming) =
            conforming.filter(|it| self.checksum == digest(self.schema, stored, it))
        else {
            return;
        };
        conforming.set_known_schema(self.schema as u64);
        if self.difference.is_some() {
            stored.keep_conforming(&conforming);
        }
    }
}

fn digest(schema: i64, stored: &Encoded, conforming: &Encoded) -> i64 {
    crc32(&[&schema.to_be_bytes(), stored.as_ref(), conforming.as_ref()])
}
