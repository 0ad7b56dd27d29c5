use std::sync::Arc;

use compact_str::CompactString;
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

type Key = (CompactString, CompactString);

/// Lets one write to an object run at a time. A Store that is not atomic then loses no update,
/// and one that is sees no storm of retries. An entry lives only while a request wants it.
#[derive(Default)]
pub(super) struct Locks(Mutex<foldhash::HashMap<Key, Entry>>);

#[derive(Default)]
struct Entry {
    lock: Arc<tokio::sync::Mutex<()>>,
    wanted_by: usize,
}

pub(super) struct LockGuard<'a> {
    locks: &'a Locks,
    key: Key,
    held: Option<OwnedMutexGuard<()>>,
}

impl Locks {
    pub(super) async fn lock(&self, namespace: Option<&str>, name: &str) -> LockGuard<'_> {
        let key: Key = (namespace.unwrap_or_default().into(), name.into());
        let lock = {
            let mut entries = self.0.lock();
            let entry = entries.entry(key.clone()).or_default();
            entry.wanted_by += 1;
            entry.lock.clone()
        };
        // Made before waiting, so that a request that gives up still takes its entry away.
        let mut guard = LockGuard {
            locks: self,
            key,
            held: None,
        };
        guard.held = Some(lock.lock_owned().await);
        guard
    }
}

impl Drop for LockGuard<'_> {
    fn drop(&mut self) {
        self.held = None;
        let mut entries = self.locks.0.lock();
        if let Some(entry) = entries.get_mut(&self.key) {
            entry.wanted_by -= 1;
            if entry.wanted_by == 0 {
                entries.remove(&self.key);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_name_is_held_by_one_and_forgotten_afterwards() {
        let locks = Locks::default();
        let first = locks.lock(Some("a"), "x").await;
        drop(locks.lock(Some("b"), "x").await);
        let mut second = Box::pin(locks.lock(Some("a"), "x"));
        assert!(futures::poll!(&mut second).is_pending());
        drop((first, second));
        assert!(locks.0.lock().is_empty());
    }
}
