//! Lists that a Store makes by copying its structs.
//!
//! A struct takes about eight times the memory of its JSON. So such a list is encoded at once, and not as
//! its client reads, and large ones are made one after another.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures::future::BoxFuture;

use crate::{
    api::store::List,
    base::{error::Result, object::Encoded, work},
};

/// Fewer objects than this take about a millisecond.
const LARGE_LIST: usize = 128;

#[derive(Default)]
pub(super) struct Copies {
    /// Only the Store knows how long a list will be, so the last one stands for the next.
    last_was_large: AtomicBool,
}

impl Copies {
    /// `listing` encodes each struct as it is taken.
    pub(super) async fn encode(&self, listing: BoxFuture<'_, Result<List<Encoded>>>) -> Result<List<Encoded>> {
        let encoding = async {
            let list = listing.await?;
            let is_large = list.meta.in_memory.is_some_and(|count| count >= LARGE_LIST);
            self.last_was_large.store(is_large, Relaxed);
            if !is_large {
                return Ok(list);
            }
            let meta = list.meta.clone();
            let objects = work::step_aside(|| list.into_vec())?;
            Ok(List { meta, ..List::new(objects) })
        };
        if self.last_was_large.load(Relaxed) { work::in_turn(encoding).await } else { encoding.await }
    }
}
