use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;

use super::{Client, ControlPlane, SERVER_USER, Server, eventually};

pub const API_SERVICES: &str = "/apis/apiregistration.k8s.io/v1/apiservices";

/// APIServices that are deleted when this is dropped, since a dead one breaks discovery for everybody.
#[must_use]
pub struct Registered {
    admin: Client,
    names: Vec<String>,
}

impl ControlPlane {
    /// Routes every group version that `server` offers to it, and waits until requests arrive.
    pub fn register(&self, server: &Server) -> Registered {
        let discovery = server.admin.get("/apis").ok();
        let versions = discovery["groups"]
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|g| g["versions"].as_array().unwrap());
        let versions: Vec<_> = versions
            .map(|version| version["groupVersion"].as_str().unwrap())
            .collect();
        self.register_port(server.port, &versions)
    }

    /// The same for `group/version`s on any loopback port that has the `serving` certificate.
    pub fn register_port(&self, port: u16, group_versions: &[&str]) -> Registered {
        let mut registered = Registered {
            admin: self.admin.clone(),
            names: Vec::new(),
        };
        for group_version in group_versions {
            let (group, version) = group_version.split_once('/').unwrap();
            let name = format!("{version}.{group}");
            let spec = json!({
                "group": group, "version": version, "groupPriorityMinimum": 1000, "versionPriority": 100,
                "caBundle": BASE64_STANDARD.encode(&self.serving_ca.cert),
                "service": {"namespace": SERVER_USER, "name": SERVER_USER, "port": port},
            });
            self.admin
                .post(
                    API_SERVICES,
                    &json!({"metadata": {"name": name}, "spec": spec}),
                )
                .ok();
            registered.names.push(name);
        }
        group_versions
            .iter()
            .for_each(|group_version| self.wait_for_api(group_version));
        registered
    }

    /// Takes charge of deleting an APIService that something else creates.
    pub fn adopt(&self, api_service: &str) -> Registered {
        Registered {
            admin: self.admin.clone(),
            names: vec![api_service.into()],
        }
    }

    /// Waits until `group/version` answers through kube-apiserver, and is in the discovery that kubectl reads.
    pub fn wait_for_api(&self, group_version: &str) {
        let (group, version) = group_version.split_once('/').unwrap();
        let accept = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
        let discovery = self.admin.with_header("accept", accept);
        eventually(&format!("{group_version} is available"), || {
            self.admin.code(&format!("/apis/{group_version}")) == 200 && {
                let groups = discovery.get("/apis").ok();
                let ours = groups["items"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .filter(|item| item["metadata"]["name"] == group);
                ours.filter_map(|item| item["versions"].as_array())
                    .flatten()
                    .any(|item| item["version"] == version && item["freshness"] == "Current")
            }
        });
    }

    /// Waits until kube-apiserver publishes the OpenAPI that `kubectl explain` and validation need.
    pub fn wait_for_openapi(&self, group_version: &str) {
        let key = format!("apis/{group_version}");
        eventually(&format!("OpenAPI has {key}"), || {
            self.admin.get("/openapi/v3").ok()["paths"][&key].is_object()
        });
    }
}

impl Drop for Registered {
    fn drop(&mut self) {
        for name in &self.names {
            let path = format!("{API_SERVICES}/{name}");
            let _ = self.admin.try_send(
                "PATCH",
                &path,
                "application/merge-patch+json",
                r#"{"metadata":{"finalizers":null}}"#,
            );
            let _ = self.admin.try_send("DELETE", &path, "", "");
        }
    }
}
