//! Everyone who has a say in a write: admission, the Delegate's hooks and the schema.

use std::collections::HashSet;

use compact_str::CompactString;
use serde_json::Value;

use super::{Call, Part, fields, versions::prune};
use crate::{
    api::admission::{Operation, Review},
    base::{
        error::{Cause, Error, Result, Subject},
        names,
    },
    semantics::{apply, metadata},
};

impl Call<'_> {
    pub(super) fn review<'a>(&'a self, operation: Operation, name: &'a str, old: Option<&'a Value>) -> Review<'a> {
        let (api_version, kind) = (&self.version.api_version, &self.endpoint.definition.kind);
        Review { ctx: self.ctx, operation, name, api_version, kind, old, versions: self }
    }

    /// Mutating admission, for a create or an update.
    pub(super) async fn admit(self, old: Option<&Value>, new: &mut Value) -> Result<()> {
        self.drop_repeated_owners(new);
        let Some(admission) = self.admission else { return Ok(()) };
        let name = CompactString::from(fields::meta(new, "name"));
        let review = self.review(operation(old), &name, old);
        let managed = if admission.may_mutate(review) { new["metadata"]["managedFields"].clone() } else { Value::Null };
        if admission.mutate(review, Some(new)).await? {
            prune(new, self.version)?;
            self.drop_repeated_owners(new);
            self.version.schema.apply_defaults(new);
            if new["metadata"].get("managedFields").is_some_and(|changed| !apply::is_valid(changed)) {
                self.ctx.warn(".metadata.managedFields was in an invalid state after admission; the change was undone");
                fields::set(fields::metadata(new), "managedFields", managed);
            }
            self.ensure_namespace(new)?;
        }
        Ok(())
    }

    /// Only exact repeats go: two references that share no more than a uid both stay.
    fn drop_repeated_owners(self, object: &mut Value) {
        let owners = object.get_mut("metadata").and_then(|metadata| metadata.get_mut("ownerReferences"));
        let Some(owners) = owners.and_then(Value::as_array_mut).filter(|owners| owners.len() > 1) else { return };
        let (mut seen, mut repeated) = (HashSet::new(), Vec::new());
        owners.retain(|owner| {
            let first = seen.insert(owner.clone());
            repeated.extend(owner["uid"].as_str().filter(|_| !first).map(str::to_owned));
            first
        });
        if !repeated.is_empty() {
            let uids = repeated.join(", ");
            self.ctx.warn(format!(".metadata.ownerReferences contains duplicate entries, which were dropped: {uids}"));
        }
    }

    /// Both phases of admission, for a request that stores no new object.
    pub(super) async fn admit_whole(self, review: Review<'_>, mut object: Option<&mut Value>) -> Result<()> {
        let Some(admission) = self.admission else { return Ok(()) };
        admission.mutate(review, object.as_deref_mut()).await?;
        admission.validate(review, object.as_deref()).await
    }

    /// The Delegate's `mutate` hooks, which are only ever shown their own kind.
    pub(super) async fn mutate(self, old: Option<&Value>, new: &mut Value, part: Part) -> Result<()> {
        self.check_kind(new)?;
        let (endpoint, storage) = (self.endpoint, &self.endpoint.definition.storage);
        for hook in &endpoint.mutators {
            let stored_old = old.map(|old| endpoint.in_version(old, storage)).transpose()?;
            let mutating = hook(self.ctx, stored_old.as_deref(), &*endpoint.in_version(new, storage)?);
            let mutated = match mutating.await {
                Ok(mutated) => mutated,
                // If the object did not even fit the hook's type, the schema says why more clearly.
                Err(error) if error.code() == 400 => return Error::check(self.causes(old, new, part)).and(Err(error)),
                Err(error) => return Err(error),
            };
            *new = endpoint.convert(mutated, self.version)?;
            prune(new, self.version)?;
            self.version.schema.apply_defaults(new);
            self.ensure_namespace(new)?;
        }
        Ok(())
    }

    /// The schema, the metadata rules and the Delegate's `validate` hooks.
    pub(super) async fn validate(self, old: Option<&Value>, new: &Value, part: Part) -> Result<()> {
        Error::check(self.causes(old, new, part))?;
        if part != Part::Status {
            for warning in metadata::warnings(&new["metadata"], old.map(|old| &old["metadata"])) {
                self.ctx.warn(warning);
            }
        }
        let (endpoint, storage) = (self.endpoint, &self.endpoint.definition.storage);
        for hook in &endpoint.validators {
            let old = old.map(|old| endpoint.in_version(old, storage)).transpose()?;
            hook(self.ctx, old.as_deref(), &*endpoint.in_version(new, storage)?).await?;
        }
        Ok(())
    }

    /// Validating admission, for a create or an update.
    pub(super) async fn approve(self, old: Option<&Value>, new: &Value) -> Result<()> {
        let Some(admission) = self.admission else { return Ok(()) };
        admission.validate(self.review(operation(old), fields::meta(new, "name"), old), Some(new)).await
    }

    /// The refusal names the object as what it claims to be.
    fn check_kind(self, object: &Value) -> Result<()> {
        let expected = [("kind", &self.endpoint.definition.kind), ("apiVersion", &self.version.api_version)];
        let wrong = expected.into_iter().filter(|(key, wanted)| object[key] != **wanted);
        let causes = wrong.map(|(key, wanted)| Cause::invalid(key, &object[key], &format!("must be {wanted}")));
        Error::check(causes.collect()).map_err(|error| {
            let (kind, api_version) = (object["kind"].as_str().unwrap_or_default(), object["apiVersion"].as_str());
            let group = api_version.and_then(|version| version.split_once('/')).map_or("", |(group, _)| group);
            error.about(Subject { group, resource: kind, kind, name: fields::meta(object, "name") })
        })
    }

    fn causes(self, old: Option<&Value>, new: &Value, part: Part) -> Vec<Cause> {
        let definition = &self.endpoint.definition;
        let mut causes = metadata::validate(&new["metadata"], old.map(|old| &old["metadata"]), definition.namespaced);
        let name = fields::meta(new, "name");
        if old.is_none() && !self.endpoint.needs_plain_name() && names::path_segment(name).is_empty() {
            causes.retain(|cause| cause.field != "metadata.name");
        }
        let mut warnings = Vec::new();
        let mut causes = match (part, old) {
            (Part::Status, Some(old)) => self.version.schema.validate_status(new, old, causes, &mut warnings),
            _ => self.version.schema.validate(new, old, causes, &mut warnings),
        };
        warnings.into_iter().for_each(|warning| self.ctx.warn(warning));
        causes.extend(self.version.scale.iter().flat_map(|paths| super::scale::causes(paths, new, part)));
        causes
    }
}

fn operation(old: Option<&Value>) -> Operation {
    if old.is_some() { Operation::Update } else { Operation::Create }
}
