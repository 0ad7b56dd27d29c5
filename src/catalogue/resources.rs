//! Finds the resource that a request names.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::Entry;
use crate::{
    api::{
        auth::Attributes,
        definition::Version,
        lookup::ANY_NAME,
        table::{Computed, Table},
    },
    base::object::Encoded,
    rest::{Endpoint, HISTORY, without_waiting},
};

/// Every served version of every resource, by plural name.
#[derive(Default)]
pub(crate) struct Resources(foldhash::HashMap<String, Vec<Arc<ServedResource>>>);

/// One version of one resource.
pub(crate) struct ServedResource {
    pub endpoint: Arc<Endpoint>,
    pub version: Arc<Version>,
    pub table: Arc<Table>,
    /// Fires when it is replaced or removed, or the server shuts down.
    pub retired: CancellationToken,
}

impl Resources {
    pub(super) fn add(&mut self, entry: &Entry, retired: &CancellationToken) {
        let endpoint = &entry.endpoint;
        for version in endpoint.definition.served() {
            let computed = entry
                .computed
                .as_ref()
                .map(|computed| in_storage_version(computed, endpoint));
            let resource = ServedResource {
                endpoint: endpoint.clone(),
                version: version.clone(),
                table: Arc::new(Table::new(version, computed)),
                retired: retired.clone(),
            };
            self.0
                .entry(endpoint.definition.plural.clone())
                .or_default()
                .push(Arc::new(resource));
        }
    }

    /// The resource, if it has the subresource too.
    pub(crate) fn find(&self, request: &Attributes) -> Option<&Arc<ServedResource>> {
        self.parent(request)
            .filter(|resource| match request.subresource() {
                _ if resource.endpoint.lookup.is_some() => true,
                "" => true,
                "status" => resource.version.status,
                "scale" => resource.version.scale.is_some(),
                HISTORY if resource.endpoint.has_history() => true,
                other => resource.endpoint.has_route(other),
            })
    }

    /// The resource, whatever the subresource, or else its group version's Lookup.
    pub(crate) fn parent(&self, request: &Attributes) -> Option<&Arc<ServedResource>> {
        self.named(request.resource(), request)
            .or_else(|| self.named(ANY_NAME, request))
    }

    /// Each resource once, in the version that kubectl would choose.
    pub(crate) fn preferred(&self) -> impl Iterator<Item = &Arc<ServedResource>> {
        let priority = |version: &Version| kube::core::Version::parse(&version.name).priority();
        self.0.values().flatten().filter(move |it| {
            it.endpoint
                .definition
                .served()
                .all(|other| priority(other) <= priority(&it.version))
        })
    }

    pub(crate) fn has_group_version(&self, request: &Attributes) -> bool {
        self.0
            .keys()
            .any(|plural| self.named(plural, request).is_some())
    }

    pub(crate) fn has_in_any_version(&self, request: &Attributes) -> bool {
        self.0
            .get(request.resource())
            .into_iter()
            .flatten()
            .any(|it| it.endpoint.definition.group == request.group)
    }

    fn named(&self, plural: &str, request: &Attributes) -> Option<&Arc<ServedResource>> {
        let mut same_name = self.0.get(plural)?.iter();
        same_name.find(|it| {
            it.version.name == request.version && it.endpoint.definition.group == request.group
        })
    }
}

/// Columns computed in code are given the Store's own type, whichever version is shown.
fn in_storage_version(computed: &Computed, endpoint: &Arc<Endpoint>) -> Computed {
    let cells = computed.cells.clone();
    let endpoint = endpoint.clone();
    let cells = move |object: &Encoded| {
        cells(&without_waiting(
            endpoint.present(object.clone(), &endpoint.definition.storage),
        )?)
    };
    Computed {
        columns: computed.columns.clone(),
        cells: Arc::new(cells),
    }
}
