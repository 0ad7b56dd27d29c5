//! The last step of a write: whether there is anything to store, and storing it.

use serde_json::Value;

use super::{Call, Outcome, content_version::is_content_version, fields};
use crate::{
    api::store::{Capability, Verb},
    base::{error::Result, object::Encoded, timing},
    semantics::apply,
};

/// A generation can gain a digit, and nothing else that may differ in a rewrite changes its length.
const LENGTH_TOLERANCE: usize = 1;

/// The object before a write.
pub(super) struct Live {
    pub stored: Encoded,
    /// In the request's version.
    pub value: Value,
}

/// How one attempt at a write ended.
pub(super) enum Attempt {
    Done(Outcome),
    /// Someone else wrote the object after it was read, so the write starts again.
    Overtaken,
}

impl Attempt {
    pub(super) fn of(written: Result<Outcome>) -> Result<Self> {
        match written {
            Err(error) if error.is_stale() => Ok(Self::Overtaken),
            written => written.map(Self::Done),
        }
    }
}

impl Call<'_> {
    pub(super) async fn parse_live(self, stored: &Encoded) -> Result<Live> {
        let mut value = self.endpoint.to_value(stored, self.version).await?;
        timing::check_deadline()?;
        self.ensure_namespace(&mut value)?;
        Ok(Live {
            stored: stored.clone(),
            value,
        })
    }

    /// Stores `new`, unless nothing changed. Taking the last finalizer off deletes the object instead.
    pub(super) async fn commit(self, live: &Live, new: Value) -> Result<Attempt> {
        let endpoint = self.endpoint;
        if self.ctx.is_dry_run() {
            return Ok(Attempt::Done(Outcome::Kept(
                endpoint.as_if_stored(&new, self.version).await?,
            )));
        }
        timing::begin_write()?;
        let is_finalized = endpoint.runs_finalizers()
            && endpoint.store_verbs.contains(Verb::Delete)
            && fields::is_deleting(&live.value)
            && fields::finalizers(&new).is_empty();
        let written = if is_finalized {
            endpoint
                .store
                .delete(self.ctx, live.stored.clone())
                .await
                .and_then(|_| Encoded::new(&new))
        } else {
            self.update_if_changed(live, new).await
        };
        Attempt::of(written.map(Outcome::Kept))
    }

    async fn update_if_changed(self, live: &Live, mut new: Value) -> Result<Encoded> {
        if new == live.value && !self.is_outdated(&live.stored)? {
            return self.present(live.stored.clone()).await;
        }
        // The Store gets its own version back, or none, rather than the content version.
        fields::set(
            fields::metadata(&mut new),
            "resourceVersion",
            live.stored
                .resource_version()
                .filter(|version| !is_content_version(version)),
        );
        let stored = self.encode_for_store(&mut new, Some(&live.value)).await?;
        // The reply may need a tree of its own.
        drop(new);
        if self.is_rewrite(&live.stored, &stored)? {
            return self.present(live.stored.clone()).await;
        }
        let endpoint = self.endpoint;
        let updated = endpoint.store.update(self.ctx, stored).await?;
        // The built-in storage says what an object was, in its own events.
        if endpoint.store_verbs.contains(Verb::Watch) && !endpoint.has(Capability::KeepsOldSchemas)
        {
            endpoint.earlier_states.note_update(&live.stored, &updated);
        }
        self.present(updated).await
    }

    /// An object that is too large loses its managedFields, unless an apply depends on them. See
    /// `isTooLargeError` in <https://github.com/kubernetes/apiserver/tree/master/pkg/endpoints/handlers>.
    pub(super) async fn encode_for_store(
        self,
        object: &mut Value,
        old: Option<&Value>,
    ) -> Result<Encoded> {
        match self
            .endpoint
            .to_stored(object, self.version, self.max_object_bytes, old)
            .await
        {
            Err(error) if error.code() == 413 && !self.ctx.options.is_apply => {
                fields::set(fields::metadata(object), "managedFields", Value::Null);
                self.endpoint
                    .to_stored(object, self.version, self.max_object_bytes, old)
                    .await
            }
            encoded => encoded,
        }
    }

    /// Writing an object back unchanged is how it moves to a new storage version or schema:
    /// <https://kubernetes.io/docs/tasks/manage-kubernetes-objects/storage-version-migration/>.
    fn is_outdated(self, stored: &Encoded) -> Result<bool> {
        let storage = &self.endpoint.definition.storage;
        if stored.api_version() != storage.api_version {
            return Ok(true);
        }
        if !self.endpoint.has(Capability::KeepsOldSchemas) || stored.resource_version().is_none() {
            return Ok(false);
        }
        Ok(self
            .endpoint
            .present_without_converter(stored.clone(), storage)?
            .json()
            != stored.json())
    }

    /// Whether the Store would hold the same as before, because all that differed is lost on the way
    /// there: by pruning, by conversion, or by the Store's own type.
    fn is_rewrite(self, old: &Encoded, new: &Encoded) -> Result<bool> {
        let as_kept = self.endpoint.store.round_trip(new).transpose()?;
        let length = as_kept.as_ref().unwrap_or(new).json().len();
        if old.json().len().abs_diff(length) > LENGTH_TOLERANCE {
            return Ok(false);
        }
        let (old, mut new): (Value, Value) = match as_kept {
            Some(as_kept) => (old.decode()?, as_kept.decode()?),
            None if old.outside_metadata() != new.outside_metadata() => return Ok(false),
            None => (only_metadata(old)?, only_metadata(new)?),
        };
        // Tools apply the same thing again and again. Any other write counts, as it does in kube-apiserver.
        if self.ctx.options.is_apply {
            fields::copy(&old["metadata"], fields::metadata(&mut new), "generation");
        }
        apply::ignore_timestamp_changes(&old, &mut new);
        Ok(old == new)
    }
}

pub(super) fn only_metadata(object: &Encoded) -> Result<Value> {
    let metadata: Value = serde_json::from_str(object.metadata_json())?;
    Ok([("metadata", metadata)].into_iter().collect())
}
