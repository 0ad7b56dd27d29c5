//! The part of the storage that a list or a watch is about.

use std::{hash::BuildHasher, sync::Arc};

use compact_str::CompactString;

use crate::{
    base::object::Encoded,
    semantics::selector::{FieldSelector, LabelOperator, LabelSelector},
    storage::change::Change,
};

const NAME: &str = "metadata.name";
const NAMESPACE: &str = "metadata.namespace";
/// Changes are matched while writers wait, so a watch with more requirements gets its whole namespace.
const MAX_WATCHED_REQUIREMENTS: usize = 16;

/// Stands in for strings in an index. A collision only adds candidates, and each is checked.
pub(super) fn fingerprint(value: impl std::hash::Hash) -> u64 {
    foldhash::quality::FixedState::default().hash_one(value)
}

pub(in crate::storage) struct Scope {
    pub(super) resource: Arc<str>,
    pub(super) namespace: Option<CompactString>,
    labels: LabelSelector,
    fields: FieldSelector,
}

impl Scope {
    pub(in crate::storage) fn new(
        resource: &Arc<str>,
        namespace: Option<&str>,
        labels: &LabelSelector,
        fields: &FieldSelector,
    ) -> Self {
        let namespace = namespace.or(fields.required_value(NAMESPACE)).filter(|namespace| !namespace.is_empty());
        Self {
            resource: resource.clone(),
            namespace: namespace.map(Into::into),
            labels: labels.clone(),
            fields: fields.clone(),
        }
    }

    pub(in crate::storage) fn has_selectors(&self) -> bool {
        !self.labels.is_empty() || !self.fields.is_empty()
    }

    pub(super) fn name(&self) -> Option<&str> {
        self.fields.required_value(NAME)
    }

    /// Each label that must have one of some values.
    pub(super) fn required_labels(&self) -> impl Iterator<Item = (&str, &[String])> {
        let required =
            self.labels.requirements().iter().filter(|requirement| requirement.operator == LabelOperator::In);
        required.map(|requirement| (requirement.key.as_str(), requirement.values.as_slice()))
    }

    pub(super) fn spans(&self, object: &Encoded) -> bool {
        self.namespace.is_none() || self.namespace.as_deref() == object.namespace()
    }

    /// Fields other than the name and namespace need a schema, so they are left to the Delegate.
    pub(super) fn selects(&self, object: &Encoded) -> bool {
        let namespace = object.namespace().unwrap_or_default();
        self.spans(object)
            && self.labels.matches_with(|key| object.label(key))
            && self.fields.requirements().iter().all(|requirement| match requirement.field() {
                NAME => requirement.matches(object.name()),
                NAMESPACE => requirement.matches(namespace),
                _ => true,
            })
    }

    pub(super) fn concerns(&self, change: &Change) -> bool {
        let costly = self.labels.requirements().len() + self.fields.requirements().len() > MAX_WATCHED_REQUIREMENTS;
        change.resource == self.resource
            && self.spans(&change.object)
            && (costly || change.old.iter().chain([&change.object]).any(|object| self.selects(object)))
    }

    /// Where a watcher is filed: one of the [`topics`] of every change that concerns it.
    pub(super) fn topic(&self) -> u64 {
        let label = || self.required_labels().find(|(_, values)| values.len() == 1);
        let detail = self.name().map(|name| (NAME, name)).or_else(|| label().map(|(key, values)| (key, &*values[0])));
        topic(&self.resource, self.namespace.as_deref(), detail)
    }
}

pub(super) fn topics(change: &Change) -> impl Iterator<Item = u64> {
    let object = &change.object;
    let lost = change.old.iter().flat_map(Encoded::labels).filter(|(key, value)| object.label(key) != Some(value));
    let details = [(NAME, object.name())].into_iter().chain(object.labels()).chain(lost).map(Some).chain([None]);
    details.flat_map(|detail| [None, object.namespace()].map(|namespace| topic(&change.resource, namespace, detail)))
}

fn topic(resource: &str, namespace: Option<&str>, detail: Option<(&str, &str)>) -> u64 {
    fingerprint((resource, namespace, detail))
}
