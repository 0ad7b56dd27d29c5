//! SQLite as a [`Database`]. One thread writes the file, and others read it, so that no read waits for a commit.

mod encryption;
mod file;
mod integrity;
mod lock;
mod migration;
mod pages;
mod reads;
mod revisions;
mod room;
mod threads;
mod upkeep;
mod vfs;
mod writes;

use std::{
    cell::Cell,
    ops::{Range, RangeInclusive},
    path::PathBuf,
    sync::Arc,
};

use futures::future::{BoxFuture, pending};
use rusqlite::Connection;

#[cfg(feature = "postgres")]
pub(super) use self::file::open_copy;
pub(crate) use self::{
    file::APPLICATION_ID,
    lock::{Lock, beside},
    room::note_backup,
};
use self::{
    pages::Pages,
    room::{Effect, Room},
    threads::Threads,
};
use super::{
    Usage,
    backend::Backend,
    cache::Cache,
    change::Key,
    deleted::are_copies,
    durable::{
        self, Failure, Opened,
        conformed::Conformed,
        count::Sums,
        database::{
            Answer, Appended, Body, Commit, Database, Due, EncryptionProgress, Head, Mark, Oldest,
            Scan, Select, Shelf, Step, Summary, Work,
        },
        excerpt::Excerpt,
        revisions::RevisionRow,
        row::Row,
    },
    encryption::{KeyId, Table},
};

const READERS: usize = 2;
/// What a row costs beside its object, at most: a page of the index.
const ROW_BYTES: i64 = 4096;
/// An update that adds no more is taken not to grow. That is enough to mark an object as deleted.
const MARK_BYTES: i64 = 256;

struct Sqlite {
    readers: Threads<Reader>,
    /// It has no thread if the file is only read.
    writer: Threads<Writer>,
}

struct Reader {
    connection: Connection,
    pages: Arc<Pages>,
}

struct Writer {
    pages: Arc<Pages>,
    room: Room,
    has_appended: Cell<bool>,
    /// Before the lock, so that it is closed first.
    connection: Connection,
    lock: Lock,
}

pub(super) async fn open(path: PathBuf, cache: Arc<Cache>) -> Result<Box<dyn Backend>, String> {
    let to_fill = cache.clone();
    let connecting = tokio::task::spawn_blocking(move || connect(file::resolve(&path)?, &to_fill));
    durable::open(cache, async {
        connecting
            .await
            .map_err(|panic| Failure::Other(panic.to_string()))?
    })
    .await
}

fn connect(path: PathBuf, cache: &Cache) -> Result<Opened, Failure> {
    if !cache.settings().is_read_only {
        return Ok(Opened::Database(Box::new(Sqlite::writable(path)?)));
    }
    let format = file::open_to_read(&path).and_then(|connection| file::format_of(&connection));
    match format.map_err(file::explain_lock)? {
        0 => drop(file::open_to_write(&path)?),
        1 => {
            return migration::load_format_1(&file::open_to_read(&path)?, cache)
                .map(|()| Opened::Loaded);
        }
        _ => {}
    }
    Ok(Opened::Database(Box::new(Sqlite::pinned(path)?)))
}

impl Sqlite {
    fn writable(path: PathBuf) -> Result<Self, Failure> {
        let (connection, lock) = file::open_to_write(&path)?;
        let pages = integrity::watch_pages(&connection)?;
        let reader = |_| {
            let (connection, pages) = (file::open_to_read(&path)?, pages.clone());
            Ok(Reader { connection, pages })
        };
        let readers = (0..READERS).map(reader).collect::<Result<_, Failure>>()?;
        let writer = Writer {
            pages,
            room: Room::new(path),
            has_appended: Cell::new(false),
            connection,
            lock,
        };
        Self::start(readers, vec![writer])
    }

    /// Shows the file as it is now, for good, whatever a server goes on to write.
    fn pinned(path: PathBuf) -> Result<Self, Failure> {
        let connection = file::open_to_read(&path)?;
        connection.execute_batch("BEGIN")?;
        migration::show_as_current(&connection, file::format_of(&connection)?)?;
        let pages = integrity::watch_pages(&connection)?;
        Self::start(vec![Reader { connection, pages }], Vec::new())
    }

    fn start(readers: Vec<Reader>, writer: Vec<Writer>) -> Result<Self, Failure> {
        Ok(Self {
            readers: Threads::start("sqlite-reader", readers)?,
            writer: Threads::start("sqlite-writer", writer)?,
        })
    }

    /// Runs `work` on one state of the file.
    fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T, Failure> + Send + 'static,
    ) -> Answer<'static, T> {
        self.readers.run(|Reader { connection, pages }| {
            let _trusted = pages.trusted()?;
            let is_pinned = !connection.is_autocommit();
            if is_pinned {
                work(connection)
            } else {
                writes::within(connection, "BEGIN", || work(connection))
            }
        })
    }

    /// Runs `work`, which writes about this many bytes, in one transaction.
    fn write<T: Send + 'static>(
        &self,
        effect: Effect,
        bytes: i64,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Answer<'static, T> {
        self.writer
            .run(move |writer| writer.transact(effect, bytes, work))
    }
}

impl Writer {
    fn transact<T>(
        &self,
        effect: Effect,
        bytes: i64,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T, Failure> {
        let _trusted = self.pages.trusted()?;
        self.room.take(&self.connection, effect, bytes)?;
        writes::transact(&self.connection, || Ok(work(&self.connection)?))
    }

    /// A running server only needs one if the file has changed beneath it. The entries are checked as they are filled
    /// in again.
    fn start_new_history(&self, to: u64) -> Result<(), Failure> {
        let connection = &self.connection;
        let has_changed_page = self.pages.trusted().is_err();
        integrity::trust_pages(connection, &self.pages, || {
            if has_changed_page {
                integrity::recover(connection)?;
            }
            self.room.take(connection, Effect::Frees, 0)?;
            writes::transact(connection, || {
                connection.execute_batch("UPDATE fields SET complete_from = NULL")?;
                Ok(writes::start_new_history(connection, to)?)
            })
        })
    }

    fn append(&self, commit: &Commit) -> Result<Option<Appended>, Failure> {
        let effect_of = |row: &Row| match row.size {
            0 => Effect::Frees,
            _ if are_copies(&row.resource) => Effect::Keeps,
            size if row.previous.is_some() && size <= row.previous_size + MARK_BYTES => {
                Effect::Keeps
            }
            _ => Effect::Grows,
        };
        // Revisions are never compacted, so they must not use up what is held back for deletions.
        let least = if commit.replaced.is_empty() {
            Effect::Frees
        } else {
            Effect::Grows
        };
        let effect = commit.rows.iter().map(effect_of).fold(least, Effect::max);
        let objects = commit
            .rows
            .iter()
            .map(|row| row.object.as_ref().map_or(0, Vec::len));
        let stored = objects.chain(commit.replaced.iter().map(|it| it.object.len()));
        let bytes = stored.map(|bytes| ROW_BYTES + bytes as i64).sum();
        let appended = self.transact(effect, bytes, |connection| {
            writes::append(connection, commit, !self.has_appended.get())
        })?;
        self.has_appended
            .set(self.has_appended.get() || appended.is_some());
        if let Some((appended, last)) = appended.as_ref().zip(commit.rows.last())
            && let Err(error) = self.lock.note(Mark {
                revision: last.revision + appended.shift,
                written: Some(appended.written),
            })
        {
            tracing::warn!(%error, "cannot write to the database's -lock file, so a restore may go unnoticed");
        }
        Ok(appended)
    }
}

impl Database for Sqlite {
    fn is_shared(&self) -> bool {
        false
    }

    fn notified(&self) -> BoxFuture<'_, ()> {
        Box::pin(pending())
    }

    fn head(&self, known: u64) -> Answer<'_, Head> {
        Box::pin(async move { Ok(self.head_and_gap(known).await?.0) })
    }

    fn summary(&self) -> Answer<'_, Summary> {
        self.read(|connection| Ok(reads::summary(connection)?))
    }

    fn keys(&self, scan: Scan) -> Answer<'_, Vec<Key>> {
        self.read(move |connection| {
            reads::head(connection, 0)?.check_can_read(scan.revision)?;
            Ok(reads::keys(connection, &scan)?)
        })
    }

    fn vanished(&self, resource: Arc<str>, term: i64, keys: Vec<Key>) -> Answer<'_, Vec<Key>> {
        self.read(move |connection| Ok(reads::vanished(connection, &resource, term, keys)?))
    }

    fn shortfall(&self, resource: Arc<str>, needed: u64) -> Answer<'_, Sums> {
        self.read(move |connection| {
            reads::head(connection, 0)?.check_can_read(needed)?;
            Ok(reads::shortfall(connection, &resource)?)
        })
    }

    fn has_every_entry(&self) -> Answer<'_, bool> {
        self.read(integrity::has_every_entry)
    }

    fn rows(&self, select: Select, needed: u64) -> Answer<'_, Vec<Row>> {
        self.read(move |connection| {
            reads::head(connection, 0)?.check_can_read(needed)?;
            Ok(reads::rows(connection, &select)?)
        })
    }

    fn head_and_gap(&self, revision: u64) -> Answer<'_, (Head, Option<u64>)> {
        let read = self.read(move |connection| {
            Ok((
                reads::head(connection, revision)?,
                reads::gap(connection, revision)?,
            ))
        });
        Box::pin(async {
            match read.await {
                // A page has changed, so not even the head can be read.
                Err(Failure::Restored) => {
                    let head = Head {
                        needs_new_history: true,
                        ..Head::default()
                    };
                    Ok((head, None))
                }
                read => read,
            }
        })
    }

    fn append(&self, commit: Commit) -> Answer<'_, Option<Appended>> {
        self.writer.run(move |writer| writer.append(&commit))
    }

    fn start_new_history(&self, to: u64) -> Answer<'_, ()> {
        self.writer.run(move |writer| writer.start_new_history(to))
    }

    fn compact(&self, due: Due) -> Answer<'_, bool> {
        self.write(Effect::Frees, 16 * ROW_BYTES, move |connection| {
            upkeep::compact(connection, due)
        })
    }

    fn remove_replaced(&self, revisions: Vec<i64>, by: u64) -> Answer<'_, ()> {
        self.write(Effect::Frees, 0, move |connection| {
            upkeep::remove_replaced(connection, revisions, by)
        })
    }

    fn derive(&self, step: Step) -> Answer<'_, bool> {
        // Compaction waits for the index, so that must never be refused.
        let (effect, entries) = match &step.work {
            Work::Fill(entries) => (Effect::Grows, entries.len()),
            Work::Index { entries, .. } => (Effect::Frees, entries.len()),
            Work::SetFields(_) | Work::Distrust | Work::WriteOff { .. } => (Effect::Frees, 0),
        };
        let bytes = entries as i64 * ROW_BYTES / 16;
        self.write(effect, bytes, move |connection| {
            upkeep::derive(connection, &step)
        })
    }

    fn keep_prepared(&self, conformed: Vec<Conformed>, excerpts: Vec<Excerpt>) -> Answer<'_, ()> {
        let bytes = (conformed.len() + excerpts.len()) as i64 * ROW_BYTES / 4;
        self.write(Effect::Grows, bytes, move |connection| {
            writes::keep_conformed(connection, &conformed)?;
            writes::keep_excerpts(connection, &excerpts, 0)
        })
    }

    fn prepared_for<'a>(&'a self, resource: &'a str) -> Answer<'a, Option<i64>> {
        let resource = resource.to_owned();
        self.read(move |connection| Ok(reads::prepared_for(connection, &resource)?))
    }

    fn set_prepared_for<'a>(&'a self, resource: &'a str, shape: i64) -> Answer<'a, ()> {
        let resource = resource.to_owned();
        self.write(Effect::Keeps, 0, move |connection| {
            writes::set_prepared_for(connection, &resource, shape)
        })
    }

    fn revisions(&self, resource: Arc<str>, key: Key, up_to: u64) -> Answer<'_, Vec<RevisionRow>> {
        self.read(move |connection| Ok(revisions::of_key(connection, &resource, &key, up_to)?))
    }

    fn oldest(&self, shelf: Shelf, after: u64) -> Answer<'_, Vec<Oldest>> {
        self.read(move |connection| Ok(revisions::oldest(connection, &shelf, after)?))
    }

    fn remove_revisions(
        &self,
        resource: Option<Arc<str>>,
        key: Option<Key>,
        changes: RangeInclusive<u64>,
    ) -> Answer<'_, usize> {
        self.write(Effect::Frees, 64 * ROW_BYTES, move |connection| {
            revisions::remove(connection, resource.as_deref(), key.as_deref(), changes)
        })
    }

    fn reclaim(&self) -> Answer<'_, bool> {
        self.writer
            .run(|writer| Ok(room::empty_log(&writer.connection)?))
    }

    fn usage(&self) -> Answer<'_, Usage> {
        self.writer
            .run(|writer| Ok(writer.room.usage(&writer.connection)?))
    }

    fn next_key(&self, after: KeyId) -> Answer<'_, Option<Vec<u8>>> {
        self.read(move |connection| Ok(encryption::next_key(connection, after)?))
    }

    fn encryption_progress(&self) -> Answer<'_, EncryptionProgress> {
        self.read(|connection| Ok(encryption::progress(connection)?))
    }

    fn bodies(&self, table: Table, revisions: Range<u64>, length: i32) -> Answer<'_, Vec<Body>> {
        self.read(move |connection| Ok(encryption::bodies(connection, table, revisions, length)?))
    }

    fn rewrite(
        &self,
        from: EncryptionProgress,
        to: EncryptionProgress,
        bodies: Vec<Body>,
    ) -> Answer<'_, bool> {
        let bytes = bodies.iter().map(|it| it.object.len() as i64).sum::<i64>() + ROW_BYTES;
        self.write(Effect::Keeps, bytes, move |connection| {
            encryption::rewrite(connection, from, to, &bodies)
        })
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            self.readers.close().await;
            self.writer.close().await;
        })
    }
}
