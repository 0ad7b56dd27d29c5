//! What [`Stored`](super::Stored) and [`Collection`](super::Collection) share: a Rust type's view of a resource.
//!
//! A handle can be made before its resource is served, so it asks the storage for the served definition at each use.

use std::sync::Arc;

use futures::TryStreamExt;
use kube::CustomResourceExt;
use parking_lot::Mutex;
use serde_json::Value;

use super::{built_in::endpoint_over, unedited::keep_unedited};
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
    /// `None` if the type is of the very schema that the storage is served with.
    own_schema: Option<OwnSchema>,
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
        let as_served = served.as_ref().and_then(|served| {
            let mut versions = served.definition.versions.iter();
            let version = versions.find(|it| it.name == of_type.storage.name)?.clone();
            let mut endpoint = self.storage.endpoint(served.definition.clone());
            endpoint.converter = served.converter.clone();
            Some((Arc::new(endpoint), version))
        });
        let is_stored_as_served = served.as_ref().is_some_and(|it| it.is_stored_as_served);
        if let Some((endpoint, version)) = as_served.clone().filter(|_| is_stored_as_served) {
            return Ok(TypeView {
                endpoint,
                version,
                own_schema: None,
                served,
            });
        }
        let own_schema = OwnSchema {
            raw: self.storage.raw_for(of_type),
            version: of_type.storage.clone(),
            converts: as_served.filter(|(endpoint, _)| endpoint.converter.is_some()),
        };
        Ok(TypeView {
            endpoint: Arc::new(endpoint_over(own_schema.clone(), of_type.clone())),
            version: of_type.storage.clone(),
            own_schema: Some(own_schema),
            served,
        })
    }
}

impl TypeView {
    /// A stored object, ready to be read as the handle's type.
    pub(super) async fn present(&self, stored: Encoded) -> Result<Encoded> {
        match &self.own_schema {
            Some(own_schema) => own_schema.read(stored).await,
            None => self.endpoint.present(stored, &self.version).await,
        }
    }

    pub(super) fn may_call_webhook(&self) -> bool {
        self.served
            .as_ref()
            .is_some_and(|it| it.definition.conversion_webhook.is_some())
    }
}

/// The Store of a handle whose resource is not served, or is served by a hand-written Store. That may keep a type
/// with more fields than it serves, so the served schema must not prune anything.
#[derive(Clone)]
struct OwnSchema {
    raw: RawStore,
    version: Arc<Version>,
    /// The served resource, if it has a converter, and its version of the same name.
    converts: Option<(Arc<Endpoint>, Arc<Version>)>,
}

impl OwnSchema {
    async fn read(&self, stored: Encoded) -> Result<Encoded> {
        let conversion = self.converts.as_ref().and_then(|(served, wanted)| {
            let written_in = served.version_of(stored.api_version())?;
            (written_in.name != wanted.name).then_some((served, written_in, wanted))
        });
        let Some((served, written_in, wanted)) = conversion else {
            return refuse_if_lossy(stored, &self.version);
        };
        let whole: Value = stored.decode()?;
        let mut served_part = whole.clone();
        written_in
            .schema
            .prune(&mut served_part, &mut Vec::new())
            .map_err(Error::internal)?;
        let mut converted = served.present(stored, wanted).await?.decode()?;
        keep_unedited(&whole, &served_part, &mut converted)?;
        Encoded::new(&converted)
    }
}

impl Store<Encoded> for OwnSchema {
    async fn get(&self, ctx: &Context, name: &str) -> Result<Encoded> {
        self.read(self.raw.get(ctx, name).await?).await
    }

    async fn list(&self, ctx: &Context, options: &ListOptions) -> Result<List<Encoded>> {
        let List { items, meta } = self.raw.list(ctx, options).await?;
        let store = Arc::new(self.clone());
        let objects = items.and_then(move |stored| {
            let store = store.clone();
            async move { store.read(stored).await }
        });
        Ok(List {
            meta,
            ..List::from_stream(objects)
        })
    }

    async fn create(&self, ctx: &Context, object: Encoded) -> Result<Encoded> {
        self.raw.create(ctx, object).await
    }

    async fn update(&self, ctx: &Context, object: Encoded) -> Result<Encoded> {
        self.raw.update(ctx, object).await
    }

    async fn delete(&self, ctx: &Context, object: Encoded) -> Result<Encoded> {
        self.read(self.raw.delete(ctx, object).await?).await
    }
}

/// A field of another version may have been renamed since. Reading it as missing would let the next write erase it.
pub(crate) fn refuse_if_lossy(stored: Encoded, version: &Version) -> Result<Encoded> {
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
             versions and a converter",
            stored.key(),
            stored.api_version(),
            version.api_version
        ))),
    }
}
