//! Room in memory for large bodies, and for the trees that objects are parsed into.
//!
//! A request waits for its body first, then for its object's lock, then for its trees, so no two wait for each other.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout},
};

use super::{CURRENT, Work, pacer};
use crate::base::error::{Error, Result};

/// Trees that are smaller take about a millisecond of work, and the number of requests in flight bounds them.
const LARGE_TREES_BYTES: usize = 1024 * 1024;

/// What serde_json allocates for a map with a few fields, for a short list, and for a field or an item.
const MAP_BYTES: usize = 640;
const LIST_BYTES: usize = 128;
const ITEM_BYTES: usize = 64;

/// Bodies have a pool apart, or those that wait could leave no room for any to go on.
pub(super) struct Pools {
    bodies: Pool,
    trees: Pool,
}

struct Pool {
    free_kib: Arc<Semaphore>,
    size_kib: u32,
}

/// Memory that is set aside until this is dropped.
#[derive(Default)]
#[must_use]
pub(crate) struct Room {
    _permits: Option<[OwnedSemaphorePermit; 2]>,
    /// The request that is polled aside meanwhile.
    large_for: Option<Arc<Work>>,
}

impl Pools {
    /// Each gets half of `bytes`.
    pub(super) fn new(bytes: usize) -> Self {
        let size_kib = (bytes / 2 / 1024).clamp(1, Semaphore::MAX_PERMITS.min(u32::MAX as usize)) as u32;
        let pool = || Pool { free_kib: Arc::new(Semaphore::new(size_kib as usize)), size_kib };
        Self { bodies: pool(), trees: pool() }
    }
}

/// About how much memory the text takes once it is parsed. That can be 100 times its length.
pub(crate) fn tree_bytes(json: &[u8]) -> usize {
    let count = |byte| memchr::memchr_iter(byte, json).count();
    json.len() + count(b'{') * MAP_BYTES + count(b'[') * LIST_BYTES + count(b',') * ITEM_BYTES
}

pub(crate) async fn room_for_body(bytes: usize) -> Result<Room> {
    let Ok(work) = CURRENT.try_get() else { return Ok(Room::default()) };
    Ok(Room { _permits: Some(reserve(&work, bytes, |pools| &pools.bodies).await?), large_for: None })
}

/// Large trees are slow to work on, so the request is polled aside for as long as it has room for them.
pub(crate) async fn room_for_trees(bytes: usize) -> Result<Room> {
    if bytes < LARGE_TREES_BYTES {
        return Ok(Room::default());
    }
    let Ok(work) = CURRENT.try_get() else { return Ok(Room::default()) };
    let permits = Box::pin(reserve(&work, bytes, |pools| &pools.trees)).await?;
    work.large_objects.fetch_add(1, Relaxed);
    let room = Room { _permits: Some(permits), large_for: Some(work) };
    pacer::until_aside().await;
    super::check_deadline()?;
    Ok(room)
}

/// What is larger than its user's whole share takes that share, and so runs alone.
async fn reserve(work: &Work, bytes: usize, pool: fn(&Pools) -> &Pool) -> Result<[OwnedSemaphorePermit; 2]> {
    let own = pool(&work.account.own_memory);
    let server = pool(&work.account.server_memory);
    let kib = bytes.div_ceil(1024).min(own.size_kib as usize) as u32;
    let permits = async {
        let own = own.free_kib.clone().acquire_many_owned(kib).await.map_err(Error::internal)?;
        let server = server.free_kib.clone().acquire_many_owned(kib).await.map_err(Error::internal)?;
        Ok([own, server])
    };
    unless_too_long(work, permits).await
}

pub(super) async fn unless_too_long<T>(work: &Work, permits: impl Future<Output = Result<T>>) -> Result<T> {
    let Some(deadline) = work.deadline else { return permits.await };
    // A 429 tells the client that nothing was done, and that it may try again. A timeout would not.
    let patience = deadline.saturating_duration_since(Instant::now()) * 3 / 4;
    let waited = super::excused(timeout(patience, permits)).await;
    waited.unwrap_or_else(|_| Err(Error::too_many_requests("Too many large requests, please try again later.")))
}

impl Drop for Room {
    fn drop(&mut self) {
        if let Some(work) = &self.large_for {
            work.large_objects.fetch_sub(1, Relaxed);
        }
    }
}
