//! PostgreSQL as a [`Database`], which any number of replicas share.

#[cfg(feature = "sqlite")]
pub(super) mod backup;
mod connection;
mod counts;
mod duplicates;
mod encryption;
mod keys;
mod migration;
mod pool;
mod reads;
mod revisions;
mod target;
mod tls;
mod upkeep;
mod writes;

use std::{
    ops::{Range, RangeInclusive},
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures::future::BoxFuture;
use tokio::sync::oneshot;

pub(super) use self::target::Target;
use self::{
    connection::Connection,
    pool::{Pool, Purpose},
    upkeep::Compactor,
};
use super::{
    Usage,
    backend::Backend,
    cache::Cache,
    change::Key,
    durable::{
        self, Failure, Opened,
        conformed::Conformed,
        count::Sums,
        database::{
            Answer, Appended, Body, Commit, Database, Due, EncryptionProgress, Head, Oldest, Scan,
            Select, Shelf, Step, Summary,
        },
        excerpt::Excerpt,
        revisions::RevisionRow,
        row::Row,
    },
    encryption::{KeyId, Table},
};

/// Each wait for a lock is 400 ms. After half of these, whoever has stalled with one of ours loses it.
const LOCK_ATTEMPTS: usize = 20;

struct Postgres {
    pool: Arc<Pool>,
    compactor: Compactor,
}

pub(super) async fn open(target: Target, cache: Arc<Cache>) -> Result<Box<dyn Backend>, String> {
    durable::open(cache.clone(), connect(target, cache)).await
}

async fn connect(target: Target, cache: Arc<Cache>) -> Result<Opened, Failure> {
    let is_read_only = cache.settings().is_read_only;
    if is_read_only && Box::pin(migration::load_if_format_1(&target, &cache)).await? {
        return Ok(Opened::Loaded);
    }
    migration::migrate(&target, is_read_only).await?;
    let postgres = Postgres {
        pool: Arc::new(Pool::new(target, is_read_only)),
        compactor: Compactor::default(),
    };
    Ok(Opened::Database(Box::new(postgres)))
}

/// Does `$work` on a borrowed connection, and again for as long as it is worth waiting for a lock. Damage is mended
/// if it is met twice: the first time, a new history may just have mended it.
macro_rules! patiently {
    ($borrowed:expr, |$connection:ident| $work:expr) => {{
        let borrowed = $borrowed;
        let $connection = &*borrowed.connection;
        let (mut attempts, mut has_met_damage) = (1, false);
        let outcome = loop {
            match $work.await {
                Err(Failure::Locked) if attempts < LOCK_ATTEMPTS && !$connection.is_pinned => {
                    attempts += 1
                }
                Err(Failure::Damaged(_)) if !has_met_damage && !$connection.is_pinned => {
                    has_met_damage = true
                }
                Err(Failure::Damaged(cause)) => {
                    break Err(Box::pin(borrowed.pool.reindexer.mend($connection, cause)).await);
                }
                outcome => break outcome,
            }
            if attempts == LOCK_ATTEMPTS / 2 {
                writes::end_stalled_holders($connection).await;
            }
        };
        borrowed.finish(outcome)
    }};
}

/// Does `$work` on one of the pool's connections.
macro_rules! with_connection {
    ($pool:expr, $purpose:expr, |$connection:ident| $work:expr) => {
        Box::pin(async move { patiently!($pool.take($purpose).await?, |$connection| $work) })
    };
}

impl Postgres {
    /// Reads in a task of its own, so that a caller that is not being polled never holds a connection.
    fn read<Q: Send + Sync + 'static, T: Send + 'static>(
        &self,
        query: Q,
        run: for<'a> fn(&'a Connection, &'a Q) -> Answer<'a, T>,
    ) -> Answer<'static, T> {
        let pool = self.pool.clone();
        let (mut reply, answer) = oneshot::channel();
        tokio::spawn(async move {
            let mut may_retry = true;
            let outcome = loop {
                let borrowed = tokio::select! {
                    borrowed = pool.take(Purpose::Other) => borrowed,
                    () = reply.closed() => return,
                };
                match async { patiently!(borrowed?, |connection| run(connection, &query)) }.await {
                    Err(Failure::Disconnected(_)) if may_retry => may_retry = false,
                    outcome => break outcome,
                }
            };
            // A caller that has gone needs no answer.
            let _ = reply.send(outcome);
        });
        Box::pin(async { answer.await.map_err(|_| Failure::Closed)? })
    }
}

impl Database for Postgres {
    fn is_shared(&self) -> bool {
        true
    }

    fn notified(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.pool.notifications.arrived.notified())
    }

    fn head(&self, known: u64) -> Answer<'_, Head> {
        with_connection!(self.pool, Purpose::Follow, |connection| async {
            connection.listen(true).await?;
            reads::head(connection, known).await
        })
    }

    fn poll(&self, select: Select, known: u64) -> Answer<'_, (Vec<Row>, Head)> {
        with_connection!(self.pool, Purpose::Follow, |connection| async {
            connection.listen(false).await?;
            reads::rows_and_head(connection, &select, known).await
        })
    }

    fn summary(&self) -> Answer<'_, Summary> {
        with_connection!(self.pool, Purpose::Follow, |it| reads::summary(it))
    }

    fn keys(&self, scan: Scan) -> Answer<'_, Vec<Key>> {
        self.read(scan, |connection, scan| {
            Box::pin(keys::scan(connection, scan))
        })
    }

    fn vanished(&self, resource: Arc<str>, term: i64, keys: Vec<Key>) -> Answer<'_, Vec<Key>> {
        self.read(
            (resource, term, keys),
            |connection, (resource, term, keys)| {
                Box::pin(keys::vanished(connection, resource, *term, keys))
            },
        )
    }

    fn shortfall(&self, resource: Arc<str>, needed: u64) -> Answer<'_, Sums> {
        self.read((resource, needed), |connection, (resource, needed)| {
            Box::pin(counts::shortfall(connection, resource, *needed))
        })
    }

    fn has_every_entry(&self) -> Answer<'_, bool> {
        self.read((), |connection, ()| {
            Box::pin(keys::has_every_entry(connection))
        })
    }

    fn rows(&self, select: Select, needed: u64) -> Answer<'_, Vec<Row>> {
        self.read((select, needed), |connection, (select, needed)| {
            Box::pin(reads::rows(connection, select, *needed))
        })
    }

    fn head_and_gap(&self, revision: u64) -> Answer<'_, (Head, Option<u64>)> {
        self.read(revision, |connection, revision| {
            Box::pin(reads::head_and_gap(connection, *revision))
        })
    }

    fn append(&self, commit: Commit) -> Answer<'_, Option<Appended>> {
        let replica = &self.pool.notifications.replica;
        with_connection!(self.pool, Purpose::Write, |connection| async {
            let skips_to_clock = !connection.has_appended.load(Relaxed);
            let appended = writes::append(connection, &commit, replica, skips_to_clock).await?;
            connection
                .has_appended
                .fetch_or(appended.is_some(), Relaxed);
            Ok(appended)
        })
    }

    fn start_new_history(&self, to: u64) -> Answer<'_, ()> {
        with_connection!(self.pool, Purpose::Follow, |it| writes::start_new_history(
            it, to
        ))
    }

    fn compact(&self, due: Due) -> Answer<'_, bool> {
        with_connection!(self.pool, Purpose::Other, |it| self.compactor.step(it, due))
    }

    fn remove_replaced(&self, revisions: Vec<i64>, by: u64) -> Answer<'_, ()> {
        with_connection!(self.pool, Purpose::Other, |it| upkeep::remove_replaced(
            it, &revisions, by
        ))
    }

    fn derive(&self, step: Step) -> Answer<'_, bool> {
        with_connection!(self.pool, Purpose::Other, |it| upkeep::derive(it, &step))
    }

    fn keep_prepared(&self, conformed: Vec<Conformed>, excerpts: Vec<Excerpt>) -> Answer<'_, ()> {
        with_connection!(self.pool, Purpose::Other, |it| {
            writes::keep_prepared(it, &conformed, &excerpts)
        })
    }

    fn prepared_for<'a>(&'a self, resource: &'a str) -> Answer<'a, Option<i64>> {
        with_connection!(self.pool, Purpose::Other, |it| reads::prepared_for(
            it, resource
        ))
    }

    fn set_prepared_for<'a>(&'a self, resource: &'a str, shape: i64) -> Answer<'a, ()> {
        with_connection!(self.pool, Purpose::Other, |it| {
            writes::set_prepared_for(it, resource, shape)
        })
    }

    fn revisions(&self, resource: Arc<str>, key: Key, up_to: u64) -> Answer<'_, Vec<RevisionRow>> {
        self.read(
            (resource, key, up_to),
            |connection, (resource, key, up_to)| {
                Box::pin(revisions::of_key(connection, resource, key, *up_to))
            },
        )
    }

    fn oldest(&self, shelf: Shelf, after: u64) -> Answer<'_, Vec<Oldest>> {
        with_connection!(self.pool, Purpose::Other, |it| revisions::oldest(
            it, &shelf, after
        ))
    }

    fn remove_revisions(
        &self,
        resource: Option<Arc<str>>,
        key: Option<Key>,
        changes: RangeInclusive<u64>,
    ) -> Answer<'_, usize> {
        with_connection!(self.pool, Purpose::Other, |it| {
            revisions::remove(it, resource.as_deref(), key.as_deref(), &changes)
        })
    }

    fn reclaim(&self) -> Answer<'_, bool> {
        with_connection!(self.pool, Purpose::Other, |it| revisions::reclaim(it))
    }

    fn usage(&self) -> Answer<'_, Usage> {
        with_connection!(self.pool, Purpose::Other, |it| reads::usage(it))
    }

    fn next_key(&self, after: KeyId) -> Answer<'_, Option<Vec<u8>>> {
        with_connection!(self.pool, Purpose::Other, |it| encryption::next_key(
            it, after
        ))
    }

    fn encryption_progress(&self) -> Answer<'_, EncryptionProgress> {
        with_connection!(self.pool, Purpose::Other, |it| encryption::progress(it))
    }

    fn dispute_encryption(&self) -> Answer<'_, ()> {
        with_connection!(self.pool, Purpose::Other, |it| encryption::dispute(it))
    }

    fn is_encryption_disputed(&self, within: Duration) -> Answer<'_, bool> {
        with_connection!(self.pool, Purpose::Other, |it| encryption::is_disputed(
            it, within
        ))
    }

    fn bodies(&self, table: Table, revisions: Range<u64>, length: i32) -> Answer<'_, Vec<Body>> {
        with_connection!(self.pool, Purpose::Other, |it| encryption::bodies(
            it, table, &revisions, length
        ))
    }

    fn rewrite(
        &self,
        from: EncryptionProgress,
        to: EncryptionProgress,
        bodies: Vec<Body>,
    ) -> Answer<'_, bool> {
        with_connection!(self.pool, Purpose::Other, |it| encryption::rewrite(
            it, from, to, &bodies
        ))
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async { self.pool.close() })
    }
}
