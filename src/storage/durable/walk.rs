//! A list's way through the database. It holds one batch at a time, and nothing in the database between batches.

use std::sync::{Arc, atomic::Ordering::SeqCst};

use super::{
    Engine,
    database::{BATCH_BYTES, KeyRange, Scan},
    failure::Failure,
    index::exists,
    read::key_range,
};
use crate::{
    base::object::Encoded,
    storage::{
        cache::{Cached, Scope},
        change::{Key, revision_of},
        version::StorageVersion,
    },
};

/// How many keys a list looks at in one batch, at most.
const MAX_KEYS: usize = 512;
const MIN_KEYS: usize = 8;
/// How many of a list's labels and fields are tried, to go by the rarest.
const MAX_PROBES: usize = 4;

/// An object, or why it cannot be read.
pub(super) type Found = (Key, Result<Encoded, Failure>);

pub(super) struct Walk {
    scope: Arc<Scope>,
    revision: u64,
    /// The keys that have not been looked at.
    rest: KeyRange,
    is_finished: bool,
    /// The terms that lead to the objects, chosen at the first step. With none, every key is looked at.
    terms: Option<Vec<i64>>,
    /// Keys before `rest` whose excerpts are selected, and whose objects have yet to be read.
    selected: Vec<Key>,
    /// Every object up to this key has been given.
    passed: Key,
    /// How many keys to look at next. It follows the size of the objects.
    stride: usize,
    /// Otherwise it neither reads the cache nor adds to it.
    is_for_client: bool,
    /// Whose excerpts it reads, in place of whichever version is being served.
    version: Option<Arc<StorageVersion>>,
}

/// What the first of some keys hold.
struct Read {
    keys: usize,
    selected: Vec<Found>,
    has_excerpts: bool,
}

impl Walk {
    pub(super) fn new(scope: Arc<Scope>, revision: u64, after: Option<Key>) -> Self {
        let rest = key_range(&scope, after);
        let only = scope.only_key().map(Key::from);
        let is_ahead = |key: &Key| *key > rest.after && !key.contains('\0');
        Self {
            revision,
            is_finished: only.is_some(),
            terms: None,
            selected: only.into_iter().filter(is_ahead).collect(),
            passed: rest.after.clone(),
            rest,
            // One more than a page tells whether another follows.
            stride: scope
                .page_size
                .map_or(MAX_KEYS, |size| size.min(MAX_KEYS - 1) + 1),
            is_for_client: true,
            version: None,
            scope,
        }
    }

    /// Through a whole resource, for the storage's own purposes.
    pub(super) fn of_all(resource: &Arc<str>, revision: u64, after: Option<Key>) -> Self {
        Self {
            is_for_client: false,
            ..Self::new(Arc::new(Scope::all_of(resource)), revision, after)
        }
    }

    /// As [`of_all`](Self::of_all), but it gives an object's excerpt if that has one for `version`.
    pub(super) fn of_excerpts(
        resource: &Arc<str>,
        version: Arc<StorageVersion>,
        revision: u64,
        after: Option<Key>,
    ) -> Self {
        let mut scope = Scope::all_of(resource);
        scope.accepts_excerpts = true;
        Self {
            is_for_client: false,
            version: Some(version),
            ..Self::new(scope.into(), revision, after)
        }
    }

    /// Shows the rest as it is at a later revision.
    pub(super) fn move_to(&mut self, revision: u64) {
        self.revision = revision;
    }

    pub(super) fn passed(&self) -> Key {
        self.passed.clone()
    }

    /// The next objects in the scope, which may be none. `None` at the end.
    pub(super) async fn next(&mut self, engine: &Engine) -> Result<Option<Vec<Found>>, Failure> {
        if self.is_for_client {
            let resource = &self.scope.resource;
            engine.shortfall(resource).await?.check_whole(resource)?;
        }
        if !self.selected.is_empty() {
            let read = self.read(engine, &self.selected, false).await?;
            self.passed = self.selected[read.keys - 1].clone();
            self.selected.drain(..read.keys);
            return Ok(Some(read.selected));
        }
        if self.is_finished {
            return Ok(None);
        }
        let (mut keys, are_all) = self.next_keys(engine).await?;
        let Some(last) = keys.last().cloned() else {
            self.is_finished = true;
            return Ok(None);
        };
        keys.retain(|key| self.scope.may_have_key(key));
        // What the index offers is mostly selected, so its excerpts would be read for nothing.
        let sifts = self.scope.has_selectors() && self.terms.as_ref().is_some_and(Vec::is_empty);
        let read = self
            .read(engine, &keys, sifts || self.scope.accepts_excerpts)
            .await?;
        if read.keys == keys.len() {
            (self.rest.after, self.is_finished) = (last, are_all);
            self.stride = (self.stride * 2).min(MAX_KEYS);
        } else {
            self.rest.after = keys[read.keys - 1].clone();
            self.stride = read.keys.max(MIN_KEYS);
        }
        if read.has_excerpts && !self.scope.accepts_excerpts {
            self.selected = read.selected.into_iter().map(|(key, _)| key).collect();
            return Ok(Some(Vec::new()));
        }
        self.passed = self.rest.after.clone();
        Ok(Some(read.selected))
    }

    /// The next keys to look at, and whether there are no more.
    async fn next_keys(&mut self, engine: &Engine) -> Result<(Vec<Key>, bool), Failure> {
        if self.terms.is_none() {
            self.terms = Some(self.rarest_terms(engine).await?);
        }
        let terms = self.terms.clone().unwrap_or_default();
        let keys = self.scan(engine, terms, self.stride).await?;
        let are_all = keys.len() < self.stride;
        Ok((keys, are_all))
    }

    async fn rarest_terms(&self, engine: &Engine) -> Result<Vec<i64>, Failure> {
        let mut choices = engine.index.load().choices(&self.scope, self.revision);
        choices.truncate(if engine.is_index_sound.load(SeqCst) {
            MAX_PROBES
        } else {
            0
        });
        if choices.len() <= 1 {
            return Ok(choices.pop().unwrap_or_default());
        }
        // The terms whose keys reach furthest are the rarest.
        let mut best = (None, Vec::new());
        for terms in choices {
            let mut keys = self.scan(engine, terms.clone(), MAX_KEYS).await?;
            if keys.len() < MAX_KEYS {
                return Ok(terms);
            }
            best = best.max((keys.pop(), terms));
        }
        Ok(best.1)
    }

    async fn scan(
        &self,
        engine: &Engine,
        mut terms: Vec<i64>,
        limit: usize,
    ) -> Result<Vec<Key>, Failure> {
        let (resource, is_for_all) = (self.scope.resource.clone(), terms.is_empty());
        // The rows and the entries each name every object, so that one can vanish from either and be noticed.
        if is_for_all && engine.index.load().has(&resource) {
            terms.push(exists(&resource));
        }
        let scan = Scan {
            resource,
            terms,
            is_for_all,
            keys: self.rest.clone(),
            revision: self.revision,
            limit,
        };
        engine.database.keys(scan).await
    }

    /// Reads about a batch, and at least one key if there are any.
    async fn read(
        &self,
        engine: &Engine,
        keys: &[Key],
        wants_excerpts: bool,
    ) -> Result<Read, Failure> {
        let resource = &self.scope.resource;
        let served = self.version.clone().or_else(|| engine.served.get(resource));
        let served = served.filter(|_| wants_excerpts);
        let held = Vec::from_iter(keys.iter().map(|key| self.held(engine, key)));
        let missing = keys.iter().zip(&held).filter(|(_, held)| held.is_none());
        let missing = Vec::from_iter(missing.map(|(key, _)| (resource.clone(), key.clone())));
        let shape = served.as_ref().map(|served| served.shape);
        let mut rows = engine
            .latest(&missing, self.revision, shape)
            .await?
            .into_iter();

        let mut read = Read {
            keys: 0,
            selected: Vec::new(),
            has_excerpts: false,
        };
        let (mut rowless, mut from_disk, mut bytes) = (Vec::new(), Vec::new(), 0);
        for (key, held) in keys.iter().zip(held) {
            let (object, is_excerpt) = match held.ok_or_else(|| rows.next()) {
                _ if bytes >= BATCH_BYTES => break,
                Ok(held) => (Ok(Some(held)), false),
                Err(None) => break,
                Err(Some(None)) => {
                    rowless.push(key.clone());
                    (Ok(None), false)
                }
                Err(Some(Some(row))) => {
                    let object = row.decode(&engine.keys());
                    match (&object, &served) {
                        (Ok(Some(excerpt)), Some(served)) if row.is_excerpt => {
                            excerpt.set_conforms_to(served.version.view)
                        }
                        (Ok(Some(object)), _) => from_disk.push((key, object.clone())),
                        // An excerpt only saves work, so the object is read in place of one that is damaged.
                        (Err(_), _) if row.is_excerpt => {
                            return Box::pin(self.read(engine, keys, false)).await;
                        }
                        _ => {}
                    }
                    (object, row.is_excerpt)
                }
            };
            read.keys += 1;
            let is_selected = |object: &Result<_, _>| match object {
                Ok(object) => self.scope.selects(object),
                Err(_) => true,
            };
            if let Some(object) = object.transpose().filter(is_selected) {
                bytes += object
                    .as_ref()
                    .map_or(0, |object| object.json().len() as i64);
                read.has_excerpts |= is_excerpt;
                read.selected.push((key.clone(), object));
            }
        }
        if self.is_for_client {
            let objects = from_disk.iter().map(|(key, object)| (*key, object));
            engine.cache.remember(resource, objects, self.revision);
        }
        for key in engine.vanished(resource, rowless).await? {
            let at = read.selected.partition_point(|(other, _)| *other < key);
            let failure = Failure::vanished(resource, &key);
            read.selected.insert(at, (key, Err(failure)));
        }
        Ok(read)
    }

    /// What is current, and no newer than the list, is what the list shows.
    fn held(&self, engine: &Engine, key: &Key) -> Option<Encoded> {
        let cached = self
            .is_for_client
            .then(|| engine.cache.get(&self.scope.resource, key));
        cached
            .and_then(Cached::known)
            .filter(|object| revision_of(object).is_some_and(|at| at <= self.revision))
    }
}
