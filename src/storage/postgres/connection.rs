//! One connection to PostgreSQL, on which nothing waits for ever.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::future::poll_fn;
use tokio::sync::Notify;
use tokio_postgres::{AsyncMessage, Client, error::SqlState};
use tokio_util::task::AbortOnDropHandle;

use super::{Target, target::describe};
use crate::storage::record::Damage;

/// A connection that takes longer than this to answer is given up.
const DEADLINE: Duration = Duration::from_secs(10);

/// A replica that stalls while it holds the write lock loses it before the others give up. Plans
/// that were made while the table was small must still use its index. Commits are always flushed.
const SETTINGS: &str = "
    SET idle_in_transaction_session_timeout = '5s';
    SET lock_timeout = '8s';
    SET default_transaction_isolation = 'read committed';
    SET enable_seqscan = off;
    SET jit = off;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
";

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("its disk is full")]
    DiskFull,
    #[error("it is damaged ({0}) and has been left as it is: restore it from a backup")]
    Damaged(#[from] Damage),
    #[error("{0}")]
    Other(String),
}

impl From<tokio_postgres::Error> for Failure {
    fn from(error: tokio_postgres::Error) -> Self {
        match error.as_db_error() {
            Some(error) if *error.code() == SqlState::DISK_FULL => Self::DiskFull,
            _ => Self::Other(describe(&error)),
        }
    }
}

pub(super) async fn timed<T>(work: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T, Failure> {
    let silent = |_| Failure::Other(format!("there was no answer in {} s", DEADLINE.as_secs()));
    Ok(tokio::time::timeout(DEADLINE, work).await.map_err(silent)??)
}

pub(super) struct Connection {
    pub client: Client,
    news: Arc<News>,
    _driver: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct News {
    revision: AtomicU64,
    arrived: Notify,
}

impl News {
    fn announce(&self, revision: u64) {
        self.revision.fetch_max(revision, Relaxed);
        self.arrived.notify_one();
    }
}

impl Connection {
    pub(super) async fn open(target: &Target) -> Result<Self, Failure> {
        let (client, mut socket) = target.connect().await.map_err(Failure::Other)?;
        let news = Arc::new(News::default());
        let heard = news.clone();
        let driver = tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|cx| socket.poll_message(cx)).await {
                if let AsyncMessage::Notification(notification) = message {
                    heard.announce(notification.payload().parse().unwrap_or(0));
                }
            }
            drop(socket);
            heard.announce(u64::MAX);
        });
        let connection = Self { client, news, _driver: AbortOnDropHandle::new(driver) };
        connection.run(SETTINGS).await?;
        Ok(connection)
    }

    pub(super) async fn run(&self, sql: &str) -> Result<(), Failure> {
        timed(self.client.batch_execute(sql)).await
    }

    /// Waits for word of a revision after `known`, or for the connection to end.
    pub(super) async fn news_after(&self, known: u64) {
        while self.news.revision.swap(0, Relaxed) <= known {
            self.news.arrived.notified().await;
        }
    }
}
