//! One Pod: a sidecar that supervises a child, which stands for the Pod's first container.

use std::net::Ipv4Addr;

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{ConfigMap, Pod},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::{
    child::{Child, Settings},
    protocol::{Params, Stop},
    rpc::{Result, Service},
};

/// A Pod annotation that injects a fault; README.md lists them.
const FAULT: &str = "stand-in/fault";

pub(crate) struct Sidecar {
    pods: Api<Pod>,
    config_maps: Api<ConfigMap>,
    name: String,
    ip: Ipv4Addr,
    state: Mutex<State>,
}

struct State {
    child: Child,
    restarts: u32,
    /// Whether it is Ready, and since when.
    ready: (bool, Timestamp),
}

impl Sidecar {
    pub(crate) async fn start(client: &Client, pod: &Pod, ip: Ipv4Addr) -> Result<Self> {
        let namespace = pod.namespace().unwrap_or_default();
        let config_maps = Api::namespaced(client.clone(), &namespace);
        let state = State {
            child: spawn(&config_maps, pod).await?,
            restarts: 0,
            ready: (false, Timestamp::now()),
        };
        let pods = Api::namespaced(client.clone(), &namespace);
        Ok(Self {
            pods,
            config_maps,
            name: pod.name_any(),
            ip,
            state: Mutex::new(state),
        })
    }

    /// Does the kubelet's reporting. A write that changes nothing causes no further event.
    pub(crate) async fn write_status(&self) -> Result<()> {
        let mut state = self.state.lock().await;
        let pod = self.pods.get(&self.name).await?;
        let ready = match fault(&pod) {
            "stale" => return Ok(()),
            "unready" => false,
            "unready-after-restart" => state.restarts == 0,
            _ => true,
        };
        if ready != state.ready.0 {
            state.ready = (ready, Timestamp::now());
        }
        let container = pod
            .spec
            .as_ref()
            .and_then(|spec| spec.containers.first())
            .ok_or("it has no container")?;
        let status = json!({
            "phase": "Running",
            "podIP": self.ip,
            "podIPs": [{"ip": self.ip}],
            "conditions": [{
                "type": "Ready",
                "status": if ready { "True" } else { "False" },
                "lastTransitionTime": Time(state.ready.1),
            }],
            "containerStatuses": [{
                "name": container.name,
                "image": container.image,
                "imageID": "",
                "containerID": state.child.container_id,
                "ready": ready,
                "restartCount": state.restarts,
                "state": {"running": {"startedAt": Time(state.child.started)}},
            }],
        });
        self.pods
            .patch_status(
                &self.name,
                &PatchParams::default(),
                &Patch::Merge(json!({"status": status})),
            )
            .await?;
        Ok(())
    }
}

impl Service for Sidecar {
    async fn answer(&self, path: &str, body: &[u8]) -> Result<Value> {
        let mut state = self.state.lock().await;
        let pod = self.pods.get(&self.name).await?;
        match path {
            "/report" => return state.child.update(&Settings::new()),
            _ if fault(&pod) == "refuse" => return Err("the sidecar was told to refuse".into()),
            "/params" => drop(
                state
                    .child
                    .update(&serde_json::from_slice::<Params>(body)?.parameters)?,
            ),
            // A repeated call names a container that has gone already, and does nothing.
            "/stop"
                if !serde_json::from_slice::<Stop>(body)?
                    .container_ids
                    .contains(&state.child.container_id) => {}
            "/stop" => {
                state.child = spawn(&self.config_maps, &pod).await?;
                state.restarts += 1;
            }
            _ => return Err("no such method".into()),
        }
        println!(
            "{path} {}/{}",
            pod.namespace().unwrap_or_default(),
            self.name
        );
        drop(state);
        self.write_status().await.map(|()| Value::Null)
    }
}

fn fault(pod: &Pod) -> &str {
    pod.annotations().get(FAULT).map_or("", String::as_str)
}

/// Starts a child with the data of the Pod's first ConfigMap volume.
async fn spawn(config_maps: &Api<ConfigMap>, pod: &Pod) -> Result<Child> {
    let volumes = pod
        .spec
        .as_ref()
        .and_then(|spec| spec.volumes.as_deref())
        .unwrap_or_default();
    let source = volumes
        .iter()
        .find_map(|volume| volume.config_map.as_ref())
        .ok_or("it has no ConfigMap volume")?;
    Child::spawn(
        &config_maps
            .get(&source.name)
            .await?
            .data
            .unwrap_or_default(),
    )
}
