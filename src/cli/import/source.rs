//! The objects to import, as they are read and checked.

use std::{fs::File, ops::Range};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    progress::Progress,
    spool::{self, Records, Sorter, Spool},
};
use crate::{Encoded, ServerError, cli::stored::StoredResource, rest::Unfit};

/// Imported versions start at a multiple of this. The source's counter runs on after it is read, and
/// clients learn its values from bookmarks, so being just above its objects would not be enough.
const EPOCH: u64 = 1_000_000_000_000;
/// A larger version is a hash, and no counter. A store's own counter may be a time in microseconds.
const LARGEST_VERSION: u64 = 4_000 * EPOCH;

/// Resources are known by their index in `resources`.
pub(super) struct Source<'a> {
    pub resources: &'a [StoredResource],
    /// What a cluster lists is not validated: it may be older than a rule that it breaks.
    is_listed: bool,
    lenient: bool,
    bodies: Spool,
    entries: Sorter<Entry>,
    /// For each resource, the position in `bodies` before which its objects no longer count.
    valid_from: Vec<u64>,
    highest_version: u64,
    progress: Progress,
}

/// Sorts by resource, then by key, then in the order of reading.
#[derive(Deserialize, Serialize, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    resource: usize,
    key: String,
    start: u64,
    end: u64,
    place: String,
}

impl<'a> Source<'a> {
    pub(super) fn new(
        resources: &'a [StoredResource],
        is_listed: bool,
        lenient: bool,
    ) -> Result<Self, ServerError> {
        Ok(Self {
            resources,
            is_listed,
            lenient,
            bodies: Spool::new().map_err(spool::failed)?,
            entries: Sorter::new().map_err(spool::failed)?,
            valid_from: vec![0; resources.len()],
            highest_version: 0,
            progress: Progress::new("objects read".into()),
        })
    }

    /// Takes one object. `place` says where it came from.
    pub(super) async fn add(
        &mut self,
        resource: usize,
        place: String,
        object: Value,
    ) -> Result<(), ServerError> {
        self.saw_version(object["metadata"]["resourceVersion"].as_str());
        let checked = self.check(&self.resources[resource], object).await;
        let object = checked.map_err(|why| ServerError::new(format!("{place}: {why}")))?;
        let Range { start, end } = self
            .bodies
            .append(object.json().as_bytes())
            .map_err(spool::failed)?;
        self.entries
            .push(Entry {
                resource,
                key: object.key(),
                start,
                end,
                place,
            })
            .map_err(spool::failed)?;
        self.progress.advance();
        Ok(())
    }

    async fn check(&self, resource: &StoredResource, object: Value) -> Result<Encoded, String> {
        let subject = subject_of(&resource.endpoint.definition.kind, &object);
        let imported = resource
            .endpoint
            .import(
                object,
                !self.is_listed && !self.lenient,
                resource.storage.max_object_bytes(),
            )
            .await;
        match imported.map_err(|cause| format!("{subject}: {cause}"))? {
            (_, Some(Unfit::UnknownField(path))) if !self.lenient => {
                // No CRD can add a field to metadata.
                let or_add = if path.starts_with("metadata.") {
                    ""
                } else {
                    " add it to the CRD,"
                };
                Err(format!(
                    "{subject}: unknown field {path:?}; correct its name,{or_add} or drop it with --lenient"
                ))
            }
            (_, Some(Unfit::Invalid(cause))) => Err(format!(
                "{subject}: {cause}; correct it, or take it as it is with --lenient"
            )),
            (object, _) => Ok(object),
        }
    }

    /// Drops what has been read of a resource, to read it again.
    pub(super) fn forget(&mut self, resource: usize) {
        self.valid_from[resource] = self.bodies.position();
    }

    pub(super) fn saw_version(&mut self, version: Option<&str>) {
        let version = version
            .and_then(|text| text.parse().ok())
            .filter(|version| *version < LARGEST_VERSION);
        self.highest_version = self.highest_version.max(version.unwrap_or(0));
    }

    /// Puts the objects in order, which also shows any that was given twice.
    pub(super) fn sort(self) -> Result<Sorted, ServerError> {
        let bodies = self.bodies.finish().map_err(spool::failed)?;
        let body = |entry: &Entry| {
            spool::object_at(&bodies, entry.start..entry.end).map_err(spool::failed)
        };
        let mut index = Spool::new().map_err(spool::failed)?;
        let mut parts: Vec<Option<Range<u64>>> = vec![None; self.resources.len()];
        let mut previous: Option<Entry> = None;
        self.entries.finish(|entry| {
            if entry.start < self.valid_from[entry.resource] {
                return Ok(());
            }
            if let Some(first) = previous
                .as_ref()
                .filter(|it| it.resource == entry.resource && it.key == entry.key)
            {
                if body(first)?.json() == body(&entry)?.json() {
                    return Ok(());
                }
                let kind = &self.resources[entry.resource].endpoint.definition.kind;
                return Err(ServerError::new(format!(
                    "{}: {kind} {:?} has been given before, with other contents ({}); keep one",
                    entry.place, entry.key, first.place
                )));
            }
            let part = parts[entry.resource].get_or_insert(index.position()..index.position());
            index
                .push(&(entry.start..entry.end))
                .map_err(spool::failed)?;
            part.end = index.position();
            previous = Some(entry);
            Ok(())
        })?;
        Ok(Sorted {
            is_listed: self.is_listed,
            floor: (self.highest_version / EPOCH + 1) * EPOCH,
            index: index.finish().map_err(spool::failed)?,
            bodies,
            parts,
        })
    }
}

/// What a message calls an object that has not been checked: `Note "default/a"`.
pub(super) fn subject_of(kind: &str, object: &Value) -> String {
    let text = |field: &str| {
        object["metadata"][field]
            .as_str()
            .filter(|text| !text.is_empty())
    };
    match (text("namespace"), text("name")) {
        (Some(namespace), Some(name)) => format!("{kind} {:?}", format!("{namespace}/{name}")),
        (None, Some(name)) => format!("{kind} {name:?}"),
        (_, None) => kind.into(),
    }
}

/// The whole source, checked, with each resource's objects in the order of their keys.
pub(super) struct Sorted {
    /// Whether having no objects is an answer, and not perhaps the wrong file.
    pub is_listed: bool,
    /// A revision far above any that the source's clients can have seen.
    pub floor: u64,
    bodies: File,
    /// Where each object is in `bodies`.
    index: File,
    /// Each resource's part of `index`, if it has objects.
    parts: Vec<Option<Range<u64>>>,
}

impl Sorted {
    pub(super) fn objects(&self, resource: usize) -> Objects<'_> {
        let index = Records::within(
            &self.index,
            self.parts[resource].clone().unwrap_or_default(),
        );
        Objects {
            bodies: &self.bodies,
            index,
        }
    }
}

pub(super) struct Objects<'a> {
    bodies: &'a File,
    index: Records<'a, Range<u64>>,
}

impl Objects<'_> {
    pub(super) fn next(&mut self) -> Result<Option<Encoded>, ServerError> {
        let range = self.index.next().map_err(spool::failed)?;
        range
            .map(|range| spool::object_at(self.bodies, range))
            .transpose()
            .map_err(spool::failed)
    }
}
