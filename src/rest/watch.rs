use std::{
    pin::Pin,
    task::{self, Poll, ready},
};

use compact_str::CompactString;
use futures::{Stream, StreamExt};

use super::{Call, Page, filter::Filter, list::too_old};
use crate::{
    api::{
        store::{List, ListOptions, Verb, WatchOptions},
        watch::{Event, Watch},
    },
    base::{error::Result, object::Encoded},
};

/// After this many events that the client does not see, other tasks get a turn.
const MAX_SKIPPED: usize = 512;

/// What comes before the changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WatchStart {
    Nothing,
    Objects,
    /// The objects, then the bookmark that informers wait for.
    ObjectsAndBookmark,
}

pub(crate) enum WatchEvent {
    /// `ADDED`, `MODIFIED` or `DELETED`.
    Object(&'static str, Encoded),
    Bookmark {
        version: String,
        ends_initial_events: bool,
    },
}

/// A Store's changes as one client sees them.
pub(crate) struct Watcher {
    filter: Filter,
    initial: Option<Box<Page>>,
    marks_end: bool,
    changes: Watch<Encoded>,
    /// What the client holds, by key, for a Store whose events do not say what an object was before.
    held: Option<foldhash::HashMap<String, Encoded>>,
    /// `held` is known to be what the client has. Otherwise it is a listing made since.
    held_is_exact: bool,
    /// Everything up to here has been sent or passed over.
    progress: Option<CompactString>,
}

impl Call<'_> {
    /// A 410 is sent as the watch's first event, since kube-rs lists again only then. So is a version from the future.
    pub(crate) async fn watch(self, options: WatchOptions, start: WatchStart) -> Result<Watcher> {
        let mut watcher = Watcher {
            filter: Filter::new(self, &options.label_selector, &options.field_selector)?,
            initial: None,
            marks_end: start == WatchStart::ObjectsAndBookmark,
            changes: Watch::from_stream(futures::stream::empty()),
            held: None,
            held_is_exact: true,
            progress: None,
        };
        match self.start(&mut watcher, options, start).await {
            Err(error) if matches!(error.code(), 410 | 504) => {
                let changes = Watch::from_stream(futures::stream::iter([Err(error)]));
                Ok(Watcher { initial: None, changes, ..watcher })
            }
            started => started.map(|()| watcher),
        }
    }

    async fn start(self, watcher: &mut Watcher, mut options: WatchOptions, start: WatchStart) -> Result<()> {
        let (backend, resumes) = (&self.endpoint.backend, start == WatchStart::Nothing);
        let asked = options.resource_version.take().filter(|version| !resumes || version != "0");
        let mut listing = ListOptions::default()
            .with_label_selector(options.label_selector.clone())
            .with_field_selector(options.field_selector.clone());
        listing.resource_version = asked.clone().filter(|_| !resumes);
        // The list also tells whether the Store keeps versions, which the built-in storage is known to do.
        let lists = self.endpoint.store_verbs.contains(Verb::List) && !(resumes && self.endpoint.built_in);
        let mut list = if lists { self.list_whole(&listing).await? } else { List::new([]) };
        let versioned = !lists || list.meta.resource_version.is_some();

        if versioned {
            options.resource_version = asked.clone().filter(|_| resumes).or_else(|| list.meta.resource_version.clone());
            watcher.held_is_exact = options.resource_version == list.meta.resource_version;
        }
        watcher.changes = backend.watch(self.ctx, &options).await?;
        if !versioned {
            // With no version to join them at, only a list made after the watch began leaves no gap.
            list = self.list_whole(&listing).await?;
        }
        let mut page = Page::new(list, watcher.filter.clone(), &listing)?;
        let meta = page.meta();
        if resumes && !versioned && asked.as_ref().is_some_and(|asked| *asked != meta.resource_version) {
            return Err(too_old());
        }
        if !versioned || !watcher.changes.knows_old && watcher.filter.depends_on_content() {
            page = Page::of(watcher.hold(page)?, meta);
        }
        (watcher.initial, watcher.progress) =
            if resumes { (None, asked.map(Into::into)) } else { (Some(page.into()), None) };
        Ok(())
    }

    /// Every page that the Store has.
    async fn list_whole(self, options: &ListOptions) -> Result<List<Encoded>> {
        let mut list = self.endpoint.backend.list(self.ctx, options).await?;
        let mut next = ListOptions { resource_version: None, ..options.clone() };
        while let Some(token) =
            list.meta.continue_token.take().filter(|token| next.continue_token.as_ref() != Some(token))
        {
            next.continue_token = Some(token);
            let page = self.endpoint.backend.list(self.ctx, &next).await?;
            list.meta.continue_token = page.meta.continue_token;
            list.items = Box::new(list.items.collect::<Vec<_>>().into_iter().chain(page.items));
        }
        Ok(list)
    }
}

impl Watcher {
    /// A bookmark for how far the watch has come, once the initial events are over.
    pub(crate) fn bookmark(&self) -> Option<WatchEvent> {
        let latest = self.changes.progress.as_ref().filter(|_| self.initial.is_none()).and_then(|progress| progress());
        let version = latest.map(|version| version.to_string()).or_else(|| self.progress.clone().map(Into::into))?;
        Some(WatchEvent::Bookmark { version, ends_initial_events: false })
    }

    fn hold(&mut self, page: Page) -> Result<Vec<Encoded>> {
        let objects = page.collect::<Result<Vec<_>>>()?;
        self.held = Some(objects.iter().map(|object| (object.key(), object.clone())).collect());
        Ok(objects)
    }

    fn next_initial(&mut self) -> Option<Result<WatchEvent>> {
        let page = self.initial.as_mut()?;
        if let Some(object) = page.next() {
            return Some(object.map(|object| WatchEvent::Object("ADDED", object)));
        }
        let version = page.meta().resource_version;
        (self.initial, self.progress) = (None, Some(version.as_str().into()));
        self.marks_end.then_some(Ok(WatchEvent::Bookmark { version, ends_initial_events: true }))
    }

    fn translate(&mut self, event: Event<Encoded>) -> Result<Option<WatchEvent>> {
        let (kind, old, object) = match event {
            Event::Added(object) => ("ADDED", None, object),
            Event::Modified(object) => ("MODIFIED", None, object),
            Event::Changed { old, new } => ("MODIFIED", Some(old), new),
            Event::Deleted(object) => ("DELETED", None, object),
            Event::Bookmark(version) => {
                self.progress = Some(version.into());
                return Ok(self.bookmark());
            }
        };
        if let Some(version) = object.resource_version() {
            self.progress = Some(version.into());
        }
        if !self.filter.covers(&object) {
            return Ok(None);
        }
        if self.held.is_none() && !self.filter.depends_on_content() {
            return Ok(Some(WatchEvent::Object(kind, self.filter.present(object)?)));
        }
        self.reselect(kind, old, object)
    }

    /// The event for a client whose selection the change may take `object` into or out of.
    fn reselect(&mut self, kind: &'static str, old: Option<Encoded>, object: Encoded) -> Result<Option<WatchEvent>> {
        let selected = self.filter.select(object.clone())?;
        let held = self.held.as_mut().and_then(|held| match &selected {
            Some(selected) if kind != "DELETED" => held.insert(selected.key(), selected.clone()),
            _ => held.remove(&object.key()),
        });
        // What the client has, and whether that is known for sure.
        let (before, sure) = match old {
            Some(old) => (self.filter.select(old)?, true),
            None => (held, self.held.is_some() && self.held_is_exact),
        };
        let gone = |last: Encoded| object.resource_version().map(|at| last.with_resource_version(at)).unwrap_or(last);
        let (kind, shown) = match (before, selected) {
            (_, Some(last)) if kind == "DELETED" => (kind, last),
            // A change that the initial list showed already.
            (Some(before), Some(now)) if sure && before.json() == now.json() => return Ok(None),
            (Some(_), Some(now)) if sure || kind != "ADDED" => ("MODIFIED", now),
            (_, Some(now)) => ("ADDED", now),
            (Some(before), None) => ("DELETED", gone(before)),
            // The client may hold it from before the listing. A needless DELETED is harmless, and a missing one is not.
            (None, None) if kind == "MODIFIED" && !sure => ("DELETED", gone(self.filter.present(object.clone())?)),
            (None, None) => return Ok(None),
        };
        Ok(Some(WatchEvent::Object(kind, shown)))
    }
}

impl Stream for Watcher {
    type Item = Result<WatchEvent>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Option<Self::Item>> {
        if let Some(event) = self.next_initial() {
            return Poll::Ready(Some(event));
        }
        for _ in 0..MAX_SKIPPED {
            let Some(event) = ready!(self.changes.poll_next_unpin(cx)) else { return Poll::Ready(None) };
            if let Some(event) = event.and_then(|event| self.translate(event)).transpose() {
                return Poll::Ready(Some(event));
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}
