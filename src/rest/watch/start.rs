//! Joins a Store's list and its watch, so that no change falls between them.

use std::sync::atomic::Ordering::Relaxed;

use super::{InitialEvents, Selection, WatchStart, Watcher};
use crate::{
    api::{
        store::{Capability, List, ListOptions, Verb, WatchOptions},
        watch::Watch,
    },
    base::{error::Result, object::Encoded},
    rest::{Call, Page, filter::Filter, list::too_old, made_up::is_made_up},
};

impl Call<'_> {
    pub(crate) async fn watch(self, mut options: WatchOptions, start: WatchStart) -> Result<Watcher> {
        let filter = Filter::new(self, &options.label_selector, &options.field_selector)?;
        let version = options.resource_version.take();
        let starting = Starting { call: self, filter: &filter, options: &options };
        let started = match start {
            WatchStart::Nothing => starting.resume(version.filter(|version| version != "0")).await,
            _ => starting.list_and_follow(version, start).await,
        };
        match started {
            // A version that is too old or too new is told as the first event, since kube-rs lists again only then.
            Err(error) if matches!(error.code(), 410 | 504) => Ok(Watcher {
                initial: None,
                changes: Watch::from_stream(futures::stream::iter([Err(error)])),
                selection: Selection::new(filter),
                progress: None,
            }),
            started => started,
        }
    }
}

#[derive(Clone, Copy)]
struct Starting<'a> {
    call: Call<'a>,
    filter: &'a Filter,
    /// The selectors.
    options: &'a WatchOptions,
}

impl Starting<'_> {
    /// The objects as they are, at least as new as `version`, and then the changes.
    async fn list_and_follow(self, version: Option<String>, start: WatchStart) -> Result<Watcher> {
        let listing = ListOptions { resource_version: version, ..self.listing() };
        let mut list = self.list_whole(&listing).await?;
        let changes = self.changes_after(list.meta.resource_version.clone()).await?;
        let lacks_version = self.lacks_version(&list);
        if lacks_version {
            // With no version to join them at, only a list made after the watch began leaves no gap.
            list = self.list_whole(&listing).await?;
        }
        let mut page = Page::new(list, self.filter.clone(), &listing).await?;
        let mut selection = Selection::new(self.filter.clone());
        if lacks_version || self.needs_memory(&changes) {
            let objects = page.collect_objects().await?;
            selection = Selection::holding(self.filter.clone(), &objects, true);
            page = Page::of(objects, page.meta().clone());
        }
        let initial = InitialEvents { objects: page, ends_with_bookmark: start == WatchStart::ObjectsAndBookmark };
        Ok(Watcher { initial: Some(initial.into()), changes, selection, progress: None })
    }

    /// Only the changes: those after `version`, or from now on.
    async fn resume(self, version: Option<String>) -> Result<Watcher> {
        let endpoint = self.call.endpoint;
        let is_known_versioned =
            endpoint.has(Capability::Versioned) || version.is_some() && endpoint.listed_with_version.load(Relaxed);
        let mut after = version.clone();
        if !is_known_versioned {
            // Only a list tells whether this Store keeps versions.
            let list = self.list_whole(&self.listing()).await?;
            if self.lacks_version(&list) {
                return self.resume_unversioned(version).await;
            }
            after = after.or(list.meta.resource_version);
        }
        // The Store versions its lists but not its objects, so this is no version that it knows.
        if self.can_list() && version.as_deref().is_some_and(is_made_up) {
            return Err(too_old());
        }
        let changes = self.changes_after(after.clone()).await?;
        let mut selection = Selection::new(self.filter.clone());
        if self.needs_memory(&changes) {
            let list = self.list_whole(&self.listing()).await?;
            let is_exact = list.meta.resource_version == after;
            let objects = Page::new(list, self.filter.clone(), &self.listing()).await?.collect_objects().await?;
            selection = Selection::holding(self.filter.clone(), &objects, is_exact);
        }
        Ok(Watcher { initial: None, changes, selection, progress: version.map(Into::into) })
    }

    /// A made-up version stands for a state. The watch can go on from it only if that is the state still.
    async fn resume_unversioned(self, version: Option<String>) -> Result<Watcher> {
        let changes = self.changes_after(None).await?;
        let list = self.list_whole(&self.listing()).await?;
        let mut page = Page::new(list, self.filter.clone(), &self.listing()).await?;
        if version.as_ref().is_some_and(|version| *version != page.meta().resource_version) {
            return Err(too_old());
        }
        let selection = Selection::holding(self.filter.clone(), &page.collect_objects().await?, true);
        Ok(Watcher { initial: None, changes, selection, progress: version.map(Into::into) })
    }

    async fn changes_after(self, version: Option<String>) -> Result<Watch<Encoded>> {
        let mut options = WatchOptions { resource_version: version, ..self.options.clone() };
        self.call.adapt_selectors(&mut options.label_selector, &mut options.field_selector)?;
        let changes = self.call.endpoint.backend.watch(self.call.ctx, &options).await?;
        Ok(self.filter.convert_events(self.call.visible_in_watch(changes).await?))
    }

    /// Whether it takes a memory of the selected objects to notice one leaving the selection.
    fn needs_memory(self, changes: &Watch<Encoded>) -> bool {
        !changes.knows_old && self.filter.depends_on_content()
    }

    fn can_list(self) -> bool {
        self.call.endpoint.store_verbs.contains(Verb::List)
    }

    /// A Store that cannot list is trusted to understand the versions that clients bring.
    fn lacks_version(self, list: &List<Encoded>) -> bool {
        self.can_list() && list.meta.resource_version.is_none()
    }

    fn listing(self) -> ListOptions {
        ListOptions::default()
            .with_label_selector(self.options.label_selector.clone())
            .with_field_selector(self.options.field_selector.clone())
    }

    async fn list_whole(self, options: &ListOptions) -> Result<List<Encoded>> {
        if self.can_list() { self.call.list_whole(options).await } else { Ok(List::new([])) }
    }
}
