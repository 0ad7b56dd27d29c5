//! Orders that are a projection of ConfigMaps.

use k8s_openapi::api::core::v1::ConfigMap;
use kube_delegate::{Delegate, Projection};
use serde_json::json;

use super::{shared::list_and_patch, sizes::Sizes};
use crate::{order::Order, program, rounds::Row, support::SERVER_USER, target::Target};

pub(super) fn rows() -> Vec<Row> {
    list_and_patch("projections", Sizes::usually(200), |plane| {
        let rule = json!({"apiGroups": [""], "resources": ["configmaps"], "verbs": ["*"]});
        plane.grant(SERVER_USER, None, json!([rule]));
        let server = program::start(plane, &["--role=projection"]);
        Target::new(plane, Some(server), None)
    })
}

pub(crate) fn orders(client: kube::Client) -> Delegate<Order> {
    Projection::new(client, read)
        .create(|_, order| async move { Ok(write(&order, ConfigMap::default())) })
        .update(|_, order, source| async move { Ok(write(&order, source)) })
        .delegate()
}

fn read(source: ConfigMap) -> Option<Order> {
    let spec = serde_json::from_str(source.data?.get("order")?).ok()?;
    Some(Order::new("", spec))
}

fn write(order: &Order, mut source: ConfigMap) -> ConfigMap {
    source.data = Some([("order".into(), json!(order.spec).to_string())].into());
    source
}
