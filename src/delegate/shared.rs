//! Stores that share their objects through `Arc`s. Each object is encoded once, for all who read it.

use std::sync::{Arc, Weak};

use foldhash::HashMap;
use kube::CustomResourceExt;
use parking_lot::RwLock;

use super::{Delegate, erased::Erased};
use crate::{
    api::{
        definition::Definition,
        store::{IntoList, Store},
    },
    base::{
        error::{Result, ServerError},
        object::{Encoded, Object},
    },
};

/// Objects that are gone are looked for once the JSON has grown by a quarter, and by this much more.
const SLACK_BYTES: usize = 1024 * 1024;

impl<T: Object> Delegate<T> {
    /// Serves a Store that holds its objects in `Arc`s. Each is encoded once, and every get, list and
    /// watcher shares that JSON. Hooks are given a plain `T`.
    ///
    /// **An object must not change inside its `Arc`**, as it could through a lock or an atomic. Put a new
    /// one in its place, or edit it with [`Arc::make_mut`]. [`Arc::get_mut`] gives `None` once it has been served.
    ///
    /// ```
    /// use std::sync::Arc;
    ///
    /// use kube_delegate::{Context, Delegate, List, ListOptions, Result, Store};
    /// # #[derive(kube::CustomResource, Clone, Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
    /// # #[kube(group = "demo.example.com", version = "v1", kind = "Note")]
    /// # struct NoteSpec { text: String }
    ///
    /// struct Notes(Vec<Arc<Note>>);
    ///
    /// impl Store<Arc<Note>> for Notes {
    ///     async fn list(&self, _: &Context, _: &ListOptions) -> Result<List<Arc<Note>>> {
    ///         Ok(self.0.iter().cloned().collect())
    ///     }
    /// }
    ///
    /// let notes = Delegate::shared(Notes(Vec::new()));
    /// ```
    pub fn shared<TList: IntoList<Arc<T>>>(store: impl Store<Arc<T>, TList>) -> Self
    where
        T: CustomResourceExt,
    {
        Self::over_shared(Definition::of::<T>(), store)
    }

    /// As [`shared`](Self::shared), for any type under `definition`.
    pub fn shared_with_definition<TList: IntoList<Arc<T>>>(
        definition: Definition,
        store: impl Store<Arc<T>, TList>,
    ) -> Self {
        Self::over_shared(Ok(definition), store)
    }

    fn over_shared<TList: IntoList<Arc<T>>>(
        definition: Result<Definition, ServerError>,
        store: impl Store<Arc<T>, TList>,
    ) -> Self {
        let encodings = Encodings::<T>::default();
        Self::over(definition, store, |store, definition| {
            Erased::sharing(store, definition, move |object| encodings.of(&object))
        })
    }
}

/// The JSON of the objects that the Store still holds, and of at most a quarter as much again that it has dropped.
struct Encodings<T>(RwLock<Kept<T>>);

struct Kept<T> {
    /// The `Weak` keeps any other object from having that address, and `make_mut` from editing in place.
    by_address: HashMap<usize, (Weak<T>, Encoded)>,
    bytes: usize,
    bytes_after_sweep: usize,
}

impl<T> Default for Encodings<T> {
    fn default() -> Self {
        Self(RwLock::new(Kept {
            by_address: HashMap::default(),
            bytes: 0,
            bytes_after_sweep: 0,
        }))
    }
}

impl<T: Object> Encodings<T> {
    fn of(&self, object: &Arc<T>) -> Result<Encoded> {
        let address = Arc::as_ptr(object).addr();
        if let Some((_, encoded)) = self.0.read().by_address.get(&address) {
            return Ok(encoded.clone());
        }
        let encoded = Encoded::new(&**object)?;
        // One that was made for this reader alone will not be seen again.
        if Arc::strong_count(object) > 1 {
            self.0
                .write()
                .insert(address, Arc::downgrade(object), encoded.clone());
        }
        Ok(encoded)
    }
}

impl<T> Kept<T> {
    fn insert(&mut self, address: usize, object: Weak<T>, encoded: Encoded) {
        if self.bytes > self.bytes_after_sweep + self.bytes_after_sweep / 4 + SLACK_BYTES {
            self.by_address
                .retain(|_, (object, _)| object.strong_count() > 0);
            self.bytes = self
                .by_address
                .values()
                .map(|(_, encoded)| encoded.json().len())
                .sum();
            self.bytes_after_sweep = self.bytes;
        }
        self.bytes += encoded.json().len();
        self.by_address.insert(address, (object, encoded));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn object(n: usize) -> Arc<Value> {
        Arc::new(json!({"metadata": {"name": n.to_string()}, "spec": "-".repeat(1000)}))
    }

    #[test]
    fn an_object_is_encoded_once_and_again_after_any_change() {
        let encodings = Encodings::default();
        let mut random = fastrand::Rng::with_seed(1);
        let mut held: Vec<_> = (0..20).map(object).collect();
        for n in 0..20_000 {
            let held = &mut held[random.usize(..20)];
            match random.u8(..4) {
                0 => *held = object(n),
                1 => Arc::make_mut(held)["spec"] = n.into(),
                _ => {}
            }
            let [first, second] =
                [held.clone(), held.clone()].map(|read| encodings.of(&read).unwrap());
            assert_eq!(first.json(), held.to_string());
            assert!(std::ptr::eq(first.json(), second.json()));
        }
    }

    #[test]
    fn what_the_store_has_dropped_is_forgotten() {
        let encodings = Encodings::default();
        for n in 0..20_000 {
            let held = object(n);
            encodings.of(&held.clone()).unwrap();
            assert!(encodings.0.read().by_address.len() < 2 * SLACK_BYTES / 1000);
        }
    }
}
