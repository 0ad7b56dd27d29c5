//! Pairs the parts of an updated object with what they were, for ratcheting and `oldSelf`.

use foldhash::HashMap;
use serde_json::Value;

use super::{ListType, Node};

/// Up to this length, searching a list is quicker than indexing it.
const SHORT_LIST: usize = 8;

/// The values of a list item's key fields.
pub(super) type Key<'a> = Vec<Option<&'a Value>>;

pub(super) fn key<'a>(keys: &[String], item: &'a Value) -> Key<'a> {
    keys.iter().map(|key| item.get(key)).collect()
}

/// The old items of a list. Only those of a map list can be told apart.
pub(super) enum OldItems<'a> {
    None,
    Short(&'a [String], &'a [Value]),
    Indexed(&'a [String], HashMap<Key<'a>, &'a Value>),
}

impl<'a> OldItems<'a> {
    pub(super) fn new(list: &'a Node, old: Option<&'a Value>) -> Self {
        match (&list.list_type, old) {
            (ListType::Map(keys), Some(Value::Array(items))) if items.len() <= SHORT_LIST => {
                Self::Short(keys, items)
            }
            (ListType::Map(keys), Some(Value::Array(items))) => Self::Indexed(
                keys,
                items
                    .iter()
                    .rev()
                    .map(|item| (key(keys, item), item))
                    .collect(),
            ),
            _ => Self::None,
        }
    }

    pub(super) fn of(&self, item: &'a Value) -> Option<&'a Value> {
        match self {
            Self::None => None,
            Self::Short(keys, items) => items
                .iter()
                .find(|old| keys.iter().all(|key| old.get(key) == item.get(key))),
            Self::Indexed(keys, items) => items.get(&key(keys, item)).copied(),
        }
    }
}

impl Node {
    /// Whether an update leaves this value alone, and so may keep it though it is invalid. The order of a map list does
    /// not count. As in Kubernetes, a field that the schema does not describe always counts as changed.
    pub(super) fn is_unchanged(&self, new: &Value, old: &Value) -> bool {
        match (new, old, &self.list_type, &self.items) {
            (Value::Object(new), Value::Object(old), ..) => {
                new.len() == old.len()
                    && new.iter().all(|(name, new)| {
                        self.member(name)
                            .zip(old.get(name))
                            .is_some_and(|(member, old)| member.is_unchanged(new, old))
                    })
            }
            (Value::Array(new_items), Value::Array(old_items), ListType::Map(_), Some(items)) => {
                new_items.len() == old_items.len() && {
                    let old_items = OldItems::new(self, Some(old));
                    new_items.iter().all(|new| {
                        old_items
                            .of(new)
                            .is_some_and(|old| items.is_unchanged(new, old))
                    })
                }
            }
            _ => new == old,
        }
    }
}
