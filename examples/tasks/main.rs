//! Pods, presented as the tasks of a job. See the README beside this file.

mod api;
mod pod;
mod status;
mod variables;

use k8s_openapi::api::core::v1::Pod;
use kube_delegate::{Attributes, Projection, Server, ServerError, Verb, policy_rule};

use crate::api::TaskJob;

#[tokio::main]
async fn main() -> Result<(), ServerError> {
    let server = Server::builder().needs(policy_rule::<TaskJob>(&["get"]));
    let client = server.client();
    let tasks = Projection::new(server.client(), pod::to_task)
        .labelled(pod::JOB_UID)
        .create(|_, task| pod::from_task(client, task))
        .delete()
        .delegate()
        .verbs([
            Verb::Create,
            Verb::Get,
            Verb::List,
            Verb::Watch,
            Verb::Delete,
        ])
        // Hooks see dry runs too, so those are named and refused as a real create would be.
        .mutate(|_, _, mut task| async move {
            task.metadata.name = Some(task.spec.name());
            Ok(task)
        })
        .validate(|ctx, _, _| async move {
            // The Pod is made with the server's rights, which must not lend the caller more than their own.
            ctx.require(&Attributes::of::<Pod>("create").in_namespace(ctx.request().namespace()))
                .await
        });
    server.resource(tasks).run().await
}
