//! Which key each resource is written with, and what encryption does to a body and its checksum.

use std::sync::Arc;

use super::{
    cipher::{Header, Key, KeyId, is_encrypted},
    configuration::Entry,
};
use crate::{
    base::object::lasting_hash,
    storage::{INTERNAL_GROUP, deleted},
};

/// One reading of the configuration. The default encrypts nothing.
#[derive(Clone, Default)]
pub(in crate::storage) struct Keys {
    entries: Vec<Entry>,
    /// Keys of earlier readings. One that is removed too soon still decrypts, for as long as the process runs.
    retired: Vec<Key>,
    /// A body whose key is missing need only match its checksum, as for a backup.
    pub only_checks: bool,
}

/// Where a body is kept.
#[derive(Clone, Copy)]
pub(in crate::storage) struct Place<'a> {
    pub table: Table,
    pub resource: &'a str,
    pub key: &'a str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::storage) enum Table {
    Changes = 1,
    Revisions = 2,
    Excerpts = 3,
    Conformed = 4,
}

#[derive(Debug)]
pub(in crate::storage) enum Undecryptable {
    /// With the name that the key had.
    MissingKey(String),
    Damaged,
}

impl Place<'_> {
    fn bytes(&self) -> Vec<u8> {
        [
            &[self.table as u8],
            self.resource.as_bytes(),
            b"\0",
            self.key.as_bytes(),
        ]
        .concat()
    }

    /// What the table adds to a checksum, so that a database which moves a revision up can move that too.
    fn offset(&self, revision: u64) -> i64 {
        match self.table {
            Table::Changes | Table::Excerpts => revision as i64,
            Table::Revisions | Table::Conformed => 0,
        }
    }
}

impl Keys {
    #[cfg(feature = "sqlite")]
    pub(in crate::storage) fn only_checking() -> Self {
        Self {
            only_checks: true,
            ..Self::default()
        }
    }

    pub(super) fn followed_by(&self, entries: Vec<Entry>) -> Self {
        let mut next = Self {
            entries,
            ..Self::default()
        };
        for key in self.configured().chain(&self.retired) {
            if next.find(&key.id).is_none() {
                next.retired.push(key.clone());
            }
        }
        next
    }

    pub(in crate::storage) fn is_configured(&self) -> bool {
        !self.entries.is_empty()
    }

    /// Tells this configuration from any other. It reveals no key.
    pub(in crate::storage) fn hash(&self) -> i64 {
        let ids = |entry: &Entry| {
            Vec::from_iter(entry.keys.iter().map(|key| key.as_ref().map(|key| key.id)))
        };
        let entries = Vec::from_iter(
            self.entries
                .iter()
                .map(|entry| (&entry.resources, ids(entry))),
        );
        lasting_hash(&[&serde_json::json!(entries).to_string()]) as i64
    }

    /// Whether the configuration says how to store a resource, even if that is in the clear.
    pub(in crate::storage) fn covers(&self, resource: &str) -> bool {
        self.entry(resource).is_some()
    }

    /// The name of the key that a resource is written with.
    pub(in crate::storage) fn name_for(&self, resource: &str) -> Option<Arc<str>> {
        self.key_for(resource).map(|key| key.name.clone())
    }

    /// Whether a body that begins like this is as it would be written now.
    pub(in crate::storage) fn is_current(&self, resource: &str, start: &[u8]) -> bool {
        self.key_for(resource)
            .map_or(!is_encrypted(start), |key| start.starts_with(&key.id))
    }

    pub(in crate::storage) fn can_decrypt(&self, id: &KeyId) -> bool {
        self.find(id).is_some()
    }

    pub(in crate::storage) fn writes_with(&self, id: &KeyId) -> bool {
        self.entries
            .iter()
            .flat_map(|entry| &entry.keys[0])
            .any(|key| key.id == *id)
    }

    pub(super) fn configured(&self) -> impl Iterator<Item = &Key> {
        self.entries
            .iter()
            .flat_map(|entry| entry.keys.iter().flatten())
    }

    /// Encrypts `body`, if its resource is to be. The checksum would tell something of the content, so it is encrypted
    /// too. In its place goes one of the result, by which damage is found without the key.
    pub(in crate::storage) fn encrypt(
        &self,
        place: Place<'_>,
        revision: u64,
        checksum: &mut i64,
        body: &mut Vec<u8>,
    ) -> std::io::Result<()> {
        if let Some(key) = self.key_for(place.resource) {
            let (bound, offset) = (place.bytes(), place.offset(revision));
            let encrypted =
                key.encrypt(&bound, [&checksum.wrapping_sub(offset).to_be_bytes(), body]);
            *body = encrypted.map_err(std::io::Error::other)?;
            *checksum = crc32(&bound, body).wrapping_add(offset);
        }
        Ok(())
    }

    /// Undoes [`encrypt`](Self::encrypt). Without a checksum, damage to the header looks like a missing key.
    pub(in crate::storage) fn decrypt(
        &self,
        place: Place<'_>,
        revision: u64,
        checksum: Option<&mut i64>,
        body: &mut Vec<u8>,
    ) -> Result<(), Undecryptable> {
        if !is_encrypted(body) {
            return Ok(());
        }
        let (bound, offset) = (place.bytes(), place.offset(revision));
        let is_whole = checksum
            .as_deref()
            .is_none_or(|it| *it == crc32(&bound, body).wrapping_add(offset));
        let header = Header::of(body)
            .filter(|_| is_whole)
            .ok_or(Undecryptable::Damaged)?;
        let key = self
            .find(&header.id)
            .ok_or(Undecryptable::MissingKey(header.name))?;
        let clear = key
            .decrypt(&bound, body)
            .map_err(|_| Undecryptable::Damaged)?;
        let (inner, rest) = clear.split_first_chunk().ok_or(Undecryptable::Damaged)?;
        if let Some(checksum) = checksum {
            *checksum = i64::from_be_bytes(*inner).wrapping_add(offset);
        }
        *body = rest.into();
        Ok(())
    }

    /// The server's own records hold nothing of the objects, and it needs them to start when a key is lost.
    fn entry(&self, resource: &str) -> Option<&Entry> {
        let entry = self
            .entries
            .iter()
            .find(|it| it.covers(deleted::source_of(resource).unwrap_or(resource)));
        entry.filter(|_| !resource.ends_with(INTERNAL_GROUP))
    }

    fn key_for(&self, resource: &str) -> Option<&Key> {
        self.entry(resource)?.keys[0].as_ref()
    }

    fn find(&self, id: &KeyId) -> Option<&Key> {
        self.configured()
            .chain(&self.retired)
            .find(|key| key.id == *id)
    }
}

fn crc32(place: &[u8], body: &[u8]) -> i64 {
    crate::storage::change::crc32(&[place, body])
}
