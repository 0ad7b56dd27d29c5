//! Removes what a manager has stopped applying, unless someone else owns it.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Versions, element::Element, in_version, set::Set, shape::Shape};
use crate::base::error::Result;

/// The paths that applying `value` claims: leaves, list items and map keys, but not the named fields
/// that merely lead to them.
pub(super) fn claims(value: &Value, shape: Shape<'_>) -> Set {
    if let Some(fields) = shape.fields(value) {
        let children = fields.iter().map(|(name, value)| {
            let set = if value.is_object() || value.is_array() {
                let named = shape.named(name);
                let mut set = claims(value, named.unwrap_or_else(|| shape.unnamed()));
                set.member |= named.is_none();
                set
            } else {
                Set::leaf(true)
            };
            (Element::field(name), set)
        });
        Set::new(fields.is_empty(), children.collect())
    } else if let Some(items) = shape.items(value) {
        let mut items: Vec<_> = items
            .iter()
            .map(|item| (shape.identify(item).unwrap_or_default(), item))
            .collect();
        items.sort_by(|a, b| a.0.cmp(&b.0));
        let children = items.chunk_by(|a, b| a.0 == b.0).map(|run| {
            let mut set = if let [(_, only)] = run {
                claims(only, shape.item())
            } else {
                Set::default()
            };
            set.member = true;
            (run[0].0.clone(), set)
        });
        Set::new(false, children.collect())
    } else {
        Set::leaf(true)
    }
}

/// `set` with the named fields that lead to its paths, so that a field goes when its last owned part does.
fn with_parents(mut set: Set, shape: Shape<'_>) -> Set {
    set.edit(|element, child| {
        if !child.children().is_empty() {
            let name = element.field_name();
            child.member |= name.is_some_and(|name| shape.named(name).is_some());
            *child = with_parents(
                std::mem::take(child),
                name.map_or_else(|| shape.item(), |name| shape.field(name)),
            );
        }
    });
    set
}

fn present(object: &Value, shape: Shape<'_>) -> Set {
    with_parents(claims(object, shape), shape)
}

/// A copy without the paths in `set`. A map or list that this leaves empty becomes null.
fn without(value: &Value, set: &Set, shape: Shape<'_>) -> Value {
    if set.children().is_empty() || !(value.is_object() || value.is_array()) {
        return value.clone();
    }
    let keep = |element: Element, part: &Value, shape| {
        let below = set.child(element.as_str());
        (!below.member).then(|| without(part, below, shape))
    };
    let rest = if let Some(fields) = shape.fields(value) {
        let kept = |(name, v): (&String, _)| {
            Some((
                name.clone(),
                keep(Element::field(name), v, shape.field(name))?,
            ))
        };
        Value::Object(fields.iter().filter_map(kept).collect())
    } else {
        let kept = |item| keep(shape.identify(item).unwrap_or_default(), item, shape.item());
        Value::Array(
            shape
                .items(value)
                .into_iter()
                .flatten()
                .filter_map(kept)
                .collect(),
        )
    };
    if shape.has_parts(&rest) {
        rest
    } else {
        Value::Null
    }
}

/// `merged`, which is in `api_version`, without what only `last` accounts for. `last` is the manager's
/// previous claim and the version that it was made in; `owned` has everyone's present claims, by version.
pub(super) async fn prune(
    versions: &dyn Versions,
    api_version: &str,
    merged: Value,
    (last_version, last): (&str, Set),
    mut owned: BTreeMap<&str, Vec<Set>>,
) -> Result<Value> {
    let Some(last_shape) = versions.schema(last_version).map(Shape::of) else {
        return Ok(merged);
    };
    let last = with_parents(last, last_shape);
    let whole = in_version(versions, &merged, api_version, last_version).await?;

    // Take out all that was last applied, then put back what has an owner, one version at a time.
    let (mut kept, mut kept_version) = (without(&whole, &last, last_shape), last_version);
    for (version, sets) in owned.remove_entry(last_version).into_iter().chain(owned) {
        let Some(shape) = versions.schema(version).map(Shape::of) else {
            continue;
        };
        let whole = in_version(versions, &merged, api_version, version).await?;
        let mut unowned = present(&whole, shape);
        unowned.subtract(&present(
            &*in_version(versions, &kept, kept_version, version).await?,
            shape,
        ));
        unowned.subtract(&with_parents(Set::union(sets), shape));
        (kept, kept_version) = (without(&whole, &unowned, shape), version);
    }

    // What nobody ever claimed, such as a default, stays for as long as its parent does.
    let mut dropped = present(&whole, last_shape);
    dropped.subtract(&present(
        &*in_version(versions, &kept, kept_version, last_version).await?,
        last_shape,
    ));
    dropped.intersect(&last);
    let pruned = without(&whole, &dropped, last_shape);
    if last_version == api_version {
        Ok(pruned)
    } else {
        versions.convert(&pruned, api_version).await
    }
}
