//! Reading and erasing what has been kept of one name.

use std::{ops::RangeInclusive, sync::Arc};

use futures::{StreamExt, TryStreamExt, future::ready, stream::BoxStream};

use super::{
    RawStore,
    backend::{DIFFERENCE_FROM_BYTES, Disk},
    change::{Edit, Write},
    deleted,
    keeping::{Author, UidUse},
};
use crate::{
    api::{
        context::Context,
        store::{ContinueToken, ListOptions, Store},
    },
    base::{
        error::{Error, Result},
        object::{Encoded, key_of},
    },
};

/// One change to an object.
#[derive(Clone)]
pub(crate) struct Revision {
    /// As the change left it, at the change's resourceVersion. For a deletion, its last state.
    pub object: Encoded,
    /// It is blank for a change that was made while revisions were not kept.
    pub author: Author,
    /// In microseconds since 1970.
    pub written: i64,
    /// The change that replaced it, by which it is stored. `None` for the object as it is now.
    pub replaced_by: Option<u64>,
    /// It is stored whole. Those that follow, up to the next such one, cannot be read without it.
    pub starts_chain: bool,
}

/// What to erase of a name.
#[derive(Default)]
pub(crate) struct Erasure {
    /// Whole chains of revisions, by [`Revision::replaced_by`].
    pub chains: Vec<RangeInclusive<u64>>,
    pub copies: Vec<Encoded>,
    /// The object exists, so the log may have its earlier states.
    pub is_of_live_object: bool,
}

impl RawStore {
    /// The newest first, and the storage's revision that they reach.
    pub(crate) async fn revisions(
        &self,
        ctx: &Context,
        name: &str,
    ) -> Result<(BoxStream<'static, Result<Revision>>, u64)> {
        let (disk, revision) = self.unless_held(ctx, self.disk()).await?;
        let key = key_of(ctx.namespace(), name);
        let revisions = match key.contains('\0') {
            true => futures::stream::empty().boxed(),
            false => disk.revisions(self.resource.clone(), key.into(), revision),
        };
        Ok((revisions, revision))
    }

    /// The copies of the deleted objects that had this name.
    pub(crate) async fn deleted_copies(
        &self,
        ctx: &Context,
        name: &str,
    ) -> Result<BoxStream<'static, Result<Encoded>>> {
        let (name, prefix) = (
            name.to_owned(),
            key_of(ctx.namespace(), &format!("{name}-")),
        );
        let from = ContinueToken {
            revision: ContinueToken::LATEST,
            after: prefix.clone(),
            remaining: None,
        };
        let options = ListOptions {
            continue_token: Some(from.encode()),
            ..ListOptions::default()
        };
        let following = self.copies().list(ctx, &options).await?.items;
        Ok(following
            .try_take_while(move |copy| ready(Ok(copy.key().starts_with(&prefix))))
            .try_filter(move |copy| ready(deleted::original_name(copy.name()) == name))
            .boxed())
    }

    /// A large object may be stored as a difference from an earlier state, which would outlast an erasure. This
    /// writes it again, whole.
    pub(crate) async fn part_from_earlier_states(
        &self,
        ctx: &Context,
        object: Encoded,
    ) -> Result<()> {
        if object.json().len() < DIFFERENCE_FROM_BYTES {
            return Ok(());
        }
        let mut write = Write::new(self.resource.clone(), Edit::Update, object)?;
        write.is_whole = true;
        self.unless_held(ctx, self.submit(write)).await.map(drop)
    }

    /// Also removes the changes up to now from the log, of every resource. Tells whether there was anything.
    pub(crate) async fn erase(&self, ctx: &Context, name: &str, erasure: Erasure) -> Result<bool> {
        let (disk, _) = self.unless_held(ctx, self.disk()).await?;
        let (copies, key) = (self.copies(), key_of(ctx.namespace(), name));
        let mut is_found = erasure.is_of_live_object || !erasure.copies.is_empty();
        let deletes = futures::stream::iter(erasure.copies).map(|copy| copies.delete(ctx, copy));
        let deletes = deletes.buffer_unordered(64).map(|deleted| match deleted {
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(()),
        });
        deletes.boxed().try_collect::<()>().await?;
        for chain in erasure.chains.into_iter().filter(|_| !key.contains('\0')) {
            is_found |= disk.erase(&self.resource, &key, chain).await?;
        }
        if is_found && !disk.purge(self.resource.clone(), key.into()).await? {
            ctx.warn("a backup or an export is reading the database, so its files keep the erased bytes until that ends");
        }
        Ok(is_found)
    }

    /// The uid that the request's namespace has now. `None` if there is no cluster, or no namespace.
    pub(crate) async fn namespace_uid(&self, ctx: &Context) -> Result<Option<String>> {
        self.storage
            .namespace_uid(ctx.namespace(), UidUse::Read)
            .await
    }

    /// The copies of its deleted objects.
    pub(crate) fn copies(&self) -> Self {
        self.storage.raw(&deleted::copies_of(&self.resource))
    }

    async fn disk(&self) -> Result<(Arc<dyn Disk>, u64)> {
        let (cache, backend) = self.caught_up(None).await?;
        let disk = backend
            .disk()
            .ok_or_else(|| Error::internal("only a database keeps history"))?;
        Ok((disk, cache.revision()))
    }
}
