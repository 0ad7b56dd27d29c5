//! Waits out the requests that reached etcd before the switch, and then copies what they wrote.
//!
//! The switch saw one kube-apiserver finish its requests. Another may take longer, and keeps its watches open until
//! then, so removing the copies any sooner would show those watchers deletions. The CRD is sealed meanwhile.

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;

use super::copier::Copier;
use crate::{
    adopt::{
        Group,
        crd::Crd,
        etcd_version,
        record::{Lock, Phase},
    },
    cluster::untyped::Result,
};

/// The drains that this process has begun, by the CRD's uid. They go on from where they were after a failure.
#[derive(Default)]
pub(in crate::adopt) struct Drains(HashMap<String, Drain>);

#[derive(Clone, Copy)]
struct Drain {
    began: Instant,
    /// We made the switch ourselves. Otherwise the record may be from a backup, and the copies long removed.
    follows_switch: bool,
}

impl Drains {
    /// For a CRD that has just been sealed.
    pub(in crate::adopt) fn begin(&mut self, group: &Group, crd: &Crd, follows_switch: bool) {
        tracing::info!(
            "{}: waiting {:.0?} for requests from before the switch to end",
            crd.name(),
            group.options.drain_time
        );
        self.0.insert(
            crd.uid().into(),
            Drain {
                began: Instant::now(),
                follows_switch,
            },
        );
    }

    /// The next drain of this CRD starts from the beginning.
    pub(in crate::adopt) fn forget(&mut self, crd: &Crd) {
        self.0.remove(crd.uid());
    }

    pub(in crate::adopt) fn forget_all(&mut self) {
        self.0.clear();
    }

    /// How much longer a sealed CRD has to wait.
    pub(in crate::adopt) fn time_left(&mut self, group: &Group, crd: &Crd) -> Duration {
        if !self.0.contains_key(crd.uid()) {
            self.begin(group, crd, false);
        }
        self.0.get(crd.uid()).map_or(Duration::ZERO, |it| {
            group.options.drain_time.saturating_sub(it.began.elapsed())
        })
    }

    /// Takes a CRD from [`Phase::Draining`] to [`Phase::Cleaning`]. It leaves the etcd version open.
    pub(in crate::adopt) async fn finish(
        &mut self,
        group: &Group,
        lock: &Lock,
        crd: &Crd,
    ) -> Result<()> {
        let record = lock.read().await?;
        let Some(entry) = record.entry(crd) else {
            return Ok(());
        };
        let mut copier = Copier::new(group, lock, crd, entry, etcd_version::NAME);
        copier.trusts_absence = self
            .0
            .get(crd.uid())
            .is_some_and(|drain| drain.follows_switch);
        copier.copy_all().await?;
        lock.update_entry(crd, |entry| entry.phase = Phase::Cleaning)
            .await?;
        self.forget(crd);
        Ok(())
    }
}
