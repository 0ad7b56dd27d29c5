//! The servers that are built on the library. Each is this same program, run with `serve`.

use std::{path::PathBuf, sync::Arc};

use kube_delegate::{BoxError, Delegate, Server};

use crate::{
    features::{projections, routes, webhook_server},
    order::Order,
    support::{self, ControlPlane},
    typed_store::Orders,
};

#[derive(clap::Args)]
struct Flags {
    /// Which server to be
    #[arg(long)]
    role: Role,
    /// The kubeconfig of the server that the proxy leads to
    #[arg(long)]
    proxy_to: Option<PathBuf>,
}

#[derive(Clone, clap::ValueEnum)]
enum Role {
    Structs,
    Arcs,
    Projection,
    Routes,
    Webhooks,
}

pub(crate) fn start(plane: &ControlPlane, flags: &[&str]) -> support::Server {
    plane.serve(std::env::current_exe().unwrap(), flags)
}

pub(crate) async fn run() -> Result<(), BoxError> {
    let server = Server::builder();
    let Flags { role, proxy_to } = server.flags()?;
    let shared = || Delegate::shared(Orders::<Arc<Order>>::new());
    let server = match role {
        Role::Structs => server.resource(Delegate::new(Orders::<Order>::new())),
        Role::Arcs => server.resource(shared()),
        Role::Projection => {
            let orders = projections::orders(server.client());
            server.resource(orders)
        }
        Role::Routes => server.resource(routes::add_to(shared(), proxy_to).await?),
        Role::Webhooks => webhook_server::add_to(server.resource(shared())),
    };
    Ok(server.run().await?)
}
