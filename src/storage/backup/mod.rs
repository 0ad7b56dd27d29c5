//! A whole database as one file, and back. The file is a SQLite store, whichever database it came from.

mod sqlite;

use std::{io, path::Path, sync::Arc};

use futures::TryStreamExt;

use super::{Storage, encryption::Keys, location::Location};
use crate::api::{
    context::Context,
    store::{ListOptions, Store},
};

/// Where the database is. The storage itself is not opened.
enum Source<'a> {
    Sqlite(&'a Path),
    #[cfg(feature = "postgres")]
    Postgres(&'a super::postgres::Target),
}

impl Storage {
    /// Fills the empty file `to` with the database as it is at one moment, and checks every object in it.
    pub(crate) async fn back_up(&self, to: &Path) -> io::Result<()> {
        match self.source()? {
            Source::Sqlite(path) => sqlite::copy(path, to)?,
            #[cfg(feature = "postgres")]
            Source::Postgres(target) => super::postgres::backup::copy_to(target, to)
                .await
                .map_err(io::Error::other)?,
        }
        check_objects(to).await
    }

    /// Notes the time in the store, for its server's metrics.
    pub(crate) async fn note_backup(&self) -> io::Result<()> {
        match self.source()? {
            Source::Sqlite(path) => super::sqlite::note_backup(&path.canonicalize()?),
            #[cfg(feature = "postgres")]
            Source::Postgres(target) => super::postgres::backup::note_backup(target)
                .await
                .map_err(io::Error::other),
        }
    }

    /// Puts a backup in the place of the database. Says where what that held has been kept.
    pub(crate) async fn restore(&self, backup: &Path) -> io::Result<Option<String>> {
        match self.source()? {
            Source::Sqlite(path) => Ok(sqlite::restore(path, backup)
                .await?
                .map(|kept| kept.display().to_string())),
            #[cfg(feature = "postgres")]
            Source::Postgres(target) => {
                let copy = tempfile::NamedTempFile::new()?;
                sqlite::copy(backup, copy.path())?;
                check_objects(copy.path()).await?;
                let kept = super::postgres::backup::replace_from(target, copy.path()).await;
                Ok(kept
                    .map_err(io::Error::other)?
                    .map(|schema| format!("the schema {schema}")))
            }
        }
    }

    /// Whether `path` is its own file.
    pub(crate) fn is_at(&self, path: &Path) -> bool {
        let own = match self.source() {
            Ok(Source::Sqlite(own)) => own.canonicalize().ok(),
            _ => None,
        };
        own.is_some() && own == path.canonicalize().ok()
    }

    fn source(&self) -> io::Result<Source<'_>> {
        match self.0.location.get() {
            Some(Location::Sqlite(path)) => Ok(Source::Sqlite(path)),
            #[cfg(feature = "postgres")]
            Some(Location::Postgres(Ok(target))) => Ok(Source::Postgres(target)),
            _ => Err(io::Error::other(
                "it is not a database; give --store sqlite:PATH or postgres://…",
            )),
        }
    }
}

/// Reads every object, so that damage is not passed on to take the place of a good backup. That needs no key.
async fn check_objects(copy: &Path) -> io::Result<()> {
    let storage = Storage::sqlite(copy);
    storage.set_read_only();
    storage
        .0
        .cache
        .encryption
        .keys
        .store(Arc::new(Keys::only_checking()));
    let read = async {
        storage.open().await.map_err(io::Error::other)?;
        for (resource, _) in storage.0.cache.counts() {
            let list = storage
                .raw(&resource)
                .list(&Context::ignoring_hold(), &ListOptions::default())
                .await;
            let mut objects = list.map_err(io::Error::other)?.items;
            while objects
                .try_next()
                .await
                .map_err(io::Error::other)?
                .is_some()
            {}
        }

        sqlite::check_encrypted_bases(copy)
    };
    let outcome = read.await;
    storage.close().await;
    outcome
}
