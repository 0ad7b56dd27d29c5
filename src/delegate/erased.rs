use std::{any::TypeId, marker::PhantomData, sync::Arc};

use futures::future::BoxFuture;
use serde_json::{Value, json};

use super::copies::{self, Copies};
use crate::{
    api::{
        context::Context,
        definition::Definition,
        store::{IntoList, List, ListOptions, Store, WatchOptions},
        watch::Watch,
    },
    base::{
        error::{Error, Result},
        object::{Encoded, Object, cast},
    },
    rest::Backend,
};

type Encoder<T> = Arc<dyn Fn(T) -> Result<Encoded> + Send + Sync>;

/// A Store of `T` as a Store of [`Encoded`]. If `T` is `Encoded` already, nothing is converted.
pub(super) struct Erased<S, T, TList> {
    store: Arc<S>,
    has_metadata: bool,
    encoder: Encoder<T>,
    /// `None` if the Store's lists share its objects.
    copies: Option<Arc<Copies>>,
    list: PhantomData<fn() -> TList>,
}

impl<S, T: Object, TList> Erased<S, T, TList> {
    pub(super) fn new(store: S, definition: &Definition) -> Self {
        let copies = is_typed::<T>().then(|| Arc::new(Copies::new()));
        Self { copies, ..Self::sharing(store, definition, Encoded::from_object) }
    }

    pub(super) fn sharing(
        store: S,
        definition: &Definition,
        encoder: impl Fn(T) -> Result<Encoded> + Send + Sync + 'static,
    ) -> Self {
        let has_metadata = definition.has_metadata;
        Self { store: Arc::new(store), has_metadata, encoder: Arc::new(encoder), copies: None, list: PhantomData }
    }

    fn encode_list(&self, list: List<T>) -> List<Encoded> {
        cast(list).unwrap_or_else(|list| List { meta: list.meta.clone(), ..list.try_map(owned(&self.encoder)) })
    }

    /// A kind with no metadata is lent some for its way through the server.
    fn encode(&self, ctx: &Context, object: T) -> Result<Encoded> {
        if self.has_metadata {
            return (self.encoder)(object);
        }
        let mut object = serde_json::to_value(object).map_err(Error::internal)?;
        if let Value::Object(fields) = &mut object {
            fields.insert("metadata".into(), json!({"name": ctx.request().name()}));
        }
        Encoded::new(&object)
    }
}

impl<S: Store<T, TList>, T: Object, TList: IntoList<T>> Backend for Erased<S, T, TList> {
    fn get<'a>(&'a self, ctx: &'a Context, name: &'a str) -> BoxFuture<'a, Result<Encoded>> {
        Box::pin(async { self.encode(ctx, self.store.get(ctx, name).await?) })
    }

    fn list<'a>(&'a self, ctx: &'a Context, options: &'a ListOptions) -> BoxFuture<'a, Result<List<Encoded>>> {
        let Some(copies) = &self.copies else {
            return Box::pin(async { Ok(self.encode_list(self.store.list(ctx, options).await?.into_list())) });
        };
        // It may begin on another thread.
        let owned = (self.store.clone(), ctx.clone(), options.clone());
        let listing = async move {
            let (store, ctx, options) = &owned;
            copies::encode(store.list(ctx, options).await?.into_list())
        };
        Box::pin(copies.list(ctx, options, Box::pin(listing)))
    }

    fn create<'a>(&'a self, ctx: &'a Context, object: Encoded) -> BoxFuture<'a, Result<Encoded>> {
        Box::pin(async { self.encode(ctx, self.store.create(ctx, from_caller(object)?).await?) })
    }

    fn update<'a>(&'a self, ctx: &'a Context, object: Encoded) -> BoxFuture<'a, Result<Encoded>> {
        Box::pin(async { (self.encoder)(self.store.update(ctx, from_caller(object)?).await?) })
    }

    fn delete<'a>(&'a self, ctx: &'a Context, object: Encoded) -> BoxFuture<'a, Result<Encoded>> {
        Box::pin(async { (self.encoder)(self.store.delete(ctx, object.into_object()?).await?) })
    }

    fn watch<'a>(&'a self, ctx: &'a Context, options: &'a WatchOptions) -> BoxFuture<'a, Result<Watch<Encoded>>> {
        Box::pin(async {
            let watch = self.store.watch(ctx, options).await?;
            Ok(cast(watch).unwrap_or_else(|watch| watch.try_map(owned(&self.encoder))))
        })
    }

    fn round_trip(&self, object: &Encoded) -> Option<Result<Encoded>> {
        is_typed::<T>().then(|| Encoded::from_object(from_caller::<T>(object.clone())?))
    }
}

/// For a list or a watch, which outlives the call that made it.
fn owned<T>(encoder: &Encoder<T>) -> impl Fn(T) -> Result<Encoded> + use<T> {
    let encoder = encoder.clone();
    move |object| encoder(object)
}

pub(super) fn is_typed<T: 'static>() -> bool {
    TypeId::of::<T>() != TypeId::of::<Encoded>()
}

pub(crate) fn from_caller<T: Object>(object: Encoded) -> Result<T> {
    cast(object).or_else(|object: Encoded| fit(object.try_decode()))
}

/// A schema can allow more than its Rust type does, and what lies between is the caller's mistake.
pub(super) fn fit<T>(decoded: serde_json::Result<T>) -> Result<T> {
    decoded.map_err(|error| Error::bad_request(format!("the object does not fit its type: {error}")))
}
