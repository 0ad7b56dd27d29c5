//! Calls to the cluster for the resource behind a projection.

use futures::Stream;
use kube::{
    Resource,
    api::{DeleteParams, GetParams, ListParams, ObjectList, PostParams, WatchEvent, WatchParams},
    core::{ApiResource, DynamicObject, Request},
};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::base::{
    error::{BoxError, Error, Result},
    names,
    object::Encoded,
};

const PAGE_SIZE: u32 = 500;
/// How long the cluster is asked to keep one watch open.
pub(super) const WATCH_SECONDS: u32 = 290;

/// Where the source objects are.
pub(super) enum Scope {
    Cluster,
    AllNamespaces,
    Namespace(String),
}

/// Objects stay JSON here, so that one which does not fit its type cannot fail a whole list or watch.
pub(super) struct Source {
    client: kube::Client,
    resource: ApiResource,
    pub scope: Scope,
    labels: String,
}

impl Source {
    pub(super) fn of<S: Resource<DynamicType = ()>>(
        client: kube::Client,
        scope: Scope,
        labels: String,
    ) -> Self {
        Self {
            client,
            resource: ApiResource::erase::<S>(&()),
            scope,
            labels,
        }
    }

    pub(super) fn plural(&self) -> &str {
        &self.resource.plural
    }

    /// The source's namespace, for a request in `asked`.
    pub(super) fn namespace_for<'a>(&'a self, asked: Option<&'a str>) -> Option<&'a str> {
        match &self.scope {
            Scope::Cluster => None,
            Scope::AllNamespaces => asked,
            Scope::Namespace(only) => Some(only),
        }
    }

    pub(super) async fn page(
        &self,
        continue_token: Option<String>,
    ) -> Result<ObjectList<Encoded>, BoxError> {
        let params = ListParams {
            continue_token,
            ..ListParams::default().labels(&self.labels).limit(PAGE_SIZE)
        };
        Ok(self
            .client
            .request(self.at(self.namespace_for(None))?.list(&params)?)
            .await?)
    }

    pub(super) async fn watch(
        &self,
        after: u64,
    ) -> Result<impl Stream<Item = kube::Result<WatchEvent<Encoded>>> + use<>, BoxError> {
        let params = WatchParams::default()
            .labels(&self.labels)
            .timeout(WATCH_SECONDS);
        Ok(self
            .client
            .request_events(
                self.at(self.namespace_for(None))?
                    .watch(&params, &after.to_string())?,
            )
            .await?)
    }

    /// `asked` is the namespace of the caller's request.
    pub(super) async fn get(&self, asked: Option<&str>, name: &str) -> Result<Encoded> {
        let request = self
            .at(self.namespace_for(asked))?
            .get(name, &GetParams::default())
            .map_err(|_| Error::not_found())?;
        self.send(request).await
    }

    pub(super) async fn create(&self, object: &Encoded, manager: &str) -> Result<Encoded> {
        let request = self
            .at(object.namespace())?
            .create(&written_by(manager), object.json().into());
        self.client
            .request(request.map_err(Error::internal)?)
            .await
            .map_err(|error| match error {
                // It is the namespace that is missing, and the cluster's message says so.
                kube::Error::Api(status) if status.code == 404 => Error::from_status(*status),
                other => refusal(other),
            })
    }

    pub(super) async fn replace(
        &self,
        old: &Encoded,
        new: &Encoded,
        manager: &str,
    ) -> Result<Encoded> {
        let request =
            self.at(old.namespace())?
                .replace(old.name(), &written_by(manager), new.json().into());
        self.send(request.map_err(Error::internal)?).await
    }

    /// The object, if it has only begun to go.
    pub(super) async fn delete(
        &self,
        object: &Encoded,
        params: &DeleteParams,
    ) -> Result<Option<Encoded>> {
        let request = self
            .at(object.namespace())?
            .delete(object.name(), params)
            .map_err(Error::internal)?;
        let answer: Value = self.send(request).await?;
        let metadata = &answer["metadata"];
        let waits = metadata["deletionGracePeriodSeconds"].as_i64() > Some(0)
            || metadata["finalizers"][0].is_string();
        (waits && metadata["deletionTimestamp"].is_string())
            .then(|| Encoded::new(&answer))
            .transpose()
    }

    fn at(&self, namespace: Option<&str>) -> Result<Request> {
        // kube puts a namespace into the URL as it is.
        if namespace.is_some_and(|namespace| !names::dns_label(namespace).is_empty()) {
            return Err(Error::not_found());
        }
        Ok(Request::new(DynamicObject::url_path(
            &self.resource,
            namespace,
        )))
    }

    async fn send<R: DeserializeOwned>(&self, request: http::Request<Vec<u8>>) -> Result<R> {
        self.client.request(request).await.map_err(refusal)
    }
}

fn written_by(manager: &str) -> PostParams {
    PostParams {
        field_manager: Some(manager.into()).filter(|name: &String| !name.is_empty()),
        dry_run: false,
    }
}

/// A 403 from admission, such as for a quota, is the caller's to act on. One from authorization is the server's own.
fn refusal(error: kube::Error) -> Error {
    match error {
        kube::Error::Api(status)
            if status.code == 403 && !status.message.contains("forbidden: User \"") =>
        {
            Error::from_status(*status)
        }
        other => Error::from_cluster(other),
    }
}
