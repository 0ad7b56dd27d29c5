//! Lists that a Store makes by copying its structs.
//!
//! A struct takes about eight times the memory of its JSON. So a large list of them is encoded at once, and not as
//! its client reads, and such lists are made one after another.

use std::{
    hash::BuildHasher,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use foldhash::fast::RandomState;
use futures::future::BoxFuture;
use quick_cache::sync::Cache;

use crate::{
    api::{
        context::Context,
        store::{List, ListOptions},
    },
    base::{error::Result, object::Encoded, work},
};

/// Fewer objects than this take about a millisecond.
const LARGE_LIST: usize = 128;
const MAX_SMALL_QUESTIONS: usize = 4096;

/// Only the Store knows how long a list will be, so earlier lists stand for the next.
pub(super) struct Copies {
    has_listed: AtomicBool,
    has_been_large: AtomicBool,
    /// The requests, by their hash, whose last answer was small.
    small: Cache<u64, ()>,
    hasher: RandomState,
}

impl Copies {
    pub(super) fn new() -> Self {
        let small = Cache::new(MAX_SMALL_QUESTIONS);
        Self { has_listed: false.into(), has_been_large: false.into(), small, hasher: RandomState::default() }
    }

    /// `listing` encodes each struct as it is taken.
    pub(super) async fn encode(
        self: &Arc<Self>,
        ctx: &Context,
        options: &ListOptions,
        listing: BoxFuture<'static, Result<List<Encoded>>>,
    ) -> Result<List<Encoded>> {
        let selectors = (&options.label_selector, &options.field_selector);
        let question = self.hasher.hash_one((&ctx.user().name, ctx.namespace(), selectors, options.limit));
        let copies = self.clone();
        let encoding = async move { copies.encode_if_large(question, listing.await?) };
        if self.may_be_large(question) { work::in_turn(Box::pin(encoding)).await } else { encoding.await }
    }

    fn may_be_large(&self, question: u64) -> bool {
        !self.has_listed.load(Relaxed) || self.has_been_large.load(Relaxed) && self.small.get(&question).is_none()
    }

    fn encode_if_large(&self, question: u64, list: List<Encoded>) -> Result<List<Encoded>> {
        self.has_listed.store(true, Relaxed);
        if list.meta.in_memory.is_none_or(|count| count < LARGE_LIST) {
            if self.may_be_large(question) {
                self.small.insert(question, ());
            }
            return Ok(list);
        }
        self.has_been_large.store(true, Relaxed);
        self.small.remove(&question);
        let meta = list.meta.clone();
        let objects = work::step_aside(|| list.into_vec())?;
        Ok(List { meta, ..List::new(objects) })
    }
}
