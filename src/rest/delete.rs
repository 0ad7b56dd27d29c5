//! DELETE, of one object or of a collection.

use std::pin::pin;

use futures::{StreamExt, TryStreamExt};
use serde_json::Value;

use super::{
    Call, Outcome, Page, commit::Attempt, content_version::is_current, fields,
    update::check_precondition,
};
use crate::{
    api::{
        admission::Operation,
        store::{Capability, ListOptions},
    },
    base::{
        error::{Error, Result, Subject},
        object::Encoded,
        timestamp, timing,
    },
};

/// The garbage collector's finalizer for each propagation policy:
/// <https://kubernetes.io/docs/concepts/architecture/garbage-collection/#cascading-deletion>.
const POLICIES: [(&str, &str); 2] = [("Orphan", "orphan"), ("Foreground", "foregroundDeletion")];

/// A collection of up to this many is deleted strictly in order, as in Go. A larger one is deleted
/// this many at a time, so that the deletes share commits and finish within the request's time.
const BATCH: usize = 64;

impl Call<'_> {
    /// Deletes what `options` select, and answers with those objects as they were.
    pub(crate) async fn delete_collection(self, mut options: ListOptions) -> Result<Page> {
        let mut selected = Vec::new();
        let meta = loop {
            let mut page = self.list(&options).await?;
            selected.extend(page.collect_objects().await?);
            let meta = page.meta().clone();
            // With no limit the caller means everything, even if the Store prefers pages.
            match &meta.continue_token {
                Some(token)
                    if options.limit.is_none()
                        && options.continue_token.as_ref() != Some(token) =>
                {
                    options = ListOptions {
                        continue_token: Some(token.clone()),
                        resource_version: None,
                        exact: false,
                        ..options
                    };
                }
                _ => break meta,
            }
        };
        let at_once = if selected.len() > BATCH { BATCH } else { 1 };
        let deletes = futures::stream::iter(selected.clone()).map(|object| async move {
            // A Store in memory never waits, and the deadline could not otherwise end this.
            tokio::task::yield_now().await;
            match self.delete(object.name()).await {
                Err(error) if !error.is_not_found() => Err(error),
                _ => Ok(()),
            }
        });
        deletes.buffered(at_once).try_collect::<()>().await?;
        Ok(Page::of(selected, meta))
    }

    pub(super) async fn try_delete(self, name: &str) -> Result<Attempt> {
        let stored = self.find(name).await?.ok_or_else(Error::not_found)?;
        self.with_memory(Some(&stored), 0, pin!(self.delete_stored(name, &stored)))
            .await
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
