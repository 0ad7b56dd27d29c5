//! The entries of `metadata.managedFields`.

use std::mem::take;

use serde_json::{Map, Value};

use super::{element::Malformed, fields_v1, set::Set};
use crate::base::timestamp;

/// Beyond this many Update entries, the oldest are folded into one for each version.
const MAX_UPDATERS: usize = 10;
const FOLDED_MANAGER: &str = "ancient-changes";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum OperationType {
    Apply,
    Update,
}

#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub manager: String,
    pub operation: OperationType,
    pub api_version: String,
    pub subresource: String,
    /// In UTC and whole seconds, so that text order is time order. May be empty.
    pub time: String,
    /// Canonical FieldsV1. It stays encoded, since most writes leave most entries as they are.
    pub fields: Value,
}

impl Entry {
    /// What makes two entries the same one. A manager has one Apply entry, but an Update entry for each version.
    /// It sorts as in kube-apiserver, with a subresource's entry before the object's own.
    pub(super) fn id(&self) -> (&str, OperationType, &str, bool, &str) {
        let version = if self.operation == OperationType::Update {
            &self.api_version
        } else {
            ""
        };
        (
            &self.manager,
            self.operation,
            version,
            self.subresource.is_empty(),
            &self.subresource,
        )
    }

    /// An entry that cannot be read owns nothing.
    pub(super) fn set(&self) -> Set {
        fields_v1::parse(&self.fields).unwrap_or_default()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.fields.as_object().is_none_or(Map::is_empty)
    }

    pub(super) fn shared(&self, set: &Set) -> Set {
        fields_v1::shared(&self.fields, set)
    }

    pub(super) fn give_up(&mut self, paths: &Set) {
        if !self.shared(paths).is_empty() {
            let mut set = self.set();
            set.subtract(paths);
            self.fields = fields_v1::encode(&set);
        }
    }

    pub(super) fn claim(&mut self, paths: Set) {
        if !fields_v1::is_superset(&self.fields, &paths) {
            self.fields = fields_v1::encode(&Set::union([self.set(), paths]));
        }
    }

    fn read(entry: Value) -> Result<Self, Malformed> {
        let Value::Object(mut entry) = entry else {
            return Err(Malformed);
        };
        let fields = entry.get_mut("fieldsV1").map(take).unwrap_or_default();
        let mut text = |key| match entry.get_mut(key).map(take) {
            Some(Value::String(text)) => Ok(text),
            None | Some(Value::Null) => Ok(String::new()),
            Some(_) => Err(Malformed),
        };
        let operation = match text("operation")?.as_str() {
            "Apply" => OperationType::Apply,
            "Update" => OperationType::Update,
            _ => return Err(Malformed),
        };
        let api_version = text("apiVersion")?;
        if api_version.is_empty() || text("fieldsType")? != "FieldsV1" {
            return Err(Malformed);
        }
        let (manager, subresource, time) = (text("manager")?, text("subresource")?, text("time")?);
        Ok(Self {
            manager,
            operation,
            api_version,
            subresource,
            time,
            fields,
        })
    }

    fn into_json(self) -> Value {
        let operation = if self.operation == OperationType::Apply {
            "Apply"
        } else {
            "Update"
        };
        let mut entry = Map::new();
        entry.insert("apiVersion".into(), self.api_version.into());
        entry.insert("fieldsType".into(), "FieldsV1".into());
        entry.insert("fieldsV1".into(), self.fields);
        let rest = [("manager", self.manager), ("operation", operation.into())];
        for (key, text) in rest
            .into_iter()
            .chain([("subresource", self.subresource), ("time", self.time)])
        {
            if !text.is_empty() {
                entry.insert(key.into(), text.into());
            }
        }
        Value::Object(entry)
    }
}

/// Reads what this server stored, without looking inside `fieldsV1`. Of two entries with one id, the later counts.
pub(super) fn read(managed_fields: Value) -> Result<Vec<Entry>, Malformed> {
    let mut entries: Vec<_> = match managed_fields {
        Value::Array(entries) => entries
            .into_iter()
            .rev()
            .map(Entry::read)
            .collect::<Result<_, _>>()?,
        Value::Null => Vec::new(),
        _ => return Err(Malformed),
    };
    entries.sort_by(|a, b| a.id().cmp(&b.id()));
    entries.dedup_by(|a, b| a.id() == b.id());
    Ok(entries)
}

/// Reads what a client sent, and makes it canonical.
pub(super) fn read_untrusted(managed_fields: Value) -> Result<Vec<Entry>, Malformed> {
    let mut entries = read(managed_fields)?;
    for entry in &mut entries {
        entry.fields = fields_v1::encode(&fields_v1::parse(&entry.fields)?);
        if !entry.time.is_empty() {
            entry.time = timestamp::format(timestamp::parse(&entry.time).ok_or(Malformed)?);
        }
    }
    Ok(entries)
}

/// Whether this can stand as an object's `metadata.managedFields`.
pub(crate) fn is_valid(managed_fields: &Value) -> bool {
    read_untrusted(managed_fields.clone()).is_ok()
}

pub(super) fn of(object: &Value) -> &Value {
    &object["metadata"]["managedFields"]
}

pub(super) fn take_from(object: &mut Value) -> Value {
    let metadata = object.get_mut("metadata").and_then(Value::as_object_mut);
    metadata
        .and_then(|metadata| metadata.remove("managedFields"))
        .unwrap_or_default()
}

/// Puts the entries into an object that has none.
pub(super) fn write(mut entries: Vec<Entry>, object: &mut Value) {
    fn order(entry: &Entry) -> impl Ord {
        (
            entry.operation,
            &entry.time,
            &entry.manager,
            &entry.api_version,
            &entry.subresource,
        )
    }
    entries.sort_by(|a, b| order(a).cmp(&order(b)));
    if let Some(object) = object.as_object_mut().filter(|_| !entries.is_empty())
        && let metadata @ (Value::Null | Value::Object(_)) =
            object.entry("metadata").or_insert(Value::Null)
    {
        metadata["managedFields"] = entries.into_iter().map(Entry::into_json).collect();
    }
}

/// Keeps the number of Update entries bounded, however many managers write.
pub(super) fn cap_updaters(entries: &mut Vec<Entry>) {
    let updaters = entries
        .iter()
        .filter(|entry| entry.operation == OperationType::Update)
        .count();
    let mut excess = updaters.saturating_sub(MAX_UPDATERS);
    if excess == 0 {
        return;
    }
    entries.sort_by(|a, b| (&a.time, a.id()).cmp(&(&b.time, b.id())));
    // The oldest entries of each version, by position. Folding begins with a version's second.
    let mut oldest = std::collections::BTreeMap::<String, Vec<usize>>::new();
    for (at, entry) in entries
        .iter()
        .enumerate()
        .filter(|(_, entry)| entry.operation == OperationType::Update)
    {
        if excess > 0 {
            let group = oldest.entry(entry.api_version.clone()).or_default();
            excess -= usize::from(!group.is_empty());
            group.push(at);
        }
    }
    for (version, mut group) in oldest {
        let [_, .., newest] = group[..] else { continue };
        let id = (
            FOLDED_MANAGER,
            OperationType::Update,
            version.as_str(),
            true,
            "",
        );
        if let Some(folded) = entries
            .iter()
            .position(|entry| entry.id() == id)
            .filter(|at| !group.contains(at))
        {
            group[0] = folded;
        }
        let set = Set::union(group.iter().map(|at| entries[*at].set()));
        group
            .iter()
            .for_each(|at| entries[*at].fields = Value::Null);
        let entry = &mut entries[newest];
        (entry.manager, entry.subresource) = (FOLDED_MANAGER.into(), String::new());
        entry.fields = fields_v1::encode(&set);
    }
    entries.retain(|entry| !entry.is_empty());
}

fn same_but_for(key: &str, a: &Value, b: &Value) -> bool {
    let (Some(a), Some(b)) = (a.as_object(), b.as_object()) else {
        return false;
    };
    a.len() - usize::from(a.contains_key(key)) == b.len() - usize::from(b.contains_key(key))
        && a.iter()
            .all(|(name, value)| name == key || b.get(name) == Some(value))
}

/// Whether two objects are equal, managedFields aside.
pub(super) fn same_content(a: &Value, b: &Value) -> bool {
    same_but_for("metadata", a, b) && same_but_for("managedFields", &a["metadata"], &b["metadata"])
}

/// If `new` differs from `live` only in the times of its managedFields, gives it the old times, so that
/// the write is a no-op.
pub(crate) fn ignore_timestamp_changes(live: &Value, new: &mut Value) {
    if same_content(live, new)
        && let (Value::Array(before), Value::Array(after)) = (of(live), of(new))
        && before.len() == after.len()
        && before
            .iter()
            .zip(after)
            .all(|(before, after)| same_but_for("time", before, after))
    {
        new["metadata"]["managedFields"] = of(live).clone();
    }
}
