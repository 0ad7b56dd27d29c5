//! The order of a write's checks, and those that Kubernetes adds to OpenAPI's.

use foldhash::{HashMap, HashMapExt};
use serde_json::{Map, Value};

use super::{ListType, Node, correlate, path::Path, rules, values};
use crate::{
    base::{error::Cause, names},
    semantics::{metadata, version::KubernetesVersion},
};

/// Checking stops at about this many causes, so that a huge bad object gets a small refusal.
pub(super) const MAX_CAUSES: usize = 1000;

/// Rules count on the right types and bounded sizes, so they do not run after a cause with one of these reasons.
const BLOCKING: [&str; 5] = [
    "FieldValueNotSupported",
    "FieldValueRequired",
    "FieldValueTooLong",
    "FieldValueTooMany",
    "FieldValueTypeInvalid",
];

/// What the root of a check is.
#[derive(Clone, Copy)]
pub(super) enum Scope {
    Object,
    Status,
}

impl Node {
    /// What is wrong with a pruned and defaulted object. An update may keep an invalid value that it does not change;
    /// if that value breaks a rule, there is a warning. `causes` is what is wrong with its metadata.
    pub(crate) fn validate(
        &self,
        new: &Value,
        old: Option<&Value>,
        kubernetes: KubernetesVersion,
        mut causes: Vec<Cause>,
        warnings: &mut Vec<String>,
    ) -> Vec<Cause> {
        values::check(self, new, old, Scope::Object, kubernetes, &mut causes);
        self.visit(
            new,
            &Path::Root,
            |node| node.contains.resources,
            &mut |node, value, path| {
                if let (true, Value::Object(fields), false) =
                    (node.resource, value, matches!(path, Path::Root))
                {
                    check_embedded(fields, path, &mut causes);
                }
            },
        );
        self.check_lists_and_rules(new, old, causes, warnings)
    }

    /// What is wrong with a write to `/status`.
    pub(crate) fn validate_status(
        &self,
        new: &Value,
        old: &Value,
        kubernetes: KubernetesVersion,
        mut causes: Vec<Cause>,
        warnings: &mut Vec<String>,
    ) -> Vec<Cause> {
        if let Some((node, status)) = self.properties.get("status").zip(new.get("status")) {
            values::check(
                node,
                status,
                old.get("status"),
                Scope::Status,
                kubernetes,
                &mut causes,
            );
        }
        self.check_lists_and_rules(new, Some(old), causes, warnings)
    }

    fn check_lists_and_rules(
        &self,
        new: &Value,
        old: Option<&Value>,
        mut causes: Vec<Cause>,
        warnings: &mut Vec<String>,
    ) -> Vec<Cause> {
        let duplicates = self.duplicates(new);
        // Any duplicate in the old object excuses every duplicate in the new one.
        if !duplicates.is_empty() && old.is_none_or(|old| self.duplicates(old).is_empty()) {
            causes.extend(duplicates);
        }
        if self.contains.rules
            && causes
                .iter()
                .any(|cause| BLOCKING.contains(&&*cause.reason))
        {
            let detail = "some validation rules were not checked because the object was invalid; correct the existing \
                          errors to complete validation";
            causes.push(Cause::invalid(Path::Root.field(), &Value::Null, detail));
        } else {
            rules::check(self, new, old, &mut causes, warnings);
        }
        causes
    }

    fn duplicates(&self, value: &Value) -> Vec<Cause> {
        let mut causes = Vec::new();
        self.visit(
            value,
            &Path::Root,
            |node| node.contains.keyed_lists,
            &mut |node, value, path| {
                if let Value::Array(items) = value {
                    check_list(&node.list_type, items, path, &mut causes);
                }
            },
        );
        causes
    }

    /// Calls `visitor` on each value whose node is `wanted`, going no deeper where it is not.
    fn visit(
        &self,
        value: &Value,
        path: &Path,
        wanted: fn(&Node) -> bool,
        visitor: &mut impl FnMut(&Node, &Value, &Path),
    ) {
        if !wanted(self) {
            return;
        }
        visitor(self, value, path);
        match (value, &self.items) {
            (Value::Object(fields), _) => {
                for (name, value) in fields {
                    if let Some((member, path)) = self.member_at(name, path) {
                        member.visit(value, &path, wanted, visitor);
                    }
                }
            }
            (Value::Array(values), Some(items)) => {
                for (index, value) in values.iter().enumerate() {
                    items.visit(value, &Path::Index(path, index), wanted, visitor);
                }
            }
            _ => {}
        }
    }

    /// A field's schema and path: `a.name` for a property, and `a[name]` for a map's key.
    pub(super) fn member_at<'a>(
        &self,
        name: &'a str,
        path: &'a Path<'a>,
    ) -> Option<(&Node, Path<'a>)> {
        match self.properties.get(name) {
            Some(property) => Some((property, Path::Field(path, name))),
            None => Some((
                self.additional_properties.as_deref()?,
                Path::Key(path, name),
            )),
        }
    }
}

fn check_list(list_type: &ListType, items: &[Value], path: &Path, causes: &mut Vec<Cause>) {
    let left_to_report = MAX_CAUSES.saturating_sub(causes.len());
    let at = |index| Path::Index(path, index).field();
    match list_type {
        ListType::Atomic => {}
        ListType::Set => {
            let repeats = second_occurrences(items.iter())
                .into_iter()
                .take(left_to_report);
            causes.extend(repeats.map(|index| Cause::duplicate(at(index), &items[index])));
        }
        ListType::Map(keys) => {
            if let Some(index) = items
                .iter()
                .position(|item| !item.is_object() && !item.is_null())
            {
                let detail = "must be an object for an array of list-type map";
                return causes.extend(
                    (left_to_report > 0).then(|| Cause::invalid(at(index), &items[index], detail)),
                );
            }
            let repeats = match &keys[..] {
                [key] => second_occurrences(items.iter().map(|item| item.get(key))),
                _ => second_occurrences(items.iter().map(|item| correlate::key(keys, item))),
            };
            for index in repeats.into_iter().take(left_to_report) {
                let key = keys
                    .iter()
                    .filter_map(|key| Some((key.clone(), items[index].get(key)?.clone())));
                causes.push(Cause::duplicate(at(index), &key.collect::<Map<_, _>>()));
            }
        }
    }
}

fn second_occurrences<T: Eq + std::hash::Hash>(
    items: impl ExactSizeIterator<Item = T>,
) -> Vec<usize> {
    if items.len() < 2 {
        return Vec::new();
    }
    let mut seen = HashMap::with_capacity(items.len());
    let repeats = items.enumerate().filter_map(|(index, item)| {
        (*seen
            .entry(item)
            .and_modify(|count| *count += 1)
            .or_insert(1usize)
            == 2)
            .then_some(index)
    });
    repeats.collect()
}

fn check_embedded(fields: &Map<String, Value>, path: &Path, causes: &mut Vec<Cause>) {
    if causes.len() >= MAX_CAUSES {
        return;
    }
    for name in ["apiVersion", "kind"] {
        let Some(value) = fields.get(name) else {
            causes.push(Cause::required(path.child(name), ""));
            continue;
        };
        let fault = match value.as_str() {
            None => "must be a string".to_owned(),
            Some("") => "must not be empty".to_owned(),
            Some(version) if name == "apiVersion" && version.matches('/').count() > 1 => {
                format!("unexpected GroupVersion string: {version}")
            }
            Some(kind)
                if name == "kind" && !names::dns_1035_label(&kind.to_lowercase()).is_empty() =>
            {
                let faults = names::dns_1035_label(&kind.to_lowercase()).join(",");
                format!("may have mixed case, but should otherwise match: {faults}")
            }
            Some(_) => continue,
        };
        causes.push(Cause::invalid(path.child(name), value, &fault));
    }
    if let Some(metadata) = fields.get("metadata") {
        let placed = |cause: Cause| Cause {
            field: path.child(&cause.field),
            ..cause
        };
        causes.extend(
            metadata::validate_embedded(metadata)
                .into_iter()
                .map(placed),
        );
    }
}
