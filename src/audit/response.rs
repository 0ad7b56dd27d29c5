//! A response's body, as an event has it.

use std::{borrow::Cow, collections::BTreeMap};

use serde_json::value::{RawValue, to_raw_value};

type Members<'a> = BTreeMap<Cow<'a, str>, Cow<'a, RawValue>>;

/// An object, a list or a Table, with no managedFields. It parses no more than leads to them.
pub(super) fn without_managed_fields(json: &RawValue) -> Option<Box<RawValue>> {
    edited(json, &|document| {
        let is_kind = |suffix: &str| {
            document
                .get("kind")
                .is_some_and(|kind| kind.get().ends_with(suffix))
        };
        if is_kind("List\"") && document.contains_key("items") {
            each(document, "items", &strip);
        } else if is_kind("\"Table\"") && document.contains_key("rows") {
            each(document, "rows", &|row| inside(row, "object", &strip));
        }
        strip(document);
    })
}

fn strip(object: &mut Members<'_>) {
    inside(object, "metadata", &|metadata| {
        _ = metadata.remove("managedFields")
    });
}

fn edited(json: &RawValue, edit: &dyn Fn(&mut Members<'_>)) -> Option<Box<RawValue>> {
    let members: BTreeMap<Cow<'_, str>, &RawValue> = serde_json::from_str(json.get()).ok()?;
    let mut members = members
        .into_iter()
        .map(|(key, value)| (key, Cow::Borrowed(value)))
        .collect();
    edit(&mut members);
    to_raw_value(&members).ok()
}

fn inside(parent: &mut Members<'_>, field: &str, edit: &dyn Fn(&mut Members<'_>)) {
    if let Some(value) = parent.get_mut(field)
        && let Some(new) = edited(value, edit)
    {
        *value = Cow::Owned(new);
    }
}

fn each(parent: &mut Members<'_>, field: &str, edit: &dyn Fn(&mut Members<'_>)) {
    let all_edited = |list: &RawValue| {
        let items: Vec<&RawValue> = serde_json::from_str(list.get()).ok()?;
        to_raw_value(
            &items
                .into_iter()
                .map(|item| edited(item, edit))
                .collect::<Option<Vec<_>>>()?,
        )
        .ok()
    };
    if let Some(list) = parent.get_mut(field)
        && let Some(new) = all_edited(list)
    {
        *list = Cow::Owned(new);
    }
}
