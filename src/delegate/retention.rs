//! What is kept of a resource's past, and when its objects expire: the flags, and what they add to the catalogue.

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use serde_json::Value;

use super::{
    Registration,
    built_in::{NoStore, endpoint_over},
};
use crate::{
    api::{
        definition::deleted::{DELETED_AT, DELETED_BY, NAMESPACE_UID},
        store::Verb,
        table::Computed,
    },
    base::{duration::parse_age, error::ServerError},
    catalogue::Entry,
    rest::{Converter, DynStore, Endpoint, HISTORY, Past, Source},
    semantics::selector::FieldSelector,
    storage::{Keep, Storage, deleted},
};

/// In place of a resource's name.
const ALL: &str = "*";

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "History")]
pub(crate) struct RetentionOptions {
    /// Keep each state of an object, with who made it, for this long after it is replaced, as in widgets.shop.example.com=7d or *=24h; may be repeated
    #[arg(long, value_name = "RESOURCE=DURATION", value_parser = duration_for)]
    keep_revisions: Vec<(String, Duration)>,

    /// Keep the last state of each deleted object for this long; may be repeated
    #[arg(long, value_name = "RESOURCE=DURATION", value_parser = duration_for)]
    keep_deleted: Vec<(String, Duration)>,

    /// Delete the objects that match a field selector with a bound on age, as in 'runs.ci.example.com=Succeeded=True,Age>=30d'; may be repeated
    #[arg(long, value_name = "RESOURCE=SELECTOR", value_parser = selector_for)]
    expire: Vec<(String, FieldSelector)>,
}

fn split(text: &str) -> Result<(String, &str), String> {
    match text.split_once('=').map(|(resource, value)| (resource.trim(), value.trim())) {
        Some((resource, value)) if resource == ALL || resource.contains('.') => Ok((resource.into(), value)),
        _ => Err("it must begin with * or a resource and its group, and =, as in widgets.shop.example.com=".into()),
    }
}

fn duration_for(text: &str) -> Result<(String, Duration), String> {
    let (resource, duration) = split(text)?;
    let refusal = || format!("{duration:?} is not a duration such as 90m, 36h or 7d");
    Ok((resource, parse_age(duration).ok_or_else(refusal)?))
}

fn selector_for(text: &str) -> Result<(String, FieldSelector), String> {
    let (resource, selector) = split(text)?;
    Ok((
        resource,
        selector
            .parse()
            .map_err(|error: crate::Error| error.to_string())?,
    ))
}

impl RetentionOptions {
    /// Each resource that a flag names, with that flag.
    pub(crate) fn named(&self) -> impl Iterator<Item = (&str, &str)> {
        let revisions = self
            .keep_revisions
            .iter()
            .map(|(it, _)| (&**it, "--keep-revisions"));
        let deleted = self
            .keep_deleted
            .iter()
            .map(|(it, _)| (&**it, "--keep-deleted"));
        let expired = self.expire.iter().map(|(it, _)| (&**it, "--expire"));
        revisions
            .chain(deleted)
            .chain(expired)
            .filter(|(it, _)| *it != ALL)
    }

    pub(crate) fn expires_all_by(&self, selector: &FieldSelector) -> bool {
        self.expire
            .iter()
            .any(|(resource, it)| resource == ALL && it == selector)
    }

    pub(crate) fn keeps_anything(&self) -> bool {
        !self.keep_revisions.is_empty() || !self.keep_deleted.is_empty()
    }

    /// The resource as it is served. A flag that names it overrides the program's own setting, and one for `*` does not.
    pub(crate) fn entry_of(&self, registration: Registration) -> Result<Entry, ServerError> {
        self.entry_behind(registration, |store| store)
    }

    /// The same, with `in_front` put before the Store of its objects, and before that of its deleted ones.
    pub(crate) fn entry_behind(
        &self,
        registration: Registration,
        in_front: impl Fn(Box<dyn DynStore>) -> Box<dyn DynStore>,
    ) -> Result<Entry, ServerError> {
        let Registration {
            mut endpoint,
            computed,
            storage,
            keep,
            ..
        } = registration;
        let name = endpoint.definition.name();
        let is_for_it =
            |resource: &str| resource == name || resource == ALL && endpoint.is_built_in;
        let selectors = self
            .expire
            .iter()
            .filter(|(resource, _)| is_for_it(resource));
        let selectors = Vec::from_iter(selectors.map(|(_, selector)| selector.clone()));
        endpoint.expiry.extend(selectors);

        let storage = fit_storage(&endpoint, storage.as_ref());
        let chosen = |flag, given: &[(String, Duration)], own: Option<Duration>| {
            let named = one_for(flag, given, &name)?;
            let for_all =
                one_for(flag, given, ALL)?.filter(|_| !matches!(storage, Err(Unfit::Resource)));
            Ok::<_, ServerError>(named.or(own).or(for_all))
        };
        let wanted = Keep {
            revisions: chosen("--keep-revisions", &self.keep_revisions, keep.revisions)?,
            deleted: chosen("--keep-deleted", &self.keep_deleted, keep.deleted)?,
        };
        let refusal = |why| ServerError::new(format!("cannot keep the history of {name}: {why}"));
        let deleted = match storage {
            _ if wanted == Keep::default() => None,
            Ok(storage) => serve_past(&mut endpoint, storage, wanted)?,
            // So that a program which asks for history can still be tried out, and tested, in memory.
            Err(Unfit::Memory) if wanted == keep => {
                tracing::warn!("{}", refusal(IN_MEMORY));
                None
            }
            Err(Unfit::Memory) => return Err(refusal(IN_MEMORY)),
            Err(Unfit::Resource) => return Err(refusal(NOT_STORED)),
        };
        let entry = |mut endpoint: Endpoint, computed, deleted| {
            endpoint.store = in_front(endpoint.store);
            Entry {
                in_open_api: endpoint.lookup.is_none(),
                endpoint: Arc::new(endpoint),
                computed,
                deleted,
            }
        };
        let of_copies = computed
            .clone()
            .map(|Computed { columns, cells }| Computed {
                columns,
                cells: Arc::new(move |copy| cells(&deleted::original(copy)?)),
            });
        Ok(entry(
            endpoint,
            computed,
            deleted.map(|it| Box::new(entry(it, of_copies, None))),
        ))
    }
}

const IN_MEMORY: &str = "that needs a database, so give --store sqlite:PATH or postgres://…";
const NOT_STORED: &str = "it must be in the built-in storage, have the verbs get and list, and have no subresource called history";

#[derive(Clone, Copy)]
enum Unfit {
    Memory,
    Resource,
}

fn fit_storage<'a>(
    endpoint: &Endpoint,
    storage: Option<&'a Storage>,
) -> Result<&'a Storage, Unfit> {
    let is_read = [Verb::Get, Verb::List]
        .iter()
        .all(|verb| endpoint.verbs.contains(*verb));
    match storage.filter(|_| is_read && !endpoint.has_route(HISTORY)) {
        Some(storage) if storage.is_memory() => Err(Unfit::Memory),
        storage => storage.ok_or(Unfit::Resource),
    }
}

/// Taking the last of two could discard what the first was meant to keep.
fn one_for(
    flag: &str,
    given: &[(String, Duration)],
    resource: &str,
) -> Result<Option<Duration>, ServerError> {
    let mut durations = given
        .iter()
        .filter(|(it, _)| it == resource)
        .map(|(_, it)| *it);
    let first = durations.next();
    if durations.any(|other| Some(other) != first) {
        return Err(ServerError::new(format!(
            "{flag} has two durations for {resource}; give one"
        )));
    }
    Ok(first)
}

/// Has the storage keep that much, and gives the resource of the deleted objects if there is to be one.
fn serve_past(
    endpoint: &mut Endpoint,
    storage: &Storage,
    keep: Keep,
) -> Result<Option<Endpoint>, ServerError> {
    let name = endpoint.definition.name();
    let mut as_stored = endpoint_over(NoStore, endpoint.definition.clone());
    as_stored.converter = endpoint.converter.clone();
    as_stored.visibility = endpoint.visibility.clone();
    let source = Arc::new(Source {
        store: storage.raw(&name),
        as_stored: Arc::new(as_stored),
        is_behind_a_store: !endpoint.is_built_in,
    });
    endpoint.past = keep.has_any().then(|| Past::Revisions(source.clone()));
    if !keep.has_deleted() {
        storage.keep(&name, keep, None);
        return Ok(None);
    }

    let definition = endpoint.definition.of_deleted()?;
    let copies = super::built_in::serving(source.store.copies(), &definition);
    storage.keep(&name, keep, Some(&copies));
    let mut deleted = storage.endpoint_on(copies, definition);
    deleted.verbs = [Verb::Get, Verb::List].into_iter().collect();
    deleted.past = Some(Past::Deleted(source));
    // The program's code, and a webhook, are shown each object as it was.
    deleted.converter = endpoint
        .converter
        .clone()
        .map(|it| of_originals(it, endpoint.definition.kind.clone()));
    deleted.visibility = endpoint.visibility.clone().map(|is_visible| {
        Arc::new(move |user: &_, copy| is_visible(user, deleted::original(&copy)?)) as _
    });
    Ok(Some(deleted))
}

/// Whoever calls a converter puts the kind and the name back, and takes its annotations as they come.
fn of_originals(converter: Converter, kind: String) -> Converter {
    Arc::new(move |mut copies: Vec<Value>, api_version: &str| {
        let mut notes = Vec::new();
        for copy in &mut copies {
            copy["kind"] = kind.as_str().into();
            let metadata = &mut copy["metadata"];
            metadata["name"] =
                deleted::original_name(metadata["name"].as_str().unwrap_or_default()).into();
            notes.push(
                [DELETED_BY, DELETED_AT, NAMESPACE_UID]
                    .map(|key| (key, metadata["annotations"].get(key).cloned())),
            );
        }
        let converting = converter(copies, api_version);
        async move {
            let mut converted = converting.await?;
            for (object, notes) in converted.iter_mut().zip(notes) {
                let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut)
                else {
                    continue;
                };
                let mut annotations = metadata
                    .get("annotations")
                    .and_then(Value::as_object)
                    .cloned()
                    .unwrap_or_default();
                annotations.extend(
                    notes
                        .into_iter()
                        .filter_map(|(key, note)| Some((key.into(), note?))),
                );
                metadata.insert("annotations".into(), annotations.into());
            }
            Ok(converted)
        }
        .boxed()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_is_read_or_refused_and_what_is_read_names_a_resource() {
        let parts = [
            "*", "a.b", "a", "=", "7d", "1.5h", "0s", "Age>", ",", " ", "\\", "é", "-1",
        ];
        let (mut random, mut read) = (fastrand::Rng::with_seed(27), 0);
        for _ in 0..20_000 {
            let text =
                String::from_iter((0..random.u8(..6)).map(|_| parts[random.usize(..parts.len())]));
            let resources = [
                duration_for(&text).map(|it| it.0),
                selector_for(&text).map(|it| it.0),
            ];
            for resource in resources.into_iter().flatten() {
                assert!(
                    text.trim().starts_with(&resource) && !resource.contains('='),
                    "{text}"
                );
                read += 1;
            }
        }
        assert!(read > 50, "{read}");
        assert_eq!(
            duration_for("*=2d3h"),
            Ok((ALL.into(), Duration::from_hours(51)))
        );
    }
}
