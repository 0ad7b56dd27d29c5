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
use futures::{
    TryStreamExt,
    future::{BoxFuture, ready},
};
use quick_cache::sync::Cache;

use crate::{
    api::{
        context::Context,
        store::{List, ListOptions},
    },
    base::{
        error::Result,
        object::{Encoded, Object, Packed},
        work,
    },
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

    /// `listing` gives what [`encode`] makes of the Store's list.
    pub(super) async fn list(
        self: &Arc<Self>,
        ctx: &Context,
        options: &ListOptions,
        listing: BoxFuture<'static, Result<List<Encoded>>>,
    ) -> Result<List<Encoded>> {
        let selectors = (&options.label_selector, &options.field_selector);
        let question = self.hasher.hash_one((&ctx.user().name, ctx.namespace(), selectors, options.limit));
        let copies = self.clone();
        let noting = async move { listing.await.inspect(|list| copies.note(question, is_large(list))) };
        if self.may_be_large(question) { work::in_turn(Box::pin(noting)).await } else { noting.await }
    }

    fn may_be_large(&self, question: u64) -> bool {
        !self.has_listed.load(Relaxed) || self.has_been_large.load(Relaxed) && self.small.get(&question).is_none()
    }

    fn note(&self, question: u64, is_large: bool) {
        self.has_listed.store(true, Relaxed);
        if is_large {
            self.has_been_large.store(true, Relaxed);
            self.small.remove(&question);
        } else if self.may_be_large(question) {
            self.small.insert(question, ());
        }
    }
}

/// A large list is encoded now, and any other as its objects are taken.
pub(super) fn encode<T: Object>(list: List<T>) -> Result<List<Encoded>> {
    let meta = list.meta.clone();
    if !is_large(&list) {
        return Ok(List { meta, ..list.try_map(|copy| Encoded::new(&copy)) });
    }
    work::step_aside(|| {
        let mut packed = Packed::default();
        // The copies are in a `Vec`, so nothing is waited for.
        pollster::block_on(list.items.try_for_each(|copy| ready(packed.push(&copy))))?;
        let mut objects = List::from_results(packed.into_objects());
        // Such a list is taken whole, which would hold up a thread that serves connections.
        if meta.unordered || meta.resource_version.is_none() {
            objects = List::new(objects.into_vec()?);
        }
        Ok(List { meta, ..objects })
    })
}

fn is_large<T>(list: &List<T>) -> bool {
    list.meta.in_memory.is_some_and(|count| count >= LARGE_LIST)
}
