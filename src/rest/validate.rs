//! What an object must satisfy whoever writes it: its schema, and the rules for metadata.

use serde_json::Value;

use super::{Call, Part, fields};
use crate::{
    base::{
        error::{Cause, Error, Result, Subject},
        names, timing,
    },
    semantics::metadata,
};

impl Call<'_> {
    /// The schema and the metadata rules, and then the program's `validate` hooks.
    pub(super) async fn validate(self, old: Option<&Value>, new: &Value, part: Part) -> Result<()> {
        timing::check_deadline()?;
        Error::check(self.causes(old, new, part))?;
        if part != Part::Status {
            for warning in metadata::warnings(&new["metadata"], old.map(|old| &old["metadata"])) {
                self.ctx.warn(warning);
            }
        }
        self.run_validate_hooks(old, new).await
    }

    /// The refusal names the object as what it claims to be.
    pub(super) fn check_kind(self, object: &Value) -> Result<()> {
        let expected = [
            ("kind", &self.endpoint.definition.kind),
            ("apiVersion", &self.version.api_version),
        ];
        let wrong = expected
            .into_iter()
            .filter(|(key, wanted)| object[key] != **wanted);
        let causes = wrong
            .map(|(key, wanted)| Cause::invalid(key, &object[key], &format!("must be {wanted}")));
        Error::check(causes.collect()).map_err(|error| {
            let (kind, api_version) = (
                object["kind"].as_str().unwrap_or_default(),
                object["apiVersion"].as_str(),
            );
            let group = api_version
                .and_then(|version| version.split_once('/'))
                .map_or("", |(group, _)| group);
            error.about(Subject {
                group,
                resource: kind,
                kind,
                name: fields::meta(object, "name"),
            })
        })
    }

    pub(super) fn causes(self, old: Option<&Value>, new: &Value, part: Part) -> Vec<Cause> {
        let definition = &self.endpoint.definition;
        let mut causes = metadata::validate(
            &new["metadata"],
            old.map(|old| &old["metadata"]),
            definition.namespaced,
        );
        let name = fields::meta(new, "name");
        if old.is_none()
            && !self.endpoint.needs_plain_name()
            && names::path_segment(name).is_empty()
        {
            causes.retain(|cause| cause.field != "metadata.name");
        }
        let mut warnings = Vec::new();
        let mut causes = match (part, old) {
            (Part::Status, Some(old)) => self.version.schema.validate_status(
                new,
                old,
                self.kubernetes,
                causes,
                &mut warnings,
            ),
            _ => self
                .version
                .schema
                .validate(new, old, self.kubernetes, causes, &mut warnings),
        };
        warnings
            .into_iter()
            .for_each(|warning| self.ctx.warn(warning));
        causes.extend(
            self.version
                .scale
                .iter()
                .flat_map(|paths| super::scale::causes(paths, new, part)),
        );
        causes
    }
}
