//! One connection to PostgreSQL, on which nothing waits for ever.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::BytesMut;
use foldhash::HashMap;
use futures::{TryStreamExt, future::poll_fn};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_postgres::{
    AsyncMessage, Client, Row, Statement,
    error::SqlState,
    types::{IsNull, ToSql, Type},
};
use tokio_util::task::AbortOnDropHandle;

use super::{Target, target::describe};
use crate::{base::error::BoxError, storage::durable::Failure};

/// A connection that takes longer than this to answer is given up.
const DEADLINE: Duration = Duration::from_secs(10);
/// The same, for upkeep that may read a whole table.
const SLOW_DEADLINE: Duration = Duration::from_secs(600);

/// A replica that stalls in a migration loses its locks. Statements are planned once, and a plan that was
/// made while a table was small must still use its index. Commits are always flushed. The triggers in
/// `schema.sql` take any session without `is_server` for another program's.
///
/// A restore takes its locks in another order than we do. We give way before PostgreSQL looks for a deadlock, which
/// is after a second, so that the restore is never the one that fails.
const SETTINGS: &str = "
    SET idle_in_transaction_session_timeout = '10s';
    SET lock_timeout = '400ms';
    SET default_transaction_isolation = 'read committed';
    SET plan_cache_mode = force_generic_plan;
    SET enable_seqscan = off;
    SET enable_bitmapscan = off;
    SET jit = off;
    SET standard_conforming_strings = on;
    SET kube_delegate.is_server = on;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
";

/// As pg_dump does, a reader sees one state for as long as it takes.
const PIN: &str =
    "SET idle_in_transaction_session_timeout = 0; BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";

/// Together they tell one server's history from a copy's. A failover or a recovery to a point in time starts a
/// timeline: <https://www.postgresql.org/docs/current/continuous-archiving.html#BACKUP-TIMELINES>
const SYSTEM: &str = "SELECT system_identifier::text FROM pg_control_system()";
const TIMELINE: &str = "SELECT left(pg_walfile_name(pg_current_wal_lsn()), 8)";
const STARTED: &str = "SELECT extract(epoch FROM pg_postmaster_start_time())::text";

pub(super) type Parameters<'a> = &'a [&'a (dyn ToSql + Sync)];

impl From<tokio_postgres::Error> for Failure {
    fn from(error: tokio_postgres::Error) -> Self {
        match error.code() {
            Some(&SqlState::DISK_FULL) => Self::DiskFull,
            Some(&SqlState::READ_ONLY_SQL_TRANSACTION) => Self::ReadOnly,
            Some(&SqlState::LOCK_NOT_AVAILABLE | &SqlState::T_R_DEADLOCK_DETECTED) => Self::Locked,
            Some(&SqlState::DATA_CORRUPTED | &SqlState::INDEX_CORRUPTED) => {
                Self::Damaged(describe(&error))
            }
            Some(&SqlState::ADMIN_SHUTDOWN) => Self::Disconnected(describe(&error)),
            None if error.is_closed() => Self::Disconnected(describe(&error)),
            _ => Self::Other(describe(&error)),
        }
    }
}

async fn timed<T>(
    work: impl Future<Output = Result<T, tokio_postgres::Error>>,
) -> Result<T, Failure> {
    within(DEADLINE, work).await
}

async fn within<T>(
    deadline: Duration,
    work: impl Future<Output = Result<T, tokio_postgres::Error>>,
) -> Result<T, Failure> {
    let silent = |_| Failure::Other(format!("there was no answer in {} s", deadline.as_secs()));
    Ok(tokio::time::timeout(deadline, work)
        .await
        .map_err(silent)??)
}

/// Word that the database should be looked at.
pub(super) struct Notifications {
    pub arrived: Notify,
    /// What this replica's own notifications say, so that it can ignore them.
    pub replica: String,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Instance {
    /// Its system identifier and timeline.
    pub identity: String,
    /// A server that has restarted may have done so from a snapshot of its disk.
    pub started: String,
}

pub(super) struct Connection {
    pub client: Client,
    pub server: Instance,
    /// It shows one state, and cannot write.
    pub is_pinned: bool,
    pub has_appended: AtomicBool,
    /// Tables of a `WITH` clause, which every query sees in place of the database's own.
    stand_ins: Option<&'static str>,
    statements: Mutex<HashMap<&'static str, Statement>>,
    is_listening: AtomicBool,
    _driver: AbortOnDropHandle<()>,
}

impl Connection {
    /// With `notifications`, it tells of its own end, and of other replicas' commits while it [listens](Self::listen).
    pub(super) async fn open(
        target: &Target,
        notifications: Option<Arc<Notifications>>,
    ) -> Result<Self, Failure> {
        let (client, mut socket) = Box::pin(target.connect()).await.map_err(Failure::Other)?;
        let driver = tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|cx| socket.poll_message(cx)).await {
                if let (AsyncMessage::Notification(notification), Some(notifications)) =
                    (message, &notifications)
                    && notification.payload() != notifications.replica
                {
                    notifications.arrived.notify_one();
                }
            }
            drop(socket);
            if let Some(notifications) = notifications {
                notifications.arrived.notify_one();
            }
        });
        let driver = AbortOnDropHandle::new(driver);
        let mut connection = Self {
            client,
            server: Instance::default(),
            is_pinned: false,
            has_appended: false.into(),
            stand_ins: None,
            statements: Mutex::default(),
            is_listening: false.into(),
            _driver: driver,
        };
        connection.run(SETTINGS).await?;
        let identity = format!(
            "{}/{}",
            connection.fact(SYSTEM).await?,
            connection.fact(TIMELINE).await?
        );
        connection.server = Instance {
            identity,
            started: connection.fact(STARTED).await?,
        };
        Ok(connection)
    }

    pub(super) async fn pin(&mut self) -> Result<(), Failure> {
        self.is_pinned = true;
        self.run(PIN).await
    }

    pub(super) fn set_stand_ins(&mut self, tables: &'static str) {
        self.stand_ins = Some(tables);
    }

    /// Empty if the server will not say, as some hosted ones will not.
    async fn fact(&self, sql: &str) -> Result<String, Failure> {
        timed(async {
            match self.client.query_typed_one(sql, &[]).await {
                Ok(row) => row.try_get(0),
                Err(error) if error.as_db_error().is_some() && !self.client.is_closed() => {
                    Ok(String::new())
                }
                Err(error) => Err(error),
            }
        })
        .await
    }

    pub(super) async fn listen(&self, is_wanted: bool) -> Result<(), Failure> {
        if self.is_listening.load(Relaxed) != is_wanted && !self.is_pinned {
            self.run(if is_wanted {
                "LISTEN kube_delegate"
            } else {
                "UNLISTEN kube_delegate"
            })
            .await?;
            self.is_listening.store(is_wanted, Relaxed);
        }
        Ok(())
    }

    pub(super) async fn run(&self, sql: &str) -> Result<(), Failure> {
        timed(self.client.batch_execute(sql)).await
    }

    pub(super) async fn slow_run(&self, sql: &str) -> Result<(), Failure> {
        within(SLOW_DEADLINE, self.client.batch_execute(sql)).await
    }

    pub(super) async fn prepared(&self, sql: &'static str) -> Result<Statement, Failure> {
        if let Some(statement) = self.statements.lock().get(sql) {
            return Ok(statement.clone());
        }
        let text = match self.stand_ins {
            Some(tables) => format!("WITH {tables} {sql}"),
            None => sql.into(),
        };
        let statement = timed(self.client.prepare(&text)).await?;
        self.statements.lock().insert(sql, statement.clone());
        Ok(statement)
    }

    pub(super) async fn query(
        &self,
        sql: &'static str,
        parameters: Parameters<'_>,
    ) -> Result<Vec<Row>, Failure> {
        self.query_within(DEADLINE, sql, parameters).await
    }

    pub(super) async fn slow_query(
        &self,
        sql: &'static str,
        parameters: Parameters<'_>,
    ) -> Result<Vec<Row>, Failure> {
        self.query_within(SLOW_DEADLINE, sql, parameters).await
    }

    async fn query_within(
        &self,
        deadline: Duration,
        sql: &'static str,
        parameters: Parameters<'_>,
    ) -> Result<Vec<Row>, Failure> {
        let statement = self.prepared(sql).await?;
        let parameters = parameters.iter().map(|parameter| Unlogged(*parameter));
        within(deadline, async {
            let rows = self.client.query_raw(&statement, parameters).await?;
            rows.try_collect().await
        })
        .await
    }

    /// For a query that gives one row unless the tables are incomplete.
    pub(super) async fn query_one(
        &self,
        sql: &'static str,
        parameters: Parameters<'_>,
    ) -> Result<Row, Failure> {
        let row = self.query(sql, parameters).await?.pop();
        row.ok_or_else(|| Failure::Other("its tables are not whole, as during a restore".into()))
    }
}

/// The driver logs each parameter's `Debug` to whatever logger the program has, and parameters are whole objects.
struct Unlogged<'a>(&'a (dyn ToSql + Sync));

impl fmt::Debug for Unlogged<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("_")
    }
}

impl ToSql for Unlogged<'_> {
    fn to_sql(&self, r#type: &Type, out: &mut BytesMut) -> Result<IsNull, BoxError> {
        self.0.to_sql_checked(r#type, out)
    }

    /// The parameter itself refuses a wrong type, as it is written.
    fn accepts(_: &Type) -> bool {
        true
    }

    tokio_postgres::types::to_sql_checked!();
}
