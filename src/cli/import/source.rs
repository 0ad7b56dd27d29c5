//! One resource's objects, as they have been read and checked.

use std::collections::BTreeMap;

use serde_json::Value;

use super::Progress;
use crate::{Encoded, cli::stored::Resource, rest::Unfit};

/// Imported versions start at a multiple of this. The source's counter runs on after it is read, and
/// clients learn its values from bookmarks, so being just above its objects would not be enough.
const EPOCH: u64 = 1_000_000_000_000;
/// A larger version is a hash, and no counter.
const LARGEST_VERSION: u64 = 1_000 * EPOCH;

pub(super) struct Source<'a> {
    pub resource: &'a Resource,
    pub objects: BTreeMap<String, Encoded>,
    /// Whether having no objects is an answer, and not perhaps the wrong file.
    pub listed: bool,
    lenient: bool,
    highest_version: u64,
    progress: Progress<'a>,
}

impl<'a> Source<'a> {
    pub(super) fn new(resource: &'a Resource, lenient: bool) -> Self {
        let progress = Progress::new(resource, "read".into());
        Self { resource, objects: BTreeMap::new(), listed: false, lenient, highest_version: 0, progress }
    }

    /// Takes one object. What a cluster lists is not validated: it may be older than a rule that it breaks.
    pub(super) fn add(&mut self, object: Value) -> Result<(), String> {
        let metadata = &object["metadata"];
        self.saw_version(metadata["resourceVersion"].as_str());
        let name: Vec<_> = ["namespace", "name"].iter().filter_map(|key| metadata[key].as_str()).collect();
        let subject = format!("{} {:?}", self.resource.endpoint.definition.kind, name.join("/"));
        let adopted = self.resource.endpoint.adopt(object, !self.listed && !self.lenient);
        let object = match adopted.map_err(|cause| format!("{subject}: {cause}"))? {
            (_, Some(Unfit::UnknownField(path))) if !self.lenient => {
                return Err(format!("{subject}: unknown field {path:?}; add it to the CRD, or drop it with --lenient"));
            }
            (_, Some(Unfit::Invalid(cause))) => {
                return Err(format!("{subject}: {cause}; correct it, or take it as it is with --lenient"));
            }
            (object, _) => object,
        };
        self.progress.advance(1);
        match self.objects.insert(object.key(), object.clone()) {
            Some(other) if other.json() != object.json() => {
                Err(format!("{subject} has been given before, with other contents; keep one"))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn saw_version(&mut self, version: Option<&str>) {
        let version = version.and_then(|text| text.parse().ok()).filter(|version| *version < LARGEST_VERSION);
        self.highest_version = self.highest_version.max(version.unwrap_or(0));
    }

    /// A revision far above any that the source's clients can have seen.
    pub(super) fn floor(&self) -> u64 {
        (self.highest_version / EPOCH + 1) * EPOCH
    }
}
