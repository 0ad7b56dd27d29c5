//! A log, a console, a start button and a proxy for the objects of a plain CRD. See the README beside this file.

mod guests;
mod machine;

use std::path::PathBuf;

use kube_delegate::{
    BoxError, Delegate, Server, clap, policy_rule,
    route::{Request, Response, Route},
};

use self::{guests::Guests, machine::Machine};

#[derive(clap::Args)]
struct Flags {
    /// A kubeconfig with a context named NAMESPACE/NAME for each machine that runs Kubernetes itself
    #[arg(long, value_name = "FILE")]
    guests: Option<PathBuf>,
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let server = Server::builder()
        .program("console", "1.0.0")
        .needs(policy_rule::<Machine>(&["list", "watch", "patch"]));
    let flags: Flags = server.flags()?;
    let guests = Guests::read(flags.guests).await?;
    let names = guests.names();

    let machines = Delegate::<Machine>::subresources_only(
        "subresources.machines.example.com/v1",
        server.client(),
    )
    .also_in_version("v1alpha1")
    .subresource(Route::put("start").describe("Starts the machine."), {
        let client = server.client();
        |_, machine, _: Request| machine::start(client, machine)
    })
    .subresource(Route::get("log").describe("Reads the machine's log."), {
        let client = server.client();
        |_, machine, request| machine::log(client, machine, request)
    })
    .subresource(
        Route::get("console").describe("Opens a shell, over a WebSocket."),
        machine::console,
    )
    .subresource(
        Route::any("proxy").with_trailing_path(),
        |ctx, machine, request: Request| async move {
            guests
                .proxy(&machine)?
                .as_user(ctx.user())
                .forward(request)
                .await
        },
    );

    let server = server.route(Route::get("/guests"), |_, _: Request| async move {
        Response::json(&names)
    });
    let expand =
        Route::put("/apis/subresources.machines.example.com/v1/namespaces/{namespace}/expand-spec")
            .describe("Fills in a machine's defaults, and stores nothing.")
            .with_body::<Machine>()
            .with_reply::<Machine>();
    let server = server.route(expand, machine::expand);
    Ok(server.resource(machines).run().await?)
}
