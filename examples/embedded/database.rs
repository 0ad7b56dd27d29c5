//! One connection to PostgreSQL, which answers queries and hears notifications.

use std::{
    future::poll_fn,
    sync::{Arc, Mutex},
};

use kube_delegate::{BoxError, Error, Result};
use tokio::sync::mpsc;
use tokio_postgres::{AsyncMessage, Client, Config, NoTls, Row, types::ToSql};

/// With more notifications than this waiting, it is quicker to connect again and read the whole table.
const BACKLOG: usize = 100_000;

#[derive(Clone)]
pub(crate) struct Database {
    config: Config,
    client: Arc<Mutex<Option<Arc<Client>>>>,
}

impl Database {
    pub(crate) fn new(config: Config) -> Self {
        let client = Arc::default();
        Self { config, client }
    }

    pub(crate) async fn migrate(&self) -> Result<(), BoxError> {
        let (client, connection) = self.config.connect(NoTls).await?;
        tokio::spawn(connection);
        Ok(client.batch_execute(include_str!("trigger.sql")).await?)
    }

    /// Gives the channel's payloads, which end with the connection.
    pub(crate) async fn connect_and_listen(
        &self,
        channel: &'static str,
    ) -> Result<mpsc::Receiver<String>, BoxError> {
        let (client, mut connection) = self.config.connect(NoTls).await?;
        let (sender, payloads) = mpsc::channel(BACKLOG);
        tokio::spawn(async move {
            // Queries make progress only while the connection is polled, so this cannot wait for room.
            while let Some(Ok(message)) = poll_fn(|cx| connection.poll_message(cx)).await {
                if let AsyncMessage::Notification(notification) = message
                    && sender.try_send(notification.payload().into()).is_err()
                {
                    break;
                }
            }
        });
        client.batch_execute(&format!("LISTEN {channel}")).await?;
        *self.client.lock().unwrap() = Some(Arc::new(client));
        Ok(payloads)
    }

    /// An outage is a 503. A 404 would tell controllers that the order is gone.
    pub(crate) async fn query(
        &self,
        sql: &str,
        values: &[&(dyn ToSql + Sync)],
    ) -> Result<Vec<Row>> {
        let down = || Error::unavailable("the database is not answering");
        let client = self.client.lock().unwrap().clone().ok_or_else(down)?;
        let rows = client.query(sql, values).await;
        rows.map_err(|error| down().with_source(error))
    }

    pub(crate) async fn ping(self) -> Result<(), BoxError> {
        self.query("SELECT FROM orders LIMIT 1", &[]).await?;
        Ok(())
    }
}
