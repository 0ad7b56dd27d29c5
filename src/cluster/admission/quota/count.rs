//! The arithmetic of a quota.

use kube::{
    ResourceExt,
    api::{DynamicObject, Patch},
};
use serde_json::{Value, json};

use super::Refusal;
use crate::base::quantity::Quantity;

/// One quota's figures for one resource.
pub(super) struct Count<'a> {
    pub(super) quota: &'a DynamicObject,
    counted: &'a str,
    hard: &'a str,
    /// `None` until the quota controller has counted.
    used: Option<&'a str>,
}

impl<'a> Count<'a> {
    /// `None` if the quota does not apply. Only its status counts, and a quota with scopes is for built-in kinds.
    pub(super) fn of(quota: &'a DynamicObject, counted: &'a str) -> Option<Self> {
        let spec = &quota.data["spec"];
        let scopes = [&spec["scopes"], &spec["scopeSelector"]["matchExpressions"]];
        if scopes.iter().any(|scopes| scopes.get(0).is_some()) {
            return None;
        }
        let figure = |name: &str| quota.data["status"][name][counted].as_str();
        Some(Self {
            quota,
            counted,
            hard: figure("hard")?,
            used: figure("used"),
        })
    }

    pub(super) fn remaining(&self) -> Remaining {
        let Self { counted, hard, .. } = self;
        let name = self.quota.name_any();
        let Some(used) = self.used else {
            return Remaining::none(Refusal::Forbidden(format!(
                "status unknown for quota: {name}, resources: {counted}"
            )));
        };
        let objects =
            usize::try_from(whole(hard).saturating_sub(whole(used)).max(0)).unwrap_or(usize::MAX);
        // Whoever is refused comes after those who filled the room.
        let used = if objects == 0 { used } else { hard };
        let why = format!(
            "exceeded quota: {name}, requested: {counted}=1, used: {counted}={used}, limited: {counted}={hard}"
        );
        Remaining {
            objects,
            refusal: Refusal::Forbidden(why),
        }
    }

    /// The cluster refuses this patch if the quota has changed since it was read.
    pub(super) fn raise(&self, by: usize) -> Patch<Value> {
        let used = self.used.map_or(0, whole) + by as i128;
        Patch::Merge(json!({
            "metadata": {"resourceVersion": self.quota.metadata.resource_version},
            "status": {"used": {self.counted: used.to_string()}},
        }))
    }
}

/// The cluster writes a thousand as `1k`.
fn whole(quantity: &str) -> i128 {
    Quantity::parse(quantity).map_or(0, |quantity| quantity.nanos / Quantity::NANOS)
}

/// How many more objects may be made, and what to tell whoever wants another.
pub(super) struct Remaining {
    pub(super) objects: usize,
    refusal: Refusal,
}

impl Remaining {
    pub(super) fn unlimited() -> Self {
        Self {
            objects: usize::MAX,
            refusal: Refusal::Forbidden("exceeded quota".into()),
        }
    }

    pub(super) fn none(refusal: Refusal) -> Self {
        Self {
            objects: 0,
            refusal,
        }
    }

    pub(super) fn least(self, other: Self) -> Self {
        if other.objects < self.objects {
            other
        } else {
            self
        }
    }

    pub(super) fn take(&mut self, is_dry_run: bool) -> Result<(), Refusal> {
        if self.objects == 0 {
            return Err(self.refusal.clone());
        }
        self.objects -= usize::from(!is_dry_run);
        Ok(())
    }
}
