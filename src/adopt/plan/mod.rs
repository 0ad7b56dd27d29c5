//! What to do next to move a group: a function of what has been observed, with no I/O.
//!
//! A *pass* takes each step that is needed at most once, the urgent ones first, and looks again after each. It can be
//! cut off at any point, by a change in the cluster or by `kill -9`, and the next pass goes on from there.

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem::discriminant,
    sync::Arc,
    time::Duration,
};

use super::{
    crd::Crd,
    record::{GroupState, Phase, Record},
    routes::{Release, Routes},
};

/// How long until the next pass, if nothing happens: while something is left to do, and when nothing is.
const SOON: Duration = Duration::from_secs(3);
const SELDOM: Duration = Duration::from_secs(600);

/// The cluster, the record and this process at one moment.
pub(super) struct Observed {
    pub crds: Vec<Arc<Crd>>,
    pub routes: Routes,
    pub record: Record,
    pub database_fits_cluster: bool,
    /// `release` has stopped sending heartbeats.
    pub is_release_silent: bool,
    /// Some things are done only as a server starts, so that two installations cannot fight over them.
    pub is_starting: bool,
    /// For each CRD that is sealed and draining, by name.
    pub drain_time_left: BTreeMap<String, Duration>,
    pub kubernetes_version: String,
}

/// A `Vec<String>` has the names of CRDs, unless its field says otherwise.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// Deletes the APIService that an interrupted check left.
    RemoveProbe,
    /// Has the database checked, and so held.
    DoubtDatabase,

    /// Brings the record's entries into step with the CRDs.
    Enrol,
    /// Puts the finalizer on the CRDs whose objects are in the store, and lets clients in.
    Open,
    /// Makes every served version lead here, and no other.
    Route {
        drain_again: Vec<String>,
        take_versions: Vec<String>,
        give_up_versions: Vec<String>,
    },
    /// Seals these, and takes away the etcd version that an interrupted step left.
    Seal(Vec<String>),
    /// Accepts the new names of these sealed CRDs.
    UpdateNames(Vec<String>),
    CheckSwitch(Vec<String>),
    /// From [`Phase::Copying`] to [`Phase::Draining`].
    Switch(Vec<String>),
    ApplyPolicies,
    DeletePolicies,
    /// Deletes the objects of CRDs that are being deleted.
    DeleteObjects(Vec<String>),
    /// From [`Phase::Draining`] or [`Phase::Cleaning`] to [`Phase::Done`].
    EmptyEtcd(Vec<String>),
    /// Kubernetes does not promise that a seal works, so that is tried once on each version of it.
    ConfirmSeal(String),

    /// Stops serving, so that `release` can copy the objects.
    Freeze,
    /// Notes that `release` has handed the group to etcd.
    NoteReleased,
    /// Ends a `release` that was killed while it could still give up.
    WithdrawRelease,
    /// Serves again after a release that was given up.
    TakeBack,
    /// Does the rest of a `release` that was killed after handing the group to etcd.
    FinishRelease,
    /// Forgets a released group, so that it is adopted afresh.
    StartOver,
    /// Tells the operator that a killed `release` has to be run again.
    AskForRelease,
    /// Tells the operator that the group stays in etcd.
    StayOut,

    /// Ends the pass.
    Rest(Duration),
}

/// The steps that this pass has taken.
#[derive(Default)]
pub(super) struct Pass {
    pub succeeded: Vec<Step>,
    pub failed: Vec<Step>,
}

impl Pass {
    fn has_taken(&self, step: &Step) -> bool {
        self.succeeded
            .iter()
            .chain(&self.failed)
            .any(|taken| discriminant(taken) == discriminant(step))
    }
}

impl Step {
    /// Whether a failure leaves the other CRDs' steps safe to take.
    fn may_fail(&self) -> bool {
        matches!(
            self,
            Self::Seal(_) | Self::UpdateNames(_) | Self::CheckSwitch(_)
        )
    }
}

pub(super) fn next_step(observed: &Observed, pass: &Pass) -> Step {
    if !pass.failed.iter().all(Step::may_fail) {
        return Step::Rest(SOON);
    }
    let (steps, rest) = observed.plan(pass);
    steps
        .into_iter()
        .find(|step| !pass.has_taken(step))
        .unwrap_or(Step::Rest(rest))
}

impl Observed {
    /// The steps that are needed, in order, and how long to rest after them.
    fn plan(&self, pass: &Pass) -> (Vec<Step>, Duration) {
        let mut steps = Vec::from_iter(self.routes.has_probe.then_some(Step::RemoveProbe));
        let rest = if !self.database_fits_cluster {
            steps.push(Step::DoubtDatabase);
            SOON
        } else if let Some((step, rest)) = self.follow_release() {
            steps.extend(step);
            rest
        } else if self.has_new_crd() {
            // Nothing is routed while a CRD has no entry, since its objects may still be in etcd.
            steps.push(Step::Enrol);
            Duration::ZERO
        } else {
            steps.extend(self.steps_to_adopt(pass));
            self.rest_after_adopting()
        };
        (steps, rest)
    }

    /// `None` if no release keeps the server from its usual work.
    fn follow_release(&self) -> Option<(Option<Step>, Duration)> {
        use GroupState::{Adopted, Frozen, Released};

        let (stage, is_silent) = (self.routes.release(), self.is_release_silent);
        let is_routed = !self.routes.adopted().is_empty();
        // `release` takes the CRDs' finalizers off last, so without them it has finished.
        let has_finalizers = self.crds.iter().any(|crd| crd.is_adopted());
        let is_unfinished = if stage == Some(Release::Done) {
            is_routed || has_finalizers
        } else {
            !is_routed && has_finalizers
        };
        let (step, rest) = match (self.record.state, stage) {
            (Adopted | Frozen, Some(Release::Done)) => (Some(Step::NoteReleased), SOON),
            (Adopted | Frozen, Some(Release::Copying)) if is_silent => {
                (Some(Step::WithdrawRelease), SOON)
            }
            (Adopted, _) => return None,
            (Frozen, Some(Release::Reconnecting)) if is_silent => (Some(Step::AskForRelease), SOON),
            (Frozen, Some(_)) => (None, SOON),
            (Frozen, None) => (Some(Step::TakeBack), SOON),
            (Released, _) if is_unfinished => (is_silent.then_some(Step::FinishRelease), SOON),
            (Released, None) if self.is_starting && !is_routed => (Some(Step::StartOver), SOON),
            (Released, _) => (Some(Step::StayOut), SELDOM),
        };
        Some((step, rest))
    }

    fn steps_to_adopt(&self, pass: &Pass) -> Vec<Step> {
        let copying = self.names(|crd| self.phase(crd) == Some(Phase::Copying));
        let is_checked = pass.succeeded.contains(&Step::CheckSwitch(copying.clone()));
        let is_closed = |crd: &Crd| {
            !crd.is_adopted() || self.record.entry(crd).is_some_and(|entry| !entry.is_open)
        };
        let has_new_names = |crd: &Crd| crd.requested_names != crd.spec()["names"];
        let has_lost_crd = self.record.resources.iter().any(|(name, entry)| {
            !self
                .crds
                .iter()
                .any(|crd| crd.name() == name && crd.uid() == entry.uid)
        });
        [
            has_lost_crd.then_some(Step::Enrol),
            self.crds
                .iter()
                .any(|crd| self.is_in_store(crd) && is_closed(crd))
                .then_some(Step::Open),
            Some(self.route()),
            for_any(
                self.names(|crd| self.must_be_sealed(crd) && !is_etcd_unreachable(crd)),
                Step::Seal,
            ),
            for_any(
                self.names(|crd| {
                    self.must_be_sealed(crd) && is_etcd_unreachable(crd) && has_new_names(crd)
                }),
                Step::UpdateNames,
            ),
            for_any(copying.clone(), Step::CheckSwitch),
            for_any(copying, Step::Switch).filter(|_| is_checked),
            self.keep_policies(),
            for_any(
                self.names(|crd| crd.is_terminating() && self.phase(crd).is_some()),
                Step::DeleteObjects,
            ),
            self.may_freeze(pass).then_some(Step::Freeze),
            for_any(
                self.names(|crd| {
                    is_etcd_unreachable(crd)
                        && self.time_until_cleaning(crd) == Some(Duration::ZERO)
                }),
                Step::EmptyEtcd,
            ),
            self.confirm_seal(),
        ]
        .into_iter()
        .flatten()
        .collect()
    }

    fn route(&self) -> Step {
        let served: BTreeSet<&str> = self.crds.iter().flat_map(|crd| crd.served()).collect();
        // If one CRD of a version has left etcd, the others get 503 until they have, since etcd would show it empty.
        let waits_for_copy = |version: &str| {
            let mut crds = self
                .crds
                .iter()
                .filter(|crd| crd.served().contains(&version));
            self.routes.is_local(version) && crds.all(|crd| self.phase(crd) == Some(Phase::Copying))
        };
        let clients_can_reach_etcd =
            |crd: &Crd| !crd.is_sealed && self.routes.local_version(crd).is_some();
        let no_longer_served = self
            .routes
            .adopted()
            .into_iter()
            .filter(|version| !served.contains(version));
        Step::Route {
            drain_again: self.names(|crd| self.is_in_store(crd) && clients_can_reach_etcd(crd)),
            take_versions: served
                .iter()
                .copied()
                .filter(|version| !waits_for_copy(version))
                .map(Into::into)
                .collect(),
            give_up_versions: no_longer_served.map(Into::into).collect(),
        }
    }

    fn keep_policies(&self) -> Option<Step> {
        if self.record.resources.is_empty() {
            return Some(Step::DeletePolicies);
        }
        // Until something has left etcd, the server can be uninstalled like any other.
        self.record
            .resources
            .values()
            .any(|entry| entry.phase > Phase::Copying)
            .then_some(Step::ApplyPolicies)
    }

    /// `release` removes discarded copies itself, with rights that the server may no longer have.
    fn may_freeze(&self, pass: &Pass) -> bool {
        let mut entries = self.record.resources.values();
        self.routes.release().is_some()
            && !self.is_deleting()
            && !pass.failed.iter().any(|step| matches!(step, Step::Seal(_)))
            && entries.all(|entry| entry.phase == Phase::Done || entry.is_discarding_copies())
    }

    fn confirm_seal(&self) -> Option<Step> {
        let is_settled = self.rest_after_adopting() == SELDOM;
        let adopted = self.names(|crd| {
            self.phase(crd) == Some(Phase::Done)
                && is_etcd_unreachable(crd)
                && !crd.is_terminating()
        });
        let first = adopted.into_iter().next()?;
        (is_settled && self.record.seal_confirmed_on != self.kubernetes_version)
            .then_some(Step::ConfirmSeal(first))
    }

    fn rest_after_adopting(&self) -> Duration {
        let is_busy = self.is_deleting() || self.routes.release().is_some();
        let waits = self
            .crds
            .iter()
            .filter_map(|crd| self.time_until_cleaning(crd));
        let waits = waits.map(|wait| if wait.is_zero() { SOON } else { wait });
        waits.chain(is_busy.then_some(SOON)).min().unwrap_or(SELDOM)
    }

    /// `None` unless etcd has copies that are to be removed.
    fn time_until_cleaning(&self, crd: &Crd) -> Option<Duration> {
        match self.phase(crd)? {
            Phase::Draining => Some(
                self.drain_time_left
                    .get(crd.name())
                    .copied()
                    .unwrap_or(SOON),
            ),
            Phase::Cleaning => Some(Duration::ZERO),
            Phase::Copying | Phase::Done => None,
        }
    }

    fn has_new_crd(&self) -> bool {
        self.crds
            .iter()
            .any(|crd| self.phase(crd).is_none() && !crd.served().is_empty())
    }

    fn is_deleting(&self) -> bool {
        let is_left_to_kubernetes = |crd: &Crd| self.is_deletion_unblocked(crd) && !crd.is_sealed;
        self.crds.iter().any(|crd| {
            crd.is_terminating() && self.phase(crd).is_some() && !is_left_to_kubernetes(crd)
        })
    }

    /// Kubernetes cannot finish deleting a sealed CRD.
    fn must_be_sealed(&self, crd: &Crd) -> bool {
        self.is_in_store(crd) && !self.is_deletion_unblocked(crd)
    }

    /// The CRD is being deleted, and our finalizer no longer keeps it.
    fn is_deletion_unblocked(&self, crd: &Crd) -> bool {
        crd.is_terminating() && !crd.is_adopted() && self.phase(crd) == Some(Phase::Done)
    }

    fn is_in_store(&self, crd: &Crd) -> bool {
        self.phase(crd) > Some(Phase::Copying)
    }

    fn phase(&self, crd: &Crd) -> Option<Phase> {
        self.record.phase(crd)
    }

    fn names(&self, is_wanted: impl Fn(&Crd) -> bool) -> Vec<String> {
        self.crds
            .iter()
            .filter(|crd| is_wanted(crd))
            .map(|crd| crd.name().into())
            .collect()
    }
}

/// Whether no request can reach the CRD's objects in etcd.
fn is_etcd_unreachable(crd: &Crd) -> bool {
    crd.is_sealed && !crd.has_etcd_version
}

fn for_any(crds: Vec<String>, step: fn(Vec<String>) -> Step) -> Option<Step> {
    (!crds.is_empty()).then(|| step(crds))
}
