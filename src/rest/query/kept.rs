//! The [`Columns`] that are kept for a resource of the built-in storage, so that a query need not read its objects.
//!
//! They are built from a list on first use, and moved to any revision, later or earlier, by a watch. A query that
//! finds none is answered from the objects, so every failure here only costs time.

use std::{
    future::poll_fn,
    sync::{Arc, Weak},
    task::Poll,
    time::Duration,
};

use foldhash::HashMap;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::{sync::OwnedMutexGuard, task::JoinHandle, time::Instant};

use super::{
    Breaks, Reader,
    columns::{Cells, Columns, Edits},
};
use crate::{
    api::{
        auth::User,
        context::Context,
        query::Key,
        store::{ListOptions, WatchOptions},
        watch::{Event, Watch},
    },
    base::{
        error::{Error, Result},
        object::Encoded,
        room::{Claim, Room},
    },
    rest::{Endpoint, Shown},
};

/// So often, the columns catch up while the changes are still in the cache.
const FOLLOW_PERIOD: Duration = Duration::from_millis(250);
const UNUSED_FOR: Duration = Duration::from_mins(10);
/// A column that has been used this recently does not give way to a new one.
const IN_USE_FOR: Duration = Duration::from_mins(1);
/// Columns that could not be built are not tried again for this long.
const REFUSED_FOR: Duration = Duration::from_mins(5);
const MAX_REFUSALS: usize = 64;
/// The columns of earlier queries are kept beside a new one's, up to this many.
const MAX_KEYS: usize = 48;
/// Rows are added this many at a time, or this much.
const STEP_ROWS: usize = 200;
const STEP_BYTES: usize = 48 << 10;
/// The most that is undone to reach an earlier revision.
const MAX_UNDO_BYTES: usize = 8 << 20;

/// By the name of the version that is served.
pub(crate) struct KeptColumns {
    room: Arc<Room>,
    slots: Mutex<HashMap<String, Arc<Slot>>>,
}

pub(super) struct Slot {
    room: Arc<Room>,
    held: Mutex<Option<Held>>,
    /// When a query last needed each key.
    used_at: Mutex<HashMap<String, Instant>>,
    refused: Mutex<Vec<(Vec<String>, Instant)>>,
    building: Arc<tokio::sync::Mutex<()>>,
    moving_on: tokio::sync::Mutex<()>,
}

struct Held {
    columns: Arc<Columns>,
    claim: Claim,
}

impl KeptColumns {
    pub(crate) fn new(room: Arc<Room>) -> Self {
        Self {
            room,
            slots: Mutex::default(),
        }
    }

    /// `None` if the cache is turned off.
    pub(super) fn slot(&self, version: &str) -> Option<Arc<Slot>> {
        let new = || Slot {
            room: self.room.clone(),
            held: Mutex::default(),
            used_at: Mutex::default(),
            refused: Mutex::default(),
            building: Arc::default(),
            moving_on: tokio::sync::Mutex::default(),
        };
        let slot = || {
            self.slots
                .lock()
                .entry(version.into())
                .or_insert_with(|| new().into())
                .clone()
        };
        self.room.exists().then(slot)
    }
}

impl Slot {
    fn current(&self) -> Option<Arc<Columns>> {
        Some(self.held.lock().as_ref()?.columns.clone())
    }

    pub(super) fn has(&self, keys: &[Key]) -> bool {
        self.current()
            .is_some_and(|it| keys.iter().all(|key| it.position(key).is_some()))
    }

    pub(super) fn is_refused(&self, keys: &[Key]) -> bool {
        let mut refused = self.refused.lock();
        refused.retain(|(_, at)| at.elapsed() < REFUSED_FOR);
        let is_among = |id: &String| keys.iter().any(|key| key.id == *id);
        refused.len() >= MAX_REFUSALS || refused.iter().any(|(ids, _)| ids.iter().all(is_among))
    }

    /// Returns once there are columns for `keys`, or cannot be. Building them goes on if the caller does not wait.
    pub(super) async fn prepare(self: &Arc<Self>, reader: &Reader, keys: &[Key]) {
        let is_settled = || self.has(keys) || self.is_refused(keys);
        if is_settled() {
            return;
        }
        let turn = self.building.clone().lock_owned().await;
        if !is_settled() {
            let _ = self.start_building(turn, reader, keys).await;
        }
    }

    /// Starts building, unless other columns are being built.
    pub(super) fn prepare_later(self: &Arc<Self>, reader: &Reader, keys: &[Key]) {
        if let Ok(turn) = self.building.clone().try_lock_owned()
            && !self.has(keys)
            && !self.is_refused(keys)
        {
            self.start_building(turn, reader, keys);
        }
    }

    fn start_building(
        self: &Arc<Self>,
        turn: OwnedMutexGuard<()>,
        reader: &Reader,
        keys: &[Key],
    ) -> JoinHandle<()> {
        let (slot, reader, keys) = (self.clone(), reader.as_server(), keys.to_vec());
        tokio::spawn(async move {
            match slot.build_beside_earlier(&reader, &keys).await {
                Ok(built) => drop(tokio::spawn(slot.follow(reader, built))),
                // The storage will be back, and the query fails without it.
                Err(error) if error.code() == 503 => {}
                Err(error) => {
                    let resource = reader.endpoint.definition.name();
                    tracing::info!(resource, %error, "keeping no columns for a query, which will read every object");
                    let ids = keys.into_iter().map(|key| key.id).collect();
                    slot.refused.lock().push((ids, Instant::now()));
                }
            }
            drop(turn);
        })
    }

    fn note_use(&self, keys: &[Key]) {
        let (mut used_at, now) = (self.used_at.lock(), Instant::now());
        used_at.retain(|_, at| now - *at < UNUSED_FOR);
        used_at.extend(keys.iter().map(|key| (key.id.clone(), now)));
    }

    /// `keys`, and those that are held and have been used within `time`.
    fn with_those_in_use(&self, keys: &[Key], time: Duration) -> Vec<Key> {
        let (held, used_at) = (self.current(), self.used_at.lock());
        let is_used = |key: &&Key| used_at.get(&key.id).is_some_and(|at| at.elapsed() < time);
        let held = held.iter().flat_map(|it| it.keys.iter()).filter(is_used);
        held.chain(keys).cloned().collect()
    }

    async fn build_beside_earlier(&self, reader: &Reader, keys: &[Key]) -> Result<Arc<[Key]>> {
        let [all, fewest] = [UNUSED_FOR, IN_USE_FOR].map(|time| self.with_those_in_use(keys, time));
        let built = match self.build(reader, &all).await {
            Err(_) if fewest.len() < all.len() => self.build(reader, &fewest).await,
            built => built,
        };
        built.inspect(|_| self.note_use(keys))
    }

    async fn build(&self, reader: &Reader, keys: &[Key]) -> Result<Arc<[Key]>> {
        let do_not_fit = || Error::too_large("they do not fit the cache");
        if keys.len() > MAX_KEYS {
            return Err(do_not_fit());
        }
        let mut options = ListOptions::default();
        if keys.iter().all(Key::is_in_table) {
            reader.call().allow_shortcuts(&mut options, Shown::Columns);
        }
        let mut objects = reader.call().plain_list(&options).await?;
        let revision = objects
            .meta()
            .resource_version
            .parse()
            .map_err(Error::internal)?;
        let (mut columns, mut claim) = (Columns::empty(keys, revision), self.room.claim_nothing());
        let (mut rows, mut bytes, mut breaks) = (Vec::new(), 0, Breaks::new());
        loop {
            let next = objects.try_next().await?;
            if next.is_none() || rows.len() == STEP_ROWS || bytes > STEP_BYTES {
                columns.append(&std::mem::take(&mut rows));
                bytes = 0;
                // The earlier columns serve other queries meanwhile, and then give up their room.
                let earlier = self.current().map_or(0, |it| it.weight());
                if !claim.resize(columns.weight().saturating_sub(earlier)) {
                    return Err(do_not_fit());
                }
            }
            let Some(object) = next else { break };
            let row = Cells::of(&*columns.keys, &object)?;
            bytes += row.weight();
            rows.push(row);
            breaks.take().await?;
        }
        let keys = columns.keys.clone();
        let mut held = self.held.lock();
        *held = None;
        if !claim.resize(columns.weight()) {
            return Err(do_not_fit());
        }
        *held = Some(Held {
            columns: columns.into(),
            claim,
        });
        Ok(keys)
    }

    /// Keeps the columns with these keys current, for as long as they are held and used.
    async fn follow(self: Arc<Self>, reader: Reader, keys: Arc<[Key]>) {
        let (endpoint, version, ctx): (Weak<Endpoint>, _, _) =
            (Arc::downgrade(&reader.endpoint), reader.version, reader.ctx);
        drop(reader.endpoint);
        let is_own = |held: &Held| Arc::ptr_eq(&held.columns.keys, &keys);
        while let Some(endpoint) = endpoint.upgrade()
            && self.held.lock().as_ref().is_some_and(is_own)
            && self
                .used_at
                .lock()
                .values()
                .any(|at| at.elapsed() < UNUSED_FOR)
        {
            let reader = Reader {
                endpoint,
                version: version.clone(),
                ctx: ctx.clone(),
                memory: None,
                conversion_memory: None,
            };
            if let Ok(revision) = reader
                .revision(&ListOptions::default().not_older_than("0"))
                .await
            {
                self.move_on(&reader, revision).await;
            }
            drop(reader);
            tokio::time::sleep(FOLLOW_PERIOD).await;
        }
        self.held.lock().take_if(|held| is_own(held));
    }

    /// The columns at `revision`, which the storage has reached, or unless `is_exact` at a later one.
    pub(super) async fn at(
        &self,
        reader: &Reader,
        keys: &[Key],
        revision: u64,
        is_exact: bool,
    ) -> Option<Arc<Columns>> {
        self.note_use(keys);
        let reader = reader.as_server();
        let columns = self.move_on(&reader, revision).await?;
        if columns.revision == revision || !is_exact {
            return Some(columns);
        }
        moved(&columns, &reader, revision).await.ok().map(Arc::new)
    }

    async fn move_on(&self, reader: &Reader, revision: u64) -> Option<Arc<Columns>> {
        let _turn = self.moving_on.lock().await;
        let before = self.current()?;
        let after = match before.revision < revision {
            true => moved(&before, reader, revision).await.map(Arc::new),
            false => Ok(before.clone()),
        };
        let mut slot = self.held.lock();
        // New ones may have been built meanwhile.
        if let Some(held) = slot
            .as_mut()
            .filter(|held| Arc::ptr_eq(&held.columns, &before))
        {
            match &after {
                Ok(after) if held.claim.resize(after.weight()) => held.columns = after.clone(),
                Err(error) if matches!(error.code(), 429 | 503 | 504) => {}
                _ => *slot = None,
            }
        }
        after.ok()
    }
}

/// `columns` at another revision.
async fn moved(columns: &Columns, reader: &Reader, revision: u64) -> Result<Columns> {
    let Reader {
        endpoint,
        version,
        ctx,
        ..
    } = reader;
    let is_later = revision > columns.revision;
    let options = WatchOptions::default().after(revision.min(columns.revision).to_string());
    let mut changes = endpoint.store.watch(ctx, &options).await?;
    let up_to = revision.max(columns.revision);
    let mut moved = columns.clone();
    moved.revision = revision;
    let (mut edits, mut bytes, mut breaks) = (Edits::new(), 0, Breaks::new());
    while let Some([old, new]) = next_change(&mut changes, up_to).await? {
        let key = old
            .iter()
            .chain(&new)
            .next()
            .map(Encoded::key)
            .unwrap_or_default();
        // Going back, the first change to an object says what it was.
        if !is_later && edits.contains_key(&key) {
            continue;
        }
        let row = match if is_later { new } else { old } {
            Some(stored) => Some(Cells::of(
                &*columns.keys,
                &endpoint.present(stored, version).await?,
            )?),
            None => None,
        };
        bytes += key.len() + row.as_ref().map_or(0, Cells::weight);
        edits.insert(key, row);
        if is_later && bytes > STEP_BYTES {
            moved.edit(std::mem::take(&mut edits));
            bytes = 0;
        } else if bytes > MAX_UNDO_BYTES {
            return Err(Error::expired("too much has changed"));
        }
        breaks.take().await?;
    }
    moved.edit(edits);
    Ok(moved)
}

/// An object before and after its change. `None` once there are no more up to that revision.
async fn next_change(
    changes: &mut Watch<Encoded>,
    up_to: u64,
) -> Result<Option<[Option<Encoded>; 2]>> {
    let broken = || Error::internal("the storage's watch is not as it must be");
    loop {
        let next = poll_fn(|cx| match changes.poll_next_unpin(cx) {
            Poll::Pending => match changes.progress.as_ref().map(|progress| progress()) {
                Some(reached) if reached < Some(up_to) => Poll::Pending,
                Some(_) => Poll::Ready(Ok(None)),
                None => Poll::Ready(Err(broken())),
            },
            Poll::Ready(event) => Poll::Ready(event.unwrap_or_else(|| Err(broken())).map(Some)),
        });
        let Some(event) = next.await? else {
            return Ok(None);
        };
        let revision = event
            .object()
            .map(|it| it.resource_version()?.parse::<u64>().ok());
        return match event {
            Event::Bookmark(_) => continue,
            _ if revision.flatten().ok_or_else(broken)? > up_to => Ok(None),
            Event::Added(new) => Ok(Some([None, Some(new)])),
            Event::Changed { old, new } => Ok(Some([Some(old), Some(new)])),
            Event::Deleted(old) => Ok(Some([Some(old), None])),
            Event::Modified(_) => Err(broken()),
        };
    }
}

impl Reader {
    /// For all namespaces, with nothing hidden.
    fn as_server(&self) -> Self {
        Self {
            ctx: Context::new(User::new("kube-delegate")),
            memory: None,
            conversion_memory: self.conversion_memory.as_ref().map(|it| it.of_server()),
            ..self.clone()
        }
    }
}
