//! A pod, as its parts are gathered.

use std::{str::FromStr, time::Duration};

use serde_json::{Value, json};

use super::{ManifestOptions, api_service::Service, placement::Placement, resources};
use crate::base::{duration, error::ServerError};

const USER: u32 = 65532;
/// After the shutdown delay: a minute for requests to end, and a little more.
const DRAIN_TIME: Duration = Duration::from_secs(65);

#[derive(Default)]
pub(super) struct Pod {
    pub args: Vec<String>,
    pub env: Vec<Value>,
    volumes: Vec<Value>,
    mounts: Vec<Value>,
}

/// The value that `args` give to `flag`, as `--flag=VALUE` or `--flag VALUE`.
pub(super) fn value_of<'a>(args: &'a [String], flag: &str) -> Option<&'a str> {
    args.iter()
        .enumerate()
        .rev()
        .find_map(|(index, arg)| match arg.strip_prefix(flag)? {
            "" => Some(args.get(index + 1).map_or("", String::as_str)),
            rest => rest.strip_prefix('='),
        })
}

pub(super) fn port(args: &[String], flag: &str) -> Result<Option<u16>, ServerError> {
    let parse = |text| u16::from_str(text).ok().filter(|port| *port > 0);
    let refusal = || ServerError::new(format!("{flag} must be a number from 1 to 65535"));
    value_of(args, flag)
        .map(|text| parse(text).ok_or_else(refusal))
        .transpose()
}

impl Pod {
    pub(super) fn mount(&mut self, name: &str, path: &str, mut source: Value) {
        source["name"] = name.into();
        self.volumes.push(source);
        self.mounts.push(json!({"name": name, "mountPath": path}));
    }

    /// Shows one file of a volume that is mounted already at another path too.
    pub(super) fn mount_file(&mut self, name: &str, file: &str, path: &str) {
        self.mounts
            .push(json!({"name": name, "mountPath": path, "subPath": file}));
    }

    pub(super) fn env_from_secret(&mut self, variable: &str, secret: &str, key: &str) {
        self.env.push(
            json!({"name": variable, "valueFrom": {"secretKeyRef": {"name": secret, "key": key}}}),
        );
    }

    /// What the server's pod and a backup's have in common.
    pub(super) fn spec(
        self,
        container_name: &str,
        service: &Service,
        options: &ManifestOptions,
        placement: &Placement,
    ) -> Value {
        let mut container = json!({
            "name": container_name,
            "image": options.image.clone().unwrap_or_else(|| format!("{}:latest", service.name)),
            "args": self.args,
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": {"drop": ["ALL"]},
            },
            "volumeMounts": Vec::from_iter(self.mounts.iter().chain(&placement.mounts)),
        });
        if !self.env.is_empty() {
            container["env"] = self.env.into();
        }
        let mut spec = Value::from(placement.fields.clone());
        spec["enableServiceLinks"] = false.into();
        spec["securityContext"] = json!({
            "runAsNonRoot": true,
            "runAsUser": USER,
            "runAsGroup": USER,
            "fsGroup": USER,
            "seccompProfile": {"type": "RuntimeDefault"},
        });
        spec["containers"] = json!([container]);
        spec["volumes"] = self
            .volumes
            .iter()
            .chain(&placement.volumes)
            .cloned()
            .collect();
        spec
    }

    /// Its port and grace period follow its arguments, whoever gave those.
    pub(super) fn server_spec(
        self,
        service: &Service,
        options: &ManifestOptions,
        placement: &Placement,
    ) -> Result<Value, ServerError> {
        let port = port(&self.args, "--secure-port")?.unwrap_or(443);
        let delay =
            duration::parse(value_of(&self.args, "--shutdown-delay-duration").unwrap_or("0s"));
        let delay =
            delay.map_err(|why| ServerError::new(format!("--shutdown-delay-duration: {why}")))?;
        let probe = |path: &str, period: u32, failures: u32| {
            let request = json!({"scheme": "HTTPS", "port": "https", "path": path});
            json!({"httpGet": request, "periodSeconds": period, "failureThreshold": failures, "timeoutSeconds": 5})
        };
        let mut spec = self.spec("server", service, options, placement);
        spec["serviceAccountName"] = service.name.as_str().into();
        spec["terminationGracePeriodSeconds"] = delay.saturating_add(DRAIN_TIME).as_secs().into();
        let container = &mut spec["containers"][0];
        container["ports"] = json!([{"name": "https", "containerPort": port}]);
        // A large store takes a while to migrate.
        container["startupProbe"] = probe("/livez", 2, 300);
        container["livenessProbe"] = probe("/livez", 10, 6);
        container["readinessProbe"] = probe("/readyz", 2, 2);
        container["resources"] = resources::requirements(&options.requests, &options.limits)?;
        if port < 1024 && options.placement.host_network {
            return Err(ServerError::new(
                "with --host-network, --secure-port must be above 1023",
            ));
        }
        if port < 1024 {
            // One of the safe ones: https://kubernetes.io/docs/tasks/administer-cluster/sysctl-cluster/
            let sysctl =
                json!({"name": "net.ipv4.ip_unprivileged_port_start", "value": port.to_string()});
            spec["securityContext"]["sysctls"] = json!([sysctl]);
        }
        if options.replicas > 1 {
            spec["topologySpreadConstraints"] = json!([{
                "maxSkew": 1,
                "topologyKey": "kubernetes.io/hostname",
                "whenUnsatisfiable": "ScheduleAnyway",
                "labelSelector": {"matchLabels": service.labels()},
            }]);
        }
        Ok(spec)
    }
}
