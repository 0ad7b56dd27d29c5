//! Answering a [`Query`].
//!
//! Its filters alone are applied as any selector is. With an order, a window or counts, all matches are [scanned](scan):
//! from [columns](kept) if the Store is the built-in storage, and otherwise from the Store's list.

mod columns;
mod kept;
mod live;
mod pages;
mod scan;
mod viewer;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;

use self::pages::Place;
pub(crate) use self::{kept::KeptColumns, live::LiveQueries};
use super::{
    Call, Endpoint, Page, WatchStart, Watcher, conversion_memory::ConversionMemory, marked_version,
};
use crate::{
    api::{
        context::Context,
        definition::Version,
        query::Query,
        store::{ListOptions, WatchOptions},
        table::Table,
    },
    base::{
        error::{Error, Result},
        memory::QueryMemory as Memory,
        object::Encoded,
        timing,
    },
    semantics::selector::FieldSelector,
};

/// For more, it is cheaper to read all objects in order than each of these by its name.
const FEW_MATCHES: u64 = 10_000;

/// A [`Call`] that only reads, and can outlive its request.
#[derive(Clone)]
pub(super) struct Reader {
    pub endpoint: Arc<Endpoint>,
    pub version: Arc<Version>,
    pub ctx: Context,
    pub memory: Option<Arc<Memory>>,
    pub conversion_memory: Option<Arc<ConversionMemory>>,
}

/// One caller's query.
#[derive(Clone)]
struct Inquiry {
    reader: Reader,
    query: Arc<Query>,
    /// With no limit, no token and no query.
    options: ListOptions,
}

impl Reader {
    pub(super) fn of(call: Call<'_>) -> Self {
        Self {
            endpoint: call.endpoint.clone(),
            version: call.version.clone(),
            ctx: call.ctx.clone(),
            memory: call.memory.map(|memory| memory.queries.clone()),
            conversion_memory: call.conversion_memory(),
        }
    }

    pub(super) fn call(&self) -> Call<'_> {
        Call::of_server(&self.endpoint, &self.version, &self.ctx)
    }

    /// A stored object as the caller sees it.
    pub(super) async fn present(&self, mut object: Encoded) -> Result<Encoded> {
        let memory = self.conversion_memory.as_ref();
        self.endpoint
            .present_within(memory, vec![&mut object], &self.version)
            .await?;
        Ok(object)
    }
}

impl Call<'_> {
    /// Takes out of `fields` every term that a Store was never to see, as a query. `token` is the list's.
    pub(crate) fn take_query(
        self,
        fields: &mut FieldSelector,
        table: &Table,
        token: Option<&str>,
    ) -> Result<Option<Query>> {
        if self.endpoint.store_owns_selectors {
            return Ok(None);
        }
        let (mut plain, mut terms, mut refusal) = (Vec::new(), Vec::new(), None);
        for term in fields.requirements() {
            let is_plain = !Query::is_own(term)
                && self.is_supported(term).unwrap_or_else(|error| {
                    refusal = Some(error);
                    false
                });
            if is_plain { &mut plain } else { &mut terms }.push(term.clone());
        }
        terms.extend(
            self.term_for_this_namespace()
                .requirements()
                .iter()
                .cloned(),
        );
        if terms.is_empty() {
            return Ok(None);
        }
        if !self.endpoint.definition.namespaced
            && terms.iter().any(|it| it.field() == "metadata.namespace")
        {
            return Err(Error::bad_request(
                "field label not supported: metadata.namespace",
            ));
        }
        let place = Place::of(&ListOptions {
            continue_token: token.map(Into::into),
            ..ListOptions::default()
        })?;
        let now = place.map_or(Ok(Timestamp::now()), |place| place.now())?;
        let query = Query::parse(&terms, self.version, table, now)
            .map_err(|error| refusal.unwrap_or(error))?;
        *fields = FieldSelector::of(plain);
        Ok(Some(query))
    }

    fn inquiry(self, query: &Arc<Query>, options: &ListOptions) -> Inquiry {
        Inquiry {
            reader: Reader::of(self),
            query: query.clone(),
            options: ListOptions {
                query: None,
                limit: None,
                continue_token: None,
                accepts_excerpts: false,
                may_stop_early: false,
                ..options.clone()
            },
        }
    }

    pub(super) async fn list_for_query(
        self,
        query: &Arc<Query>,
        options: &ListOptions,
    ) -> Result<Page> {
        let inquiry = self.inquiry(query, options);
        if query.has_window() || !query.order.is_empty() || Place::of(options)?.is_some() {
            let (mut page, _) = inquiry.page(options).await?;
            let now = query.ages_from().filter(|_| query.has_window());
            page.set_version(marked_version::of_window(
                &page.meta().resource_version,
                now,
            ));
            return Ok(page);
        }
        // Filters need no scan, but columns spare them reading every object.
        if query.has_filters()
            && options.continue_token.is_none()
            && inquiry.may_have_columns().await?
            && let (page, ..=FEW_MATCHES) = inquiry.page(options).await?
        {
            return Ok(page);
        }
        self.plain_list(options).await
    }

    /// The Table of a query's `@count`.
    pub(crate) async fn count(self, query: &Arc<Query>, options: &ListOptions) -> Result<Encoded> {
        self.inquiry(query, &options.without_mark()).counts().await
    }

    pub(super) async fn watch_for_query(
        self,
        query: &Arc<Query>,
        options: WatchOptions,
        start: WatchStart,
    ) -> Result<Watcher> {
        let started = async {
            let list = ListOptions {
                label_selector: options.label_selector.clone(),
                field_selector: options.field_selector.clone(),
                query: Some(query.clone()),
                resource_version: options.resource_version.clone(),
                ..ListOptions::default()
            };
            if query.has_window() || query.counted.is_some() {
                return self.inquiry(query, &list).watch(start).await;
            }
            if query.order.is_empty() || start == WatchStart::Nothing {
                return self.plain_watch(options, start).await;
            }
            // The order shows only in the objects that there are at first.
            let list = list.without_mark();
            let (initial, _) = self.inquiry(query, &list).page(&list).await?;
            let options = options.after(&initial.meta().resource_version);
            Ok(self
                .plain_watch(options, WatchStart::Nothing)
                .await?
                .after(initial, start))
        };
        Watcher::or_failing(started.await)
    }
}

/// Has a long loop let other tasks run, and stop at its request's deadline.
struct Breaks(Instant);

impl Breaks {
    fn new() -> Self {
        Self(Instant::now())
    }

    async fn take(&mut self) -> Result<()> {
        if self.0.elapsed() > Duration::from_micros(500) {
            timing::check_deadline()?;
            tokio::task::yield_now().await;
            self.0 = Instant::now();
        }
        Ok(())
    }
}
