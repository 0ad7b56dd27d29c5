//! What can be done with a machine. Nothing really runs: the object is all that there is.

use kube::{
    Api, CustomResource, ResourceExt,
    api::{Patch, PatchParams},
    runtime::watcher::watch_object,
};
use kube_delegate::{
    Context, Error, Result,
    route::{
        Request, Response, WebSocket,
        futures::{StreamExt, TryStreamExt, future::ready},
        http::StatusCode,
    },
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

/// kube-apiserver serves it, from machines.yaml.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "machines.example.com",
    version = "v1",
    kind = "Machine",
    namespaced
)]
pub(crate) struct MachineSpec {
    #[serde(default)]
    running: bool,
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct LogOptions {
    /// Goes on until the machine is deleted.
    #[serde(default)]
    follow: bool,
}

pub(crate) async fn start(client: kube::Client, machine: Machine) -> Result<Response> {
    if machine.spec.running {
        return Err(Error::conflict("it is running already"));
    }
    // With the version in it, the patch fails if the machine has changed since it was read.
    let patch = json!({"metadata": {"resourceVersion": machine.resource_version()}, "spec": {"running": true}});
    let patched = api(client, &machine)
        .patch(
            &machine.name_any(),
            &PatchParams::default(),
            &Patch::Merge(patch),
        )
        .await;
    patched.map_err(Error::from_cluster)?;
    Ok(Response::empty().with_status(StatusCode::ACCEPTED))
}

/// It is for a machine that does not exist yet, so its path has no name.
pub(crate) async fn expand(ctx: Context, request: Request) -> Result<Response> {
    let mut machine: Machine = request.json().await?;
    machine.metadata.namespace = ctx.namespace().map(Into::into);
    Response::json(&machine)
}

pub(crate) async fn log(
    client: kube::Client,
    machine: Machine,
    request: Request<LogOptions>,
) -> Result<Response> {
    if !request.query().follow {
        return Ok(Response::text(log_line(&machine)));
    }
    let states = watch_object(api(client, &machine), &machine.name_any()).map_err(Error::internal);
    let until_deleted = states.take_while(|state| ready(!matches!(state, Ok(None))));
    let lines = until_deleted.try_filter_map(|state| ready(Ok(state.as_ref().map(log_line))));
    Ok(Response::stream("text/plain; charset=utf-8", lines))
}

fn log_line(machine: &Machine) -> String {
    format!(
        "{} is {}\n",
        machine.name_any(),
        if machine.spec.running {
            "running"
        } else {
            "stopped"
        }
    )
}

pub(crate) async fn console(ctx: Context, machine: Machine, _: Request) -> Result<Response> {
    if !machine.spec.running {
        return Err(Error::conflict("it is not running"));
    }
    Ok(Response::websocket(
        &["plain.machines.example.com"],
        |socket| shell(socket, ctx, machine),
    ))
}

async fn shell(mut socket: WebSocket, ctx: Context, machine: Machine) -> Result<()> {
    while let Some(command) = socket.receive().await? {
        let answer = match command.as_bytes().trim_ascii() {
            b"whoami" => ctx.user().name.clone(),
            b"hostname" => machine.name_any(),
            b"exit" => break,
            _ => "try whoami, hostname or exit".into(),
        };
        socket.send(answer + "\n").await?;
    }
    Ok(())
}

fn api(client: kube::Client, machine: &Machine) -> Api<Machine> {
    Api::namespaced(client, &machine.namespace().unwrap_or_default())
}
