//! What [`Stored`](super::Stored) and [`Collection`](super::Collection) share: a Rust type's view of a resource.
//!
//! A handle can be made before its resource is served, so it asks the storage for the served definition at each use.

use std::sync::Arc;

use kube::CustomResourceExt;
use parking_lot::Mutex;
use serde_json::Value;

use super::built_in::endpoint_over;
use crate::{
    api::{
        context::Context,
        definition::{Definition, Version},
        store::{List, ListOptions, Store},
    },
    base::{
        error::{Error, Result},
        object::Encoded,
    },
    rest::Endpoint,
    storage::{RawStore, ServedAs, Storage},
};

pub(super) struct Handle {
    pub storage: Storage,
    name: &'static str,
    of_type: Result<Definition>,
    last_view: Mutex<Option<Arc<TypeView>>>,
}

/// A resource in the version of the handle's type.
pub(super) struct TypeView {
    pub endpoint: Arc<Endpoint>,
    pub version: Arc<Version>,
    /// `None` if the type's own definition is all that is known.
    served: Option<Arc<ServedAs>>,
}

impl Handle {
    pub(super) fn new<T: CustomResourceExt>(storage: &Storage) -> Arc<Self> {
        storage
            .resources()
            .add_handle(T::crd_name(), Definition::of::<T>);
        let of_type = Definition::of::<T>().map_err(Error::internal);
        Arc::new(Self {
            storage: storage.clone(),
            name: T::crd_name(),
            of_type,
            last_view: Mutex::default(),
        })
    }

    pub(super) fn view(&self) -> Result<Arc<TypeView>> {
        let served = self.storage.resources().served(self.name);
        let is_current = |view: &Arc<TypeView>| {
            view.served.as_ref().map(Arc::as_ptr) == served.as_ref().map(Arc::as_ptr)
        };
        let mut last_view = self.last_view.lock();
        match last_view.clone().filter(is_current) {
            Some(view) => Ok(view),
            None => Ok(last_view.insert(Arc::new(self.make_view(served)?)).clone()),
        }
    }

    fn make_view(&self, served: Option<Arc<ServedAs>>) -> Result<TypeView> {
        let of_type = self.of_type.as_ref().map_err(Error::clone)?;
        let endpoint = match &served {
            Some(served) => {
                let mut endpoint = self.storage.endpoint(served.definition.clone());
                endpoint.converter = served.converter.clone();
                endpoint
            }
            None => {
                let store = WithoutConverter {
                    raw: self.storage.raw_for(of_type),
                    version: of_type.storage.clone(),
                };
                endpoint_over(store, of_type.clone())
            }
        };
        let wanted = &of_type.storage.name;
        let version = endpoint
            .definition
            .versions
            .iter()
            .find(|version| version.name == *wanted)
            .cloned();
        let version = version.ok_or_else(|| {
            Error::internal(format!(
                "a handle's type is of {wanted}, which the served definition of {} lacks",
                self.name
            ))
        })?;
        Ok(TypeView {
            endpoint: Arc::new(endpoint),
            version,
            served,
        })
    }
}

impl TypeView {
    /// A stored object, ready to be read as the handle's type.
    pub(super) async fn present(&self, stored: Encoded) -> Result<Encoded> {
        match self.served {
            Some(_) => self.endpoint.present(stored, &self.version).await,
            None => refuse_if_lossy(stored, &self.version),
        }
    }
}

/// The Store of a handle that knows only its own version.
struct WithoutConverter {
    raw: RawStore,
    version: Arc<Version>,
}

impl Store<Encoded> for WithoutConverter {
    async fn get(&self, ctx: &Context, name: &str) -> Result<Encoded> {
        refuse_if_lossy(self.raw.get(ctx, name).await?, &self.version)
    }

    async fn list(&self, ctx: &Context, options: &ListOptions) -> Result<List<Encoded>> {
        let version = self.version.clone();
        Ok(self
            .raw
            .list(ctx, options)
            .await?
            .try_map(move |stored| refuse_if_lossy(stored, &version)))
    }

    async fn create(&self, ctx: &Context, object: Encoded) -> Result<Encoded> {
        self.raw.create(ctx, object).await
    }

    async fn update(&self, ctx: &Context, object: Encoded) -> Result<Encoded> {
        self.raw.update(ctx, object).await
    }

    async fn delete(&self, ctx: &Context, object: Encoded) -> Result<Encoded> {
        self.raw.delete(ctx, object).await
    }
}

/// A field of another version may have been renamed since. Reading it as missing would let the next write erase it.
fn refuse_if_lossy(stored: Encoded, version: &Version) -> Result<Encoded> {
    if stored.api_version() == version.api_version {
        return Ok(stored);
    }
    let mut unknown = Vec::new();
    version
        .schema
        .prune(&mut stored.decode::<Value>()?, &mut unknown)
        .map_err(Error::internal)?;
    match unknown.first() {
        None => Ok(stored),
        Some(field) => Err(Error::internal(format!(
            "{} is stored as {}, whose field {field} is not in {}; serve the resource from this storage with both \
             versions, so that it can be converted",
            stored.key(),
            stored.api_version(),
            version.api_version
        ))),
    }
}
