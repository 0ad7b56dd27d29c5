//! Converts the objects of a list or a watch many at a time, since each call may go to a webhook.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use futures::{FutureExt, StreamExt, stream};

use super::{filter::Filter, watch::Seen};
use crate::{
    api::{
        store::Items,
        watch::{Event, Watch},
    },
    base::{error::Result, object::Encoded},
};

const MAX_ITEMS: usize = 500;
/// A batch then fits one ConversionReview of 1 MiB. A larger item goes alone.
const MAX_BYTES: usize = 768 * 1024;

/// Which of an item's objects the client may come to see.
type Wanted<I> = for<'a> fn(&Filter, &'a mut I) -> Vec<&'a mut Encoded>;

impl Filter {
    /// The items of a list, in the client's version if it takes a converter to get them there.
    pub(super) fn convert_items(&self, items: Items<Encoded>) -> Items<Encoded> {
        if !self.converts_in_batches() {
            return items;
        }
        let wanted: Wanted<Encoded> =
            |filter, object| Vec::from_iter(filter.may_select(object).then_some(object));
        Batches::new(self.clone(), items, wanted).into_stream()
    }

    /// As [`convert_items`](Self::convert_items), for a watch.
    pub(super) fn convert_events(&self, mut watch: Watch<Seen>) -> Watch<Seen> {
        if !self.converts_in_batches() {
            return watch;
        }
        let knows_old = watch.knows_old;
        let progress = watch.progress.take();
        let batches = Batches::new(self.clone(), watch.boxed(), objects_of_event);
        let is_busy = batches.is_busy.clone();
        let mut converted = Watch::from_stream(batches.into_stream());
        converted.knows_old = knows_old;
        if let Some(progress) = progress {
            // A bookmark must not overtake the events that are being converted.
            converted.progress = Some(Box::new(move || {
                if is_busy.load(Relaxed) {
                    None
                } else {
                    progress()
                }
            }));
        }
        converted
    }
}

fn objects_of_event<'a>(filter: &Filter, event: &'a mut Event<Seen>) -> Vec<&'a mut Encoded> {
    let objects = match event {
        Event::Changed { old, new } => {
            // Only a selector looks at the old object.
            if filter.depends_on_content() {
                vec![old, new]
            } else {
                vec![new]
            }
        }
        Event::Added(object) | Event::Modified(object) | Event::Deleted(object) => vec![object],
        Event::Bookmark(_) => Vec::new(),
    };
    let wanted = objects
        .into_iter()
        .filter(|seen| seen.is_visible && filter.covers(&seen.object));
    wanted.map(|seen| &mut seen.object).collect()
}

struct Batches<I> {
    filter: Filter,
    source: stream::Fuse<Items<I>>,
    wanted: Wanted<I>,
    /// Taken from the source, and too large for the last batch.
    left_over: Option<Result<I>>,
    converted: VecDeque<Result<I>>,
    /// Items have been taken from the source, and not all passed on.
    is_busy: Arc<AtomicBool>,
}

impl<I: Send + 'static> Batches<I> {
    fn new(filter: Filter, source: Items<I>, wanted: Wanted<I>) -> Self {
        Self {
            filter,
            source: source.fuse(),
            wanted,
            left_over: None,
            converted: VecDeque::new(),
            is_busy: Arc::default(),
        }
    }

    fn into_stream(self) -> Items<I> {
        let items = stream::unfold(self, |mut batches| async {
            if batches.converted.is_empty() {
                batches.convert_next().await;
            }
            batches.converted.pop_front().map(|item| (item, batches))
        });
        items.fuse().boxed()
    }

    async fn convert_next(&mut self) {
        if self.left_over.is_none() {
            self.is_busy.store(false, Relaxed);
            self.left_over = self.source.next().await;
        }
        let Some(first) = self.left_over.take() else {
            return;
        };
        self.is_busy.store(true, Relaxed);
        let mut batch = self.gather(first);
        let mut objects = Vec::new();
        for item in batch.iter_mut().flatten() {
            objects.extend((self.wanted)(&self.filter, item));
        }
        match self.filter.present_all(objects).await {
            Ok(()) => self.converted.extend(batch),
            Err(error) => self.converted.push_back(Err(error)),
        }
    }

    /// `first`, and those after it that are there already.
    fn gather(&mut self, first: Result<I>) -> Vec<Result<I>> {
        let mut batch = Vec::new();
        let mut bytes = 0;
        let mut next = Some(first);
        while let Some(mut item) = next.take() {
            if let Ok(item) = &mut item {
                bytes += (self.wanted)(&self.filter, item)
                    .iter()
                    .map(|object| object.json().len())
                    .sum::<usize>();
            }
            if bytes > MAX_BYTES && !batch.is_empty() {
                self.left_over = Some(item);
                break;
            }
            batch.push(item);
            if batch.len() < MAX_ITEMS && bytes < MAX_BYTES {
                next = self.source.next().now_or_never().flatten();
            }
        }
        batch
    }
}
