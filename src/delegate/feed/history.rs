//! A feed's objects, and the changes that led to them.

use std::{collections::VecDeque, fmt, sync::Arc};

use imbl::OrdMap;

use crate::{
    base::object::{Encoded, lasting_hash},
    rest::content_version::{POSITION_MARK, content_version},
};

/// A client that is further behind lists again.
const MAX_CHANGES: usize = 30_000;
const MAX_OLD_BYTES: usize = 32 << 20;

pub(super) type Objects = OrdMap<Arc<str>, Encoded>;

/// A moment in a feed's history. Replicas that hold the same objects agree on `state`, with no counter between them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Position {
    /// A hash of every object.
    state: u64,
    /// In microseconds since 1970. It tells apart the times that the objects were in the same state.
    at: u64,
}

impl Position {
    /// Takes the version of a list, or of an object in an event.
    pub(super) fn parse(version: &str) -> Option<Self> {
        let (state, at) = version.rsplit_once(POSITION_MARK)?.1.split_once('.')?;
        Some(Self {
            state: u64::from_str_radix(state, 16).ok()?,
            at: u64::from_str_radix(at, 16).ok()?,
        })
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{POSITION_MARK}{:x}.{:x}", self.state, self.at)
    }
}

#[derive(Clone)]
pub(super) struct Change {
    key: Arc<str>,
    pub old: Option<Encoded>,
    pub new: Option<Encoded>,
    /// After the change.
    pub position: Position,
}

/// Changes are numbered from zero. A *count* names the moment at which so many had been made.
#[derive(Default)]
pub(super) struct History {
    objects: Objects,
    /// Of a hash of each object.
    sum: u64,
    changes: VecDeque<Change>,
    /// How many changes have been forgotten, and the position after them.
    forgotten: u64,
    start: Position,
    old_bytes: usize,
}

impl History {
    pub(super) fn count(&self) -> u64 {
        self.forgotten + self.changes.len() as u64
    }

    pub(super) fn position(&self) -> Position {
        self.changes.back().map_or(self.start, |last| last.position)
    }

    /// `None` if that change is forgotten, or is still to come.
    pub(super) fn change(&self, number: u64) -> Option<&Change> {
        self.changes
            .get(number.checked_sub(self.forgotten)? as usize)
    }

    /// The count at which the objects were in the state of `wanted`.
    pub(super) fn locate(&self, wanted: Position) -> Option<u64> {
        let later = self.changes.iter().map(|change| change.position);
        let positions = std::iter::once(self.start).chain(later);
        let same = (self.forgotten..)
            .zip(positions)
            .filter(|(_, position)| position.state == wanted.state);
        let nearest = same.min_by_key(|(_, position)| position.at.abs_diff(wanted.at));
        nearest.map(|(count, _)| count)
    }

    /// The objects at a count that is not forgotten.
    pub(super) fn objects_at(&self, count: u64) -> Objects {
        let mut objects = self.objects.clone();
        let since = (self.count() - count) as usize;
        for Change { key, old, .. } in self.changes.iter().rev().take(since) {
            match old {
                Some(old) => objects.insert(key.clone(), old.clone()),
                None => objects.remove(key),
            };
        }
        objects
    }

    /// Makes the changes that lead to exactly these objects.
    pub(super) fn replace_all(&mut self, objects: Objects) {
        let is_first = self.count() == 0 && self.objects.is_empty() && self.start.at == 0;
        let gone = self
            .objects
            .keys()
            .filter(|key| !objects.contains_key(*key));
        for key in gone.cloned().collect::<Vec<_>>() {
            self.set(key, None);
        }
        for (key, object) in objects {
            self.set(key, Some(object));
        }
        // The source was never in the states on the way here.
        if is_first {
            self.start = self.next_position();
            self.forgotten = self.count();
            self.changes.clear();
        }
    }

    /// Whether that changed anything. `new` has a resourceVersion.
    pub(super) fn set(&mut self, key: Arc<str>, new: Option<Encoded>) -> bool {
        let [old_hash, new_hash] = [self.objects.get(&key), new.as_ref()].map(hash_of);
        if old_hash == new_hash {
            return false;
        }
        let old = match &new {
            Some(new) => self.objects.insert(key.clone(), new.clone()),
            None => self.objects.remove(&key),
        };
        self.sum = self.sum.wrapping_sub(old_hash).wrapping_add(new_hash);
        self.old_bytes += size_of(&old);
        let position = self.next_position();
        self.changes.push_back(Change {
            key,
            old,
            new,
            position,
        });
        while self.changes.len() > MAX_CHANGES || self.old_bytes > MAX_OLD_BYTES {
            let Some(oldest) = self.changes.pop_front() else {
                break;
            };
            self.old_bytes -= size_of(&oldest.old);
            (self.forgotten, self.start) = (self.forgotten + 1, oldest.position);
        }
        true
    }

    fn next_position(&self) -> Position {
        let now = jiff::Timestamp::now().as_microsecond().unsigned_abs();
        Position {
            // Hashed again, since the difference of two sums would confirm a guess at an object that is hidden.
            state: lasting_hash(&[&self.sum.to_string()]),
            at: now.max(self.position().at + 1),
        }
    }
}

fn hash_of(object: Option<&Encoded>) -> u64 {
    object.map_or(0, |object| lasting_hash(&[&content_version(object)]))
}

fn size_of(object: &Option<Encoded>) -> usize {
    object.as_ref().map_or(0, |object| object.json().len())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn set(history: &mut History, name: u8, content: Option<u8>) {
        let object =
            content.map(|content| json!({"metadata": {"name": name.to_string()}, "spec": content}));
        history.set(
            name.to_string().into(),
            object.map(|it| Encoded::new(&it).unwrap()),
        );
    }

    fn texts(objects: &Objects) -> Vec<&str> {
        objects.values().map(Encoded::json).collect()
    }

    #[test]
    fn a_position_means_the_same_objects_to_a_replica_that_came_later() {
        let mut random = fastrand::Rng::with_seed(24);
        let (mut first, mut second) = (History::default(), History::default());
        let mut seen = Vec::new();
        for step in 0..400 {
            if step == 200 {
                second.replace_all(first.objects.clone());
            }
            let (name, content) = (random.u8(..4), random.bool().then(|| random.u8(..2)));
            set(&mut first, name, content);
            if step >= 200 {
                set(&mut second, name, content);
            }
            seen.push((first.position(), first.count(), first.objects.clone()));
        }
        for (step, (position, count, objects)) in seen.iter().enumerate() {
            let position = Position::parse(&format!("7{position}")).unwrap();
            assert_eq!(first.locate(position), Some(*count));
            match second.locate(position) {
                Some(count) => assert_eq!(texts(&second.objects_at(count)), texts(objects)),
                None => assert!(step < 200),
            }
        }
    }

    #[test]
    fn any_text_is_a_position_or_is_not() {
        let pieces = ["~", ".", "f", "0", "-", "g", "ffffffffffffffff", "é"];
        let mut random = fastrand::Rng::with_seed(25);
        let texts = (0..20_000).map(|_| {
            let length = random.usize(..7);
            String::from_iter((0..length).map(|_| pieces[random.usize(..pieces.len())]))
        });
        let positions: Vec<_> = texts.filter_map(|text| Position::parse(&text)).collect();
        assert!(positions.len() > 10);
        for position in positions {
            assert_eq!(Position::parse(&position.to_string()), Some(position));
        }
    }
}
