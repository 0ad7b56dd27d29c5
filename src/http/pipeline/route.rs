//! What answers a request. This comes after authorization, so that a 404 tells a stranger nothing.

use std::sync::Arc;

use super::Handler;
use crate::{
    base::error::{Error, Result},
    catalogue::{Resources, ServedResource},
    http::{
        request::{Request, info::no_such_path},
        routes::self_review,
    },
};

pub(super) enum Route {
    /// Health, metrics, discovery, OpenAPI or the log level.
    NonResource,
    /// `kubectl auth can-i`, where there is no cluster to ask.
    SelfReview,
    Resource(Arc<ServedResource>),
}

impl Handler {
    pub(super) fn route(&self, request: &Request, resources: &Resources) -> Result<Route> {
        let attributes = &request.info.attributes;
        if let Some(fault) = &request.info.fault {
            return Err(fault.clone());
        }
        if attributes.path().is_some() {
            return Ok(Route::NonResource);
        }
        if self.access.unrestricted && self_review::is_asked(&request.head) {
            return Ok(Route::SelfReview);
        }
        if let Some(resource) = resources.find(attributes) {
            return Ok(Route::Resource(resource.clone()));
        }
        Err(match resources.parent(attributes) {
            // kube-apiserver blames a missing subresource on the object.
            Some(parent) => Error::not_found().about(parent.endpoint.definition.subject(attributes.name())),
            None => no_such_path(),
        })
    }
}
