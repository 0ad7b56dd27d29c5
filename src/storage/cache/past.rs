//! What the database's engine asks of the cache's log.

use std::ops::Range;

use super::Cache;
use crate::storage::change::Change;

impl Cache {
    /// The first changes after `revision`, unless the log has forgotten some.
    pub(in crate::storage) fn changes_after(
        &self,
        revision: u64,
        limit: usize,
    ) -> Option<Vec<Change>> {
        let log = &self.state.read().log;
        (revision >= log.floor()).then(|| log.after(revision).take(limit).cloned().collect())
    }

    /// Forgets the changes that the database has compacted, which may be because they are erased.
    pub(in crate::storage) fn forget_up_to(&self, revision: u64) {
        if self.state.read().log.floor() >= revision {
            return;
        }
        let mut state = self.state.write();
        while state
            .log
            .forget_oldest_if(|oldest| oldest.change.revision <= revision)
        {}
        let taken_back = state.take_back_snapshots();
        drop(state);
        drop(taken_back);
    }

    /// The first number after `revision` that the counter did not skip.
    pub(in crate::storage) fn next_after(&self, revision: u64) -> u64 {
        let log = &self.state.read().log;
        log.gap_at(revision + 1).map_or(revision + 1, |gap| gap.end)
    }

    /// The log's floor, if it is after `revision` and may be lowered.
    pub(in crate::storage) fn recallable(&self, revision: u64) -> Option<u64> {
        let log = &self.state.read().log;
        (log.can_extend && log.floor() > revision).then(|| log.floor())
    }

    /// Lowers the log's floor from the end of `span` to its start. False if it did not.
    pub(in crate::storage) fn prepend(
        &self,
        history: u64,
        changes: Vec<Change>,
        span: Range<u64>,
    ) -> bool {
        let max_bytes = self.settings().log_bytes();
        let log = &mut self.state.write().log;
        if self.history() == history && log.floor() == span.end {
            log.prepend(changes, span.start, max_bytes);
        }
        log.floor() == span.start
    }
}
