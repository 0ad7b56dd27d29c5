//! The resources that a storage is used for, so that every handle sees their objects as the server does.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::RwLock;

use crate::{api::definition::Definition, base::error::ServerError, rest::Converter};

/// How a server serves a resource.
pub(crate) struct ServedAs {
    pub definition: Definition,
    pub converter: Option<Converter>,
    /// False if a hand-written Store stands between, and may store other fields than it serves.
    pub is_stored_as_served: bool,
}

/// The definition of the Rust type of a handle.
pub(crate) type TypeDefinition = fn() -> Result<Definition, ServerError>;

/// By name, such as `widgets.shop.example.com`.
#[derive(Default)]
pub(crate) struct KnownResources {
    with_handles: RwLock<BTreeMap<&'static str, TypeDefinition>>,
    served: RwLock<BTreeMap<String, Arc<ServedAs>>>,
}

impl KnownResources {
    /// Notes that the program has made a `Stored` or a `Collection`.
    pub(crate) fn add_handle(&self, name: &'static str, definition: TypeDefinition) {
        self.with_handles.write().insert(name, definition);
    }

    pub(crate) fn with_handles(&self) -> BTreeMap<&'static str, TypeDefinition> {
        self.with_handles.read().clone()
    }

    pub(crate) fn set_served(&self, served: ServedAs) {
        self.served
            .write()
            .insert(served.definition.name(), Arc::new(served));
    }

    pub(crate) fn served(&self, name: &str) -> Option<Arc<ServedAs>> {
        self.served.read().get(name).cloned()
    }
}
