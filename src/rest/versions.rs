//! Between the version that the Store holds and the version that was asked for.

use std::{
    borrow::Cow,
    hash::{BuildHasher, Hash},
};

use serde_json::Value;

use super::{Call, Endpoint, MAX_BODY_BYTES, fields};
use crate::{
    api::{admission::Equivalents, definition::Version},
    base::{
        error::{Error, Result},
        object::Encoded,
    },
    semantics::{
        apply,
        codec::{self, MAX_OBJECT_DEPTH},
        schema::Node,
    },
};

impl Endpoint {
    /// A stored object as a client of `version` sees it. Usually these are the very same bytes.
    pub(crate) fn present(&self, mut stored: Encoded, version: &Version) -> Result<Encoded> {
        if self.built_in {
            stored = self.conform(stored)?;
        } else if stored.resource_version().is_none() {
            stored = stored.with_resource_version(&content_version(&stored));
        }
        if stored.api_version() == version.api_version {
            return Ok(stored);
        }
        let relabel = self.convert.is_none() && version.same_schema_as_storage;
        match relabel.then(|| stored.with_api_version(&version.api_version)).flatten() {
            Some(relabelled) => Ok(relabelled),
            None => Encoded::new(&self.to_value(&stored, version)?),
        }
    }

    /// The schema may have gained a default or lost a field since the object was written.
    fn conform(&self, stored: Encoded) -> Result<Encoded> {
        let storage = &self.definition.storage;
        if stored.conforms_to(storage.view) {
            return Ok(stored);
        }
        let current = self.to_value(&stored, storage)?;
        let conforming = if current == stored.decode::<Value>()? { stored } else { Encoded::new(&current)? };
        conforming.set_conforms_to(storage.view);
        Ok(conforming)
    }

    /// A stored object, parsed, defaulted and converted to `version`.
    pub(super) fn to_value(&self, stored: &Encoded, version: &Version) -> Result<Value> {
        let mut object: Value = stored.decode()?;
        let storage = &*self.definition.storage;
        if !stored.conforms_to(storage.view) {
            let written = self.version_of(stored.api_version()).unwrap_or(storage);
            fields::set(&mut object, "apiVersion", &*written.api_version);
            fields::set(&mut object, "kind", &*self.definition.kind);
            prune(&mut object, written)?;
            written.schema.apply_defaults(&mut object);
        }
        if stored.resource_version().is_none() {
            fields::set(fields::metadata(&mut object), "resourceVersion", content_version(stored));
        }
        self.convert(object, version)
    }

    /// A validated object of `version`, ready for the Store.
    pub(super) fn to_stored(&self, object: &Value, version: &Version) -> Result<Encoded> {
        let storage = &self.definition.storage;
        let mut content = object.as_object().into_iter().flatten().filter(|(key, _)| *key != "metadata");
        if content.any(|(_, value)| codec::depth(value) >= MAX_OBJECT_DEPTH) {
            return Err(Error::bad_request(format!("the object {}", codec::too_deep(MAX_OBJECT_DEPTH))));
        }
        let stored = Encoded::new(&*self.in_version(object, storage)?)?;
        // Patches could otherwise grow an object without end, and past what a PUT can send back. The
        // largest must still have room to be marked for deletion.
        if stored.json().len() > MAX_BODY_BYTES + if fields::is_deleting(object) { 1024 } else { 0 } {
            return Err(Error::too_large(format!("an object may not be larger than {MAX_BODY_BYTES} bytes")));
        }
        // Any other Store may hand the same bytes to a resource with another schema.
        if self.built_in && version.view == storage.view {
            stored.set_conforms_to(storage.view);
        }
        Ok(stored)
    }

    /// The answer to a dry run, which has lost and gained what it would have in the storage version.
    pub(super) fn as_if_stored(&self, object: &Value, version: &Version) -> Result<Encoded> {
        let storage = &self.definition.storage;
        let Cow::Owned(mut stored) = self.in_version(object, storage)? else { return Encoded::new(object) };
        storage.schema.apply_defaults(&mut stored);
        Encoded::new(&self.convert(stored, version)?)
    }

    pub(super) fn in_version<'a>(&self, object: &'a Value, version: &Version) -> Result<Cow<'a, Value>> {
        if object["apiVersion"] == version.api_version {
            return Ok(Cow::Borrowed(object));
        }
        self.convert(object.clone(), version).map(Cow::Owned)
    }

    pub(super) fn convert(&self, mut object: Value, to: &Version) -> Result<Value> {
        if object["apiVersion"] == to.api_version {
            return Ok(object);
        }
        if let Some(convert) = &self.convert {
            // As with a conversion webhook, only labels and annotations of the metadata may change.
            let mut metadata = object["metadata"].clone();
            object = convert(object, &to.api_version)?;
            for key in ["labels", "annotations"] {
                fields::copy(&object["metadata"], &mut metadata, key);
            }
            fields::set(&mut object, "metadata", metadata);
            fields::set(&mut object, "kind", &*self.definition.kind);
        }
        fields::set(&mut object, "apiVersion", &*to.api_version);
        prune(&mut object, to)?;
        Ok(object)
    }

    pub(super) fn version_of(&self, api_version: &str) -> Option<&Version> {
        self.definition.versions.iter().find(|version| version.api_version == api_version).map(|version| &**version)
    }
}

pub(super) fn prune(object: &mut Value, version: &Version) -> Result<()> {
    version.schema.prune(object, &mut Vec::new()).map_err(Error::internal)
}

/// Stands in for the version of an object whose Store keeps none, so that a stale write is still noticed.
fn content_version(object: &Encoded) -> String {
    version_from(hash(object.json()))
}

/// The same in every replica.
pub(super) fn hash(content: impl Hash) -> u64 {
    foldhash::quality::FixedState::default().hash_one(content)
}

/// A decimal that fits an int64, and is too large to be taken for a Store's own version.
pub(super) fn version_from(hash: u64) -> String {
    (hash >> 2 | 1 << 61).to_string()
}

impl apply::Versions for Endpoint {
    fn schema(&self, api_version: &str) -> Option<&Node> {
        self.version_of(api_version).map(|version| &version.schema)
    }

    fn convert(&self, object: &Value, api_version: &str) -> Result<Value> {
        let version =
            self.version_of(api_version).ok_or_else(|| Error::internal(format!("no version {api_version}")))?;
        let mut object = object.clone();
        if self.convert.is_some() {
            return self.convert(object, version);
        }
        fields::set(&mut object, "apiVersion", api_version);
        Ok(object)
    }

    fn has_status(&self, api_version: &str) -> bool {
        self.version_of(api_version).is_some_and(|version| version.status)
    }

    fn replicas_path(&self, api_version: &str) -> Option<&[String]> {
        Some(&self.version_of(api_version)?.scale.as_ref()?.spec_replicas)
    }
}

impl Call<'_> {
    fn is_own_kind(&self, object: &Value) -> bool {
        object["kind"] == self.endpoint.definition.kind
            && object["apiVersion"].as_str().is_some_and(|version| self.endpoint.version_of(version).is_some())
    }
}

impl Equivalents for Call<'_> {
    fn served(&self, subresource: &str) -> Vec<&str> {
        let has_it = |version: &Version| match subresource {
            "status" => version.status,
            "scale" => version.scale.is_some(),
            _ => true,
        };
        self.endpoint.definition.served().filter(|version| has_it(version)).map(|version| &*version.name).collect()
    }

    fn convert(&self, object: &Value, version: &str) -> Result<Value> {
        match self.endpoint.definition.versions.iter().find(|other| other.name == version) {
            Some(version) if self.is_own_kind(object) => self.endpoint.convert(object.clone(), version),
            _ => Ok(object.clone()),
        }
    }

    fn apply_defaults(&self, object: &mut Value) {
        let version = object["apiVersion"].as_str().and_then(|version| self.endpoint.version_of(version));
        if let Some(version) = version.filter(|_| self.is_own_kind(object)) {
            version.schema.apply_defaults(object);
        }
    }
}
