//! Delivers new settings to a workload's Pods: a durable operation, run by the leader. See README.md.

mod api;
mod engine;
mod pods;
mod policies;
mod protocol;
#[path = "../rpc/call.rs"]
mod rpc;
mod rules;
mod strategies;
mod workload;

use std::time::Duration;

use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    core::v1::{ConfigMap, Pod},
};
use kube_delegate::{Server, ServerError, Verb, clap, parse_duration, policy_rule};

use self::{api::Reconfiguration, engine::Engine};

#[derive(clap::Args, Clone, Copy)]
struct Flags {
    /// How often each unfinished operation takes a step
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = parse_duration)]
    step_period: Duration,

    /// How long a restarted Pod must be Ready before Rolling goes on, unless minReadySeconds is longer
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_duration)]
    settle_time: Duration,

    /// The port of the sidecar in each Pod
    #[arg(long, value_name = "PORT", default_value_t = 9901)]
    sidecar_port: u16,

    /// How long a sidecar may take to answer
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_duration)]
    sidecar_timeout: Duration,
}

#[tokio::main]
async fn main() -> Result<(), ServerError> {
    let server = Server::builder();
    let flags: Flags = server.flags()?;
    let (storage, operations) = (server.storage(), server.storage().collection());
    let engine = Engine {
        client: server.client(),
        operations: operations.clone(),
        flags,
    };
    let reconfigurations = storage
        .delegate::<Reconfiguration>()
        .verbs([
            Verb::Create,
            Verb::Get,
            Verb::List,
            Verb::Watch,
            Verb::Delete,
        ])
        .mutate(|_, _, new| async {
            Ok(Reconfiguration {
                status: Some(Default::default()),
                ..new
            })
        })
        .validate(|ctx, _, new| rules::check(ctx, new, operations));
    server
        .resource(reconfigurations)
        .every("step", flags.step_period, || engine.step_all())
        .needs(policy_rule::<StatefulSet>(&["get", "patch"]))
        .needs(policy_rule::<Deployment>(&["get", "patch"]))
        .needs(policy_rule::<ConfigMap>(&["patch"]))
        .needs(policy_rule::<Pod>(&["list", "patch"]))
        .run()
        .await
}
