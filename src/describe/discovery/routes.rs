//! Subresources that have routes.

use std::collections::BTreeMap;

use super::Served;
use crate::api::{
    route::{
        Route,
        handler::{ActionSchema, RouteHandler},
        parameters::Parameters,
    },
    store::Verbs,
};

/// A route, without its handler.
#[derive(Clone, Debug)]
pub(crate) struct RouteSchema {
    pub route: Route,
    pub parameters: Parameters,
    pub action: Option<ActionSchema>,
}

impl RouteSchema {
    pub(crate) fn of<Parent>(handler: &RouteHandler<Parent>) -> Self {
        Self {
            route: handler.route.clone(),
            parameters: handler.parameters.clone(),
            action: handler.action.clone(),
        }
    }
}

/// All the routes of one name.
pub(super) struct RoutedSubresource<'a> {
    pub name: &'a str,
    pub kind: String,
    pub verbs: Verbs,
}

pub(super) fn subresources(served: Served<'_>) -> Vec<RoutedSubresource<'_>> {
    let mut by_name = BTreeMap::<_, Vec<_>>::new();
    for RouteSchema { route, .. } in served.resource.streaming_routes() {
        by_name.entry(route.name.as_str()).or_default().push(route);
    }
    let merged = by_name.into_iter().map(|(name, routes)| RoutedSubresource {
        name,
        kind: routes[0].options_kind(&served.resource.definition.kind),
        verbs: routes.iter().flat_map(|route| route.verbs()).collect(),
    });
    merged.collect()
}
