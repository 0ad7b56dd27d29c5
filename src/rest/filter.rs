use std::sync::Arc;

use compact_str::CompactString;

use super::{Call, Endpoint, conversion_memory::ConversionMemory};
use crate::{
    api::{definition::Version, query::Query, store::ListOptions},
    base::{
        error::{Error, Result},
        object::Encoded,
    },
    semantics::selector::{FieldRequirement, FieldSelector, LabelSelector},
};

/// A list or a watch lets other tasks run once it has looked at this many objects.
pub(super) const OBJECTS_PER_STEP: usize = 512;

/// What a list or a watch selects. It is applied to whatever the Store returns, trusted or not.
#[derive(Clone)]
pub(super) struct Filter {
    endpoint: Arc<Endpoint>,
    version: Arc<Version>,
    pub memory: Option<Arc<ConversionMemory>>,
    namespace: Option<CompactString>,
    labels: LabelSelector,
    /// If so, labels can be tested only once an object has been converted.
    converts_labels: bool,
    /// On `metadata.name` and `metadata.namespace`.
    identity: Vec<FieldRequirement>,
    /// On the version's selectable fields.
    content: Vec<FieldRequirement>,
    /// Set only if it has filters.
    query: Option<Arc<Query>>,
    /// Some objects are hidden from the caller.
    pub is_restricted: bool,
}

impl Call<'_> {
    /// Whether Kubernetes would take the requirement, or the Store has said that it does.
    pub(super) fn is_supported(self, requirement: &FieldRequirement) -> Result<bool> {
        let among = |fields: &[String], field: &str| fields.iter().any(|other| other == field);
        Ok(self.is_identity(requirement.field())
            || among(&self.version.selectable_fields, requirement.field())
            || self.endpoint.store_owns_selectors
            || among(
                &self.endpoint.store_fields,
                self.store_requirement(requirement)?.field(),
            ))
    }

    fn is_identity(self, field: &str) -> bool {
        field == "metadata.name"
            || field == "metadata.namespace" && self.endpoint.definition.namespaced
    }
}

impl Filter {
    pub(super) fn of_list(call: Call<'_>, options: &ListOptions) -> Result<Self> {
        Self::new(
            call,
            &options.label_selector,
            &options.field_selector,
            options.query.clone(),
        )
    }

    pub(super) fn new(
        call: Call<'_>,
        labels: &LabelSelector,
        fields: &FieldSelector,
        query: Option<Arc<Query>>,
    ) -> Result<Self> {
        let (mut identity, mut content) = (Vec::new(), Vec::new());
        for requirement in fields.merged().requirements() {
            let field = requirement.field();
            if call.is_identity(field) {
                identity.push(requirement.clone());
            } else if call.version.selectable_fields.iter().any(|it| it == field) {
                content.push(requirement.clone());
            } else if !call.is_supported(requirement)? {
                return Err(Error::bad_request(format!(
                    "field label not supported: {field}"
                )));
            }
        }
        let (endpoint, version) = (call.endpoint.clone(), call.version.clone());
        Ok(Self {
            endpoint,
            version,
            memory: call.conversion_memory(),
            namespace: call.ctx.namespace().map(Into::into),
            labels: if call.endpoint.store_owns_selectors {
                LabelSelector::default()
            } else {
                labels.clone()
            },
            converts_labels: call.converts_labels(),
            identity,
            content,
            query: query.filter(|query| query.has_filters()),
            is_restricted: false,
        })
    }

    /// All of the request's namespace, in the version that the program's `visible_to` is given.
    pub(super) fn in_storage_version(call: Call<'_>) -> Self {
        Self {
            endpoint: call.endpoint.clone(),
            version: call.endpoint.definition.storage.clone(),
            memory: call.conversion_memory(),
            namespace: call.ctx.namespace().map(Into::into),
            labels: LabelSelector::default(),
            converts_labels: false,
            identity: Vec::new(),
            content: Vec::new(),
            query: None,
            is_restricted: true,
        }
    }

    /// Whether an update can take an object in or out.
    pub(super) fn depends_on_content(&self) -> bool {
        self.is_restricted
            || !self.labels.is_empty()
            || !self.content.is_empty()
            || self.query.is_some()
    }

    /// Whether the object's namespace and name, which never change, are selected.
    pub(super) fn covers(&self, object: &Encoded) -> bool {
        self.namespace
            .as_deref()
            .is_none_or(|namespace| object.namespace() == Some(namespace))
            && self
                .identity
                .iter()
                .all(|requirement| match requirement.field() {
                    "metadata.name" => requirement.matches(object.name()),
                    _ => requirement.matches(object.namespace().unwrap_or_default()),
                })
    }

    /// All that can be told before the object is in the client's version.
    pub(super) fn may_select(&self, stored: &Encoded) -> bool {
        self.covers(stored) && (self.converts_labels || self.labels.selects(stored))
    }

    /// The object as the client sees it, if it is selected.
    pub(super) fn select(&self, stored: Encoded) -> Result<Option<Encoded>> {
        if !self.covers(&stored) || !self.labels.selects(&stored) {
            return Ok(None);
        }
        let object = self.present(stored)?;
        let matches = |requirement| self.version.field_matches(&object, requirement);
        let is_selected = self.content.iter().all(matches)
            && self
                .query
                .as_ref()
                .map_or(Ok(true), |query| query.selects(&object))?;
        Ok(is_selected.then_some(object))
    }

    pub(super) fn present(&self, stored: Encoded) -> Result<Encoded> {
        if self.converts_in_batches() {
            Ok(stored)
        } else {
            self.endpoint
                .present_without_converter(stored, &self.version)
        }
    }

    /// If so, objects have been through [`present_all`](Self::present_all) before they come here.
    pub(super) fn converts_in_batches(&self) -> bool {
        self.endpoint.converter.is_some()
    }

    pub(super) async fn present_all(&self, objects: Vec<&mut Encoded>) -> Result<()> {
        self.endpoint
            .present_within(self.memory.as_ref(), objects, &self.version)
            .await
    }
}
