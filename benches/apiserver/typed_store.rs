//! A plain hand-written Store: typed objects in a map, cloned on every read or shared through `Arc`s.

use std::{borrow::Borrow, collections::BTreeMap, sync::Arc};

use kube::ResourceExt;
use kube_delegate::{
    Context, Error, List, ListOptions, Object, Result, Store, Watch, WatchOptions,
    watch::{self, Event, Sender},
};
use parking_lot::RwLock;

use crate::order::Order;

pub(crate) trait Held: Object + Clone + Borrow<Order> {
    fn edit(&mut self) -> &mut Order;
}

impl Held for Order {
    fn edit(&mut self) -> &mut Order {
        self
    }
}

impl Held for Arc<Order> {
    fn edit(&mut self) -> &mut Order {
        Self::make_mut(self)
    }
}

pub(crate) struct Orders<T>(RwLock<State<T>>);

struct State<T> {
    orders: BTreeMap<(Option<String>, String), T>,
    version: u64,
    watchers: Vec<Sender<T>>,
}

impl<T: Held> Orders<T> {
    pub(crate) fn new() -> Self {
        Self(RwLock::new(State {
            orders: BTreeMap::new(),
            version: 0,
            watchers: Vec::new(),
        }))
    }

    fn put(&self, mut held: T, event: fn(T) -> Event<T>) -> Result<T> {
        let (mut state, order) = (self.0.write(), held.edit());
        state.version += 1;
        order.metadata.resource_version = Some(state.version.to_string());
        state
            .orders
            .insert((order.namespace(), order.name_any()), held.clone());
        state
            .watchers
            .retain(|watcher| watcher.try_send(event(held.clone())).is_ok());
        Ok(held)
    }
}

impl<T: Held> Store<T> for Orders<T> {
    async fn get(&self, ctx: &Context, name: &str) -> Result<T> {
        self.0
            .read()
            .orders
            .get(&(ctx.namespace().map(Into::into), name.into()))
            .cloned()
            .ok_or_else(Error::not_found)
    }

    async fn list(&self, ctx: &Context, options: &ListOptions) -> Result<List<T>> {
        let state = self.0.read();
        let wanted = |held: &&T| {
            let order: &Order = (*held).borrow();
            ctx.namespace()
                .is_none_or(|namespace| order.metadata.namespace.as_deref() == Some(namespace))
                && options.label_selector().matches(order.labels())
        };
        let orders: Vec<T> = state.orders.values().filter(wanted).cloned().collect();
        Ok(List::new(orders).with_resource_version(state.version.max(1).to_string()))
    }

    async fn create(&self, _: &Context, order: T) -> Result<T> {
        self.put(order, Event::Added)
    }

    async fn update(&self, _: &Context, order: T) -> Result<T> {
        self.put(order, Event::Modified)
    }

    async fn watch(&self, _: &Context, options: &WatchOptions) -> Result<Watch<T>> {
        let mut state = self.0.write();
        if options
            .resource_version()
            .is_some_and(|version| version != state.version.to_string())
        {
            return Err(Error::expired("this Store keeps no history"));
        }
        let (sender, watch) = watch::channel(64);
        state.watchers.push(sender);
        Ok(watch)
    }
}
