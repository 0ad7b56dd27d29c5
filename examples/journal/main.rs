//! An event log with housekeeping. See the README beside this file.

mod api;
mod bootstrap;
mod renewal;
mod retention;
mod selectors;

use k8s_openapi::{
    api::{
        core::v1::{ConfigMap, Namespace},
        rbac::v1::PolicyRule,
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::Api;
use kube_delegate::{Column, Projection, Server, ServerError, Verb, clap, policy_rule};

use crate::api::Entry;

#[derive(clap::Args)]
struct Flags {
    /// The namespace of the ConfigMap `journal`
    #[arg(long, value_name = "NAMESPACE", default_value = "journal-system")]
    config_namespace: String,
    #[command(flatten)]
    retention: retention::Retention,
    #[command(flatten)]
    renewal: renewal::Renewal,
}

#[tokio::main]
async fn main() -> Result<(), ServerError> {
    let server = Server::builder();
    let Flags {
        config_namespace,
        retention,
        renewal,
    } = server.flags()?;
    let client = server.client();
    let configs = Api::namespaced(client.clone(), &config_namespace);

    let entries = Projection::new(client.clone(), |record| Some(Entry::from_record(record)))
        .create(|_, entry: Entry| async { Ok(entry.into_record()) })
        .delete()
        .field_selector("since", selectors::since)
        .field_selector("until", selectors::until)
        .field_selector("prefix", selectors::prefix)
        .delegate_with_definition(Entry::definition()?)
        .verbs([
            Verb::Create,
            Verb::Get,
            Verb::List,
            Verb::Watch,
            Verb::Delete,
        ])
        .mutate(|ctx, _, entry| async move { Ok(entry.stamped(ctx.user())) })
        .column(Column::string("Type"), |entry| entry.content.r#type.clone())
        .column(Column::string("Resource"), |entry| {
            entry.content.resource.as_ref().map(ToString::to_string)
        })
        .column(Column::string("Actor"), |entry| entry.content.actor.clone())
        .column(Column::date("Observed"), |entry| {
            entry.content.observed_at().to_string()
        })
        .column(Column::string("Description").wide(), |entry| {
            entry.content.description.clone()
        });

    let (for_trim, for_purge) = (client.clone(), client.clone());
    server
        .resource(entries)
        .needs(policy_rule::<CustomResourceDefinition>(&["get", "create"]))
        .needs(policy_rule::<Namespace>(&["create"]))
        .needs(policy_rule::<ConfigMap>(&["create"]))
        .needs(PolicyRule {
            resource_names: Some(vec![bootstrap::CONFIG.into()]),
            ..policy_rule::<ConfigMap>(&["get"])
        })
        .on_start("crd", bootstrap::crd(client.clone()))
        .on_start("namespace", bootstrap::namespace(client, config_namespace))
        .on_start("config", bootstrap::config(configs.clone()))
        .every("trim", retention.trim_period, move || {
            retention.trim(for_trim)
        })
        .every("purge", retention.purge_period, move || {
            retention.purge(for_purge)
        })
        .every("renew", renewal.renew_period, move || {
            renewal.renew(configs)
        })
        .run()
        .await
}
