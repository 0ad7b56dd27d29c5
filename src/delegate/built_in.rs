//! The built-in storage as a Delegate.

use futures::FutureExt;
use kube::CustomResourceExt;

use super::{
    Delegate,
    erased::{Erased, is_typed},
};
use crate::{
    api::{
        definition::Definition,
        store::{Capability, Store, Verb},
    },
    base::{
        error::{Error, Result, ServerError},
        object::{Encoded, Object},
    },
    rest::{Endpoint, KeptColumns},
    storage::{RawStore, ServedAs, Storage},
};

/// What the built-in storage guarantees of any type that is kept in it.
pub(super) const GUARANTEES: [Capability; 4] = [
    Capability::Atomic,
    Capability::CancelSafe,
    Capability::Versioned,
    Capability::DeletesAtOnce,
];

impl Storage {
    /// Serves `T` from this storage, with every verb.
    pub fn delegate<T: Object + CustomResourceExt>(&self) -> Delegate<T> {
        self.delegate_of(Definition::of::<T>())
    }

    /// Serves any definition from this storage, with every verb. `T` is the type that hooks see:
    /// that of the storage version, or [`Encoded`].
    pub fn delegate_with_definition<T: Object>(&self, definition: Definition) -> Delegate<T> {
        self.delegate_of(Ok(definition))
    }

    fn delegate_of<T: Object>(&self, definition: Result<Definition, ServerError>) -> Delegate<T> {
        let endpoint = definition.map(|definition| self.endpoint(definition.held_as::<T>()));
        let delegate = Delegate::around(endpoint).backed_by(self);
        // What does not fit `T` is never stored, so that it cannot break those who read it as one.
        if is_typed::<T>() {
            delegate.validate(|_, _, _| std::future::ready(Ok(())))
        } else {
            delegate
        }
    }

    pub(crate) fn endpoint(&self, definition: Definition) -> Endpoint {
        self.endpoint_on(self.raw_for(&definition), definition)
    }

    pub(super) fn endpoint_on(&self, store: RawStore, definition: Definition) -> Endpoint {
        let mut endpoint = endpoint_over(store, definition);
        endpoint.is_built_in = true;
        endpoint.columns = Some(KeptColumns::new(self.room_for_columns()));
        endpoint
    }

    /// Has this storage's handles follow the definition and the converter of `endpoint`.
    pub(crate) fn share_definition(&self, endpoint: &Endpoint) {
        self.resources().set_served(ServedAs {
            definition: endpoint.definition.clone(),
            converter: endpoint.converter.clone(),
            is_stored_as_served: endpoint.has(Capability::KeepsOldSchemas),
        });
    }

    pub(super) fn raw_for(&self, definition: &Definition) -> RawStore {
        serving(self.raw(&definition.name()), definition)
    }
}

pub(super) fn serving(store: RawStore, definition: &Definition) -> RawStore {
    store.serving(definition.storage.clone(), conformer(definition))
}

/// An endpoint that behaves as a CRD's does. `store` is a part of the built-in storage.
pub(super) fn endpoint_over(store: impl Store<Encoded>, definition: Definition) -> Endpoint {
    let store = Box::new(Erased::new(store, &definition));
    let mut endpoint = Endpoint::new(definition, store, Verb::ALL.into_iter().collect());
    endpoint.capabilities = [&GUARANTEES[..], &[Capability::KeepsOldSchemas]].concat();
    endpoint.create_on_update = false;
    endpoint.create_on_apply = Some(true);
    endpoint
}

/// A Store with no verbs.
pub(super) struct NoStore;

impl Store<Encoded> for NoStore {}

/// Shows an object of the storage version as a get would, for the storage's own use.
fn conformer(definition: &Definition) -> impl Fn(Encoded) -> Result<Encoded> + use<> {
    let endpoint = endpoint_over(NoStore, definition.clone());
    move |stored| {
        let presented = endpoint
            .present(stored, &endpoint.definition.storage)
            .now_or_never();
        presented.unwrap_or_else(|| {
            Err(Error::internal(
                "an object waited for a converter that there is not",
            ))
        })
    }
}
