//! A change as a database keeps it.

use std::{borrow::Cow, sync::Arc};

use super::{compression, conformed::Conformed, failure::Failure};
use crate::{
    base::object::Encoded,
    storage::{
        change::{Change, Key, at_revision, crc32, revision_of},
        deleted::are_copies,
        encryption::{Keys, Place, Table, Undecryptable, is_encrypted},
    },
};

/// What a row weighs beside its JSON, so that a batch of deletions has a bound too.
pub(in crate::storage) const ROW_OVERHEAD: i64 = 256;

#[derive(Clone)]
pub(in crate::storage) struct Row {
    pub revision: u64,
    pub resource: Arc<str>,
    pub key: Key,
    /// The row that this one replaces.
    pub previous: Option<u64>,
    /// Set by the database, in microseconds since 1970.
    pub written: i64,
    /// The length of the JSON, and of the JSON that it replaces. Zero if there is none.
    pub size: i64,
    pub previous_size: i64,
    /// The schema that the object is known to be pruned and defaulted for, or zero.
    pub schema: i64,
    /// The revision plus a CRC-32, so that a database which moves the one up can move the other.
    pub checksum: i64,
    /// `None` for a deletion.
    pub object: Option<Vec<u8>>,
    /// An [`Author`](crate::storage::keeping::Author), if the resource's history was being kept.
    pub author: Option<String>,
    /// If `object` is only a difference, what it differs from.
    pub base: Option<Base>,
    /// Read with the row, and written apart from it.
    pub conformed: Option<Conformed>,
    /// `object`, `size` and `checksum` are those of the row's [excerpt](super::excerpt).
    pub is_excerpt: bool,
}

/// An earlier row of the same object, which holds all of it.
#[derive(Clone)]
pub(in crate::storage) struct Base {
    pub revision: u64,
    pub object: Vec<u8>,
}

impl Row {
    /// `base` is used if the object differs little from it. History then costs little for large objects.
    pub(super) fn of(change: &Change, base: Option<Base>) -> Result<Self, Failure> {
        let mut row = Self::deletion(&change.resource, &change.key, change.revision);
        row.previous = change.replaces();
        row.author = change.object.author().map(Into::into);
        row.previous_size = change.old.as_ref().map_or(0, |old| old.json().len()) as i64;
        if let Some(object) = change.stored() {
            row.size = object.json().len() as i64;
            row.schema = object.known_schema() as i64;
            row.checksum = row.digest(object.as_ref());
            row.pack(object.as_ref(), base)
                .map_err(Failure::unpackable)?;
        }
        Ok(row)
    }

    /// As yet of no earlier row.
    pub(super) fn deletion(resource: &Arc<str>, key: &Key, revision: u64) -> Self {
        Self {
            revision,
            resource: resource.clone(),
            key: key.clone(),
            previous: None,
            written: 0,
            size: 0,
            previous_size: 0,
            schema: 0,
            checksum: digest(resource, key, revision, 0, b""),
            object: None,
            author: None,
            base: None,
            conformed: None,
            is_excerpt: false,
        }
    }

    fn pack(&mut self, json: &[u8], base: Option<Base>) -> std::io::Result<()> {
        if let Some(base) = base {
            let difference = compression::pack_difference(json, &base.object)?;
            if difference.len() <= base.object.len() / 4 {
                self.object = Some(difference);
                self.base = Some(base);
                return Ok(());
            }
        }
        self.object = Some(match are_copies(&self.resource) {
            true => compression::pack_to_keep(json)?,
            false => compression::pack(json)?,
        });
        Ok(())
    }

    /// As it is to be stored.
    pub(super) fn encrypted(mut self, keys: &Keys) -> Result<Self, Failure> {
        if let Some(object) = &mut self.object {
            let place = Place {
                table: Table::Changes,
                resource: &self.resource,
                key: &self.key,
            };
            keys.encrypt(place, self.revision, &mut self.checksum, object)
                .map_err(Failure::unpackable)?;
        }
        Ok(self)
    }

    /// What a later schema makes of it only saves work, so that is left out if it cannot be read.
    fn decrypted(mut self, keys: &Keys) -> Result<Self, Undecryptable> {
        let place = |table| Place {
            table,
            resource: &self.resource,
            key: &self.key,
        };
        if let Some(object) = &mut self.object {
            let table = if self.is_excerpt {
                Table::Excerpts
            } else {
                Table::Changes
            };
            keys.decrypt(
                place(table),
                self.revision,
                Some(&mut self.checksum),
                object,
            )?;
        }
        if let Some(base) = &mut self.base {
            keys.decrypt(place(Table::Changes), base.revision, None, &mut base.object)?;
        }
        self.conformed = self
            .conformed
            .take()
            .and_then(|it| it.decrypted(keys, place(Table::Conformed)));
        Ok(self)
    }

    /// What the next state of this object can be stored as a difference from.
    pub(super) fn into_base(self, keys: &Keys) -> Option<Base> {
        let Self {
            base,
            object,
            revision,
            ..
        } = self.decrypted(keys).ok()?;
        base.or(object.map(|object| Base { revision, object }))
    }

    /// Roughly the memory that it takes as a [`Change`].
    pub(in crate::storage) fn weight(&self) -> i64 {
        self.size
            .saturating_add(self.previous_size)
            .saturating_add(ROW_OVERHEAD)
    }

    /// The object; `None` for a deletion.
    pub(super) fn decode(&self, keys: &Keys) -> Result<Option<Encoded>, Failure> {
        let (base, conformed) = (self.base.as_ref(), self.conformed.as_ref());
        let bodies = [
            self.object.as_ref(),
            base.map(|it| &it.object),
            conformed.and_then(|it| it.difference.as_ref()),
        ];
        if !bodies.into_iter().flatten().any(|body| is_encrypted(body)) {
            return self.decode_clear();
        }
        match self.clone().decrypted(keys) {
            Ok(row) => row.decode_clear(),
            Err(_) if base.is_some_and(|it| it.object.is_empty()) => Err(self.damaged()),
            Err(Undecryptable::MissingKey(_)) if keys.only_checks => Ok(self.name_alone()),
            Err(Undecryptable::MissingKey(name)) => {
                Err(Failure::missing_key(&self.resource, &self.key, &name))
            }
            Err(Undecryptable::Damaged) => Err(self.damaged()),
        }
    }

    fn name_alone(&self) -> Option<Encoded> {
        let (namespace, name) = self
            .key
            .split_once('/')
            .map_or((None, &*self.key), |(namespace, name)| {
                (Some(namespace), name)
            });
        let object =
            Encoded::new(&serde_json::json!({"metadata": {"namespace": namespace, "name": name}}));
        Some(at_revision(&object.ok()?, self.revision))
    }

    fn damaged(&self) -> Failure {
        Failure::lost(format!(
            "{} {:?} is damaged in the database",
            self.resource, self.key
        ))
    }

    fn decode_clear(&self) -> Result<Option<Encoded>, Failure> {
        let altered = || self.damaged();
        let json = match (&self.object, &self.base) {
            (None, _) => Ok(Cow::default()),
            (Some(packed), None) => compression::unpack(packed),
            (Some(difference), Some(base)) => {
                compression::unpack_difference(difference, &base.object).map(Cow::Owned)
            }
        };
        let json = json.map_err(|_| altered())?;
        if self.checksum != self.digest(&json) {
            return Err(altered());
        }
        if self.object.is_none() {
            return Ok(None);
        }
        let mut object = parse(&json).ok_or_else(altered)?;
        // Another replica's commit came first, and moved this one up.
        if revision_of(&object) != Some(self.revision) {
            object = at_revision(&object, self.revision);
        }
        object.set_known_schema(self.schema as u64);
        if let Some(author) = &self.author {
            object.set_author(author.as_str().into());
        }
        if let Some(conformed) = &self.conformed {
            conformed.attach_to(&object);
        }
        Ok(Some(object))
    }

    fn digest(&self, json: &[u8]) -> i64 {
        digest(&self.resource, &self.key, self.revision, self.schema, json)
    }
}

/// A database's own checks do not look inside a value.
pub(super) fn digest(resource: &str, key: &str, revision: u64, schema: i64, json: &[u8]) -> i64 {
    let parts = [
        resource.as_bytes(),
        key.as_bytes(),
        &schema.to_be_bytes(),
        json,
    ];
    crc32(&parts).wrapping_add(revision as i64)
}

pub(super) fn parse(json: &[u8]) -> Option<Encoded> {
    Encoded::from_json(str::from_utf8(json).ok()?).ok()
}
