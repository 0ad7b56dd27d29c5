//! A download from a program's own route, directly and through a proxy.

use std::path::PathBuf;

use bytes::Bytes;
use futures::stream;
use kube::{Config, config::Kubeconfig};
use kube_delegate::{
    BoxError, Delegate,
    route::{Proxy, Request, Response, Route},
};

use super::sizes::{PLANES, Sizes};
use crate::{
    cost,
    load::Work,
    order::{self, Order},
    program,
    rounds::Row,
    target::Target,
};

static PIECE: [u8; 16 * 1024] = [b'-'; _];

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Download {
    pieces: usize,
}

pub(super) fn routes() -> Vec<Row> {
    let plane = &PLANES[0];
    let server = program::start(plane, &["--role=routes"]);
    downloads("routes", &Target::new(plane, Some(server), None), "")
}

pub(super) fn proxies() -> Vec<Row> {
    let plane = &PLANES[0];
    let origin = program::start(plane, &["--role=routes"]);
    order::fill_small(&origin.admin);
    let to_origin = format!("--proxy-to={}", origin.kubeconfig.display());
    let proxy = program::start(plane, &["--role=routes", &to_origin]);
    let target = Target::new(plane, Some(proxy), Some(origin));
    downloads("proxies", &target, &format!("{}/proxy", order::first()))
}

fn downloads(feature: &str, target: &Target, prefix: &str) -> Vec<Row> {
    let pieces = Sizes::usually(16);
    let sides = pieces.0.map(|pieces| {
        let path = format!("{prefix}{}/download?pieces={pieces}", order::first());
        let reply = target.client.get(&path);
        assert_eq!(
            reply.body.len(),
            pieces as usize * PIECE.len(),
            "{path}: {}",
            reply.code
        );
        Work::Get(path)
    });
    let kib = Sizes(pieces.0.map(|pieces| pieces * PIECE.len() as u64 / 1024));
    let name = format!("{feature}: a download of {kib} KiB");
    vec![Row::measure(name, sides, |work| {
        cost::round(target, work, 4)
    })]
}

/// Adds the route `download`, and `proxy` if there is a server for it to lead to.
pub(crate) async fn add_to(
    orders: Delegate<Order>,
    proxy_to: Option<PathBuf>,
) -> Result<Delegate<Order>, BoxError> {
    let orders = orders.subresource(
        Route::get("download"),
        |_, _, request: Request<Download>| async move {
            let pieces = (0..request.query().pieces).map(|_| Ok(Bytes::from_static(&PIECE)));
            Ok(Response::stream("text/plain", stream::iter(pieces)))
        },
    );
    let Some(file) = proxy_to else {
        return Ok(orders);
    };
    let config =
        Config::from_custom_kubeconfig(Kubeconfig::read_from(file)?, &Default::default()).await?;
    let proxy = Proxy::from_config(config)?;
    let route = Route::get("proxy").with_trailing_path();
    Ok(orders.subresource(route, move |_, _, request: Request| proxy.forward(request)))
}
