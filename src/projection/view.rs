//! From a source object to the one that clients see.

use std::panic::{AssertUnwindSafe, catch_unwind};

use serde_json::{Map, Value};
use uuid::Uuid;

use super::source::{Scope, Source};
use crate::{
    api::definition::Definition,
    base::{
        error::{Error, Result},
        names,
        object::Encoded,
    },
    semantics::selector::LabelSelector,
};

pub(super) type Project = Box<dyn Fn(&Encoded) -> Result<Option<Value>> + Send + Sync>;

const FROM_SOURCE: [&str; 7] = [
    "name",
    "namespace",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
];
/// With the source's owner references, the garbage collector would see two dependents where there is one.
const FROM_PROJECTION: [&str; 2] = ["labels", "annotations"];

pub(super) struct View {
    pub source: Source,
    pub definition: Definition,
    labels: LabelSelector,
    project: Project,
    /// The namespace of the derived uids. Changing how it is made would change every object's identity.
    uids: Uuid,
}

impl View {
    pub(super) fn new(
        source: Source,
        definition: Definition,
        labels: LabelSelector,
        project: Project,
    ) -> Self {
        let uids = Uuid::new_v5(&Uuid::NAMESPACE_DNS, definition.name().as_bytes());
        Self {
            source,
            definition,
            labels,
            project,
            uids,
        }
    }

    pub(super) fn has_labels(&self, source: &Encoded) -> bool {
        self.labels.selects(source)
    }

    /// Whether a source object's namespace is the mapping's choice, and so can change.
    pub(super) fn chooses_namespaces(&self) -> bool {
        self.definition.namespaced && matches!(self.source.scope, Scope::Cluster)
    }

    /// `None` if it is not claimed. So is one that breaks the mapping, since that must not stop all the others.
    pub(super) fn of(&self, source: &Encoded) -> Option<Encoded> {
        let projected = catch_unwind(AssertUnwindSafe(|| self.try_of(source)));
        projected
            .unwrap_or_else(|_| Err(Error::internal("the mapping panicked")))
            .unwrap_or_else(|error| {
                let (resource, error) = (self.source.plural(), error.hidden_cause());
                tracing::warn!(
                    resource,
                    namespace = source.namespace(),
                    name = source.name(),
                    error,
                    "cannot project"
                );
                None
            })
    }

    fn try_of(&self, source: &Encoded) -> Result<Option<Encoded>> {
        if !self.has_labels(source) {
            return Ok(None);
        }
        let Some(projected) = (self.project)(source)? else {
            return Ok(None);
        };
        let Value::Object(mut object) = projected else {
            return Err(Error::internal("the mapping gave no object"));
        };
        let mut metadata: Map<String, Value> =
            serde_json::from_str(source.metadata_json()).map_err(Error::internal)?;
        metadata.retain(|key, _| FROM_SOURCE.contains(&&**key));
        if !self.definition.namespaced {
            metadata.remove("namespace");
        } else if source.namespace().is_none() {
            let chosen = object
                .get("metadata")
                .and_then(|it| it["namespace"].as_str());
            let chosen = chosen.filter(|name| names::dns_label(name).is_empty());
            let chosen =
                chosen.ok_or_else(|| Error::internal("the mapping gave no valid namespace"))?;
            metadata.insert("namespace".into(), chosen.into());
        }
        if let Some(Value::Object(given)) = object.remove("metadata") {
            metadata.extend(
                given
                    .into_iter()
                    .filter(|(key, _)| FROM_PROJECTION.contains(&&**key)),
            );
        }
        let uid = Uuid::new_v5(&self.uids, source.uid().unwrap_or_default().as_bytes());
        metadata.insert("uid".into(), uid.to_string().into());
        object.insert("metadata".into(), metadata.into());
        object.insert(
            "apiVersion".into(),
            self.definition.storage.api_version.clone().into(),
        );
        object.insert("kind".into(), self.definition.kind.clone().into());
        Encoded::new(&object).map(Some)
    }
}
