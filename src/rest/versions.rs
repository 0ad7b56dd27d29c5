//! Between an object as the Store holds it and as a client sees it.

use std::borrow::Cow;

use serde_json::Value;

use super::{
    Endpoint,
    convert::{prune, relabel},
    fields,
    made_up::content_version,
};
use crate::{
    api::{definition::Version, store::Capability},
    base::{
        error::{Error, Result},
        object::Encoded,
        object_size,
    },
    semantics::codec::{self, MAX_OBJECT_DEPTH},
};

impl Endpoint {
    /// A stored object as a client of `version` sees it. Usually these are the very same bytes.
    pub(crate) async fn present(&self, stored: Encoded, version: &Version) -> Result<Encoded> {
        if self.needs_converter(&stored, version) {
            return Encoded::new(&self.to_value(&stored, version).await?);
        }
        self.present_unconverted(stored, version)
    }

    /// Presents each object in place, with at most one call to the converter.
    pub(crate) async fn present_all(&self, objects: Vec<&mut Encoded>, version: &Version) -> Result<()> {
        let mut waiting = Vec::new();
        for object in objects {
            if self.needs_converter(object, version) {
                waiting.push(object);
            } else {
                *object = self.present_unconverted(object.clone(), version)?;
            }
        }
        if waiting.is_empty() {
            return Ok(());
        }
        let values = waiting.iter().map(|object| self.as_written(object)).collect::<Result<_>>()?;
        let converted = self.convert_all(values, version).await?;
        for (object, value) in waiting.into_iter().zip(converted) {
            *object = Encoded::new(&value)?;
        }
        Ok(())
    }

    fn needs_converter(&self, stored: &Encoded, version: &Version) -> bool {
        self.converter.is_some() && self.written_in(stored).view != version.view
    }

    fn written_in(&self, stored: &Encoded) -> &Version {
        self.version_of(stored.api_version()).unwrap_or(&self.definition.storage)
    }

    /// As [`present`](Self::present), for an object that needs no converter.
    pub(super) fn present_unconverted(&self, mut stored: Encoded, version: &Version) -> Result<Encoded> {
        if self.has(Capability::KeepsOldSchemas) {
            if self.converter.is_some() && version.view != self.definition.storage.view {
                // It was written in this very version, before another became the storage version.
                return Encoded::new(&self.as_written(&stored)?);
            }
            stored = self.conform(stored)?;
        }
        stored = stored.or_at_version(content_version);
        if stored.api_version() == version.api_version {
            return Ok(stored);
        }
        if self.converter.is_none()
            && version.same_schema_as_storage
            && let Some(relabelled) = stored.with_api_version(&version.api_version)
        {
            return Ok(relabelled);
        }
        Encoded::new(&relabel(self.as_written(&stored)?, version)?)
    }

    /// The schema may have gained a default or lost a field since the object was written.
    fn conform(&self, stored: Encoded) -> Result<Encoded> {
        let storage = &self.definition.storage;
        if let Some(known) = stored.conforming(storage.view) {
            return Ok(known);
        }
        let current = relabel(self.as_written(&stored)?, storage)?;
        if current == stored.decode::<Value>()? {
            stored.set_conforms_to(storage.view);
            return Ok(stored);
        }
        let copy = Encoded::new(&current)?;
        copy.set_conforms_to(storage.view);
        stored.keep_conforming(&copy);
        Ok(copy)
    }

    /// A stored object, parsed, and then pruned and defaulted in the version that it was written in.
    fn as_written(&self, stored: &Encoded) -> Result<Value> {
        let mut object: Value = stored.decode()?;
        if !stored.conforms_to(self.definition.storage.view) {
            let written = self.written_in(stored);
            fields::set(&mut object, "apiVersion", &*written.api_version);
            fields::set(&mut object, "kind", &*self.definition.kind);
            prune(&mut object, written)?;
            written.schema.apply_defaults(&mut object);
        }
        if stored.resource_version().is_none() {
            fields::set(fields::metadata(&mut object), "resourceVersion", content_version(stored));
        }
        Ok(object)
    }

    /// A stored object, parsed, defaulted and converted to `version`.
    pub(super) async fn to_value(&self, stored: &Encoded, version: &Version) -> Result<Value> {
        self.convert(self.as_written(stored)?, version).await
    }

    /// A validated object of `version`, ready for the Store.
    pub(super) async fn to_stored(&self, object: &Value, version: &Version) -> Result<Encoded> {
        let storage = &self.definition.storage;
        check_depth(object)?;
        let stored = Encoded::new(&*self.in_version(object, storage).await?)?;
        // Patches could otherwise grow an object without end, and past what a PUT can send back. The
        // largest must still have room to be marked for deletion.
        let limit = object_size::limit();
        if stored.json().len() > limit + if fields::is_deleting(object) { 1024 } else { 0 } {
            return Err(Error::too_large(format!(
                "an object may not be larger than {limit} bytes (--max-object-size)"
            )));
        }
        // It has just been pruned and defaulted, so reading it back need not do that again.
        if self.has(Capability::KeepsOldSchemas) && version.view == storage.view {
            stored.set_conforms_to(storage.view);
        }
        Ok(stored)
    }

    /// The answer to a dry run, which has lost and gained what it would have in the storage version.
    pub(super) async fn as_if_stored(&self, object: &Value, version: &Version) -> Result<Encoded> {
        let storage = &self.definition.storage;
        let Cow::Owned(mut stored) = self.in_version(object, storage).await? else { return Encoded::new(object) };
        storage.schema.apply_defaults(&mut stored);
        Encoded::new(&self.convert(stored, version).await?)
    }
}

fn check_depth(object: &Value) -> Result<()> {
    let mut content = object.as_object().into_iter().flatten().filter(|(key, _)| *key != "metadata");
    if content.any(|(_, value)| codec::depth(value) >= MAX_OBJECT_DEPTH) {
        return Err(Error::bad_request(format!("the object {}", codec::too_deep(MAX_OBJECT_DEPTH))));
    }
    Ok(())
}
