//! Objects from the CRDs of a cluster.

use std::{path::Path, time::Duration};

use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::ListMeta, kube_aggregator::pkg::apis::apiregistration::v1::APIService,
};
use kube::{Client, api::ListParams, core::Request};
use serde::Deserialize;
use serde_json::Value;

use super::source::Source;
use crate::{ServerError, api::definition::Version, base::error::chain, cli::stored::say, cluster};

const PAGE_SIZE: u32 = 500;
/// Longer than kube-apiserver gives a request.
const TIMEOUT: Duration = Duration::from_secs(70);
const MAX_RESTARTS: usize = 3;

#[derive(Deserialize)]
struct Page {
    metadata: ListMeta,
    items: Vec<Value>,
}

pub(super) async fn read(kubeconfig: Option<&Path>, sources: &mut [Source<'_>]) -> Result<(), ServerError> {
    if kubeconfig.is_none() && std::env::var_os("KUBERNETES_SERVICE_HOST").is_none() {
        return Err(ServerError::new("there is nothing to import from: pass --kubeconfig or --from-file"));
    }
    let config = cluster::connect(kubeconfig).await?;
    let (url, client) = (config.cluster_url.clone(), cluster::client(config)?);
    for source in sources {
        let failed = format!("cannot import {} from {url}", source.resource.name);
        read_resource(&client, source).await.map_err(|why| ServerError::new(format!("{failed}: {why}")))?;
    }
    Ok(())
}

/// Reads the storage version, or another if the cluster does not serve that.
async fn read_resource(client: &Client, source: &mut Source<'_>) -> Result<(), String> {
    let definition = &source.resource.endpoint.definition;
    let others = definition.versions.iter().filter(|version| version.view != definition.storage.view);
    for version in [&definition.storage].into_iter().chain(others) {
        let api_service = format!("{}.{}", version.name, definition.group);
        // Asked again afterwards, since the APIService may have been switched between two pages.
        if is_local(client, &api_service).await?
            && list(client, version, source).await?
            && is_local(client, &api_service).await?
        {
            return Ok(());
        }
        source.objects.clear();
    }
    Err("no CRD there serves it; check --kubeconfig, and the versions in --crd".into())
}

/// Whether kube-apiserver serves the group version itself. Anything that it passes on could be this very store.
async fn is_local(client: &Client, name: &str) -> Result<bool, String> {
    let found = answer(kube::Api::<APIService>::all(client.clone()).get_opt(name)).await?.map_err(explain)?;
    match found.map(|found| found.spec.and_then(|spec| spec.service)) {
        Some(Some(service)) => Err(format!(
            "the APIService {name} leads to the Service {}/{}, and no longer to a CRD; import before switching it, \
             or use --from-file",
            service.namespace.unwrap_or_default(),
            service.name.unwrap_or_default()
        )),
        found => Ok(found.is_some()),
    }
}

/// Whether the resource is served in this version.
async fn list(client: &Client, version: &Version, source: &mut Source<'_>) -> Result<bool, String> {
    let resource = source.resource;
    let request = Request::new(format!("/apis/{}/{}", version.api_version, resource.endpoint.definition.plural));
    let (mut params, mut restarts) = (ListParams::default().limit(PAGE_SIZE), 0);
    source.listed = true;
    loop {
        let page = client.request::<Page>(request.list(&params).map_err(|error| chain(&error))?);
        let page = match answer(page).await? {
            Ok(page) => page,
            Err(kube::Error::Api(status)) if status.code == 404 => return Ok(false),
            Err(kube::Error::Api(status)) if status.code == 410 && restarts < MAX_RESTARTS => {
                // The refusal may bring a token that goes on from the same name, at the current version.
                params.continue_token = status.metadata.and_then(|it| it.continue_).filter(|token| !token.is_empty());
                restarts += 1;
                if params.continue_token.is_none() {
                    source.objects.clear();
                }
                say(format_args!("{}: the list expired; going on from the cluster's current state", resource.name));
                continue;
            }
            Err(error) => return Err(explain(error)),
        };
        source.saw_version(page.metadata.resource_version.as_deref());
        page.items.into_iter().try_for_each(|object| source.add(object))?;
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(true);
        }
    }
}

async fn answer<T>(request: impl Future<Output = T>) -> Result<T, String> {
    tokio::time::timeout(TIMEOUT, request).await.map_err(|_| "the cluster does not answer; try again".into())
}

fn explain(error: kube::Error) -> String {
    match error {
        kube::Error::Api(status) if status.code == 403 => {
            format!("{}; import needs to get apiservices, and to list the resource in all namespaces", status.message)
        }
        kube::Error::Api(status) => status.message,
        other => format!("{}; check --kubeconfig", chain(&other)),
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use serde_json::json;

    use super::*;
    use crate::{Definition, Storage, cli::stored::Resource};

    #[derive(kube::CustomResource, Clone, Debug, Deserialize, serde::Serialize, schemars::JsonSchema)]
    #[kube(group = "demo.example.com", version = "v1", kind = "Note")]
    struct NoteSpec {}

    /// The names that are read from a cluster which gives these answers, each to a request with that token.
    async fn read_from(script: Vec<(&'static str, Value)>) -> Result<Vec<String>, String> {
        let mut script = script.into_iter();
        let service = tower::service_fn(move |request: http::Request<kube::client::Body>| {
            let (token, body) = script.next().unwrap();
            let query = request.uri().query().unwrap_or_default();
            assert_eq!(query.split_once("continue=").map_or("", |(_, token)| token), token);
            let reply = http::Response::builder().status(body["code"].as_u64().unwrap_or(200) as u16);
            std::future::ready(Ok::<_, Infallible>(reply.body(body.to_string()).unwrap()))
        });
        let (storage, definition) = (Storage::memory(), Definition::of::<Note>().unwrap());
        let endpoint = storage.delegate::<Note>().into_registration().unwrap().endpoint;
        let resource = Resource { name: definition.name(), endpoint, storage };
        let mut source = Source::new(&resource, false);
        read_resource(&Client::new(service, "default"), &mut source).await?;
        Ok(source.objects.into_keys().collect())
    }

    fn page(name: &str, token: &str) -> Value {
        let note = json!({"apiVersion": "demo.example.com/v1", "kind": "Note", "metadata": {"name": name}});
        json!({"metadata": {"continue": token}, "items": [note]})
    }

    fn api_service(spec: Value) -> (&'static str, Value) {
        ("", json!({"metadata": {}, "spec": spec}))
    }

    #[tokio::test]
    async fn an_expired_list_goes_on_or_starts_again() {
        let local = || api_service(json!({}));
        let expired = |token| json!({"status": "Failure", "code": 410, "metadata": {"continue": token}});
        let on = vec![local(), ("", page("a", "x")), ("x", expired("y")), ("y", page("b", "")), local()];
        assert_eq!(read_from(on).await.unwrap(), ["a", "b"]);
        let again = vec![local(), ("", page("a", "x")), ("x", expired("")), ("", page("b", "")), local()];
        assert_eq!(read_from(again).await.unwrap(), ["b"]);
    }

    #[tokio::test]
    async fn a_switch_during_the_list_is_noticed() {
        let switched = api_service(json!({"service": {"namespace": "a", "name": "b"}}));
        let refusal = read_from(vec![api_service(json!({})), ("", page("a", "")), switched]).await.unwrap_err();
        assert!(refusal.contains("leads to the Service a/b"), "{refusal}");
    }
}
