//! The terms under which a database files an object, so that a list need not read every object.
//!
//! A term is a hash of a resource and one fact about an object, such as a label. An index may offer
//! an object that does not match, since each is checked. It must never leave one out.
//!
//! Only a resource that has outgrown the cache is indexed, and only [after the commit](super::derive).

use std::collections::BTreeMap;

use foldhash::HashMap;
use serde_json::Value;

use super::database::{Entry, IndexedField};
use crate::{
    base::object::{Encoded, lasting_hash},
    semantics::jsonpath::{JsonPath, Projection},
    storage::{cache::Scope, change::Key, version::StorageVersion},
};

/// An object with more labels is offered to every list by label, so that no write adds entries without end.
const MAX_LABELS: usize = 64;

/// The path of the field that stands for a resource's labels, and for the fact that each object exists.
pub(super) const LABELS: &str = "metadata.labels";

/// What a key holds.
#[derive(Clone, Copy)]
pub(super) enum Content<'a> {
    Nothing,
    Object(&'a Encoded),
    /// It is offered to every list, which then fails, rather than leave it out.
    Unreadable,
}

impl<'a> From<Option<&'a Encoded>> for Content<'a> {
    fn from(object: Option<&'a Encoded>) -> Self {
        object.map_or(Self::Nothing, Self::Object)
    }
}

/// What becomes of some entries, in the order in which a database keeps them. The last word on each counts.
#[derive(Default)]
pub(super) struct Entries(BTreeMap<(i64, Key), Option<u64>>);

impl Entries {
    pub(super) fn into_vec(self) -> Vec<Entry> {
        let entry = |((term, key), until)| Entry { term, key, until };
        self.0.into_iter().map(entry).collect()
    }
}

/// The fields that the database says to index. Replicas agree on them, whatever CRDs they have.
#[derive(Default)]
pub(super) struct Index {
    pub version: i64,
    resources: HashMap<String, Fields>,
}

struct Fields {
    fields: Vec<(IndexedField, JsonPath)>,
    projection: Projection,
}

impl Index {
    pub(super) fn new(version: i64, fields: Vec<IndexedField>) -> Self {
        let mut grouped: HashMap<String, Vec<_>> = HashMap::default();
        for field in fields {
            let path = JsonPath::of_fields(field.path.split('.'));
            grouped
                .entry(field.resource.clone())
                .or_default()
                .push((field, path));
        }
        let with_projection = |(resource, fields): (String, Vec<(IndexedField, JsonPath)>)| {
            let selectable = fields.iter().filter(|(field, _)| field.path != LABELS);
            let projection = Projection::new(selectable.map(|(_, path)| path));
            (resource, Fields { fields, projection })
        };
        Self {
            version,
            resources: grouped.into_iter().map(with_projection).collect(),
        }
    }

    pub(super) fn field(
        &self,
        resource: &str,
        api_version: &str,
        path: &str,
    ) -> Option<&IndexedField> {
        let mut fields = self
            .resources
            .get(resource)?
            .fields
            .iter()
            .map(|(field, _)| field);
        fields.find(|field| field.api_version == api_version && field.path == path)
    }

    pub(super) fn has(&self, resource: &str) -> bool {
        self.resources.contains_key(resource)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.resources.is_empty()
    }

    /// Whether every object that the resource had at `revision` has its entries.
    pub(super) fn is_complete(&self, resource: &str, revision: u64) -> bool {
        self.usable(resource, "", LABELS, revision).is_some()
    }

    /// Whether the excerpts made for `served` give the same terms as their objects.
    pub(super) fn can_use_excerpts(&self, resource: &str, served: &StorageVersion) -> bool {
        let fields = self
            .resources
            .get(resource)
            .map_or(&[][..], |it| &it.fields);
        fields
            .iter()
            .all(|(field, _)| field.path == LABELS || served.excerpts_have_as_stored(&field.path))
    }

    fn usable(
        &self,
        resource: &str,
        api_version: &str,
        path: &str,
        revision: u64,
    ) -> Option<&IndexedField> {
        self.field(resource, api_version, path)
            .filter(|field| field.complete_from.is_some_and(|from| from <= revision))
    }

    /// Notes in `entries` that a key has gone from one content to another at `revision`.
    pub(super) fn note(
        &self,
        (resource, key, revision): (&str, &Key, u64),
        [old, new]: [Content<'_>; 2],
        entries: &mut Entries,
    ) {
        let (had, has) = (self.terms(resource, old), self.terms(resource, new));
        for gained in has.iter().filter(|term| !had.contains(term)) {
            entries.0.insert((*gained, key.clone()), None);
        }
        for lost in had.iter().filter(|term| !has.contains(term)) {
            entries.0.insert((*lost, key.clone()), Some(revision));
        }
    }

    /// Those of fields are of the JSON as stored, with no defaults.
    fn terms(&self, resource: &str, content: Content<'_>) -> Vec<i64> {
        let (object, Fields { fields, projection }) = match (content, self.resources.get(resource))
        {
            (Content::Nothing, _) | (_, None) => return Vec::new(),
            (Content::Object(object), Some(fields)) => (Some(object), fields),
            (Content::Unreadable, Some(fields)) => (None, fields),
        };
        let mut terms = vec![exists(resource)];
        match object.filter(|object| object.labels().count() <= MAX_LABELS) {
            Some(object) => {
                let labels = object.labels();
                terms.extend(labels.map(|(key, value)| has_label(resource, key, value)))
            }
            None => terms.push(may_have_any_label(resource)),
        }
        let root = object.map_or(Value::Null, |object| projection.read(object));
        for (field, path) in fields.iter().filter(|(field, _)| field.path != LABELS) {
            let is_known = object.is_some_and(|object| object.api_version() == field.api_version);
            terms.push(match path.first(&root) {
                _ if !is_known => may_have_any_value(field),
                None | Some(Value::Null) => has_value(field, ""),
                Some(Value::String(text)) => has_value(field, text),
                Some(Value::Array(_) | Value::Object(_)) => may_have_any_value(field),
                Some(other) => has_value(field, &other.to_string()),
            });
        }
        terms
    }

    /// Ways to find the objects in `scope`, if there are any. Every one of those has a term from each set.
    pub(super) fn choices(&self, scope: &Scope, revision: u64) -> Vec<Vec<i64>> {
        let resource = &*scope.resource;
        let mut choices = Vec::new();
        if !self.is_complete(resource, revision) {
            return choices;
        }
        for (key, values) in scope.indexable_labels() {
            let labels = values.iter().map(|value| has_label(resource, key, value));
            choices.push(labels.chain([may_have_any_label(resource)]).collect());
        }
        for required in scope.indexable_fields() {
            let Some(field) = self.usable(resource, required.api_version, required.path, revision)
            else {
                continue;
            };
            let mut terms = vec![has_value(field, required.value), may_have_any_value(field)];
            if required.has_default {
                terms.push(has_value(field, ""));
            }
            choices.push(terms);
        }
        choices
    }
}

pub(super) fn exists(resource: &str) -> i64 {
    term(&[resource])
}

fn has_label(resource: &str, key: &str, value: &str) -> i64 {
    term(&[resource, "label", key, value])
}

fn may_have_any_label(resource: &str) -> i64 {
    term(&[resource, "label"])
}

fn has_value(field: &IndexedField, value: &str) -> i64 {
    term(&[
        &field.resource,
        "field",
        &field.api_version,
        &field.path,
        value,
    ])
}

/// For an object of another version, since only its conversion tells.
fn may_have_any_value(field: &IndexedField) -> i64 {
    term(&[&field.resource, "field", &field.api_version, &field.path])
}

fn term(parts: &[&str]) -> i64 {
    lasting_hash(parts) as i64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terms_are_those_that_databases_already_hold() {
        assert_eq!(exists("notes"), -5_739_256_218_489_757_792);
        assert_eq!(
            has_label("notes", "tier", "gold"),
            -6_804_382_380_831_097_511
        );
    }
}
