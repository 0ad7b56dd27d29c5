//! What is served: the resources, their discovery and their OpenAPI documents.
//!
//! They are replaced together, so no request sees a resource that discovery does not have, or the reverse.

mod resources;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, sync::Arc};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
pub(crate) use resources::{Resources, ServedResource};
use tokio_util::sync::CancellationToken;

use crate::{
    api::{definition::Definition, route::handler::RouteHandler, table::Computed},
    base::error::ServerError,
    describe::{
        discovery::{self, Discovery},
        openapi::OpenApi,
    },
    rest::Endpoint,
};

/// One resource, with all its versions.
pub(crate) struct Entry {
    pub endpoint: Arc<Endpoint>,
    pub computed: Option<Computed>,
    /// Off where the cluster publishes the same paths from a CRD: two copies break its `/openapi/v2`.
    pub in_open_api: bool,
    /// The resource of its deleted objects.
    pub deleted: Option<Box<Entry>>,
}

impl Entry {
    fn describe(&self) -> discovery::Resource {
        discovery::Resource {
            definition: self.endpoint.definition.clone(),
            verbs: self.endpoint.verbs,
            has_history: self.endpoint.has_history(),
            routes: self
                .endpoint
                .routes
                .iter()
                .map(RouteHandler::schema)
                .collect(),
            nameless_routes: self.endpoint.nameless_routes.clone(),
        }
    }
}

/// The catalogue at one moment. A request keeps the one that it began with.
pub(crate) struct Snapshot {
    pub resources: Resources,
    pub discovery: Discovery,
    pub open_api: OpenApi,
}

pub(crate) struct Catalogue {
    current: ArcSwap<Snapshot>,
    /// The lock lets one replacement run at a time.
    contents: Mutex<Contents>,
    shutdown: CancellationToken,
}

#[derive(Default)]
struct Contents {
    /// Each with the token that ends its watches.
    entries: Vec<(Arc<Entry>, CancellationToken)>,
    /// The `group/version`s that are left out of OpenAPI.
    hidden: BTreeSet<String>,
}

impl Catalogue {
    /// An empty one. `shutdown` ends the watches of every resource.
    pub(crate) fn new(shutdown: CancellationToken) -> Result<Self, ServerError> {
        let empty = Snapshot::of(&[], &BTreeSet::new())?;
        Ok(Self {
            current: ArcSwap::from_pointee(empty),
            contents: Mutex::default(),
            shutdown,
        })
    }

    pub(crate) fn current(&self) -> Arc<Snapshot> {
        self.current.load_full()
    }

    /// Serves `entries` from now on, or changes nothing if their names clash.
    ///
    /// An entry that was there before keeps its watches. Those of any other end cleanly, as they do
    /// when a CRD changes, and their clients resume them on the new definition.
    pub(crate) fn replace(&self, entries: Vec<Arc<Entry>>) -> Result<(), ServerError> {
        self.replace_in(&mut self.contents.lock(), entries)
    }

    /// As [`replace`](Self::replace), for the resources of one API group alone.
    pub(crate) fn replace_group(
        &self,
        group: &str,
        entries: Vec<Arc<Entry>>,
    ) -> Result<(), ServerError> {
        let mut contents = self.contents.lock();
        let others = contents
            .entries
            .iter()
            .map(|(entry, _)| entry)
            .filter(|it| it.endpoint.definition.group != group);
        let all = others.cloned().chain(entries).collect();
        self.replace_in(&mut contents, all)
    }

    /// Leaves these `group/version`s out of OpenAPI from now on, and no others.
    pub(crate) fn hide_from_open_api(
        &self,
        api_versions: BTreeSet<String>,
    ) -> Result<(), ServerError> {
        let mut contents = self.contents.lock();
        self.current
            .store(Arc::new(Snapshot::of(&contents.entries, &api_versions)?));
        contents.hidden = api_versions;
        Ok(())
    }

    fn replace_in(
        &self,
        contents: &mut Contents,
        entries: Vec<Arc<Entry>>,
    ) -> Result<(), ServerError> {
        let with_token = |entry: Arc<Entry>| {
            let earlier = contents
                .entries
                .iter()
                .find(|(other, _)| Arc::ptr_eq(other, &entry));
            earlier
                .cloned()
                .unwrap_or_else(|| (entry, self.shutdown.child_token()))
        };
        let next: Vec<_> = entries.into_iter().map(with_token).collect();
        self.current
            .store(Arc::new(Snapshot::of(&next, &contents.hidden)?));
        for (entry, retired) in &contents.entries {
            if !next.iter().any(|(other, _)| Arc::ptr_eq(other, entry)) {
                retired.cancel();
            }
        }
        contents.entries = next;
        Ok(())
    }
}

impl Snapshot {
    fn of(
        entries: &[(Arc<Entry>, CancellationToken)],
        hidden: &BTreeSet<String>,
    ) -> Result<Self, ServerError> {
        let mut resources = Resources::default();
        let mut described = Vec::new();
        let mut published = Vec::new();
        let is_taken = |deleted: &Definition| {
            entries
                .iter()
                .any(|(it, _)| it.endpoint.definition.clashes_with(deleted))
        };
        for (live, retired) in entries {
            // A CRD that comes later may have the very name, and must be served.
            let deleted = live.deleted.as_deref().filter(|it| {
                let is_taken = is_taken(&it.endpoint.definition);
                if is_taken {
                    let name = live.endpoint.definition.name();
                    tracing::error!("the deleted {name} are kept but not served, since another resource has their name");
                }
                !is_taken
            });
            for entry in [&**live].into_iter().chain(deleted) {
                resources.add(entry, retired);
                described.push(entry.describe());
                let mut resource = entry.describe();
                resource
                    .definition
                    .versions
                    .retain(|version| !hidden.contains(&version.api_version));
                if live.in_open_api && resource.definition.served().next().is_some() {
                    published.push(resource);
                }
            }
        }
        Ok(Self {
            resources,
            discovery: Discovery::new(&described)?,
            open_api: OpenApi::new(&published),
        })
    }
}
