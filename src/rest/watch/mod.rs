//! A Store's changes as one client sees them.
//!
//! The rules are at <https://kubernetes.io/docs/reference/using-api/api-concepts/#semantics-for-watch>.

mod client_view;
mod earlier_states;
mod start;

use std::{
    pin::Pin,
    task::{self, Poll, ready},
};

use compact_str::CompactString;
use futures::{Stream, StreamExt};

use self::client_view::ClientView;
pub(super) use self::{earlier_states::EarlierStates, start::WatchRequest};
use super::{Page, filter::OBJECTS_PER_STEP};
use crate::{
    api::watch::{Event, Watch},
    base::{error::Result, object::Encoded},
};

/// What comes before the changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WatchStart {
    Nothing,
    Objects,
    /// The objects, then the bookmark that informers wait for.
    ObjectsAndBookmark,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EventType {
    Added,
    Modified,
    Deleted,
}

impl EventType {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Added => "ADDED",
            Self::Modified => "MODIFIED",
            Self::Deleted => "DELETED",
        }
    }
}

pub(crate) enum WatchEvent {
    Object(EventType, Encoded),
    Bookmark {
        version: String,
        ends_initial_events: bool,
    },
}

/// An object in one of the Store's events.
pub(super) struct Seen {
    pub object: Encoded,
    pub is_visible: bool,
}

impl Seen {
    pub(super) fn visible(object: Encoded) -> Self {
        Self {
            object,
            is_visible: true,
        }
    }
}

pub(crate) struct Watcher {
    /// What is left of the objects that existed at the start.
    initial: Option<Box<InitialEvents>>,
    changes: Watch<Seen>,
    /// `None` if the changes are passed on as they are.
    view: Option<ClientView>,
    /// Everything up to here has been sent or passed over.
    progress: Option<CompactString>,
}

struct InitialEvents {
    objects: Page,
    ends_with_bookmark: bool,
}

impl Watcher {
    /// A bookmark for how far the watch has come, once the initial events are over.
    pub(crate) fn bookmark(&self) -> Option<WatchEvent> {
        if self.initial.is_some() {
            return None;
        }
        let from_store = self
            .changes
            .progress
            .as_ref()
            .and_then(|progress| progress());
        let version = match from_store {
            Some(version) => version.to_string(),
            None => self.progress.clone()?.into(),
        };
        Some(WatchEvent::Bookmark {
            version,
            ends_initial_events: false,
        })
    }

    /// `None` once there are no more.
    fn poll_initial(&mut self, cx: &mut task::Context<'_>) -> Poll<Option<Result<WatchEvent>>> {
        let Some(initial) = &mut self.initial else {
            return Poll::Ready(None);
        };
        if let Some(object) = ready!(initial.objects.poll_next_unpin(cx)?) {
            return Poll::Ready(Some(Ok(WatchEvent::Object(EventType::Added, object))));
        }
        let version = initial.objects.meta().resource_version.clone();
        let ends_with_bookmark = initial.ends_with_bookmark;
        self.initial = None;
        self.progress = Some(version.as_str().into());
        Poll::Ready(ends_with_bookmark.then_some(Ok(WatchEvent::Bookmark {
            version,
            ends_initial_events: true,
        })))
    }

    fn translate(&mut self, event: Event<Seen>) -> Result<Option<WatchEvent>> {
        if let Some(version) = event.object().and_then(|it| it.object.resource_version()) {
            self.progress = Some(version.into());
        }
        let (change, old, new) = match event {
            Event::Added(object) => (EventType::Added, None, object),
            Event::Modified(object) => (EventType::Modified, None, object),
            Event::Changed { old, new } => (EventType::Modified, Some(old), new),
            Event::Deleted(object) => (EventType::Deleted, None, object),
            Event::Bookmark(version) => {
                self.progress = Some(version.into());
                return Ok(self.bookmark());
            }
        };
        match &mut self.view {
            Some(view) => view.event_for(change, old, new),
            None => Ok(Some(WatchEvent::Object(change, new.object))),
        }
    }
}

impl Stream for Watcher {
    type Item = Result<WatchEvent>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Option<Self::Item>> {
        if let Some(event) = ready!(self.poll_initial(cx)) {
            return Poll::Ready(Some(event));
        }
        for _ in 0..OBJECTS_PER_STEP {
            let Some(event) = ready!(self.changes.poll_next_unpin(cx)?) else {
                return Poll::Ready(None);
            };
            if let Some(event) = self.translate(event)? {
                return Poll::Ready(Some(Ok(event)));
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}
