//! The terms under which a database files an object, so that a list need not read every object.
//!
//! A term is a hash of a resource and one fact about an object, such as a label. An index may offer
//! an object that does not match, since each is checked. It must never leave one out.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::HashMap;
use serde_json::Value;

use super::{
    database::{Commit, Count, Entry, IndexedField},
    failure::Failure,
    row::{Base, Row},
};
use crate::{
    base::object::{Encoded, lasting_hash},
    semantics::jsonpath::{JsonPath, Projection},
    storage::{cache::Scope, change::Change},
};

/// An object with more labels is offered to every list by label, so that no write adds entries without end.
const MAX_LABELS: usize = 64;

/// The selectable fields that the database says to index. Replicas agree on them, whatever CRDs they have.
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
            let projection = Projection::new(fields.iter().map(|(_, path)| path));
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

    /// What the database has to write for these changes. `bases` are by the revision that a change replaces.
    pub(super) fn commit(
        &self,
        known: u64,
        changes: &[Change],
        mut bases: HashMap<u64, Base>,
    ) -> Result<Commit, Failure> {
        let mut rows = Vec::with_capacity(changes.len());
        let mut entries = BTreeMap::new();
        let mut counts: HashMap<Arc<str>, Count> = HashMap::default();
        for change in changes {
            let base = change
                .replaces()
                .and_then(|previous| bases.remove(&previous));
            let row = Row::of(change, base)?;

            let had = self.terms(&change.resource, change.old.as_ref());
            let has = self.terms(&change.resource, change.stored());
            for gained in has.iter().filter(|term| !had.contains(term)) {
                entries.insert((*gained, change.key.clone()), None);
            }
            for lost in had.iter().filter(|term| !has.contains(term)) {
                entries.insert((*lost, change.key.clone()), Some(change.revision));
            }

            let resource = change.resource.clone();
            let count = counts.entry(resource.clone()).or_insert(Count {
                resource,
                objects: 0,
                bytes: 0,
            });
            count.objects += i64::from(!change.deleted) - i64::from(change.old.is_some());
            count.bytes += row.size - row.previous_size;
            rows.push(row);
        }
        Ok(Commit {
            known,
            fields_version: self.version,
            rows,
            entries: entries
                .into_iter()
                .map(|((term, key), until)| Entry { term, key, until })
                .collect(),
            counts: counts.into_values().collect(),
        })
    }

    fn terms(&self, resource: &str, object: Option<&Encoded>) -> Vec<i64> {
        let Some(object) = object else {
            return Vec::new();
        };
        let mut terms = vec![exists(resource)];
        if object.labels().count() > MAX_LABELS {
            terms.push(has_many_labels(resource));
        } else {
            terms.extend(
                object
                    .labels()
                    .map(|(key, value)| has_label(resource, key, value)),
            );
        }
        terms.extend(self.field_terms(resource, object).map(|(_, term)| term));
        terms
    }

    /// The term that each indexed field gives the object. It is of the JSON as stored, with no defaults.
    pub(super) fn field_terms(
        &self,
        resource: &str,
        object: &Encoded,
    ) -> impl Iterator<Item = (&IndexedField, i64)> {
        let mut terms = Vec::new();
        if let Some(Fields { fields, projection }) = self.resources.get(resource) {
            let root = projection.read(object);
            for (field, path) in fields {
                let term = match path.first(&root) {
                    _ if object.api_version() != field.api_version => may_have_any_value(field),
                    None | Some(Value::Null) => has_value(field, ""),
                    Some(Value::String(text)) => has_value(field, text),
                    Some(Value::Array(_) | Value::Object(_)) => may_have_any_value(field),
                    Some(other) => has_value(field, &other.to_string()),
                };
                terms.push((field, term));
            }
        }
        terms.into_iter()
    }

    /// Ways to find the objects in `scope`. Every one of those has a term from each set.
    pub(super) fn choices(&self, scope: &Scope, revision: u64) -> Vec<Vec<i64>> {
        let resource = &*scope.resource;
        let mut choices = Vec::new();
        for (key, values) in scope.indexable_labels() {
            let labels = values.iter().map(|value| has_label(resource, key, value));
            choices.push(labels.chain([has_many_labels(resource)]).collect());
        }
        for required in scope.indexable_fields() {
            let field = self.field(resource, required.api_version, required.path);
            let Some(field) =
                field.filter(|field| field.complete_from.is_some_and(|from| from <= revision))
            else {
                continue;
            };
            let mut terms = vec![has_value(field, required.value), may_have_any_value(field)];
            if required.has_default {
                terms.push(has_value(field, ""));
            }
            choices.push(terms);
        }
        if choices.is_empty() {
            choices.push(vec![exists(resource)]);
        }
        choices
    }
}

fn exists(resource: &str) -> i64 {
    term(&[resource])
}

fn has_label(resource: &str, key: &str, value: &str) -> i64 {
    term(&[resource, "label", key, value])
}

fn has_many_labels(resource: &str) -> i64 {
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
