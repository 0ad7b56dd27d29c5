//! What `--adopt` would do to one group, found by the checks that it makes itself.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::Value;

use super::Group;
use crate::{
    adopt::{crd::Crd, etcd_version, exemption, preflight, routes::RELEASE},
    cluster::untyped::{
        Cluster, Result,
        json::{self, text},
    },
    install::{seal_policy_name, uninstall_policy_name},
};

const WEBHOOKS: [&str; 2] = [
    "mutatingwebhookconfigurations",
    "validatingwebhookconfigurations",
];

#[derive(Default, Serialize)]
pub(crate) struct Preview {
    pub edits: Vec<Edit>,
    /// The server's pods must be able to reach these.
    pub webhooks: Vec<Webhook>,
    /// The server must be granted the right to read these.
    pub params: Vec<preflight::Params>,
    /// What would keep the group in etcd.
    pub blockers: Vec<String>,
    pub losses: Vec<String>,
}

#[derive(Serialize)]
pub(crate) struct Edit {
    /// As kubectl takes it.
    pub object: String,
    pub change: String,
}

#[derive(Serialize)]
pub(crate) struct Webhook {
    pub name: String,
    pub address: String,
}

impl Preview {
    pub(super) async fn of(
        cluster: &Cluster,
        group: &Group,
        crds: &[&Crd],
        namespace: &str,
    ) -> Result<Self> {
        let mut preview = Self::default();
        let in_etcd = Vec::from_iter(crds.iter().copied().filter(|crd| !crd.is_adopted()));
        let webhooks = preflight::webhooks(cluster, &WEBHOOKS, crds)
            .await?
            .into_iter();
        preview
            .webhooks
            .extend(webhooks.map(|(name, config)| Webhook {
                name,
                address: address(&config),
            }));
        preview.params = preflight::params(cluster, crds).await?;
        if in_etcd.is_empty() {
            return Ok(preview);
        }
        preview.find_edits(cluster, &group.name, &in_etcd).await?;

        let encryption = preflight::check_encryption(cluster, &in_etcd).await;
        preview.find_losses(encryption.is_err());
        let checks = [
            preflight::check_policies(cluster, &group.name, namespace).await,
            preflight::check_admission_from_files(cluster).await,
            encryption,
        ];
        let schemas = in_etcd.iter().filter_map(|crd| {
            Some(format!(
                "{} cannot be served: {}",
                crd.name(),
                crd.definition().err()?
            ))
        });
        let unread = group.resources.iter().filter_map(|it| {
            Some(format!(
                "{} cannot be listed: {}",
                it.name,
                it.error.as_ref()?
            ))
        });
        preview.blockers.extend(
            checks
                .iter()
                .filter_map(|it| Some(it.as_ref().err()?.to_string()))
                .chain(schemas)
                .chain(unread),
        );
        Ok(preview)
    }

    async fn find_edits(&mut self, cluster: &Cluster, group: &str, crds: &[&Crd]) -> Result<()> {
        let mut edit = |object: String, change: &str| {
            self.edits.push(Edit {
                object,
                change: change.into(),
            })
        };
        for version in BTreeSet::from_iter(crds.iter().flat_map(|crd| crd.served())) {
            let name = format!("{version}.{group}");
            let found = cluster
                .find(&format!(
                    "/apis/apiregistration.k8s.io/v1/apiservices/{name}"
                ))
                .await?;
            if let Some(service) = found.as_ref().and_then(json::service_of) {
                self.blockers.push(format!("the APIService {name} leads to the Service {service} already; only that server can adopt it"));
            }
            if found.is_some_and(|it| json::annotation(&it, RELEASE).is_some()) {
                self.blockers.push(format!("it has been released; remove the annotation {RELEASE} from the APIService {name}"));
            }
            edit(
                format!("apiservices/{name}"),
                "leads to the server, and gets a finalizer",
            );
        }
        for crd in crds {
            let change = format!(
                "is sealed, and gets a finalizer; while etcd is emptied, it has the version {}",
                etcd_version::NAME
            );
            edit(format!("customresourcedefinitions/{}", crd.name()), &change);
        }
        for configuration in exemption::concerned(cluster, group).await? {
            edit(configuration, "has a matchCondition while etcd is emptied");
        }
        edit(
            format!("validatingadmissionpolicies/{}", seal_policy_name(group)),
            "is made, with its binding, to keep the CRDs sealed",
        );
        edit(
            format!(
                "validatingadmissionpolicies/{}",
                uninstall_policy_name(group)
            ),
            "is made, with its binding, to refuse an uninstall",
        );
        Ok(())
    }

    fn find_losses(&mut self, may_be_encrypted: bool) {
        let losses = [
            (
                true,
                "etcd's backups would no longer have the objects; give `manifests` a --backup-schedule",
            ),
            (
                true,
                "the cluster's audit log would have no bodies, and no name for a create; give the server --audit-policy-file",
            ),
            (
                may_be_encrypted,
                "kube-apiserver's encryption at rest would not apply; give the server --encryption-provider-config",
            ),
            (
                !self.webhooks.is_empty(),
                "webhooks would be called without any credentials that kube-apiserver has for them",
            ),
            (
                true,
                "API Priority and Fairness would not weigh the requests; the server has limits of its own",
            ),
            (
                true,
                "while the server is down, the group would be too, and no namespace would finish deleting",
            ),
            (
                true,
                "moving back with `release` would give every object a new uid",
            ),
        ];
        self.losses.extend(
            losses
                .into_iter()
                .filter(|(applies, _)| *applies)
                .map(|(_, loss)| loss.into()),
        );
    }
}

/// Its host and port. The rest of a URL may hold a secret.
fn address(config: &Value) -> String {
    let service = &config["service"];
    match text(&config["url"]).parse::<http::Uri>() {
        Ok(url) => format!(
            "{}:{}",
            url.host().unwrap_or_default(),
            url.port_u16().unwrap_or(443)
        ),
        Err(_) => format!(
            "{}.{}.svc:{}",
            text(&service["name"]),
            text(&service["namespace"]),
            service["port"].as_u64().unwrap_or(443)
        ),
    }
}
