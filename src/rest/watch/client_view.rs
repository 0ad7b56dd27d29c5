//! A change can take an object into or out of a client's selectors, or hide it. To the client it is then added or deleted.

use foldhash::{HashMap, HashSet};

use super::{EventType, Seen, WatchEvent};
use crate::{
    base::{
        error::{Error, Result},
        object::Encoded,
    },
    rest::filter::Filter,
};

/// The objects that a watch selects, and the events that keep a client's copy of them right.
pub(super) struct ClientView {
    filter: Filter,
    /// Kept only for a Store whose events do not say what an object was before.
    held: Option<Held>,
}

struct Held {
    /// The selected objects, by key.
    objects: HashMap<String, Encoded>,
    /// Set if they were listed after the client's version, until the events have caught up with that list.
    replay: Option<Replay>,
}

struct Replay {
    listed_at: Option<String>,
    /// The keys that an event has been about. Only for these is it known what the client has.
    known: HashSet<String>,
}

/// What the client had of an object before a change.
enum Before {
    Had(Encoded),
    HadNot,
    /// The listing is newer than what the client has.
    Unknown {
        is_listed: bool,
    },
}

impl ClientView {
    pub(super) fn new(filter: Filter) -> Self {
        Self { filter, held: None }
    }

    /// Starts from the objects that the client has.
    pub(super) fn remember_sent(&mut self, objects: &[Encoded]) {
        self.held = Some(Held {
            objects: by_key(objects),
            replay: None,
        });
    }

    /// Starts from a list that is newer than what the client has.
    pub(super) fn remember_newer(&mut self, objects: &[Encoded], listed_at: Option<String>) {
        self.held = Some(Held {
            objects: by_key(objects),
            replay: Some(Replay {
                listed_at,
                known: HashSet::default(),
            }),
        });
    }

    /// What the client is told of a change, if anything. It fails with 410 if that cannot be known.
    pub(super) fn event_for(
        &mut self,
        change: EventType,
        old: Option<Seen>,
        new: Seen,
    ) -> Result<Option<WatchEvent>> {
        if !self.filter.covers(&new.object) {
            return Ok(None);
        }
        if self.held.is_none() && !self.filter.depends_on_content() {
            let object = self.filter.present(new.object)?;
            return Ok(Some(WatchEvent::Object(change, object)));
        }
        let object = new.object.clone();
        let now = self.select(new)?;
        let kept = now.as_ref().filter(|_| change != EventType::Deleted);
        let remembered = self.held.as_mut().map(|held| held.replace(&object, kept));
        let before = match (remembered, old) {
            (None | Some(Before::Unknown { .. }), Some(old)) => {
                self.select(old)?.map_or(Before::HadNot, Before::Had)
            }
            (remembered, _) => remembered.unwrap_or(Before::HadNot),
        };
        match now {
            Some(now) => Ok(event_for_selected(change, before, now)),
            None => event_for_unselected(change, before, &object),
        }
    }

    fn select(&self, seen: Seen) -> Result<Option<Encoded>> {
        if seen.is_visible {
            self.filter.select(seen.object)
        } else {
            Ok(None)
        }
    }
}

impl Held {
    /// Notes what the client will have of `object`, and returns what it had.
    fn replace(&mut self, object: &Encoded, now: Option<&Encoded>) -> Before {
        let before = match now {
            Some(now) => self.objects.insert(object.key(), now.clone()),
            None => self.objects.remove(&object.key()),
        };
        self.replay.take_if(|replay| replay.is_over_at(object));
        let is_unknown = self
            .replay
            .as_mut()
            .is_some_and(|replay| replay.known.insert(object.key()));
        match before {
            _ if is_unknown => Before::Unknown {
                is_listed: before.is_some(),
            },
            Some(before) => Before::Had(before),
            None => Before::HadNot,
        }
    }
}

impl Replay {
    /// Whether the change to `object` came after the listing. Only decimal versions can tell.
    fn is_over_at(&self, object: &Encoded) -> bool {
        let number = |version: Option<&str>| version?.parse::<u64>().ok();
        number(object.resource_version())
            .zip(number(self.listed_at.as_deref()))
            .is_some_and(|(changed, listed)| changed > listed)
    }
}

fn by_key(objects: &[Encoded]) -> HashMap<String, Encoded> {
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
        Before::Unknown { is_listed: true } => change,
        Before::HadNot | Before::Unknown { .. } => EventType::Added,
    };
    Some(WatchEvent::Object(seen_as, now))
}

fn event_for_unselected(
    change: EventType,
    before: Before,
    object: &Encoded,
) -> Result<Option<WatchEvent>> {
    match before {
        // It leaves with its old content and the new version.
        Before::Had(last) => {
            let version = object.resource_version();
            let last = version.map_or(last.clone(), |it| last.with_resource_version(it));
            Ok(Some(WatchEvent::Object(EventType::Deleted, last)))
        }
        // A needless DELETED would have an operator clean up after a live object, and a missing one leaves a ghost.
        Before::Unknown { .. } if change == EventType::Modified => Err(Error::expired(
            "too old resource version: what was selected at that version is no longer known",
        )),
        Before::Unknown { .. } | Before::HadNot => Ok(None),
    }
}
