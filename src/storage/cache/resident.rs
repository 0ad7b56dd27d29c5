//! Which resources are held whole. Their gets, lists and selectors never touch the database.

use std::sync::Arc;

use super::{Cache, OBJECT_OVERHEAD, Scope, Snapshot, State};
use crate::{
    base::object::Encoded,
    storage::{change::Change, deleted::are_copies, settings::Settings},
};

/// What is known of one resource.
pub(super) struct Holding {
    pub objects: usize,
    /// The size of their JSON.
    pub bytes: usize,
    /// Every object, if they fit.
    pub snapshot: Option<Snapshot>,
    /// What readers have derived from the snapshot's objects, when that was last added up.
    derived_bytes: usize,
    /// How much heavier than its estimate it was when last held, so that it is not loaded just to be evicted.
    excess: f64,
}

/// A resource that would fit.
pub(in crate::storage) struct Candidate {
    pub resource: Arc<str>,
    pub revision: u64,
    pub free_bytes: usize,
}

impl Holding {
    pub(super) fn empty() -> Self {
        Self::of(Snapshot::default())
    }

    pub(super) fn of(snapshot: Snapshot) -> Self {
        let holding = Self::on_disk(snapshot.count(None), snapshot.bytes());
        Self {
            snapshot: Some(snapshot),
            ..holding
        }
    }

    pub(super) fn on_disk(objects: usize, bytes: usize) -> Self {
        Self {
            objects,
            bytes,
            snapshot: None,
            derived_bytes: 0,
            excess: 1.0,
        }
    }

    pub(super) fn count(&mut self, change: &Change) {
        let size = |object: Option<&Encoded>| object.map_or(0, |object| object.json().len());
        self.objects = (self.objects + usize::from(!change.deleted))
            .saturating_sub(usize::from(change.old.is_some()));
        self.bytes = (self.bytes + size(change.stored())).saturating_sub(size(change.old.as_ref()));
    }

    fn weight(&self) -> usize {
        self.snapshot
            .as_ref()
            .map_or(0, |snapshot| snapshot.weight() + self.derived_bytes)
    }

    fn expected_weight(&self) -> usize {
        (estimate(self.objects, self.bytes) * self.excess) as usize
    }
}

fn estimate(objects: usize, bytes: usize) -> f64 {
    (bytes + objects * OBJECT_OVERHEAD).max(1) as f64
}

impl State {
    fn resident_weight(&self) -> usize {
        self.resources.values().map(Holding::weight).sum()
    }

    /// Lets go of deleted objects, and then of the heaviest resources, until the rest fit.
    pub(super) fn evict(&mut self, settings: &Settings) -> Vec<Snapshot> {
        let mut evicted = Vec::new();
        while self.resident_weight() > settings.resident_bytes()
            && let Some((resource, heaviest)) = self
                .resources
                .iter_mut()
                .filter(|(_, holding)| holding.weight() > 0)
                .max_by_key(|(resource, holding)| (are_copies(resource), holding.weight()))
        {
            tracing::info!(%resource, "too large for the cache to hold whole, so it is read from the database");
            heaviest.excess = heaviest.weight() as f64 / estimate(heaviest.objects, heaviest.bytes);
            evicted.extend(heaviest.snapshot.take());
        }
        evicted
    }
}

impl Cache {
    /// What the resources that are held whole leave of their share, and at least an eighth of the cache.
    pub(in crate::storage) fn bytes_for_columns(&self) -> usize {
        let (settings, state) = (self.settings(), self.state.read());
        let resident = if state.has_database() {
            state.resident_weight()
        } else {
            0
        };
        settings
            .resident_bytes()
            .saturating_sub(resident)
            .max(settings.cache_bytes / 8)
    }

    /// The smallest resource that is not held whole, if it would fit with room to grow.
    pub(in crate::storage) fn next_to_load(&self) -> Option<Candidate> {
        let budget = self.settings().resident_bytes();
        let state = self.state.read();
        let live = state.resources.iter().filter(|(it, _)| !are_copies(it));
        let live_weight = live.map(|(_, holding)| holding.weight()).sum();
        // Deleted objects make way for live ones.
        let free_bytes = |resource: &str| match are_copies(resource) {
            true => budget.saturating_sub(state.resident_weight()),
            false => budget.saturating_sub(live_weight),
        };
        let fitting = state.resources.iter().filter(|(resource, holding)| {
            holding.snapshot.is_none() && holding.expected_weight() < free_bytes(resource) / 10 * 9
        });
        let (resource, _) = fitting
            .min_by_key(|(resource, holding)| (are_copies(resource), holding.expected_weight()))?;
        Some(Candidate {
            resource: resource.clone(),
            revision: state.log.revision(),
            free_bytes: free_bytes(resource),
        })
    }

    /// Takes every object that a resource had at a revision. False if that is too long ago to go on from.
    pub(in crate::storage) fn admit(
        &self,
        resource: &Arc<str>,
        mut snapshot: Snapshot,
        revision: u64,
    ) -> bool {
        let state = &mut *self.state.write();
        if revision < state.log.horizon(&Scope::all_of(resource)) {
            return false;
        }
        for change in state
            .log
            .after(revision)
            .filter(|change| change.resource == *resource)
        {
            snapshot.set(&change.key, change.stored());
        }
        state
            .resources
            .insert(resource.clone(), Holding::of(snapshot));
        if let Some(hot) = &state.hot {
            hot.forget(resource);
        }
        true
    }

    /// The resources that are not held whole, in order, with how many objects each has.
    pub(in crate::storage) fn on_disk(&self) -> Vec<(Arc<str>, usize)> {
        let state = self.state.read();
        let on_disk = state
            .resources
            .iter()
            .filter(|(_, it)| it.snapshot.is_none());
        let mut on_disk = Vec::from_iter(on_disk.map(|(name, it)| (name.clone(), it.objects)));
        on_disk.sort_unstable();
        on_disk
    }

    /// Notes that a resource cannot be loaded. That holds until the cache starts over.
    pub(in crate::storage) fn keep_on_disk(&self, resource: &str) {
        let state = &mut *self.state.write();
        if let Some(holding) = state.resources.get_mut(resource) {
            holding.excess = f64::INFINITY;
        }
        if let Some(hot) = &state.hot {
            hot.forget(resource);
        }
    }

    /// Undoes [`keep_on_disk`](Self::keep_on_disk), for every resource.
    pub(in crate::storage) fn forget_unreadable(&self) {
        for holding in self
            .state
            .write()
            .resources
            .values_mut()
            .filter(|it| it.excess.is_infinite())
        {
            holding.excess = 1.0;
        }
    }

    /// Notes that a resource did not fit after all, as this part of it shows.
    pub(in crate::storage) fn decline(&self, resource: &str, part: &Snapshot) {
        if let Some(holding) = self.state.write().resources.get_mut(resource) {
            let whole = estimate(holding.objects, holding.bytes);
            holding.excess =
                part.weight() as f64 / estimate(part.count(None), part.bytes()).min(whole);
        }
    }

    /// Readers add table cells and defaulted copies to objects, which count against the cache's size too.
    pub(in crate::storage) fn weigh_again(&self) {
        let held = |(resource, holding): (&Arc<str>, &Holding)| {
            Some((resource.clone(), holding.snapshot.clone()?))
        };
        let snapshots: Vec<_> = self
            .state
            .read()
            .resources
            .iter()
            .filter_map(held)
            .collect();
        for (resource, snapshot) in snapshots {
            let derived_bytes = snapshot.derived_bytes();
            if let Some(holding) = self.state.write().resources.get_mut(&resource) {
                holding.derived_bytes = derived_bytes;
            }
        }
        self.apply([]);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;
    use crate::storage::{
        change::{Edit, Plan, Write},
        tests::object,
    };

    #[test]
    fn the_write_that_evicts_a_resource_asks_for_its_index() {
        let cache = Cache::new(Settings::default());
        cache.configure(|it| it.cache_bytes = 64 << 10);
        cache.start_on_disk(1, std::iter::empty(), Vec::new());
        let has_asked = |i: &usize| {
            let object = object(&format!("a/{i}"), &[], 1000);
            let write = Write::new("notes".into(), Edit::Create, object).unwrap();
            cache.apply(Plan::new(&[write], &[None], cache.revision()).changes);
            cache.left_on_disk.notified().now_or_never().is_some()
        };
        let last = (1..100).find(has_asked).unwrap();
        assert!(last > 1);
        assert_eq!(cache.on_disk(), [("notes".into(), last)]);
        assert!(!has_asked(&100));
    }
}
