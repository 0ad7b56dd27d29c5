use std::{any::TypeId, marker::PhantomData};

use futures::future::BoxFuture;
use serde_json::{Value, json};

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

/// A Store of `T` as a Store of [`Encoded`]. If `T` is `Encoded` already, nothing is converted.
pub(super) struct Erased<S, T, TList> {
    store: S,
    has_metadata: bool,
    types: PhantomData<fn() -> (T, TList)>,
}

impl<S, T: Object, TList> Erased<S, T, TList> {
    pub(super) fn new(store: S, definition: &Definition) -> Self {
        Self { store, has_metadata: definition.has_metadata, types: PhantomData }
    }

    /// A kind with no metadata is lent some for its way through the server.
    fn encode(&self, ctx: &Context, object: T) -> Result<Encoded> {
        if self.has_metadata {
            return Encoded::from_object(object);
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
        Box::pin(async {
            let list = self.store.list(ctx, options).await?.into_list();
            Ok(cast(list).unwrap_or_else(|list| list.try_map(Encoded::from_object)))
        })
    }

    fn create<'a>(&'a self, ctx: &'a Context, object: Encoded) -> BoxFuture<'a, Result<Encoded>> {
        Box::pin(async { self.encode(ctx, self.store.create(ctx, from_caller(object)?).await?) })
    }

    fn update<'a>(&'a self, ctx: &'a Context, object: Encoded) -> BoxFuture<'a, Result<Encoded>> {
        Box::pin(async { Encoded::from_object(self.store.update(ctx, from_caller(object)?).await?) })
    }

    fn delete<'a>(&'a self, ctx: &'a Context, object: Encoded) -> BoxFuture<'a, Result<Encoded>> {
        Box::pin(async { Encoded::from_object(self.store.delete(ctx, object.into_object()?).await?) })
    }

    fn watch<'a>(&'a self, ctx: &'a Context, options: &'a WatchOptions) -> BoxFuture<'a, Result<Watch<Encoded>>> {
        Box::pin(async {
            let watch = self.store.watch(ctx, options).await?;
            Ok(cast(watch).unwrap_or_else(|watch| watch.try_map(Encoded::from_object)))
        })
    }

    fn round_trip(&self, object: &Encoded) -> Option<Result<Encoded>> {
        let is_typed = TypeId::of::<T>() != TypeId::of::<Encoded>();
        is_typed.then(|| Encoded::from_object(from_caller::<T>(object.clone())?))
    }
}

pub(crate) fn from_caller<T: Object>(object: Encoded) -> Result<T> {
    cast(object).or_else(|object: Encoded| fit(object.try_decode()))
}

/// A schema can allow more than its Rust type does, and what lies between is the caller's mistake.
pub(super) fn fit<T>(decoded: serde_json::Result<T>) -> Result<T> {
    decoded.map_err(|error| Error::bad_request(format!("the object does not fit its type: {error}")))
}
