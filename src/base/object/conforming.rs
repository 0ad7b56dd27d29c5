//! What an object remembers of being pruned and defaulted, so that reading it need not do that again.

#![cfg_attr(not(feature = "database"), allow(dead_code))]

use std::sync::{MutexGuard, PoisonError, atomic::Ordering::Relaxed};

use super::{Encoded, View};

impl View {
    /// What [`Encoded::known_schema`] is for an object that conforms.
    pub(crate) fn schema(self) -> u64 {
        self.schema
    }
}

impl Encoded {
    /// Whether the object is known to be pruned and defaulted for `view`.
    pub(crate) fn conforms_to(&self, view: View) -> bool {
        self.known_schema() == view.schema
    }

    pub(crate) fn set_conforms_to(&self, view: View) {
        self.set_known_schema(view.schema);
    }

    /// The same knowledge as a number that a database can keep, which is zero if there is none.
    pub(crate) fn known_schema(&self) -> u64 {
        self.0.conforms_to.load(Relaxed)
    }

    pub(crate) fn set_known_schema(&self, schema: u64) {
        self.0.conforms_to.store(schema, Relaxed);
    }

    /// The object pruned and defaulted for `view`, if that is at hand.
    pub(crate) fn conforming(&self, view: View) -> Option<Self> {
        if self.conforms_to(view) {
            return Some(self.clone());
        }
        self.kept_copy()
            .clone()
            .filter(|copy| copy.conforms_to(view))
    }

    /// Keeps `copy`, a different object, as what the schema that it conforms to makes of this one.
    pub(crate) fn keep_conforming(&self, copy: &Self) {
        *self.kept_copy() = Some(copy.clone());
    }

    /// The size of all that has been derived from the object and is kept with it.
    pub(crate) fn derived_bytes(&self) -> usize {
        let memos: usize = self
            .0
            .memos
            .iter()
            .filter_map(|memo| memo.get())
            .map(|(_, bytes)| bytes.len())
            .sum();
        let copy = self.kept_copy().clone();
        memos + copy.map_or(0, |copy| copy.json().len() + copy.derived_bytes())
    }

    fn kept_copy(&self) -> MutexGuard<'_, Option<Self>> {
        self.0
            .conforming
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}
