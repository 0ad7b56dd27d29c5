//! The four things that policies are made of: enumerate Pods, restart containers, update
//! parameters live, and restart the workload.

use std::{collections::BTreeMap, net::SocketAddr, time::Duration};

use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::apis::meta::v1::LabelSelector};
use kube::{
    Api, Client, ResourceExt,
    api::{DynamicObject, ListParams, Patch, PatchParams},
    core::Selector,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    Flags,
    api::Reconfiguration,
    pods::{self, STOPPED, VERSION},
    protocol::{Params, Stop},
    rpc,
    strategies::Strategy,
};

/// Why an operation is not done, and what to do about it.
pub(crate) enum Setback {
    Wait(String),
    Retry(String),
    Fail(String),
}

impl From<kube::Error> for Setback {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if matches!(status.code, 404 | 422) => {
                Self::Fail(status.message)
            }
            kube::Error::Api(status) => Self::Retry(status.message),
            other => Self::Retry(other.to_string()),
        }
    }
}

/// What the specs of StatefulSets and Deployments have in common.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TargetSpec {
    replicas: usize,
    selector: LabelSelector,
    #[serde(default)]
    min_ready_seconds: u64,
}

/// A target and its Pods, as they were at the start of a step.
pub(crate) struct Workload {
    pub strategy: &'static Strategy,
    pub replicas: usize,
    /// In visiting order, without those that are being deleted.
    pub pods: Vec<Pod>,
    pub settle_time: Duration,
    name: String,
    target_api: Api<DynamicObject>,
    pod_api: Api<Pod>,
    flags: Flags,
}

impl Workload {
    pub(crate) async fn read(
        client: &Client,
        operation: &Reconfiguration,
        flags: Flags,
    ) -> Result<Self, Setback> {
        let fail = |error: &dyn std::error::Error| Setback::Fail(error.to_string());
        let strategy = Strategy::of(&operation.spec.workload_type).map_err(|error| fail(&error))?;
        let (namespace, name) = (operation.namespace(), operation.spec.target.name.clone());
        let target_api =
            Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &strategy.resource());
        let spec = TargetSpec::deserialize(&target_api.get(&name).await?.data["spec"])
            .map_err(|error| fail(&error))?;
        let selector = Selector::try_from(spec.selector).map_err(|error| fail(&error))?;
        let pod_api = Api::<Pod>::namespaced(client.clone(), namespace);
        let mut pods = pod_api
            .list(&ListParams::default().labels_from(&selector))
            .await?
            .items;
        pods.retain(|pod| pod.metadata.deletion_timestamp.is_none());
        (strategy.sort)(&mut pods);
        let settle_time = flags
            .settle_time
            .max(Duration::from_secs(spec.min_ready_seconds));
        Ok(Self {
            strategy,
            replicas: spec.replicas,
            pods,
            settle_time,
            name,
            target_api,
            pod_api,
            flags,
        })
    }

    /// Has the workload's own controller replace every Pod.
    pub(crate) async fn restart(&self, version: &str) -> Result<(), Setback> {
        let patch = Patch::Merge(
            json!({"spec": {"template": {"metadata": {"annotations": {VERSION: version}}}}}),
        );
        Ok(self
            .target_api
            .patch(&self.name, &PatchParams::default(), &patch)
            .await
            .map(drop)?)
    }

    pub(crate) async fn restart_containers(
        &self,
        pod: &Pod,
        names: &[String],
        version: &str,
    ) -> Result<(), Setback> {
        let container_ids = pods::container_ids(pod, names).map_err(|why| retry(pod, why))?;
        let stopped = json!(container_ids.join(","));
        self.call(pod, "stop", &Stop { container_ids }).await?;
        self.label(pod, version, stopped).await
    }

    pub(crate) async fn update(
        &self,
        pod: &Pod,
        parameters: &BTreeMap<String, String>,
        version: &str,
    ) -> Result<(), Setback> {
        self.call(
            pod,
            "params",
            &Params {
                parameters: parameters.clone(),
            },
        )
        .await?;
        self.label(pod, version, Value::Null).await
    }

    async fn call(&self, pod: &Pod, method: &str, request: &impl Serialize) -> Result<(), Setback> {
        let ip = pod
            .status
            .as_ref()
            .and_then(|status| status.pod_ip.as_ref()?.parse().ok());
        let address = SocketAddr::new(
            ip.ok_or_else(|| retry(pod, "it has no IP"))?,
            self.flags.sidecar_port,
        );
        let reply = rpc::call(
            &format!("http://{address}/{method}"),
            request,
            self.flags.sidecar_timeout,
        )
        .await;
        reply.map_err(|why| retry(pod, why))
    }

    /// The uid keeps the label off a new Pod of the same name.
    async fn label(&self, pod: &Pod, version: &str, stopped: Value) -> Result<(), Setback> {
        let metadata = json!({"uid": pod.uid(), "labels": {VERSION: version}, "annotations": {STOPPED: stopped}});
        let patch = Patch::Merge(json!({"metadata": metadata}));
        let labelled = self
            .pod_api
            .patch(&pod.name_any(), &PatchParams::default(), &patch)
            .await;
        labelled.map(drop).map_err(|error| retry(pod, error))
    }
}

fn retry(pod: &Pod, why: impl std::fmt::Display) -> Setback {
    Setback::Retry(format!("{}: {why}", pod.name_any()))
}
