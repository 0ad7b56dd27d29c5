//! One watch of a feed.

use tokio::sync::watch;

use super::{State, history::Change, list_version, too_old};
use crate::{
    api::{context::Context, watch::Event},
    base::{
        error::{Error, Result},
        object::Encoded,
    },
    semantics::selector::{FieldSelector, LabelSelector},
};

/// A watch that has passed over this many changes is sent a bookmark, so that its version stays in the history.
const CHANGES_PER_BOOKMARK: usize = 500;

/// What can be told of a request's selectors with no schema. The Delegate applies the rest.
pub(super) struct Selection {
    namespace: Option<String>,
    name: Option<String>,
    labels: LabelSelector,
}

impl Selection {
    pub(super) fn new(ctx: &Context, labels: &LabelSelector, fields: &FieldSelector) -> Self {
        Self {
            namespace: ctx.namespace().map(Into::into),
            name: fields.required_value("metadata.name").map(Into::into),
            labels: labels.clone(),
        }
    }

    pub(super) fn has(&self, object: &Encoded) -> bool {
        (self.namespace.is_none() || self.namespace.as_deref() == object.namespace())
            && self.name.as_ref().is_none_or(|name| name == object.name())
            && self.labels.selects(object)
    }
}

/// A watch's place in the history.
pub(super) struct Cursor {
    pub state: watch::Receiver<State>,
    /// The number of the change to look at next.
    pub next: u64,
    pub selection: Selection,
}

impl Cursor {
    pub(super) async fn next_event(&mut self) -> Result<Event<Encoded>> {
        let mut passed = 0;
        loop {
            let change = self.next_change().await?;
            if change
                .old
                .iter()
                .chain(&change.new)
                .any(|it| self.selection.has(it))
            {
                return Ok(event_of(change));
            }
            passed += 1;
            if passed == CHANGES_PER_BOOKMARK {
                return Ok(Event::Bookmark(list_version(change.position)));
            }
        }
    }

    async fn next_change(&mut self) -> Result<Change> {
        let next = self.next;
        let has_news = |state: &State| state.history.count() > next || !state.has_writer;
        let state = self
            .state
            .wait_for(has_news)
            .await
            .map_err(Error::internal)?;
        state.check()?;
        self.next += 1;
        state.history.change(next).cloned().ok_or_else(too_old)
    }
}

/// A client resumes from the version of the last object that it was sent, so that has the position too.
fn event_of(change: Change) -> Event<Encoded> {
    let position = change.position;
    let placed = |object: Encoded| {
        let own = object.resource_version().unwrap_or_default();
        object.with_resource_version(&format!("{own}{position}"))
    };
    match (change.old, change.new) {
        (None, Some(new)) => Event::Added(placed(new)),
        (Some(old), Some(new)) => Event::changed(old, placed(new)),
        (Some(old), None) => Event::Deleted(placed(old)),
        (None, None) => Event::Bookmark(list_version(position)),
    }
}
