//! Checkpointable workloads on pooled workers: actions, and in-process access to storage. See README.md.

mod api;
mod lifecycle;
mod locks;
mod protocol;
#[path = "../rpc/call.rs"]
mod rpc;
mod rules;
mod store;
mod volumes;
mod workers;

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{ConfigMap, Pod},
    storage::v1::StorageClass,
};
use kube_delegate::{Delegate, Server, ServerError, Verb, clap, parse_duration, policy_rule};

use self::{
    api::{ActorSnapshot, Atespace, SnapshotTag, State},
    lifecycle::Lifecycle,
    locks::Locks,
    rules::Rules,
    store::ActorStore,
    volumes::Drivers,
    workers::Pool,
};

#[derive(clap::Args)]
struct Flags {
    /// The namespace of the worker Pods, the volume-drivers ConfigMap and the locks: where the server is installed
    #[arg(long, value_name = "NAME", default_value = "actors")]
    pool_namespace: String,

    /// How long an actor stays locked after the replica that was working on it has died
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_duration)]
    lock_duration: Duration,

    /// How long a worker or a volume driver may take to answer
    #[arg(long, value_name = "DURATION", default_value = "25s", value_parser = parse_duration)]
    call_timeout: Duration,
}

#[tokio::main]
async fn main() -> Result<(), ServerError> {
    let server = Server::builder();
    let Flags {
        pool_namespace,
        lock_duration,
        call_timeout,
    } = server.flags()?;
    let (storage, client) = (server.storage(), server.client());
    let pool = Arc::new(Pool::new(&client, &pool_namespace, &storage, call_timeout));
    let lifecycle = Arc::new(Lifecycle {
        actors: storage.collection(),
        snapshots: storage.collection(),
        locks: Locks::new(&client, &pool_namespace, lock_duration)?,
        drivers: Drivers::new(&client, &pool_namespace, call_timeout),
        pool: pool.clone(),
    });

    let rules = Rules::new(&storage);
    let atespaces = storage
        .delegate::<Atespace>()
        .verbs([Verb::Create, Verb::Get, Verb::List, Verb::Delete])
        .validate_delete(|_, atespace| rules.check_empty(atespace));

    let (rules, resumer, suspender) = (Rules::new(&storage), lifecycle.clone(), lifecycle.clone());
    let actors = Delegate::new(ActorStore {
        actors: storage.store(),
        lifecycle,
    })
    .create_on_update(false)
    .mutate(|_, old, new| rules.admit_actor(old, new))
    .validate_delete(|_, actor| async move { actor.require(&[State::Suspended]) })
    .action("resume", |_, actor, request| resumer.resume(actor, request))
    .action("suspend", |_, actor, request| {
        suspender.suspend(actor, request)
    });

    let rules = Rules::new(&storage);
    let tags = storage
        .delegate::<SnapshotTag>()
        .validate(|_, old, new| rules.check_tag(old, new));
    let snapshots = storage
        .delegate::<ActorSnapshot>()
        .verbs([Verb::Get, Verb::List]);

    server
        .resource(atespaces)
        .resource(actors)
        .resource(snapshots)
        .resource(tags)
        .resource(Delegate::new(pool))
        .needs(policy_rule::<StorageClass>(&["get"]))
        .needs_in_own_namespace(policy_rule::<Pod>(&["list"]))
        .needs_in_own_namespace(policy_rule::<ConfigMap>(&["get"]))
        .needs_in_own_namespace(policy_rule::<Lease>(&["get", "create", "update", "delete"]))
        .run()
        .await
}
