//! The start-up hooks. Each creates only what is missing, so replicas can run them together, and edits last.

use std::{fmt::Debug, time::Duration};

use k8s_openapi::{
    api::core::v1::{ConfigMap, Namespace},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, Client, CustomResourceExt,
    api::{ObjectMeta, PostParams},
    runtime::{conditions::is_crd_established, wait::Condition},
};
use kube_delegate::{BoxError, Object};

use crate::api::Record;

pub(crate) const CONFIG: &str = "journal";

pub(crate) async fn crd(client: Client) -> Result<(), BoxError> {
    let crds = Api::<CustomResourceDefinition>::all(client);
    ensure(&crds, Record::crd()).await?;
    for _ in 0..600 {
        if is_crd_established().matches_object(Some(&crds.get(Record::crd_name()).await?)) {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    Err(format!(
        "the CRD {} is not Established after a minute; see its conditions",
        Record::crd_name()
    )
    .into())
}

pub(crate) async fn namespace(client: Client, name: String) -> Result<(), BoxError> {
    ensure(
        &Api::all(client),
        Namespace {
            metadata: named(&name),
            ..Default::default()
        },
    )
    .await
}

pub(crate) async fn config(configs: Api<ConfigMap>) -> Result<(), BoxError> {
    let defaults = [("domain", "journal.example.com"), ("registrar", "")];
    let data = Some(
        defaults
            .map(|(key, value)| (key.into(), value.into()))
            .into(),
    );
    ensure(
        &configs,
        ConfigMap {
            metadata: named(CONFIG),
            data,
            ..Default::default()
        },
    )
    .await
}

async fn ensure<K: Object + Clone + Debug>(api: &Api<K>, object: K) -> Result<(), BoxError> {
    match api.create(&PostParams::default(), &object).await {
        Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
        created => Ok(created.map(drop)?),
    }
}

fn named(name: &str) -> ObjectMeta {
    ObjectMeta {
        name: Some(name.into()),
        ..Default::default()
    }
}
