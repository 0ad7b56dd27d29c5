//! The tables, and how a cache is kept in step with them over one connection.
//!
//! A commit moves the one row of `kube_delegate_head` on from the revision that its writes were
//! checked at. That row's lock puts revisions in commit order, and a failed commit leaves no gap.

use std::pin::pin;

use futures::TryStreamExt;
use tokio_postgres::{Row, Statement, types::ToSql};

use super::{
    Target,
    connection::{Connection, Failure, timed},
};
use crate::{
    base::{error::Result, object::Encoded},
    storage::{
        cache::{Cache, Plan},
        change::{Change, Write},
        record::{Damage, Record, pending_migrations},
    },
};

/// Each takes a database from the format that is its index to the next.
const MIGRATIONS: &[&str] = &["
    CREATE TABLE kube_delegate_head (format bigint NOT NULL, revision bigint NOT NULL);
    INSERT INTO kube_delegate_head VALUES (0, 1);
    CREATE TABLE kube_delegate_compaction (revision bigint NOT NULL);
    INSERT INTO kube_delegate_compaction VALUES (1);
    CREATE TABLE kube_delegate_changes (
        revision bigint PRIMARY KEY,
        resource text NOT NULL,
        key text NOT NULL,
        previous bigint,
        checksum bigint NOT NULL,
        object bytea
    );
    -- So that a database which publishes all its tables can update these, which have no key.
    ALTER TABLE kube_delegate_head REPLICA IDENTITY FULL;
    ALTER TABLE kube_delegate_compaction REPLICA IDENTITY FULL;
"];
pub(super) const FORMAT: i64 = MIGRATIONS.len() as i64;

const HEAD: &str = "SELECT format, revision FROM kube_delegate_head";
const CHANGES: &str = "
    SELECT revision, resource, key, previous, checksum, object FROM kube_delegate_changes
    WHERE revision > $1 ORDER BY revision";
const APPEND: &str = "
    WITH head AS (
        UPDATE kube_delegate_head SET revision = revision + cardinality($3::bigint[])
        WHERE format = $1 AND revision = $2 RETURNING revision
    ), added AS (
        INSERT INTO kube_delegate_changes
        SELECT change.* FROM head, unnest($3, $4::text[], $5::text[], $6::bigint[], $7::bigint[], $8::bytea[]) AS change
    )
    SELECT pg_notify('kube_delegate', revision::text) FROM head";
/// As `APPEND`, for changes that leap. No history leads across a leap, so all that is before it is compacted
/// with it. Removal waits for `done`, to take its locks in the order that the compactor does.
const LEAP: &str = "
    WITH head AS (
        UPDATE kube_delegate_head SET revision = ($3::bigint[])[cardinality($3::bigint[])]
        WHERE format = $1 AND revision = $2 RETURNING revision
    ), done AS (
        UPDATE kube_delegate_compaction SET revision = $3[1] - 1 FROM head RETURNING 1
    ), removed AS (
        DELETE FROM kube_delegate_changes WHERE revision = ANY (ARRAY(
            SELECT unnest(ARRAY[previous, CASE WHEN object IS NULL THEN revision END]) FROM kube_delegate_changes, done
            WHERE revision > (SELECT revision FROM kube_delegate_compaction)
        ))
    ), added AS (
        INSERT INTO kube_delegate_changes
        SELECT change.* FROM head, unnest($3, $4::text[], $5::text[], $6::bigint[], $7::bigint[], $8::bytea[]) AS change
    )
    SELECT pg_notify('kube_delegate', revision::text) FROM head";

pub(super) struct Session {
    pub connection: Connection,
    head: Statement,
    changes: Statement,
    append: Statement,
}

impl Session {
    /// Creates or migrates the tables, and loads `cache`.
    pub(super) async fn start(target: &Target, cache: &Cache) -> Result<Self, Failure> {
        let connection = Connection::open(target).await?;
        migrate(&connection).await?;
        let session = Self::prepare(connection).await?;
        session.load(cache).await?;
        Ok(session)
    }

    /// Goes on from where `cache` is. It creates no tables: if they have gone, an empty answer would be a lie.
    pub(super) async fn resume(target: &Target, cache: &Cache) -> Result<Self, Failure> {
        let session = Self::prepare(Connection::open(target).await?).await?;
        // After a restore or a failover, the same revision may have been given to another change.
        if let Some((revision, checksum)) = cache.newest_record() {
            const SAME: &str = "SELECT FROM kube_delegate_changes WHERE revision = $1 AND checksum = $2";
            if timed(session.connection.client.execute(SAME, &[&revision, &checksum])).await? == 0 {
                session.reload(cache).await?;
            }
        }
        session.catch_up(cache).await?;
        Ok(session)
    }

    async fn prepare(connection: Connection) -> Result<Self, Failure> {
        connection.run("LISTEN kube_delegate").await?;
        let prepare = |sql| timed(connection.client.prepare(sql));
        let (head, changes, append) = (prepare(HEAD).await?, prepare(CHANGES).await?, prepare(APPEND).await?);
        Ok(Self { connection, head, changes, append })
    }

    async fn head(&self) -> Result<u64, Failure> {
        let head = timed(self.connection.client.query_one(&self.head, &[])).await?;
        if !pending_migrations(MIGRATIONS, head.try_get(0)?).map_err(Failure::Other)?.is_empty() {
            return Err(Failure::Other("it has gone back to an older format: restart, to migrate it".into()));
        }
        Ok(head.try_get::<_, i64>(1)? as u64)
    }

    /// Applies every change that was committed before this call.
    pub(super) async fn catch_up(&self, cache: &Cache) -> Result<(), Failure> {
        let (head, known) = (self.head().await?, cache.revision());
        if head == known {
            return Ok(());
        }
        match self.replay(known as i64, cache).await {
            Ok(()) if head > known && cache.revision() >= head => Ok(()),
            Ok(()) | Err(Failure::Damaged(_)) => self.reload(cache).await,
            Err(failure) => Err(failure),
        }
    }

    async fn replay(&self, after: i64, cache: &Cache) -> Result<(), Failure> {
        let mut rows = pin!(timed(self.connection.client.query_raw(&self.changes, [after])).await?);
        while let Some(row) = timed(rows.try_next()).await? {
            cache.replay(&record(&row)?)?;
        }
        Ok(())
    }

    async fn reload(&self, cache: &Cache) -> Result<(), Failure> {
        tracing::warn!("the database's history does not go on from this replica's; reloading, and watches will expire");
        self.load(cache).await
    }

    async fn load(&self, cache: &Cache) -> Result<(), Failure> {
        self.connection.run("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await?;
        let head = self.head().await?;
        let compacted = timed(self.connection.client.query_one("SELECT revision FROM kube_delegate_compaction", &[]));
        let loaded = cache.blank(compacted.await?.try_get(0)?)?;
        self.replay(0, &loaded).await?;
        self.connection.run("COMMIT").await?;
        if loaded.revision() != head {
            return Err(Damage::Gap(head as i64 + 1).into());
        }
        Ok(cache.replace(loaded)?)
    }

    /// If this fails, the cache is as it was. Should the commit have happened all the same, it
    /// arrives later as any other replica's would.
    pub(super) async fn commit(&self, writes: &[Write], cache: &Cache) -> Result<Vec<Result<Encoded>>, Failure> {
        let plan = loop {
            let plan = cache.plan(writes);
            if self.append(&plan.changes, cache).await? {
                break plan;
            }
            if let Some(plan) = self.commit_in_turn(writes, cache).await? {
                break plan;
            }
            self.catch_up(cache).await?;
        };
        cache.apply(plan.changes);
        Ok(plan.outcomes)
    }

    /// Another replica got in first. Queue for the lock, since racing again could lose every time.
    /// `None` if the cache is too far behind to catch up while others wait.
    async fn commit_in_turn(&self, writes: &[Write], cache: &Cache) -> Result<Option<Plan>, Failure> {
        self.connection.run("BEGIN; SELECT FROM kube_delegate_head FOR UPDATE").await?;
        let plan = match self.replay(cache.revision() as i64, cache).await {
            Err(Failure::Damaged(_)) => None,
            replayed => {
                replayed?;
                let plan = cache.plan(writes);
                self.append(&plan.changes, cache).await?.then_some(plan)
            }
        };
        self.connection.run("COMMIT").await?;
        Ok(plan)
    }

    /// Whether the cache was current, and so the changes were added.
    async fn append(&self, changes: &[Change], cache: &Cache) -> Result<bool, Failure> {
        if changes.is_empty() {
            return Ok(self.head().await? == cache.revision());
        }
        let (revisions, resources, keys, previous, checksums, objects): (
            Vec<_>,
            Vec<_>,
            Vec<_>,
            Vec<_>,
            Vec<_>,
            Vec<_>,
        ) = changes
            .iter()
            .map(Record::of)
            .map(|r| (r.revision, r.resource, r.key, r.previous, r.checksum, r.object))
            .collect();
        let base = cache.revision() as i64;
        let parameters: [&(dyn ToSql + Sync); 8] =
            [&FORMAT, &base, &revisions, &resources, &keys, &previous, &checksums, &objects];
        if revisions[0] > base + 1 {
            return Ok(timed(self.connection.client.execute(LEAP, &parameters)).await? == 1);
        }
        Ok(timed(self.connection.client.execute(&self.append, &parameters)).await? == 1)
    }
}

/// Replicas that start together take turns.
async fn migrate(connection: &Connection) -> Result<(), Failure> {
    connection.run("BEGIN; SELECT pg_advisory_xact_lock(hashtext('kube_delegate'))").await?;
    let query = |sql| timed(connection.client.query_one(sql, &[]));
    let is_new: bool = query("SELECT to_regclass('kube_delegate_head') IS NULL").await?.try_get(0)?;
    let format = if is_new { 0 } else { query("SELECT format FROM kube_delegate_head").await?.try_get(0)? };
    for migration in pending_migrations(MIGRATIONS, format).map_err(Failure::Other)? {
        connection.run(migration).await?;
        connection.run("UPDATE kube_delegate_head SET format = format + 1").await?;
    }
    connection.run("COMMIT").await
}

fn record(row: &Row) -> Result<Record<'_>, tokio_postgres::Error> {
    Ok(Record {
        revision: row.try_get(0)?,
        resource: row.try_get(1)?,
        key: row.try_get(2)?,
        previous: row.try_get(3)?,
        checksum: row.try_get(4)?,
        object: row.try_get(5)?,
    })
}
