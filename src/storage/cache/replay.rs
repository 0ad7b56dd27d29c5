//! Filling the cache from a database's records.

use super::{Cache, FIRST_REVISION, State};
use crate::storage::record::{Damage, Record};

impl Cache {
    /// The revision up to which history is no longer needed.
    pub(in crate::storage) fn floor(&self) -> u64 {
        self.state.read().log.floor()
    }

    /// The revision and checksum of the newest change, by which to recognize this history.
    #[cfg(feature = "postgres")]
    pub(in crate::storage) fn newest_record(&self) -> Option<(i64, i64)> {
        let state = self.state.read();
        state.log.get(state.log.revision()).map(Record::of).map(|record| (record.revision, record.checksum))
    }

    /// An empty cache into which to replay a database that was compacted up to `compacted`.
    pub(in crate::storage) fn blank(&self, compacted: i64) -> Result<Self, Damage> {
        let floor = u64::try_from(compacted).ok().filter(|floor| *floor >= FIRST_REVISION);
        let state = State::starting_after(floor.ok_or(Damage::Altered(compacted))?);
        Ok(Self { state: state.into(), ..Self::new(self.retention) })
    }

    /// Takes the next record, in order of revision. Those up to the compacted revision are the
    /// objects as they were then, and the rest are every change since.
    pub(in crate::storage) fn replay(&self, record: &Record<'_>) -> Result<(), Damage> {
        let (resource, old, revision, floor) = {
            let state = self.state.read();
            let known = state.resources.get_key_value(record.resource).map(|(resource, _)| resource.clone());
            let old = state.get(record.resource, record.key).cloned();
            (known.unwrap_or_else(|| record.resource.into()), old, state.log.revision(), state.log.floor())
        };
        let change = record.to_change(resource, old)?;
        if change.revision == revision + 1 && Record::previous_of(&change) == record.previous {
            self.apply([change]);
        } else if change.revision <= floor && floor == revision && change.old.is_none() {
            self.state.write().store(&change);
        } else {
            return Err(Damage::Gap(record.revision));
        }
        Ok(())
    }

    /// Takes over what was replayed into `loaded`.
    pub(in crate::storage) fn replace(&self, loaded: Self) -> Result<(), Damage> {
        let loaded = loaded.state.into_inner();
        // Compaction never reaches the newest change.
        if loaded.log.floor() > FIRST_REVISION && loaded.log.floor() == loaded.log.revision() {
            return Err(Damage::Gap(loaded.log.revision() as i64 + 1));
        }
        self.start_over(loaded);
        Ok(())
    }
}
