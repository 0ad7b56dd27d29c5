//! A CRD and an APIService for one group version hide each other, and break the cluster's OpenAPI.

use std::collections::BTreeSet;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Api, ResourceExt, api::ListParams};

use super::api_service::GroupVersion;
use crate::{api::definition::Definition, base::error::chain};

/// Describes the first CRD in the cluster that serves one of `served`.
pub(super) async fn find_clash(client: &kube::Client, served: &BTreeSet<GroupVersion>) -> kube::Result<Option<String>> {
    let api = Api::<CustomResourceDefinition>::all(client.clone());
    // A CRD's name ends in its group, so most schemas need not be fetched.
    for name in api.list_metadata(&ListParams::default()).await?.iter().map(ResourceExt::name_any) {
        let group = name.split_once('.').map_or("", |(_, group)| group);
        let ours: Vec<_> = served.iter().filter(|ours| ours.group == group).collect();
        if ours.is_empty() {
            continue;
        }
        let versions = api.get_opt(&name).await?.map(|crd| crd.spec.versions).unwrap_or_default();
        if let Some(both) = ours.iter().find(|ours| versions.iter().any(|v| v.served && v.name == ours.version)) {
            return Ok(Some(format!(
                "the CustomResourceDefinition {name} already serves {both}; \
                 move its objects here and delete it, or serve another group or version"
            )));
        }
    }
    Ok(None)
}

/// For a server whose APIServices are somebody else's job. It may be running beside the CRD on purpose, to take over.
pub(crate) async fn warn_of_clashes(client: kube::Client, definitions: Vec<Definition>) {
    match find_clash(&client, &GroupVersion::served_by(&definitions)).await {
        Ok(Some(clash)) => tracing::warn!("{clash}"),
        Ok(None) => {}
        Err(error) => tracing::warn!("cannot tell whether a CRD serves the same API: {}", chain(&error)),
    }
}
