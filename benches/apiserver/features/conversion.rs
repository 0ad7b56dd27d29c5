//! A list in a version that takes a conversion webhook to reach.

use serde_json::json;

use super::{
    sizes::{Plane, Sizes},
    webhook_server,
};
use crate::{
    cost::compare,
    load::Work,
    order,
    rounds::Row,
    support::binary,
    target::{Target, sqlite},
};

pub(super) fn rows() -> Vec<Row> {
    let objects = Sizes::usually(200);
    let targets = objects.serve(|plane, objects| start(plane).holding(objects));
    let list = Work::Get(order::path("big").replace("/v1/", "/v2/"));
    let name = format!("conversion webhooks: a list of {objects} objects");
    vec![compare(&name, &targets, &list, 2)]
}

fn start(plane: &Plane) -> Target {
    let converter = webhook_server::start(plane);
    let config = webhook_server::client_config(plane, &converter, "/convert");

    let mut crd = order::crd();
    let v1 = crd["spec"]["versions"][0].take();
    let mut v2 = v1.clone();
    (v2["name"], v2["storage"]) = ("v2".into(), false.into());
    crd["spec"]["versions"] = json!([v1, v2]);
    let webhook = json!({"clientConfig": config, "conversionReviewVersions": ["v1"]});
    crd["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": webhook});

    let server = plane.serve(binary(), &["--store", &sqlite(), &order::crd_flag(&crd)]);
    Target::new(plane, Some(server), Some(converter))
}
