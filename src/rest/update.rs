//! PUT and PATCH. Each attempt reads the object, works out the new one, checks it and stores it.
//!
//! The order of the steps is that of `Store.Update` in
//! <https://github.com/kubernetes/apiserver/blob/master/pkg/registry/generic/registry/store.go>.

use std::pin::pin;

use serde_json::Value;

use super::{
    Body, Call, Part,
    commit::{Attempt, Live},
    decode::{check_name, check_type, report},
    fields,
};
use crate::{
    api::{
        auth::Attributes,
        store::{Capability, Verb},
    },
    base::{
        error::{Cause, Error, Result, Subject},
        object::non_empty,
    },
    semantics::{apply::FieldManager, codec::Parsed, metadata, patch},
};

/// How the body of a PUT or PATCH gives the new object:
/// <https://kubernetes.io/docs/reference/using-api/api-concepts/#patch-and-apply>.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum UpdateKind {
    Replace,
    MergePatch,
    JsonPatch,
    Apply,
}

/// One PUT or PATCH.
#[derive(Clone, Copy)]
pub(super) struct Update<'a> {
    pub call: Call<'a>,
    pub name: &'a str,
    pub part: Part,
    pub kind: UpdateKind,
    pub body: &'a Body,
}

impl Call<'_> {
    /// `old` with a merge patch or a JSON patch applied.
    pub(super) fn patched(self, old: &Value, kind: UpdateKind, body: &Body) -> Result<Parsed> {
        let patch = self
            .parse(body)
            .map_err(|why| Error::bad_request(format!("error decoding patch: {why}")))?;
        let mut value = old.clone();
        match kind {
            UpdateKind::JsonPatch => {
                patch::json_patch(&mut value, patch.value, self.max_object_bytes)?
            }
            _ => patch::merge_patch(&mut value, &patch.value)?,
        }
        Ok(Parsed {
            value,
            duplicates: patch.duplicates,
        })
    }

    /// The body of a server-side apply.
    pub(super) fn apply_configuration(self, body: &Body, api_version: &str) -> Result<Value> {
        let refuse = |why| Error::bad_request(format!("error decoding YAML: {why}"));
        let Parsed { value, duplicates } = self.parse(body).map_err(refuse)?;
        self.ctx.audit.iter().for_each(|notes| notes.body(&value));
        report(self.ctx, duplicates, &[]).map_err(refuse)?;
        check_type(&value, api_version)
            .map_err(|why| Error::bad_request(format!("invalid object type: {why}")))?;
        Ok(value)
    }

    /// Whether an apply takes the fields that it conflicts over.
    ///
    /// Kubernetes gives the fields of an object with no managedFields to `before-first-apply`. If the Store
    /// keeps none, every apply is the first, and a manager would conflict with its own last one.
    pub(super) fn is_forced(self, old: Option<&Value>) -> bool {
        let is_untracked = old.is_some_and(|old| old["metadata"]["managedFields"][0].is_null());
        self.ctx.options.force || is_untracked && !self.endpoint.has(Capability::KeepsOldSchemas)
    }

    pub(super) fn field_manager(&self, part: Part) -> FieldManager<'_> {
        FieldManager {
            versions: &**self.endpoint,
            api_version: &self.version.api_version,
            subresource: if part == Part::Status { "status" } else { "" },
            manager: self.ctx.field_manager(),
            kubernetes: self.kubernetes,
            max_object_bytes: self.max_object_bytes,
        }
    }

    /// Notes who changed which field, for any write but an apply:
    /// <https://kubernetes.io/docs/reference/using-api/server-side-apply/#field-management>.
    pub(super) async fn update_managed_fields(
        self,
        old: Option<&Value>,
        new: &mut Value,
        part: Part,
    ) -> Result<()> {
        // An object that cannot be read back, such as a review, has no next write to conflict with.
        if self.endpoint.can_find() {
            self.field_manager(part).update(old, new).await
        } else {
            Ok(())
        }
    }
}

impl Update<'_> {
    pub(super) async fn attempt(self) -> Result<Attempt> {
        let call = self.call;
        let stored = call.find(self.name).await?;
        let write = pin!(async {
            match &stored {
                Some(stored) => self.update_existing(&call.parse_live(stored).await?).await,
                None => Box::pin(self.create_missing()).await,
            }
        });
        call.with_memory(stored.as_ref(), Some((self.body, self.kind)), write)
            .await
    }

    async fn update_existing(self, live: &Live) -> Result<Attempt> {
        let Self { call, part, .. } = self;
        let old = &live.value;
        let mut new = self.new_object(Some(old)).await?;
        let managed_fields = self.update_managed_fields(Some(old), &mut new).await;

        let admitted = call.mutating_admission(Some(old), &mut new).await?;
        call.prepare_for_update(old, &mut new, part).await?;
        self.coerce_applied_metadata(&mut new)?;
        call.validate(Some(old), &new, part).await?;
        // Reported only now: a conversion webhook may have refused an invalid object, of which the schema says more.
        managed_fields?;
        call.validating_admission(Some(old), &new).await?;

        admitted.prune(&mut new, call.version)?;
        self.prune_applied(&mut new)?;
        if self.kind == UpdateKind::Apply && fields::generation(&new) != fields::generation(old) {
            // All that differed may have been pruned.
            call.set_generation(old, &mut new);
        }
        call.commit(live, new).await
    }

    /// A PUT or an apply may create the object that it does not find.
    async fn create_missing(self) -> Result<Attempt> {
        let Self { call, name, .. } = self;
        if !self.may_create() {
            if self.kind == UpdateKind::Replace {
                // A bad body is reported before a missing object.
                self.new_object(None).await?;
            }
            return Err(Error::not_found());
        }
        let mut new = self.new_object(None).await?;
        self.update_managed_fields(None, &mut new).await?;
        let uid = fields::meta(&new, "uid");
        if !uid.is_empty() {
            let why = format!(
                "uid mismatch: the provided object specified UID {uid}, and no existing object was found"
            );
            return Err(Error::conflict(why));
        }
        // The request was authorized as an update or a patch. Only here is it known to be a create as well.
        let create = Attributes {
            verb: "create".into(),
            name: name.into(),
            ..call.ctx.attributes.clone()
        };
        call.ctx.require(&create).await?;
        fields::set(fields::metadata(&mut new), "resourceVersion", Value::Null);

        let admitted = call.mutating_admission(None, &mut new).await?;
        check_name(&new, name)?;
        self.coerce_applied_metadata(&mut new)?;
        call.prepare_for_create(&mut new, Part::Main).await?;
        admitted.prune(&mut new, call.version)?;
        self.prune_applied(&mut new)?;

        match call.insert(&mut new).await {
            Err(error) if error.is_already_exists() && call.endpoint.has(Capability::Atomic) => {
                // Another replica created it meanwhile, unless the Store is hiding someone else's object.
                if call.find(name).await?.is_some() {
                    Ok(Attempt::Overtaken)
                } else {
                    Err(error)
                }
            }
            created => created.map(Attempt::Done),
        }
    }

    fn may_create(self) -> bool {
        let endpoint = self.call.endpoint;
        let is_enabled = match self.kind {
            UpdateKind::Replace => endpoint.create_on_update,
            UpdateKind::Apply => endpoint
                .create_on_apply
                .unwrap_or(endpoint.create_on_update),
            UpdateKind::MergePatch | UpdateKind::JsonPatch => false,
        };
        is_enabled && self.part == Part::Main && endpoint.verbs.contains(Verb::Create)
    }

    /// The object that the client asks for.
    async fn new_object(self, old: Option<&Value>) -> Result<Value> {
        let Self { call, body, .. } = self;
        let mut new = match self.kind {
            UpdateKind::Replace => call.decode(body)?,
            UpdateKind::Apply => {
                let configuration = call.apply_configuration(body, &call.version.api_version)?;
                let mut merged = call
                    .field_manager(self.part)
                    .apply(old, configuration, call.is_forced(old))
                    .await?;
                call.version.schema.apply_defaults(&mut merged);
                merged
            }
            UpdateKind::MergePatch | UpdateKind::JsonPatch => {
                let patched = call.patched(old.ok_or_else(Error::not_found)?, self.kind, body)?;
                call.normalize(patched).map_err(|why| invalid_patch(&why))?
            }
        };
        call.ensure_namespace(&mut new)?;
        check_name(&new, self.name)?;
        if let (UpdateKind::Replace, Some(old)) = (self.kind, old) {
            check_uid(&new, old)?;
        }
        Ok(new)
    }

    /// An apply has updated them already, as it merged.
    async fn update_managed_fields(self, old: Option<&Value>, new: &mut Value) -> Result<()> {
        if self.kind == UpdateKind::Apply {
            Ok(())
        } else {
            self.call.update_managed_fields(old, new, self.part).await
        }
    }

    /// Other bodies are coerced and pruned as they are decoded. What an apply has merged is validated as it stands, so
    /// that a null is refused rather than dropped. Its metadata is coerced just before that, and the rest pruned after.
    fn coerce_applied_metadata(self, new: &mut Value) -> Result<()> {
        if self.kind == UpdateKind::Apply {
            metadata::coerce(fields::metadata(new), &mut Vec::new()).map_err(Error::bad_request)?;
        }
        Ok(())
    }

    fn prune_applied(self, new: &mut Value) -> Result<()> {
        if self.kind == UpdateKind::Apply {
            self.call
                .version
                .schema
                .prune(new, &mut Vec::new())
                .map_err(Error::bad_request)?;
        }
        Ok(())
    }
}

/// kube-apiserver names no object in this refusal.
pub(super) fn invalid_patch(why: &str) -> Error {
    let nothing = Subject {
        group: "",
        resource: "",
        kind: "",
        name: "",
    };
    Error::invalid_fields(vec![Cause::invalid("patch", "", why)]).about(nothing)
}

/// A uid in a replacement says which object it is meant for.
pub(super) fn check_uid(new: &Value, old: &Value) -> Result<()> {
    check_precondition(
        "UID",
        non_empty(fields::meta(new, "uid")),
        fields::meta(old, "uid"),
    )
}

pub(super) fn check_precondition(what: &str, wanted: Option<&str>, actual: &str) -> Result<()> {
    match wanted {
        Some(wanted) if wanted != actual => Err(Error::conflict(format!(
            "Precondition failed: {what} in precondition: {wanted}, {what} in object meta: {actual}"
        ))),
        _ => Ok(()),
    }
}
