//! The pool. A Worker is a Pod of the cluster, joined with the claim on it in the built-in storage.

use std::{collections::HashMap, net::SocketAddr, time::Duration};

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client, CustomResource, ResourceExt, api::ListParams};
use kube_delegate::{Collection, Context, Error, ListOptions, Result, Storage, Store};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use uuid::Uuid;

use crate::{
    api::{Actor, Reference, Worker, WorkerSpec},
    protocol::{Checkpoint, Restore},
    rpc,
};

/// Marks a Pod as a worker.
const WORKER_LABEL: &str = "actors.example.com/worker";
/// On a claim: the uid of its actor.
const HOLDER_LABEL: &str = "actors.example.com/holder";

/// Stored but not served. It is named after the Worker's uid, so only one actor can create it.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "actors.example.com", version = "v1", kind = "Claim")]
struct ClaimSpec {
    actor: Reference,
}

pub(crate) struct Pool {
    pods: Api<Pod>,
    claims: Collection<Claim>,
    timeout: Duration,
}

impl Pool {
    pub(crate) fn new(
        client: &Client,
        namespace: &str,
        storage: &Storage,
        timeout: Duration,
    ) -> Self {
        Self {
            pods: Api::namespaced(client.clone(), namespace),
            claims: storage.collection(),
            timeout,
        }
    }

    /// The worker that the actor has from an earlier attempt, or else a free one that suits it.
    pub(crate) async fn claim(&self, actor: &Actor) -> Result<Worker> {
        let workers = self.workers().await?;
        if let Some(worker) = self.held_by(&actor.id(), &workers).await? {
            return Ok(worker);
        }
        // Any claim that is left is on a Pod that has gone.
        self.free(actor).await?;
        let suits = |worker: &Worker| {
            actor
                .spec
                .worker_selector
                .iter()
                .all(|(key, value)| worker.labels().get(key) == Some(value))
        };
        let free = |worker: &Worker| {
            worker.spec.actor.is_none() && worker.metadata.deletion_timestamp.is_none()
        };
        for worker in workers.into_iter().filter(free).filter(suits) {
            let actor_name = Reference {
                atespace: actor.atespace().into(),
                name: actor.name_any(),
            };
            let mut claim = Claim::new(&claim_name(&worker), ClaimSpec { actor: actor_name });
            claim.labels_mut().insert(HOLDER_LABEL.into(), actor.id());
            match self.claims.create(&claim).await {
                Err(error) if error.is_already_exists() => {}
                created => return created.map(|_| worker),
            }
        }
        Err(Error::conflict(
            "no worker that matches its selector is free",
        ))
    }

    pub(crate) async fn free(&self, actor: &Actor) -> Result<()> {
        for claim in self.claims_of(&actor.id()).await? {
            self.claims.delete(&claim).await?;
        }
        Ok(())
    }

    pub(crate) async fn restore(&self, worker: &Worker, request: &Restore) -> Result<()> {
        self.call(worker, "restore", request).await
    }

    /// Has the actor's worker save it, and gives the snapshot's location.
    pub(crate) async fn checkpoint(&self, request: &Checkpoint) -> Result<String> {
        let worker = self.held_by(&request.actor, &self.workers().await?).await?;
        self.call(
            &worker.ok_or_else(|| Error::conflict("its worker has gone"))?,
            "checkpoint",
            request,
        )
        .await
    }

    async fn call<R: DeserializeOwned>(
        &self,
        worker: &Worker,
        method: &str,
        request: &impl Serialize,
    ) -> Result<R> {
        let reply = rpc::call(
            &format!("http://{}/{method}", worker.spec.address),
            request,
            self.timeout,
        )
        .await;
        reply.map_err(|why| {
            Error::unavailable(format!("the worker {:?} failed: {why}", worker.name_any()))
        })
    }

    async fn claims_of(&self, actor: &str) -> Result<Vec<Claim>> {
        self.claims
            .list(
                &ListOptions::default()
                    .with_label_selector(format!("{HOLDER_LABEL}={actor}").parse()?),
            )
            .await
    }

    async fn held_by(&self, actor: &str, workers: &[Worker]) -> Result<Option<Worker>> {
        let claims = self.claims_of(actor).await?;
        Ok(workers
            .iter()
            .find(|worker| {
                claims
                    .iter()
                    .any(|claim| claim.name_any() == claim_name(worker))
            })
            .cloned())
    }

    async fn workers(&self) -> Result<Vec<Worker>> {
        let pods = self
            .pods
            .list(&ListParams::default().labels(WORKER_LABEL))
            .await
            .map_err(Error::from_cluster)?;
        let claims = self.claims.list(&ListOptions::default()).await?;
        let mut actors: HashMap<_, _> = claims
            .into_iter()
            .map(|claim| (claim.name_any(), claim.spec.actor))
            .collect();
        let mut workers: Vec<_> = pods.into_iter().filter_map(worker_of).collect();
        workers
            .iter_mut()
            .for_each(|worker| worker.spec.actor = actors.remove(&claim_name(worker)));
        Ok(workers)
    }
}

impl Store<Worker, Vec<Worker>> for Pool {
    async fn get(&self, _: &Context, name: &str) -> Result<Worker> {
        self.workers()
            .await?
            .into_iter()
            .find(|worker| worker.name_any() == name)
            .ok_or_else(Error::not_found)
    }

    async fn list(&self, _: &Context, _: &ListOptions) -> Result<Vec<Worker>> {
        self.workers().await
    }
}

fn claim_name(worker: &Worker) -> String {
    worker.uid().unwrap_or_default()
}

/// `None` until the Pod has an address.
fn worker_of(pod: Pod) -> Option<Worker> {
    let port = pod
        .spec?
        .containers
        .into_iter()
        .flat_map(|it| it.ports)
        .flatten()
        .next()?
        .container_port;
    let address = SocketAddr::new(pod.status?.pod_ip?.parse().ok()?, port.try_into().ok()?);
    let mut worker = Worker::new(
        &pod.metadata.name?,
        WorkerSpec {
            address: address.to_string(),
            actor: None,
        },
    );
    // Two objects with one uid would confuse the garbage collector.
    worker.metadata.uid =
        Some(Uuid::new_v5(&pod.metadata.uid?.parse().ok()?, b"worker").to_string());
    worker.metadata.labels = pod.metadata.labels;
    worker.metadata.creation_timestamp = pod.metadata.creation_timestamp;
    worker.metadata.deletion_timestamp = pod.metadata.deletion_timestamp;
    Some(worker)
}
