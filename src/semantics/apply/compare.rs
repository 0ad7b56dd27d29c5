//! What a write changes, as sets of paths.

use serde_json::Value;

use super::{check::check, element::Element, set::Set, shape::Shape};

#[derive(Debug, Default)]
pub(super) struct Changes {
    /// Added, or given another value.
    pub written: Set,
    pub removed: Set,
}

/// Fails if a value that changed has the wrong type, or an item of a keyed list has no key.
pub(super) fn compare(
    old: Option<&Value>,
    new: Option<&Value>,
    shape: Shape<'_>,
) -> Result<Changes, String> {
    match old == new {
        true => Ok(Changes::default()),
        false => differences(old, new, shape),
    }
}

/// Of two values that are known not to be equal.
fn differences(
    old: Option<&Value>,
    new: Option<&Value>,
    shape: Shape<'_>,
) -> Result<Changes, String> {
    if let Some(new) = new.filter(|new| !shape.has_parts(new)) {
        check(new, shape)?;
        if !old.is_some_and(|old| shape.has_parts(old)) {
            return Ok(Changes {
                written: Set::leaf(true),
                removed: Set::default(),
            });
        }
    }
    let mut below = Below::default();
    let (old_fields, new_fields) = (
        old.and_then(|old| shape.fields(old)),
        new.and_then(|new| shape.fields(new)),
    );
    for (name, value) in new_fields.into_iter().flatten() {
        let before = old_fields.and_then(|fields| fields.get(name));
        if before != Some(value) {
            let changes = differences(before, Some(value), shape.field(name))?;
            below.push(Element::field(name), changes);
        }
    }
    for (name, value) in old_fields.into_iter().flatten() {
        if !new_fields.is_some_and(|fields| fields.contains_key(name)) {
            below.push(
                Element::field(name),
                compare(Some(value), None, shape.field(name))?,
            );
        }
    }
    if shape.is_keyed() {
        compare_items(
            [old, new].map(|list| list.and_then(|list| shape.items(list))),
            shape,
            &mut below,
        )?;
    }
    let written = match (old, new) {
        // A map or list that gains or loses parts is not itself written, unless its place goes to another type.
        (Some(old), Some(new)) => [old, new]
            .iter()
            .any(|v| !v.is_null() && shape.fields(v).is_none() && shape.items(v).is_none()),
        _ => new.is_some(),
    };
    Ok(Changes {
        written: Set::new(written, below.written),
        removed: Set::new(new.is_none(), below.removed),
    })
}

/// Items that share a key cannot be told apart, so together they count as one atomic value.
fn compare_items(
    lists: [Option<&[Value]>; 2],
    shape: Shape<'_>,
    below: &mut Below,
) -> Result<(), String> {
    let mut all = Vec::new();
    for (is_new, list) in [false, true].into_iter().zip(lists) {
        for item in list.into_iter().flatten() {
            all.push((shape.identify(item)?, is_new, item));
        }
    }
    all.sort_by(|a, b| a.0.cmp(&b.0));
    for run in all.chunk_by(|a, b| a.0 == b.0) {
        let (old, new) = run.split_at(run.partition_point(|(_, is_new, _)| !is_new));
        let [single_old, single_new] = [old, new].map(|side| {
            if let [only] = side {
                Some(only.2)
            } else {
                None
            }
        });
        let mut changes = compare(single_old, single_new, shape.item())?;
        changes.written.member |= new.len() > 1
            && !old
                .iter()
                .map(|item| item.2)
                .eq(new.iter().map(|item| item.2));
        changes.removed.member |= old.len() > 1 && new.len() <= 1;
        below.push(run[0].0.clone(), changes);
    }
    Ok(())
}

#[derive(Default)]
struct Below {
    written: Vec<(Element, Set)>,
    removed: Vec<(Element, Set)>,
}

impl Below {
    fn push(&mut self, element: Element, changes: Changes) {
        if !changes.removed.is_empty() {
            self.removed.push((element.clone(), changes.removed));
        }
        if !changes.written.is_empty() {
            self.written.push((element, changes.written));
        }
    }
}
