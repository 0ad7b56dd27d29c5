//! Between an object as the Store holds it and as a client sees it.
//!
//! A stored object may be older than today's definition. So a read takes three steps, as in
//! <https://kubernetes.io/docs/tasks/extend-kubernetes/custom-resources/custom-resource-definition-versioning/#writing-reading-and-updating-versioned-customresourcedefinition-objects>:
//!
//! 1. The object is pruned and defaulted by the schema of the version that it was written in.
//! 2. It is converted to the client's version.
//! 3. It is pruned by that version's schema.
//!
//! [`Endpoint::to_value`] does just that. The other methods give the same result, and skip what is known to change
//! nothing, so that most reads send the stored bytes.

use std::borrow::Cow;

use serde_json::Value;

use super::{
    Endpoint,
    content_version::content_version,
    convert::{prune, relabel},
    fields,
    memory::too_heavy,
};
use crate::{
    api::{definition::Version, store::Capability},
    base::{
        error::{Error, Result},
        object::Encoded,
        weight::{self, while_parsed},
    },
    semantics::codec::{self, MAX_OBJECT_DEPTH},
};

/// An object of the largest size must still be able to take a deletionTimestamp.
const DELETION_MARK_BYTES: usize = 1024;

impl Endpoint {
    /// A stored object, parsed, as a client of `version` sees it.
    pub(super) async fn to_value(&self, stored: &Encoded, version: &Version) -> Result<Value> {
        self.convert(self.parse_stored(stored)?, version).await
    }

    /// A stored object as a client of `version` sees it.
    pub(crate) async fn present(&self, stored: Encoded, version: &Version) -> Result<Encoded> {
        if self.needs_converter(&stored, version) {
            return Encoded::new(&self.to_value(&stored, version).await?);
        }
        self.present_without_converter(stored, version)
    }

    /// Presents each object in place, with at most one call to the converter.
    pub(crate) async fn present_all(
        &self,
        objects: Vec<&mut Encoded>,
        version: &Version,
    ) -> Result<()> {
        let mut to_convert = Vec::new();
        for object in objects {
            if self.needs_converter(object, version) {
                to_convert.push(object);
            } else {
                *object = self.present_without_converter(object.clone(), version)?;
            }
        }
        if to_convert.is_empty() {
            return Ok(());
        }
        let parsed = to_convert
            .iter()
            .map(|object| self.parse_stored(object))
            .collect::<Result<_>>()?;
        let converted = self.convert_all(parsed, version).await?;
        for (object, value) in to_convert.into_iter().zip(converted) {
            *object = Encoded::new(&value)?;
        }
        Ok(())
    }

    /// As [`present`](Self::present), if the object was written in `version` or the resource has no converter.
    pub(super) fn present_without_converter(
        &self,
        stored: Encoded,
        version: &Version,
    ) -> Result<Encoded> {
        let may_be_outdated = self.has(Capability::KeepsOldSchemas);
        // Only a converter could take it through the storage version, and there is no need to.
        if may_be_outdated
            && self.converter.is_some()
            && version.view != self.definition.storage.view
        {
            return while_parsed(stored.as_ref(), || {
                Encoded::new(&self.parse_stored(&stored)?)
            });
        }
        let current = if may_be_outdated {
            self.conform_to_storage_version(stored)?
        } else {
            stored
        };
        let current = current.or_at_version(content_version);
        if current.api_version() == version.api_version {
            return Ok(current);
        }
        let differs_only_in_name = self.converter.is_none() && version.same_schema_as_storage;
        if differs_only_in_name
            && let Some(relabelled) = current.with_api_version(&version.api_version)
        {
            return Ok(relabelled);
        }
        while_parsed(current.as_ref(), || {
            Encoded::new(&relabel(self.parse_stored(&current)?, version)?)
        })
    }

    /// A validated object of `version`, in the storage version and ready for the Store. It replaces `old`.
    pub(super) async fn to_stored(
        &self,
        object: &Value,
        version: &Version,
        max_bytes: usize,
        old: Option<&Value>,
    ) -> Result<Encoded> {
        let storage = &self.definition.storage;
        check_depth(object)?;
        let stored = Encoded::new(&*self.in_version(object, storage).await?)?;
        if let Err(refusal) = check_size(&stored, object, max_bytes, self.weight_limit(max_bytes)) {
            // A new default can take an object over a limit, and it must still be able to lose a finalizer.
            let old = old.ok_or_else(|| refusal.clone())?;
            let marks = fields::is_deleting(object) && !fields::is_deleting(old);
            let slack = if marks { DELETION_MARK_BYTES } else { 0 };
            let [old, new] = [old, object].map(|it| it.to_string().into_bytes());
            if new.len() > old.len() + slack || weight::of(&new) > weight::of(&old) + 4 * slack {
                return Err(refusal);
            }
        }
        // The object has just been pruned and defaulted, so reading it back need not do that again.
        if self.has(Capability::KeepsOldSchemas) && version.view == storage.view {
            stored.set_conforms_to(storage.view);
        }
        Ok(stored)
    }

    /// The answer to a dry run: the object after the trip to the storage version and back that a real write makes.
    pub(super) async fn as_if_stored(&self, object: &Value, version: &Version) -> Result<Encoded> {
        let storage = &self.definition.storage;
        let Cow::Owned(mut stored) = self.in_version(object, storage).await? else {
            return Encoded::new(object);
        };
        storage.schema.apply_defaults(&mut stored);
        Encoded::new(&self.convert(stored, version).await?)
    }

    /// Step 1: a stored object, pruned and defaulted in the version that it was written in.
    fn parse_stored(&self, stored: &Encoded) -> Result<Value> {
        let mut object: Value = stored.decode()?;
        if !stored.conforms_to(self.definition.storage.view) {
            let written_in = self.version_written_in(stored);
            fields::set(&mut object, "apiVersion", &*written_in.api_version);
            fields::set(&mut object, "kind", &*self.definition.kind);
            prune(&mut object, written_in)?;
            written_in.schema.apply_defaults(&mut object);
        }
        if stored.resource_version().is_none() {
            fields::set(
                fields::metadata(&mut object),
                "resourceVersion",
                content_version(stored),
            );
        }
        Ok(object)
    }

    /// The object under today's schema of the storage version, which may have gained a default or lost a field since
    /// it was written. The result is kept with `stored`, so only the first read parses it.
    fn conform_to_storage_version(&self, stored: Encoded) -> Result<Encoded> {
        let storage = &self.definition.storage;
        if let Some(known) = stored.conforming(storage.view) {
            return Ok(known);
        }
        let changed = while_parsed(stored.as_ref(), || {
            let current = Encoded::new(&relabel(self.parse_stored(&stored)?, storage)?)?;
            // The text may differ in the order of fields alone. One tree is held at a time.
            let is_same = current.json() == stored.json()
                || current.json() == Encoded::new(&stored.decode::<Value>()?)?.json();
            Result::<_>::Ok((!is_same).then_some(current))
        })?;
        let Some(current) = changed else {
            stored.set_conforms_to(storage.view);
            return Ok(stored);
        };
        current.set_conforms_to(storage.view);
        stored.keep_conforming(&current);
        Ok(current)
    }

    pub(super) fn needs_converter(&self, stored: &Encoded, version: &Version) -> bool {
        self.converter.is_some() && self.version_written_in(stored).view != version.view
    }

    /// A hand-written Store's objects may name no version, and are then of the storage version.
    fn version_written_in(&self, stored: &Encoded) -> &Version {
        self.version_of(stored.api_version())
            .unwrap_or(&self.definition.storage)
    }
}

/// Patches could otherwise grow an object without end, and past what a PUT can send back.
fn check_size(stored: &Encoded, object: &Value, max_bytes: usize, max_weight: usize) -> Result<()> {
    let slack = if fields::is_deleting(object) {
        DELETION_MARK_BYTES
    } else {
        0
    };
    if stored.json().len() > max_bytes + slack {
        let why = format!("an object may not be larger than {max_bytes} bytes (--max-object-size)");
        return Err(Error::too_large(why));
    }
    if weight::is_over(stored.as_ref(), max_weight) {
        return Err(too_heavy(max_weight));
    }
    Ok(())
}

fn check_depth(object: &Value) -> Result<()> {
    let mut content = object
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(key, _)| *key != "metadata");
    if content.any(|(_, value)| codec::depth(value) >= MAX_OBJECT_DEPTH) {
        return Err(Error::bad_request(format!(
            "the object {}",
            codec::too_deep(MAX_OBJECT_DEPTH)
        )));
    }
    Ok(())
}
