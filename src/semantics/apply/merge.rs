//! Lays an applied object over the live one.

use std::mem::take;

use foldhash::HashMap;
use serde_json::Value;

use super::shape::Shape;

/// `applied` must have passed [`check`](super::check::check).
pub(super) fn merge(live: &mut Value, applied: Value, shape: Shape<'_>) {
    if !shape.has_parts(live) {
        *live = applied;
        return;
    }
    match (live, applied) {
        (Value::Object(live), Value::Object(applied)) => {
            for (name, value) in applied {
                match live.get_mut(&name) {
                    Some(live) if value.is_object() || value.is_array() || value.is_null() => {
                        merge(live, value, shape.field(&name));
                    }
                    Some(live) => *live = value,
                    None => drop(live.insert(name, value)),
                }
            }
        }
        (Value::Array(live), Value::Array(applied)) => {
            if *live != applied {
                *live = merge_items(take(live), applied, shape);
            }
        }
        // Null claims no parts, and those that others own must stay.
        (_, Value::Null) => {}
        (live, applied) => *live = applied,
    }
}

/// The applied items come out in the order given. The others keep their own order, and their place
/// among the applied ones as far as that order allows.
fn merge_items(live: Vec<Value>, mut applied: Vec<Value>, shape: Shape<'_>) -> Vec<Value> {
    let positions: HashMap<_, _> = applied
        .iter()
        .map(|item| shape.identify(item).ok())
        .zip(0..)
        .collect();
    // For each live item: itself if it is not applied, or else its position in `applied`.
    let mut slots: Vec<Result<Value, usize>> = Vec::with_capacity(live.len());
    let mut matches: Vec<Vec<Value>> = vec![Vec::new(); applied.len()];
    for item in live {
        match positions.get(&shape.identify(&item).ok()) {
            Some(&at) => {
                matches[at].push(item);
                slots.push(Err(at));
            }
            None => slots.push(Ok(item)),
        }
    }
    for (item, matches) in applied.iter_mut().zip(&mut matches) {
        // Live items that share a key are replaced whole.
        if let [only] = matches.as_mut_slice() {
            merge(only, take(item), shape.item());
            *item = take(only);
        }
    }

    let mut anchors = (0..applied.len())
        .filter(|at| !matches[*at].is_empty())
        .peekable();
    let mut merged = Vec::with_capacity(slots.len().max(applied.len()));
    let mut applied = applied.into_iter().enumerate().peekable();
    for slot in slots {
        match slot {
            Ok(item) => merged.push(item),
            Err(at) if anchors.next_if_eq(&at).is_some() => {
                merged.extend(
                    std::iter::from_fn(|| applied.next_if(|(next, _)| *next <= at))
                        .map(|(_, item)| item),
                );
            }
            // A duplicate of an item that is already placed makes room for a new one.
            Err(_) if anchors.peek().is_none() => {
                merged.extend(applied.next().map(|(_, item)| item))
            }
            Err(_) => {}
        }
    }
    merged.extend(applied.map(|(_, item)| item));
    merged
}
