//! Field ownership (`metadata.managedFields`) and server-side apply.
//!
//! A [`set::Set`] is a tree of field paths. A [`shape::Shape`] says how the schema divides a value into
//! such paths. `compare`, `merge` and `prune` walk objects by their shape, and [`FieldManager`] keeps
//! each manager's set in step with every write.

mod check;
mod compare;
mod conflict;
mod element;
mod entries;
mod fields_v1;
mod last_applied;
mod manager;
mod merge;
mod overlay;
mod prune;
mod scale;
mod set;
mod shape;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

pub(crate) use entries::{ignore_timestamp_changes, is_valid};
use futures::future::BoxFuture;
pub(crate) use manager::FieldManager;
pub(crate) use overlay::overlay;
use serde_json::Value;

use crate::{base::error::Result, semantics::schema::Node};

/// The versions of one resource. A manager's fields are named as in the version that it wrote.
pub(crate) trait Versions: Sync {
    /// `None` if the resource has no such version.
    fn schema(&self, api_version: &str) -> Option<&Node>;

    /// The object as it is in another version. Versions that differ only in name must not prune it: an apply
    /// takes the object to an earlier manager's version and back.
    fn convert<'a>(
        &'a self,
        object: &'a Value,
        api_version: &'a str,
    ) -> BoxFuture<'a, Result<Value>>;

    /// As `convert`, for an update. A field that the version does not declare makes an apply fail, but not an update.
    fn convert_for_update<'a>(
        &'a self,
        object: &'a Value,
        api_version: &'a str,
    ) -> BoxFuture<'a, Result<Value>> {
        self.convert(object, api_version)
    }

    /// Whether the version has the status subresource.
    fn has_status(&self, api_version: &str) -> bool;

    /// Where the replica count is, if the version has the scale subresource.
    fn replicas_path(&self, _api_version: &str) -> Option<&[String]> {
        None
    }
}

/// Why a schema cannot divide `object` into fields, if it cannot.
pub(crate) fn check_fit(object: &Value, schema: &Node) -> Result<(), String> {
    check::check(object, shape::Shape::of(schema))
}

/// `object`, which is in version `from`, in version `to`.
async fn in_version<'a>(
    versions: &dyn Versions,
    object: &'a Value,
    from: &str,
    to: &str,
) -> Result<Cow<'a, Value>> {
    if from == to {
        Ok(Cow::Borrowed(object))
    } else {
        versions.convert(object, to).await.map(Cow::Owned)
    }
}

/// Whatever FieldsV1 parses is written back in a form that means the same.
#[cfg(fuzzing)]
pub(crate) fn fuzz(fields: &Value) {
    if let Ok(set) = fields_v1::parse(fields) {
        let written = fields_v1::encode(&set);
        let Ok(again) = fields_v1::parse(&written) else {
            panic!("{written} does not parse")
        };
        assert_eq!(fields_v1::encode(&again), written);
    }
}
