//! The point at which the cluster's policy sees a write.

use futures::future::BoxFuture;
use serde_json::Value;

use crate::{
    api::context::Context,
    base::error::Result,
    semantics::{schema::Node, version::KubernetesVersion},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Create,
    Update,
    Delete,
    /// A request to a route or an action.
    Connect,
}

impl Operation {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Create => "CREATE",
            Self::Update => "UPDATE",
            Self::Delete => "DELETE",
            Self::Connect => "CONNECT",
        }
    }
}

/// A write under review. The user, resource, subresource, namespace, options and warnings are in `ctx`.
#[derive(Clone, Copy)]
pub(crate) struct Review<'a> {
    pub ctx: &'a Context,
    pub operation: Operation,
    /// Empty while a name has yet to be generated.
    pub name: &'a str,
    /// The apiVersion and kind of the objects under review, which for `/scale` are `autoscaling/v1` and `Scale`.
    pub api_version: &'a str,
    pub kind: &'a str,
    pub old: Option<&'a Value>,
    pub versions: &'a dyn Equivalents,
    pub kubernetes: KubernetesVersion,
    /// Bounds what a JSON patch may copy.
    pub max_object_bytes: usize,
}

/// The other versions of the resource under review, for `matchPolicy: Equivalent`.
pub(crate) trait Equivalents: Sync {
    /// The names of the versions that have this subresource, which may be empty. Those that are not served count too:
    /// <https://github.com/kubernetes/apiextensions-apiserver/blob/v0.34.3/pkg/apiserver/customresource_handler.go>.
    fn having(&self, subresource: &str) -> Vec<&str>;

    /// `object` in another version. What is not of the resource's own kind comes back unchanged.
    fn convert<'a>(&'a self, object: &'a Value, version: &'a str) -> BoxFuture<'a, Result<Value>>;

    /// The schema of the version that `object` is in. `None` if it is not of the resource's own kind.
    fn schema(&self, object: &Value) -> Option<&Node>;
}

pub(crate) trait Admission: Send + Sync {
    /// Whether `mutate` might change the object. If not, the caller need keep nothing to undo it with.
    fn may_mutate(&self, review: Review<'_>) -> bool;

    /// Runs before validation, and returns whether it changed `object`, which is `None` for a delete.
    fn mutate<'a>(
        &'a self,
        review: Review<'a>,
        object: Option<&'a mut Value>,
    ) -> BoxFuture<'a, Result<bool>>;

    /// Runs last, on the object as it would be stored.
    fn validate<'a>(
        &'a self,
        review: Review<'a>,
        object: Option<&'a Value>,
    ) -> BoxFuture<'a, Result<()>>;
}
