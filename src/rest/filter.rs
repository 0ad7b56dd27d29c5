use std::sync::Arc;

use compact_str::CompactString;

use super::{Call, Endpoint};
use crate::{
    api::definition::Version,
    base::{
        error::{Error, Result},
        object::Encoded,
    },
    semantics::selector::{FieldRequirement, FieldSelector, LabelSelector},
};

/// What a list or a watch selects. It is applied to whatever the Store returns, trusted or not.
#[derive(Clone)]
pub(super) struct Filter {
    endpoint: Arc<Endpoint>,
    version: Arc<Version>,
    namespace: Option<CompactString>,
    labels: LabelSelector,
    /// On `metadata.name` and `metadata.namespace`.
    identity: Vec<FieldRequirement>,
    /// On the version's selectable fields.
    content: Vec<FieldRequirement>,
}

impl Filter {
    pub(super) fn new(call: Call<'_>, labels: &LabelSelector, fields: &FieldSelector) -> Result<Self> {
        let (mut identity, mut content) = (Vec::new(), Vec::new());
        for requirement in fields.requirements() {
            let among = |fields: &[String]| fields.iter().any(|field| field == requirement.field());
            match requirement.field() {
                "metadata.name" => identity.push(requirement.clone()),
                "metadata.namespace" if call.endpoint.definition.namespaced => identity.push(requirement.clone()),
                _ if among(&call.version.selectable_fields) => content.push(requirement.clone()),
                _ if among(&call.endpoint.store_fields) => {}
                other => return Err(Error::bad_request(format!("field label not supported: {other}"))),
            }
        }
        let (endpoint, version) = (call.endpoint.clone(), call.version.clone());
        Ok(Self {
            endpoint,
            version,
            namespace: call.ctx.namespace().map(Into::into),
            labels: labels.clone(),
            identity,
            content,
        })
    }

    /// Whether an update can take an object in or out.
    pub(super) fn depends_on_content(&self) -> bool {
        !self.labels.is_empty() || !self.content.is_empty()
    }

    /// Whether the object's namespace and name, which never change, are selected.
    pub(super) fn covers(&self, object: &Encoded) -> bool {
        self.namespace.as_deref().is_none_or(|namespace| object.namespace() == Some(namespace))
            && self.identity.iter().all(|requirement| match requirement.field() {
                "metadata.name" => requirement.matches(object.name()),
                _ => requirement.matches(object.namespace().unwrap_or_default()),
            })
    }

    /// The object as the client sees it, if it is selected.
    pub(super) fn select(&self, stored: Encoded) -> Result<Option<Encoded>> {
        if !self.covers(&stored) || !self.labels.matches_with(|key| stored.label(key)) {
            return Ok(None);
        }
        let object = self.present(stored)?;
        Ok(self.content.iter().all(|requirement| self.version.field_matches(&object, requirement)).then_some(object))
    }

    pub(super) fn present(&self, stored: Encoded) -> Result<Encoded> {
        self.endpoint.present(stored, &self.version)
    }
}
