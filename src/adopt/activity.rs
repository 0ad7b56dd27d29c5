//! What this replica knows of a group's move beyond the record, for its status.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;

use super::{
    crd::Crd,
    record::{GroupState, Phase, Record},
};

#[derive(Default)]
pub(super) struct Activity(Mutex<Known>);

/// By the CRD's name.
#[derive(Default)]
struct Known {
    crds: Vec<Arc<Crd>>,
    progress: BTreeMap<String, String>,
    faults: BTreeMap<String, String>,
    /// Why the last pass failed, and the phases then. Another replica may have got further since.
    failure: Option<(String, Vec<Phase>)>,
}

/// How far one CRD has come.
#[derive(Clone)]
pub(crate) struct Move {
    pub phase: &'static str,
    pub is_sealed: bool,
    /// Such as `1200 of 5000 objects copied from etcd`.
    pub progress: Option<String>,
    /// What keeps it from going on, or from being served.
    pub problem: Option<String>,
}

impl Activity {
    pub(super) fn set_crds(&self, crds: &[Arc<Crd>]) {
        self.0.lock().crds = crds.into();
    }

    pub(super) fn set_progress(&self, crd: &str, progress: Option<String>) {
        let mut known = self.0.lock();
        known.progress.remove(crd);
        known.progress.extend(progress.map(|it| (crd.into(), it)));
    }

    /// Why the CRD's schema cannot be served.
    pub(super) fn set_fault(&self, crd: &str, fault: Option<String>) {
        let mut known = self.0.lock();
        known.faults.remove(crd);
        known.faults.extend(fault.map(|it| (crd.into(), it)));
    }

    pub(super) fn set_failure(&self, failure: Option<String>, record: &Record) {
        self.0.lock().failure = failure.map(|it| (it, phases(record)));
    }

    pub(super) fn moves(&self, record: &Record, is_held: bool) -> BTreeMap<String, Move> {
        let known = self.0.lock();
        let failure = known
            .failure
            .as_ref()
            .filter(|(_, then)| *then == phases(record));
        let one = |crd: &Arc<Crd>| {
            let phase = match (record.state, record.phase(crd)) {
                (GroupState::Released, _) => "Released",
                (GroupState::Frozen, _) => "Releasing",
                // The record is in a database that may be the wrong one.
                (_, None | Some(Phase::Copying)) if is_held && crd.is_adopted() => "Adopted",
                (_, None | Some(Phase::Copying))
                    if failure.is_some() && known.progress.is_empty() =>
                {
                    "Blocked"
                }
                (_, None | Some(Phase::Copying)) => "Copying",
                (_, Some(Phase::Draining)) => "Draining",
                (_, Some(Phase::Cleaning)) => "Cleaning",
                (_, Some(Phase::Done)) => "Adopted",
            };
            let conflicts = record.entry(crd).map_or(0, |entry| entry.conflicts.len());
            let left_in_etcd = (conflicts > 0).then(|| {
                format!("{conflicts} objects that were written on both sides stay in etcd")
            });
            let progress = known.progress.get(crd.name()).cloned().or(left_in_etcd);
            let problem = known
                .faults
                .get(crd.name())
                .or(failure.map(|(why, _)| why))
                .cloned();
            (
                crd.name().into(),
                Move {
                    phase,
                    is_sealed: crd.is_sealed,
                    progress,
                    problem,
                },
            )
        };
        known.crds.iter().map(one).collect()
    }
}

fn phases(record: &Record) -> Vec<Phase> {
    record.resources.values().map(|entry| entry.phase).collect()
}
