//! What the server sets in an object, and what it keeps a client from changing.
//!
//! Kubernetes calls these rules a strategy. Those for custom resources are in
//! <https://github.com/kubernetes/apiextensions-apiserver/blob/master/pkg/registry/customresource/strategy.go>.

use serde_json::Value;

use super::{Call, content_version::is_current, fields};
use crate::{
    base::{
        error::{Cause, Error, Result, Subject},
        timestamp,
    },
    semantics::apply,
};

/// What a write may change:
/// <https://kubernetes.io/docs/tasks/extend-kubernetes/custom-resources/custom-resource-definitions/#status-subresource>.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    /// All but the status, if that is a subresource.
    Main,
    Status,
    /// Everything at once, which only the server itself may do.
    Whole,
}

impl Call<'_> {
    /// Stamps and validates a new object that has been through mutating admission.
    pub(super) async fn prepare_for_create(self, object: &mut Value, part: Part) -> Result<()> {
        let drops_status = self.version.status && part != Part::Whole;
        if drops_status {
            fields::set(object, "status", Value::Null);
        }
        clear_system_metadata(object);
        if !self.endpoint.store_owns_metadata {
            let metadata = fields::metadata(object);
            fields::set(metadata, "uid", uuid::Uuid::new_v4().to_string());
            fields::set(metadata, "creationTimestamp", timestamp::now());
            fields::set(metadata, "generation", 1);
        }
        self.run_mutate_hooks(None, object, part).await?;
        self.validate(None, object, part).await?;
        self.validating_admission(None, object).await?;
        // Kubernetes defaults an object as it reads it back, so a default status appears at once, but unchecked.
        if drops_status {
            self.version.schema.apply_defaults(object);
        }
        Ok(())
    }

    /// Checks the resourceVersion of `new`, and puts back what this write may not change.
    pub(super) async fn prepare_for_update(
        self,
        old: &Value,
        new: &mut Value,
        part: Part,
    ) -> Result<()> {
        self.check_resource_version(old, new)?;
        match part {
            Part::Status => {
                // The rest goes first, so that three copies are never held at once.
                let status = fields::map(new).remove_entry("status");
                let managed = fields::map(fields::metadata(new)).remove_entry("managedFields");
                drop(new.take());
                *new = old.clone();
                fields::map(new).remove("status");
                fields::map(new).extend(status);
                let metadata = fields::map(fields::metadata(new));
                metadata.remove("managedFields");
                metadata.extend(managed);
            }
            Part::Main if self.version.status => fields::copy(old, new, "status"),
            Part::Main | Part::Whole => {}
        }
        keep_system_metadata(old, new);
        self.run_mutate_hooks(Some(old), new, part).await?;
        self.set_generation(old, new);
        apply::ignore_timestamp_changes(old, new);
        Ok(())
    }

    /// The generation counts changes to anything but the metadata and the status subresource.
    pub(super) fn set_generation(self, old: &Value, new: &mut Value) {
        if self.endpoint.store_owns_metadata {
            return;
        }
        let counts =
            |key: &&String| *key != "metadata" && !(self.version.status && *key == "status");
        let has_changed = keys(old)
            .filter(counts)
            .any(|key| old.get(key) != new.get(key))
            || keys(new).filter(counts).any(|key| old.get(key).is_none());
        if has_changed {
            fields::set(
                fields::metadata(new),
                "generation",
                fields::generation(old).saturating_add(1),
            );
        } else {
            fields::copy(&old["metadata"], fields::metadata(new), "generation");
        }
    }

    /// A custom resource allows no unconditional update.
    fn check_resource_version(self, old: &Value, new: &Value) -> Result<()> {
        match fields::meta(new, "resourceVersion") {
            given if is_current(given, fields::meta(old, "resourceVersion")) => Ok(()),
            "" | "0" => {
                let cause = Cause::invalid(
                    "metadata.resourceVersion",
                    &0,
                    "must be specified for an update",
                );
                let subject = self.endpoint.definition.subject(fields::meta(old, "name"));
                Err(Error::invalid_fields(vec![cause]).about(Subject {
                    kind: subject.resource,
                    ..subject
                }))
            }
            _ => Err(Error::stale()),
        }
    }
}

fn keys(object: &Value) -> impl Iterator<Item = &String> {
    object
        .as_object()
        .into_iter()
        .flat_map(|fields| fields.keys())
}

/// Follows `WipeObjectMetaSystemFields` in <https://github.com/kubernetes/apiserver/blob/master/pkg/registry/rest/meta.go>.
pub(super) fn clear_system_metadata(object: &mut Value) {
    const SYSTEM: [&str; 5] = [
        "uid",
        "creationTimestamp",
        "deletionTimestamp",
        "deletionGracePeriodSeconds",
        "selfLink",
    ];
    fields::map(fields::metadata(object)).retain(|key, _| !SYSTEM.contains(&key.as_str()));
}

/// Follows `BeforeUpdate` in <https://github.com/kubernetes/apiserver/blob/master/pkg/registry/rest/update.go>.
fn keep_system_metadata(old: &Value, new: &mut Value) {
    let (old, new) = (&old["metadata"], fields::metadata(new));
    for key in [
        "resourceVersion",
        "generation",
        "creationTimestamp",
        "selfLink",
    ] {
        fields::copy(old, new, key);
    }
    if old.get("deletionTimestamp").is_some() {
        fields::copy(old, new, "deletionTimestamp");
    }
    for key in ["uid", "deletionGracePeriodSeconds"] {
        if new[key].is_null() || new[key] == "" {
            fields::copy(old, new, key);
        }
    }
}
