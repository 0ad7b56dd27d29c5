//! How much a storage keeps, in memory and of its history.

use std::time::Duration;

use crate::base::object_size;

const DEFAULT_CACHE_BYTES: usize = 256 << 20;

#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    /// With a database, the size of the cache. Without one, the most that the history may take.
    pub cache_bytes: usize,
    /// How long a change is kept.
    pub history: Duration,
    /// How much of a database the history may take, unless the objects take more.
    pub history_bytes: usize,
    /// The most changes to keep in memory.
    pub changes: usize,
    pub is_read_only: bool,
    /// The process is not the server, and so leaves other rows as they are encrypted.
    pub is_guest: bool,
    /// For the writes that no request asked for.
    pub max_object_bytes: usize,
}

impl Default for Settings {
    fn default() -> Self {
        // As often as kube-apiserver compacts etcd: `DefaultCompactInterval` in
        // https://github.com/kubernetes/kubernetes/blob/master/staging/src/k8s.io/apiserver/pkg/storage/storagebackend/config.go
        let history = Duration::from_secs(5 * 60);
        Self {
            cache_bytes: DEFAULT_CACHE_BYTES,
            history,
            history_bytes: 128 << 20,
            changes: usize::MAX,
            is_read_only: false,
            is_guest: false,
            max_object_bytes: object_size::DEFAULT,
        }
    }
}

/// How the cache is shared out. What is read only once, as by an export, gets no place in it.
impl Settings {
    /// For resources that are held whole.
    pub(super) fn resident_bytes(&self) -> usize {
        if self.is_read_only {
            0
        } else {
            self.cache_bytes / 8 * 5
        }
    }

    /// For the most used objects of the other resources.
    pub(super) fn hot_bytes(&self) -> usize {
        if self.is_read_only {
            0
        } else {
            self.cache_bytes / 4
        }
    }

    /// For the latest changes.
    pub(super) fn log_bytes(&self) -> usize {
        self.cache_bytes / 8
    }
}
