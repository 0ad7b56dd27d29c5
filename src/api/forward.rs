//! A watch of the cluster, passed on as a Store's own.

use std::fmt::Debug;

use futures::StreamExt;
use kube::api::{Api, ListParams, WatchEvent, WatchParams};
use serde::de::DeserializeOwned;

use super::{
    store::WatchOptions,
    watch::{Event, Watch},
};
use crate::base::error::{Error, Result};

impl<K: Clone + Debug + DeserializeOwned + Send + 'static> Watch<K> {
    /// Watches `api` with the selectors and the version in `options`, for a Store whose lists come from
    /// there too. Bookmarks are passed on, and failures go through [`Error::from_cluster`].
    ///
    /// ```
    /// use kube_delegate::{Context, Result, Store, Watch, WatchOptions, k8s_openapi::api::core::v1::Node, kube::Api};
    ///
    /// struct Remote(Api<Node>);
    ///
    /// impl Store<Node> for Remote {
    ///     async fn watch(&self, _: &Context, options: &WatchOptions) -> Result<Watch<Node>> {
    ///         Watch::from_cluster(&self.0, options).await
    ///     }
    /// }
    /// ```
    pub async fn from_cluster(api: &Api<K>, options: &WatchOptions) -> Result<Self> {
        let version = match options.resource_version().filter(|version| *version != "0") {
            Some(version) => version.to_owned(),
            // Given no version, the cluster would begin with the objects that exist.
            None => {
                let params = ListParams::default()
                    .fields(&options.field_selector().to_string())
                    .limit(1);
                let list = api.list(&params).await.map_err(Error::from_cluster)?;
                list.metadata.resource_version.unwrap_or_default()
            }
        };
        let params = WatchParams::default()
            .labels(&options.label_selector().to_string())
            .fields(&options.field_selector().to_string());
        let events = api
            .watch(&params, &version)
            .await
            .map_err(Error::from_cluster)?;
        Ok(Self::from_stream(events.map(
            |event| match event.map_err(Error::from_cluster)? {
                WatchEvent::Added(object) => Ok(Event::Added(object)),
                WatchEvent::Modified(object) => Ok(Event::Modified(object)),
                WatchEvent::Deleted(object) => Ok(Event::Deleted(object)),
                WatchEvent::Bookmark(bookmark) => {
                    Ok(Event::Bookmark(bookmark.metadata.resource_version))
                }
                WatchEvent::Error(status) => Err(Error::from_cluster(kube::Error::Api(status))),
            },
        )))
    }
}
