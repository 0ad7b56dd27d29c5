//! What every replica does for a group: it keeps the catalogue in step with the CRDs, and the adopted stores with the record.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::StreamExt;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::{
    Group,
    crd::Crd,
    probe::Probes,
    record::{GroupState, Record},
    routes,
    signals::Signals,
    store::AdoptedStore,
};
use crate::{
    base::object::Encoded,
    catalogue::{Catalogue, Entry},
    cluster::{
        untyped::{Failure, Result},
        use_conversion_webhook,
    },
    delegate::{Delegate, Registration, RetentionOptions},
};

/// The record is read this often even if the store reports no change.
const REREAD: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(200);

pub(super) struct Serving {
    group: Arc<Group>,
    catalogue: Arc<Catalogue>,
    record: watch::Receiver<Record>,
    probes: Arc<Entry>,
    retention: RetentionOptions,
    /// By the CRD's name.
    served: BTreeMap<String, (Arc<Crd>, Arc<Entry>)>,
    state: GroupState,
    /// How many of the CRDs had our finalizer when they were last read, and how many were sealed.
    marked: usize,
    sealed: usize,
}

impl Serving {
    pub(super) fn new(
        group: Arc<Group>,
        catalogue: Arc<Catalogue>,
        retention: RetentionOptions,
    ) -> Result<Self> {
        let record = group.record.subscribe();
        let probes = Delegate::<Encoded>::with_definition(Probes::definition(&group.name)?, Probes)
            .into_registration();
        let probes = probes.and_then(|it| RetentionOptions::default().entry_of(it));
        let probes = probes.map_err(|error| Failure::new(error.to_string()))?;
        let probes = Arc::new(Entry {
            in_open_api: false,
            ..probes
        });
        let state = record.borrow().state;
        Ok(Self {
            group,
            catalogue,
            record,
            probes,
            retention,
            served: BTreeMap::new(),
            state,
            marked: 0,
            sealed: 0,
        })
    }

    /// Serves `crds` from now on. Whether that is a change.
    pub(super) async fn publish(&mut self, crds: Vec<Arc<Crd>>) -> Result<bool> {
        // Replacing an entry ends its watches, which must not outlast the start of a release.
        let state = self.record.borrow().state;
        let mut next = BTreeMap::new();
        let mut changed = crds.len() != self.served.len();
        for crd in crds {
            let before = self
                .served
                .get(crd.name())
                .filter(|(before, _)| is_same(before, &crd));
            changed |= before.is_none();
            let served = match before {
                Some(before) if state == self.state => before.clone(),
                _ => (crd.clone(), self.entry(crd.clone()).await?),
            };
            next.insert(crd.name().to_owned(), served);
        }
        let entries = next
            .values()
            .map(|(_, entry)| entry.clone())
            .chain([self.probes.clone()])
            .collect();
        self.catalogue
            .replace_group(&self.group.name, entries)
            .map_err(|error| Failure::new(error.to_string()))?;
        self.served = next;
        self.state = state;
        Ok(changed)
    }

    pub(super) async fn run(mut self, signals: Arc<Signals>) {
        let pauses = || {
            ExponentialBuilder::new()
                .with_min_delay(PAUSE)
                .with_max_delay(REREAD)
                .without_max_times()
        };
        let mut after_failure = pauses().build();
        loop {
            if let Err(failure) = self.refresh(&signals).await {
                tracing::warn!("cannot follow the CRDs of {}: {failure}", self.group.name);
                sleep(after_failure.next().unwrap_or(REREAD)).await;
                continue;
            }
            after_failure = pauses().build();
            let state = self.state;
            tokio::select! {
                () = signals.crd_written.notified() => {}
                true = async { self.record.wait_for(|record| record.state != state).await.is_ok() } => {}
            }
        }
    }

    async fn refresh(&mut self, signals: &Signals) -> Result<()> {
        let crds = self.group.crds().await?;
        let marked = crds.iter().filter(|crd| crd.is_adopted()).count();
        // `kubectl replace` drops it, and until it is back a deletion would leave the objects behind.
        if marked < std::mem::replace(&mut self.marked, marked) {
            signals.interrupt();
        }
        let sealed = crds.iter().filter(|crd| crd.is_sealed).count();
        if sealed < std::mem::replace(&mut self.sealed, sealed)
            && self.group.open_etcd_version.lock().is_none()
        {
            signals.interrupt();
        }
        if !self.publish(crds).await? {
            signals.wake();
            return Ok(());
        }
        signals.interrupt();
        // Each replica says so for itself, so the last to be ready has the last word.
        if let Err(failure) =
            routes::announce_new_definitions(&self.group.cluster, &self.group.name).await
        {
            tracing::warn!(
                "the cluster's discovery of {} may lag by a minute: {failure}",
                self.group.name
            );
        }
        Ok(())
    }

    async fn entry(&self, crd: Arc<Crd>) -> Result<Arc<Entry>> {
        let source = crd.clone();
        let compiled = tokio::task::spawn_blocking(move || source.definition()).await;
        let compiled = compiled.unwrap_or_else(|panic| Err(Failure::new(panic.to_string())));
        let fault = compiled
            .as_ref()
            .err()
            .map(|failure| format!("{} cannot be served: {failure}", crd.name()));
        if let Some(fault) = &fault {
            tracing::error!("{fault}");
        }
        self.group.activity.set_fault(crd.name(), fault.clone());
        // Leaving it out would give 404s.
        let definition = compiled.or_else(|_| crd.outline())?;
        let mut endpoint = self.group.storage.endpoint(definition);
        use_conversion_webhook(&mut endpoint, Some(&self.group.cluster.client));
        let mut registration = Registration::of(endpoint);
        registration.set_storage(&self.group.storage);
        let entry = self.retention.entry_behind(registration, |store| {
            Box::new(AdoptedStore {
                store,
                crd: crd.clone(),
                group: self.group.clone(),
                fault: fault.clone(),
            })
        });
        let entry = entry.map_err(|error| Failure::new(error.to_string()))?;
        // The cluster publishes the CRD's own OpenAPI.
        Ok(Arc::new(Entry {
            in_open_api: false,
            ..entry
        }))
    }
}

fn is_same(before: &Crd, now: &Crd) -> bool {
    before.uid() == now.uid()
        && before.is_terminating() == now.is_terminating()
        && before.spec() == now.spec()
}

/// Keeps this replica's copy of the record current.
pub(super) async fn follow_record(group: Arc<Group>) {
    loop {
        if let Err(failure) = follow_until_the_watch_ends(&group).await {
            tracing::debug!(
                "cannot read how far the move of {} has come: {failure}",
                group.name
            );
        }
        sleep(PAUSE).await;
    }
}

async fn follow_until_the_watch_ends(group: &Group) -> Result<()> {
    let mut changes = group.records.changes().await?;
    loop {
        group.reread_record().await?;
        if let Ok(None | Some(Err(_))) = timeout(REREAD, changes.next()).await {
            return Ok(());
        }
    }
}
