//! The copy that is kept of a deleted object.
//!
//! Copies are the objects of a resource of their own, so they are listed, queried and backed up as any others are.

use std::collections::BTreeMap;

use compact_str::CompactString;
use jiff::Timestamp;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value, value::RawValue};

use super::keeping::Author;
use crate::{
    api::definition::deleted::{DELETED_AT, DELETED_BY, KIND_PREFIX, NAMESPACE_UID},
    base::{error::Result, object::Encoded},
};

/// No CRD has a slash in its name. The databases' index of copies spells this too.
const RESOURCE_SUFFIX: &str = "/deleted";
/// A dash, and the microsecond of the deletion in hexadecimal.
const NAME_SUFFIX_BYTES: usize = 14;

type Members<'a> = BTreeMap<CompactString, Member<'a>>;

#[derive(Serialize)]
#[serde(untagged)]
enum Member<'a> {
    Unchanged(&'a RawValue),
    New(Value),
    Edited(Members<'a>),
}

/// Where the copies of a resource's objects are.
pub(super) fn copies_of(resource: &str) -> String {
    [resource, RESOURCE_SUFFIX].concat()
}

/// The resource whose copies these are, if they are copies.
pub(super) fn source_of(resource: &str) -> Option<&str> {
    resource.strip_suffix(RESOURCE_SUFFIX)
}

pub(super) fn are_copies(resource: &str) -> bool {
    source_of(resource).is_some()
}

/// The name that an object had, given its copy's.
pub(crate) fn original_name(name: &str) -> &str {
    name.get(..name.len().saturating_sub(NAME_SUFFIX_BYTES))
        .unwrap_or_default()
}

/// `last` under a kind and a name of its own, with annotations that say who deleted it.
pub(super) fn copy_of(last: &Encoded, author: &Author, at: Timestamp) -> Result<Encoded> {
    let name = format!("{}-{:013x}", last.name(), at.as_microsecond());
    let copy = edited(
        last,
        &name,
        |kind| [KIND_PREFIX, kind].concat(),
        |annotations| {
            annotations.insert(DELETED_BY.into(), author.deleter().into());
            annotations.insert(DELETED_AT.into(), format!("{at:.6}").into());
            annotations.remove(NAMESPACE_UID);
            if !author.namespace_uid.is_empty() {
                annotations.insert(NAMESPACE_UID.into(), author.namespace_uid.as_str().into());
            }
        },
    )?;
    copy.set_known_schema(last.known_schema());
    Ok(copy)
}

/// The object as it was, for a program's code that expects it so.
pub(crate) fn original(copy: &Encoded) -> Result<Encoded> {
    let kind = |kind: &str| kind.strip_prefix(KIND_PREFIX).unwrap_or(kind).into();
    edited(copy, original_name(copy.name()), kind, |annotations| {
        annotations.retain(|key, _| ![DELETED_BY, DELETED_AT, NAMESPACE_UID].contains(&&**key));
    })
}

/// It goes through the text once, and parses no more than the members that it changes.
fn edited(
    object: &Encoded,
    name: &str,
    kind: impl FnOnce(&str) -> String,
    annotate: impl FnOnce(&mut Map<String, Value>),
) -> Result<Encoded> {
    let mut metadata = members(object.metadata_json())?;
    let mut annotations = take(&mut metadata, "annotations")?;
    annotate(&mut annotations);
    if !annotations.is_empty() {
        metadata.insert("annotations".into(), Member::New(annotations.into()));
    }
    metadata.insert("name".into(), Member::New(name.into()));

    let (before, after) = object.outside_metadata();
    let rest = [before, "null", after].concat();
    let mut root = members(&rest)?;
    let kind = kind(&take::<String>(&mut root, "kind")?);
    root.insert("kind".into(), Member::New(kind.into()));
    root.insert("metadata".into(), Member::Edited(metadata));
    Encoded::new(&root)
}

fn members(json: &str) -> Result<Members<'_>> {
    let members: BTreeMap<CompactString, &RawValue> = serde_json::from_str(json)?;
    Ok(members
        .into_iter()
        .map(|(key, value)| (key, Member::Unchanged(value)))
        .collect())
}

fn take<T: DeserializeOwned + Default>(members: &mut Members<'_>, key: &str) -> Result<T> {
    let Some(Member::Unchanged(value)) = members.remove(key) else {
        return Ok(T::default());
    };
    Ok(serde_json::from_str::<Option<T>>(value.get())?.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn any_object_comes_back_from_its_copy() {
        let mut random = fastrand::Rng::with_seed(27);
        for _ in 0..500 {
            let mut text = || String::from_iter((0..random.u8(1..9)).map(|_| random.char(..)));
            let mut object =
                json!({"kind": text(), "metadata": {"name": text()}, text(): {"name": text()}});
            if text().len() % 2 == 0 {
                object["metadata"]["annotations"] = json!({text(): text()});
            }
            let last = Encoded::new(&object).unwrap();
            let copy = copy_of(&last, &Author::default(), Timestamp::now()).unwrap();
            assert!(copy.name().starts_with(last.name()) && copy.name() != last.name());
            assert_eq!(original(&copy).unwrap().decode::<Value>().unwrap(), object);
        }
    }

    #[test]
    fn an_object_cannot_choose_the_namespace_that_sees_its_copy() {
        let last = json!({"metadata": {"name": "a", "annotations": {NAMESPACE_UID: "next"}}});
        let copy = copy_of(
            &Encoded::new(&last).unwrap(),
            &Author::default(),
            Timestamp::now(),
        );
        assert!(!copy.unwrap().json().contains("next"));
    }
}
