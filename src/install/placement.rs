//! Where the pods run, and what else they mount.

use std::path::PathBuf;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{api_service::Service, options::object_name};
use crate::{base::error::ServerError, semantics::codec};

/// The highest that a PriorityClass may have. Some clusters keep the `system-` ones to `kube-system`.
const PRIORITY: u32 = 1_000_000_000;

#[derive(clap::Args, Clone, Debug)]
pub(crate) struct PlacementOptions {
    /// A PriorityClass that exists [default: one that is printed, with the highest value]
    #[arg(id = "install-priority-class", long = "priority-class", value_name = "NAME", value_parser = object_name)]
    priority_class: Option<String>,
    /// Use the node's network, for a control plane that cannot reach pods
    #[arg(id = "install-host-network", long = "host-network")]
    pub host_network: bool,
    /// YAML with any of tolerations, affinity, nodeSelector, extraVolumes and extraVolumeMounts, as in a pod's spec
    #[arg(id = "install-pod-file", long = "pod-file", value_name = "FILE")]
    pod_file: Option<PathBuf>,
}

/// kube-apiserver checks what is inside each.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct PodFile {
    tolerations: Option<Vec<Map<String, Value>>>,
    affinity: Option<Map<String, Value>>,
    node_selector: Option<Map<String, Value>>,
    extra_volumes: Option<Vec<Map<String, Value>>>,
    extra_volume_mounts: Option<Vec<Map<String, Value>>>,
}

pub(super) struct Placement {
    /// The one to print, if any.
    pub priority_class: Option<Value>,
    /// Fields of a pod's spec.
    pub fields: Map<String, Value>,
    pub volumes: Vec<Value>,
    pub mounts: Vec<Value>,
}

impl PlacementOptions {
    pub(super) fn read(&self, service: &Service) -> Result<Placement, ServerError> {
        let read = |path: &PathBuf| {
            let parsed = serde_path_to_error::deserialize(codec::document(path)?);
            parsed.map_err(|error| {
                ServerError::new(format!("cannot use --pod-file={}: {error}", path.display()))
            })
        };
        let file: PodFile = self
            .pod_file
            .as_ref()
            .map(read)
            .transpose()?
            .unwrap_or_default();
        let class = self
            .priority_class
            .clone()
            .unwrap_or_else(|| service.priority_class());
        let mut fields = Map::from_iter([
            ("priorityClassName".into(), json!(class)),
            ("tolerations".into(), json!(file.tolerations)),
            ("affinity".into(), json!(file.affinity)),
            ("nodeSelector".into(), json!(file.node_selector)),
            (
                "hostNetwork".into(),
                json!(self.host_network.then_some(true)),
            ),
            (
                "dnsPolicy".into(),
                json!(self.host_network.then_some("ClusterFirstWithHostNet")),
            ),
        ]);
        fields.retain(|_, value| ![Value::Null, json!([]), json!({})].contains(value));
        let own = json!({"value": PRIORITY, "description": "While this server is down, no namespace finishes deleting."});
        let listed = |maps: Option<Vec<Map<String, Value>>>| {
            maps.into_iter().flatten().map(Value::from).collect()
        };
        Ok(Placement {
            priority_class: self.priority_class.is_none().then(|| {
                service.cluster_object("scheduling.k8s.io/v1", "PriorityClass", &class, own)
            }),
            fields,
            volumes: listed(file.extra_volumes),
            mounts: listed(file.extra_volume_mounts),
        })
    }
}
