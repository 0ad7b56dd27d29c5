//! What answers a request. This comes after authorization, so that a 404 tells a stranger nothing.

use std::sync::Arc;

use super::{Handler, own_routes::OwnRoute};
use crate::{
    api::{auth::Attributes, store::Verb},
    base::error::{Error, Result},
    catalogue::{Resources, ServedResource},
    cluster::Peer,
    http::{
        request::{Request, info::no_such_path},
        routes::self_review,
    },
    storage::Storage,
};

pub(super) enum Route {
    /// Health, metrics, discovery, OpenAPI or the log level.
    NonResource,
    /// `kubectl auth can-i`, where there is no cluster to ask.
    SelfReview,
    Resource(Arc<ServedResource>),
}

impl Handler {
    /// One of the program's own routes, which come before all else.
    pub(super) fn own_route(&self, request: &Request, resources: &Resources) -> Option<OwnRoute> {
        let info = &request.info;
        // A watch was authorized with a verb that is not its method's.
        if info.fault.is_some() || info.verb == Some(Verb::Watch) {
            return None;
        }
        if let Some(path) = self.extra_routes.find(&info.attributes) {
            return Some(OwnRoute::Extra(path));
        }
        let subresource = Some(info.attributes.subresource()).filter(|name| !name.is_empty())?;
        let parent = resources
            .parent(&info.attributes)
            .filter(|parent| has_streaming_route(parent, subresource))?;
        let is_in_scope =
            parent.endpoint.definition.namespaced != info.attributes.namespace().is_empty();
        is_in_scope.then(|| OwnRoute::Subresource(parent.clone()))
    }

    pub(super) fn route(
        &self,
        request: &Request,
        resources: &Resources,
        peer: &Peer,
    ) -> Result<Route> {
        let attributes = &request.info.attributes;
        if let Some(fault) = &request.info.fault {
            return Err(fault.clone());
        }
        if !request.info.trailing_path.trim_matches('/').is_empty() {
            return Err(no_such_path());
        }
        if attributes.path().is_some() {
            return Ok(Route::NonResource);
        }
        if self.access.unrestricted && self_review::is_asked(&request.head) {
            return Ok(Route::SelfReview);
        }
        if let Some(resource) = resources
            .find(attributes)
            .filter(|it| !has_streaming_route(it, attributes.subresource()))
        {
            return Ok(Route::Resource(resource.clone()));
        }
        Err(match resources.parent(attributes) {
            // kube-apiserver blames a missing subresource on the object.
            Some(parent) => {
                Error::not_found().about(parent.endpoint.definition.subject(attributes.name()))
            }
            None if self.may_be_served_elsewhere(attributes, resources, peer) => {
                Error::unavailable(format!(
                    "this server does not serve {}.{} in {}; check its --adopt and --crd flags",
                    attributes.resource(),
                    attributes.group(),
                    attributes.version()
                ))
            }
            None => no_such_path(),
        })
    }

    /// Whether another replica, or this one with other flags, may have the object. To the garbage collector, a 404
    /// would say that it has been deleted.
    fn may_be_served_elsewhere(
        &self,
        asked: &Attributes,
        resources: &Resources,
        peer: &Peer,
    ) -> bool {
        // The aggregator sends only what an APIService says that we serve.
        if self.access.authentication.is_front_proxy(peer) && !resources.has_group_version(asked) {
            return true;
        }
        let name = format!("{}.{}", asked.resource(), asked.group());
        let mut counts = self.storages.iter().flat_map(Storage::counts);
        !resources.has_in_any_version(asked)
            && counts.any(|(stored, count)| stored == name && count > 0)
    }
}

/// An action is left out, since it has the limits of any other write.
fn has_streaming_route(resource: &ServedResource, subresource: &str) -> bool {
    resource
        .endpoint
        .routes_named(subresource)
        .any(|handler| !handler.is_action())
}
