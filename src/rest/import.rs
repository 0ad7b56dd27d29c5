//! Objects that were created somewhere else, and keep their identity here.

use serde_json::Value;

use super::{Endpoint, fields};
use crate::{base::object::Encoded, semantics::metadata};

/// What can be wrong with an object that could be stored all the same.
pub(crate) enum Unfit {
    /// The path of a field that was dropped.
    UnknownField(String),
    /// What the schema has against it.
    Invalid(String),
}

impl Endpoint {
    /// An object of any version as the Store would hold it, with no resourceVersion. No hook runs.
    pub(crate) async fn import(&self, mut object: Value, validate: bool) -> Result<(Encoded, Option<Unfit>), String> {
        let storage = &*self.definition.storage;
        let api_version = object["apiVersion"].as_str().unwrap_or_default();
        let given = self.version_of(api_version).ok_or_else(|| {
            format!("{} has no version {api_version}: add it to the CRD, or convert the object", self.definition.name())
        })?;
        let mut unknown = Vec::new();
        given.schema.prune(&mut object, &mut unknown)?;
        given.schema.apply_defaults(&mut object);
        for key in ["resourceVersion", "selfLink"] {
            fields::set(fields::metadata(&mut object), key, Value::Null);
        }
        if let Some(cause) = metadata::validate(&object["metadata"], None, self.definition.namespaced).first() {
            return Err(cause.to_string());
        }
        let causes =
            if validate { given.schema.validate(&object, None, Vec::new(), &mut Vec::new()) } else { Vec::new() };
        if given.view != storage.view {
            if self.converter.is_some() {
                object = self.convert(object, storage).await.map_err(|error| error.to_string())?;
            } else {
                fields::set(&mut object, "apiVersion", &*storage.api_version);
                storage.schema.prune(&mut object, &mut unknown)?;
            }
            storage.schema.apply_defaults(&mut object);
        }
        let invalid = causes.first().map(|cause| Unfit::Invalid(cause.to_string()));
        let stored = self.to_stored(&object, storage).await.map_err(|error| error.to_string())?;
        Ok((stored, unknown.into_iter().next().map(Unfit::UnknownField).or(invalid)))
    }
}
