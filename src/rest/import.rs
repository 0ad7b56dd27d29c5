//! Objects that were created somewhere else, and keep their identity here.

use serde_json::{Value, json};

use super::{Endpoint, fields};
use crate::{
    base::object::Encoded,
    semantics::{metadata, version::KubernetesVersion},
};

/// What can be wrong with an object that could be stored all the same.
pub(crate) enum Unfit {
    /// The path of a field that was dropped.
    UnknownField(String),
    /// What the schema has against it.
    Invalid(String),
}

impl Endpoint {
    /// An object of any version as the Store would hold it, with no resourceVersion. No hook runs.
    pub(crate) async fn import(
        &self,
        mut object: Value,
        validate: bool,
        max_bytes: usize,
    ) -> Result<(Encoded, Option<Unfit>), String> {
        let storage = &*self.definition.storage;
        let api_version = object["apiVersion"].as_str().unwrap_or_default();
        let given = self.version_of(api_version).ok_or_else(|| {
            let known: Vec<_> = self.definition.versions.iter().map(|version| version.name.as_str()).collect();
            format!(
                "apiVersion: {} has no version {api_version}, only {}; correct it, convert the object, or add the \
                 version to the CRD",
                self.definition.name(),
                known.join(", ")
            )
        })?;
        let mut unknown = Vec::new();
        given
            .schema
            .prune(&mut object, &mut unknown)
            .map_err(|why| malformed(&object["metadata"]).unwrap_or(why))?;
        given.schema.apply_defaults(&mut object);
        for key in ["resourceVersion", "selfLink"] {
            fields::set(fields::metadata(&mut object), key, Value::Null);
        }
        self.check_metadata(&object["metadata"], &unknown)?;
        // A newer cluster keeps an object that was stored before its stricter checks, and so does an import.
        let kubernetes = KubernetesVersion::BASELINE;
        let causes = if validate {
            given
                .schema
                .validate(&object, None, kubernetes, Vec::new(), &mut Vec::new())
        } else {
            Vec::new()
        };
        if given.view != storage.view {
            if self.converter.is_some() {
                object = self
                    .convert(object, storage)
                    .await
                    .map_err(|error| error.to_string())?;
            } else {
                fields::set(&mut object, "apiVersion", &*storage.api_version);
                storage.schema.prune(&mut object, &mut unknown)?;
            }
            storage.schema.apply_defaults(&mut object);
        }
        let invalid = causes
            .first()
            .map(|cause| Unfit::Invalid(cause.to_string()));
        let stored = self
            .to_stored(&object, storage, max_bytes, None)
            .await
            .map_err(|error| error.to_string())?;
        Ok((
            stored,
            unknown
                .into_iter()
                .next()
                .map(Unfit::UnknownField)
                .or(invalid),
        ))
    }

    /// `unknown` are the paths of the fields that were dropped, one of which may be the missing one, misspelt.
    fn check_metadata(&self, metadata: &Value, unknown: &[String]) -> Result<(), String> {
        let why = if metadata["name"].is_null() {
            "metadata.name is missing, and import generates no names; add it".into()
        } else if metadata["namespace"].is_null() && self.definition.namespaced {
            "metadata.namespace is missing, and import has no default namespace; add it".into()
        } else if let Some(cause) =
            metadata::validate(metadata, None, self.definition.namespaced).first()
        {
            cause.to_string()
        } else {
            return Ok(());
        };
        // The dropped field may be `metadata` itself, or a field of it that is not indented.
        let suspects = unknown
            .iter()
            .filter(|path| path.starts_with("metadata.") || !path.contains('.'));
        let suspects: String = suspects
            .take(3)
            .map(|path| format!("unknown field {path:?}, and "))
            .collect();
        Err(suspects + &why)
    }
}

/// Which field of `metadata` cannot be decoded, and what it should be. Go's words for that do not always name it.
fn malformed(metadata: &Value) -> Option<String> {
    let decodes = |mut metadata: Value| metadata::coerce(&mut metadata, &mut Vec::new()).is_ok();
    find_malformed("metadata", metadata, &decodes)
}

/// `decodes` tells whether metadata that has nothing but a given value, at `path`, can be decoded.
fn find_malformed(path: &str, value: &Value, decodes: &dyn Fn(Value) -> bool) -> Option<String> {
    match value {
        _ if decodes(value.clone()) => None,
        Value::Object(fields) if decodes(json!({})) => fields.iter().find_map(|(key, field)| {
            find_malformed(&format!("{path}.{key}"), field, &|field| {
                decodes(json!({key: field}))
            })
        }),
        Value::Array(items) if decodes(json!([])) => {
            items.iter().enumerate().find_map(|(index, item)| {
                find_malformed(&format!("{path}[{index}]"), item, &|item| {
                    decodes(json!([item]))
                })
            })
        }
        _ => {
            let samples = [
                (json!("text"), "a string, in quotes"),
                (
                    json!("2006-01-02T15:04:05Z"),
                    "a time in RFC 3339, such as 2006-01-02T15:04:05Z",
                ),
                (json!(1), "an integer"),
                (json!(true), "true or false"),
                (json!([]), "a list"),
                (json!({}), "a map"),
            ];
            let (_, wanted) = samples
                .into_iter()
                .find(|(sample, _)| decodes(sample.clone()))?;
            let found = match value {
                Value::Object(_) => "a map".into(),
                Value::Array(_) => "a list".into(),
                scalar => format!("{:.64}", scalar.to_string()),
            };
            Some(format!("{path} is {found}, but must be {wanted}"))
        }
    }
}
