//! Requests to kube-apiserver by URL path, for objects of any kind.

mod failure;
pub(crate) mod json;
pub(crate) mod policy;

use std::{future::ready, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use http::{Method, Request, header};
use kube::core::WatchEvent;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

pub(crate) use self::failure::{Failure, Result, unless};

/// Longer than kube-apiserver gives a request.
const TIMEOUT: Duration = Duration::from_secs(70);
/// Few enough to leave kube-apiserver to its other clients.
const CONCURRENT_REQUESTS: usize = 16;
/// A page has as many objects as are likely to fit in this.
const PAGE_BYTES: usize = 4 << 20;
const SMALLEST_PAGE: usize = 16;
const LARGEST_PAGE: usize = 500;

const JSON: &str = "application/json";
const METADATA_ONLY: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');

#[derive(Clone)]
pub(crate) struct Cluster {
    pub client: kube::Client,
    /// The name under which writes appear in managedFields.
    manager: &'static str,
    /// Whether a server of ours that is held is asked to answer all the same. Any other server ignores that.
    ignores_holds: bool,
}

/// A resource in one version.
#[derive(Clone, Debug)]
pub(crate) struct ResourcePath {
    /// `/apis/GROUP/VERSION`, or `/api/v1`.
    pub prefix: String,
    pub plural: String,
}

impl ResourcePath {
    /// The path of its objects in all namespaces.
    pub(crate) fn all(&self) -> String {
        format!("{}/{}", self.prefix, self.plural)
    }

    /// The path at which `object` is created.
    pub(crate) fn collection_of(&self, object: &Value) -> String {
        match json::namespace(object) {
            Some(namespace) => format!(
                "{}/namespaces/{}/{}",
                self.prefix,
                escape(namespace),
                self.plural
            ),
            None => self.all(),
        }
    }

    pub(crate) fn path_of(&self, object: &Value) -> String {
        format!(
            "{}/{}",
            self.collection_of(object),
            escape(json::name(object))
        )
    }
}

impl Cluster {
    pub(crate) fn new(client: kube::Client) -> Self {
        Self {
            client,
            manager: "kube-delegate",
            ignores_holds: false,
        }
    }

    pub(crate) fn with_manager(&self, manager: &'static str) -> Self {
        Self {
            manager,
            ..self.clone()
        }
    }

    pub(crate) fn ignoring_holds(self) -> Self {
        Self {
            ignores_holds: true,
            ..self
        }
    }

    /// The name by which the cluster knows the caller.
    pub(crate) async fn username(&self) -> Result<String> {
        let question = serde_json::json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
        let answer = self
            .create(
                "/apis/authentication.k8s.io/v1/selfsubjectreviews",
                &question,
            )
            .await?;
        Ok(json::text(&answer["status"]["userInfo"]["username"]).into())
    }

    pub(crate) async fn get(&self, path: &str) -> Result<Value> {
        self.call(Method::GET, path, JSON, None).await
    }

    pub(crate) async fn find(&self, path: &str) -> Result<Option<Value>> {
        unless(404, self.get(path).await)
    }

    pub(crate) async fn create(&self, collection: &str, object: &Value) -> Result<Value> {
        self.call(Method::POST, &self.managed(collection), JSON, Some(object))
            .await
    }

    pub(crate) async fn replace(&self, path: &str, object: &Value) -> Result<Value> {
        self.call(Method::PUT, &self.managed(path), JSON, Some(object))
            .await
    }

    pub(crate) async fn merge(&self, path: &str, patch: &Value) -> Result<Value> {
        self.call(
            Method::PATCH,
            &self.managed(path),
            "application/merge-patch+json",
            Some(patch),
        )
        .await
    }

    pub(crate) async fn apply(&self, path: &str, object: &Value) -> Result<Value> {
        let path = format!("{}&force=true", self.managed(path));
        self.call(
            Method::PATCH,
            &path,
            "application/apply-patch+yaml",
            Some(object),
        )
        .await
    }

    /// An object that is gone already is no failure.
    pub(crate) async fn delete(&self, path: &str, options: Option<&Value>) -> Result<()> {
        unless(404, self.call(Method::DELETE, path, JSON, options).await).map(drop)
    }

    /// Reads, changes and writes an object, and starts again if someone else wrote in between. Whether it changed.
    pub(crate) async fn edit(
        &self,
        path: &str,
        change: impl Fn(&mut Value) -> Result<()> + Send,
    ) -> Result<bool> {
        let pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(10))
            .with_jitter();
        for pause in pauses.with_max_times(9).build() {
            let before = self.get(path).await?;
            let mut after = before.clone();
            change(&mut after)?;
            if after == before {
                return Ok(false);
            }
            if unless(409, self.replace(path, &after).await)?.is_some() {
                return Ok(true);
            }
            tokio::time::sleep(pause).await;
        }
        Err(Failure::new(format!(
            "something else keeps changing {path}"
        )))
    }

    /// Lists a collection that is small enough to hold. One that the cluster does not serve is empty.
    pub(crate) async fn list(&self, collection: &str) -> Result<Vec<Value>> {
        Ok(self
            .find(collection)
            .await?
            .map(|list| json::items(&list["items"]).to_vec())
            .unwrap_or_default())
    }

    /// Lists whole objects.
    pub(crate) fn pages(&self, collection: String) -> Pages {
        Pages {
            cluster: self.clone(),
            collection,
            accept: JSON,
            limit: SMALLEST_PAGE,
            token: Some(String::new()),
        }
    }

    /// Lists objects that have only their metadata.
    pub(crate) fn metadata_pages(&self, collection: String) -> Pages {
        Pages {
            accept: METADATA_ONLY,
            limit: LARGEST_PAGE,
            ..self.pages(collection)
        }
    }

    /// The changes after `revision`. The stream ends with the watch, however that ends.
    pub(crate) async fn watch(
        &self,
        collection: &str,
        revision: u64,
    ) -> Result<BoxStream<'static, WatchEvent<Value>>> {
        let path = format!("{collection}?watch=true&timeoutSeconds=600&resourceVersion={revision}");
        let request = Request::get(path)
            .body(Vec::new())
            .map_err(|error| Failure::new(error.to_string()))?;
        let events = answer(
            &format!("watching {collection}"),
            self.client.request_events::<Value>(request),
        )
        .await?;
        let is_change = |event: &kube::Result<WatchEvent<Value>>| {
            !matches!(event, Ok(WatchEvent::Error(_)) | Err(_))
        };
        let until_failure = events.take_while(move |event| ready(is_change(event)));
        Ok(until_failure.filter_map(|event| ready(event.ok())).boxed())
    }

    fn uri(&self, path: &str) -> String {
        if self.ignores_holds {
            with_query(path, "ignoreHold=true")
        } else {
            path.into()
        }
    }

    fn managed(&self, path: &str) -> String {
        with_query(path, &format!("fieldManager={}", self.manager))
    }

    async fn call(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: Option<&Value>,
    ) -> Result<Value> {
        let request = Request::builder()
            .method(method)
            .uri(self.uri(path))
            .header(header::CONTENT_TYPE, content_type);
        Ok(self
            .send(request.header(header::ACCEPT, JSON), body)
            .await?
            .0)
    }

    /// The answer, and its size in bytes.
    async fn send(
        &self,
        request: http::request::Builder,
        body: Option<&Value>,
    ) -> Result<(Value, usize)> {
        let body = body
            .map(|body| body.to_string().into_bytes())
            .unwrap_or_default();
        let request = request
            .body(body)
            .map_err(|error| Failure::new(error.to_string()))?;
        let what = format!("{} {}", request.method(), request.uri().path());
        let text = answer(&what, self.client.request_text(request)).await?;
        let value = serde_json::from_str(&text)
            .map_err(|error| Failure::new(format!("{what}: {error}")))?;
        Ok((value, text.len()))
    }
}

/// A list that is read a page at a time.
pub(crate) struct Pages {
    cluster: Cluster,
    collection: String,
    accept: &'static str,
    limit: usize,
    /// `None` after the last page.
    token: Option<String>,
}

pub(crate) struct Page {
    pub objects: Vec<Value>,
    pub revision: u64,
    /// How many follow it, if the server says.
    pub remaining: Option<usize>,
}

impl Pages {
    /// If the list expires, it goes on from the same name at a later revision.
    ///
    /// <https://kubernetes.io/docs/reference/using-api/api-concepts/#retrieving-large-results-sets-in-chunks>
    pub(crate) async fn next(&mut self) -> Result<Option<Page>> {
        while let Some(token) = self.token.take() {
            let path = with_query(
                &self.collection,
                &format!("limit={}&continue={}", self.limit, escape(&token)),
            );
            match self
                .cluster
                .send(
                    Request::get(self.cluster.uri(&path)).header(header::ACCEPT, self.accept),
                    None,
                )
                .await
            {
                Ok((list, bytes)) => return Ok(Some(self.advance(list, bytes))),
                Err(failure) => {
                    let metadata = failure
                        .status
                        .as_ref()
                        .and_then(|status| status.metadata.as_ref());
                    let replacement = metadata.and_then(|metadata| metadata.continue_.clone());
                    self.token = Some(
                        replacement
                            .filter(|other| !other.is_empty() && *other != token)
                            .ok_or(failure)?,
                    );
                }
            }
        }
        Ok(None)
    }

    fn advance(&mut self, mut list: Value, bytes: usize) -> Page {
        let objects = list
            .get_mut("items")
            .and_then(Value::as_array_mut)
            .map(std::mem::take)
            .unwrap_or_default();
        self.token = list["metadata"]["continue"]
            .as_str()
            .filter(|token| !token.is_empty())
            .map(str::to_owned);
        self.limit = (PAGE_BYTES * objects.len() / bytes.max(1)).clamp(SMALLEST_PAGE, LARGEST_PAGE);
        Page {
            objects,
            revision: json::revision(&list),
            remaining: match self.token {
                Some(_) => list["metadata"]["remainingItemCount"]
                    .as_u64()
                    .map(|it| it as usize),
                None => Some(0),
            },
        }
    }
}

/// Makes the requests a few at a time, and stops at the first failure. The answers come in any order.
pub(crate) async fn several_at_once<T>(
    requests: Vec<impl Future<Output = Result<T>>>,
) -> Result<Vec<T>> {
    futures::stream::iter(requests)
        .buffer_unordered(CONCURRENT_REQUESTS)
        .try_collect()
        .await
}

async fn answer<T>(what: &str, request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    match tokio::time::timeout(TIMEOUT, request).await {
        Ok(answer) => answer.map_err(|error| Failure::of_request(what, error)),
        Err(_) => Err(Failure::new(format!("{what}: the cluster does not answer"))),
    }
}

fn with_query(path: &str, query: &str) -> String {
    format!(
        "{path}{}{query}",
        if path.contains('?') { '&' } else { '?' }
    )
}

pub(crate) fn escape(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}
