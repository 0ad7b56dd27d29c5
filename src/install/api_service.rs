//! How kube-apiserver finds the server.

use std::{collections::BTreeSet, fmt};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::api::definition::Definition;

pub(super) const SERVICE_PORT: u16 = 443;

/// One APIService's worth of resources.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct GroupVersion {
    pub group: String,
    pub version: String,
}

impl GroupVersion {
    pub(super) fn served_by(definitions: &[Definition]) -> BTreeSet<Self> {
        let versions = definitions
            .iter()
            .flat_map(|d| d.served().map(move |version| (&d.group, &version.name)));
        versions
            .map(|(group, version)| Self {
                group: group.clone(),
                version: version.clone(),
            })
            .collect()
    }

    pub(crate) fn api_service_name(&self) -> String {
        format!("{}.{}", self.version, self.group)
    }
}

impl fmt::Display for GroupVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.group, self.version)
    }
}

/// The Service in front of the server. Everything else that is installed is named after it.
#[derive(Clone, Debug)]
pub(crate) struct Service {
    pub namespace: String,
    pub name: String,
    pub port: u16,
    /// The Secret that holds PostgreSQL's URL, if there is one.
    pub store_secret: String,
}

impl Service {
    pub(super) fn new(
        namespace: String,
        name: String,
        port: u16,
        store_secret: Option<String>,
    ) -> Self {
        let store_secret = store_secret.unwrap_or_else(|| format!("{name}-store"));
        Self {
            namespace,
            name,
            port,
            store_secret,
        }
    }

    /// `namespace/name`.
    pub(crate) fn qualified_name(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    /// The name that kube-apiserver expects in the serving certificate.
    pub(super) fn host(&self) -> String {
        format!("{}.{}.svc", self.name, self.namespace)
    }

    pub(super) fn secret_name(&self) -> String {
        format!("{}-tls", self.name)
    }

    /// Its key `config.yaml` is the EncryptionConfiguration.
    pub(crate) fn encryption_secret(&self) -> String {
        format!("{}-encryption", self.name)
    }

    /// Only Kubernetes' own may begin with `system-`, as a namespace might.
    pub(crate) fn priority_class(&self) -> String {
        format!("delegate.{}.{}", self.namespace, self.name)
    }

    pub(crate) fn labels(&self) -> Value {
        json!({"app.kubernetes.io/name": self.name})
    }

    /// A labelled object in the Service's namespace, with these other top-level `fields`.
    pub(crate) fn object(&self, api_version: &str, kind: &str, name: &str, fields: Value) -> Value {
        let mut object = self.cluster_object(api_version, kind, name, fields);
        object["metadata"]["namespace"] = self.namespace.as_str().into();
        object
    }

    pub(super) fn cluster_object(
        &self,
        api_version: &str,
        kind: &str,
        name: &str,
        mut fields: Value,
    ) -> Value {
        fields["apiVersion"] = api_version.into();
        fields["kind"] = kind.into();
        fields["metadata"] = json!({"name": name, "labels": self.labels()});
        fields
    }

    /// Its priorities are those of a CRD.
    pub(super) fn api_service(&self, served: &GroupVersion, ca_bundle: Option<&str>) -> Value {
        let mut spec = json!({
            "group": served.group,
            "version": served.version,
            "groupPriorityMinimum": 1000,
            "versionPriority": 100,
            "service": {"namespace": self.namespace, "name": self.name, "port": self.port},
        });
        if let Some(ca_bundle) = ca_bundle {
            spec["caBundle"] = BASE64_STANDARD.encode(ca_bundle).into();
        }
        self.cluster_object(
            "apiregistration.k8s.io/v1",
            "APIService",
            &served.api_service_name(),
            json!({"spec": spec}),
        )
    }
}

/// Where an APIService must lead to reach this server.
#[derive(Clone, Debug)]
pub(crate) struct Destination {
    pub service: Service,
    /// It changes when the CA is replaced.
    pub(super) ca_bundle: watch::Receiver<String>,
}

impl Destination {
    pub(crate) fn api_service(&self, group: &str, version: &str) -> Value {
        let served = GroupVersion {
            group: group.into(),
            version: version.into(),
        };
        self.service
            .api_service(&served, Some(self.ca_bundle.borrow().as_str()))
    }
}
