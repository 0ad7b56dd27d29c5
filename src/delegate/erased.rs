use std::marker::PhantomData;

use futures::future::BoxFuture;

use crate::{
    api::{
        context::Context,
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
pub(super) struct Erased<S, T, TList>(S, PhantomData<fn() -> (T, TList)>);

impl<S, T, TList> Erased<S, T, TList> {
    pub(super) fn new(store: S) -> Self {
        Self(store, PhantomData)
    }
}

impl<S: Store<T, TList>, T: Object, TList: IntoList<T>> Backend for Erased<S, T, TList> {
    fn get<'a>(&'a self, ctx: &'a Context, name: &'a str) -> BoxFuture<'a, Result<Encoded>> {
        Box::pin(async { Encoded::from_object(self.0.get(ctx, name).await?) })
    }

    fn list<'a>(&'a self, ctx: &'a Context, options: &'a ListOptions) -> BoxFuture<'a, Result<List<Encoded>>> {
        Box::pin(async {
            let list = self.0.list(ctx, options).await?.into_list();
            Ok(cast(list).unwrap_or_else(|list| list.try_map(Encoded::from_object)))
        })
    }

    fn create<'a>(&'a self, ctx: &'a Context, object: Encoded) -> BoxFuture<'a, Result<Encoded>> {
        Box::pin(async { Encoded::from_object(self.0.create(ctx, from_caller(object)?).await?) })
    }

    fn update<'a>(&'a self, ctx: &'a Context, object: Encoded) -> BoxFuture<'a, Result<Encoded>> {
        Box::pin(async { Encoded::from_object(self.0.update(ctx, from_caller(object)?).await?) })
    }

    fn delete<'a>(&'a self, ctx: &'a Context, object: Encoded) -> BoxFuture<'a, Result<Encoded>> {
        Box::pin(async { Encoded::from_object(self.0.delete(ctx, object.into_object()?).await?) })
    }

    fn watch<'a>(&'a self, ctx: &'a Context, options: &'a WatchOptions) -> BoxFuture<'a, Result<Watch<Encoded>>> {
        Box::pin(async {
            let watch = self.0.watch(ctx, options).await?;
            Ok(cast(watch).unwrap_or_else(|watch| watch.try_map(Encoded::from_object)))
        })
    }
}

pub(crate) fn from_caller<T: Object>(object: Encoded) -> Result<T> {
    cast(object).or_else(|object: Encoded| fit(object.try_decode()))
}

/// A schema can allow more than its Rust type does, and what lies between is the caller's mistake.
pub(super) fn fit<T>(decoded: serde_json::Result<T>) -> Result<T> {
    decoded.map_err(|error| Error::bad_request(format!("the object does not fit its type: {error}")))
}
