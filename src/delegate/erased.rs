//! A Store of any type, as the Store of encoded objects that the verbs work with.

use std::{any::TypeId, future::poll_fn, marker::PhantomData, pin::pin, sync::Arc, task::Poll};

use futures::future::BoxFuture;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::{
    api::{
        context::Context,
        definition::Definition,
        store::{IntoList, List, ListOptions, Store, WatchOptions},
        watch::Watch,
    },
    base::{
        blocking,
        error::{Error, Result},
        object::{Encoded, Object, cast},
    },
    rest::DynStore,
};

/// A Store of structs copies all that it lists, and a struct takes about eight times the memory of its JSON.
const MAX_LISTS_OF_STRUCTS: usize = 2;

type Encoder<T> = Arc<dyn Fn(T) -> Result<Encoded> + Send + Sync>;

/// A Store of `T` as a Store of [`Encoded`]. If `T` is `Encoded` already, nothing is converted.
pub(super) struct Erased<S, T, TList> {
    store: S,
    has_metadata: bool,
    encoder: Encoder<T>,
    /// `None` if the Store's lists share its objects.
    lists_of_structs: Option<Semaphore>,
    list: PhantomData<fn() -> TList>,
}

impl<S, T: Object, TList> Erased<S, T, TList> {
    pub(super) fn new(store: S, definition: &Definition) -> Self {
        let lists_of_structs = is_typed::<T>().then(|| Semaphore::new(MAX_LISTS_OF_STRUCTS));
        Self {
            lists_of_structs,
            ..Self::sharing(store, definition, Encoded::from_object)
        }
    }

    pub(super) fn sharing(
        store: S,
        definition: &Definition,
        encoder: impl Fn(T) -> Result<Encoded> + Send + Sync + 'static,
    ) -> Self {
        let has_metadata = definition.has_metadata;
        Self {
            store,
            has_metadata,
            encoder: Arc::new(encoder),
            lists_of_structs: None,
            list: PhantomData,
        }
    }

    fn encode_list(&self, list: List<T>) -> List<Encoded> {
        cast(list).unwrap_or_else(|list| List {
            meta: list.meta.clone(),
            ..list.try_map(owned(&self.encoder))
        })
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

impl<S: Store<T, TList>, T: Object, TList: IntoList<T>> Erased<S, T, TList> {
    /// A `Vec` of structs is encoded at once, so that a client that reads slowly holds only JSON.
    async fn list_structs(
        &self,
        permits: &Semaphore,
        ctx: &Context,
        options: &ListOptions,
    ) -> Result<List<Encoded>> {
        let mut listing = pin!(async {
            let structs = self.store.list(ctx, options).await?.into_list();
            let is_in_memory = structs.meta.is_in_memory;
            let list = self.encode_list(structs);
            if !is_in_memory {
                return Ok(list);
            }
            let meta = list.meta.clone();
            Ok(List {
                meta,
                ..List::new(list.try_collect().await?)
            })
        });
        loop {
            // Each step takes a permit. A Store that waits holds none, so a slow database holds up no other list.
            let permit = permits.acquire().await.map_err(Error::internal)?;
            // Only the Store knows how long its list will be, so every step counts as slow.
            let step =
                poll_fn(|cx| Poll::Ready(blocking::if_slow(true, || listing.as_mut().poll(cx))));
            if let Poll::Ready(list) = step.await {
                return list;
            }
            drop(permit);
            futures::pending!();
        }
    }
}

impl<S: Store<T, TList>, T: Object, TList: IntoList<T>> DynStore for Erased<S, T, TList> {
    fn get<'a>(&'a self, ctx: &'a Context, name: &'a str) -> BoxFuture<'a, Result<Encoded>> {
        Box::pin(async { self.encode(ctx, self.store.get(ctx, name).await?) })
    }

    fn list<'a>(
        &'a self,
        ctx: &'a Context,
        options: &'a ListOptions,
    ) -> BoxFuture<'a, Result<List<Encoded>>> {
        Box::pin(async move {
            match &self.lists_of_structs {
                Some(permits) => self.list_structs(permits, ctx, options).await,
                None => Ok(self.encode_list(self.store.list(ctx, options).await?.into_list())),
            }
        })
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

    fn watch<'a>(
        &'a self,
        ctx: &'a Context,
        options: &'a WatchOptions,
    ) -> BoxFuture<'a, Result<Watch<Encoded>>> {
        Box::pin(async {
            let watch = self.store.watch(ctx, options).await?;
            Ok(cast(watch).unwrap_or_else(|watch| watch.try_map(owned(&self.encoder))))
        })
    }

    fn is_typed(&self) -> bool {
        is_typed::<T>()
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
    decoded
        .map_err(|error| Error::bad_request(format!("the object does not fit its type: {error}")))
}
