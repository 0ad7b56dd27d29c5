//! Routes in discovery: subresources, and the paths in a group that belong to no object.

use std::collections::BTreeMap;

use super::Served;
use crate::api::{
    route::group_path::GroupPath,
    store::{Verb, Verbs},
};

/// All the routes of one name.
pub(super) struct Routed<'a> {
    pub name: &'a str,
    pub is_namespaced: bool,
    pub kind: String,
    pub verbs: Verbs,
}

pub(super) fn subresources(served: Served<'_>) -> Vec<Routed<'_>> {
    let definition = &served.resource.definition;
    let mut by_name = BTreeMap::<_, Vec<_>>::new();
    for route in served.resource.streaming_routes().map(|it| &it.route) {
        by_name.entry(route.name.as_str()).or_default().push(route);
    }
    let merged = by_name.into_iter().map(|(name, routes)| {
        let reply_kind = routes.iter().find_map(|route| route.reply_kind());
        Routed {
            name,
            is_namespaced: definition.namespaced,
            kind: reply_kind.map_or_else(|| routes[0].options_kind(&definition.kind), Into::into),
            verbs: routes.iter().flat_map(|route| route.verbs()).collect(),
        }
    });
    merged.collect()
}

/// Their kind is never the reply's, since kubectl would then send objects of that kind to the route. Nor do they
/// have `delete`, for which the namespace controller would try to list them.
pub(super) fn nameless(served: Served<'_>) -> Vec<Routed<'_>> {
    let mut by_name = BTreeMap::new();
    for route in served.resource.nameless_routes.iter().map(|it| &it.route) {
        let Some(path) = GroupPath::parse(&route.name) else {
            continue;
        };
        let routed = by_name.entry(path.name).or_insert_with(|| Routed {
            name: path.name,
            is_namespaced: false,
            kind: route.options_kind(""),
            verbs: Verbs::from_iter([]),
        });
        routed.is_namespaced |= path.is_namespaced;
        let verbs = route.verbs().filter(|verb| *verb != Verb::Delete);
        routed.verbs = routed.verbs.iter().chain(verbs).collect();
    }
    by_name.into_values().collect()
}
