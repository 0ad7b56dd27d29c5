//! Waits out the requests that reached etcd before the switch, and copies what they write.
//!
//! The switch saw one kube-apiserver finish its requests. Another may take longer, and keeps its watches open until
//! then, so removing the copies any sooner would show those watchers deletions.

use std::{collections::HashMap, time::Duration};

use futures::{StreamExt, future::try_join_all};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::copier::Copier;
use crate::adopt::{
    Group,
    crd::Crd,
    door,
    failure::Result,
    record::{Lock, Phase},
};

/// An idle kube-apiserver ends a CRD's watches a second after its spec has changed.
const WATCHES_END: Duration = Duration::from_secs(2);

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
    pub(in crate::adopt) fn switched(&mut self, crd: &Crd) {
        self.0.insert(crd.uid().into(), Drain { began: Instant::now(), follows_switch: true });
    }

    /// The next drain of this CRD starts from the beginning.
    pub(in crate::adopt) fn forget(&mut self, crd: &Crd) {
        self.0.remove(crd.uid());
    }

    /// Takes `crds` from [`Phase::Draining`] to [`Phase::Cleaning`].
    pub(in crate::adopt) async fn run(&mut self, group: &Group, lock: &Lock, crds: &[&Crd]) -> Result<()> {
        let record = lock.read().await?;
        let mut copiers = Vec::new();
        let mut end = Instant::now();
        for &crd in crds {
            let Some(entry) = record.entry(crd) else { continue };
            if !self.0.contains_key(crd.uid()) {
                door::open(&group.cluster, crd).await?;
            }
            let unseen = Drain { began: Instant::now(), follows_switch: false };
            let drain = *self.0.entry(crd.uid().into()).or_insert(unseen);
            end = end.max(drain.began + group.drain_time);
            let mut copier = Copier::new(group, lock, crd, entry, door::VERSION);
            copier.trusts_absence = drain.follows_switch;
            copiers.push(copier);
        }
        let left = end.saturating_duration_since(Instant::now());
        tracing::info!("{}: waiting {left:.0?} for requests from before the switch to end", group.name);
        for copier in &mut copiers {
            copier.copy_all().await?;
        }
        let following: Vec<_> = copiers.iter_mut().map(|copier| follow_until(copier, end)).collect();
        try_join_all(following).await?;

        // A kube-apiserver that was slow to notice the switch has let its watchers back to etcd.
        for &crd in crds {
            door::open(&group.cluster, crd).await?;
        }
        sleep(WATCHES_END).await;
        for copier in &mut copiers {
            copier.copy_all().await?;
            lock.update_entry(copier.crd, |entry| entry.phase = Phase::Cleaning).await?;
            self.forget(copier.crd);
        }
        Ok(())
    }
}

/// If the watch ends early, the last comparison finds what it would have brought.
async fn follow_until(copier: &mut Copier<'_>, end: Instant) -> Result<()> {
    let mut watch = copier.watch().await?;
    while let Ok(Some(events)) = timeout_at(end, watch.next()).await {
        copier.copy_events(events).await?;
    }
    sleep_until(end).await;
    Ok(())
}
