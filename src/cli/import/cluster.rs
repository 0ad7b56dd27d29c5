//! Objects from the CRDs of a cluster.

use std::{
    fs::File,
    io::{BufReader, Seek},
    path::Path,
    time::Duration,
};

use futures::io::AllowStdIo;
use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::ListMeta,
    kube_aggregator::pkg::apis::apiregistration::v1::APIService,
};
use kube::{Client, api::ListParams, config::Kubeconfig, core::Request};
use serde::Deserialize;

use super::{files::Parser, left_out::LeftOut, source::Source, spool};
use crate::{ServerError, api::definition::Version, base::error::chain, cli::stored::say, cluster};

const PAGE_SIZE: u32 = 500;
/// Longer than kube-apiserver gives a request.
const TIMEOUT: Duration = Duration::from_secs(70);
const MAX_RESTARTS: usize = 3;

/// Without its items, which may come to hundreds of megabytes.
#[derive(Deserialize)]
struct Page {
    metadata: ListMeta,
}

pub(super) async fn read(
    kubeconfig: Option<&Path>,
    context: Option<&str>,
    source: &mut Source<'_>,
) -> Result<(), ServerError> {
    let config = connect(kubeconfig, context).await?;
    let url = config.cluster_url.clone();
    let client = cluster::client(config)?;
    for (index, resource) in source.resources.iter().enumerate() {
        let failed =
            |why| ServerError::new(format!("cannot import {} from {url}: {why}", resource.name));
        read_resource(&client, index, source)
            .await
            .map_err(failed)?;
    }
    name_left_out(&client, LeftOut::new(source.resources)).await;
    Ok(())
}

/// kubectl's own kubeconfig is read only for a context that is asked for by name.
async fn connect(
    kubeconfig: Option<&Path>,
    context: Option<&str>,
) -> Result<kube::Config, ServerError> {
    let Some(context) = context else {
        if kubeconfig.is_none() && std::env::var_os("KUBERNETES_SERVICE_HOST").is_none() {
            return Err(ServerError::new(
                "there is nothing to import from: pass --kubeconfig, --context or --from-file",
            ));
        }
        return cluster::connect(kubeconfig).await;
    };
    let unusable = format!("cannot use the context {context:?}");
    let file = kubeconfig.map_or_else(Kubeconfig::read, Kubeconfig::read_from);
    let mut file = file.map_err(|error| ServerError::caused_by(&unusable, error))?;
    let names: Vec<_> = file
        .contexts
        .iter()
        .map(|named| named.name.as_str())
        .collect();
    if !names.contains(&context) {
        return Err(ServerError::new(format!(
            "{unusable}: the kubeconfig has only {names:?}"
        )));
    }
    file.current_context = Some(context.into());
    cluster::current_context(file).map_err(|error| ServerError::caused_by(unusable, error))
}

/// Asks discovery, which every user may read.
async fn name_left_out(client: &Client, mut left_out: LeftOut<'_>) {
    for api_version in left_out.group_versions() {
        let group = api_version.split('/').next().unwrap_or_default();
        let why = match answer(client.list_api_group_resources(api_version)).await {
            Ok(Ok(served)) => {
                for resource in served
                    .resources
                    .iter()
                    .filter(|resource| !resource.name.contains('/'))
                {
                    left_out.saw(&format!("{}.{group}", resource.name), api_version);
                }
                continue;
            }
            Ok(Err(kube::Error::Api(status))) if status.code == 404 => continue,
            Ok(Err(error)) => chain(&error),
            Err(why) => why,
        };
        say(format_args!(
            "warning: cannot tell whether {api_version} has CRDs that are left out: {why}"
        ));
    }
    left_out.report();
}

/// Reads the storage version, or another if the cluster does not serve that.
async fn read_resource(
    client: &Client,
    index: usize,
    source: &mut Source<'_>,
) -> Result<(), String> {
    let resources = source.resources;
    let definition = &resources[index].endpoint.definition;
    let others = definition
        .versions
        .iter()
        .filter(|version| version.view != definition.storage.view);
    for version in [&definition.storage].into_iter().chain(others) {
        let api_service = format!("{}.{}", version.name, definition.group);
        // Asked again afterwards, since the APIService may have been switched between two pages.
        if is_local(client, &api_service).await?
            && list(client, version, index, source).await?
            && is_local(client, &api_service).await?
        {
            return Ok(());
        }
        source.forget(index);
    }
    Err("no CRD there serves it; check --kubeconfig, and the versions in --crd".into())
}

/// Whether kube-apiserver serves the group version itself. Anything that it passes on could be this very store.
async fn is_local(client: &Client, name: &str) -> Result<bool, String> {
    let found = answer(kube::Api::<APIService>::all(client.clone()).get_opt(name))
        .await?
        .map_err(explain)?;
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
async fn list(
    client: &Client,
    version: &Version,
    index: usize,
    source: &mut Source<'_>,
) -> Result<bool, String> {
    let resources = source.resources;
    let resource = &resources[index];
    let request = Request::new(format!(
        "/apis/{}/{}",
        version.api_version, resource.endpoint.definition.plural
    ));
    let mut params = ListParams::default().limit(PAGE_SIZE);
    let mut restarts = 0;
    loop {
        let page = client.request_stream(request.list(&params).map_err(|error| chain(&error))?);
        let body = match answer(page).await? {
            Ok(body) => body,
            Err(kube::Error::Api(status)) if status.code == 404 => return Ok(false),
            Err(kube::Error::Api(status)) if status.code == 410 && restarts < MAX_RESTARTS => {
                // The refusal may bring a token that goes on from the same name, at the current version.
                params.continue_token = status
                    .metadata
                    .and_then(|it| it.continue_)
                    .filter(|token| !token.is_empty());
                restarts += 1;
                if params.continue_token.is_none() {
                    source.forget(index);
                }
                say(format_args!(
                    "{}: the list expired; going on from the cluster's current state",
                    resource.name
                ));
                continue;
            }
            Err(error) => return Err(explain(error)),
        };
        let file = tempfile::tempfile().map_err(|error| spool::failed(error).to_string())?;
        let saved = answer(futures::io::copy_buf(body, &mut AllowStdIo::new(&file))).await?;
        saved.map_err(|error| format!("cannot save a page of the list: {}", chain(&error)))?;

        let metadata =
            list_metadata(&file).map_err(|error| format!("its answer is not a list: {error}"))?;
        source.saw_version(metadata.resource_version.as_deref());
        add_items(file, index, source)
            .await
            .map_err(|error| error.to_string())?;
        params.continue_token = metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(true);
        }
    }
}

fn list_metadata(mut page: &File) -> std::io::Result<ListMeta> {
    page.rewind()?;
    Ok(serde_json::from_reader::<_, Page>(BufReader::new(page))?.metadata)
}

async fn add_items(page: File, index: usize, source: &mut Source<'_>) -> Result<(), ServerError> {
    let mut parser = Parser::start(Path::new("its answer"), page);
    while let Some((_, object)) = parser.next().await {
        source.add(index, "its list".into(), object).await?;
    }
    parser.finish().map(drop)
}

async fn answer<T>(request: impl Future<Output = T>) -> Result<T, String> {
    tokio::time::timeout(TIMEOUT, request)
        .await
        .map_err(|_| "the cluster does not answer; try again".into())
}

fn explain(error: kube::Error) -> String {
    match error {
        kube::Error::Api(status) if status.code == 403 => {
            format!(
                "{}; import needs to get apiservices, and to list the resource in all namespaces",
                status.message
            )
        }
        kube::Error::Api(status) => status.message,
        other => format!("{}; check --kubeconfig", chain(&other)),
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use serde_json::{Value, json};

    use super::*;
    use crate::{Definition, Storage, cli::stored::StoredResource};

    #[derive(
        kube::CustomResource, Clone, Debug, Deserialize, serde::Serialize, schemars::JsonSchema,
    )]
    #[kube(group = "demo.example.com", version = "v1", kind = "Note")]
    struct NoteSpec {}

    /// The names that are read from a cluster which gives these answers, each to a request with that token.
    async fn read_from(script: Vec<(&'static str, Value)>) -> Result<Vec<String>, String> {
        let mut script = script.into_iter();
        let service = tower::service_fn(move |request: http::Request<kube::client::Body>| {
            let (token, body) = script.next().unwrap();
            let query = request.uri().query().unwrap_or_default();
            assert_eq!(
                query.split_once("continue=").map_or("", |(_, token)| token),
                token
            );
            let reply =
                http::Response::builder().status(body["code"].as_u64().unwrap_or(200) as u16);
            std::future::ready(Ok::<_, Infallible>(reply.body(body.to_string()).unwrap()))
        });
        let (storage, definition) = (Storage::memory(), Definition::of::<Note>().unwrap());
        let endpoint = storage
            .delegate::<Note>()
            .into_registration()
            .unwrap()
            .endpoint;
        let resource = StoredResource {
            name: definition.name(),
            endpoint,
            storage,
            is_of_a_handle: false,
        };
        let mut source = Source::new(std::slice::from_ref(&resource), true, false).unwrap();
        read_resource(&Client::new(service, "default"), 0, &mut source).await?;
        let sorted = source.sort().unwrap();
        let mut objects = sorted.objects(0);
        Ok(std::iter::from_fn(|| objects.next().unwrap())
            .map(|object| object.key())
            .collect())
    }

    fn page(name: &str, token: &str) -> Value {
        let note = json!({"apiVersion": "demo.example.com/v1", "kind": "Note", "metadata": {"name": name}});
        json!({"kind": "NoteList", "metadata": {"continue": token}, "items": [note]})
    }

    fn api_service(spec: Value) -> (&'static str, Value) {
        ("", json!({"metadata": {}, "spec": spec}))
    }

    #[tokio::test]
    async fn an_expired_list_goes_on_or_starts_again() {
        let local = || api_service(json!({}));
        let expired =
            |token| json!({"status": "Failure", "code": 410, "metadata": {"continue": token}});
        let on = vec![
            local(),
            ("", page("a", "x")),
            ("x", expired("y")),
            ("y", page("b", "")),
            local(),
        ];
        assert_eq!(read_from(on).await.unwrap(), ["a", "b"]);
        let again = vec![
            local(),
            ("", page("a", "x")),
            ("x", expired("")),
            ("", page("b", "")),
            local(),
        ];
        assert_eq!(read_from(again).await.unwrap(), ["b"]);
    }

    #[tokio::test]
    async fn a_switch_during_the_list_is_noticed() {
        let switched = api_service(json!({"service": {"namespace": "a", "name": "b"}}));
        let refusal = read_from(vec![api_service(json!({})), ("", page("a", "")), switched])
            .await
            .unwrap_err();
        assert!(refusal.contains("leads to the Service a/b"), "{refusal}");
    }
}
