//! Stands in for the kubelet and the Service network, which the control plane lacks.

use std::{path::Path, process::Command};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::support::{API_SERVICES, Client, ControlPlane, Process, binary, free_port, scratch};

/// A Deployment and Service that have been applied, in a namespace of the same name.
pub(crate) struct Installed<'a> {
    pub plane: &'a ControlPlane,
    pub name: String,
    /// Where the Service leads.
    pub port: u16,
}

impl<'a> Installed<'a> {
    pub(crate) fn new(plane: &'a ControlPlane, name: &str) -> Self {
        let service = format!("/api/v1/namespaces/{name}/services/{name}");
        let spec = json!({"type": "ExternalName", "externalName": "localhost", "clusterIP": "", "clusterIPs": null});
        plane.admin.patch(&service, &json!({"spec": spec})).ok();
        Self {
            plane,
            name: name.into(),
            port: free_port(),
        }
    }

    /// Points an APIService that was applied with the rest at `port`.
    pub(crate) fn route(&self, api_service: &str) {
        let patch = json!({"spec": {"service": {"port": self.port}}});
        self.plane
            .admin
            .patch(&format!("{API_SERVICES}/{api_service}"), &patch)
            .ok();
    }

    /// The pod's command, with its ServiceAccount's rights, its volumes in scratch folders, and another port.
    pub(crate) fn command(&self, port: u16) -> Command {
        self.command_of(&binary(), port)
    }

    /// The same, with another program in the image.
    pub(crate) fn command_of(&self, program: &Path, port: u16) -> Command {
        let pod = &self.get("/apis/apps/v1", "deployments", &self.name)["spec"]["template"]["spec"];
        let container = &pod["containers"][0];
        let mut args: Vec<String> = items(&container["args"])
            .map(|arg| text(arg).into())
            .collect();
        let mut env = Vec::new();
        for variable in items(&container["env"]) {
            let source = &variable["valueFrom"]["secretKeyRef"];
            let value = match variable["value"].as_str() {
                Some(value) => value.to_owned(),
                None => decode(&self.secret(text(&source["name"]))[text(&source["key"])]),
            };
            let name = text(&variable["name"]);
            args.iter_mut()
                .for_each(|arg| *arg = arg.replace(&format!("$({name})"), &value));
            env.push((name, value));
        }
        for mount in items(&container["volumeMounts"]).filter(|mount| mount["mountPath"] != "/tmp")
        {
            let folder = self.materialize(
                items(&pod["volumes"])
                    .find(|volume| volume["name"] == mount["name"])
                    .unwrap(),
            );
            let path = format!("{}/", text(&mount["mountPath"]));
            for word in args
                .iter_mut()
                .chain(env.iter_mut().map(|(_, value)| value))
            {
                let moved = format!("{word}/").replace(&path, &format!("{folder}/"));
                *word = moved[..moved.len() - 1].into();
            }
        }
        let own_port = format!("--secure-port={}", container["ports"][0]["containerPort"]);
        *args.iter_mut().find(|arg| **arg == own_port).unwrap() = format!("--secure-port={port}");
        if args.contains(&"--register".into()) {
            args.push(format!("--service-port={}", self.port));
        }
        let mut command = Command::new(program);
        command
            .args(args)
            .arg("--bind-address=127.0.0.1")
            .current_dir(scratch().path());
        command.arg("--kubeconfig").arg(
            self.plane
                .service_account_kubeconfig(&self.name, text(&pod["serviceAccountName"])),
        );
        command.envs(env);
        command
    }

    /// Waits until the pod on `port` is ready, with a certificate that the APIService accepts.
    pub(crate) fn wait(&self, pod: &mut Process, port: u16, api_service: &str) {
        pod.wait_until(|| {
            self.as_aggregator(port, api_service)
                .is_some_and(|client| client.code("/readyz") == 200)
        });
    }

    /// An anonymous client that checks the server as kube-apiserver would at this moment.
    pub(crate) fn as_aggregator(&self, port: u16, api_service: &str) -> Option<Client> {
        let bundle = &self
            .plane
            .admin
            .get(&format!("{API_SERVICES}/{api_service}"))
            .json()["spec"]["caBundle"];
        bundle.is_string().then(|| {
            Client::new(port, &decode(bundle)).with_server_name(&format!("{0}.{0}.svc", self.name))
        })
    }

    /// A Secret's `data`.
    pub(crate) fn secret(&self, name: &str) -> Value {
        self.get("/api/v1", "secrets", name)["data"].take()
    }

    fn get(&self, prefix: &str, resource: &str, name: &str) -> Value {
        self.plane
            .admin
            .get(&format!(
                "{prefix}/namespaces/{}/{resource}/{name}",
                self.name
            ))
            .ok()
    }

    fn materialize(&self, volume: &Value) -> String {
        let folder = scratch();
        if let Some(secret) = volume["secret"]["secretName"].as_str() {
            for (file, contents) in self.secret(secret).as_object().unwrap() {
                folder.write(file, decode(contents));
            }
        }
        if let Some(claim) = volume["persistentVolumeClaim"]["claimName"].as_str() {
            self.get("/api/v1", "persistentvolumeclaims", claim);
        }
        for source in
            items(&volume["projected"]["sources"]).chain(volume.get("configMap").map(|_| volume))
        {
            let map = self.get("/api/v1", "configmaps", text(&source["configMap"]["name"]));
            for (file, contents) in map["data"].as_object().into_iter().flatten() {
                folder.write(file, text(contents));
            }
            for (file, contents) in map["binaryData"].as_object().into_iter().flatten() {
                folder.write(file, BASE64_STANDARD.decode(text(contents)).unwrap());
            }
        }
        folder.path().display().to_string()
    }
}

pub(crate) fn decode(base64: &Value) -> String {
    String::from_utf8(BASE64_STANDARD.decode(text(base64)).unwrap()).unwrap()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}
