//! DELETE of a collection, which is how a namespace is emptied.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, timeout_at};

use super::{Call, Page, list::PageMeta};
use crate::{api::store::ListOptions, base::error::Result};

/// A collection of up to this many is deleted strictly in order, as in Go. A larger one is deleted
/// this many at a time, so that the deletes share commits and finish within the request's time.
const AT_ONCE: usize = 64;
/// How many names are read before they are deleted.
const NAMES_AHEAD: usize = 4 * AT_ONCE;
/// Or for how long, since a search for a few among many may not end before the deadline.
const LONGEST_WAIT: Duration = Duration::from_millis(250);

impl Call<'_> {
    /// Deletes what `options` select, and answers with those objects as they were.
    pub(crate) async fn delete_collection(self, options: ListOptions) -> Result<Page> {
        let mut page = self.plain_list(&options).await?;
        if !page.is_repeatable {
            return self.delete_all_listed(page, options).await;
        }
        let first = page.meta().clone();
        while let Err(error) = self.delete_while_listing(&mut page).await {
            // Its own deletions can outlast the history. A new list has what is left.
            if error.code() != 410 || options.limit.is_some() {
                return Err(error);
            }
            page = self.plain_list(&options).await?;
        }
        let mut again = options;
        if again.continue_token.is_none() {
            again = again.exactly_at(&first.resource_version);
        }
        match self.plain_list(&again).await {
            Err(error) if matches!(error.code(), 410 | 429) => {
                self.ctx
                    .warn("the objects are deleted, and were too many to be listed here");
                Ok(Page::of(Vec::new(), first))
            }
            listed => listed,
        }
    }

    /// It holds only a few names, and has made progress wherever it is cut short.
    async fn delete_while_listing(self, page: &mut Page) -> Result<()> {
        let (mut names, mut at_once, mut unreadable) = (Vec::new(), 1, None);
        let mut due = Instant::now() + LONGEST_WAIT;
        loop {
            let Ok(next) = timeout_at(due, page.next()).await else {
                self.delete_each(std::mem::take(&mut names), at_once)
                    .await?;
                due = Instant::now() + LONGEST_WAIT;
                continue;
            };
            let is_over = next.is_none();
            match next {
                Some(Ok(object)) => names.push(object.name().to_owned()),
                // It must not keep its neighbours from being deleted.
                Some(Err(error)) if error.is_unreadable() => unreadable = Some(error),
                Some(Err(error)) => return self.delete_each(names, at_once).await.and(Err(error)),
                None => {}
            }
            if names.len() > AT_ONCE {
                at_once = AT_ONCE;
            }
            if is_over || names.len() == NAMES_AHEAD {
                self.delete_each(std::mem::take(&mut names), at_once)
                    .await?;
            }
            if is_over {
                return unreadable.map_or(Ok(()), Err);
            }
        }
    }

    /// A hand-written Store's list may hold a lock or a connection that its `delete` needs, so it is read first.
    async fn delete_all_listed(self, mut page: Page, mut options: ListOptions) -> Result<Page> {
        let mut selected = Vec::new();
        let meta: PageMeta = loop {
            selected.extend(page.collect_objects().await?);
            let token = page.meta().continue_token.clone();
            // With no limit the caller means everything, even if the Store prefers pages.
            if token.is_none() || options.limit.is_some() || options.continue_token == token {
                break page.meta().clone();
            }
            options = ListOptions {
                continue_token: token,
                resource_version: None,
                exact: false,
                ..options
            };
            page = self.plain_list(&options).await?;
        };
        let at_once = if selected.len() > AT_ONCE { AT_ONCE } else { 1 };
        let names = selected.iter().map(|object| object.name().to_owned());
        self.delete_each(names.collect(), at_once).await?;
        Ok(Page::of(selected, meta))
    }

    async fn delete_each(self, names: Vec<String>, at_once: usize) -> Result<()> {
        let deletes = stream::iter(names).map(|name| async move {
            // A Store in memory never waits, and the deadline could not otherwise end this.
            tokio::task::yield_now().await;
            match self.delete(&name).await {
                Err(error) if !error.is_not_found() => Err(error),
                _ => Ok(()),
            }
        });
        deletes.buffered(at_once).try_collect().await
    }
}
