//! The servers that are built on the library. Each is this same program, run with `serve`.

use std::sync::Arc;

use kube_delegate::{BoxError, Delegate, Server};

use crate::{
    order::Order,
    support::{self, ControlPlane},
    typed_store::Orders,
};

#[derive(clap::Args)]
struct Flags {
    /// Which server to be
    #[arg(long)]
    role: Role,
}

#[derive(Clone, clap::ValueEnum)]
enum Role {
    Structs,
    Arcs,
}

pub(crate) fn start(plane: &ControlPlane, flags: &[&str]) -> support::Server {
    plane.serve(std::env::current_exe().unwrap(), flags)
}

pub(crate) async fn run() -> Result<(), BoxError> {
    let server = Server::builder();
    let Flags { role } = server.flags()?;
    let shared = || Delegate::shared(Orders::<Arc<Order>>::new());
    let server = match role {
        Role::Structs => server.resource(Delegate::new(Orders::<Order>::new())),
        Role::Arcs => server.resource(shared()),
    };
    Ok(server.run().await?)
}
