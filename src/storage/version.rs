//! What a database is told of a resource's storage version, so that it can prepare for reads.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use crate::{
    api::definition::Version,
    base::{
        error::Result,
        object::{Encoded, lasting_hash},
    },
    semantics::{
        jsonpath::{JsonPath, Projection},
        selector::FieldSelector,
    },
};

/// Prunes and defaults an object that was written in this version, perhaps under another schema.
pub(super) type Conform = Box<dyn Fn(Encoded) -> Result<Encoded> + Send + Sync>;

pub(super) struct StorageVersion {
    pub version: Arc<Version>,
    pub conform: Conform,
    /// A hash of all that decides what an object's excerpt holds: the schema, the columns and the selectable fields.
    pub shape: i64,
    excerpt: Projection,
    is_announced: AtomicBool,
}

/// The value that a selector requires of a selectable field.
pub(super) struct RequiredField<'a> {
    pub api_version: &'a str,
    pub path: &'a str,
    pub value: &'a str,
    /// An object that was stored without the field may be shown with it.
    pub has_default: bool,
}

impl StorageVersion {
    pub(super) fn new(version: Arc<Version>, conform: Conform) -> Self {
        let fields = version.selectable_fields.iter().map(String::as_str);
        let fields = fields.chain(["apiVersion", "kind", "metadata"]);
        let fields = Vec::from_iter(fields.map(|path| JsonPath::of_fields(path.split('.'))));
        let columns = version.columns.iter().map(|column| &column.path);
        let excerpt = Projection::new(fields.iter().chain(columns));
        Self {
            shape: lasting_hash(&[&version.view.schema().to_string(), &excerpt.to_string()]) as i64,
            excerpt,
            version,
            conform,
            is_announced: false.into(),
        }
    }

    pub(super) fn excerpt_of(&self, conforming: &Encoded) -> Option<Encoded> {
        Encoded::new(&self.excerpt.read(conforming)).ok()
    }

    /// A selectable field as a client sees it. `None` if that takes defaulting or a conversion to know.
    pub(super) fn field_of(&self, stored: &Encoded, path: &str) -> Option<String> {
        let conforming = stored.conforming(self.version.view)?;
        self.version.with_field(&conforming, path, str::to_owned)
    }

    pub(super) fn required_by<'a>(
        &'a self,
        selector: &'a FieldSelector,
    ) -> impl Iterator<Item = RequiredField<'a>> {
        self.version.selectable_fields.iter().filter_map(|path| {
            let value = selector.required_value(path)?;
            Some(RequiredField {
                api_version: &self.version.api_version,
                path,
                value,
                has_default: self.has_default(path),
            })
        })
    }

    pub(super) fn excerpts_have_as_stored(&self, path: &str) -> bool {
        self.version.selectable_fields.iter().any(|it| it == path) && !self.has_default(path)
    }

    /// Whether the field has one, or anything that it is in.
    fn has_default(&self, path: &str) -> bool {
        let mut node = Some(&self.version.schema);
        path.split('.').any(|name| {
            node = node.and_then(|node| node.member(name));
            node.is_some_and(|node| node.default.is_some())
        })
    }

    /// True for the first caller, who is to tell the database.
    pub(super) fn take_announcement(&self) -> bool {
        !self.is_announced.load(Relaxed) && !self.is_announced.swap(true, Relaxed)
    }
}

impl fmt::Debug for StorageVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.version.api_version)
    }
}
