//! The kind that is measured. With its managedFields, an Order is about 1.6 KB.

use std::collections::BTreeMap;

use kube::{CustomResource, CustomResourceExt, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    load::SMALL,
    support::{Client, scratch},
};

pub(crate) const GROUP: &str = "bench.example.com";

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, KubeSchema)]
#[kube(
    group = "bench.example.com",
    version = "v1",
    kind = "Order",
    namespaced
)]
#[kube(printcolumn(name = "Customer", type_ = "string", json_path = ".spec.customer"))]
#[kube(printcolumn(name = "Total", type_ = "integer", json_path = ".spec.total"))]
#[kube(printcolumn(
    name = "Age",
    type_ = "date",
    json_path = ".metadata.creationTimestamp"
))]
#[x_kube(validation = "self.paid <= self.total")]
pub(crate) struct OrderSpec {
    customer: String,
    total: i64,
    #[serde(default)]
    paid: i64,
    note: String,
    address: BTreeMap<String, String>,
    #[x_kube(merge_strategy = ListMerge::Map(vec!["sku".into()]))]
    lines: Vec<Line>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
struct Line {
    #[schemars(pattern(r"^[a-z0-9-]+$"))]
    sku: String,
    quantity: i32,
    description: String,
}

pub(crate) fn crd() -> Value {
    json!(Order::crd())
}

/// The flag that has the binary serve a CRD.
pub(crate) fn crd_flag(crd: &Value) -> String {
    let file = scratch().write("crd.json", crd.to_string());
    format!("--crd={}", file.display())
}

pub(crate) fn path(namespace: &str) -> String {
    format!("/apis/{GROUP}/v1/namespaces/{namespace}/orders")
}

/// The path of one of those that [`fill_small`] creates.
pub(crate) fn first() -> String {
    format!("{}/order-0", path("small"))
}

pub(crate) fn sample(mut metadata: Value, total: u64) -> Value {
    metadata["labels"]["shop"] = json!("north");
    let lines: Vec<_> = (0..5)
        .map(|n| json!({"sku": format!("sku-{n}"), "quantity": n, "description": "A box of small screws"}))
        .collect();
    let address = json!({"street": "1 Example Road", "city": "Exampleton", "region": "North", "code": "EX1 1EX"});
    json!({
        "apiVersion": "bench.example.com/v1", "kind": "Order", "metadata": metadata,
        "spec": {"customer": "example", "total": total, "note": "-".repeat(100), "address": address, "lines": lines},
    })
}

/// Creates the objects that patches and applies change.
pub(crate) fn fill_small(client: &Client) {
    for n in 0..SMALL {
        client
            .post(
                &path("small"),
                &sample(json!({"name": format!("order-{n}")}), 0),
            )
            .ok();
    }
}
