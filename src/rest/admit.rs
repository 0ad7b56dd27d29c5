//! The cluster's say in a write: namespace lifecycle, webhooks, policies and quota.
//!
//! The order of the phases is Kubernetes':
//! <https://kubernetes.io/docs/reference/access-authn-authz/admission-controllers/#admission-control-phases>

use std::collections::HashSet;

use compact_str::CompactString;
use serde_json::Value;

use super::{Call, convert::prune, fields};
use crate::{
    api::{
        admission::{Operation, Review},
        definition::Version,
    },
    base::{
        error::{Error, Result},
        timing::outside_sli,
    },
    semantics::{apply, metadata},
};

/// An object has been through mutating admission.
///
/// As in Kubernetes, what that added is validated as it stands, so that a null is refused rather than dropped.
#[must_use = "the object must be pruned once it has been validated"]
#[derive(Clone, Copy)]
pub(super) struct Admitted {
    is_mutated: bool,
}

impl Admitted {
    pub(super) fn prune(self, validated: &mut Value, version: &Version) -> Result<()> {
        if self.is_mutated {
            prune(validated, version)
        } else {
            Ok(())
        }
    }
}

impl Call<'_> {
    pub(super) fn review<'a>(
        &'a self,
        operation: Operation,
        name: &'a str,
        old: Option<&'a Value>,
    ) -> Review<'a> {
        let (api_version, kind) = (&self.version.api_version, &self.endpoint.definition.kind);
        Review {
            ctx: self.ctx,
            operation,
            name,
            api_version,
            kind,
            old,
            versions: self,
            kubernetes: self.kubernetes,
            max_object_bytes: self.max_object_bytes,
        }
    }

    /// For a create or an update.
    pub(super) async fn mutating_admission(
        self,
        old: Option<&Value>,
        new: &mut Value,
    ) -> Result<Admitted> {
        self.drop_repeated_owners(new);
        let Some(admission) = self.admission else {
            return Ok(Admitted { is_mutated: false });
        };
        let name = CompactString::from(fields::meta(new, "name"));
        let review = self.review(operation(old), &name, old);
        let managed = if admission.may_mutate(review) {
            new["metadata"]["managedFields"].clone()
        } else {
            Value::Null
        };
        let is_mutated = outside_sli(admission.mutate(review, Some(new))).await?;
        if is_mutated {
            metadata::coerce(fields::metadata(new), &mut Vec::new())
                .map_err(Error::internal_shown)?;
            self.drop_repeated_owners(new);
            self.version.schema.apply_defaults(new);
            if new["metadata"]
                .get("managedFields")
                .is_some_and(|changed| !apply::is_valid(changed))
            {
                self.ctx.warn(".metadata.managedFields was in an invalid state after admission; the change was undone");
                fields::set(fields::metadata(new), "managedFields", managed);
            }
            self.ensure_namespace(new)?;
        }
        Ok(Admitted { is_mutated })
    }

    /// Only exact repeats go: two references that share no more than a uid both stay.
    fn drop_repeated_owners(self, object: &mut Value) {
        let owners = object
            .get_mut("metadata")
            .and_then(|metadata| metadata.get_mut("ownerReferences"));
        let Some(owners) = owners
            .and_then(Value::as_array_mut)
            .filter(|owners| owners.len() > 1)
        else {
            return;
        };
        let (mut seen, mut repeated) = (HashSet::new(), Vec::new());
        owners.retain(|owner| {
            let first = seen.insert(owner.clone());
            repeated.extend(owner["uid"].as_str().filter(|_| !first).map(str::to_owned));
            first
        });
        if !repeated.is_empty() {
            let uids = repeated.join(", ");
            self.ctx.warn(format!(
                ".metadata.ownerReferences contains duplicate entries, which were dropped: {uids}"
            ));
        }
    }

    /// Both phases of admission, for a request that stores no new object.
    pub(super) async fn admit_unstored(
        self,
        review: Review<'_>,
        mut object: Option<&mut Value>,
    ) -> Result<()> {
        let Some(admission) = self.admission else {
            return Ok(());
        };
        outside_sli(admission.mutate(review, object.as_deref_mut())).await?;
        outside_sli(admission.validate(review, object.as_deref())).await
    }

    /// For a create or an update.
    pub(super) async fn validating_admission(self, old: Option<&Value>, new: &Value) -> Result<()> {
        let Some(admission) = self.admission else {
            return Ok(());
        };
        let review = self.review(operation(old), fields::meta(new, "name"), old);
        outside_sli(admission.validate(review, Some(new))).await
    }
}

fn operation(old: Option<&Value>) -> Operation {
    if old.is_some() {
        Operation::Update
    } else {
        Operation::Create
    }
}
