//! Ownership of the replica count when it is written through `/scale`.
//!
//! The owners of the count are restated as owners of a Scale's `spec.replicas`, the write is made to that
//! Scale, and the outcome is carried back.

use std::sync::LazyLock;

use futures::future::{BoxFuture, ready};
use serde_json::{Value, json};

use super::{
    FieldManager, Versions,
    entries::{self, Entry},
    fields_v1,
    set::Set,
    shape::built_in,
};
use crate::{base::error::Result, semantics::schema::Node};

const SCALE_VERSION: &str = "autoscaling/v1";
const SCALE_REPLICAS: &[&str] = &["spec", "replicas"];

struct Scale;

impl Versions for Scale {
    fn schema(&self, _: &str) -> Option<&Node> {
        static SCHEMA: LazyLock<Node> = LazyLock::new(|| {
            let replicas = json!({"type": "integer"});
            built_in(json!({
                "spec": {"type": "object", "properties": {"replicas": replicas}},
                "status": {"type": "object", "properties": {"replicas": replicas, "selector": {"type": "string"}}},
            }))
        });
        Some(&SCHEMA)
    }

    fn convert<'a>(&'a self, object: &'a Value, _: &str) -> BoxFuture<'a, Result<Value>> {
        Box::pin(ready(Ok(object.clone())))
    }

    fn has_status(&self, _: &str) -> bool {
        false
    }
}

impl FieldManager<'_> {
    /// Records a PUT, merge patch or JSON patch of `/scale`, which turns the Scale `old` into `new`.
    ///
    /// `object` is the live object. Only its managedFields are changed: the caller writes the count, and does
    /// not call [`Self::update`] as well.
    pub(crate) async fn update_scale(
        &self,
        object: &mut Value,
        old: &Value,
        new: &Value,
    ) -> Result<()> {
        let mut new = new.clone();
        // A Scale leaves out a count of zero, so scaling to zero removes the field and nobody owns it.
        if let Some(Value::Object(spec)) = new.get_mut("spec") {
            spec.retain(|_, count| count != 0);
        }
        self.for_scale()
            .update(Some(&self.with_owners(old, object)), &mut new)
            .await?;
        self.carry_back(&mut new, object);
        Ok(())
    }

    /// As [`Self::update_scale`], for an apply. Returns the merged Scale, which has no `spec.replicas` if
    /// the manager gave it up and nobody else owns it.
    pub(crate) async fn apply_scale(
        &self,
        object: &mut Value,
        old: &Value,
        patch: Value,
        force: bool,
    ) -> Result<Value> {
        let mut new = self
            .for_scale()
            .apply(Some(&self.with_owners(old, object)), patch, force)
            .await?;
        self.carry_back(&mut new, object);
        Ok(new)
    }

    fn for_scale(&self) -> FieldManager<'_> {
        FieldManager {
            versions: &Scale,
            api_version: SCALE_VERSION,
            subresource: "scale",
            ..*self
        }
    }

    /// The count, as a manager that wrote in `api_version` names it.
    fn replicas(&self, api_version: &str) -> Option<Set> {
        self.versions.replicas_path(api_version).map(Set::of_path)
    }

    /// The count, if this entry of the object owns it.
    fn owned_replicas(&self, entry: &Entry) -> Option<Set> {
        self.replicas(&entry.api_version)
            .filter(|replicas| !entry.shared(replicas).is_empty())
    }

    fn carry_back(&self, scale: &mut Value, object: &mut Value) {
        let Some(replicas) = self.replicas(self.api_version) else {
            return;
        };
        let mut owners = entries::read(entries::take_from(scale)).unwrap_or_default();
        owners.retain(|owner| !owner.shared(&Set::of_path(SCALE_REPLICAS)).is_empty());
        let mut entries = entries::read(entries::take_from(object)).unwrap_or_default();
        for owner in &mut owners {
            // kube-apiserver gives an entry made here no time of its own.
            let earlier = entries.iter().find(|entry| entry.id() == owner.id());
            owner.time = earlier.map(|entry| entry.time.clone()).unwrap_or_default();
            owner.api_version = self.api_version.into();
            owner.fields = fields_v1::encode(&replicas);
        }
        for entry in &mut entries {
            let Some(owned) = self.owned_replicas(entry) else {
                continue;
            };
            match owners.iter().position(|owner| owner.id() == entry.id()) {
                Some(at) if entry.operation == entries::OperationType::Apply => {
                    drop(owners.swap_remove(at))
                }
                _ => entry.give_up(&owned),
            }
        }
        entries.retain(|entry| !entry.is_empty());
        entries.append(&mut owners);
        entries::write(entries, object);
    }

    /// A copy of `scale` whose count is owned by those who own it in `object`.
    fn with_owners(&self, scale: &Value, object: &Value) -> Value {
        let mut owners = entries::read(entries::of(object).clone()).unwrap_or_default();
        owners.retain(|entry| self.owned_replicas(entry).is_some());
        for owner in &mut owners {
            owner.api_version = SCALE_VERSION.into();
            owner.fields = fields_v1::encode(&Set::of_path(SCALE_REPLICAS));
        }
        let mut scale = scale.clone();
        entries::take_from(&mut scale);
        entries::write(owners, &mut scale);
        scale
    }
}
