//! The part of the storage that a list or a watch is about.

use std::{hash::BuildHasher, sync::Arc};

use compact_str::CompactString;

use crate::{
    base::object::{Encoded, key_of},
    semantics::selector::{FieldSelector, LabelOperator, LabelSelector},
    storage::{
        change::{Change, Key},
        version::{RequiredField, StorageVersion},
    },
};

const NAME: &str = "metadata.name";
const NAMESPACE: &str = "metadata.namespace";
/// Changes are matched while writers wait, so a watch with more requirements gets its whole namespace.
const MAX_WATCHED_REQUIREMENTS: usize = 16;
/// A requirement with more values than this is cheaper to check than to look up.
const MAX_INDEXED_VALUES: usize = 32;

/// Stands in for strings in an index. A collision only adds candidates, and each is checked.
pub(super) fn fingerprint(value: impl std::hash::Hash) -> u64 {
    foldhash::quality::FixedState::default().hash_one(value)
}

pub(in crate::storage) struct Scope {
    pub resource: Arc<str>,
    pub(super) namespace: Option<CompactString>,
    labels: LabelSelector,
    fields: FieldSelector,
    /// Those of the selector's fields that an index of the stored objects can answer for.
    pub selectable: Option<Arc<StorageVersion>>,
    /// How many objects the client wants, which need not be all that it is given.
    pub page_size: Option<usize>,
}

impl Scope {
    pub(in crate::storage) fn new(
        resource: &Arc<str>,
        namespace: Option<&str>,
        labels: &LabelSelector,
        fields: &FieldSelector,
    ) -> Self {
        let namespace = namespace
            .or(fields.required_value(NAMESPACE))
            .filter(|namespace| !namespace.is_empty());
        Self {
            resource: resource.clone(),
            namespace: namespace.map(Into::into),
            labels: labels.clone(),
            fields: fields.merged(),
            selectable: None,
            page_size: None,
        }
    }

    pub(in crate::storage) fn all_of(resource: &Arc<str>) -> Self {
        Self::new(
            resource,
            None,
            &LabelSelector::default(),
            &FieldSelector::default(),
        )
    }

    /// Two keys, between which are those of the scope that follow `after`.
    pub(in crate::storage) fn key_range(&self, after: Option<Key>) -> (Key, Option<Key>) {
        // No key is empty or ends with a slash, and '0' is the character after '/'.
        let start = self
            .namespace
            .as_ref()
            .map(|namespace| Key::from(format!("{namespace}/")));
        let end = self
            .namespace
            .as_ref()
            .map(|namespace| Key::from(format!("{namespace}0")));
        (after.max(start).unwrap_or_default(), end)
    }

    /// The key of the one object that can be selected, if the scope names both parts of it.
    pub(in crate::storage) fn only_key(&self) -> Option<String> {
        Some(key_of(Some(self.namespace.as_deref()?), self.name()?))
    }

    /// Whether the name in a key could be selected.
    pub(in crate::storage) fn may_have_key(&self, key: &str) -> bool {
        self.name()
            .is_none_or(|name| key.rsplit('/').next() == Some(name))
    }

    /// Each label that must have one of a few values.
    pub(in crate::storage) fn indexable_labels(&self) -> impl Iterator<Item = (&str, &[String])> {
        self.required_labels()
            .filter(|(_, values)| values.len() <= MAX_INDEXED_VALUES)
    }

    pub(in crate::storage) fn indexable_fields(&self) -> impl Iterator<Item = RequiredField<'_>> {
        self.selectable
            .iter()
            .flat_map(|selectable| selectable.required_by(&self.fields))
    }

    pub(in crate::storage) fn has_selectors(&self) -> bool {
        !self.labels.is_empty() || !self.fields.is_empty()
    }

    pub(super) fn name(&self) -> Option<&str> {
        self.fields.required_value(NAME)
    }

    /// Each label that must have one of some values.
    fn required_labels(&self) -> impl Iterator<Item = (&str, &[String])> {
        let required = self
            .labels
            .requirements()
            .iter()
            .filter(|requirement| requirement.operator == LabelOperator::In);
        required.map(|requirement| (requirement.key.as_str(), requirement.values.as_slice()))
    }

    pub(super) fn spans(&self, object: &Encoded) -> bool {
        self.namespace.is_none() || self.namespace.as_deref() == object.namespace()
    }

    /// Fields other than the name and namespace need a schema, so they are left to the Delegate.
    pub(in crate::storage) fn selects(&self, object: &Encoded) -> bool {
        let namespace = object.namespace().unwrap_or_default();
        self.spans(object)
            && self.labels.selects(object)
            && self
                .fields
                .requirements()
                .iter()
                .all(|requirement| match requirement.field() {
                    NAME => requirement.matches(object.name()),
                    NAMESPACE => requirement.matches(namespace),
                    _ => true,
                })
    }

    pub(in crate::storage) fn concerns(&self, change: &Change) -> bool {
        let costly = self.labels.requirements().len() + self.fields.requirements().len()
            > MAX_WATCHED_REQUIREMENTS;
        change.resource == self.resource
            && self.spans(&change.object)
            && (costly
                || change
                    .old
                    .iter()
                    .chain([&change.object])
                    .any(|object| self.selects(object)))
    }

    /// Where a watcher is filed: one of the [`topics`] of every change that concerns it.
    pub(super) fn topic(&self) -> u64 {
        let label = || self.required_labels().find(|(_, values)| values.len() == 1);
        let detail = self
            .name()
            .map(|name| (NAME, name))
            .or_else(|| label().map(|(key, values)| (key, &*values[0])));
        topic(&self.resource, self.namespace.as_deref(), detail)
    }
}

pub(super) fn topics(change: &Change) -> impl Iterator<Item = u64> {
    let object = &change.object;
    let lost = change
        .old
        .iter()
        .flat_map(Encoded::labels)
        .filter(|(key, value)| object.label(key) != Some(value));
    let details = [(NAME, object.name())]
        .into_iter()
        .chain(object.labels())
        .chain(lost)
        .map(Some)
        .chain([None]);
    details.flat_map(|detail| {
        [None, object.namespace()].map(|namespace| topic(&change.resource, namespace, detail))
    })
}

fn topic(resource: &str, namespace: Option<&str>, detail: Option<(&str, &str)>) -> u64 {
    fingerprint((resource, namespace, detail))
}
