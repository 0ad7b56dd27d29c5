use serde_json::Value;

use super::{
    Body, Call, Outcome,
    decode::{check_name, check_type, report},
    fields,
};
use crate::{
    api::{
        auth::Attributes,
        definition::Version,
        store::{Capability, Verb},
    },
    base::{
        error::{Cause, Error, Result, Subject},
        object::{Encoded, non_empty},
        work::{self, Room},
    },
    semantics::{
        apply::{self, FieldManager},
        codec::Parsed,
        metadata, patch,
    },
};

/// What a write may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    /// All but the status, if that is a subresource.
    Main,
    Status,
    /// Everything at once, which only the server itself may do.
    Whole,
}

/// How the body of a PUT or PATCH gives the new object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Change {
    Replace,
    MergePatch,
    JsonPatch,
    Apply,
}

/// Every other change is normalized as it is decoded. What an apply merged is validated as it stands, so
/// that a null is refused rather than dropped, and is normalized in these two steps.
impl Change {
    fn coerce_metadata(self, new: &mut Value) -> Result<()> {
        if self == Self::Apply {
            metadata::coerce(fields::metadata(new), &mut Vec::new()).map_err(Error::bad_request)?;
        }
        Ok(())
    }

    fn prune(self, new: &mut Value, version: &Version) -> Result<()> {
        if self == Self::Apply {
            version.schema.prune(new, &mut Vec::new()).map_err(Error::bad_request)?;
        }
        Ok(())
    }
}

/// The object before a write.
pub(super) struct Live {
    pub stored: Encoded,
    /// In the request's version.
    pub value: Value,
}

impl Call<'_> {
    pub(crate) async fn update(self, name: &str, part: Part, change: Change, body: &Body) -> Result<Outcome> {
        self.with_retries(name, || self.try_update(name, part, change, body)).await
    }

    /// The server's own read-modify-write. `edit` runs again whenever someone else writes first.
    pub(crate) async fn modify(self, name: &str, edit: &(dyn Fn(Encoded) -> Result<Value> + Sync)) -> Result<Outcome> {
        let attempt = || async {
            let (_room, live) = self.live(name, 0).await?;
            let live = live.ok_or_else(Error::not_found)?;
            let edited = Parsed { value: edit(Encoded::new(&live.value)?)?, duplicates: Vec::new() };
            let mut new = self.normalize(edited).map_err(Error::bad_request)?;
            self.record_update(Some(&live.value), &mut new, Part::Whole).await?;
            self.prepare(&live.value, &mut new, Part::Whole).await?;
            self.commit(&live, new).await
        };
        self.with_retries(name, attempt).await
    }

    async fn try_update(self, name: &str, part: Part, change: Change, body: &Body) -> Result<Option<Outcome>> {
        let (_room, live) = self.live(name, body.weight(change)).await?;
        let replacement = (change == Change::Replace).then(|| self.replacement(name, body)).transpose()?;
        let old = live.as_ref().map(|live| &live.value);
        let may_create = part == Part::Main && self.endpoint.verbs.contains(Verb::Create);
        let mut new = match (replacement, old) {
            (Some(new), Some(old)) => {
                check_uid(&new, old)?;
                new
            }
            (Some(new), None) if may_create && self.endpoint.create_on_update => new,
            (None, _)
                if change == Change::Apply && (old.is_some() || may_create && self.endpoint.creates_on_apply()) =>
            {
                self.applied(old, body, part).await?
            }
            (None, Some(old)) => self.normalize(patched(old, change, body)?).map_err(|why| invalid_patch(&why))?,
            _ => return Err(Error::not_found()),
        };
        self.ensure_namespace(&mut new)?;
        check_name(&new, name)?;
        let recorded = if change == Change::Apply { Ok(()) } else { self.record_update(old, &mut new, part).await };
        let Some(live) = &live else {
            recorded?;
            return self.create_instead(name, new, change).await;
        };
        let admitted = self.mutating_admission(old, &mut new).await?;
        self.reconcile(&live.value, &mut new, part).await?;
        change.coerce_metadata(&mut new)?;
        self.validate(old, &new, part).await?;
        // Only now, since a conversion webhook may refuse an invalid object, of which the schema says more.
        recorded?;
        self.validating_admission(old, &new).await?;
        admitted.prune(&mut new, self.version)?;
        change.prune(&mut new, self.version)?;
        if change == Change::Apply && fields::generation(&new) != fields::generation(&live.value) {
            // All that differed may have been pruned.
            self.count_generation(&live.value, &mut new);
        }
        self.commit(live, new).await
    }

    /// The object if there is one, and room in memory for it and a body of this weight.
    pub(super) async fn live(self, name: &str, body_weight: usize) -> Result<(Room, Option<Live>)> {
        let stored = self.find(name).await?;
        let room = self.room_for(stored.as_ref(), body_weight).await?;
        let Some(stored) = stored else { return Ok((room, None)) };
        let mut value = self.endpoint.to_value(&stored, self.version).await?;
        work::check_deadline()?;
        self.ensure_namespace(&mut value)?;
        Ok((room, Some(Live { stored, value })))
    }

    fn replacement(self, name: &str, body: &Body) -> Result<Value> {
        let mut object = self.decode(body)?;
        self.ensure_namespace(&mut object)?;
        check_name(&object, name).map(|()| object)
    }

    async fn applied(self, old: Option<&Value>, body: &Body, part: Part) -> Result<Value> {
        let patch = self.apply_patch(body, &self.version.api_version)?;
        let mut object = self.field_manager(part).apply(old, patch, self.forces(old)).await?;
        self.version.schema.apply_defaults(&mut object);
        Ok(object)
    }

    /// Kubernetes gives the fields of an object with no managedFields to `before-first-apply`. If the Store
    /// keeps none, every apply is the first, and a manager would conflict with its own last one.
    pub(super) fn forces(self, old: Option<&Value>) -> bool {
        let is_untracked = old.is_some_and(|old| old["metadata"]["managedFields"][0].is_null());
        self.ctx.options.force || is_untracked && !self.endpoint.has(Capability::KeepsOldSchemas)
    }

    pub(super) fn apply_patch(self, body: &Body, api_version: &str) -> Result<Value> {
        let refuse = |why| Error::bad_request(format!("error decoding YAML: {why}"));
        let Parsed { value, duplicates } = body.parse().map_err(refuse)?;
        report(self.ctx, duplicates, &[]).map_err(refuse)?;
        check_type(&value, api_version).map_err(|why| Error::bad_request(format!("invalid object type: {why}")))?;
        Ok(value)
    }

    /// A PUT or an apply that finds nothing. Only this server can know that `create` is needed too.
    async fn create_instead(self, name: &str, mut new: Value, change: Change) -> Result<Option<Outcome>> {
        let uid = fields::meta(&new, "uid");
        if !uid.is_empty() {
            let why =
                format!("uid mismatch: the provided object specified UID {uid}, and no existing object was found");
            return Err(Error::conflict(why));
        }
        self.ctx
            .require(&Attributes { verb: "create".into(), name: name.into(), ..self.ctx.attributes.clone() })
            .await?;
        fields::set(fields::metadata(&mut new), "resourceVersion", Value::Null);
        let admitted = self.mutating_admission(None, &mut new).await?;
        check_name(&new, name)?;
        change.coerce_metadata(&mut new)?;
        self.prepare_new(&mut new, Part::Main).await?;
        admitted.prune(&mut new, self.version)?;
        change.prune(&mut new, self.version)?;
        match self.insert(&mut new).await {
            Err(error) if error.is_already_exists() && self.endpoint.has(Capability::Atomic) => {
                // Another replica created it meanwhile, unless the Store is hiding someone else's object.
                if self.find(name).await?.is_some() { Ok(None) } else { Err(error) }
            }
            created => created.map(Some),
        }
    }

    pub(super) fn field_manager<'a>(&'a self, part: Part) -> FieldManager<'a> {
        FieldManager {
            versions: &**self.endpoint,
            api_version: &self.version.api_version,
            subresource: if part == Part::Status { "status" } else { "" },
            manager: self.ctx.field_manager(),
            kubernetes: self.kubernetes,
        }
    }

    /// Notes in `managedFields` who changed what.
    pub(super) async fn record_update(self, old: Option<&Value>, new: &mut Value, part: Part) -> Result<()> {
        // A review has no next write to conflict with.
        if self.endpoint.can_find() { self.field_manager(part).update(old, new).await } else { Ok(()) }
    }

    /// Makes `new` a valid successor of `old`, or says why it is not.
    pub(super) async fn prepare(self, old: &Value, new: &mut Value, part: Part) -> Result<()> {
        self.reconcile(old, new, part).await?;
        self.validate(Some(old), new, part).await
    }

    /// Checks the version, and puts back what this write may not change.
    async fn reconcile(self, old: &Value, new: &mut Value, part: Part) -> Result<()> {
        self.check_resource_version(old, new)?;
        if part == Part::Status {
            let mut kept = old.clone();
            fields::copy(new, &mut kept, "status");
            fields::copy(&new["metadata"], fields::metadata(&mut kept), "managedFields");
            *new = kept;
        } else if part == Part::Main && self.version.status {
            fields::copy(old, new, "status");
        }
        keep_system_metadata(old, new);
        self.run_mutate_hooks(Some(old), new, part).await?;
        self.count_generation(old, new);
        apply::ignore_timestamp_changes(old, new);
        Ok(())
    }

    fn count_generation(self, old: &Value, new: &mut Value) {
        if self.endpoint.store_owns_metadata {
            return;
        }
        if self.changes_generation(old, new) {
            fields::set(fields::metadata(new), "generation", fields::generation(old).saturating_add(1));
        } else {
            fields::copy(&old["metadata"], fields::metadata(new), "generation");
        }
    }

    fn check_resource_version(self, old: &Value, new: &Value) -> Result<()> {
        match fields::meta(new, "resourceVersion") {
            given if given == fields::meta(old, "resourceVersion") => Ok(()),
            "" | "0" => {
                let cause = Cause::invalid("metadata.resourceVersion", &0, "must be specified for an update");
                let subject = self.endpoint.definition.subject(fields::meta(old, "name"));
                Err(Error::invalid_fields(vec![cause]).about(Subject { kind: subject.resource, ..subject }))
            }
            _ => Err(Error::stale()),
        }
    }

    fn changes_generation(self, old: &Value, new: &Value) -> bool {
        let counts = |key: &&String| *key != "metadata" && !(self.version.status && *key == "status");
        let mut keys =
            [old, new].into_iter().filter_map(Value::as_object).flat_map(|object| object.keys()).filter(counts);
        // Each key comes twice; the second time it needs no deep comparison.
        let shared = old.as_object().map_or(0, |old| old.keys().filter(counts).count());
        keys.by_ref().take(shared).any(|key| old.get(key) != new.get(key)) || keys.any(|key| old.get(key).is_none())
    }
}

fn keep_system_metadata(old: &Value, new: &mut Value) {
    let (old, new) = (&old["metadata"], fields::metadata(new));
    for key in ["generation", "creationTimestamp", "selfLink"] {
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

/// `old` with a merge patch or a JSON patch applied.
pub(super) fn patched(old: &Value, change: Change, body: &Body) -> Result<Parsed> {
    let patch = body.parse().map_err(|why| Error::bad_request(format!("error decoding patch: {why}")))?;
    let mut value = old.clone();
    match change {
        Change::JsonPatch => patch::json_patch(&mut value, patch.value)?,
        _ => patch::merge_patch(&mut value, &patch.value)?,
    }
    Ok(Parsed { value, duplicates: patch.duplicates })
}

/// kube-apiserver names no object in this refusal.
pub(super) fn invalid_patch(why: &str) -> Error {
    Error::invalid_fields(vec![Cause::invalid("patch", "", why)]).about(Subject {
        group: "",
        resource: "",
        kind: "",
        name: "",
    })
}

/// A uid in a replacement says which object it is meant for.
pub(super) fn check_uid(new: &Value, old: &Value) -> Result<()> {
    check_precondition("UID", non_empty(fields::meta(new, "uid")), fields::meta(old, "uid"))
}

pub(super) fn check_precondition(what: &str, wanted: Option<&str>, actual: &str) -> Result<()> {
    match wanted {
        Some(wanted) if wanted != actual => Err(Error::conflict(format!(
            "Precondition failed: {what} in precondition: {wanted}, {what} in object meta: {actual}"
        ))),
        _ => Ok(()),
    }
}
