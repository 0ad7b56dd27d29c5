//! DELETE of one object.

use std::pin::pin;

use serde_json::Value;

use super::{
    Call, Outcome, commit::Attempt, content_version::is_current, fields, update::check_precondition,
};
use crate::{
    api::{
        admission::Operation,
        auth::Attributes,
        store::{Capability, Unreadable},
    },
    base::{
        error::{Error, Result, Subject},
        object::{Encoded, key_of},
        timestamp, timing,
    },
};

/// The garbage collector's finalizer for each propagation policy:
/// <https://kubernetes.io/docs/concepts/architecture/garbage-collection/#cascading-deletion>.
const POLICIES: [(&str, &str); 2] = [("Orphan", "orphan"), ("Foreground", "foregroundDeletion")];

impl Call<'_> {
    pub(super) async fn try_delete(self, name: &str) -> Result<Attempt> {
        let stored = match self.find(name).await {
            Err(error) if self.ctx.options.ignores_read_errors => {
                return Box::pin(self.delete_unreadable(name, error)).await;
            }
            found => found?.ok_or_else(Error::not_found)?,
        };
        self.with_memory(Some(&stored), None, pin!(self.delete_stored(name, &stored)))
            .await
    }

    /// Finalizers and admission are passed over, so it takes a verb of its own:
    /// <https://kubernetes.io/docs/reference/using-api/api-concepts/#force-deletion>.
    pub(super) async fn delete_unreadable(self, name: &str, error: Error) -> Result<Attempt> {
        let key = key_of(self.ctx.namespace(), name);
        let Some(unreadable) = error.source_as::<Unreadable>().filter(|it| it.key == key) else {
            return Err(error);
        };
        let options = &self.ctx.options;
        if options.dry_run
            || options.precondition_uid.is_some()
            || options.precondition_resource_version.is_some()
        {
            return Err(Error::bad_request(
                "an object that cannot be read cannot be deleted with dryRun or preconditions",
            ));
        }
        let unsafe_delete = Attributes {
            verb: "unsafe-delete-ignore-read-errors".into(),
            ..self.ctx.attributes.clone()
        };
        self.ctx.require(&unsafe_delete).await?;
        timing::begin_write()?;
        Attempt::of((unreadable.delete)().await.map(Outcome::Deleted))
    }

    async fn delete_stored(self, name: &str, stored: &Encoded) -> Result<Attempt> {
        let live = self.parse_live(stored).await?;
        self.check_preconditions(&live.value)?;
        self.run_delete_hooks(&live.value).await?;
        self.admit_unstored(
            self.review(Operation::Delete, name, Some(&live.value)),
            None,
        )
        .await?;

        if let Some(marked) = self.marked_for_deletion(&live.value)? {
            return self.commit(&live, marked).await;
        }
        if self.ctx.is_dry_run() {
            return self
                .present(live.stored)
                .await
                .map(|object| Attempt::Done(Outcome::Deleted(object)));
        }
        timing::begin_write()?;
        let last = match self.endpoint.store.delete(self.ctx, live.stored).await {
            Err(error) if error.is_stale() => return Ok(Attempt::Overtaken),
            deleted => deleted?,
        };
        let lingers =
            !self.endpoint.has(Capability::DeletesAtOnce) && fields::is_deleting(&last.decode()?);
        let last: Encoded = self.present(last).await?;
        Ok(Attempt::Done(if lingers {
            Outcome::Kept(last)
        } else {
            Outcome::Deleted(last)
        }))
    }

    fn check_preconditions(self, object: &Value) -> Result<()> {
        let options = &self.ctx.options;
        let (uid, version) = (
            fields::meta(object, "uid"),
            fields::meta(object, "resourceVersion"),
        );
        let subject = self
            .endpoint
            .definition
            .subject(fields::meta(object, "name"));
        check_precondition("UID", options.precondition_uid.as_deref(), uid)
            .and(check_precondition(
                "ResourceVersion",
                options
                    .precondition_resource_version
                    .as_deref()
                    .filter(|given| !is_current(given, version)),
                version,
            ))
            // Here kube-apiserver names the kind rather than the resource.
            .map_err(|error| {
                error.about(Subject {
                    resource: subject.kind,
                    ..subject
                })
            })
    }

    /// The object as it must stay while finalizers run, or `None` if it can go at once.
    fn marked_for_deletion(self, object: &Value) -> Result<Option<Value>> {
        let policy = self.ctx.propagation_policy();
        if !self.endpoint.runs_finalizers() {
            // Going ahead would have the garbage collector delete the very dependents that were to be kept.
            if policy == Some("Orphan") && !self.endpoint.store_owns_metadata {
                return Err(Error::bad_request(
                    "propagationPolicy Orphan needs a finalizer, and this resource cannot be updated",
                ));
            }
            return Ok(None);
        }
        let mut finalizers = fields::finalizers(object).to_vec();
        for (name, finalizer) in POLICIES.into_iter().filter(|_| policy.is_some()) {
            if policy != Some(name) {
                finalizers.retain(|other| other != finalizer);
            } else if !finalizers.iter().any(|other| other == finalizer) {
                finalizers.push(finalizer.into());
            }
        }
        if finalizers.is_empty() {
            return Ok(None);
        }
        let mut marked = object.clone();
        let metadata = fields::metadata(&mut marked);
        fields::set(metadata, "finalizers", finalizers);
        if !fields::is_deleting(object) {
            fields::set(metadata, "deletionTimestamp", timestamp::now());
            fields::set(metadata, "deletionGracePeriodSeconds", 0);
            fields::set(
                metadata,
                "generation",
                fields::generation(object).saturating_add(1),
            );
        }
        Ok(Some(marked))
    }
}
