//! A CRD that serves a group version which we serve too, as when `helm upgrade` puts back one that was deleted.
//!
//! Requests still come to us, since the APIService decides. But the cluster publishes that CRD's OpenAPI paths, and
//! its `/openapi/v2` fails if ours repeat them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Api, ResourceExt, api::ListParams};

use super::api_service::GroupVersion;
use crate::{api::definition::Definition, base::error::chain, catalogue::Catalogue};

/// Well within the minute after which kube-apiserver fetches our OpenAPI again. It polls, since installations that
/// are in use have no right to watch CRDs.
const LOOK_EVERY: Duration = Duration::from_secs(15);
/// A cluster that does not answer must not hold up the start.
const TIMEOUT: Duration = Duration::from_secs(10);

/// Those of `served` that a CRD in the cluster serves too, each with the name of one such CRD.
pub(super) async fn find_clashes(
    client: &kube::Client,
    served: &BTreeSet<GroupVersion>,
) -> kube::Result<BTreeMap<GroupVersion, String>> {
    let api = Api::<CustomResourceDefinition>::all(client.clone());
    let mut clashes = BTreeMap::new();
    // A CRD's name ends in its group, so most schemas need not be fetched.
    for crd in api.list_metadata(&ListParams::default()).await? {
        let name = crd.name_any();
        let group = name.split_once('.').map_or("", |(_, group)| group);
        let ours: Vec<_> = served
            .iter()
            .filter(|ours| ours.group == group && !clashes.contains_key(*ours))
            .collect();
        if ours.is_empty() {
            continue;
        }
        let versions = api
            .get_opt(&name)
            .await?
            .map(|crd| crd.spec.versions)
            .unwrap_or_default();
        for ours in ours {
            if versions
                .iter()
                .any(|version| version.served && version.name == ours.version)
            {
                clashes.insert(ours.clone(), name.clone());
            }
        }
    }
    Ok(clashes)
}

/// Leaves a group version out of our OpenAPI for as long as a CRD serves it.
pub(crate) struct Clashes {
    client: kube::Client,
    catalogue: Arc<Catalogue>,
    served: BTreeSet<GroupVersion>,
    known: BTreeMap<GroupVersion, String>,
    /// The failure that was logged last.
    failure: String,
}

impl Clashes {
    pub(crate) fn new(
        client: kube::Client,
        catalogue: Arc<Catalogue>,
        definitions: &[Definition],
    ) -> Self {
        let served = GroupVersion::served_by(definitions);
        Self {
            client,
            catalogue,
            served,
            known: BTreeMap::new(),
            failure: String::new(),
        }
    }

    /// Call it before the server listens, and [`follow`](Self::follow) afterwards.
    pub(crate) async fn look(&mut self) {
        if self.served.is_empty() {
            return;
        }
        if let Err(failure) = self.hide_what_clashes().await
            && failure != self.failure
        {
            tracing::warn!("cannot tell whether a CRD serves the same API: {failure}");
            self.failure = failure;
        }
    }

    pub(crate) async fn follow(mut self) {
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            self.look().await;
        }
    }

    async fn hide_what_clashes(&mut self) -> Result<(), String> {
        let found = tokio::time::timeout(TIMEOUT, find_clashes(&self.client, &self.served)).await;
        let found = found
            .map_err(|_| "the cluster does not answer")?
            .map_err(|error| chain(&error))?;
        if found == self.known {
            return Ok(());
        }
        for (served, crd) in &found {
            tracing::warn!(
                "the CustomResourceDefinition {crd} already serves {served}, so its schema is the one that the cluster \
                 publishes; keep the APIService {}, without which the cluster would see only what etcd has, or pass \
                 --register --adopt={} in place of its --crd",
                served.api_service_name(),
                served.group
            );
        }
        let hidden = found.keys().map(GroupVersion::to_string).collect();
        self.catalogue
            .hide_from_open_api(hidden)
            .map_err(|error| error.to_string())?;
        self.known = found;
        Ok(())
    }
}
