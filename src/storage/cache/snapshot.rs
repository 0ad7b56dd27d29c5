//! The objects of one resource at one revision.

use std::{
    ops::Bound::{self, Excluded, Included, Unbounded},
    sync::Arc,
};

use compact_str::CompactString;
use imbl::OrdMap;

use super::{
    OBJECT_OVERHEAD,
    scope::{Scope, fingerprint},
};
use crate::{
    base::object::{Encoded, key_of},
    storage::change::Key,
};

/// How many candidates a list takes from the tree at a time, and about how many bytes it keeps of them.
const STRIDE: usize = 64;
const STRIDE_BYTES: usize = 128 << 10;
/// What a label costs in memory, in its object and in the index.
const LABEL_OVERHEAD: usize = 104;
/// How far a label's entries are counted, to choose the rarest of several.
const MAX_PROBE: usize = 2048;

/// Persistent trees: a clone costs nothing, and shares whatever neither side changes.
#[derive(Clone, Default)]
pub(in crate::storage) struct Snapshot {
    objects: OrdMap<Key, Encoded>,
    /// The objects again, by the fingerprint of each of their labels. One tree for all, as most labels are rare.
    labels: OrdMap<(u64, Key), Encoded>,
    /// How many objects each namespace has; cluster scope is the empty one.
    namespaces: OrdMap<CompactString, usize>,
    bytes: usize,
}

impl Snapshot {
    /// The size of every object's JSON.
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Roughly the memory that it takes.
    pub(in crate::storage) fn weight(&self) -> usize {
        self.bytes + self.objects.len() * OBJECT_OVERHEAD + self.labels.len() * LABEL_OVERHEAD
    }

    /// What readers have added to that. It looks at every object.
    pub(super) fn derived_bytes(&self) -> usize {
        self.objects.values().map(Encoded::derived_bytes).sum()
    }

    pub(super) fn get(&self, key: &str) -> Option<&Encoded> {
        self.objects.get(key)
    }

    pub(super) fn namespaces(&self) -> impl Iterator<Item = &str> {
        self.namespaces.keys().map(CompactString::as_str)
    }

    pub(in crate::storage) fn count(&self, namespace: Option<&str>) -> usize {
        namespace.map_or(self.objects.len(), |namespace| {
            self.namespaces.get(namespace).copied().unwrap_or(0)
        })
    }

    pub(in crate::storage) fn set(&mut self, key: &Key, new: Option<&Encoded>) {
        let old = match new {
            Some(new) => self.objects.insert(key.clone(), new.clone()),
            None => self.objects.remove(key),
        };
        let old = old.as_ref();
        let size = |object: Option<&Encoded>| object.map_or(0, |object| object.json().len());
        self.bytes = self.bytes + size(new) - size(old);
        let labels = |object| Option::into_iter(object).flat_map(Encoded::labels);
        if !labels(old).eq(labels(new)) {
            for label in labels(old) {
                self.labels.remove(&(fingerprint(label), key.clone()));
            }
        }
        if let Some(new) = new {
            for label in new.labels() {
                self.labels
                    .insert((fingerprint(label), key.clone()), new.clone());
            }
        }
        if let Some(object) = old.xor(new) {
            let namespace = object.namespace().unwrap_or_default();
            match self.count(Some(namespace)) + usize::from(new.is_some())
                - usize::from(old.is_some())
            {
                0 => self.namespaces.remove(namespace),
                count => self.namespaces.insert(namespace.into(), count),
            };
        }
    }

    /// The objects after `after` that have a label, in order.
    fn labelled(
        &self,
        label: u64,
        after: &Key,
    ) -> impl Iterator<Item = (&Key, &Encoded)> + use<'_> {
        let entries = self
            .labels
            .range((Excluded((label, after.clone())), Unbounded));
        entries
            .take_while(move |((other, _), _)| *other == label)
            .map(|((_, key), object)| (key, object))
    }
}

/// A list's way through a snapshot, which it is shown again for each batch.
pub(super) struct SnapshotScan {
    scope: Arc<Scope>,
    /// The last key looked at.
    after: Key,
    end: Option<Key>,
    is_started: bool,
    is_finished: bool,
    /// Every selected object has one of these labels.
    labels: Option<Vec<u64>>,
}

impl SnapshotScan {
    /// Of the objects in `scope` whose keys follow `after`.
    pub(super) fn new(scope: Arc<Scope>, after: Option<Key>) -> Self {
        let (after, end) = scope.key_range(after);
        Self {
            scope,
            after,
            end,
            is_started: false,
            is_finished: false,
            labels: None,
        }
    }

    pub(super) fn is_finished(&self) -> bool {
        self.is_finished
    }

    /// The key that the rest of the list follows.
    pub(super) fn passed(&self) -> Key {
        self.after.clone()
    }

    /// The next objects in order, which may be none.
    pub(super) fn next_batch(&mut self, snapshot: &Snapshot) -> Vec<Encoded> {
        if let Some(name) = self.scope.name() {
            self.is_finished = true;
            return self.named(snapshot, name);
        }
        if !std::mem::replace(&mut self.is_started, true) {
            self.labels = self.rarest_labels(snapshot);
        }
        let candidates = self.candidates(snapshot);
        let mut selected = Vec::with_capacity(candidates.len());
        let (mut bytes, mut last) = (0, None);
        for (key, object) in candidates
            .iter()
            .filter(|(_, object)| self.scope.selects(object))
        {
            bytes += object.json().len();
            // What waits in a batch is kept alive, so a large object comes alone.
            if let Some(last) = last.replace(*key).filter(|_| bytes > STRIDE_BYTES) {
                self.after = Key::clone(last);
                return selected;
            }
            selected.push(Encoded::clone(object));
        }
        match candidates.get(STRIDE - 1) {
            Some((last, _)) => self.after = Key::clone(last),
            None => self.is_finished = true,
        }
        selected
    }

    fn named(&self, snapshot: &Snapshot, name: &str) -> Vec<Encoded> {
        let key = |namespace: &CompactString| {
            key_of(
                Some(namespace.as_str()).filter(|text| !text.is_empty()),
                name,
            )
        };
        let mut keys: Vec<String> = match &self.scope.namespace {
            Some(namespace) => vec![key(namespace)],
            None => snapshot.namespaces.keys().map(key).collect(),
        };
        keys.retain(|key| **key > *self.after);
        keys.sort_unstable();
        keys.iter()
            .filter_map(|key| snapshot.get(key))
            .filter(|o| self.scope.selects(o))
            .cloned()
            .collect()
    }

    fn rarest_labels(&self, snapshot: &Snapshot) -> Option<Vec<u64>> {
        let fingerprints = |(key, values): (&str, &[String])| {
            values.iter().map(|it| fingerprint((key, &**it))).collect()
        };
        let mut choices: Vec<Vec<u64>> = self.scope.indexable_labels().map(fingerprints).collect();
        if choices.len() <= 1 {
            return choices.pop();
        }
        choices.into_iter().min_by_key(|labels| {
            labels
                .iter()
                .flat_map(|label| self.labelled(snapshot, *label, MAX_PROBE))
                .take(MAX_PROBE)
                .count()
        })
    }

    fn labelled<'a>(
        &self,
        snapshot: &'a Snapshot,
        label: u64,
        limit: usize,
    ) -> Vec<(&'a Key, &'a Encoded)> {
        snapshot
            .labelled(label, &self.after)
            .take_while(|(key, _)| self.within(key))
            .take(limit)
            .collect()
    }

    fn within(&self, key: &Key) -> bool {
        self.end.as_ref().is_none_or(|end| key < end)
    }

    /// The next keys that could be selected, with their objects.
    fn candidates<'a>(&self, snapshot: &'a Snapshot) -> Vec<(&'a Key, &'a Encoded)> {
        let objects = &snapshot.objects;
        let Some(labels) = &self.labels else {
            if !self.within(&self.after) {
                return Vec::new();
            }
            let end: Bound<&str> = self.end.as_deref().map_or(Unbounded, Included);
            return objects
                .range::<_, str>((Excluded(&*self.after), end))
                .take(STRIDE)
                .collect();
        };
        let mut candidates: Vec<_> = labels
            .iter()
            .flat_map(|label| self.labelled(snapshot, *label, STRIDE))
            .collect();
        candidates.sort_by_key(|(key, _)| *key);
        candidates.dedup_by_key(|(key, _)| *key);
        candidates.truncate(STRIDE);
        candidates
    }
}
