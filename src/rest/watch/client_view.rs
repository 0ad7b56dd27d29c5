//! A change can take an object into or out of a client's selectors. To the client it is then added or deleted.

use super::{EventType, WatchEvent};
use crate::{
    base::{error::Result, object::Encoded},
    rest::filter::Filter,
};

/// The objects that a watch selects, and the events that keep a client's copy of them right.
pub(super) struct ClientView {
    filter: Filter,
    /// Kept only for a Store whose events do not say what an object was before.
    held: Option<Held>,
}

/// The selected objects, by key.
struct Held {
    objects: foldhash::HashMap<String, Encoded>,
    /// These are known to be what the client has. Otherwise they were listed since.
    is_exact: bool,
}

/// What the client had of an object before a change.
enum Before {
    Had(Encoded),
    HadNot,
    /// The listing had it, but is newer than what the client has.
    MayHaveHad(Encoded),
    Unknown,
}

impl ClientView {
    pub(super) fn new(filter: Filter) -> Self {
        Self { filter, held: None }
    }

    /// Starts from the objects that the client has.
    pub(super) fn remember_sent(&mut self, objects: &[Encoded]) {
        self.held = Some(Held {
            objects: by_key(objects),
            is_exact: true,
        });
    }

    /// Starts from a list that is newer than what the client has.
    pub(super) fn remember_newer(&mut self, objects: &[Encoded]) {
        self.held = Some(Held {
            objects: by_key(objects),
            is_exact: false,
        });
    }

    /// What the client is told of a change, if anything.
    pub(super) fn event_for(
        &mut self,
        change: EventType,
        old: Option<Encoded>,
        object: Encoded,
    ) -> Result<Option<WatchEvent>> {
        if !self.filter.covers(&object) {
            return Ok(None);
        }
        if self.held.is_none() && !self.filter.depends_on_content() {
            return Ok(Some(WatchEvent::Object(
                change,
                self.filter.present(object)?,
            )));
        }
        let now = self.filter.select(object.clone())?;
        let remembered = self.remember(
            &object,
            now.as_ref().filter(|_| change != EventType::Deleted),
        );
        let before = match old {
            Some(old) => self.filter.select(old)?.map_or(Before::HadNot, Before::Had),
            None => remembered,
        };
        Ok(match now {
            Some(now) => event_for_selected(change, before, now),
            None => self.event_for_unselected(change, before, object)?,
        })
    }

    fn event_for_unselected(
        &self,
        change: EventType,
        before: Before,
        object: Encoded,
    ) -> Result<Option<WatchEvent>> {
        let last = match before {
            Before::Had(last) | Before::MayHaveHad(last) => last,
            // The client may hold it from before the listing. A needless DELETED is harmless, and a missing one is not.
            Before::Unknown if change == EventType::Modified => {
                self.filter.present(object.clone())?
            }
            Before::Unknown | Before::HadNot => return Ok(None),
        };
        // It leaves with its old content and the new version.
        let last = object
            .resource_version()
            .map(|version| last.with_resource_version(version))
            .unwrap_or(last);
        Ok(Some(WatchEvent::Object(EventType::Deleted, last)))
    }

    /// Notes what the client will have of `object`, and returns what it had.
    fn remember(&mut self, object: &Encoded, now: Option<&Encoded>) -> Before {
        let Some(held) = &mut self.held else {
            return Before::Unknown;
        };
        let before = match now {
            Some(now) => held.objects.insert(object.key(), now.clone()),
            None => held.objects.remove(&object.key()),
        };
        if held.is_exact {
            before.map_or(Before::HadNot, Before::Had)
        } else {
            before.map_or(Before::Unknown, Before::MayHaveHad)
        }
    }
}

fn by_key(objects: &[Encoded]) -> foldhash::HashMap<String, Encoded> {
    objects
        .iter()
        .map(|object| (object.key(), object.clone()))
        .collect()
}

fn event_for_selected(change: EventType, before: Before, now: Encoded) -> Option<WatchEvent> {
    let seen_as = match before {
        _ if change == EventType::Deleted => EventType::Deleted,
        // The initial events showed this change already.
        Before::Had(before) if before.json() == now.json() => return None,
        Before::Had(_) => EventType::Modified,
        Before::MayHaveHad(_) => change,
        Before::HadNot | Before::Unknown => EventType::Added,
    };
    Some(WatchEvent::Object(seen_as, now))
}
