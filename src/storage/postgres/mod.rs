//! PostgreSQL as a [`Database`], which any number of replicas share.

mod compactor;
mod connection;
mod migration;
mod pool;
mod reads;
mod target;
mod tls;
mod writes;

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use tokio::sync::oneshot;

pub(super) use self::target::Target;
use self::{
    compactor::Compactor,
    connection::Connection,
    pool::{Pool, Purpose},
};
use super::{
    backend::Backend,
    cache::Cache,
    change::Key,
    durable::{
        self, Failure, Opened,
        conformed::Conformed,
        database::{
            Answer, Appended, Commit, Database, Entry, Head, IndexedField, Scan, Select, Summary,
        },
        row::Row,
    },
};

struct Postgres {
    pool: Arc<Pool>,
    compactor: Compactor,
}

pub(super) async fn open(target: Target, cache: Arc<Cache>) -> Result<Box<dyn Backend>, String> {
    durable::open(cache.clone(), connect(target, cache)).await
}

async fn connect(target: Target, cache: Arc<Cache>) -> Result<Opened, Failure> {
    if cache.settings().is_read_only
        && Box::pin(migration::load_if_format_1(&target, &cache)).await?
    {
        return Ok(Opened::Loaded);
    }
    migration::migrate(&target, cache.settings().is_read_only).await?;
    let pool = Arc::new(Pool::new(target));
    Ok(Opened::Database(Box::new(Postgres {
        pool,
        compactor: Compactor::default(),
    })))
}

/// Does `$work` on one of the pool's connections.
macro_rules! with_connection {
    ($pool:expr, $purpose:expr, |$connection:ident| $work:expr) => {
        Box::pin(async move {
            let borrowed = $pool.take($purpose).await?;
            let $connection = &borrowed.connection;
            let outcome = $work.await;
            borrowed.finish(outcome)
        })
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
                let attempt = async {
                    let borrowed = borrowed?;
                    let outcome = run(&borrowed.connection, &query).await;
                    borrowed.finish(outcome)
                };
                match attempt.await {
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
        with_connection!(self.pool, Purpose::Follow, |connection| reads::summary(
            connection
        ))
    }

    fn keys(&self, scan: Scan) -> Answer<'_, Vec<Key>> {
        self.read(scan, |connection, scan| {
            Box::pin(reads::keys(connection, scan))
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
        with_connection!(self.pool, Purpose::Write, |connection| writes::append(
            connection, &commit, replica
        ))
    }

    fn start_new_history(&self, to: u64) -> Answer<'_, ()> {
        with_connection!(self.pool, Purpose::Follow, |connection| {
            writes::start_new_history(connection, to)
        })
    }

    fn compact(&self, age: Duration) -> Answer<'_, bool> {
        with_connection!(self.pool, Purpose::Other, |connection| self
            .compactor
            .step(connection, age))
    }

    fn set_field(&self, field: IndexedField) -> Answer<'_, ()> {
        with_connection!(self.pool, Purpose::Other, |connection| writes::set_field(
            connection, &field
        ))
    }

    fn fill(&self, entries: Vec<Entry>) -> Answer<'_, ()> {
        with_connection!(self.pool, Purpose::Other, |connection| writes::fill(
            connection, &entries
        ))
    }

    fn keep_conformed(&self, conformed: Vec<Conformed>) -> Answer<'_, ()> {
        with_connection!(self.pool, Purpose::Other, |connection| {
            writes::keep_conformed(connection, &conformed)
        })
    }

    fn conformed_for<'a>(&'a self, resource: &'a str) -> Answer<'a, Option<i64>> {
        with_connection!(
            self.pool,
            Purpose::Other,
            |connection| reads::conformed_for(connection, resource)
        )
    }

    fn set_conformed_for<'a>(&'a self, resource: &'a str, schema: i64) -> Answer<'a, ()> {
        with_connection!(self.pool, Purpose::Other, |connection| {
            writes::set_conformed_for(connection, resource, schema)
        })
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async { self.pool.close() })
    }
}
