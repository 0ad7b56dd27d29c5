//! The part of the storage that a list or a watch is about.

use std::{hash::BuildHasher, sync::Arc};

use compact_str::CompactString;

use crate::{
    api::auth::User,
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
    /// The client is sent no more of an object than its excerpt has.
    pub accepts_excerpts: bool,
    /// A list that is running out of time may end, since its client can ask for the rest.
    pub may_stop_early: bool,
    /// Whose share of memory holds what is read from the database.
    pub reader: Option<Arc<User>>,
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
            accepts_excerpts: false,
            may_stop_early: false,
            reader: None,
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

    /// A field that takes defaulting or a conversion to know is left to the Delegate.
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
                    path => self
                        .selectable
                        .as_ref()
                        .and_then(|served| served.field_of(object, path))
                        .is_none_or(|value| requirement.matches(&value)),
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

    /// Where a watch is filed. Every change that concerns it has one of these among its [`topics`].
    pub(super) fn topics(&self) -> Vec<u64> {
        let labels = self
            .indexable_labels()
            .min_by_key(|(_, values)| values.len());
        let field = self
            .selectable
            .as_deref()
            .zip(self.indexable_fields().next());
        let requirements = self.labels.requirements().iter();
        let mut required_keys = requirements.filter(|it| it.operator == LabelOperator::Exists);
        let details = match (self.name(), labels, field) {
            (Some(name), ..) => vec![Detail::Name(name)],
            (_, None | Some((_, [_, _, ..])), Some((served, field))) => {
                let view = served.version.view.schema();
                vec![
                    Detail::Field(view, field.path, field.value),
                    Detail::UnknownFields(view),
                ]
            }
            (_, Some((key, values)), _) => values.iter().map(|it| Detail::Label(key, it)).collect(),
            _ => vec![
                required_keys
                    .next()
                    .map_or(Detail::Any, |it| Detail::LabelKey(&it.key)),
            ],
        };
        let topic = |detail| fingerprint((&self.resource, self.namespace.as_deref(), detail));
        details.into_iter().map(topic).collect()
    }
}

/// One fact about an object.
#[derive(Clone, Copy, Hash)]
enum Detail<'a> {
    Any,
    Name(&'a str),
    Label(&'a str, &'a str),
    LabelKey(&'a str),
    /// Under one schema.
    Field(u64, &'a str, &'a str),
    UnknownFields(u64),
}

/// Calls `visit` with each topic of a change. `served` are the versions by whose fields some watch is filed.
pub(super) fn topics<'a>(
    change: &Change,
    served: impl Iterator<Item = &'a StorageVersion>,
    mut visit: impl FnMut(u64),
) {
    let object = &change.object;
    let mut visit = |detail: Detail<'_>| {
        for namespace in [None, object.namespace()] {
            visit(fingerprint((&change.resource, namespace, detail)));
        }
    };
    visit(Detail::Any);
    visit(Detail::Name(object.name()));
    let old_labels = change.old.iter().flat_map(Encoded::labels);
    let lost = old_labels.filter(|(key, value)| object.label(key) != Some(value));
    for (key, value) in object.labels().chain(lost) {
        visit(Detail::Label(key, value));
        visit(Detail::LabelKey(key));
    }
    for served in served {
        let view = served.version.view.schema();
        for path in &served.version.selectable_fields {
            for state in change.old.iter().chain([object]) {
                match served.field_of(state, path) {
                    Some(value) => visit(Detail::Field(view, path, &value)),
                    None => visit(Detail::UnknownFields(view)),
                }
            }
        }
    }
}
