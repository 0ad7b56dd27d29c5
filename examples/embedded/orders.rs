//! The table `orders` as a Store. Any number of replicas can serve it, and resume each other's lists and watches.

use kube_delegate::{
    BoxError, Context, Error, Feed, List, ListOptions, Result, Store, Watch, WatchOptions,
};

use crate::{database::Database, order::Order};

#[derive(Clone)]
pub(crate) struct Orders {
    pub database: Database,
    pub feed: Feed<Order>,
}

impl Orders {
    /// Keeps the feed in step with the table, until the connection is lost.
    pub(crate) async fn follow(&self) -> Result<(), BoxError> {
        let mut changed = self.database.connect_and_listen("orders").await?;
        let mut writer = self.feed.fill(self.all().await?)?;
        while let Some(key) = changed.recv().await {
            match key.rsplit_once('/') {
                Some((shop, id)) => match self.find(shop, id).await? {
                    Some(order) => writer.set(&order)?,
                    None => writer.remove(Some(shop), id),
                },
                // The table has been truncated.
                None => writer = self.feed.fill(self.all().await?)?,
            }
        }
        Ok(())
    }

    async fn all(&self) -> Result<Vec<Order>> {
        let rows = self.database.query("SELECT * FROM orders", &[]).await?;
        Ok(rows.iter().map(Order::from_row).collect())
    }

    async fn find(&self, shop: &str, name: &str) -> Result<Option<Order>> {
        const ONE: &str = "SELECT * FROM orders WHERE shop = $1 AND id = $2";
        let id = name.parse::<i64>().ok().filter(|id| id.to_string() == name);
        let rows = self.database.query(ONE, &[&shop, &id]).await?;
        Ok(rows.first().map(Order::from_row))
    }
}

impl Store<Order> for Orders {
    async fn get(&self, ctx: &Context, name: &str) -> Result<Order> {
        let found = self.find(ctx.request().namespace(), name).await?;
        found.ok_or_else(Error::not_found)
    }

    async fn list(&self, ctx: &Context, options: &ListOptions) -> Result<List<Order>> {
        self.feed.list(ctx, options).await
    }

    async fn watch(&self, ctx: &Context, options: &WatchOptions) -> Result<Watch<Order>> {
        self.feed.watch(ctx, options).await
    }
}
