//! A plain hand-written Store: typed objects in a map, cloned on every read.

use std::collections::BTreeMap;

use kube::ResourceExt;
use kube_delegate::{
    Context, Error, List, ListOptions, Result, Store, Watch, WatchOptions,
    watch::{self, Event, Sender},
};
use parking_lot::RwLock;

use crate::order::Order;

#[derive(Default)]
pub(crate) struct Orders(RwLock<State>);

#[derive(Default)]
struct State {
    orders: BTreeMap<(Option<String>, String), Order>,
    version: u64,
    watchers: Vec<Sender<Order>>,
}

impl Orders {
    fn put(&self, mut order: Order, event: fn(Order) -> Event<Order>) -> Result<Order> {
        let mut state = self.0.write();
        state.version += 1;
        order.metadata.resource_version = Some(state.version.to_string());
        state.orders.insert((order.namespace(), order.name_any()), order.clone());
        state.watchers.retain(|watcher| watcher.try_send(event(order.clone())).is_ok());
        Ok(order)
    }
}

impl Store<Order> for Orders {
    async fn get(&self, ctx: &Context, name: &str) -> Result<Order> {
        self.0.read().orders.get(&(ctx.namespace().map(Into::into), name.into())).cloned().ok_or_else(Error::not_found)
    }

    async fn list(&self, ctx: &Context, options: &ListOptions) -> Result<List<Order>> {
        let state = self.0.read();
        let wanted = |order: &&Order| {
            ctx.namespace().is_none_or(|namespace| order.metadata.namespace.as_deref() == Some(namespace))
                && options.label_selector().matches(order.labels())
        };
        let orders: Vec<Order> = state.orders.values().filter(wanted).cloned().collect();
        Ok(List::new(orders).with_resource_version(state.version.max(1).to_string()))
    }

    async fn create(&self, _: &Context, order: Order) -> Result<Order> {
        self.put(order, Event::Added)
    }

    async fn update(&self, _: &Context, order: Order) -> Result<Order> {
        self.put(order, Event::Modified)
    }

    async fn watch(&self, _: &Context, options: &WatchOptions) -> Result<Watch<Order>> {
        let mut state = self.0.write();
        if options.resource_version().is_some_and(|version| version != state.version.to_string()) {
            return Err(Error::expired("this Store keeps no history"));
        }
        let (sender, watch) = watch::channel(64);
        state.watchers.push(sender);
        Ok(watch)
    }
}
