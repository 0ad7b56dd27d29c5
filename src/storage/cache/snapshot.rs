//! The objects of one resource at one revision.

use std::ops::Bound::{self, Excluded, Included, Unbounded};

use compact_str::CompactString;
use imbl::{OrdMap, OrdSet};

use super::scope::{Scope, fingerprint};
use crate::{
    base::object::{Encoded, key_of},
    storage::change::Key,
};

/// How many candidates a list takes from the tree at a time.
const STRIDE: usize = 128;
/// A requirement with more values than this is cheaper to check than to look up.
const MAX_INDEXED_VALUES: usize = 32;
/// How far a label's entries are counted, to choose the rarest of several.
const MAX_PROBE: usize = 2048;

/// Persistent trees: a clone costs nothing, and shares whatever neither side changes.
#[derive(Clone, Default)]
pub(in crate::storage) struct Snapshot {
    objects: OrdMap<Key, Encoded>,
    /// A label's fingerprint with each key that has it. One tree for all, as most labels are rare.
    labels: OrdSet<(u64, Key)>,
    /// How many objects each namespace has; cluster scope is the empty one.
    namespaces: OrdMap<CompactString, usize>,
    bytes: usize,
}

impl Snapshot {
    /// The size of every object's JSON.
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn get(&self, key: &str) -> Option<&Encoded> {
        self.objects.get(key)
    }

    pub(in crate::storage) fn count(&self, namespace: Option<&str>) -> usize {
        namespace.map_or(self.objects.len(), |namespace| self.namespaces.get(namespace).copied().unwrap_or(0))
    }

    pub(super) fn set(&mut self, key: &Key, new: Option<&Encoded>) {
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
            for label in labels(new) {
                self.labels.insert((fingerprint(label), key.clone()));
            }
        }
        if let Some(object) = old.xor(new) {
            let namespace = object.namespace().unwrap_or_default();
            match self.count(Some(namespace)) + usize::from(new.is_some()) - usize::from(old.is_some()) {
                0 => self.namespaces.remove(namespace),
                count => self.namespaces.insert(namespace.into(), count),
            };
        }
    }

    /// The objects in `scope` whose keys follow `after`, in order, found as they are asked for.
    pub(in crate::storage) fn select(self, scope: Scope, after: Option<Key>) -> Selection {
        // No key is empty or ends with a slash, and '0' is the character after '/'.
        let (start, end) = match &scope.namespace {
            Some(namespace) => (format!("{namespace}/").into(), Some(format!("{namespace}0").into())),
            None => (Key::default(), None),
        };
        let after = Some(after.unwrap_or_default().max(start));
        let mut selection =
            Selection { snapshot: self, scope, after, end, labels: None, found: Vec::new().into_iter() };
        match selection.scope.name() {
            Some(name) => (selection.found, selection.after) = (selection.named(name).into_iter(), None),
            None => selection.labels = selection.rarest_labels(),
        }
        selection
    }
}

pub(in crate::storage) struct Selection {
    snapshot: Snapshot,
    scope: Scope,
    /// The last key looked at; `None` once there are no more.
    after: Option<Key>,
    end: Option<Key>,
    /// Every selected object has one of these labels.
    labels: Option<Vec<u64>>,
    found: std::vec::IntoIter<Encoded>,
}

impl Selection {
    fn named(&self, name: &str) -> Vec<Encoded> {
        let key = |namespace: &CompactString| key_of(Some(namespace.as_str()).filter(|text| !text.is_empty()), name);
        let mut keys: Vec<String> = match &self.scope.namespace {
            Some(namespace) => vec![key(namespace)],
            None => self.snapshot.namespaces.keys().map(key).collect(),
        };
        keys.retain(|key| Some(key.as_str()) > self.after.as_deref());
        keys.sort_unstable();
        keys.iter().filter_map(|key| self.snapshot.get(key)).filter(|o| self.scope.selects(o)).cloned().collect()
    }

    fn rarest_labels(&self) -> Option<Vec<u64>> {
        let usable = self.scope.required_labels().filter(|(_, values)| values.len() <= MAX_INDEXED_VALUES);
        let mut choices: Vec<Vec<u64>> =
            usable.map(|(key, values)| values.iter().map(|value| fingerprint((key, &**value))).collect()).collect();
        if choices.len() <= 1 {
            return choices.pop();
        }
        let after = self.after.as_ref()?;
        choices
            .into_iter()
            .min_by_key(|labels| labels.iter().flat_map(|label| self.labelled(*label, after)).take(MAX_PROBE).count())
    }

    fn labelled(&self, label: u64, after: &Key) -> impl Iterator<Item = &Key> {
        let entries = self.snapshot.labels.range((Excluded((label, after.clone())), Unbounded));
        entries.take_while(move |(other, key)| *other == label && self.within(key)).map(|(_, key)| key)
    }

    fn within(&self, key: &Key) -> bool {
        self.end.as_ref().is_none_or(|end| key < end)
    }

    /// The next keys that could be selected, with their objects.
    fn candidates(&self, after: &Key) -> Vec<(&Key, &Encoded)> {
        let objects = &self.snapshot.objects;
        let Some(labels) = &self.labels else {
            if !self.within(after) {
                return Vec::new();
            }
            let end: Bound<&str> = self.end.as_deref().map_or(Unbounded, Included);
            return objects.range::<_, str>((Excluded(&**after), end)).take(STRIDE).collect();
        };
        let mut keys: Vec<&Key> = labels.iter().flat_map(|label| self.labelled(*label, after).take(STRIDE)).collect();
        keys.sort();
        keys.dedup();
        keys.into_iter().take(STRIDE).filter_map(|key| objects.get_key_value(key)).collect()
    }
}

impl Iterator for Selection {
    type Item = Encoded;

    fn next(&mut self) -> Option<Encoded> {
        loop {
            if let Some(object) = self.found.next() {
                return Some(object);
            }
            let candidates = self.candidates(self.after.as_ref()?);
            let after = candidates.get(STRIDE - 1).map(|(key, _)| Key::clone(key));
            let selected = candidates.into_iter().map(|(_, object)| object).filter(|o| self.scope.selects(o));
            (self.found, self.after) = (selected.cloned().collect::<Vec<_>>().into_iter(), after);
        }
    }
}
