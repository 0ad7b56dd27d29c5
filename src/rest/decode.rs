//! From a request's body to an object that is pruned and defaulted.

use bytes::Bytes;
use serde_json::Value;

use super::{Call, fields};
use crate::{
    api::context::{Context, FieldValidation},
    base::{
        blocking,
        error::{Error, Result},
    },
    semantics::codec::{self, Parsed},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Syntax {
    Json,
    Yaml,
}

#[derive(Clone)]
pub(crate) struct Body {
    pub bytes: Bytes,
    pub syntax: Syntax,
}

impl Body {
    /// YAML aliases may add at most `max_bytes`.
    pub(crate) fn parse(&self, max_bytes: usize) -> Result<Parsed, String> {
        blocking::if_large(self.bytes.len(), || match self.syntax {
            Syntax::Json => codec::json::parse(&self.bytes),
            Syntax::Yaml => codec::yaml::parse(&self.bytes, max_bytes),
        })
    }
}

impl Call<'_> {
    pub(super) fn parse(self, body: &Body) -> Result<Parsed, String> {
        body.parse(self.max_object_bytes)
    }

    /// The object of a create or an update.
    pub(super) fn decode(self, body: &Body) -> Result<Value> {
        let kind = &self.endpoint.definition.kind;
        let refuse = |why| {
            Error::bad_request(format!(
                "{kind} in version {:?} cannot be handled as a {kind}: {why}",
                self.version.name
            ))
        };
        let parsed = self.parse(body).map_err(refuse)?;
        let decoded = check_type(&parsed.value, &self.version.api_version)
            .and_then(|()| self.normalize(parsed));
        let mut object = decoded.map_err(refuse)?;
        if let Some(notes) = &self.ctx.audit {
            notes.object(&mut object);
        }
        Ok(object)
    }

    /// Prunes and defaults, and deals with what was unknown or repeated as `fieldValidation` says.
    pub(super) fn normalize(
        self,
        Parsed {
            mut value,
            duplicates,
        }: Parsed,
    ) -> Result<Value, String> {
        check_object(&value)?;
        let mut unknown = Vec::new();
        self.version.schema.prune(&mut value, &mut unknown)?;
        report(self.ctx, duplicates, &unknown)?;
        self.version.schema.apply_defaults(&mut value);
        Ok(value)
    }

    /// Gives the object the request's namespace, unless it names another.
    pub(super) fn ensure_namespace(self, object: &mut Value) -> Result<()> {
        match (fields::meta(object, "namespace"), self.ctx.namespace()) {
            (given, Some(wanted)) if given == wanted => {}
            ("", wanted) | (_, wanted @ None) => {
                fields::set(fields::metadata(object), "namespace", wanted)
            }
            _ => {
                return Err(Error::bad_request(
                    "the namespace of the provided object does not match the namespace sent on the request",
                ));
            }
        }
        Ok(())
    }
}

fn check_object(object: &Value) -> Result<(), String> {
    if !object.is_object() {
        return Err("the body must be an object".into());
    }
    if object["kind"].as_str().is_none_or(str::is_empty) {
        return Err("Object 'Kind' is missing".into());
    }
    Ok(())
}

pub(super) fn check_type(object: &Value, api_version: &str) -> Result<(), String> {
    check_object(object)?;
    match object["apiVersion"].as_str().unwrap_or_default() {
        given if given == api_version => Ok(()),
        given => Err(format!(
            "the API version in the data ({given}) does not match the expected API version ({api_version})"
        )),
    }
}

pub(super) fn check_name(object: &Value, name: &str) -> Result<()> {
    match fields::meta(object, "name") {
        given if given == name => Ok(()),
        given => Err(Error::bad_request(format!(
            "the name of the object ({given}) does not match the name on the URL ({name})"
        ))),
    }
}

pub(super) fn report(
    ctx: &Context,
    duplicates: Vec<String>,
    unknown: &[String],
) -> Result<(), String> {
    /// Go reports no more than this either.
    const MAX_REPORTED: usize = 100;
    if duplicates.is_empty() && unknown.is_empty() {
        return Ok(());
    }
    let faults = duplicates
        .into_iter()
        .chain(unknown.iter().map(|path| format!("unknown field {path:?}")));
    let faults = faults.take(MAX_REPORTED);
    match ctx.options.field_validation {
        FieldValidation::Ignore => {}
        FieldValidation::Warn => faults.for_each(|fault| ctx.warn(fault)),
        FieldValidation::Strict => {
            return Err(format!(
                "strict decoding error: {}",
                faults.collect::<Vec<_>>().join(", ")
            ));
        }
    }
    Ok(())
}
