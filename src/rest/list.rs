//! A list, filtered and cut into pages.

use std::{
    pin::Pin,
    sync::{Arc, OnceLock, atomic::Ordering::Relaxed},
    task::{self, Poll, ready},
};

use futures::{Stream, StreamExt, TryStreamExt, stream};

use super::{
    Call,
    content_version::ListState,
    filter::{Filter, OBJECTS_PER_STEP},
};
use crate::{
    api::store::{ContinueToken, Items, List, ListOptions},
    base::{
        error::{Error, Result},
        object::Encoded,
    },
};

/// What kubectl and informers ask for.
const USUAL_PAGE: usize = 500;

/// One page of a list, produced as it is sent. Its metadata is complete once the stream has ended.
pub(crate) struct Page {
    items: Items<Encoded>,
    /// `None` if the items have been selected already.
    filter: Option<Filter>,
    meta: PageMeta,
    state: State,
    /// How many objects have been looked at since other tasks last ran.
    examined: usize,
    /// The Store reads its items as they are asked for, and can give the same ones again.
    pub(super) is_repeatable: bool,
    stopped_after: Option<Arc<OnceLock<Arc<str>>>>,
}

#[derive(Clone, Default)]
pub(crate) struct PageMeta {
    pub resource_version: String,
    pub continue_token: Option<String>,
    pub remaining: Option<u64>,
}

enum State {
    /// The page has all the items: there is no limit, or the Store has applied it.
    Unlimited,
    /// The page takes this many more.
    Filling {
        capacity: usize,
        next: ContinueToken,
    },
    /// The token is given only if another item follows.
    Full {
        next: ContinueToken,
    },
    /// The page takes this many more, and its token is made from the last.
    Cutting {
        capacity: usize,
        token_after: fn(&Encoded) -> String,
    },
    Cut {
        token: String,
    },
    Ended,
}

impl Call<'_> {
    /// What the Store has for this caller, given the selectors in its own terms.
    pub(super) async fn list_from_store(self, options: &ListOptions) -> Result<List<Encoded>> {
        let mut options = ListOptions {
            query: None,
            ..options.clone()
        };
        self.adapt_selectors(&mut options.label_selector, &mut options.field_selector)?;
        let list = self.endpoint.store.list(self.ctx, &options).await?;
        if options.continue_token.is_none() {
            self.endpoint
                .listed_with_version
                .store(list.meta.resource_version.is_some(), Relaxed);
        }
        Ok(match self.restriction().await? {
            Some(restriction) => restriction.apply_to_list(list),
            None => list,
        })
    }

    /// A page for the client. The Store's token may name a hidden object, so a caller from whom some are hidden is
    /// given all the rest instead.
    pub(super) async fn page_from_store(self, options: &ListOptions) -> Result<List<Encoded>> {
        let page = self.list_from_store(options).await?;
        let hides = page.meta.is_filtered || self.endpoint.visibility.is_some();
        if page.meta.continue_token.is_none() || !hides || self.ctx.may_see_everything().await? {
            return Ok(page);
        }
        Box::pin(self.with_further_pages(page, options)).await
    }

    /// Every page that the Store has, as one list.
    pub(super) async fn list_whole(self, options: &ListOptions) -> Result<List<Encoded>> {
        let first = self.list_from_store(options).await?;
        self.with_further_pages(first, options).await
    }

    /// `page`, which `options` gave, and the Store's pages that follow it.
    pub(super) async fn with_further_pages(
        self,
        mut page: List<Encoded>,
        options: &ListOptions,
    ) -> Result<List<Encoded>> {
        if page.meta.continue_token.is_none() {
            return Ok(page);
        }
        let mut meta = page.meta.clone();
        let mut objects = Vec::new();
        let mut next = ListOptions {
            resource_version: None,
            exact: false,
            limit: options.limit.map(|limit| limit.max(USUAL_PAGE)),
            ..options.clone()
        };
        loop {
            let token = page.meta.continue_token.take();
            objects.extend(page.try_collect().await?);
            // A Store that gives the same token again has no more to give.
            if token.is_none() || token == next.continue_token {
                meta.continue_token = None;
                return Ok(List {
                    meta,
                    ..List::new(objects)
                });
            }
            next.continue_token = token;
            // The token in a 410 would skip objects that the client was never sent.
            page = match self.list_from_store(&next).await {
                Err(error) if error.code() == 410 => return Err(too_old()),
                listed => listed?,
            };
        }
    }
}

impl Page {
    pub(super) async fn new(
        list: List<Encoded>,
        filter: Filter,
        options: &ListOptions,
    ) -> Result<Self> {
        let List { items, meta } = list;
        let mut page = Self {
            items: filter.convert_items(items),
            filter: Some(filter),
            meta: PageMeta {
                continue_token: meta.continue_token,
                ..PageMeta::default()
            },
            state: State::Unlimited,
            examined: 0,
            is_repeatable: meta.resumable,
            stopped_after: meta.stopped_after,
        };
        let Some(version) = meta.resource_version else {
            return page.with_content_version(meta.unordered, options).await;
        };
        check_version(&version, options)?;
        if meta.unordered {
            page = Self::of(page.collect_in_order(true).await?, page.meta);
        }
        if meta.resumable
            && let Some(capacity) = options.limit
            && let Ok(revision) = version.parse()
        {
            // Kubernetes gives no count for a list with a selector.
            let selects = !options.label_selector.is_empty()
                || !options.field_selector.is_empty()
                || options.query.as_ref().is_some_and(|it| it.has_filters());
            let remaining = meta
                .len
                .filter(|_| !selects)
                .map(|len| len.saturating_sub(capacity as u64));
            page.state = State::Filling {
                capacity,
                next: ContinueToken {
                    revision,
                    after: String::new(),
                    remaining,
                },
            };
        }
        page.meta.resource_version = version;
        Ok(page)
    }

    /// Objects that have been selected already.
    pub(super) fn of(objects: Vec<Encoded>, meta: PageMeta) -> Self {
        Self::streaming(stream::iter(objects).map(Ok).boxed(), meta)
    }

    pub(super) fn streaming(items: Items<Encoded>, meta: PageMeta) -> Self {
        Self {
            items,
            filter: None,
            meta,
            state: State::Unlimited,
            examined: 0,
            is_repeatable: false,
            stopped_after: None,
        }
    }

    /// For items that are not in the order of their keys.
    pub(super) fn cut(mut self, limit: Option<usize>, token_after: fn(&Encoded) -> String) -> Self {
        if let Some(capacity) = limit {
            self.state = State::Cutting {
                capacity,
                token_after,
            };
        }
        self
    }

    pub(crate) fn meta(&self) -> &PageMeta {
        &self.meta
    }

    pub(super) fn set_version(&mut self, version: String) {
        self.meta.resource_version = version;
    }

    pub(crate) async fn collect_objects(&mut self) -> Result<Vec<Encoded>> {
        self.try_collect().await
    }

    async fn collect_in_order(&mut self, needs_sorting: bool) -> Result<Vec<Encoded>> {
        let mut objects = self.collect_objects().await?;
        if needs_sorting {
            objects.sort_by_cached_key(Encoded::key);
        }
        Ok(objects)
    }

    /// For a Store whose list has no version. It takes every object to compute one.
    async fn with_content_version(
        mut self,
        needs_sorting: bool,
        options: &ListOptions,
    ) -> Result<Self> {
        let objects = self.collect_in_order(needs_sorting).await?;
        self.meta.resource_version = ListState::default().with(&objects).version();
        if options.exact && options.resource_version() != Some(&self.meta.resource_version) {
            return Err(too_old());
        }
        Ok(Self::of(objects, self.meta))
    }

    fn poll_selected(&mut self, cx: &mut task::Context<'_>) -> Poll<Option<Result<Encoded>>> {
        let Some(filter) = &self.filter else {
            return self.items.poll_next_unpin(cx);
        };
        while self.examined < OBJECTS_PER_STEP {
            let Some(stored) = ready!(self.items.poll_next_unpin(cx)?) else {
                return Poll::Ready(None);
            };
            self.examined += 1;
            if let Some(object) = filter.select(stored)? {
                return Poll::Ready(Some(Ok(object)));
            }
        }
        self.examined = 0;
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    fn stopped_after(&self) -> Option<&str> {
        Some(self.stopped_after.as_ref()?.get()?)
    }

    fn count(&mut self, object: &Encoded) {
        self.state = match &mut self.state {
            State::Filling {
                capacity: ..=1,
                next,
            } => State::Full {
                next: ContinueToken {
                    after: object.key(),
                    ..*next
                },
            },
            State::Cutting {
                capacity: ..=1,
                token_after,
            } => State::Cut {
                token: token_after(object),
            },
            State::Filling { capacity, .. } | State::Cutting { capacity, .. } => {
                return *capacity -= 1;
            }
            _ => return,
        };
    }
}

impl Stream for Page {
    type Item = Result<Encoded>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Option<Self::Item>> {
        let page = self.get_mut();
        match &page.state {
            State::Unlimited | State::Filling { .. } | State::Cutting { .. } => {
                if let Some(object) = ready!(page.poll_selected(cx)?) {
                    page.count(&object);
                    return Poll::Ready(Some(Ok(object)));
                }
                if let (State::Filling { next, .. }, Some(key)) =
                    (&page.state, page.stopped_after())
                {
                    let next = ContinueToken {
                        after: key.into(),
                        remaining: None,
                        ..*next
                    };
                    page.meta.continue_token = Some(next.encode());
                }
            }
            State::Full { next } => {
                // A damaged item counts too: it is for the next page to report.
                if ready!(page.items.poll_next_unpin(cx)).is_some()
                    || page.stopped_after().is_some()
                {
                    page.meta.continue_token = Some(next.encode());
                    page.meta.remaining = next.remaining;
                }
            }
            State::Cut { token } => {
                page.meta.continue_token =
                    ready!(page.items.poll_next_unpin(cx)).map(|_| token.clone());
            }
            State::Ended => {}
        }
        page.state = State::Ended;
        Poll::Ready(None)
    }
}

/// Catches a Store that ignored the version asked for.
fn check_version(given: &str, options: &ListOptions) -> Result<()> {
    let Some(wanted) = options.resource_version().filter(|wanted| *wanted != "0") else {
        return Ok(());
    };
    match (wanted.parse::<u64>(), given.parse::<u64>()) {
        (Ok(wanted), Ok(given)) if given < wanted => Err(Error::version_too_large(wanted, given)),
        _ if options.exact && given != wanted => Err(too_old()),
        _ => Ok(()),
    }
}

pub(super) fn too_old() -> Error {
    Error::expired("too old resource version")
}
