//! Keeps the fields of a stored object that the code which edits it cannot see, because its Rust type lacks them.

use std::collections::VecDeque;

use foldhash::HashMap;
use serde_json::Value;

use crate::base::error::{Error, Result};

/// `before` is what the editor saw of `stored`, and `after` is its edit, to which the rest is added.
pub(super) fn keep_unedited(stored: &Value, before: &Value, after: &mut Value) -> Result<()> {
    if before == after {
        after.clone_from(stored);
        return Ok(());
    }
    match (stored, before, after) {
        (Value::Object(stored), Value::Object(before), Value::Object(after)) => {
            for (key, value) in stored {
                match (before.get(key), after.get_mut(key)) {
                    (Some(before), Some(after)) => keep_unedited(value, before, after)?,
                    (None, None) => drop(after.insert(key.clone(), value.clone())),
                    _ => {}
                }
            }
            Ok(())
        }
        (Value::Array(stored), Value::Array(before), Value::Array(after))
            if stored.len() == before.len() && stored != before =>
        {
            keep_in_list(stored, before, after)
        }
        _ => Ok(()),
    }
}

/// An item is known by its content if that is unchanged, or by its position if no item has moved.
fn keep_in_list(stored: &[Value], before: &[Value], after: &mut [Value]) -> Result<()> {
    let mut positions = HashMap::<&Value, VecDeque<usize>>::default();
    for (position, item) in before.iter().enumerate() {
        positions.entry(item).or_default().push_back(position);
    }
    let mut has_moved = after.len() < before.len();
    let mut new_items = Vec::new();
    for (position, item) in after.iter_mut().enumerate() {
        match positions.get_mut(&*item).and_then(VecDeque::pop_front) {
            Some(earlier) => {
                has_moved |= earlier != position;
                item.clone_from(&stored[earlier]);
            }
            None => new_items.push(position),
        }
    }
    for position in positions.into_values().flatten() {
        if !has_moved {
            keep_unedited(&stored[position], &before[position], &mut after[position])?;
        } else if !new_items.is_empty() && has_more(&stored[position], &before[position]) {
            return Err(Error::internal(
                "a list's items have fields that the Rust type lacks, so they cannot be moved and changed in one edit",
            ));
        }
    }
    Ok(())
}

fn has_more(stored: &Value, seen: &Value) -> bool {
    match (stored, seen) {
        (Value::Object(stored), Value::Object(seen)) => stored
            .iter()
            .any(|(key, value)| seen.get(key).is_none_or(|seen| has_more(value, seen))),
        (Value::Array(stored), Value::Array(seen)) => stored
            .iter()
            .zip(seen)
            .any(|(stored, seen)| has_more(stored, seen)),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Edits a list whose items have the hidden field `note`.
    fn edited(mut after: Value) -> Option<Value> {
        let stored = json!([{"n": 1, "note": "a"}, {"n": 2, "note": "b"}]);
        keep_unedited(&stored, &json!([{"n": 1}, {"n": 2}]), &mut after)
            .ok()
            .map(|()| after)
    }

    #[test]
    fn an_item_keeps_its_hidden_fields_if_it_is_changed_or_moved() {
        let changed = json!([{"n": 1, "note": "a"}, {"n": 5, "note": "b"}, {"n": 3}]);
        assert_eq!(edited(json!([{"n": 1}, {"n": 5}, {"n": 3}])), Some(changed));
        let moved = json!([{"n": 0}, {"n": 2, "note": "b"}, {"n": 1, "note": "a"}]);
        assert_eq!(edited(json!([{"n": 0}, {"n": 2}, {"n": 1}])), Some(moved));
        assert_eq!(
            edited(json!([{"n": 2}])),
            Some(json!([{"n": 2, "note": "b"}]))
        );
    }

    #[test]
    fn an_item_that_may_have_been_both_is_refused() {
        assert_eq!(edited(json!([{"n": 5}])), None);
    }
}
