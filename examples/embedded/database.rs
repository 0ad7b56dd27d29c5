//! One connection to PostgreSQL, which answers queries and hears of changes.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, stream};
use kube_delegate::{
    BoxError, Error, Result,
    watch::{self, Sender, Watch},
};
use tokio_postgres::{AsyncMessage, Client, Config, NoTls, Row, types::ToSql};

use crate::orders::Order;

/// How far a watcher may fall behind before it has to list again.
const BACKLOG: usize = 1024;

#[derive(Clone)]
pub(crate) struct Database {
    config: Config,
    /// `None` while there is no connection.
    session: Arc<Mutex<Option<Session>>>,
}

/// Watches end with the connection, since changes are missed until there is another.
struct Session {
    client: Arc<Client>,
    watchers: Vec<Sender<Order>>,
}

impl Database {
    pub(crate) fn new(config: Config) -> Self {
        Self {
            config,
            session: Arc::default(),
        }
    }

    pub(crate) async fn migrate(&self) -> Result<(), BoxError> {
        let (client, connection) = self.config.connect(NoTls).await?;
        tokio::spawn(connection);
        Ok(client.batch_execute(include_str!("trigger.sql")).await?)
    }

    /// Connects in the background, and again whenever the connection is lost.
    pub(crate) async fn start(self) -> Result<(), BoxError> {
        tokio::spawn(async move {
            loop {
                let error = self.follow().await.err();
                self.session.lock().unwrap().take();
                tracing::warn!(?error, "no connection to the database");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        });
        Ok(())
    }

    async fn follow(&self) -> Result<(), BoxError> {
        let (client, mut connection) = self.config.connect(NoTls).await?;
        // Queries make progress only while the connection is polled, so it cannot wait for room here.
        let (changed, mut changes) = tokio::sync::mpsc::channel(100 * BACKLOG);
        let mut messages = stream::poll_fn(move |cx| connection.poll_message(cx)).boxed();
        let receive = async {
            while let Some(message) = messages.try_next().await? {
                if let AsyncMessage::Notification(notification) = message {
                    changed.try_send(notification)?;
                }
            }
            Ok(())
        };
        let announce = async {
            client.batch_execute("LISTEN orders").await?;
            *self.session.lock().unwrap() = Some(Session {
                client: Arc::new(client),
                watchers: Vec::new(),
            });
            while let Some(change) = changes.recv().await {
                let Some((shop, id)) = change.payload().rsplit_once('/') else {
                    continue;
                };
                let event = self.event(shop, id).await?;
                self.with_session(|it| {
                    it.watchers
                        .retain(|watcher| watcher.try_send(event.clone()).is_ok())
                })?;
            }
            Ok(())
        };
        tokio::select! {
            ended = receive => ended,
            ended = announce => ended,
        }
    }

    pub(crate) async fn query(
        &self,
        statement: &str,
        values: &[&(dyn ToSql + Sync)],
    ) -> Result<Vec<Row>> {
        let client = self.with_session(|session| session.client.clone())?;
        client
            .query(statement, values)
            .await
            .map_err(Error::internal)
    }

    pub(crate) async fn ping(self) -> Result<(), BoxError> {
        self.query("SELECT FROM orders LIMIT 1", &[]).await?;
        Ok(())
    }

    pub(crate) fn subscribe(&self) -> Result<Watch<Order>> {
        let (sender, watch) = watch::channel(BACKLOG);
        self.with_session(|session| {
            session.watchers.retain(|watcher| !watcher.is_closed());
            session.watchers.push(sender);
            watch
        })
    }

    /// An outage is a 503. A 404 would tell controllers that the order is gone.
    fn with_session<T>(&self, work: impl FnOnce(&mut Session) -> T) -> Result<T> {
        self.session
            .lock()
            .unwrap()
            .as_mut()
            .map(work)
            .ok_or_else(|| Error::unavailable("the database is down"))
    }
}
