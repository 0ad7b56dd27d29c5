//! The states that objects have had, as a database keeps them.
//!
//! The commit that replaces a state also stores it, as its difference from the new one. So the oldest can always be
//! removed, and a name's revisions are read backwards from the object as it is. A state is stored whole if nothing
//! follows it, or if what follows is not going to be kept.

use std::{io, sync::Arc};

use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};

use super::{Durable, Engine, compression, failure::Failure, row::parse};
use crate::{
    base::{error::Result, object::Encoded},
    storage::{
        change::{Change, Key, at_revision, crc32},
        encryption::{Keys, Place, Table, Undecryptable},
        history::Revision,
        keeping::Author,
    },
};

/// The state that a change replaces.
pub(in crate::storage) struct Replaced {
    /// The change's.
    pub revision: u64,
    pub checksum: i64,
    pub is_difference: bool,
    pub object: Vec<u8>,
}

/// A [`Replaced`], with what the database has added from the rows of the two changes.
pub(in crate::storage) struct RevisionRow {
    pub replaced: Replaced,
    pub replaced_at: i64,
    /// The change's author, if it was a deletion.
    pub deleter: Option<String>,
    /// The revision of the state itself, and when and by whom it was written.
    pub previous: u64,
    pub written: i64,
    pub author: Option<String>,
}

impl Replaced {
    /// `None` if it is not to be kept.
    pub(super) fn of(change: &Change, keys: &Keys) -> Option<io::Result<Self>> {
        let (old, is_new_kept) = (change.old.as_ref()?, Author::keeps(&change.object));
        let pack = || {
            let (old, is_difference) = (unnumbered(old), is_new_kept && !change.deleted);
            let mut object = match is_difference {
                true => {
                    compression::pack_difference(old.as_ref(), unnumbered(&change.object).as_ref())?
                }
                false => compression::pack_to_keep(old.as_ref())?,
            };
            let mut checksum = digest(&change.resource, &change.key, old.as_ref());
            let place = Place {
                table: Table::Revisions,
                resource: &change.resource,
                key: &change.key,
            };
            keys.encrypt(place, change.revision, &mut checksum, &mut object)?;
            Ok(Self {
                revision: change.revision,
                checksum,
                is_difference,
                object,
            })
        };
        (is_new_kept || Author::keeps(old)).then(pack)
    }
}

/// A commit's revisions may be moved up after it has been packed, so no difference depends on them.
fn unnumbered(object: &Encoded) -> Encoded {
    object.with_resource_version("")
}

fn digest(resource: &str, key: &str, json: &[u8]) -> i64 {
    crc32(&[resource.as_bytes(), key.as_bytes(), json])
}

/// One name's revisions, on the way back.
struct Chain {
    resource: Arc<str>,
    key: Key,
    /// The changes up to this one have yet to be read.
    up_to: u64,
    /// The state that was read last, and its revision.
    newer: Option<(u64, Encoded)>,
}

impl Durable {
    pub(super) fn read_revisions(
        self: Arc<Self>,
        resource: Arc<str>,
        key: Key,
        up_to: u64,
    ) -> BoxStream<'static, Result<Revision>> {
        let mut chain = Chain {
            resource,
            key,
            up_to,
            newer: None,
        };
        let begin = async move {
            let current = self.engine.trusted(chain.current(&self.engine).await)?;
            // A batch is of differences, so each is unpacked only when it is asked for.
            let earlier = stream::try_unfold(
                (self, chain, Vec::new().into_iter()),
                |(durable, mut chain, mut rows)| async move {
                    if rows.len() == 0 {
                        let read = durable.engine.database.revisions(
                            chain.resource.clone(),
                            chain.key.clone(),
                            chain.up_to,
                        );
                        rows = durable.engine.trusted(read.await)?.into_iter();
                    }
                    let revisions = rows
                        .next()
                        .map(|row| chain.unpack(row, &durable.engine.keys()))
                        .transpose()?;
                    Ok::<_, Failure>(
                        revisions.map(|it| (stream::iter(it).map(Ok), (durable, chain, rows))),
                    )
                },
            );
            Ok::<_, Failure>(stream::iter(current).map(Ok).chain(earlier.try_flatten()))
        };
        stream::once(begin)
            .try_flatten()
            .map_err(Failure::of_read)
            .boxed()
    }
}

impl Chain {
    async fn current(&mut self, engine: &Engine) -> Result<Option<Revision>, Failure> {
        let rows = engine
            .latest(
                &[(self.resource.clone(), self.key.clone())],
                self.up_to,
                None,
            )
            .await?;
        let Some(row) = rows.into_iter().flatten().next() else {
            return Ok(None);
        };
        let Some(object) = row.decode(&engine.keys())? else {
            return Ok(None);
        };
        self.newer = Some((row.revision, unnumbered(&object)));
        Ok(Some(Revision {
            object,
            author: row.author.as_deref().map(Author::parse).unwrap_or_default(),
            written: row.written,
            replaced_by: None,
            starts_chain: true,
        }))
    }

    /// The row's state, after its deletion if that is what replaced it.
    fn unpack(&mut self, row: RevisionRow, keys: &Keys) -> Result<Vec<Revision>, Failure> {
        let Replaced {
            revision,
            mut checksum,
            is_difference,
            mut object,
        } = row.replaced;
        let place = Place {
            table: Table::Revisions,
            resource: &self.resource,
            key: &self.key,
        };
        // One that is damaged fails below.
        if let Err(Undecryptable::MissingKey(name)) =
            keys.decrypt(place, revision, Some(&mut checksum), &mut object)
        {
            return Err(Failure::missing_key(&self.resource, &self.key, &name));
        }
        let json = match &self.newer {
            _ if !is_difference => compression::unpack(&object).ok(),
            Some((at, newer)) if *at == revision => {
                compression::unpack_difference(&object, newer.as_ref())
                    .ok()
                    .map(Into::into)
            }
            _ => None,
        };
        let state = json
            .filter(|json| checksum == digest(&self.resource, &self.key, json))
            .and_then(|json| parse(&json));
        let state = state.ok_or_else(|| {
            let (resource, key) = (&self.resource, &self.key);
            Failure::DamagedRevision(format!(
                "{resource} {key:?} at resourceVersion {}",
                row.previous
            ))
        })?;
        let deletion = row.deleter.map(|deleter| Revision {
            object: at_revision(&state, revision),
            author: Author::parse(&deleter).deleting(),
            written: row.replaced_at,
            replaced_by: Some(revision),
            starts_chain: true,
        });
        let replaced = Revision {
            object: at_revision(&state, row.previous),
            author: row.author.as_deref().map(Author::parse).unwrap_or_default(),
            written: row.written,
            replaced_by: Some(revision),
            starts_chain: !is_difference && deletion.is_none(),
        };
        (self.newer, self.up_to) = (Some((row.previous, state)), revision - 1);
        Ok(deletion.into_iter().chain([replaced]).collect())
    }
}
