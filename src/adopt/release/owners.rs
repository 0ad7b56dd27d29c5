//! Pointing dependents at the uids that their owners get in etcd.
//!
//! Until the release is final, a dependent refers to both the new uid and the old. Whichever turns out to be no
//! object's, the garbage collector drops.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::{
    cluster::untyped::json::{self, text},
    protect::dependents::TemporaryOwner,
};

/// Each object's uid in etcd, by its uid in the store.
#[derive(Default)]
pub(super) struct NewUids(pub HashMap<Box<str>, Box<str>>);

impl NewUids {
    /// For a copy in etcd, which has no use for the old uids. Whether it had any.
    pub(super) fn replace(&self, object: &mut Value) -> bool {
        let mut changed = false;
        for owner in owners_mut(object) {
            if let Some(new) = self.0.get(text(&owner["uid"])) {
                owner["uid"] = Value::from(&**new);
                changed = true;
            }
        }
        changed
    }

    /// Gives each reference that has an old uid the new one, and adds a plain reference to the old one, and `temporary_owner`.
    pub(super) fn add(&self, object: &mut Value, temporary: &TemporaryOwner) {
        let was_changed = temporary.holds(object);
        for old in json::owners(object).to_vec() {
            let Some(new) = self.0.get(text(&old["uid"])) else {
                continue;
            };
            let has_pair = was_changed
                && json::owners(object)
                    .iter()
                    .filter(|it| is_namesake(it, &old))
                    .count()
                    > 1;
            // In a pair, the first is the one with a new uid, perhaps from an earlier run.
            let is_first = |owner: &&mut Value| {
                if has_pair {
                    is_namesake(owner, &old)
                } else {
                    owner["uid"] == old["uid"]
                }
            };
            if let Some(first) = owners_mut(object).find(is_first) {
                first["uid"] = Value::from(&**new);
            }
            if !json::owners(object)
                .iter()
                .any(|owner| owner["uid"] == old["uid"])
            {
                let plain = json!({"apiVersion": old["apiVersion"], "kind": old["kind"], "name": old["name"], "uid": old["uid"]});
                json::push(&mut object["metadata"]["ownerReferences"], plain);
            }
            temporary.attach(object);
        }
    }

    /// An object's managedFields, which name its ownerReferences by uid.
    pub(super) fn managed_fields(&self, object: &Value) -> Value {
        let mut entries = json::managed_fields(&object["metadata"]["managedFields"]).to_string();
        for owner in json::owners(object) {
            if let Some((old, new)) = self.0.get_key_value(text(&owner["uid"])) {
                entries = entries.replace(&**old, new);
            }
        }
        serde_json::from_str(&entries).unwrap_or_default()
    }
}

/// Undoes [`NewUids::add`].
pub(super) fn restore_old_uids(object: &mut Value, temporary: &TemporaryOwner) {
    if !temporary.holds(object) {
        return;
    }
    temporary.detach(object);
    let mut restored: Vec<Value> = Vec::new();
    for owner in json::owners(object) {
        match restored.iter_mut().find(|first| is_namesake(first, owner)) {
            Some(first) => first["uid"] = owner["uid"].clone(),
            None => restored.push(owner.clone()),
        }
    }
    object["metadata"]["ownerReferences"] = restored.into();
}

fn is_namesake(one: &Value, other: &Value) -> bool {
    json::group_of(one) == json::group_of(other)
        && one["kind"] == other["kind"]
        && one["name"] == other["name"]
}

fn owners_mut(object: &mut Value) -> impl Iterator<Item = &mut Value> {
    object
        .pointer_mut("/metadata/ownerReferences")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn uids(object: &Value) -> Vec<&str> {
        json::owners(object)
            .iter()
            .filter(|it| it["kind"] != "ClusterRole")
            .map(|it| text(&it["uid"]))
            .collect()
    }

    #[test]
    fn a_dependent_has_both_uids_however_often_a_release_is_run_and_can_be_put_back() {
        let note = json!({"apiVersion": "a.b/v1", "kind": "Note", "name": "a", "uid": "old", "controller": true});
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "name": "a", "uid": "pod"});
        let original = json!({"metadata": {"ownerReferences": [note, pod]}});
        let (mut object, temporary) = (original.clone(), TemporaryOwner::imagined("temporary"));
        for new in ["first", "first", "second"] {
            NewUids([("old".into(), new.into())].into()).add(&mut object, &temporary);
            assert_eq!(uids(&object), [new, "pod", "old"]);
            assert!(temporary.holds(&object));
            let controllers: Vec<_> = json::owners(&object)
                .iter()
                .filter(|it| it["controller"] == true)
                .collect();
            assert!(matches!(controllers[..], [only] if only["uid"] == new));
        }
        restore_old_uids(&mut object, &temporary);
        assert_eq!(object, original);
    }
}
