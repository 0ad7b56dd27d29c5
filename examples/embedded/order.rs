//! A row of the table `orders`, as an object. Its `shop` is the namespace, and its `id` is the name.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio_postgres::Row;

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "shop.example.com", version = "v1", kind = "Order")]
#[kube(namespaced, selectable = ".spec.item")]
#[kube(printcolumn(name = "Item", type_ = "string", json_path = ".spec.item"))]
#[kube(printcolumn(name = "Quantity", type_ = "integer", json_path = ".spec.quantity"))]
pub(crate) struct OrderSpec {
    item: String,
    quantity: i32,
}

impl Order {
    pub(crate) fn from_row(row: &Row) -> Self {
        let spec = OrderSpec {
            item: row.get("item"),
            quantity: row.get("quantity"),
        };
        let mut order = Self::new(&row.get::<_, i64>("id").to_string(), spec);
        order.metadata.namespace = Some(row.get("shop"));
        order
    }
}
