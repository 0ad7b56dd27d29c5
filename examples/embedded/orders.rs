//! The table `orders` as a resource. It has no versions to offer, so the Delegate makes them from the content.

use kube::CustomResource;
use kube_delegate::{
    Context, Error, List, ListOptions, Result, Store, Watch, WatchOptions, watch::Event,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio_postgres::Row;

use crate::database::Database;

#[derive(CustomResource, Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "shop.example.com",
    version = "v1",
    kind = "Order",
    namespaced,
    selectable = ".spec.item"
)]
#[kube(printcolumn(name = "Item", type_ = "string", json_path = ".spec.item"))]
#[kube(printcolumn(name = "Quantity", type_ = "integer", json_path = ".spec.quantity"))]
pub(crate) struct OrderSpec {
    item: String,
    quantity: i32,
}

impl Order {
    fn at(shop: &str, id: &str, spec: OrderSpec) -> Self {
        let mut order = Self::new(id, spec);
        order.metadata.namespace = Some(shop.into());
        order
    }

    fn from_row(row: &Row) -> Self {
        let spec = OrderSpec {
            item: row.get("item"),
            quantity: row.get("quantity"),
        };
        Self::at(row.get("shop"), &row.get::<_, i64>("id").to_string(), spec)
    }
}

impl Database {
    async fn find(&self, shop: &str, name: &str) -> Result<Option<Order>> {
        let id = name.parse::<i64>().ok().filter(|id| id.to_string() == name);
        let rows = self
            .query(
                "SELECT * FROM orders WHERE shop = $1 AND id = $2",
                &[&shop, &id],
            )
            .await?;
        Ok(rows.first().map(Order::from_row))
    }

    /// The event for a row that has changed. The Delegate knows whether a watcher has seen it before.
    pub(crate) async fn event(&self, shop: &str, id: &str) -> Result<Event<Order>> {
        Ok(match self.find(shop, id).await? {
            Some(order) => Event::Modified(order),
            None => Event::Deleted(Order::at(shop, id, OrderSpec::default())),
        })
    }
}

impl Store<Order> for Database {
    async fn get(&self, ctx: &Context, name: &str) -> Result<Order> {
        self.find(ctx.request().namespace(), name)
            .await?
            .ok_or_else(Error::not_found)
    }

    /// A continue token is the id of the last row sent.
    async fn list(&self, ctx: &Context, options: &ListOptions) -> Result<List<Order>> {
        const PAGE: &str = "SELECT * FROM orders WHERE ($1::text IS NULL OR shop = $1) \
                            AND ($2::bigint IS NULL OR id > $2) ORDER BY id LIMIT $3";
        let after = options.continue_token().map(str::parse::<i64>).transpose();
        let after = after.map_err(|_| Error::bad_request("invalid continue token"))?;
        let limit = options.limit().and_then(|limit| i64::try_from(limit).ok());
        let rows = self
            .query(PAGE, &[&ctx.namespace(), &after, &limit])
            .await?;

        let page = List::new(rows.iter().map(Order::from_row).collect::<Vec<_>>());
        Ok(
            match rows.last().filter(|_| Some(rows.len()) == options.limit()) {
                Some(last) => page.with_continue_token(last.get::<_, i64>("id").to_string()),
                None => page,
            },
        )
    }

    async fn watch(&self, _: &Context, _: &WatchOptions) -> Result<Watch<Order>> {
        self.subscribe()
    }
}
